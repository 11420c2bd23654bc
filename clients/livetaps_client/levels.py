"""Powers as every plot shows them: in dB, and against frequency."""

import numpy as np
from numpy.typing import ArrayLike

from livetaps.samples import Array


def in_db(power: ArrayLike, span: float = 200) -> Array:
    """What lies more than `span` dB below the greatest, zero included, is drawn at that level."""
    values = np.asarray(power, float)
    least = np.max(values, where=np.isfinite(values), initial=0) * 10 ** (-span / 10)
    return np.asarray(10 * np.log10(np.maximum(values, least or 1e-30)))


def frequency_title(rate: float | None) -> str:
    return f"frequency ({'Hz' if rate else 'cycles a sample'})"


def by_frequency(power: Array, rate: float | None, two_sided: bool) -> tuple[Array, Array]:
    """Rising frequencies and their powers, from the FFT's order. A real signal's negative ones repeat."""
    points = power.shape[-1]
    shown = slice(0 if two_sided else points // 2, None)
    frequencies = np.fft.fftshift(np.fft.fftfreq(points, 1 / (rate or 1)))
    return frequencies[shown], np.fft.fftshift(power, -1)[..., shown]
