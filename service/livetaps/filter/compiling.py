"""Gets the two kernels that a filter needs: the pipeline and its rule.

What is not in the cache is compiled into it by child processes. So the two compile side by side, and the
program's other threads do not have to share the interpreter with the compiler.
"""

import gc
import json
import logging
import os
import subprocess
import sys
from contextlib import ExitStack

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
    scratch = [bool, np.finfo(dtype).dtype, dtype, dtype]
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


_KERNELS = {"pipeline": _pipeline, "rule": _rule}


def kernels_for(rule: Rule) -> tuple[Compiled, Compiled]:
    lacking = []
    for name, get in _KERNELS.items():
        try:
            get(rule, cached_only=True)
        except NotCached:
            lacking.append(name)
    if lacking:
        log.info("Compiling the filter for this processor. That takes some seconds, and only the first time.")
        if cache_folder() and sys.executable and not hasattr(sys, "frozen"):
            _compile_in_children(lacking, rule)
    return _pipeline(rule), _rule(rule)  # whatever the children could not do is done here


def _compile_in_children(names: list[str], rule: Rule) -> None:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    spec = json.dumps(rule.spec | {"mu": None})
    with ExitStack() as children:
        for name in names:
            command = [
                sys.executable,
                "-P",
                "-c",
                f"import {__name__} as m; m.compile_as_child()",
                name,
                spec,
            ]
            quiet = subprocess.DEVNULL
            child = subprocess.Popen(command, env=environment, stdin=quiet, stdout=quiet, stderr=quiet)
            children.enter_context(child)


def compile_as_child() -> None:
    gc.disable()
    _KERNELS[sys.argv[1]](rule_for(json.loads(sys.argv[2])))
    os._exit(0)  # the parent waits, and tearing the compiler down is slow
