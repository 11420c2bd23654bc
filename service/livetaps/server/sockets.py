"""The three sockets: their addresses and their options."""

import ipaddress
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import zmq

from livetaps import wire
from livetaps.errors import Refused, shown
from livetaps.listening import listen

Socket = zmq.Socket[bytes]
_TCP = re.compile(r"tcp://(.+):([0-9]{1,5}|\*)")
# Messages that ZeroMQ reads ahead from one sender. It cannot count their bytes, so this bounds memory. With
# 128, small pipelined pushes would cost a quarter less, but large ones could take gigabytes.
_QUEUED = 32


class Sockets(NamedTuple):
    requests: Socket
    publish: Socket
    feed: Socket


def endpoints(bind: str, publish: str | None, feed: str | None) -> list[str]:
    """By default the other two are on the next ports, or at longer paths."""
    tcp = _TCP.fullmatch(bind)

    def beside(step: int, role: str) -> str:
        if not tcp:
            return f"{bind}.{role}"
        return f"tcp://{tcp[1]}:{'*' if tcp[2] in ('*', '0') else int(tcp[2]) + step}"

    return [_exact(each) for each in (bind, publish or beside(1, "publish"), feed or beside(2, "feed"))]


def _exact(endpoint: str) -> str:
    """As `info` can hand it to a client that runs in another folder."""
    if endpoint.isprintable():
        if (tcp := _TCP.fullmatch(endpoint)) and (tcp[2] == "*" or int(tcp[2]) < 65536):
            return endpoint.replace("tcp://localhost:", "tcp://127.0.0.1:")
        if ipc := re.fullmatch(r"ipc://([^*].*)", endpoint):
            return endpoint if ipc[1].startswith("@") else f"ipc://{Path(ipc[1]).absolute()}"
    raise Refused(f"cannot listen on {shown(endpoint)}; write it like {wire.DEFAULT_ENDPOINT} or ipc://PATH")


def is_local(endpoint: str) -> bool:
    if not (tcp := _TCP.fullmatch(endpoint)):
        return True
    try:
        return ipaddress.ip_address(tcp[1].strip("[]")).is_loopback
    except ValueError:
        return tcp[1] in ("lo", "lo0")


def bound(
    context: zmq.Context[Socket], addresses: list[str], protect: Callable[[Socket, str], None] | None
) -> Sockets:
    sockets = Sockets(*(context.socket(kind) for kind in (zmq.ROUTER, zmq.XPUB, zmq.PULL)))
    sockets.requests.router_mandatory = True
    sockets.requests.sndhwm = 256
    sockets.publish.xpub_verbose = True
    try:
        for role, socket, endpoint in zip(Sockets._fields, sockets, addresses, strict=True):
            # A frame over MAXMSGSIZE ends the connection without a word, so an honest mistake must fit.
            socket.maxmsgsize = 4096 if role == "publish" else 4 * wire.MOST_MESSAGE
            socket.rcvhwm = 1000 if role == "publish" else _QUEUED
            socket.backlog = 1024
            socket.linger = 1000
            socket.ipv6 = "[" in endpoint
            wire.keep_alive(socket)
            if protect:
                protect(socket, role)
            listen(socket, endpoint)
    except Refused:
        for socket in sockets:
            socket.close(0)
        raise
    return sockets


def bind_again(socket: Socket, endpoint: str) -> None:
    """The only way to be rid of one peer is to drop them all. Those that are still allowed come back."""
    socket.unbind(endpoint)
    for _ in range(1000):  # the address is let go by another thread
        time.sleep(0.002)
        socket.poll(0)
        try:
            return listen(socket, endpoint)
        except Refused:
            continue
    return listen(socket, endpoint)
