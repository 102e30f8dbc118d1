"""The family of matrices H + lam Q, and what all of its members share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.errors import ConvergenceError

OPEN_BELOW = 1e-11  # data that weigh this little on a free direction are rounding noise
NARROW_BAND = 80  # not worth the search for a better order
LARGE = 3000  # unknowns
OVERWHELMING = 1e11  # lam Q against H: five digits of H survive in their sum


class Entries(NamedTuple):
    """Entries of a sparse matrix. SciPy's classes cost more to build than a small solve."""

    rows: IntArray
    columns: IntArray
    values: FloatArray

    @classmethod
    def below(cls, matrix: sparse.csr_array) -> "Entries":
        """Return the lower triangle."""
        rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        return cls(rows, matrix.indices, matrix.data).where(rows >= matrix.indices)

    @classmethod
    def joined(cls, parts: Sequence["Entries"]) -> "Entries":
        """Return the entries of all the parts."""
        none = np.empty(0, np.int64)
        return cls(*map(np.concatenate, zip((none, none, np.empty(0)), *parts, strict=True)))

    def mirrored(self, size: int) -> sparse.csr_array:
        """Return the symmetric matrix of which these entries, added up, are one triangle."""
        flipped = Entries(self.columns, self.rows, self.values).where(self.rows != self.columns)
        rows, columns, values = Entries.joined([self, flipped])
        places = rows.astype(np.int32), columns.astype(np.int32)
        return sparse.csr_array((values, places), (size, size))

    def where(self, kept: BoolArray) -> "Entries":
        """Return some of the entries."""
        at = np.flatnonzero(kept)
        return Entries(
            self.rows[at], self.columns[at].astype(np.int64, copy=False), self.values[at]
        )


def places_in(order: IntArray) -> IntArray:
    """Return the inverse of a permutation."""
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places


class Coarsening(NamedTuple):
    """The same penalty on a coarser grid, and the matrix that interpolates weights from there."""

    interpolation: sparse.csr_array
    penalty: "Penalty"


