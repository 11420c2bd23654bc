"""SigMF recordings. The library finds and checks the samples; its own reading would round them to float32."""

import io
import math
import warnings
from pathlib import Path
from typing import IO, Any

from livetaps.errors import Refused, shown
from livetaps.extras import require
from livetaps_client.recordings.channels import damage_named
from livetaps_client.recordings.raw import Interleaved
from livetaps_client.recordings.recording import Hints, Samples


class SigmfRecording(Interleaved):
    """Integers are scaled to ±1, as the library scales them."""

    def __init__(self, path: Path, hints: Hints) -> None:
        super().__init__(path, hints)
        if path.suffix in (".sigmf-meta", ".sigmf-data"):
            self.files = [path.with_suffix(".sigmf-meta")]
            if not self.files[0].is_file():
                raise Refused(f"{path} needs {self.files[0].name} beside it; or state its type with --raw")
        library = require("sigmf.sigmffile", "sigmf")
        with damage_named(path, "SigMF"), warnings.catch_warnings(action="ignore"):
            self._meta = meta = library.fromfile(path, skip_checksum=True)
            if meta.data_file is None and meta.data_buffer is None:
                raise Refused(f"{path} needs {path.with_suffix('.sigmf-data').name} beside it")
            if meta.get_global_field("core:sha512"):
                library.fromfile(path)
            self.files += [Path(meta.data_file)] if meta.data_file else []
            rate = meta.get_global_field("core:sample_rate")
            if rate is not None and not 0 < rate < math.inf:
                raise Refused(f"{path} is damaged: its sample rate is {shown(rate)}")
            kind = meta.get_global_field("core:datatype")
            self._lay_out(kind, meta.num_channels, _spans(meta, self.files[-1]), rate and float(rate))
            ends = [a["core:sample_start"] + a.get("core:sample_count", 0) for a in meta.get_annotations()]
            if (end := max(ends, default=0) - meta.get_global_field("core:offset", 0)) > (self.rows or 0):
                self.note(f"{path} seems truncated: its annotations run on to sample {end:,}")

    def _open(self) -> IO[bytes]:
        if self._meta.data_file is None:  # a compressed archive, which the library unpacks in memory
            return io.BytesIO(self._meta.data_buffer.getvalue())
        return self.files[-1].open("rb")

    def _scaled(self, numbers: Samples) -> Samples:
        if numbers.dtype.kind == "f":
            return numbers
        half = 2.0 ** (8 * numbers.dtype.itemsize - 1)
        return numbers / half - 1 if numbers.dtype.kind == "u" else numbers / half


def _spans(meta: Any, file: Path) -> list[range]:
    """A dataset in another program's format may have a header before each capture, and a trailer."""
    frame_bytes = meta.get_sample_size() * meta.num_channels
    captures = meta.get_captures()
    if meta.data_size_bytes is None:
        start = captures[0].get("core:header_bytes", 0) if captures else 0
        end = file.stat().st_size - meta.get_global_field("core:trailing_bytes", 0)
    else:
        start, end = meta.data_offset, meta.data_offset + meta.data_size_bytes
    spans, first = [], meta.get_global_field("core:offset", 0)
    for capture in captures[1:]:
        if header := capture.get("core:header_bytes"):
            stop = min(end, start + (capture["core:sample_start"] - first) * frame_bytes)
            spans.append(range(start, stop))
            start, first = stop + header, capture["core:sample_start"]
    return [*spans, range(start, end)]
