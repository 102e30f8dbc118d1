"""The matrix pencil H + lam Q, and what its members share whatever lam is.

For n unknowns, H = G'WG is the n x n Gram matrix of the data and Q is the n x n matrix of the
penalty. Both are sparse and positive semidefinite.

Q has a null space, such as the planes under a penalty on curvature. (The user docs call it the
free part.) H alone determines the solution there, but a large lam rounds H away in H + lam Q. So
every solver treats the null space apart from the rest. It splits in two:

- the identified directions, which the data determine;
- the unidentified directions, which neither the data nor the penalty see, and a tie break fixes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.errors import ConvergenceError

# Values of lam, as multiples of `Pencil.balance`
TINY_LAM = 1e-10
"""Below this, lam Q may be lost in the rounding of H."""
INFINITE_LAM = 1e30
"""From this on, the solution lies in the null space to the last digit."""

LEAST_EIGENVALUE = 1e-11  # of H on the null space, against the largest: any less is rounding
MOST_PENALTY_TO_DATA = 1e11  # lam Q against H, at which five digits of H survive in their sum
ZERO_ROW_SUM = 1e-12  # of the diagonal: a row of Q that sums to less charges nothing for a constant
FAR_ANCHOR = 1e-6  # the weight, against the best covered, of an unknown with no data as an anchor
NARROW_BAND = 80  # a half-bandwidth that is not worth the search for a better order
NARROWER = 0.9  # of the width: an order that gains less is not worth permuting for
LARGE_GRID = 3000  # unknowns, from which that search takes about as long as a solve
FEW_ENTRIES = 1500  # which are sorted into rows in less time than SciPy takes to convert them


class Entries(NamedTuple):
    """A sparse matrix as triplets. SciPy's classes cost more to build than a small solve."""

    rows: IntArray
    columns: IntArray
    values: FloatArray

    @classmethod
    def below(cls, matrix: sparse.csr_array) -> "Entries":
        """Return the lower triangle, with the diagonal."""
        rows = np.arange(matrix.shape[0]).repeat(matrix.indptr[1:] - matrix.indptr[:-1])
        return cls(rows, matrix.indices, matrix.data).where(rows >= matrix.indices)

    @classmethod
    def joined(cls, parts: Sequence["Entries"]) -> "Entries":
        """Return the entries of all the parts."""
        if len(parts) == 1:
            return parts[0]
        none = np.empty(0, np.int64)
        return cls(*map(np.concatenate, zip((none, none, np.empty(0)), *parts, strict=True)))

    def mirrored(self, size: int) -> sparse.csr_array:
        """Return the symmetric matrix of which these entries, added up, are one triangle."""
        rows, columns = self.rows.astype(np.int32), self.columns.astype(np.int32)
        values = np.where(rows == columns, self.values / 2, self.values)  # the mirror adds the rest
        if len(values) > FEW_ENTRIES:
            triangle = sparse.csr_array((values, (rows, columns)), (size, size))
            return triangle + triangle.T
        rows, columns = np.concatenate([rows, columns]), np.concatenate([columns, rows])
        order = rows.argsort(kind="stable")
        starts = rows[order].searchsorted(np.arange(size + 1)).astype(np.int32)
        values = np.concatenate([values, values])[order]
        matrix = sparse.csr_array((values, columns[order], starts), (size, size))
        matrix.sum_duplicates()
        return matrix

    def times(self, factor: float) -> "Entries":
        """Return the entries of a multiple of the matrix."""
        return Entries(self.rows, self.columns, factor * self.values)

    def where(self, kept: BoolArray) -> "Entries":
        """Return the entries that a mask keeps."""
        (at,) = kept.nonzero()
        return Entries(
            self.rows[at], self.columns[at].astype(np.int64, copy=False), self.values[at]
        )


def inverse_permutation(order: IntArray) -> IntArray:
    """Return the position of each index in `order`."""
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places


