"""Recordings whose columns are stored apart, so that each has a length and a rate of its own."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from livetaps.errors import Refused, shown
from livetaps_client.recordings.recording import Recording, Samples, as_block

Parts = list[Samples] | Samples  # a vector of each column's samples; as an array, which is then given away


class Channel(NamedTuple):
    name: str
    rows: int
    rate: float | None
    unit: str = ""
    is_complex: bool = False


class Channels(Recording):
    channels: list[Channel]

    def _hold(self, channels: list[Channel]) -> None:
        if not channels:
            raise Refused(f"{self.path} holds no signals")
        self.channels = channels
        self.names = [channel.name for channel in channels]
        self.units = [channel.unit for channel in channels]
        self.signals = list(range(len(channels)))
        self.complex_columns = [column for column, channel in enumerate(channels) if channel.is_complex]
        rates, lengths = {channel.rate for channel in channels}, {channel.rows for channel in channels}
        self.rate = rates.pop() if len(rates) == 1 else None
        self.rows = lengths.pop() if len(lengths) == 1 else None

    def choose(self, columns: Sequence[int]) -> None:
        first = self.channels[columns[0]]
        for column in columns:
            other = self.channels[column]
            if (other.rows, other.rate) == (first.rows, first.rate):
                continue
            pair = f"{self.path}: {shown(self.label(columns[0]))} and {shown(self.label(column))}"
            advice = "To use one as x and the other as d, name the file twice"
            if first.rate and other.rate and first.rate != other.rate:
                raise Refused(
                    f"{pair} differ in rate, with {first.rate:g} and {other.rate:g} samples a second. "
                    f"{advice} and give --resample"
                )
            if first.rows != other.rows:
                raise Refused(f"{pair} differ in length, with {first.rows:,} and {other.rows:,}. {advice}")
        self.rows, self.rate = first.rows, first.rate

    def _read(self, columns: Sequence[int]) -> Iterator[tuple[Samples, float]]:
        self.choose(columns)
        count, rows = 0, self.channels[columns[0]].rows
        dtype = complex if any(self.channels[column].is_complex for column in columns) else float
        markers = self.hints.missing_numbers
        for parts in self._parts(columns) if rows else ():
            count += len(parts[0])
            with np.errstate(all="ignore"):
                block = as_block((np.array(parts, dtype) if isinstance(parts, list) else parts).T, dtype)
                for values, part in zip(block.T, parts, strict=True) if markers else ():
                    if part.dtype.kind == "f":  # a marker such as -999.9 was rounded when stored
                        values[np.isin(part, np.array(markers).astype(part.dtype))] = np.nan
            yield block, count / rows

    @abstractmethod
    def _parts(self, columns: Sequence[int]) -> Iterator[Parts]:
        """Those of each block."""


@contextmanager
def damage_named(path: Path, kind: str) -> Iterator[None]:
    """Around a library's parsing, which meets bad bytes with any exception at all."""
    try:
        yield
    except (Refused, PermissionError, FileNotFoundError):
        raise
    except MemoryError:
        raise Refused(f"cannot read {path} as {kind}: it is damaged, or too large for memory") from None
    except Exception as error:
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise Refused(
            f"cannot read {path} as {kind}: it is truncated, damaged or of another format ({cause})"
        ) from None


def check_size(path: Path, held: int, promised: int, what: str = "bytes") -> None:
    if held < promised:
        raise Refused(f"{path} is truncated: it holds {held:,} {what}, and its header promises {promised:,}")
