"""What the rules that keep running means and covariances share."""

from typing import Any

import numpy as np

from livetaps.kernels.jit import Array
from livetaps.kernels.simd import REGISTER_BYTES
from livetaps.rules import Rule
from livetaps.spec import Spec

# By bits. Beyond this memory, a sample's share would be lost in rounding.
LONGEST = {32: 2.0**17, 64: 2.0**40}


class Statistical(Rule):
    """`learned` is mostly rows that are laid out like a regressor, and padded to whole registers."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.limits = np.finfo(self.dtype)
        self.lanes = REGISTER_BYTES // self.dtype.itemsize
        self.stride = self.width + -self.width % self.lanes
        self.fields: dict[str, Any] = {
            "stride": self.stride,
            "forget": spec["forget"] or 1.0,
            "longest": LONGEST[self.limits.bits],
            "tiny": float(self.limits.tiny),
            "filling": self.filling + max(spec["delay"], 0),  # the zeros before the first x are no samples
        }

    def rows(self, values: Array) -> Array:
        return values.reshape(-1, self.stride)[:, : self.width]

    def as_shown(self, rows: Array) -> Array:
        """A view in the users' order: each input's taps together, newest first."""
        return rows.reshape(-1, self.taps, self.inputs)[:, ::-1].transpose(0, 2, 1)
