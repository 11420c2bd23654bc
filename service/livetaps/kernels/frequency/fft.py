"""A small vectorised transform for convolution, in place.

A spectrum is M real parts and then M imaginary parts: the values of Σ x[n] tⁿ at the M roots of tᴹ = i.
So 2M real samples, read as M real and M imaginary parts, need no pass of their own and no special bins.

Each pass cuts every block into four legs. The block is the polynomial's remainder by t^(4 leg) − ρ⁴, and
its legs become the remainders by t^leg − ρ, + ρ, + iρ and − iρ. Where M is not a power of four, a first pass
makes two halves. The last two passes are made together, in registers. They leave the bins in bit-reversed
order, but with each 16 transposed as a square. Spectra are saved, so that order holds on every processor.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import cgutils

from livetaps.kernels.block import aligned_zeros
from livetaps.kernels.frequency.spectra import Pair, against, get, minus, plus, put, scaled, times
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.simd import REGISTER_BYTES, intrinsic, lanes, load, load_field, shuffled, store
from livetaps.kernels.tables import table

_MOST_PASSES = 6  # before the last two
_ROOT_HALF = math.sqrt(0.5)


def _bit_reversed(bins: int) -> Array:
    order = np.arange(bins).reshape([2] * (bins.bit_length() - 1)).T.ravel()
    omega: Array = 2 * np.pi * (np.fft.fftfreq(bins)[order] - 0.25 / bins)
    return omega


def frequencies(bins: int) -> Array:
    """Each bin's ω, in radians a sample, where t = exp(−iω)."""
    return _bit_reversed(bins).reshape(-1, 4, 4).swapaxes(1, 2).ravel()


