"""Mehrotra's predictor-corrector method, with Gondzio's further corrections."""

from collections.abc import Callable

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.solvers.qp.native.form import GOAL, OneSided, Point
from mobydic.solvers.qp.program import ACCEPTED

MOST_STEPS = 200
PATIENCE = 25  # steps without progress
SETTLED = 1e-4  # a step in x. Where the objective is all but flat, the gap closes long before this
CORRECTORS = 3
WORTH_CORRECTORS = 1e-3  # seconds for one factorisation


def interior_point(form: OneSided, guess: Point | None) -> Point:
    """Return the best iterate. The caller checks whether it is good enough.

    Starting near a guess saves about a third of the steps, but is less sure to succeed.
    """
    if guess is not None and (start := _inside_near(guess)) is not None:
        found = _iterated(form, start)
        if (form.residuals(found)[2] <= GOAL).all():
            return found
    slacks = np.maximum(-form.limits[: form.count], 0.0) + 0.2
    multipliers = np.append(1 / slacks, np.zeros(len(form.limits) - form.count))
    return _iterated(form, Point(np.zeros(len(form.linear)), multipliers, slacks))


def _inside_near(guess: Point) -> Point | None:
    """Lift the slacks and pressures clear of 0, if the guess shows their sizes."""
    slacks, pressures = np.maximum(guess.slacks, 0.0), np.maximum(guess.pressures, 0.0)
    if not (pressures.any() and guess.slacks.any()):
        return None
    slacks += 0.02 * max(slacks.mean(), -guess.slacks.min())
    pressures += 0.3 * pressures.mean()
    return Point(guess.x, np.append(pressures, guess.multipliers[len(slacks) :]), slacks)


def _iterated(form: OneSided, point: Point) -> Point:
    progress, expected = _Progress(point), np.inf
    give = 1e-9  # how far an equality may yield to a unit of force within one step
    for _ in range(MOST_STEPS):
        imbalance, misfit, errors = form.residuals(point)
        if progress.ends_with(point, errors) or _is_out_of_reach(form, point):
            break
        worst = np.abs(misfit).max(initial=0.0)
        give = _adapted(give, errors, yielded=worst > expected)
        try:
            step = _step(form, point, imbalance, misfit, give)
        except np.linalg.LinAlgError:
            break
        feasibility, _, gap = errors
        length = min(1.0, (1 - np.clip(gap, 1e-4, 5e-3)) * _reach(point, step))
        point = Point(*(own + length * change for own, change in zip(point, step, strict=True)))
        expected = worst * (1.2 - length)
        if length < 0.3 and feasibility > 1e-9 and 1e-3 < gap < (1 if length > 0.15 else 30):
            point.pressures[:] *= 10  # they began too weak to push x into the region
    return progress.best


class _Progress:
    """The best iterate so far, and whether it is worth going on."""

    def __init__(self, start: Point) -> None:
        self.best, self._least = start, np.inf
        self._x, self._change, self._lowest, self._idle = start.x, np.inf, np.full(3, np.inf), 0

    def ends_with(self, point: Point, errors: FloatArray) -> bool:
        """Record an iterate, and tell whether to stop."""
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


def _is_out_of_reach(form: OneSided, point: Point) -> bool:
    """Tell whether the multipliers prove, by Farkas's lemma, that no x of sane size is feasible."""
    return bool(
        form.limits @ point.multipliers > 1e8 * np.abs(form.columns @ point.multipliers).sum()
    )


def _adapted(give: float, errors: FloatArray, yielded: bool) -> float:
    """Stiffen the rows if they did not hold, and soften them if they round the Hessian away."""
    feasibility, stationarity, gap = errors
    if yielded and feasibility > max(GOAL[0], 1e-4 * gap):
        return give / 30
    if feasibility < GOAL[0] / 10 and stationarity > max(GOAL[1], gap):
        return min(10 * give, 1e-7)
    return give


def _step(
    form: OneSided, point: Point, imbalance: FloatArray, misfit: FloatArray, give: float
) -> Point:
    slacks, pressures, count = point.slacks, point.pressures, form.count
    stiffness = np.full(len(misfit), 1 / give)
    stiffness[:count] = 1 / (slacks / pressures + give / 1e3)
    solve = form.systems.factor(stiffness)

    def towards(change: FloatArray) -> Point:
        """Return the Newton step that changes slacks * pressures by this much."""
        wanted = -misfit
        wanted[:count] += change / pressures
        x = solve(form.columns @ (wanted * stiffness) - imbalance)
        multipliers = (wanted - form.rows @ x) * stiffness
        return Point(x, multipliers, (change - slacks * multipliers[:count]) / pressures)

    return _corrected(point, towards, CORRECTORS if form.systems.cost > WORTH_CORRECTORS else 0)


def _corrected(point: Point, towards: Callable[[FloatArray], Point], correctors: int) -> Point:
    """Predict with a plain Newton step, then correct for its curvature and centre it."""
    products = point.slacks * point.pressures
    step = towards(-products)
    if not products.size:
        return step
    length = min(1.0, _reach(point, step))
    target = products.mean() * (_products(point, step, length).sum() / products.sum()) ** 3
    change = target - products - length * step.slacks * step.pressures
    step = towards(change)
    for _ in range(correctors):  # Gondzio's: pull in the products that would stop a longer step
        if (reach := _reach(point, step)) > 0.99:
            break
        ahead = _products(point, step, min(1.0, 1.5 * reach + 0.2))
        change = change + np.maximum(ahead.clip(target / 10, 10 * target) - ahead, -10 * target)
        if _reach(point, longer := towards(change)) < 1.005 * reach:
            break
        step = longer
    return step


def _products(point: Point, step: Point, length: float) -> FloatArray:
    """Return slacks * pressures after a part of the step."""
    return (point.slacks + length * step.slacks) * (point.pressures + length * step.pressures)


def _reach(point: Point, step: Point) -> float:
    """Return the multiple of the step at which a slack or a pressure gets to 0."""
    shrinking = np.minimum(step.slacks / point.slacks, step.pressures / point.pressures)
    return float(1 / max(-shrinking.min(initial=0.0), 1e-3))
