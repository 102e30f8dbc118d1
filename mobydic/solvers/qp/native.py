"""The project's own back end, on LAPACK's banded and dense Cholesky factorisations.

Tables give banded systems and sums give dense ones. On both, blocked factorisations are several
times as fast as the general sparse ones in the libraries.

The program is first written as: minimise x'Px / 2 + q'x, subject to B x - s = b, where the slacks
s are at least 0 for inequalities and are 0 for equalities. With a multiplier y for each row, the
optimum satisfies the Karush-Kuhn-Tucker conditions

    P x + q - B'y = 0,    B x - s = b,    and for the inequalities  y >= 0,  s >= 0,  s y = 0.

A primal-dual active-set method settles most programs in a few steps. Where it does not, an
interior-point method goes on from its last guess. A step of either solves with P + B'DB, for
a diagonal D: by factoring it or, on a large table, by iterating (see `newton`).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mobydic.arguments import BoolArray, FloatArray
from mobydic.errors import ConvergenceError
from mobydic.progress import progress
from mobydic.solvers.qp.newton import FactoredSystems, IteratedSystems, Solve
from mobydic.solvers.qp.program import ACCEPTED, SCALE_FLOOR, Answer, QuadraticProgram
from mobydic.solvers.two_grid import TwoGridPlan
from mobydic.threads import one_blas_thread

GOAL = np.array([1e-13, 1e-7, 1e-9])  # the errors in feasibility, stationarity and the gap

# The active-set method
PENALTY_WEIGHT = 1e7  # of an active row, against P's diagonal at the unknowns in it
MULTIPLIER_UPDATES = 6  # on one factorisation
X_ERROR = 1e-9  # left by an inexact step. Residuals hardly show one in a hole of the data
MOST_GUESSES = 12  # past which the interior-point method is quicker
FEW_CORRECTIONS = 12  # too few for their trend to mean anything

# The interior-point method
MOST_STEPS = 200
PATIENCE = 25  # steps without progress, while no iterate is acceptable
SETTLED = 1e-4  # a step in x. Where the objective is all but flat, the gap closes long before this
LEAST_BEARABLE = 1e-4  # the relative error of an iterated step, however small the gap is
CORRECTORS = 3  # of Gondzio's, each of which costs a solve
WORTH_CORRECTORS = 3e7  # flops for a factorisation, from which saving one pays for those solves


def solve(program: QuadraticProgram, plan: TwoGridPlan | None = None) -> Answer:
    """Return the best answer that the two methods find. With a plan, their steps iterate."""
    try:
        with one_blas_thread():
            form = SlackForm(program, plan)
    except np.linalg.LinAlgError as error:
        raise ConvergenceError("The native solver could not factor the Hessian") from error
    bar = progress("Solving under constraints", unit="steps")
    with one_blas_thread(), np.errstate(all="ignore"), bar as form.systems.report:
        guess, is_solved = active_set(form)
        x, multipliers, _ = guess if guess and is_solved else interior_point(form, guess)
    lower, upper, equal = np.split(multipliers, np.cumsum([side.sum() for side in program.sides]))
    return Answer(x, program.multipliers(-equal, lower, upper))


class Iterate(NamedTuple):
    """A point (x, y, s), or a step between two. The inequalities' rows come first."""

    x: FloatArray
    multipliers: FloatArray
    """One for each row."""
    slacks: FloatArray
    """One for each inequality."""

    @property
    def duals(self) -> FloatArray:
        """A view of the inequalities' multipliers, which pair with the slacks."""
        return self.multipliers[: len(self.slacks)]


