"""A small vectorised transform for convolution, in place.

A spectrum is M real parts and then M imaginary parts: the values of Σ x[n] tⁿ at the M roots of tᴹ = i.
So 2M real samples, read as M real and M imaginary parts, need no pass of their own and no special bins.

Each pass cuts every block into four legs. The block is the polynomial's remainder by t^(4 leg) − ρ⁴, and
its legs become the remainders by t^leg − ρ, + ρ, + iρ and − iρ. That leaves the bins in bit-reversed order.
Where M is not a power of four, a first pass makes two halves.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from livetaps.kernels.block import aligned_zeros
from livetaps.kernels.frequency.spectra import Pair, against, get, minus, plus, put, scaled, times
from livetaps.kernels.jit import Array, inlined, kernel
from livetaps.kernels.simd import (
    REGISTER_BYTES,
    Vector,
    _pointer,
    call_llvm,
    intrinsic,
    lanes,
    load,
    shuffled,
)
from livetaps.kernels.tables import table

_MOST_PASSES = 8
_NARROW = min(REGISTER_BYTES, 32)  # bytes in a vector that spans blocks. Four fit in the least M
_CELL = 16  # bytes within which shuffles are cheap
_ROOT_HALF = math.sqrt(0.5)


def frequencies(bins: int) -> Array:
    """Each bin's ω, in radians a sample, where t = exp(−iω)."""
    order = np.arange(bins).reshape([2] * (bins.bit_length() - 1)).T.ravel()
    omega: Array = 2 * np.pi * (np.fft.fftfreq(bins)[order] - 0.25 / bins)
    return omega


