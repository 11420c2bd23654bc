"""The dashboard's answers to its page.

The page asks for each picture once it has drawn the last. So nothing is queued for it, however slow it is.
"""

import asyncio
import json
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from livetaps import wire
from livetaps.errors import Refused, TooLarge
from livetaps_client.address import Service
from livetaps_client.client import Client
from livetaps_client.dashboard.controls import Change, download
from livetaps_client.dashboard.focus import Focus
from livetaps_client.dashboard.guard import HEADERS, Guard
from livetaps_client.dashboard.table import TableView
from livetaps_client.link import NoAnswer
from livetaps_client.overview import Overview

MOST_FOLLOWED = 32  # streams that pages are looking at
_STATIC = Path(__file__).with_name("static")
_STATUS = {"token": 401, "forbidden": 403, "unknown_stream": 404}

Result = TypeVar("Result")
_Index = Annotated[int, msgspec.Meta(ge=0)]


class _StreamQuery(msgspec.Struct, forbid_unknown_fields=True):
    name: str  # never in the path, where a name such as `..` would be resolved away
    member: _Index = 0
    output: _Index = 0
    format: str = ".csv"

    def __post_init__(self) -> None:
        wire.check_name(self.name)


class Routes:
    def __init__(self, service: Service, overview: Overview, guard: Guard) -> None:
        self._service, self._overview, self._guard = service, overview, guard
        self._followed: dict[str, Focus] = {}

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guarded])
        files = {"/": _STATIC / "index.html", "/plotly.min.js": _plotly()}
        files |= {f"/static/{path.name}": path for path in _STATIC.iterdir()}
        app.add_routes(web.get(route, _serving(path)) for route, path in files.items())
        app.router.add_get("/api/overview", self._table)
        app.router.add_get("/api/stream", self._stream)
        app.router.add_get("/api/weights", self._weights)
        app.router.add_post("/api/change", self._change)
        app.on_response_prepare.append(_add_headers)
        app.on_cleanup.append(self._close)
        return app

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._guard.check(request)
            return await handler(request)
        except (Refused, msgspec.DecodeError) as error:
            code = error.code if isinstance(error, Refused) else Refused.code
            return _json({"code": code, "error": str(error)}, _STATUS.get(code, 400))
        except NoAnswer as error:
            return _json({"code": "no_answer", "error": str(error)}, 503)

    async def _table(self, request: web.Request) -> web.Response:
        view = _query(request, TableView)
        return self._picture(await asyncio.to_thread(view.of, self._overview))

    async def _stream(self, request: web.Request) -> web.Response:
        query = _query(request, _StreamQuery)
        picture = await asyncio.to_thread(self._focus(query.name).picture, query.member, query.output)
        return self._picture(picture | {"row": self._overview.row(query.name)})

    async def _change(self, request: web.Request) -> web.Response:
        name = _query(request, _StreamQuery).name
        if request.content_type != "application/json":  # which no other site's form can send
            raise Refused("a change must be sent as application/json")
        change = msgspec.json.decode(await request.read(), type=Change)
        await self._ask(lambda client: change.apply(client, name))
        if focus := self._followed.get(name):
            focus.look_again()
        return _json({})

    async def _weights(self, request: web.Request) -> web.Response:
        query = _query(request, _StreamQuery)
        file = await self._ask(lambda client: download(client, query.name, query.format))
        about = json.dumps({"name": file.name, "notes": file.notes})
        return web.Response(body=file.content, headers={"Livetaps-Download": about})

    async def _ask(self, question: Callable[[Client], Result]) -> Result:
        """Each has a connection of its own, so a change that got no answer is not delivered later."""

        def ask() -> Result:
            with self._service.client() as client:
                return question(client)

        return await asyncio.to_thread(ask)

    def _focus(self, name: str) -> Focus:
        self._followed = {each: focus for each, focus in self._followed.items() if focus.alive}
        if name not in self._followed:
            if len(self._followed) >= MOST_FOLLOWED:
                raise TooLarge(f"pages are open on {MOST_FOLLOWED} other streams, which is the limit")
            self._followed[name] = Focus(self._service, name)
        return self._followed[name]

    def _picture(self, content: dict[str, Any]) -> web.Response:
        service = {key: getattr(self._overview, key) for key in ("endpoint", "connected", "problem")}
        return _json(content | {"service": service})

    async def _close(self, _: web.Application) -> None:
        await asyncio.gather(*(asyncio.to_thread(focus.close) for focus in self._followed.values()))


def _query(request: web.Request, kind: type[Result]) -> Result:
    return msgspec.convert(dict(request.query), kind, strict=False)


def _json(content: dict[str, Any], status: int = 200) -> web.Response:
    """msgspec writes NaN and infinity as null, which plotly draws as a gap."""
    return web.Response(body=msgspec.json.encode(content), status=status, content_type="application/json")


def _plotly() -> Path:
    """The script that the package ships. Its Python half is never imported."""
    package = find_spec("plotly")
    assert package is not None
    return Path(str(package.origin)).with_name("package_data") / "plotly.min.js"


def _serving(path: Path) -> Handler:
    async def serve(_: web.Request) -> web.StreamResponse:
        return web.FileResponse(path)

    return serve


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)
