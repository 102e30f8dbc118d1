"""Summary rows: those whose numbers are a statistic of the other rows, whatever their label."""

from array import array
from collections.abc import Iterable
from functools import partial

import numpy as np

from mobydic.arguments import FloatArray, IntArray
from mobydic.tables.cells import Row, number_in
from mobydic.tables.rows import Kinds

MOST_ROWS = 20  # of one summary
SHORT_FILE = 2000  # rows, up to which a search costs next to nothing
EVIDENCE = 3.5  # digits that must agree, beyond those that all rows share, to rule out chance
PERCENTILES = (0, 1, 5, 10, 25, 50, 75, 90, 95, 99, 100)
_ONLY_LETTERS = str.maketrans("", "", "0123456789 .,:/+-")


class Summaries:
    """A search among numbered rows. A row's label is its text without digits: P1 is like P2."""

    def __init__(self, kinds: Kinds, mark: str, rows: Iterable[tuple[int, Row]]) -> None:
        found, labels = array("d"), dict[object, int]()
        worded = [place for place in range(len(kinds)) if place not in kinds.numeric]
        for line, short in rows:
            row = short + [""] * (len(kinds) - len(short))
            numbers = [number_in(row[place], mark) for place in kinds.numeric]
            label = [str(row[place]).translate(_ONLY_LETTERS) or not row[place] for place in worded]
            label += [str(row[kinds.numeric[0]])] if numbers[0] != numbers[0] else []
            found.extend([line, labels.setdefault(tuple(label), len(labels)), *numbers])
        table = np.frombuffer(found).reshape(-1, 2 + len(kinds.numeric))
        (self._lines, self._labels), self._values = table[:, :2].T.astype(int), table[:, 2:]

    def are_likely(self, has_end: bool) -> bool:
        """Tell from a file's first rows, and perhaps its last, whether to search all of it."""
        rows = np.arange(len(self._lines))[:: -1 if has_end else 1]
        if len(rows) < 2 or (has_end and self._lines[-1] <= SHORT_FILE) or self._subtotals():
            return True
        apart = has_end and np.sum(np.abs(np.diff(self._lines[rows[:MOST_ROWS]])) > 1) == 1
        return self._stands_out(rows) or (bool(apart) and not self._continues(rows))

    def odd_last_row(self) -> int | None:
        """Return the number of the last row if it looks like a summary, whatever it adds up to."""
        rows = np.flatnonzero(~np.isnan(self._values).all(axis=1))[::-1]
        return int(self._lines[rows[0]]) if len(rows) > 4 and self._stands_out(rows) else None

    def _stands_out(self, rows: IntArray) -> bool:
        """Tell whether the first of these rows has a label of its own, or the size of a total."""
        edge, others = self._values[rows[0]], self._values[rows[1:]]
        low, high = np.fmin.reduce(others), np.fmax.reduce(others)
        larger = np.abs(edge) / 1.5 > np.fmax(-low, high)
        is_total = larger.any() and (larger | np.isnan(edge))[(low > 0) | (high < 0)].all()
        counts = np.bincount(self._labels)
        has_own_label = counts[self._labels[rows[0]]] == 1 and 2 * len(counts) < len(rows)
        return bool(is_total or has_own_label) and not self._continues(rows)

    def found(self) -> list[int]:
        """Return the numbers of the summary rows."""
        found = self._subtotals()
        rows = np.setdiff1d(np.flatnonzero(~np.isnan(self._values).all(axis=1)), found)
        for _ in range(2):  # from the last row upwards, and then from the first
            rows = rows[::-1]
            counts = range(min(MOST_ROWS, len(rows) - 3), 0, -1)
            count = next((n for n in counts if self._sum_up(rows[:n], rows[n:])), 0)
            found, rows = [*found, *rows[:count]], rows[count:]
        return self._lines[sorted(found)].tolist()

    def _subtotals(self) -> list[int]:
        """Find recurring summaries. Most of the rows that break a run of one label must be such."""
        change = np.diff(self._labels, prepend=-1, append=-1) != 0
        lone = change[:-1] & change[1:]
        lone &= ~np.isin(self._labels, self._labels[~lone])
        parts = np.split(np.arange(len(lone)), np.flatnonzero(np.diff(lone)) + 1)
        breaks = [i for i, rows in enumerate(parts) if len(rows) <= MOST_ROWS and lone[rows].any()]
        hits: list[IntArray] = []
        for tried, i in enumerate(breaks if len(breaks) > 1 else []):
            sections = *parts[i - 1 : i], *parts[i + 1 : i + 2], np.flatnonzero(~lone)
            hits += [parts[i]] if any(self._sum_up(parts[i], each) for each in sections) else []
            if tried > 2 * len(hits) + 1:
                return []
        return np.concatenate(hits).tolist() if 2 * len(hits) > len(breaks) else []

    @np.errstate(all="ignore")
    def _continues(self, rows: IntArray) -> bool:
        """Tell whether the first row takes the next step of a clock or a sweep."""
        first, *steps = np.diff(self._values[rows[:4], 0])
        return bool(first and steps and np.allclose(steps, first, rtol=0.1, atol=0))

    def _sum_up(self, rows: IntArray, others: IntArray) -> bool:
        """Tell statistics of the others. Rows without labels must include a sum or a mean."""
        other_labels = self._labels[others]
        labelled = not np.isin(self._labels[rows], other_labels).any()
        if (len(rows) > 5 and not labelled) or self._continues(np.append(rows[-1], others[:3])):
            return False
        agreeing = partial(_agreeing_digits, self._values[rows], self._values[others])
        if (digits := agreeing(labelled)).sum() + 1.5 * labelled < EVIDENCE:
            return False
        # A few may be statistics unknown here, if it is clear where the data end.
        if labelled and (digits[-1] or other_labels[0] in other_labels[1:]):
            return bool(2 * np.count_nonzero(digits) >= len(rows))
        return bool(agreeing(True).all())


@np.errstate(all="ignore")
def _agreeing_digits(rows: FloatArray, others: FloatArray, labelled: bool) -> FloatArray:
    """For a row that is one statistic, or mixes sums and means, count the digits that show it."""
    low, high = np.fmin.reduce(others), np.fmax.reduce(others)
    varies, digits = low < high, np.zeros(len(rows))  # a constant column proves nothing
    rows, others, low, high = (each[..., varies] for each in (rows, others, low, high))
    count, total = np.sum(~np.isnan(others), axis=0), np.nansum(others, axis=0)
    known = [total, mean := total / count, count]
    if labelled and varies.any():
        variances = np.nanvar(others, axis=0) * [count / count, count / (count - 1)]
        squares = [*variances, variances[1] / count, variances[0] + mean**2]  # SD, SE and RMS
        known += [*np.nanpercentile(others, PERCENTILES, 0), high - low, *variances]
        known += [*np.sqrt(squares)]
    for at, row in enumerate(rows):
        unit = np.array([0.1 ** len(f"{cell:.12g}".partition(".")[2]) for cell in row])
        # The statistic may have been taken before the other rows were rounded.
        slack = 1e-4 * np.fmin(abs(row), span := np.fmax(high, row) - np.fmin(low, row))
        near = (abs(known - row) <= np.fmin(unit / 2, 0.05 * abs(row)) + slack) | np.isnan(row)
        if near.all(axis=1).any() or near[:3].any(axis=0).all():
            telling = np.isfinite(row) & (labelled | ~(abs(others - row) <= slack).any(axis=0))
            shown = np.log10(1 + span / (unit + slack)) + ((row < low) | (row > high))
            digits[at] = shown[telling].sum()
    return digits