def tables_for(bins: int, real: np.dtype[Any]) -> tuple[Array, Array]:
    """The frequencies and then the twiddles, and where those of each pass start, from the shortest legs up.

    A block has the parts of ρ, ρ² and ρ³. Where legs are shorter than a register, each of these is a vector.
    """
    tables, starts = [omega := frequencies(bins)], np.zeros(_MOST_PASSES, np.intp)
    for level in range((bins.bit_length() - 1) // 2):
        leg, starts[level] = 4**level, sum(map(len, tables))
        angles = -leg * omega[:: 4 * leg, None]
        if leg * real.itemsize < REGISTER_BYTES:
            angles = angles.repeat(leg).reshape(-1, _NARROW // real.itemsize)
        tables.append(np.hstack([part(n * angles) for n in (1, 2, 3) for part in (np.cos, np.sin)]).ravel())
    values = aligned_zeros(sum(map(len, tables)), real)
    values[:] = np.concatenate(tables)
    return values, starts


def samples_of(spectra: Array) -> Array:
    """The inverse for Python: M complex values from each spectrum in the last axis."""
    bins = spectra.shape[-1] // 2
    natural = (spectra[..., :bins] + 1j * spectra[..., bins:])[..., frequencies(bins).argsort()]
    samples: Array = np.fft.ifft(np.fft.ifftshift(natural, -1)) * np.exp(
        -0.5j * np.pi * np.arange(bins) / bins
    )
    return samples


class _Blocks:
    """Four narrow vectors of short blocks. They move in pieces of at least a cell, and turn within cells."""

    def __init__(self, values: Any, leg: int) -> None:
        self.values, self.turns = values, 2 if leg == 1 else 0
        self.vector, self.cell = (
            Vector(values.dtype, _NARROW / REGISTER_BYTES),
            _CELL * 8 // values.dtype.bitwidth,
        )
        share = min(max(leg, self.cell) / self.vector.lanes, 1)
        self.piece = Vector(values.dtype, share * self.vector.registers)

    def _pointers(self, context: Any, builder: Any, array: Any, start: Any, n: int) -> list[Any]:
        """To each piece of the vector for leg n."""
        if n % 2:  # an empty instruction hides that pieces are neighbours, which LLVM would shuffle together
            start = builder.asm(ir.FunctionType(start.type, [start.type]), "", "=r,0", [start], False)
        offsets = range(n * self.piece.lanes, 4 * self.vector.lanes, 4 * self.piece.lanes)
        places = (builder.add(start, start.type(offset)) for offset in offsets)
        return [_pointer(context, builder, self.values, array, place, self.piece) for place in places]

    def _mixed(self, builder: Any, two: list[Any], order: Sequence[int]) -> Any:
        """In each cell, these of the lanes that the two vectors have there."""
        size, cell = self.vector.lanes, self.cell
        picks = (first + i % cell + i // cell * size for first in range(0, size, cell) for i in order)
        return shuffled(builder, two[0], two[1], picks)

    def load(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        legs, kind = [], context.get_value_type(self.piece)
        for n in range(4):
            pointers = self._pointers(context, builder, args[0], args[1], n)
            pieces = [builder.load(pointer, align=1, typ=kind) for pointer in pointers]
            legs.append(shuffled(builder, pieces[0], pieces[-1], range(self.vector.lanes)))
        legs, orders = _fenced(builder, legs), [range(first, 2 * self.cell, 2) for first in (0, 1)]
        for _ in range(self.turns):
            legs = [self._mixed(builder, two, order) for order in orders for two in (legs[:2], legs[2:])]
        return context.make_tuple(builder, signature.return_type, _fenced(builder, legs))

    def store(self, context: Any, builder: Any, _: Any, args: Any) -> None:
        legs, size = cgutils.unpack_tuple(builder, args[3]), self.piece.lanes
        orders = np.arange(2 * self.cell).reshape(2, -1).T.reshape(2, -1).tolist()  # interleaved
        for _ in range(self.turns):
            legs = [self._mixed(builder, two, order) for two in (legs[::2], legs[1::2]) for order in orders]
        for n, leg in enumerate(_fenced(builder, legs)):
            for k, pointer in enumerate(self._pointers(context, builder, args[0], args[1], n)):
                builder.store(shuffled(builder, leg, leg, range(k * size, (k + 1) * size)), pointer, align=1)


def _fenced(builder: Any, vectors: list[Any]) -> list[Any]:
    """Or LLVM would merge the turns with their neighbours, into slower instructions."""
    return [call_llvm(builder, "arithmetic.fence", vector) for vector in vectors]


@intrinsic
def _load_legs(_: Any, values: Any, start: Any, leg: Any) -> Any:
    """A vector for each of the four legs of the blocks from values[start] on."""
    blocks = _Blocks(values, leg.literal_value)
    return types.UniTuple(blocks.vector, 4)(values, types.intp, leg), blocks.load


@intrinsic
def _store_legs(_: Any, values: Any, start: Any, leg: Any, vectors: Any) -> Any:
    return types.none(values, types.intp, leg, vectors), _Blocks(values, leg.literal_value).store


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
def _three(factors: Array, at: int, step: int, size: Any) -> Any:
    return load(factors, at, size), load(factors, at + step, size), load(factors, at + 2 * step, size)


def _short_pass(butterfly: Callable[..., Any], leg: int) -> Callable[..., None]:
    @inlined
    def blocks(values: Array, bins: int, factors: Array, at: int) -> None:
        k, step = 0, _NARROW * lanes(values) // REGISTER_BYTES
        while k < bins:
            re, im = _load_legs(values, k, leg), _load_legs(values, k + bins, leg)
            rho = _three(factors, at, step, re[0]) + _three(factors, at + 3 * step, step, re[0])
            a, b, c, d = butterfly((re[0], im[0]), (re[1], im[1]), (re[2], im[2]), (re[3], im[3]), rho)
            _store_legs(values, k, leg, (a[0], b[0], c[0], d[0]))
            _store_legs(values, k + bins, leg, (a[1], b[1], c[1], d[1]))
            k, at = k + 4 * step, at + 6 * step

    return blocks


def _any_pass(butterfly: Callable[..., Any]) -> Callable[..., None]:
    ones, fours = _short_pass(butterfly, 1), _short_pass(butterfly, 4)

    @inlined
    def blocks(plan: Any, values: Array, level: int) -> None:
        bins, leg, at = plan.bins, 1 << 2 * level, plan.twiddles[np.uintp(level)]
        factors, k = table(plan.tables, values.dtype), 0
        if leg == 1:
            return ones(values, bins, factors, at)
        if leg == 4 < lanes(values):
            return fours(values, bins, factors, at)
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
        return None

    return blocks


_splits, _merges = _any_pass(_split), _any_pass(_merge)


@kernel
def forward(plan: Any, values: Array) -> None:
    bins, half = plan.bins, plan.bins // 2
    for k in range(0, half * (plan.stages % 2), lanes(values)):
        a, b = get(values, k, bins), get(values, half + k, bins)
        b = scaled((b[0] - b[1], b[0] + b[1]), _ROOT_HALF)
        put(values, k, bins, plus(a, b))
        put(values, half + k, bins, minus(a, b))
    for level in range(plan.stages // 2 - 1, -1, -1):
        _splits(plan, values, level)


@kernel
def backward(plan: Any, values: Array) -> None:
    """It leaves M times the samples."""
    bins, half = plan.bins, plan.bins // 2
    for level in range(plan.stages // 2):
        _merges(plan, values, level)
    for k in range(0, half * (plan.stages % 2), lanes(values)):
        a, b = get(values, k, bins), get(values, half + k, bins)
        put(values, k, bins, plus(a, b))
        b = minus(a, b)
        put(values, half + k, bins, scaled((b[0] + b[1], b[1] - b[0]), _ROOT_HALF))
