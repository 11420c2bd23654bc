"""What `replay` takes from and hands to other tools: weights, and a picture."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from livetaps.errors import Refused
from livetaps.samples import Array
from livetaps.spec import ALGORITHMS, Spec
from livetaps_client.cli.filter_choice import DEFAULTS, new_spec
from livetaps_client.cli.options import FILE, Command, given, weights_option, weights_out_option
from livetaps_client.cli.reporting import note
from livetaps_client.recordings import Samples, Signals, check_destination
from livetaps_client.recordings.formats import handler
from livetaps_client.recordings.playback import Target
from livetaps_client.recordings.weights import WRITERS, Weights

if TYPE_CHECKING:
    from livetaps_client.picture.trace import Trace

Block = TypeVar("Block", bound=Sequence[Any])

_PICTURES = (".png", ".svg", ".pdf")


class Handover:
    """Its methods are in the order in which a replay calls them. Each does nothing without its flag."""

    def __init__(self, weights: Path | None, weights_out: Path | None, plot: Path | None) -> None:
        self.weights, self._weights_out, self._plot = weights, weights_out, plot
        self._trace: Trace | None = None

    @cached_property
    def _start(self) -> Weights | None:
        return Weights.read(self.weights) if self.weights else None

    def check(self, others: Iterable[Path | None]) -> None:
        """Refuse, before any work, an output that cannot be written. `others` are the command's files."""
        taken = [path for path in (*others, self.weights) if path]
        if self._weights_out:
            handler(self._weights_out, WRITERS, "write weights to")
            check_destination(self._weights_out, taken)
        if self._plot:
            if self._plot.suffix.lower() not in _PICTURES:
                raise Refused(
                    f"cannot draw {self._plot}: its extension must be one of {', '.join(_PICTURES)}"
                )
            check_destination(self._plot, taken)

    def keys(self, chosen: Spec) -> Spec:
        """The flags, over what the file of weights says. The columns still follow the recording."""
        if not (start := self._start):
            return chosen
        keys = {key: value for key, value in start.layout.items() if key not in ("inputs", "outputs")}
        if start.offset is not None and start.offset.any():
            keys["bias"] = True
        if start.values.dtype.kind == "c":
            keys["dtype"] = "complex128"
        algorithm = ALGORITHMS.get((keys | chosen).get("algorithm", DEFAULTS["algorithm"]))
        taken = ("algorithm", *algorithm.keys) if algorithm else ()
        return {key: value for key, value in keys.items() if key in taken} | chosen

    def new_spec(self, chosen: Spec, signals: Signals) -> Spec:
        spec = new_spec(chosen, signals)
        if self._start and "taps" not in chosen and (taps := self._start.taps_for(spec)):
            return new_spec(chosen | {"taps": taps}, signals)
        return spec

    def changes(self, spec: Spec) -> dict[str, Array]:
        """What to `set` on the filter before it runs."""
        if not self._start:
            return {}
        from livetaps.rules import rule_for

        rule, members = rule_for(spec), (spec["bank"],) if spec["bank"] else ()
        changes, notes = self._start.changes(spec, members + rule.weights_shape, "offset" in rule.shown)
        for text in notes:
            note(text)
        return changes

    def begin(self, spec: Spec, signals: Signals, rate: float | None) -> None:
        if self._plot:
            from livetaps_client.picture.trace import Trace

            self._trace = Trace(spec, signals.d_file.path.name, signals.x_names, signals.d_names, rate)

    def watching(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """The same blocks, each of which starts with x."""
        for block in blocks:
            if self._trace:
                self._trace.add_input(block[0])
            yield block

    def add(self, d: Samples, y: Samples, e: Samples) -> None:
        if self._trace:
            self._trace.add(d, y, e)

    def write(self, target: Target, history: dict[str, list[float]] | None = None) -> dict[str, Path]:
        """Gives the files that were written, by a label for each. `history` has a training's curves."""
        if self._plot and self._trace:
            from livetaps_client.picture.sheet import draw_sheet

            draw_sheet(self._trace, target.weights, self._plot, history)
        if self._weights_out:
            for text in Weights.of(target).write(self._weights_out):
                note(text)
        return given(weights=self._weights_out, plot=self._plot)


def handover_options(command: Command) -> Command:
    """Gives the command the argument `handover`."""

    @weights_option
    @weights_out_option
    @click.option(
        "--plot", type=FILE, help="Draw the signals, learning curve and response: .png, .svg or .pdf."
    )
    @wraps(command)
    def gather(
        *first: Any, weights: Path | None, weights_out: Path | None, plot: Path | None, **rest: Any
    ) -> None:
        command(*first, handover=Handover(weights, weights_out, plot), **rest)

    return gather
