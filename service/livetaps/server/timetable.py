"""From a time to a sample, by the journal's times alone. These functions block, in the stream's lane."""

from collections.abc import Iterator

import numpy as np

from livetaps import wire
from livetaps.errors import Refused, shown
from livetaps.samples import Array
from livetaps.server.recording import reading
from livetaps.server.replay import timeline_in
from livetaps.server.stream import Stream
from livetaps.store import records
from livetaps.store.chapter import Chapter


def first_from(stream: Stream, t: float, start: int = 0) -> int:
    """Of the samples from `start` on, that with the earliest time at or after `t`; or else the count.

    Times need not rise, since a clock can be set back.
    """
    found = _closest(stream, t, start, ahead=True)
    return stream.count if found is None else found[0]


def nearest(stream: Stream, t: float) -> tuple[int, float]:
    """The kept sample whose time is nearest, and that time."""
    found = _closest(stream, t, 0, ahead=False)
    if found is None:
        raise _timeless(stream)
    return found


def _closest(stream: Stream, t: float, start: int, ahead: bool) -> tuple[int, float] | None:
    if not stream.timeline.marks:
        raise _timeless(stream)
    best, least = None, np.inf
    for chapter, stop in _likeliest_first(stream, t, start):
        low, high = chapter.span or (-np.inf, np.inf)
        if max(low - t, t - high) > least or (ahead and high < t):
            continue
        times = _times_in(stream, chapter, stop)
        skipped = max(0, start - chapter.at)
        after = times[skipped:] - t
        distances = np.where(after >= 0 if ahead else ~np.isnan(after), np.abs(after), np.inf)
        place = skipped + int(distances.argmin())
        distance, index = distances[place - skipped], chapter.at + place
        if distance < least or (best is not None and distance == least and index < best[0]):
            best, least = (index, float(times[place])), distance
    return best


def _likeliest_first(stream: Stream, t: float, start: int) -> Iterator[tuple[Chapter, int]]:
    """The chapters that have samples from `start` on, each with the count at its end."""
    chapters = tuple(stream.journal.chapters)
    ends = zip(chapters, (*(chapter.at for chapter in chapters[1:]), stream.count), strict=True)

    def distance(pair: tuple[Chapter, int]) -> float:
        span = pair[0].span
        return 0.0 if span is None else max(span[0] - t, t - span[1])

    return iter(sorted(((c, stop) for c, stop in ends if stop > max(c.at, start)), key=distance))


def _times_in(stream: Stream, chapter: Chapter, stop: int) -> Array:
    with reading(stream, chapter, chapter.at):
        found = chapter.records()
        timeline = timeline_in(wire.decode(next(found).payload))
        for record in found:
            if record.kind == records.STAMPED:
                timeline.marks += timeline.marks_in(records.unstamped(record.payload)[0])
    times = timeline.times(chapter.at, stop)
    if chapter is not stream.journal.chapters[-1]:
        chapter.span = (np.fmin.reduce(times, initial=np.inf), np.fmax.reduce(times, initial=-np.inf))
    return times


def _timeless(stream: Stream) -> Refused:
    return Refused(f"stream {shown(stream.name)} has no times, since no push gave t; ask by index")
