"""The relatives of LMS, and NLMS in other types, beside the libraries that have them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import padasip.filters

from benchmarks import Row, Run
from benchmarks.linear import beside_c, noise
from livetaps import Filter

SAMPLES = 2048
Peer = Callable[[Any, Any, int], Run]  # of x, d and the taps


def from_padasip(name: str, **settings: Any) -> Peer:
    def peer(x: Any, d: Any, taps: int) -> Run:
        """It is handed its regressors ready made."""
        regressors = np.lib.stride_tricks.sliding_window_view(np.pad(x, (taps - 1, 0)), taps)[:, ::-1].copy()
        theirs = getattr(padasip.filters, f"Filter{name}")(taps, w="zeros", **settings)
        return partial(theirs.run, d, regressors)

    return peer


def block_lms(x: Any, d: Any, taps: int) -> Run:
    theirs = import_module("pyroomacoustics").adaptive.BlockLMS(taps, 1e-4 / 64, 64)
    return lambda: list(map(theirs.update, x, d))


def complex_nlms(x: Any, d: Any, taps: int) -> Run:
    """Each run has a new filter, since one keeps all its past weights."""
    return lambda: import_module("pydaptivefiltering").NLMS(taps - 1, 0.5).optimize(x, d)


def cmsis_nlms(x: Any, d: Any, taps: int) -> Run:
    cmsis = import_module("cmsisdsp")
    theirs = cmsis.arm_lms_norm_instance_f32()
    cmsis.arm_lms_norm_init_f32(theirs, taps, np.zeros(taps), np.zeros(taps + len(x) - 1), 0.5)
    return partial(cmsis.arm_lms_norm_f32, theirs, x, d, np.zeros(len(x)))


@contextmanager
def beside(peer: Peer, taps: int, spec: dict[str, Any]) -> Iterator[tuple[Run, Run]]:
    ours, (x, d) = Filter(taps=taps, **spec), noise(SAMPLES)
    if ours.weights.dtype.kind == "c":
        x, d = x + 1j * x[::-1], d + 1j * d[::-1]
    x, d = (values.astype(ours.weights.dtype) for values in (x, d))
    yield partial(ours.process, x, d), peer(x, d, taps)


LMS, NLMS = {"algorithm": "lms", "mu": 1e-4}, {"algorithm": "nlms"}
PEERS: dict[str, tuple[dict[str, Any], str, Peer]] = {
    "lms sign-sign": (
        LMS | {"loss": "absolute", "sign_data": True},
        "padasip",
        from_padasip("SSLMS", mu=1e-4),
    ),
    "lms fourth": (LMS | {"loss": "fourth", "mu": 1e-5}, "padasip", from_padasip("LMF", mu=1e-5)),
    "lms logcosh": (LMS | {"loss": "logcosh"}, "padasip", from_padasip("Llncosh", mu=1e-4)),
    "lms correntropy": (LMS | {"loss": "correntropy"}, "padasip", from_padasip("GMCC", mu=1e-4)),
    "lms batch 64": (LMS | {"batch": 64}, "pyroomacoustics", block_lms),
    "nlms gngd": (NLMS | {"tune": "gngd", "eps": 1.0}, "padasip", from_padasip("GNGD", mu=0.5)),
    "apa order 4": ({"algorithm": "apa"}, "padasip", from_padasip("AP", mu=0.2, order=4)),
    "apa order 16": ({"algorithm": "apa", "order": 16}, "padasip", from_padasip("AP", mu=0.2, order=16)),
    "nlms complex128": (NLMS | {"dtype": "complex128"}, "pydaptivefiltering", complex_nlms),
    "nlms complex64": (NLMS | {"dtype": "complex64"}, "pydaptivefiltering", complex_nlms),
}
# No peer above has these, so their rows show what they cost beside plain NLMS in C.
ALONE: dict[str, dict[str, Any]] = {
    "sign-error": {"loss": "absolute"},
    "huber": {"loss": "huber"},
    "sign-data": {"sign_data": True},
    "proportionate": {"proportionate": 0.5},
    "whiten": {"whiten": True},
    "tuned": {"tune": "gradient"},
}


def rows() -> Iterator[Row]:
    """A row whose peer is not installed is left out."""
    for taps in (32, 512):
        for name, (spec, library, peer) in PEERS.items():
            if find_spec(library):
                yield Row(f"{name}, {taps} taps", library, 2.0, SAMPLES, partial(beside, peer, taps, spec))
        for name, keys in ALONE.items():
            runs = partial(beside_c, SAMPLES, SAMPLES, taps, 1, **keys)
            yield Row(f"nlms {name}, {taps} taps", "baseline.c's nlms", None, SAMPLES, runs)
    for taps in (128, 512, 2048) if find_spec("cmsisdsp") else ():
        runs = partial(beside, cmsis_nlms, taps, NLMS | {"dtype": "float32"})
        yield Row(f"nlms float32, {taps} taps", "CMSIS-DSP", 2.0, SAMPLES, runs)
