"""Lower a sensor's free-run error itself (an output-error fit), by Levenberg-Marquardt steps.

With w_k the weights of estimate k, and MSE_k the mean squared error of its free run, the cost is

    sum over k of  log(MSE_k) + penalty_weight_k * w_k' P w_k

Through the logarithm, the penalty keeps its weight against the error as that falls, and units drop
out. The Jacobian is exact: it follows each weight through the feedback, as in real-time recurrent
learning.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba import float64, int64, uint32
from numpy.typing import NDArray
from scipy import linalg, sparse

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.compiling import kernel, reads, writes
from mobydic.constraints import Constraint
from mobydic.constraints.objective import padded
from mobydic.constraints.rows import ConstraintRows
from mobydic.control.sensors.recurrence import Recurrence
from mobydic.control.sensors.segments import Segments
from mobydic.control.sensors.signals import Tap, summands_of
from mobydic.errors import ConvergenceError
from mobydic.solvers.qp import QuadraticProgram, solve_qp

# The damping is added to a Hessian that is scaled to a unit diagonal. It starts small, since the
# one-step fit is near the minimum, and past the largest value a step would move nothing.
FIRST_DAMPING, LEAST_DAMPING, MOST_DAMPING = 1e-6, 1e-12, 1e3
DAMPING_RISE, DAMPING_FALL = 10, 20  # the factors after a step that fails, and one that succeeds
MIN_PROGRESS = 2e-3  # the fall in the cost that makes a step worth another
SLOW_STEPS = 2  # stop after this many in a row fall short of it: one may just be overdamped
CONSTRAINT_TOLERANCE = 1e-12  # of the weights' range: a violation that is only rounding


class RefinementState(NamedTuple):
    """A model, its free run (rows x signals), each estimate's mean squared error, and its cost."""

    model: Recurrence
    history: FloatArray
    mse: FloatArray
    cost: float


@dataclass(frozen=True, eq=False)
class Refinement:
    """The problem of minimising the cost over some rows of the segments."""

    segments: Segments
    rows: BoolArray
    """The rows whose errors count. The run goes through the others too."""
    penalty: FloatArray
    """P, as vertices x vertices."""
    penalty_weights: FloatArray
    """One for each estimate."""
    mse_floor: FloatArray
    """Added to each MSE, so that the logarithm stays finite on exact data."""
    constraints: Sequence[Constraint] = ()

    def improve(self, model: Recurrence, steps: int) -> tuple[Recurrence, int]:
        """Return the model after at most so many steps, and how many it took."""
        state, damping, slow = self._state(model), FIRST_DAMPING, 0
        for step in range(steps):
            if slow == SLOW_STEPS or (state.mse < 2 * self.mse_floor).all():
                return state.model, step
            hessian, gradient = self._linearised(state)
            while (trial := self._step(state, hessian, gradient, damping)).cost >= state.cost:
                if (damping := DAMPING_RISE * damping) > MOST_DAMPING:
                    return state.model, step + 1
            slow = slow + 1 if state.cost - trial.cost < MIN_PROGRESS else 0
            state, damping = trial, max(damping / DAMPING_FALL, LEAST_DAMPING)
        return state.model, steps

    @cached_property
    def _count(self) -> int:
        return int(self.rows.sum())

    def _state(self, model: Recurrence) -> RefinementState:
        history = self.segments.run(model)
        mse = self.segments.squared_errors(history, self.rows) / self._count + self.mse_floor
        weights = _centred(model)
        roughness = np.einsum("ij,ij->i", weights, weights @ self.penalty)
        return RefinementState(
            model, history, mse, np.sum(np.log(mse) + self.penalty_weights * roughness)
        )

    def _linearised(self, state: RefinementState) -> tuple[FloatArray, FloatArray]:
        """Return half of the cost's Gauss-Newton Hessian, and half of its gradient.

        With the residuals r_k and their Jacobian J_k over m rows, the errors give the sums of
        J_k'J_k / (m MSE_k) and J_k'r_k / (m MSE_k). The weights are ordered output by output.
        """
        hessian = linalg.block_diag(*(each * self.penalty for each in self.penalty_weights))
        gradient = hessian @ _centred(state.model).ravel()
        points = state.model.points(state.history)
        estimates = state.history[:, self.segments.measured :]
        with np.errstate(over="ignore", invalid="ignore"):  # an unstable run ends the refinement
            for span in self.segments.spans:
                jacobian = sensitivities(state.model, points[span], estimates[span])
                kept = self.rows[span]
                residuals = (estimates[span] - self.segments.targets[span])[kept]
                for own, residual, error in zip(jacobian, residuals.T, state.mse, strict=True):
                    block = own[kept]
                    hessian += block.T @ block / (self._count * error)
                    gradient += residual @ block / (self._count * error)
        return hessian, gradient

    def _step(
        self, state: RefinementState, hessian: FloatArray, gradient: FloatArray, damping: float
    ) -> RefinementState:
        """Return the state after a damped step, or the same one if there is no such step."""
        if not np.isfinite(hessian).all():
            return state
        function, diagonal = state.model.function, hessian.diagonal()
        scales = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        metric = hessian * scales * scales[:, None] + damping * np.eye(len(scales))
        try:
            factor = linalg.cho_factor(metric, check_finite=False)
            step = scales * linalg.cho_solve(factor, scales * gradient, check_finite=False)
            weights = state.model.tables - step.reshape(function.outputs, -1)
            if self.constraints:
                weights = self._constrained(state, weights, metric / scales / scales[:, None])
        except (linalg.LinAlgError, ConvergenceError):
            return state
        function = replace(function, weights=weights.T.reshape(function.weights.shape))
        return self._state(replace(state.model, function=function))

    def _constrained(
        self, state: RefinementState, weights: FloatArray, metric: FloatArray
    ) -> FloatArray:
        """Project each output's weights (outputs x vertices) onto its constraints.

        The distance is measured by the damped Hessian, so for one output this is the constrained
        minimum of the step's quadratic model. The move is solved for in units of the RMSE.
        """
        basis, outputs = state.model.function.basis, len(weights)
        blocks = metric.reshape(outputs, basis.size, outputs, basis.size)
        for k, wanted in enumerate(weights):
            own = [each for each in self.constraints if each.output in (None, k)]
            if not (parts := [part for each in own for part in each.rows(basis)]):
                continue
            rows, unit = ConstraintRows.joined(parts), float(np.sqrt(state.mse[k]))
            point, tolerance = rows.with_auxiliaries(wanted), CONSTRAINT_TOLERANCE * np.ptp(wanted)
            if not rows.region.contains(point, tolerance):
                block = blocks[k, :, k]
                curvature = padded(sparse.csr_array(block / block.diagonal().mean()), len(point))
                around = rows.region.around(point, unit)
                move = solve_qp(QuadraticProgram(curvature, np.zeros(len(point)), *around), None).x
                wanted[:] = rows.region.nearest(point + unit * move, tolerance)[: basis.size]
        return weights


