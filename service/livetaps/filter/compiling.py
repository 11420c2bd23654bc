"""Gets the kernels that a filter needs: the pipeline, its rule, and for a bank the loop over members.

What is not in the cache is compiled into it by child processes. So they compile side by side, and the
program's other threads do not have to share the interpreter with the compiler.
"""

import gc
import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from inspect import unwrap
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import numpy as np
from numba import types

from livetaps.filter import bank_layout
from livetaps.kernels import keeping, pipeline, shortcut
from livetaps.kernels.bank.in_turn import Bank, BankScratch
from livetaps.kernels.bank.seats import GROUP, SEAT
from livetaps.kernels.block import adapt_types, array_type
from livetaps.kernels.jit import Compiled, cache_root, cached, compiled, name_of, tune_compiler
from livetaps.kernels.objects import ANY, Object
from livetaps.kernels.state import PLAN, PROGRESS, READING, Scratch, State
from livetaps.rules import Rule, rule_for

log = logging.getLogger("livetaps.compiler")

_MOST_CHILDREN = max(os.cpu_count() or 1, 4)  # at a time, since each holds a compiler in memory
_PATIENCE = 120  # seconds, with another process that is compiling the same
_one_batch = threading.Lock()

Need = tuple[Any, ...]  # a kernel, and the types of its arguments
Group = tuple[Need, ...]


class Kernels(NamedTuple):
    process: Compiled  # a bank's loop over its members, or else the pipeline
    pipeline: Compiled
    adapt: Compiled
    shortcut: Compiled
    lacks: Compiled
    keep: Compiled


def _pipeline_types(dtype: np.dtype[Any]) -> tuple[Any, ...]:
    wide = np.result_type(dtype, np.float64)
    state = [PLAN, PROGRESS, np.uint8, np.float64, dtype, dtype, wide, dtype, dtype, dtype]
    scratch = [bool, bool, np.finfo(dtype).dtype, dtype, dtype, bool, READING]
    given, results = array_type(dtype, readonly=True), array_type(dtype)
    return (
        types.NamedTuple([array_type(each) for each in state], State),
        types.NamedTuple([array_type(each) for each in scratch], Scratch),
        *(given, given, results, results),
    )


def _bank_types(rule: Rule) -> tuple[Any, ...]:
    """x and d go as writable, so that the kernel can put its own scratch in their place."""
    state, scratch, *_, samples = _pipeline_types(rule.dtype)
    rows = [each.copy(ndim=2) for each in state.types[State._fields.index("held") :]]
    layout, groups, seats = map(array_type, (bank_layout.layout_for(rule).dtype, GROUP, SEAT))
    news, mu, plan, places = map(array_type, (np.uint8, float, PLAN, np.intp))
    table, places = samples.copy(ndim=2), places.copy(ndim=2)
    return (
        types.NamedTuple([*state.types[: -len(rows)], *rows, samples, groups, seats], Bank),
        types.NamedTuple(
            [layout, scratch, samples, table, news, mu, plan, table, samples, places], BankScratch
        ),
        *[samples] * 4,
    )


def _needs(rule: Rule) -> list[Group]:
    """In groups that are each worth a process: the pipeline, any bank's loop, each rule, and the rest."""
    samples = array_type(rule.dtype)
    loops = [(pipeline.process, *_pipeline_types(rule.dtype))]
    loops += [(bank_layout.kernel_for(rule), *_bank_types(rule))] if rule.spec["bank"] else []
    rules = [(each.adapt, *adapt_types(each.setup.dtype, each.dtype)) for each in rule.chain()]
    state, scratch = loops[-1][1:3]
    form, room = Object(array_type(shortcut.FORM)), Object(types.Tuple([scratch, samples]))
    rings = types.NamedTuple([array_type(np.int64), array_type(np.uint8), samples], keeping.Rings)
    small = (
        (shortcut.process, form, ANY, room, ANY, Object(state), Object(rings), ANY, ANY),
        (unwrap(keeping.lacks), samples, types.float64),
        (unwrap(keeping.keep), array_type(PLAN), array_type(PROGRESS), *[samples] * 3, rings),
    )
    return [*zip(loops + rules), small]


def kernels_for(rule: Rule) -> Kernels:
    compile_ahead([rule])
    # What the children could not do is done here.
    *kernels, short, lacks, keep = (compiled(*need) for group in _needs(rule) for need in group)
    loops, rules = kernels[: -len(rule.chain())], kernels[-len(rule.chain()) :]
    for outer, inner in zip(rule.chain(), rules[1:], strict=False):
        outer.setup["inner"] = inner.address
    return Kernels(loops[-1], loops[0], rules[0], short, lacks, keep)


def compile_ahead(rules: Iterable[Rule]) -> None:
    """Have the cache hold the kernels of all these rules."""
    groups = {group: (rule, index) for rule in rules for index, group in enumerate(_needs(rule))}
    if lacking := {group: place for group, place in groups.items() if not _all_cached(group)}:
        log.info("Compiling the filter for this processor. That takes some seconds, and only the first time.")
        if (root := cache_root()) and sys.executable and not hasattr(sys, "frozen"):
            with _one_batch:
                _compile_in_children(lacking, root)


def _all_cached(group: Group) -> bool:
    return all(cached(*need) for need in group)


def _compile_in_children(lacking: dict[Group, tuple[Rule, int]], root: Path) -> None:
    """A group that another process is compiling is waited for. All take the locks in one order."""
    from filelock import FileLock  # it is slow to import

    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    python = [sys.executable, "-P", "-c", f"import {__name__} as m; m.compile_as_child()"]
    quiet = subprocess.DEVNULL
    started: list[subprocess.Popen[bytes]] = []
    with ExitStack() as locks, ExitStack() as children:
        for name, group in sorted({name_of(*group[0]): group for group in lacking}.items()):
            with suppress(OSError):  # without the lock, the work is merely done twice
                locks.enter_context(FileLock(root / f"{name}.lock", timeout=_PATIENCE))
            if _all_cached(group):
                continue
            if len(started) >= _MOST_CHILDREN:
                started.pop(0).wait()
            rule, index = lacking[group]
            child = subprocess.Popen(
                [*python, str(index)], env=environment, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet
            )
            started.append(children.enter_context(child))
            with suppress(BrokenPipeError), cast("IO[bytes]", child.stdin) as pipe:
                pipe.write(json.dumps(rule.spec | {"mu": None}).encode())


def compile_as_child() -> None:
    gc.disable()
    tune_compiler()
    for need in _needs(rule_for(json.load(sys.stdin)))[int(sys.argv[1])]:
        compiled(*need)
    os._exit(0)  # the parent waits, and tearing the compiler down is slow
