"""The fit under constraints, for one output at a time.

    minimise  |G w - y|_W^2 + lam (w - prior)' Q (w - prior)
    subject to  lower <= A [w; auxiliaries] <= upper

`constrained_problems` turns the constraints into the rows A. `ConstrainedProblem.solve` then
starts from the unconstrained minimum, and keeps it if it satisfies them. Otherwise it

1. poses a quadratic program in the step from there (see `objective`), and hands it to `solve_qp`;
2. projects the answer onto the rows, since a solver meets them only to its own tolerance;
3. or, if there is no answer, names the constraints that contradict each other.

Where a criterion chose lam without the constraints, `solve_lowering_lam` revises that choice.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mobydic.arguments import BoolArray, FloatArray
from mobydic.constraints.active_set import ActiveSet
from mobydic.constraints.base import Constraint
from mobydic.constraints.objective import Objective, cutoff_lam, is_stiff, padded
from mobydic.constraints.rows import ConstraintRows
from mobydic.constraints.terms import constraint_rows
from mobydic.errors import ConvergenceError, InfeasibleError, InputError, TooLargeError
from mobydic.simplicial import Basis
from mobydic.solvers import NormalEquations, Problem, cost, solve
from mobydic.solvers.pencil import TINY_LAM
from mobydic.solvers.qp import (
    Backend,
    Optimum,
    Polyhedron,
    QuadraticProgram,
    solve_qp,
    solve_qp_iteratively,
)
from mobydic.solvers.traces import dof_at
from mobydic.solvers.two_grid import TwoGridPlan

ROW_TOLERANCE = 1e-12
"""By how much a row may be broken, in standard deviations of the targets. It is so tight because
the errors of rows on differences add up along an axis."""
LEAST_STEP_UNIT = 1e-3
"""Also in standard deviations. In a smaller unit, the other limits would be huge numbers."""
MOST_STEP_UNIT = 1e290
"""With larger steps, the weights could overflow."""
TYPICAL_SYSTEMS = 30
"""About how many linear systems a quadratic program solves."""
ZERO_FUNCTION = 1e-9
"""Weights of order 1 whose function stays below this cancel each other, up to rounding."""

NOTICEABLE_CHANGE = 0.02
"""A smaller relative change of the squared error is not worth another quadratic program."""
LAM_STEP = 10.0
"""Lam is lowered by this factor at a time. The scores are flat, and each trial is a program."""
LEAST_RESIDUAL_SHARE = 1e-3
"""Of the rows, that the dof must leave over. With less, GCV is a ratio of rounding errors."""


class OwnedRows(NamedTuple):
    """A block of rows, and the constraint that it comes from."""

    constraint: Constraint
    rows: ConstraintRows


class ConstrainedSolution(NamedTuple):
    """One output's weights under its constraints."""

    weights: FloatArray
    solver: str | None = None
    """The back end that solved the program. None if the constraints held without one."""
    active_set: ActiveSet | None = None
    """The rows that are at their limits, which give the dof. None if no row holds the weights."""
    active: tuple[Constraint, ...] = ()
    """The constraints that those rows come from."""


