"""Keeps a stream in the service equal to the filter that the sound goes through.

The stream starts from a copy of that filter and gets the same samples, so it gives the same e. When it does
not, someone has changed it there, and the sound takes the stream's filter: one rule for every kind of change.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from livetaps import Filter
from livetaps.errors import Conflict, Refused, Storage, UnknownStream, shown
from livetaps.samples import Array
from livetaps.spec import Spec
from livetaps_client import Client, NoAnswer, Stream
from livetaps_client.bridges.audio import BACKLOG_SECONDS, Block, Canceller

PERIOD = 0.1  # seconds between pushes
RETRY = 1.0
MOST_MISSING = 1 << 24  # samples that stand for one outage, since each takes room in the journal
_FILL = 1 << 16  # of them in one push
_PUSH_SECONDS = 1.0
_ROUNDING = 1e-4  # of d's peak: a greater difference in e is a change
_IN_USE = 1.0  # seconds: a stream that has had samples as lately as this is another program's


class Mirror:
    def __init__(
        self,
        canceller: Canceller,
        connect: Callable[[], Client],
        name: str,
        tell: Callable[[str], None],
        replace: bool = False,
        seconds: float = BACKLOG_SECONDS,
    ) -> None:
        self._canceller, self._connect, self._name, self._tell = canceller, connect, name, tell
        self._replace = replace
        self._client = connect()
        self._backlog = canceller.backlog(seconds)
        self._batch: list[Block] = []  # until it is answered, so that a second try is an exact repeat
        self._stream: Stream | None = None  # while it is in step with the sound
        self._epoch: str | None = None  # of the stream that has been ours
        self._origin = 0  # the stream's index for the sound's sample 0
        self._next = 0  # of the sound's samples
        self._offers = 0
        self._problem: str | None = None
        self.mirrored = 0
        canceller.wants_saved = True

    @contextmanager
    def running(self) -> Iterator[None]:
        """In a thread, which ends with one last try to deliver what waits."""
        stopped = threading.Event()

        def run() -> None:
            while not stopped.wait(RETRY if self._problem else PERIOD):
                self.catch_up()
            self.catch_up()
            self.close()

        thread = threading.Thread(target=run, name="livetaps mirror", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def catch_up(self) -> None:
        """Deliver what waits, as far as the service allows."""
        try:
            while self._batch or self._gather():
                self._push()
        except (NoAnswer, Storage) as error:
            self._report(str(error))
        except (Refused, OSError) as error:
            self._report(str(error))
            self.close()
            self._client, self._stream = self._connect(), None
            if isinstance(error, Conflict):
                self._epoch = None
            if self._batch and not self._batch[0].saved:
                self._batch = []
        if not self._stream and len(self._backlog) == self._backlog.maxlen:
            self._batch = []  # what follows it is gone, so it would only be the start of a gap

    def close(self) -> None:
        with suppress(Refused, NoAnswer):
            self._client.close()

    def _gather(self) -> bool:
        """A batch of consecutive blocks that either follows on, or starts with a saved filter."""
        batch, canceller = self._batch, self._canceller
        while self._backlog and len(batch) < canceller.blocks_in(_PUSH_SECONDS):
            block = self._backlog.popleft()
            if block.at != self._next + len(batch) * canceller.frames:
                batch.clear()
                self._stream = None
            if batch or self._stream or block.saved:
                self._next = batch[0].at if batch else block.at
                batch.append(block)
        if not (batch or self._stream):
            canceller.wants_saved = True
        return bool(batch)

    def _push(self) -> None:
        batch = self._batch
        stream = self._stream = self._stream or self._start_from(batch[0])
        x, d = (self._rows(values) for values in ([block.x for block in batch], [block.d for block in batch]))
        _, e = stream.process(x, d)
        if self._problem:
            self._tell(f"the monitors show the sound again, as stream {shown(self._name)}")
        self._problem = None
        self.mirrored += len(d)
        self._next += len(d)
        self._batch = []
        # Blocks from before the last offer cannot agree, and an offer from far behind would come too late.
        caught_up = len(self._backlog) < self._canceller.blocks_in(_PUSH_SECONDS)
        if caught_up and batch[0].offers == self._offers:
            heard = self._rows([block.e for block in batch])
            rounding = _ROUNDING * np.abs(d).max(where=np.isfinite(d), initial=1e-6)
            if not np.allclose(e, heard, rtol=0, atol=rounding, equal_nan=True):
                self._offer(stream)

    def _rows(self, flat: list[Array]) -> Array:
        rows = np.concatenate(flat).reshape(len(flat) * self._canceller.frames, -1)
        return rows[:, 0] if rows.shape[1] == 1 else rows

    def _start_from(self, block: Block) -> Stream:
        """Give the stream the sound's filter, after missing samples for any that it has not seen."""
        try:
            stream = self._client.stream(self._name)
        except UnknownStream:
            pass
        else:
            found = stream.get()
            if found["epoch"] != self._epoch:
                self._require_unused()
            if not (self._replace and self._epoch is None):
                self._require_same(found["spec"])
            if found["epoch"] == self._epoch:
                self._fill(stream, self._origin + block.at - found["count"])
        with _scratch_file() as path:
            path.write_bytes(block.saved or b"")
            stream = self._client.load(self._name, path, replace=True)
        found = stream.get()
        self._epoch, self._origin = found["epoch"], found["count"] - block.at
        return stream

    def _fill(self, stream: Stream, lost: int) -> None:
        if lost > 0:
            self._tell(f"{lost:,} samples never reached the service, and are missing in its history")
            columns = (self._canceller.spec[key] for key in ("inputs", "outputs"))
            gaps = [np.full((_FILL, width) if width > 1 else _FILL, np.nan) for width in columns]
            for left in range(min(lost, MOST_MISSING), 0, -_FILL):
                stream.process(*(gap[:left] for gap in gaps))

    def _offer(self, stream: Stream) -> None:
        with _scratch_file() as path:
            stream.save(path)
            taps = Filter.load(path)
        self._require_same(taps.spec)
        reached = self._next
        if taps.count != self._origin + reached:
            raise Conflict(f"another program is feeding stream {shown(self._name)}")
        taps.on_event = lambda *_: None
        for block in self._backlog.copy():  # one step for the interpreter, so the callback cannot intrude
            if block.at != reached:
                return
            taps.process_flat(block.x, block.d)
            reached += self._canceller.frames
        self._offers += 1
        self._canceller.offered.append((reached, taps))

    def _require_same(self, spec: Spec) -> None:
        if spec | {"mu": None} != self._canceller.spec | {"mu": None}:
            raise Refused(
                f"stream {shown(self._name)} has another spec; start with --replace, or another --stream"
            )

    def _require_unused(self) -> None:
        for row in self._client.list():
            if row["stream"] == self._name and row.get("count") and row["idle"] < _IN_USE:
                raise Refused(f"another program is feeding stream {shown(self._name)}; give another --stream")

    def _report(self, problem: str) -> None:
        if problem != self._problem:
            self._tell(f"the sound goes on, but the monitors do not show it: {problem}")
        self._problem = problem


@contextmanager
def _scratch_file() -> Iterator[Path]:
    with TemporaryDirectory(prefix="livetaps-") as folder:
        yield Path(folder) / "sound.taps"
