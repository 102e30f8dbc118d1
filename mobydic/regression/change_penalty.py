"""The penalty on the change d of one table from its base.

The rows sort the entries into three sets:

    measured    some row reads them       squared differences of d, of orders 0, 1 and 2
    blended     the next along an axis    (d - half the change of the measured neighbours)^2
    far         all others                d^2, and so d = 0

Differences are taken from entry to entry, and only among the measured ones. So the other two sets
do not pull a real change back towards 0 at the edge of the data.

With even costs the first set has |d''|^2 + 2 |d'|^2 / L^2 + |d|^2 / L^4. That is a Matern prior,
under which changes are alike over about L cells. But a real change is mostly local, and one lam
cannot both follow it and hold the rest still. So, as in adaptive ridge regression, each difference
may instead cost the inverse of its local mean square in an earlier estimate of d.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from math import comb, prod

import numpy as np
from scipy import sparse

from mobydic.arguments import BoolArray, FloatArray

SUPPORTED = 1e-6  # rows' worth of data, below which a vertex is touched by rounding alone
LEAST_TO_BLEND = 1.0  # rows' worth of data. An entry with less is itself the edge of the change
BLENDED_SHARE = 0.5  # which makes the change fall linearly to 0 over two cells
CORRELATION_CELLS = 8.0  # L. Half a typical map, so that a shift of a whole region costs little
NEIGHBOUR_WEIGHT = 0.25  # in a local mean, so that a difference that is 0 by chance is not held so
LEAST_SHARE = 0.01  # of the mean square over the table, which is added to each local one
LEAST_SQUARE = 1e-6  # likewise, of the change's own mean square. It keeps Q well conditioned


@dataclass(frozen=True, eq=False)
class ChangePenalty:
    """Builds Q for one table, whose n entries are numbered with the first axis fastest."""

    shape: tuple[int, ...]
    categorical: tuple[int, ...]
    """The axes that hold levels. A change does not spread from one level to another."""
    support: FloatArray
    """Each entry's rows' worth of data, of shape (n,)."""
    order: int
    """Of the highest differences."""

    @cached_property
    def is_far(self) -> BoolArray:
        """Which entries are neither measured nor blended."""
        return np.asarray(~self._is_measured & (self._blends.sum(axis=1) == 0))

    def even(self) -> sparse.csr_array:
        """Return Q with the same costs everywhere."""
        matrix = self._unmeasured
        for order, rows in self._differences:
            cost = comb(self.order, order) * CORRELATION_CELLS ** (2.0 * (order - self.order))
            matrix = matrix + cost * (rows.T @ rows)
        return matrix

    def adapted(self, changes: FloatArray) -> sparse.csr_array:
        """Return Q with the costs that suit estimates of d: n x outputs, each scaled to about 1."""
        matrix = self._unmeasured
        for _, rows in self._differences:
            squares = np.mean((rows @ changes) ** 2, axis=1)
            reads = _averaging(abs(rows))
            by_entry = self._smoothing @ (_averaging(reads.T) @ squares)
            local = reads @ by_entry + LEAST_SHARE * squares.mean() + LEAST_SQUARE
            matrix = matrix + rows.T @ sparse.diags_array(1 / local) @ rows
        return matrix

    @cached_property
    def _is_measured(self) -> BoolArray:
        return self.support > SUPPORTED

    @cached_property
    def _differences(self) -> list[tuple[int, sparse.csr_array]]:
        """Each order, with a row for each such difference that reads only measured entries."""
        found = []
        for order in range(self.order + 1):
            parts = [sparse.csr_array((0, len(self.support))), *self._of_order(order)]
            rows = sparse.vstack(parts, format="csr")
            kept = np.flatnonzero(abs(rows) @ ~self._is_measured == 0)
            if kept.size:
                found.append((order, rows[kept]))
        return found

    def _of_order(self, order: int) -> Iterator[sparse.csr_array]:
        """Yield the table's differences along each choice of so many axes."""
        axes = [axis for axis in range(len(self.shape)) if axis not in self.categorical]
        for along in combinations_with_replacement(axes, order):
            numbers = np.arange(prod(self.shape)).reshape(self.shape, order="F")
            matrix = sparse.eye_array(numbers.size, format="csr")
            for axis in along:
                after, before = np.delete(numbers, 0, axis), np.delete(numbers, -1, axis)
                matrix = matrix[after.ravel()] - matrix[before.ravel()]
                numbers = np.arange(after.size).reshape(after.shape)
            # A mixed difference counts twice, as it does in the norm of the Hessian.
            yield np.sqrt(len(set(along)) or 1) * matrix

    @cached_property
    def _neighbours(self) -> sparse.csr_array:
        """The n x n matrix with a 1 for each two entries that are next along an axis."""
        size = len(self.support)
        edges = abs(sparse.vstack([sparse.csr_array((0, size)), *self._of_order(1)]))
        return sparse.csr_array(edges.T @ edges - sparse.diags_array(edges.sum(axis=0)))

    @cached_property
    def _smoothing(self) -> sparse.csr_array:
        """The matrix that averages a value of the measured entries with their neighbours'."""
        near = sparse.eye_array(len(self.support)) + NEIGHBOUR_WEIGHT * self._neighbours
        return _averaging(near * self._is_measured)

    @cached_property
    def _blends(self) -> sparse.csr_array:
        """Row u averages a blended entry's neighbours by their support. Other rows are 0."""
        sources = np.where(self.support >= LEAST_TO_BLEND, self.support, 0.0)
        return _averaging(self._neighbours * sources * ~self._is_measured[:, None])

    @cached_property
    def _unmeasured(self) -> sparse.csr_array:
        """The part of Q for the blended and the far entries."""
        rows = sparse.diags_array(1.0 * ~self._is_measured) - BLENDED_SHARE * self._blends
        return sparse.csr_array(rows.T @ rows)


def _averaging(weights: sparse.sparray) -> sparse.csr_array:
    """Scale each row of non-negative weights to a sum of 1, unless it is all 0."""
    totals = weights.sum(axis=1)
    return sparse.csr_array(sparse.diags_array(1 / np.where(totals > 0, totals, 1.0)) @ weights)
