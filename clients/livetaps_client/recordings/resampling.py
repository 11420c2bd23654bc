"""A signal at another rate, a block at a time. Sample 0 keeps its instant, and so does every other."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import soxr

from livetaps.samples import filled
from livetaps_client.recordings.recording import BLOCK_VALUES, Samples

_REACH = 256  # samples at the lower rate, beyond which soxr's filter has died away


def resampled(blocks: Iterable[Samples], rate: float, new_rate: float) -> Iterator[Samples]:
    """A new sample is missing if the nearest old one is."""
    blocks, step = iter(blocks), rate / new_rate
    if (first := next((block for block in blocks if len(block)), None)) is None:
        return
    dtype = np.result_type(first, float)

    def parts(block: Samples) -> Samples:
        return np.ascontiguousarray(block, dtype).view(float)

    # soxr takes all beyond the ends as 0, so a signal with an offset would ring there.
    head = parts(first)
    last = level = np.nan_to_num(head[np.isfinite(head).argmax(0), range(head.shape[1])], posinf=0, neginf=0)
    stream = soxr.ResampleStream(rate, new_rate, len(level), "float64", "VHQ")
    size = math.ceil(BLOCK_VALUES / len(level) * min(step, 1))
    missing = np.empty((0, len(level)), bool)  # of the latest samples taken
    taken = given = 0

    def finished(new: Samples) -> Iterator[Samples]:
        nonlocal missing, given
        new = new[: max(round(taken / step), 1) - given] + level
        if len(new):
            nearest = np.rint(np.arange(given, given + len(new)) * step).astype(int).clip(max=taken - 1)
            nearest -= taken - len(missing)
            new[missing[nearest]] = np.nan
            missing, given = missing[nearest[-1] :], given + len(new)
            yield new.view(dtype)

    for block in map(parts, chain([first], blocks)):
        for at in range(0, len(block), size):
            unknown = ~np.isfinite(piece := block[at : at + size])
            piece = filled(piece, unknown, last)  # or NaN would spread over the whole filter
            missing, taken, last = np.vstack([missing, unknown]), taken + len(piece), piece[-1]
            yield from finished(stream.resample_chunk(piece - level))
    ending = np.tile(last - level, (math.ceil(_REACH * max(step, 1)), 1))
    yield from finished(stream.resample_chunk(ending, last=True))
