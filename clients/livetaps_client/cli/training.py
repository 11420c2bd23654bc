"""`replay` on a training set: its flags, the training, and its learning curve."""

import time
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from livetaps.samples import Shapes
from livetaps.spec import ALGORITHMS, Spec
from livetaps.spec.training import TRAINING, training_for
from livetaps_client.cli.options import Command, checked_option, given
from livetaps_client.cli.reporting import note, progress_bar
from livetaps_client.recordings import Samples, Signals
from livetaps_client.recordings.playback import shaped
from livetaps_client.recordings.recording import block_rows
from livetaps_client.recordings.signals import Blocks
from livetaps_client.terminal.text import counted, number

if TYPE_CHECKING:
    from livetaps.filter import Filter
    from livetaps.filter.training import History

_FLAGS = {
    "epochs": "Train on the recording this many times. The next three flags imply a default.",
    "shuffle": "Train on the (u, d) pairs in a new order in each epoch, drawn from --seed.",
    "validation": "Hold out this share of the samples from training, such as 0.2, and score it.",
    "patience": "Stop training after this many epochs with no gain, and keep the best.",
}
_CURVES = ("mse", "accuracy", "validation_mse", "validation_accuracy")
_MOST_ROWS = 12  # of the learning curve, in the summary


def training_options(command: Command) -> Command:
    """Gives the command the argument `training`: options for `Filter.fit`, or none if it is not to train."""

    @wraps(command)
    def gather(*first: Any, **rest: Any) -> None:
        training = given(**{name: rest.pop(name) for name in _FLAGS})
        command(*first, training=training and {"shuffle": False} | training, **rest)

    for name, meaning in reversed(_FLAGS.items()):
        if name == "shuffle":
            click.option("--shuffle", is_flag=True, default=None, help=meaning)(gather)
        else:
            checked_option(name, TRAINING[name].kind, meaning, metavar="N")(gather)
    return gather


def take_seed(chosen: Spec, loaded: bool) -> dict[str, int]:
    """--seed draws the orders. It stays among the spec's flags only if it draws first weights too."""
    algorithm = ALGORITHMS.get(chosen.get("algorithm", ""))
    draws_weights = algorithm and "seed" in algorithm.keys and not loaded
    return given(seed=chosen.get("seed") if draws_weights else chosen.pop("seed", None))


@dataclass(frozen=True)
class Trained:
    frozen: "Filter"  # a copy that is ready to show what the recording now gives
    history: "History"
    kept: int  # the epoch whose weights the filter has
    x: Samples
    d: Samples
    seconds: float

    def blocks(self) -> Blocks:
        rows = block_rows(self.x.shape[1] + self.d.shape[1])
        for start in range(0, len(self.d), rows):
            yield self.x[start : start + rows], self.d[start : start + rows]

    @property
    def _curves(self) -> dict[str, list[float]]:
        return {name: values for name in _CURVES if (values := getattr(self.history, name))}

    @property
    def report(self) -> dict[str, Any]:
        """What --json gains."""
        history = self.history
        counts = {
            "epochs": history.epochs,
            "best_epoch": history.best_epoch,
            "held_out": len(history.held_out),
        }
        return counts | {"history": self._curves}

    def curve(self) -> str:
        """A table of the first epochs, ever fewer of the later ones, and the best."""
        history, curves = self.history, self._curves
        spaced = np.geomspace(1, history.epochs, _MOST_ROWS).round().astype(int).tolist()
        epochs = (
            range(1, history.epochs + 1) if history.epochs <= _MOST_ROWS else {*spaced, history.best_epoch}
        )
        lines = ["EPOCH" + "".join(f"  {name.replace('_', ' ').upper():>9}" for name in curves)]
        for epoch in sorted(epochs):
            cells = (
                f"  {_shown(name, each[epoch - 1]):>{max(len(name), 9)}}" for name, each in curves.items()
            )
            lines.append(f"{epoch:5,}{''.join(cells)}" + "  best" * (epoch == history.best_epoch))
        return "\n".join(lines)

    def facts(self) -> list[tuple[str, str]]:
        history = self.history
        early = f", and went back to epoch {self.kept:,}" if self.kept < history.epochs else ""
        facts = [("trained", f"for {counted(history.epochs, 'epoch')}{early}")]
        if scores := [
            f"{name.removeprefix('validation_')} {_shown(name, values[self.kept - 1])}"
            for name, values in self._curves.items()
            if name.startswith("validation_")
        ]:
            facts.append(("held out", f"{len(history.held_out):,} samples: {', '.join(scores)}"))
        return facts


def _shown(curve: str, value: float) -> str:
    return f"{value:.1%}" if curve.endswith("accuracy") else number(value)


def train(filter: "Filter", signals: Signals, options: dict[str, Any], changes: dict[str, Any]) -> Trained:
    """The recording is read into memory. Of the changes, freezing waits until the end."""
    from livetaps.filter.training import frozen_at_start

    start, shapes = time.monotonic(), Shapes(filter.spec)
    x, d = map(np.concatenate, zip(*signals.blocks(), strict=True))
    if shapes.classes and not options["shuffle"] and np.count_nonzero(np.diff(d, axis=0)) < shapes.classes:
        note("the rows are sorted by class, so add --shuffle")
    filter.set(**changes | ({"frozen": False} if "frozen" in changes else {}))
    epochs = training_for(filter.spec, options)["epochs"]
    with progress_bar("training") as advance:
        history = filter.fit(
            *shaped(shapes, x, d), on_epoch=lambda so_far: advance(so_far.epochs / epochs), **options
        )
    filter.set(frozen=changes.get("frozen"))
    kept = history.best_epoch if "patience" in options else history.epochs
    return Trained(frozen_at_start(filter), history, kept, x, d, time.monotonic() - start)
