"""A function's tables as CSV or Excel, laid out as calibration tools show them.

A term of one input is a curve: a column of breakpoints, and a column of values an output. One of
two is a map, with the first input down and the second across. One of more is a stack of maps.
Notes after the tables state what else `maps` needs to load the function again.
"""

import csv
import re
from collections.abc import Iterator
from io import BytesIO, StringIO
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from mobydic.errors import TooLargeError
from mobydic.export.report import OUTSIDE_RULES
from mobydic.simplicial import PWASFunction
from mobydic.simplicial.composed import AnyFunction
from mobydic.simplicial.difference import EXACT_AXES, multilinear_difference
from mobydic.simplicial.model import ModelLike, parts_of
from mobydic.tables.cells import inert
from mobydic.writing import write_file

SEPARATORS = {".csv": ",", ".tsv": "\t"}
EXCEL_ROWS, EXCEL_COLUMNS = 2**20, 2**14
CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
NOTES, COMMENT = "Notes", "# "  # the notes' sheet in Excel, and how each starts in CSV
INTERPOLATIONS = {
    name: f"The values hold at the breakpoints. Between them, the function is {shape}."
    for name, shape in (("simplicial", "linear on simplices"), ("multilinear", "multilinear"))
}
ONE_COLUMN = "The output is a vector of one entry."
# The first cells of notes that go on in further cells.
INPUTS, TERMS, LEVELS = "Inputs in their order", "Number of terms", "Input and its levels"
FACTOR = "Term and its factor with its range"

Row = list[str | float]


class Line(NamedTuple):
    """A row of a sheet. Its first `labels` cells are names or breakpoints, and the rest values."""

    cells: Row
    labels: int


def save_table(model: ModelLike, path: Path) -> Path:
    """Write every term and output of a function, or of a model's, to .csv, .tsv or .xlsx."""
    function, suffix = parts_of(model).function, path.suffix.lower()
    if suffix == ".xlsx":
        return write_file(path, _workbook(function))
    return write_file(path, _delimited(function, SEPARATORS[suffix]))


def _delimited(function: PWASFunction, separator: str) -> bytes:
    text = StringIO()
    writer = csv.writer(text, delimiter=separator)
    for number, term in enumerate(function.terms, start=1):
        if number > 1:
            writer.writerow([])
        if len(function.terms) > 1 or function.basis.has_factors:
            writer.writerow([_title(number, function)])
        writer.writerows(map(_inert, line.cells) for line in _lines(term))
    if not _is_plain_curve(function):
        writer.writerow([])
        for first, *rest in _notes(function):  # without commas, a comment needs no quotes
            writer.writerow([COMMENT + inert(str(first)).replace(",", ""), *map(_inert, rest)])
    # Excel takes a file for UTF-8 only if it starts with a byte order mark.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")


def _is_plain_curve(function: PWASFunction) -> bool:
    """Tell a function of which its columns say everything."""
    basis = function.basis
    is_curve = basis.inputs == len(basis.terms) == 1 and not (basis.levels or basis.has_factors)
    has_defaults = (function.interpolation, function.outside) == ("simplicial", "clamp")
    return is_curve and has_defaults and function.weights.shape[1:] != (1,)


def _inert(cell: str | float) -> str | float:
    """Return a cell's value so that a spreadsheet cannot take text for a formula."""
    return inert(_printable(cell)) if isinstance(cell, str) else cell


def _printable(name: str) -> str:
    return CONTROL_CHARACTERS.sub(" ", name)


def _workbook(function: PWASFunction) -> bytes:
    from openpyxl import Workbook  # keeps the other formats quick to load

    for term in function.terms:
        _require_room(term)
    book, file = Workbook(write_only=True), BytesIO()
    for number, term in enumerate(function.terms, start=1):
        sheet = book.create_sheet(f"Term {number}" if len(function.terms) > 1 else "Table")
        sheet.column_dimensions["A"].width = 24
        for cells, labels in _lines(term):
            sheet.append([_excel_cell(sheet, cell, k < labels) for k, cell in enumerate(cells)])
    notes = book.create_sheet(NOTES)
    for note in _notes(function):
        notes.append([_excel_cell(notes, cell, is_label=False) for cell in note])
    book.save(file)
    return file.getvalue()


def _excel_cell(sheet: Any, value: str | float, is_label: bool) -> Any:
    """Set the type by hand, or openpyxl makes "=..." a formula and rounds numbers to 16 digits."""
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Font

    cell = WriteOnlyCell(sheet, _printable(value) if isinstance(value, str) else repr(value))
    cell.data_type = "s" if isinstance(value, str) else "n"
    if is_label:
        cell.font = Font(bold=True)
    if isinstance(value, str):
        cell.quotePrefix = True  # so it stays text when someone edits it
    return cell


