"""The rows that the search works on: a shuffled sample, with standardised outputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray, IntArray
from mobydic.constraints import Fixed
from mobydic.data.rows import Block, Rows, Samples
from mobydic.dependence.finding import Dependence
from mobydic.solvers import cost
from mobydic.structure.settings import MAX_ROWS
from mobydic.threads import interruptibly

SLICE_SHARE = 0.05
"""Pseudo-rows on each fixed slice, against the real rows: enough to show, too few to dominate."""
EQUAL_WEIGHTS = 1e-12
"""Weights of mean 1 that differ by less are dropped, since unweighted sums are quicker."""


class _Weighted(NamedTuple):
    """Rows that always have weights: X (m, d), y (m, q) and weights (m,)."""

    X: FloatArray
    y: FloatArray
    weights: FloatArray

    def at(self, indices: IntArray) -> "_Weighted":
        return _Weighted(self.X[indices], self.y[indices], self.weights[indices])


class SearchRows(NamedTuple):
    """Rows in random order, so that any leading part of them is a fair sample."""

    block: Block
    """X (m, d), y (m, q) with mean 0 and variance 1, and weights (m,) of mean 1, or None."""
    independent: float
    """How many independent rows the block is worth."""
    independent_in_source: float
    """How many all of the user's rows are worth. It turns the search's lam into the fit's."""
    variances: FloatArray
    """Of the outputs before they were standardised, (q,)."""

    def first(self, count: int) -> Block:
        """Return at most so many of the rows."""
        X, y, weights = self.block
        return Block(X[:count], y[:count], None if weights is None else weights[:count])


def search_rows(source: Rows, slices: Sequence[Fixed], *, centres: bool = True) -> SearchRows:
    """Prepare the rows for the search. `slices` fix the function along some inputs, not all.

    `centres` is whether the model holds a constant, so that the outputs' means may be taken away.
    """
    random = np.random.default_rng(0)
    rows, examined_worth, examined_share = _sample(source, random)
    rows = _with_copies_merged(rows, examined_worth)
    real_rows = len(rows.y)
    worth = min(examined_worth, real_rows)
    source_worth = examined_worth / examined_share if source.rows > MAX_ROWS else worth

    rows = rows._replace(weights=rows.weights / rows.weights.mean())
    rows = rows.at(random.permutation(real_rows))
    for fixed in slices:
        rows = _with_rows_on_slice(rows, fixed, int(SLICE_SHARE * real_rows) + 1, random)
    # A pseudo-row counts for as much as a real one.
    block, spread = _standardised(rows, centres)
    return SearchRows(block, worth * len(rows.y) / real_rows, source_worth, spread**2)


def _sample(source: Rows, random: np.random.Generator) -> tuple[_Weighted, float, float]:
    """Draw up to `MAX_ROWS` rows.

    Also returns what the rows that were examined for shared errors are worth in independent rows,
    and their share of the source. Rows in memory have all been examined already. Of a stream, the
    sample is examined here.
    """
    picked = np.sort(random.choice(source.rows, min(source.rows, MAX_ROWS), replace=False))
    if isinstance(source, Samples):
        examined, share = source, 1.0
        X, y, weights = source.read(picked)
    else:
        examined = Dependence.of(Samples.of(*source.read(picked))).balanced
        share = len(picked) / source.rows
        X, y, weights = examined.read(np.arange(examined.rows))
    # Outputs share the structure, so it must suit the one with the most independent rows.
    redundancy = 1.0 if examined.redundancy is None else examined.redundancy.min()
    worth = np.count_nonzero(examined.in_use) / redundancy
    return _Weighted(X, y, np.ones(len(y)) if weights is None else weights), worth, share


def _with_copies_merged(rows: _Weighted, independent: float) -> _Weighted:
    """Sort the rows, so that their order changes nothing, and join equal ones into heavier rows.

    Equal rows stay apart if they were found to be independent, as coarsely rounded readings are.
    That shows as more `independent` rows than distinct ones. It cannot be known, though, where a
    plane passes through all the distinct rows.
    """
    keys = *rows.y.T, *rows.X.T
    order = interruptibly(lambda: np.lexsort(keys), cost.sorting(len(keys) * len(rows.y)))
    X, y, weights = rows = rows.at(order)
    differs = (X[1:] != X[:-1]).any(axis=1) | (y[1:] != y[:-1]).any(axis=1)
    firsts = np.flatnonzero(np.append(True, differs))
    plane_coefficients = X.shape[1] + 1
    if plane_coefficients < len(firsts) < round(min(independent, len(y))):
        return rows
    return _Weighted(X[firsts], y[firsts], np.add.reduceat(weights, firsts))


def _with_rows_on_slice(
    rows: _Weighted, fixed: Fixed, count: int, random: np.random.Generator
) -> _Weighted:
    """Add pseudo-rows that obey a fixed slice, since the search itself applies no constraints.

    Each is a random row moved onto the slice. It goes in beside that row, to keep a random order.
    """
    places = random.choice(len(rows.y), count)
    X, y, _ = rows.at(places)
    X[:, list(fixed.fixes)] = list(fixed.fixes.values())
    y[:, slice(None) if fixed.output is None else fixed.output] = fixed.value
    return _Weighted(
        np.insert(rows.X, places, X, axis=0),
        np.insert(rows.y, places, y, axis=0),
        np.insert(rows.weights, places, 1.0),
    )


def _standardised(rows: _Weighted, centres: bool) -> tuple[Block, FloatArray]:
    """Give each output mean 0 and variance 1, so that no threshold depends on its units.

    Also returns the standard deviations that the outputs had.
    """
    X, y, weights = rows
    if centres:
        y = y - y[0]  # makes a constant output exactly zero, which subtracting its mean may not
        y -= np.average(y, axis=0, weights=weights)
    spread = np.sqrt(np.average(y**2, axis=0, weights=weights))
    y = y / np.where(spread > 0, spread, 1.0)
    return Block(X, y, None if np.ptp(weights) < EQUAL_WEIGHTS else weights), spread
