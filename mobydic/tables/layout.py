"""Where the table stands among the rows of a text file or a sheet.

The longest stretch of rows with numbers shows what each column holds. Rows that fit those kinds
are data, and all others are text: above the data, where one of them names the columns, among the
data, or below them.
"""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import dropwhile, islice, pairwise, zip_longest

from mobydic.errors import InputError
from mobydic.tables.cells import Kind, Row, is_blank, is_comment, kind_of, text_of
from mobydic.tables.rows import MEASURED, Kinds, count_filled, count_units, is_rule, names_in, rises
from mobydic.tables.table import option

Numbered = Iterable[tuple[int, Row]]

HEAD_ROWS = 1000  # the table must start within these
TYPICAL_ROWS = 100
FOOTER_ROWS = 50
SETTING_ROWS = 3  # rows of numbers that the text above the names may hold
EXTRA_CELLS = "A decimal comma, or any separator inside a cell, needs quotes around that cell"

_STARTS_AS_NUMBER = re.compile(r"-?\d").match
_WHOLE = re.compile(r"-?\d+").fullmatch


@dataclass(frozen=True)
class Layout:
    """The shape of a table. Places count rows or cells from 0."""

    above: list[Row]  # all rows before the data
    header: int | None  # the place of the names
    names: list[str]  # one for each cell of a row, empty where the file has none
    kinds: Kinds

    @cached_property
    def places(self) -> list[int]:
        """The columns that have a name or content."""
        return [i for i, name in enumerate(self.names) if name or self.kinds[i] is not Kind.EMPTY]

    def data(self, rows: Numbered, text: dict[int, Row] | None = None) -> Iterator[tuple[int, Row]]:
        """Yield the data. Given `text`, put the other rows there and refuse a different header."""
        for line, row in rows:
            if (row and _STARTS_AS_NUMBER(str(row[0]))) or not self._is_text(row):
                if text and line - 1 in text and self._start_a_table(text[line - 1], row):
                    raise _named_anew(line - 1)
                yield line, row
            elif text is not None and not is_blank(row):
                text[line] = row
                if self.has_other_names(row) and row not in self.above:
                    raise _named_anew(line)

    def _is_text(self, row: Row) -> bool:
        if self.kinds[0] is Kind.WORD and self.kinds.numbers(row) == len(self.kinds.numeric):
            return False
        # Joined files repeat the text above their data, where a setting may have a new value.
        settings = (each[:1] for each in self.above[: self.header] if each and each[0])
        again = row in self.above or row[:1] in settings or self.has_other_names(row)
        return is_blank(row) or self.kinds.is_text(row) or (again and self.kinds.misfits(row) > 0)

    def _start_a_table(self, words: Row, row: Row) -> bool:
        """Tell names, and a row under them, that fill the same few of the columns."""
        filled, under = ([i for i, cell in enumerate(r) if text_of(cell)] for r in (words, row))
        is_narrow = filled == under and 1 < len(filled) < len(self.kinds.content)
        is_new = words not in self.above and not is_comment(words)
        return is_narrow and is_new and self.kinds.is_heading(words)

    def has_other_names(self, row: Row) -> bool:
        """Tell a header that moves, adds or renames columns."""
        cells, names = ([name for name in each if name] for each in (names_in(row), self.names))
        alike = cells != names and 2 * len({*cells} & {*names}) >= len(cells) > 1
        return alike and self.kinds.is_heading(row)

    def footer(self, last: Sequence[tuple[int, Row]], summaries: Container[int]) -> dict[int, Row]:
        """Return the text at the end, which may have summaries in it."""
        kinds, rows, top = self.kinds, [row for _, row in last], len(last)
        for place, (line, row) in reversed(list(enumerate(last))):
            # A row with numbers must stand apart under a label of its own, or lack the time stamp.
            apart = any(map(is_blank, rows[max(place - 10, 0) : place]))
            labelled = kinds.starts_amiss(row) or (row and text_of(row[0]).endswith(":"))
            if kinds.numbers(row):
                own = sum(each[:1] == row[:1] for each in rows) == 1
                closes = (apart and labelled and own) or kinds.lacks_stamp(row)
            else:
                closes = labelled or (apart and Kind.WORD in map(kind_of, row))
            if closes and not (kinds.is_failed(row) or kinds.is_remark(row)):
                top = place
            elif line not in summaries and not self._is_text(row):
                break
        return dict(last[top:])


