"""Linear rows on the weights, which is what every constraint comes down to."""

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


@dataclass(frozen=True, eq=False)
class ConstraintRows:
    """lower <= matrix @ [weights; auxiliaries] <= upper, for some value of the auxiliaries.

    Each row's largest entry is 1 in size, so rows and auxiliaries are in the output's units.
    """

    matrix: sparse.csr_array
    lower: FloatArray
    upper: FloatArray
    size: int
    """The number of weights."""
    caps: IntArray
    """For each row, the column of the auxiliary that it limits from above, or `NO_CAP`."""

    @classmethod
    def scaled(
        cls,
        matrix: sparse.csr_array,
        lower: FloatArray,
        upper: FloatArray,
        size: int,
        caps: IntArray,
    ) -> Self:
        """Bring the rows to the output's units. This takes over `matrix`."""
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
        """Stack blocks of rows. Each keeps auxiliaries of its own."""
        if len(blocks) == 1:
            return blocks[0]
        size, matrices, caps = blocks[0].size, [], []
        *shifts, total = np.cumsum([0, *(block.auxiliaries for block in blocks)])
        for block, shift in zip(blocks, shifts, strict=True):
            own = block.matrix
            entries = own.data, own.indices + shift * (own.indices >= size), own.indptr
            matrices.append(sparse.csr_array(entries, (own.shape[0], size + total)))
            caps.append(block.caps + shift * (block.caps != NO_CAP))
        lower, upper = np.hstack([(block.lower, block.upper) for block in blocks])
        return cls(sparse.vstack(matrices, format="csr"), lower, upper, size, np.hstack(caps))

    @property
    def auxiliaries(self) -> int:
        """The number of unknowns besides the weights."""
        return int(self.matrix.shape[1] - self.size)

    @property
    def region(self) -> Polyhedron:
        """The weights and auxiliaries that keep the rows."""
        return Polyhedron(self.matrix, self.lower, self.upper)

    def with_auxiliaries(self, weights: FloatArray) -> FloatArray:
        """Append a guess at the auxiliaries: each as high as the rows that cap it allow."""
        point = np.append(weights, np.zeros(self.auxiliaries))
        capping = np.flatnonzero(self.caps != NO_CAP)
        for _ in range(2 if capping.size else 0):  # some auxiliaries are capped by others
            room = np.full(len(point), np.inf)
            np.minimum.at(room, self.caps[capping], (self.matrix @ point - self.lower)[capping])
            point += np.where(room < np.inf, room, 0.0)
        return point


class Stencil(NamedTuple):
    """Rows with equally many entries: the column and the value of each, as rows x entries."""

    columns: IntArray
    values: FloatArray

    @classmethod
    def of(cls, columns: ArrayLike, values: ArrayLike = 1.0) -> "Stencil":
        """Return rows of one entry each."""
        at, factors = np.broadcast_arrays(columns, np.asarray(values, np.float64))
        return cls(at.reshape(-1, 1), factors.reshape(-1, 1))

    @classmethod
    def total(cls, parts: Iterable["Stencil"]) -> "Stencil":
        """Add stencils, row by row."""
        columns, values = zip(*parts, strict=True)
        return cls(np.hstack(columns), np.hstack(values))

    def times(self, factors: ArrayLike) -> "Stencil":
        """Multiply the rows by one number, or by one each."""
        return Stencil(self.columns, self.values * np.reshape(factors, (-1, 1)))

    def at(self, rows: IntArray) -> "Stencil":
        """Return these rows."""
        return Stencil(self.columns[rows], self.values[rows])

    def interpolated(self, knots: FloatArray, points: FloatArray) -> "Stencil":
        """Given a row a knot, return a row a point."""
        cells = cells_of(knots, points)
        shares = (points - knots[cells]) / np.diff(knots)[cells]
        return Stencil.total([self.at(cells).times(1 - shares), self.at(cells + 1).times(shares)])


class RowBuilder:
    """Collects stencils, and hands out the columns of auxiliaries."""

    def __init__(self, size: int) -> None:
        self._size = self._width = size
        self._stencils: list[Stencil] = []
        self._limits: list[FloatArray] = []

    def auxiliaries(self, count: int) -> IntArray:
        """Return the columns of new unknowns."""
        self._width += count
        return np.arange(self._width - count, self._width)

    def add(
        self,
        stencil: Stencil,
        lower: ArrayLike,
        upper: ArrayLike = np.inf,
        caps: ArrayLike = NO_CAP,
    ) -> Self:
        """Require lower <= stencil <= upper."""
        limits = np.empty((3, len(stencil.columns)))
        limits[0], limits[1], limits[2] = lower, upper, caps
        self._stencils.append(stencil)
        self._limits.append(limits)
        return self

    def floor(self, stencil: Stencil, columns: IntArray) -> None:
        """Keep an auxiliary at or below each row."""
        self.add(Stencil.total([stencil, Stencil.of(columns, -1.0)]), 0.0, caps=columns)

    def rows(self) -> ConstraintRows:
        """Return everything that was added."""
        lower, upper, caps = np.hstack(self._limits)
        columns, values = (
            np.concatenate([array.ravel() for array in arrays])
            for arrays in zip(*self._stencils, strict=True)
        )
        heights, widths = np.transpose([stencil.columns.shape for stencil in self._stencils])
        starts = np.append(0, np.cumsum(np.repeat(widths, heights)))
        matrix = sparse.csr_array((values, columns, starts), (len(lower), self._width))
        return ConstraintRows.scaled(matrix, lower, upper, self._size, caps.astype(np.int64))


def tables(basis: Basis) -> Iterator[tuple[Term, IntArray]]:
    """Yield each term with the numbers of its weights, in the shape of its table."""
    for term, span in zip(basis.terms, basis.slices, strict=True):
        yield term, np.arange(span.start, span.stop).reshape(term.grid.shape, order="F")


def cells_of(knots: FloatArray, points: ArrayLike) -> IntArray:
    """Return the interval that holds each point."""
    return np.searchsorted(knots[1:-1], points, side="right")


def merged_knots(axes: Iterable[FloatArray]) -> FloatArray:
    """Return the knots of all the axes, taking those that only rounding parts as one."""
    knots = np.unique(np.concatenate(list(axes)))
    return knots[np.append(True, np.diff(knots) > rounding_margin(knots))]
