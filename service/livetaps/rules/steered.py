"""LMS and NLMS with another direction, a step that tunes itself, batches or an optimiser."""

import math

import numpy as np

from livetaps.kernels import lms, steered
from livetaps.kernels.block import ALIGNMENT, SLACK
from livetaps.kernels.guard import ABSOLUTE, UNKNOWN
from livetaps.kernels.jit import Array
from livetaps.kernels.steered import cosines, directions, tuning
from livetaps.rules import losses, setup_of, starts_of
from livetaps.rules.rows import InRows
from livetaps.spec import Spec
from livetaps.spec.optimisers import OPTIMISERS, is_optimised

_DIRECTIONS = {
    "sign_data": directions.SIGNS,
    "proportionate": directions.PROPORTIONATE,
    "whiten": directions.WHITENED,
}
_TUNINGS = {None: 0, "gradient": tuning.GRADIENT, "gngd": tuning.GNGD}
_ROOM = 8192  # bytes of directions that are made ahead, so that they are still in the cache when read


class Steered(InRows):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.adapt, self.batch = steered.adapt, spec["batch"]
        self.normalised, tune = "eps" in spec, spec.get("tune")
        optimiser, batches = OPTIMISERS[spec.get("optimizer", "sgd")], self.batch > 1 or is_optimised(spec)
        unbounded = batches or tune == "gngd" or spec["sign_data"] or losses.is_steep(spec)
        self.stability = UNKNOWN if unbounded else ABSOLUTE

        span = self.taps + -self.taps % (ALIGNMENT // self.dtype.itemsize)
        transform = {
            "tables": cosines.TABLES * span,
            "cosines": span * self.inputs,
            "sines": span * self.inputs,
        }
        transform |= {"powers": span * self.inputs, "oldest": self.inputs, "loudest": 1, "expected": 1}
        fields = self.lay_out(
            {"changes": self.outputs if tune or batches else 0}  # a batch's sum, or a tuned step's trace
            | {name: self.outputs * (name in optimiser.moments) for name in ("velocities", "squares")},
            (transform if spec.get("whiten") else dict.fromkeys(transform, 0))
            | {"filled": int(batches), "corrections": 2 * optimiser.corrected}
            | {"tuned": 2 * self.outputs if tune else 0},
        )
        rho = spec.get("rho") or (0.1 if tune == "gngd" else 0.2 / math.sqrt(self.width + 16))
        memory = 32 * (self.width + 16)  # of a trace, which would else outlive the steps it tells of
        self.setup = setup_of(
            direction=next((code for key, code in _DIRECTIONS.items() if spec.get(key)), directions.STRAIGHT),
            proportionate=float(spec.get("proportionate", 0)),
            tune=_TUNINGS[tune],
            rho=float(rho),
            factors=np.exp(np.array([-1, 1]) * min(rho, 100)),  # far less takes a share from end to end
            fading=1 - 1 / memory,
            batch=self.batch,
            batches=batches,
            optimised=is_optimised(spec),
            momentum=optimiser.momentum,
            decay=optimiser.decay,
            corrected=optimiser.corrected,
            taps=self.taps,
            span=span,
            inputs=self.inputs,
            count=self.count,
            rate=1 / (8 * self.taps + 128),  # of the cosines' powers
            renewal=max(512, 8 << self.taps.bit_length()),  # samples: a power of two
            **fields | self._lay_out_work(),
            **lms.settings_for(spec["leak"], spec["bias"], self.normalised, self.dtype),
        )

    def _lay_out_work(self) -> dict[str, int]:
        """Where each array starts, and the `most` samples whose directions are made at once."""
        aligned, room = ALIGNMENT // self.dtype.itemsize, max(_ROOM // self.dtype.itemsize, self.width)
        stride, most, u, v = self.row + aligned, self.period, 0, self.row
        if self.spec.get("whiten"):
            most = max(room // stride, 4)
            u = v = most * stride
        elif self.spec["sign_data"]:
            most = min(room // self.inputs + 1, most)
            v = self.width + (most - 1) * self.inputs
        sizes = dict.fromkeys(("energies", "scales", "gains"), self.period) | {
            "u": u,
            "v": v,
            "sum": self.row,
        }
        starts = starts_of({name: size + SLACK for name, size in sizes.items()}, aligned)
        self.work = starts["end"]
        return starts | {"stride": stride, "most": most}


class Whitened(Steered):
    """It keeps its weights as cosines: the orthonormal DCT-II of each input's."""

    def newest_first(self, rows: Array) -> Array:
        return rows

    def read(self, learned: Array, name: str) -> Array:
        values = super().read(learned, name)
        if name != "weights":
            return values
        rows, size = values.reshape(-1, self.taps), 2 * self.taps
        with np.errstate(all="ignore"):  # a filter that ignores divergence may hold anything
            both = np.fft.fft(rows * self._shift, size) + size * np.fft.ifft(rows * self._shift.conj(), size)
            return self._own(both[:, : self.taps])

    def write(self, learned: Array, name: str, values: Array) -> None:
        if name == "weights":
            rows = values.reshape(-1, self.taps)
            values = self._own(np.fft.fft(np.hstack([rows, rows[:, ::-1]]))[:, : self.taps] * self._shift)
        super().write(learned, name, values)

    @property
    def _shift(self) -> Array:
        """What turns a Fourier transform of twice the length into cosines: half a sample's delay, scaled."""
        k = np.arange(self.taps)
        shift: Array = np.exp(-0.5j * np.pi * k / self.taps) / np.sqrt(np.where(k, 2, 4) * self.taps)
        return shift

    def _own(self, values: Array) -> Array:
        return (values if self.dtype.kind == "c" else values.real).astype(self.dtype).ravel()
