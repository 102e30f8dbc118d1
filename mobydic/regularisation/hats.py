"""What some rules need to know of the hat matrix at one lam, beyond its trace."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.errors import ConvergenceError
from mobydic.regularisation.leverages import Leverages
from mobydic.regularisation.problem import Problem
from mobydic.solvers import solve
from mobydic.solvers.direct import Factorisation, cheapest, factorise


class Hat(Protocol):
    """Each figure is computed only when it is asked for. M stands for H + lam Q."""

    def complexity(self) -> float:
        """Return log det M - rank(Q) log lam, less a constant."""

    def forms(self, rows: Any) -> FloatArray:
        """Return g' M^-1 g for each of some training rows g."""

    def rss_slope(self) -> FloatArray:
        """Return the derivative of each output's RSS with respect to log lam."""


class Spectrum(NamedTuple):
    """The lam that halves each penalised mode, and how many modes each entry stands for."""

    knees: FloatArray
    counts: FloatArray | float = 1.0

    def dof(self, lam: float) -> float:
        """Return the degrees of freedom that these modes keep."""
        return float(np.sum(self.counts * self.knees / (self.knees + lam)))

    def complexity(self, lam: float) -> float:
        """Return the `Hat.complexity` of these modes."""
        return float(np.sum(self.counts * np.log1p(self.knees / lam)))


class FilteredHat(NamedTuple):
    """The fit keeps a share of the data's part along each of some orthonormal modes."""

    kept: FloatArray
    lost: FloatArray  # 1 - kept, free of cancellation
    targets: FloatArray
    along_modes: Callable[[Any], FloatArray]
    complexity_at: Callable[[], float]

    def complexity(self) -> float:
        return self.complexity_at()

    def forms(self, rows: Any) -> FloatArray:
        return np.asarray(np.square(self.along_modes(rows)) @ self.kept)

    def rss_slope(self) -> FloatArray:
        return np.asarray(2 * (self.kept * self.lost**2) @ self.targets**2)


class FactoredHat(NamedTuple):
    """The figures from a factorisation, which is made on request if the trial had none."""

    problem: Problem
    lam: float
    steps: FloatArray
    factors: Factorisation | None = None

    def complexity(self) -> float:
        pencil = self.problem.pencil
        try:
            factors = self.factors or factorise(pencil, self.lam, cheapest(pencil))
        except ConvergenceError:
            return np.inf
        rank = pencil.size - pencil.penalty.free.shape[1]
        return float(factors.log_determinant - rank * np.log(factors.lam))

    def forms(self, rows: Any) -> FloatArray:
        if self.factors is None:
            return Leverages(self.problem.pencil, self.lam)(rows)
        return self.factors.quadratic_forms(rows)

    def rss_slope(self) -> FloatArray:
        pencil = self.problem.pencil
        bent = self.steps - pencil.free @ (pencil.gram_free.T @ self.steps)
        pull = self.lam * (pencil.penalty.matrix @ bent)
        if self.factors is None:
            response = solve(pencil, self.lam, pull, tolerance=1e-6).weights
        else:
            response = self.factors.solve(pull)
        return np.asarray(2 * np.einsum("ij,ij->j", pull, response))
