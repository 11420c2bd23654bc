"""A filter's events in words: its faults, what the detector has logged, and the user's alerts."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from livetaps.alerts import Alerts, Thresholds, crossings
from livetaps.kernels.detector import CHANGE, PERIOD
from livetaps.kernels.jit import Array
from livetaps.members import named


class Event(NamedTuple):
    event: str
    at: int
    message: str


class _Finding(NamedTuple):
    """About one member. Those that differ only in the reading make one event."""

    count_then: int
    figure: str  # or nothing, if it is the detector's own
    event: str
    words: str
    reading: int


class Watch:
    """A filter's thresholds, and for each of them the members that have crossed it."""

    def __init__(self, members: int) -> None:
        self._members = members
        self.thresholds: Thresholds = {}
        self.raised: dict[str, Array] = {}

    def set(self, thresholds: Thresholds) -> None:
        """A raised alert stays so while its figure has a threshold, until a reading clears it."""
        self.thresholds = thresholds
        self.raised = {name: self.raised.get(name, np.zeros(self._members, bool)) for name in thresholds}

    def take_over(self, old: "Watch") -> None:
        self.set(old.thresholds)
        for name, flags in self.raised.items():
            flags[: old._members] = old.raised[name][: self._members]

    def export(self) -> dict[str, Any]:
        raised = {name: flags.tobytes() for name, flags in self.raised.items()}
        return {"alerts": self.thresholds, "raised": raised}

    def restore(self, contents: dict[str, Any]) -> None:
        self.set(Alerts().check("alerts", contents.get("alerts", {})))
        for name, flags in self.raised.items():
            flags[:] = np.frombuffer(contents["raised"][name], np.uint8)

    def names(self) -> list[str]:
        """Of the alerts that any member has raised."""
        return [name for name, flags in self.raised.items() if flags.any()]

    def member_names(self) -> Array:
        """A list of them for each member."""
        lists = ([name for name, flags in self.raised.items() if flags[m]] for m in range(self._members))
        return np.fromiter(lists, object, self._members)

    def events(self, readings: Array, bank: bool, frozen: bool) -> list[Event]:
        """In the order in which they became known."""
        events = []
        for (_, figure, event, words), alike in groupby(sorted(self._findings(readings)), lambda f: f[:4]):
            chosen = readings[[finding.reading for finding in alike]]
            events.append(_event(event, figure, words, chosen, bank, frozen))
        return events

    def _findings(self, readings: Array) -> Iterator[_Finding]:
        kinds, counts = readings["kind"], readings["count"]
        for i in np.flatnonzero(kinds != PERIOD).tolist():
            yield _Finding(counts[i], "", "changed" if kinds[i] == CHANGE else "stalled", "", i)
        for name, threshold in self.thresholds.items():
            for crossing in crossings(name, threshold, self.raised[name], readings["member"], readings[name]):
                yield _Finding(
                    counts[crossing.reading], name, crossing.event, crossing.words, crossing.reading
                )


def _event(event: str, figure: str, words: str, readings: Array, bank: bool, frozen: bool) -> Event:
    at, several = int(readings["onset"].min()), len(readings) > 1
    whose = f" of {named(np.sort(readings['member']))}" if bank else ""
    rise = f"{10 * np.log10(max(readings['rise'].min(), 1)):.0f} dB{' or more' * several}"
    if figure:
        at = int(readings["count"][0]) - 1
        value = "" if several else f"{readings[figure][0]:.3g}, "
        message = f"{figure}{whose} is {value}{words}"
    elif event == "changed":
        message = f"the plant{whose} changed at about sample {at:,}: the old weights' error rose by {rise}"
    else:
        cause = (
            "the filter is frozen; unfreeze it to follow the plant"
            if frozen
            else "the weights hardly move; unless the noise has risen, set a larger step or reset the filter"
        )
        message = f"the error{whose} has stayed {rise} above its best, and {cause}"
    return Event(event, at, message)


def divergence(now: Array, failed: Array, bank: bool, step: float | None) -> Event:
    """One event, however many members it is about."""
    at, several = int(now["diverged_at"][failed].min()), len(failed) > 1
    message = (
        f"{named(failed) if bank else 'the filter'} diverged {'from' if several else 'at'} sample "
        f"{at:,} and went back to {'their' if several else 'its'} last good weights"
    )
    return Event(
        "diverged", at, message if several or step is None else f"{message}; its step is now {step:.3g}"
    )


def starvation(now: Array, starved: Array, bank: bool) -> Event:
    skipped, count = now["skipped"][starved].sum(), now["count"][starved].sum()
    message = (
        f"most recent samples {f'of {named(starved)} ' if bank else ''}were skipped, because x or d "
        f"was NaN or infinite ({skipped:,} of {count:,} in all)"
    )
    return Event("skipped", int(now["count"][0]), message)
