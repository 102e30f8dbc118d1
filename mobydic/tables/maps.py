"""Where curves and maps stand on a sheet.

    map                          curve down        curve across
    corner  x  x  x              name  name        name  x  x  x
    y       v  v  v              x     v           name  v  v  v
    y       v  v  v              x     v

A map is known by its corner, which is no number. Its row of breakpoints may also be at the bottom,
and its column on the right. Maps are sought first, and curves among the numbers that are left.
A table with a fault is still found, so that the fault is named and the table is not read in part.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.errors import InputError
from mobydic.tables.cells import Cell, Kind, count_units, kind_of
from mobydic.tables.sheet_cells import Sheet

Place = tuple[int, int]
"""A cell's row and column."""

CAPTION_ROWS = 4  # of text above a table, that may name it or its axes
LABEL_ROWS = 2  # of names or units between a map's breakpoints and its values
_ENDS_IN_NUMBER = re.compile(r"[\s~<>]-?\d[\d.,]*$").search  # as does "about 60"
_MEANT_AS_NUMBER = re.compile(r"[-+]?[.,]?\d|#\w+[/!?]|###").match


@dataclass
class Placed:
    """The cells of one curve or map."""

    sheet: Sheet
    axes: list[list[Place]]
    """The breakpoints: of a curve, or those down and then across a map."""
    body: list[list[Place]]
    """The values: a row for each of the first axis' breakpoints. A curve's columns are outputs."""
    input_names: list[str] = field(default_factory=list)
    output_names: list[str] = field(default_factory=list)
    captions: list[list[str]] = field(default_factory=list)
    """The filled cells of each row of text above it, from the nearest up."""
    fault: str = ""

    @property
    def corner(self) -> Place:
        """The top left of its numbers."""
        return min(row for row, _ in self._rim), min(column for _, column in self._rim)

    @property
    def far_corner(self) -> Place:
        """The bottom right of its numbers."""
        return max(row for row, _ in self._rim), max(column for _, column in self._rim)

    @property
    def _rim(self) -> list[Place]:
        return [place for line in (*self.axes, *self.body[:1], *self.body[-1:]) for place in line]

    def values(self) -> FloatArray:
        """Return the body's numbers, or name the cell that is at fault."""
        if self.fault:
            raise InputError(self.fault)
        numbers = self._numbers([place for row in self.body for place in row])
        return numbers.reshape(len(self.body), -1)

    def breakpoints(self, axis: int) -> FloatArray:
        """Return the numbers of an axis, or name the cell that is at fault."""
        numbers = self._numbers(places := self.axes[axis])
        steps = np.sign(np.diff(numbers))
        wrong = np.flatnonzero((steps != np.sign(numbers[-1] - numbers[0])) | (steps == 0))
        if len(wrong):
            before, at = places[wrong[0]], places[wrong[0] + 1]
            raise InputError(
                f"the breakpoints from {self.sheet.address(*places[0])} must rise or fall "
                f"throughout, but {self.sheet.text(*at)} in {self.sheet.address(*at)} follows "
                f"{self.sheet.text(*before)}. Rows of data are not a model: fit them"
            )
        return numbers

    def _numbers(self, places: list[Place]) -> FloatArray:
        sheet = self.sheet
        numbers = sheet.numbers[tuple(np.transpose(places))]
        if not np.isfinite(numbers).all():
            text = sheet.text(*(place := places[int(np.argmin(np.isfinite(numbers)))]))
            mark = f" with the decimal mark {sheet.mark!r}" if kind_of(text) is Kind.NUMBER else ""
            raise InputError(
                f"cell {sheet.address(*place)} {_holds(text)}, but needs a number{mark}"
            )
        units = {sheet.unit(*place) for place in places} - {""}
        if len(units) > 1 and len(self.output_names) < 2:
            raise InputError(
                f"the cells from {sheet.address(*places[0])} mix the units "
                f"{' and '.join(sorted(units))}"
            )
        return numbers


