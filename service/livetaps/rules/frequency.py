"""Long filters in the frequency domain, with no delay: see `kernels.frequency.partitions`."""

import math
from typing import Any

import numpy as np

from livetaps.kernels.frequency import echo, fdaf, fft, partitions
from livetaps.kernels.guard import ABSOLUTE, BY_POWER
from livetaps.kernels.jit import Array
from livetaps.kernels.tables import place_of
from livetaps.rules import Rule, setup_of, starts_of
from livetaps.spec import Spec
from livetaps.spec.families.frequency import ECHO_FRAME_SECONDS, USUAL_RATE, echo_frame, window_of

_GRAIN = 32  # real numbers: whole registers, and whole complex values
_TRANSFORMS = 2.5  # what the head costs by transforms, in multiply-adds for each sample of a window and stage
_IN_TURN = 2  # partitions that `echo` constrains in a frame, beside the head. All of them would gain 0.1 dB
# Where `echo` looks first: power that falls by e in this many seconds, to a floor of this share.
_REVERBERATION, _LATE = 0.045, 0.02


class Partitioned(Rule):
    """What the rules share: the layout, and weights that are kept both as taps and as spectra."""

    def __init__(self, spec: Spec, frame: int) -> None:
        super().__init__(spec)
        self.frame, self.window = frame, window_of(frame)
        self.real = np.finfo(self.dtype).dtype
        self.floats = self.dtype.itemsize // self.real.itemsize
        self.bins = self.window * self.floats // 2
        self.partitions = math.ceil(self.taps / frame)
        self.rows = self.partitions * self.inputs
        self.history = frame + self.partitions * frame + self.window - self.taps
        # A review copies all that is learned, so those of a long filter are further apart.
        self.period = max(self.period, self.window * (8 if self.taps > 16 * self.window else 2))

    def lay_out(
        self, shared: dict[str, int], own: dict[str, int], work: int, in_turn: int, **settings: Any
    ) -> None:
        """Given the sizes of its arrays, its scratch over M, and the partitions to constrain in turn."""
        spectra, frame = self.rows * 2 * self.bins, self.frame * self.floats
        own = {"numbers": _GRAIN, "offset": self.floats, "weights": self.width * self.floats} | own
        own |= {"tail": frame, "errors": frame, "estimates": frame, "spectra": spectra}
        self._at = starts_of({"header": _GRAIN, "ring": spectra} | shared | {"shared": 0}, _GRAIN)
        self._at |= starts_of(own | {"each": 0}, _GRAIN)
        self.size = (self._at["shared"] + self.outputs * self._at["each"]) // self.floats
        self.work = max(work * self.bins // self.floats, (1 + self.inputs) * self.window + self.frame)
        self._tables, transform = fft.tables_for(self.bins, self.real)
        limits = np.finfo(self.real)
        self.setup = setup_of(
            **settings,
            **self._at,
            **{name: getattr(self, name) for name in ("taps", "inputs", "outputs", "frame", "window")},
            **{name: getattr(self, name) for name in ("bins", "partitions", "rows")},
            parts=self.floats,
            **transform,
            long_run=int(_TRANSFORMS * self.window * transform["stages"]) // min(self.taps, self.frame),
            tables=place_of(self._tables),
            in_turn=in_turn,
            turns=max(math.ceil((self.partitions - 1) / in_turn), 1),
            bias=self.spec["bias"],
            tiny=float(limits.tiny / limits.eps),
        )

    @property
    def cost(self) -> int:
        transforms = (int(self.setup["in_turn"][0]) + 3) * self.inputs * 8 * self.bins.bit_length()
        return self.outputs * (
            self.frame * self.inputs + (16 * self.rows + transforms) * self.bins // self.frame
        )

    def _own(self, learned: Array, name: str, size: int) -> Array:
        """A row for each output, of that many elements of `learned`."""
        rows = learned[self._at["shared"] // self.floats : self.size].reshape(self.outputs, -1)
        return rows[:, self._at[name] // self.floats :][:, :size]

    def _taps(self, learned: Array) -> Array:
        return self.newest_first(self._own(learned, "weights", self.width))

    def _numbers(self, learned: Array) -> Array:
        return self._own(learned, "numbers", _GRAIN // self.floats).view(self.real)

    def parts(self, learned: Array) -> dict[str, list[Array]]:
        return {"state": [learned[: self.size]]}

    def read(self, learned: Array, name: str) -> Array:
        if name == "offset":
            return self._own(learned, name, 1).flatten()
        taps = self._taps(learned)
        if learned.view(self.real)[partitions.LOOSE]:
            spectra = self._own(learned, "spectra", self.rows * self.window).view(self.real)
            samples = fft.samples_of(spectra.reshape(self.outputs, self.partitions, self.inputs, -1))
            samples = (samples if self.dtype.kind == "c" else samples.real)[..., : self.frame]
            taps = samples.swapaxes(1, 2).reshape(self.outputs, self.inputs, -1)[..., : self.taps]
        shown: Array = taps * (1 - self._numbers(learned)[:, partitions.MUTED, None, None])
        return shown.astype(self.dtype).ravel()

    def write(self, learned: Array, name: str, values: Array) -> None:
        if name == "offset":
            self._own(learned, name, 1)[:, 0] = values
            return
        self._taps(learned)[:] = values.reshape(self.outputs, self.inputs, self.taps)
        learned.view(self.real)[[partitions.AGE_LOW, partitions.LOOSE]] = (
            -1,
            0,
        )  # so the spectra are made anew


class Fdaf(Partitioned):
    """Block LMS, with each bin's step divided by its power unless `normalize` is off."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec, spec["batch"])
        self.adapt, self.batch, self.normalised = fdaf.adapt, spec["batch"], spec["normalize"]
        self.stability = ABSOLUTE if self.normalised else BY_POWER
        self.lay_out({"power": self.bins}, {}, fdaf.WORK, self.partitions, normalised=self.normalised)


class Echo(Partitioned):
    """A Kalman filter in each bin. Of the spec it reads the shapes, `dtype`, `rate` and `bias`."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec, echo_frame(spec))
        self.adapt, bins = echo.adapt, self.bins
        seconds = self.frame / (spec["rate"] or USUAL_RATE)
        decay = math.exp(-seconds / _REVERBERATION)
        whole = self.inputs * sum(decay**p + _LATE for p in range(self.partitions))
        own = {"variances": self.rows * bins, "sizes": self.rows, "spread": bins, "noise": bins}
        own |= {"cross": 2 * bins, "powers": 2 * bins}
        own |= {"pulls": self.rows * bins, "chances": self.rows, "steadiness": self.rows}
        pace = min(max(seconds / ECHO_FRAME_SECONDS, 1 / 8), 1.0)
        self.lay_out(
            {}, own, echo.WORK, _IN_TURN, pace=pace, decay=decay, early=1 / whole, late=_LATE / whole
        )

    def write(self, learned: Array, name: str, values: Array) -> None:
        super().write(learned, name, values)
        if name == "weights":
            given = values.reshape(self.outputs, -1).any(1)
            self._numbers(learned)[:, partitions.MUTED], self._numbers(learned)[:, echo.TRUST] = 0, given
