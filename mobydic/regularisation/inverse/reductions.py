"""The direct methods for |M d - t|^2 + lam |L d|^2: an SVD, or the normal equations.

M has m rows and n columns. A reduction does the work that all values of lam share.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from mobydic.arguments import FloatArray
from mobydic.regularisation.inverse.matrices import Matrix, as_dense, require_room, svd
from mobydic.regularisation.inverse.regulariser import EPSILON, Regulariser
from mobydic.regularisation.inverse.system import System
from mobydic.selection.paths import DiagonalPath, FactoredPath, LambdaPath
from mobydic.solvers import NormalEquations, Pencil, Problem
from mobydic.solvers.pencil import split_null_space
from mobydic.solvers.traces import dof_at

LEAST_GAIN = 1e-12  # of M's norm: a direction of L's null space with less is unidentified
CLOSE_FIT_LAM = 1e-4  # of the balance: it leaves a small RSS, and is still safe to solve at
WORST_CONDITION = 1e8  # up to which one refinement wins back the digits that forming M'M loses
MOST_LAMS = 8  # each needs a dense factorisation, where one SVD serves them all


class Reduction(Protocol):
    """A system as a path, in unknowns of its own."""

    @property
    def path(self) -> LambdaPath:
        """The problem for any lam."""

    def lift(self, weights: FloatArray) -> FloatArray:
        """Return the d, of shape (n, outputs), that the path's weights stand for."""


def solution_at(reduction: Reduction, lams: FloatArray) -> FloatArray:
    """Return d, given each output's lam."""
    if isinstance(reduction, Factored):
        return reduction.problem.solve(lams).weights
    trials = {lam: reduction.path.at(lam) for lam in set(lams)}
    columns = [trial.weights[:, k] for k, lam in enumerate(lams) if (trial := trials[lam])]
    return reduction.lift(np.column_stack(columns))


class Identified(NamedTuple):
    """The k directions of L's null space that the data determine."""

    directions: FloatArray
    """Z, of shape (n, k)."""
    modes: FloatArray
    """M Z, of shape (m, k), with orthonormal columns."""

    @classmethod
    def of(cls, matrix: Matrix, null_space: FloatArray) -> "Identified":
        """Find them, given orthonormal columns that span the null space.

        With M at hand, an SVD resolves twice as many digits as `Pencil` can from M'M.
        """
        if not null_space.size:
            return cls(null_space, np.empty((matrix.shape[0], 0)))
        vector = np.random.default_rng(0).normal(size=len(null_space))
        norm = np.linalg.norm(matrix @ vector) / np.linalg.norm(vector)  # M may be an operator
        left, gains, right = linalg.svd(matrix @ null_space, full_matrices=False)
        least_gain = LEAST_GAIN * max(norm, gains[0])
        directions, _ = split_null_space(null_space, right.T, gains, least_gain)
        return cls(directions, left[:, : directions.shape[1]])

    def deflate(self, columns: FloatArray) -> FloatArray:
        """Return what is left of some columns of m values, once these directions are fitted."""
        return columns - self.modes @ (self.modes.T @ columns) if self.modes.size else columns


class Decomposition:
    """The SVD of the problem in standard form, where the penalty is a plain norm.

    It gives `directions` X and orthonormal `modes` U = M X, such that d = X c has the penalty
    sum(c^2 / squares) over the penalised modes. The modes of the null space come first.
    """

    def __init__(self, matrix: Matrix, regulariser: Regulariser) -> None:
        self._matrix = matrix = as_dense(matrix)
        self._inverse, null_space = regulariser.standard_form
        self._identified = identified = Identified.of(matrix, null_space)
        standard = matrix @ self._inverse
        left, values, right = svd(identified.deflate(standard))
        rank = np.count_nonzero(values > 8 * EPSILON * np.linalg.norm(standard))
        rank = min(rank, len(matrix) - identified.modes.shape[1])
        self._right, self.squares = right[:rank].T, values[:rank] ** 2
        self.modes: FloatArray = np.hstack([identified.modes, identified.deflate(left[:, :rank])])
        penalised = self._deflated(self._inverse @ (self._right / values[:rank]))
        self.directions: FloatArray = np.hstack([identified.directions, penalised])

    def filter_factors(self, lam: float) -> FloatArray:
        """Return the share of each mode that the fit keeps."""
        unpenalised = np.ones(self._identified.modes.shape[1])
        return np.append(unpenalised, self.squares / (self.squares + lam))

    def covariance(self, lam: float, bayesian: bool) -> FloatArray:
        """Return H^-1 M'M H^-1 or, if `bayesian`, H^-1, with H = M'M + lam L'L."""
        size, (penalised, rank) = len(self.directions), self._right.shape
        require_room(size, size, "The covariance")
        root = self.directions * self.filter_factors(lam) ** (0.5 if bayesian else 1.0)
        if bayesian and rank < penalised:  # where the data see nothing, the prior's variance stays
            unseen = self._deflated(self._inverse @ linalg.null_space(self._right.T))
            root = np.hstack([root, unseen / np.sqrt(max(lam, 1e-300))])
        return np.asarray(root @ root.T)

    def _deflated(self, columns: FloatArray) -> FloatArray:
        """Add to each column the member of the null space that best cancels its fitted values."""
        directions, modes = self._identified
        return np.asarray(columns - directions @ (modes.T @ self._matrix @ columns))


