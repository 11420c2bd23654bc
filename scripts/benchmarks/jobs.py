"""A job is a filter and the way that it is fed. Its name, size, signals and arithmetic follow from that."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from benchmarks import Timed
from livetaps.spec import Spec, resolve
from livetaps.spec.families.equalisers import points_of
from livetaps.spec.families.least_squares import is_short

Array = np.ndarray[Any, Any]
Block = tuple[Any, Any]  # x and d
Process = Callable[[Any, Any], object]

LONG = 100_000  # samples in a block, unless that would take too long
WORK = 50_000_000  # multiply-adds in a run, roughly
# Keys that add to a filter and leave its shape alone. A row with any is also timed without them.
OPTIONS = {"mu", "leak", "bias", "loss", "threshold", "sign_data", "proportionate", "whiten", "tune"}
OPTIONS |= {"batch", "optimizer", "normalize", "delay", "on_divergence"}
_COUNTED = ("taps", "inputs", "outputs", "classes", "components", "harmonics")


def _worded(key: str, value: Any) -> str:
    if key == "mu":
        return f"{value['schedule']} schedule"
    if key in _COUNTED:
        return f"{value:,} {key.removesuffix('s' * (value == 1))}"
    if isinstance(value, bool):
        return key if value else f"no {key}"
    if isinstance(value, list):
        return f"path of {len(value)}" if key == "secondary" else f"{key} {'-'.join(map(str, value))}"
    return value if key == "dtype" else f"{key} {value}"


@dataclass(frozen=True)
class Job:
    keys: Spec
    block: int | None = None  # samples in a call. By default, all of a run's
    numbers: bool = False  # whether a block of 1 is given as plain numbers
    streams: int = 1  # filters, which take turns
    missing: float = 0.0  # the share of d that is NaN
    calls: int = 256  # in a run, at most
    work: int = WORK

    @property
    def name(self) -> str:
        words = [_worded(key, value) for key, value in self.keys.items() if key != "algorithm"]
        words += [f"{self.missing:.0%} missing"] * bool(self.missing)
        words += [f"{self.streams:,} streams"] * (self.streams > 1)
        if self.block:
            words.append("plain numbers" if self.numbers else f"blocks of {self.block:,}")
        return f"{self.keys['algorithm']} {', '.join(words)}"

    @cached_property
    def given(self) -> Spec:
        """The keys, and for `lms` a step that is stable."""
        if self.keys["algorithm"] != "lms":
            return self.keys
        return {"mu": 0.02 / (self.keys["taps"] * self.keys.get("inputs", 1))} | self.keys

    @cached_property
    def spec(self) -> Spec:
        return resolve(self.given)

    @property
    def options(self) -> set[str]:
        return OPTIONS & self.keys.keys() | ({"missing"} if self.missing else set())

    def without_options(self) -> Self:
        return replace(self, keys={k: v for k, v in self.keys.items() if k not in OPTIONS}, missing=0.0)

    @property
    def is_complex(self) -> bool:
        return self.spec["dtype"].startswith("complex")

    @property
    def in_frames(self) -> bool:
        """Whether it works in the frequency domain."""
        algorithm = self.spec["algorithm"]
        return algorithm in ("fdaf", "echo") or (algorithm == "auto" and not is_short(self.spec))

    @property
    def width(self) -> int:
        """Of the regressor."""
        spec = self.spec
        taps = spec["taps"] * spec["inputs"]
        products = math.comb(taps + (order := spec.get("volterra") or 1), order) - 1 - taps
        tones = 2 * len(spec.get("tones") or ()) * spec.get("harmonics", 1)
        return taps * (spec.get("polynomial") or 1) + products + tones + (spec.get("feedback") or 0)

    @property
    def multiply_adds(self) -> float:
        """The textbook's for one sample of one filter. For the frequency domain, those of LMS."""
        spec, width = self.spec, self.width
        count = 2 * width * spec["outputs"]
        match spec["algorithm"]:
            case "rls" | "kalman" | "auto" if not self.in_frames:
                count += 2 * width**2
            case "apa":
                count = (spec["order"] + 2) * width + spec["order"] ** 3 / 6
            case "fxlms":
                count += 2 * len(spec["secondary"])
            case "mlp":
                widths = [width, *spec["hidden"], spec["classes"] or spec["outputs"]]
                count = 3 * sum(map(math.prod, pairwise(widths))) - width * widths[1]
            case "bayes":
                count = (spec["classes"] + 2) * width**2 / 2
            case "pca":
                count = width**2 / 2 + 2 * width * spec["components"]
        return count * (4 if self.is_complex else 1)

    @property
    def filters(self) -> int:
        return self.streams * (self.spec["bank"] or 1)

    @property
    def samples(self) -> int:
        """For each filter in a run: as many as the work allows, but enough to span its periodic chores."""
        cost = self.filters * (50 + (500 if self.in_frames else self.multiply_adds))
        periodic = self.in_frames or self.spec["algorithm"] in ("auto", "pca")
        if self.block:
            calls = min(self.work / (cost * self.block), max(self.calls / self.streams, 1))
            least = min(4 * max(self.width, 64), 8192) if periodic else 1
            return self.block * math.ceil(max(calls, least / self.block))
        least = 8192 if self.in_frames else 4096 if self.width > 1024 else 512
        return int(min(LONG, max(least * min(self.work / WORK, 1), 32, self.work / cost)))

    def signals(self) -> Block:
        """White x through a short plant. It wraps round, so that one run follows on from another."""
        spec, random = self.spec, np.random.default_rng(0)
        lead = (self.samples, *[spec["bank"]] * bool(spec["bank"]))

        def noise(columns: int) -> Array:
            values = random.standard_normal((1 + self.is_complex, *lead, columns))
            return (values[0] + 1j * values[1]) / math.sqrt(2) if self.is_complex else values[0]

        x = noise(spec["inputs"])
        if "constellation" in spec:
            sent = random.choice(points_of(spec), x.shape)
            x, d = sent + 0.1 * np.roll(sent, 1, 0) + 0.01 * x, None
        elif spec["algorithm"] == "pca":
            x, d = x / np.sqrt(np.arange(1, spec["inputs"] + 1)), None
        elif spec.get("classes"):
            d = random.integers(spec["classes"], size=(*lead, 1))
            x += 2 * d
        else:
            heard = np.roll(x[..., :1], spec["delay"], 0)
            d = 0.5 * heard - 0.3 * (spec["taps"] > 1) * np.roll(heard, 1, 0) + 0.01 * noise(spec["outputs"])
            d[random.random(lead) < self.missing] = np.nan
        x, d = (
            None
            if each is None
            else each.astype(spec["dtype"])[..., 0 if each.shape[-1] == 1 else slice(None)]
            for each in (x, d)
        )
        return None if spec["predict"] else x, d

    def blocks(self) -> list[Block]:
        count = self.samples // (self.block or self.samples)

        def cut(signal: Array | None) -> list[Any]:
            if signal is None:
                return [None] * count
            return signal.tolist() if self.numbers else np.split(signal, count)

        return list(zip(*map(cut, self.signals()), strict=True))

    @property
    def units(self) -> int:
        """The samples in a run, counting each filter's."""
        return self.samples * self.filters

    def feeding(self, processes: Sequence[Process], blocks: Sequence[Block] | None = None) -> Timed:
        """A run that gives each block to each stream's filter."""
        calls = [(process, x, d) for x, d in blocks or self.blocks() for process in processes]

        def run() -> None:
            for process, x, d in calls:
                process(x, d)

        return Timed(run, self.units)


def job(
    algorithm: str,
    taps: int,
    *,
    block: int | None = None,
    numbers: bool = False,
    streams: int = 1,
    missing: float = 0.0,
    **keys: Any,
) -> Job:
    if keys.get("dtype") == "float64":  # the default, so that a job has only one name
        del keys["dtype"]
    return Job(
        {"algorithm": algorithm, "taps": taps} | keys, 1 if numbers else block, numbers, streams, missing
    )
