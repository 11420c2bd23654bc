"""The messages, their limits and their topics. All framing is here; docs/protocol.md is the reference."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any

import msgspec
import numpy as np
import zmq
from msgspec import Meta, Raw, Struct

from livetaps.errors import Refused, TooLarge, shown, unknown
from livetaps.samples import Array

PROTOCOL = 1
DEFAULT_ENDPOINT = "tcp://127.0.0.1:7460"
KINDS = ("errors", "weights", "stats", "events")
EVENTS = (
    *("opened", "reset", "deleted", "diverged", "skipped", "gap", "refused", "damaged", "repaired"),
    *("changed", "stalled", "alert", "cleared", "silent", "resumed", "reboot", "jumped", "late"),
)
NAMED_KINDS = ("overview", "envelope", "window")  # made only for a subscription that names them

MOST_MESSAGE = 64 << 20
MOST_PAST = 255 << 20  # of a stream on its way to another shard: nearly all that a socket takes
MOST_UNPACKED = 4 << 20  # of a field that is not `bin`, since lists grow many times over when unpacked
LIGHT_WORK = 4_000_000  # multiply-adds: about a millisecond, which the service spends without a thread
MOST_ID = 1024
MOST_NAME = 128
MOST_TOPIC = 16 + 4 * MOST_NAME
MOST_SUBSCRIPTIONS = 100_000
MOST_ALSO = 1024
MOST_BUNDLED = 1024
WORTH_BUNDLING = 1 << 14  # bytes, below which a frame of its own costs more than a copy

# A front leads what it relays with a frame that starts so, as no MessagePack does. The reply has it too.
RELAYED = b"\xc1"
FED = RELAYED + b"feed"  # leads a message that is to be taken as the feed's

_LIST = b"\xdc"  # MessagePack's, with a length of two bytes
_BITS = {"float": (16, 32, 64), "complex": (64, 128), "int": (8, 16, 32, 64), "uint": (8, 16, 32, 64)}
SAMPLE_TYPES = {f"{kind}{n}": np.dtype(f"{kind}{n}") for kind, bits in _BITS.items() for n in bits}

MOST_MOMENTS = 1024  # of the weights in one `history`

Index = Annotated[int, Meta(ge=0, le=2**62)]
Numbers = bytes | float | list[Any] | None
Token = Any  # text, a number or bin, which one union cannot hold
NO_ID = Raw()


class Request(
    Struct,
    tag_field="op",
    tag=str.lower,
    forbid_unknown_fields=True,
    omit_defaults=True,
    kw_only=True,
    gc=False,
):
    id: Raw = NO_ID


class Info(Request):
    subscribed: str | None = None


class List(Request):
    recent: Index = 0


class ForStream(Request, kw_only=True):
    stream: str
    epoch: str | None = None


class Open(ForStream):
    spec: dict[str, Any] | None = None
    saved: bytes | None = None
    replace: bool = False
    settings: dict[str, Any] | None = None


class Push(ForStream):
    x: Numbers = None
    d: Numbers = None
    at: Index | None = None
    dtype: str | None = None
    spec: dict[str, Any] | None = None
    results: bool = True
    writer: int = 0
    follows: bool = False
    t: Numbers = None
    sure: bool = False
    boot: Token = None
    input: str | int | None = None
    also: list[str] | None = None
    serial: Index = 0  # a front's number for a message of the feed, journalled with its samples


class Learn(ForStream):
    d: Numbers = None
    at: Index | list[Index] | None = None
    t: float | None = None
    dtype: str | None = None


class Get(ForStream):
    member_stats: bool = False
    recent: Index = 0


class Set(ForStream):
    mu: Any = None
    frozen: bool | None = None
    weights: Numbers = None
    shape: list[Index] | None = None
    offset: Numbers = None
    reset: bool = False
    members: list[Index] | None = None
    settings: dict[str, Any] | None = None
    at: Index | None = None


class Flush(ForStream):
    drain: bool = False


class Delete(ForStream):
    pass


class Forecast(ForStream):
    steps: int = 1


class Save(ForStream):
    pass


class History(ForStream):
    at: Index | None = None
    samples: Index | None = None
    since: float | None = None
    until: float | None = None
    moments: Annotated[int, Meta(ge=1, le=MOST_MOMENTS)] | None = None


class Clone(ForStream, kw_only=True):
    to: str
    at: Index | None = None


class Repair(ForStream):
    pass


class Figures(Request):
    brief: bool = False


class Extract(ForStream):
    """The first half of a clone from one shard to another."""

    at: Index | None = None


class Implant(ForStream, kw_only=True):
    past: bytes


AnyRequest = (
    Info
    | List
    | Open
    | Push
    | Get
    | Set
    | Flush
    | Delete
    | Forecast
    | Save
    | History
    | Clone
    | Repair
    | Learn
    | Figures
    | Extract
    | Implant
)
OPS: dict[str, type[Request]] = {kind.__name__.lower(): kind for kind in AnyRequest.__args__}


# What can be learned from any map without unpacking its values.
_KEYS = dict.fromkeys(["op", *(key for kind in OPS.values() for key in kind.__struct_fields__)])
_Outline: Any = msgspec.defstruct("_Outline", [(key, Raw, NO_ID) for key in _KEYS])


class Unreadable(Request):
    """Stands for a frame that is no request, so that its refusal takes its turn among the replies."""

    error: Any = None
    stream: str | None = None


class Bundle(Request):
    """Stands for a frame that is a list of requests, which are yet to be read."""

    parts: list[Raw] = []


class _AnyMap(Struct, gc=False):
    pass


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder().decode
_request = msgspec.msgpack.Decoder(
    AnyRequest | Annotated[list[Raw], Meta(min_length=1, max_length=MOST_BUNDLED)]
).decode
_only_maps = msgspec.msgpack.Decoder(list[_AnyMap]).decode
_parts = msgspec.msgpack.Decoder(list[Raw]).decode
_outline = msgspec.msgpack.Decoder(_Outline).decode
_MALFORMED = (ValueError, RecursionError, msgspec.MsgspecError)


def encoder(convert: Callable[[Any], Any]) -> Callable[[Any], bytes]:
    """An `encode` that hands values of other types to `convert`."""
    return msgspec.msgpack.Encoder(enc_hook=convert).encode


def read_request(frame: bytes | Raw, length: int) -> Request:
    try:
        if length > MOST_UNPACKED:
            _check_sizes(frame)
        request: Request | list[Raw] = _request(frame)
        if isinstance(request, list):
            _only_maps(frame)
            return Bundle(parts=request)
        if len(request.id) > MOST_ID:
            raise TooLarge(f"id takes {len(request.id):,} bytes; the limit is {MOST_ID:,}")
    except _MALFORMED as error:
        return _explain(frame, error)
    return request


def bundle(frames: Sequence[bytes]) -> bytes:
    """Requests or replies as one frame."""
    return b"".join([_LIST + len(frames).to_bytes(2), *frames])


def unbundled(frame: bytes) -> list[Any]:
    """The replies in a frame, each as a buffer."""
    if frame.startswith(_LIST):
        with suppress(*_MALFORMED):
            return _parts(frame)
    return [frame]


def _check_sizes(frame: bytes | Raw) -> None:
    if len(frame) > MOST_MESSAGE and _text(_outline(frame).op) != "implant":
        raise TooLarge(
            f"the message has {len(frame):,} bytes; the limit is {MOST_MESSAGE:,}: cut it into several"
        )
    for name, raw in msgspec.structs.asdict(_outline(frame)).items():
        if len(raw) > MOST_UNPACKED and memoryview(raw)[0] != 0xC6:
            raise TooLarge(
                f"{name} takes {len(raw):,} bytes; the limit is {MOST_UNPACKED:,} unless it is bin"
            )


def _explain(frame: bytes | Raw, error: Exception) -> Unreadable:
    try:
        outline = _outline(frame)
    except _MALFORMED:
        refusal = Refused(
            "a request must be one frame that holds one MessagePack map, with text keys and an op; "
            f"a bundle is a list of 1 to {MOST_BUNDLED:,} of them, in at most {MOST_UNPACKED:,} bytes"
        )
        return Unreadable(error=error if isinstance(error, Refused) else refusal)
    op, stream = _text(outline.op), _text(outline.stream)
    if isinstance(error, Refused):
        refusal = error
    elif op not in OPS:
        refusal = (
            unknown("op", op, OPS)
            if outline.op
            else Refused(f"a request needs an op: one of {', '.join(OPS)}")
        )
    elif isinstance(error, RecursionError):  # from Python 3.14, skipping a value goes deeper than reading it
        refusal = Refused("a request must be one MessagePack map whose values are only a few levels deep")
    elif stray := re.fullmatch(r"Object contains unknown field `(.*)`", str(error), re.DOTALL):
        refusal = unknown(f"key for {op}:", stray[1], OPS[op].__struct_fields__)
    else:
        cause = re.sub(r"(.*) - at `\$\.(.*)`", r"\2: \1", re.sub(r"\bbytes\b", "bin", str(error)[:300]))
        refusal = Refused(f"bad {op}: {cause.replace('Object missing required field', 'it needs')}")
    return Unreadable(id=outline.id if len(outline.id) <= MOST_ID else NO_ID, error=refusal, stream=stream)


def _text(raw: Raw) -> str | None:
    try:
        return msgspec.msgpack.decode(raw, type=str)
    except _MALFORMED:
        return None


def refusal(error: Refused) -> dict[str, Any]:
    return {"ok": False, "code": error.code, "error": str(error)} | error.details


def error_from(reply: dict[str, Any]) -> Refused:
    kind = {vars(kind).get("code"): kind for kind in Refused.__subclasses__()}.get(reply["code"], Refused)
    return kind(reply["error"], **{k: v for k, v in reply.items() if k not in ("ok", "id", "code", "error")})


def check_name(name: object) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= MOST_NAME and name.isprintable() and "/" not in name):
        raise Refused(
            f"a stream's name must be 1 to {MOST_NAME} printable characters without /, not {shown(name)}"
        )
    return name


def streams_of(push: Push) -> list[str]:
    """Its own, and then those of `also`, each once."""
    names = list(dict.fromkeys([push.stream, *(push.also or ())]))
    if len(names) > MOST_ALSO + 1:
        raise TooLarge(f"also names {len(names) - 1:,} streams; the limit is {MOST_ALSO:,}")
    return names


def topic(kind: str, stream: str | None = None) -> bytes:
    """Without a stream, the prefix that all streams share."""
    return (f"{kind}/" if stream is None else f"{kind}/{stream}/").encode()


def keep_alive(socket: zmq.Socket[bytes]) -> None:
    """Notice a peer that has vanished. ZeroMQ's own heartbeats would cut off one that is merely behind."""
    socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, 10
    socket.tcp_keepalive_intvl, socket.tcp_keepalive_cnt = 5, 4


def pack_array(name: str, array: Array) -> dict[str, Any]:
    return {name: array.tobytes(), "dtype": array.dtype.name, "shape": array.shape}


def unpack_array(fields: dict[str, Any], name: str) -> Array:
    return np.frombuffer(fields[name], fields["dtype"]).reshape(fields["shape"]).copy()


def plain(array: Any) -> Any:
    """Numbers and lists; a complex number is a pair."""
    array = np.asarray(array)
    return (np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array).tolist()
