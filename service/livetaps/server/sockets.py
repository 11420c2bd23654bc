"""The three sockets: their addresses and their options."""

import re
from typing import NamedTuple

import zmq

from livetaps import wire
from livetaps.errors import Refused, shown

Socket = zmq.Socket[bytes]


class Sockets(NamedTuple):
    requests: Socket
    publish: Socket
    feed: Socket


def beside(bind: str, step: int, role: str) -> str:
    """The default address of a socket, given that of the requests: the next ports, or a longer path."""
    if not (tcp := re.fullmatch(r"(tcp://.+):(\d+|\*)", bind)):
        return f"{bind}.{role}"
    return f"{tcp[1]}:{'*' if tcp[2] in ('*', '0') else int(tcp[2]) + step}"


def bound(context: zmq.Context[Socket], bind: str, publish: str | None, feed: str | None) -> Sockets:
    sockets = Sockets(*(context.socket(kind) for kind in (zmq.ROUTER, zmq.XPUB, zmq.PULL)))
    sockets.requests.router_mandatory = True
    sockets.requests.sndhwm = 256
    sockets.publish.xpub_verbose = True
    endpoints = (bind, publish or beside(bind, 1, "publish"), feed or beside(bind, 2, "feed"))
    for socket, endpoint in zip(sockets, endpoints, strict=True):
        # A frame over MAXMSGSIZE ends the connection without a word, so an honest mistake must fit under it.
        socket.maxmsgsize = 4096 if socket is sockets.publish else 4 * wire.MOST_MESSAGE
        socket.rcvhwm = 1000 if socket is sockets.publish else 128
        socket.linger = 1000
        wire.keep_alive(socket)
        try:
            socket.ipv6 = "[" in endpoint
            socket.bind(endpoint)
        except zmq.ZMQError as error:
            hint = (
                "is another service there?"
                if error.errno == zmq.EADDRINUSE
                else f"write it like {wire.DEFAULT_ENDPOINT}"
            )
            raise Refused(
                f"cannot listen on {shown(endpoint)}: {zmq.strerror(error.errno or 0)}; {hint}"
            ) from None
    return sockets
