"""Choosing x and d from one recording or two, and reading them side by side."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from livetaps.errors import Refused
from livetaps_client.recordings import complex_pairs
from livetaps_client.recordings.complex_pairs import Signal, columns_of, has_complex, joined
from livetaps_client.recordings.recording import Recording, Samples
from livetaps_client.terminal.text import counted

if TYPE_CHECKING:
    import polars as pl

Blocks = Iterator[tuple[Samples, Samples]]

_GROUPINGS = {None: complex_pairs.by_name, True: complex_pairs.by_place, False: complex_pairs.singly}


class SampleQueue:
    """Rows go in and come out in order, in blocks of unrelated sizes."""

    def __init__(self, columns: int) -> None:
        self._rows: Samples = np.empty((0, columns))

    def __len__(self) -> int:
        return len(self._rows)

    def put(self, rows: Samples) -> None:
        self._rows = np.concatenate([self._rows, rows]) if len(self) else rows

    def take(self, count: int) -> Samples:
        taken, self._rows = self._rows[:count], self._rows[count:]
        return taken


class Signals:
    """x from the first recording and d from the last. One of the two may be absent.

    Columns are paired into complex signals by their names, unless `is_complex` says that all or none are.
    """

    def __init__(
        self,
        recordings: Sequence[Recording],
        x: Sequence[str] = (),
        d: Sequence[str] = (),
        has_x: bool = True,
        is_complex: bool | None = None,
        resample: bool = False,
        has_d: bool = True,
    ) -> None:
        self.x_file, self.d_file = x_file, d_file = recordings[0], recordings[-1]
        self.live = x_file.live or d_file.live
        self.files = [path for file in recordings for path in file.files]
        self._group = _GROUPINGS[is_complex]
        self._notes: list[str] = []
        self._begun: Blocks | None = None  # a live source's blocks, once its beginning has been looked at
        self._early_times: list[pl.DataFrame] = []
        x_columns, d_columns = find_columns(x_file, x), find_columns(d_file, d)
        if not has_x and (x or len(recordings) > 1):
            raise Refused("with predict, or tones and no taps, there is no x: give one file and no --x")
        if len(recordings) > 1:
            x_columns = x_columns or all_signals(x_file, "--x")
            d_columns = d_columns or all_signals(d_file, "--d")
        elif not has_d:
            x_columns = x_columns or all_signals(x_file, "--x")
        else:
            if (exported := exported_columns(d_file)) and exported["d"]:
                x_columns = x_columns or (exported["x"] if has_x else [])
                d_columns = d_columns or exported["d"]
                if has_x and not x_columns:
                    raise Refused(f"{d_file.path} is from a stream with no x; give its --predict or --tones")
            self._fill_in([x_columns, d_columns] if has_x else [d_columns])

        self._x, self._d = self._group(x_file, x_columns), self._group(d_file, d_columns)
        self.is_complex = has_complex(x_file, self._x) or has_complex(d_file, self._d)
        roles = (x_file, x_columns), (d_file, d_columns)
        declared = any(has_complex(file, complex_pairs.by_name(file, columns)) for file, columns in roles)
        if is_complex and not declared and (len(x_columns) % 2 or len(d_columns) % 2):
            raise Refused(
                "a complex signal takes two columns, the real part first, "
                f"but x has {len(x_columns)} and d has {len(d_columns)}; choose them with --x and --d"
            )
        self.x_columns, self.d_columns = columns_of(self._x), columns_of(self._d)
        self.x_names, self.d_names = ([signal.name for signal in role] for role in (self._x, self._d))
        self.x_signals = len(self._x)
        if x_file is d_file:
            d_file.choose(self.x_columns + self.d_columns)
        else:
            x_file.choose(self.x_columns)
            d_file.choose(self.d_columns)
        self.rate = d_file.rate or x_file.rate
        self._rates = self._differing_rates(resample)

    @property
    def notes(self) -> list[str]:
        """Reading may add to them."""
        return list(dict.fromkeys([*self.x_file.notes, *self.d_file.notes, *self._notes]))

    def _differing_rates(self, resample: bool) -> tuple[float, float] | None:
        x, d = self.x_file, self.d_file
        if not (x.rate and d.rate):
            if resample and x is not d:
                raise Refused(f"--resample needs both rates, but {(d if x.rate else x).path} gives none")
            return None
        if math.isclose(x.rate, d.rate, rel_tol=1e-9 if resample else 1e-5):
            return None
        if not resample:
            raise Refused(
                f"{x.path} has {x.rate:g} samples a second and {d.path} has {d.rate:g}; "
                "add --resample to bring x to d's rate"
                + (", or --join 1 to line them up by their times" if x.timed and d.timed else "")
            )
        self._notes.append(f"x was resampled from {x.rate:g} to {d.rate:g} samples a second")
        return x.rate, d.rate

    def _fill_in(self, roles: list[list[int]]) -> None:
        """Give the signals that the user did not name to the roles left open, if they are just enough."""
        file = self.d_file
        vacant = [role for role in roles if not role]
        taken = set(chain(*roles))
        spare = self._group(file, [column for column in file.signals if column not in taken])
        if vacant and len(spare) != len(vacant):
            every = self._group(file, file.signals)
            kind = "complex signal" if len(every) < len(file.signals) else "signal column"
            advice = "--x and --d" if len(roles) == 2 else "--d"
            if len(every) == 1 and len(roles) == 2:
                advice += ", give d as a second file, or use --predict 1"
            raise Refused(
                f"{file.path} has {counted(len(every), kind)}: choose with {advice}. "
                f"Its columns are {file.listing()}"
            )
        for role, signal in zip(vacant, spare, strict=False):
            role += signal.columns

    def send_times(self, take: "Callable[[pl.DataFrame], None]") -> None:
        """From now on, `take` gets the cells of d's time columns, ahead of the samples."""
        self.d_file.on_times = take
        while self._early_times:
            take(self._early_times.pop(0))

    def beginning(self, samples: int) -> list[tuple[Samples, Samples]]:
        """The first blocks, with that many samples if there are. `blocks` still gives them all."""
        if self.live:
            self.d_file.on_times = self._early_times.append
        blocks, first = self.blocks(), []
        while samples > 0 and (block := next(blocks, None)):
            first.append(block)
            samples -= len(block[1])
        if self.live:
            self._begun, self.d_file.on_times = chain(first, blocks), lambda times: None
        return first

    def blocks(self) -> Blocks:
        """(x, d), for d's whole length. The one that is absent has no columns."""
        begun, self._begun = self._begun, None
        return begun or self._read()

    def _read(self) -> Blocks:
        count = 0
        for x, d in self._split() if self.x_file is self.d_file else self._paired():
            count += len(d)
            yield self._as_signals(x, self._x), self._as_signals(d, self._d)
        if not count:
            raise Refused(f"{self.d_file.path} holds no samples")

    def _as_signals(self, block: Samples, signals: list[Signal]) -> Samples:
        return joined(block, signals) if self.is_complex else np.ascontiguousarray(block)

    def _split(self) -> Blocks:
        inputs = len(self.x_columns)
        for block in self.d_file.blocks(self.x_columns + self.d_columns):
            yield block[:, :inputs], block[:, inputs:]

    def _paired(self) -> Blocks:
        x_blocks = self.x_file.blocks(self.x_columns)
        if self._rates:
            from livetaps_client.recordings.resampling import resampled

            x_blocks = resampled(x_blocks, *self._rates)
        waiting = SampleQueue(len(self.x_columns))
        x_length = d_length = 0
        for block in self.d_file.blocks(self.d_columns):
            while len(block):
                while not len(waiting) and (more := next(x_blocks, None)) is not None:
                    waiting.put(more)
                    x_length += len(more)
                if not x_length:
                    raise Refused(f"{self.x_file.path} holds no samples")
                x = waiting.take(len(block)) if len(waiting) else np.zeros((len(block), len(self.x_columns)))
                d_length += len(x)
                yield x, block[: len(x)]
                block = block[len(x) :]
        if self.x_file.live and x_length >= d_length:  # it may never end
            self._notes.append(f"d ends after {d_length:,} samples, so any more of x was not used")
            return
        x_length += sum(map(len, x_blocks))
        if x_length != d_length:
            remedy = "x was padded with zeros" if x_length < d_length else "the rest of x was not used"
            self._notes.append(f"x has {x_length:,} samples and d has {d_length:,}, so {remedy}")


