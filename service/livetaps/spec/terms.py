"""The terms that a regressor may hold beside x's taps: powers and products of them, past d, and tones."""

import math
from collections.abc import Mapping
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np

from livetaps.errors import Refused, TooLarge
from livetaps.spec.keys import MOST_COLUMNS, MOST_TONES, TERMS, Algorithm, Spec, limit_weights
from livetaps.spec.optimisers import is_optimised

NOTCH_SHARE = 0.1  # of the lowest tone: a line that is 0.1% off its frequency still falls by 34 dB
GENTLE = 0.15  # the tones' steps in all. The rest of the spectrum gains half of that, and this is −22 dB


def has_terms(spec: Mapping[str, Any]) -> bool:
    return any(spec.get(key) for key in ("tones", "feedback", "polynomial", "volterra"))


def frequencies(spec: Spec) -> list[float]:
    """In Hz: each tone, followed by its harmonics."""
    return [tone * k for tone in spec["tones"] or () for k in range(1, spec["harmonics"] + 1)]


def cycles_of(spec: Spec) -> list[Fraction]:
    """The same in cycles a sample. They are read as decimals, so that 49.95 Hz stays exact for ever."""
    tones = (Fraction(str(tone)) / Fraction(str(spec["rate"])) for tone in spec["tones"] or ())
    return [tone * k for tone in tones for k in range(1, spec["harmonics"] + 1)]


def group_shapes(spec: Spec) -> dict[str, tuple[int, ...]]:
    """The groups of one output's weights, in their order."""
    taps = (spec["inputs"], spec["taps"]) if spec["inputs"] > 1 else (spec["taps"],)
    shapes: dict[str, tuple[int, ...]] = {"taps": taps} if spec["taps"] else {}
    if order := spec.get("polynomial"):
        shapes["polynomial"] = (order - 1, *taps)
    if order := spec.get("volterra"):
        width = math.prod(taps)
        shapes["volterra"] = (math.comb(width + order, order) - width - 1,)
    if past := spec.get("feedback"):
        shapes["feedback"] = (spec["outputs"], past) if spec["outputs"] > 1 else (past,)
    if spec.get("tones"):
        count = len(frequencies(spec))
        shapes["tones"] = (count,) if _is_complex(spec) else (count, 2)
    return shapes


def group_sizes(spec: Spec) -> dict[str, int]:
    return {name: math.prod(shape) for name, shape in group_shapes(spec).items()}


def weight_groups(spec: Spec, weights: Any) -> dict[str, np.ndarray[Any, Any]]:
    """A linear filter's weights by group, as views: `taps`, `polynomial`, `volterra`, `feedback`, `tones`."""
    weights, sizes = np.asarray(weights), group_sizes(spec)
    if not has_terms(spec) and "hidden" not in spec:
        return {"taps": weights}
    if "hidden" in spec or weights.shape[-1:] != (sum(sizes.values()),):
        raise Refused(f"weights of shape {weights.shape} are not those of a linear filter with this spec")
    groups = np.split(weights, np.cumsum([*sizes.values()])[:-1], axis=-1)
    return {
        name: group.reshape(weights.shape[:-1] + shape)
        for (name, shape), group in zip(group_shapes(spec).items(), groups, strict=True)
    }


def filling_of(spec: Spec) -> int:
    """The samples before the first whose taps are full."""
    lag, taps = spec["predict"] or spec["delay"], spec["taps"] or 0
    samples: int = max(max(lag, 0) + taps - 1, max(-lag, 0) + (spec.get("feedback") or 0))
    return samples


def shares_taps(spec: Spec) -> bool:
    """Whether all the terms that the algorithm learns are taps of some signal."""
    plain_tones = spec["tones"] and not spec["notch"]
    return bool(spec["taps"] and not (spec["volterra"] or spec["feedback"] or plain_tones))


def learned_terms(spec: Spec) -> int:
    """How many the algorithm learns: all but the tones that follow by themselves."""
    return sum(size for name, size in group_sizes(spec).items() if name != "tones" or not spec["notch"])


