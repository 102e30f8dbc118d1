"""Where the table stands among the rows of a text file or a sheet.

The longest run of rows with numbers shows what each column holds: numbers, dates or words. Rows
that fit those kinds are data. All others are text: above the data, where one of them names the
columns, among the data, or below them.

A *place* counts rows or cells from 0. A *line* is a row's number in the file, from 1.
"""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import dropwhile, islice, pairwise, zip_longest

from mobydic.errors import InputError
from mobydic.tables import cells
from mobydic.tables.cells import Kind, Row, count_filled, is_blank, is_comment, kind_of, text_of
from mobydic.tables.table import option

NumberedRows = Iterable[tuple[int, Row]]

HEAD_ROWS = 1000  # the table must start within these
TYPICAL_ROWS = 100  # enough to show what a column holds
FOOTER_ROWS = 50  # the most rows of remarks below the data
FOOTER_REACH = 10  # rows below a blank one that it sets apart from the data
SETTING_ROWS = 3  # rows of numbers that the text above the names may hold
LONG_RUN = 10  # rows, past which the width of a run counts and its length does not
NUMBER_OR_DATE = (Kind.NUMBER, Kind.DATE)
QUOTE_ADVICE = "A decimal comma, or any separator inside a cell, needs quotes around that cell"

_STARTS_AS_NUMBER = re.compile(r"-?\d").match
_WHOLE = re.compile(r"-?\d+").fullmatch


class ColumnKinds(tuple[Kind, ...]):
    """What each column mostly holds, and tests of a row against that."""

    def __init__(self, _: Iterable[Kind]) -> None:
        self.filled = [place for place, kind in enumerate(self) if kind is not Kind.EMPTY]
        self.numeric = [place for place in self.filled if self[place] is Kind.NUMBER]
        margin = min(self.filled, default=0)
        self._wordless = [i for i, kind in enumerate(self) if kind in NUMBER_OR_DATE or i < margin]

    def count_numbers(self, row: Row) -> int:
        """Count the numbers that stand in columns of numbers."""
        return sum(kind_of(row[i]) is Kind.NUMBER for i in self.numeric if i < len(row))

    def count_stray_words(self, row: Row) -> int:
        """Count the words that stand where numbers or dates belong, or left of all the data."""
        return sum(kind_of(row[i]) is Kind.WORD for i in self._wordless if i < len(row))

    def starts_with_stray_word(self, row: Row) -> bool:
        first = next((i for i, cell in enumerate(row) if text_of(cell)), None)
        return first in self._wordless and kind_of(row[first or 0]) is Kind.WORD

    def lacks_date(self, row: Row) -> bool:
        """Tell a row that starts with a word where the data have their date or time."""
        return self[self.filled[0]] is Kind.DATE and self.starts_with_stray_word(row)

    def is_remark(self, row: Row) -> bool:
        """Tell a comment from a row that starts with a label such as #4, in a column of labels."""
        return is_comment(row) and (self[0] is not Kind.WORD or not self.count_numbers(row))

    def is_failed_reading(self, row: Row) -> bool:
        """Tell a row of data that has only words such as "error" or "n/a" for its numbers."""
        texts = [text for i in self.numeric if i < len(row) and (text := text_of(row[i]))]
        failed = all(cells.FAILURE(text) or kind_of(text) is Kind.EMPTY for text in texts)
        return bool(texts) and failed and not cells.is_underline(row) and not is_comment(row)

    def is_text(self, row: Row) -> bool:
        """Tell a comment, or a row that starts with a word and lacks the shape of the data."""
        if is_comment(row) or self.is_failed_reading(row):
            return self.is_remark(row)
        other_width = len(row) <= self.numeric[-1] or not is_blank(row[len(self) :])
        if self.starts_with_stray_word(row):
            return other_width or not (self.count_numbers(row) or all(row[i] for i in self.numeric))
        return other_width and {*map(kind_of, row)} - {Kind.EMPTY} == {Kind.WORD}

    def is_heading(self, row: Row) -> bool:
        """Tell a row that could name the columns: words, or a label and a map's breakpoints."""
        is_setting = any(map(cells.SETTING, map(text_of, row if len(row) > len(self) else row[:1])))
        if not (words := self.count_stray_words(row)) or is_setting or cells.is_underline(row):
            return False
        corner, *breakpoints = row[self.filled[0] :] or [""]
        beside_index = len(self.filled) == 2 and breakpoints and not text_of(corner)
        too_few = count_filled(row) < min(2, len(self.filled)) and not beside_index
        if too_few or kind_of(row[0]) is Kind.DATE:
            return False
        is_axis = not re.search(r"\d", text_of(corner)) and cells.rises(breakpoints)
        return words > self.count_numbers(row) or is_axis

    def names_all(self, row: Row) -> bool:
        """Tell a heading with a word for each column."""
        full = count_filled(row) >= len(self.filled) and not self.count_numbers(row)
        return full and self.is_heading(row) and not self.is_failed_reading(row)


