"""The state folder as a whole: its format, its lock, and copies of it."""

import fcntl
import os
import re
import secrets
import shutil
from contextlib import ExitStack
from io import FileIO
from pathlib import Path

import platformdirs

from livetaps.errors import Refused
from livetaps.sharding.placement import SLOTS
from livetaps.store import generations, records
from livetaps.store.chapter import Chapter, chapters_in
from livetaps.store.disk import Disk
from livetaps.store.generations import Generation
from livetaps.store.shared_log import Logged

FORMAT = 1
_OURS = {"format", "format.draft", "lock", "owners", "slots", "lost+found"}


def default_folder() -> Path:
    return platformdirs.user_data_path("livetaps") / "state"


def check_format(root: Path) -> None:
    if not (root / "format").is_file():
        raise Refused(f"{root} is not a livetaps state folder")
    text = (root / "format").read_bytes()
    if not (found := re.fullmatch(rb"livetaps state ([1-9][0-9]*)\n", text)):
        raise Refused(f"{root / 'format'} is damaged: it should hold the line 'livetaps state {FORMAT}'")
    if int(found[1]) > FORMAT:
        raise Refused(
            f"{root} has format {int(found[1])}, and this livetaps reads up to {FORMAT}: upgrade livetaps"
        )


def claim(root: Path, disk: Disk) -> int:
    """Make the folder if need be, and lock it. The lock lasts until the descriptor is closed."""
    made = [folder for folder in (root, *root.parents) if not folder.exists()]
    disk.make_folder(root)
    disk.sync([folder.parent for folder in made])
    if not (root / "format").exists() and (others := {path.name for path in root.iterdir()} - _OURS):
        raise Refused(
            f"{root} is not a livetaps state folder, and holds {min(others)}; give an empty or new one"
        )
    lock = os.open(root / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused(f"another service is using {root}; stop it, or give another --state") from None
        if not (root / "format").exists():
            _lay_out(root, disk)
        check_format(root)
        if root.stat().st_mode & 0o077 and root.stat().st_uid == os.getuid():
            root.chmod(0o700)
    except BaseException:
        os.close(lock)
        raise
    return lock


def _lay_out(root: Path, disk: Disk) -> None:
    for folder in (root / "slots", root / "owners"):
        disk.make_folder(folder)
    disk.create(root / "format.draft", f"livetaps state {FORMAT}\n".encode())
    disk.sync([root / "format.draft", root])
    disk.rename(root / "format.draft", root / "format")
    disk.sync([root])


def back_up(root: Path, target: Path) -> tuple[int, int]:
    """Copy a folder that may be in use. Gives the streams and bytes copied.

    Files only grow, so each stream's copy is what a crash at some moment during the backup would have left.
    """
    check_format(root)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise Refused(f"{target} exists and is not an empty folder; a backup never overwrites anything")
    if target.resolve().is_relative_to(root.resolve()):
        raise Refused(f"{target} is inside the state folder; put the backup elsewhere")
    disk, target = Disk(), target.resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        disk.make_folder(draft)
        _lay_out(draft, disk)
        copy = generations.take_all(draft, disk)
        sizes = _copy_slots(disk, root, copy)
        disk.sync_everything(draft)
        disk.rename(draft, target)
        disk.sync([target.parent])
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return sum(map(bool, sizes)), sum(sizes)


def _copy_slots(disk: Disk, root: Path, copy: Generation) -> list[int]:
    """The size of each stream."""
    logs: dict[Generation, Logged] = {}
    return [size for slot in range(SLOTS) for size in _copy_slot(disk, root, slot, copy.folder(slot), logs)]


def _copy_slot(disk: Disk, root: Path, slot: int, to: Path, logs: dict[Generation, Logged]) -> list[int]:
    """It starts again if a new owner comes, who removes what is being read."""
    while owner := generations.current(root, slot):
        try:
            logged = logs[owner] = logs.get(owner) or Logged(owner.log)
            sizes = _copy_streams(disk, owner.folder(slot), to)
            if logged.stands():  # or else the chapters had it all, and some may since be other streams'
                logged.redo(disk, {slot: to})
            if owner == generations.current(root, slot):
                return sizes
        except OSError:
            if owner == generations.current(root, slot):
                raise
        shutil.rmtree(to)
        disk.make_folder(to)
    return []


def _copy_streams(disk: Disk, folder: Path, to: Path) -> list[int]:
    # A listing can miss a file that is renamed during it, but two cannot both miss the same one.
    listings, sizes = (chapters_in(folder), chapters_in(folder)), []
    for key in listings[0].keys() | listings[1].keys():
        chapters = {chapter.number: chapter for listing in listings for chapter in listing.get(key, [])}
        sizes.append(_copy_stream(disk, sorted(chapters.values(), key=lambda c: c.number), to))
    return sizes


def _copy_stream(disk: Disk, chapters: list[Chapter], to: Path) -> int:
    """Newest first, since the oldest may be dropped meanwhile."""
    size = 0
    with ExitStack() as stack:
        # The newest may be a snapshot half written. If the one before it has gone, it is whole by now.
        held = [_held(stack, chapter) for chapter in chapters[:-3:-1]]
        if held[0] is None:
            newer = chapters_in(chapters[0].folder).get(chapters[0].key)
            return _copy_stream(disk, newer, to) if newer else 0
        for index, chapter in enumerate(reversed(chapters)):
            file = held[index] if index < len(held) else _held(stack, chapter)
            if file is None:
                break
            with file:
                data = records.steady_mark(file) + file.readall()
            disk.create(to / Path(file.name).name, data)
            size += len(data)
    return size


def _held(stack: ExitStack, chapter: Chapter) -> FileIO | None:
    try:
        return stack.enter_context(chapter.open())
    except FileNotFoundError:
        return None
