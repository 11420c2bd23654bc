"""Recursive least squares, and the Kalman filter for weights that take a random walk."""

import numpy as np

from livetaps.kernels.jit import Array
from livetaps.kernels.least_squares import recursive
from livetaps.kernels.least_squares.drift import LEVEL_SAMPLES
from livetaps.kernels.least_squares.recursive import BASED, BATCH, OPENING
from livetaps.kernels.least_squares.rotations import ANSWERS, COUNTERS, GAINS, GROUP, LEVELS, OWED, TARGETS
from livetaps.kernels.rows import TILE, fields_for
from livetaps.kernels.simd import REGISTER_BYTES, REGISTERS
from livetaps.rules import Rule, setup_of, starts_of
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
        lanes = REGISTER_BYTES // self.dtype.itemsize
        group = GROUP if self._columns > 4 and lanes >= 8 and REGISTERS >= 32 else 4  # rows swept together
        tile = max(TILE * lanes, group)
        self._rows = self._columns + -self._columns % group
        self._stride = max(self._rows + -self._rows % lanes + lanes, 8)
        self.size = (self._rows + TARGETS + 2 * self.outputs) * self._stride
        regressor = fields_for(self.width, False, self.dtype)
        slot, sources = max(regressor["row"], self._stride), self.inputs + spec["bias"]
        ceilings, samples = ANSWERS + 2 * self.outputs, max(BATCH, self._rows) + group
        line = ceilings + sources
        work = starts_of(
            {"slots": BATCH * slot + tile, "before": group * line, "ledger": samples * line}
            | {"notes": 2 * group * samples, "stage": group * group}
            | {"changes": (group + 1 + self.outputs) * tile, "solution": self.outputs * self._stride},
            lanes,
        )
        self.work = work["end"]
        drift, self._growth = spec.get("drift", 0.0), 1 / spec.get("forget", 1.0)
        self.setup = setup_of(
            **work | regressor,
            group=np.zeros(group, self.dtype),
            rows=self._rows,
            stride=self._stride,
            slot=slot,
            tile=np.zeros(tile, self.dtype),
            line=line,
            sources=sources,
            ceilings=ceilings,
            columns=self._columns,
            outputs=self.outputs,
            level_share=1 / (LEVEL_SAMPLES * self._columns),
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
            "levels": [rest[LEVELS, : self.inputs]],
            "owed": [rest[OWED, : self._columns]],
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
