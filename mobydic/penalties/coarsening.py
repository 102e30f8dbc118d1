"""Which knots the next coarser grid of a multigrid cycle keeps.

A sweep smooths the error only along a vertex's stiffest axes, so only there may knots go. Stiff
axes and crowded stretches are thinned first, and the grid evens out as it shrinks.
"""

import numpy as np

from mobydic.arguments import BoolArray, IntArray
from mobydic.penalties.roughness import Roughness

NEAR = 1.7  # knots up to this many times as far apart as the closest count as just as stiff


def kept_knots(roughness: Roughness) -> list[IntArray]:
    """Return the knots to keep on each axis. That is all of them if none can go."""
    ties = [roughness.stiffness(i)[1:-1] for i in range(len(roughness.axes))]
    step = NEAR ** (2 * max(map(len, roughness.factors), default=0))
    least = max(tie.max(initial=0.0) for tie in ties) / step
    return [np.flatnonzero(~np.r_[False, _dropped(tie > least), False]) for tie in ties]


def _dropped(stiff: BoolArray) -> BoolArray:
    """Drop every other knot of each run of stiff ones."""
    places = np.arange(len(stiff))
    last_soft = np.maximum.accumulate(np.where(stiff, -1, places))
    return np.asarray((places - last_soft) % 2 == 1)
