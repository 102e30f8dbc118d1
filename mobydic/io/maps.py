"""Functions from the curves and maps on a sheet: one by its name, or a whole one that we saved."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.errors import InputError, SeveralTablesError
from mobydic.export.report import OUTSIDE_RULES
from mobydic.io import sheets
from mobydic.simplicial import Basis, PWASFunction
from mobydic.simplicial.levels import Levels, label_of
from mobydic.simplicial.times import Factor
from mobydic.tables.cells import number_in, text_of, without_guard
from mobydic.tables.maps import Placed, TableSearch
from mobydic.tables.sheet_cells import Sheet, read_sheets
from mobydic.tables.table import errors_named, option, split_unit

LISTED = 12  # tables that an error names
_TERM = re.compile(r"Term (\d+)(?: of \d+ in a sum.*)?").fullmatch


@dataclass(frozen=True)
class Notes:
    """What `sheets` wrote beside the tables. Each note is a row, with a sentence or a key first."""

    rows: list[list[str]]
    mark: str

    @classmethod
    def taken_from(cls, book: list[Sheet]) -> tuple[Self, list[Sheet]]:
        """Return the notes, if the file has ours, and the sheets without them."""
        rows, rest, mark = [], [], "."
        for sheet in book:
            kept = []
            for row in sheet.rows:
                first = text_of(row[0]) if row else ""
                if sheet.name == sheets.NOTES or first.startswith(sheets.COMMENT):
                    cells = [first.removeprefix(sheets.COMMENT), *map(text_of, row[1:])]
                    rows.append([_as_written(sheet, cell) for cell in cells if cell])
                    row, mark = [""] * len(row), sheet.mark
                kept.append(row)
            rest.append(replace(sheet, rows=kept))
        notes = cls(list(filter(None, rows)), mark)
        return (notes, rest) if notes.choice(sheets.INTERPOLATIONS) else (cls([], mark), book)

    def choice(self, sentences: dict[str, str]) -> str | None:
        """Return the key of the sentence that is among the notes."""
        said = {_letters(row[0]) for row in self.rows}
        return next((key for key, text in sentences.items() if _letters(text) in said), None)

    def listed(self, key: str) -> list[list[str]]:
        """Return the cells after `key` in each note that starts with it."""
        return [row[1:] for row in self.rows if row[0] == key and row[1:]]


@dataclass
class Stack:
    """A curve, a map, or maps whose titles give their places along further inputs."""

    parts: list[Placed]
    layers: list[dict[str, str]]
    """For each part, the further inputs' names and their cells."""

    @property
    def names(self) -> list[str]:
        """What it may be called: by its outputs, by the text above it, or by its sheet."""
        first = self.parts[0]
        captions = (text for cells in first.captions for text in (" ".join(cells), *cells))
        names = [*first.output_names, *captions, first.sheet.name, self.address]
        return list(dict.fromkeys(_as_written(first.sheet, name) for name in names if name))

    @property
    def address(self) -> str:
        """The cell at its top left."""
        return self.parts[0].sheet.address(*self.parts[0].corner)

    def function(self, levels: dict[str, Levels], inputs: Sequence[str] = ()) -> PWASFunction:
        """Return the table. `inputs` are names among which to look for those in its corner."""
        first, sheet = self.parts[0], self.parts[0].sheet
        names = [_as_written(sheet, name) for name in first.input_names]
        if len(first.axes) == 2:
            corner = _as_written(sheet, _corner_text(first))
            pairs = (pair for pair in product(inputs, repeat=2) if " \\ ".join(pair) == corner)
            names = list(next(pairs, names))
        own = [levels.get(name) for name in names or [""] * len(first.axes)]
        knots, values = _knots(first, own), [part.values() for part in self.parts]
        for part in self.parts[1:]:
            if not all(map(np.array_equal, knots, _knots(part, own))):
                raise InputError(
                    f"the maps at {self.address} and {part.sheet.address(*part.corner)} are parts "
                    "of one table, but their breakpoints differ"
                )
        further = list(self.layers[0])
        places = [
            tuple(_coordinate(sheet, layer[name], levels.get(name)) for name in further)
            for layer in self.layers
        ]
        knots += [np.unique(axis) for axis in zip(*places, strict=True)]
        if len(set(places)) != len(places) or len(places) != np.prod(list(map(len, knots[2:]))):
            raise InputError(
                f"the maps from {self.address} must have each combination of "
                f"{', '.join(further)} once"
            )
        order = sorted(range(len(places)), key=places.__getitem__)
        table = np.stack([values[k] for k in order], -1)
        outputs = [_as_written(sheet, name) for name in first.output_names]
        shape = list(map(len, knots))
        if len(first.axes) == 1 and values[0].shape[1] > 1:  # a curve with several outputs
            shape.append(-1)
        return PWASFunction.from_table(
            knots,
            table.reshape(shape),
            input_names=[*names, *further] if names else None,
            output_names=outputs or None,
        )


