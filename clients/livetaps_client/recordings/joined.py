"""Two timestamped recordings, lined up on one grid by the code that joins live sources."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from livetaps.errors import Refused
from livetaps.joining.layout import Layout
from livetaps.joining.rows import DRAIN, RESTART, TIME, UNNUMBERED
from livetaps.samples import Array
from livetaps.spec import resolve
from livetaps.timing import LIMIT
from livetaps_client.recordings.recording import Recording
from livetaps_client.recordings.signals import Blocks, Signals

if TYPE_CHECKING:
    import polars as pl

_DATED = 1e8  # seconds since 1970, which no stopwatch shows
_PATIENCE = 10  # spacings of the slower file in the wait, unless that is given
_NEIGHBOURS = 5  # rows among which a wild time stands out


def need_joining(files: list[Recording]) -> bool:
    """Whether two files have times that differ, and are either dates or too uneven to give a rate."""
    if len(files) != 2 or not all(file.timed and not file.live for file in files):
        return False
    x, d = map(_first_times, files)
    common = min(len(x), len(d))
    if common < 2 or np.array_equal(x[:common], d[:common]):
        return False
    return bool(min(x[0], d[0]) > _DATED or not all(file.rate for file in files))


def _first_times(file: Recording) -> Array:
    notes = list(file.notes)
    times, _ = next(file.timed_blocks([]), (np.empty(0), None))
    file.notes[:] = notes
    return times[np.isfinite(times)]


def _spacing(file: Recording) -> float:
    if not file.timed or file.live:
        raise Refused(f"--join needs two files that each have a column of times, unlike {file.path}")
    steps = np.diff(times := _first_times(file))
    if len(times) < 2 or np.median(steps) <= 0:
        raise Refused(f"{file.path} cannot be joined, since its times do not rise")
    return float(np.median(np.diff(np.unique(times))))


class JoinedSignals(Signals):
    """The grid has the given rate, or else about d's. `join` is the setting of that name."""

    def __init__(self, *signals: Any, join: dict[str, Any] | None, rate: float | None) -> None:
        super().__init__(*signals)
        if self.x_file is self.d_file:
            raise Refused("--join needs two files that each have a column of times: x, and then d")
        spacings = _spacing(self.x_file), _spacing(self.d_file)
        self.rate = rate or self.d_file.rate or float(f"{1 / spacings[1]:.3g}")
        dtype = "complex128" if self.x_file.complex_columns or self.d_file.complex_columns else "float64"
        shape = {"inputs": len(self.x_columns), "outputs": len(self.d_columns), "dtype": dtype}
        spec = resolve({"algorithm": "nlms", "taps": 1, "rate": self.rate} | shape)
        self._spec, self._join = spec, join or {"wait": _PATIENCE * max(spacings)}
        self._take_times: Callable[[pl.DataFrame], None] | None = None
        self._notes.append(f"x and d were joined by their times, at {self.rate:g} samples a second")

    @property
    def notes(self) -> list[str]:
        return [note for note in super().notes if not note.endswith("each row is one sample")]

    def send_times(self, take: "Callable[[pl.DataFrame], None]") -> None:
        self._take_times = take

    def _differing_rates(self, resample: bool) -> None:
        if resample:
            raise Refused("--join brings both files to one rate by their times, so leave out --resample")

    def _paired(self) -> Blocks:
        import polars as pl

        from livetaps.joining.joiner import Joiner

        labels = max(map(len, self.d_file.labels.values()), default=None)
        layout = Layout(self._spec | {"classes": labels}, self._join)
        joiner, paired = Joiner(layout), False
        x_rows, d_rows = self._rows(layout, "x"), self._rows(layout, "d")
        for rows in _with_leaps(_merged(x_rows, d_rows), layout):
            joiner.put(rows)
            while block := joiner.ahead():
                count = len(block.d)
                joiner.passed(joiner.count + count)
                paired = paired or bool((np.isfinite(block.x).any(1) & np.isfinite(block.d).any(1)).any())
                if self._take_times:
                    self._take_times(pl.DataFrame({"time": block.t + np.arange(count) / layout.rate}))
                yield (
                    block.x if self.x_file.complex_columns else block.x.real,
                    block.d if self.d_file.complex_columns else block.d.real,
                )
        if not paired:
            raise Refused(
                f"{self.x_file.path} and {self.d_file.path} have no time in common; "
                "--join none pairs them row by row"
            )
        if late := joiner.stats()["late"]:
            self._notes.append(f"{late:,} samples were out of order by over {layout.wait:g} s; see --join")

    def _rows(self, layout: Layout, signal: str) -> Iterator[tuple[Array, Array]]:
        """One file's rows, and when each arrives: which is as soon as those above it have."""
        file, columns = (self.x_file, self.x_columns) if signal == "x" else (self.d_file, self.d_columns)
        newest, wild = -np.inf, 0
        for times, block in file.timed_blocks(columns):
            sound = _sound(times, layout.leap)
            wild += int((~sound).sum())
            if sound.any():
                times, block = times[sound], block[sound]
                parts = layout.split(block, None) if signal == "x" else layout.split(None, block)
                arrivals = np.maximum(newest, np.maximum.accumulate(times))
                newest = arrivals[-1]
                yield layout.rows(times, np.full(len(times), UNNUMBERED), parts), arrivals.repeat(len(parts))
        if wild:
            self._notes.append(f"{wild:,} rows of {file.path} were left out, for a missing or wild time")


def _sound(times: Array, leap: float) -> Array:
    sound = np.abs(times) < LIMIT
    if len(known := times[sound]) >= _NEIGHBOURS:
        around = np.lib.stride_tricks.sliding_window_view(known, _NEIGHBOURS)
        middles = np.pad(np.median(around, axis=1), _NEIGHBOURS // 2, "edge")
        sound[sound] = np.abs(known - middles) <= leap
    return sound


def _merged(*files: Iterator[tuple[Array, Array]]) -> Iterator[Array]:
    """In order of arrival, with a block of each file in memory."""
    held = {file: block for file in files if (block := next(file, None))}
    while held:
        until = min(arrivals[-1] for _, arrivals in held.values())
        due = []
        for file, (rows, arrivals) in list(held.items()):
            cut = np.searchsorted(arrivals, until, "right")
            due.append((rows[:cut], arrivals[:cut]))
            if rest := (rows[cut:], arrivals[cut:]) if cut < len(rows) else next(file, None):
                held[file] = rest
            else:
                del held[file]
        rows, arrivals = map(np.concatenate, zip(*due, strict=True))
        yield rows[np.argsort(arrivals, kind="stable")]


def _with_leaps(blocks: Iterator[Array], layout: Layout) -> Iterator[Array]:
    """Where both files pause for long, the grid begins anew. At their end, nothing waits."""
    newest = None
    for rows in blocks:
        reached = np.maximum.accumulate(np.append(newest or rows[0, TIME], rows[:, TIME]))
        leaps, newest = np.flatnonzero(np.diff(reached) > layout.leap).tolist(), reached[-1]
        for n, (start, stop) in enumerate(pairwise([0, *leaps, len(rows)])):
            if n:
                yield layout.orders(DRAIN, RESTART)
            yield rows[start:stop]
    yield layout.orders(DRAIN)
