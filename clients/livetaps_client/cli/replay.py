"""`livetaps replay`: a recording through a filter."""

import math
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

import livetaps
from livetaps.errors import Conflict, Refused, shown
from livetaps.samples import Shapes
from livetaps.spec import Spec
from livetaps.wire import check_name
from livetaps_client import Client
from livetaps_client.cli import classes
from livetaps_client.cli.filter_choice import check_columns, loaded_spec, new_spec, open_signals
from livetaps_client.cli.options import (
    FILE,
    Service,
    flag_of,
    frozen_option,
    given,
    json_option,
    positive_option,
    service_options,
    spec_options,
)
from livetaps_client.cli.reporting import filter_notes, note, print_json, progress_bar
from livetaps_client.cli.source import Source, source_options
from livetaps_client.cli.training import Trained, take_seed, train, training_options
from livetaps_client.recordings import Output, Recording, Signals, check_destination
from livetaps_client.recordings.playback import Blocks, Target, paced, play
from livetaps_client.recordings.score import Score
from livetaps_client.terminal.text import decibels, describe, labelled, number

_ELSEWHERE = "(add --replace, or choose another --stream)"


@click.command()
@source_options
@click.option("--out", type=FILE, help="Write y and e to .npz, .csv or .parquet, or e to audio such as .wav.")
@json_option
@service_options
@click.option(
    "--stream", metavar="NAME", help="Go through this stream. By default it is named after d's file."
)
@click.option("--replace", is_flag=True, help="Replace the stream's filter if it has another spec.")
@positive_option("speed", "Play at this multiple of the recorded pace. By default, as fast as possible.")
@click.option("--load", type=FILE, help="Carry on from a saved filter.")
@click.option("--save", type=FILE, help="Save the filter at the end.")
@training_options
@frozen_option
@spec_options
def replay(
    source: Source,
    out: Path | None,
    as_json: bool,
    service: Service,
    stream: str | None,
    replace: bool,
    speed: float | None,
    load: Path | None,
    save: Path | None,
    training: dict[str, Any],
    frozen: bool | None,
    **flags: Any,
) -> None:
    """Run a recording through a filter that learns d from x.

    With two files, the first is x and the second d. In one file of two signals, the first is x; otherwise
    choose with --x and --d. The error e is what is left of d: with echo or noise as x, the cleaned signal.

    It runs in this process, unless --to or --stream sends it through a service.

    The filter is auto with 32 taps unless told otherwise. --mu is a number, or a schedule such as
    inverse:start=0.5,end=0.02,scale=1000.

    With --epochs the recording is a training set, and the results are those of the trained filter. With
    --stream that then becomes the stream's.

    Text in d's column labels classes, for mlp or bayes. For pca there is no d, and x is every signal.
    """
    chosen = given(**flags)
    remote = service.to is not None or stream is not None
    for name in given(replace=replace or None, secret_key=service.secret_key, server_key=service.server_key):
        if not remote:
            raise Refused(f"{flag_of(name)} is for a service's stream, so give --stream or --to")
    if training and speed:
        raise Refused("--speed plays a recording once, so it cannot go with training; leave it out")
    if out:
        check_destination(out, [*source.paths, *filter(None, (load, save))])
    if save:
        check_destination(save, source.paths)

    with filter_notes(), ExitStack() as stack:
        loaded = livetaps.Filter.load(load) if load else None
        if training:
            training |= take_seed(chosen, loaded is not None)
        signals = open_signals(source, loaded.spec if loaded else chosen)
        spec = loaded_spec(loaded.spec, chosen) if loaded else new_spec(chosen, signals)
        check_columns(spec, signals)
        rate = chosen.get("rate") or signals.rate or spec["rate"]
        if signals.rate and not math.isclose(rate, signals.rate, rel_tol=1e-5):
            note(f"the rate is taken as {rate:g}, though that of {source.paths[-1]} is {signals.rate:g}")
        if speed and not rate:
            raise Refused(f"--speed needs a rate, which {source.paths[-1]} does not give; add --rate")
        names = classes.result_names(spec, signals.d_names)
        output = (
            stack.enter_context(Output(out, {"y": names, "e": names}, rate, spec["dtype"])) if out else None
        )

        stream = source.paths[-1].stem if remote and stream is None else stream
        place = None if stream is None else _Place(stack.enter_context(service.client()), stream, replace)
        changes = given(frozen=frozen, mu=chosen.get("mu") if loaded else None)

        target: Target
        if training:
            if place:
                place.check_vacant()
            target = loaded or livetaps.Filter(**spec)
            trained = train(target, signals, training, changes)
            report, seconds = _run(trained.frozen, trained.blocks(), signals, output)
            report, seconds = report | trained.report, seconds + trained.seconds
        else:
            trained, target = None, place.open(spec, load) if place else loaded or livetaps.Filter(**spec)
            if changes:
                target.set(**changes)
            blocks = paced(signals.blocks(), speed * rate) if speed else signals.blocks()
            report, seconds = _run(target, blocks, signals, output)
        if save:
            target.save(save)
        if trained and place:
            place.receive(target)
        for text in signals.notes + (output.write() if output else []):
            note(text)
        if as_json:
            print_json(report)
        else:
            places = given(stream=stream, wrote=out, saved=save)
            click.echo(_summary(report, signals, seconds, target.stats["frozen"], trained, places))


