"""Affine projection: NLMS that fits the last few samples at once, and so is not slowed by coloured input."""

import numpy as np

from livetaps.kernels import apa, lms
from livetaps.kernels.guard import ABSOLUTE, UNKNOWN
from livetaps.kernels.jit import Array
from livetaps.kernels.simd import REGISTER_BYTES
from livetaps.rules import losses, setup_of, starts_of
from livetaps.rules.rows import InRows
from livetaps.spec import Spec


class Apa(InRows):
    normalised = True

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.adapt, self.stability = apa.adapt, UNKNOWN if losses.is_steep(spec) else ABSOLUTE
        self.order = order = spec["order"]
        recent = dict.fromkeys(("shares", "targets", "fits"), self.outputs * order)
        fields = self.lay_out({"regressors": order}, {"gram": order**2, "free": 1} | recent)
        lanes = REGISTER_BYTES // self.dtype.itemsize
        products = order * (order + apa.LONGEST) + lanes
        sizes = {
            "energies": self.period,
            "products": products,
            "factors": order**2 * lanes,
            "columns": 4 * order,
        }
        scratch = starts_of(sizes, lanes)
        dependent = float(np.finfo(self.dtype).eps) ** (2 / 3)  # the share of a power that rounding may leave
        self.work = scratch["end"]
        self.setup = setup_of(
            order=order,
            unrolled=np.zeros(1 + order * (order <= apa.UNROLLED), np.uint8),
            dependent=dependent,
            **fields | scratch | lms.settings_for(spec["leak"], spec["bias"], True, self.dtype),
        )

    @property
    def cost(self) -> int:
        order: int = self.order
        return self.size + order**2 + order**3 // 24

    def read(self, learned: Array, name: str) -> Array:
        whole = learned.copy()
        self._settle(whole)
        return super().read(whole, name)

    def write(self, learned: Array, name: str, values: Array) -> None:
        """The earlier samples are dropped, since their errors were those of other weights."""
        self._settle(learned)
        learned[self.outputs * self.row :] = 0
        super().write(learned, name, values)

    def _settle(self, learned: Array) -> None:
        """Add to the weights what is still held as shares of the regressors."""
        (free,) = self.view(learned, "free").real
        newest = int(free) + 1 if 0 <= free < self.order else 1
        regressors = np.roll(self.view(learned, "regressors"), -newest, 0)
        shares = self.view(learned, "shares").reshape(self.outputs, self.order)
        with np.errstate(all="ignore"):  # a filter that ignores divergence may hold anything
            self.view(learned, "weights")[:] += shares @ regressors.conj()
