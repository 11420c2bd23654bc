"""Recordings in, results out. `formats` is the one place that lists the kinds of file."""

from livetaps_client.recordings.formats import open_recording
from livetaps_client.recordings.output import Output, check_destination
from livetaps_client.recordings.recording import Hints, Recording, Samples
from livetaps_client.recordings.results import Contents
from livetaps_client.recordings.signals import SampleQueue, Signals

__all__ = [
    "Contents",
    "Hints",
    "Output",
    "Recording",
    "SampleQueue",
    "Samples",
    "Signals",
    "check_destination",
    "open_recording",
]
