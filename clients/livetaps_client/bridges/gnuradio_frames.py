"""What GNU Radio's ZeroMQ blocks send: raw items, after a header and tags if the block passes tags."""

import struct
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from livetaps.errors import Refused
from livetaps.samples import Array

TYPES = {"complex": np.dtype(np.complex64), "float": np.dtype(np.float32)}

_HEADER = struct.Struct("=3sQQ")  # the mark, the index of the first item, and the number of tags
_MARK = struct.pack("=HB", 0x5FF0, 1)
_MOST_TAGS = 1 << 24

# A tag is an offset and three values (key, value and source), each a byte for its type and then a body.
_OFFSET = 8
_SYMBOL, _PAIR, _VECTOR, _DICT, _UNIFORM, _TUPLE = 0x02, 0x07, 0x08, 0x09, 0x0A, 0x0C
_BODY_BYTES = {0x00: 0, 0x01: 0, 0x03: 4, 0x04: 8, 0x05: 16, 0x06: 0, 0x0B: 8, 0x0D: 8}
_ELEMENT_BYTES = (1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16)  # of uniform vectors, from u8 to c64

_ENOUGH_ALIKE = 8  # messages in a row whose gaps are in the same proportion: that is no loss


@dataclass(frozen=True)
class Frame:
    items: Array  # a row for each
    index: int | None = None  # of the first item, as the flowgraph counts
    tag_count: int = 0
    tags: bytes = b""

    def encode(self) -> bytes:
        header = b"" if self.index is None else _HEADER.pack(_MARK, self.index, self.tag_count)
        return b"".join((header, self.tags, self.items.tobytes()))


@dataclass(frozen=True)
class Format:
    """The settings of a sink block."""

    type: str
    vlen: int
    tagged: bool

    def __str__(self) -> str:
        return f"{self.type}, vector length {self.vlen}, {'with' if self.tagged else 'no'} tags"

    def decode(self, data: bytes) -> Frame:
        mark, index, tag_count = _HEADER.unpack_from(data) if len(data) >= _HEADER.size else (b"", 0, 0)
        has_header = mark == _MARK and tag_count < _MOST_TAGS
        if has_header and not self.tagged:
            raise Refused("the sink block has Pass Tags on; add --tags")
        if self.tagged and not has_header:
            raise Refused("the sink block has Pass Tags off; turn it on, or leave --tags out")
        if not self.tagged:
            return Frame(self._items(data, 0))
        start = _skip_tags(data, tag_count)
        return Frame(self._items(data, start), index, tag_count, data[_HEADER.size : start])

    def mismatch(self, evidence: str) -> Refused:
        return Refused(
            f"{evidence}, but an item of --type {self.type} and --vlen {self.vlen} has {self.item_bytes}; "
            "give the sink block's IO Type and Vector Length"
        )

    @property
    def item_bytes(self) -> int:
        return TYPES[self.type].itemsize * self.vlen

    def _items(self, data: bytes, start: int) -> Array:
        if (len(data) - start) % self.item_bytes:
            raise self.mismatch(f"a message holds {len(data) - start:,} bytes of items")
        return np.frombuffer(data, TYPES[self.type], offset=start).reshape(-1, self.vlen)


def _skip_tags(data: bytes, count: int) -> int:
    """Where the items start. Tags do not give their length, so every value in them must be walked."""
    at = _HEADER.size
    try:
        for _ in range(count):
            at, values = at + _OFFSET, 3
            while values:
                size, children = _measure(data, at)
                at, values = at + size, values - 1 + children
        if at <= len(data):
            return at
    except (LookupError, struct.error):
        pass
    raise Refused("a message's tags are not in GNU Radio's format; turn Pass Tags off and leave --tags out")


def _measure(data: bytes, at: int) -> tuple[int, int]:
    """The bytes of the value that starts here, and the number of values within it, which follow those."""
    kind = data[at]
    if kind == _SYMBOL:
        return 3 + struct.unpack_from(">H", data, at + 1)[0], 0
    if kind in (_PAIR, _DICT):
        return 1, 2
    if kind in (_VECTOR, _TUPLE):
        return 5, struct.unpack_from(">I", data, at + 1)[0]
    if kind == _UNIFORM:
        element, length, padding = struct.unpack_from(">BIB", data, at + 1)
        return 7 + padding + length * _ELEMENT_BYTES[element], 0
    return 1 + _BODY_BYTES[kind], 0


class Numbering:
    """Follows the indices of frames. They show what was dropped, and also the true size of an item."""

    def __init__(self, format: Format) -> None:
        self._format = format
        self._last: tuple[int, int] | None = None  # a frame's index and length
        self._sizes: list[Fraction] | None = []  # of an item, by each frame so far; None once one is right

    def jump(self, frame: Frame) -> int:
        """The items left out before this frame. It is negative if the flowgraph has begun again."""
        if frame.index is None:
            return 0
        last, self._last = self._last, (frame.index, len(frame.items))
        if last is None:
            return 0
        advance, length = frame.index - last[0], last[1]
        if advance == length:
            self._sizes = None
        elif self._sizes is not None and advance > 0:
            size = Fraction(length * self._format.item_bytes, advance)
            self._sizes = [*self._sizes, size] if size in self._sizes else [size]
            if advance < length or len(self._sizes) == _ENOUGH_ALIKE:
                raise self._format.mismatch(f"the flowgraph's indices show items of {float(size):g} bytes")
        return advance - length
