"""The results as a table."""

import math
from collections.abc import Iterable

from rich.table import Column, Table

from benchmarks.timing import Result

_FIGURES = ("ns", "peer's ns", "times faster", "goal", "times plain", "of peak")


def worst_first(results: Iterable[Result]) -> list[Result]:
    """By the share of its goal that each reaches. Those with no goal or no peer come last."""

    def reached(result: Result) -> float:
        return result["ratio"] / result["goal"] if result["goal"] and "ratio" in result else math.inf

    return sorted((result for result in results if "ns" in result), key=reached)


def missed(result: Result) -> bool:
    return result.get("ratio", math.inf) < (result["goal"] or 0)


def cells(result: Result) -> list[str]:
    def shown(key: str, form: str) -> str:
        return "" if result.get(key) is None else format(result[key], form)

    return [
        *(shown(key, "") for key in ("name", "unit", "peer")),
        *(shown(key, ",.1f") for key in ("ns", "peer_ns")),
        shown("ratio", ".2f"),
        "missed " * missed(result) + shown("goal", ".3g"),
        f"{result['ns'] / result['plain_ns']:.2f}" if "plain_ns" in result else "",
        shown("peak_share", ".0%"),
    ]


def table(results: list[Result]) -> Table:
    drawn = Table("", "per", "fastest peer", *(Column(each, justify="right") for each in _FIGURES), box=None)
    for result in results:
        drawn.add_row(*cells(result), style="red" if missed(result) else None)
    return drawn


def tally(results: list[Result]) -> str:
    judged = [result for result in results if result["goal"] and "ratio" in result]
    behind = sum(result["ratio"] < min(result["goal"], 1) for result in judged)
    short = sum(map(missed, judged))
    return f"Of {len(judged)} with a goal, {short} miss it, and {behind} of those are slower than the peer."
