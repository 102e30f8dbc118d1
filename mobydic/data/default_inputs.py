"""Which columns of a file are the inputs of a fit that names none."""

import re
from collections.abc import Collection, Iterable
from itertools import chain

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.errors import InputError
from mobydic.tables import Table, TableBlock

ADVICE = "name it in inputs (--inputs)"
MOST_EMPTY = 0.5  # share of a column. Past it, the column would cost most of the rows
LONGEST_SWEEP = 400  # steps of 1. A longer run counts rows, and is no sweep of percent or degrees
MANY_TICKS = 50  # more levels than a planned experiment would give to a duration

# The unit that ends a name, as in "t [s]", "t (s)", "t/s" or "t in s".
_UNIT = re.compile(r"\s*(?:[\[(]|/| in )\s*(.*?)[\])]?$")
_TIME_UNIT = re.compile(r"[mnuµμ]?s|m?secs?|seconds?|min|h|hours?").fullmatch
_TIME = (
    r"(elapsed|rel|relative|abs|absolute|log|test|run|total|unix|utc|gps|system)?"
    r"(time|timestamps?|datetime|date|elapsed|epoch|clock|uptime|millis|micros|seconds|tout"
    r"|(mess|lauf)?zeit(stempel)?|temps|tempo|tiempo|tijd|tid|czas|aika|время|时间|時間|시간)"
)
_COUNT = (
    r"index|idx|id|counter|count|cnt|ticks?|samples?|record|row|line|scan|frame|seq|sequence"
    r"|(data)?point|(mess)?punkt|zähler|zeile|nummer|number|num|no|nr|#"
)
_CLOCK = re.compile(
    rf"({_TIME}|t)([mnuµμ]?s|sec|min|h)?|(lfd)?({_COUNT})(no|nr|num|number|id|index|#)?"
).fullmatch


def default_inputs(table: Table, targets: list[int], taken: Collection[int | None]) -> list[int]:
    """Return the columns of numbers that have no other role, less those that would do harm.

    A clock or a counter identifies each row, so a model of it explains this recording and no
    other. A column that is mostly empty costs most of the rows. Each one that is left out gets a
    note in the table. If there is only one candidate, it is always taken.
    """
    columns = [column for column in map(table.names.index, table.numeric) if column not in taken]
    if len(columns) < 2:
        return columns
    blocks = table.blocks(columns + targets)
    if (first := next(blocks, None)) is None:
        return columns
    shares = _empty_shares([first], len(columns))
    if shares.max() > MOST_EMPTY:  # the channel may only start late
        shares = _empty_shares(chain([first], blocks), len(columns))
    reasons = {}
    for column, values, share in zip(columns, first.values.T, shares, strict=False):
        if share > MOST_EMPTY:
            reasons[column] = f"is empty in {share:.0%} of the rows"
        elif _is_clock(table.names[column], values[np.isfinite(values)]):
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


def _is_clock(name: str, values: FloatArray) -> bool:
    """Tell whether a column is a time or a row count.

    A swept input rises just as steadily, so the column's name or unit must say so too. Only a long
    run in steps of exactly 1 needs neither.
    """
    steps = np.diff(values)
    unit = found[1].lower() if (found := _UNIT.search(name)) else ""
    if not len(steps) or (unit.strip("-#") and not _TIME_UNIT(unit)):
        return False
    if len(steps) > LONGEST_SWEEP and (steps == 1).all():
        return True
    stem = re.sub(r"^(\w+\.)+(?=\w)", "", _UNIT.sub("", name))  # without a struct's name
    if stem != "T" and _CLOCK(re.sub(r"[\s_.-]", "", stem.lower())):  # T is a temperature
        # Stamps may be coarser than the samples, and start again where logs were joined.
        rises, falls = np.sum(steps > 0), np.sum(steps < 0)
        return bool(rises >= min(len(steps) / 2, MANY_TICKS) and falls <= rises / MANY_TICKS)
    return bool(_TIME_UNIT(unit)) and len(steps) > MANY_TICKS and bool((steps > 0).all())