def inner_spec(spec: Spec) -> Spec:
    """The plain filter whose inputs are the terms."""
    taps = spec["taps"] if shares_taps(spec) else 1
    filling = max((spec["taps"] or 1) - 1, spec["feedback"] or 0)
    shape = {"taps": taps, "inputs": max(learned_terms(spec) // taps, 1), "filling": filling}
    return spec | dict.fromkeys(TERMS) | shape


def tone_step(spec: Spec, width: float) -> float:
    """The step of `lms` at which each tone makes a notch that many Hz wide, between its −3 dB points."""
    return float((1 if _is_complex(spec) else 2) * math.pi * width / spec["rate"])


def settle_terms(spec: Spec, given: Mapping[str, Any], algorithm: Algorithm) -> None:
    """Check the terms, and then let the algorithm settle the filter that learns them."""
    for key in ("polynomial", "volterra"):
        if spec[key] and not spec["taps"]:
            raise Refused(f"{key} is made from x's taps, so it needs taps")
    if spec["polynomial"] and spec["volterra"]:
        raise Refused("volterra already holds the powers of x, so give polynomial or volterra, not both")
    if spec["feedback"] and spec["predict"]:
        raise Refused("with predict the taps already hold d's past, so leave feedback out")
    if spec["tones"]:
        _check_tones(spec)
        if not (spec["taps"] or spec["feedback"] or algorithm.structure) and given.get("bias") is None:
            spec["bias"] = False  # so that e is d without the tones, and no more
        _settle_notch(spec, given, algorithm)
    inner = inner_spec(spec)
    if inner["inputs"] > MOST_COLUMNS:
        raise TooLarge(f"this spec has {inner['inputs']:,} separate terms; the limit is {MOST_COLUMNS:,}")
    limit_weights(sum(group_sizes(spec).values()) * spec["outputs"], spec)
    algorithm.settle(inner)
    spec.update({key: inner[key] for key in spec if key not in ("taps", "inputs", *TERMS)})


def _is_complex(spec: Spec) -> bool:
    return bool(spec["dtype"].startswith("complex"))


def _check_tones(spec: Spec) -> None:
    if not spec["rate"]:
        raise Refused("tones are in Hz, so they need rate, the samples in a second")
    if (count := len(spec["tones"]) * spec["harmonics"]) > MOST_TONES:
        raise TooLarge(f"tones and harmonics make {count:,} frequencies; the limit is {MOST_TONES:,}")
    tones, half = frequencies(spec), spec["rate"] / 2
    least = -half if _is_complex(spec) else 0
    for tone in tones:
        if not least < tone < half:
            raise Refused(
                f"tones and their harmonics must lie between {least:g} and {half:g} Hz (half of rate), "
                f"but one is at {tone:g} Hz"
            )
    for low, high in pairwise(sorted(tones)):
        if low == high:
            raise Refused(f"tones and their harmonics must differ, but {low:g} Hz comes twice")


def _default_notch(spec: Spec) -> float:
    tones = sorted(frequencies(spec))
    widths = [NOTCH_SHARE * abs(tone) for tone in tones if tone] or [spec["rate"] / 1e4]
    widths += [(high - low) / 2 for low, high in pairwise(tones)]
    return float(min(*widths, GENTLE * spec["rate"] / tone_step(spec | {"rate": 1}, len(tones))))


def _settle_notch(spec: Spec, given: Mapping[str, Any], algorithm: Algorithm) -> None:
    """Unless the user has set the algorithm's pace, tones follow at a pace that is set in Hz."""
    if algorithm.structure:
        if spec["notch"]:
            raise Refused(f"{spec['algorithm']} takes tones as inputs, so it has no notch; leave notch out")
        return
    pace = next((key for key in ("mu", "forget") if key in spec), None)
    own = [pace] if pace else [key for key in algorithm.takes if key != "bias"]
    paced = is_optimised(spec) or any(given.get(key) is not None for key in own)
    if spec["notch"] is None and not paced:
        spec["notch"] = _default_notch(spec)
    if not spec["notch"]:
        return
    step, count = tone_step(spec, spec["notch"]), len(frequencies(spec))
    if not step * count <= 1:
        widest = spec["rate"] / tone_step(spec | {"rate": 1}, count)
        raise Refused(f"with these tones and this rate, notch must be at most {widest:.3g} Hz")
    if pace and not learned_terms(spec):  # the algorithm itself can then make the notch
        if paced:
            raise Refused(f"with tones alone, notch sets {pace}, so give only one of them")
        if pace == "forget":
            spec["forget"] = 1 - math.pi * spec["notch"] / spec["rate"]
        else:
            spec["mu"] = step * (count + spec["bias"] if "eps" in spec else 1)  # times ‖u‖², if normalised
        spec["notch"] = None
