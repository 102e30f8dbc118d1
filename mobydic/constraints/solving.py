"""Move one output's unconstrained fit to the best one that keeps its constraints."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mobydic.arguments import BoolArray, FloatArray
from mobydic.constraints.active_set import ActiveSet
from mobydic.constraints.base import Constraint
from mobydic.constraints.objective import Objective, is_stiff, knee, padded
from mobydic.constraints.rows import ConstraintRows
from mobydic.errors import ConvergenceError, InfeasibleError, InputError, TooLargeError
from mobydic.simplicial import Basis
from mobydic.solvers import NormalEquations, Problem, cost, solve
from mobydic.solvers.pencil import TINY_LAM
from mobydic.solvers.qp import Backend, Polyhedron, QuadraticProgram, solve_qp
from mobydic.solvers.traces import dof_at

ROW_TOLERANCE = 1e-12  # of a row, against the spread of the targets. Errors add up along an axis
LEAST_UNIT = 1e-3  # of a step, against that spread
FARTHEST = 1e290  # a step to the region, past which the weights would overflow
FACTORISATIONS = 30  # about what a fit under active constraints takes


class OwnedRows(NamedTuple):
    """Some rows, and the constraint that asks for them."""

    constraint: Constraint
    rows: ConstraintRows


class ConstrainedSolution(NamedTuple):
    """One output's weights under its constraints."""

    weights: FloatArray
    solver: str | None = None
    """None if the constraints held anyway."""
    active_set: ActiveSet | None = None
    active: tuple[Constraint, ...] = ()


@dataclass(frozen=True, eq=False)
class ConstrainedProblem:
    """The constraints of a problem with one output. `spread` is that of its targets."""

    problem: Problem
    basis: Basis
    blocks: Sequence[OwnedRows]
    spread: float
    backend: Backend | None

    def solve(self, weights: FloatArray, lam: float) -> ConstrainedSolution:
        """Return the constrained solution, given the unconstrained one at this lam."""
        holding = [self._holds(block.rows, weights) for block in self.blocks]
        if all(holding):
            return ConstrainedSolution(self._clipped(weights))
        self._require_affordable()
        # Auxiliaries make a program dearer, so rows that have them wait until they are broken.
        waits = [
            ok and block.rows.auxiliaries for block, ok in zip(self.blocks, holding, strict=True)
        ]
        waiting = [block for block, wait in zip(self.blocks, waits, strict=True) if wait]
        pressing = [block for block, wait in zip(self.blocks, waits, strict=True) if not wait]
        found = self._solve(lam, pressing, weights)
        if not all(self._holds(block.rows, found.weights) for block in waiting):
            found = self._solve(lam, self.blocks, weights)
        return found._replace(weights=self._clipped(found.weights))

    def _require_affordable(self) -> None:
        """Refuse a program that would not fit in memory or, with no solver named, take too long."""
        pencil = self.problem.pencil
        work = FACTORISATIONS * cost.factorisation(pencil)
        advice = "Use fewer intervals, or a sum of terms with a few inputs each"
        if work == np.inf:
            raise TooLargeError(
                f"{pencil.size:,} weights on this grid are too many to factor, which an active "
                f"constraint needs. {advice}"
            )
        if work > cost.REFUSAL_LIMIT and self.backend is None:
            minute = 60 * cost.NOMINAL_FLOPS_PER_SECOND
            raise TooLargeError(
                f"Keeping the constraints on {pencil.size:,} weights of this grid would take about "
                f"{work / minute:.0f} minutes, and the limit is {cost.REFUSAL_LIMIT / minute:.0f}. "
                f'{advice}. Or name the solver "native" to wait for it'
            )

    def _holds(self, rows: ConstraintRows, weights: FloatArray) -> bool:
        region, point = rows.region, rows.with_auxiliaries(weights)
        tolerance = ROW_TOLERANCE * self.spread
        if (holds := region.contains(point, tolerance)) or not rows.auxiliaries:
            return holds
        unit = self._unit(region, point)
        around = region.around(point, unit)
        for_auxiliaries = Polyhedron(around.rows[:, rows.size :], around.lower, around.upper)
        if (step := for_auxiliaries.any_point()) is None:
            return False
        point[rows.size :] += unit * step
        return region.contains(point, tolerance)

    def _unit(self, region: Polyhedron, point: FloatArray) -> float:
        """Return about the size of the step that it takes to reach the region."""
        return max(float(region.excess(point).max()), LEAST_UNIT * self.spread)

    def _solve(
        self, lam: float, blocks: Sequence[OwnedRows], weights: FloatArray
    ) -> ConstrainedSolution:
        rows = ConstraintRows.joined([block.rows for block in blocks])
        region, start = rows.region, rows.with_auxiliaries(weights)
        if (unit := self._unit(region, start)) > FARTHEST:
            raise InputError("The constraints ask for values too large for double precision")
        pencil, prior = self.problem.pencil, self.problem.prior[:, 0]
        offset = weights - prior
        if is_stiff(pencil, lam):  # adding the prior rounded the weights, which would be bends
            offset = solve(pencil, lam, self.problem.rhs).weights[:, 0]
        around = region.around(np.append(prior, start[rows.size :]), unit)
        around = around.around(np.pad(offset / unit, (0, rows.auxiliaries)), 1.0)
        must_bend = is_stiff(pencil, lam) and self._must_bend(rows, unit)
        objective = Objective(pencil, lam, must_bend, self._idle_open)
        gradient = objective.gradient(offset) / unit
        program = QuadraticProgram(
            padded(objective.data + objective.penalty, len(start)),
            np.pad(gradient, (0, rows.auxiliaries)),
            objective.on_unknowns(around.rows),
            around.lower,
            around.upper,
        )
        try:
            optimum = solve_qp(program, self.backend)
            point = start + unit * objective.step(optimum.x)
            tolerance = ROW_TOLERANCE * (self.spread or unit)
            point = region.nearest(point, tolerance)
        except ConvergenceError:
            require_consistent(blocks, weights, unit, self.basis)
            raise
        active_set = ActiveSet(replace(objective), rows.matrix[optimum.tight])
        weights = pencil.break_ties(point[: rows.size]) if self._idle_open else point[: rows.size]
        return ConstrainedSolution(
            weights, optimum.solver, active_set, owners(blocks, optimum.tight)
        )

    def _must_bend(self, rows: ConstraintRows, unit: float) -> bool:
        """Tell whether every function that is free of charge breaks the rows."""
        around = rows.region.around(rows.with_auxiliaries(self.problem.prior[:, 0]), unit)
        free = sparse.csr_array(self.problem.pencil.penalty.null_space)
        directions = sparse.block_diag([free, sparse.eye_array(rows.auxiliaries)], format="csr")
        if not directions.shape[1]:
            return not around.contains(np.zeros(rows.size), ROW_TOLERANCE)
        return around._replace(rows=around.rows @ directions).any_point() is None

    @cached_property
    def _idle_open(self) -> bool:
        """Whether the open directions only trade between terms, unseen by any constraint."""
        directions = self.problem.pencil.unidentified
        if not directions.size or any(block.constraint.needs_grid for block in self.blocks):
            return False
        low, high = np.nan_to_num(self.basis.domain, posinf=0.0, neginf=0.0)
        points = np.random.default_rng(0).uniform(low, high, (4 * len(low), len(low)))
        return bool(np.abs(self.basis.matrix(points) @ directions).max() < 1e-9)

    def _clipped(self, weights: FloatArray) -> FloatArray:
        """Make bounds and locks on single weights hold to the last bit."""
        for block in self.blocks:
            if not block.rows.auxiliaries:
                weights = block.rows.region.clipped(weights)
        return weights