class SlackForm:
    """P, q, B and b. A row with two limits becomes two inequalities."""

    def __init__(self, program: QuadraticProgram, plan: TwoGridPlan | None = None) -> None:
        (low, high), equal = program.sides, program.equal
        self.hessian, self.linear = program.hessian, program.linear
        self.inequalities = int(low.sum() + high.sum())
        self.rows = program.rows[np.nonzero([low, high, equal])[1]]
        self.rows.data[self.rows.indptr[low.sum()] : self.rows.indptr[self.inequalities]] *= -1
        self.transposed = self.rows.T
        self.limits = np.hstack([program.lower[low], -program.upper[high], program.lower[equal]])
        self.systems = (
            FactoredSystems(self.hessian, self.rows)
            if plan is None
            else IteratedSystems(self.hessian, self.rows, plan)
        )

    def residuals(self, point: Iterate) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return P x + q - B'y, then B x - s - b, then the relative errors that `GOAL` limits."""
        x, count = point.x, self.inequalities
        curved, from_rows = self.hessian @ x, self.transposed @ point.multipliers
        dual, primal = curved + self.linear - from_rows, self.rows @ x - self.limits
        violations = np.append(-primal[:count], np.abs(primal[count:]))
        primal[:count] -= point.slacks
        rounding = 1e-7 * np.abs(self.systems.diagonal * x).max()
        gap = point.slacks @ point.duals + np.abs(point.multipliers) @ np.abs(primal)
        errors = [
            violations.max(initial=0.0) / max(1.0, np.abs(x).max()),
            np.abs(dual).max() / (np.abs(from_rows).max() + rounding + SCALE_FLOOR),
            gap / (abs(x @ curved) + abs(x @ self.linear) + SCALE_FLOOR),
        ]
        return dual, primal, np.array(errors)

    def is_solved_by(self, point: Iterate) -> bool:
        """Tell whether the point meets `GOAL`."""
        return bool((self.residuals(point)[2] <= GOAL).all())


def active_set(form: SlackForm) -> tuple[Iterate | None, bool]:
    """Run the primal-dual active-set method. Return its last guess, and whether that is optimal.

    It solves with some rows as equalities, then releases those whose multiplier is negative and
    adds those that are violated. It ends on the exact solution, often in five or six steps. But it
    can crawl or cycle, so it gives up as soon as the corrections stop shrinking.
    """
    if not form.systems.diagonal.all():  # an unknown with no cost gives its rows no scale
        return None, False
    penalty_weights = PENALTY_WEIGHT * (form.systems.squares @ form.systems.diagonal)
    equal = np.arange(len(form.limits)) >= form.inequalities
    active, corrections = equal | (form.limits > 0), np.inf
    x, multipliers = np.zeros(len(form.linear)), np.zeros(len(form.limits))
    for _ in range(MOST_GUESSES):
        weights, multipliers = penalty_weights * active, multipliers * active
        try:
            solve = form.systems.factor(weights)
        except np.linalg.LinAlgError:
            return None, False
        for _ in range(MULTIPLIER_UPDATES):
            last = x
            x, multipliers = _multiplier_step(form, solve, weights, x, multipliers)
            slacks = form.rows @ x - form.limits
            wrong: BoolArray = ~equal & np.where(active, multipliers < 0, slacks < -GOAL[0])
            if wrong.any():
                break
            point = Iterate(x, multipliers, np.where(active, 0.0, slacks)[: form.inequalities])
            if form.is_solved_by(point) and form.systems.error_after(x - last) <= X_ERROR:
                return point, True
        if not 0 < wrong.sum() <= max(0.7 * corrections, FEW_CORRECTIONS):
            break
        active, corrections = active ^ wrong, wrong.sum()
    return Iterate(x, multipliers, slacks[: form.inequalities]), False


