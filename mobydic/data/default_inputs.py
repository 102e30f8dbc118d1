"""Which columns of a file are the inputs of a fit that names none."""

from collections.abc import Collection, Iterable
from itertools import chain

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.errors import InputError
from mobydic.tables import TableBlock
from mobydic.tables.clocks import is_clock
from mobydic.tables.logs import Logs

ADVICE = "name it in inputs (--inputs)"
MOST_EMPTY = 0.5  # share of a column. Past it, the column would cost most of the rows


def default_inputs(table: Logs, targets: list[int], taken: Collection[int | None]) -> list[int]:
    """Return the columns of numbers that have no other role, less those that would do harm.

    A clock or a counter identifies each row, so a model of it explains this recording and no
    other. A column that is mostly empty costs most of the rows. Each one that is left out gets a
    note in the table. If there is only one candidate, it is always taken.
    """
    columns = [column for column in map(table.names.index, table.numeric) if column not in taken]
    if len(columns) < 2:
        return columns
    blocks = table.samples(columns + targets, targets[0])
    if (first := next(blocks, None)) is None:
        return columns
    shares = _empty_shares([first], len(columns))
    if shares.max() > MOST_EMPTY:  # the channel may only start late
        shares = _empty_shares(chain([first], blocks), len(columns))
    reasons = {}
    for column, values, share in zip(columns, first.values.T, shares, strict=False):
        name = table.names[column]
        if share > MOST_EMPTY:
            reasons[column] = f"is empty in {share:.0%} of the rows"
            if share == 1:
                table.note(f"If {name!r} has another rate, name the time to align on (--time)")
        elif column in (table.clocks or ()) or is_clock(name, values[np.isfinite(values)]):
            reasons[column] = "counts the time or the rows"
    said = [f"{table.names[column]!r} {reason}" for column, reason in reasons.items()]
    if len(reasons) == len(columns):
        raise InputError(
            f"No column is left for the inputs: {', '.join(said)}. To use one anyway, {ADVICE}"
        )
    for each in said:
        table.note(f"{each}, so it is no default input. To use it, {ADVICE}")
    return [column for column in columns if column not in reasons]


def _empty_shares(blocks: Iterable[TableBlock], columns: int) -> FloatArray:
    """Return the share of empty cells in each of the first `columns` columns.

    The remaining columns are the targets. Rows that lack one are lost anyway, and do not count.
    """
    rows, gaps = 0, np.zeros(columns)
    for block in blocks:
        empty = np.isnan(block.values)
        wanted = ~empty[:, columns:].any(axis=1)
        rows, gaps = rows + int(wanted.sum()), gaps + empty[wanted, :columns].sum(axis=0)
    return gaps / max(rows, 1)
