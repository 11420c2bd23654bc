"""One run of `replay`: blocks in, through the filter, and results out to all that take them."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any

from livetaps.samples import Shapes
from livetaps_client.cli.reporting import progress_bar
from livetaps_client.cli.resuming import Resumption
from livetaps_client.recordings import Samples, Signals
from livetaps_client.recordings.pacing import Ending, paced, read_ahead
from livetaps_client.recordings.playback import Target, play
from livetaps_client.recordings.score import Score
from livetaps_client.recordings.signals import Blocks

Taker = Callable[[Samples, Samples, Samples], None]  # of d, y and e


@dataclass(frozen=True)
class Run:
    signals: Signals
    passes: float  # may be infinite
    pace: float | None  # in samples a second
    ending: Ending = field(default_factory=Ending)

    def blocks(self) -> Blocks:
        for _ in islice(count(), None if self.passes == math.inf else int(self.passes)):
            yield from self.signals.blocks()

    def through(
        self, target: Target, blocks: Blocks, takers: Sequence[Taker], resumption: Resumption | None = None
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
            for d, y, e in play(target, blocks, resumption.process if resumption else None):
                if not signals.d_columns:
                    score.samples += len(y)
                elif shapes.classes:
                    score.add_answers(
                        shapes.aims(shapes.nothing, d.ravel()).reshape(e.shape), y, e, shapes.classes
                    )
                else:
                    score.add(d, e)
                for take in takers:
                    take(d, y, e)
                done = score.samples / signals.d_file.length
                advance(done % 1 if self.passes == math.inf else done / self.passes)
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
