"""File layers for the store: one that loses power, one that fills up or fails, and one that is just quick."""

import errno
import os
import threading
from dataclasses import dataclass, field
from pathlib import Path

from livetaps.store.disk import Disk

SECTOR = 512


class QuickDisk(Disk):
    """For tests that open many folders, and cut no power."""

    def sync(self, paths):
        pass

    def sync_everything(self, folder):
        pass


class FaultyDisk(QuickDisk):
    room = None  # bytes that files may still grow by
    broken = False

    def write(self, descriptor, data, offset):
        if self.room is not None:
            inside = max(os.fstat(descriptor).st_size - offset, 0)
            data = data[: inside + self.room]
            if not data:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self.room -= max(len(data) - inside, 0)
        return os.pwrite(descriptor, data, offset)

    def sync(self, paths):
        if self.broken and paths:
            raise OSError(errno.EIO, os.strerror(errno.EIO))


@dataclass(eq=False)
class _Entry:
    folder: Path
    name: str | None
    data: bytearray | None = field(default_factory=bytearray)  # None for a folder
    synced_name: str | None = None
    synced_data: bytes = b""


class LossyDisk(FaultyDisk):
    """Knows what is not yet synced, in files and in the names of a folder. `root` must not exist yet."""

    def __init__(self, root):
        self.root, self.before_sync = root, lambda: None
        self._entries, self._open, self._lock = [], {}, threading.RLock()

    def make_folder(self, path):
        with self._lock:
            if not path.exists():
                self._entries.append(_Entry(path.parent, path.name, None))
            super().make_folder(path)

    def open(self, path, create=False):
        with self._lock:
            descriptor, path = super().open(path, create), Path(path)
            if create:
                self._entries.append(_Entry(path.parent, path.name))
            self._open[descriptor] = self._find(path)
            return descriptor

    def write(self, descriptor, data, offset):
        with self._lock:
            size = super().write(descriptor, data, offset)
            self._open[descriptor].data[offset : offset + size] = data[:size]
            return size

    def truncate(self, descriptor, length):
        with self._lock:
            super().truncate(descriptor, length)
            del self._open[descriptor].data[length:]

    def rename(self, path, to):
        with self._lock:
            super().rename(path, to)
            self._find(Path(path)).name = Path(to).name

    def remove(self, path):
        with self._lock:
            if os.path.lexists(path):
                super().remove(path)
                self._find(Path(path)).name = None

    def remove_folder(self, path):
        with self._lock:
            super().remove_folder(path)
            self._find(path).name = None

    def link(self, path, to):
        with self._lock:
            super().link(path, to)
            file, to = self._find(Path(path)), Path(to)
            self._entries.append(_Entry(to.parent, to.name, file.data, synced_data=file.synced_data))

    def sync(self, paths):
        super().sync(paths)
        with self._lock:
            if paths := set(map(Path, paths)):
                self.before_sync()
            for entry in self._entries:
                if entry.folder in paths:
                    entry.synced_name = entry.name
                if entry.name and entry.data is not None and entry.folder / entry.name in paths:
                    entry.synced_data = bytes(entry.data)

    def after_power_cut(self, chance=None):
        """The files that are left, by path. With `chance`, each unsynced name and sector may survive."""
        left = {}
        with self._lock:
            for entry in self._entries:
                name = chance.choice([entry.name, entry.synced_name]) if chance else entry.synced_name
                path = (entry.folder / (name or "")).relative_to(self.root.parent)
                if name and (entry.folder == self.root.parent or path.parent in left):
                    left[path] = None if entry.data is None else _remains(entry, chance)
        return left

    def _find(self, path):
        return next(e for e in reversed(self._entries) if e.name == path.name and e.folder == path.parent)


def _remains(entry, chance):
    old, new = entry.synced_data, bytes(entry.data)
    if not chance or old == new:
        return old
    size = chance.choice([len(new), len(new), chance.randint(*sorted((len(old), len(new))))])
    old, new, luck = old.ljust(size, b"\0"), new.ljust(size, b"\0"), chance.choice([0.5, 0.98, 1])
    sectors = ((new if chance.random() < luck else old)[at : at + SECTOR] for at in range(0, size, SECTOR))
    return b"".join(sectors)[:size]


def lay_out(files, folder):
    """What `after_power_cut` gave, as real files."""
    folder.mkdir()
    for path, data in files.items():
        if data is None:
            (folder / path).mkdir()
        else:
            (folder / path).write_bytes(data)
