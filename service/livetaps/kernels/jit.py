"""How kernels are compiled, and where their machine code is kept."""

import functools
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
import platformdirs
from llvmlite import binding as llvm
from numba.core import caching, codegen, compiler, config
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

Array = np.ndarray[Any, Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_IMPORT = re.compile(r"^from (livetaps[.\w]*) import (\([^)]*|.*)", re.MULTILINE)

# Without numba's runtime there is no reference counting, which makes calls and compiling much cheaper.
# Full fastmath would delete the checks for NaN, so the most that any kernel gets is `reassoc`.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True, "fastmath": {"contract"}}

# In symbols numba names a record's type by a count that each process keeps for itself. Kernels compiled
# apart for different records would then share names, and the second loaded would call the first's code.
numba.types.Record.mangling_args = property(
    lambda record: (f"Record_{hashlib.sha256(record.name.encode()).hexdigest()[:16]}", ())
)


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


class _RareLibrary(_CalleeLibrary):
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration and not function.linkage:  # the kernel's own
                function.attributes.add("noinline")
                function.attributes.add("cold")
        super().add_ir_module(module)


class _EntryLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """It keeps its callees to itself. Their names are unique only within the process that compiled them."""

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = "internal"
        super()._optimize_final_module()


class _CalleeCompiler(compiler.Compiler):  # type: ignore[misc]
    library: Any = _CalleeLibrary

    def __init__(self, typing: Any, target: Any, _: Any, *rest: Any) -> None:
        library = self.library(target.codegen(), "kernel")
        library.enable_object_caching()
        super().__init__(typing, target, library, *rest)


class _EntryCompiler(_CalleeCompiler):
    library = _EntryLibrary


class _RareCompiler(_CalleeCompiler):
    library = _RareLibrary


def _jit(pipeline: type = _CalleeCompiler, **options: Any) -> Callable[[Function], Function]:
    decorator = numba.njit(**_OPTIONS | options, no_cpython_wrapper=True, pipeline_class=pipeline)
    return cast("Callable[[Function], Function]", decorator)


kernel = _jit()
"""A function that only other kernels call."""

inlined = _jit(forceinline=True)
"""The same, always inlined: for small helpers, and those that take or return vectors."""

rare = _jit(_RareCompiler, forceinline=False)  # which it would otherwise inherit from its caller
"""The same, never inlined: for what most calls skip, which then pay nothing to get ready for it."""

summing = _jit(fastmath={"contract", "reassoc"})
"""The same, with leave to reorder its sums so that LLVM can vectorise them."""


class Compiled(NamedTuple):
    call: Callable[..., Any]  # from Python. It checks nothing: the arguments must have the compiled types
    address: int  # for other kernels
    owner: Any  # what keeps the code in memory


_loaded: dict[tuple[Any, ...], Compiled] = {}


def cached(function: Callable[..., Any], *argument_types: Any) -> Compiled | None:
    """The machine code of a plain function for these types, if that needs no compiling."""
    key = (function, argument_types)
    if key not in _loaded:
        with global_compiler_lock:
            dispatcher = _dispatcher(function, argument_types)
            try:
                # The public way first loads all of the compiler, which takes half of a program's start.
                result = dispatcher._cache._load_overload(argument_types, dispatcher.targetctx)
            except AttributeError:  # there is no cache
                return None
            except (EOFError, pickle.UnpicklingError, OSError):  # a file cut short by a crash or a full disk
                with suppress(OSError):
                    dispatcher._cache.flush()
                return None
            if result is None:
                return None
            _loaded.setdefault(key, _entry(result))
    return _loaded[key]


def compiled(function: Callable[..., Any], *argument_types: Any) -> Compiled:
    """The same, compiled now if need be."""
    with global_compiler_lock:
        if found := cached(function, *argument_types):
            return found
        dispatcher = _dispatcher(function, argument_types)
        try:
            dispatcher.compile(argument_types)
        except (EOFError, pickle.UnpicklingError, OSError):  # the cache is of no use, which costs only time
            dispatcher._cache.disable()
            dispatcher.compile(argument_types)
        return _loaded.setdefault((function, argument_types), _entry(dispatcher.overloads[argument_types]))


def tune_compiler() -> None:
    """It lasts for good, so it is for a process that compiles nothing else. It changes no result.

    Many loops here make few trips, and unrolling those costs more in setting out than it saves.
    """
    llvm.set_option("", "-unroll-runtime=false")


def _entry(result: Any) -> Compiled:
    return Compiled(
        result.entry_point, result.library.get_pointer_to_function(result.fndesc.llvm_func_name), result
    )


def name_of(function: Callable[..., Any], *argument_types: Any) -> str:
    """A name for all that the code depends on, which is that of its folder in the cache.

    numba alone misses a change in a callee's file, and two processes that add versions to one folder at
    the same time can mix them up.
    """
    target = numba.__version__, config.BOUNDSCHECK, cpu_target.target_context.codegen().magic_tuple()
    depends = (
        target,
        sys.version,
        function.__name__,
        argument_types,
        sorted(_sources(function.__module__).items()),
    )
    return f"kernel-{hashlib.sha256(repr(depends).encode()).hexdigest()[:16]}"


def _dispatcher(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    nogil = not any(getattr(kind, "needs_gil", False) for kind in argument_types)
    dispatcher = numba.njit(**_OPTIONS, nogil=nogil, pipeline_class=_EntryCompiler)(function)
    if root := cache_root():
        folder = root / name_of(function, *argument_types)
        usual, config.CACHE_DIR = config.CACHE_DIR, str(folder)
        try:
            dispatcher.enable_caching()
        finally:
            config.CACHE_DIR = usual
        # The folder's name says all. Going by the source's path too, each installation would compile anew.
        dispatcher._cache._cache_file = caching.IndexDataCacheFile(str(folder), "code", None)
    return dispatcher


@functools.cache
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
def cache_root() -> Path | None:
    root = Path(config.CACHE_DIR) if config.CACHE_DIR else platformdirs.user_cache_path("livetaps")
    try:
        root.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return root if os.access(root, os.W_OK) else None
