"""Names, numbers and specs as a person reads them."""

import cmath
import math
from collections.abc import Iterable, Mapping
from typing import Any

from livetaps.spec import ALGORITHMS
from livetaps.timing import spoken


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def number(value: complex | None) -> str:
    return f"{value:.3g}" if value is not None and cmath.isfinite(value) else "-"


def decibels(value: float | None) -> str:
    return f"{value:z.1f} dB" if value is not None and math.isfinite(value) else "-"


def percent(part: float | None) -> str:
    return "-" if part is None else f"{part:.1%}"


def duration(seconds: float) -> str:
    """In the largest unit of which there are at least two."""
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 1 else f"{seconds:.1g} s"


def per_second(speed: float | None) -> str:
    """Such as 48.0k/s."""
    if speed is None:
        return "-"
    for prefix, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if speed >= 0.9995 * size:
            return f"{speed / size:.1f}{prefix}/s"
    return f"{speed:.0f}/s" if speed >= 10 else f"{round(speed, 2):g}/s"


def power_in_db(power: float | None) -> float | None:
    return 10 * math.log10(power) if power else None


def setting(value: Any) -> str:
    """A value of a spec as it is written on the command line."""
    if isinstance(value, Mapping) and "wait" in value:  # join
        return ",".join(
            f"{k}={printable(':'.join(v)) if isinstance(v, list) else setting(v)}" for k, v in value.items()
        )
    if isinstance(value, Mapping) and "schedule" not in value:  # alerts
        return ",".join(f"{figure}:{_pairs(threshold)}" for figure, threshold in value.items()) or "none"
    if isinstance(value, Mapping):
        return f"{value['schedule']}:{_pairs(value)}"
    if isinstance(value, list):
        if value and isinstance(value[0], list):
            return "/".join(":".join(map(setting, pair)) for pair in value)
        return ",".join(map(setting, value))
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def _pairs(keys: Mapping[str, Any]) -> str:
    return ",".join(f"{key}={setting(each)}" for key, each in keys.items() if key != "schedule")


def describe(spec: Mapping[str, Any]) -> str:
    """The algorithm, its step, and whatever else differs from the defaults."""
    algorithm = ALGORITHMS.get(spec["algorithm"])  # a newer service may know more of them
    defaults = {name: key.default for name, key in algorithm.keys.items()} if algorithm else {}
    chosen = [
        f"{name} {setting(value)}"
        for name, value in spec.items()
        if name != "algorithm" and (name == "mu" or value != defaults.get(name))
    ]
    return ", ".join([spec["algorithm"], *chosen])


def told(event: Mapping[str, Any], named: bool = False) -> str:
    whose = f"{event['stream']}: " if named and event["stream"] else ""
    when = f" ({spoken(event['t'])})" if "t" in event else ""
    return printable(f"{whose}at sample {event['at']:,}{when}, {event['event']}: {event['message']}")


def labelled(rows: Iterable[tuple[str, str]]) -> str:
    """A short report: one fact a line."""
    return "\n".join(f"{label:<10} {printable(fact)}" for label, fact in rows)


def table(rows: list[list[str]]) -> str:
    """Names to the left and the rest to the right, with each row on one line, for grep."""
    from rich.cells import cell_len, set_cell_size

    first, *widths = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([set_cell_size(name, first), *map(str.rjust, cells, widths)]) for name, *cells in rows
    )
