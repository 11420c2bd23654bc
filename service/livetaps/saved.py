"""The format of a saved filter: a MessagePack map of plain data, with a checksum."""

import zlib
from typing import Any

from msgspec import DecodeError, msgpack

from livetaps.errors import Refused

VERSION = 1
_MARK = "livetaps filter"
_OPENING = b"\x94" + msgpack.encode(_MARK)  # of a list of four


def pack(contents: dict[str, Any]) -> bytes:
    body = msgpack.encode(contents)
    return msgpack.encode([_MARK, VERSION, zlib.crc32(body), body])


def unpack(data: bytes) -> dict[str, Any]:
    if not data.startswith(_OPENING):
        raise Refused("it is not a saved livetaps filter")
    try:
        _, version, checksum, body = msgpack.decode(data)
        newer, whole = version > VERSION, version == VERSION and zlib.crc32(body) == checksum
        contents: dict[str, Any] = msgpack.decode(body) if whole else {}
    except (DecodeError, ValueError, TypeError, RecursionError):
        raise Refused("it is cut short or damaged") from None
    if newer:
        raise Refused(f"it has format {version}, and this livetaps reads up to {VERSION}: upgrade livetaps")
    if not whole:
        raise Refused("it is damaged: its checksum does not match")
    return contents
