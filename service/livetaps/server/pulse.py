"""A feed's pace: how fast its samples come, and how long a pause means that it has stopped."""

import math

LEAST_PATIENCE = 5.0  # seconds without a sample, by default
FIRST_PATIENCE = 30.0  # until the feed has shown a pace
_MARGIN = 4  # times its longest recent pause
_SPAN = 1.0  # seconds over which speed is measured, at least
_MEMORY = 32  # arrivals for which a pause is remembered, at least


class Pulse:
    """It hears of arrivals: the first samples in each of the service's rounds. Times are monotonic."""

    __slots__ = (
        *("_arrivals", "_earlier", "_longest", "_mark", "_memory", "_outage", "_rate", "_since_outage"),
        *("count", "heard_at", "silent"),
    )

    def __init__(self, count: int, now: float, pause: float = 0.0) -> None:
        self.count, self.heard_at, self.silent = count, now, False
        self._longest, self._earlier = pause, 0.0  # pauses among these arrivals, and among those before
        self._arrivals, self._memory = 0, _MEMORY
        self._outage, self._since_outage = 0.0, 0  # the last pause that was taken for silence
        self._mark: tuple[float, int] | None = None  # the time and count from which speed is being measured
        self._rate = 0.0

    @property
    def pause(self) -> float:
        """The longest of late, or 0 if none was seen."""
        return max(self._longest, self._earlier)

    def patience(self) -> float:
        """The seconds without a sample that are out of the ordinary."""
        return max(LEAST_PATIENCE, _MARGIN * self.pause) if self.pause else FIRST_PATIENCE

    def speed(self, now: float) -> float:
        """Samples a second of late. It fades once the next ones are overdue."""
        usual, idle = 2 * max(self.pause, _SPAN / 2), now - self.heard_at
        return 0.0 if self.silent else self._rate if idle <= usual else self._rate * (usual / idle) ** 2

    def arrive(self, count: int, now: float) -> None:
        if self._mark is None:  # the wait for the first samples says nothing of the pace
            self._mark = now, count
        else:
            self._note_pause(now - self.heard_at)
            self._measure(self._mark, count, now)
        self.count, self.heard_at, self.silent = count, now, False

    def settle(self, count: int, now: float) -> None:
        """The round ends. More samples may have followed its first, at times that nobody took."""
        if count != self.count:
            self.count, self.heard_at = count, now

    def _measure(self, mark: tuple[float, int], count: int, now: float) -> None:
        seconds = now - mark[0]
        if seconds >= (_SPAN if self._rate else _SPAN / 5):  # a first figure comes sooner
            self._rate, self._mark = (count - mark[1]) / seconds, (now, count)

    def _note_pause(self, pause: float) -> None:
        if self.silent:
            # One outage is soon forgotten. A second like it shows bursts, so the memory must span a burst.
            if math.isclose(pause, self._outage, rel_tol=0.5):
                self._memory = max(self._memory, 2 * self._since_outage)
            self._outage, self._since_outage = pause, 0
        if self._arrivals >= self._memory:
            self._earlier, self._longest, self._arrivals = self._longest, 0.0, 0
        self._longest = max(self._longest, pause)
        self._arrivals += 1
        self._since_outage += 1
