"""The bytes of a journal's file, and how a torn tail is told from damage. See docs/storage.md."""

import os
import struct
from collections.abc import Iterator
from io import FileIO
from typing import NamedTuple, cast

from xxhash import xxh3_64_intdigest as checksum

LABEL, FILTER, SAMPLES, INPUTS, CHANGE = range(1, 6)  # INPUTS are samples that came without d
STAMPED, NUMBERING = 16, 17  # samples of either kind with their times; a sender's new boot or leap
ARRIVALS = 24  # sources' samples that are yet to be joined
TAILS = 32  # in the shared log alone
SERIAL = 128  # added to a kind: the payload ends with the `serial` of the last push that had one

_MARK = struct.Struct("<8sQQ")  # a signature; then a length that is known to be on disk, and the count there
_HEAD = struct.Struct("<IIBQI")  # the payload's size, its complement, the kind, at, samples
_SUM = struct.Struct("<Q")
_SIZE = struct.Struct("<I")
_SERIAL = struct.Struct("<Q")
_SIGNATURE = b"livetaps"
_ONES = 0xFFFFFFFF
_SECTOR = 512
_LONG = 1 << 15  # bytes of a payload that are worth some trouble to copy only once
START = _MARK.size + _SUM.size  # of the first record
OVERHEAD = _HEAD.size + _SUM.size


class Damage(Exception):
    """Bytes that no crash explains."""

    def __init__(self, offset: int, cause: str) -> None:
        super().__init__(f"{cause} at byte {offset:,}")
        self.offset = offset


class Record(NamedTuple):
    kind: int
    at: int
    samples: int
    payload: memoryview
    end: int  # in the file
    serial: int = 0


def mark(length: int, count: int) -> bytes:
    """A file's first bytes. They are rewritten in place, which a disk does whole or not at all."""
    fields = _MARK.pack(_SIGNATURE, length, count)
    return fields + _SUM.pack(checksum(fields))


def steady_mark(file: FileIO) -> bytes:
    """A file's first bytes. The store may be rewriting them, and a read can then see some of each version."""
    seen = file.read(START)
    while (again := os.pread(file.fileno(), len(seen), 0)) != seen:
        seen = again
    return seen


def read_mark(data: bytes) -> tuple[int, int]:
    if len(data) >= START:
        _, length, count = _MARK.unpack_from(data)
        if data[:START] == mark(length, count):
            return length, count
    raise Damage(0, "the file's header is cut short or does not match its checksum")


def record(kind: int, at: int, samples: int, first: bytes, second: bytes = b"") -> bytes:
    size = len(first) + len(second)
    head = _HEAD.pack(size, size ^ _ONES, kind, at, samples)
    if size < _LONG:
        body = b"".join((head, first, second))
        return body + _SUM.pack(checksum(body))
    whole = bytearray().join((head, first, second, bytes(_SUM.size)))
    _SUM.pack_into(whole, _HEAD.size + size, checksum(memoryview(whole)[: -_SUM.size]))
    return cast(bytes, whole)


def stamped(stamp: bytes, x: bytes) -> bytes:
    """The first part of a STAMPED record."""
    return b"".join((_SIZE.pack(len(stamp)), stamp, x))


def with_serial(d: bytes, serial: int) -> bytes:
    """The second part of a record whose kind has SERIAL."""
    return d + _SERIAL.pack(serial)


def unstamped(payload: memoryview) -> tuple[memoryview, memoryview]:
    """The stamp, and the samples."""
    end = _SIZE.size + _SIZE.unpack_from(payload)[0]
    return payload[_SIZE.size : end], payload[end:]


def read_records(data: bytes, base: int, durable: int) -> Iterator[Record]:
    """The records in `data`, which is the file from offset `base` on. A torn tail ends them."""
    view, place = memoryview(data), 0
    while place < len(data):
        size = size_at(data, place)
        if size is None or not _whole(view, place, size):
            if base + place < durable or not _torn(data, base, place, size):
                cut = size is not None and place + size > len(data)
                raise Damage(
                    base + place, "a record is cut short" if cut else "a record does not match its checksum"
                )
            return
        _, _, kind, at, samples = _HEAD.unpack_from(data, place)
        payload, serial = view[place + _HEAD.size : place + size - _SUM.size], 0
        if kind & SERIAL:
            payload, (serial,) = payload[: -_SERIAL.size], _SERIAL.unpack(payload[-_SERIAL.size :])
        yield Record(kind & ~SERIAL, at, samples, payload, base + place + size, serial)
        place += size
    if base + place < durable:
        raise Damage(base + place, f"the file had {durable:,} bytes on disk, but ends")


def size_at(data: bytes, place: int) -> int | None:
    """Of the whole record, if its head makes sense."""
    if place + _HEAD.size > len(data):
        return None
    size, complement, *_ = _HEAD.unpack_from(data, place)
    return size + OVERHEAD if size ^ complement == _ONES else None


def _whole(view: memoryview, place: int, size: int) -> bool:
    end = place + size - _SUM.size
    return place + size <= len(view) and checksum(view[place:end]) == _SUM.unpack_from(view, end)[0]


def _torn(data: bytes, base: int, place: int, size: int | None) -> bool:
    """Whether a crash explains a bad record: it leaves a file short, or with sectors never written."""
    end = place + (size or _HEAD.size)
    if end > len(data):
        return True
    edges = [place, *range(place + _SECTOR - (base + place) % _SECTOR, end, _SECTOR)]
    for start in edges:
        piece = data[start : start + _SECTOR - (base + start) % _SECTOR]
        if not piece.strip(b"\0"):
            return True
    return size is None and not _is_record_but_for_its_size(data, place)


def _is_record_but_for_its_size(data: bytes, place: int) -> bool:
    """The size is written twice, so a record with one of them damaged can still be recognised."""
    size, complement, *rest = _HEAD.unpack_from(data, place)
    for guess in (size, complement ^ _ONES):
        mended = _HEAD.pack(guess, guess ^ _ONES, *rest) + data[place + _HEAD.size : place + guess + OVERHEAD]
        if _whole(memoryview(mended), 0, guess + OVERHEAD):
            return True
    return False
