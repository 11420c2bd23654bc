"""When blocks arrive: read ahead of the filter, at a recording's own pace, and until the user ends them."""

import math
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, Full, Queue
from threading import Thread

from livetaps.errors import Refused
from livetaps_client.recordings.recording import BLOCK_VALUES, Samples
from livetaps_client.recordings.signals import Blocks

_PACED_BLOCKS_A_SECOND = 50
_BLOCKS_AHEAD = 2
_GLANCE = 0.1  # seconds between looks at whether to stop waiting


class Ending:
    """Ends a source that cannot be played again, or has no end, between two blocks: so nothing is lost."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self.fault: Refused | None = None  # in the source

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        """Only the first is taken so. A second acts as usual."""
        usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

        def restore() -> None:
            for number, handler in usual.items():
                signal.signal(number, handler)

        def end(number: int, frame: object) -> None:
            self.signal = number
            restore()

        for number in usual:
            signal.signal(number, end)
        try:
            yield
        finally:
            restore()

    def on_faults(self, blocks: Blocks) -> Blocks:
        yield next(blocks)  # until then there is nothing to lose
        try:
            yield from blocks
        except Refused as fault:
            self.fault = fault

    def finish(self) -> None:
        """Once the results are safe, end as the signal or the fault would have."""
        if self.signal:
            sys.exit(128 + self.signal)
        if self.fault:
            raise Refused(f"{self.fault} (the results up to there were kept)")


def cut(blocks: Iterable[tuple[Samples, Samples]], size: int) -> Blocks:
    for x, d in blocks:
        for at in range(0, len(d), size):
            yield x[at : at + size], d[at : at + size]


@contextmanager
def read_ahead(blocks: Blocks, ending: Ending, live: bool) -> Iterator[Blocks]:
    """The same blocks, read by a thread while the filter works. Both do most of that without the GIL."""
    ready: Queue[tuple[Samples, Samples] | BaseException | None] = Queue(_BLOCKS_AHEAD)
    wanted = True

    def offer(item: tuple[Samples, Samples] | BaseException | None) -> bool:
        while wanted:
            with suppress(Full):
                ready.put(item, timeout=_GLANCE)
                return not ending.signal
        return False

    def read() -> None:
        try:
            all(map(offer, blocks))
            offer(None)
        except BaseException as error:
            offer(error)

    def taken() -> Blocks:
        while True:
            try:
                item = ready.get(timeout=_GLANCE)
            except Empty:
                if ending.signal:
                    return
                continue
            if item is None:
                return
            if isinstance(item, BaseException):
                raise item
            yield item

    reader = Thread(target=read, name="livetaps reader", daemon=True)
    reader.start()
    try:
        yield taken()
    finally:
        wanted = False
        if not live:  # which may be waiting for a line that never comes
            reader.join()


def paced(blocks: Blocks, rate: float, ending: Ending, played: int = 0) -> Blocks:
    """At that many samples a second, after the `played` ones. Each has its fixed time, so nothing drifts."""
    size = math.ceil(min(rate / _PACED_BLOCKS_A_SECOND, BLOCK_VALUES))
    start, count = None, 0
    for x, d in blocks:
        if old := min(played, len(d)):
            played -= old
            yield x[:old], d[:old]
        for piece in cut([(x[old:], d[old:])], size):
            start, count = start or time.monotonic(), count + len(piece[1])
            while not ending.signal and (early := start + (count - 1) / rate - time.monotonic()) > 0:
                time.sleep(min(early, _GLANCE))
            if ending.signal:
                return
            yield piece
