"""Move one output's unconstrained fit to the best one that keeps its constraints."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.constraints.blocks import Block, owners, require_consistent
from mobydic.constraints.freedom import Face
from mobydic.constraints.kinds import Constraint
from mobydic.constraints.objective import Objective, is_stiff, padded
from mobydic.constraints.rows import Rows
from mobydic.errors import ConvergenceError, InputError, TooLargeError
from mobydic.regularisation.problem import Problem
from mobydic.simplicial import Basis
from mobydic.solvers import solve
from mobydic.solvers.direct import cheapest
from mobydic.solvers.qp import Backend, Polyhedron, QuadraticProgram, solve_qp

TOLERANCE = 1e-12  # of a row, against the spread of the targets. Errors add up along an axis
LEAST_UNIT = 1e-3  # of a step, against that spread
FARTHEST = 1e290  # a step to the region, past which the weights would overflow
FACTORISATIONS = 30  # about what a fit under active constraints takes
MOST_SECONDS = 600  # at the cost model's nominal rate, so the same on every machine


class Enforced(NamedTuple):
    """One output's weights under its constraints."""

    weights: FloatArray
    solver: str | None = None
    """None if the constraints held anyway."""
    face: Face | None = None
    active: tuple[Constraint, ...] = ()


@dataclass(frozen=True, eq=False)
class Enforcer:
    """The constraints of a problem with one output. `spread` is that of its targets."""

    problem: Problem
    basis: Basis
    blocks: Sequence[Block]
    spread: float
    backend: Backend | None

    def enforce(self, weights: FloatArray, lam: float) -> Enforced:
        """Return the constrained solution, given the unconstrained one at this lam."""
        holding = [self._holds(block.rows, weights) for block in self.blocks]
        if all(holding):
            return Enforced(self._clipped(weights))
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
        seconds = FACTORISATIONS * cheapest(pencil).cost(pencil)
        advice = "Use fewer intervals, or a sum of terms with a few inputs each"
        if seconds == np.inf:
            raise TooLargeError(
                f"{pencil.size:,} weights on this grid are too many to factor, which an active "
                f"constraint needs. {advice}"
            )
        if seconds > MOST_SECONDS and self.backend is None:
            raise TooLargeError(
                f"Keeping the constraints on {pencil.size:,} weights of this grid would take about "
                f"{seconds / 60:.0f} minutes, and the limit is {MOST_SECONDS // 60}. {advice}. Or "
                'name the solver "native" to wait for it'
            )

    def _holds(self, rows: Rows, weights: FloatArray) -> bool:
        region, point = rows.region, rows.completed(weights)
        tolerance = TOLERANCE * self.spread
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

    def _solve(self, lam: float, blocks: Sequence[Block], weights: FloatArray) -> Enforced:
        rows = Rows.joined([block.rows for block in blocks])
        region, start = rows.region, rows.completed(weights)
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
            tolerance = TOLERANCE * (self.spread or unit)
            point = region.nearest(point, tolerance)
        except ConvergenceError:
            require_consistent(blocks, weights, unit, self.basis)
            raise
        face = Face(replace(objective), rows.matrix[optimum.tight])
        weights = pencil.settle(point[: rows.size]) if self._idle_open else point[: rows.size]
        return Enforced(weights, optimum.solver, face, owners(blocks, optimum.tight))

    def _must_bend(self, rows: Rows, unit: float) -> bool:
        """Tell whether every function that is free of charge breaks the rows."""
        around = rows.region.around(rows.completed(self.problem.prior[:, 0]), unit)
        free = sparse.csr_array(self.problem.pencil.penalty.free)
        directions = sparse.block_diag([free, sparse.eye_array(rows.auxiliaries)], format="csr")
        if not directions.shape[1]:
            return not around.contains(np.zeros(rows.size), TOLERANCE)
        return around._replace(rows=around.rows @ directions).any_point() is None

    @cached_property
    def _idle_open(self) -> bool:
        """Whether the open directions only trade between terms, unseen by any constraint."""
        directions = self.problem.pencil.open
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