def load_sheet(
    path: Path, name: str | None, interpolation: str | None = None, **options: Any
) -> PWASFunction:
    """Return the table of this name, or the only one, or the whole of a function that we saved."""
    with errors_named(path.name):
        notes, book = Notes.taken_from(read_sheets(path, **options))
        levels = {row[0]: Levels(tuple(row[1:])) for row in notes.listed(sheets.LEVELS)}
        stacks = [stack for sheet in book for stack in _stacks(sheet, levels)]
        if not stacks:
            raise InputError(
                "it has no curve or map. A map needs two or more breakpoints along its top or "
                "bottom and down a side, and a curve a row or column of them beside its values. "
                f"If the cells are cut wrongly, give, say, {option('separator', ';')}"
            )
        terms = [_term_at(stack.parts[0]) for stack in stacks]
        if notes.rows or all(terms):
            function = _whole(stacks, terms, notes, levels)
            if (picked := function if name is None else _output(function, name)) is None:
                outputs = ", ".join(function.output_labels)
                raise InputError(f"it holds one function, so name must be among {outputs}")
            function = picked
        else:
            function = _picked(stacks, name).function({})
            if name is not None and function.outputs > 1:
                function = _output(function, name) or function
    # People's maps are made for tools that read them bilinearly.
    usual = "multilinear" if max(len(t.columns) for t in function.basis.terms) > 1 else "simplicial"
    chosen = interpolation or notes.choice(sheets.INTERPOLATIONS) or usual
    function = replace(function, basis=function.basis.changed(interpolation=chosen))
    return _without_default_names(replace(function, outside=notes.choice(OUTSIDE_RULES) or "clamp"))


def _stacks(sheet: Sheet, levels: dict[str, Levels]) -> list[Stack]:
    """Find a sheet's tables, and join the maps that differ only in their titles' numbers."""
    labels = {label for own in levels.values() for label in own.labels}
    cells = {c for row in sheet.rows for c in row if _as_written(sheet, text_of(c)) in labels}
    stacks: list[Stack] = []
    for table in TableSearch(sheet, cells).tables():
        top = table.corner[0]
        title = [text_of(cell) for cell in sheet.rows[top - 1] if text_of(cell)] if top else []
        title = [_as_written(sheet, text) for text in title]
        layer = dict(zip(title[1::2], title[2::2], strict=False))
        places = (_coordinate(sheet, text, levels.get(name)) for name, text in layer.items())
        if not (len(title) % 2 and len(table.input_names) == 2 and np.isfinite([*places]).all()):
            layer = {}
        # An output may have an input's name. But with no names in the corner, it labels an axis.
        has_corner = len(table.axes) == 2 and "\\" in _corner_text(table)
        if layer or (len(title) == 1 and has_corner and title[0] in table.input_names):
            table.output_names = title[:1]
        last = stacks[-1] if stacks and layer else None
        if last and _heading(last.parts[0], last.layers[0]) == _heading(table, layer):
            last.parts.append(table)
            last.layers.append(layer)
        else:
            stacks.append(Stack([table], [layer]))
    # One map under a title such as "Spark, version, 3" has no third input.
    return [stack if len(stack.parts) > 1 else Stack(stack.parts, [{}]) for stack in stacks]


def _corner_text(table: Placed) -> str:
    """Return the cell at which a map's row and column of breakpoints meet."""
    return table.sheet.text(table.axes[1][0][0], table.axes[0][0][1])


def _heading(table: Placed, layer: dict[str, str]) -> tuple[Any, ...]:
    """Return what the maps of one stack have in common."""
    return table.output_names, table.input_names, list(layer), _term_at(table)


def _term_at(table: Placed) -> int:
    """Return the number of the term of a sum that a table belongs to, or 0."""
    sheet = table.sheet
    above = (sheet.text(row, 0) for row in range(table.corner[0], -1, -1))
    titles = filter(None, map(_TERM, [sheet.name] if sheet.name else above))
    return int(found[1]) if (found := next(titles, None)) else 0


def _picked(stacks: list[Stack], name: str | None) -> Stack:
    """Find a table by a whole name, then by one without its unit, and then by words of one."""
    found = stacks
    if name is not None:
        words = re.compile(rf"(?<!\w){re.escape(name.strip())}(?!\w)", re.IGNORECASE)
        tests = (
            lambda stack: name in stack.names[:1],
            lambda stack: _letters(name) in map(_letters, stack.names),
            lambda stack: _letters(name) in (_letters(split_unit(n)[0]) for n in stack.names),
            lambda stack: any(map(words.search, stack.names)),
        )
        found = next(filter(None, (list(filter(test, stacks)) for test in tests)), [])
    if len(found) == 1:
        return found[0]
    shown = found or stacks
    listed = ", ".join(f"{each.names[0]!r} at {each.address}" for each in shown[:LISTED])
    titles = [each.names[0] for each in shown]
    example = titles[0] if titles.count(titles[0]) == 1 else shown[0].address
    advice = f"Pick one by its title or its cell, as in {option('name', example)}: {listed}"
    if name is None:
        raise SeveralTablesError(f"it holds {len(stacks)} tables. {advice}")
    count = f"{len(found)} tables are" if found else "no table is"
    raise InputError(f"{count} called {name!r}. {advice}")


