"""A small vectorised transform for convolution, and arithmetic on its spectra.

A spectrum is M real parts and then M imaginary parts: the values of Σ x[n] tⁿ at the M roots of tᴹ = i.
So 2M real samples, read as M real and M imaginary parts, need no pass of their own and no special bins.
The bins stay in bit-reversed order, and every stage is the same loop (Pease's form).
"""

from typing import Any

import numpy as np

from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.simd import Vector, intrinsic, lanes, lanewise, load, shuffled, store
from livetaps.kernels.tables import table

Pair = tuple[Any, Any]  # a vector of real parts and one of imaginary parts


def frequencies(bins: int) -> Array:
    """Each bin's ω, in radians a sample, where t = exp(−iω)."""
    order = np.arange(bins).reshape([2] * (bins.bit_length() - 1)).T.ravel()
    omega: Array = 2 * np.pi * (np.fft.fftfreq(bins)[order] - 0.25 / bins)
    return omega


def _twist(bins: int) -> Array:
    return np.exp(0.5j * np.pi * np.arange(bins) / bins)


def tables_for(bins: int, real: np.dtype[Any]) -> Array:
    """The frequencies, the twist that turns the roots of 1 into those of i, and each stage's twiddles."""
    pairs, stages = np.arange(bins // 2), range(bins.bit_length() - 1)
    factors = [_twist(bins), *(np.exp(-2j * np.pi * (pairs >> s << s) / bins) for s in stages)]
    return np.concatenate([frequencies(bins), *(np.r_[f.real, f.imag] for f in factors)]).astype(real)


def samples_of(spectra: Array) -> Array:
    """`inverse` for Python: M complex values from each spectrum in the last axis."""
    bins = spectra.shape[-1] // 2
    natural = (spectra[..., :bins] + 1j * spectra[..., bins:])[..., frequencies(bins).argsort()]
    samples: Array = np.fft.ifft(np.fft.ifftshift(natural, -1)) / _twist(bins)
    return samples


@intrinsic
def _interleaved(_: Any, left: Any, right: Any) -> Any:
    picks = [i // 2 + i % 2 * left.lanes for i in range(2 * left.lanes)]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return shuffled(builder, args[0], args[1], picks)

    return Vector(left.dtype, 2)(left, right), emit


@intrinsic
def _alternate(_: Any, vector: Any, first: Any) -> Any:
    """Every other lane of two registers."""
    picks = range(first.literal_value, vector.lanes, 2)
    return Vector(vector.dtype, 1)(vector, first), lambda _, builder, __, args: shuffled(
        builder, args[0], args[0], picks
    )


@intrinsic
def larger(_: Any, left: Any, right: Any) -> Any:
    return lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b), left, right)


@intrinsic
def smaller(_: Any, left: Any, right: Any) -> Any:
    return lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), left, right)


@inlined
def get(values: Array, place: int, bins: int) -> Pair:
    return load(values, place, 1), load(values, place + bins, 1)


@inlined
def put(values: Array, place: int, bins: int, pair: Pair) -> None:
    store(values, place, pair[0])
    store(values, place + bins, pair[1])


@inlined
def plus(a: Pair, b: Pair) -> Pair:
    return a[0] + b[0], a[1] + b[1]


@inlined
def scaled(a: Pair, factor: Any) -> Pair:
    return a[0] * factor, a[1] * factor


@inlined
def times(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@inlined
def against(a: Pair, b: Pair) -> Pair:
    """a · conj(b)."""
    return a[0] * b[0] + a[1] * b[1], a[1] * b[0] - a[0] * b[1]


@inlined
def squared(a: Pair) -> Any:
    return a[0] * a[0] + a[1] * a[1]


@kernel
def forward(plan: Any, work: Array, spectrum: Array) -> None:
    """Transform work[:2M], using up work[:4M]."""
    bins, half, factors = plan.bins, plan.bins // 2, table(plan.tables, work.dtype)
    source, target = work, work[2 * bins :]
    for k in range(0, bins, lanes(work)):
        put(work, k, bins, times(get(work, k, bins), get(factors, bins + k, bins)))
    for stage in range(plan.stages):
        if stage == plan.stages - 1:
            target = spectrum
        for k in range(0, half, lanes(work)):
            a, b = get(source, k, bins), get(source, half + k, bins)
            even = plus(a, b)
            odd = times((a[0] - b[0], a[1] - b[1]), get(factors, (3 + stage) * bins + k, half))
            store(target, 2 * k, _interleaved(even[0], odd[0]))
            store(target, 2 * k + bins, _interleaved(even[1], odd[1]))
        source, target = target, source


@kernel
def inverse(plan: Any, spectrum: Array, work: Array) -> None:
    """Leave the samples in work[:2M], using up work[:4M]."""
    bins, half, factors = plan.bins, plan.bins // 2, table(plan.tables, work.dtype)
    source, target, spare = spectrum, work, work[2 * bins :]
    for stage in range(plan.stages - 1, -1, -1):
        for k in range(0, half, lanes(work)):
            real, imaginary = load(source, 2 * k, 2), load(source, 2 * k + bins, 2)
            a, b = (
                (_alternate(real, 0), _alternate(imaginary, 0)),
                (_alternate(real, 1), _alternate(imaginary, 1)),
            )
            b = against(b, get(factors, (3 + stage) * bins + k, half))
            put(target, k, bins, plus(a, b))
            put(target, half + k, bins, (a[0] - b[0], a[1] - b[1]))
        source, target, spare = target, spare, target
    for k in range(0, bins, lanes(work)):
        put(work, k, bins, scaled(against(get(source, k, bins), get(factors, bins + k, bins)), 1 / bins))
