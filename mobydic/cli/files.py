"""A command's files: opening and reading its data, and checking where its results go."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.cli import values
from mobydic.cli.console import note
from mobydic.cli.flags import LOG_OPTIONS, TABLE_OPTIONS
from mobydic.errors import InputError
from mobydic.tables import Table, TableBlock, open_table
from mobydic.tables.logs import Logs
from mobydic.writing import writable_file

MOST_DRAWN = 5000  # rows: a plot would draw no more


def take_opener(given: dict[str, Any]) -> "partial[Logs]":
    """Remove the flags about data files from `given`, and return what opens files with them."""
    options = {flag: given.pop(flag, None) for flag in (*TABLE_OPTIONS, *LOG_OPTIONS)}
    codes: dict[str | None, list[str]] = {}
    for name, listed in map(_for_column, options["missing"] or ()):
        codes.setdefault(name, []).extend(listed.split(","))
    methods = dict(map(_for_column, options["align"] or ()))
    repeated = {"missing": codes, "align": methods, "text": options["text"]}
    stated: dict[str, Any] = options | {flag: own or None for flag, own in repeated.items()}
    return partial(_open_logs, **stated)


def _for_column(text: str) -> tuple[str | None, str]:
    """Read NAME=VALUE, or a value for all columns."""
    name, _, value = text.rpartition("=")
    return name.strip() or None, value.strip()


def _open_logs(paths: Path | Sequence[Path], **options: Any) -> Logs:
    return Logs.of(open_table(paths, **options))


def take_optional_table(given: dict[str, Any], path: Path | None) -> Logs | None:
    """Remove the flags about data files from `given`, and open the file if there is one."""
    opener = take_opener(given)
    if not path and (flags := list(values.stated(opener.keywords))):
        raise InputError(f"--{flags[0].replace('_', '-')} describes a data file, and none is given")
    return opener(path) if path else None


def resolver(table: Table) -> values.Resolver:
    """Return a function from a name as it was typed to the table's own spelling."""
    return lambda name: table.names[table.column(name)]


def matched(table: Table, names: Sequence[str]) -> list[str]:
    """Return a column of the table for each of a model's names."""
    columns = list(map(resolver(table), names))
    if column := next((column for column in columns if columns.count(column) > 1), None):
        raise InputError(f"{table.path.name} has the one column {column!r} for several of {names}")
    return columns


def recording(table: Logs, columns: Sequence[str]) -> TableBlock:
    """Read a sensor's signals, which must all be numbers and keep all their rows."""
    for column in columns:
        table.require_numbers(table.column(column))
    return table.recording(list(map(table.column, columns)))


def stretches(table: Logs, column: str, rows: TableBlock) -> list[FloatArray]:
    """Cut the rows of a `recording` wherever the time of this column jumps."""
    starts = np.flatnonzero(np.isin(rows.lines[1:], table.jumps(table.column(column)))) + 1
    return np.split(rows.values, starts)


def tell_notes(tables: Iterable[Table | None]) -> None:
    """Say what the reader chose or passed over."""
    for table in filter(None, tables):
        for remark in table.notes:
            note(f"{table.path.name}: {remark}")


def complete_rows(
    table: Logs, columns: Sequence[str], target: str | None = None
) -> Iterator[FloatArray]:
    """Yield blocks of the rows that have all these columns, and count the rest in the notes.

    Channels of other rates are read at the times of the column `target`.
    """
    from mobydic.data.files import CompleteRows  # it loads numba

    rows = CompleteRows(
        table, list(map(table.column, columns)), None if target is None else table.column(target)
    )
    yield from (block.values for block in rows)
    for remark in rows.remarks:
        table.note(remark)


def rows_to_draw(
    table: Logs, inputs: Sequence[str], targets: Sequence[str], weights: str | None = None
) -> FloatArray:
    """Return a random choice of the complete rows, from a file of any length.

    This is reservoir sampling: each row draws a seeded number, and those with the least are kept.
    """
    columns = [*inputs, *targets]
    random, read = np.random.default_rng(0), [*columns, *filter(None, [weights])]
    kept = np.empty((0, len(read) + 1))
    for rows in complete_rows(table, read, next(iter(targets), None)):
        if np.isinf(rows).any():
            table.note("Rows with an infinite value are not drawn")
            rows = rows[np.isfinite(rows).all(axis=1)]
        rows = rows[rows[:, -1] > 0] if weights else rows
        kept = np.vstack([kept, np.column_stack([rows, random.random(len(rows))])])
        kept = kept[np.argsort(kept[:, -1])[:MOST_DRAWN]]
    return kept[:, : len(columns)]


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Make sure, before any work, that each output can be written and would destroy no input."""
    targets, sources = [writable_file(path) for path in outputs if path], list(filter(None, inputs))
    for target in targets:
        if target.exists() and any(target.samefile(source) for source in sources):
            raise InputError(f"{target} is an input of this command. Write to another file")
    for first, second in combinations(targets, 2):
        if first.resolve() == second.resolve():
            raise InputError(f"{first} is named for two results. Give each its own file")