@dataclass(frozen=True)
class FileLayout:
    """What `find_layout` found in a file's first rows, by which all its rows are then sorted."""

    above: list[Row]  # all rows before the data
    header: int | None  # the place of the names among those
    names: list[str]  # one for each cell of a row, empty where the file has none
    kinds: ColumnKinds

    @cached_property
    def places(self) -> list[int]:
        """The columns that have a name or content."""
        return [i for i, name in enumerate(self.names) if name or self.kinds[i] is not Kind.EMPTY]

    def data(
        self, rows: NumberedRows, text: dict[int, Row] | None = None
    ) -> Iterator[tuple[int, Row]]:
        """Yield the data. Given `text`, put the other rows there and refuse a second header."""
        for line, row in rows:
            if (row and _STARTS_AS_NUMBER(str(row[0]))) or not self._is_text(row):
                if text and line - 1 in text and self._starts_narrower_table(text[line - 1], row):
                    raise _second_header(line - 1)
                yield line, row
            elif text is not None and not is_blank(row):
                text[line] = row
                if self.has_other_names(row) and row not in self.above:
                    raise _second_header(line)

    def possible_names(self, header: int) -> Iterator[list[str]]:
        """Yield the rows around the header that might just as well have named the columns."""
        for row in self.above[max(header - 1, 0) :]:
            if count_filled(row) == count_filled(self.above[header]) >= 2 * cells.count_units(row):
                names = cells.names_in(row) + [""] * len(self.names)
                yield [names[place] for place in self.places]

    def has_other_names(self, row: Row) -> bool:
        """Tell a header that moves, adds or renames columns, and keeps at least half the names."""
        new, old = ([name for name in each if name] for each in (cells.names_in(row), self.names))
        overlaps = 2 * len({*new} & {*old}) >= len(new) > 1
        return new != old and overlaps and self.kinds.is_heading(row)

    def footer(self, last: Sequence[tuple[int, Row]], summaries: Container[int]) -> dict[int, Row]:
        """Return the text among a file's last rows, searching upwards until a row of data."""
        kinds, rows, top = self.kinds, [row for _, row in last], len(last)
        for place, (line, row) in reversed(list(enumerate(last))):
            apart = any(map(is_blank, rows[max(place - FOOTER_REACH, 0) : place]))
            labelled = kinds.starts_with_stray_word(row) or (row and text_of(row[0]).endswith(":"))
            if kinds.count_numbers(row):  # such as "Rate, 1000", which needs more evidence
                is_unique = sum(each[:1] == row[:1] for each in rows) == 1
                is_footer = (apart and labelled and is_unique) or kinds.lacks_date(row)
            else:
                is_footer = labelled or (apart and Kind.WORD in map(kind_of, row))
            if is_footer and not (kinds.is_failed_reading(row) or kinds.is_remark(row)):
                top = place
            elif line not in summaries and not self._is_text(row):
                break
        return dict(last[top:])

    def _is_text(self, row: Row) -> bool:
        kinds = self.kinds
        if kinds[0] is Kind.WORD and kinds.count_numbers(row) == len(kinds.numeric):
            return False
        # Joined files repeat the text above their data, where a setting may have a new value.
        settings = (each[:1] for each in self.above[: self.header] if each and each[0])
        again = row in self.above or row[:1] in settings or self.has_other_names(row)
        return is_blank(row) or kinds.is_text(row) or (again and kinds.count_stray_words(row) > 0)

    def _starts_narrower_table(self, words: Row, below: Row) -> bool:
        """Tell new names, and a row below them, that fill the same few of the columns."""
        named, filled = ([i for i, cell in enumerate(r) if text_of(cell)] for r in (words, below))
        is_narrow = named == filled and 1 < len(named) < len(self.kinds.filled)
        is_new = words not in self.above and not is_comment(words)
        return is_narrow and is_new and self.kinds.is_heading(words)


