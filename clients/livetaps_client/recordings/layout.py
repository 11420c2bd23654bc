"""Where a table begins among the rows that people put above it, and what its columns are called."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice, takewhile, zip_longest
from pathlib import Path
from typing import NamedTuple

from livetaps.errors import Refused, shown
from livetaps_client.recordings.clock import UNITS, is_stamp
from livetaps_client.recordings.notation import is_error, is_numeral
from livetaps_client.recordings.recording import Hints

HEAD_ROWS = 1000

_COMMENT = re.compile(r"(?:#+(?![#A-Z/0-9]+[!?]?$)|%|//)\s*")  # but #N/A and #DIV/0! are cells
_NO_READING = re.compile(r"n/?a|null|none|err(or)?|missing|over(load|flow)?|[-?*]+|#.+", re.IGNORECASE)
_UNIT = re.compile(
    r"[\[(].*[\])]|.*[°%/²].*|-|[pnuµμmckMGh]?(?:V|A|W|g|m|Pa|Hz|N|Nm|bar|K|C|F|T|J|l|L|Ω)|(?i:"
    r"(?:milli)?(?:volt|amp|ampere|watt|pascal|newton|meter|metre|gram|degree)s?|"
    r"deg ?\w*|celsius|kelvin|dB\w*|rpm|pp[mb]|psi|ohms?|rad|mmHg|lux|"
    rf"counts?|units?|a\.?u\.?|sequence|avg|smp|ts|rn|hh:mm.*|yyyy.*|{'|'.join(UNITS.keys() - {'d'})})"
)


class Row(NamedTuple):
    line: int  # on which it ends, from 1
    cells: list[str]

    @property
    def width(self) -> int:
        """Up to its last cell that is not empty."""
        width = len(self.cells)
        while width and not self.cells[width - 1]:
            width -= 1
        return width

    @property
    def is_comment(self) -> bool:
        first = self.cells[0] if self.cells else ""
        return first[:1] in "#%/" and bool(_COMMENT.match(first))


@dataclass
class Layout:
    names: list[str]
    units: list[str]
    skip: int  # lines above the first sample
    width: int  # the cells in a usual row of samples, which may be fewer than the names
    notes: list[str] = field(default_factory=list)


def is_figure(cell: str) -> bool:
    return is_numeral(cell) or is_stamp(cell)


class _Shape:
    """What a row of samples looks like, judged low enough down to be clear of any title."""

    def __init__(self, rows: list[Row], hints: Hints) -> None:
        self._missing = hints.missing
        upwards = (row for row in reversed(rows) if not row.is_comment and any(map(is_numeral, row.cells)))
        rows = list(islice(upwards, 100))
        rows = rows[: max((len(rows) + 1) // 2, 3)]
        widths = Counter(row.width for row in rows)
        self.width = max(widths, key=lambda width: (widths[width], width), default=0)
        self.figures = [
            column
            for column, cells in enumerate(zip_longest(*(row.cells for row in rows), fillvalue=""))
            if sum(map(is_figure, cells)) >= max(sum(map(self._is_word, cells)), 1)
        ]

    def _is_word(self, cell: str) -> bool:
        return bool(cell) and not (is_figure(cell) or cell in self._missing or _NO_READING.fullmatch(cell))

    def _where_figures_go(self, row: Row) -> list[str]:
        return [row.cells[column] for column in self.figures if column < len(row.cells)]

    def words(self, row: Row) -> list[str]:
        return list(filter(self._is_word, self._where_figures_go(row)))

    def has_numbers(self, row: Row) -> bool:
        return any(map(is_numeral, self._where_figures_go(row)))

    def _is_all_gaps(self, row: Row) -> bool:
        cells = self._where_figures_go(row)
        return bool(cells) and all(cell and (cell in self._missing or is_error(cell)) for cell in cells)

    def spans(self, row: Row) -> bool:
        """Unlike a title, which a spreadsheet may have padded with empty cells."""
        return row.width >= self.width or sum(map(bool, row.cells)) > max(self.width / 2, 1)

    def is_sample(self, row: Row) -> bool:
        whole = len(row.cells) >= self.width
        measured = (self.has_numbers(row) and not self.words(row)) or self._is_all_gaps(row)
        return whole and not row.is_comment and measured

    def is_heading(self, row: Row) -> bool:
        return bool(self.words(row)) and not self.has_numbers(row)


def find_layout(path: Path, rows: list[Row], hints: Hints) -> Layout:
    rows = [row for row in rows if row.line > (hints.skip or 0)]
    filled = [row for row in rows if row.width]
    shape = _Shape(filled, hints)
    if not shape.width:
        raise Refused(
            f"{path} holds no samples: no cell in its first rows is a number. "
            "--separator names an unusual separator, and --skip passes over a long preamble"
        )
    above = list(takewhile(lambda row: not shape.is_sample(row), filled))
    if len(above) == len(filled):
        above = list(takewhile(lambda row: not shape.has_numbers(row), filled))
    headings = _headings(path, above, filled[len(above)], shape, hints)
    body = [row for row in filled if not row.is_comment and row.line > (headings[-1].line if headings else 0)]
    if not headings and hints.skip is None:
        body = [row for row in body if row not in above or (hints.header is False and _is_odd(row, shape))]
    if not body:
        raise Refused(f"{path} holds no samples")

    names, units = [*(_uncommented(row) for row in headings), [], []][:2]
    width = max(Row(0, names).width, shape.width) if names else max(row.width for row in body[:HEAD_ROWS])
    if names and len(names) < shape.width:
        raise Refused(
            f"{path}, line {headings[0].line}: {len(names)} names, but {shape.width} cells below. "
            f"If it is a title, give --skip {headings[-1].line}; if commas are decimal marks too, "
            "save the file with semicolons"
        )
    skip = headings[-1].line if headings else _line_before(body[0], rows, hints)
    layout = Layout((names + [""] * width)[:width], (units + [""] * width)[:width], skip, shape.width)
    counting = [cell for cell in body[0].cells if cell]
    if not names and hints.header is None and counting[1:] and counting == [*map(str, range(len(counting)))]:
        layout.notes.append(
            f"line {body[0].line} of {path} was read as samples; if it is names, give --header"
        )
    rivals = [row for row in above if headings and row.line == headings[0].line - 1 and not row.is_comment]
    if rivals and rivals[0].width == headings[0].width and shape.is_heading(rivals[0]):
        layout.notes.append(f"line {headings[0].line} of {path} was taken as the names; if not, give --skip")
    return layout


def _line_before(first: Row, rows: list[Row], hints: Hints) -> int:
    """Empty rows at the very top may be missing samples, but below a title they are spacing."""
    earlier = [row for row in rows if row.line < first.line]
    return earlier[-1].line if any(row.width for row in earlier) else hints.skip or 0


def _is_odd(row: Row, shape: _Shape) -> bool:
    """As wide as a row of samples, and neither that nor plainly names."""
    return len(row.cells) >= shape.width and not row.is_comment and not shape.is_heading(row)


def _lists_names(comment: Row, shape: _Shape) -> bool:
    return comment.width == shape.width and not re.search("[:=]", "".join(comment.cells))


def _uncommented(row: Row) -> list[str]:
    if row.is_comment and (first := _COMMENT.sub("", row.cells[0], count=1)):
        return [first, *row.cells[1:]]
    return row.cells


def _are_units(row: Row) -> bool:
    cells = [cell for cell in row.cells if cell and not is_numeral(cell)]
    return 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in cells) > len(cells) - (len(cells) > 2)


def _is_dashes(row: Row, hints: Hints) -> bool:
    """The units of columns that have none."""
    return row.width > 1 and set(row.cells) <= {"-", ""} and "-" not in hints.missing


def _headings(path: Path, above: list[Row], first: Row, shape: _Shape, hints: Hints) -> list[Row]:
    """The row of names and the rows of units below it, out of those above the first clear sample."""
    if hints.header is False:
        return []
    if hints.skip is not None and (hints.header or (above and shape.is_heading(above[0]))):
        top, *rest = above or [first]
        return [top, *takewhile(_are_units, rest)]
    fitting = [
        row
        for row in above
        if shape.is_heading(row)
        and shape.spans(row)
        and (not row.is_comment or row.cells[0] == "#" or _lists_names(row, shape))
    ]
    while len(fitting) > 1 and _are_units(fitting[-1]) and fitting[-2].line >= fitting[-1].line - 2:
        fitting.pop()
    odd = above[-1] if above and above[-1].line == first.line - 1 and _is_odd(above[-1], shape) else None
    if fitting:
        below = above[above.index(fitting[-1]) + 1 :]
        if not (odd and len(below) > 1 and hints.header):
            units = takewhile(
                lambda row: _are_units(row) and (shape.is_heading(row) or _is_dashes(row, hints)), below
            )
            return [fitting[-1], *units]
    if hints.header:
        return [odd or first]
    if (
        above
        and shape.is_heading(last := above[-1])
        and not last.is_comment
        and 1 < len(last.cells) < shape.width
    ):
        return [last]  # too few names, which is reported
    if odd and (words := shape.words(odd)):
        raise Refused(
            f"{path}, line {odd.line}, column {odd.cells.index(words[0]) + 1}: {shown(words[0])} is not a "
            "number, but other cells of that row are. Give --header if the row is names, --no-header if it "
            f"is samples, or --skip {odd.line} if it is neither"
        )
    return []
