"""Reads the past out of streams' journals. These functions block: each runs in a thread, in its lane."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

import numpy as np

from livetaps.errors import Expired, Storage
from livetaps.server.replay import Replay, Samples, TornSnapshot
from livetaps.server.stream import Stream
from livetaps.store import records
from livetaps.store.chapter import Chapter
from livetaps.store.records import Damage

# Replays are kept where they stopped, so that reading on from there costs nothing more.
_MOST_PLACES, _MOST_BYTES = 1024, 64 << 20


class Recordings:
    def __init__(self) -> None:
        self._places: dict[Chapter, tuple[Replay, int]] = {}  # and roughly the memory of each
        self._bytes = 0
        self._lock = Lock()

    def read(self, stream: Stream, start: int, stop: int, most_bytes: int) -> tuple[Replay, Samples]:
        """At least one sample from `start` on, as far as the chapter goes and `most_bytes` an array."""
        chapter = chapter_for(stream, start)
        with self._lock:
            replay = self._take(chapter)
        pieces: list[Samples] = []
        with reading(stream, chapter, start):
            if replay is None or (last := replay.last) is None or last.at > start:
                replay = Replay(chapter)
            widest = max(replay.shapes.inputs, replay.shapes.outputs) * replay.shapes.dtype.itemsize
            stop, position = min(stop, start + max(1, most_bytes // widest)), start
            while position < stop:
                if replay.count > position and (last := replay.last):
                    pieces.append(last.between(position, stop))
                    position = pieces[-1].stop
                elif not replay.advance():
                    break
        if not pieces:
            raise _expired(stream, start)
        self._put(chapter, replay)
        return replay, Samples(start, *map(np.concatenate, list(zip(*pieces, strict=True))[1:]))

    def _take(self, chapter: Chapter) -> Replay | None:
        replay, size = self._places.pop(chapter, (None, 0))
        self._bytes -= size
        return replay

    def _put(self, chapter: Chapter, replay: Replay) -> None:
        size = chapter.size + replay.snapshot_bytes
        with self._lock:
            while self._places and (len(self._places) >= _MOST_PLACES or self._bytes + size > _MOST_BYTES):
                self._take(next(iter(self._places)))
            self._places[chapter] = replay, size
            self._bytes += size

    def repeat(self, stream: Stream, at: int, count: int, x: bytes, d: bytes) -> tuple[bytes, bytes] | None:
        """The y and e that these samples got, or None if other samples are there."""
        y, e, done = [], [], 0
        while done < count:
            replay, kept = self.read(stream, at + done, at + count, 1 << 62)
            for data, rows in ((x, kept.x), (d, kept.d)):
                if len(data) not in (0, count * rows[0].nbytes):
                    return None
                given = np.frombuffer(data, replay.shapes.dtype)[done * rows[0].size :][: rows.size]
                if not np.array_equal(
                    given if data else np.full(rows.size, np.nan), rows.ravel(), equal_nan=True
                ):
                    return None
            y.append(kept.y.tobytes())
            e.append(kept.e.tobytes())
            done += len(kept.y)
        return b"".join(y), b"".join(e)


def as_it_was(stream: Stream, at: int) -> Replay:
    """With `at` samples taken, and the changes made there."""
    chapter = chapter_for(stream, at)
    with reading(stream, chapter, at):
        replay = Replay(chapter)
        while replay.advance(at):
            pass
    if replay.count != at:
        raise _expired(stream, at)
    return replay


def was_changed(stream: Stream, at: int, change: bytes) -> bool:
    """Whether this very change was made at that sample."""
    chapters = tuple(stream.journal.chapters)
    for chapter, following in zip(chapters, (*chapters[1:], None), strict=True):
        if chapter.at <= at and (following is None or at <= following.at):
            with reading(stream, chapter, at):
                if any(
                    (r.kind, r.at) == (records.CHANGE, at) and r.payload == change for r in chapter.records()
                ):
                    return True
    if at < chapters[0].at + (chapters[0].number > 0):  # it may have ended a chapter that has gone
        raise _expired(stream, at)
    return False


def chapter_for(stream: Stream, at: int) -> Chapter:
    for chapter in reversed(tuple(stream.journal.chapters)):
        if chapter.at <= at:
            return chapter
    raise _expired(stream, at)


def _expired(stream: Stream, at: int) -> Expired:
    first = next((chapter.at for chapter in tuple(stream.journal.chapters) if chapter.at > at), stream.count)
    message = f"sample {at:,} is no longer kept; the recording goes on from sample {first:,}"
    return Expired(message, first=first, count=stream.count)


@contextmanager
def reading(stream: Stream, chapter: Chapter, at: int) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, TornSnapshot):
        stream.journal.check_owner()
        raise _expired(stream, at) from None
    except (Damage, OSError) as error:
        stream.journal.check_owner()
        raise Storage(
            f"the recording of sample {at:,} cannot be read from {chapter.path.name}: {error}"
        ) from None
