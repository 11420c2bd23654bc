"""Weights as CSV, NumPy arrays and WAV. A writer fills `draft`, which will become `path`, and gives notes."""

import re
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import soundfile

from livetaps.errors import Refused
from livetaps.samples import Array
from livetaps.spec.keys import MOST_WEIGHTS
from livetaps_client.recordings.formats import open_recording
from livetaps_client.recordings.recording import Hints, Recording
from livetaps_client.recordings.weights import TITLE, Weights, paired

_MOST_COLUMNS = 1 << 10  # libsndfile's limit on channels, and plenty for a table
_LONGEST_CAPTION = 1 << 17
_LONGEST_COMMENT = 2000  # libsndfile drops a longer one when it reads
_NOMINAL_RATE = 48_000
_INDEX = re.compile(r"(tap|lag|delay|time|index|sample|[knt#])( *[(\[].*)?", re.IGNORECASE)
_IMAGINARY = re.compile(r"(.*[\W_])?(im|imag|imaginary|q)", re.IGNORECASE)


def _real_table(weights: Weights, path: Path) -> Array:
    table = np.ascontiguousarray(weights.table)
    table = table.view(table.real.dtype)
    if table.shape[1] > _MOST_COLUMNS:
        raise Refused(
            f"cannot write {path}: these weights need {table.shape[1]:,} columns, and the limit is "
            f"{_MOST_COLUMNS:,}; use .npz or .npy"
        )
    return table


def _whole(file: Recording, columns: list[int]) -> Array:
    blocks, size = [np.empty((0, len(columns)))], 0
    for block in file.blocks(columns) if columns else ():
        blocks.append(block)
        if (size := size + block.size) > 2 * MOST_WEIGHTS:
            raise Refused(f"{file.path} is too long to be weights; the limit is {MOST_WEIGHTS:,}")
    return np.concatenate(blocks)


def write_csv(weights: Weights, draft: Path, path: Path) -> list[str]:
    """As doubles, whose shortest digits read back as the very values that narrower types held."""
    table = _real_table(weights, path).astype(float)
    np.savetxt(draft, table, fmt="%s", delimiter=",", header=weights.caption())
    return []


def read_csv(path: Path, hints: Hints) -> Weights:
    file = open_recording(path, hints)
    columns = [column for column, name in enumerate(file.names) if not _INDEX.fullmatch(name)]
    if len(columns) > 1 and columns[0] == 0 and 0 in file.texts:  # a name for each row
        columns = columns[1:]
    table, names = _whole(file, columns), [file.names[column] for column in columns]
    while names and not names[-1] and np.isnan(table[:, -1]).all():  # from a trailing separator
        table, names = table[:, :-1], names[:-1]
    with path.open(encoding=hints.encoding, errors="replace") as text:
        # It ends where a spreadsheet has added a quotation mark or a separator.
        if caption := re.search(rf"{TITLE}:[\w =/.+()-]*", text.read(_LONGEST_CAPTION)):
            return Weights.captioned(table, caption[0], path, tabular=True)

    if len(names) > 1 and not names[0] and _counts(table[:, 0]):
        table, names = table[:, 1:], names[1:]
    if names and len(names) % 2 == 0 and all(map(_IMAGINARY.fullmatch, names[1::2])):
        table = paired(table)
    return Weights(table, tabular=True, origin=str(path))


def _counts(column: Array) -> bool:
    return len(column) > 2 and column[0] in (0, 1) and bool((np.diff(column) == 1).all())


def write_wav(weights: Weights, draft: Path, path: Path) -> list[str]:
    """As floats of the weights' own width, so that none is clipped or rounded."""
    table, caption, notes = _real_table(weights, path), weights.caption(), []
    if len(caption) > _LONGEST_COMMENT:
        caption = weights.caption(with_offset=False)
        notes.append(f"{path} has no room for so many offsets; .csv and .npz keep them")
    if len(caption) > _LONGEST_COMMENT:
        raise Refused(f"cannot write {path}: it has no room for this filter's description; use .csv or .npz")
    rate = round(weights.rate) if weights.rate and 1 <= weights.rate < 2**31 else _NOMINAL_RATE
    if rate != weights.rate:
        notes.append(f"WAV needs a whole number for its rate, so {path} is marked {rate} samples a second")
    subtype = "FLOAT" if table.dtype == np.float32 else "DOUBLE"
    with soundfile.SoundFile(draft, "w", rate, table.shape[1], subtype, format="WAV") as sound:
        sound.comment = caption
        sound.write(table)
    if (peak := abs(table).max()) > 1:
        notes.append(
            f"the weights peak at {peak:.3g}; {path} holds them unclipped, but editors may clip at 1"
        )
    return notes


def read_wav(path: Path, hints: Hints) -> Weights:
    file = open_recording(path, hints)
    with soundfile.SoundFile(path) as sound:
        weights = Weights.captioned(_whole(file, file.signals), sound.comment, path, tabular=True)
    return weights if weights.layout else replace(weights, rate=file.rate)


def write_npy(weights: Weights, draft: Path, path: Path) -> list[str]:
    with draft.open("wb") as file:
        np.save(file, weights.values)
    lost = [f"{key} {weights.layout[key]}" for key in ("delay", "predict") if key in weights.layout]
    if weights.offset is not None and weights.offset.any():
        lost.append(f"offset {weights.offset[0]}" if weights.offset.size == 1 else "offsets")
    return (
        [f"{path} holds the weights alone, without the {' and '.join(lost)}; .npz keeps all"] if lost else []
    )


def write_npz(weights: Weights, draft: Path, path: Path) -> list[str]:
    arrays = {"weights": weights.values, "caption": np.array(weights.caption(with_offset=False))}
    if weights.offset is not None:
        arrays["offset"] = weights.offset
    with draft.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
    return []


def read_npy(path: Path, hints: Hints) -> Weights:
    try:  # mapped, so that a recording given by mistake costs no memory
        values = np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        raise Refused(f"cannot read {path} as a NumPy array: {error}") from None
    if values.size > MOST_WEIGHTS:
        raise Refused(f"{path} is too long to be weights; the limit is {MOST_WEIGHTS:,}")
    return Weights(np.array(values), origin=str(path))


def read_npz(path: Path, hints: Hints) -> Weights:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            values, offset, caption = (arrays.get(name) for name in ("weights", "offset", "caption"))
    except (ValueError, EOFError, BadZipFile) as error:
        raise Refused(f"cannot read {path} as NumPy arrays: {error}") from None
    if values is None:
        raise Refused(f"{path} has no array named 'weights'")
    weights = Weights.captioned(values, str(caption), path, tabular=False)
    return replace(weights, offset=None if offset is None else offset.ravel())