def split_null_space(
    basis: FloatArray, directions: FloatArray, gains: FloatArray, least_gain: float
) -> tuple[FloatArray, FloatArray]:
    """Split a penalty's null space into its identified and its unidentified directions.

    Args:
        basis: N, of shape (n, k), whose columns span the null space.
        directions: The right singular vectors of W^1/2 G N, as columns.
        gains: Their singular values: how far each direction moves the fitted values.
        least_gain: A gain up to this is taken for rounding.

    Returns:
        The identified directions Z, scaled so that Z'HZ = I, and the unidentified ones.
    """
    seen = gains > least_gain
    return basis @ (directions[:, seen] / gains[seen]), basis @ directions[:, ~seen]


class Coarsening(NamedTuple):
    """The same penalty on a coarser grid, and the matrix that interpolates weights from there."""

    interpolation: sparse.csr_array
    penalty: "Penalty"


@dataclass(frozen=True, eq=False)
class Penalty:
    """The quadratic form w'Qw, and what the solvers can use of the grid behind it."""

    matrix: sparse.csr_array
    """Q, of shape (n, n)."""
    null_space: FloatArray
    """N, of shape (n, k): columns that span the weights that cost nothing."""
    tie_break: FloatArray
    """T, with n columns. Along the unidentified directions, the least |T w| wins."""
    coarsen: Callable[[], Coarsening | None] | None = None
    """Builds the next coarser grid for multigrid, if there is one."""
    profiles: Callable[[], sparse.csr_array] | None = None
    """For a sum of terms: builds rows that span each term's functions of one input."""
    cut: int = 0
    """On a single grid, the size of a separator that splits it in two. Otherwise 0."""
    is_long: bool = False
    """Whether an axis has so many knots that Q's smoothest modes are lost in its own rounding."""

    @cached_property
    def coarser(self) -> Coarsening | None:
        """The penalty on the next coarser grid, if there is one."""
        return self.coarsen() if self.coarsen else None

    @cached_property
    def lower(self) -> Entries:
        """The lower triangle of Q."""
        return Entries.below(self.matrix)

    @cached_property
    def diagonal(self) -> FloatArray:
        """The diagonal of Q."""
        return np.asarray(self.matrix.diagonal())

    @cached_property
    def typical_stiffness(self) -> float:
        """The geometric mean of the positive entries of that diagonal, or 0 if there is none."""
        positive = self.diagonal[self.diagonal > 0]
        return float(np.exp(np.log(positive).mean())) if positive.size else 0.0

    @classmethod
    def without_null_space(cls, matrix: sparse.csr_array) -> Self:
        """Take a Q whose null space needs no care, since H is definite there."""
        none = np.empty((matrix.shape[0], 0))
        return cls(matrix, none, none.T)

    @classmethod
    def of_differences(cls, matrix: sparse.csr_array) -> Self:
        """Take a Q whose null space is at most a constant on each connected part of its graph."""
        _, part = sparse.csgraph.connected_components(matrix, directed=False)
        charges_constant = np.abs(matrix.sum(axis=1)) > ZERO_ROW_SUM * matrix.diagonal()
        constants = (part[:, None] == np.setdiff1d(part, part[charges_constant])).astype(np.float64)
        return cls(matrix, constants, constants.T)


