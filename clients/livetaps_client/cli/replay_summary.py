"""What `replay` says when it has ended."""

from typing import Any

from livetaps.samples import Shapes
from livetaps_client.cli import classes
from livetaps_client.cli.training import Trained
from livetaps_client.recordings import Recording, Signals
from livetaps_client.terminal.specs import describe
from livetaps_client.terminal.text import decibels, duration, labelled, named_columns, number


def summary(
    report: dict[str, Any],
    signals: Signals,
    seconds: float,
    frozen: bool,
    trained: Trained | None,
    places: dict[str, Any],
) -> str:
    samples, reduction, spec = report["samples"], report["reduction_db"], report["spec"]
    recorded = f" ({duration(samples / signals.rate)} recorded)" if signals.rate else ""
    skipped = f", {report['skipped']:,} skipped as missing" if report["skipped"] else ""
    if reduction is None:
        verdict = "not measurable: d or e is constant, missing or beyond range"
    elif reduction < -1:
        advice = "; a smaller --mu may help" if "mu" in spec else ""
        verdict = f"{decibels(reduction)} (e varies more than d did{advice})"
    else:
        verdict = f"{decibels(reduction)} (d's variance over e's)"
    facts = [("x", _origin(signals.x_file, signals.x_columns))] if signals.x_columns else []
    if Shapes(spec).targets and signals.d_columns:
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
    ]
    if signals.d_columns:
        facts += [("mse", number(report["mse"])), ("reduction", verdict)]
    else:
        facts.append(("d", "none, so there is y and no error to score"))
    if report.get("accuracy") is not None:
        judged = (
            "of all the samples, after training" if trained else "each sample judged before it was learned"
        )
        facts.append(("accuracy", f"{report['accuracy']:.1%}" + f" ({judged})" * bool(trained or not frozen)))
    table = labelled([*facts, *((label, str(place)) for label, place in places.items())])
    return f"{trained.curve()}\n\n{table}" if trained else table


def _origin(file: Recording, columns: list[int]) -> str:
    if len(file.names) == 1:
        return str(file.path)
    return f"{file.path}, {named_columns([file.label(column) for column in columns])}"
