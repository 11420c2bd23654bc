"""Audio files, through libsndfile. Each channel is a column, scaled to ±1."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import soundfile

from livetaps.errors import Refused
from livetaps_client.recordings.recording import BLOCK_VALUES, Hints, Recording, Samples


@contextmanager
def explained(problem: str) -> Iterator[None]:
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
            explained(f"cannot read {self.path} as audio"),
            soundfile.SoundFile(file.fileno(), closefd=False) as sound,
        ):
            yield sound

    def _read(self, columns: Sequence[int]) -> Iterator[tuple[Samples, float]]:
        count = 0
        with self._sound() as sound:
            while len(block := sound.read(BLOCK_VALUES // sound.channels, always_2d=True)):
                count += len(block)
                yield block[:, columns], count / sound.frames
