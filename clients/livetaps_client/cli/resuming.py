"""A replay into a stream that may already have had some of it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from livetaps.errors import Expired, Refused, shown
from livetaps.samples import Array, Shapes
from livetaps_client.cli.bookmarks import Bookmark, BookmarkFile
from livetaps_client.cli.reporting import note
from livetaps_client.client import Stream
from livetaps_client.history import History
from livetaps_client.link import NoAnswer
from livetaps_client.recordings.signals import Blocks


class Resumption:
    """Finds how much of the recording the stream has had. `process` answers for that from its history.

    A bookmark says where the replay began, and the history bears it out. Where none is kept, the bookmark
    must be of these very files, and the stream no longer than the replay can have made it.
    """

    def __init__(self, stream: Stream, file: BookmarkFile, files: str) -> None:
        self._stream, self._file = stream, file
        state = stream.get()
        self._shapes = Shapes(state["spec"])
        self._count: int = state["count"]
        self._first: int = state["first"]
        self.bookmark = Bookmark(self._count, state["stats"]["skipped"], files, reach=self._count)
        self._at = self._count  # the index of the next sample to be answered for
        self._unknown = 0  # samples whose results are no longer kept

    @property
    def played(self) -> int:
        """The samples of the recording that the stream had before this run."""
        return self._count - self.bookmark.start

    def find(self, blocks: Callable[[], Blocks], again: bool, may_be_unmarked: bool) -> None:
        """If nothing is found, the replay begins where the stream stands."""
        found = self._file.read()
        if found is None:
            # Another machine or program may have begun it.
            known = self._file.stream_is_known
            if may_be_unmarked and not (known or self._first) and self._agrees(blocks(), 0):
                self._take_up(Bookmark(0, 0, self.bookmark.files))
        elif not (again and found.finished) and self._bears_out(found, blocks):
            self._take_up(found)
        elif not (again or found.finished or found.reach == found.start):
            raise Refused(
                f"this replay was interrupted, but what the stream {shown(self._stream.name)} has had since "
                f"sample {found.start:,} is not the start of this recording, so it cannot resume; "
                "add --again to send all of it after those, or choose another --stream"
            )

    def _bears_out(self, found: Bookmark, blocks: Callable[[], Blocks]) -> bool:
        if self._count < found.start or (found.finished and self._count > found.reach):
            return False
        if self._first > found.start and (found.files != self.bookmark.files or self._count > found.reach):
            return False
        return self._agrees(blocks(), found.start)

    def _take_up(self, found: Bookmark) -> None:
        self.bookmark.start, self.bookmark.skipped, self._at = found.start, found.skipped, found.start
        self.bookmark.finished = found.finished and found.reach == self._count

    def _agrees(self, blocks: Blocks, at: int) -> bool:
        """Whether all that is kept from `at` on is the start of these blocks."""
        for x, d in blocks if at < self._count else ():
            for past in self._kept(at, min(at + len(d), self._count)):
                rows = slice(past.at - at, past.stop - at)
                if not (_same(past.x, x[rows]) and _same(past.d, d[rows])):
                    return False
            if (at := at + len(d)) >= self._count:
                break
        return at >= self._count

    def _kept(self, start: int, stop: int) -> Iterator[History]:
        start = max(start, self._first)
        while start < stop:
            try:
                yield self._stream.history(start, stop)
                return
            except Expired as expired:
                start = max(expired.details.get("first", stop), start + 1)

    def begin(self) -> None:
        self._file.write(self.bookmark)
        self._file.prune()
        name, count = self._stream.name, self._count
        if self.played and not self.bookmark.finished:
            note(f"the stream {name} has had {self.played:,} samples of this replay, which resumes there")
        elif count and not self.played:
            note(f"the stream {name} was already open, and carries on from sample {count:,}")

    def process(self, x: Any, d: Any) -> tuple[Array, Array]:
        at, size = self._at, len(d if x is None else x)
        self._at += size
        old = min(max(self._count - at, 0), size)
        y, e = np.full((2, old, *self._shapes.y_row), np.nan, self._shapes.dtype)
        self._unknown += old
        for past in self._kept(at, at + old):
            rows = slice(past.at - at, past.stop - at)
            y[rows], e[rows] = past.y, past.e
            self._unknown -= len(past.e)
        if old == size:
            return y, e
        self.bookmark.reach, self.bookmark.finished = self._at, False
        self._file.write(self.bookmark)
        try:
            new_y, new_e = self._stream.process(*(None if each is None else each[old:] for each in (x, d)))
        except NoAnswer:
            note("once the service is back, the same command carries on from where the stream stands")
            raise
        return (np.concatenate([y, new_y]), np.concatenate([e, new_e])) if old else (new_y, new_e)

    def end(self, finished: bool) -> None:
        self.bookmark.finished = finished
        self._file.write(self.bookmark)
        if finished and self._at == self._count:
            note(
                f"the stream {self._stream.name} has had all of this replay, so nothing was sent and the "
                "results are from its history; --again sends the recording once more"
            )
        if self._unknown:
            note(
                f"the stream no longer keeps {self._unknown:,} of the samples that it had before, "
                "so their y and e are missing from the results and the scores"
            )


def _same(kept: Array | None, given: Array) -> bool:
    if kept is None:
        return True
    if not given.shape[1]:
        return bool(np.isnan(kept).all())
    if np.iscomplexobj(given) and not np.iscomplexobj(kept):
        return False
    with np.errstate(over="ignore"):
        return np.array_equal(kept.ravel(), given.astype(kept.dtype).ravel(), equal_nan=True)
