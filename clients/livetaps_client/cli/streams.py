"""Looking at a service's streams, and changing, cloning, repairing and deleting them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

import livetaps_client
from livetaps.errors import Refused
from livetaps.spec.settings import SETTINGS
from livetaps_client.address import Service
from livetaps_client.cli.options import (
    FILE,
    checked_option,
    frozen_option,
    given,
    json_option,
    key_option,
    service_options,
    settings_options,
    weights_option,
    weights_out_option,
)
from livetaps_client.cli.reporting import note, print_json
from livetaps_client.history import INDEX
from livetaps_client.terminal.specs import describe, setting
from livetaps_client.terminal.text import decibels, labelled, number, per_second, percent, printable, table
from livetaps_client.trouble import condition, trouble

_LISTED: dict[str, Callable[[dict[str, Any]], str]] = {
    "STREAM": lambda row: printable(row["stream"]),
    "ALGORITHM": lambda row: printable(row["algorithm"]),
    "TAPS": lambda row: "-" if row["taps"] is None else f"{row['taps']:,}",
    "SAMPLES": lambda row: f"{row['count']:,}",
    "SKIPPED": lambda row: f"{row['skipped']:,}",
    "STATE": lambda row: printable(condition(row)),
    "RATE": lambda row: per_second(row.get("speed")),
    "MU": lambda row: "frozen" if row["frozen"] else number(row.get("mu")),
    "MSE": lambda row: number(row["mse"]),
    "REDUCTION": lambda row: decibels(row["reduction_db"]),
}


@click.command("list")
@service_options
@json_option
def list_streams(service: Service, as_json: bool) -> None:
    """List a service's streams."""
    with service.client() as client:
        streams = client.list()
    if as_json:
        print_json({"streams": streams})
    elif streams:
        if sound := [[cell(row) for cell in _LISTED.values()] for row in streams if not row["damaged"]]:
            click.echo(table([list(_LISTED), *sound]))
        for row in streams:
            if row["damaged"]:
                click.echo(printable(f"{row['stream']}  DAMAGED: {row['damaged']} (see `livetaps repair`)"))
    else:
        click.echo(f"There are no streams at {printable(client.endpoint)}.")


@click.command()
@click.argument("stream")
@service_options
@json_option
@click.option("--save", type=FILE, help="Also save the whole filter, for `replay --load` or `Filter.load`.")
@weights_out_option
def get(stream: str, service: Service, as_json: bool, save: Path | None, weights_out: Path | None) -> None:
    """Show a stream's spec, statistics and weights."""
    if save:
        from livetaps_client.recordings import check_destination

        check_destination(save, filter(None, [weights_out]))
    with service.client() as client:
        remote = client.stream(stream)
        state = remote.get()
        for text in livetaps_client.Weights.of(state).write(weights_out) if weights_out else ():
            note(text)
        if save:
            remote.save(save)
        rows = [] if as_json else client.list()  # only these know whether its feed is silent
    if as_json:
        print_json({"stream": stream, **state})
        return
    stats, weights = state["stats"], state["weights"]
    first = " ".join(map(number, weights.flat[:8])) + (" ... (--json has all)" if weights.size > 8 else "")
    row = next((row for row in rows if row["stream"] == stream), stats | {"stream": stream})
    why = trouble(row)
    facts = [
        ("stream", stream),
        ("filter", describe(state["spec"])),
        ("state", " ".join(filter(None, [condition(row), why and f"- {why}"]))),
        ("samples", f"{state['count']:,} ({stats['skipped']:,} skipped)"),
        ("kept from", f"sample {state['first']:,}"),
        ("settings", ", ".join(f"{k} {setting(v)}" for k, v in state["settings"].items() if v is not None)),
        ("step now", "frozen" if stats["frozen"] else number(stats.get("mu"))),
        ("mse", number(stats["mse"])),
        ("reduction", decibels(stats["reduction_db"])),
        *([("accuracy", percent(stats["accuracy"]))] if "accuracy" in stats else []),
        ("novelty", number(stats.get("novelty"))),
        ("weights", f"{' x '.join(map(str, weights.shape))}: {first}"),
    ]
    if state["offset"] is not None:
        facts.append(("offset", " ".join(map(number, np.ravel(state["offset"])))))
    click.echo(labelled(facts))


@click.command("set")
@click.argument("stream")
@key_option("mu")
@frozen_option
@click.option("--reset", is_flag=True, help="Forget all that was learned.")
@weights_option
@settings_options
@service_options
@json_option
def change(
    stream: str, reset: bool, weights: Path | None, service: Service, as_json: bool, **options: Any
) -> None:
    """Change a running stream's step, weights or settings, freeze it or reset it."""
    settings = given(**{name: options.pop(name) for name in SETTINGS})
    changes = given(**options)
    if reset and weights:
        raise Refused("--reset would forget the new --weights; give one of them, or reset first")
    if not (changes or settings or reset or weights):
        raise Refused(
            "there is nothing to set: give --mu, --frozen, --no-frozen, --weights, --reset, "
            "or a setting such as --keep"
        )
    with service.client() as client:
        remote = client.stream(stream)
        if weights:
            for text in livetaps_client.Weights.read(weights).apply(
                remote, **changes, settings=settings or None
            ):
                note(text)
        elif changes or settings:  # first, so that a refusal leaves the weights as they were
            remote.set(**changes, settings=settings or None)
        if reset:
            remote.reset()
        count = remote.count
    if as_json:
        print_json({"stream": stream, "count": count})
    else:
        done = [f"{name} {setting(value)}" for name, value in (changes | settings).items()]
        done += ["reset"] if reset else []
        done += [printable(f"weights from {weights}")] if weights else []
        click.echo(f"{printable(stream)}: {', '.join(done)}, at sample {count:,}")


@click.command()
@click.argument("stream")
@click.argument("name")
@checked_option("at", INDEX, "As it was with this many samples taken. By default, as now.", metavar="SAMPLE")
@service_options
@json_option
def clone(stream: str, name: str, at: int | None, service: Service, as_json: bool) -> None:
    """Make the new stream NAME from another, as it is or as it was."""
    with service.client() as client:
        count = client.stream(stream).clone(name, at).count
    if as_json:
        print_json({"stream": name, "count": count})
    else:
        click.echo(printable(f"{name}: cloned from {stream}, at sample {count:,}"))


@click.command()
@click.argument("stream")
@service_options
@json_option
def repair(stream: str, service: Service, as_json: bool) -> None:
    """Take a damaged stream back to its last good sample."""
    with service.client() as client:
        outcome = client.repair(stream)
    if as_json:
        print_json({"stream": stream, **outcome})
    elif not outcome["repaired"]:
        click.echo(f"{printable(stream)}: not damaged, so nothing was changed")
    elif outcome["count"] is None:
        click.echo(f"{printable(stream)}: none of it could be read; the name is free to open again")
    else:
        click.echo(f"{printable(stream)}: repaired; it carries on from sample {outcome['count']:,}")


@click.command()
@click.argument("stream")
@service_options
@json_option
def delete(stream: str, service: Service, as_json: bool) -> None:
    """Delete a stream, and all that it has learned."""
    with service.client() as client:
        client.delete(stream)
    if as_json:
        print_json({"deleted": stream})
    else:
        click.echo(f"{printable(stream)}: deleted")
