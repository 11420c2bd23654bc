"""A web page that shows a service's streams and steers them. Import it on use: aiohttp is slow to load."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from livetaps.errors import Refused, shown
from livetaps_client.address import Service
from livetaps_client.dashboard.guard import Guard
from livetaps_client.dashboard.routes import Routes


@asynccontextmanager
async def serving(
    service: Service, host: str, port: int, *, token: str | None = None, names: tuple[str, ...] = ()
) -> AsyncIterator[str]:
    """Gives the page's address. The service need not be running yet."""
    guard = Guard(host, token, names)
    with _listening(host, port) as listener, service.overview() as overview:
        routes = Routes(service, overview, guard)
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