def find_columns(file: Recording, wanted: Sequence[str]) -> list[int]:
    """Columns as the file finds them. A complex signal also goes by the name that its parts share."""
    own = {name.casefold() for name in file.names}
    pairs = {
        name.casefold(): columns
        for name, columns in complex_pairs.by_name(file, file.signals if wanted else [])
        if len(columns) > 1 and name.casefold() not in own and not name.isdecimal()
    }
    return [column for each in wanted for column in pairs.get(each.casefold()) or file.find(each)]


def exported_columns(file: Recording) -> dict[str, list[int]] | None:
    """The columns of each signal, if they are those that `export` writes."""
    found: dict[str, list[int]] = {signal: [] for signal in "xdye"}
    for column, name in enumerate(file.names):
        if name == "time":
            continue
        if not re.fullmatch(r"[xdye](_[0-9]+)?(_re|_im)?", name):
            return None
        found[name[0]].append(column)
    x, d, y, e = map(len, found.values())
    return found if y == e > 0 and (d or x == y) else None  # d is narrower for classes, and absent for pca


def all_signals(file: Recording, flag: str) -> list[int]:
    if not file.signals:
        raise Refused(
            f"{file.path} has no signal column: choose with {flag}. Its columns are {file.listing()}"
        )
    return file.signals
