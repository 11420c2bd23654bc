"""EDF and BDF files, with their plus variants, through edfio."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from livetaps.extras import require
from livetaps_client.recordings.channels import Channel, Channels, check_size, damage_named
from livetaps_client.recordings.recording import Hints, Samples

_KIND = "EDF or BDF"
_BLOCK_BYTES = 1 << 20
# Places in the header, which has 256 bytes for the file and as many for each signal.
_VARIANT, _RECORDS, _SIGNALS = slice(192, 197), slice(236, 244), slice(252, 256)
_BEFORE_COUNTS = 216  # bytes for each signal


class EdfRecording(Channels):
    """edfio would hold a BDF file whole, so it is given the header and a few data records at a time."""

    def __init__(self, path: Path, hints: Hints) -> None:
        super().__init__(path, hints)
        edfio = require("edfio", "edf")
        size = path.stat().st_size
        with path.open("rb") as file, damage_named(path, _KIND):
            header = file.read(256)
            count = int(header[_SIGNALS])
            self._header = header = header + file.read(256 * max(count, 0))
            check_size(path, size, 256 * (count + 1))
            is_bdf = header.startswith(b"\xff")
            self._parse = edfio.read_bdf if is_bdf else edfio.read_edf
            counts = header[256 + _BEFORE_COUNTS * count :]
            self._record_bytes = (2 + is_bdf) * sum(int(counts[8 * n : 8 * n + 8]) for n in range(count))
            held, promised = (size - len(header)) // self._record_bytes, int(header[_RECORDS])
            check_size(path, held, promised, "data records")
            self._records = promised if promised > 0 else held  # it is -1 until a recorder closes the file
            self._hold(
                [
                    Channel(
                        signal.label.strip(),
                        self._records * signal.samples_per_data_record,
                        float(signal.sampling_frequency),
                        signal.physical_dimension.strip(),
                    )
                    for signal in self._signals(file.read(self._record_bytes))
                ]
            )
        if header[_VARIANT].endswith(b"+D"):
            self.note(f"{path} is marked as discontinuous; its records were joined without any gaps")

    def _signals(self, records: bytes) -> Any:
        header = bytearray(self._header)
        header[_RECORDS] = b"%-8d" % (len(records) // self._record_bytes)
        return self._parse(bytes(header) + records, header_encoding="latin-1").signals

    def _parts(self, columns: Sequence[int]) -> Iterator[list[Samples]]:
        step = _BLOCK_BYTES // self._record_bytes + 1
        with self.path.open("rb") as file:
            file.seek(len(self._header))
            for at in range(0, self._records, step):
                with (
                    damage_named(self.path, _KIND),
                    warnings.catch_warnings(record=True, action="always") as said,
                ):
                    signals = self._signals(file.read(min(step, self._records - at) * self._record_bytes))
                    parts = [signals[column].data for column in columns]
                for each in said:
                    self.note(f"{self.path}: {each.message}")
                yield parts