def find_layout(rows: Sequence[Row], header: int | None) -> Layout:
    """Find the table in the first rows of a file. `header` counts from 1, and 0 means none."""
    if header and (header > len(rows) or is_blank(rows[header - 1])):
        raise InputError(f"header is row {header}, but that row is empty or past the file's head")
    typical = _typical_rows(rows[header or 0 :])
    kinds = Kinds(map(_usual_kind, zip_longest(*typical, fillvalue="")))
    if not kinds.numeric:
        raise InputError(_without_numbers(rows))
    sure = list(islice(_sure_rows(rows, header or 0, typical, kinds), 4 * SETTING_ROWS))
    top = _below_settings(rows, sure, kinds) if header is None else header
    first = next((place for place in sure if place >= top), None)
    first = rows.index(typical[0], top) if first is None else first
    named = header - 1 if header else None
    if header is None:
        named = _find_header(rows, top, first, kinds)
    start = _first_data(rows, top if named is None else named + 1, first, kinds, named is not None)
    names = [] if named is None else _names(rows, named, start, kinds)
    kinds = Kinds([*kinds, *[Kind.EMPTY] * (len(names) - len(kinds))])
    layout = Layout([*rows[:start]], named, names + [""] * (len(kinds) - len(names)), kinds)
    earlier = dropwhile(lambda row: not layout.has_other_names(row), rows[top:named])
    if named and any(row and kind_of(row[0]) in MEASURED for row in earlier):
        raise _named_anew(named + 1)
    # A column that the typical rows leave empty may hold something in others.
    data = [row for _, row in layout.data(enumerate(rows[start:]))] if Kind.EMPTY in kinds else []
    cells = ([row[i] for row in data if i < len(row)] for i in range(len(kinds)))
    seen = (_usual_kind(c) if k is Kind.EMPTY else k for k, c in zip(kinds, cells, strict=True))
    return replace(layout, kinds=Kinds(seen))


def _named_anew(line: int) -> InputError:
    return InputError(
        f"row {line} names the columns anew. Save the rows from there on as a file of their own, "
        f"or give {option('header', line)} to read them alone"
    )


