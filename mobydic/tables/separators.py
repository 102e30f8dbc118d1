"""How the lines of a text file divide into cells."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from statistics import mode
from typing import Any

from mobydic.errors import InputError
from mobydic.tables.cells import Kind, Row, is_blank, is_comment, kind_of, marks_of, text_of
from mobydic.tables.layout import FileLayout
from mobydic.tables.table import option

SPACES = " "  # any run of spaces and tabs
SEPARATORS = ("\t", ";", "|", ",", SPACES)  # of two that do equally well, the first is taken
SAMPLE_LINES = 40  # at the end of the head, where no title or setting stands

_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE).fullmatch
_MARKER = re.compile(r"^\s*(#+|%+|//)[ \t]+")  # of a comment
_TOKEN = re.compile(r'"((?:[^"]|"")*)"(?!\S)|([^ \t\r\n]+)').findall


def split(lines: Sequence[str], separator: str, first: int = 1) -> Iterator[tuple[int, Row]]:
    """Yield each row with the number of its first line. A quoted cell may span lines."""
    if separator == SPACES:
        for place, line in enumerate(lines, first):
            tokens = _TOKEN(_MARKER.sub(r"\1", line))
            yield place, [bare or quoted.replace('""', '"') for quoted, bare in tokens]
        return
    reader, place = _reader(lines, separator, strict=False), 0
    try:
        for row in reader:
            if reader.line_num > place + 1:  # a stray quotation mark must not swallow rows
                next(_reader(lines[place : reader.line_num], separator, strict=True))
            yield first + place, row
            place = reader.line_num
    except csv.Error:
        raise InputError(
            f"a quotation mark in row {first + place} is never closed, or a cell is far too long"
        ) from None


def _reader(lines: Sequence[str], separator: str, strict: bool) -> Any:
    # A quotation mark in a comment opens no cell.
    closed = (line.replace('"', "'") if _is_open_comment(line) else line for line in lines)
    return csv.reader(closed, delimiter=separator, skipinitialspace=True, strict=strict)


def _is_open_comment(line: str) -> bool:
    return line.startswith(("#", "%", "//")) and line.count('"') % 2 == 1


def head_rows(lines: Sequence[str], separator: str, whole: bool) -> list[Row]:
    """Split the first lines, of the `whole` file or not, with each row at the place of its line."""
    rows: list[Row] = [[] for _ in lines]
    try:
        for line, row in split(lines, separator):
            rows[line - 1] = [] if _DECLARED(lines[line - 1]) else row
    except InputError:
        if whole or not _digits(rows):  # otherwise the head may just end inside a quoted cell
            raise
    if not (widths := [len(row) for row in rows[::-1][: 3 * SAMPLE_LINES] if _is_data(row)]):
        return rows
    # Above the first row of data, bring rows that may be names to the width of the data.
    width = mode(widths)
    numbers = {
        place: [*map(kind_of, row)].count(Kind.NUMBER)
        for place, row in enumerate(rows)
        if _is_data(row, width)
    }
    most = max(numbers.values())
    start = next(place for place, count in numbers.items() if 2 * count > most)
    for place in range(start):
        if separator == SPACES and len(rows[place]) != width:
            rows[place] = _regrouped(lines[place], rows[place], lines[start], width)
        # R writes quoted names, and a quoted label that has no name before each row.
        quoted = lines[place].count('"') == 2 * len(rows[place]) == 2 * width - 2
        if quoted and lines[start][0] == '"' and lines[start].count('"') < 2 * width:
            rows[place] = ["", *rows[place]]
    return rows


def _is_data(row: Row, width: int | None = None) -> bool:
    return width in (None, len(row)) and not is_comment(row) and _digits([row]) > 0


def _regrouped(line: str, row: Row, below: str, width: int) -> Row:
    """Join the words of a line into a name for each column: by wide gaps, or by alignment."""
    if len(row) == width + 1 and re.fullmatch(r"[!*;@~]\w?", text_of(row[0])):
        return row[1:]  # the first word only marks the line as no data
    for gap in (r"\s{2,}|\t", r"\s+(?![\s\[(])"):
        if len(row) > width == len(names := re.split(gap, _MARKER.sub(r"\1", line.strip()))):
            return [*names]
    spans = [cell.span() for cell in re.finditer(r"\S+", below)]
    names = [""] * len(spans)
    for word in re.finditer(r"\S+", line):
        under = [i for i, (a, b) in enumerate(spans) if a < word.end() and word.start() < b]
        if len(under) != 1:
            return row
        names[under[0]] += f" {word[0]}"
    aligned = (
        len(names) == width and all(names[1:]) and "  " in line + below and "\t" not in line + below
    )
    return [*names] if aligned else row


def declared_separator(line: str) -> str | None:
    """Return the separator that a first line such as "sep=;" states."""
    return found[1] if (found := _DECLARED(line)) else None


def find_separator(lines: Sequence[str], decimal: str | None) -> str:
    """Pick the separator that makes the most sense of the first lines."""
    if declared := declared_separator(lines[0]):
        return declared
    text = "".join(lines)
    present = [each for each in SEPARATORS if each in text or each == "\t"]
    if decimal == "," and "," in text and '"' not in text and not _names_fit(lines, ","):
        present.remove(",")
    filled = [line for line in lines if line.strip(" \t\r\n,;")]
    if "\t\t" in text and _aligned_by_tabs(filled):
        return SPACES
    samples = {each: _sampled(filled[-SAMPLE_LINES:], each) for each in present}
    most = max(map(len, samples.values()))
    if "\t" not in text and samples.get(SPACES) and min(map(len, samples[SPACES])) > 1:
        del samples["\t"]  # it would make one column, but "1 200" is rather two numbers

    def merit(separator: str) -> tuple[bool, bool, int]:
        """Rank by rows of nothing but numbers, then by names that fit, then by digits."""
        divided = [row for row in samples[separator] if len(row) > 1 and separator != SPACES]
        pure = [row for row in divided if {*map(kind_of, row)} <= {Kind.NUMBER, Kind.EMPTY}]
        fits = 2 * len(divided) >= most and _names_fit(lines, separator)
        return 2 * len(pure) > most, bool(divided) and fits, _digits(samples[separator])

    return max(samples, key=merit)


def _aligned_by_tabs(lines: Sequence[str]) -> bool:
    """Tell runs of tabs that line columns up from tabs around empty cells."""
    words = {len(line.split()) for line in lines}
    tabs = {(line.count("\t"), line.rstrip().count("\t")) for line in lines}
    return len(words) == 1 and all(len(set(counts)) > 1 for counts in zip(*tabs, strict=True))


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
    width = 0
    for line in filter(str.strip, lines):
        _, row = next(split([line], separator))
        if not _digits([row]):
            pieces_of_numbers = sum(text_of(cell)[:1].isdigit() for cell in row)
            width = len(row) if 2 * pieces_of_numbers < len(row) else 0
        elif width > 1 and len(row) - (row[-1] == "") <= width <= len(row) + 1:
            return True
        else:
            width = 0
    return False


def check_names(rows: Sequence[Row], layout: FileLayout, separator: str, guessed: bool) -> None:
    """Refuse names that leave it open where the cells divide."""
    header, start = layout.header, len(layout.above)
    data = [row for row in rows[start:] if not is_blank(row)]
    above = rows[start - 1] if start else []
    titled = len(above) == 1 and not is_blank(above) and not is_comment(above)
    lines = (",".join(map(text_of, row)) for row in data)
    if separator == "," and guessed and header is None and titled and all(map(marks_of, lines)):
        raise InputError(
            f"{','.join(map(text_of, data[0]))!r} in row {start + 1} is one number or two. Give "
            f"{option('decimal', ',')} for one column, or {option('separator', ',')} for two"
        )
    width = max(map(len, data[:SAMPLE_LINES]))
    if separator == SPACES and header is not None and (words := len(rows[header])) > width:
        raise InputError(
            f"row {header + 1} has {words} words for {width} columns. Put quotes around names "
            f"with spaces in them, or give {option('header', 0)} to do without names"
        )
