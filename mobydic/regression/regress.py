"""The one regression behind `fit` and the MATLAB calls: sum the rows, choose lam, solve."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mobydic.arguments import BoolArray, FloatArray
from mobydic.constraints import Constraint
from mobydic.constraints.active_set import DegreesOfFreedom
from mobydic.constraints.solving import (
    ConstrainedSolution,
    constrained_problems,
    solve_lowering_lam,
)
from mobydic.data.rows import Data, Rows
from mobydic.regression.lambda_selection import SelectionOptions, select_lambda
from mobydic.selection.search import Curve
from mobydic.simplicial import Basis, PWASFunction
from mobydic.solvers import Problem
from mobydic.solvers.qp import Backend
from mobydic.solvers.traces import dof_at

# An RSS computed from the sums is good to about 1e-14 of their energy. Below this share of it,
# the rows are read again.
REPORTABLE = 1e-4


@dataclass(frozen=True, eq=False)
class Regression:
    """The outcome, with a column or an entry for each output. `lam` weighs against the RSS."""

    problem: Problem
    weights: FloatArray
    lam: FloatArray
    rss: FloatArray
    solver: str
    curve: Curve | None
    """The search for lam, which knows nothing of the constraints."""
    enforced: tuple[ConstrainedSolution, ...] = ()
    """What the constraints did to each output. Empty without constraints."""
    variance: FloatArray | None = None
    """Of the noise in a row of weight 1, where the RSS is not the best guide to it."""
    inflation: float = 1.0
    """The variance of the estimate, against that of least squares."""
    outliers: BoolArray | None = None
    """Rows x outputs, under a robust loss."""
    is_sparse: bool = False
    """Whether the penalty has an L1 part."""

    @classmethod
    def joined(cls, parts: Sequence[Self], problem: Problem) -> Self:
        """Join the outcomes for single outputs, given the problem of them all."""

        def stacked(name: str) -> Any:
            values = [getattr(part, name) for part in parts]
            return None if values[0] is None else np.concatenate(values, axis=-1)

        enforced = tuple(
            part.enforced[0] if part.enforced else ConstrainedSolution(part.weights[:, 0])
            for part in parts
        )
        return replace(
            parts[0],
            problem=replace(problem, probes=parts[0].problem.probes),
            solver=", ".join(dict.fromkeys(part.solver for part in parts)),
            curve=None,
            enforced=enforced,
            **{name: stacked(name) for name in ("weights", "lam", "rss", "variance", "outliers")},
        )

    @property
    def is_held(self) -> bool:
        """Whether constraints or an L1 penalty hold some output's weights in place."""
        return any(output.active_set for output in self.enforced)

    @property
    def active(self) -> tuple[Constraint, ...]:
        """The constraints that changed the fit of some output."""
        return tuple(
            {id(each): each for output in self.enforced for each in output.active}.values()
        )

    def dofs(self) -> FloatArray:
        """Return each output's degrees of freedom."""
        return np.array([freedom.value for freedom in self.freedom])

    @cached_property
    def freedom(self) -> tuple[DegreesOfFreedom, ...]:
        """Each output's dof. Rows of constraints that are tight count as equalities."""
        curve, is_estimated, known = self.curve, self.problem.probes is not None, {}
        if curve and curve.dof_is_estimated == is_estimated:
            known = dict(zip(curve.lam, curve.dof, strict=True))

        def of(output: int, lam: float) -> DegreesOfFreedom:
            if self.enforced and (active_set := self.enforced[output].active_set):
                return active_set.dof
            if lam not in known:
                known[lam] = dof_at(self.problem, lam)
            return DegreesOfFreedom(float(known[lam]), is_estimated)

        return tuple(of(output, lam) for output, lam in enumerate(self.lam))


def regress(
    problem: Problem,
    basis: Basis,
    samples: Data,
    lam: FloatArray | str,
    test: Rows | None = None,
    constraints: Sequence[Constraint] = (),
    backend: Backend | None = None,
    selection: SelectionOptions | None = None,
) -> Regression:
    """Solve the problem with each output's lam, or with those that a named rule chooses.

    The constraints must be resolved.
    """
    curve, rule, selection = None, None, selection or SelectionOptions()
    if isinstance(lam, str):
        rule = lowering(lam)
        problem, selected = select_lambda(problem, lam, basis, samples, test, selection)
        lam, curve = selected.lam, selected.curve
    weights, solver, _ = problem.solve(lam)
    rss = _rss(problem, basis, samples, weights)
    found = Regression(problem, weights, lam, rss, solver, curve, variance=selection.noise.variance)
    return constrain(found, basis, samples, constraints, backend, rule, test)


def lowering(rule: str) -> str | None:
    """Return the rule that may lower this one's lam under constraints, if it aims to predict."""
    return None if rule in ("discrepancy", "chi2", "lcurve") else rule if rule == "test" else "gcv"


def constrain(
    found: Regression,
    basis: Basis,
    samples: Data,
    constraints: Sequence[Constraint],
    backend: Backend | None = None,
    rule: str | None = None,
    test: Rows | None = None,
) -> Regression:
    """Put an unconstrained fit under resolved constraints. A `rule` may then lower its lam."""
    if not constraints:
        return found
    problem, lams, outputs = found.problem, found.lam.copy(), []
    judge = None
    if rule == "test" and test is not None:
        judge = test.normal_equations(basis, found.weights, clamp=True)
    for k, constrained in enumerate(constrained_problems(problem, basis, constraints, backend)):
        start = found.weights[:, k], float(lams[k])
        if rule is None:
            enforced = constrained.solve(*start)
        else:
            enforced, lams[k] = solve_lowering_lam(constrained, *start, judge and judge.output(k))
        outputs.append(enforced)
    weights = np.column_stack([output.weights for output in outputs])
    solvers = ", ".join(dict.fromkeys(output.solver for output in outputs if output.solver))
    rss = _rss(problem, basis, samples, weights) if solvers else found.rss
    return replace(
        found,
        weights=weights,
        lam=lams,
        rss=rss,
        solver=solvers or found.solver,
        enforced=tuple(outputs),
    )


def _rss(problem: Problem, basis: Basis, samples: Data, weights: FloatArray) -> FloatArray:
    rss = problem.equations.rss(weights)
    if (rss < REPORTABLE * problem.equations.energy).any():
        return samples.residual_squares(PWASFunction(basis, weights))
    return rss
