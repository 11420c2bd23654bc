"""How kernels are compiled, and where their machine code is kept."""

import functools
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
import platformdirs
from numba.core import codegen, compiler, config, event
from numba.core.compiler_lock import global_compiler_lock

Array = np.ndarray[Any, Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_IMPORT = re.compile(r"^from (livetaps[.\w]*) import (\([^)]*|.*)", re.MULTILINE)

# Without numba's runtime there is no reference counting, which makes calls and compiling much cheaper.
# Full fastmath would delete the checks for NaN, so the most that any kernel gets is `reassoc`.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True, "fastmath": {"contract"}}


class _CalleeLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Code that is only ever linked into a caller's, so it is neither optimised nor emitted on its own.

    numba would do both again at every level of a chain of calls, which slows compiling by a third.
    """

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for module, linkage in (
            (self._shared_module, "linkonce_odr"),
            (self._final_module, "available_externally"),
        ):
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = linkage


class _CalleeCompiler(compiler.Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, _: Any, *rest: Any) -> None:
        super().__init__(typing, target, _CalleeLibrary(target.codegen(), "callee"), *rest)


def _jit(**options: Any) -> Callable[[Function], Function]:
    decorator = numba.njit(**_OPTIONS | options, no_cpython_wrapper=True, pipeline_class=_CalleeCompiler)
    return cast("Callable[[Function], Function]", decorator)


kernel = _jit()
"""A function that only other kernels call."""

inlined = _jit(forceinline=True)
"""The same, always inlined: for small helpers, and those that take or return vectors."""

summing = _jit(fastmath={"contract", "reassoc"})
"""The same, with leave to reorder its sums so that LLVM can vectorise them."""


class Compiled(NamedTuple):
    call: Callable[..., Any]  # from Python. It checks nothing: the arguments must have the compiled types
    address: int  # for other kernels


class NotCached(Exception):
    pass


class _Forbid(event.Listener):  # type: ignore[misc]
    def on_start(self, _: object) -> None:
        raise NotCached

    def on_end(self, _: object) -> None:
        pass


_loaded: dict[tuple[Any, ...], Compiled] = {}


def compiled(function: Callable[..., Any], *argument_types: Any, cached_only: bool = False) -> Compiled:
    """The machine code of a plain function for these types, from the cache if it is there."""
    key = (function, argument_types)
    if key not in _loaded:
        forbid = event.install_listener("numba:compile", _Forbid()) if cached_only else nullcontext()
        with global_compiler_lock, forbid:
            _loaded[key] = _compile(function, argument_types)
    return _loaded[key]


def _compile(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Compiled:
    dispatcher = numba.njit(**_OPTIONS, nogil=True)(function)
    if folder := cache_folder(function.__module__):
        usual, config.CACHE_DIR = config.CACHE_DIR, str(folder)
        try:
            dispatcher.enable_caching()
        finally:
            config.CACHE_DIR = usual
    try:
        call = dispatcher.compile(argument_types)
    except (EOFError, pickle.UnpicklingError):  # a cache file cut short by a crash or a full disk
        dispatcher.recompile()
        call = dispatcher.compile(argument_types)
    except OSError:  # the cache cannot be written, which costs only time
        dispatcher._cache.disable()
        call = dispatcher.compile(argument_types)
    result = dispatcher.overloads[argument_types]
    return Compiled(call, result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def _sources(module: str) -> dict[str, bytes]:
    """Its source, and those of the kernels that it imports, directly or not."""
    found: dict[str, bytes] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        path = getattr(sys.modules.get(name), "__file__", None)
        if path and name not in found:
            found[name] = Path(path).read_bytes()
            for package, names in _IMPORT.findall(found[name].decode()):
                waiting += [package, *(f"{package}.{word}" for word in re.findall(r"\w+", names))]
    return found


@functools.cache
def cache_folder(module: str) -> Path | None:
    """A folder named for all of a kernel's sources: numba alone misses a change in a callee's file."""
    digest = hashlib.sha256(
        repr((numba.__version__, config.BOUNDSCHECK, sorted(_sources(module).items()))).encode()
    )
    root = Path(config.CACHE_DIR) if config.CACHE_DIR else platformdirs.user_cache_path("livetaps")
    folder = root / f"kernels-{digest.hexdigest()[:16]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None
