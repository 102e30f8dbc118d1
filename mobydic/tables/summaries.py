"""Summary rows: those whose numbers are a statistic of the other rows, whatever their label."""

from array import array

import numpy as np

from mobydic.arguments import FloatArray, IntArray
from mobydic.tables.cells import number_in
from mobydic.tables.layout import ColumnKinds, NumberedRows

MOST_ROWS = 20  # of one summary
MOST_UNLABELLED = 5  # rows of a summary that has no labels, where chance agreement is likelier
FEWEST_ROWS = 3  # of the data that a summary is about
SHORT_FILE = 2000  # rows, up to which a search costs next to nothing
EVIDENCE = 3.5  # digits that must agree, beyond those that all rows share, to rule out chance
LABEL_EVIDENCE = 1.5  # digits that a label of its own is worth
TOTAL_SIZE = 1.5  # times the largest other value, from which a number looks like a total
MOST_ROUNDING = 0.05  # of a number: more than that is not taken for rounding
SLACK = 1e-4  # relative, since a statistic may have been taken before the rows were rounded
PERCENTILES = (0, 1, 5, 10, 25, 50, 75, 90, 95, 99, 100)
_ONLY_LETTERS = str.maketrans("", "", "0123456789 .,:/+-")


class SummarySearch:
    """A search for summaries among some rows. Its methods refer to those by their positions.

    A row's label is its text without digits, so that P1 and P2 have the same one and Total another.
    """

    def __init__(self, kinds: ColumnKinds, mark: str, rows: NumberedRows) -> None:
        found, labels = array("d"), dict[object, int]()
        worded = [place for place in range(len(kinds)) if place not in kinds.numeric]
        for line, short in rows:
            row = short + [""] * (len(kinds) - len(short))
            numbers = [number_in(row[place], mark) for place in kinds.numeric]
            label = [str(row[place]).translate(_ONLY_LETTERS) or not row[place] for place in worded]
            if numbers[0] != numbers[0]:  # NaN: the label may stand in the first column of numbers
                label.append(str(row[kinds.numeric[0]]))
            found.extend([line, labels.setdefault(tuple(label), len(labels)), *numbers])
        table = np.frombuffer(found).reshape(-1, 2 + len(kinds.numeric))
        (self._lines, self._labels), self._values = table[:, :2].T.astype(int), table[:, 2:]
        self._with_numbers = np.flatnonzero(~np.isnan(self._values).all(axis=1))

    def is_promising(self, has_end: bool) -> bool:
        """Tell from a file's first rows, and perhaps its last, whether to search all of it."""
        rows = np.arange(len(self._lines))[:: -1 if has_end else 1]
        if len(rows) < 2 or (has_end and self._lines[-1] <= SHORT_FILE) or self._subtotals():
            return True
        below_one_gap = has_end and np.sum(np.abs(np.diff(self._lines[rows[:MOST_ROWS]])) > 1) == 1
        return self._stands_out(rows) or (bool(below_one_gap) and not self._continues(rows))

    def found(self) -> list[int]:
        """Return the lines of the subtotals, and of the longest summary at each end of the rows."""
        found = self._subtotals()
        rows = np.setdiff1d(self._with_numbers, found)
        for _ in range(2):  # from the last row upwards, and then from the first
            rows = rows[::-1]
            counts = range(min(MOST_ROWS, len(rows) - FEWEST_ROWS), 0, -1)
            count = next((n for n in counts if self._summarise(rows[:n], rows[n:])), 0)
            found, rows = [*found, *rows[:count]], rows[count:]
        return self._lines[sorted(found)].tolist()

    def odd_last_row(self) -> int | None:
        """Return the line of the last row if it looks like a summary, whatever it adds up to."""
        rows = self._with_numbers[::-1]
        is_odd = len(rows) > FEWEST_ROWS + 1 and self._stands_out(rows)
        return int(self._lines[rows[0]]) if is_odd else None

    def _stands_out(self, rows: IntArray) -> bool:
        """Tell whether the first of these rows has a label of its own, or the size of a total."""
        edge, others = self._values[rows[0]], self._values[rows[1:]]
        low, high = np.fmin.reduce(others), np.fmax.reduce(others)
        larger, one_signed = np.abs(edge) / TOTAL_SIZE > np.fmax(-low, high), (low > 0) | (high < 0)
        is_total = larger.any() and (larger | np.isnan(edge))[one_signed].all()
        counts = np.bincount(self._labels)
        has_own_label = counts[self._labels[rows[0]]] == 1 and 2 * len(counts) < len(rows)
        return bool(is_total or has_own_label) and not self._continues(rows)

    def _subtotals(self) -> list[int]:
        """Find the summaries that follow, or lead, each group of rows with one label.

        Candidates are short runs of rows whose labels never stand twice in a row. Most candidates
        must summarise the group before, the group after or all groups, or else none counts.
        """
        change = np.diff(self._labels, prepend=-1, append=-1) != 0
        lone = change[:-1] & change[1:]
        lone &= ~np.isin(self._labels, self._labels[~lone])
        runs = np.split(np.arange(len(lone)), np.flatnonzero(np.diff(lone)) + 1)
        candidates = [i for i, run in enumerate(runs) if len(run) <= MOST_ROWS and lone[run].any()]
        hits: list[IntArray] = []
        for tried, i in enumerate(candidates if len(candidates) > 1 else []):
            groups = *runs[i - 1 : i], *runs[i + 1 : i + 2], np.flatnonzero(~lone)
            if any(self._summarise(runs[i], group) for group in groups):
                hits.append(runs[i])
            if tried > 2 * len(hits) + 1:  # most have failed so far, and each try reads all rows
                return []
        return np.concatenate(hits).tolist() if 2 * len(hits) > len(candidates) else []

    @np.errstate(all="ignore")
    def _continues(self, rows: IntArray) -> bool:
        """Tell whether the first row takes the next step of a clock or a sweep, to within 10%."""
        first, *steps = np.diff(self._values[rows[:4], 0])
        return bool(first and steps and np.allclose(steps, first, rtol=0.1, atol=0))

    def _summarise(self, rows: IntArray, data: IntArray) -> bool:
        """Tell whether `rows` are statistics of `data`: without labels, a sum or mean at least."""
        labels, values = self._labels[data], (self._values[rows], self._values[data])
        labelled = not np.isin(self._labels[rows], labels).any()
        too_many = len(rows) > MOST_UNLABELLED and not labelled
        if too_many or self._continues(np.append(rows[-1], data[:3])):
            return False
        digits = _agreeing_digits(*values, labelled)
        if digits.sum() + LABEL_EVIDENCE * labelled < EVIDENCE:
            return False
        # Up to half may be statistics unknown here, if it is clear where the data end.
        if labelled and (digits[-1] or labels[0] in labels[1:]):
            return bool(2 * np.count_nonzero(digits) >= len(rows))
        return bool(_agreeing_digits(*values, labelled=True).all())


