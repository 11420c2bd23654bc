"""A web page that shows a service's streams and steers them. Import it on use: aiohttp is slow to load."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from livetaps.errors import Refused, shown
from livetaps_client.dashboard.focus import Source
from livetaps_client.dashboard.guard import Guard
from livetaps_client.dashboard.routes import Routes
from livetaps_client.keys import KeyFile
from livetaps_client.overview import Overview


@asynccontextmanager
async def serving(
    endpoint: str | None,
    host: str,
    port: int,
    *,
    token: str | None = None,
    names: tuple[str, ...] = (),
    secret_key: KeyFile = None,
    server_key: KeyFile = None,
) -> AsyncIterator[str]:
    """Gives the page's address. The service need not be running yet."""
    guard = Guard(host, token, names)
    with (
        _listening(host, port) as listener,
        Overview(endpoint, secret_key=secret_key, server_key=server_key) as overview,
    ):
        routes = Routes(Source(overview.endpoint, secret_key, server_key), overview, guard)
        runner = web.AppRunner(routes.application(), access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
            yield f"http://{name}:{listener.getsockname()[1]}/"
        finally:
            await runner.cleanup()


def _listening(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise Refused(
            f"cannot listen on {shown(host)}, port {port}: {cause}; see --host and --port"
        ) from None