class TableSearch:
    """Finds the tables of one sheet. `_free` marks the numbers that no table has taken yet.

    Args:
        sheet: The cells.
        labels: Texts that count as breakpoints, such as the names of gears.
    """

    def __init__(self, sheet: Sheet, labels: Collection[Cell] = ()) -> None:
        self._sheet, self._text = sheet, sheet.text
        self._height, width = sheet.numbers.shape
        # A spare column at the end serves the index -1 too.
        self._is_number = np.zeros((self._height, width + 1), bool)
        self._is_number[:, :width] = ~np.isnan(sheet.numbers)
        if labels:
            self._is_number[:, :width] |= [[cell in labels for cell in row] for row in sheet.rows]
        self._free = self._is_number.copy()

    def tables(self) -> list[Placed]:
        """Return the tables in the order of reading."""
        found = []
        for find in (self._map_with_left_side, self._map_with_right_side, self._curve):
            for row in range(self._height):
                for columns in self._runs(row):
                    if self._free[row, columns].all() and (table := find(row, columns)):
                        found.append(self._taken(table))
        for table in found:
            table.fault = table.fault or next(self._strays(table), "")
        return sorted(found, key=lambda table: table.corner)

    def _runs(self, row: int) -> list[range]:
        """Return the stretches of two or more free numbers in a row."""
        edges = np.flatnonzero(np.diff(self._free[row], prepend=False)).tolist()
        return [range(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if b - a > 1]

    def _taken(self, table: Placed) -> Placed:
        """Mark a table's numbers as no longer free, and return it."""
        for places in (*table.axes, *table.body):
            self._free[tuple(np.transpose(places))] = False
        return table

    def _strays(self, table: Placed) -> Iterator[str]:
        """Describe each line of numbers that borders a table, and may be a part with a bad cell.

        A word may label such a line, as it does a row of means. But a line beyond a map's
        breakpoints shows that those may be values, unless a word in the corner marks them and
        the line only counts the rows or columns, or is another table's.
        """
        (top, left), origin = table.corner, (table.axes[-1][0][0], table.axes[0][0][1])
        for line in self._bordering_lines(table):
            others = [place for place in line if not self._is_number[place]]
            if len(line) - len(others) < max(len(line) // 2, 1):  # it is mostly text
                continue
            (row, column), is_row = line[0], line[0][0] == line[-1][0]
            heading = (row, left - 1) if is_row else (top - 1, column)
            is_labelled = any(map(self._is_word, [*others, heading]))
            if len(others) == 1 and _ENDS_IN_NUMBER(self._text(*others[0])):
                is_labelled = False
            is_beyond = abs(row - origin[0] if is_row else column - origin[1]) == 1
            if len(table.axes) == 2 and is_beyond and len(others) < 2:
                numbers = [self._sheet.numbers[place] for place in line if place not in others]
                counts = (np.diff(numbers) == 1).all()
                is_taken = not any(self._free[place] for place in line)
                is_labelled, others = self._is_word(origin) and (counts or is_taken), [origin]
            if not is_labelled:
                place = (others or line)[0]
                yield (
                    f"cell {self._sheet.address(*place)} {_holds(self._text(*place))}, so it is "
                    f"open whether the numbers from {self._sheet.address(*line[0])} belong to the "
                    "table beside them. Mend the cell, or put an empty line and a title between "
                    "them"
                )

    def _bordering_lines(self, table: Placed) -> list[list[Place]]:
        """Return the columns on both sides of a table, and the next filled rows above and below.

        A row that empty ones set apart counts only if it has numbers that no table has taken.
        """
        (top, left), (bottom, right) = table.corner, table.far_corner
        rows, columns = range(top, bottom + 1), range(left, right + 1)
        lines = [[(row, column) for row in rows] for column in (left - 1, right + 1)]
        for edge, step in ((top, -1), (bottom, 1)):
            row = self._next_filled(edge, step, columns)
            if row == edge + step or (row is not None and self._free[row, columns].sum() > 1):
                lines.append([(row, column) for column in columns])
        return lines

    def _is_word(self, place: Place) -> bool:
        text = self._text(*place)
        return kind_of(text) is Kind.WORD and not _MEANT_AS_NUMBER(text)

    def _map_with_left_side(self, row: int, columns: range) -> Placed | None:
        """Read a stretch of numbers as the breakpoints of a map whose others are on the left."""
        side = columns[0] - 1
        if side > 0 and not any(self._text(at, side) for at in range(max(row - 2, 0), row + 3)):
            side -= 1  # an empty column sets the breakpoints apart
        rows = self._body(row, columns, side)
        return self._placed_map(row, columns, side, rows) if rows else None

    def _map_with_right_side(self, row: int, columns: range) -> Placed | None:
        """Read it as those of a map whose others are on the right, or that has no corner cell."""
        if not (rows := self._body(row, columns, columns.stop)):
            return None
        if self._text(row, columns.stop):
            return self._placed_map(row, columns, columns.stop, rows)
        outer = self._next_filled(row, -1 if row < rows[0] else 1, columns)
        is_inside_curve = outer is not None and self._free[outer, columns].all()
        return None if is_inside_curve else self._map_without_corner(row, columns, rows)

    def _body(self, row: int, columns: range, side: int) -> list[int]:
        """Return the rows of the map that has these breakpoints, below or above them, or none."""
        if side < 0 or self._is_number[row, side]:
            return []
        above, below = (self._body_rows(row, step, side, columns) for step in (-1, 1))
        span = range(min(side, columns[0]), max(side + 1, columns.stop))
        if above and self._has_names(above[-1], span):
            above = []  # a curve, above its row of totals or above a row that has a fault
        bodies = [rows for rows in (above, below) if len(rows) > 1]
        return sorted(min(bodies, key=lambda rows: abs(rows[0] - row), default=[]))

    def _body_rows(self, row: int, step: int, side: int, columns: range) -> list[int]:
        """List the rows from `row` on, up or down, that have a breakpoint in the column `side`."""
        rows: list[int] = []
        skipped, span = 0, [side, *columns]
        for at in range(row + step, self._height if step > 0 else -1, step):
            if self._free[at, side] and (rows or self._free[at, columns].any()):
                is_apart = rows and abs(at - rows[-1]) > 1
                if is_apart and not self._continues([*rows[-2:], at], side, span):
                    break
                rows.append(at)
            elif any(self._text(at, column) for column in span):
                skipped += 1
                is_near = not rows and abs(at - row) == skipped <= LABEL_ROWS
                if not (is_near and self._is_label_row(at, side, columns)):
                    break
        return rows

    def _continues(self, rows: list[int], side: int, span: Collection[int]) -> bool:
        """Tell whether the last of `rows`, which follows empty ones, belongs to the others."""
        steps = np.diff(self._sheet.numbers[rows, side])
        return bool(self._free[rows[-1], list(span)].sum() > 1 and (steps * steps[0] > 0).all())

    def _is_label_row(self, row: int, side: int, columns: range) -> bool:
        """Tell a row with only the name of the side, or units, or one name for all the columns."""
        texts = [text for column in columns if (text := self._text(row, column))]
        is_text = not self._is_number[row, [side, *columns]].any()
        return is_text and (len(set(texts)) < 2 or count_units([*texts]) == len(texts))

    def _map_without_corner(self, row: int, columns: range, rows: list[int]) -> Placed:
        """Read breakpoints that start above the first column, and are one short of the rows."""
        first, last = columns[0], columns[-1] + 1
        on_left, on_right = (
            _is_monotone(self._sheet.numbers[rows, side]) for side in (first, last)
        )
        if on_right and not on_left:
            return self._placed_map(row, columns, last, rows)
        table = self._placed_map(row, range(first + 1, last + 1), first, rows)
        table.axes[1], table.fault = [(row, column) for column in columns], ""
        if on_right:
            table.fault = (
                f"the breakpoints in row {row + 1} are one short, and those down the side could be "
                f"on the left or the right. Insert a cell at {self._sheet.address(row, first)} if "
                f"they are on the left, or write a name in {self._sheet.address(row, last)}"
            )
        return table

    def _placed_map(self, row: int, columns: range, side: int, rows: list[int]) -> Placed:
        """Return the map with breakpoints in `row` and in the column `side`, with its names."""
        body = [[(at, column) for column in columns] for at in rows]
        table = Placed(
            self._sheet, [[(at, side) for at in rows], [(row, c) for c in columns]], body
        )
        if (
            kind_of(corner := self._text(row, side)) is Kind.NUMBER
            and not self._is_number[row, side]
        ):
            # It is a breakpoint with the other decimal mark, and would cut its map in two.
            raise InputError(
                f"cell {self._sheet.address(row, side)} has {corner!r}, but needs a number with "
                f"the decimal mark {self._sheet.mark!r}"
            )
        span = range(min(side, columns[0]), max(side, columns[-1]) + 1)
        step = 1 if row < rows[0] else -1
        after = self._next_filled(rows[-1] if step > 0 else rows[0], step, span)
        if after is not None and len(self._body_rows(after, step, side, columns)) < 2:
            numbers = self._sheet.numbers
            if (numbers[after, columns] == numbers[row, columns]).all():  # the same at both ends
                self._free[after, columns] = self._is_number[after, columns] = False
        table.captions = self._captions(min(row, rows[0]), span)
        self._name_map(table, row, columns, side, rows)
        return table

    def _name_map(
        self, table: Placed, row: int, columns: range, side: int, rows: list[int]
    ) -> None:
        """Find the inputs' names, in the corner or beside their axes, and then the title."""
        corner, outward = self._text(row, side), -1 if row < rows[0] else 1
        names = _pair_in(corner)
        if not names:
            outer = side - 1 if side < columns[0] else side + 1
            beside = {self._text(at, outer) for at in rows if not self._is_number[at, outer]} - {""}
            over = [text for c in columns if (text := self._text(row + outward, c))]
            is_over = len(set(over)) == 1 and kind_of(over[0]) is Kind.WORD
            under = "" if row - outward in rows else self._text(row - outward, side)
            down = beside.pop() if len(beside) == 1 else under or corner
            across = over[0] if is_over else corner if under else ""
            names = [down, across] if down and across and down != across else []
        table.input_names = names
        titles = (cells[0] for cells in table.captions if cells[0] not in names)
        is_title = corner and not names and not count_units([corner])
        table.output_names = [*titles][:1]
        if is_title:
            table.captions.append([corner])

    def _curve(self, row: int, columns: range) -> Placed | None:
        """Read a stretch of numbers as the first row of a curve that runs down or across."""
        label, below = columns[0] - 1, self._next_filled(row, 1, columns)
        if below is None or not self._free[below, columns].any():
            return None
        is_labelled = all(kind_of(self._text(at, label)) is Kind.WORD for at in (row, below))
        if not self._has_names(row, columns) or is_labelled:
            after = self._next_filled(below, 1, columns)
            is_pair = after != below + 1 or not self._free[after, columns].any()
            if is_labelled or (len(columns) > 2 and is_pair and not self._is_longer(row, columns)):
                return self._curve_across(row, below, columns, is_labelled)
        return self._curve_down(row, columns)

    def _is_longer(self, row: int, columns: range) -> bool:
        """Tell whether the numbers go on for more than the two rows of a curve that runs across."""
        return len(self._body_rows(row - 1, 1, columns[0], columns[1:])) > 2

    def _curve_across(self, row: int, below: int, columns: range, is_labelled: bool) -> Placed:
        """Read rows as a curve. The first has the breakpoints, unless only the last is sorted."""
        label, lines = columns[0] - 1, [row, below]
        while is_labelled and lines[-1] + 1 < self._height:
            if not self._free[lines[-1] + 1, columns].any():
                break
            lines.append(lines[-1] + 1)
        end = columns.stop
        while self._free[lines, end].any():  # a row with a fault must not shorten the others
            end += 1
        columns, numbers = range(columns[0], end), self._sheet.numbers
        if not _is_monotone(numbers[row, columns]) and _is_monotone(numbers[lines[-1], columns]):
            lines.insert(0, lines.pop())
        axis = [(lines[0], c) for c in columns]
        body = [[(r, c) for r in lines[1:]] for c in columns]
        names = [self._text(at, label) for at in lines] if is_labelled else []
        captions = self._captions(row, range(max(label, 0), end))
        return Placed(self._sheet, [axis], body, names[:1], names[1:], captions)

    def _curve_down(self, row: int, columns: range) -> Placed | None:
        """Read columns as a curve: the breakpoints, and then an output in each of the others."""
        header = self._header(row, columns)
        if header is not None:  # the names also show columns whose first cell has a fault
            first = columns[0]
            while self._text(header, first - 1) and self._free[row : row + 3, first - 1].any():
                first -= 1
            named = takewhile(lambda c: self._text(header, c), range(first, len(self._free[0])))
            filled = takewhile(lambda c: self._free[row : row + 3, c].any(), named)
            columns = range(first, max(columns.stop, *(c + 1 for c in filled)))
        rows = [row]
        while (at := self._next_filled(rows[-1], 1, columns)) is not None:
            is_near, is_label = at == rows[-1] + 1, self._is_word((at, columns[0]))
            if (is_label and not self._free[at, columns[0]]) or not self._free[at, columns].any():
                break
            if not is_near and not self._continues([*rows[-2:], at], columns[0], columns):
                break
            rows.append(at)
        if len(rows) < 2:
            return None
        body = [[(at, column) for column in columns[1:]] for at in rows]
        names = [] if header is None else [self._text(header, column) for column in columns]
        captions = self._captions(row if header is None else header, columns)
        axes = [[(at, columns[0]) for at in rows]]
        table = Placed(self._sheet, axes, body, names[:1], names[1:], captions)
        if header is None and len(columns) > 2:
            table.fault = (
                f"the numbers from {self._sheet.address(row, columns[0])} could be a map or "
                "curves. For a map, empty its corner cell or write a name there. For curves, write "
                "a name above each column"
            )
        return table

    def _has_names(self, row: int, columns: range) -> bool:
        return self._header(row, columns) is not None

    def _header(self, row: int, columns: range) -> int | None:
        """Return the row that names each of the columns, which may stand above one of units."""
        found, at = None, self._next_filled(row, -1, columns)
        while at is not None and not self._is_number[at, columns].any():
            texts = [self._text(at, column) for column in columns]
            is_units = count_units([*texts]) >= max(len(list(filter(None, texts))) - 1, 1)
            if all(texts) and (found is None or not is_units):
                found = at
            if not is_units or row - at > CAPTION_ROWS:
                break
            at = self._next_filled(at, -1, columns)
        return found

    def _next_filled(self, row: int, step: int, columns: range) -> int | None:
        """Return the next row up (step -1) or down (1) that has anything in these columns."""
        rows = range(row + step, self._height if step > 0 else -1, step)
        return next((at for at in rows if any(self._text(at, c) for c in columns)), None)

    def _captions(self, top: int, columns: range) -> list[list[str]]:
        return list(self._text_rows(top, columns))[:CAPTION_ROWS]

    def _text_rows(self, top: int, columns: range) -> Iterator[list[str]]:
        """Yield the rows of text above a table, up to the numbers of another."""
        has_neighbour = self._is_number[top : top + 2, columns[0] - 1].any()
        first = columns[0] if has_neighbour else columns[0] - 1
        for row in range(top - 1, max(top - 3 * CAPTION_ROWS, -1), -1):
            places = [c for c in range(first, columns.stop) if self._text(row, c)]
            if (self._is_number[row, columns[:-1]] & self._is_number[row, columns[1:]]).any():
                return
            if places:
                yield [self._text(row, column) for column in places]


def _holds(text: str) -> str:
    return f"has {text[:40]!r}" if text else "is empty"


def _is_monotone(numbers: FloatArray) -> bool:
    return bool((np.diff(numbers) > 0).all() or (np.diff(numbers) < 0).all())


def _pair_in(corner: str) -> list[str]:
    r"""Return the names down and across from a corner such as "speed \ load" or "speed/load"."""
    for sign in (r" \\ ", r"\\", " / ", r"/(?![^(\[]*[)\]])"):
        is_slash = "/" in sign  # which may also be part of a unit, so there must be just one
        names = [name.strip() for name in re.split(sign, corner, maxsplit=0 if is_slash else 1)]
        if len(names) == 2 and all(names) and not (is_slash and count_units([corner])):
            return names
    return []