@dataclass(frozen=True, eq=False)
class ConstrainedProblem:
    """A penalised least-squares problem with one output, and the rows that its weights must meet.

    All weights here are vectors of shape (n,), and lam weighs against the sum of squared residuals.
    """

    problem: Problem
    basis: Basis
    blocks: Sequence[OwnedRows]
    spread: float
    """The standard deviation of the targets, which sets the scale of the tolerances."""
    backend: Backend | None
    """The solver of quadratic programs. None takes the default."""

    def solve(self, unconstrained: FloatArray, lam: float) -> ConstrainedSolution:
        """Return the constrained minimum, given the unconstrained one at this lam."""
        holds = [self._satisfies(unconstrained, block.rows) for block in self.blocks]
        if all(holds):
            return ConstrainedSolution(self._clipped(unconstrained))
        # Auxiliaries make a program dearer. So a block that has some, and that holds so far, is
        # left out of a first try. A minimum that satisfies it anyway is that of the whole program.
        included, deferred = [], []
        for block, block_holds in zip(self.blocks, holds, strict=True):
            if block_holds and block.rows.auxiliaries:
                deferred.append(block)
            else:
                included.append(block)
        found = self._solve_program(included, unconstrained, lam)
        if not all(self._satisfies(found.weights, block.rows) for block in deferred):
            found = self._solve_program(self.blocks, unconstrained, lam)
        return found._replace(weights=self._clipped(found.weights))

    def _solve_program(
        self, blocks: Sequence[OwnedRows], unconstrained: FloatArray, lam: float
    ) -> ConstrainedSolution:
        """Minimise under these blocks.

        The program's unknown is the step from the unconstrained weights, in a unit of about its
        own size. So a solver's fixed tolerances mean the same for any units and offset of y.
        """
        pencil, prior = self.problem.pencil, self.problem.prior[:, 0]
        rows = ConstraintRows.joined([block.rows for block in blocks])
        start = rows.with_auxiliaries(unconstrained)
        unit = self._step_unit(rows.region, start)
        if unit > MOST_STEP_UNIT:
            raise InputError("The constraints ask for values too large for double precision")

        # The limits are shifted to the prior first, and only then by the offset from it. The sum
        # of the two is rounded, and a stiff penalty would take that rounding for roughness.
        if is_stiff(pencil, lam):
            offset = solve(pencil, lam, self.problem.rhs).weights[:, 0]
        else:
            offset = unconstrained - prior
        from_prior = rows.region.around(np.append(prior, start[rows.size :]), unit)
        at_auxiliaries = np.zeros(rows.auxiliaries)
        steps = from_prior.around(np.append(offset / unit, at_auxiliaries), 1.0)

        leaves_null_space = is_stiff(pencil, lam) and not self._null_space_can_meet(rows, unit)
        objective = Objective(pencil, lam, leaves_null_space, self._ties_are_harmless)
        program = QuadraticProgram(
            hessian=padded(objective.data + objective.penalty, len(start)),
            linear=np.append(objective.gradient(offset) / unit, at_auxiliaries),
            rows=objective.on_unknowns(steps.rows),
            lower=steps.lower,
            upper=steps.upper,
        )
        try:
            optimum = self._optimum(program, objective.plan_for(rows.matrix))
            point = start + unit * objective.step(optimum.x)
            point = rows.region.nearest(point, ROW_TOLERANCE * (self.spread or unit))
        except ConvergenceError:
            require_consistent(blocks, unconstrained, unit, self.basis)
            raise

        weights = point[: rows.size]
        if self._ties_are_harmless:
            weights = pencil.break_ties(weights)
        # The active set outlives the solve, so it gets a copy without the cached matrices.
        active_set = ActiveSet(replace(objective), rows.matrix[optimum.tight])
        active = owners(blocks, optimum.tight)
        return ConstrainedSolution(weights, optimum.solver, active_set, active)

    def _optimum(self, program: QuadraticProgram, plan: TwoGridPlan | None) -> Optimum:
        """Iterate if there is a plan for it. If there is none, or it fails, factor."""
        pencil = self.problem.pencil
        if plan is not None and (self.backend is None or self.backend.name == "native"):
            self._require_affordable(cost.two_grid_system(pencil))
            try:
                return solve_qp_iteratively(program, plan)
            except ConvergenceError:
                # Where the next step would refuse or take long, a contradiction is the better news.
                is_slow = cost.factorisation(pencil) > cost.UNINTERRUPTED_WORK
                region = Polyhedron(program.rows, program.lower, program.upper)
                if is_slow and region.any_point() is None:
                    raise
        self._require_affordable(cost.factorisation(pencil))
        return solve_qp(program, self.backend)

    def _satisfies(self, weights: FloatArray, rows: ConstraintRows) -> bool:
        """Tell whether the weights satisfy the rows, for some value of the auxiliaries."""
        region, point = rows.region, rows.with_auxiliaries(weights)
        tolerance = ROW_TOLERANCE * self.spread
        if region.contains(point, tolerance):
            return True
        if not rows.auxiliaries:
            return False
        # The auxiliaries were a guess. A linear program looks for better ones.
        unit = self._step_unit(region, point)
        steps = region.around(point, unit)
        step = Polyhedron(steps.rows[:, rows.size :], steps.lower, steps.upper).any_point()
        if step is None:
            return False
        point[rows.size :] += unit * step
        return region.contains(point, tolerance)

    def _step_unit(self, region: Polyhedron, point: FloatArray) -> float:
        """Return about the size of the step from a point to the region: its worst violation."""
        return max(float(region.excess(point).max()), LEAST_STEP_UNIT * self.spread)

    def _null_space_can_meet(self, rows: ConstraintRows, unit: float) -> bool:
        """Tell whether some function with no roughness, such as a plane, satisfies the rows."""
        steps = rows.region.around(rows.with_auxiliaries(self.problem.prior[:, 0]), unit)
        null_space = sparse.csr_array(self.problem.pencil.penalty.null_space)
        auxiliaries = sparse.eye_array(rows.auxiliaries)
        directions = sparse.block_diag([null_space, auxiliaries], format="csr")
        if not directions.shape[1]:
            return steps.contains(np.zeros(rows.size), ROW_TOLERANCE)
        return steps._replace(rows=steps.rows @ directions).any_point() is not None

    @cached_property
    def _ties_are_harmless(self) -> bool:
        """Whether there are unidentified directions, and no constraint can depend on them.

        That is so if they only move something, such as a constant, from one term to another. The
        function then stays the same, which a few random points are enough to show. With collinear
        inputs, by contrast, they tilt it away from the data.
        """
        directions = self.problem.pencil.unidentified
        constraints = [block.constraint for block in self.blocks]
        if not directions.size or any(c.needs_grid or c.term is not None for c in constraints):
            return False
        low, high = np.nan_to_num(self.basis.domain, posinf=0.0, neginf=0.0)
        points = np.random.default_rng(0).uniform(low, high, (4 * len(low), len(low)))
        rows = self.basis.changed(levels=None).matrix(points)  # which may lie between levels
        return bool(np.abs(rows @ directions).max() < ZERO_FUNCTION)

    def _clipped(self, weights: FloatArray) -> FloatArray:
        """Make bounds and locks on single weights hold to the last bit."""
        for block in self.blocks:
            if not block.rows.auxiliaries:
                weights = block.rows.region.clipped(weights)
        return weights

    def _require_affordable(self, work_per_system: float) -> None:
        """Refuse a program that would not fit in memory or, with no solver named, take too long."""
        pencil, work = self.problem.pencil, TYPICAL_SYSTEMS * work_per_system
        advice = "Use fewer intervals, a larger lambda, or a sum of terms with a few inputs each"
        if work == np.inf:
            raise TooLargeError(
                f"{pencil.size:,} weights on this grid are too many to factor, which these "
                f"constraints need. {advice}"
            )
        if work > cost.REFUSAL_LIMIT and self.backend is None:
            minute = 60 * cost.NOMINAL_FLOPS_PER_SECOND
            raise TooLargeError(
                f"Keeping the constraints on {pencil.size:,} weights of this grid would take about "
                f"{work / minute:.0f} minutes, and the limit is {cost.REFUSAL_LIMIT / minute:.0f}. "
                f'{advice}. Or name the solver "native" to wait for it'
            )