def tables_for(bins: int, real: np.dtype[Any]) -> tuple[Array, dict[str, Any]]:
    """The frequencies and then the twiddles, and the fields that the plan needs beside their place.

    A block has the parts of ρ, ρ² and ρ³. For the last two passes each of these is a vector, like `tile`.
    """
    omega, across = _bit_reversed(bins), min(max(REGISTER_BYTES // real.itemsize, 4), bins // 4)

    def twiddles(leg: int, repeats: int, columns: int) -> Array:
        angles = -leg * omega[:: 4 * leg].repeat(repeats).reshape(-1, columns)
        return np.hstack([part(n * angles) for n in (1, 2, 3) for part in (np.cos, np.sin)])

    tables = [frequencies(bins), np.hstack([twiddles(4, 4, across), twiddles(1, 1, across)]).ravel()]
    stages, starts = bins.bit_length() - 1, np.zeros(_MOST_PASSES, np.intp)
    for level in range(stages // 2 - 2):
        starts[level] = sum(map(len, tables))
        tables.append(twiddles(16 << 2 * level, 1, 1).ravel())
    values = aligned_zeros(sum(map(len, tables)), real)
    values[:] = np.concatenate(tables)
    return values, {"stages": stages, "twiddles": starts, "tile": np.zeros(across, real)}


def samples_of(spectra: Array) -> Array:
    """The inverse for Python: M complex values from each spectrum in the last axis."""
    bins = spectra.shape[-1] // 2
    natural = (spectra[..., :bins] + 1j * spectra[..., bins:])[..., frequencies(bins).argsort()]
    samples: Array = np.fft.ifft(np.fft.ifftshift(natural, -1)) * np.exp(
        -0.5j * np.pi * np.arange(bins) / bins
    )
    return samples


def _exchanged(builder: Any, a: Any, b: Any, span: int) -> list[Any]:
    """Of their runs of that many lanes, a's odd ones change places with b's even ones."""
    size = a.type.count
    return [
        shuffled(builder, a, b, (i - (i & span) + half + size * bool(i & span) for i in range(size)))
        for half in (0, span)
    ]


def _dealing(spans: tuple[int, ...], back: bool = False) -> Callable[..., Any]:
    """Rounds of exchanges among four vectors. Two in a row, for spans 2n and n, transpose runs of n lanes."""

    @intrinsic
    def deal(_: Any, vectors: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            a, b, c, d = cgutils.unpack_tuple(builder, args[0])
            for span in (span for span in spans if span < vectors.dtype.lanes):
                if back:
                    (a, c), (b, d) = _exchanged(builder, a, b, span), _exchanged(builder, c, d, span)
                else:
                    (a, b), (c, d) = _exchanged(builder, a, c, span), _exchanged(builder, b, d, span)
            return context.make_tuple(builder, vectors, (a, b, c, d))

        return vectors(vectors), emit

    return deal


# The first gives each vector one leg of every block of 16, and the second undoes that.
_to_legs, _to_blocks, _transposed = _dealing((8, 4)), _dealing((4, 8), back=True), _dealing((2, 1))


@inlined
def _split(a: Pair, b: Pair, c: Pair, d: Pair, rho: Any) -> Any:
    b, c, d = times(b, rho[0:2]), times(c, rho[2:4]), times(d, rho[4:6])
    a, b, c, d = plus(a, c), plus(b, d), minus(a, c), minus(b, d)
    return plus(a, b), minus(a, b), (c[0] + d[1], c[1] - d[0]), (c[0] - d[1], c[1] + d[0])


@inlined
def _merge(a: Pair, b: Pair, c: Pair, d: Pair, rho: Any) -> Any:
    """Four times what `_split` was given."""
    a, b, c, d = plus(a, b), minus(a, b), plus(c, d), (d[1] - c[1], c[0] - d[0])
    return (
        plus(a, c),
        against(plus(b, d), rho[0:2]),
        against(minus(a, c), rho[2:4]),
        against(minus(b, d), rho[4:6]),
    )


@inlined
def _three(values: Array, at: int, step: int, like: Any) -> Any:
    return load(values, at, like), load(values, at + step, like), load(values, at + 2 * step, like)


@inlined
def _load_legs(values: Array, at: int, step: int, like: Any) -> Any:
    a, b, c = _three(values, at, step, like)
    return _to_legs((a, b, c, load(values, at + 3 * step, like)))


@inlined
def _store_legs(values: Array, at: int, step: int, legs: Any) -> None:
    blocks = _to_blocks(legs)
    for n in range(4):
        store(values, at + n * step, blocks[n])


def _last_passes(butterfly: Callable[..., Any], first: int, second: int) -> Callable[..., None]:
    """Given where the twiddles of each are among the twelve vectors."""

    @inlined
    def apply(re: Any, im: Any, factors: Array, at: int, step: int) -> Any:
        rho = _three(factors, at, step, re[0]) + _three(factors, at + 3 * step, step, re[0])
        a, b, c, d = butterfly((re[0], im[0]), (re[1], im[1]), (re[2], im[2]), (re[3], im[3]), rho)
        return (a[0], b[0], c[0], d[0]), (a[1], b[1], c[1], d[1])

    @inlined
    def blocks(plan: Any, values: Array) -> None:
        bins, factors, tile = plan.bins, table(plan.tables, values.dtype), load_field(plan.tile)
        k, step = 0, len(plan.tile)
        while k < bins:
            re, im = _load_legs(values, k, step, tile), _load_legs(values, k + bins, step, tile)
            at = bins + 3 * k  # past the frequencies
            re, im = apply(re, im, factors, at + first * step, step)
            re, im = apply(_transposed(re), _transposed(im), factors, at + second * step, step)
            _store_legs(values, k, step, re)
            _store_legs(values, k + bins, step, im)
            k += 4 * step

    return blocks


def _long_pass(butterfly: Callable[..., Any]) -> Callable[..., None]:
    @inlined
    def blocks(plan: Any, values: Array, level: int) -> None:
        bins, leg, at = plan.bins, 16 << 2 * level, plan.twiddles[np.uintp(level)]
        factors, k = table(plan.tables, values.dtype), 0
        while k < bins:
            own, end = factors[np.uintp(at) :], k + leg
            rho = own[0], own[1], own[2], own[3], own[4], own[5]
            while k < end:
                a, b = get(values, k, bins), get(values, k + leg, bins)
                a, b, c, d = butterfly(
                    a, b, get(values, k + 2 * leg, bins), get(values, k + 3 * leg, bins), rho
                )
                put(values, k, bins, a)
                put(values, k + leg, bins, b)
                put(values, k + 2 * leg, bins, c)
                put(values, k + 3 * leg, bins, d)
                k += lanes(values)
            k, at = k + 3 * leg, at + 6

    return blocks


_splits, _merges = _long_pass(_split), _long_pass(_merge)
_last_splits, _first_merges = _last_passes(_split, 0, 6), _last_passes(_merge, 6, 0)


@kernel
def forward(plan: Any, values: Array) -> None:
    bins, half = plan.bins, plan.bins // 2
    for k in range(0, half * (plan.stages % 2), lanes(values)):
        a, b = get(values, k, bins), get(values, half + k, bins)
        b = scaled((b[0] - b[1], b[0] + b[1]), _ROOT_HALF)
        put(values, k, bins, plus(a, b))
        put(values, half + k, bins, minus(a, b))
    for level in range(plan.stages // 2 - 3, -1, -1):
        _splits(plan, values, level)
    _last_splits(plan, values)


@kernel
def backward(plan: Any, values: Array) -> None:
    """It leaves M times the samples."""
    bins, half = plan.bins, plan.bins // 2
    _first_merges(plan, values)
    for level in range(plan.stages // 2 - 2):
        _merges(plan, values, level)
    for k in range(0, half * (plan.stages % 2), lanes(values)):
        a, b = get(values, k, bins), get(values, half + k, bins)
        put(values, k, bins, plus(a, b))
        b = minus(a, b)
        put(values, half + k, bins, scaled((b[0] + b[1], b[1] - b[0]), _ROOT_HALF))