def owners(blocks: Sequence[OwnedRows], among: BoolArray | None = None) -> tuple[Constraint, ...]:
    """Return the constraints that own any of these rows, or any row at all, each once."""
    if among is not None:
        parts = np.split(among, np.cumsum([len(block.rows.lower) for block in blocks[:-1]]))
        blocks = [block for block, part in zip(blocks, parts, strict=True) if part.any()]
    return tuple({id(block.constraint): block.constraint for block in blocks}.values())


def require_consistent(
    blocks: Sequence[OwnedRows], near: FloatArray, unit: float, basis: Basis
) -> None:
    """If no weights keep all the rows, name constraints that conflict, with none to spare.

    The search is posed in steps of `unit` from the weights `near`, to be free of units and offsets.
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
    *first, last = map(str, culprits := owners(blocks))
    names, verdict = (
        (f"{', '.join(first)} and {last}", "contradict each other")
        if first
        else (last, "cannot hold")
    )
    shape = "grid" if len(basis.terms) == 1 else "sum of terms"
    raise InfeasibleError(f"{names} {verdict} on this {shape}", culprits) from None


def constrained_problems(
    problem: Problem, basis: Basis, constraints: Sequence[Constraint], backend: Backend | None
) -> Iterator[ConstrainedProblem]:
    """Yield an enforcer for each output, given resolved constraints."""
    blocks = [OwnedRows(each, rows) for each in constraints for rows in each.rows(basis)]
    for k, spread in enumerate(problem.equations.spread(basis.constant())):
        own = [block for block in blocks if block.constraint.output in (None, k)]
        equations = problem.equations.output(k)
        single = replace(problem, equations=equations, prior=problem.prior[:, [k]])
        yield ConstrainedProblem(single, basis, own, float(spread), backend)


NOTICEABLE = 0.02  # a relative change of the squared error
STEP = 10.0


def solve_lowering_lam(
    constrained: ConstrainedProblem, free_fit: FloatArray, lam: float, test: NormalEquations | None
) -> tuple[ConstrainedSolution, float]:
    """Return the constrained fit and its lam. The error on `test` judges, or else GCV does."""
    problem, found = constrained.problem, constrained.solve(free_fit, lam)
    judge = test or problem.equations

    def error(weights: FloatArray) -> float:
        return float(judge.rss(weights[:, None])[0])

    def score(fit: ConstrainedSolution, lam: float) -> float:
        if test is not None:
            return error(fit.weights)
        dof = dof_at(problem, lam) if fit.active_set is None else fit.active_set.dof.value
        spare = 1 - dof / judge.independent[0]
        return error(fit.weights) / spare**2 if spare > 1e-3 else np.inf

    if found.active_set is None or error(found.weights) <= (1 + NOTICEABLE) * error(free_fit):
        return found, lam
    best, trial_lam = score(found, lam), min(lam, knee(problem.pencil))
    while (trial_lam := trial_lam / STEP) >= TINY_LAM * problem.pencil.balance:
        trial = constrained.solve(problem.solve(np.array([trial_lam])).weights[:, 0], trial_lam)
        if not (trial_score := score(trial, trial_lam)) < (1 - NOTICEABLE) * best:
            break
        found, lam, best = trial, trial_lam, trial_score
    return found, lam
