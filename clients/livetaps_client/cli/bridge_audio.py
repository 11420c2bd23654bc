"""`livetaps bridge audio`: a sound card through a filter in this process, mirrored to the service."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import livetaps
from livetaps import wire
from livetaps.errors import Refused
from livetaps.spec import Spec
from livetaps_client.address import Service
from livetaps_client.bridges.audio import Canceller, Wiring
from livetaps_client.bridges.audio_devices import devices, find_device, sounding
from livetaps_client.cli.bridging import live_spec, replace_option
from livetaps_client.cli.options import (
    FILE,
    Command,
    flag_of,
    given,
    json_option,
    positive_option,
    service_options,
    spec_options,
)
from livetaps_client.cli.reporting import filter_notes, note, print_json
from livetaps_client.recordings import Contents, Hints, Output, check_destination, open_recording
from livetaps_client.terminal.specs import describe
from livetaps_client.terminal.text import printable

if TYPE_CHECKING:
    from livetaps_client.bridges.audio_mirror import Mirror

ROOM_SECONDS = 0.25  # of echo that the default taps cover
TIMEOUT = 2.0  # seconds that the mirror waits for the service before it says so
_PERIOD = 0.1  # seconds between turns at the disk and the terminal


def _channels_option(name: str, help: str) -> Callable[[Command], Command]:
    return click.option(name, type=click.IntRange(1, 1024), multiple=True, metavar="CHANNEL", help=help)


@click.command()
@click.option("--list", "listing", is_flag=True, help="Show the sound devices, and stop.")
@click.option("--input", "source", metavar="DEVICE", help="By number or by part of its name.")
@click.option("--output", "sink", metavar="DEVICE", help="Likewise. Both default to the system's.")
@click.option("--play", type=FILE, help="The far end, played on the first output channels.")
@_channels_option("--x", "The input with the far end. By default 1, unless --play is given.")
@_channels_option("--d", "The input with the microphone. By default the first that is not --x.")
@_channels_option("--e", "The output for the cleaned signal. By default 1, unless --play or --out is given.")
@click.option("--out", type=FILE, help="A file for the cleaned signal, written when the sound stops.")
@positive_option("seconds", "Stop after this long. By default at Ctrl-C, or at the end of --play.")
@click.option(
    "--block-ms", type=click.IntRange(1, 1000), default=10, show_default=True, help="Of a callback."
)
@click.option(
    "--latency-ms", type=click.IntRange(1, 2000), default=40, show_default=True, help="Buffered each way."
)
@click.option("--stream", default="audio", show_default=True, metavar="NAME", help="As the monitors show it.")
@replace_option
@click.option(
    "--mirror/--no-mirror", default=True, help="Whether the service gets the sound. By default, yes."
)
@service_options
@spec_options
@json_option
def audio(
    *,
    listing: bool,
    source: str | None,
    sink: str | None,
    play: Path | None,
    x: tuple[int, ...],
    d: tuple[int, ...],
    e: tuple[int, ...],
    out: Path | None,
    seconds: float | None,
    block_ms: int,
    latency_ms: int,
    stream: str,
    replace: bool,
    mirror: bool,
    service: Service,
    as_json: bool,
    **keys: Any,
) -> None:
    """Cancel the echo on a sound card, live.

    The filter (by default, echo) runs in this process, so the sound needs no service. If there is one, its
    monitors show the stream, and changes made there reach the sound. --x, --d and --e may be repeated.
    """
    if listing:
        _show_devices(as_json)
        return
    from livetaps_client.bridges.audio_files import Player, Recorder
    from livetaps_client.bridges.audio_mirror import Mirror

    wire.check_name(stream)
    file = open_recording(play, Hints()) if play else None
    if file and (file.complex_columns or not file.signals):
        raise Refused(f"cannot play {play}: it must hold real signals")
    wiring = _wiring(x, d, e or (() if play or out else None), len(file.signals) if file else 0)
    if sink and not wiring.outputs:
        raise Refused("nothing goes to --output; give --e for the cleaned signal, or --play")
    microphone = find_device(source, "input", wiring.inputs)
    speaker = find_device(sink, "output", wiring.outputs) if wiring.outputs else None
    latency = latency_ms / 1000
    spec = _spec(given(**keys), wiring, (file and file.rate) or microphone["rate"], latency)

    with ExitStack() as kept:
        output = None
        if out:
            check_destination(out, file.files if file else ())
            names = [str(channel + 1) for channel in wiring.d]
            contents = Contents({"y": names, "e": names}, spec["rate"], spec["dtype"])
            output = kept.enter_context(Output(out, contents))
        with filter_notes():
            taps = livetaps.Filter(**spec)
        canceller = Canceller(taps, wiring, max(1, round(spec["rate"] * block_ms / 1000)))
        chores = [Player(canceller, file).catch_up] if file else []
        chores += [Recorder(canceller, output).catch_up] if output else []
        twin = Mirror(canceller, partial(service.client, TIMEOUT), stream, note, replace) if mirror else None
        for chore in chores:
            chore()
        try:
            with ExitStack() as live:
                if twin:
                    live.enter_context(twin.running())
                running = live.enter_context(sounding(canceller, microphone, speaker, latency))
                with suppress(KeyboardInterrupt, SystemExit):  # the usual ways to end, not failures
                    note(f"the sound is running through {describe(spec)}; Ctrl-C ends it")
                    _attend(canceller, chores, running, (seconds or math.inf) * spec["rate"])
        finally:
            if output and canceller.count:
                chores[-1]()
                for text in output.write():
                    note(text)
    for text in file.notes if file else ():
        note(text)
    _summarise(canceller, twin, as_json)


def _wiring(x: tuple[int, ...], d: tuple[int, ...], e: tuple[int, ...] | None, played: int) -> Wiring:
    """From channels that count from 1. With e as None, each microphone has an output."""
    if x and played:
        raise Refused("the far end comes from --x or from --play, not both")
    if not (x or played):
        x = (min(set(range(1, len(d) + 2)) - set(d)),)
    d = d or (min(set(range(1, len(x) + 2)) - set(x)),)
    e = tuple(range(1, len(d) + 1)) if e is None else e
    if len({*x, *d}) < len(x + d):
        raise Refused("each input channel may be named once, as --x or as --d")
    if len(set(e)) < len(e) or min(e, default=math.inf) <= played:
        raise Refused(f"each --e needs an output channel of its own, from {played + 1} on")
    if e and len(d) not in (1, len(e)):
        raise Refused(f"give --e once for each of the {len(d)} microphones, not {len(e)} time(s)")
    return Wiring([n - 1 for n in x], [n - 1 for n in d], list(range(played)), [n - 1 for n in e])


def _spec(chosen: Spec, wiring: Wiring, rate: float, latency: float) -> Spec:
    """A played file's echo comes back through the buffers too, which the taps must then cover."""
    rate = chosen.get("rate", rate)
    fixed = {"inputs": len(wiring.x or wiring.played), "outputs": len(wiring.d)}
    taps = math.ceil(rate * (ROOM_SECONDS + 2 * latency * bool(wiring.played)))
    spec = live_spec(chosen, {"algorithm": "echo", "taps": taps, "dtype": "float32", "rate": rate} | fixed)
    for name, value in fixed.items():
        if spec[name] != value:
            raise Refused(f"{flag_of(name)} follows the channels, of which there are {value}; leave it out")
    for name in ("bank", "predict", "classes"):
        if spec.get(name):
            raise Refused(f"the audio bridge takes no {flag_of(name)}: it cancels x from d")
    if spec["dtype"].startswith("complex"):
        raise Refused("sound is real: --dtype is float32 or float64")
    if spec["on_divergence"] == "stop":
        raise Refused("the sound cannot wait for a stopped filter: --on-divergence is recover or ignore")
    return spec


