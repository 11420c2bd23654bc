"""Long filters, in the frequency domain."""

import math

from livetaps.errors import Refused, TooLarge
from livetaps.spec.keys import MOST_WEIGHTS, Algorithm, Spec, settle_linear
from livetaps.spec.kinds import Key

MOST_FRAME = 1 << 14  # since each sample costs that many multiply-adds
MOST_SPECTRA = 4 * MOST_WEIGHTS
USUAL_RATE = 16_000
ECHO_FRAME_SECONDS = 0.016

KEYS: dict[str, Key] = {}


def _power_of_two(size: float) -> int:
    """The nearest."""
    return 1 << round(math.log2(min(max(size, 1), MOST_FRAME)))


def window_of(frame: int) -> int:
    """The samples in each transform."""
    return max(64, 2 << (frame - 1).bit_length())


def echo_frame(spec: Spec) -> int:
    """About 16 ms, unless that makes fewer than 8 partitions or more than 64."""
    taps = spec["taps"]
    return _power_of_two(max(32, taps / 64, min(ECHO_FRAME_SECONDS * (spec["rate"] or USUAL_RATE), taps / 8)))


def _limit_spectra(spec: Spec, frame: int) -> None:
    settle_linear(spec)
    values = math.ceil(spec["taps"] / frame) * window_of(frame) * spec["inputs"] * spec["outputs"]
    values *= spec["bank"] or 1
    if values > MOST_SPECTRA:
        raise TooLarge(
            f"this spec needs {values:,} values for its spectra, in frames of {frame:,} samples; "
            f"the limit is {MOST_SPECTRA:,}"
        )


def _settle_fdaf(spec: Spec) -> None:
    """The default batch balances the head, which costs more as it grows, against the transforms."""
    taps = spec["taps"]
    spec["batch"] = spec["batch"] or _power_of_two(max(32, min(taps, 8 * math.sqrt(taps))))
    if spec["batch"] > MOST_FRAME:
        raise Refused(f"fdaf takes a batch from 1 to {MOST_FRAME:,}, not {spec['batch']:,}")
    if spec["mu"] is None:
        spec["mu"] = 0.5 if spec["normalize"] else 0.01
    _limit_spectra(spec, spec["batch"])


ALGORITHMS = {
    "fdaf": Algorithm(
        "least mean squares in the frequency domain, for long filters",
        "frequency:Fdaf",
        ("mu", "eps", "bias", "batch", "normalize"),
        {"mu": None, "batch": None},
        _settle_fdaf,
    ),
    "echo": Algorithm(
        "an acoustic and line echo canceller",
        "frequency:Echo",
        ("bias",),
        settle=lambda spec: _limit_spectra(spec, echo_frame(spec)),
    ),
}
