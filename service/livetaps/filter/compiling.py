"""Gets the kernels that a filter needs: the pipeline and its rule.

What is not in the cache is compiled into it by child processes. So they compile side by side, and the
program's other threads do not have to share the interpreter with the compiler.
"""

import gc
import json
import logging
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO, cast

import numpy as np
from numba import types

from livetaps.kernels import pipeline
from livetaps.kernels.block import adapt_types, array_type
from livetaps.kernels.jit import Compiled, NotCached, cache_folder, compiled
from livetaps.kernels.state import PLAN, PROGRESS, Scratch, State
from livetaps.rules import Rule, rule_for

log = logging.getLogger("livetaps.compiler")


def _pipeline(rule: Rule, cached_only: bool = False) -> Compiled:
    dtype = rule.dtype
    wide = np.result_type(dtype, np.float64)
    state = [PLAN, PROGRESS, np.uint8, np.float64, dtype, dtype, wide, dtype, dtype, dtype]
    scratch = [bool, bool, np.finfo(dtype).dtype, dtype, dtype]
    given, results = array_type(dtype, readonly=True), array_type(dtype)
    return compiled(
        pipeline.process,
        types.NamedTuple([array_type(each) for each in state], State),
        types.NamedTuple([array_type(each) for each in scratch], Scratch),
        *(given, given, results, results),
        cached_only=cached_only,
    )


def _rule(rule: Rule, cached_only: bool = False) -> Compiled:
    return compiled(rule.adapt, *adapt_types(rule.setup.dtype, rule.dtype), cached_only=cached_only)


def _needs(rule: Rule) -> list[Callable[..., Compiled]]:
    """The pipeline, the rule, and any rule inside that, in turn."""
    needs: list[Callable[..., Compiled]] = [partial(_pipeline, rule)]
    return needs + [partial(_rule, each) for each in rule.chain()]


def kernels_for(rule: Rule) -> tuple[Compiled, Compiled]:
    needs, lacking = _needs(rule), []
    for index, get in enumerate(needs):
        try:
            get(cached_only=True)
        except NotCached:
            lacking.append(index)
    if lacking:
        log.info("Compiling the filter for this processor. That takes some seconds, and only the first time.")
        if cache_folder(pipeline.__name__) and sys.executable and not hasattr(sys, "frozen"):
            _compile_in_children(lacking, rule)
    process, *kernels = (get() for get in needs)  # whatever the children could not do is done here
    for outer, inner in zip(rule.chain(), kernels[1:], strict=False):
        outer.setup["inner"] = inner.address
    return process, kernels[0]


def _compile_in_children(lacking: list[int], rule: Rule) -> None:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    python = [sys.executable, "-P", "-c", f"import {__name__} as m; m.compile_as_child()"]
    spec, quiet = json.dumps(rule.spec | {"mu": None}), subprocess.DEVNULL
    with ExitStack() as children:
        for index in lacking:
            child = subprocess.Popen(
                [*python, str(index)], env=environment, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet
            )
            children.enter_context(child)
            with suppress(BrokenPipeError), cast("IO[bytes]", child.stdin) as pipe:
                pipe.write(spec.encode())


def compile_as_child() -> None:
    gc.disable()
    _needs(rule_for(json.load(sys.stdin)))[int(sys.argv[1])]()
    os._exit(0)  # the parent waits, and tearing the compiler down is slow
