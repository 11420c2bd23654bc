"""The `[webhook]` table of a config file. Its URL and headers are secrets, so no refusal quotes them."""

import re
from base64 import b64encode
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from livetaps import wire
from livetaps.errors import Refused, unknown
from livetaps.spec.kinds import Choice, Several

DEFAULT_EVENTS = ("changed", "stalled", "alert", "cleared", "silent", "resumed", "diverged", "damaged")
_KEYS = ("url", "events", "headers")
_FRAMING = ("content-length", "transfer-encoding")


@dataclass(frozen=True, repr=False)
class Receiver:
    secure: bool
    host: str
    port: int
    target: str  # the path and the query
    headers: dict[str, str]  # with their names in lower case
    events: tuple[str, ...]


def read_receiver(table: Any) -> Receiver:
    """A URL alone stands for a table of just that."""
    table = {"url": table} if isinstance(table, str) else table
    if not isinstance(table, dict):
        raise Refused("write the webhook as one table, [webhook], that holds its url")
    for key in table:
        if key not in _KEYS:
            raise unknown("key for the webhook:", key, _KEYS)
    events = Several(Choice(wire.EVENTS), 100).check("webhook.events", table.get("events", DEFAULT_EVENTS))
    if not events:
        raise Refused("webhook.events is empty; name some, or leave it out for those that mean trouble")
    try:
        if not isinstance(text := table.get("url"), str) or not re.fullmatch(r"[!-~]+", text):
            raise ValueError
        url = urlsplit(text)
        port = {"http": 80, "https": 443}[url.scheme] if url.port is None else url.port
        if url.scheme not in ("http", "https") or not url.hostname or not url.hostname.encode("idna"):
            raise ValueError
    except (ValueError, KeyError):
        raise Refused(
            "webhook.url must be like https://HOST/PATH or http://HOST:PORT/PATH, "
            "with spaces and whatever is not ASCII percent-encoded"
        ) from None
    headers = _headers(table.get("headers", {}))
    if url.username is not None:
        login = unquote_to_bytes(f"{url.username}:{url.password or ''}")
        headers.setdefault("authorization", f"Basic {b64encode(login).decode()}")
    target = (url.path or "/") + (f"?{url.query}" if url.query else "")
    return Receiver(url.scheme == "https", url.hostname, port, target, headers, tuple(events))


def _headers(table: Any) -> dict[str, str]:
    if not isinstance(table, dict) or not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in table):
        raise Refused('webhook.headers must be a table of names and text: { Authorization = "Bearer ..." }')
    for name, value in table.items():
        if not isinstance(value, str) or not re.fullmatch(r"[ -~]*", value):
            raise Refused(f"webhook.headers.{name} must be one line of ASCII text")
        if name.lower() in _FRAMING:
            raise Refused(f"webhook.headers.{name} cannot be set, since it depends on each post")
    return {name.lower(): value for name, value in table.items()}
