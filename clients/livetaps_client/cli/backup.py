"""`livetaps backup`."""

from pathlib import Path

import click

from livetaps.errors import Refused
from livetaps_client.address import Service
from livetaps_client.cli.options import FILE, json_option, service_options
from livetaps_client.cli.reporting import print_json
from livetaps_client.terminal.text import counted, printable


@click.command()
@click.argument("dest", type=FILE)
@click.option("--state", type=FILE, help="The state folder to copy, whether or not a service is using it.")
@service_options
@json_option
def backup(dest: Path, state: Path | None, service: Service, as_json: bool) -> None:
    """Copy a service's state to a new folder, while it runs. `serve --state DEST` restores it."""
    from livetaps.store.folder import back_up

    if state and service.to:
        raise Refused("--state and --to each say what to copy; give one")
    if state is None:
        with service.client() as client:
            state = Path(client.info()["state"])
        if not state.is_dir():
            raise Refused(f"the service's state, {state}, is not on this machine; run backup where it is")
    streams, size = back_up(state, dest)
    if as_json:
        print_json({"backup": str(dest), "state": str(state), "streams": streams, "bytes": size})
    else:
        copied = f"{counted(streams, 'stream')} ({size:,} bytes)"
        click.echo(printable(f"Copied {copied} from {state} to {dest}."))