def find_layout(rows: Sequence[Row], header: int | None) -> FileLayout:
    """Find the table in the first rows of a file.

    Typical rows give the columns' kinds. The names are sought above the first row that clearly fits
    those, unless `header` gives their line, or is 0 for none. The data start at the first row
    below the names that could be data.
    """
    if header and (header > len(rows) or is_blank(rows[header - 1])):
        raise InputError(f"header is row {header}, but that row is empty or past the file's head")
    typical = _typical_rows(rows[header or 0 :])
    kinds = ColumnKinds(map(_usual_kind, zip_longest(*typical, fillvalue="")))
    if not kinds.numeric:
        raise _no_numbers(rows)

    clear = list(islice(_clear_data(rows, header or 0, typical, kinds), 4 * SETTING_ROWS))
    top = _below_settings(rows, clear, kinds) if header is None else header
    first = next((place for place in clear if place >= top), None)
    first = rows.index(typical[0], top) if first is None else first
    named = header - 1 if header else None
    if header is None:
        named = _find_header(rows, top, first, kinds)
    start = _first_data(rows, top if named is None else named + 1, first, kinds, named is not None)

    names = [] if named is None else _names(rows, named, start, kinds)
    kinds = ColumnKinds([*kinds, *[Kind.EMPTY] * (len(names) - len(kinds))])
    layout = FileLayout([*rows[:start]], named, names + [""] * (len(kinds) - len(names)), kinds)
    # Other names with data under them may stand above, if the longest run is a later part.
    earlier = dropwhile(lambda row: not layout.has_other_names(row), rows[top:named])
    if named and any(row and kind_of(row[0]) in NUMBER_OR_DATE for row in earlier):
        raise _second_header(named + 1)
    # A column that the typical rows leave empty may hold something in others.
    data = [row for _, row in layout.data(enumerate(rows[start:]))] if Kind.EMPTY in kinds else []
    columns = ([row[i] for row in data if i < len(row)] for i in range(len(kinds)))
    seen = (_usual_kind(c) if k is Kind.EMPTY else k for k, c in zip(kinds, columns, strict=True))
    return replace(layout, kinds=ColumnKinds(seen))


