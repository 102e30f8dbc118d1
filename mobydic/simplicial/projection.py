"""Move a function's outputs into the set that their limits allow, in a fixed number of steps."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import float64, int64
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray, IntArray, finite_array, real_array
from mobydic.compiling import kernel, reads, writes
from mobydic.errors import InputError

UNIT_SLOPE = 1e-9  # by which rounding may keep a row's slope along its stage's direction from 1
NO_ROW = -1
BLOCK = 128  # points at a time, whose signals stay in the fastest cache


@dataclass(frozen=True, eq=False)
class Stage:
    """The shortest move y + t * direction that gives lower <= rows @ [x; y] <= upper.

    Each row rises by 1 along the direction, so it allows an interval of t. From t = 0, t is
    clipped to each interval in turn. So where rows contradict each other, the later one wins.
    """

    direction: FloatArray
    """An entry an output."""
    rows: FloatArray
    """Limits x (inputs + outputs)."""
    lower: FloatArray
    """An entry a row, which may be -inf."""
    upper: FloatArray
    """An entry a row, which may be inf."""

    def __post_init__(self) -> None:
        for name in ("direction", "rows"):
            object.__setattr__(self, name, finite_array(getattr(self, name), name))
        lower, upper = _checked_sides(self.lower, self.upper, "A projection's rows")
        object.__setattr__(self, "lower", lower)
        object.__setattr__(self, "upper", upper)
        rows, outputs = self.rows, self.direction.size
        if not (rows.ndim == 2 and len(rows) == len(lower) > 0 and rows.shape[1] > outputs):
            raise InputError("A projection's stage needs rows on [x; y], and two bounds for each")
        if (np.abs(rows[:, -outputs:] @ self.direction - 1) > UNIT_SLOPE).any():
            raise InputError("Each row of a projection must rise by 1 along its stage's direction")

    def apply(self, signals: FloatArray) -> IntArray:
        """Move the outputs in rows [x, y] in place. Return the row that set each t, or NO_ROW."""
        active = np.empty(len(signals), np.int64)
        _apply_stage()(self.direction, self.rows, self.lower, self.upper, signals, active)
        return active


@dataclass(frozen=True, eq=False)
class Projection:
    """Stages that each move the outputs along one direction, and then a clip to a box.

    With one output, that is the nearest value that the limits allow. With several, it is the
    nearest along each direction in turn, which needs no iteration and so takes a bounded time.
    """

    box: FloatArray
    """The outputs' minima, then their maxima. They are finite."""
    stages: tuple[Stage, ...] = ()

    def __post_init__(self) -> None:
        box = finite_array(self.box, "The outputs' limits")
        if box.ndim != 2 or len(box) != 2 or (box[0] > box[1]).any():
            raise InputError("The outputs' limits must be a row of minima and a row of maxima")
        object.__setattr__(self, "box", box)

    @classmethod
    def clip(cls, lower: ArrayLike, upper: ArrayLike) -> Self:
        """Return the projection that only clips."""
        return cls(np.array(np.broadcast_arrays(np.ravel(lower), np.ravel(upper)), np.float64))

    @property
    def row_count(self) -> int:
        """The number of rows in all stages."""
        return sum(len(stage.rows) for stage in self.stages)

    def __call__(self, points: FloatArray, values: FloatArray) -> FloatArray:
        """Return the projected values (N x outputs) at the points (N x inputs)."""
        if self.stages:
            signals = side_by_side(points, values)
            for stage in self.stages:
                stage.apply(signals)
            values = signals[:, points.shape[1] :]
        return np.asarray(np.clip(values, *self.box))

    def gradient(self, points: FloatArray, values: FloatArray, slopes: FloatArray) -> FloatArray:
        """Return the slopes of the projected values, given theirs, as N x outputs x inputs."""
        inputs, signals = points.shape[1], side_by_side(points, values)
        for stage in self.stages:
            active = stage.apply(signals)
            rows = np.where(active[:, None] == NO_ROW, 0.0, stage.rows[active])
            rise = rows[:, :inputs] + np.einsum("ko,koi->ki", rows[:, inputs:], slopes)
            slopes = slopes - stage.direction[:, None] * rise[:, None]
        clipped = (signals[:, inputs:] < self.box[0]) | (signals[:, inputs:] > self.box[1])
        return np.where(clipped[:, :, None], 0.0, slopes)


def side_by_side(points: FloatArray, values: FloatArray) -> FloatArray:
    """Return the rows [x, y] as a new array that a stage can change."""
    return np.ascontiguousarray(np.hstack([points, values]), np.float64)


def _checked_sides(lower: ArrayLike, upper: ArrayLike, name: str) -> tuple[FloatArray, FloatArray]:
    low, high = (np.array(real_array(side, name), np.float64).ravel() for side in (lower, upper))
    if low.shape != high.shape or not ((low <= high) & (low < np.inf) & (high > -np.inf)).all():
        raise InputError(f"{name} need lower bounds that are at most their upper bounds")
    return low, high


@kernel(
    reads(float64, 1),
    reads(float64, 2),
    reads(float64, 1),
    reads(float64, 1),
    writes(float64, 2),
    writes(int64, 1),
)
def _apply_stage(
    direction: FloatArray,
    rows: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
    signals: FloatArray,
    active: IntArray,
) -> None:
    """Run a stage on each row of `signals`. A NaN fails every comparison, and so stays.

    Points are taken a block at a time and transposed, so that the inner loops are vectorised.
    """
    width = signals.shape[1]
    columns, values = np.zeros((width, BLOCK)), np.empty(BLOCK)
    moves, chosen = np.empty(BLOCK), np.empty(BLOCK, np.int64)
    for first in range(0, len(signals), BLOCK):
        count = min(BLOCK, len(signals) - first)
        for k in range(count):
            moves[k], chosen[k] = 0.0, NO_ROW
            for column in range(width):
                columns[column, k] = signals[first + k, column]
        for row in range(len(rows)):
            low, high = lower[row], upper[row]
            for k in range(count):
                values[k] = 0.0
            for column in range(width):
                gain = rows[row, column]
                for k in range(count):
                    values[k] += gain * columns[column, k]
            for k in range(count):
                move, least, most = moves[k], low - values[k], high - values[k]
                chosen[k] = row if (move < least) | (move > most) else chosen[k]
                move = least if move < least else move
                moves[k] = most if move > most else move
        for k in range(count):
            active[first + k] = chosen[k]
            for output in range(len(direction)):
                signals[first + k, width - len(direction) + output] += moves[k] * direction[output]
