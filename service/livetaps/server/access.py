"""Who may do what: CURVE keys, in folders that are read again while the service runs."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path

import zmq
from zmq.auth.thread import ThreadAuthenticator

from livetaps import certificates, wire
from livetaps.errors import Forbidden, Refused
from livetaps.server.sockets import Socket

log = logging.getLogger("livetaps.server")

_LOOK_AGAIN = 0.25  # seconds
_READING = (wire.Info, wire.List, wire.Get, wire.History, wire.Forecast, wire.Save, wire.Unreadable)


class Access:
    def __init__(self, secret_key: Path, allow: Path | None, allow_read: Path | None) -> None:
        if allow is None and allow_read is None:
            raise Refused("--secret-key needs --allow or --allow-read: a folder of the clients' .key files")
        for folder in filter(None, (allow, allow_read)):
            if not folder.is_dir():
                raise Refused(
                    f"{folder} is not a folder; it should hold the .key files of the clients to let in"
                )
        self._pair = certificates.read_pair(secret_key)
        self._folders = {False: allow_read, True: allow}
        self._may_write: dict[str, bool] = {}  # for every key that is let in
        self._unreadable: set[Path] = set()
        self._looking, self._stopping = threading.Lock(), threading.Event()
        self.on_removal: Callable[[], None] = lambda: None  # called from another thread
        self._look()

    def start(self, context: zmq.Context[Socket]) -> None:
        """Before any socket is bound: without an authenticator, CURVE lets every key in."""
        self._authenticator = ThreadAuthenticator(context, log=logging.getLogger("zmq.auth"))
        self._authenticator.start()
        for domain in ("requests", "publish", "feed"):
            self._authenticator.configure_curve_callback(domain, self)
        self._watcher = threading.Thread(target=self._watch, name="livetaps-keys", daemon=True)
        self._watcher.start()

    def protect(self, socket: Socket, role: str) -> None:
        socket.curve_publickey, socket.curve_secretkey = self._pair
        socket.curve_server = True
        socket.zap_domain = role.encode()
        socket.zap_enforce_domain = True

    def callback(self, domain: str, key: bytes) -> bool:
        """The authenticator's question, at each handshake."""
        if key.decode() not in self._may_write:
            self._look()
        may_write = self._may_write.get(key.decode())
        allowed = may_write is not None and (may_write or domain != "feed")
        if not allowed:
            log.debug("Turned away the key %s from the %s socket.", key.decode(), domain)
        return allowed

    def screen(self, frame: zmq.Frame, request: wire.Request) -> wire.Request:
        """The request, or its refusal. A key is checked again for each, since it may have been removed."""
        may_write = self._may_write.get(str(frame.get("User-Id")))
        if may_write or (may_write is not None and isinstance(request, _READING)):
            return request
        error = Forbidden("this key is no longer allowed" if may_write is None else "this key may only read")
        return wire.Unreadable(id=request.id, stream=getattr(request, "stream", None), error=error)

    def stop(self) -> None:
        self._stopping.set()
        self._watcher.join()
        self._authenticator.stop()

    def _watch(self) -> None:
        while not self._stopping.wait(_LOOK_AGAIN):
            self._look()

    def _look(self) -> None:
        with self._looking:
            found, unreadable = {}, set()
            for may_write, folder in self._folders.items():
                try:
                    paths = list(folder.glob("*.key")) if folder else []
                except OSError:
                    paths = []
                for path in paths:
                    try:
                        found[certificates.read_public(path).decode()] = may_write
                    except Refused as error:
                        unreadable.add(path)
                        if path not in self._unreadable:
                            log.warning("A key was passed over: %s", error)
            removed = self._may_write.keys() - found.keys()
            self._may_write, self._unreadable = found, unreadable
        if removed:
            log.info("%d of the keys are no longer allowed.", len(removed))
            self.on_removal()
