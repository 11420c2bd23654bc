"""The peers, and which jobs each can do. Each does the same job, in our precision if it has that."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks import Timed, afterwards, native
from benchmarks.jobs import LONG, Array, Block, Job
from benchmarks.native import NativeFilter
from livetaps.spec.families.frequency import echo_frame

_SLOW_SAMPLES = 256  # for peers that take microseconds over each
_TAPPED = {"algorithm", "taps", "dtype"}
_NETWORK = {*_TAPPED, "inputs", "outputs", "hidden", "normalize"}
# What livetaps finds from the signal, and the peers have to be told.
_FOR_UNIT_POWER = {"eps": 0.1, "delta": 0.01, "forget": 1.0}


def _is(job: Job, algorithms: str, keys: set[str]) -> bool:
    """Whether it is one of these algorithms, with no key but these and no missing sample."""
    return job.keys["algorithm"] in algorithms.split() and job.keys.keys() <= keys and not job.missing


def _is_single(job: Job) -> bool:
    return job.spec["dtype"] in ("float32", "complex64")


def settings_of(job: Job) -> dict[str, Any]:
    """The spec, as the programs in c/ take it."""
    spec = job.spec | {"block": job.block or job.samples, "gaps": bool(job.missing)}
    if job.in_frames:
        return spec | {"frame": echo_frame(spec), "rate": spec["rate"] or 16_000}
    if spec["algorithm"] == "auto":  # it has no twin, so it is set beside the rule that it stands in for
        spec |= {"algorithm": "rls", "forget": 0.999}
    if spec["algorithm"] == "kalman":
        spec["drift"] = spec["drift"] or 1e-6
    if isinstance(spec.get("mu"), dict):
        spec |= spec.pop("mu")
    return spec | {key: value for key, value in _FOR_UNIT_POWER.items() if spec.get(key) is None}


def whole_blocks(job: Job, members_first: bool = True) -> list[Block]:
    """With both x and d, and a bank's members one after another. The peers are not charged for either."""

    def arranged(signal: Any) -> Any:
        return signal.swapaxes(0, 1).copy() if job.spec["bank"] and members_first else signal

    return [(arranged(d if x is None else x), arranged(x if d is None else d)) for x, d in job.blocks()]


