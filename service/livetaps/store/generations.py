"""Who owns each slot. Every owner writes in folders of its own, which its successor copies and then removes.

The order of the steps in `take_over` is what makes it safe; docs/storage.md gives the argument.
"""

import errno
import os
import re
import secrets
import socket
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from livetaps.errors import Moved
from livetaps.sharding.placement import SLOTS
from livetaps.store import records
from livetaps.store.chapter import chapters_in
from livetaps.store.disk import Disk, Place
from livetaps.store.shared_log import Logged

_GENERATION = r"([0-9]+)-([0-9a-f]{16})"
_FOLDER = re.compile(rf"([0-9]{{2}})\.{_GENERATION}")
_OWNER = re.compile(rf"{_GENERATION}\.(lease|whole|log)")


class Generation(NamedTuple):
    """One owner's time with its slots. Of two that chose the same number, the larger token is the later."""

    number: int
    token: str
    root: Path

    def folder(self, slot: int) -> Path:
        return self.root / "slots" / f"{slot:02}.{self.number}-{self.token}"

    @property
    def lease(self) -> Path:
        """There until a successor removes it, which it does before it reads anything."""
        return self.root / "owners" / f"{self.number}-{self.token}.lease"

    @property
    def whole(self) -> Path:
        """There once all that its predecessors left is on disk in its own folders."""
        return self.lease.with_suffix(".whole")

    @property
    def log(self) -> Path:
        return self.lease.with_suffix(".log")

    def check(self) -> None:
        """Raises Moved unless every successor is yet to read what has been synced so far."""
        try:  # NFS may answer a stat from its cache, but not an open
            os.close(os.open(self.lease, os.O_RDONLY))
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ESTALE):
                raise superseded() from None
            raise


def superseded() -> Moved:
    return Moved("another process has taken over this one's streams in the state folder")


def current(root: Path, slot: int) -> Generation | None:
    """The one that has a slot's streams, unless nobody has ever owned it."""
    while True:
        whole = _owners(root, "whole")
        latest = max(whole.intersection(_claims(root)[slot]), default=None)
        if whole == _owners(root, "whole"):
            return latest


def take_all(root: Path, disk: Disk) -> Generation:
    """For the holder of the folder's lock.

    The lock proves that its last holder on this machine is dead, so that one's generation can simply go on.
    """
    return carry_on(root, disk, range(SLOTS), socket.gethostname().encode())


def carry_on(root: Path, disk: Disk, slots: Collection[int], holder: bytes) -> Generation:
    """For one who knows that whoever last used the name `holder`, for these same slots, is dead."""
    for generation in _owners(root, "lease") & _owners(root, "whole"):
        with suppress(FileNotFoundError):
            if generation.lease.read_bytes() == holder:
                _succeed(generation, disk)
                return generation
    return take_over(root, disk, slots, holder)


def take_over(root: Path, disk: Disk, slots: Collection[int], holder: bytes = b"") -> Generation:
    """From whoever has the slots, dead or alive. Raises Moved if a later owner comes meanwhile."""
    numbers = [generation.number for claims in _claims(root).values() for generation in claims]
    mine = Generation(max(numbers, default=0) + 1, secrets.token_hex(8), root)
    try:
        for slot in slots:
            disk.make_folder(mine.folder(slot))
        disk.create(mine.lease, holder)
        _inherit(mine, disk, _revoke_earlier(mine, disk, slots))
    except BaseException:
        with suppress(OSError):
            disk.remove(mine.lease)
            for slot in slots:
                _discard(disk, mine.folder(slot))
        raise
    disk.create(mine.whole, b"")
    _succeed(mine, disk)
    return mine


def _revoke_earlier(mine: Generation, disk: Disk, slots: Collection[int]) -> dict[int, Generation]:
    """Gives each slot's last whole generation. Rivals each claim and then look, so one sees the other."""
    claims = _claims(mine.root)
    others = {generation for slot in slots for generation in claims[slot]} - {mine}
    if any(generation > mine for generation in others):
        raise superseded()
    for generation in others:
        disk.remove(generation.lease)
    disk.sync([mine.lease, mine.lease.parent])
    whole = _owners(mine.root, "whole")
    return {slot: max(earlier) for slot in slots if (earlier := whole.intersection(claims[slot]))}


def _inherit(mine: Generation, disk: Disk, sources: dict[int, Generation]) -> None:
    written: list[Place] = [mine.root / "slots"]
    try:
        for source in set(sources.values()):
            logged = Logged(source.log)
            folders = {slot: mine.folder(slot) for slot in sources if sources[slot] == source}
            for slot, folder in folders.items():
                written += _carry(disk, source.folder(slot), folder)
            written += logged.redo(disk, folders)
        disk.sync(written)
    finally:
        mine.check()  # a later owner's clearing up explains any failure


def _carry(disk: Disk, source: Path, target: Path) -> list[Place]:
    """Gives what needs syncing. It starts again if names change: the old owner may not know yet."""
    while True:
        names, copies = _names(source), []
        try:
            for chapters in chapters_in(source).values():
                # Nothing is added to a chapter once a later snapshot is on disk.
                sealed = max(
                    (index for index, chapter in enumerate(chapters) if not chapter.draft), default=0
                )
                for chapter in chapters[:sealed]:
                    disk.link(chapter, f"{target}/{chapter.name}")
                for chapter in chapters[sealed:]:
                    copies.append(f"{target}/{chapter.name}")
                    with chapter.open() as file:
                        disk.create(copies[-1], records.steady_mark(file) + file.readall())
        except OSError:
            if names == _names(source):
                raise
        if names == _names(source):
            return [*copies, target] if copies else []
        _empty(disk, target)


def _succeed(mine: Generation, disk: Disk) -> None:
    disk.sync([mine.whole, mine.whole.parent])
    mine.check()  # so any successor will start from this generation, and none is reading an earlier one


def clear_up(mine: Generation, disk: Disk, slots: Collection[int]) -> None:
    """Remove what a takeover has replaced. What cannot be removed now is left for the next owner."""
    with suppress(OSError):
        owners, claims = _owners(mine.root, "whole") | _owners(mine.root, "log"), _claims(mine.root)
        for slot in slots:
            for generation in claims[slot]:
                if generation < mine:
                    _discard(disk, generation.folder(slot))
        for generation in owners.difference(*_claims(mine.root).values()):
            disk.remove(generation.log)
            disk.remove(generation.whole)


def _discard(disk: Disk, folder: Path) -> None:
    with suppress(OSError):  # its owner may still be writing there
        _empty(disk, folder)
        disk.remove_folder(folder)


def _empty(disk: Disk, folder: Path) -> None:
    for name in _names(folder):
        disk.remove(f"{folder}/{name}")


def _claims(root: Path) -> defaultdict[int, list[Generation]]:
    """By slot, the generations that have a folder for it."""
    claims = defaultdict(list)
    for name in filter(None, map(_FOLDER.fullmatch, _names(root / "slots"))):
        claims[int(name[1])].append(Generation(int(name[2]), name[3], root))
    return claims


def _owners(root: Path, kind: str) -> set[Generation]:
    names = map(_OWNER.fullmatch, _names(root / "owners"))
    return {Generation(int(name[1]), name[2], root) for name in names if name and name[3] == kind}


def _names(folder: Path) -> set[str]:
    with os.scandir(folder) as entries:
        return {entry.name for entry in entries}
