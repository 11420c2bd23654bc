"""A stream of bytes as pieces of UTF-8 that each hold whole rows, at far less cost than parsing them."""

import codecs
import io
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from livetaps.errors import Refused, shown

_LONGEST_LINE = 1 << 24
_LONGEST_QUOTATION = 1 << 16


def whole_rows(path: Path, source: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """Lines end in LF or CR LF. Only the last piece can lack its line end."""
    rest, mark = b"", codecs.BOM_UTF8
    for data in _in_utf8(source, encoding):
        data = _without_lone_returns(rest + data)
        if end := last_row_end(data, len(data)):
            yield data[:end].removeprefix(mark)
            mark = b""
        if len(rest := data[end:]) > _LONGEST_LINE:
            raise Refused(f"{path} has a line of over 16 MB; each sample needs a line of its own")
    if rest:
        yield rest.removeprefix(mark) + b"\n" * rest.endswith(b"\r")


def below(pieces: Iterable[bytes], lines: int) -> Iterator[bytes]:
    """Without that many lines at the top."""
    for piece in pieces:
        *above, rest = piece.split(b"\n", lines) if lines else [piece]
        lines -= len(above)
        if rest and not lines:
            yield rest


def _in_utf8(source: Iterable[bytes], encoding: str) -> Iterable[bytes]:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise Refused(f"--encoding takes a name such as cp1252 or utf-16, not {shown(encoding)}") from None
    return source if encoding == "utf-8" else map(str.encode, codecs.iterdecode(source, encoding))


def _without_lone_returns(data: bytes) -> bytes:
    """One at the very end stays, as its line feed may be yet to come."""
    if b"\r" not in data:
        return data
    codes = np.frombuffer(data, np.uint8)
    lone = codes[:-1] == ord("\r")
    lone &= codes[1:] != ord("\n")
    return np.where(lone, ord("\n"), codes[:-1]).tobytes() + data[-1:] if lone.any() else data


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
