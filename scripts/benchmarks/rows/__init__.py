"""Every module here is found by `scripts/bench`. Its `rows(random)` yields a `Row` for each figure."""

import pkgutil
from importlib import import_module
from random import Random

from benchmarks import Row


def all_rows(seed: int) -> list[Row]:
    modules = (import_module(module.name) for module in pkgutil.iter_modules(__path__, f"{__name__}."))
    return [row for module in modules for row in module.rows(Random(f"{seed} {module.__name__}"))]
