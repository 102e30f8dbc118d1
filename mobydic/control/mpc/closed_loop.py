"""The closed loop under a law or a table: its equilibria, its poles, and whether it settles.

A point is a row [x, p, d, r]. The loop changes x, and p, d and r stay as they are.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product
from typing import Any

import numpy as np

from mobydic.approximation.sampling import (
    Function,
    Sampled,
    from_cell_units,
    latin_hypercube,
    to_cell_units,
)
from mobydic.arguments import BoolArray, FloatArray, finite_array
from mobydic.control.mpc.matrices import with_one
from mobydic.control.mpc.problem import MPC
from mobydic.errors import InputError, TooLargeError
from mobydic.simplicial import Grid, PWASFunction

# A share "of an axis" is relative to the width of the domain along it.
NEWTON_STEPS = 8  # the law is piecewise affine, so one step within the right piece is exact
NUDGE = 1e-6  # the step of a finite difference, of an axis or of a cell
RANK_TOLERANCE = 1e-8  # smaller singular values of a Jacobian by differences are its rounding
AT_REST = 1e-11  # of an axis: the most that the state moves in one step at an equilibrium
MOST_STATES = 7  # listing the pieces at a point takes n! 2^n gradients
EQUILIBRIA = 1024  # sampled over the range of p, d and r
FEW_UNCONSTRAINED = 0.1  # the share of those below which the constrained ones are used too
NEARBY = 0.3  # the standard deviation of a displacement from an equilibrium, in cells

TRIAL_RUNS = 256
TIME_CONSTANTS, FEWEST_STEPS, MOST_STEPS = 30, 100, 1000  # the length of a run, and its limits
NEAREST, FARTHEST = 1e-3, 0.1  # of an axis: the distances from which runs start
CONTRACTION = 0.1  # a regulator has settled once its distance has shrunk by this factor
OFFSET = 0.01  # of an axis, for other loops: a table need not be exact along a line of equilibria


def unconstrained_equilibria(mpc: MPC, held: FloatArray) -> FloatArray:
    """Return the equilibrium for each row [p, d, r], as a point, supposing that no limit binds.

    The loop is then affine, x+ = M x + c, so x = (I - M)^+ c.
    """
    states, inputs = mpc.system.B.shape
    law = mpc.program.unconstrained_law[:inputs]
    points = np.column_stack([np.zeros((len(held), states)), held])
    drift = _drift(mpc, points, with_one(points) @ law.T)
    points[:, :states] = drift @ np.linalg.pinv(np.eye(states) - _unconstrained_loop(mpc)).T
    return points


def equilibria(mpc: MPC, law: Function, points: FloatArray, spans: FloatArray) -> FloatArray:
    """Move the states of these points to equilibria of the loop under `law`, by Newton's method.

    Where that fails, it is tried again from where the loop is after a while. A row for which that
    fails too is NaN. `spans` holds the width of the domain along each state.
    """
    found = _newton(mpc, law, points, spans)
    if (failed := np.isnan(found[:, 0])).any():
        found[failed] = _newton(mpc, law, run_loop(mpc, law, points[failed], FEWEST_STEPS), spans)
    return found


def exact_equilibria(mpc: MPC, domain: FloatArray) -> FloatArray:
    """Return equilibria of the exact loop: a regulator's one, or many over the range of p, d and r.

    Among equilibria at which a limit binds, the law has kinks that a table cannot follow. So they
    are left out, unless there are few others.
    """
    states = mpc.sizes["x"]
    spans = np.ptp(domain, axis=0)[:states]
    count = EQUILIBRIA if domain.shape[1] > states else 1
    held = latin_hypercube(domain, count, np.random.default_rng(0))[:, states:]
    points = unconstrained_equilibria(mpc, held)
    free = (np.abs(_drift(mpc, points, mpc(points))) <= AT_REST * spans).all(axis=1)
    return points[free] if free.mean() >= FEW_UNCONSTRAINED else equilibria(mpc, mpc, points, spans)


def samples_around(mpc: MPC, grid: Grid, resting: FloatArray, count: int) -> Sampled:
    """Sample the law at states a fraction of a cell away from the equilibria."""
    points = _displaced(mpc, grid, np.resize(resting, (count, grid.dims)))
    return Sampled.of(points, mpc(points), 1.0)


def settling_error(mpc: MPC, table: PWASFunction, resting: FloatArray) -> float:
    """Run the table's loop from near the equilibria, and return how far from them it ends.

    That is a mean over the runs, as a share of the domain.
    """
    grid = table.basis.terms[0].grid
    goals = np.resize(resting, (TRIAL_RUNS, grid.dims))
    points = run_loop(mpc, table, _displaced(mpc, grid, goals), settling_steps(mpc))
    distances = (np.abs(points - goals) / np.ptp(grid.domain, axis=0)).max(axis=1)
    return float(np.fmin(distances, 1.0).mean())


def settling_steps(mpc: MPC) -> int:
    """Return enough steps for the exact loop to settle, from its slowest unconstrained pole."""
    decay = 1 - np.abs(np.linalg.eigvals(_unconstrained_loop(mpc))).max()
    return max(FEWEST_STEPS, int(TIME_CONSTANTS / max(decay, TIME_CONSTANTS / MOST_STEPS)))


def local_poles(mpc: MPC, table: PWASFunction, point: FloatArray) -> np.ndarray:
    """Return the loop's poles under each affine piece of the table that meets at the point.

    They are the eigenvalues of A + B du/dx, as pieces x states, with the slowest piece first.
    """
    states, grid = mpc.sizes["x"], table.basis.terms[0].grid
    if states > MOST_STATES:
        raise TooLargeError(f"Poles are listed for up to {MOST_STATES} states, not {states}")
    # Simplices meet on a knot, and where two axes are equally far through their cells. Small steps
    # with every sign and every order of size reach each simplex that touches the point.
    orders = np.array(list(permutations(range(1, states + 1))))
    steps = (orders[:, None] * list(product((-1, 1), repeat=states))).reshape(-1, states)
    places = to_cell_units(grid, point[None]) + NUDGE * steps @ np.eye(states, grid.dims)
    beside = np.where(table.basis.beyond(point), point, from_cell_units(grid, places))
    gains = table.gradient(beside).reshape(len(beside), -1, grid.dims)[:, :, :states]
    _, distinct = np.unique((gains / (np.abs(gains).max() or 1)).round(9), True, axis=0)
    poles = np.linalg.eigvals(mpc.system.A + mpc.system.B @ gains[distinct])
    return np.sort_complex(poles)[np.argsort(-np.abs(poles).max(axis=1))]


def run_loop(mpc: MPC, law: Function, points: FloatArray, steps: int) -> FloatArray:
    """Return the points after some steps of the loop. A state that overflows is NaN."""
    points = points.copy()
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(steps):
            points[:, : mpc.sizes["x"]] += _drift(mpc, points, law(points))
    return np.where(np.isfinite(points), points, np.nan)


def _newton(mpc: MPC, law: Function, points: FloatArray, spans: FloatArray) -> FloatArray:
    """Solve x+ - x = 0 from each point, with a Jacobian by differences. NaN marks a failure."""
    states, points = len(spans), points.copy()
    nudges = NUDGE * spans[:, None] * np.eye(states, points.shape[1])

    def drift(points: FloatArray) -> FloatArray:
        return _drift(mpc, points, law(points)) / spans

    for _ in range(NEWTON_STEPS):
        now = drift(points)
        moving = np.flatnonzero(np.abs(now).max(axis=1) > AT_REST)
        if not len(moving):
            break
        slopes = np.stack([drift(points[moving] + nudge) - now[moving] for nudge in nudges], 2)
        inverses = np.linalg.pinv(np.nan_to_num(slopes) / NUDGE, rtol=RANK_TOLERANCE)
        points[moving, :states] -= spans * np.einsum("kij,kj->ki", inverses, now[moving])
    points[~(np.abs(drift(points)).max(axis=1) <= AT_REST)] = np.nan
    return points


def _displaced(mpc: MPC, grid: Grid, points: FloatArray) -> FloatArray:
    """Move the states of the points at random, by a fraction of a cell and within the grid."""
    states = mpc.sizes["x"]
    steps = np.random.default_rng(0).normal(0, NEARBY, (len(points), states))
    moved = from_cell_units(grid, to_cell_units(grid, points) + steps @ np.eye(states, grid.dims))
    return np.hstack([moved[:, :states], points[:, states:]])


def _unconstrained_loop(mpc: MPC) -> FloatArray:
    """Return the closed loop's matrix where no limit binds."""
    states, inputs = mpc.system.B.shape
    return np.asarray(mpc.system.A + mpc.system.B @ mpc.program.unconstrained_law[:inputs, :states])


