"""`livetaps bridge`: the live sources and sinks."""

import click

from livetaps_client.cli.bridge_audio import audio
from livetaps_client.cli.bridge_gnuradio import gnuradio
from livetaps_client.cli.bridge_mqtt import mqtt


@click.group(commands=[audio, gnuradio, mqtt])
def bridge() -> None:
    """Connect a live source to a filter, and send the results back."""
