"""Builds the programs in c/ for the processor that numba compiles for, and calls them through ctypes."""

import ctypes
import functools
import hashlib
import os
import platform
import subprocess
import tempfile
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

Array = np.ndarray[Any, Any]

SOURCES = Path(__file__).with_name("c")
# For each program that stands on a library: its header, and its name in double and in single precision.
LIBRARIES = {
    "liquid": ("liquid/liquid.h", "liquid", "liquid"),
    "fann": ("doublefann.h", "doublefann", "floatfann"),
    "fftw": ("fftw3.h", "fftw3", "fftw3f"),
    "speexdsp": ("speex/speex_echo.h", "speexdsp", "speexdsp"),
}
_MOST_COPIED = 1 << 14  # bytes of y. Up to here, copying an array costs less than asking for its address


class Call(ctypes.Structure):
    _fields_ = (("filter", ctypes.c_void_p), ("n", ctypes.c_long), *((k, ctypes.c_void_p) for k in "xdye"))


@functools.cache
def is_installed(program: str) -> bool:
    if program not in LIBRARIES:
        return True
    source = f"#include <{LIBRARIES[program][0]}>"
    return not subprocess.run(["gcc", "-E", "-"], input=source, text=True, capture_output=True).returncode


@functools.cache
def library(program: str, dtype: str) -> ctypes.CDLL:
    single, cpu = dtype in ("float32", "complex64"), os.environ.get("NUMBA_CPU_NAME", "native")
    flags = ["-O3", "-ffast-math", "-fPIC", *(("-DREAL=float", "-DSINGLE") if single else ("-DREAL=double",))]
    flags += ["-DCOMPLEX"] * dtype.startswith("complex") + [f"-march={cpu}"] * (cpu != "generic")
    flags += ["-mprefer-vector-width=512"] * (platform.machine() == "x86_64")
    depends = (platform.node(), flags, [path.read_text() for path in sorted(SOURCES.iterdir())])
    cache = platformdirs.user_cache_path("livetaps-bench", ensure_exists=True)
    built = cache / f"{program}-{hashlib.sha256(repr(depends).encode()).hexdigest()[:16]}.so"
    if not built.exists():
        links = [f"-l{LIBRARIES[program][1 + single]}"] if program in LIBRARIES else []
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            subprocess.run(["gcc", *flags, "-c", SOURCES / f"{program}.c", "-o", "o"], cwd=folder, check=True)
            # Linked without -ffast-math, which would turn on flush-to-zero for the whole process.
            subprocess.run(["gcc", "-shared", "o", "-o", "so", *links, "-lm"], cwd=folder, check=True)
            Path(folder, "so").replace(built)
    return ctypes.PyDLL(str(built))  # which keeps the GIL, and so is the cheaper to call


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(int(value) if isinstance(value, bool) else value)


class NativeFilter:
    """One of the filters in c/."""

    def __init__(self, program: str, settings: Mapping[str, Any]) -> None:
        self._library, self._settings = library(program, settings["dtype"]), settings
        self._library.create.restype = self._library.take_owned.restype = ctypes.c_void_p
        text = "".join(f" {key}={_text(value)}" for key, value in settings.items() if value is not None)
        self._address = self._library.create(text.encode())
        weakref.finalize(self, self._library.release, ctypes.c_void_p(self._library.take_owned()))

    def results_for(self, n: int) -> Array:
        """Room for y and e."""
        columns = (self._settings.get("classes") or self._settings["outputs"]) * (self._settings["bank"] or 1)
        return np.empty((2, n * columns), self._settings["dtype"])

    def ready(self, n: int, x: Array, d: Array, y: Array, e: Array) -> Callable[[], object]:
        """A call with its pointers ready made. The arrays are contiguous, and it keeps them alive."""
        call = Call(self._address, n, x.ctypes.data, d.ctypes.data, y.ctypes.data, e.ctypes.data)
        call.in_use = self, x, d, y, e
        return functools.partial(self._library.process, ctypes.byref(call))

    def process(self, n: int, x: Array, d: Array) -> tuple[Array, Array]:
        y, e = self.results_for(n)
        self.ready(n, x, d, y, e)()
        return y, e

    def for_blocks_like(self, n: int, x: Any, d: Any) -> Callable[[Any, Any], tuple[Any, Any]]:
        """The cheapest `process(x, d)` that ctypes allows, for blocks of one shape."""
        y, e = self.results_for(n)
        if y.nbytes > _MOST_COPIED:
            return functools.partial(self.process, n)
        held_x, held_d = (np.array(signal, y.dtype, ndmin=1) for signal in (x, d))
        call = self.ready(n, held_x, held_d, y, e)
        one_x, one_d, one_y, one_e = map(memoryview, (held_x, held_d, y, e))

        def process_numbers(x: float, d: float) -> tuple[float, float]:
            one_x[0], one_d[0] = x, d
            call()
            return one_y[0], one_e[0]

        def process_arrays(x: Array, d: Array) -> tuple[Array, Array]:
            held_x[...], held_d[...] = x, d
            call()
            return y.copy(), e.copy()

        return process_numbers if isinstance(x, float) else process_arrays
