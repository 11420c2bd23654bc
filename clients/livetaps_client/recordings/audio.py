"""Audio files, through libsndfile. Each channel is a column, scaled to ±1."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import soundfile

from livetaps.errors import Refused
from livetaps_client.recordings.recording import Hints, Recording, Samples, as_block, block_rows, picked

# libsndfile reads what there is of a short file, and says so only in its log.
_CHUNK_SIZE = re.compile(
    r"^ *(?:data|SSND|riff|Riff size|Data Size) *: (\d+) \(should be (\d+)\)", re.MULTILINE
)
_UNFINISHED = "lacks an end-of-stream"
_UNKNOWN_LENGTH = 2**63 - 1
# Samples are read as they are stored, and then scaled: NumPy does that in a third of libsndfile's time.
_STORED = {"PCM_16": ("int16", 2.0**-15), "FLOAT": ("float32", 1.0)}


@contextmanager
def explained(problem: str) -> Iterator[None]:
    try:
        yield
    except soundfile.LibsndfileError as error:
        raise Refused(f"{problem}: {error.error_string}") from None


class _Forwards(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Otherwise soundfile seeks after every read, which garbles the next frames of an MP3."""
        return False


class Audio(Recording):
    def __init__(self, path: Path, hints: Hints) -> None:
        super().__init__(path, hints)
        with self._sound() as sound:
            self.names = [""] * sound.channels
            self.signals = list(range(sound.channels))
            self.rate = float(sound.samplerate)
            if sound.frames != _UNKNOWN_LENGTH and sound.format != "MP3":  # whose length is an estimate
                self.rows = sound.frames
            log = sound.extra_info
        if _UNFINISHED in log or any(int(said) > int(held) for said, held in _CHUNK_SIZE.findall(log)):
            self._note_truncation()

    def _note_truncation(self) -> None:
        self.note(f"{self.path} is truncated, or was never closed; the samples that it holds were read")

    @contextmanager
    def _sound(self) -> Iterator[soundfile.SoundFile]:
        with (
            self.path.open("rb") as file,  # Python names the cause when this fails, and libsndfile does not
            explained(f"cannot read {self.path} as audio, so it is truncated, damaged or of another format"),
            _Forwards(file.fileno(), closefd=False) as sound,
        ):
            yield sound

    def _read(self, columns: Sequence[int]) -> Iterator[tuple[Samples, float]]:
        count = 0
        with self._sound() as sound:
            dtype, scale = _STORED.get(sound.subtype, ("float64", 1.0))
            while len(stored := sound.read(block_rows(sound.channels), dtype, always_2d=True)):
                count += len(stored)
                block = as_block(picked(stored, columns))
                if scale != 1:
                    block *= scale
                yield block, count / sound.frames
            if count < (self.rows or 0):
                self._note_truncation()