def constrained_problems(
    problem: Problem, basis: Basis, constraints: Sequence[Constraint], backend: Backend | None
) -> Iterator[ConstrainedProblem]:
    """Turn resolved constraints into rows, and yield each output's problem with its own.

    No row joins two outputs, so each can be solved alone.
    """
    blocks = [
        OwnedRows(each, rows) for each in constraints for rows in constraint_rows(each, basis)
    ]
    for k, spread in enumerate(problem.equations.spread(basis.constant())):
        own = [block for block in blocks if block.constraint.output in (None, k)]
        equations = problem.equations.output(k)
        single = replace(problem, equations=equations, prior=problem.prior[:, [k]])
        yield ConstrainedProblem(single, basis, own, float(spread), backend)


def solve_lowering_lam(
    constrained: ConstrainedProblem,
    unconstrained: FloatArray,
    lam: float,
    test: NormalEquations | None,
) -> tuple[ConstrainedSolution, float]:
    """Return the constrained fit and its lam, given the lam that was chosen without constraints.

    Constraints only remove degrees of freedom, so they give no reason to smooth more. But they
    can force a bend that the data did not ask for, and the chosen lam then spreads that bend too
    far. So if they raise the error noticeably, lam falls by steps for as long as the score of the
    constrained fit improves noticeably.

    The score is the error on the `test` rows if there are any. Otherwise it is generalised
    cross-validation (GCV), RSS / (1 - dof / m)^2 for m independent rows.
    """
    problem = constrained.problem
    equations = problem.equations if test is None else test

    def error(weights: FloatArray) -> float:
        return float(equations.rss(weights[:, None])[0])

    def score(fit: ConstrainedSolution, lam: float) -> float:
        if test is not None:
            return error(fit.weights)
        dof = dof_at(problem, lam) if fit.active_set is None else fit.active_set.dof.value
        residual_share = 1 - dof / equations.independent[0]
        if residual_share > LEAST_RESIDUAL_SHARE:
            return float(error(fit.weights) / residual_share**2)
        return np.inf

    found = constrained.solve(unconstrained, lam)
    if found.active_set is None:
        return found, lam
    if error(found.weights) <= (1 + NOTICEABLE_CHANGE) * error(unconstrained):
        return found, lam
    best_score = score(found, lam)
    # Above the cutoff the fit hardly depends on lam, so a step there would end the descent.
    trial_lam = min(lam, cutoff_lam(problem.pencil)) / LAM_STEP
    while trial_lam >= TINY_LAM * problem.pencil.balance:
        trial = constrained.solve(problem.solve(np.array([trial_lam])).weights[:, 0], trial_lam)
        trial_score = score(trial, trial_lam)
        if not trial_score < (1 - NOTICEABLE_CHANGE) * best_score:
            break
        found, lam, best_score = trial, trial_lam, trial_score
        trial_lam /= LAM_STEP
    return found, lam


