"""Which lags of x are worth their weights: the error of fixed filters of every length, at a few delays."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livetaps.analysis import Analysis
from livetaps.spec.terms import group_sizes

Analyse = Callable[..., Analysis]  # reads the recording, with the given keys of the spec changed

MOST_WEIGHTS = 2048  # unless more were asked for
SAMPLES_A_WEIGHT = 20
_ROUNDING = 1e-12  # errors further than this below d's variance are all alike
_ALIKE = 1.1


@dataclass(frozen=True)
class Survey:
    """Each array has at index k a figure for k taps and an offset. Errors are shares of d's variance."""

    delay: int
    samples: int
    weights: NDArray[Any]
    fitted: NDArray[np.float64]  # on the samples that the weights were fitted to

    @property
    def expected(self) -> NDArray[np.float64]:
        """On other samples. As in Schwarz's criterion, a weight must explain more than chance would."""
        n, samples = self.weights, self.samples
        return np.asarray(self.fitted * (samples + n * math.log(samples)) / np.maximum(samples - n, 1))

    @property
    def hoped(self) -> NDArray[np.float64]:
        """On other samples, by Akaike's estimate, which gives a doubtful weight the benefit."""
        n, samples = self.weights, self.samples
        return np.asarray(self.fitted * (samples + n) / np.maximum(samples - n, 1))

    @property
    def while_learning(self) -> NDArray[np.float64]:
        """Over the whole recording, for a filter that cancels nothing until it has two samples a weight."""
        return np.asarray(self.expected + 2 * self.weights / self.samples)

    @property
    def least(self) -> float:
        return float(self.expected.min())


def _survey(analysis: Analysis) -> Survey:
    spec, errors = analysis.spec, analysis.min_mse_by_taps
    assert spec
    assert analysis.samples
    assert errors is not None
    weights = [sum(group_sizes(spec | {"taps": taps}).values()) + 1 for taps in range(len(errors))]
    shares = np.maximum(errors / (np.mean(analysis.d_variance) or 1), _ROUNDING)
    return Survey(spec["delay"], analysis.samples, np.array(weights), shares)


def _longest(asked: Analysis) -> int:
    """The taps to look over. Gaps cost a long filter more samples, and products of taps multiply fast."""
    assert asked.spec
    assert asked.samples
    taps: int = asked.spec["taps"]
    if asked.spec["volterra"]:
        return taps
    weights = min(MOST_WEIGHTS, asked.samples // SAMPLES_A_WEIGHT)
    longest = weights * taps // len(asked.optimum.T)
    if asked.skipped:
        longest = min(longest, taps * asked.samples // (8 * asked.skipped))
    return max(taps, longest)


def is_out_of_reach(asked: Analysis) -> bool:
    """Whether the strongest lag of d behind x is one that no tap sees."""
    assert asked.spec
    return asked.delay_is_clear and not 0 <= asked.delay - asked.spec["delay"] < asked.spec["taps"]


def surveys(asked: Analysis, analyse: Analyse) -> tuple[Survey, Survey]:
    """At the delay that was asked for, and at the best one."""
    assert asked.spec
    taps, delay, longest = asked.spec["taps"], asked.spec["delay"], _longest(asked)
    same = longest == taps and asked.spec["bias"]
    here = _survey(asked if same else analyse(taps=longest, bias=True))
    if not is_out_of_reach(asked):
        return here, here
    # A response rises before its peak, so the taps start earlier: a little, unless more helps, but
    # never in x's future if the peak is not.
    lag = asked.delay
    assert lag is not None
    margins = (taps // 4, max(taps // 2, longest // 8))
    starts = dict.fromkeys(max(lag - margin, 0) if lag >= 0 else lag - margin for margin in margins)
    moved = [
        _survey(analyse(taps=longest, delay=start, bias=True))
        for start in starts
        if lag < delay or start > delay
    ]
    least = min(survey.least for survey in (*moved, here))
    return here, next(survey for survey in (*moved, here) if survey.least <= _ALIKE * least)
