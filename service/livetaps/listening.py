"""Binding a ZeroMQ socket, without taking an ipc path from a file or from another program."""

import errno
import os
import socket as os_socket
from pathlib import Path

import zmq

from livetaps.errors import Refused, shown


def listen(socket: zmq.Socket[bytes], endpoint: str) -> None:
    if endpoint.startswith("ipc://"):
        _check_path(Path(endpoint.removeprefix("ipc://")))
    try:
        socket.bind(endpoint)
    except (zmq.ZMQError, UnicodeError) as error:
        hint = "; is another service there?" if getattr(error, "errno", 0) == zmq.EADDRINUSE else ""
        raise Refused(f"cannot listen on {shown(endpoint)}: {error}{hint}") from None


def _check_path(path: Path) -> None:
    """ZeroMQ would delete whatever is there."""
    if len(bytes(path)) > zmq.IPC_PATH_MAX_LEN:
        raise Refused(f"cannot listen on {path}: an ipc path has at most {zmq.IPC_PATH_MAX_LEN} bytes")
    if not os.path.lexists(path):
        return
    if not path.is_socket():
        raise Refused(f"cannot listen on {path}: a file is there")
    with os_socket.socket(os_socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(str(path)) != errno.ECONNREFUSED:  # the only sign that nobody listens
            raise Refused(f"cannot listen on {path}: another service is there")
