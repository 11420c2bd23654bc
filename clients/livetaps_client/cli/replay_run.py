"""One run of `replay`: blocks in, through the filter, and results out to all that take them."""

import math
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count, islice
from typing import TYPE_CHECKING, Any

from livetaps.samples import Shapes
from livetaps_client.cli.handover import Handover
from livetaps_client.cli.reporting import progress_bar
from livetaps_client.recordings import Output, Signals
from livetaps_client.recordings.pacing import Ending, paced, read_ahead
from livetaps_client.recordings.playback import Target, play
from livetaps_client.recordings.score import Score
from livetaps_client.recordings.signals import Blocks

if TYPE_CHECKING:
    from livetaps_client.cli.resuming import Resumption
    from livetaps_client.recordings.tables import Printed


@dataclass(frozen=True)
class Run:
    signals: Signals
    passes: float  # may be infinite
    pace: float | None  # in samples a second
    output: "Output | Printed | None"
    handover: Handover
    ending: Ending = field(default_factory=Ending)

    def blocks(self) -> Blocks:
        for _ in islice(count(), None if self.passes == math.inf else int(self.passes)):
            yield from self.signals.blocks()

    def through(
        self, target: Target, blocks: Blocks, resumption: "Resumption | None" = None
    ) -> tuple[dict[str, Any], float]:
        """Play them all. Returns what --json prints, and the seconds that it took."""
        signals, ending, shapes = self.signals, self.ending, Shapes(target.spec)
        score = Score(shapes.outputs)
        skipped_before = resumption.bookmark.skipped if resumption else target.stats["skipped"]
        start = time.monotonic()
        with progress_bar(signals.d_file.path.name) as advance, ExitStack() as stack:
            if signals.live or self.passes == math.inf:
                stack.enter_context(ending.on_signals())
                blocks = ending.on_faults(blocks)
            blocks = stack.enter_context(read_ahead(blocks, ending, signals.live))
            if self.pace:
                blocks = paced(blocks, self.pace, ending, resumption.played if resumption else 0)
            for d, y, e in play(
                target, self.handover.watching(blocks), resumption.process if resumption else None
            ):
                if not signals.d_columns:
                    score.samples += len(y)
                elif shapes.classes:
                    score.add_answers(d, y, e, shapes.classes)
                else:
                    score.add(d, e)
                if self.output:
                    self.output.append(y, e)
                self.handover.add(d, y, e)
                done = score.samples / signals.d_file.length
                advance(done % 1 if self.passes == math.inf else done / self.passes)
        if not score.samples:
            ending.finish()  # an empty result must not replace an older one
        if resumption:
            resumption.end(finished=not (ending.signal or ending.fault))
        report = {
            "samples": score.samples,
            "skipped": target.stats["skipped"] - skipped_before,
            "mse": score.mse,
            "reduction_db": score.reduction_db,
            "weights": target.weights,
            "offset": target.offset,
            "spec": target.spec,
        }
        if shapes.classes:
            report["accuracy"] = score.accuracy
        if resumption:
            report["resumed"] = resumption.played
        return report, time.monotonic() - start
