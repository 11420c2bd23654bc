"""What a rule's kernel is given, and how it is called.

Every rule has one kernel, `adapt(setup, learned, work, block)`:

- `setup` is an array of records of the rule's own type: constants that follow from the spec.
- `learned` holds all that the rule changes, so copying it copies the rule.
- `work` is scratch, which holds anything at all when the call begins.

For each sample in turn it writes y from the weights as they stand, and then updates them. The pipeline
calls it by address, so that each is compiled once however many there are of the other. That way `setup`
arrives as bytes, so its length means nothing.

The guard may put an older `learned` back at any sample, and tries one on single samples with a step of 0.
So a rule that keeps anything of the signals in `learned` notes there the age that it expects next, and
starts that part afresh, from the line, when `block.age` is another.
"""

import ctypes
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types

from livetaps.kernels.jit import Array
from livetaps.kernels.simd import intrinsic

ALIGNMENT = 64  # bytes, of `learned` and `work`
SLACK = 64  # finite values of no meaning that may be read before the first regressor and after the last


class Block(NamedTuple):
    """A run of samples, at most one period long. All its values are finite."""

    line: Array  # regressor i is line[first + i * hop :][:width]: oldest sample first, inputs side by side
    first: int
    hop: int
    width: int
    outputs: int
    eps: float  # for normalised rules
    mu: Array  # a step for each sample, of the real type. Where it is 0 nothing at all is learned
    d: Array  # len(mu) rows of `outputs`, flat
    y: Array  # likewise, to be filled. Unlike the line, these three have no slack
    measured: Array  # for each sample, whether d is a measurement. If not, it is 0 or junk
    age: int  # of the first sample: how many came before it since the last reset


def period_of(width: int) -> int:
    """The samples between the pipeline's reviews. It shapes results, so it depends on the spec alone."""
    return min(max(512, 1 << (width - 1).bit_length()), 4096)


def aligned_zeros(size: int, dtype: np.dtype[Any]) -> Array:
    raw = np.zeros(size * dtype.itemsize + ALIGNMENT, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % ALIGNMENT
    return raw[start : start + size * dtype.itemsize].view(dtype)


def array_type(dtype: Any, readonly: bool = False) -> Any:
    return types.Array(numba.from_dtype(np.dtype(dtype)), 1, "C", readonly=readonly)


def adapt_types(setup: np.dtype[Any], dtype: np.dtype[Any]) -> tuple[Any, ...]:
    """The types of the arguments of `adapt`."""
    samples, steps = array_type(dtype), array_type(np.finfo(dtype).dtype)
    block = types.NamedTuple(
        [samples, *[types.intp] * 4, types.float64, steps, samples, samples, array_type(bool), types.intp],
        Block,
    )
    return array_type(setup), samples, samples, block


def _slim(builder: Any, kind: Any, value: Any) -> Any:
    """Without those fields of its arrays that only numba's runtime reads, so that they need not be passed."""
    if isinstance(kind, types.Array):
        for field in range(2):  # meminfo and parent
            value = builder.insert_value(value, value.type.elements[field](ir.Undefined), field)
    for index, part in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
        value = builder.insert_value(value, _slim(builder, part, builder.extract_value(value, index)), index)
    return value


def _call_at(result: Any, *kinds: Any) -> Any:
    """The typing of a call to the kernel at an address. Arrays are passed alike whatever they hold."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        calls = context.call_conv
        pointer = builder.inttoptr(args[0], calls.get_function_type(result, kinds).as_pointer())
        given = [_slim(builder, *pair) for pair in zip(kinds, args[1:], strict=True)]
        status, value = calls.call_function(builder, pointer, result, kinds, given)
        with builder.if_then(status.is_error, likely=False):
            calls.return_status_propagate(builder, status)
        return value

    return result(types.intp, *kinds), emit


@intrinsic
def call_rule(_: Any, address: Any, setup: Any, learned: Any, work: Any, block: Any) -> Any:
    return _call_at(types.none, setup, learned, work, block)


@intrinsic
def call_pipeline(_: Any, address: Any, state: Any, scratch: Any, x: Any, d: Any, y: Any, e: Any) -> Any:
    """By address too, so that all its callers share one compiled pipeline."""
    return _call_at(types.intp, state, scratch, x, d, y, e)
