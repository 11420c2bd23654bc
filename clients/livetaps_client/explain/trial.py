"""LMS run on the recording, to set beside what the theory predicts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import livetaps
from livetaps.samples import Shapes
from livetaps.spec import Spec
from livetaps.spec.terms import filling_of
from livetaps_client.recordings.playback import shaped
from livetaps_client.recordings.signals import Blocks

MOST_SAMPLES = 1 << 22
MOST_WORK = 1 << 33  # samples × weights
_GROWTH = 1.04  # from one look at the weights to the next


@dataclass(frozen=True)
class Trial:
    mu: float
    updates: NDArray[np.int64]  # how many had been made at each look, from 0
    path: NDArray[Any]  # the first output's weights at each look
    errors: NDArray[np.float64]  # the mean |e|² between each look and the next


def flat_weights(weights: Any, offset: Any, spec: Spec) -> NDArray[Any]:
    """A row for each output, in the order of R's columns."""
    rows = np.reshape(weights, (spec["outputs"], -1))
    return np.column_stack([rows, np.reshape(offset, -1)]) if spec["bias"] else rows


def try_lms(spec: Spec, mu: float, blocks: Blocks) -> Trial:
    """`spec` is that of an analysis. It stops early if the recording is very long, or LMS diverges."""
    unguarded: Spec = {"mu": mu, "on_divergence": "ignore"}
    lms = livetaps.Filter(**spec | unguarded)
    shapes = Shapes(lms.spec)
    most = min(MOST_SAMPLES, MOST_WORK // lms.weights.size)
    filling = filling_of(spec)  # the theory is of full taps, so LMS waits for them
    updates, errors = [0], list[float]()
    path = [flat_weights(lms.weights, lms.offset, spec)[0]]
    for x, d in blocks:
        while len(d) and updates[-1] < most:
            waits = lms.count < filling
            lms.set(frozen=waits)
            size = filling - lms.count if waits else int((lms.count - filling) * (_GROWTH - 1)) + 1
            e = lms.process(*shaped(shapes, x[:size], d[:size]))[1].reshape(-1, shapes.outputs)
            x, d = x[size:], d[size:]
            weights = flat_weights(lms.weights, lms.offset, spec)[0]
            if not abs(weights).max() < 1e100:
                most = 0
            elif not waits and len(e := e[~np.isnan(e).any(axis=1)]):
                updates.append(updates[-1] + len(e))
                errors.append(np.mean(abs(e) ** 2))
                path.append(weights)
        if updates[-1] >= most:
            break
    return Trial(mu, np.array(updates), np.array(path), np.array(errors))