def _multiplier_step(
    form: SlackForm, solve: Solve, weights: FloatArray, x: FloatArray, multipliers: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Take one step of the method of multipliers, with D = diag(weights).

    It minimises the augmented Lagrangian x'Px / 2 + q'x - y'(B x - b) + |B x - b|_D^2 / 2 over x,
    and then adds D (b - B x) to y.
    """
    shifted = multipliers + weights * (form.limits - form.rows @ x)
    step = solve(form.transposed @ shifted - form.hessian @ x - form.linear)
    return x + step, shifted - weights * (form.rows @ step)


def interior_point(form: SlackForm, guess: Iterate | None) -> Iterate:
    """Run Mehrotra's predictor-corrector method, and return the best iterate, good enough or not.

    Starting near a guess saves about a third of the steps, but is less sure to succeed. If it
    fails, the method starts again from x = 0.
    """
    if guess is not None and (start := _interior_near(guess)) is not None:
        found = _follow_central_path(form, start)
        if form.is_solved_by(found):
            return found
    slacks = np.maximum(-form.limits[: form.inequalities], 0.0) + 0.2
    multipliers = np.append(1 / slacks, np.zeros(len(form.limits) - form.inequalities))
    return _follow_central_path(form, Iterate(np.zeros(len(form.linear)), multipliers, slacks))


def _interior_near(guess: Iterate) -> Iterate | None:
    """Lift the slacks and duals clear of 0, if the guess shows their sizes."""
    slacks, duals = np.maximum(guess.slacks, 0.0), np.maximum(guess.duals, 0.0)
    if not (duals.any() and guess.slacks.any()):
        return None
    slacks += 0.02 * max(slacks.mean(), -guess.slacks.min())
    duals += 0.3 * duals.mean()
    return Iterate(guess.x, np.append(duals, guess.multipliers[len(slacks) :]), slacks)


def _follow_central_path(form: SlackForm, point: Iterate) -> Iterate:
    """Take damped Newton steps that drive all the products s y to 0 together.

    The numbers here and in the helpers are step-length heuristics. They affect only the speed,
    since the caller checks the answer.
    """
    history, expected_primal = _History(point), np.inf
    regularisation = 1e-9  # an equality may miss by this times the step in its multiplier
    for _ in range(MOST_STEPS):
        if form.systems.has_stalled:
            # P is all but flat somewhere, and inexact steps may have pressed x against the wrong
            # rows there. Exact steps get it off them only from further inside.
            point = _interior_near(point) or point
            history, expected_primal = _History(point), np.inf
        dual, primal, errors = form.residuals(point)
        if history.ends_with(point, errors) or _proves_infeasible(form, point):
            break
        worst = np.abs(primal).max(initial=0.0)
        regularisation = _adapted(regularisation, errors, lags=worst > expected_primal)
        # Steps must get more exact as the gap closes, or it closes around a wrong x.
        form.systems.bearable = max(float(np.sqrt(errors[2])), LEAST_BEARABLE)
        try:
            step = _newton_step(form, point, dual, primal, regularisation)
        except np.linalg.LinAlgError:
            break
        feasibility, _, gap = errors
        # Stop short of the boundary, by less as the gap closes.
        length = min(1.0, (1 - np.clip(gap, 1e-4, 5e-3)) * _step_to_boundary(point, step))
        point = Iterate(*(own + length * change for own, change in zip(point, step, strict=True)))
        expected_primal = worst * (1.2 - length)  # an exact step leaves 1 - length of it
        if length < 0.3 and feasibility > 1e-9 and 1e-3 < gap < (1 if length > 0.15 else 30):
            point.duals[:] *= 10  # short steps while infeasible: the duals started too small
    return history.best


class _History:
    """The best iterate so far, and whether it is worth going on."""

    def __init__(self, start: Iterate) -> None:
        self.best, self._least = start, np.inf
        self._x, self._change, self._lowest, self._idle = start.x, np.inf, np.full(3, np.inf), 0

    def ends_with(self, point: Iterate, errors: FloatArray) -> bool:
        """Record an iterate, and tell whether to stop: converged, stalled or broken down."""
        if (error := np.max(np.maximum(errors, GOAL) / ACCEPTED)) <= self._least:
            self.best, self._least = point, error
        change, unmet = np.abs(point.x - self._x).max(), ~(errors <= GOAL)
        if unmet.any():
            gained = (errors < 0.7 * self._lowest)[unmet].any()
        else:
            gained = change < 0.9 * self._change
        self._idle = 0 if gained else self._idle + 1
        self._x, self._change, self._lowest = point.x, change, np.minimum(self._lowest, errors)
        stalled = self._idle > (PATIENCE if self._least > 0.1 else 2)
        return stalled or not np.isfinite(error) or (not unmet.any() and change < SETTLED)


def _proves_infeasible(form: SlackForm, point: Iterate) -> bool:
    """Tell whether the multipliers prove, by Farkas's lemma, that no |x| below 1e8 is feasible."""
    multipliers = point.multipliers
    return bool(form.limits @ multipliers > 1e8 * np.abs(form.transposed @ multipliers).sum())


def _adapted(regularisation: float, errors: FloatArray, lags: bool) -> float:
    """Lower the regularisation if feasibility lags, and raise it if B'DB rounds P away."""
    feasibility, stationarity, gap = errors
    if lags and feasibility > max(GOAL[0], 1e-4 * gap):
        return regularisation / 30
    if feasibility < GOAL[0] / 10 and stationarity > max(GOAL[1], gap):
        return min(10 * regularisation, 1e-7)
    return regularisation


def _newton_step(
    form: SlackForm, point: Iterate, dual: FloatArray, primal: FloatArray, regularisation: float
) -> Iterate:
    """Factor with D = y / s, capped by the regularisation, and return the corrected step."""
    slacks, duals, count = point.slacks, point.duals, form.inequalities
    weights = np.full(len(primal), 1 / regularisation)
    weights[:count] = 1 / (slacks / duals + regularisation / 1e3)
    solve = form.systems.factor(weights)

    def towards(change: FloatArray) -> Iterate:
        """Return the Newton step that changes the products s y by this much."""
        wanted = -primal
        wanted[:count] += change / duals
        x = solve(form.transposed @ (wanted * weights) - dual)
        multipliers = (wanted - form.rows @ x) * weights
        return Iterate(x, multipliers, (change - slacks * multipliers[:count]) / duals)

    are_solves_cheap = form.systems.work > WORTH_CORRECTORS and not form.systems.tolerance
    return _corrected(point, towards, CORRECTORS if are_solves_cheap else 0)


def _corrected(
    point: Iterate, towards: Callable[[FloatArray], Iterate], correctors: int
) -> Iterate:
    """Predict with a plain Newton step, then correct for its curvature and centre it."""
    products = point.slacks * point.duals
    step = towards(-products)
    if not products.size:
        return step
    length = min(1.0, _step_to_boundary(point, step))
    target = products.mean() * (_products(point, step, length).sum() / products.sum()) ** 3
    change = target - products - length * step.slacks * step.duals
    step = towards(change)
    for _ in range(correctors):  # Gondzio's: centre the products that would stop a longer step
        if (reach := _step_to_boundary(point, step)) > 0.99:
            break
        ahead = _products(point, step, min(1.0, 1.5 * reach + 0.2))
        change = change + np.maximum(ahead.clip(target / 10, 10 * target) - ahead, -10 * target)
        if _step_to_boundary(point, longer := towards(change)) < 1.005 * reach:
            break
        step = longer
    return step


def _products(point: Iterate, step: Iterate, length: float) -> FloatArray:
    """Return the products s y after a part of the step."""
    return (point.slacks + length * step.slacks) * (point.duals + length * step.duals)


def _step_to_boundary(point: Iterate, step: Iterate) -> float:
    """Return the multiple of the step, at most 1000, at which a slack or a dual gets to 0."""
    shrinking = np.minimum(step.slacks / point.slacks, step.duals / point.duals)
    return float(1 / max(-shrinking.min(initial=0.0), 1e-3))
