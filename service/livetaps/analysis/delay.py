"""How far d is behind x: the peak of their cross-correlation, with the colour of the signals taken out."""

import math

import numpy as np
from scipy import fft

from livetaps.samples import Array

_LONGEST_FRAME = 1 << 17
_FRAME_VALUES = 1 << 20  # for all pairs of an input and an output
_BANDS = 256  # in which the signals' spectra are measured
_NEAR = 1024  # lags around a peak, against which it must stand out too


def _tapered(signals: Array) -> Array:
    """A row for each column: bridged where missing, centred, and faded so that its ends are no events."""
    count, rows = len(signals), signals.T.copy()
    for row in rows:
        if (missing := np.isnan(row)).any():
            known = np.flatnonzero(~missing)
            row[missing] = np.interp(np.flatnonzero(missing), known, row[known]) if len(known) else 0
    rows -= rows[:, :1].copy()
    rows -= rows.mean(1, keepdims=True)
    edge = min(count // 8, 256)
    fade = np.hanning(2 * edge + 1)[:edge]
    rows[:, :edge] *= fade
    rows[:, count - edge :] *= fade[::-1]
    return rows


def _smoothed(spectra: Array, bands: int) -> Array:
    """Relative to each row's mean, and kept above what rounding leaves."""
    size = spectra.shape[1]
    starts = np.linspace(0, size, bands, endpoint=False).astype(int)
    widths = np.diff(starts, append=size)
    levels = np.log(np.add.reduceat(spectra, starts, 1) / widths + 1e-12)
    return np.exp([np.interp(np.arange(size), starts + (widths - 1) / 2, row) for row in levels])


def _peak(correlations: Array, span: int) -> tuple[int, float]:
    """The place of the peak that stands out most in any row, and by how many standard deviations."""
    powers = abs(correlations) ** 2
    powers /= powers.sum(1, keepdims=True) + np.finfo(float).tiny
    row, place = np.unravel_index(powers.argmax(), powers.shape)
    # Bursts in unrelated signals raise whole stretches of lags.
    near = powers[row].take(np.arange(place - _NEAR, place + _NEAR), mode="wrap")
    floor = max(1 / span, float(near.mean()) if span > 2 * _NEAR else 0)
    return int(place), math.sqrt(powers[row, place] / floor)


class DelayFinder:
    """Sums spectra over long frames. `add` changes no array in place, so a shallow copy is a snapshot."""

    def __init__(self, pairs: int) -> None:
        self.frame = min(max(_FRAME_VALUES // pairs, 2), _LONGEST_FRAME)
        self._span = self._size = 0
        self._sums: list[Array] = []

    def add(self, x: Array, d: Array) -> None:
        """Take a frame. Only the last may be short."""
        if not len(x):
            return
        if not self._sums:
            self._span, self._size = len(x), fft.next_fast_len(2 * len(x), real=True)
        forward, self._back = (fft.fft, fft.ifft) if np.iscomplexobj(x) else (fft.rfft, fft.irfft)
        of_x, of_d = (forward(_tapered(signals), self._size) for signals in (x, d))
        spectra = [abs(of_x) ** 2, abs(of_d) ** 2, of_x.conj()[:, None] * of_d]
        for new, old in zip(spectra, self._sums, strict=False):
            new += old
        self._sums = spectra

    def find(self) -> int | None:
        """None if no lag stands out from chance."""
        of_x, of_d, cross = self._sums
        x_level, d_level = (each.mean(1, keepdims=True) + np.finfo(float).tiny for each in (of_x, of_d))
        bands = min(max(self._span // 16, 1), _BANDS)
        x_colour, d_colour = _smoothed(of_x / x_level, bands)[:, None], _smoothed(of_d / d_level, bands)
        cross = cross / np.sqrt(x_level)[:, None] / np.sqrt(d_level)
        chance = math.sqrt(2 * math.log(self._span * len(of_x) * len(of_d))) + 1.5

        def peak(colour: Array) -> tuple[int, float]:
            return _peak(self._back(cross / colour, self._size).reshape(-1, self._size), self._span)

        # Dividing by x's spectrum gives the impulse response, but magnifies d's noise where x is weak.
        # Dividing by both (the smoothed coherence transform) does not, so it has the first word.
        place, strength = peak(np.sqrt(x_colour * d_colour))
        tallest, height = peak(x_colour)
        if height > max(chance, strength / 2):
            place = tallest
        elif strength <= chance:
            return None
        return place if place < self._size // 2 else place - self._size
