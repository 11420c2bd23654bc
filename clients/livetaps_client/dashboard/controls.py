"""What the page can do to a stream."""

import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from livetaps.errors import Refused, unknown
from livetaps.spec.schedules import SCHEDULES, Step
from livetaps_client.client import Client
from livetaps_client.recordings.weights import WRITERS, Weights
from livetaps_client.terminal.specs import setting


def schedule_examples(mu: Any) -> dict[str, str]:
    """Each schedule as it is typed, starting from this filter's step, for the user to edit."""
    if isinstance(mu, dict):
        mu = mu["points"][0][1] if "points" in mu else mu["start"]
    start = float(mu or 0.1)
    usual = {"start": start, "end": start / 10, "scale": 10_000, "points": [[0, start], [10_000, start / 10]]}
    examples = {
        name: setting({"schedule": name} | {key: usual[key] for key in keys if key in usual})
        for name, keys in SCHEDULES.items()
    }
    return examples | {"constant": setting(start)}


class Change(msgspec.Struct, forbid_unknown_fields=True):
    mu: str | None = None  # as on the command line
    frozen: bool | None = None
    reset: bool = False

    def apply(self, client: Client, name: str) -> None:
        if (self.mu is not None) + (self.frozen is not None) + self.reset != 1:
            raise Refused("a change is exactly one of mu, frozen and reset")
        stream = client.stream(name)
        if self.mu is not None:
            stream.set(mu=Step().check("mu", Step().parse(self.mu.strip())))
        elif self.frozen is not None:
            stream.set(frozen=self.frozen)
        else:
            stream.reset()


@dataclass(frozen=True)
class Download:
    name: str
    content: bytes
    notes: list[str]  # on what the format cannot hold


def download(client: Client, name: str, suffix: str) -> Download:
    if suffix not in WRITERS:
        raise unknown("format", suffix, WRITERS)
    # Letters of any script stay. Fifty of them fit every file system's limit, at four bytes each.
    stem = re.sub(r"[^\w-]+", "_", name).strip("_-")[:50] or "stream"
    with TemporaryDirectory() as folder:
        path = Path(folder, f"{stem}-weights{suffix}")
        notes = Weights.of(client.stream(name)).write(path)
        return Download(path.name, path.read_bytes(), [note.replace(str(path), path.name) for note in notes])
