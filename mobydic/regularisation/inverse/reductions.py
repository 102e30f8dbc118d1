"""Direct ways to prepare a problem for many lams: an SVD, or sparse normal equations."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg, sparse

from mobydic.arguments import FloatArray
from mobydic.regularisation.inverse.matrices import Matrix, as_dense, require_room
from mobydic.regularisation.inverse.roughness import EPSILON, Roughness
from mobydic.regularisation.inverse.system import System
from mobydic.regularisation.normal_equations import NormalEquations
from mobydic.regularisation.paths import DiagonalPath, FactoredPath, Path, dof_at
from mobydic.regularisation.problem import Problem
from mobydic.solvers import Pencil

UNSEEN = 1e-12  # of the matrix's size: the data say nothing of a free direction that moves less


class Reduction(Protocol):
    """A system as a path, whose weights stand for d."""

    @property
    def path(self) -> Path:
        """The problem for any lam."""

    def lift(self, weights: FloatArray) -> FloatArray:
        """Return the d that the path's weights stand for."""


class FreePart(NamedTuple):
    """The unpenalised directions that the data see, with M @ shapes = modes, orthonormal."""

    shapes: FloatArray
    modes: FloatArray

    @classmethod
    def of(cls, matrix: Matrix, free: FloatArray) -> "FreePart":
        """Sort out the orthonormal columns of `free`."""
        if not free.size:
            return cls(free, np.empty((matrix.shape[0], 0)))
        probe = np.random.default_rng(0).normal(size=len(free))
        size = np.linalg.norm(matrix @ probe) / np.linalg.norm(probe)
        left, values, right = linalg.svd(matrix @ free, matrix.shape[0] < free.shape[1])
        seen = np.count_nonzero(values > UNSEEN * max(size, values[0]))
        return cls(free @ right[:seen].T / values[:seen], left[:, :seen])

    def without(self, columns: FloatArray) -> FloatArray:
        """Return what the free part leaves of the columns."""
        return columns - self.modes @ (self.modes.T @ columns) if self.modes.size else columns


class Decomposition:
    """The SVD of the standard form: M @ shapes = modes, and the penalty is diagonal on those."""

    def __init__(self, matrix: Matrix, roughness: Roughness) -> None:
        self._matrix = matrix = as_dense(matrix)
        self._inverse, null = roughness.standard_form
        self._free = free = FreePart.of(matrix, null)
        standard = matrix @ self._inverse
        left, values, right = linalg.svd(free.without(standard), full_matrices=False)
        rank = np.count_nonzero(values > 8 * EPSILON * np.linalg.norm(standard))
        rank = min(rank, len(matrix) - free.modes.shape[1])
        self._right, self.knees = right[:rank].T, values[:rank] ** 2
        self.modes: FloatArray = np.hstack([free.modes, free.without(left[:, :rank])])
        penalised = self._relaxed(self._inverse @ (self._right / values[:rank]))
        self.shapes: FloatArray = np.hstack([free.shapes, penalised])

    def kept(self, lam: float) -> FloatArray:
        """Return the share of each mode that the fit keeps."""
        return np.append(np.ones(self._free.modes.shape[1]), self.knees / (self.knees + lam))

    def covariance(self, lam: float, bayesian: bool) -> FloatArray:
        """Return H^-1 M'M H^-1 or, if `bayesian`, H^-1, with H = M'M + lam L'L."""
        size, (penalised, rank) = len(self.shapes), self._right.shape
        require_room(size, size, "The covariance")
        spread = self.shapes * self.kept(lam) ** (0.5 if bayesian else 1.0)
        if bayesian and rank < penalised:  # where the data see nothing, the prior's variance stays
            blind = self._relaxed(self._inverse @ linalg.null_space(self._right.T))
            spread = np.hstack([spread, blind / np.sqrt(max(lam, 1e-300))])
        return np.asarray(spread @ spread.T)

    def _relaxed(self, columns: FloatArray) -> FloatArray:
        """Add to each column the free part that best cancels its effect on the data."""
        free = self._free
        return np.asarray(columns - free.shapes @ (free.modes.T @ self._matrix @ columns))


class Decomposed:
    """Some targets along the modes of a decomposition."""

    def __init__(self, decomposition: Decomposition, targets: FloatArray) -> None:
        self.decomposition, modes = decomposition, decomposition.modes
        parts = modes.T @ targets
        floor = np.square(targets - modes @ parts).sum(axis=0)
        self.path = DiagonalPath(decomposition.knees, parts, floor, len(targets))

    @classmethod
    def of(cls, system: System) -> "Decomposed":
        """Decompose the system."""
        return cls(Decomposition(system.matrix, system.roughness), system.targets)

    def lift(self, weights: FloatArray) -> FloatArray:
        return np.asarray(self.decomposition.shapes @ weights)


class Factored:
    """The normal equations of a sparse system, which are factored for each lam."""

    def __init__(self, system: System) -> None:
        self._system = system
        gram = sparse.csr_array(system.matrix.T @ system.matrix)
        self._pencil = Pencil(gram, system.roughness.penalty)
        self.problem = self._about(np.zeros((gram.shape[0], system.targets.shape[1])))

    @cached_property
    def path(self) -> Path:
        """Its sums are about a close fit, so that a small RSS keeps its digits."""
        close = self.problem.solve(np.full_like(self.problem.rigid, 1e-4 * self._pencil.balance))
        return FactoredPath(replace(self.problem, equations=self._about(close.weights).equations))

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


def solution_at(reduction: Reduction, lams: FloatArray) -> FloatArray:
    """Return d, given each output's lam."""
    if isinstance(reduction, Factored):
        return reduction.problem.solve(lams).weights
    trials = {lam: reduction.path.at(lam) for lam in set(lams)}
    columns = [trial.weights[:, k] for k, lam in enumerate(lams) if (trial := trials[lam])]
    return reduction.lift(np.column_stack(columns))
