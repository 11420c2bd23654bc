"""Recursive least squares, and the Kalman filter for weights that take a random walk."""

import numpy as np

from livetaps.kernels.jit import Array
from livetaps.kernels.least_squares import recursive
from livetaps.kernels.least_squares.recursive import BASED, BATCH, OPENING
from livetaps.kernels.least_squares.rotations import ALPHA, COUNTERS, GAINS, GROUP, LEVELS, TARGETS
from livetaps.kernels.simd import REGISTER_BYTES
from livetaps.rules import Rule, setup_of
from livetaps.spec import Spec

FLOORS = {32: 1e-5, 64: 1e-10}  # by bits: the least known of any direction, over its input's energy


def shown_parts(rule: Rule, rows: Array) -> dict[str, list[Array]]:
    """The weights and offsets in a row for each output, which is a regressor followed by the constant."""
    weights = rule.newest_first(rows[:, : rule.width])
    return {"weights": [weights]} | ({"offset": [rows[:, rule.width]]} if rule.spec["bias"] else {})


class Rls(Rule):
    """w solves (δλⁿI + Σ λⁿ⁻ⁱ conj(u) uᵀ) w = Σ λⁿ⁻ⁱ conj(u) d. With `drift`, P grows by that times I."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        limits = np.finfo(self.dtype)
        self.adapt, self._tiny = recursive.adapt, float(limits.tiny / limits.eps)
        self._columns = self.width + spec["bias"]
        self._rows = self._columns + -self._columns % GROUP
        register = REGISTER_BYTES // self.dtype.itemsize
        lanes = max(register, GROUP)
        self._stride = self._rows + -self._rows % lanes + lanes
        self.size = (self._rows + TARGETS + 2 * self.outputs) * self._stride
        slot, sources = self._stride + ALPHA + 1 + -(ALPHA + 1) % lanes, self.inputs + spec["bias"]
        spare = BATCH * (slot + sources)
        self.work = spare + (1 + self.outputs) * self._stride
        drift, self._growth = spec.get("drift", 0.0), 1 / spec.get("forget", 1.0)
        self.setup = setup_of(
            rows=self._rows,
            stride=self._stride,
            slot=slot,
            sources=sources,
            ceilings=BATCH * slot,
            spare=spare,
            columns=self._columns,
            unit=np.eye(1, 2 * register, register, self.dtype)[0],  # a window on it has a 1 in any lane
            width=self.width,
            inputs=self.inputs,
            floor=FLOORS[limits.bits],
            tiny=self._tiny,
            slightest=self._tiny**0.8,  # of all the inputs' energy, so that a silent one cannot overflow
            drift=-1.0 if drift is None else drift,
            growth=limits.dtype.type(self._growth),
            bias=spec["bias"],
        )

    def _split(self, learned: Array) -> tuple[Array, Array, Array, Array]:
        """U, the rows that follow it, z and the base."""
        matrix, columns = learned[: self.size].reshape(-1, self._stride), self._columns
        rest = matrix[self._rows :]
        z, base = np.split(rest[TARGETS:, :columns], 2)
        return matrix[:columns, :columns], rest, z, base

    def parts(self, learned: Array) -> dict[str, list[Array]]:
        upper, rest, z, base = self._split(learned)
        return shown_parts(self, base) | {
            "factor": [row[j + 1 :] for j, row in enumerate(upper)],
            "gains": [rest[GAINS, : self._columns]],
            "levels": [rest[LEVELS, : self._columns]],
            "counters": [rest[COUNTERS, : BASED + 1]],
            "targets": [z],
        }

    def start(self, learned: Array) -> None:
        rest, delta = self._split(learned)[1], self.spec["delta"]
        rest[GAINS, : self._columns] = self._growth / min(max(delta or 0, self._tiny), 1 / self._tiny)
        rest[COUNTERS, OPENING] = 0 if delta else self._columns

    def _weights(self, learned: Array) -> Array:
        upper, _, z, base = self._split(learned)
        change = z.copy()
        with np.errstate(all="ignore"):
            for j in reversed(range(self._columns - 1)):
                change[:, j] -= change[:, j + 1 :] @ upper[j, j + 1 :]
            weights: Array = base + change
        return weights

    def read(self, learned: Array, name: str) -> Array:
        return shown_parts(self, self._weights(learned))[name][0].flatten()

    def write(self, learned: Array, name: str, values: Array) -> None:
        _, rest, z, base = self._split(learned)
        base[:] = self._weights(learned)
        z[:], rest[COUNTERS, BASED] = 0, 1
        super().write(learned, name, values)
