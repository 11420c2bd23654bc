"""How a sender's `at` maps to a stream's indices, across its reboots and leaps."""

import msgspec

from livetaps import wire
from livetaps.errors import Conflict, Refused, shown

MOST_RUNS = 256
MOST_TOKEN = 128


def check_boot(boot: wire.Token) -> None:
    if isinstance(boot, str | bytes) and len(boot) > MOST_TOKEN:
        raise Refused(f"boot is {len(boot):,} long; the limit is {MOST_TOKEN}")
    if not isinstance(boot, str | bytes | int | float) or boot != boot:
        raise Refused(f"boot must be text, a number or bin, not {shown(boot)}")


class Run(msgspec.Struct, array_like=True, frozen=True):
    """From the sender's sample `at` on, which is the stream's `index`, both count in step."""

    boot: wire.Token
    at: int
    index: int


class Leap(msgspec.Struct, array_like=True, frozen=True):
    """The sender's samples from `start` up to `stop` were given up, on the word of the push at `stop`."""

    start: int
    stop: int
    count: int  # the stream's, after that push


class Numbering(msgspec.Struct, array_like=True, frozen=True):
    runs: tuple[Run, ...] = ()  # the latest, oldest first
    leap: Leap | None = None

    def is_next(self, boot: wire.Token, at: int | None, count: int) -> bool:
        """Whether the push is of the present boot, and follows on."""
        run = self.runs[-1] if self.runs else None
        return run is not None and run.boot == boot and (at is None or at - run.at == count - run.index)

    def is_new(self, boot: wire.Token) -> bool:
        check_boot(boot)
        return all(run.boot != boot for run in self.runs)

    def index_of(self, boot: wire.Token, at: int | None, samples: int, count: int) -> int:
        """For a push of a boot that is not new."""
        if at is None and self.runs[-1].boot == boot:
            return count
        ends = [*(run.index for run in self.runs[1:]), None]
        for run, end in zip(reversed(self.runs), reversed(ends), strict=True):
            if run.boot == boot and at is not None and run.at <= at:
                index = run.index + at - run.at
                leapt = self.leap is not None and self.runs[-1].boot == boot and at >= self.leap.start
                if end is None or index + samples <= end:
                    return index
                if leapt:  # it is for the caller to judge whether the leap was wild
                    return end - 1
                break
        present = self.runs[-1].boot
        why = "it has moved on" if present == boot else f"boot {shown(present)} has taken over"
        raise Conflict(f"these samples of boot {shown(boot)} come too late: {why}", count=count)

    def on_the_feed(self, at: int, count: int) -> int:
        """Without a boot, `at` is the stream's own index, unless a leap has put its sender out of step."""
        if not self.runs or (run := self.runs[-1]).boot is not None:
            return at
        index = run.index + at - run.at
        return index if at >= run.at and abs(index - count) < abs(at - count) else at

    def with_run(self, run: Run, leap: Leap | None = None) -> "Numbering":
        return Numbering((*self.runs[1 - MOST_RUNS :], run), leap)


read_numbering = msgspec.msgpack.Decoder(Numbering).decode