def _typical_rows(rows: Sequence[Row]) -> list[Row]:
    """Pick rows that are surely data: the end of the best run of rows with numbers.

    A row of several words ends a run. Its first quarter is left out, since it may be settings.
    """
    numbered = [i for i, row in enumerate(rows) if Kind.NUMBER in map(kind_of, row)]
    numbered = [i for i in numbered if not is_comment(rows[i])] or numbered
    runs: list[list[Row]] = []
    for before, place in pairwise([-1, *numbered]):
        if not runs or any(count_filled(row) > 1 for row in rows[before + 1 : place]):
            runs.append([])
        runs[-1].append(rows[place])

    def merit(run: list[Row]) -> tuple[int, int]:
        """Rank rows of several numbers above a list of labelled values, however long."""
        numbers = sum(kind_of(cell) is Kind.NUMBER for cell in run[len(run) // 2])
        return min(len(run), LONG_RUN) * numbers**2, len(run)

    best = max(reversed(runs), key=merit, default=[])
    return best[len(best) // 4 :][-TYPICAL_ROWS:]


def _usual_kind(column: Sequence[cells.Cell]) -> Kind:
    counts = Counter(map(kind_of, column))
    usual = max((Kind.NUMBER, Kind.DATE, Kind.WORD), key=lambda kind: counts[kind])
    return usual if counts[usual] else Kind.EMPTY


def _clear_data(
    rows: Sequence[Row], top: int, typical: list[Row], kinds: ColumnKinds
) -> Iterator[int]:
    """Yield the places of rows with no stray word and the median count of numbers.

    Below a row of names, a first cell of the right kind is enough, since channels may start late.
    """
    usual, named = max(sorted(map(kinds.count_numbers, typical))[len(typical) // 2], 1), False
    for place, row in enumerate(rows[top:], top):
        starts_right = named and row and kind_of(row[0]) is kinds[0] and kinds[0] in NUMBER_OR_DATE
        is_full = starts_right or kinds.count_numbers(row) >= usual
        if is_full and not kinds.count_stray_words(row) and not kinds.is_text(row):
            yield place
        named = named or kinds.names_all(row)


def _below_settings(rows: Sequence[Row], clear: list[int], kinds: ColumnKinds) -> int:
    """Return the place below a small table of settings that stands above the real names, or 0.

    The settings look like data, but three times as many rows follow them, under other names.
    """
    for count in range((len(clear) - 1) // 3, 0, -1):
        end = clear[count - 1] + 1
        above, between = rows[:end], rows[end : clear[count]]
        names = {name for row in filter(kinds.names_all, between) for name in cells.names_in(row)}
        texts = (text for row in above for text in cells.names_in(row))
        words = {text for text in texts if kind_of(text) is Kind.WORD}
        apart = any(map(is_blank, between)) or not any(map(kinds.names_all, above))
        if any(names) and words and apart and names.isdisjoint(words):
            return end
    return 0


def _find_header(rows: Sequence[Row], top: int, first: int, kinds: ColumnKinds) -> int | None:
    """Return the place of the names: the best of the adjacent headings nearest the data."""
    headings = [i for i in range(top, first) if kinds.is_heading(rows[i])]
    # A row such as "error, overflow" names the columns only if no other does.
    sound = [i for i in headings if not kinds.is_failed_reading(rows[i])]
    headings = sound or [i for i in headings[:1] if not _count_repeats(rows[i])]
    plain = [i for i in headings if not is_comment(rows[i]) or text_of(rows[i][0]) in "#%"]
    # Without numbers is best: a row of data with one bad cell may also look like breakpoints.
    plain = [i for i in plain if not kinds.count_numbers(rows[i])] or plain[:1]
    if not (found := plain or [i for i in headings if count_filled(rows[i]) == len(kinds.filled)]):
        return _numeric_header(rows, _first_data(rows, top, first, kinds, False), kinds)

    adjacent, width = found[-1:], max(len(kinds), len(rows[found[-1]]))  # from the data upwards
    for place, row in reversed(list(enumerate(rows[: found[-1]]))):
        if place in headings and count_filled(row) <= width and not kinds.count_numbers(row):
            adjacent.append(place)
        elif count_filled(row) != 1 or (row[0] and not cells.count_units(row)):  # as is "[Units]"
            break
    units = (k for k, (i, j) in enumerate(pairwise(adjacent), 1) if _are_units(rows[i], rows[j]))
    has_index = any(text_of(cell).isdigit() for cell in rows[first][kinds.filled[0] :][:1])

    def merit(place: int) -> tuple[int, int]:
        """Rank by the columns named, where a row index needs no name, then by distinct names."""
        named = [i for i in kinds.filled if i < len(rows[place]) and text_of(rows[place][i])]
        repeats, skips_first = _count_repeats(rows[place]), named[:1] != kinds.filled[:1]
        return len(named) + (has_index and skips_first and len(named) > 1 and not repeats), -repeats

    return max(adjacent[next(units, 0) :], key=merit)  # the names stand above any units


def _are_units(row: Row, above: Row) -> bool:
    """Tell whether a row gives the units of the names in the row above it."""
    units, filled = cells.count_units(row), count_filled(row)
    mostly = units == filled or (units > cells.count_units(above) and units > 1)
    return mostly and count_filled(above) >= filled


def _count_repeats(row: Row) -> int:
    return count_filled(row) - len({*map(text_of, row)} - {""})


def _numeric_header(rows: Sequence[Row], top: int, kinds: ColumnKinds) -> int | None:
    """Accept ",0,1,2" as names, as pandas writes them, and refuse a row that only may be names.

    That is one of rising whole numbers, after an empty corner or above nothing but fractions.
    """
    texts = [text_of(cell) for cell in rows[top][: len(kinds)]]
    has_corner = len(texts) > 2 and not texts[0]
    labels = texts[has_corner:]
    count_from_0 = labels == [str(place) for place in range(len(labels))]
    if count_from_0 and has_corner:
        return top
    below = zip_longest(*rows[top + 1 : top + TYPICAL_ROWS], fillvalue="")
    fractions = [not any(_WHOLE(text_of(cell)) for cell in column) for column in below][has_corner:]
    if not (fractions and all(map(_WHOLE, labels)) and cells.rises([*labels])):
        return None
    if has_corner or (count_from_0 and any(fractions)) or (len(labels) > 2 and all(fractions)):
        raise InputError(
            f"row {top + 1} ({', '.join(texts[:4])}) could be data or the columns' names. Give "
            f"{option('header', top + 1)} if it names them, or {option('header', 0)} if it is data"
        )
    return None


def _first_data(rows: Sequence[Row], top: int, first: int, kinds: ColumnKinds, named: bool) -> int:
    """Find where the data start. Rows with gaps or bad cells may precede the `first` clear one."""

    def is_data(row: Row) -> bool:
        if cells.is_underline(row) or kinds.is_text(row) or kinds.lacks_date(row):
            return False
        numbers, words = kinds.count_numbers(row), kinds.count_stray_words(row)
        if named:
            values = numbers or Kind.DATE in map(kind_of, row[: kinds.filled[-1] + 1])
            return not words or bool(values and cells.count_units(row) < count_filled(row))
        return numbers > 1 or (numbers >= max(words, 1) and len(row) >= len(kinds))

    places = (i for i in range(top, first) if kinds.is_failed_reading(rows[i]) or is_data(rows[i]))
    return next(places, first)


def _names(rows: Sequence[Row], named: int, start: int, kinds: ColumnKinds) -> list[str]:
    """Return the names. Data beyond them are refused: a cell was split, or a name is lost."""
    names = cells.names_in(rows[named])
    count = max((place for place, name in enumerate(names, 1) if name), default=0)
    if kinds.filled[-1] < count or len(kinds) <= len(names):
        return names
    extra = next((i for i in range(start, len(rows)) if not is_blank(rows[i][count:])), start)
    raise InputError(
        f"row {extra + 1} has {len(rows[extra])} cells, but row {named + 1} names {count} columns. "
        f"{QUOTE_ADVICE}. Else add the lost name, or give {option('header', 0)} for no names"
    )


def _second_header(line: int) -> InputError:
    return InputError(
        f"row {line} names the columns anew. Save the rows from there on as a file of their own, "
        f"or give {option('header', line)} to read them alone"
    )


def _no_numbers(rows: Sequence[Row]) -> InputError:
    message = "no rows of numbers"
    if len(rows) >= HEAD_ROWS:
        message += f" in the first {len(rows)} rows"
    filled = [(line, row) for line, row in enumerate(rows, 1) if not is_blank(row)]
    if len(filled) > 1:
        texts = [text_of(cell)[:40] for cell in filled[-1][1][:6]]
        message += f". Row {filled[-1][0]} has the cells {texts}"
        if len(texts) == 1 and (found := re.search(r"\d([!#&*/:=@^_~])[-\d]", texts[0])):
            message += f". If {found[1]} divides the cells, give {option('separator', found[1])}"
    return InputError(message)
