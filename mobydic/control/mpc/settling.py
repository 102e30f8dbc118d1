"""Whether a table's loop settles where the exact loop does, and knots that help it to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mobydic.approximation.sampling import Function
from mobydic.arguments import BoolArray, FloatArray
from mobydic.control.mpc.equilibria import TRIAL_RUNS, after, settling_steps
from mobydic.control.mpc.problem import MPC
from mobydic.simplicial import Grid

NEAREST, FARTHEST = 1e-3, 0.1  # starts, as shares of an axis
CLOSER = 0.1
OFFSET = 0.01  # of an axis: a table need not be exact along a line of equilibria
NARROWINGS = (1.0, 1 / 2, 1 / 4, 1 / 16, 1 / 64, 1 / 256)
AT_THE_EDGE = 1e-6  # of an axis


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


def closing_in(grid: Grid, point: FloatArray, movable: Sequence[bool]) -> Iterator[Grid]:
    """Yield grids of the same size with a vertex at the point, and ever narrower cells around it.

    Every vertex keeps the input limits. So a table can have the law's gain at the point only if
    its cells there are about as small as the region in which no limit binds.
    """
    seen = {np.concatenate(grid.knots).tobytes()}
    for narrowing in NARROWINGS:
        axes = [
            _graded(knots, centre, narrowing) if free and len(knots) > 2 else knots
            for knots, centre, free in zip(grid.knots, point, movable, strict=True)
        ]
        if (key := np.concatenate(axes).tobytes()) not in seen:
            seen.add(key)
            yield Grid(axes)


def _graded(knots: FloatArray, centre: float, narrowing: float) -> FloatArray:
    low, high, count = knots[0], knots[-1], len(knots) - 1
    share = (centre - low) / (high - low)
    if min(share, 1 - share) <= AT_THE_EDGE:
        centre, below = (low, 0) if share < 0.5 else (high, count)
    else:
        fewest = min(2, count // 2)  # a side needs two intervals to have a narrow one
        below = int(np.clip(round(share * count), fewest, count - fewest))
    lower = centre + (low - centre) * _widening(below, narrowing)[::-1]
    upper = centre + (high - centre) * _widening(count - below, narrowing)
    return np.concatenate([[low], np.concatenate([lower, [centre], upper])[1:-1], [high]])


def _widening(count: int, narrowing: float) -> FloatArray:
    """Return `count` places up to 1: even ones, of which the first is moved in by this factor."""
    return np.arange(1, count + 1) / max(count, 1) * np.geomspace(1, narrowing, count)[::-1]
