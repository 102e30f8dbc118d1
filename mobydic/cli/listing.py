"""`mobydic columns`."""

from collections import ChainMap
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from mobydic.aligning import aligned
from mobydic.cli.console import answer
from mobydic.cli.files import take_opener, tell_notes
from mobydic.errors import InputError
from mobydic.tables import Table

Ranges = dict[str, tuple[float, float, int]]
"""For each column, its least and greatest number and its count of empty cells."""


def run(data: Path, as_json: bool, **given: Any) -> None:
    """Print each column's name and, for numbers, its range and its count of empty cells."""
    table = take_opener(given)(data).first_table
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
    for name, unit in zip(table.names, table.units, strict=True):
        if unit not in name and unit != "-" and name in ranges:  # it stood in a row of units
            cells[name] = name, f"{cells[name][1]} {unit}", cells[name][2]
    tell_notes([table])
    size = f"{rows:,} rows" if ranges else "no columns of numbers"
    lines = [f"{data.name}: {size}", *aligned(cells.values())]
    answer("\n".join(lines), {"rows": rows, "columns": list(facts.values())}, as_json)


def _readable_ranges(table: Table) -> tuple[int, Ranges]:
    """Return `_ranges` of the numeric columns. One with text in it is noted and left out."""
    try:
        clocks = table.clocks or [0] * len(table.names)  # only columns of one clock share rows
        sets = groupby(table.numeric, key=lambda name: clocks[table.column(name)])
        parts = [_ranges(table, list(columns)) for _, columns in sets]
        return max((rows for rows, _ in parts), default=0), dict(ChainMap(*(p for _, p in parts)))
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
    """Count the rows and find the columns' ranges, in one pass."""
    low, high = np.full((2, len(columns)), np.nan)
    rows, empty = 0, np.zeros(len(columns), int)
    for block in table.blocks(columns):
        low = np.fmin(low, np.fmin.reduce(block.values))
        high = np.fmax(high, np.fmax.reduce(block.values))
        empty, rows = empty + np.isnan(block.values).sum(axis=0), rows + len(block.lines)
    return rows, dict(zip(columns, zip(low, high, empty, strict=True), strict=True))
