"""A command's data files, and the columns of them that a model reads."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mobydic.aligning import aligned
from mobydic.arguments import FloatArray
from mobydic.cli import values
from mobydic.cli.console import answer, note
from mobydic.cli.flags import TABLE_OPTIONS
from mobydic.errors import InputError
from mobydic.tables import Table, open_table

Ranges = dict[str, tuple[float, float, int]]

MOST_DRAWN = 5000


def take_opener(given: dict[str, Any]) -> "partial[Table]":
    """Remove the flags about tables from `given`, and return what opens a file with them."""
    return partial(open_table, **{flag: given.pop(flag) for flag in TABLE_OPTIONS})


def take_optional_table(given: dict[str, Any], path: Path | None) -> Table | None:
    """Remove the flags about tables from `given`, and open the file if there is one."""
    opener = take_opener(given)
    for flag in () if path else values.stated(opener.keywords):
        raise InputError(f"--{flag} describes a data file, and none is given")
    return opener(path) if path else None


def resolver(table: Table) -> values.Resolver:
    """Return what spells a name as the table does."""
    return lambda name: table.names[table.column(name)]


def matched(table: Table, names: Sequence[str]) -> list[str]:
    """Return a column of the table for each of a model's names."""
    columns = list(map(resolver(table), names))
    for column in (column for column in columns if columns.count(column) > 1):
        raise InputError(f"{table.path.name} has the one column {column!r} for several of {names}")
    return columns


def tell_notes(tables: Iterable[Table | None]) -> None:
    """Say what the reader chose or passed over."""
    for table in filter(None, tables):
        for remark in table.notes:
            note(f"{table.path.name}: {remark}")


def complete_rows(table: Table, columns: Sequence[str]) -> Iterator[FloatArray]:
    """Yield blocks of the rows that have all these columns, and count the rest in the notes."""
    from mobydic.data.files import CompleteRows  # it loads numba

    rows = CompleteRows(table, list(map(table.column, columns)))
    yield from (block.values for block in rows)
    for remark in rows.remarks:
        table.note(remark)


def rows_to_draw(table: Table, columns: Sequence[str], weights: str | None = None) -> FloatArray:
    """Return a seeded choice of the complete rows, from a file of any length."""
    random, read = np.random.default_rng(0), [*columns, *filter(None, [weights])]
    kept = np.empty((0, len(read) + 1))
    for rows in complete_rows(table, read):
        if np.isinf(rows).any():
            table.note("Rows with an infinite value are not drawn")
            rows = rows[np.isfinite(rows).all(axis=1)]
        rows = rows[rows[:, -1] > 0] if weights else rows
        kept = np.vstack([kept, np.column_stack([rows, random.random(len(rows))])])
        kept = kept[np.argsort(kept[:, -1])[:MOST_DRAWN]]
    return kept[:, : len(columns)]


def list_columns(data: Path, as_json: bool, **given: Any) -> None:
    """Print each column's name and, for numbers, its range and its count of empty cells."""
    table = take_opener(given)(data)
    facts: dict[str, dict[str, Any]] = {name: {"name": name} for name in table.names}
    cells = {name: (name, "not read by default", "") for name in table.names}
    rows, ranges = _readable_ranges(table)
    for name in table.numeric:
        if name in ranges:
            least, most, count = ranges[name]
            facts[name] |= {"min": least, "max": most, "empty": count}
            cells[name] = name, f"{least:g} to {most:g}", f"{count:,} empty" if count else ""
        else:
            cells[name] = name, "numbers and text", ""
    tell_notes([table])
    size = f"{rows:,} rows" if ranges else "no columns of numbers"
    lines = [f"{data.name}: {size}", *aligned(cells.values())]
    answer("\n".join(lines), {"rows": rows, "columns": list(facts.values())}, as_json)


def _readable_ranges(table: Table) -> tuple[int, Ranges]:
    """Return `_ranges` of the numeric columns, but for those with a cell that is no number."""
    try:
        return _ranges(table, table.numeric) if table.numeric else (0, {})
    except InputError:
        rows, ranges = 0, Ranges()
        for column in table.numeric:
            try:
                rows, found = _ranges(table, [column])
                ranges |= found
            except InputError as error:
                if f"column {column!r}" not in str(error):  # the fault is the whole file's
                    raise
                table.note(str(error).removeprefix(f"{table.path.name}: "))
        return rows, ranges


def _ranges(table: Table, columns: Sequence[str]) -> tuple[int, Ranges]:
    """Count the rows, and find each column's least and greatest number and its empty cells."""
    low, high = np.full((2, len(columns)), np.nan)
    rows, empty = 0, np.zeros(len(columns), int)
    for block in table.blocks(columns):
        low = np.fmin(low, np.fmin.reduce(block.values))
        high = np.fmax(high, np.fmax.reduce(block.values))
        empty, rows = empty + np.isnan(block.values).sum(axis=0), rows + len(block.lines)
    return rows, dict(zip(columns, zip(low, high, empty, strict=True), strict=True))
