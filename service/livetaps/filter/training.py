"""Learning from a training set: epochs, a validation split, and early stopping."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from livetaps.errors import Diverged, Refused
from livetaps.filter.design import Design
from livetaps.filter.epochs import AsPairs, InOrder, Signals, copy_of, listen, passed_over, rewind
from livetaps.filter.events import Event
from livetaps.kernels.jit import Array
from livetaps.kernels.state import State
from livetaps.spec import Spec
from livetaps.spec.training import bound_to_order, training_for

if TYPE_CHECKING:
    from livetaps.filter import Filter

_LAST_PERIODS = 4  # from which a filter knows how loud its signals are


@dataclass
class History:
    """The learning curves, with a value for each epoch. One that does not apply is empty.

    `mse` and `accuracy` are of the outputs before each update. Validation follows each epoch.
    """

    mse: list[float] = field(default_factory=list)
    validation_mse: list[float] = field(default_factory=list)
    accuracy: list[float] = field(default_factory=list)
    validation_accuracy: list[float] = field(default_factory=list)
    best_epoch: int = 0  # from 1: the one with the least validation_mse, or else mse
    held_out: Array = field(default_factory=lambda: np.zeros(0, int), repr=False)  # indices into x and d

    @property
    def epochs(self) -> int:
        """How many were run."""
        return len(self.mse)


class _Split(NamedTuple):
    training: Signals
    validation: Signals | None = None
    start: int = 0  # the first sample of `validation` to be scored. Those before it fill the taps
    held_out: Array = np.zeros(0, int)


def fit(
    filter: "Filter", x: Any, d: Any, on_epoch: Callable[[History], None] | None = None, **given: Any
) -> History:
    """Train a copy of the state, which becomes the filter's only if all goes well.

    The options are those of `spec.training`. `validation` may also be a recording of its own, as (x, d).
    """
    design, spec = filter._design, filter._spec
    apart = given.pop("validation") if isinstance(given.get("validation"), tuple | list) else None
    options = training_for(spec, given)
    seed = options["seed"] if options["shuffle"] else None
    _check_can_learn(filter._state)

    recording = _signals(design, x, d)
    if apart is None:
        split = _split(design, recording, options["validation"], seed)
    elif len(apart) == 2:
        split = _Split(recording, _signals(design, *apart))
    else:
        raise Refused("validation must be a share of the samples, such as 0.2, or a pair (x, d)")
    training, validation, start, held_out = split
    history = History(held_out=held_out)

    state = best = copy_of(design, filter._state)
    as_pairs = seed is not None or (design.rule.batch > 1 and not bound_to_order(spec))
    epochs = AsPairs(design, state, training, seed) if as_pairs else InOrder(design, state, training)
    divergences, patience, least = epochs.divergences(), options["patience"], math.inf
    for epoch in range(1, options["epochs"] + 1):
        results = epochs.present()
        if spec["on_divergence"] == "stop" and epochs.divergences() > divergences:
            message = f"the filter diverged in epoch {epoch:,}, so it was left as it was; set a smaller mu"
            raise Diverged(message, count=filter.count)
        _record(design, *results, history.mse, history.accuracy, "to learn from")
        if validation is not None:
            epochs.settle()
            results = listen(design, copy_of(design, state), validation, max(start, passed_over(spec)))
            _record(design, *results, history.validation_mse, history.validation_accuracy, "to validate on")
        if (error := (history.validation_mse or history.mse)[-1]) < least or epoch == 1:
            least, history.best_epoch = error, epoch
            if patience:
                epochs.settle()
                best = copy_of(design, state)
        if on_epoch:
            on_epoch(history)
        if patience and epoch - history.best_epoch >= patience:
            break

    epochs.settle()
    if as_pairs or start:
        _go_to_the_end(design, best, recording if start else training)
    filter._state = best
    filter._forget_waiting()
    if times := epochs.divergences() - divergences:
        message = (
            f"the filter diverged in training, {times:,} time(s), and went back to its last good weights"
        )
        filter._announce([Event("diverged", filter.count, message)])
    return history


def _go_to_the_end(design: Design, state: State, recording: Signals) -> None:
    """Fill the taps and the levels as a stream would have. The default eps must hear how loud x ever was."""
    heard = len(recording.x) if design.plan["follows"][0] else _LAST_PERIODS * design.rule.period
    listen(design, state, recording, max(len(recording.x) - heard, 0))


def frozen_at_start(filter: "Filter") -> "Filter":
    """A frozen copy with empty taps, which shows what training has made of a recording."""
    frozen = copy.copy(filter)
    rewind(frozen._design, frozen._state, 0)
    frozen._forget_waiting()
    frozen.set(frozen=True)
    return frozen


def _check_can_learn(state: State) -> None:
    if state.progress["frozen"].any():
        raise Refused("this filter is frozen, so it would learn nothing; set frozen to false first")
    if state.progress["stopped"].any():
        raise Refused("this filter has diverged and stopped; set a smaller mu, or reset it, first")


def _signals(design: Design, x: Any, d: Any) -> Signals:
    shapes = design.shapes
    has_d = d is not None
    x, d, _ = shapes.flatten(x, d)
    if not (has_d or shapes.reconstructs or design.rule.blind):
        raise Refused("fit needs d, the signal to learn")
    if not (samples := shapes.count(x, d)):
        raise Refused("fit needs samples, but was given none")
    x, d = d if shapes.predicts else x, shapes.aims(x, d)
    return Signals(x.reshape(samples, -1), d.reshape(samples, d.size // samples))


def _are_rows(spec: Spec) -> bool:
    """Whether each pair stands alone, as the rows of a table do."""
    reaches = any(spec.get(key) for key in ("delay", "predict", "feedback", "tones"))
    return spec["taps"] == 1 and not (reaches or bound_to_order(spec))


def _split(design: Design, recording: Signals, share: float | None, seed: int | None) -> _Split:
    if not share:
        return _Split(recording)
    held_out = _held_out(design, recording, share, seed)
    if _are_rows(design.rule.spec):
        training = Signals(*(np.delete(signal, held_out, 0) for signal in recording))
        return _Split(training, recording.part(held_out), 0, held_out)
    return _Split(recording.part(slice(held_out[0])), recording, int(held_out[0]), held_out)


def _held_out(design: Design, recording: Signals, share: float, seed: int | None) -> Array:
    """The end of the recording. Of rows that are shuffled, a random few, with each class in proportion."""
    samples = len(recording.x)
    count = max(round(share * samples), 1)
    if count >= samples:
        raise Refused(f"validation={share:g} leaves none of the {samples:,} sample(s) to learn from")
    if seed is None or not _are_rows(design.rule.spec):
        return np.arange(samples - count, samples)
    order = np.random.default_rng([seed, samples]).permutation(samples)
    if design.shapes.classes:
        order = order[recording.d.argmax(1)[order].argsort(kind="stable")]
    return np.sort(order[((np.arange(count) + 0.5) * samples / count).astype(int)])


def _record(design: Design, y: Array, e: Array, mse: list[float], accuracy: list[float], use: str) -> None:
    """Add an epoch to the curves. Samples with no error are left out."""
    if math.isnan(energy := float(np.vdot(e, e).real)):
        known = ~np.isnan(e)
        blown_up = not np.isfinite(y).all()
        y, e = y[known], e[known]
        energy = math.inf if blown_up else float(np.vdot(e, e).real)
    if not (e.size or energy):
        raise Refused(
            f"there is no sample {use}: each has a missing x or d, or comes before the taps are full"
        )
    mse.append(energy / max(e.size, 1))
    if (classes := design.shapes.classes) and math.isfinite(energy):
        answers, truths = (each.reshape(-1, classes).argmax(1) for each in (y, y + e))
        accuracy.append(int(np.count_nonzero(answers == truths)) / len(answers))
    elif classes:
        accuracy.append(0.0)
