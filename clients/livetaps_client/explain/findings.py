"""What an analysis means, in plain words, and the filter that it calls for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from livetaps.analysis import Analysis
from livetaps.spec import ALGORITHMS, Spec
from livetaps.spec.families.lms import is_plain
from livetaps_client.explain.survey import Analyse, Survey, is_out_of_reach, surveys
from livetaps_client.terminal.text import counted, decibels, number

WIDE_SPREAD = 100
LARGE_MEAN = 0.5  # in standard deviations
FEW_SAMPLES_A_WEIGHT = 10
# Ratios of two errors.
NEGLIGIBLE = 10**0.01  # 0.1 dB
NOTICEABLE = 10**0.03
WORTH_MORE_TAPS = 10**0.1

_GRADIENT_RULES = ("lms", "nlms")


@dataclass(frozen=True)
class Finding:
    kind: str
    headline: str
    evidence: str
    remedy: str


def figure(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e6 else number(value)


def removed(share: float) -> str:
    """An error, given as a share of d's variance, as `replay` reports it."""
    return decibels(-10 * math.log10(share)) if share > 1e-11 else "over 110 dB"


def is_plain_lms(keys: Spec) -> bool:
    """Whether `mu` is the step that the theory speaks of."""
    return keys.get("algorithm") == "lms" and is_plain(keys)


def _rounded_down(mu: float) -> float:
    """To three digits, so that a stable step stays so."""
    unit = 10.0 ** (math.floor(math.log10(mu)) - 2)
    return float(f"{math.floor(mu / unit) * unit:.3g}")