class Program(NamedTuple):
    """A peer in C. Python hands it each block, and gets y and e back."""

    source: str
    takes: Callable[[Job], bool]
    across: bool = False  # whether it takes a bank with time as the first axis

    @property
    def installed(self) -> bool:
        return native.is_installed(self.source)

    def filters(self, job: Job) -> list[NativeFilter]:
        settings = settings_of(job) | {"across": self.across}
        return [NativeFilter(self.source, settings) for _ in range(job.streams)]

    def timed(self, job: Job, stack: ExitStack) -> Timed:
        if self.source != "baseline" and not job.in_frames:  # these take several times as long
            job = replace(job, work=job.work // 8)
        blocks, n = whole_blocks(job, not self.across), job.block or job.samples
        processes = [each.for_blocks_like(n, *blocks[0]) for each in self.filters(job)]

        def require_sound() -> None:
            """A loop that has blown up may run at another speed altogether."""
            if not np.max(np.abs(processes[0](*blocks[0])[0])) < 100:
                raise RuntimeError(f"{self.source}.c diverged")

        afterwards(stack, require_sound)
        return job.feeding(processes, blocks)


class Package(NamedTuple):
    """A peer that Python imports."""

    module: str
    takes: Callable[[Job], bool]
    timed: Callable[[Job, ExitStack], Timed]

    @property
    def installed(self) -> bool:
        return find_spec(self.module) is not None


def _pairs(job: Job) -> tuple[Array, Array]:
    """A few regressors, ready made, and their d."""
    x, d = replace(job, block=_SLOW_SAMPLES, numbers=False, streams=1, work=1).signals()
    padded = np.pad(x.reshape(len(x), -1), ((job.spec["taps"] - 1, 0), (0, 0)))
    return sliding_window_view(padded, job.spec["taps"], 0)[..., ::-1].reshape(len(x), -1).copy(), d


def _cmsis(job: Job, _: ExitStack) -> Timed:
    import cmsisdsp

    job = replace(job, work=job.work // 4)
    name, taps = "arm_lms" + "_norm" * (job.spec["algorithm"] == "nlms"), job.spec["taps"]
    state, n = getattr(cmsisdsp, f"{name}_instance_f32")(), job.block or job.samples
    getattr(cmsisdsp, f"{name}_init_f32")(state, taps, np.zeros(taps), np.zeros(taps + n - 1), job.spec["mu"])
    run, e = getattr(cmsisdsp, f"{name}_f32"), np.zeros(n, np.float32)
    return job.feeding([lambda x, d: run(state, x, d, e)])


def _padasip(job: Job, _: ExitStack) -> Timed:
    import padasip

    spec, (regressors, d) = job.spec, _pairs(job)
    name = {"apa": "AP"}.get(spec["algorithm"], spec["algorithm"].upper())
    keys = {"mu": spec.get("mu") or spec["forget"]} | ({"order": spec["order"]} if name == "AP" else {})
    theirs = getattr(padasip.filters, f"Filter{name}")(job.width, w="zeros", **keys)
    if job.block == 1:
        return Timed(lambda: list(map(theirs.adapt, d, regressors)), len(d))
    return Timed(partial(theirs.run, d, regressors), len(d))


def _river(job: Job, _: ExitStack) -> Timed:
    """Its Bayes learns only the variances."""
    from river import linear_model, naive_bayes, optim

    if job.spec["algorithm"] == "bayes":
        predict = (model := naive_bayes.GaussianNB()).predict_proba_one
    else:
        predict = (model := linear_model.LinearRegression(optim.SGD(job.spec["mu"] / 2))).predict_one
    regressors, d = _pairs(job)

    def learn(u: Array, aim: float) -> None:
        predict(features := dict(enumerate(u.tolist())))
        model.learn_one(features, aim)

    return Timed(lambda: list(map(learn, regressors, d.tolist())), len(d))


def _vowpal_wabbit(job: Job, stack: ExitStack) -> Timed:
    from vowpalwabbit import Workspace

    model = Workspace(sgd=True, learning_rate=job.spec["mu"] / 2, power_t=0, quiet=True)
    stack.callback(model.finish)
    (regressors, d), line = _pairs(job), "%g |" + "".join(f" {index}:%g" for index in range(job.width))

    def learn(u: Array, aim: float) -> None:
        model.learn(example := model.parse(line % (aim, *u.tolist())))
        example.get_simplelabel_prediction()
        model.finish_example(example)

    return Timed(lambda: list(map(learn, regressors, d.tolist())), len(d))


def _incremental_pca(job: Job, _: ExitStack) -> Timed:
    """It renews its model once in each block of up to 1,024 samples."""
    from sklearn.decomposition import IncrementalPCA

    n = min(job.block or job.samples, 1024)
    job, model = replace(job, block=n, work=job.work // 100), IncrementalPCA(job.spec["components"])
    blocks = job.blocks()[:16]
    model.partial_fit(np.random.default_rng(0).standard_normal((2 * job.width, job.width)))

    def run() -> None:
        for x, _ in blocks:
            model.inverse_transform(model.transform(x))
            model.partial_fit(x)

    return Timed(run, n * len(blocks))


def _is_linear_regression(job: Job) -> bool:
    return _is(job, "lms", {"algorithm", "taps", "inputs", "bias"}) and job.width <= 100


PEERS: dict[str, Program | Package] = {
    "baseline.c": Program("baseline", lambda job: not job.in_frames and job.spec["algorithm"] != "pca"),
    "baseline.c, across members": Program(
        "baseline",
        lambda job: _is(job, "nlms", {*_TAPPED, "bank", "eps"}) and bool(job.spec["bank"]),
        across=True,
    ),
    "FFTW": Program("fftw", lambda job: job.spec["algorithm"] == "fdaf"),
    "speexdsp": Program("speexdsp", lambda job: job.in_frames and job.spec["algorithm"] != "fdaf"),
    "liquid-dsp": Program(
        "liquid",
        # Its RLS multiplies whole matrices, which takes too long beyond a few taps.
        lambda job: _is(job, "nlms" + " rls" * (job.width <= 32), _TAPPED) and _is_single(job),
    ),
    "FANN": Program("fann", lambda job: _is(job, "mlp", _NETWORK)),
    "CMSIS-DSP": Package(
        "cmsisdsp", lambda job: _is(job, "lms nlms", _TAPPED) and job.spec["dtype"] == "float32", _cmsis
    ),
    "padasip": Package(
        "padasip",
        lambda job: (
            _is(job, "lms nlms apa rls", {"algorithm", "taps", "inputs", "order"})
            and job.width <= (64 if job.spec["algorithm"] == "rls" else 10_000)
        ),
        _padasip,
    ),
    "river": Package("river", lambda job: _is_linear_regression(job) or "priors" in job.spec, _river),
    "Vowpal Wabbit": Package("vowpalwabbit", _is_linear_regression, _vowpal_wabbit),
    "IncrementalPCA": Package("sklearn", lambda job: job.spec["algorithm"] == "pca", _incremental_pca),
}


def peers_for(job: Job, stack: ExitStack) -> dict[str, Timed | None]:
    """Only the programs are timed with several streams."""
    if job.block == LONG:  # no peer gains from more samples than its work allows
        job = replace(job, block=None)
    return {
        name: peer.timed(job, stack) if peer.installed else None
        for name, peer in PEERS.items()
        if peer.takes(job) and (job.streams == 1 or isinstance(peer, Program))
    }


def programs_for(job: Job) -> Iterator[tuple[str, Program]]:
    return ((name, peer) for name, peer in PEERS.items() if isinstance(peer, Program) and peer.takes(job))
