"""Signals, and ways to feed them to a filter, that several test files share."""

from itertools import cycle

import numpy as np
import pytest

from livetaps.spec import ALGORITHMS

PLANT = np.array([1, 0.5, -0.25, 0.1])
OTHER_PLANT = np.array([-0.4, 0.8, 0.3, -0.6])
FAULTS = ("diverged", "skipped")
RAGGED = (1, 7, 300, 2, 64, 1, 1, 700, 31)


def noise(samples, seed=0):
    return np.random.default_rng(seed).standard_normal(samples)


def through(plant, x):
    return np.convolve(x, plant)[: len(x)]


def as_taken(spec, d):
    """A signal as the d that this spec takes: itself, class numbers, or none."""
    if classes := spec.get("classes"):
        return np.floor(np.remainder(d, classes, where=np.isfinite(d), out=d.copy()))
    return None if ALGORITHMS[spec["algorithm"]].reconstructs else d


def padded(plant, taps):
    return np.append(plant, np.zeros(taps))[:taps]


def distance(f, plant):
    return np.abs(f.weights - padded(plant, len(f.weights))).max()


def in_pieces(f, x, d, sizes=RAGGED, between=lambda f: None):
    results, start = [], 0
    for size in cycle(sizes):
        piece = slice(start, start + size)
        results.append(f.process(*(None if signal is None else signal[piece] for signal in (x, d))))
        between(f)
        start += size
        if start >= len(x if d is None else d):
            break
    return tuple(map(np.concatenate, zip(*results, strict=True)))


def listening(f):
    """The list that the filter's faults now go to."""
    events = []
    f.on_event = lambda event, at, message: event in FAULTS and events.append((event, at))
    return events


def same_stats(ours, theirs):
    """But for rounding."""
    return ours == pytest.approx(theirs)
