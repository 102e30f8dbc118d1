"""Move the weights to lower the free-run error itself, by Levenberg-Marquardt steps.

For each estimated signal the cost is log(mean squared error) + stiffness * roughness. Through the
logarithm, the penalty keeps its weight against the error as that falls, and units drop out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from mobydic.arguments import BoolArray, FloatArray
from mobydic.constraints import Constraint
from mobydic.constraints.objective import padded
from mobydic.constraints.rows import ConstraintRows
from mobydic.control.sensors import kernels
from mobydic.control.sensors.course import Course
from mobydic.control.sensors.recurrence import Recurrence
from mobydic.control.sensors.signals import delayed
from mobydic.errors import ConvergenceError
from mobydic.solvers.qp import QuadraticProgram, solve_qp

FIRST_DAMPING, LEAST_DAMPING, MOST_DAMPING = 1e-6, 1e-12, 1e3
PROGRESS = 2e-3  # the fall in the cost that makes a step worth another


class State(NamedTuple):
    """A model, its free run, each signal's mean squared error, and its cost."""

    model: Recurrence
    history: FloatArray
    errors: FloatArray
    cost: float


@dataclass(frozen=True, eq=False)
class Refinement:
    """The cost over some rows of a course. An error below `exact` counts as none."""

    course: Course
    rows: BoolArray
    penalty: FloatArray
    stiffness: FloatArray
    exact: FloatArray
    constraints: Sequence[Constraint] = ()

    def improve(self, model: Recurrence, steps: int) -> tuple[Recurrence, int]:
        """Return the model after at most so many steps, and how many it took."""
        state, damping, slow = self._state(model), FIRST_DAMPING, 0
        for step in range(steps):
            if slow == 2 or (state.errors < 2 * self.exact).all():
                return state.model, step
            hessian, gradient = self._linearised(state)
            while (trial := self._step(state, hessian, gradient, damping)).cost >= state.cost:
                if (damping := 10 * damping) > MOST_DAMPING:
                    return state.model, step + 1
            slow = slow + 1 if state.cost - trial.cost < PROGRESS else 0
            state, damping = trial, max(damping / 20, LEAST_DAMPING)
        return state.model, steps

    @cached_property
    def _count(self) -> int:
        return int(self.rows.sum())

    def _state(self, model: Recurrence) -> State:
        history = self.course.run(model)
        errors = self.course.squares(history, self.rows) / self._count + self.exact
        weights = _centred(model)
        roughness = np.einsum("ij,ij->i", weights, weights @ self.penalty)
        return State(model, history, errors, np.sum(np.log(errors) + self.stiffness * roughness))

    def _linearised(self, state: State) -> tuple[FloatArray, FloatArray]:
        """Return half of the cost's Gauss-Newton Hessian, and half of its gradient."""
        hessian = linalg.block_diag(*(each * self.penalty for each in self.stiffness))
        gradient = hessian @ _centred(state.model).ravel()
        points = delayed(state.history, state.model.taps)
        estimates = state.history[:, self.course.measured :]
        with np.errstate(over="ignore", invalid="ignore"):  # an unstable run ends the refinement
            for span in self.course.steps:
                jacobian = sensitivities(state.model, points[span], estimates[span])
                kept = self.rows[span]
                residuals = (estimates[span] - self.course.targets[span])[kept]
                for own, residual, error in zip(jacobian, residuals.T, state.errors, strict=True):
                    block = own[kept]
                    hessian += block.T @ block / (self._count * error)
                    gradient += residual @ block / (self._count * error)
        return hessian, gradient

    def _step(
        self, state: State, hessian: FloatArray, gradient: FloatArray, damping: float
    ) -> State:
        """Return the state after a damped step, or the same one if there is no such step."""
        if not np.isfinite(hessian).all():
            return state
        function, diagonal = state.model.function, hessian.diagonal()
        scales = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        metric = hessian * scales * scales[:, None] + damping * np.eye(len(scales))
        try:
            factor = linalg.cho_factor(metric, check_finite=False)
            step = scales * linalg.cho_solve(factor, scales * gradient, check_finite=False)
            weights = _tables(state.model) - step.reshape(function.outputs, -1)
            if self.constraints:
                weights = self._constrained(state, weights, metric / scales / scales[:, None])
        except (linalg.LinAlgError, ConvergenceError):
            return state
        function = replace(function, weights=weights.T.reshape(function.weights.shape))
        return self._state(replace(state.model, function=function))

    def _constrained(self, state: State, weights: FloatArray, metric: FloatArray) -> FloatArray:
        """Return each output's nearest weights, by the cost's own metric, that are allowed."""
        basis, outputs = state.model.function.basis, len(weights)
        blocks = metric.reshape(outputs, basis.size, outputs, basis.size)
        for k, wanted in enumerate(weights):
            own = [each for each in self.constraints if each.output in (None, k)]
            if not (parts := [part for each in own for part in each.rows(basis)]):
                continue
            rows, unit = ConstraintRows.joined(parts), float(np.sqrt(state.errors[k]))
            point, tolerance = rows.with_auxiliaries(wanted), 1e-12 * np.ptp(wanted)
            if not rows.region.contains(point, tolerance):
                block = blocks[k, :, k]
                curvature = padded(sparse.csr_array(block / block.diagonal().mean()), len(point))
                around = rows.region.around(point, unit)
                move = solve_qp(QuadraticProgram(curvature, np.zeros(len(point)), *around), None).x
                wanted[:] = rows.region.nearest(point + unit * move, tolerance)[: basis.size]
        return weights


def sensitivities(model: Recurrence, points: FloatArray, estimates: FloatArray) -> FloatArray:
    """Return the derivatives of one free run, as outputs x steps x weights, output by output."""
    function, measured = model.function, model.signals.measured
    loops = [
        (column, signal - measured, lag)
        for column, (signal, lag) in enumerate(model.taps)
        if signal >= measured
    ]
    shares, vertices, _ = function.basis.locate(points)
    slopes = function.gradient(points).reshape(len(points), function.outputs, -1)
    moving = ((estimates > model.limits[0]) & (estimates < model.limits[1])).astype(np.float64)
    jacobian = np.zeros((function.outputs, len(points), function.size))
    kernels.propagate()(
        shares, vertices, slopes, np.array(loops, np.int64).reshape(-1, 3), moving, jacobian
    )
    return jacobian


def _tables(model: Recurrence) -> FloatArray:
    return model.function.weights.reshape(model.function.basis.size, -1).T


def _centred(model: Recurrence) -> FloatArray:
    """A term's level is free of charge, and would only add rounding to its roughness."""
    tables, basis = _tables(model), model.function.basis
    firsts = tables[:, [span.start for span in basis.slices]]
    return tables - np.repeat(firsts, [term.grid.size for term in basis.terms], axis=1)
