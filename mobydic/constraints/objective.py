"""The objective of a constrained fit, scaled so that a quadratic program can resolve any lam.

A step d from the unconstrained minimum raises the objective by d' (H + lam Q) d, where H is the
Gram matrix of the data and Q the matrix of the penalty, both n x n. For most lam, that matrix is
the program's Hessian, divided by the mean of H's diagonal. Three cases need more care.

A tiny lam is lost in the rounding of H, and leaves weights without data undetermined. It is raised
to `TINY_LAM`, so that the least roughness decides them.

A stiff lam rounds H away instead, although H alone decides the part of d in Q's null space N. So
the program is written in other unknowns x, with d = N x[anchors] + s x[others]. The anchors are as
many weights as N has columns. Q is exactly 0 on their unknowns, and the factor s <= 1 brings
lam Q down to the size of H on the others.

Directions that neither H nor Q sees would make the Hessian singular, so they get a tie break.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from mobydic.arguments import FloatArray
from mobydic.solvers import Pencil, solve
from mobydic.solvers.pencil import TINY_LAM
from mobydic.solvers.two_grid import TwoGridPlan, two_grid_plan

STIFF_LAM = 1e7
"""Times `Pencil.balance`. Above it, H + lam Q holds too few digits of H."""
MOST_CUTOFFS = 1e7
"""Times `cutoff_lam`. A larger lam would move the fit by less than one part in this many."""
FIRM_TIE_BREAK, FAINT_TIE_BREAK = 1.0, 1e-9
"""Its weight in the scaled Hessian: firm where it cannot bias the function, and otherwise faint."""
CANCELLED = 1e-14
"""An entry below this, in a row whose entries were at most 1, is what rounding leaves of a 0."""
DENSE_ROW_ENTRIES = 200
"""A row with more entries would fill in a matrix that its outer product is added to."""
PENALTY_ALONE = 1e12
"""Times `Pencil.balance`: a lam at which solving applies the inverse of Q, up to a factor."""


@dataclass(frozen=True, eq=False)
class Objective:
    """The Hessian `data + penalty` in the unknowns x, and the way between x and the step d."""

    pencil: Pencil
    lam: float
    leaves_null_space: bool = False
    """Whether lam is stiff, and yet no function in Q's null space meets the constraints. The
    penalty then dominates the objective, so all is scaled to it and s is 1."""
    ties_are_harmless: bool = False
    """Whether the unidentified directions change neither the function nor any constraint."""

    @cached_property
    def data(self) -> sparse.csr_array:
        """The part of the Hessian that comes from H, of shape (n, n)."""
        return self._transformed(self.pencil.gram) / self.scale

    @cached_property
    def penalty(self) -> sparse.csr_array:
        """The rest of the Hessian: the part from lam Q, and the tie break."""
        matrix = self.pencil.penalty.matrix
        if self._transform is not None:  # Q N is 0, and computing it would only add rounding
            matrix = self._off_anchors @ matrix @ self._off_anchors
        penalty = self._resolvable_lam / self.scale * matrix
        if self.pencil.unidentified.size:
            return penalty + self._transformed(self._tie_break())
        return penalty

    @cached_property
    def scale(self) -> float:
        """What the objective is divided by, so that the Hessian is of order 1."""
        data_on_one_weight = float(self.pencil.diagonals[0].sum() / self.pencil.support)
        if self.leaves_null_space:
            return data_on_one_weight * max(1.0, self._resolvable_lam / self._cutoff)
        return data_on_one_weight

    def plan_for(self, rows: sparse.csr_array) -> TwoGridPlan | None:
        """Return how to iterate on x under these rows on [d; auxiliaries], or None to factor."""
        pencil, longest = self.pencil, np.diff(rows.indptr).max(initial=0)
        if rows.shape[1] > pencil.size or longest > DENSE_ROW_ENTRIES:
            return None
        plan = two_grid_plan(pencil, self.lam)
        if plan is None or self._transform is None:
            return plan
        at_anchors = sparse.eye_array(pencil.size, format="csr")[pencil.anchors]
        smooth = sparse.hstack([at_anchors.T, self._off_anchors @ plan.interpolation], format="csr")
        return plan._replace(interpolation=smooth)

    def gradient(self, offset: FloatArray) -> FloatArray:
        """Return the program's linear term, given the unconstrained weights less the prior.

        It is 0, since those weights are a minimum, unless lam was raised. They are then not quite
        the minimum of the new objective, and its gradient is (raised lam - lam) Q offset.
        """
        increase = max(self._resolvable_lam - self.lam, 0.0)
        return np.asarray(increase / self.scale * (self.pencil.penalty.matrix @ offset))

    def on_unknowns(self, rows: sparse.csr_array) -> sparse.csr_array:
        """Rewrite rows on [d; auxiliaries] as rows on [x; auxiliaries]."""
        if self._transform is None:
            return rows
        auxiliaries = sparse.eye_array(rows.shape[1] - self.pencil.size)
        rewritten = rows @ sparse.block_diag([self._transform, auxiliaries], format="csr")
        rewritten.data[np.abs(rewritten.data) < CANCELLED] = 0.0  # such as a plane's curvature
        rewritten.eliminate_zeros()
        return rewritten

    def step(self, x: FloatArray) -> FloatArray:
        """Return [d; auxiliaries], given [x; auxiliaries]."""
        if self._transform is None:
            return x
        size = self.pencil.size
        return np.append(self._transform @ x[:size], x[size:])

    @cached_property
    def _cutoff(self) -> float:
        return cutoff_lam(self.pencil)

    @cached_property
    def _resolvable_lam(self) -> float:
        """The lam that the program uses. Its fit is very nearly that of `lam`."""
        if self.leaves_null_space:
            return min(self.lam, MOST_CUTOFFS * self._cutoff)
        return max(self.lam, TINY_LAM * self.pencil.balance)

    @cached_property
    def _transform(self) -> sparse.csr_array | None:
        """The matrix T with d = T x. It is None unless lam is stiff, for then d = x."""
        pencil = self.pencil
        if not is_stiff(pencil, self.lam):
            return None
        at_anchors = sparse.eye_array(pencil.size, format="csr")[pencil.anchors]
        return sparse.csr_array(pencil.penalty.null_space) @ at_anchors + self._off_anchors

    @cached_property
    def _off_anchors(self) -> sparse.csr_array:
        """The diagonal part of T: 0 at the anchors, and elsewhere s = sqrt(cutoff / lam) <= 1."""
        factor = 1.0 if self.leaves_null_space else min(1.0, np.sqrt(self._cutoff / self.lam))
        diagonal = np.full(self.pencil.size, factor)
        diagonal[self.pencil.anchors] = 0.0
        return sparse.diags_array(diagonal, format="csr")

    def _transformed(self, matrix: sparse.csr_array) -> sparse.csr_array:
        """Return T' matrix T: a quadratic form in d, as one in x."""
        if self._transform is None:
            return matrix
        return sparse.csr_array(self._transform.T @ (matrix @ self._transform))

    def _tie_break(self) -> sparse.csr_array:
        """Return a quadratic form in d that is positive on the unidentified directions.

        The penalty's own tie break would be a dense matrix. So it is applied to the member of the
        null space that equals d at the anchors, which takes only the anchors' rows and columns.
        """
        pencil, anchors = self.pencil, self.pencil.anchors
        null_space, rule = pencil.penalty.null_space, pencil.penalty.tie_break
        undecided = linalg.orth(rule @ pencil.unidentified)
        # From d[anchors] to the amount of each unidentified direction, as the rule measures it.
        amounts = undecided.T @ rule @ null_space @ linalg.inv(null_space[anchors])
        weight = FIRM_TIE_BREAK if self.ties_are_harmless else FAINT_TIE_BREAK
        rows, columns = np.meshgrid(anchors, anchors)
        entries = weight * (amounts.T @ amounts).ravel(), (rows.ravel(), columns.ravel())
        return sparse.csr_array(entries, pencil.gram.shape)


