"""Linear rows on the weights, which is what every constraint comes down to.

Rows are written as a `Stencil`, given their limits in a `RowBuilder`, and end as the sparse
`ConstraintRows` that the solvers read.

Some conditions hold a minimum, such as min(u) + min(v) >= 0 for the entries u and v of two tables.
An auxiliary variable for each minimum makes that linear: a <= every u, b <= every v, and
a + b >= 0. Auxiliaries are further unknowns, in the columns after the weights. They cost nothing
in the objective, and are dropped from the solution.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mobydic.arguments import FloatArray, IntArray
from mobydic.simplicial import Basis, Term
from mobydic.simplicial.grid import rounding_margin
from mobydic.solvers.qp import Polyhedron

NO_CAP = -1
"""Stands for the column of an auxiliary, in a row that caps none."""
SAME_KNOT = 1e-10
"""A stated coordinate within this share of an axis from a knot means that knot."""


@dataclass(frozen=True, eq=False)
class ConstraintRows:
    """The condition lower <= matrix @ [weights; auxiliaries] <= upper, for some auxiliaries.

    Each row's largest entry is 1 in size. So rows and auxiliaries are in the output's units, and
    one tolerance serves them all.
    """

    matrix: sparse.csr_array
    """Of shape (rows, weights + auxiliaries)."""
    lower: FloatArray
    """A limit for each row, which may be infinite. Equal limits make an equality."""
    upper: FloatArray
    size: int
    """The number of weights."""
    caps: IntArray
    """For each row, the column of the auxiliary that it limits from above, or `NO_CAP`."""

    @classmethod
    def empty(cls, size: int) -> Self:
        """Return no rows at all, on so many weights."""
        return cls(sparse.csr_array((0, size)), np.empty(0), np.empty(0), size, np.empty(0, int))

    @classmethod
    def scaled(
        cls,
        matrix: sparse.csr_array,
        lower: FloatArray,
        upper: FloatArray,
        size: int,
        caps: IntArray,
    ) -> Self:
        """Divide each row and its limits by its largest entry. This changes `matrix` in place."""
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        counts, largest = np.diff(matrix.indptr), np.ones(len(lower))
        largest[counts > 0] = np.maximum.reduceat(
            np.abs(matrix.data), matrix.indptr[:-1][counts > 0]
        )
        matrix.data /= np.repeat(largest, counts)
        return cls(matrix, lower / largest, upper / largest, size, caps)

    @classmethod
    def joined(cls, blocks: Sequence[Self]) -> Self:
        """Stack blocks of rows on the same weights. Each keeps auxiliaries of its own."""
        if len(blocks) == 1:
            return blocks[0]
        size, matrices, caps = blocks[0].size, [], []
        # A block's auxiliaries move right, past those of the blocks before it.
        *shifts, total = np.cumsum([0, *(block.auxiliaries for block in blocks)])
        for block, shift in zip(blocks, shifts, strict=True):
            own = block.matrix
            columns = np.where(own.indices >= size, own.indices + shift, own.indices)
            entries = own.data, columns, own.indptr
            matrices.append(sparse.csr_array(entries, (own.shape[0], size + total)))
            caps.append(np.where(block.caps == NO_CAP, NO_CAP, block.caps + shift))
        lower, upper = np.hstack([(block.lower, block.upper) for block in blocks])
        return cls(sparse.vstack(matrices, format="csr"), lower, upper, size, np.hstack(caps))

    @property
    def auxiliaries(self) -> int:
        """The number of unknowns besides the weights."""
        return int(self.matrix.shape[1] - self.size)

    @property
    def region(self) -> Polyhedron:
        """The feasible region: all [weights; auxiliaries] that satisfy the rows."""
        return Polyhedron(self.matrix, self.lower, self.upper)

    def with_auxiliaries(self, weights: FloatArray) -> FloatArray:
        """Return [weights; auxiliaries], with each auxiliary as high as its caps allow.

        This is a guess: where rows cap a sum of auxiliaries, others may be feasible when these
        are not.
        """
        point = np.append(weights, np.zeros(self.auxiliaries))
        capping = np.flatnonzero(self.caps != NO_CAP)
        if not capping.size:
            return point
        for _ in range(2):  # the weights cap some auxiliaries, and those cap the rest
            room = np.full(len(point), np.inf)
            np.minimum.at(room, self.caps[capping], (self.matrix @ point - self.lower)[capping])
            point += np.where(room < np.inf, room, 0.0)
        return point


class Stencil(NamedTuple):
    """Linear expressions in the unknowns x, all with the same number of entries.

    Row r stands for the sum over e of values[r, e] * x[columns[r, e]]. Both arrays have the shape
    (rows, entries). A column may come twice in a row.
    """

    columns: IntArray
    values: FloatArray

    @classmethod
    def of(cls, columns: ArrayLike, values: ArrayLike = 1.0) -> "Stencil":
        """Return a row value * x[column] for each of the columns, flattened in C order."""
        at, factors = np.broadcast_arrays(columns, np.asarray(values, np.float64))
        return cls(at.reshape(-1, 1), factors.reshape(-1, 1))

    @classmethod
    def total(cls, parts: Iterable["Stencil"]) -> "Stencil":
        """Add stencils that have equally many rows, row by row."""
        columns, values = zip(*parts, strict=True)
        return cls(np.hstack(columns), np.hstack(values))

    def times(self, factors: ArrayLike) -> "Stencil":
        """Multiply the rows by one number, or by one each."""
        return Stencil(self.columns, self.values * np.reshape(factors, (-1, 1)))

    def at(self, rows: IntArray) -> "Stencil":
        """Return the rows with these indices."""
        return Stencil(self.columns[rows], self.values[rows])

    def interpolated(self, knots: FloatArray, points: FloatArray) -> "Stencil":
        """Interpolate linearly: from a row for each knot, make a row for each point."""
        cells = cells_of(knots, points)
        shares = (points - knots[cells]) / np.diff(knots)[cells]
        return Stencil.total([self.at(cells).times(1 - shares), self.at(cells + 1).times(shares)])


class RowBuilder:
    """Collects stencils with their limits, as rows on `size` weights and any auxiliaries."""

    def __init__(self, size: int) -> None:
        self._size = self._width = size
        self._stencils: list[Stencil] = []
        self._limits: list[FloatArray] = []

    def new_auxiliaries(self, count: int) -> IntArray:
        """Add auxiliary variables, and return their columns."""
        self._width += count
        return np.arange(self._width - count, self._width)

    def add(
        self,
        stencil: Stencil,
        lower: ArrayLike,
        upper: ArrayLike = np.inf,
        caps: ArrayLike = NO_CAP,
    ) -> Self:
        """Require lower <= stencil <= upper. Each limit is one number, or one for each row."""
        limits = np.empty((3, len(stencil.columns)))
        limits[0], limits[1], limits[2] = lower, upper, caps
        self._stencils.append(stencil)
        self._limits.append(limits)
        return self

    def cap(self, auxiliaries: IntArray, by: Stencil) -> None:
        """Require x[auxiliaries[r]] <= row r of the stencil, for every r."""
        self.add(Stencil.total([by, Stencil.of(auxiliaries, -1.0)]), 0.0, caps=auxiliaries)

    def rows(self) -> ConstraintRows:
        """Return all the rows that were added, as one sparse matrix with its limits."""
        lower, upper, caps = np.hstack(self._limits)
        columns, values = (
            np.concatenate([array.ravel() for array in arrays])
            for arrays in zip(*self._stencils, strict=True)
        )
        heights, widths = np.transpose([stencil.columns.shape for stencil in self._stencils])
        starts = np.append(0, np.cumsum(np.repeat(widths, heights)))
        matrix = sparse.csr_array((values, columns, starts), (len(lower), self._width))
        return ConstraintRows.scaled(matrix, lower, upper, self._size, caps.astype(np.int64))


def numbered_terms(basis: Basis) -> Iterator[tuple[Term, IntArray]]:
    """Yield each term with the numbers of its weights, in the shape of its table."""
    for term, span in zip(basis.terms, basis.slices, strict=True):
        yield term, np.arange(span.start, span.stop).reshape(term.grid.shape, order="F")


def cells_of(knots: FloatArray, points: ArrayLike) -> IntArray:
    """Return the index of the interval that holds each point, or of the nearest one."""
    return np.searchsorted(knots[1:-1], points, side="right")


def merged_knots(axes: Iterable[FloatArray]) -> FloatArray:
    """Return the sorted union of the axes' knots. Those that differ by rounding count as one."""
    knots = np.unique(np.concatenate(list(axes)))
    return knots[np.append(True, np.diff(knots) > rounding_margin(knots))]


def mirrored_knots(knots: FloatArray, centre: float | None) -> FloatArray:
    """Return knots with the same ends that mirror each other about a centre, if there is one.

    The longer side keeps its knots, and gives them to the other.
    """
    low, high = knots[0], knots[-1]
    if centre is None or not low < centre < high:
        return knots
    side = 1.0 if high - centre >= centre - low else -1.0
    distances = np.append(np.maximum(side * (knots - centre), 0.0), [centre - low, high - centre])
    both = np.unique([centre - distances, centre + distances])
    margin = SAME_KNOT * (high - low)
    inner = both[(np.diff(both, prepend=low) > margin) & (both < high - margin)]
    return np.concatenate([[low], inner[inner > low + margin], [high]])
