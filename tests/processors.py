"""Runs every kernel at awkward sizes, compiled as the environment says, and pickles what comes of it.

python3 scripts/run python tests/processors.py FILE
"""

import pickle
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np

from freezing import AFTER, BEFORE, FILTERS, signals
from livetaps import Filter, FilterWarning, Refused
from livetaps.filter.compiling import compile_ahead
from livetaps.filter.design import PerThread
from livetaps.kernels import jit
from livetaps.rules import rule_for
from livetaps.spec import resolve
from signals import in_pieces

# On each side of the sizes of registers and tiles.
SHAPES = [
    {},
    *({"taps": taps} for taps in (1, 3, 8, 9, 17, 31, 33, 70)),
    {"taps": 1, "inputs": 19},
    {"taps": 5, "inputs": 3, "outputs": 2, "bias": True},
]
# Other sizes of these would only compile more copies of the same source.
ONE_SIZE = ("nlms-complex", "nlms-float32", "nlms-huber")
MORE = [
    ("nlms", {"taps": 4100, "leak": 0.001}),
    ("nlms", {"taps": 601, "inputs": 2, "outputs": 3, "bias": True}),
    ("nlms", {"taps": 5, "bank": 19, "leak": 0.01, "bias": True}),
    ("nlms", {"taps": 9, "sign_data": True, "batch": 3}),
    ("nlms", {"taps": 11, "feedback": 3, "tones": [50, 120], "rate": 1000}),
    ("nlms", {"taps": 3, "polynomial": 3, "outputs": 2}),
    ("apa", {"taps": 40, "order": 17}),
    ("kalman", {"taps": 32, "bias": True, "outputs": 2, "drift": 1e-3, "dtype": "float32"}),
    ("kalman", {"taps": 8, "inputs": 2, "bias": True, "dtype": "complex128"}),
    ("fdaf", {"taps": 700, "batch": 256}),
    ("fdaf", {"taps": 9, "batch": 3, "normalize": False, "mu": 0.01}),
    ("echo", {"taps": 1000, "rate": 16000}),
    ("fxlms", {"taps": 9, "secondary": list(0.5 ** np.arange(21))}),
    ("mlp", {"taps": 130, "hidden": [67]}),
    ("mlp", {"taps": 9, "hidden": [33]}),
    ("mlp", {"taps": 19, "hidden": [59], "optimizer": "adam"}),
    ("mlp", {"taps": 9, "hidden": [33, 17], "batch": 13}),
    ("bayes", {"taps": 1, "inputs": 9, "classes": 17}),
    ("pca", {"taps": 1, "inputs": 33, "components": 9}),
]


def specs():
    """By a name that says what each is."""
    crossed = [
        (algorithm, {"taps": 4} | keys | shape)
        for name, (algorithm, keys) in FILTERS.items()
        for shape in (SHAPES[:1] if name in ONE_SIZE else SHAPES)
    ]
    found = {}
    for algorithm, keys in crossed + MORE:
        with suppress(Refused):  # not every algorithm takes every shape
            found[f"{algorithm} {keys}"] = resolve({"algorithm": algorithm} | keys)
    return found


def carried_on(f):
    return *in_pieces(f, *signals(f.spec, BEFORE, AFTER)), f.weights


def with_no_room_to_spare(f):
    """Scratch is usually rounded up to a power of two, which would hide an overrun."""
    design, rule = f._design, f._design.rule
    if not f.spec["bank"]:
        rows = int(design.plan["rows"][0])
        design.per_thread = PerThread(rule.dtype, rows, (rows + 1) * rule.outputs, rule.work)
    return f


def outcome(f):
    """y and e, the filter as it is saved then, and what follows."""
    return in_pieces(f, *signals(f.spec, 0, BEFORE)), f.to_bytes(), carried_on(f)


def overrun(samples):
    """A kernel's vectors reach past the weights, into memory that is still the filter's own."""
    f = Filter("nlms", taps=4)
    f._fed = f._fed._replace(learned=f._fed.learned[:1])
    f.process(np.ones(samples), np.ones(samples))


def attempted(action, *arguments):
    try:
        return action(*arguments)
    except IndexError as error:
        return error


def sources_used():
    return {module for function, _ in jit._loaded for module in jit._sources(function.__module__)}


if __name__ == "__main__":
    warnings.simplefilter("ignore", FilterWarning)
    compile_ahead(map(rule_for, specs().values()))
    outcomes = {
        name: attempted(outcome, with_no_room_to_spare(Filter(**spec))) for name, spec in specs().items()
    }
    overruns = [attempted(overrun, samples) for samples in (1, 100_000)]  # by the short way in, and the long
    report = {"outcomes": outcomes, "overruns": overruns, "sources": sources_used()}
    Path(sys.argv[1]).write_bytes(pickle.dumps(report))