def sensitivities(model: Recurrence, points: FloatArray, estimates: FloatArray) -> FloatArray:
    """Return the derivatives of one free run by the weights, as outputs x steps x weights.

    `points` holds the run's regressors as steps x taps, and `estimates` is steps x outputs. The
    weights are ordered output by output.
    """
    function, measured = model.function, model.signals.measured
    shares, vertices, _ = function.basis.locate(points)
    by_tap = function.gradient(points).reshape(len(points), function.outputs, -1)
    by_sample: dict[Tap, FloatArray] = defaultdict(lambda: np.zeros(estimates.shape))
    for column, tap in enumerate(model.taps):
        for sample, gain in summands_of(tap):
            if sample.signal >= measured:
                by_sample[sample] += gain * by_tap[:, :, column]
    if model.incremental:
        for output in range(function.outputs):
            by_sample[Tap(measured + output, 1)][:, output] += 1
    loops = np.array(list(by_sample), np.int64).reshape(-1, 2) - [measured, 0]
    slopes = np.array(list(by_sample.values())).reshape(-1, *estimates.shape)
    moving = ((estimates > model.limits[0]) & (estimates < model.limits[1])).astype(np.float64)
    jacobian = np.zeros((function.outputs, len(points), function.size))
    _propagate()(shares, vertices, slopes, loops, moving, jacobian)
    return jacobian


@kernel(
    reads(float64, 2),
    reads(uint32, 2),
    reads(float64, 3),
    reads(int64, 2),
    reads(float64, 2),
    writes(float64, 3),
)
def _propagate(
    shares: FloatArray,
    vertices: NDArray[np.uint32],
    slopes: FloatArray,
    loops: IntArray,
    moving: FloatArray,
    jacobian: FloatArray,
) -> None:
    """Fill a Jacobian of zeros (outputs x steps x weights) by the chain rule through time:

        dz[t]/dw = basis(regressors[t]) + sum over fed-back samples of slope * dz[t - lag]/dw

    `shares` and `vertices` are the basis, as slots x steps. `loops` has a row for each fed-back
    sample, with its output and its lag, and `slopes` is those samples x steps x outputs.
    `moving` (steps x outputs) is 0 where an estimate rests on a limit, and so has no derivative.
    """
    outputs, steps, count = jacobian.shape
    for t in range(steps):
        for output in range(outputs):
            if not moving[t, output]:
                continue
            row = jacobian[output, t]
            for slot in range(len(shares)):
                row[output * (count // outputs) + vertices[slot, t]] += shares[slot, t]
            for loop in range(len(loops)):
                if loops[loop, 1] <= t:
                    slope = slopes[loop, t, output]
                    earlier = jacobian[loops[loop, 0], t - loops[loop, 1]]
                    for i in range(count):
                        row[i] += slope * earlier[i]


def _centred(model: Recurrence) -> FloatArray:
    """Return the weights less each term's first. A level has no roughness, but adds rounding."""
    tables, basis = model.tables, model.function.basis
    firsts = tables[:, [span.start for span in basis.slices]]
    return tables - np.repeat(firsts, [term.grid.size for term in basis.terms], axis=1)
