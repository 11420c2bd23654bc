"""Results as NumPy archives and as audio, a block at a time."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import soundfile
from numpy.lib import format as npy

from livetaps.errors import Refused
from livetaps.samples import Array, Shape
from livetaps_client.recordings.audio import explained
from livetaps_client.recordings.results import Contents, Results, Writer

_MOST_BYTES = 2**32 - 2**16  # in WAV and AIFF, whose headers count in 32 bits


def _add_array(
    archive: ZipFile, name: str, dtype: np.dtype[Any], shape: Shape, blocks: Iterable[Array]
) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        npy.write_array_header_1_0(member, {"descr": dtype.str, "fortran_order": False, "shape": shape})
        for block in blocks:
            member.write(block.astype(dtype, copy=False).tobytes())


class Npz(Writer):
    def write(self, draft: Path, results: Results) -> list[str]:
        count, times = results.count, results.times
        with ZipFile(draft, "w") as archive:
            for signal, width in results.widths.items():
                shape = (count, width) if width > 1 else (count,)
                _add_array(archive, signal, results.dtype, shape, results.blocks(signal))
            for n, (dtype, blocks) in enumerate(times.arrays(count) if times else (), 1):
                _add_array(archive, f"time_{n}" if n > 1 else "time", dtype, (count,), blocks)
        return []


class AudioWriter(Writer):
    """Holds e, as floats where the format has them, so that nothing is clipped or lost in rounding."""

    def __init__(self, path: Path, contents: Contents) -> None:
        super().__init__(path, contents)
        self._channels, rate = len(contents.columns[contents.heard]), contents.rate
        if contents.is_complex:
            raise Refused(f"cannot write {path}: audio cannot hold complex samples; use .npz")
        if rate is None or not 1 <= rate < 2**31:
            raise Refused(
                f"cannot write {path}: audio needs a rate of 1 or more samples a second; give --rate"
            )
        self._samplerate = round(rate)
        self._format = path.suffix[1:].upper()
        self._subtype = "FLOAT" if soundfile.check_format(self._format, "FLOAT") else "PCM_24"
        with explained(f"cannot write {path} with {self._channels} channels at {rate:g} samples a second"):
            self._open(io.BytesIO(), self._format).close()

    def _open(self, file: Path | io.BytesIO, container: str) -> soundfile.SoundFile:
        return soundfile.SoundFile(
            file, "w", self._samplerate, self._channels, self._subtype, format=container
        )

    def write(self, draft: Path, results: Results) -> list[str]:
        too_long = self._format in ("WAV", "AIFF") and 4 * results.count * self._channels > _MOST_BYTES
        if too_long and self._format == "AIFF":
            raise Refused(f"cannot write {self.path}: AIFF holds at most 4 GiB; use .wav or .caf")
        peak, missing, heard = 0.0, 0, self.contents.heard
        for e in results.blocks(heard):
            known = np.isfinite(e)
            peak = float(np.abs(e).max(where=known, initial=peak))
            missing += e.size - int(known.sum())
        fits = peak <= (float(np.finfo(np.float32).max) if self._subtype == "FLOAT" else 1.0)
        gain = 1.0 if fits else 1 / peak
        stored = np.float32 if self._subtype == "FLOAT" else np.float64  # libsndfile narrows slowly
        with (
            explained(f"cannot write {self.path}"),
            self._open(draft, "RF64" if too_long else self._format) as sound,
        ):
            for e in results.blocks(heard):
                sound.write((np.where(np.isfinite(e), e, 0.0) * gain).astype(stored, copy=False))

        notes = [f"{missing:,} missing samples are silence in {self.path}"] if missing else []
        if not fits:
            notes.append(f"{heard} peaks at {peak:.6g}, so {self.path} was divided by that to avoid clipping")
        elif peak > 1:
            notes.append(
                f"{heard} peaks at {peak:.3g}; {self.path} holds it unclipped, but players clip above 1"
            )
        if self._samplerate != self.contents.rate:
            notes.append(f"the rate of {self.path} was rounded to {self._samplerate} samples a second")
        return notes
