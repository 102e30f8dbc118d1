"""What `tikhonov` returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from mobydic.arguments import FloatArray
from mobydic.errors import InputError
from mobydic.progress import working
from mobydic.regularisation.inverse.hybrid import EstimatedSpectrum
from mobydic.regularisation.inverse.matrices import as_sparse, checked_matrix
from mobydic.regularisation.inverse.methods import SQUARED_ROUNDING, MethodOutcome
from mobydic.regularisation.inverse.reductions import Decomposed, Decomposition, Factored
from mobydic.regularisation.inverse.system import System, Weighting
from mobydic.selection.search import Curve
from mobydic.solvers.traces import Leverages

LEAST_SPARE = 1e-9  # rows, in m - dof: with fewer the fit interpolates


@dataclass(frozen=True, eq=False, repr=False)
class LinearModel:
    """A x + intercept. With several right-hand sides, each has a column of x."""

    x: FloatArray
    intercept: Any

    def predict(self, A: Any) -> FloatArray:
        """Return A x + intercept.

        Args:
            A: Rows with a column for each entry of x, or one such row.
        """
        one_row = np.ndim(A) == 1 and len(self.x) > 1
        matrix = checked_matrix(np.atleast_2d(A) if one_row or np.isscalar(A) else A, "A")
        if matrix.shape[1] != len(self.x):
            raise InputError(f"A has {matrix.shape[1]} columns but x has {len(self.x)} entries")
        values = matrix @ self.x + self.intercept
        return np.asarray(values[0] if one_row else values)


@dataclass(frozen=True, eq=False, repr=False)
class TikhonovSolution(LinearModel):
    """What `tikhonov` returns: the solution `x`, its `intercept`, and figures of the fit.

    A figure is a number if b was a vector, and otherwise has an entry for each right-hand side.

    Example:
        >>> import numpy as np
        >>> import mobydic
        >>> found = mobydic.tikhonov(np.eye(2), [2.0, 4.0], lam=1.0)
        >>> found.x
        array([1., 2.])
        >>> round(found.dof, 6), round(found.rss, 6), round(found.roughness, 6)
        (1.0, 5.0, 5.0)
        >>> found.predict([[1.0, 1.0]])
        array([3.])
        >>> found.leverages()
        array([0.5, 0.5])
    """

    _system: System
    _weighting: Weighting
    _outcome: MethodOutcome
    _level: FloatArray | None
    _stated_noise: Any
    _test: Any

    @property
    def lam(self) -> Any:
        """As given, or as chosen."""
        return self._figure(self._lams)

    @cached_property
    @working("Counting degrees of freedom")
    def dof(self) -> Any:
        """The trace of the hat matrix, the intercept included."""
        reduction = self._outcome.reduction
        if not (self.dof_is_estimated or isinstance(reduction, Factored)):
            return self._figure(self._filter_factors().sum(axis=0))
        tracer = reduction if isinstance(reduction, Factored) else EstimatedSpectrum(self._system)
        return self._figure([tracer.dof(lam) for lam in self._lams])

    @property
    def dof_is_estimated(self) -> bool:
        """Whether `dof` comes from seeded random probes, as it does with hybrid LSQR."""
        return self.method == "hybrid"

    @property
    def rss(self) -> Any:
        """|A x - b|_W^2."""
        return self._figure(self._squares.sum(axis=0))

    @property
    def roughness(self) -> Any:
        """|L (x - x0)|^2."""
        L, steps = self._system.regulariser.matrix, self._outcome.steps
        squares = np.square(L @ steps).sum(axis=0)
        # Report rounding as 0, since a huge lam would magnify it in the objective.
        rounding = SQUARED_ROUNDING * np.square(abs(L) @ abs(steps)).sum(axis=0)
        return self._figure(np.where(squares > rounding, squares, 0.0))

    @property
    def objective(self) -> Any:
        """The minimum: rss + lam roughness. Over the noise variance, it is chi-squared."""
        return self.rss + self.lam * self.roughness

    @property
    def gcv(self) -> Any:
        """m RSS / (m - dof)^2."""
        return len(self._squares) * self.rss / self._spare**2

    @property
    def loo(self) -> Any:
        """The mean of the weighted, squared leave-one-out residuals."""
        spare = np.maximum(1 - self._whitened_leverages(), 1e-150)
        return self._figure(np.mean(self._squares / spare**2, axis=0))

    @property
    def test_rmse(self) -> Any:
        """The error on the test rows, or None without them."""
        if self._test is None:
            return None
        errors = self._test[0] @ self._outcome.steps - self._test[1]
        return self._figure(np.sqrt(np.square(errors).mean(axis=0)))

    @property
    def noise(self) -> Any:
        """As given or as the repeats show it, or else estimated from the residuals."""
        if self._stated_noise is not None:
            return self._stated_noise
        return self._figure(np.sqrt(self._variance))

    @property
    def method(self) -> str:
        """The method that ran: "svd", "cholesky" or "hybrid"."""
        return self._outcome.method

    @property
    def subspace(self) -> int | None:
        """The number of directions that hybrid LSQR needed."""
        return self._outcome.subspace

    @property
    def curve(self) -> Curve | None:
        """The trials of a rule that minimises a score."""
        return self._outcome.selection.curve

    @property
    def evaluations(self) -> int:
        """The number of lams that the rule tried, those that bracket a root included."""
        return self._outcome.selection.evaluations

    def leverages(self) -> FloatArray:
        """Return the hat matrix's diagonal, shaped like b."""
        weighting = self._weighting
        values = np.zeros((len(weighting.weights), len(self._lams)))
        if (root := weighting.root) is None:
            values[weighting.used] = self._whitened_leverages()
        else:
            modes = self._decomposition.modes
            products = (root @ modes) * linalg.solve_triangular(root, modes, trans="T", lower=True)
            values = products @ self._filter_factors()
        return values if self.x.ndim == 2 else values[:, 0]

    @working("Finding the covariance")
    def covariance(self, *, bayesian: bool = False) -> FloatArray:
        """Return x's covariance, s^2 H^-1 A'WA H^-1, where H = A'WA + lam L'L and s is `noise`.

        Several right-hand sides give a stack of matrices.

        Args:
            bayesian: Return s^2 H^-1 instead, which also covers the bias of the penalty.
        """
        own = slice(len(self.x))
        stack = [
            variance * self._decomposition.covariance(lam, bayesian)[own, own]
            for lam, variance in zip(self._lams, self._variance, strict=True)
        ]
        return np.array(stack) if self.x.ndim == 2 else stack[0]

    def __repr__(self) -> str:
        return f"<TikhonovSolution of {len(self.x)} unknowns by {self.method}: lam {self.lam}>"

    @property
    def _lams(self) -> FloatArray:
        return self._outcome.selection.lam

    @cached_property
    def _fitted(self) -> FloatArray:
        return np.asarray(self._system.matrix @ self._outcome.steps)

    @property
    def _squares(self) -> FloatArray:
        return np.square(self._system.targets - self._fitted)

    @property
    def _spare(self) -> Any:
        """m - dof, or NaN if the fit interpolates."""
        spare = len(self._squares) - np.asarray(self.dof)
        return np.where(spare > LEAST_SPARE, spare, np.nan)[()]

    @property
    def _variance(self) -> FloatArray:
        return np.ravel(self.rss / self._spare) if self._level is None else self._level**2

    @cached_property
    @working("Decomposing")
    def _decomposition(self) -> Decomposition:
        if isinstance(reduction := self._outcome.reduction, Decomposed):
            return reduction.decomposition
        return Decomposition(self._system.matrix, self._system.regulariser)

    def _filter_factors(self) -> FloatArray:
        return np.column_stack([self._decomposition.filter_factors(lam) for lam in self._lams])

    @working("Finding leverages")
    def _whitened_leverages(self) -> FloatArray:
        """Return the leverages of the rows of M, of shape (m, outputs)."""
        if isinstance(reduction := self._outcome.reduction, Factored):
            pencil, rows = reduction.problem.pencil, as_sparse(self._system.matrix, "A")
            return np.column_stack([Leverages(pencil, lam)(rows) for lam in self._lams])
        return np.asarray(np.square(self._decomposition.modes) @ self._filter_factors())

    def _figure(self, values: Any) -> Any:
        """Return a value for each output as an array, or as a number if b was a vector."""
        return np.array(values) if self.x.ndim == 2 else float(values[0])
