"""Where a closed loop rests, and its poles there."""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product

import numpy as np

from mobydic.approximation.sampling import Function, Sampled, places_of, points_at, spread_over
from mobydic.arguments import BoolArray, FloatArray
from mobydic.control.mpc.matrices import with_one
from mobydic.control.mpc.problem import MPC
from mobydic.errors import TooLargeError
from mobydic.simplicial import Grid, PWASFunction

NEWTON_STEPS = 8
NUDGE = 1e-6  # of an axis, or of a cell
AT_REST = 1e-11  # of an axis, in one step
MOST_STATES = 7
RESTING_POINTS, TRIAL_RUNS = 1024, 256
FEW_FREE = 0.1
NEARBY = 0.3  # cells
TIME_CONSTANTS, FEWEST_STEPS, MOST_STEPS = 30, 100, 1000

NEAREST, FARTHEST = 1e-3, 0.1  # starts, as shares of an axis
CLOSER = 0.1
OFFSET = 0.01  # of an axis: a table need not be exact along a line of equilibria


def free_equilibria(mpc: MPC, held: FloatArray) -> FloatArray:
    """Return the points [x, p, d, r] where the loop rests if no limit binds, for rows [p, d, r]."""
    states, inputs = mpc.system.B.shape
    law = mpc.program.free_law[:inputs]
    points = np.column_stack([np.zeros((len(held), states)), held])
    drift = _drift(mpc, points, with_one(points) @ law.T)
    points[:, :states] = drift @ np.linalg.pinv(np.eye(states) - _free_loop(mpc)).T
    return points


def equilibria(mpc: MPC, law: Function, points: FloatArray, spans: FloatArray) -> FloatArray:
    """Move the states of these points to where the loop under `law` rests, by Newton's method.

    Where that fails, the loop runs for a while, and it has another try. A row for which that fails
    too is NaN. `spans` holds the size of each state.
    """
    found = _newton(mpc, law, points, spans)
    if (failed := np.isnan(found[:, 0])).any():
        found[failed] = _newton(mpc, law, after(mpc, law, points[failed], FEWEST_STEPS), spans)
    return found


def resting_points(mpc: MPC, domain: FloatArray) -> FloatArray:
    """Return a regulator's equilibrium, or equilibria over the range of p, d and r.

    The law has kinks among those that a limit holds in place, so they count only if few are free.
    """
    states = mpc.sizes["x"]
    spans = np.ptp(domain, axis=0)[:states]
    count = RESTING_POINTS if domain.shape[1] > states else 1
    points = free_equilibria(mpc, spread_over(domain, count, np.random.default_rng(0))[:, states:])
    free = (np.abs(_drift(mpc, points, mpc(points))) <= AT_REST * spans).all(axis=1)
    return points[free] if free.mean() >= FEW_FREE else equilibria(mpc, mpc, points, spans)


def around(mpc: MPC, grid: Grid, resting: FloatArray, count: int) -> Sampled:
    """Sample the law at states a fraction of a cell away from the equilibria."""
    points = _displaced(mpc, grid, np.resize(resting, (count, grid.dims)))
    return Sampled.of(points, mpc(points), 1.0)


def settling_error(mpc: MPC, table: PWASFunction, resting: FloatArray) -> float:
    """Run the table's loop from near the equilibria, and return how far from them it ends.

    That is a mean over the runs, as a share of the domain.
    """
    grid = table.basis.terms[0].grid
    goals = np.resize(resting, (TRIAL_RUNS, grid.dims))
    points = after(mpc, table, _displaced(mpc, grid, goals), settling_steps(mpc))
    distances = (np.abs(points - goals) / np.ptp(grid.domain, axis=0)).max(axis=1)
    return float(np.fmin(distances, 1.0).mean())


def settling_steps(mpc: MPC) -> int:
    """Return a length of run in which the exact loop settles, if no limit binds."""
    decay = 1 - np.abs(np.linalg.eigvals(_free_loop(mpc))).max()
    return max(FEWEST_STEPS, int(TIME_CONSTANTS / max(decay, TIME_CONSTANTS / MOST_STEPS)))


