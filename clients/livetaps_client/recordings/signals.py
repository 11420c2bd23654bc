"""Choosing x and d from one recording or two, and reading them side by side."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from livetaps.errors import Refused
from livetaps_client.recordings.recording import Recording, Samples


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
    """x from the first recording and d from the last. Without an input, there is only d.

    If they are complex, each two neighbouring columns are one signal, real part first.
    """

    def __init__(
        self,
        recordings: Sequence[Recording],
        x: Sequence[str] = (),
        d: Sequence[str] = (),
        has_x: bool = True,
        is_complex: bool = False,
    ) -> None:
        self.x_file, self.d_file = recordings[0], recordings[-1]
        self.x_columns = [column for wanted in x for column in self.x_file.find(wanted)]
        self.d_columns = [column for wanted in d for column in self.d_file.find(wanted)]
        self.notes = [note for recording in recordings for note in recording.notes]
        self.rate = self._common_rate()
        if not has_x and (x or len(recordings) > 1):
            raise Refused("with predict, or tones and no taps, there is no x: give one file and no --x")
        if len(recordings) > 1:
            self.x_columns = self.x_columns or all_signals(self.x_file, "--x")
            self.d_columns = self.d_columns or all_signals(self.d_file, "--d")
        else:
            if (exported := exported_columns(self.d_file)) and exported["d"]:
                self.x_columns = self.x_columns or (exported["x"] if has_x else [])
                self.d_columns = self.d_columns or exported["d"]
                if has_x and not self.x_columns:
                    raise Refused(
                        f"{self.d_file.path} is from a stream with no x; give its --predict or --tones"
                    )
            self._fill_in([self.x_columns, self.d_columns] if has_x else [self.d_columns], 1 + is_complex)
        x_names, d_names = (
            [self.x_file.names[c] for c in self.x_columns],
            [self.d_file.names[c] for c in self.d_columns],
        )
        self.is_complex = is_complex or _named_as_pairs(x_names + d_names)
        parts = 1 + self.is_complex
        if len(x_names) % parts or len(d_names) % parts:
            raise Refused(
                "a complex signal takes two columns, the real part first, "
                f"but x has {len(x_names)} and d has {len(d_names)}; choose them with --x and --d"
            )
        self.x_signals = len(x_names) // parts
        self.d_names = [self.d_file.label(column) for column in self.d_columns]
        if self.is_complex:
            self.d_names = [name.removesuffix("_re") for name in self.d_names[::2]]

    def _common_rate(self) -> float | None:
        x, d = self.x_file, self.d_file
        if x.rate and d.rate and not math.isclose(x.rate, d.rate, rel_tol=1e-5):
            raise Refused(
                f"{x.path} has {x.rate:g} samples a second and {d.path} has {d.rate:g}; "
                "resample one of them so that the rates agree"
            )
        return d.rate or x.rate

    def _fill_in(self, roles: list[list[int]], each: int) -> None:
        """Give the signals that the user did not name to the roles left open, if they are just enough."""
        file = self.d_file
        vacant = [role for role in roles if not role]
        spare = [column for column in file.signals if not any(column in role for role in roles)]
        if vacant and len(spare) != each * len(vacant):
            count = len(file.signals)
            advice = "--x and --d" if len(roles) == 2 else "--d"
            if count == 1 and len(roles) == 2:
                advice += ", give d as a second file, or use --predict 1"
            raise Refused(
                f"{file.path} has {count} signal column{'' if count == 1 else 's'}: choose with {advice}. "
                f"Its columns are {file.listing()}"
            )
        for index, role in enumerate(vacant):
            role += spare[index * each : (index + 1) * each]

    def blocks(self) -> Iterator[tuple[Samples, Samples]]:
        """(x, d), for d's whole length. Without an input, x has no columns."""
        count = 0
        for x, d in self._split() if self.x_file is self.d_file else self._paired():
            count += len(d)
            yield (x.copy("C").view(complex), d.copy("C").view(complex)) if self.is_complex else (x, d)
        if not count:
            raise Refused(f"{self.d_file.path} holds no samples")

    def _split(self) -> Iterator[tuple[Samples, Samples]]:
        inputs = len(self.x_columns)
        for block in self.d_file.blocks(self.x_columns + self.d_columns):
            yield block[:, :inputs], block[:, inputs:]

    def _paired(self) -> Iterator[tuple[Samples, Samples]]:
        x_blocks = self.x_file.blocks(self.x_columns)
        waiting = SampleQueue(len(self.x_columns))
        x_length = d_length = 0
        for block in self.d_file.blocks(self.d_columns):
            while len(block):
                if not len(waiting) and (more := next(x_blocks, None)) is not None:
                    waiting.put(more)
                    x_length += len(more)
                elif not x_length:
                    raise Refused(f"{self.x_file.path} holds no samples")
                x = waiting.take(len(block)) if len(waiting) else np.zeros((len(block), len(self.x_columns)))
                d_length += len(x)
                yield x, block[: len(x)]
                block = block[len(x) :]
        x_length += sum(map(len, x_blocks))
        if x_length != d_length:
            remedy = "x was padded with zeros" if x_length < d_length else "the rest of x was not used"
            self.notes.append(f"x has {x_length:,} samples and d has {d_length:,}, so {remedy}")


def exported_columns(file: Recording) -> dict[str, list[int]] | None:
    """The columns of each signal, if they are those that `export` writes."""
    found: dict[str, list[int]] = {signal: [] for signal in "xdye"}
    for column, name in enumerate(file.names):
        if not re.fullmatch(r"[xdye](_[0-9]+)?(_re|_im)?", name):
            return None
        found[name[0]].append(column)
    x, d, y, e = map(len, found.values())
    return found if y == e > 0 and (d or x == y) else None  # d is narrower for classes, and absent for pca


def _named_as_pairs(names: list[str]) -> bool:
    """As the parts of complex signals are named when written: NAME_re, NAME_im, and so on."""
    stems = [name.removesuffix("_re") for name in names[::2]]
    return names == [stem + part for stem in stems for part in ("_re", "_im")]


def all_signals(file: Recording, flag: str) -> list[int]:
    if not file.signals:
        raise Refused(
            f"{file.path} has no signal column: choose with {flag}. Its columns are {file.listing()}"
        )
    return file.signals
