"""A penalised least-squares problem."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.regularisation.normal_equations import NormalEquations
from mobydic.solvers import Pencil, Solution, solve
from mobydic.solvers.automatic import RIGID


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise |G w - y|_W^2 + lam (w - prior)' Q (w - prior), for each output."""

    equations: NormalEquations
    pencil: Pencil
    prior: FloatArray
    probes: FloatArray | None = None
    """Columns G' W^1/2 z for random signs z, where the hat matrix's trace must be estimated."""

    @cached_property
    def rhs(self) -> FloatArray:
        """The right-hand side of the system for w - prior."""
        return self.equations.moment_about(self.prior)

    @property
    def rigid(self) -> FloatArray:
        """For each output, a lam that leaves the free part alone."""
        return np.full(self.prior.shape[1], 10 * RIGID * self.pencil.balance)

    @property
    def free_fit(self) -> FloatArray:
        """The weights at such a lam, with the open directions left as the prior has them."""
        return np.asarray(self.prior + self.pencil.free @ (self.pencil.free.T @ self.rhs))

    @property
    def least_dof(self) -> float:
        """The dof at such a lam, as trials report it: probes only estimate the free part's."""
        if self.probes is None:
            return float(self.pencil.free.shape[1])
        return float(np.sum((self.pencil.free.T @ self.probes) ** 2) / self.probes.shape[1])

    def solve(self, lams: FloatArray) -> Solution:
        """Return the weights, given each output's lam. Outputs with equal lams share the work."""
        weights, solver = self.prior.copy(), ""
        for lam in np.unique(lams):
            steps, solver, _ = solve(self.pencil, float(lam), self.rhs[:, lams == lam])
            weights[:, lams == lam] += steps
        return Solution(weights, solver)

    def roughness(self, weights: FloatArray) -> FloatArray:
        """Return each output's penalty, without lam."""
        step = weights - self.prior
        step = step - self.pencil.free @ (self.pencil.gram_free.T @ step)  # Q would only round it
        return np.maximum(np.einsum("ij,ij->j", step, self.pencil.penalty.matrix @ step), 0.0)
