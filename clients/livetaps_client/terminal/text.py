"""Names and numbers as a person reads them."""

import cmath
import math
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """`text` with its control characters spelled out, so that it cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def number(value: complex | None) -> str:
    return f"{value:.3g}" if value is not None and cmath.isfinite(value) else "-"


def counted(amount: float, thing: str) -> str:
    """Such as 1 tap, or 1,024 taps."""
    return f"{amount:,.0f} {thing}{'s' * (round(amount) != 1)}" if amount < 1e15 else f"over 10¹⁵ {thing}s"


def named_columns(names: Sequence[str]) -> str:
    if len(names) > 8:
        return counted(len(names), "column")
    return f"column{'s' * (len(names) > 1)} {', '.join(names)}"


def offset_from_x(lag: int) -> str:
    return f"d is {counted(abs(lag), 'sample')} {'behind' if lag >= 0 else 'ahead of'} x"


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
