"""`livetaps serve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from livetaps import wire
from livetaps.config import OPTIONS, Address, Endpoint, Place, read_config, resolve_options
from livetaps.receiver import Receiver
from livetaps.spec.kinds import Choice, Flag, Integer, Kind, Size
from livetaps_client.cli.logs import start_log
from livetaps_client.cli.options import FILE, Command, checked_option, flag_of, given

if TYPE_CHECKING:
    from livetaps.server import Server
    from livetaps.sharding.workers import Workers

_METAVARS: dict[type[Kind], str] = {
    Endpoint: "ENDPOINT",
    Address: "HOST:PORT",
    Place: "PATH",
    Size: "SIZE",
    Integer: "N",
}


def serving_options(command: Command) -> Command:
    """A flag for each option, and --config."""
    command = click.option(
        "--config", type=FILE, help="A TOML file of these options, streams to open and a webhook. Flags win."
    )(command)
    for name, key in reversed(OPTIONS.items()):
        help = f"{key.meaning[0].upper()}{key.meaning[1:]}." + (
            f"  [default: {key.default}]" if key.default else ""
        )
        if isinstance(key.kind, Flag):
            command = click.option(flag_of(name), is_flag=True, default=None, help=help)(command)
        else:
            metavar = (
                "|".join(key.kind.options) if isinstance(key.kind, Choice) else _METAVARS[type(key.kind)]
            )
            command = checked_option(name, key.kind, help, metavar=metavar)(command)
    return command


def configured(
    config: Path | None, flags: dict[str, Any]
) -> tuple[dict[str, Any], list[wire.Open], Receiver | None]:
    """The options, the streams to open, and the webhook."""
    in_file, streams = read_config(config) if config else ({}, [])
    webhook = in_file.pop("webhook", None)
    return resolve_options(in_file | given(**flags)), streams, webhook


@click.command()
@serving_options
def serve(config: Path | None, **flags: Any) -> None:
    """Run the service until SIGINT or SIGTERM."""
    options, streams, webhook = configured(config, flags)
    log = start_log(options["log"])

    from livetaps.server import process
    from livetaps.store.folder import default_folder

    process.allow_many_files()
    options["state"] = (options["state"] or default_folder()).resolve()
    server, found = _started(options | {"streams": streams, "webhook": webhook})
    process.stop_on_signals(server)
    process.settle_in()
    log.info("Serving on %s (publish %s, feed %s).", server.endpoint, server.publish, server.feed)
    log.info("The state is in %s. Streams there: %d.", options["state"], found)
    if server.metrics:
        log.info("The metrics are at %s/metrics, and the health check at /health.", server.metrics)
    if webhook:
        log.info("The webhook is called on: %s.", ", ".join(webhook.events))
    if options["insecure"]:
        log.warning("There are no keys, so anyone who can reach these addresses may do everything.")
    server.run()
    log.info("Stopped.")


def _started(arguments: dict[str, Any]) -> tuple["Server | Workers", int]:
    """With the number of streams that it found."""
    if arguments["workers"]:
        from livetaps.sharding.workers import Workers

        workers = Workers(**arguments)
        return workers, workers.streams_found
    from livetaps.server import Server

    server = Server(**arguments)
    return server, len(server.store.journals)
