"""Splitting text into cells: which separator it has, and the rows that this gives."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from livetaps.errors import Refused, shown
from livetaps_client.recordings.layout import Row, is_figure
from livetaps_client.recordings.notation import is_numeral
from livetaps_client.recordings.recording import Hints

BLANKS = " "  # as a separator, any run of spaces and tabs
NO_SEPARATOR = "\x1f"  # for a single column
_SEPARATORS = ("\t", ";", "|", ",", BLANKS, NO_SEPARATOR)  # of two that fit equally, the earlier is meant
_NAMED = {"tab": "\t", "\\t": "\t", "space": BLANKS, "comma": ",", "semicolon": ";"}
_LINES_JUDGED, _WIDTH_JUDGED = 60, 2000
_LINES_SEARCHED = 1000
_WORD = re.compile(r'"([^"]*)"|((?:[#%]+\s+)?\S+(?: [\[(][^\s\])]+[\])]| [AP]M\b)?)')  # such as: Time (s)
_NUMBERS = re.compile(r"\s*[-+]?\d[^a-df-zA-DF-Z]*$")
_ONE_OR_TWO = re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}([. ]\d{3})+)(,\d+)?([eE][-+]?\d+)?")
_ONLY_ONE = re.compile(r"-0,.*|.*,0\d.*|[^,]*")


def split_rows(path: Path, text: str, separator: str, before: int = 0, strict: bool = False) -> Iterator[Row]:
    """`before` counts the lines above the text. A blank line has no cells."""
    if separator == BLANKS:
        for line, words in enumerate(map(_WORD.findall, io.StringIO(text)), before + 1):
            yield Row(line, [quoted or bare for quoted, bare in words])
        return
    if '"' in text:  # a comment's quotation marks need not match, and blanks may follow a closing one
        text = re.sub(r"(?m)^# .*", lambda comment: comment[0].replace('"', ""), text)
        text = re.sub(f'" +(?=[{re.escape(separator)}\n])', '"', text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = before
    try:
        for cells in reader:
            line, cells = before + reader.line_num, list(map(str.strip, cells))
            yield Row(line, [] if cells == [""] else cells)
    except csv.Error as error:
        raise Refused(
            f"{path}, line {line + 1}: a quotation mark does not enclose a cell ({error})"
        ) from None


def with_whole_names(rows: list[Row], head: str) -> list[Row]:
    """Where blanks separate cells, a row of too many words is names with wider gaps between, or a title."""
    lines = head.split("\n")
    width = max((row.width for row in rows if sum(map(is_numeral, row.cells)) > row.width / 3), default=0)

    def regrouped(row: Row) -> Row:
        names = re.split(r"\s{2,}|\t", line := lines[row.line - 1].strip())
        return Row(row.line, names if len(names) == width else [line])

    return [regrouped(row) if row.width > width and not is_figure(row.cells[0]) else row for row in rows]


def find_separator(path: Path, head: str, hints: Hints) -> tuple[str, list[str]]:
    """The one that leaves most of the text as numbers and dates, and a note if another would do."""
    if hints.separator is not None:
        separator = _NAMED.get(hints.separator.lower(), hints.separator)
        if len(separator.encode()) != 1 or separator in '"\r\n':
            raise Refused(f"--separator takes one ASCII character, tab or space, not {shown(separator)}")
        return separator, []
    lines = [line for line in head.split("\n")[hints.skip or 0 :] if line.strip() and line[:2] != "# "]
    last = islice(filter(re.compile(r"\d").search, reversed(lines)), _LINES_JUDGED)
    judged = "\n".join(line[:_WIDTH_JUDGED] for line in last)

    def fit(separator: str) -> int:
        alone = separator == NO_SEPARATOR
        return sum(
            len(cell) + 1
            for row in split_rows(path, judged, "," if alone else separator)
            if (len(row.cells) == 1) == alone
            for cell in row.cells
            if is_figure(cell)
        )

    fits = {each: fit(each) for each in _SEPARATORS if each in judged or each in (BLANKS, NO_SEPARATOR)}
    separator = max(fits, key=fits.__getitem__)
    return _comma_or_none(path, lines, separator, hints) if "," in fits else (separator, [])


def _comma_or_none(path: Path, lines: list[str], best: str, hints: Hints) -> tuple[str, list[str]]:
    """Lines such as 21,5 are one column with decimal commas, or two of whole numbers."""
    if best not in (",", NO_SEPARATOR):
        return best, []
    lines = lines[:_LINES_SEARCHED]
    if not all(_ONE_OR_TWO.fullmatch(line.strip()) for line in filter(_NUMBERS.match, lines)):
        return best, []
    places = [n for n, line in enumerate(lines) if _NUMBERS.match(line)]
    samples = [lines[n].strip() for n in places]
    if not any("," in sample for sample in samples):
        return best, []
    name = re.sub(r'"[^"]*"', "", lines[places[0] - 1]) if places[0] else None
    if name is not None and "," in name and ", " not in name:
        return ",", []
    if hints.decimal:
        return NO_SEPARATOR if hints.decimal == "," else ",", []
    if any(map(_ONLY_ONE.fullmatch, samples[:-1])) and not (name and "," in name):
        return NO_SEPARATOR, []
    if name is None or "," in name:
        doubt = f"{path} was read as two columns; if {samples[0]} is one number, give --decimal ,"
        return ",", [doubt] if name is None else []
    return NO_SEPARATOR, [f"{path} was read as one column; if {samples[0]} is two, give --separator ,"]
