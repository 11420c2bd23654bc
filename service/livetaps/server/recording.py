"""Reads the past out of streams' journals. These functions block, so they run in threads."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

import numpy as np

from livetaps.errors import Expired, Storage
from livetaps.server.replay import Replay, Samples, TornSnapshot
from livetaps.store import records
from livetaps.store.chapter import Chapter
from livetaps.store.journal import Journal
from livetaps.store.records import Damage

_PLACES = 8  # replays that are kept where they stopped, so that reading on from there costs nothing more


class Recordings:
    def __init__(self) -> None:
        self._places: dict[Chapter, Replay] = {}
        self._lock = Lock()

    def read(self, journal: Journal, start: int, stop: int, most_bytes: int) -> tuple[Replay, Samples]:
        """At least one sample from `start` on, as far as the chapter goes and `most_bytes` an array."""
        chapter = _chapter_for(journal, start)
        with self._lock:
            replay = self._places.pop(chapter, None)
        pieces: list[Samples] = []
        with _reading(journal, chapter, start):
            if replay is None or replay.last is None or replay.last.at > start:
                replay = Replay(chapter)
            widest = max(replay.shapes.inputs, replay.shapes.outputs) * replay.shapes.dtype.itemsize
            stop, position = min(stop, start + max(1, most_bytes // widest)), start
            while position < stop:
                if replay.last and replay.last.stop > position:
                    pieces.append(replay.last.between(position, stop))
                    position = pieces[-1].stop
                elif not replay.advance():
                    break
        if not pieces:
            raise _expired(journal, start)
        with self._lock:
            self._places[chapter] = replay
            if len(self._places) > _PLACES:
                del self._places[next(iter(self._places))]
        return replay, Samples(start, *map(np.concatenate, list(zip(*pieces, strict=True))[1:]))

    def repeat(self, journal: Journal, at: int, count: int, x: bytes, d: bytes) -> tuple[bytes, bytes] | None:
        """The y and e that these samples got, or None if other samples are there."""
        y, e, done = [], [], 0
        while done < count:
            replay, kept = self.read(journal, at + done, at + count, 1 << 62)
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


def as_it_was(journal: Journal, at: int) -> Replay:
    """With `at` samples taken, and the changes made there."""
    chapter = _chapter_for(journal, at)
    with _reading(journal, chapter, at):
        replay = Replay(chapter)
        while replay.advance(at):
            pass
    if replay.count != at:
        raise _expired(journal, at)
    return replay


def was_changed(journal: Journal, at: int, change: bytes) -> bool:
    """Whether this very change was made at that sample."""
    chapters = tuple(journal.chapters)
    if at < chapters[0].at:
        raise _expired(journal, at)
    for chapter, following in zip(chapters, (*chapters[1:], None), strict=True):
        if chapter.at <= at and (following is None or at <= following.at):
            with _reading(journal, chapter, at):
                if any(
                    (r.kind, r.at) == (records.CHANGE, at) and r.payload == change for r in chapter.records()
                ):
                    return True
    return False


def _chapter_for(journal: Journal, at: int) -> Chapter:
    for chapter in reversed(tuple(journal.chapters)):
        if chapter.at <= at:
            return chapter
    raise _expired(journal, at)


def _expired(journal: Journal, at: int) -> Expired:
    chapters = tuple(journal.chapters)
    first = next((chapter.at for chapter in chapters if chapter.at > at), chapters[-1].end[1])
    return Expired(
        f"sample {at:,} is no longer kept; the recording goes on from sample {first:,}", first=first
    )


@contextmanager
def _reading(journal: Journal, chapter: Chapter, at: int) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, TornSnapshot):
        raise _expired(journal, at) from None
    except (Damage, OSError) as error:
        raise Storage(
            f"the recording of sample {at:,} cannot be read from {chapter.path.name}: {error}"
        ) from None