@np.errstate(all="ignore")
def _agreeing_digits(rows: FloatArray, data: FloatArray, labelled: bool) -> FloatArray:
    """Return the evidence that each of the k x m `rows` is a statistic of the n x m `data`.

    A row matches if all its cells are the same statistic to their last decimal, or each is a sum, a
    mean or a count. A cell then counts log10(1 + its column's range / its rounding) digits, since
    that is how unlikely the match is by chance, and one more if it lies outside that range.
    """
    low, high = np.fmin.reduce(data), np.fmax.reduce(data)
    varies, digits = low < high, np.zeros(len(rows))  # a constant column proves nothing
    rows, data, low, high = (each[..., varies] for each in (rows, data, low, high))
    count, total = np.sum(~np.isnan(data), axis=0), np.nansum(data, axis=0)
    known = [total, mean := total / count, count]
    if labelled and varies.any():
        variances = np.nanvar(data, axis=0) * [count / count, count / (count - 1)]
        squares = [*variances, variances[1] / count, variances[0] + mean**2]  # SD, SE and RMS
        known += [*variances, *np.sqrt(squares)]
        known += [*np.nanpercentile(data, PERCENTILES, 0), high - low]
    for at, row in enumerate(rows):
        unit = np.array([0.1 ** len(f"{cell:.12g}".partition(".")[2]) for cell in row])
        slack = SLACK * np.fmin(abs(row), span := np.fmax(high, row) - np.fmin(low, row))
        tolerance = np.fmin(unit / 2, MOST_ROUNDING * abs(row)) + slack
        near = (abs(known - row) <= tolerance) | np.isnan(row)
        if near.all(axis=1).any() or near[:3].any(axis=0).all():
            # Without a label, a value that the data hold too is no evidence.
            telling = np.isfinite(row) & (labelled | ~(abs(data - row) <= slack).any(axis=0))
            shown = np.log10(1 + span / (unit + slack)) + ((row < low) | (row > high))
            digits[at] = shown[telling].sum()
    return digits
