"""Any rule, on a regressor with more terms than x's taps: see `spec.terms`."""

import math
from typing import Any, cast

import numpy as np

from livetaps.kernels.block import ALIGNMENT, SLACK
from livetaps.kernels.guard import BY_POWER
from livetaps.kernels.jit import Array
from livetaps.kernels.lms import settings_for
from livetaps.kernels.simd import REGISTER_BYTES, mask_of
from livetaps.kernels.tables import place_of
from livetaps.kernels.terms import feeding, fused
from livetaps.kernels.terms.powers import products_of
from livetaps.kernels.terms.tones import tones_of
from livetaps.rules import Rule, losses, rule_for, setup_of, starts_of
from livetaps.rules.lms import Lms
from livetaps.spec import Spec, terms
from livetaps.spec.families.lms import is_plain
from livetaps.spec.keys import TERMS

_RUN_BYTES = 1 << 16  # of the rows that are made at once, so that they are still in the cache when read


class WithTerms(Rule):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.adapt, self._sizes = feeding.adapt, terms.group_sizes(spec)
        self._learned = terms.learned_terms(spec)
        self._followed = sum(self._sizes.values()) - self._learned
        shape = terms.inner_spec(spec)
        if self._learned or spec["bias"]:
            self._take_after(rule_for(shape))
        if self.linear:
            self.weights_shape = (*[self.outputs] * (self.outputs > 1), sum(self._sizes.values()))
        self.structure, self.linear = (*self.structure, "algorithm", "taps", "rate", *TERMS), False

        self._inner_size = self.inner.size if self.inner else 0
        self._memory = self._inner_size + self.outputs * self._followed
        self._past = (spec["feedback"] + self.history) * self.outputs if spec["feedback"] else 0
        self.size = self._memory + 1 + self._past
        self._tables = self._make_tables()
        if self._is_fused():
            self.adapt, layout = fused.adapt, self._lay_out_fused(cast("Lms", self.inner))
        else:
            layout = self._lay_out(shape["inputs"], shape["inputs"] * shape["taps"])
        self.setup = setup_of(
            inner=0,
            inner_size=self._inner_size,
            memory=self._memory,
            followed=self._followed,
            step=terms.tone_step(spec, spec["notch"]) if spec["notch"] else 0.0,
            follows=self.normalised and spec.get("eps") is None,
            **{name: place_of(values) for name, values in self._tables.items()},
            taps=spec["taps"] or 0,
            inputs=self.inputs,
            feedback=spec["feedback"] or 0,
            **layout,
        )

    def _is_fused(self) -> bool:
        linear = not (self.spec["polynomial"] or self.spec["volterra"])
        windows = self.spec["taps"] or self.spec["feedback"]
        return bool(isinstance(self.inner, Lms) and self.outputs == 1 and linear and windows)

    def _take_after(self, inner: Rule) -> None:
        self.inner, self.period, self.batch, self.history = inner, inner.period, inner.batch, inner.history
        self.weights_shape, self.shown = inner.weights_shape, inner.shown
        # The default eps and the guard's measure of power see only x, or only d where there is no x.
        self.normalised = inner.normalised and bool(self.spec["taps"])
        # Nor does a normalised step bound the tones that follow by themselves.
        if inner.stability != BY_POWER and not self._followed:
            self.stability = inner.stability

    def _make_tables(self) -> dict[str, Array]:
        spec, width = self.spec, self._sizes.get("taps", 0)
        counts = [width] * (spec["polynomial"] or 1)  # of the terms of each order
        counts += [math.comb(width + order, order + 1) for order in range(1, spec["volterra"] or 0)]
        counts[0] += self._sizes.get("feedback", 0)
        return {
            "inner_setup": self.inner.setup.view(np.uint8) if self.inner else np.zeros(0, np.uint8),
            "counts": np.array(counts, np.float64),
            "products": products_of(width, spec["volterra"] or 1),
            "tones": tones_of(terms.cycles_of(spec)),
        }

    def _lay_out(self, hop: int, width: int) -> dict[str, int]:
        """The sizes that shape a regressor, and where each array starts in `work`."""
        spec, sizes, shared = self.spec, self._sizes, terms.shares_taps(self.spec)
        taps, order = spec["taps"] or 0, spec["polynomial"] or 1
        fresh = self._followed + (0 if shared else width)
        run = min(max(_RUN_BYTES // self.dtype.itemsize // max(fresh, 1), 4 * self.history, 1), self.period)
        lengths = {
            "inner_work": self.inner.work if self.inner else 0,
            "columns": 2 * SLACK + (taps + self.history + run) * self.inputs * order * (order > 1),
            "rows": 0 if shared else 2 * SLACK + (self.history + run) * width,
            "past": self._past and self._past + self.period * self.outputs,
            "phasors": run * self._followed,
            "hum": self.outputs,
            "rest": self.outputs,
        }
        starts = starts_of(lengths, ALIGNMENT // self.dtype.itemsize)
        self.work = starts["end"]
        feedback_at = sum(sizes.get(name, 0) for name in ("taps", "polynomial", "volterra"))
        return starts | {
            "shares_taps": shared,
            "order": order,
            "history": self.history,
            "feedback_at": feedback_at,
            "tones_at": feedback_at + sizes.get("feedback", 0),
            "hop": hop,
            "width": width,
            "run": run,
        }

    def _lay_out_fused(self, inner: Lms) -> dict[str, Any]:
        """Where each array starts in `work`, and the inner rule's settings. It adds the table `moves`."""
        spec, lanes = self.spec, fused.UNIT * REGISTER_BYTES // self.dtype.itemsize
        taps, past, tones = (self._sizes.get(name, 0) for name in ("taps", "feedback", "tones"))
        run = min(max(_RUN_BYTES // self.dtype.itemsize // max(tones, 1), 1), self.period)
        lengths = {"of_taps": taps, "of_past": past, "of_tones": tones}
        starts = starts_of(
            lengths | {"past": past + self.period + lanes, "phasors": run * tones + lanes}, lanes
        )
        self.work = starts["end"]
        # Each weight's place in `learned` and in `work`, in the order that users see
        kept = np.r_[inner.places["weights"], self._inner_size : self._memory]
        of_taps = np.arange(taps).reshape(-1, self.inputs)[::-1].T.ravel()
        used = np.r_[
            of_taps, starts["of_past"] + np.arange(past)[::-1], starts["of_tones"] + np.arange(tones)
        ]
        self._tables["moves"] = np.column_stack([kept, used]).astype(np.intp)
        fields: dict[str, Any] = {
            "run": run,
            "tone_terms": tones,
            "masks": mask_of(lanes, 2 * lanes, self.dtype),
        }
        fields["offset"] = int(inner.places["offset"][0]) if spec["bias"] else 0
        if not is_plain(spec):
            fields |= losses.loss_fields(spec, inner.size - 1)
        return starts | fields | settings_for(spec["leak"], spec["bias"], inner.normalised, self.dtype)

    @property
    def cost(self) -> int:
        return (self.inner.cost if self.inner else 0) + 4 * sum(self._sizes.values())

    def parts(self, learned: Array) -> dict[str, list[Array]]:
        parts = self.inner.parts(learned[: self._inner_size]) if self.inner else {}
        if self._followed:
            parts["tones"] = [self._amplitudes(learned)]
        if self._past:
            parts["feedback"] = [learned[self._memory : self.size]]
        return parts

    def start(self, learned: Array) -> None:
        if self.inner:
            self.inner.start(learned[: self._inner_size])

    def read(self, learned: Array, name: str) -> Array:
        values = self.inner.read(learned[: self._inner_size], name) if self.inner else learned[:0]
        if name != "weights" or not self._followed:
            return values
        rows = values.reshape(self.outputs, -1)[:, : self._learned]
        return np.hstack([rows, self._amplitudes(learned)]).ravel()

    def write(self, learned: Array, name: str, values: Array) -> None:
        if name == "weights" and self._followed:
            rows, self._amplitudes(learned)[:] = np.hsplit(values.reshape(self.outputs, -1), [self._learned])
            values = rows.ravel()
        if self.inner and values.size:
            self.inner.write(learned[: self._inner_size], name, values)

    def _amplitudes(self, learned: Array) -> Array:
        return learned[self._inner_size : self._memory].reshape(self.outputs, self._followed)
