"""Where in a stream each replay began. The stream itself knows only how many samples it has had."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import platformdirs
import xxhash

from livetaps_client.cli.reporting import note

KEPT_DAYS = 90


class Bookmark(msgspec.Struct):
    start: int  # the stream's count when the replay began
    skipped: int  # and how many of those it had skipped
    files: str  # the `digest` of the files' sizes and times
    finished: bool = False
    reach: int = 0  # no sample of the replay lies at this index or beyond


def _plain(value: Any) -> Any:
    return value.tobytes() if isinstance(value, np.ndarray) else os.fsencode(value)


def digest(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode(value, enc_hook=_plain, order="sorted"))


def files_digest(paths: list[Path]) -> str:
    return digest([(status.st_size, status.st_mtime_ns) for status in map(Path.stat, paths)])


class BookmarkFile:
    """For one command, and one stream from its creation to its deletion."""

    def __init__(self, epoch: str, command: str) -> None:
        self._path = platformdirs.user_data_path("livetaps-replays") / digest(epoch) / f"{command}.json"
        self._writable = True

    @property
    def stream_is_known(self) -> bool:
        """Whether any replay from here has gone into it."""
        return self._path.parent.exists()

    def read(self) -> Bookmark | None:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._path.read_bytes(), type=Bookmark)
        return None

    def write(self, bookmark: Bookmark) -> None:
        """It is called for every block, so it does not wait for the disk."""
        if not self._writable:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch()
            with self._path.open("r+b") as file:  # one write of one size, which no kill can leave half done
                file.write(msgspec.json.encode(bookmark).ljust(256))
        except OSError as error:
            self._writable = False
            note(f"this replay may not be able to resume: cannot write {self._path}: {error.strerror}")

    def prune(self) -> None:
        """Remove the bookmarks, of any stream, that no replay has used for a long time."""
        oldest = time.time() - KEPT_DAYS * 86400
        with suppress(OSError):
            for path in list(self._path.parents[1].glob("*/*.json")):
                with suppress(OSError):  # another replay removed it first, or its folder holds more
                    if path.stat().st_mtime < oldest:
                        path.unlink()
                        path.parent.rmdir()