def is_stiff(pencil: Pencil, lam: float) -> bool:
    """Tell whether lam is so large that Q's null space needs unknowns of its own."""
    return lam > STIFF_LAM * pencil.balance


def cutoff_lam(pencil: Pencil) -> float:
    """Estimate the lam that halves the smoothest mode outside Q's null space.

    With the data spread evenly, H = h I, a fit shrinks an eigenvector of Q with the eigenvalue q
    by h / (h + lam q). So this is h / q for the least q above 0, and past it hardly anything but
    the null space is left. One step of inverse iteration and a Rayleigh quotient estimate that q.
    """
    if pencil.penalty.null_space.shape[1] == pencil.size:
        return pencil.balance
    density = pencil.diagonals[0].mean()
    even = Pencil(density * sparse.eye_array(pencil.size, format="csr"), pencil.penalty)
    start = even.deflate_rhs(np.random.default_rng(0).normal(size=(pencil.size, 2)))
    modes = even.deflate_weights(solve(even, PENALTY_ALONE * even.balance, start).weights)
    roughness = np.sum(modes * (pencil.penalty.matrix @ modes))
    return max(float(density * np.sum(modes**2) / roughness), pencil.balance)


def padded(matrix: sparse.csr_array, size: int) -> sparse.csr_array:
    """Grow a Hessian to (size, size) with zeros, for auxiliaries that cost nothing."""
    if size == matrix.shape[0]:
        return matrix
    starts = np.pad(matrix.indptr, (0, size - matrix.shape[0]), mode="edge")
    return sparse.csr_array((matrix.data, matrix.indices, starts), (size, size))