def _drift(mpc: MPC, points: FloatArray, inputs: FloatArray) -> FloatArray:
    """Return x+ - x, the change of the state in one step under these inputs."""
    x, measured = points[:, : mpc.sizes["x"]], points[:, mpc.sizes["x"] : -mpc.sizes["r"] or None]
    return with_one(np.hstack([x, inputs, measured])) @ mpc.system.state_map.T - x


@dataclass(frozen=True, eq=False)
class SettlingTrials:
    """Runs that start at many distances from the exact loop's equilibria, `resting`."""

    mpc: MPC
    domain: FloatArray
    resting: FloatArray

    def share_settled(self, law: Function) -> float:
        """Of the runs that settle under the exact law, return the share that do under this one."""
        if not len(self.resting) or not self._exact.any():
            return np.nan
        return float(self._settle(law)[self._exact].mean())

    @cached_property
    def _exact(self) -> BoolArray:
        return self._settle(self.mpc)

    def _settle(self, law: Function) -> BoolArray:
        """Tell which runs end near the equilibrium that they started beside."""
        states, spans = self.mpc.sizes["x"], np.ptp(self.domain, axis=0)
        goals = np.resize(self.resting, (TRIAL_RUNS, len(spans)))
        directions = np.random.default_rng(0).normal(size=(TRIAL_RUNS, states))
        distances = np.geomspace(NEAREST, FARTHEST, TRIAL_RUNS)
        steps = directions * (distances / np.abs(directions).max(axis=1))[:, None]
        starts = np.clip(goals + spans * (steps @ np.eye(states, len(spans))), *self.domain)
        ends = run_loop(self.mpc, law, starts, settling_steps(self.mpc))
        allowed = CONTRACTION * distances if len(spans) == states else OFFSET
        return np.asarray((np.abs(ends - goals) / spans).max(axis=1) <= allowed)


def held_signals(mpc: MPC, count: int, p: Any, d: Any, reference: Any) -> FloatArray:
    """Return [p, d, r] at each of `count` instants."""
    given = {"p": p, "d": d, "reference": reference}
    return np.hstack([signal_rows(given[k], count, mpc.sizes[k[0]], k) for k in given])


def signal_rows(value: Any, count: int, size: int, name: str) -> FloatArray:
    """Return a signal at each of `count` instants, given as a constant or as such rows."""
    if value is None and size:
        raise InputError(f"{name} is missing: this problem's has {size} entries")
    array = finite_array(() if value is None else value, name)
    if array.size == size:
        return np.tile(array.ravel(), (count, 1))
    if array.shape == (count, size) or (size == 1 and array.shape in ((count,), (1, count))):
        return array.reshape(count, size)
    raise InputError(
        f"{name} must have {size} entries, or a row of them for each of the {count} instants, "
        f"not the shape {array.shape}"
    )
