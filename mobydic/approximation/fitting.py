"""Fit one grid to samples of the function, and check the result at fresh points."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mobydic.approximation.checking import Check, check
from mobydic.approximation.minimax import minimax_weights
from mobydic.approximation.result import Approximation, as_minimax
from mobydic.approximation.sampling import Sampled
from mobydic.approximation.target import Target
from mobydic.arguments import FloatArray
from mobydic.regression.constraints import Constraint
from mobydic.regression.fit import fit
from mobydic.regression.results.result import Fit
from mobydic.simplicial import Grid, PWASFunction
from mobydic.solvers.qp import Backend


@dataclass(frozen=True, eq=False)
class Fitter:
    """Everything about an approximation but its grid. The constraints are resolved."""

    target: Target
    minimax: bool
    constraints: Sequence[Constraint]
    backend: Backend | None

    def fit(self, grid: Grid, sampled: Sampled) -> Fit:
        """Fit the samples. The least slopes decide the weights that they leave open."""
        points, values, volumes = sampled
        found = fit(
            points,
            values if self.target.shape else values[:, 0],
            grid=grid,
            order=1,
            lam=0,
            weights=volumes,
            constraints=self.constraints,
            solver=self.backend,
        )
        if not self.minimax:
            return found
        weights = minimax_weights(found.function, sampled, self.constraints, self.backend)
        residuals = values - PWASFunction(found.function.basis, weights)(points)
        return as_minimax(found, weights, volumes @ residuals**2)

    def approximation(self, grid: Grid, sampled: Sampled) -> Approximation:
        """Fit the samples, and measure the errors at fresh points."""
        found = self.fit(grid, sampled)
        return Approximation.of(found, self.check(found.function))

    def check(self, function: PWASFunction, seed: int = 0) -> Check:
        """Search for the function's largest errors."""

        def errors(points: FloatArray) -> FloatArray:
            return np.abs(self.target(points) - function(points).reshape(len(points), -1))

        return check(errors, function.basis.terms[0].grid, seed)