def _attend(
    canceller: Canceller, chores: list[Callable[[], None]], running: Callable[[], bool], samples: float
) -> None:
    """Do the waiting that the callback must not, until the sound is over."""
    told, last_told = 0, -math.inf
    while canceller.count < samples and not canceller.ended:
        if not running():
            raise Refused(f"the sound device stopped after {canceller.count:,} samples; was it unplugged?")
        time.sleep(_PERIOD)
        for chore in chores:
            chore()
        while canceller.events:
            event, _, message = canceller.events.popleft()
            if event in ("diverged", "skipped"):
                note(message)
        if canceller.dropouts > told and time.monotonic() > last_told + 5:
            told, last_told = canceller.dropouts, time.monotonic()
            note(f"{told:,} dropout(s) so far; a larger --latency-ms gives more room")


def _summarise(canceller: Canceller, twin: "Mirror | None", as_json: bool) -> None:
    count, worst_ms, mirrored = canceller.count, canceller.worst * 1000, twin.mirrored if twin else 0
    if as_json:
        figures = {"dropouts": canceller.dropouts, "worst_callback_ms": worst_ms, "mirrored": mirrored}
        print_json({"samples": count} | figures | {"spec": canceller.spec})
    else:
        click.echo(
            f"{count:,} samples ({count / canceller.spec['rate']:,.1f} s), of which the service got "
            f"{mirrored:,}. {canceller.dropouts:,} dropout(s); the longest callback took {worst_ms:.2f} ms."
        )


def _show_devices(as_json: bool) -> None:
    found = devices()
    if as_json:
        print_json({"devices": found})
        return
    for device in found:
        line = "{number:>3}  {name} ({system}): {inputs} in, {outputs} out, {rate:g} Hz".format(**device)
        click.echo(printable(line) + "  [default]" * device["default"])
    if not found:
        note("there are no sound devices")