@dataclass(frozen=True)
class _Place:
    """Where in a service the filter lives."""

    client: Client
    name: str
    replace: bool

    def open(self, spec: Spec, load: Path | None) -> Target:
        client, name, replace = self.client, self.name, self.replace
        try:
            stream: Target = (
                client.load(name, load, replace=replace)
                if load
                else client.open(name, replace=replace, **spec)
            )
        except Conflict as conflict:
            raise Refused(f"{conflict} {_ELSEWHERE}") from None
        if not load and (count := stream.stats["count"]):
            note(f"the stream {name} was already open, and carries on from sample {count:,}")
        return stream

    def check_vacant(self) -> None:
        """Before training, whose result would otherwise have nowhere to go."""
        check_name(self.name)
        if any(row["stream"] == self.name for row in self.client.list()) and not self.replace:
            raise Refused(f"the stream {shown(self.name)} exists already {_ELSEWHERE}")

    def receive(self, trained: Target) -> None:
        with TemporaryDirectory() as folder:
            trained.save(path := Path(folder, "trained.taps"))
            self.open(trained.spec, path)


def _run(
    target: Target, blocks: Blocks, signals: Signals, output: Output | None
) -> tuple[dict[str, Any], float]:
    """Play it all. Returns what --json prints, and the seconds that it took."""
    shapes = Shapes(target.spec)
    score, skipped_before = Score(shapes.outputs), target.stats["skipped"]
    start = time.monotonic()
    with progress_bar(signals.d_file.path.name) as advance:
        for d, y, e in play(target, blocks):
            if shapes.classes:
                score.add_answers(
                    shapes.aims(shapes.nothing, d.ravel()).reshape(e.shape), y, e, shapes.classes
                )
            else:
                score.add(d, e)
            if output:
                output.results.append(y, e)
            advance(score.samples / signals.d_file.length)
    report = {
        "samples": score.samples,
        "skipped": target.stats["skipped"] - skipped_before,
        "mse": score.mse,
        "reduction_db": score.reduction_db,
        "weights": target.weights,
        "offset": target.offset,
        "spec": target.spec,
    }
    if shapes.classes:
        report["accuracy"] = score.accuracy
    return report, time.monotonic() - start


def _summary(
    report: dict[str, Any],
    signals: Signals,
    seconds: float,
    frozen: bool,
    trained: Trained | None,
    places: dict[str, Any],
) -> str:
    samples, reduction, spec = report["samples"], report["reduction_db"], report["spec"]
    recorded = f" ({samples / signals.rate:,.1f} s recorded)" if signals.rate else ""
    skipped = f", {report['skipped']:,} skipped as missing" if report["skipped"] else ""
    if reduction is None:
        verdict = "not measurable: d or e is constant, missing or beyond range"
    elif reduction < -1:
        advice = "; a smaller --mu may help" if "mu" in spec else ""
        verdict = f"{decibels(reduction)} (e varies more than d did{advice})"
    else:
        verdict = f"{decibels(reduction)} (d's variance over e's)"
    facts = [("x", _origin(signals.x_file, signals.x_columns))] if signals.x_columns else []
    if Shapes(spec).targets:
        facts.append(("d", _origin(signals.d_file, signals.d_columns)))
    if labels := spec.get("labels"):
        facts.append(("classes", classes.numbering(labels)))
    facts += [
        (
            "filter",
            describe({k: v for k, v in spec.items() if k != "labels"}) + (", frozen" if frozen else ""),
        ),
        ("samples", f"{samples:,}{recorded} in {seconds:.2f} s{skipped}"),
        *(trained.facts() if trained else ()),
        ("mse", number(report["mse"])),
        ("reduction", verdict),
    ]
    if report.get("accuracy") is not None:
        judged = (
            "of all the samples, after training" if trained else "each sample judged before it was learned"
        )
        facts.append(("accuracy", f"{report['accuracy']:.1%}" + f" ({judged})" * bool(trained or not frozen)))
    summary = labelled([*facts, *((label, str(place)) for label, place in places.items())])
    return f"{trained.curve()}\n\n{summary}" if trained else summary


def _origin(file: Recording, columns: list[int]) -> str:
    if len(columns) > 8:
        return f"{file.path}, {len(columns):,} columns"
    if len(file.names) == 1:
        return str(file.path)
    return f"{file.path}, column{'s' if len(columns) > 1 else ''} {', '.join(map(file.label, columns))}"
