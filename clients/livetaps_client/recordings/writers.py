"""Results as NumPy archives and as audio, a block at a time."""

import io
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import soundfile
from numpy.lib import format as npy

from livetaps.errors import Refused
from livetaps_client.recordings.audio import explained
from livetaps_client.recordings.results import Columns, Results, Writer

_MOST_WAV_BYTES = 2**32 - 2**16  # its header counts in 32 bits


class Npz(Writer):
    def write(self, draft: Path, results: Results) -> list[str]:
        with ZipFile(draft, "w") as archive:
            for signal, width in results.widths.items():
                shape = (results.count, width) if width > 1 else (results.count,)
                with archive.open(f"{signal}.npy", "w", force_zip64=True) as member:
                    header = {"descr": results.dtype.str, "fortran_order": False, "shape": shape}
                    npy.write_array_header_1_0(member, header)
                    for block in results.blocks(signal):
                        member.write(block.tobytes())
        return []


class AudioWriter(Writer):
    """Holds e, as floats where the format has them, so that nothing is clipped or lost in rounding."""

    def __init__(self, path: Path, columns: Columns, rate: float | None, dtype: str) -> None:
        super().__init__(path, columns, rate, dtype)
        self._channels = len(columns["e"])
        if self.is_complex:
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
        peak, missing = 0.0, 0
        for e in results.blocks("e"):
            known = np.isfinite(e)
            peak = float(np.abs(e).max(where=known, initial=peak))
            missing += e.size - int(known.sum())
        fits = peak <= (float(np.finfo(np.float32).max) if self._subtype == "FLOAT" else 1.0)
        gain = 1.0 if fits else 1 / peak
        too_long = self._format == "WAV" and 4 * results.count * self._channels > _MOST_WAV_BYTES
        with (
            explained(f"cannot write {self.path}"),
            self._open(draft, "RF64" if too_long else self._format) as sound,
        ):
            for e in results.blocks("e"):
                sound.write(np.where(np.isfinite(e), e, 0.0) * gain)

        notes = [f"{missing:,} missing samples are silence in {self.path}"] if missing else []
        if not fits:
            notes.append(f"e peaks at {peak:.6g}, so {self.path} was divided by that to avoid clipping")
        elif peak > 1:
            notes.append(f"e peaks at {peak:.3g}; {self.path} holds it unclipped, but players clip above 1")
        if self._samplerate != self.rate:
            notes.append(f"the rate of {self.path} was rounded to {self._samplerate} samples a second")
        return notes
