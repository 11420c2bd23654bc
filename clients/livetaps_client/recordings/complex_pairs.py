"""Which columns are the two parts of one complex signal."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from livetaps_client.recordings.recording import Recording, Samples

_REAL_PART = re.compile(r"(?<![^\W\d_])(?:i|re|real)(?![^\W\d_])", re.IGNORECASE)  # as a word of its own
_IMAGINARY = {"i": "q", "re": "im", "real": "imag"}


class Signal(NamedTuple):
    name: str
    columns: tuple[int, ...]  # one, or the real and the imaginary part


def singly(file: Recording, columns: Sequence[int]) -> list[Signal]:
    return [Signal(file.label(column), (column,)) for column in columns]


def by_name(file: Recording, columns: Sequence[int]) -> list[Signal]:
    """Columns such as I and Q, rx_I and rx_Q, or x_re and x_im are paired, and the rest stand alone."""
    stored_whole = set(file.complex_columns)
    real = [column for column in columns if column not in stored_whole]
    unpaired: dict[str, list[int]] = {}
    for column in real:
        unpaired.setdefault(file.names[column].casefold(), []).append(column)
    pairs: dict[int, Signal] = {}
    for column in real:
        name = file.names[column]
        for part in _REAL_PART.finditer(name):
            before, after = name[: part.start()], name[part.end() :]
            if partners := unpaired.get((before + _IMAGINARY.get(part[0].lower(), "") + after).casefold()):
                stem = (before.rstrip("_ ") + after).strip("_ ")
                pairs[column] = Signal(stem or "IQ", (column, partners.pop(0)))
                break
    imaginary = {pair.columns[1] for pair in pairs.values()}
    return [
        pairs.get(each.columns[0], each) for each in singly(file, columns) if each.columns[0] not in imaginary
    ]


def by_place(file: Recording, columns: Sequence[int]) -> list[Signal]:
    """Where nothing says otherwise, each two neighbours are paired, real part first."""
    named = by_name(file, columns)
    if len(columns) % 2 or has_complex(file, named):
        return named
    return [Signal(file.label(a), (a, b)) for a, b in zip(columns[::2], columns[1::2], strict=True)]


def has_complex(file: Recording, signals: Sequence[Signal]) -> bool:
    stored_whole = set(file.complex_columns)
    return any(len(columns) > 1 or columns[0] in stored_whole for _, columns in signals)


def columns_of(signals: Sequence[Signal]) -> list[int]:
    return [column for signal in signals for column in signal.columns]


def joined(block: Samples, signals: Sequence[Signal]) -> Samples:
    """From a block of `columns_of(signals)`, a complex column for each signal."""
    if block.shape[1] == len(signals):
        return np.ascontiguousarray(block, complex)
    whole, at = np.empty((len(block), len(signals)), complex), 0
    for column, signal in zip(whole.T, signals, strict=True):
        column[:] = block[:, at]
        if len(signal.columns) > 1:
            column.imag = block[:, at + 1].real
        at += len(signal.columns)
    return whole
