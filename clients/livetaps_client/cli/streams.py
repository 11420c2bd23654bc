"""Looking at a service's streams, changing them and deleting them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

from livetaps.errors import Refused
from livetaps_client import Client
from livetaps_client.cli.options import FILE, frozen_option, given, json_option, key_option, to_option
from livetaps_client.cli.reporting import print_json
from livetaps_client.recordings import check_destination
from livetaps_client.terminal.text import decibels, describe, labelled, number, printable, setting

_LISTED: dict[str, Callable[[dict[str, Any]], str]] = {
    "STREAM": lambda row: printable(row["stream"]),
    "ALGORITHM": lambda row: printable(row["algorithm"]),
    "TAPS": lambda row: f"{row['taps']:,}",
    "SAMPLES": lambda row: f"{row['count']:,}",
    "SKIPPED": lambda row: f"{row['skipped']:,}",
    "MU": lambda row: "frozen" if row["frozen"] else number(row["mu"]),
    "MSE": lambda row: number(row["mse"]),
    "REDUCTION": lambda row: decibels(row["reduction_db"]),
}


@click.command("list")
@to_option
@json_option
def list_streams(to: str | None, as_json: bool) -> None:
    """List a service's streams."""
    with Client(to) as client:
        streams = client.list()
    if as_json:
        print_json({"streams": streams})
    elif streams:
        click.echo(_table([list(_LISTED), *([cell(row) for cell in _LISTED.values()] for row in streams)]))
    else:
        click.echo(f"There are no streams at {printable(client.endpoint)}.")


def _table(rows: list[list[str]]) -> str:
    """Names to the left and the rest to the right, with each row on one line, for grep."""
    from rich.cells import cell_len, set_cell_size

    first, *widths = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([set_cell_size(name, first), *map(str.rjust, cells, widths)]) for name, *cells in rows
    )


@click.command()
@click.argument("stream")
@to_option
@json_option
@click.option("--save", type=FILE, help="Also save the whole filter, for `replay --load` or `Filter.load`.")
def get(stream: str, to: str | None, as_json: bool, save: Path | None) -> None:
    """Show a stream's spec, statistics and weights."""
    with Client(to) as client:
        remote = client.stream(stream)
        state = remote.get()
        if save:
            check_destination(save)
            remote.save(save)
    if as_json:
        print_json({"stream": stream, **state})
        return
    stats, weights = state["stats"], state["weights"]
    first = " ".join(map(number, weights.flat[:8])) + (" ... (--json has all)" if weights.size > 8 else "")
    facts = [
        ("stream", stream),
        ("filter", describe(state["spec"])),
        ("samples", f"{state['count']:,} ({stats['skipped']:,} skipped)"),
        ("step now", "frozen" if stats["frozen"] else number(stats["mu"])),
        ("mse", number(stats["mse"])),
        ("reduction", decibels(stats["reduction_db"])),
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
@to_option
@json_option
def change(stream: str, reset: bool, to: str | None, as_json: bool, **options: Any) -> None:
    """Change a running stream's step, freeze it or reset it."""
    changes = given(**options)
    if not changes and not reset:
        raise Refused("there is nothing to set: give --mu, --frozen, --no-frozen or --reset")
    with Client(to) as client:
        remote = client.stream(stream)
        if changes:  # first, so that a refusal leaves the weights as they were
            remote.set(**changes)
        if reset:
            remote.reset()
        count = remote.count
    if as_json:
        print_json({"stream": stream, "count": count})
    else:
        done = [f"{name} {setting(value)}" for name, value in changes.items()] + ["reset"] * reset
        click.echo(f"{printable(stream)}: {', '.join(done)}, at sample {count:,}")


@click.command()
@click.argument("stream")
@to_option
@json_option
def delete(stream: str, to: str | None, as_json: bool) -> None:
    """Delete a stream, and all that it has learned."""
    with Client(to) as client:
        client.delete(stream)
    if as_json:
        print_json({"deleted": stream})
    else:
        click.echo(f"{printable(stream)}: deleted")
