"""`livetaps cluster`."""

from pathlib import Path
from typing import Any

import click

from livetaps_client.cli.logs import start_log
from livetaps_client.cli.options import json_option
from livetaps_client.cli.reporting import note, print_json
from livetaps_client.cli.serve import configured, serving_options
from livetaps_client.terminal.text import labelled, printable, table

_ray_option = click.option(
    "--ray",
    "address",
    metavar="ADDRESS",
    default="auto",
    help="The head's HOST:PORT. By default RAY_ADDRESS, or the cluster that this machine is in.",
)


@click.group()
def cluster() -> None:
    """Run the service on a Ray cluster, where it outlives the loss of a node."""


@cluster.command()
@_ray_option
@serving_options
@json_option
def up(address: str, as_json: bool, config: Path | None, **flags: Any) -> None:
    """Start the service on a Ray cluster that is running, and leave it there.

    The front, whose address users keep, runs on this machine. --workers is the number of shards: by default
    one for each of the cluster's CPUs. Every node must have --state, and any keys, at the same path.
    """
    from livetaps.cluster.plan import lasting

    options, streams, webhook = configured(config, flags)
    options = lasting(options)

    from livetaps.cluster import connection, deployment

    with connection.joined(address):
        report = deployment.up(options, streams, webhook, start_log)
    if options["insecure"]:
        note("there are no keys, so anyone who can reach the front or a shard may do everything")
    _show(report, as_json)


@cluster.command()
@_ray_option
@json_option
def status(address: str, as_json: bool) -> None:
    """Show where the front and each shard are. It exits with 1 unless all of them serve."""
    from livetaps.cluster import connection, deployment

    with connection.joined(address):
        report = deployment.status()
    _show(report, as_json)
    if not all(part["endpoint"] for part in (report, *report["shards"])):
        raise click.exceptions.Exit(1)


@cluster.command()
@_ray_option
@json_option
def down(address: str, as_json: bool) -> None:
    """Stop the service. Its state stays, and so does the Ray cluster."""
    from livetaps.cluster import connection, deployment

    with connection.joined(address):
        stopped = deployment.down()
    if as_json:
        print_json({"stopped": stopped})
    else:
        click.echo("Stopped." if stopped else "The service was not up on this Ray cluster.")


def _show(report: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(report)
        return
    facts = [(key, report[key]) for key in ("endpoint", "publish", "feed", "metrics", "state", "failure")]
    rows, failures = [["SHARD", "ENDPOINT", "NODE", "PID", "RESTARTS"]], []
    for index, shard in enumerate(report["shards"]):
        place = (
            [shard["endpoint"], shard["node"][:8], shard["pid"]] if shard["endpoint"] else ["down", "-", "-"]
        )
        rows.append([str(cell) for cell in (index, *place, shard["restarts"])])
        if shard["failure"]:
            failures.append(printable(f"Shard {index} cannot start: {shard['failure']}"))
    click.echo("\n".join([labelled(fact for fact in facts if fact[1]), "", table(rows), *failures]))
