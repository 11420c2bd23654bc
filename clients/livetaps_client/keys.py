"""A client's CURVE keys, and what a failed handshake says about them."""

import os
import secrets
import sys

import zmq

from livetaps.errors import Refused

KeyFile = str | os.PathLike[str] | None  # None leaves it to the environment, and "" is no key

_NAMES = (
    "its own key (secret_key, --secret-key or LIVETAPS_SECRET_KEY) "
    "and the service's (server_key, --server-key or LIVETAPS_SERVER_KEY)"
)
# These two are the service's own word. A connection that just ends may also be a proxy with nothing behind.
_REFUSALS = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_FAILURES = _REFUSALS | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL


class Keys:
    def __init__(self, secret_key: KeyFile, server_key: KeyFile) -> None:
        self._secret = os.environ.get("LIVETAPS_SECRET_KEY") if secret_key is None else secret_key
        self._server = os.environ.get("LIVETAPS_SERVER_KEY") if server_key is None else server_key
        self.options: dict[str, bytes] = {}  # for a socket
        if self._secret and self._server:
            from livetaps import certificates

            public, secret = certificates.read_pair(self._secret)
            server = certificates.read_public(self._server)
            self.options = {"curve_publickey": public, "curve_secretkey": secret, "curve_serverkey": server}
        elif self._secret or self._server:
            raise Refused(f"only one key was given, but a client needs both {_NAMES}")

    def advice(self, failure: int) -> str:
        if not self.options:
            return f"if the service has keys, a client needs {_NAMES}"
        if failure & zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            return f"the key {self._secret} is not allowed; put its .key file in the service's --allow folder"
        return f"is {self._server} that service's key, and was it started with --secret-key?"


class Handshake:
    """Watches one socket's. ZeroMQ tells of its progress or its failure in no other way."""

    def __init__(self, socket: zmq.Socket[bytes]) -> None:
        self._socket, self._seen = socket, 0
        self._events = socket.get_monitor_socket(
            _FAILURES | zmq.EVENT_CONNECTED | zmq.EVENT_DISCONNECTED,
            f"inproc://handshake-{secrets.token_hex(8)}",
        )

    @property
    def under_way(self) -> bool:
        return self._look() == zmq.EVENT_CONNECTED

    def end(self) -> int:
        """The event of its failure, or 0."""
        self._socket.disable_monitor()
        with self._events:
            return self._look() & _FAILURES

    def _look(self) -> int:
        while self._events.poll(0):
            self._seen |= int.from_bytes(self._events.recv_multipart()[0][:2], sys.byteorder)  # the event
        return self._seen


def is_refusal(failure: int) -> bool:
    return bool(failure & _REFUSALS)
