"""The HTTP side of the metrics: `/metrics` and `/health`, served in threads that only ever ask the loop."""

import hmac
import ipaddress
import logging
import re
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector
from prometheus_client.core import Metric

from livetaps.errors import Refused, shown
from livetaps.politeness import politely
from livetaps.server.sockets import is_local

log = logging.getLogger("livetaps.server")

_MOST_CONNECTIONS = 64
_STUCK = "the service's loop is not answering"


class Exporter(ThreadingTCPServer):
    """It listens from when it is made, and answers from `start` on."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = _MOST_CONNECTIONS

    def __init__(self, address: str, token_file: Path | None, insecure: bool) -> None:
        self.local = is_local(f"tcp://{address}")
        if not (self.local or token_file or insecure):
            raise Refused(
                f"the metrics at {address} could be read from other machines, and they name the streams: "
                "give --metrics-token, a file with a token that Prometheus must send, "
                "or --insecure (with no keys) to let anyone in"
            )
        self.token = token_file and _token_in(token_file)
        host, _, port = address.rpartition(":")
        self.address_family = socket.AF_INET6 if "[" in host else socket.AF_INET
        self._room = threading.Semaphore(_MOST_CONNECTIONS)
        self._thread = threading.Thread(target=self._accept, name="livetaps-metrics", daemon=True)
        self._closing = False
        try:
            super().__init__((host.strip("[]"), int(port)), _Handler)
        except (OSError, UnicodeError) as error:
            raise Refused(f"cannot serve the metrics on {shown(address)}: {error}") from None
        self.url = f"http://{host}:{self.server_address[1]}"

    def start(self, page: Callable[[], list[Metric]], fault: Callable[[], str | None]) -> None:
        """Both functions raise TimeoutError if the loop is stuck."""
        self.page, self.fault = page, fault
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # which wakes the thread
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._room.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._room.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # which only means that the client has gone
            log.exception("A request for the metrics failed unexpectedly.")

    def _accept(self) -> None:
        with suppress(ValueError, OSError):  # the socket has just been closed
            while not self._closing:
                self.handle_request()


class _Handler(MetricsHandler):
    server: Exporter
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        try:
            if path in ("/health", "/healthz"):
                fault = self.server.fault()
                self._say(HTTPStatus.SERVICE_UNAVAILABLE if fault else HTTPStatus.OK, fault or "ok")
            elif path not in ("/metrics", "/"):
                self._say(HTTPStatus.NOT_FOUND, "there are /metrics and /health")
            elif self._may_read():
                self.registry = registry = CollectorRegistry(support_collectors_without_names=True)
                registry.register(_Page(self.server.page()))
                ProcessCollector(registry=registry)
                super().do_GET()
        except TimeoutError:
            self._say(HTTPStatus.SERVICE_UNAVAILABLE, _STUCK)

    def _may_read(self) -> bool:
        if token := self.server.token:
            scheme, _, given = self.headers.get("Authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode(), token):
                self._say(HTTPStatus.UNAUTHORIZED, "send the header Authorization: Bearer TOKEN")
                return False
        elif self.server.local and not _names_this_machine(self.headers.get("Host", "localhost")):
            self._say(
                HTTPStatus.FORBIDDEN, "ask by address or as localhost; other names need --metrics-token"
            )
            return False
        return True

    def _say(self, status: HTTPStatus, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        if status == HTTPStatus.UNAUTHORIZED:
            self.send_header("WWW-Authenticate", "Bearer")
        self.end_headers()
        self.wfile.write(f"{text}\n".encode())


class _Page:
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterator[Metric]:
        for metric in self._metrics:  # the library writes the samples out as it takes them
            metric.samples = politely(metric.samples)  # type: ignore[assignment]
            yield metric


def _names_this_machine(host: str) -> bool:
    """A web page can point its own name at loopback, and so read what is there, unless names are checked."""
    name = re.sub(r":[0-9]*$", "", host).strip("[]").lower()
    with suppress(ValueError):
        return bool(ipaddress.ip_address(name))
    return name in ("localhost", socket.gethostname().lower())


def _token_in(path: Path) -> bytes:
    try:
        token = path.read_bytes().strip()
    except OSError as error:
        raise Refused(f"cannot read the metrics' token from {path}: {error.strerror}") from None
    if not re.fullmatch(rb"[!-~]{16,1024}", token):
        raise Refused(
            f"{path} must hold a token of 16 to 1,024 ASCII characters without spaces, "
            "such as `openssl rand -hex 16` prints"
        )
    return token
