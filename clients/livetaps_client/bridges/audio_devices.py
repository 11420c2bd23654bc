"""Sound devices, through PortAudio."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from livetaps.errors import Refused, shown
from livetaps.extras import require
from livetaps.samples import Array
from livetaps_client.bridges.audio import Canceller

Device = dict[str, Any]

_SWITCH_SECONDS = 0.0002  # the callback asks for the interpreter several times a block, and each wait is this
_HINT = "`livetaps bridge audio --list` shows the devices"


def _sounddevice() -> Any:
    try:
        return require("sounddevice", "audio")
    except OSError as error:
        raise Refused(f"{error}; install PortAudio, which on Debian and Ubuntu is libportaudio2") from None


def devices() -> list[Device]:
    library = _sounddevice()
    return [
        {
            "number": device["index"],
            "name": device["name"],
            "system": library.query_hostapis(device["hostapi"])["name"],
            "inputs": device["max_input_channels"],
            "outputs": device["max_output_channels"],
            "rate": device["default_samplerate"],
            "default": device["index"] in library.default.device,
        }
        for device in library.query_devices()
    ]


def find_device(wanted: str | None, kind: str, channels: int) -> Device:
    """By number or by part of its name, or else the default. `kind` is input or output."""
    library = _sounddevice()
    try:
        index = library.query_devices(int(wanted) if wanted and wanted.isdecimal() else wanted, kind)["index"]
    except (ValueError, OverflowError, library.PortAudioError) as error:
        which = f"single {kind} device {shown(wanted)}" if wanted else f"default {kind} device"
        raise Refused(f"there is no {which} ({' '.join(str(error).split())}); {_HINT}") from None
    device: Device = devices()[index]
    if channels > (most := device[f"{kind}s"]):
        raise Refused(
            f"{shown(device['name'])} has {most} {kind} channel(s), so no channel {channels}; {_HINT}"
        )
    return device


@contextmanager
def sounding(
    canceller: Canceller, source: Device, sink: Device | None, latency: float
) -> Iterator[Callable[[], bool]]:
    """Runs the sound, and gives a function that tells whether it still runs."""
    library, wiring, rate = _sounddevice(), canceller.wiring, canceller.spec["rate"]
    common = {"samplerate": rate, "blocksize": canceller.frames, "dtype": "float32", "latency": latency}
    nowhere = np.empty((canceller.frames, 0))

    def duplex(heard: Array, out: Array, frames: int, times: Any, status: Any) -> None:
        canceller(heard, out, status.input_overflow or status.input_underflow or status.output_underflow)

    def listen(heard: Array, frames: int, times: Any, status: Any) -> None:
        duplex(heard, nowhere, frames, times, status)

    try:
        if sink:
            pair, channels = (source["number"], sink["number"]), (wiring.inputs, wiring.outputs)
            stream = library.Stream(device=pair, channels=channels, callback=duplex, **common)
        else:
            stream = library.InputStream(
                device=source["number"], channels=wiring.inputs, callback=listen, **common
            )
        with closing(stream), _prompt_interpreter(), stream:
            yield lambda: bool(stream.active)
    except library.PortAudioError as error:
        names = " and ".join(shown(device["name"]) for device in (source, sink) if device)
        raise Refused(f"cannot run {names} at {rate:g} samples a second: {error}; {_HINT}") from None


@contextmanager
def _prompt_interpreter() -> Iterator[None]:
    """Neither another thread nor a collection of the compiler's many objects may hold up the callback."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(usual)
