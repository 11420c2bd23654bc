"""Builds baseline.c for this processor and calls it."""

import ctypes
import functools
import platform
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import Run
from livetaps.kernels.jit import Array


@functools.cache
def _library(real: str) -> ctypes.CDLL:
    flags = ["-O3", "-march=native", "-ffast-math", "-fPIC", f"-DREAL={real}"]
    if platform.machine() == "x86_64":
        flags.append("-mprefer-vector-width=512")
    source = Path(__file__).with_name("baseline.c")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["gcc", *flags, "-c", source, "-o", f"{folder}/baseline.o"], check=True)
        # Linked without -ffast-math, which would turn on flush-to-zero for the whole process.
        subprocess.run(["gcc", "-shared", "baseline.o", "-o", "baseline.so", "-lm"], cwd=folder, check=True)
        return ctypes.CDLL(f"{folder}/baseline.so")


def loop(name: str, x: Array, d: Array, taps: int, weights: Array, first: float, second: float) -> Run:
    """A run of one of the C loops, which adapts `weights`. `first` and `second` end its arguments."""
    history = np.concatenate([np.zeros(taps - 1, x.dtype), x])
    arrays = (array.ctypes.data_as(ctypes.c_void_p) for array in (history, d, np.empty_like(d), weights))
    sizes, settings = map(ctypes.c_long, (len(d), taps)), map(ctypes.c_double, (first, second))
    library = _library("float" if x.dtype == np.float32 else "double")
    return functools.partial(getattr(library, name), *sizes, *arrays, *settings)