def _require_room(term: PWASFunction) -> None:
    """Refuse a term that does not fit on one Excel sheet."""
    down, *others = term.basis.terms[0].grid.shape
    if others:
        rows, columns = term.size // (down * others[0]) * (down + 3), others[0] + 1
    else:
        rows, columns = down + 1, term.outputs + 1
    if rows > EXCEL_ROWS or columns > EXCEL_COLUMNS:
        raise TooLargeError(
            f"The table needs {rows:,} rows and {columns:,} columns, and an Excel sheet has "
            f"{EXCEL_ROWS:,} and {EXCEL_COLUMNS:,}. Save it as .csv"
        )


def _title(number: int, function: PWASFunction) -> str:
    factor = function.basis.factors[number - 1]
    times = f", to be multiplied by {function.input_labels[factor.column]}" if factor else ""
    return f"Term {number} of {len(function.terms)} in a sum{times}"


def _notes(function: PWASFunction) -> Iterator[Row]:
    basis, names = function.basis, function.input_labels
    if len(function.terms) > 1:
        yield [f"Each output is the sum of the {len(function.terms)} terms."]
    for number, factor in enumerate(basis.factors, start=1):
        if factor:
            yield [f"{_printable(_title(number, function))}."]
    yield [INTERPOLATIONS[function.interpolation]]
    for sentence in interpolation_notes(function):
        yield [sentence]
    yield [OUTSIDE_RULES[function.outside]]
    if function.weights.shape[1:] == (1,):
        yield [ONE_COLUMN]
    if len(function.terms) > 1:
        yield [TERMS, len(function.terms)]
    for start in range(0, len(names), EXCEL_COLUMNS - 1):
        yield [INPUTS, *names[start : start + EXCEL_COLUMNS - 1]]
    for column, levels in basis.levels.items():
        yield [LEVELS, names[column], *levels.labels]
    for number, factor in enumerate(basis.factors, start=1):
        if factor:
            yield [FACTOR, number, names[factor.column], float(factor.low), float(factor.high)]


def interpolation_notes(function: AnyFunction) -> Iterator[str]:
    """Yield a sentence on each table that a calibration tool would read as another function."""
    if not isinstance(function, PWASFunction) or function.interpolation == "multilinear":
        return
    for number, table in enumerate(function.tables, start=1):
        if (axes := table.inputs - len(table.levels)) < 2:
            continue
        differences = zip(multilinear_difference(table), table.output_labels, strict=True)
        yield (
            f"A {'bilinear' if axes == 2 else 'multilinear'} lookup of "
            f"{f'term {number}' if function.tables[1:] else 'these values'} differs from the "
            f"function by {'up to' if axes <= EXACT_AXES else 'as much as, or more than,'} "
            f"{', '.join(f'{size:.4g} in {_printable(name)}' for size, name in differences)}."
        )


def _lines(term: PWASFunction) -> Iterator[Line]:
    """Yield the rows of one term: a curve, or a stack of maps with a title over each."""
    columns, levels = term.basis.terms[0].columns, term.basis.levels
    names, (axes, values) = [term.input_labels[column] for column in columns], term.to_table()
    knots: list[Row] = [
        list(levels[k].labels) if k in levels else axis.tolist()
        for k, axis in zip(columns, axes, strict=True)
    ]
    values = values.reshape(*map(len, axes), -1)
    if len(knots) == 1:
        yield from _block([names[0], *term.output_labels], knots[0], values.tolist())
        return
    maps = values.transpose(-1, *range(2, len(knots)), 0, 1)
    layers = list(product(*(range(len(axis)) for axis in knots[2:])))
    for count, (output, layer) in enumerate(product(range(term.outputs), layers)):
        if count:
            yield Line([], 0)
        title: Row = [term.output_labels[output]]
        for name, axis, at in zip(names[2:], knots[2:], layer, strict=True):
            title += [name, axis[at]]
        yield Line(title, len(title))
        header = [f"{names[0]} \\ {names[1]}", *knots[1]]
        yield from _block(header, knots[0], maps[output][layer].tolist())


def _block(header: Row, breakpoints: Row, rows: list[list[float]]) -> Iterator[Line]:
    yield Line(header, len(header))
    for breakpoint, row in zip(breakpoints, rows, strict=True):
        yield Line([breakpoint, *row], 1)