def owners(blocks: Sequence[OwnedRows], among: BoolArray | None = None) -> tuple[Constraint, ...]:
    """Return the blocks' constraints, each once.

    `among` has an entry for each row of the joined blocks. With it, only the constraints that own
    a marked row are returned.
    """
    if among is not None:
        parts = np.split(among, np.cumsum([len(block.rows.lower) for block in blocks[:-1]]))
        blocks = list(compress(blocks, [part.any() for part in parts]))
    return tuple({id(block.constraint): block.constraint for block in blocks}.values())


def require_consistent(
    blocks: Sequence[OwnedRows], near: FloatArray, unit: float, basis: Basis
) -> None:
    """Raise `InfeasibleError` if no weights satisfy all the rows.

    The error names an irreducible set of conflicting constraints. A deletion filter finds it: each
    constraint in turn is dropped for good if the rest still conflict. Each test is a linear
    program in steps of `unit` from the weights `near`, so the units and offset of y do not matter.
    """

    def conflict(some: Sequence[OwnedRows]) -> bool:
        rows = ConstraintRows.joined([block.rows for block in some])
        return rows.region.around(rows.with_auxiliaries(near), unit).any_point() is None

    if not conflict(blocks):
        return
    for constraint in owners(blocks):
        others = [block for block in blocks if block.constraint is not constraint]
        if others and conflict(others):
            blocks = others
    culprits = owners(blocks)
    *first, last = map(str, culprits)
    if first:
        verdict = f"{', '.join(first)} and {last} contradict each other"
    else:
        verdict = f"{last} cannot hold"
    shape = "grid" if len(basis.terms) == 1 else "sum of terms"
    raise InfeasibleError(f"{verdict} on this {shape}", culprits) from None