@dataclass(frozen=True, eq=False)
class Pencil:
    """H + lam Q for any lam. What does not depend on lam is computed once, on first use."""

    gram: sparse.csr_array
    """H, of shape (n, n)."""
    penalty: Penalty

    @classmethod
    def alone(cls, matrix: sparse.csr_array) -> Self:
        """Return the pencil of one positive definite matrix, with no penalty."""
        return cls(matrix, Penalty.without_null_space(sparse.csr_array(matrix.shape)))

    @property
    def size(self) -> int:
        """The number of unknowns, n."""
        return int(self.gram.shape[0])

    @cached_property
    def diagonals(self) -> tuple[FloatArray, FloatArray]:
        """The diagonals of H and Q."""
        return self.gram.diagonal(), self.penalty.diagonal

    @property
    def support(self) -> int:
        """The number of unknowns that the data touch."""
        return int(np.count_nonzero(self.diagonals[0]))

    @cached_property
    def balance(self) -> float:
        """The lam at which the data and the penalty weigh about the same.

        It is the mean of H's diagonal over the geometric mean of Q's. Thresholds on lam are
        multiples of it, which makes them independent of units.
        """
        data, stiffness = self.diagonals[0], self.penalty.typical_stiffness
        if not (len(data := data[data > 0]) and stiffness):
            return 1.0
        return float(data.sum() / len(data) / stiffness)

    def apply(self, lam: float, weights: FloatArray) -> FloatArray:
        """Return (H + lam Q) @ weights."""
        return np.asarray(self.gram @ weights + lam * (self.penalty.matrix @ weights))

    def reweighted(self, matrix: sparse.csr_array) -> "Pencil":
        """Return the pencil with another Q of the same pattern and null space, sharing the work."""
        other = Pencil(self.gram, replace(self.penalty, matrix=matrix, coarsen=None))
        shared = ("_split", "gram_identified", "anchors", "band", "lower_gram", "pinned_gram")
        vars(other).update({name: vars(self)[name] for name in shared if name in vars(self)})
        return other

    def failure(self, solver: str) -> ConvergenceError:
        """Return the error for a solver that gave up."""
        return ConvergenceError(
            f"The solver ({solver}) found no accurate solution for {self.size:,} weights. Try a "
            f"coarser grid, or a lambda nearer {self.balance:.1g}, where data and penalty balance"
        )

    # The null space

    @property
    def identified(self) -> FloatArray:
        """Z: the directions of the null space that the data determine, as columns with Z'HZ = I."""
        return self._split[0]

    @property
    def unidentified(self) -> FloatArray:
        """The directions that neither the data nor the penalty see, as columns."""
        return self._split[1]

    @cached_property
    def gram_identified(self) -> FloatArray:
        """H Z."""
        return np.asarray(self.gram @ self.identified)

    def deflate_weights(self, weights: FloatArray) -> FloatArray:
        """Return (I - Z Z'H) w: the weights without their part in the null space."""
        return np.asarray(weights - self.identified @ (self.gram_identified.T @ weights))

    def deflate_rhs(self, rhs: FloatArray) -> FloatArray:
        """Return (I - H Z Z') b: the right-hand side that is left once Z Z'b has been fitted."""
        return np.asarray(rhs - self.gram_identified @ (self.identified.T @ rhs))

    @cached_property
    def residual_deflation(self) -> FloatArray:
        """Columns C such that r - C N'r is orthogonal to the whole null space N, for any r.

        C = D N (N'DN)^+, where D is the diagonal of H + lam Q at a tiny lam. So the correction
        falls where the data are.
        """
        null_space = self.penalty.null_space
        diagonal = self.diagonals[0] + TINY_LAM * self.balance * self.diagonals[1]
        weighted = null_space * diagonal[:, None]
        return np.asarray(weighted @ np.linalg.pinv(null_space.T @ weighted, hermitian=True))

    def break_ties(self, weights: FloatArray) -> FloatArray:
        """Move the weights along the unidentified directions to the least |T w|."""
        if not self.unidentified.size:
            return weights
        rule, directions = self.penalty.tie_break, self.unidentified
        return weights - directions @ linalg.lstsq(rule @ directions, rule @ weights)[0]

    @cached_property
    def _split(self) -> tuple[FloatArray, FloatArray]:
        if not (basis := self.penalty.null_space).size:
            return basis, basis
        squares, directions = np.linalg.eigh(basis.T @ (self.gram @ basis))
        gains = np.sqrt(np.maximum(squares, 0.0))
        least_gain = np.sqrt(LEAST_EIGENVALUE) * gains.max(initial=0.0)
        return split_null_space(basis, directions, gains, least_gain)

    # Pinning: direct methods hold k unknowns at zero, which makes Q definite on the others.

    @cached_property
    def anchors(self) -> IntArray:
        """The k unknowns to pin. QR with column pivoting picks them far apart and near the data."""
        null_space, data = self.penalty.null_space, self.diagonals[0]
        if not null_space.size:
            return np.empty(0, np.int64)
        weighted = null_space.T * np.sqrt(data + FAR_ANCHOR * data.max())
        return np.asarray(lapack.dgeqp3(weighted)[1][: len(weighted)] - 1, np.int64)

    @cached_property
    def pinned_gram(self) -> Entries:
        """The lower triangle of H, without the anchors' rows and columns."""
        return self.lower_gram.where(self.is_unpinned(self.lower_gram))

    @cached_property
    def pinned_penalty(self) -> Entries:
        """The lower triangle of Q, without the anchors' rows and columns."""
        return self.penalty.lower.where(self.is_unpinned(self.penalty.lower))

    @property
    def pins(self) -> Entries:
        """The ones on the diagonal that stand in for the anchors' rows and columns."""
        return Entries(self.anchors, self.anchors, np.ones(len(self.anchors)))

    def is_unpinned(self, entries: Entries) -> BoolArray:
        """Tell which entries are in no anchor's row or column."""
        unpinned = np.ones(self.size, bool)
        unpinned[self.anchors] = False
        return np.asarray(unpinned[entries.rows] & unpinned[entries.columns])

    @cached_property
    def lower_gram(self) -> Entries:
        """The lower triangle of H."""
        return Entries.below(self.gram)

    # The band

    @property
    def width(self) -> int:
        """The half-bandwidth, for cost estimates. On a large grid a separator's size stands in."""
        return self.penalty.cut if self.size > LARGE_GRID and self.penalty.cut else self.band[1]

    @cached_property
    def band(self) -> tuple[IntArray | None, int]:
        """An order of the unknowns that gives a narrow band, and the half-bandwidth in that order.

        The order is reverse Cuthill-McKee, or None if the given one is about as good.
        """
        parts = self.lower_gram, self.penalty.lower
        width = max(int((rows - columns).max(initial=0)) for rows, columns, _ in parts)
        # A large matrix with next to nothing off its diagonal may reorder to almost no band.
        is_nearly_diagonal = self.gram.nnz + self.penalty.matrix.nnz < 2 * self.size
        if width <= NARROW_BAND and not (is_nearly_diagonal and self.size > 1000):
            return None, width
        pattern = abs(self.penalty.matrix) + self.gram
        order = sparse.csgraph.reverse_cuthill_mckee(pattern, symmetric_mode=True).astype(np.int64)
        place = inverse_permutation(order)
        narrowed = max(
            int(np.abs(place[rows] - place[columns]).max(initial=0)) for rows, columns, _ in parts
        )
        return (order, narrowed) if narrowed < NARROWER * width else (None, width)

    # Coarser grids

    @cached_property
    def coarser(self) -> "tuple[sparse.csr_array, Pencil] | None":
        """The interpolation P from the next coarser grid, and the pencil there, with P'HP."""
        if self.penalty.coarser is None:
            return None
        interpolation, penalty = self.penalty.coarser
        return interpolation, Pencil(interpolation.T.tocsr() @ (self.gram @ interpolation), penalty)

    def coarsened_for(self, lam: float) -> "tuple[sparse.csr_array, Pencil] | None":
        """Return `coarser` if this lam is too large to solve accurately here, and otherwise None.

        That happens only on very long axes. The fit then bends only over hundreds of knots, so
        half of them carry it just as well.
        """
        data, stiffness = self.diagonals
        if self.penalty.is_long and lam * stiffness.sum() > MOST_PENALTY_TO_DATA * data.sum():
            return self.coarser
        return None
