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
    kept = rows = 0
    for block in table.blocks(columns):
        complete = block.values[np.isfinite(block.values).all(axis=1)]
        kept, rows = kept + len(complete), rows + len(block.values)
        yield complete
    if not kept:
        raise InputError(f"{table.path.name} has no row with all of {', '.join(columns)}")
    if kept < rows:
        table.notes.append(f"Left out {rows - kept:,} of {rows:,} rows for an empty cell")


def rows_to_draw(table: Table, columns: Sequence[str], weights: str | None = None) -> FloatArray:
    """Return a seeded choice of the complete rows, from a file of any length."""
    random, read = np.random.default_rng(0), [*columns, *filter(None, [weights])]
    kept = np.empty((0, len(read) + 1))
    for rows in complete_rows(table, read):
        rows = rows[rows[:, -1] > 0] if weights else rows
        kept = np.vstack([kept, np.column_stack([rows, random.random(len(rows))])])
        kept = kept[np.argsort(kept[:, -1])[:MOST_DRAWN]]
    return kept[:, : len(columns)]


def list_columns(data: Path, as_json: bool, **given: Any) -> None:
    """Print each column's name and, for numbers, its range and its count of empty cells."""
    table = take_opener(given)(data)
    numeric, rows = table.numeric, 0
    low, high = np.full((2, len(numeric)), np.nan)
    empty = np.zeros(len(numeric), int)
    for block in table.blocks() if numeric else ():
        low = np.fmin(low, np.fmin.reduce(block.values))
        high = np.fmax(high, np.fmax.reduce(block.values))
        empty, rows = empty + np.isnan(block.values).sum(axis=0), rows + len(block.lines)
    facts: dict[str, dict[str, Any]] = {name: {"name": name} for name in table.names}
    cells = {name: (name, "not read by default", "") for name in table.names}
    for name, least, most, count in zip(numeric, low, high, empty, strict=True):
        facts[name] |= {"min": least, "max": most, "empty": count}
        cells[name] = name, f"{least:g} to {most:g}", f"{count:,} empty" if count else ""
    tell_notes([table])
    size = f"{rows:,} rows" if numeric else "no columns of numbers"
    lines = [f"{data.name}: {size}", *aligned(cells.values())]
    answer("\n".join(lines), {"rows": rows, "columns": list(facts.values())}, as_json)
