"""Named arrays as columns: what NumPy's and MATLAB's files have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain

import numpy as np

from livetaps.errors import Refused, listed, shown
from livetaps.spec.keys import MOST_COLUMNS
from livetaps_client.recordings.channels import Channel, Channels, Parts
from livetaps_client.recordings.clock import even_rate, is_in_seconds, is_ramp
from livetaps_client.recordings.recording import Samples, block_rows

_RATE = re.compile(r"f_?s|sr|s?rate|sfreq|sampl(e|ing)_?(rate|freq(uency)?)", re.IGNORECASE)
_PERIOD = re.compile(r"dt|ts", re.IGNORECASE)
_TIME = re.compile(r"t|tout|times?|time_?s|seconds", re.IGNORECASE)
_INPUT = re.compile("x", re.IGNORECASE)
_CLEARLY_WIDE = 10  # times as many columns as rows
_HEAD_ROWS = 1000


class Variable(ABC):
    """Numbers on at most two axes. A name with dots is a field of a struct."""

    def __init__(self, name: str, shape: Sequence[int], is_complex: bool) -> None:
        self.name, self.is_complex = name, is_complex
        self.shape = (*(size for size in shape if size != 1), 1, 1)[:2]
        self.in_rows = False  # whether each row is a channel
        self.has_time_first = False  # for certain

    @property
    def length(self) -> int:
        return self.shape[self.in_rows]

    @property
    def width(self) -> int:
        return self.shape[not self.in_rows]

    @abstractmethod
    def blocks(self, channels: Sequence[int], step: int) -> Generator[Parts, None, None]:
        """A vector for each of those channels, `step` samples at a time."""

    def head(self, channel: int = 0) -> Samples:
        with closing(self.blocks([channel], min(_HEAD_ROWS, self.length))) as blocks:
            values = next(blocks)[0]
        with np.errstate(invalid="ignore"):  # widening a signalling NaN
            return values.real.astype(float)

    def is_named(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.fullmatch(self.name.rpartition(".")[2]))


def is_matrix(shape: Sequence[int]) -> bool:
    return sum(size != 1 for size in shape) <= 2


class Variables(Channels):
    """A vector is a column, and a matrix is NAME_1, NAME_2 and so on."""

    def _adopt(self, found: list[Variable], unusable: list[str]) -> None:
        # Files list their variables in no order that means anything: MATLAB's is alphabetical, d before x.
        arrays = sorted((v for v in found if v.shape[0] > 1), key=lambda v: not v.is_named(_INPUT))
        left_out = listed(unusable, 5)
        if not arrays:
            others = f", only {left_out}. Save plain numeric arrays" if any(unusable) else ""
            raise Refused(f"{self.path} holds no vector or matrix of numbers{others}")
        if unusable:
            self.note(f"left out of {self.path}, as not vectors or matrices of numbers: {left_out}")
        lengths = {max(variable.shape) for variable in arrays}
        for variable in arrays:
            self._orient(variable, lengths)

        clocks = {v: v.head() for v in arrays if _is_clock(v)}
        clocks = clocks if len(clocks) < len(arrays) else {}
        rates = {_scope(v.name): even[0] for v, head in clocks.items() if (even := even_rate(head))}
        for pattern, power in ((_PERIOD, -1), (_RATE, 1)):  # the later outranks the earlier
            stated = {v.name: float(v.head()[0]) for v in found if v.shape == (1, 1) and v.is_named(pattern)}
            rates |= {_scope(name): value**power for name, value in stated.items() if 1e-30 < value < 1e30}
        self._tables = tables = list(filter(_leads_with_time, arrays))
        led = self._leading_rates([v for v in tables if not _nearest_rate(v.name, rates)])

        self._places = [(variable, channel) for variable in arrays for channel in range(variable.width)]
        self._hold(
            [
                Channel(
                    f"{v.name}_{channel + 1}" if v.name and v.width > 1 else v.name,
                    v.length,
                    _nearest_rate(v.name, rates) or led.get(v.name) or _nearest_rate(v.name, led),
                    is_complex=v.is_complex,
                )
                for v, channel in self._places
            ]
        )
        timed = {*clocks, *tables}
        times = [column for column, (v, channel) in enumerate(self._places) if v in timed and channel == 0]
        longest = max(variable.length for variable in arrays if variable not in clocks)
        self.time_columns = times[:1]
        self.signals = [  # much shorter arrays are coefficients and the like
            column
            for column, (v, _) in enumerate(self._places)
            if column not in times and 2 * v.length > longest
        ]

    def _leading_rates(self, tables: list[Variable]) -> dict[str, float]:
        rates = {}
        for table in tables:
            if is_in_seconds(times := table.head()) and (even := even_rate(times)):
                rates[table.name] = even[0]
                place = f"{shown(table.name)} in {self.path}" if table.name else self.path
                self.note(f"channel 1 of {place} rises evenly, so it was taken as the time in seconds")
        return rates

    def _orient(self, variable: Variable, lengths: set[int]) -> None:
        """Time is the longer axis, unless the two are alike and the first is another array's length."""
        if variable.has_time_first:
            return
        rows, columns = variable.shape
        name = shown(variable.name) if variable.name else "the array"
        if self.hints.channels_in:
            variable.in_rows = self.hints.channels_in == "rows" and columns > 1
        elif columns >= _CLEARLY_WIDE * rows:
            variable.in_rows = True
        elif columns >= rows:
            variable.in_rows = rows not in lengths
            self.note(
                f"{name} in {self.path} was read as {variable.width:,} channels of {variable.length:,} "
                f"samples; if that is wrong, give --channels-in {'columns' if variable.in_rows else 'rows'}"
            )
        if variable.width > MOST_COLUMNS:
            raise Refused(
                f"{name} in {self.path} would have {variable.width:,} channels, and the most is "
                f"{MOST_COLUMNS:,}; check --channels-in"
            )

    def find(self, wanted: str) -> list[int]:
        """A matrix's name means all of its signals, and a field needs its struct's name only if unclear."""
        name, loose = wanted.strip(), wanted.strip().casefold()
        variables = {variable for variable, _ in self._places if variable.name}
        for named in (
            {v for v in variables if v.name == name},
            {v for v in variables if v.name.casefold() == loose},
            {v for v in variables if v.name.casefold().endswith(f".{loose}") and not name.isdigit()},
        ):
            if len(named) == 1:
                return self._signals_of(named.pop())
        return super().find(wanted)

    def _signals_of(self, variable: Variable) -> list[int]:
        columns = [column for column, (owner, _) in enumerate(self._places) if owner is variable]
        if variable in self._tables:
            time = shown(self.names[columns.pop(0)])
            self.note(f"{time} in {self.path} is a time, so it is used only when named itself")
        return columns

    def _parts(self, columns: Sequence[int]) -> Iterator[Parts]:
        rows = self.channels[columns[0]].rows
        clocks = [c for c in self.time_columns if self.on_times and self.channels[c].rows == rows]
        wanted: dict[Variable, list[int]] = {}
        for variable, channel in dict.fromkeys(self._places[column] for column in (*columns, *clocks)):
            wanted.setdefault(variable, []).append(channel)
        places = [(variable, channel) for variable, channels in wanted.items() for channel in channels]
        step = block_rows(sum(variable.width for variable in wanted))
        readers = [variable.blocks(channels, step) for variable, channels in wanted.items()]
        if len(readers) == 1 and len(places) == len(columns) and not clocks:  # as one matrix has them
            yield from readers[0]
            return
        for blocks in zip(*readers, strict=True):
            parts = dict(zip(places, chain.from_iterable(blocks), strict=True))
            if self.on_times and clocks:
                import polars as pl

                self.on_times(
                    pl.DataFrame(
                        {self.names[c] or "time": parts[self._places[c]].real.astype(float) for c in clocks}
                    )
                )
            yield [parts[self._places[column]] for column in columns]


def _scope(name: str) -> str:
    return name.rpartition(".")[0]


def _nearest_rate(name: str, rates: dict[str, float]) -> float | None:
    """That of the variable's own struct, or of one around it, or else the only one in the file."""
    while name:
        if (name := _scope(name)) in rates:
            return rates[name]
    return next(iter(rates.values())) if len(set(rates.values())) == 1 else None


def _is_clock(variable: Variable) -> bool:
    if variable.is_complex or variable.width > 1 or not variable.is_named(_TIME):
        return False
    times = variable.head()
    return bool(np.isfinite(times).all() and (np.diff(times) > 0).all())


def _leads_with_time(variable: Variable) -> bool:
    """As a table with no names may. A matrix named x is all inputs."""
    return variable.width > 1 and not variable.is_named(_INPUT) and is_ramp(variable.head())
