"""The one regression behind `fit` and the MATLAB calls: sum the rows, choose lam, solve."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.regression.assembly import normal_equations, residual_squares, trace_probes
from mobydic.regression.constraints import Constraint
from mobydic.regression.constraints.enforcing import Enforced
from mobydic.regression.constraints.freedom import Freedom
from mobydic.regression.constraints.outputs import enforcers, of_output
from mobydic.regression.constraints.smoothing import relaxed
from mobydic.regression.samples import Samples
from mobydic.regularisation import rules
from mobydic.regularisation.paths import TRIALS, choose_path, dof_at, needs_probes
from mobydic.regularisation.problem import Problem
from mobydic.regularisation.search import Curve, search
from mobydic.simplicial import Basis, PWASFunction
from mobydic.solvers import Penalty, Pencil
from mobydic.solvers.automatic import RIGID
from mobydic.solvers.qp import Backend

RULES = ("gcv", "test")

# An RSS computed from the sums is good to about 1e-14 of their energy. Below these shares of it,
# the rows are read again.
REPORTABLE = 1e-4
SEARCHABLE = 1e-8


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
    enforced: tuple[Enforced, ...] = ()
    """What the constraints did to each output. Empty without constraints."""

    @property
    def active(self) -> tuple[Constraint, ...]:
        """The constraints that changed the fit of some output."""
        return tuple(
            {id(each): each for output in self.enforced for each in output.active}.values()
        )

    @cached_property
    def freedom(self) -> tuple[Freedom, ...]:
        """Each output's dof. Rows of constraints that are tight count as equalities."""
        known = dict(zip(self.curve.lam, self.curve.dof, strict=True)) if self.curve else {}

        def of(output: int, lam: float) -> Freedom:
            if self.enforced and (face := self.enforced[output].face):
                return face.freedom
            if lam not in known:
                known[lam] = dof_at(self.problem, lam)
            return Freedom(float(known[lam]), self.problem.probes is not None)

        return tuple(of(output, lam) for output, lam in enumerate(self.lam))


def pose(
    basis: Basis, samples: Samples, penalty: Penalty, towards: Literal["zero", "mean"]
) -> Problem:
    """Sum the rows into a problem whose penalty pulls towards zero or the targets' mean."""
    equations = normal_equations(basis, samples)
    constant = basis.constant()
    if penalty.free.size:
        level = samples.level  # any constant would do, and this one keeps the most digits
    elif towards == "mean":
        level = samples.level + constant @ equations.moment / equations.total_weight
    else:
        level = np.zeros(samples.outputs)
    return Problem(equations, Pencil(equations.gram, penalty), np.outer(constant, level))


def with_probes(problem: Problem, basis: Basis, samples: Samples, trials: int) -> Problem:
    """Add what it takes to estimate the dof, if that many exact traces would take too long."""
    if needs_probes(problem.pencil, problem.equations.rows, trials):
        return replace(problem, probes=trace_probes(basis, samples))
    return problem


def regress(
    problem: Problem,
    basis: Basis,
    samples: Samples,
    lam: FloatArray | str,
    test: Samples | None = None,
    constraints: Sequence[Constraint] = (),
    backend: Backend | None = None,
) -> Regression:
    """Solve the problem with each output's lam, or with those that a rule of `RULES` chooses.

    The constraints must be resolved.
    """
    curve, rule = None, None
    if isinstance(lam, str):
        rule = lam
        problem = with_probes(problem, basis, samples, TRIALS)
        problem, lam, curve = _choose(problem, basis, samples, test if lam == "test" else None)
    weights, solver = problem.solve(lam)
    found = Regression(problem, weights, lam, _rss(problem, basis, samples, weights), solver, curve)
    return constrain(found, basis, samples, constraints, backend, rule, test)


def constrain(
    found: Regression,
    basis: Basis,
    samples: Samples,
    constraints: Sequence[Constraint],
    backend: Backend | None = None,
    rule: str | None = None,
    test: Samples | None = None,
) -> Regression:
    """Put an unconstrained fit under resolved constraints. A `rule` may then lower its lam."""
    if not constraints:
        return found
    problem, lams, outputs = found.problem, found.lam.copy(), []
    judge = None
    if rule == "test" and test is not None:
        judge = normal_equations(basis, test, found.weights, clamp=True)
    for k, enforcer in enumerate(enforcers(problem, basis, constraints, backend)):
        start = found.weights[:, k], float(lams[k])
        if rule is None:
            enforced = enforcer.enforce(*start)
        else:
            enforced, lams[k] = relaxed(enforcer, *start, judge and of_output(judge, k))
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


def _rss(problem: Problem, basis: Basis, samples: Samples, weights: FloatArray) -> FloatArray:
    rss = problem.equations.rss(weights)
    if (rss < REPORTABLE * problem.equations.energy).any():
        return residual_squares(PWASFunction(basis, weights), samples)
    return rss


def _choose(
    problem: Problem, basis: Basis, samples: Samples, test: Samples | None
) -> tuple[Problem, FloatArray, Curve | None]:
    """Choose by the error on `test`, or else by GCV."""
    pencil, outputs = problem.pencil, samples.outputs
    rigid = np.full(outputs, 10 * RIGID * pencil.balance)
    free_part = problem.solve(rigid).weights
    explained = problem.equations.rss(free_part) <= SEARCHABLE * problem.equations.energy
    if explained.any():  # too close to tell from the sums
        problem = replace(problem, equations=normal_equations(basis, samples, free_part))
        rounding = (1e-14 * np.abs(free_part).max(axis=0)) ** 2 * problem.equations.total_weight
        explained = problem.equations.rss(free_part) <= rounding
    if explained.all() or min(problem.equations.rows, pencil.size) <= pencil.free.shape[1]:
        return problem, rigid, None

    origin = None
    for _ in range(3):
        equations = problem.equations
        judge = equations if test is None else normal_equations(basis, test, origin, clamp=True)
        rule = rules.gcv(judge) if test is None else rules.test_error(judge)
        path = choose_path(problem)
        curve = search(path, rule)
        lam = np.where(explained, rigid, curve.lam[curve.best])
        spare = 1 if test is not None else 1 - curve.dof[curve.best] / equations.rows
        rss = curve.score.min(axis=0) * spare**2 * judge.total_weight
        if (explained | (rss >= SEARCHABLE * judge.energy)).all():
            break
        origin = problem.solve(lam).weights
        problem = replace(problem, equations=normal_equations(basis, samples, origin))
    return problem, lam, curve
