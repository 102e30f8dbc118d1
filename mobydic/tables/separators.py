"""How the lines of a text file divide into cells."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence

from mobydic.errors import InputError
from mobydic.tables.cells import Kind, Row, is_blank, is_comment, kind_of, text_of
from mobydic.tables.table import option

SPACES = " "  # any run of spaces and tabs
SEPARATORS = ("\t", ";", "|", ",", SPACES)  # of two that do equally well, the first is taken
SAMPLE_LINES = 40

_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE).fullmatch
_TOKEN = re.compile(r'"((?:[^"]|"")*)"(?!\S)|([^ \t\r\n]+)').findall


def split(lines: Iterable[str], separator: str) -> Iterator[tuple[int, Row]]:
    """Yield each row with the place of its first line. A quoted cell may span lines."""
    if separator == SPACES:
        for place, line in enumerate(lines):
            yield place, [bare or quoted.replace('""', '"') for quoted, bare in _TOKEN(line)]
        return
    # A quotation mark in a comment opens no cell.
    lines = (
        line.replace(separator + '"', separator) if _is_remark(line) else line for line in lines
    )
    reader, place = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    for row in reader:
        yield place, [*row]
        place = reader.line_num


def _is_remark(line: str) -> bool:
    return line.startswith(("#", "%", "//")) and line.count('"') % 2 == 1


def head_rows(lines: Sequence[str], separator: str) -> list[Row]:
    """Split the first lines so that each row stands at the place of its line."""
    rows: list[Row] = [[] for _ in lines]
    for place, row in split(lines, separator):
        rows[place] = [] if _DECLARED(lines[place]) else row
    if separator == SPACES:
        widths = [len(row) for row in rows if _digits([row]) and not is_comment(row)]
        width = max(set(widths), key=widths.count, default=0)
        rows = [_regrouped(line, row, width) for line, row in zip(lines, rows, strict=True)]
    return rows


def _regrouped(line: str, row: Row, width: int) -> Row:
    """Join the words of names such as `Speed (rpm)`, where that gives one name to a column."""
    if len(row) <= width or (_digits([row]) and not is_comment(row)):
        return row
    text = re.sub(r"^(#+|%+|//)\s+", r"\1", line.strip())
    for gap in (r"\s+", r"\s{2,}|\t", r"\s+(?![\s\[(])"):
        if len(names := re.split(gap, text)) == width:
            return [*names]
    return row


def find_separator(lines: Sequence[str], decimal: str | None) -> str:
    """Pick the separator that makes the most sense of the first lines."""
    if declared := _DECLARED(lines[0]):
        return declared[1]
    text = "".join(lines)
    present = [each for each in SEPARATORS if each in text or each == "\t"]
    filled = [line for line in lines if line.strip(" \t\r\n,;")]
    sample = filled[-SAMPLE_LINES:]
    digits = {each: _digits(_sampled(sample, each)) for each in present}
    if decimal == "," and '"' not in text and not _names_fit(lines, ","):
        digits.pop(",", None)
    rivals = [each for each in digits if digits[each]] or ["\t"]
    if len(rivals) == 1:
        return rivals[0]

    def merit(separator: str) -> tuple[bool, bool, int]:
        rows = _sampled(sample, separator)
        row = rows[len(rows) // 2] if rows else []
        divides = separator != SPACES and len(row) > 1
        all_numbers = all(kind_of(cell) in (Kind.NUMBER, Kind.EMPTY) for cell in row)
        return divides and all_numbers, divides and _names_fit(lines, separator), digits[separator]

    return max(rivals, key=merit)


def _sampled(lines: Sequence[str], separator: str) -> list[Row]:
    """Split lines one by one, and keep the rows that have numbers."""
    rows = [row for line in lines for _, row in split([line], separator) if _digits([row])]
    return [row for row in rows if not is_comment(row)] or rows


def _digits(rows: Iterable[Row]) -> int:
    """Count the digits that stand in cells of numbers."""
    numbers = (text_of(cell) for row in rows for cell in row if kind_of(cell) is Kind.NUMBER)
    return sum(sum(map(str.isdigit, number)) for number in numbers)


def _names_fit(lines: Sequence[str], separator: str) -> bool:
    """Tell whether a row of text is as wide as the row of numbers below it."""
    rows = (row for _, row in split(lines, separator) if not is_blank(row))
    width = 0
    for row in rows:
        if not _digits([row]):
            width = len(row)
        elif width > 1 and len(row) - (row[-1] == "") <= width <= len(row) + 1:
            return True
    return False


def check_lone_column(rows: Sequence[Row], start: int) -> None:
    """Refuse what may be a name above decimal commas, or a title above two columns."""
    data = [",".join(map(text_of, row)) for row in rows[start:] if not is_blank(row)]
    above = rows[start - 1] if start else []
    titled = len(above) == 1 and not is_blank(above) and not is_comment(above)
    if titled and all(kind_of(line) is Kind.NUMBER for line in data):
        raise InputError(
            f"{data[0]!r} in row {start + 1} may be one number or two. Give "
            f"{option('decimal', ',')} for one column, or {option('separator', ',')} for two"
        )
