"""Every way in which the store changes the disk. Tests replace it with one that fills up, or loses power."""

import ctypes
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

Place = str | os.PathLike[str]

_MANY = 32  # from this many files on, syncing their whole file system is quicker than syncing each
_syncfs = ctypes.CDLL(None, use_errno=True).syncfs if sys.platform == "linux" else None


class Disk:
    def make_folder(self, path: Path) -> None:
        path.mkdir(0o700, parents=True, exist_ok=True)

    def open(self, path: Place, create: bool = False) -> int:
        return os.open(path, os.O_WRONLY | (os.O_CREAT | os.O_TRUNC if create else 0), 0o600)

    write = staticmethod(os.pwrite)  # may write only a part
    truncate = staticmethod(os.ftruncate)
    close = staticmethod(os.close)

    def rename(self, path: Place, to: Place) -> None:
        Path(path).rename(to)

    def link(self, path: Place, to: Place) -> None:
        os.link(path, to)

    def remove_folder(self, path: Path) -> None:
        path.rmdir()

    def remove(self, path: Place) -> None:
        with suppress(FileNotFoundError):
            os.unlink(path)  # noqa: PTH108

    def sync(self, paths: Collection[Place]) -> None:
        """Files, or folders for the names in them. One that has been removed needs nothing."""
        if _syncfs and len(paths) >= _MANY:
            self.sync_everything(Path(next(iter(paths))).parent)
            return
        for path in paths:
            try:
                with _reading(path) as descriptor:
                    _sync_one(descriptor)
            except FileNotFoundError:
                continue

    def sync_everything(self, folder: Path) -> None:
        if not _syncfs:
            os.sync()
            return
        with _reading(folder) as descriptor:
            if _syncfs(descriptor):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def uncache(self, path: Place) -> None:
        """Let the system reuse the memory of a file that is on disk."""
        if sys.platform == "linux":
            with suppress(OSError), _reading(path) as descriptor:
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    @contextmanager
    def opened(self, path: Place, create: bool = False) -> Iterator[int]:
        descriptor = self.open(path, create)
        try:
            yield descriptor
        finally:
            self.close(descriptor)

    def create(self, path: Place, data: bytes) -> None:
        with self.opened(path, create=True) as descriptor:
            self.write_all(descriptor, data, 0)

    def write_all(self, descriptor: int, data: bytes | bytearray, offset: int) -> None:
        done = 0
        while done < len(data):
            done += self.write(descriptor, memoryview(data)[done:], offset + done)


@contextmanager
def _reading(path: Place) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _sync_one(descriptor: int) -> None:
    if sys.platform == "darwin":  # where fsync stops at the drive's cache
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)
