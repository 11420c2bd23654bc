"""Which kernel runs a bank, and the constants and scratch that it is given."""

from collections.abc import Callable

import numpy as np

from livetaps.kernels.bank import abreast, in_turn, sweep
from livetaps.kernels.block import aligned_zeros
from livetaps.kernels.jit import Array
from livetaps.kernels.lms import settings_for
from livetaps.kernels.state import Scratch
from livetaps.rules import Rule, setup_of
from livetaps.spec import resolve

_MOST_TAPS = 24  # beyond which a member's own taps fill the vectors better
_MOST_STAGED = 1 << 14  # values of x or d, for the members that are staged together
_MOST_TILE = 256 << 10  # bytes that the sweep works in, so that they stay in the second cache
_SWEEP_KNOWS = (
    "algorithm",
    "taps",
    "bank",
    "dtype",
    "eps",
    "leak",
    "bias",
    "delay",
    "predict",
    "rate",
    "on_divergence",
)


def kernel_for(rule: Rule) -> Callable[..., int]:
    spec = rule.spec | {"mu": 1.0}
    swept = (
        spec["algorithm"] in ("lms", "nlms")
        and rule.dtype.kind == "f"
        and (spec["taps"] or np.inf) <= _MOST_TAPS
        and spec["bank"] * rule.dtype.itemsize >= sweep.CACHE_LINE
        and spec == resolve({key: spec[key] for key in (*_SWEEP_KNOWS, "mu") if key in spec})
    )
    return abreast.process if swept else in_turn.process


def layout_for(rule: Rule, pipeline: int = 0) -> Array:
    columns = max(rule.inputs, rule.outputs)
    together = min(rule.spec["bank"], max(1, 2 * sweep.CACHE_LINE // (columns * rule.dtype.itemsize)))
    rows = min(rule.period, max(1, _MOST_STAGED // (together * columns)))
    line, leak, bias = sweep.WEIGHTS + rule.taps, rule.spec.get("leak") or 0, bool(rule.spec.get("bias"))
    return setup_of(
        pipeline=pipeline,  # its address
        size=rule.size,
        together=together,
        rows=rows,  # the most samples that a member takes at once
        # For the sweep: the rows of the tile at which its parts begin, and the rule's settings
        taps=rule.taps,
        line=line,
        leaving=line + rule.taps + 1,
        leaks=leak > 0,
        biased=bias,
        **settings_for(leak, bias, rule.normalised, rule.dtype),
    )


def new_scratch(rule: Rule, layout: Array, member: Scratch, line_size: int) -> in_turn.BankScratch:
    members, dtype, sizes = rule.spec["bank"], rule.dtype, layout[0]
    staged = sizes["together"] * (sizes["rows"] * max(rule.inputs, rule.outputs) + in_turn.PADDING)
    tile = steps = lanes = 0
    if kernel_for(rule) is abreast.process:
        lag = min(abs(rule.spec["predict"] or rule.spec["delay"]), sizes["rows"])
        tile, steps = (
            (sizes["leaving"] + lag) * sweep.PITCH // dtype.itemsize,
            sizes["rows"] * abreast.STEPS_STRIDE,
        )
        lines = min(_MOST_TILE // sizes["leaving"], sweep.PITCH - 1) // sweep.CACHE_LINE
        lanes = lines * sweep.CACHE_LINE // dtype.itemsize
    return in_turn.BankScratch(
        layout=layout,
        member=member,
        line=np.zeros(line_size, dtype),
        staged=np.zeros((4, staged), dtype),
        news=np.zeros(members, np.uint8),
        mu=np.zeros(members),
        tile=aligned_zeros(int(tile), dtype),
        steps=np.zeros(steps, dtype),
        calm=np.zeros(lanes, bool),
    )
