"""Where the table stands among the rows of a text file or a sheet: titles, names, units, footer."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise, takewhile, zip_longest

from mobydic.errors import InputError
from mobydic.tables.cells import Kind, Row, is_blank, is_comment, kind_of, text_of
from mobydic.tables.rows import (
    MEASURED,
    count_filled,
    count_kind,
    count_misfits,
    count_units,
    describes,
    is_failed,
    is_heading,
    is_remark,
    is_rule,
    names_in,
    rises,
)
from mobydic.tables.table import option

HEAD_ROWS = 1000  # the table must start within these
TYPICAL_ROWS = 100
FOOTER_ROWS = 50
EXTRA_CELLS = "A decimal comma, or any separator inside a cell, needs quotes around that cell"


_SUMMARY = re.compile(
    r"(grand |sub)?(totals?|sums?|summe|gesamt|mean|average|avg|mittelwert|moyenne|media|median"
    r"|min(imum)?|max(imum)?|std|st(d|andard)?\.? ?dev(iation)?|count|rows)[.:]?",
    re.IGNORECASE,
).fullmatch
_WHOLE = re.compile(r"-?\d+").fullmatch


@dataclass(frozen=True)
class Layout:
    """The shape of a table. Places count rows or cells from 0."""

    start: int  # the place of the first row of data
    header: int | None  # the place of the names
    names: list[str]  # one for each cell of a row, empty where the file has none
    kinds: list[Kind]  # what each column mostly holds
    headings: list[Row]  # the rows of names and units
    other_names: list[list[str]]  # rows beside the names that might have been taken for them
    labels: frozenset[str]  # texts that belong to the data, such as a mode called "max"

    @cached_property
    def places(self) -> list[int]:
        """The columns that have a name or content."""
        return [i for i, name in enumerate(self.names) if name or self.kinds[i] is not Kind.EMPTY]

    def passes_over(self, row: Row) -> bool:
        """Tell the rows among the data that are none: blanks, comments and repeated headings."""
        if is_comment(row):
            return is_remark(row, self.kinds)
        return is_blank(row) or (row in self.headings and is_heading(row, self.kinds))

    def footer(self, last: Sequence[Row]) -> int:
        """Count the rows at the end that are closing remarks or totals."""
        count = 0
        for place in reversed(range(len(last))):
            if self.passes_over(row := last[place]):
                continue
            if not self._closes(row, after_gap=any(map(is_blank, last[max(place - 3, 0) : place]))):
                break
            count = len(last) - place
        return count

    def _closes(self, row: Row, after_gap: bool) -> bool:
        column, label = next((i, text_of(cell)) for i, cell in enumerate(row) if text_of(cell))
        if kind_of(label) is not Kind.WORD or is_failed(row, self.kinds):
            return False
        if _SUMMARY(label) and label.lower() not in self.labels:
            return True
        if count_kind(row, self.kinds, Kind.NUMBER):
            return after_gap and label.endswith(":")
        return after_gap or (column <= self.places[0] and self.kinds[column] is not Kind.WORD)


def find_layout(rows: Sequence[Row], header: int | None) -> Layout:
    """Find the table in the first rows of a file. `header` counts from 1, and 0 means none."""
    if header and (header > len(rows) or is_blank(rows[header - 1])):
        raise InputError(f"header is row {header}, but that row is empty or past the file's head")
    below = header or 0
    typical = _typical_rows(rows[below:])
    kinds = [_usual_kind(column) for column in zip_longest(*typical, fillvalue="")]
    if Kind.NUMBER not in kinds:
        raise InputError(_without_numbers(rows))
    first = _first_full_row(rows, below, typical, kinds)
    named = _find_header(rows, first, kinds) if header is None else header - 1 if header else None
    start = _first_data(rows, named, first, kinds)
    names = [] if named is None else names_in(rows[named])
    if named is not None:
        _check_width(rows, named, start, kinds)
    data = [row for row in rows[start:] if not is_remark(row, kinds)]
    kinds += [Kind.EMPTY] * (len(names) - len(kinds))
    for place, kind in enumerate(kinds):
        if kind is Kind.EMPTY:
            kinds[place] = _usual_kind([row[place] for row in data if place < len(row)])
    names += [""] * (len(kinds) - len(names))
    headings = [] if named is None else [row for row in rows[named:start] if not is_blank(row)]
    return Layout(
        start, named, names, kinds, headings, _rivals(rows, named, start), _labels(typical, kinds)
    )


def _rivals(rows: Sequence[Row], named: int | None, start: int) -> list[list[str]]:
    """List the rows beside the names that are as full as they are, and are no units."""
    if named is None:
        return []
    beside = (
        row
        for row in rows[max(named - 1, 0) : start]
        if count_filled(row) == count_filled(rows[named])
    )
    return [names_in(row) for row in beside if 2 * count_units(row) <= count_filled(row)]


def _labels(rows: Sequence[Row], kinds: list[Kind]) -> frozenset[str]:
    pairs = (pair for row in rows for pair in zip(row, kinds, strict=False))
    words = Counter(cell for cell, usual in pairs if kind_of(cell) is usual is Kind.WORD)
    labels = {text_of(word).lower() for word, count in words.items() if count > 1}
    # A summary has more than one extreme, while operating points may well end with "max".
    summaries = [text_of(word).lower() for word in words if _SUMMARY(text_of(word))]
    if len(summaries) == 1 and summaries[0].startswith(("min", "max")):
        labels.update(summaries)
    return frozenset(labels)


def _without_numbers(rows: Sequence[Row]) -> str:
    message = "no rows of numbers" + f" in the first {len(rows)} rows" * (len(rows) >= HEAD_ROWS)
    filled = [place for place, row in enumerate(rows) if not is_blank(row)]
    if len(filled) < 2:
        return message
    cells = [text_of(cell)[:40] for cell in rows[filled[-1]][:6]]
    hint = f". In a text file, give the separator, as in {option('separator', ':')}"
    return f"{message}. Row {filled[-1] + 1} has the cells {cells}" + hint * (len(cells) == 1)


def _typical_rows(rows: Sequence[Row]) -> list[Row]:
    """Pick rows that are surely data: the last with numbers, below any heading among them."""
    numbered = [i for i, row in enumerate(rows) if Kind.NUMBER in map(kind_of, row)]
    numbered = [i for i in numbered if not is_comment(rows[i])] or numbered
    runs: list[list[Row]] = []
    for before, place in pairwise([-1, *numbered]):
        if not runs or any(count_filled(row) > 1 for row in rows[before + 1 : place]):
            runs.append([])
        runs[-1].append(rows[place])
    best = max(reversed(runs), key=_weight, default=[])
    return best[-TYPICAL_ROWS:]


def _weight(rows: Sequence[Row]) -> tuple[int, int]:
    """Rank rows of several numbers above the labelled values of a preamble, however many."""
    numbers = sum(kind_of(cell) is Kind.NUMBER for cell in rows[len(rows) // 2])
    return min(len(rows), 10) * numbers**2, len(rows)


def _usual_kind(cells: Sequence[str | float]) -> Kind:
    counts = Counter(map(kind_of, cells))
    usual = max((Kind.NUMBER, Kind.STAMP, Kind.WORD), key=lambda kind: counts[kind])
    return usual if counts[usual] else Kind.EMPTY


def _first_full_row(rows: Sequence[Row], below: int, typical: list[Row], kinds: list[Kind]) -> int:
    """Find the first row with as many numbers as most, and no words among them."""
    counts = sorted(count_kind(row, kinds, Kind.NUMBER) for row in typical)
    usual = max(counts[len(counts) // 4], 1)
    places = [i for i in range(below, len(rows)) if not is_remark(rows[i], kinds)]
    full = (i for i in places if count_kind(rows[i], kinds, Kind.NUMBER) >= usual)
    if (first := next(full, None)) is None:
        raise InputError(_without_numbers(rows))
    first = next((i for i in chain([first], full) if not count_misfits(rows[i], kinds)), first)
    # Under names for all columns the data have begun, even if some channels start late.
    width = sum(kind is not Kind.EMPTY for kind in kinds)
    above = list(takewhile(lambda place: place < first, places))
    headings = [i for i in above if is_heading(rows[i], kinds) and count_filled(rows[i]) >= width]
    # A row such as "error, overflow" names the columns only if no other does.
    sound = [i for i in headings if not is_failed(rows[i], kinds)] or headings[:1]
    last_names = max(sound, default=first)
    for place in above:
        row = rows[place]
        leads = bool(row) and kind_of(row[0]) is kinds[0] and kinds[0] in MEASURED
        failed = place > last_names and is_failed(row, kinds)
        if failed or (headings and place > headings[0] and leads and not count_misfits(row, kinds)):
            return place
    return first


def _find_header(rows: Sequence[Row], first: int, kinds: list[Kind]) -> int | None:
    """Find the names above the first full row of numbers."""
    headings = [i for i in range(first) if is_heading(rows[i], kinds)]
    # A column may be called "error", but not all of them.
    headings = [i for i in headings if not is_failed(rows[i], kinds) or _differ(rows[i])]
    plain = [i for i in headings if not is_comment(rows[i]) or text_of(rows[i][0]) in "#%"]
    # Without numbers is best: a row of data with a slip in it may also look like breakpoints.
    plain = [i for i in plain if not count_kind(rows[i], kinds, Kind.NUMBER)] or plain[:1]
    width = sum(kind is not Kind.EMPTY for kind in kinds)
    fitting = [i for i in headings if is_comment(rows[i]) and count_filled(rows[i]) == width]
    if not (candidates := plain or fitting):
        return _numeric_header(rows, first, kinds)
    named = candidates[-1]
    while named - 1 in headings and describes(rows[named], rows[named - 1]):
        named -= 1
    return named


def _differ(row: Row) -> bool:
    names = [text_of(cell) for cell in row if text_of(cell)]
    return len(set(names)) == len(names)


def _numeric_header(rows: Sequence[Row], first: int, kinds: list[Kind]) -> int | None:
    """Find names that are numbers, and refuse a first row that may or may not be such names."""
    top = _first_data(rows, None, first, kinds)
    cells = [text_of(cell) for cell in rows[top][: len(kinds)]]
    cornered = len(cells) > 2 and not cells[0]
    labels = cells[cornered:]
    counted = labels == [str(place) for place in range(len(labels))]
    if counted and cornered:
        return top
    below = zip_longest(*rows[top + 1 : top + TYPICAL_ROWS], fillvalue="")
    fractions = [not any(_WHOLE(text_of(cell)) for cell in column) for column in below][cornered:]
    if not (fractions and all(map(_WHOLE, labels)) and rises([*labels])):
        return None
    if cornered or (counted and any(fractions)) or (len(labels) > 2 and all(fractions)):
        raise InputError(
            f"row {top + 1} ({', '.join(cells[:4])}) could be data or the columns' names. Give "
            f"{option('header', top + 1)} if it names them, or {option('header', 0)} if it is data"
        )
    return None


def _first_data(rows: Sequence[Row], named: int | None, first: int, kinds: list[Kind]) -> int:
    """Find where the data start, which may be with rows that have gaps or slips in them."""

    def is_data(row: Row) -> bool:
        if is_rule(row) or is_remark(row, kinds):
            return False
        if is_failed(row, kinds):
            return True
        if named is None:
            numbers, words = count_kind(row, kinds, Kind.NUMBER), count_misfits(row, kinds)
            only_gaps = all(kind_of(cell) is Kind.EMPTY for cell in row) and len(row) == len(kinds)
            return only_gaps or numbers > 1 or (numbers >= max(words, 1) and len(row) >= len(kinds))
        if count_misfits(row, kinds):  # units or remarks, unless there are values among them
            return any(kind_of(cell) in MEASURED for cell in row) and count_units(
                row
            ) < count_filled(row)
        return True

    below = 0 if named is None else named + 1
    return next((place for place in range(below, first) if is_data(rows[place])), first)


def _check_width(rows: Sequence[Row], named: int, start: int, kinds: list[Kind]) -> None:
    """Refuse columns beyond the names: nothing shows which cell was split or which name is lost."""
    width = len(rows[named])
    last = max(place for place, kind in enumerate(kinds) if kind is not Kind.EMPTY)
    names = max(place for place, name in enumerate(names_in(rows[named]), 1) if name)
    if last < names or len(kinds) <= width:
        return
    extra = next((i for i in range(start, len(rows)) if not is_blank(rows[i][names:])), start)
    raise InputError(
        f"row {extra + 1} has {len(rows[extra])} cells, but row {named + 1} names {names} columns. "
        f"{EXTRA_CELLS}. If that row does not name the columns, give {option('header', 0)}"
    )
