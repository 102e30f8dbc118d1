"""Sums over the search's rows, one grid or one pair of grids at a time.

From one fit to the next most terms keep their grids, so most of these sums can be kept too.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray, IntArray
from mobydic.simplicial import kernels
from mobydic.structure.terms import TermGrid

BLOCK_ROWS = 2**15
"""Located at a time, which bounds the memory."""
KEPT_SLOTS = 2**22
"""The most entries of G that are kept for later fits, in some 80 MB."""


class _Located(NamedTuple):
    """The non-zeros of one grid's G in a block of rows, each (slots, rows)."""

    shares: FloatArray
    weighted: FloatArray
    """The shares times the rows' weights."""
    vertices: kernels.Indices


class RowProducts:
    """Products with G (m, size), a grid's hat functions at the rows, and W, the rows' weights."""

    def __init__(
        self, X: FloatArray, y: FloatArray, weights: FloatArray | None, interpolation: str
    ) -> None:
        self._X, self._y, self._weights, self._interpolation = X, y, weights, interpolation
        self.energy = self.squares(y)
        """y'Wy, (q,)."""
        self._located: dict[tuple[TermGrid, int], _Located] = {}
        self._slots = 0
        self._moments: dict[TermGrid, FloatArray] = {}
        self._grams: dict[tuple[TermGrid, TermGrid], FloatArray] = {}

    def squares(self, targets: FloatArray) -> FloatArray:
        """Return t'Wt (q,) for targets (m, q)."""
        weighted = targets if self._weights is None else targets * self._weights[:, None]
        return np.asarray(np.einsum("ij,ij->j", weighted, targets))

    def values(self, grid: TermGrid, weights: FloatArray) -> FloatArray:
        """Return G w (m, q) for a table's weights (size, q)."""
        parts = (self._locate(grid, rows) for rows in self._blocks())
        return np.concatenate(
            [np.einsum("sm,smq->mq", own.shares, weights.take(own.vertices, 0)) for own in parts]
        )

    def moment(self, grid: TermGrid, targets: FloatArray) -> FloatArray:
        """Return G'Wt (size, q) for targets (m, q)."""
        total = np.zeros((grid.size, targets.shape[1]))
        for rows in self._blocks():
            _, weighted, vertices = self._locate(grid, rows)
            for column, own in zip(total.T, targets[rows].T, strict=True):
                column += np.bincount(vertices.ravel(), (weighted * own).ravel(), grid.size)
        return total

    def output_moment(self, grid: TermGrid) -> FloatArray:
        """Return G'Wy."""
        if grid not in self._moments:
            self._moments[grid] = self.moment(grid, self._y)
        return self._moments[grid]

    def grams(self, grids: Sequence[TermGrid]) -> dict[tuple[TermGrid, TermGrid], FloatArray]:
        """Return G_a' W G_b, dense, for each grid a with itself and with every earlier grid b."""
        pairs = [(a, b) for i, a in enumerate(grids) for b in grids[: i + 1]]
        self._grams = grams = {pair: self._grams[pair] for pair in pairs if pair in self._grams}
        new = {(a, b): np.zeros((a.size, b.size)) for a, b in pairs if (a, b) not in grams}
        if new:
            for rows in self._blocks():
                located = {grid: self._locate(grid, rows) for grid in grids}
                for (a, b), gram in new.items():
                    _add_products(located[a], located[b], 0, b.size, gram)
        grams.update(new)
        return grams

    def band(self, grid: TermGrid, places: IntArray, width: int) -> FloatArray:
        """Return G'WG (size, width + 1), with vertex v as unknown places[v].

        Entry (i, d) is that of unknowns i and i + d. The band must be wide enough for them all.
        """
        both_sides = np.zeros((grid.size, 2 * width + 1))
        for rows in self._blocks():
            own = self._locate(grid, rows)
            own = own._replace(vertices=places.astype(np.uint32).take(own.vertices))
            _add_products(own, own, width, 2 * width, both_sides)
        return both_sides[:, width:]

    def _blocks(self) -> Iterator[slice]:
        return (slice(start, start + BLOCK_ROWS) for start in range(0, len(self._X), BLOCK_ROWS))

    def _locate(self, grid: TermGrid, rows: slice) -> _Located:
        if (known := self._located.get((grid, rows.start))) is not None:
            return known
        basis = grid.basis(self._X.shape[1], self._interpolation)
        shares, vertices, _ = basis.locate(self._X[rows])
        weighted = shares if self._weights is None else shares * self._weights[rows]
        if self._slots > KEPT_SLOTS:
            self._located, self._slots = {}, 0
        self._slots += shares.size
        located = self._located[grid, rows.start] = _Located(shares, weighted, vertices)
        return located


def _add_products(a: _Located, b: _Located, origin: int, width: int, table: FloatArray) -> None:
    """Add each row's products to the flattened table, at origin + a's vertex * width + b's."""
    unrolled = (0,) * (len(b.shares) - 1)
    kernels.accumulate_across(len(unrolled))(
        unrolled, a.weighted, a.vertices, b.shares, b.vertices, origin, width, table.reshape(-1)
    )
