"""How people write numbers: 1234.5, 1234,5, 1,234.5, 1.234,5, 1 234,5 or 1.2345D3."""

import re
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from livetaps.errors import Refused, shown

_OTHER = {".": ",", ",": "."}
_GAPS = "'\u2019 \u00a0\u202f\u2009"  # between thousands, whichever the decimal mark is
_MINUS = "\u2212"


def _grammar(mark: str) -> str:
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{_OTHER[mark]}{_GAPS}][0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{mark}][0-9]+)?|[{mark}][0-9]+|[0-9]+\.)"
    return f"(?i)^[-+{_MINUS}]?(?:{digits}(?:[ed][-+{_MINUS}]?[0-9]+)?|nan|inf|infinity)$"


_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_NUMBER = {mark: re.compile(_grammar(mark)) for mark in _OTHER}


def is_numeral(cell: str) -> bool:
    """Whether it is a number with either decimal mark."""
    return bool(_NUMBER["."].match(cell) or _NUMBER[","].match(cell))


def is_error(cell: str) -> bool:
    """Whether it is what a spreadsheet shows in place of a number, such as #DIV/0!."""
    return bool(_ERROR.fullmatch(cell))


def decimal_mark(path: Path, cells: Iterable[str], usual: str) -> str | None:
    """The mark that these cells use, or None if they have none. 1,234 alone tells only if it is `usual`."""
    texts = pl.Series(cells, dtype=pl.String)
    texts = texts.filter(texts.str.contains("[.,]"))
    point, comma = (texts.str.contains(_NUMBER[mark].pattern) for mark in ".,")
    points, commas = (point & ~comma).sum(), (comma & ~point).sum()
    if points or commas:
        return "." if points >= commas else ","
    either = texts.filter(point)
    if len(unclear := either.filter(either.str.contains(_OTHER[usual], literal=True))):
        raise Refused(
            f"{path}: the mark in {shown(unclear[0])} may be a decimal mark, or separate thousands. "
            "Name the decimal mark with --decimal . or --decimal ,"
        )
    return usual if len(either) else None


def to_numbers(cells: pl.Series, mark: str | None) -> pl.Series:
    """Null for each cell that is not a number."""
    if mark != ",":
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() == cells.null_count():
            return numbers
    mark = mark or "."
    plain = dict.fromkeys(_OTHER[mark] + _GAPS, "") | {mark: ".", _MINUS: "-", "d": "e", "D": "e"}
    numbers = cells.str.replace_many(plain).cast(pl.Float64, strict=False)
    return pl.select(pl.when(cells.str.contains(_NUMBER[mark].pattern)).then(numbers)).to_series()
