"""`silent`: the streams whose feeds have stopped. Waiting for one costs nothing until its time is up."""

import heapq
import math
from collections.abc import Iterator, Mapping

from livetaps.server.stream import Stream


class Deadlines:
    def __init__(self, streams: Mapping[str, Stream]) -> None:
        self._streams = streams
        self._heap: list[tuple[float, str]] = []
        self._earliest: dict[str, float] = {}  # the entry of the heap that counts, for each name

    def expect(self, stream: Stream) -> None:
        """A later deadline needs no entry: it is found when the earlier one comes up."""
        deadline = stream.silent_at
        if deadline < self._earliest.get(stream.name, math.inf):
            self._earliest[stream.name] = deadline
            heapq.heappush(self._heap, (deadline, stream.name))
        if len(self._heap) > 2 * len(self._streams) + 64:  # deleted streams and shortened deadlines add up
            self._earliest = {name: due for name, due in self._earliest.items() if name in self._streams}
            self._heap = sorted((due, name) for name, due in self._earliest.items())

    def passed(self, now: float) -> Iterator[Stream]:
        """The streams to look at. Each must be expected again, unless it is found to be silent."""
        while self._heap and self._heap[0][0] <= now:
            deadline, name = heapq.heappop(self._heap)
            if self._earliest.get(name) == deadline:
                del self._earliest[name]
                if stream := self._streams.get(name):
                    yield stream