def local_poles(mpc: MPC, table: PWASFunction, point: FloatArray) -> np.ndarray:
    """Return the loop's poles under each affine piece of the table that meets at the point."""
    states, grid = mpc.sizes["x"], table.basis.terms[0].grid
    if states > MOST_STATES:
        raise TooLargeError(f"Poles are listed for up to {MOST_STATES} states, not {states}")
    # Pieces meet where fractions of cells tie, and these steps break the ties in every way.
    orders = np.array(list(permutations(range(1, states + 1))))
    steps = (orders[:, None] * list(product((-1, 1), repeat=states))).reshape(-1, states)
    places = places_of(grid, point[None]) + NUDGE * steps @ np.eye(states, grid.dims)
    beside = np.where(table.basis.beyond(point), point, points_at(grid, places))
    gains = table.gradient(beside).reshape(len(beside), -1, grid.dims)[:, :, :states]
    _, distinct = np.unique((gains / (np.abs(gains).max() or 1)).round(9), True, axis=0)
    poles = np.linalg.eigvals(mpc.system.A + mpc.system.B @ gains[distinct])
    return np.sort_complex(poles)[np.argsort(-np.abs(poles).max(axis=1))]


def after(mpc: MPC, law: Function, points: FloatArray, steps: int) -> FloatArray:
    """Return where the loop is after some steps."""
    points = points.copy()
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(steps):
            points[:, : mpc.sizes["x"]] += _drift(mpc, points, law(points))
    return np.where(np.isfinite(points), points, np.nan)


def _newton(mpc: MPC, law: Function, points: FloatArray, spans: FloatArray) -> FloatArray:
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
        inverses = np.linalg.pinv(np.nan_to_num(slopes) / NUDGE, rtol=1e-8)
        points[moving, :states] -= spans * np.einsum("kij,kj->ki", inverses, now[moving])
    points[~(np.abs(drift(points)).max(axis=1) <= AT_REST)] = np.nan
    return points


def _displaced(mpc: MPC, grid: Grid, points: FloatArray) -> FloatArray:
    states = mpc.sizes["x"]
    steps = np.random.default_rng(0).normal(0, NEARBY, (len(points), states))
    moved = points_at(grid, places_of(grid, points) + steps @ np.eye(states, grid.dims))
    return np.hstack([moved[:, :states], points[:, states:]])


def _free_loop(mpc: MPC) -> FloatArray:
    """Return the closed loop's matrix where no limit binds."""
    states, inputs = mpc.system.B.shape
    return np.asarray(mpc.system.A + mpc.system.B @ mpc.program.free_law[:inputs, :states])


def _drift(mpc: MPC, points: FloatArray, inputs: FloatArray) -> FloatArray:
    """Return x+ - x."""
    x, measured = points[:, : mpc.sizes["x"]], points[:, mpc.sizes["x"] : -mpc.sizes["r"] or None]
    return with_one(np.hstack([x, inputs, measured])) @ mpc.system.state_map.T - x


@dataclass(frozen=True, eq=False)
class Trials:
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
        states, spans = self.mpc.sizes["x"], np.ptp(self.domain, axis=0)
        goals = np.resize(self.resting, (TRIAL_RUNS, len(spans)))
        ways = np.random.default_rng(0).normal(size=(TRIAL_RUNS, states))
        distances = np.geomspace(NEAREST, FARTHEST, TRIAL_RUNS)
        steps = ways * (distances / np.abs(ways).max(axis=1))[:, None]
        starts = np.clip(goals + spans * (steps @ np.eye(states, len(spans))), *self.domain)
        ends = after(self.mpc, law, starts, settling_steps(self.mpc))
        allowed = CLOSER * distances if len(spans) == states else OFFSET
        return np.asarray((np.abs(ends - goals) / spans).max(axis=1) <= allowed)
