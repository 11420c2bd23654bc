"""`livetaps serve`."""

import gc
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from livetaps.config import OPTIONS, Address, Endpoint, Place, read_config, resolve_options
from livetaps.spec.kinds import Choice, Flag, Integer, Kind, Size
from livetaps_client.cli.logs import start_log
from livetaps_client.cli.options import FILE, Command, checked_option, flag_of, given

_METAVARS: dict[type[Kind], str] = {
    Endpoint: "ENDPOINT",
    Address: "HOST:PORT",
    Place: "PATH",
    Size: "SIZE",
    Integer: "N",
}


def _service_options(command: Command) -> Command:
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
            command = checked_option(name, key, help, metavar=metavar)(command)
    return command


@click.command()
@_service_options
@click.option(
    "--config", type=FILE, help="A TOML file of these options, streams to open and a webhook. Flags win."
)
def serve(config: Path | None, **flags: Any) -> None:
    """Run the service until SIGINT or SIGTERM."""
    in_file, streams = read_config(config) if config else ({}, [])
    webhook = in_file.pop("webhook", None)
    options = resolve_options(in_file | given(**flags))
    log = start_log(options["log"])
    with suppress(ValueError, OSError):  # an active stream keeps a file open while there are enough
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    from livetaps.server import Server
    from livetaps.store.folder import default_folder

    options["state"] = options["state"] or default_folder()
    server = Server(streams=streams, webhook=webhook, **options)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: server.stop())
    signal.set_wakeup_fd(server.wakeup_fd, warn_on_full_buffer=False)
    # Once glibc has freed a block this large, it keeps smaller ones and need not fault them in again.
    bytes(16 << 20)
    sys.setswitchinterval(0.0005)  # how long a thread can keep the loop from the interpreter
    gc.freeze()  # or each full collection would walk all of numba
    log.info("Serving on %s (publish %s, feed %s).", server.endpoint, server.publish, server.feed)
    log.info("The state is in %s. Streams there: %d.", server.store.root, len(server.store.journals))
    if server.metrics:
        log.info("The metrics are at %s/metrics, and the health check at /health.", server.metrics)
    if webhook:
        log.info("The webhook is called on: %s.", ", ".join(webhook.events))
    if options["insecure"]:
        log.warning("There are no keys, so anyone who can reach these addresses may do everything.")
    server.run()
    log.info("Stopped.")
