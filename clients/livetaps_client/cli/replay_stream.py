"""The stream that a replay goes through, or that takes its trained filter."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from livetaps.errors import Conflict, Refused, UnknownStream, shown
from livetaps.spec import Spec
from livetaps.wire import check_name
from livetaps_client.cli.bookmarks import BookmarkFile, digest, files_digest
from livetaps_client.cli.resuming import Resumption
from livetaps_client.client import Client, Stream
from livetaps_client.recordings import Signals
from livetaps_client.recordings.playback import Target
from livetaps_client.recordings.signals import Blocks

_ELSEWHERE = "(add --replace, or choose another --stream)"


@dataclass(frozen=True)
class Place:
    """Where in a service the filter lives."""

    client: Client
    name: str
    replace: bool

    def open(self, spec: Spec, load: Path | None) -> Stream:
        client, name, replace = self.client, self.name, self.replace
        try:
            return (
                client.load(name, load, replace=replace)
                if load
                else client.open(name, replace=replace, **spec)
            )
        except Conflict as conflict:
            raise Refused(f"{conflict} {_ELSEWHERE}") from None

    def resume(
        self,
        spec: Spec,
        load: Path | None,
        changes: dict[str, Any],
        signals: Signals,
        blocks: Callable[[], Blocks],
        *,
        passes: float,
        again: bool,
    ) -> tuple[Stream, Resumption]:
        """A command is the same as before if it sends the same columns to the same filter as often."""
        paths = [] if signals.live else [path.resolve() for path in signals.files]
        columns = signals.x_columns, signals.d_columns
        command = digest([paths, columns, passes, spec, load and load.read_bytes(), changes])
        files = digest([files_digest(paths), signals.d_file.hints])

        def resumption(stream: Stream) -> Resumption:
            return Resumption(stream, BookmarkFile(stream.get()["epoch"], command), files)

        # This comes before opening, which with --replace would put a loaded filter back to its start.
        if not signals.live and (stream := self._existing(spec)):
            found = resumption(stream)
            found.find(blocks, again, may_be_unmarked=not (again or load or changes) and stream.spec == spec)
            if found.played:
                return stream, found
        stream = self.open(spec, load)
        return stream, resumption(stream)

    def _existing(self, spec: Spec) -> Stream | None:
        """The stream, if it has that spec but for what `set` can change."""
        try:
            stream = self.client.stream(self.name)
        except UnknownStream:
            return None
        return stream if stream.spec | {"mu": None} == spec | {"mu": None} else None

    def check_vacant(self) -> None:
        """Before training, whose result would otherwise have nowhere to go."""
        check_name(self.name)
        if any(row["stream"] == self.name for row in self.client.list()) and not self.replace:
            raise Refused(f"the stream {shown(self.name)} exists already {_ELSEWHERE}")

    def receive(self, trained: Target) -> None:
        with TemporaryDirectory() as folder:
            trained.save(path := Path(folder, "trained.taps"))
            self.open(trained.spec, path)