def _without_numbers(rows: Sequence[Row]) -> str:
    message = "no rows of numbers" + f" in the first {len(rows)} rows" * (len(rows) >= HEAD_ROWS)
    filled = [(line, row) for line, row in enumerate(rows, 1) if not is_blank(row)]
    if len(filled) > 1:
        cells = [text_of(cell)[:40] for cell in filled[-1][1][:6]]
        message += f". Row {filled[-1][0]} has the cells {cells}"
        if len(cells) == 1 and (found := re.search(r"\d([!#&*/:=@^_~])[-\d]", cells[0])):
            message += f". If {found[1]} divides the cells, give {option('separator', found[1])}"
    return message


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
    return best[len(best) // 4 :][-TYPICAL_ROWS:]


def _weight(rows: Sequence[Row]) -> tuple[int, int]:
    """Rank rows of several numbers above the labelled values of a preamble, however many."""
    numbers = sum(kind_of(cell) is Kind.NUMBER for cell in rows[len(rows) // 2])
    return min(len(rows), 10) * numbers**2, len(rows)


def _usual_kind(cells: Sequence[str | float]) -> Kind:
    counts = Counter(map(kind_of, cells))
    usual = max((Kind.NUMBER, Kind.STAMP, Kind.WORD), key=lambda kind: counts[kind])
    return usual if counts[usual] else Kind.EMPTY


def _sure_rows(rows: Sequence[Row], top: int, typical: list[Row], kinds: Kinds) -> Iterator[int]:
    """Yield rows with as many numbers as most. Under names, some channels may start late."""
    usual, named = max(sorted(map(kinds.numbers, typical))[len(typical) // 2], 1), False
    for place, row in enumerate(rows[top:], top):
        leads = named and row and kind_of(row[0]) is kinds[0] and kinds[0] in MEASURED
        is_full = leads or kinds.numbers(row) >= usual
        if is_full and not kinds.misfits(row) and not kinds.is_text(row):
            yield place
        named = named or kinds.names_all(row)


def _below_settings(rows: Sequence[Row], sure: list[int], kinds: Kinds) -> int:
    """Find the place below a few rows of numbers that stand amid text, above other names."""
    for count in range((len(sure) - 1) // 3, 0, -1):
        above, between = rows[: sure[count - 1] + 1], rows[sure[count - 1] + 1 : sure[count]]
        names = {cell for row in between if kinds.names_all(row) for cell in names_in(row)} - {""}
        words = {cell for row in above for cell in names_in(row) if kind_of(cell) is Kind.WORD}
        apart = any(map(is_blank, between)) or not any(map(kinds.names_all, above))
        if names and words and apart and names.isdisjoint(words):
            return sure[count - 1] + 1
    return 0


def _find_header(rows: Sequence[Row], top: int, first: int, kinds: Kinds) -> int | None:
    """Find the names: the best of the adjacent rows of words that stand nearest the data."""
    words = [i for i in range(top, first) if kinds.is_heading(rows[i])]
    # A row such as "error, overflow" names the columns only if no other does.
    sound = [i for i in words if not kinds.is_failed(rows[i])]
    words = sound or [i for i in words[:1] if not _repeats(rows[i])]
    plain = [i for i in words if not is_comment(rows[i]) or text_of(rows[i][0]) in "#%"]
    # Without numbers is best: a row of data with a slip in it may also look like breakpoints.
    plain = [i for i in plain if not kinds.numbers(rows[i])] or plain[:1]
    if not (found := plain or [i for i in words if count_filled(rows[i]) == len(kinds.content)]):
        return _numeric_header(rows, _first_data(rows, top, first, kinds, False), kinds)
    near, width = found[-1:], max(len(kinds), len(rows[found[-1]]))
    for place, row in reversed(list(enumerate(rows[: found[-1]]))):
        if place in words and count_filled(row) <= width and not kinds.numbers(row):
            near.append(place)
        elif count_filled(row) != 1 or (row[0] and not count_units(row)):  # [Units] may stand there
            break
    units = (k for k, (i, j) in enumerate(pairwise(near), 1) if _are_units(rows[i], rows[j]))
    indexed = any(text_of(cell).isdigit() for cell in rows[first][kinds.content[0] :][:1])

    def merit(place: int) -> tuple[int, int]:
        """Names stand above any units, leave out no column but a row index, and differ."""
        named = [i for i in kinds.content if i < len(rows[place]) and text_of(rows[place][i])]
        repeats, skips_first = _repeats(rows[place]), named[:1] != kinds.content[:1]
        return len(named) + (indexed and skips_first and len(named) > 1 and not repeats), -repeats

    return max(near[next(units, 0) :], key=merit)


def _are_units(row: Row, above: Row) -> bool:
    """Tell whether a row gives the units of the names in the row above it."""
    units, filled = count_units(row), count_filled(row)
    mostly = units == filled or (units > count_units(above) and units > 1)
    return mostly and count_filled(above) >= filled


def _repeats(row: Row) -> int:
    return count_filled(row) - len({*map(text_of, row)} - {""})


def _numeric_header(rows: Sequence[Row], top: int, kinds: Kinds) -> int | None:
    """Find names that are numbers, and refuse a first row that may or may not be such names."""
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


def _first_data(rows: Sequence[Row], top: int, first: int, kinds: Kinds, named: bool) -> int:
    """Find where the data start, which may be with rows that have gaps or slips in them."""

    def is_data(row: Row) -> bool:
        if is_rule(row) or kinds.is_text(row) or kinds.lacks_stamp(row):
            return False
        numbers, words = kinds.numbers(row), kinds.misfits(row)
        if named:
            values = numbers or Kind.STAMP in map(kind_of, row[: kinds.content[-1] + 1])
            return not words or bool(values and count_units(row) < count_filled(row))
        return numbers > 1 or (numbers >= max(words, 1) and len(row) >= len(kinds))

    places = (i for i in range(top, first) if kinds.is_failed(rows[i]) or is_data(rows[i]))
    return next(places, first)


def _names(rows: Sequence[Row], named: int, start: int, kinds: Kinds) -> list[str]:
    """Refuse columns beyond the names: nothing shows which cell was split or which name is lost."""
    names = max((place for place, name in enumerate(names_in(rows[named]), 1) if name), default=0)
    if kinds.content[-1] < names or len(kinds) <= len(rows[named]):
        return names_in(rows[named])
    extra = next((i for i in range(start, len(rows)) if not is_blank(rows[i][names:])), start)
    raise InputError(
        f"row {extra + 1} has {len(rows[extra])} cells, but row {named + 1} names {names} columns. "
        f"{EXTRA_CELLS}. Else add the lost name, or give {option('header', 0)} for no names"
    )