class Advice:
    """`chosen` holds the keys that the user gave. `keys` is the same, changed as the findings advise."""

    def __init__(self, asked: Analysis, chosen: Spec, analyse: Analyse) -> None:
        assert asked.spec
        assert asked.samples
        self._asked, self._spec, self._samples, self._analyse = asked, asked.spec, asked.samples, analyse
        self._weights = len(asked.eigenvalues)
        self._has_few_samples = self._samples < FEW_SAMPLES_A_WEIGHT * self._weights
        self.keys = {"algorithm": "auto", "taps": asked.spec["taps"]} | chosen
        self.survey: Survey | None = None
        self.findings = list(self._findings())
        if not self.findings:
            evidence = "The taps cover the response, there is no offset, and the eigenvalue spread is modest."
            remedy = "Keep these settings. For plain LMS, take the suggested step."
            self.findings = [Finding("fine", "Nothing is in the way.", evidence, remedy)]

    def _findings(self) -> Iterator[Finding]:
        variance = np.mean(self._asked.d_variance)
        if variance <= 1e-28 * self._asked.d_power:
            evidence = f"d is constant: it stays at {number(np.ravel(self._asked.d_mean)[0])}."
            yield Finding("nothing", "There is nothing to cancel.", evidence, "Check the choice of --d.")
            return
        yield from self._few_samples()
        if self._spec["taps"]:
            here, self.survey = surveys(self._asked, self._analyse)
            if self.survey.least * NEGLIGIBLE > 1 and not self._has_few_samples:
                yield self._nothing(len(here.fitted) - 1)
                yield from self._step()
                return
            yield from self._delay(here, self.survey)
            yield from self._taps(self.survey)
        elif self._asked.min_mse * NEGLIGIBLE > variance:
            yield Finding(
                "faint_tones",
                "The tones are faint, or not exactly at these frequencies.",
                f"Sinusoids of fixed size and phase remove less than {removed(1 / NEGLIGIBLE)} of d.",
                "Check --tones and --rate. A real line wanders, and the command follows it.",
            )
        yield from self._offset()
        yield from self._spread()
        yield from self._step()

    def analysis(self, **more: bool) -> Analysis:
        """The analysis under the advice so far."""
        keys = {key: self.keys[key] for key in ("taps", "delay", "bias") if key in self.keys} | more
        return self._asked if keys.items() <= self._spec.items() else self._analyse(**keys)

    def _few_samples(self) -> Iterator[Finding]:
        if self._has_few_samples:
            yield Finding(
                "few_samples",
                "There are few samples for so many weights.",
                f"With {counted(self._samples, 'usable sample')} for {counted(self._weights, 'weight')}, "
                "the best filter also fits the noise, so the least error is too hopeful.",
                f"Record at least {FEW_SAMPLES_A_WEIGHT * self._weights:,} samples, or use fewer taps.",
            )

    def _nothing(self, taps: int) -> Finding:
        if self._spec["predict"]:
            check = "d's past tells nothing of its future, as with white noise."
        else:
            check = "Check that x and d are the right signals, recorded at the same time."
        return Finding(
            "nothing",
            "There is nothing to cancel.",
            f"No fixed filter of up to {counted(taps, 'tap')} beats chance by {removed(1 / NEGLIGIBLE)}.",
            f"{check} If the relation drifts, an adaptive filter may still follow it: the command will tell.",
        )

    def _delay(self, here: Survey, best: Survey) -> Iterator[Finding]:
        taps, first, lag = self._spec["taps"], self._spec["delay"], self._asked.delay
        now = min(here.expected[: taps + 1].min(), 1)
        if lag is None or not is_out_of_reach(self._asked) or now < best.least * NEGLIGIBLE:
            self.survey = here
            return
        rate = self._spec["rate"]
        apart = counted(abs(lag), "sample") + (f" ({figure(abs(lag) / rate * 1000)} ms)" if rate else "")
        if best is here:
            remedy = "The response starts early and lasts long, so it needs more taps rather than a delay."
        else:
            self.keys["delay"] = best.delay
            remedy = f"Use --delay {best.delay}, which starts the taps before the response's peak."
        if lag < 0:
            remedy += " If d cannot really come first, x and d may be the wrong way round."
        yield Finding(
            "delay",
            f"d {'lags' if lag >= 0 else 'leads'} x by {apart}, which the taps do not reach.",
            f"They see lags from {first:,} to {first + taps - 1:,}, where a fixed filter removes "
            f"{removed(now)}. At the right lags, one removes {removed(best.least)}.",
            remedy,
        )

    def _taps(self, survey: Survey) -> Iterator[Finding]:
        taps: int = self._spec["taps"]
        expected, learning = survey.expected, survey.while_learning
        more = _fewest_within(NOTICEABLE, learning)
        fewer = _fewest_within(NEGLIGIBLE, survey.hoped[: taps + 1])
        if more > taps and learning[taps] > learning[more] * min(WORTH_MORE_TAPS, learning[more] ** -0.5):
            self.keys["taps"] = more
            yield Finding(
                "few_taps",
                "The response is longer than the taps.",
                f"A fixed filter removes {removed(survey.fitted[taps])} with {counted(taps, 'tap')}, "
                f"and {removed(survey.fitted[more])} with {more:,}.",
                f"Use --taps {more}.",
            )
        elif taps >= max(2 * fewer, fewer + 4) and expected[fewer] * NEGLIGIBLE < 1:
            self.keys["taps"] = fewer
            yield Finding(
                "many_taps",
                "There are more taps than help.",
                f"A fixed filter removes {removed(survey.fitted[fewer])} with {counted(fewer, 'tap')}, and "
                f"{removed(survey.fitted[taps])} with {taps:,}. Spare taps slow the learning and add noise.",
                f"Use --taps {fewer}.",
            )

    def _offset(self) -> Iterator[Finding]:
        asked = self._asked
        if self._spec["bias"]:
            return
        signals = {"x": (asked.x_mean, asked.x_variance), "d": (asked.d_mean, asked.d_variance)}
        if self._spec["predict"] or not self._spec["taps"]:
            del signals["x"]
        means, is_large = [], False
        for name, (mean, variance) in signals.items():
            deviations = np.sqrt(np.ravel(variance))
            sizes = abs(np.ravel(mean)) / (deviations + 1e-140)
            worst = sizes.argmax()
            is_large |= sizes[worst] > max(LARGE_MEAN, 4 / math.sqrt(self._samples))
            means.append(
                f"{name} has a mean of {number(np.ravel(mean)[worst])} "
                f"and a standard deviation of {number(deviations[worst])}"
            )
        # A small one matters too, if it is much of what the right taps would leave.
        if not is_large:
            chance = 1 + 16 / max(self._samples - self._weights, 1)
            least = self.analysis(bias=True).min_mse + 1e-12 * asked.d_power
            if self.analysis().min_mse <= least * NOTICEABLE * chance:
                return
        self.keys["bias"] = True
        yield Finding(
            "offset",
            "There is an offset.",
            f"{'; '.join(means)}. Taps alone can make a constant only by bending the response.",
            "Use --bias, which learns the constant separately and takes it out of e.",
        )

    def _spread(self) -> Iterator[Finding]:
        asked, remedy = self._asked, ""
        excited = asked.eigenvalues[asked.eigenvalues > 0]
        if idle := self._weights - len(excited):
            yield Finding(
                "singular",
                "R is singular, so many sets of weights are equally good.",
                f"The input never moves in {idle:,} of its {counted(self._weights, 'direction')}, as with a "
                "pure tone, a constant, or a repeated column. The Wiener weights are the smallest such set.",
                "That does no harm to cancelling. To learn the true response, drop repeated columns or use a "
                "broadband input.",
            )
        if not len(excited) or (spread := excited[-1] / excited[0]) < WIDE_SPREAD:
            return
        if self.keys["algorithm"] in _GRADIENT_RULES and not self.keys.get("whiten"):
            taken = ALGORITHMS["auto"].keys
            self.keys = {key: value for key, value in self.keys.items() if key in taken}
            self.keys["algorithm"] = "auto"
        if self.keys["algorithm"] == "auto":
            remedy = "Use --algorithm auto, which learns at much the same pace in every direction."
        yield Finding(
            "spread",
            f"LMS will be slow: the eigenvalue spread is {figure(spread)}.",
            "The input is much stronger in some directions than in others. The strongest limits the step, "
            f"and then the weakest takes {counted(1 / (asked.mu_suggested * excited[0]), 'sample')} to get "
            f"63% of the way. The recording has {self._samples:,}.",
            remedy or f"Stay with {self.keys['algorithm']} rather than plain LMS.",
        )

    def _step(self) -> Iterator[Finding]:
        """`lms` needs one that suits the signal, and the regressor that is now advised."""
        if not is_plain_lms(self.keys) or isinstance(mu := self.keys.get("mu"), dict):
            return
        advised = self.analysis()
        suggested = _rounded_down(advised.mu_suggested)
        assert advised.max_power is not None
        if mu is None:
            self.keys["mu"] = suggested
        elif mu * advised.trace > 2 / 3 or mu * advised.max_power > 10:
            self.keys["mu"] = suggested
            yield Finding(
                "large_step",
                f"A step of {mu:g} is too large.",
                f"LMS is sure to be stable only up to {number(1 / advised.max_power)} on this input, "
                "and far above that it is noisy or diverges.",
                f"Use --mu {suggested:g}.",
            )
        elif mu * advised.trace * self._samples < 3 * len(advised.optimum.T) and mu < suggested / 2:
            self.keys["mu"] = suggested
            yield Finding(
                "small_step",
                f"A step of {mu:g} is too small.",
                "LMS would still be learning when the recording ends.",
                f"Use --mu {suggested:g}.",
            )


def _fewest_within(ratio: float, errors: NDArray[np.float64]) -> int:
    """The fewest taps, from 1, whose error is that close to the least."""
    return int(np.argmax(errors[1:] <= ratio * errors[1:].min())) + 1
