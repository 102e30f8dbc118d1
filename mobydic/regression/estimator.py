"""What `fit` does with rows once it has a structure, under the squared loss."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.constraints import Constraint
from mobydic.constraints.solving import ConstrainedProblem, constrained_problems
from mobydic.data.assembly import assemble
from mobydic.data.rows import Data, Rows, rereadable
from mobydic.penalties.elastic_net import ElasticNet
from mobydic.regression.lambda_selection import SelectionOptions, fold_problems, with_probes
from mobydic.regression.regress import Regression, constrain, regress
from mobydic.selection.search import Curve
from mobydic.simplicial import Basis, PWASFunction
from mobydic.solvers import Penalty, Problem
from mobydic.solvers.qp import Backend
from mobydic.structure.structure import Structure


@dataclass(frozen=True, eq=False)
class Estimator:
    """The checked options. `lam` weighs against the mean squared residual, or names a rule."""

    structure: Structure
    lam: FloatArray | str
    selection: SelectionOptions
    test: Rows | None = None
    constraints: Sequence[Constraint] = ()
    backend: Backend | None = None
    lowering: str | None = None
    """The rule that may lower lam where constraints force a bend."""
    sparsity: ElasticNet | None = None
    """With this, there must be one output."""

    def fit(self, samples: Data) -> Regression:
        """Fit the rows."""
        basis, problem, lam = self.structure.basis, self.pose(samples), self.lam
        if not isinstance(lam, str):
            problem = with_probes(problem, basis, samples, trials=1)
            lam = lam * problem.equations.total_weight
        if self.sparsity is not None:
            return self._sparse_fit(self.sparsity, problem, samples, lam)
        found = regress(problem, basis, samples, lam, self.test, selection=self.selection)
        return constrain(
            found, basis, samples, self.constraints, self.backend, self.lowering, self.test
        )

    def refit(self, samples: Data, lam: FloatArray) -> Regression:
        """Fit the rows at a lam that weighs against their RSS."""
        problem = self.pose(samples)
        if self.sparsity is not None:
            return self._sparse_fit(self.sparsity, problem, samples, lam)
        basis = self.structure.basis
        return regress(problem, basis, samples, lam, None, self.constraints, self.backend)

    def pose(self, samples: Data) -> Problem:
        """Sum the rows."""
        return assemble(self.structure.basis, samples, self.penalty, towards="mean")

    def for_output(self, k: int, samples: Data) -> Self:
        """Return the estimator of one output alone, given its own rows."""
        noise = self.selection.noise
        noise = noise._replace(level=None if noise.level is None else noise.level[[k]])
        return replace(
            self,
            lam=self.lam if isinstance(self.lam, str) else self.lam[[k]],
            selection=replace(self.selection, noise=noise),
            test=self.test and self.test.output(k),
            constraints=[
                each if not each.output else replace(each, output=0)
                for each in self.constraints_on(k)
            ],
            sparsity=self.sparsity
            and replace(self.sparsity, spread=_spread(self.structure.basis, samples)),
        )

    def constraints_on(self, k: int) -> list[Constraint]:
        """Return the constraints that apply to one output."""
        return [each for each in self.constraints if each.output in (None, k)]

    @property
    def searches(self) -> bool:
        """Whether a rule chooses lam."""
        return isinstance(self.lam, str)

    @cached_property
    def penalty(self) -> Penalty:
        """The structure's roughness."""
        return self.structure.penalty()

    def _sparse_fit(
        self, sparsity: ElasticNet, problem: Problem, samples: Data, lam: FloatArray | str
    ) -> Regression:
        basis, curve = self.structure.basis, None
        constrained = next(constrained_problems(problem, basis, self.constraints, self.backend))
        if isinstance(lam, str):
            curve = self._cross_validate(sparsity, constrained, samples, lam)
            lam = curve.lam[curve.best]
        found = sparsity.solve(constrained, float(lam[0]))
        weights = found.weights[:, None]
        rss = samples.residual_squares(PWASFunction(basis, weights))
        solver = found.solver or "free part"
        variance = self.selection.noise.variance
        return Regression(
            problem, weights, lam, rss, solver, curve, (found,), variance, is_sparse=True
        )

    def _cross_validate(
        self, sparsity: ElasticNet, constrained: ConstrainedProblem, samples: Data, rule: str
    ) -> Curve:
        basis, problem = self.structure.basis, constrained.problem
        if rule == "test" and self.test is not None:
            folds = [(problem, self.test.normal_equations(basis, clamp=True))]
        else:
            folds = fold_problems(
                problem, basis, rereadable(samples, "folds"), self.selection.splits
            )
        lams, scores = sparsity.cross_validate(constrained, folds)
        return Curve(lams, scores[:, None], np.full_like(lams, np.nan), rule)


def _spread(basis: Basis, samples: Data) -> float:
    """Return the standard deviation of the one output."""
    return float(samples.normal_equations(basis).spread(basis.constant())[0]) or 1.0
