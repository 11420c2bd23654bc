"""PhysioNet's WFDB records: a header, and the signal files or segments that it names."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from livetaps.errors import Refused, shown
from livetaps.extras import require
from livetaps_client.recordings.channels import Channel, Channels, check_size, damage_named
from livetaps_client.recordings.recording import Hints, Samples, block_rows

_KIND = "a WFDB record"
_BLOCKS_AT_ONCE = 4  # the library parses the header again for each read
_ABSENT = "~"


class WfdbRecord(Channels):
    def __init__(self, path: Path, hints: Hints) -> None:
        super().__init__(path, hints)
        self._wfdb = require("wfdb", "wfdb")
        self.files = [path if path.suffix.lower() == ".hea" else header_of(path) or path]
        self._record = str(self.files[0].absolute().with_suffix(""))
        with damage_named(path, _KIND):
            self._header = header = self._wfdb.rdheader(self._record, rd_segments=True)
            if not header.n_sig:
                raise Refused(f"{path} holds no signals")
            if isinstance(header, self._wfdb.MultiRecord):
                segments = [segment for segment in header.segments if segment]
                self.files += [path.with_name(f"{name}.hea") for name in header.seg_name if name != _ABSENT]
                self._frames = sum(header.seg_len)
                for segment in segments:
                    self._frames_in(segment)
            else:
                segments, self._frames = [header], self._frames_in(header)
            first = segments[0]
            self._per_frame = [count or 1 for count in first.samps_per_frame]
            described = zip(first.sig_name, self._per_frame, first.units, strict=True)
            self._hold(
                [
                    Channel(name or "", self._frames * count, float(header.fs * count), unit or "")
                    for name, count, unit in described
                ]
            )

    def _frames_in(self, header: Any) -> int:
        """Checks the signal files against the header, which may leave the length to them."""
        sizes = require("wfdb.io._signal", "wfdb").BYTES_PER_SAMPLE  # 0 where compressed
        frame_bytes: dict[str, float] = defaultdict(float)
        for name, kind, count in zip(header.file_name, header.fmt, header.samps_per_frame, strict=True):
            frame_bytes[name] += sizes.get(kind, 0) * (count or 1)
        frame_bytes.pop(_ABSENT, None)
        held = []
        for name, size in frame_bytes.items():
            self.files.append(file := self.path.parent / name)
            if not file.is_file():
                raise Refused(f"{self.files[0]} needs the signal file {shown(name)} beside it")
            if size:
                start = header.byte_offset[header.file_name.index(name)] or 0
                held.append(int((file.stat().st_size - start) / size + 1e-6))
                check_size(file, held[-1], header.sig_len or 0, "samples of each signal")
        return int(header.sig_len or min(held, default=0))

    def _parts(self, columns: Sequence[int]) -> Iterator[list[Samples]]:
        channels = sorted(set(columns))
        step = _BLOCKS_AT_ONCE * block_rows(sum(self._per_frame))
        sums = np.zeros(len(channels))
        for at in range(0, self._frames, step):
            with damage_named(self.path, _KIND):
                end = min(at + step, self._frames)
                record = self._wfdb.read_record(
                    self._record, layout="expanded", start=at, stop=end, channels=channels
                )
            signals = dict(zip(channels, record.signals.values, strict=True))
            sums += [signal.sum() for signal in signals.values()]
            yield [signals[column] for column in columns]
        if not isinstance(self._header, self._wfdb.MultiRecord):
            for channel, total in zip(channels, sums, strict=True):
                self._check_sum(channel, total)

    def _check_sum(self, channel: int, total: float) -> None:
        """The header has the sum of the stored integers, modulo 2¹⁶. Writers that do not know it put 0."""
        header = self._header
        stored = total * header.adc_gain[channel] + header.baseline[channel] * self.channels[channel].rows
        known = header.checksum[channel] and not header.skew[channel] and abs(stored) < 1e12  # so not NaN
        if known and (round(stored) - header.checksum[channel]) % 2**16:
            self.note(f"{self.path} may be damaged: {shown(self.label(channel))} does not match its checksum")


def header_of(path: Path) -> Path | None:
    """The header beside a file that names it as a signal file, if there is one."""
    own, name = path.with_suffix(".hea"), os.fsencode(path.name)
    for header in chain([own], path.parent.glob("*.hea") if path.suffix != ".mat" else ()):
        lines = header.read_bytes().splitlines() if header.is_file() else []
        first_words = [line.split()[0] for line in lines if line.partition(b"#")[0].strip()]
        if name in first_words[1:]:  # the first line is the record's own
            return header
    return None
