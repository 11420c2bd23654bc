"""`livetaps replay`: a recording through a filter."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import livetaps
from livetaps.errors import Refused, shown
from livetaps.spec import Spec
from livetaps_client.address import Service
from livetaps_client.cli import classes
from livetaps_client.cli.auto_delay import with_found_delay
from livetaps_client.cli.filter_choice import check_columns, holds_only_x, loaded_spec, open_signals
from livetaps_client.cli.handover import Handover, handover_options
from livetaps_client.cli.options import (
    FILE,
    flag_of,
    frozen_option,
    given,
    json_option,
    positive_option,
    service_options,
    spec_options,
)
from livetaps_client.cli.replay_run import Run
from livetaps_client.cli.replay_summary import summary
from livetaps_client.cli.reporting import filter_notes, note, note_detections, print_json
from livetaps_client.cli.source import Source, source_options
from livetaps_client.cli.training import take_seed, train, training_options
from livetaps_client.recordings import Contents, Output, Signals, check_destination
from livetaps_client.recordings.playback import Target

if TYPE_CHECKING:
    from livetaps_client.recordings.tables import Printed

_STANDARD_OUTPUT = Path("-")


def _passes(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if text == "forever":
        return math.inf
    if not (text.isdecimal() and len(text) < 16 and int(text)):
        raise Refused(f"--loop takes a whole number from 1, or nothing after the files, not {shown(text)}")
    return int(text)


@click.command()
@source_options
@click.option("--no-d", is_flag=True, help="There is only x: apply the filter, and learn nothing from a d.")
@click.option(
    "--out",
    type=FILE,
    help="Write y and e to .npz, .csv, .parquet or .xlsx, or e to audio. - prints CSV as it comes.",
)
@json_option
@service_options
@click.option(
    "--stream", metavar="NAME", help="Go through this stream. By default it is named after d's file."
)
@click.option("--replace", is_flag=True, help="Replace the stream's filter if it has another spec.")
@click.option(
    "--again", is_flag=True, help="Send it all, if this replay has finished before or cannot resume."
)
@positive_option("speed", "Play at this multiple of the recorded pace. By default, as fast as possible.")
@click.option(
    "--loop",
    is_flag=False,
    flag_value="forever",
    callback=_passes,
    metavar="[N]",
    help="Play it N times in all, or until Ctrl-C.",
)
@click.option("--load", type=FILE, help="Carry on from a saved filter.")
@click.option("--save", type=FILE, help="Save the filter at the end.")
@handover_options
@training_options
@frozen_option
@spec_options
def replay(
    source: Source,
    no_d: bool,
    out: Path | None,
    as_json: bool,
    service: Service,
    stream: str | None,
    replace: bool,
    again: bool,
    speed: float | None,
    loop: float | None,
    load: Path | None,
    save: Path | None,
    handover: Handover,
    training: dict[str, Any],
    frozen: bool | None,
    **flags: Any,
) -> None:
    """Run a recording through a filter that learns d from x.

    With two files, the first is x and the second d. In one file of two signals, the first is x; otherwise
    choose with --x and --d. The error e is what is left of d: with echo or noise as x, the cleaned signal.

    It runs in this process, unless --to or --stream sends it through a service. If that is interrupted, the
    same command resumes it.

    The filter is auto with 32 taps unless told otherwise. --mu is a number, or a schedule such as
    inverse:start=0.5,end=0.02,scale=1000.

    With --epochs the recording is a training set, and the results are those of the trained filter. With
    --stream that then becomes the stream's.

    Text in d's column labels classes, for mlp or bayes. For pca there is no d, and x is every signal.
    """
    chosen = given(**flags)
    remote, prints = service.to is not None or stream is not None, out == _STANDARD_OUTPUT
    keys = given(secret_key=service.secret_key, server_key=service.server_key)
    if not remote and (stray := given(replace=replace or None, again=again or None) | keys):
        raise Refused(f"{flag_of(min(stray))} is for a service's stream, so give --stream or --to")
    if training and (stray := given(speed=speed, loop=loop)):
        raise Refused(f"{flag_of(min(stray))} is for playing a recording, so it cannot go with training")
    if prints and as_json:
        raise Refused("--out - and --json would share standard output; leave one out")

    with filter_notes(), ExitStack() as stack:
        loaded = livetaps.Filter.load(load) if load else None
        if training:
            training |= take_seed(chosen, loaded is not None)
        chosen = chosen if loaded else handover.keys(chosen)
        known = loaded.spec if loaded else chosen
        only_x = no_d or ((loaded or handover.weights) and holds_only_x(source, known))
        signals = open_signals(source, known, has_d=not only_x)
        if loop and signals.live:
            raise Refused("standard input can be read only once, so --loop needs a file")
        _check_destinations(signals, load, save, None if prints else out, handover)
        chosen = with_found_delay(chosen, signals)
        spec = loaded_spec(loaded.spec, chosen) if loaded else handover.new_spec(chosen, signals)
        check_columns(spec, signals)
        changes = given(frozen=frozen, mu=chosen.get("mu") if loaded else None) | handover.changes(spec)
        rate = _rate(chosen, spec, signals, needed=bool(speed))
        output = _output(out, _contents(spec, signals, rate), stack) if out else None
        handover.begin(spec, signals, rate)
        run = Run(signals, loop or 1, speed * rate if speed and rate else None, output, handover)

        if remote and stream is None:
            stream = "stdin" if signals.d_file.live else source.paths[-1].stem
        place = None
        if stream is not None:
            from livetaps_client.cli.replay_stream import Place  # with all of the client

            place = Place(stack.enter_context(service.client()), stream, replace)
        target: Target
        trained = resumption = None
        if place and not training:
            target, resumption = place.resume(
                spec, load, changes, signals, run.blocks, passes=run.passes, again=again
            )
            resumption.begin()
        else:
            target = here = loaded or livetaps.Filter(**spec)
        if output and signals.d_file.time_columns:
            signals.send_times(output.append_times)
        if training:
            if place:
                place.check_vacant()
            trained = train(here, signals, training, changes)
            report, seconds = run.through(trained.frozen, trained.blocks())
            report, seconds = report | trained.report, seconds + trained.seconds
        else:
            if changes and not (resumption and resumption.played):
                target.set(**changes)
            report, seconds = run.through(target, run.blocks(), resumption)
            if not place:
                note_detections(here.events)
        if save:
            target.save(save)
        if trained and place:
            place.receive(target)
        for text in signals.notes + (output.write() if output else []):
            note(text)
        places = given(stream=stream, wrote=None if prints else out, saved=save)
        places |= handover.write(target, report.get("history"))
        if as_json:
            print_json(report)
        else:
            click.echo(summary(report, signals, seconds, target.stats["frozen"], trained, places), err=prints)
    run.ending.finish()


def _check_destinations(
    signals: Signals, load: Path | None, save: Path | None, out: Path | None, handover: Handover
) -> None:
    """Only --save may replace an input, and only the filter that it carries on from."""
    spec_file = click.get_current_context().params["spec"]
    inputs = [*signals.files, *filter(None, (spec_file, handover.weights))]
    if save:
        check_destination(save, inputs)
    if out:
        check_destination(out, [*inputs, *filter(None, (load, save))])
    handover.check([*inputs, load, save, out])


def _rate(chosen: Spec, spec: Spec, signals: Signals, needed: bool) -> float | None:
    rate, path = chosen.get("rate") or signals.rate or spec["rate"], signals.d_file.path
    if signals.rate and not math.isclose(rate, signals.rate, rel_tol=1e-5):
        note(f"the rate is taken as {rate:g}, though that of {path} is {signals.rate:g}")
    if needed and not rate:
        raise Refused(f"--speed needs a rate, which {path} does not give; add --rate")
    return float(rate) if rate else None


def _contents(spec: Spec, signals: Signals, rate: float | None) -> Contents:
    if signals.d_names:
        return Contents(dict.fromkeys("ye", classes.result_names(spec, signals.d_names)), rate, spec["dtype"])
    outputs = [str(n + 1) for n in range((spec["bank"] or 1) * spec["outputs"])]
    labels = classes.result_names(spec, outputs[:1]) if spec.get("classes") else ()
    return Contents(
        dict.fromkeys("ye", classes.result_names(spec, outputs)), rate, spec["dtype"], "y", labels
    )


def _output(path: Path, contents: Contents, stack: ExitStack) -> "Output | Printed":
    if path != _STANDARD_OUTPUT:
        return stack.enter_context(Output(path, contents))
    from livetaps_client.recordings.tables import Printed

    return Printed(contents)
