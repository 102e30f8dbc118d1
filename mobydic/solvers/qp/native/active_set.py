"""The primal-dual active-set method: hold some rows tight, solve, and correct the choice.

It ends on the exact solution, often in five or six steps. But it can crawl or cycle, so it gives
up as soon as the corrections stop shrinking.
"""

import numpy as np

from mobydic.arguments import BoolArray, FloatArray
from mobydic.solvers.qp.native.form import GOAL, OneSided, Point
from mobydic.solvers.qp.native.newton import Solve

GRIP = 1e7  # the stiffness of a tight row, against that of the unknowns in it
MOST_GUESSES = 12
FEW = 12  # corrections: too few for their trend to mean anything
REFINEMENTS = 6


def guess_active_set(form: OneSided) -> tuple[Point | None, bool]:
    """Return the last guess, if there is one, and whether it is the solution."""
    if not form.systems.diagonal.all():  # forces must balance exactly on an unknown with no cost
        return None, False
    grips = GRIP * (form.systems.squares @ form.systems.diagonal)
    equal = np.arange(len(form.limits)) >= form.count
    tight, corrections = equal | (form.limits > 0), np.inf
    x, multipliers = np.zeros(len(form.linear)), np.zeros(len(form.limits))
    for _ in range(MOST_GUESSES):
        stiffness, multipliers = grips * tight, multipliers * tight
        try:
            solve = form.systems.factor(stiffness)
        except np.linalg.LinAlgError:
            return None, False
        for _ in range(REFINEMENTS):  # the method of multipliers, on one factorisation
            x, multipliers = _pulled(form, solve, stiffness, x, multipliers)
            room = form.rows @ x - form.limits
            wrong: BoolArray = ~equal & np.where(tight, multipliers < 0, room < -GOAL[0])
            if wrong.any():
                break
            point = Point(x, multipliers, np.where(tight, 0.0, room)[: form.count])
            if (form.residuals(point)[2] <= GOAL).all():
                return point, True
        if not 0 < wrong.sum() <= max(0.7 * corrections, FEW):
            break
        tight, corrections = tight ^ wrong, wrong.sum()
    return Point(x, multipliers, room[: form.count]), False


def _pulled(
    form: OneSided, solve: Solve, stiffness: FloatArray, x: FloatArray, multipliers: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Let springs pull the tight rows to their limits, and add their forces to the multipliers."""
    forces = multipliers + stiffness * (form.limits - form.rows @ x)
    step = solve(form.columns @ forces - form.hessian @ x - form.linear)
    return x + step, forces - stiffness * (form.rows @ step)
