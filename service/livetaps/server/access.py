"""Who may do what: CURVE keys, in folders that are read again while the service runs."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import zmq
from zmq.auth.thread import ThreadAuthenticator

from livetaps import certificates, wire
from livetaps.errors import Forbidden, Refused
from livetaps.server.sockets import Socket, is_local

log = logging.getLogger("livetaps.server")

_LOOK_AGAIN = 0.25  # seconds
_READING = (
    wire.Info,
    wire.List,
    wire.Get,
    wire.History,
    wire.Forecast,
    wire.Save,
    wire.Figures,
    wire.Unreadable,
)

_Version = tuple[str, int, int, int]  # a file's path, inode, size and time of change


class Access:
    def __init__(
        self, secret_key: Path, allow: Path | None, allow_read: Path | None, shard: bool = False
    ) -> None:
        """A shard also lets in the service's own key, with which the front comes."""
        if allow is None and allow_read is None:
            raise Refused("--secret-key needs --allow or --allow-read: a folder of the clients' .key files")
        for folder in filter(None, (allow, allow_read)):
            if not folder.is_dir():
                raise Refused(
                    f"{folder} is not a folder; it should hold the .key files of the clients to let in"
                )
        self._pair = certificates.read_pair(secret_key)
        self._folders = {False: allow_read, True: allow}
        self._own = {self._pair[0].decode(): True} if shard else {}
        self._may_write: dict[str, bool] = self._own  # for every key that is let in
        self._keys: dict[_Version, str | None] = {}  # None for a file that is no key
        self._unlisted: set[Path] = set()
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
            log.warning("Turned away the key %s from the %s socket.", key.decode(), domain)
        return allowed

    def screen(self, frame: zmq.Frame, request: wire.Request) -> wire.Request:
        """The request, or its refusal. A key is checked again for each, since it may have been removed."""
        may_write = self._may_write.get(str(frame.get("User-Id")))
        if may_write or (may_write is not None and isinstance(request, _READING)):
            return request
        if may_write is None:  # with no stream, so that it neither waits in a lane nor shows in its events
            return wire.Unreadable(id=request.id, error=Forbidden("this key is no longer allowed"))
        error = Forbidden("this key may only read")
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
            keys, found = {}, {}
            for may_write, folder in self._folders.items():
                for version in self._key_files(folder) if folder else ():
                    keys[version] = key = (
                        self._keys[version] if version in self._keys else _key_in(version[0])
                    )
                    if key:
                        found[key] = may_write
            before, self._may_write, self._keys = self._may_write, found | self._own, keys
            if found != before and not self._own:  # the front says it for all
                writers = sum(found.values())
                log.info("Keys that may do everything: %d. Only read: %d.", writers, len(found) - writers)
            if before.keys() - self._may_write.keys():
                self.on_removal()

    def _key_files(self, folder: Path) -> list[_Version]:
        try:
            entries = [entry for entry in os.scandir(folder) if entry.name.endswith(".key")]
        except OSError as error:
            if folder not in self._unlisted:
                log.error("No key in %s is let in, since it cannot be read: %s", folder, error.strerror)
            self._unlisted.add(folder)
            return []
        self._unlisted.discard(folder)
        versions = []
        for entry in entries:
            with suppress(OSError):  # it has just been removed, or links to nothing
                status = entry.stat()
                versions.append((entry.path, status.st_ino, status.st_size, status.st_ctime_ns))
        return versions


def access_for(addresses: list[str], options: dict[str, Any], shard: bool = False) -> Access | None:
    if options["secret_key"]:
        if options["insecure"]:
            raise Refused("--insecure and --secret-key contradict each other; give one")
        return Access(options["secret_key"], options["allow"], options["allow_read"], shard)
    if options["allow"] or options["allow_read"]:
        raise Refused("--allow and --allow-read need --secret-key, the service's own key")
    for address in addresses:
        if not is_local(address) and not options["insecure"]:
            raise Refused(
                f"{address} can be reached from other machines: give --secret-key and --allow "
                "(`livetaps keygen` makes keys), or --insecure to let anyone in"
            )
    return None


def _key_in(path: str) -> str | None:
    try:
        return certificates.read_public(path).decode()
    except Refused as error:
        log.warning("A key was passed over: %s", error)
        return None