class Decomposed:
    """The reduction by an SVD: some targets, in the coordinates of a `Decomposition`."""

    def __init__(self, decomposition: Decomposition, targets: FloatArray) -> None:
        self.decomposition, modes = decomposition, decomposition.modes
        coordinates = modes.T @ targets
        least_rss = np.square(targets - modes @ coordinates).sum(axis=0)
        self.path = DiagonalPath(decomposition.squares, coordinates, least_rss, len(targets))

    @classmethod
    def of(cls, system: System) -> "Decomposed":
        """Decompose the system."""
        return cls(Decomposition(system.matrix, system.regulariser), system.targets)

    def lift(self, weights: FloatArray) -> FloatArray:
        return np.asarray(self.decomposition.directions @ weights)


class Factored:
    """The reduction of a sparse system to its normal equations, which are factored for each lam."""

    def __init__(self, system: System) -> None:
        self._system = system
        gram = sparse.csr_array(system.matrix.T @ system.matrix)
        self._pencil = Pencil(gram, system.regulariser.penalty)
        self.problem = self._about(np.zeros((gram.shape[0], system.targets.shape[1])))

    @cached_property
    def path(self) -> LambdaPath:
        """Its sums are about a close fit, so that a small RSS keeps its digits."""
        lams = np.full(self._system.targets.shape[1], CLOSE_FIT_LAM * self._pencil.balance)
        close = self._about(self.problem.solve(lams).weights)
        return FactoredPath(replace(self.problem, equations=close.equations))

    def lift(self, weights: FloatArray) -> FloatArray:
        return weights

    def dof(self, lam: float) -> float:
        """Return the trace of the hat matrix."""
        return dof_at(self.problem, lam)

    def _about(self, origin: FloatArray) -> Problem:
        matrix, rows = self._system.matrix, len(self._system.targets)
        residuals = self._system.targets - matrix @ origin
        sums = matrix.T @ residuals, np.square(residuals).sum(axis=0)
        equations = NormalEquations(self._pencil.gram, *sums, origin, rows, rows)
        return Problem(equations, self._pencil, 0 * origin)


@np.errstate(all="ignore")  # squares that overflow fail the check of the condition
def by_dense_cholesky(system: System, lams: FloatArray) -> FloatArray | None:
    """Return d at given lams, in a tenth of the time of an SVD, for a tall and dense M.

    It solves (M'M + lam L'L) d = M't, with one step of iterative refinement. The answer is None
    where an SVD would be quicker or more accurate.
    """
    matrix, L = system.matrix, system.regulariser.matrix
    if matrix.shape[0] < matrix.shape[1] or len(np.unique(lams)) > MOST_LAMS:
        return None
    gram, steps = matrix.T @ matrix, np.zeros((matrix.shape[1], len(lams)))
    for lam in np.unique(lams):
        if (root := _well_conditioned_root(gram + lam * system.regulariser.square)) is None:
            return None
        own = lams == lam
        for _ in range(2):
            misfit = system.targets[:, own] - matrix @ steps[:, own]
            residual = matrix.T @ misfit - lam * (L.T @ (L @ steps[:, own]))
            steps[:, own] += lapack.dpotrs(root, residual, lower=True)[0]
    return steps if np.isfinite(steps).all() else None


def _well_conditioned_root(square: FloatArray) -> FloatArray | None:
    """Return the Cholesky factor, if the matrix is well conditioned once its diagonal is 1."""
    scales = np.sqrt(square.diagonal())
    scaled = square / np.outer(scales, scales)
    if not (np.isfinite(scaled).all() and scales.min() > 1e-140):  # or products would underflow
        return None
    root, failed = lapack.dpotrf(scaled, lower=True)
    norm = np.abs(scaled).sum(axis=0).max()
    if failed or lapack.dpocon(root, norm, "L")[0] < 1 / WORST_CONDITION:
        return None
    return np.asarray(root * scales[:, None])
