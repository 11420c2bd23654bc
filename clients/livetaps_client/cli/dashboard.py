"""`livetaps dashboard`."""

import os
import signal
from pathlib import Path

import click

from livetaps_client.address import Service
from livetaps_client.cli.options import FILE, service_options


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=7463, show_default=True, help="0 takes any.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but loopback needs a token.")
@click.option(
    "--token-file",
    type=FILE,
    help="Holds the token that the page asks for. By default LIVETAPS_DASHBOARD_TOKEN.",
)
@click.option("--allow-host", metavar="NAME", multiple=True, help="Another name that browsers know it by.")
@service_options
def dashboard(
    port: int, host: str, token_file: Path | None, allow_host: tuple[str, ...], service: Service
) -> None:
    """Serve a web page that shows every stream live, and steers them.

    The service need not be running yet. It runs until Ctrl-C.
    """
    import asyncio

    from livetaps_client.dashboard import serving
    from livetaps_client.dashboard.guard import TOKEN_VARIABLE

    token = (
        token_file.read_text(errors="replace").strip() if token_file else os.getenv(TOKEN_VARIABLE) or None
    )

    async def serve() -> None:
        stopped = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        async with serving(service, host, port, token=token, names=allow_host) as address:
            click.echo(f"The dashboard is at {address} until Ctrl-C.")
            await stopped.wait()

    asyncio.run(serve())
