"""The family of matrices H + lam Q, and what all of its members share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from mobydic.arguments import FloatArray, IntArray

OPEN_BELOW = 1e-11  # data that weigh this little on a free direction are rounding noise
NARROW_BAND = 80  # not worth the search for a better order


@dataclass(frozen=True, eq=False)
class Penalty:
    """The quadratic form w'Qw."""

    matrix: sparse.csr_array
    free: FloatArray
    """Columns that span the weights that cost nothing: Q's null space."""
    tie_break: FloatArray
    """Where the data leave a free direction open, the least |tie_break @ w| wins."""

    @classmethod
    def of_differences(cls, matrix: sparse.csr_array) -> Self:
        """Take a matrix that leaves free, at most, a constant on each of its connected parts."""
        _, part = connected_components(matrix, directed=False)
        charged = np.abs(matrix.sum(axis=1)) > 1e-12 * matrix.diagonal()
        free = (part[:, None] == np.setdiff1d(part, part[charged])).astype(np.float64)
        return cls(matrix, free, free.T)


@dataclass(frozen=True, eq=False)
class Pencil:
    """H + lam Q for any lam, with the free part of the weights set apart.

    A large lam rounds H away in that sum, and H alone decides the free part. So every solver
    takes that part from `free`, and solves only for the rest.
    """

    gram: sparse.csr_array
    penalty: Penalty

    @property
    def size(self) -> int:
        """The number of unknowns."""
        return int(self.gram.shape[0])

    @cached_property
    def diagonals(self) -> tuple[FloatArray, FloatArray]:
        """The diagonals of H and Q."""
        return self.gram.diagonal(), self.penalty.matrix.diagonal()

    @cached_property
    def balance(self) -> float:
        """The lam at which the data and the penalty weigh about the same."""
        data, stiffness = (diagonal[diagonal > 0] for diagonal in self.diagonals)
        return float(data.mean() / np.exp(np.log(stiffness).mean())) if stiffness.size else 1.0

    @property
    def free(self) -> FloatArray:
        """The free directions that the data determine, scaled so that free' H free = I."""
        return self._free_and_open[0]

    @property
    def open(self) -> FloatArray:
        """The directions that neither the data nor the penalty see."""
        return self._free_and_open[1]

    @cached_property
    def gram_free(self) -> FloatArray:
        """H @ free."""
        return np.asarray(self.gram @ self.free)

    def apply(self, lam: float, weights: FloatArray) -> FloatArray:
        """Return (H + lam Q) @ weights."""
        return np.asarray(self.gram @ weights + lam * (self.penalty.matrix @ weights))

    def settle(self, weights: FloatArray) -> FloatArray:
        """Move the weights along the open directions to where the tie break wants them."""
        if not self.open.size:
            return weights
        rule = self.penalty.tie_break
        return weights - self.open @ linalg.lstsq(rule @ self.open, rule @ weights)[0]

    @cached_property
    def anchors(self) -> IntArray:
        """Unknowns that, held at zero, leave no free direction: far apart and near the data."""
        free, data = self.penalty.free, self.diagonals[0]
        if not free.size:
            return np.empty(0, np.int64)
        weighted = free.T * np.sqrt(data + 1e-6 * data.max())
        return np.asarray(
            linalg.qr(weighted, mode="r", pivoting=True)[1][: len(weighted)], np.int64
        )

    @cached_property
    def band(self) -> tuple[IntArray | None, int]:
        """The order of the unknowns that gives a narrow band (None: as they are), and its width."""
        width = max(_bandwidth(self.gram), _bandwidth(self.penalty.matrix))
        if width <= NARROW_BAND:
            return None, width
        pattern = abs(self.penalty.matrix) + self.gram
        order = reverse_cuthill_mckee(pattern, symmetric_mode=True).astype(np.int64)
        narrowed = _bandwidth(pattern, np.argsort(order))
        return (order, narrowed) if narrowed < 0.9 * width else (None, width)

    @cached_property
    def pinned(self) -> tuple[sparse.coo_array, sparse.coo_array]:
        """The lower triangles of H and Q, without the anchors' rows and columns."""
        loose = np.ones(self.size, bool)
        loose[self.anchors] = False

        def pin(matrix: sparse.csr_array) -> sparse.coo_array:
            entries = matrix.tocoo(copy=False)
            row, col = entries.coords
            kept = np.flatnonzero((row >= col) & loose[row] & loose[col])
            return sparse.coo_array((entries.data[kept], (row[kept], col[kept])), matrix.shape)

        return pin(self.gram), pin(self.penalty.matrix)

    @cached_property
    def _free_and_open(self) -> tuple[FloatArray, FloatArray]:
        free = self.penalty.free
        strengths, directions = np.linalg.eigh(free.T @ (self.gram @ free))
        seen = strengths > OPEN_BELOW * strengths.max(initial=0.0)
        return free @ (directions[:, seen] / np.sqrt(strengths[seen])), free @ directions[:, ~seen]


def _bandwidth(matrix: sparse.csr_array, place: IntArray | None = None) -> int:
    rows, columns = matrix.tocoo(copy=False).coords
    return int((rows - columns if place is None else place[rows] - place[columns]).max(initial=0))
