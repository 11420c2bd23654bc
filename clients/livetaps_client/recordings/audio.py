"""Audio files, through libsndfile. Each channel is a column, scaled to ±1."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile

from livetaps.errors import Refused
from livetaps_client.recordings.recording import BLOCK_VALUES, Hints, Recording, Samples
from livetaps_client.recordings.results import Columns, Results, Writer

_MOST_WAV_BYTES = 2**32 - 2**16  # its header counts in 32 bits


@contextmanager
def _explained(problem: str) -> Iterator[None]:
    try:
        yield
    except soundfile.LibsndfileError as error:
        raise Refused(f"{problem}: {error.error_string}") from None


class Audio(Recording):
    def __init__(self, path: Path, hints: Hints) -> None:
        super().__init__(path, hints)
        with self._sound() as sound:
            self.names = [""] * sound.channels
            self.signals = list(range(sound.channels))
            self.rate = float(sound.samplerate)

    @contextmanager
    def _sound(self) -> Iterator[soundfile.SoundFile]:
        with (
            self.path.open("rb") as file,  # Python names the cause when this fails, and libsndfile does not
            _explained(f"cannot read {self.path} as audio"),
            soundfile.SoundFile(file.fileno(), closefd=False) as sound,
        ):
            yield sound

    def _read(self, columns: Sequence[int]) -> Iterator[tuple[Samples, float]]:
        count = 0
        with self._sound() as sound:
            while len(block := sound.read(BLOCK_VALUES // sound.channels, always_2d=True)):
                count += len(block)
                yield block[:, columns], count / sound.frames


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
        with _explained(f"cannot write {path} with {self._channels} channels at {rate:g} samples a second"):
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
            _explained(f"cannot write {self.path}"),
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
