"""A stream of bytes as pieces of UTF-8 that each hold whole rows, at far less cost than parsing them."""

import codecs
import io
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from livetaps.errors import Refused

_LONGEST_LINE = 1 << 24
_LONGEST_QUOTATION = 1 << 16


def whole_rows(path: Path, source: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """Lines end in LF. Only the last piece can lack its line end."""
    rest = b""
    for text in _decoded(source, encoding):
        data = rest + text.encode()
        if end := last_row_end(data, len(data)):
            yield data[:end]
        if len(rest := data[end:]) > _LONGEST_LINE:
            raise Refused(f"{path} has a line of over 16 MB; each sample needs a line of its own")
    if rest:
        yield rest


def _decoded(source: Iterable[bytes], encoding: str) -> Iterator[str]:
    """As `open` decodes, but with no wait for more than has arrived."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    yield from map(decoder.decode, source)
    yield decoder.decode(b"", final=True)


def below(pieces: Iterable[bytes], lines: int) -> Iterator[bytes]:
    """Without that many lines at the top."""
    for piece in pieces:
        *above, rest = piece.split(b"\n", lines) if lines else [piece]
        lines -= len(above)
        if rest and not lines:
            yield rest


def count(data: bytes, character: str) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))


def last_row_end(data: bytes, stop: int) -> int:
    """Where the last whole row before `stop` ends, which is not within quotation marks."""
    end = data.rfind(b"\n", 0, stop) + 1
    quote = data.rfind(b'"', max(end - _LONGEST_QUOTATION, 0), end)
    if quote >= 0 and count(data[:end], '"') % 2:
        return data.rfind(b"\n", 0, quote) + 1
    return end


def single_spaced(data: bytes) -> bytes:
    """Aligned columns, with one space between them and none before the first."""
    codes = np.frombuffer(data.replace(b"\t", b" "), np.uint8)
    keep = codes != ord(" ")
    keep[1:] |= codes[:-1] > ord(" ")
    return bytes(codes[keep].data)