@dataclass(frozen=True, eq=False)
class Penalty:
    """The quadratic form w'Qw."""

    matrix: sparse.csr_array
    free: FloatArray
    """Columns that span the weights that cost nothing: Q's null space."""
    tie_break: FloatArray
    """Where the data leave a free direction open, the least |tie_break @ w| wins."""
    coarsen: Callable[[], Coarsening | None] | None = None
    profiles: Callable[[], sparse.csr_array] | None = None
    """For a sum: rows that span each term's functions of one input."""
    cut: int = 0
    """On a single grid, how many unknowns must go to split the rest in two. Otherwise 0."""
    is_long: bool = False
    """Whether an axis has so many knots that Q's smoothest modes are lost in its own rounding."""

    @cached_property
    def coarser(self) -> Coarsening | None:
        """The penalty on the next coarser grid, if there is one."""
        return self.coarsen() if self.coarsen else None

    @classmethod
    def with_nothing_free(cls, matrix: sparse.csr_array) -> Self:
        """Take a matrix whose null space needs no care, since H is definite there."""
        none = np.empty((matrix.shape[0], 0))
        return cls(matrix, none, none.T)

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

    @classmethod
    def alone(cls, matrix: sparse.csr_array) -> Self:
        """Return the pencil of one positive definite matrix, with no penalty."""
        return cls(matrix, Penalty.with_nothing_free(sparse.csr_array(matrix.shape)))

    @property
    def size(self) -> int:
        """The number of unknowns."""
        return int(self.gram.shape[0])

    @cached_property
    def diagonals(self) -> tuple[FloatArray, FloatArray]:
        """The diagonals of H and Q."""
        return self.gram.diagonal(), self.penalty.matrix.diagonal()

    @property
    def support(self) -> int:
        """The number of unknowns that the data touch."""
        return int(np.count_nonzero(self.diagonals[0]))

    @cached_property
    def balance(self) -> float:
        """The lam at which the data and the penalty weigh about the same."""
        data, stiffness = (diagonal[diagonal > 0] for diagonal in self.diagonals)
        if not (data.size and stiffness.size):
            return 1.0
        return float(data.mean() / np.exp(np.log(stiffness).mean()))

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

    @cached_property
    def leak(self) -> FloatArray:
        """Columns along which a residual is cleared of what the penalty's null space detects."""
        null = self.penalty.free
        spread = null * (self.diagonals[0] + 1e-10 * self.balance * self.diagonals[1])[:, None]
        return np.asarray(spread @ np.linalg.pinv(null.T @ spread, hermitian=True))

    @cached_property
    def coarser(self) -> "tuple[sparse.csr_array, Pencil] | None":
        """The interpolation from the next coarser grid, and the pencil there."""
        if self.penalty.coarser is None:
            return None
        spread, penalty = self.penalty.coarser
        return spread, Pencil(spread.T.tocsr() @ (self.gram @ spread), penalty)

    def thinned_for(self, lam: float) -> "tuple[sparse.csr_array, Pencil] | None":
        """Return `coarser` if rounding would spoil this lam here.

        The fit then bends only over hundreds of knots, so half of them carry it just as well.
        """
        data, stiffness = self.diagonals
        is_spoilt = self.penalty.is_long and lam * stiffness.sum() > OVERWHELMING * data.sum()
        return self.coarser if is_spoilt else None

    def reweighted(self, matrix: sparse.csr_array) -> "Pencil":
        """Return the pencil with another Q of the same pattern and null space, sharing the work."""
        other = Pencil(self.gram, replace(self.penalty, matrix=matrix, coarsen=None))
        shared = ("_free_and_open", "gram_free", "anchors", "band", "_lower_gram", "pinned_gram")
        vars(other).update({name: vars(self)[name] for name in shared if name in vars(self)})
        return other

    def apply(self, lam: float, weights: FloatArray) -> FloatArray:
        """Return (H + lam Q) @ weights."""
        return np.asarray(self.gram @ weights + lam * (self.penalty.matrix @ weights))

    def failure(self, solver: str) -> ConvergenceError:
        """Return the error for a solver that gave up."""
        return ConvergenceError(
            f"The solver ({solver}) found no accurate solution for {self.size:,} weights. Try a "
            f"coarser grid, or a lambda nearer {self.balance:.1g}, where data and penalty balance"
        )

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
        return np.asarray(lapack.dgeqp3(weighted)[1][: len(weighted)] - 1, np.int64)

    @property
    def width(self) -> int:
        """About how wide the band is. On a large grid, finding it takes as long as a solve."""
        return self.penalty.cut if self.size > LARGE and self.penalty.cut else self.band[1]

    @cached_property
    def band(self) -> tuple[IntArray | None, int]:
        """The order of the unknowns that gives a narrow band (None: as they are), and its width."""
        parts = self._lower_gram, self._lower_penalty
        width = max(int((rows - columns).max(initial=0)) for rows, columns, _ in parts)
        scattered = self.gram.nnz + self.penalty.matrix.nnz < 2 * self.size
        if width <= NARROW_BAND and not (scattered and self.size > 1000):
            return None, width
        pattern = abs(self.penalty.matrix) + self.gram
        order = reverse_cuthill_mckee(pattern, symmetric_mode=True).astype(np.int64)
        place = places_in(order)
        narrowed = max(
            int(np.abs(place[rows] - place[columns]).max(initial=0)) for rows, columns, _ in parts
        )
        return (order, narrowed) if narrowed < 0.9 * width else (None, width)

    @cached_property
    def pinned_gram(self) -> Entries:
        """The lower triangle of H, without the anchors' rows and columns."""
        return self._lower_gram.where(self.is_loose(self._lower_gram))

    @cached_property
    def pinned_penalty(self) -> Entries:
        """The same of Q."""
        return self._lower_penalty.where(self.is_loose(self._lower_penalty))

    @property
    def pins(self) -> Entries:
        """The ones on the diagonal that stand in for the anchors' rows and columns."""
        return Entries(self.anchors, self.anchors, np.ones(len(self.anchors)))

    def is_loose(self, entries: Entries) -> BoolArray:
        """Tell which entries are in no anchor's row or column."""
        loose = np.ones(self.size, bool)
        loose[self.anchors] = False
        return np.asarray(loose[entries.rows] & loose[entries.columns])

    @cached_property
    def _lower_gram(self) -> Entries:
        return Entries.below(self.gram)

    @cached_property
    def _lower_penalty(self) -> Entries:
        return Entries.below(self.penalty.matrix)

    @cached_property
    def _free_and_open(self) -> tuple[FloatArray, FloatArray]:
        free = self.penalty.free
        strengths, directions = np.linalg.eigh(free.T @ (self.gram @ free))
        seen = strengths > OPEN_BELOW * strengths.max(initial=0.0)
        return free @ (directions[:, seen] / np.sqrt(strengths[seen])), free @ directions[:, ~seen]