def _whole(
    stacks: list[Stack], numbers: list[int], notes: Notes, levels: dict[str, Levels]
) -> PWASFunction:
    """Put a function together from a table for each term, or for each term and output."""
    stated = [name for row in notes.listed(sheets.INPUTS) for name in row]
    by_term: dict[int, list[PWASFunction]] = {}
    for number, stack in zip(numbers, stacks, strict=True):
        by_term.setdefault(max(number, 1), []).append(stack.function(levels, stated))
    terms = [by_term[number] for number in sorted(by_term)]
    inputs = stated or list(dict.fromkeys(n for term in terms for n in term[0].input_labels))
    outputs = [name for table in terms[0] for name in table.output_labels]
    read = {int(row[0]) for row in notes.listed(sheets.TERMS) if row[0].isdecimal()}
    if sorted(by_term) != list(range(1, max([len(terms), *read]) + 1)):
        raise InputError(f"it holds only the terms {sorted(by_term)} of a sum")
    if len(set(inputs)) < len(inputs):
        raise InputError(f"its inputs, {', '.join(inputs)}, cannot be told apart by their names")
    factors = {row[0]: row[1:] for row in notes.listed(sheets.FACTOR) if len(row) == 4}
    for first, *others in terms:
        is_alike = all(
            other.input_names == first.input_names
            and all(map(np.array_equal, other.to_table()[0], first.to_table()[0]))
            for other in others
        )
        own = [name for table in (first, *others) for name in table.output_labels]
        if not is_alike or own != outputs or not set(first.input_labels) <= set(inputs):
            raise InputError(
                f"its tables of {', '.join(first.input_labels)} do not fit its notes or each "
                "other. Remove the notes to load one table by its name"
            )
    basis = Basis(
        ((t[0].basis.terms[0].grid, map(inputs.index, t[0].input_labels)) for t in terms),
        len(inputs),
        factors=[_factor(factors.get(str(k + 1)), inputs, notes.mark) for k in range(len(terms))],
        levels={_place(name, inputs): own for name, own in levels.items()},
    )
    weights = np.vstack([np.column_stack([table.weights for table in term]) for term in terms])
    is_scalar = len(outputs) == 1 and not notes.choice({"vector": sheets.ONE_COLUMN})
    return PWASFunction(
        basis,
        weights[:, 0] if is_scalar else weights,
        input_names=tuple(inputs),
        output_names=tuple(outputs),
    )


def _factor(cells: list[str] | None, inputs: list[str], mark: str) -> Factor | None:
    if cells is None:
        return None
    return Factor(_place(cells[0], inputs), number_in(cells[1], mark), number_in(cells[2], mark))


def _place(name: str, inputs: list[str]) -> int:
    if name not in inputs:
        raise InputError(f"its notes speak of {name!r}, which is none of its inputs")
    return inputs.index(name)


def _output(function: PWASFunction, name: str) -> PWASFunction | None:
    """Return one output alone, if one has this name."""
    labels = function.output_labels
    spellings = [(_letters(label), _letters(split_unit(label)[0])) for label in labels]
    found = [k for k, label in enumerate(labels) if label == name]
    found = found or [k for k, own in enumerate(spellings) if _letters(name) in own]
    if len(found) != 1:
        return None
    weights = function.weights.reshape(function.basis.size, -1)[:, found[0]]
    return replace(function, weights=weights, output_names=(labels[found[0]],))


def _without_default_names(function: PWASFunction) -> PWASFunction:
    """Drop x0, x1 and y, which only stand in for names."""
    bare = replace(function, input_names=None, output_names=None)
    return replace(
        function,
        input_names=None if function.input_names == bare.input_labels else function.input_names,
        output_names=None if function.output_names == bare.output_labels else function.output_names,
    )


def _knots(table: Placed, levels: Iterable[Levels | None]) -> list[FloatArray]:
    sheet = table.sheet
    return [
        np.array([_coordinate(sheet, _as_written(sheet, sheet.text(*at)), own) for at in places])
        if own
        else table.breakpoints(axis)
        for axis, (places, own) in enumerate(zip(table.axes, levels, strict=True))
    ]


def _coordinate(sheet: Sheet, text: str, levels: Levels | None) -> float:
    return levels.code(label_of(text), "An axis") if levels else number_in(text, sheet.mark)


def _as_written(sheet: Sheet, text: str) -> str:
    """Take off the mark by which our CSV keeps a spreadsheet from running text as a formula."""
    return text if sheet.name else without_guard(text)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold()) or text
