"""A pattern search for each algorithm, all in step, in which those that fall behind drop out.

A round's candidates follow from the earlier rounds' scores and the seed alone. So neither the number of
workers nor the order in which they finish changes the result.
"""

import itertools
import json
import math
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass

from livetaps.errors import Refused
from livetaps.rules import rule_for
from livetaps.spec import Spec, resolve
from livetaps_client.tuning.bench import Bench
from livetaps_client.tuning.excerpt import Excerpt
from livetaps_client.tuning.space import Point, Space
from livetaps_client.tuning.trials import Scores

DOUBLING_DB = 0.03  # what twice the arithmetic must gain
TIE_DB = 0.05
_PROGRESS_DB = 0.02  # a round that gains less halves the stride
_LEAST_STRIDE = 0.25
_LEAD_DB = 8.0  # an algorithm drops out if it trails by this over the number of rounds
_WORK_A_SECOND = 3e8  # multiply-adds that one trial may take, for each second of the budget
_OVERHEAD = 64  # of any filter, in multiply-adds a sample


@dataclass(frozen=True)
class Budget:
    seconds: float
    trials: int | None = None


@dataclass(frozen=True)
class Candidate:
    point: Point | None  # None for the default
    keys: Spec
    work: int
    scores: Scores


class _Spent(Exception):
    """The budget is used up."""


class Search:
    """`rivals` are the algorithms to try. Unless they were `named`, only those that suit the length are."""

    def __init__(
        self, space: Space, excerpt: Excerpt, rivals: Sequence[str], named: bool, seed: int = 0
    ) -> None:
        self._space, self._excerpt, self._default_keys = space, excerpt, space.default_keys()
        self._rivals, self._named, self._chance = rivals, named, random.Random(seed)
        self._tried: set[str] = set()
        self._scored: list[Candidate] = []
        self.default: Candidate | None = None  # stays None if it diverges
        self.trials = self.diverged = 0

    def run(self, bench: Bench, budget: Budget, advance: Callable[[float], None] = lambda part: None) -> str:
        """Why it ended: `converged`, `budget` or `interrupted`. The default is scored whatever the budget."""
        self._bench, self._budget, self._advance = bench, budget, advance
        self._deadline, self._most_work = math.inf, math.inf
        try:
            self._try([None])
            self.default = next(iter(self._scored), None)
            self._deadline = time.monotonic() + budget.seconds
            affordable = _WORK_A_SECOND * max(budget.seconds, 60) / self._excerpt.updates
            self._most_work = max(affordable, 4 * _work(resolve(self._default_keys)))
            for points in self._rounds():
                self._try(points)
        except _Spent:
            return "budget"
        except KeyboardInterrupt:
            if not self._scored:
                raise
            return "interrupted"
        return "converged"

    def ranked(self) -> list[Candidate]:
        """Best first. The test has no say in this."""
        return sorted(self._scored, key=lambda each: (-self._merit(each), _identity(each.keys)))

    def winner(self) -> Candidate:
        """The best, unless the test shows that the default does better."""
        if not self._scored:
            raise Refused(
                f"all {self.trials:,} candidates diverged; hold fewer keys fixed, or a smaller --mu"
            )
        best, default = self.ranked()[0], self.default
        return default if default and best.scores.test_db < default.scores.test_db - TIE_DB else best

    def _merit(self, candidate: Candidate) -> float:
        """The validation score, less a little for cost, and less what it loses to the default from cold."""
        scores, slowness = candidate.scores, 0.0
        usual = self.default.scores.from_start_db if self.default else None
        if usual is not None and scores.from_start_db is not None and not self._excerpt.use.settled:
            slowness = max(usual - scores.from_start_db, 0)
        return scores.validation_db - slowness - DOUBLING_DB * math.log2(candidate.work)

    def _rounds(self) -> Iterator[Iterable[Point]]:
        space = self._space
        yield space.ladder()
        taps = (self.ranked()[0].keys if self._scored else self._default_keys).get("taps")
        strides = {name: 1.0 for name in self._rivals if self._named or space.suits(name, taps)}
        yield _in_turn(self._openings(name, taps) for name in strides)
        for number in itertools.count(1):
            leaders = self._leaders()
            bar = max((merit for merit, _ in leaders.values()), default=0) - _LEAD_DB / number
            going = {n: at for n, at in leaders.items() if at[0] >= bar and strides[n] >= _LEAST_STRIDE}
            if not going:
                return
            yield _in_turn(
                space.neighbours(point, strides[n], self._chance) for n, (_, point) in going.items()
            )
            for name, (merit, _) in self._leaders().items():
                if name in going and merit < going[name][0] + _PROGRESS_DB:
                    strides[name] /= 2

    def _openings(self, name: str, taps: int | None) -> list[Point]:
        """At that length, or as near to it as the algorithm can afford."""
        points = list(self._space.openings(name, taps))
        if taps and taps > 1 and not self._affordable(self._space.keys(points[0])):
            return self._openings(name, taps // 2)
        return points

    def _affordable(self, keys: Spec) -> Spec | None:
        """The whole spec, unless it is past one of the spec's limits or would take too much of the budget."""
        try:
            spec = resolve(keys)
        except Refused:
            return None
        return spec if _work(spec) <= self._most_work else None

    def _leaders(self) -> dict[str, tuple[float, Point]]:
        """Each algorithm's best point and its merit, best first."""
        leaders: dict[str, tuple[float, Point]] = {}
        for each in self.ranked():
            if each.point:
                leaders.setdefault(each.point["algorithm"], (self._merit(each), each.point))
        return leaders

    def _fresh(self, points: Iterable[Point | None]) -> Iterator[tuple[Point | None, Spec, Spec]]:
        """Those that are new, valid and affordable, with their keys and their whole spec."""
        for point in points:
            keys = self._space.keys(point) if point else self._default_keys
            if (spec := self._affordable(keys)) and (identity := _identity(spec)) not in self._tried:
                self._tried.add(identity)
                yield point, keys, spec

    def _try(self, points: Iterable[Point | None]) -> None:
        fresh, budget = list(self._fresh(points)), self._budget
        allowed = fresh[: budget.trials - self.trials] if budget.trials else fresh
        if (paused := time.monotonic()) >= self._deadline:
            raise _Spent
        self._bench.prepare([spec for *_, spec in allowed])
        self._deadline += time.monotonic() - paused
        running = {self._bench.submit(spec): (point, keys, _work(spec)) for point, keys, spec in allowed}
        try:
            left = self._deadline - time.monotonic()
            for future in as_completed(running, left if left < 1e9 else None):
                scores = future.result()
                self.trials += 1
                if scores:
                    self._scored.append(Candidate(*running[future], scores))
                else:
                    self.diverged += 1
                timed = 1 - (self._deadline - time.monotonic()) / budget.seconds
                self._advance(max(0, timed, self.trials / (budget.trials or math.inf)))
        except TimeoutError:
            raise _Spent from None
        finally:
            for future in running:
                future.cancel()
        if len(allowed) < len(fresh):
            raise _Spent


def _work(spec: Spec) -> int:
    return int((rule_for(spec).cost + _OVERHEAD) * (spec["bank"] or 1))


def _identity(spec: Spec) -> str:
    return json.dumps(spec, sort_keys=True)


def _in_turn(lines: Iterable[Iterable[Point]]) -> Iterator[Point]:
    """One from each, and again, so that a budget that ends within a round was shared fairly."""
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*lines)))
