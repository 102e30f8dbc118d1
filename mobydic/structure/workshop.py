"""What every step of the search works with: the rows, the rulers and the effort left."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.data.columns import Columns
from mobydic.data.rows import Block, Samples
from mobydic.solvers.cost import NOMINAL_FLOPS_PER_SECOND
from mobydic.structure.evidence import Evidence
from mobydic.structure.pieces import Piece, Shape, total_size
from mobydic.structure.rulers import Ruler
from mobydic.structure.screening import Screen
from mobydic.threads import blas_threads_for

SCREENED_ROWS = 2**15


class Workshop:
    """Effort is counted in estimated seconds, never measured ones, so a search repeats exactly."""

    def __init__(
        self,
        block: Block,
        independent: float,
        rulers: dict[int, Ruler],
        order: int,
        report: Callable[[float], object],
    ) -> None:
        """The weights are scaled to add up to the number of `independent` rows."""
        self.X, self.y, self.rows = block.X, block.y, max(round(independent), 1)
        self.weights = block.weights
        if self.weights is not None or self.rows != len(self.y):
            weights = np.ones(len(self.y)) if self.weights is None else self.weights
            self.weights = weights * (self.rows / weights.sum())
        self.rulers, self.order, self._report = rulers, order, report
        self.samples = self.samples_of(self.y)
        self.tried: set[tuple[int, ...]] = set()
        self.spent = 0.0

    @cached_property
    def screen(self) -> Screen:
        """The screen, on as many rows as it needs."""
        X = self.X[:SCREENED_ROWS]
        weights = np.ones(len(X)) if self.weights is None else self.weights[:SCREENED_ROWS]
        return Screen(self.rulers, X, weights)

    @property
    def negligible(self) -> float:
        """A gain in deviance that is worth less than 0.2% of the error, and could be chance."""
        return min(self.rows / 300, 12.0)

    def luck(self, used: int) -> float:
        """Return the gain in deviance that chance gives the weakest of the best `used` inputs."""
        return float(2 * np.log(len(self.rulers) / used))

    def samples_of(self, targets: FloatArray) -> Samples:
        """Return the rows with other targets."""
        weights = None if self.weights is None else Columns.of(self.weights, "weights")
        redundancy = np.full(targets.shape[1], len(self.y) / self.rows)
        return Samples(
            (Columns.of(self.X, "X"),), Columns.of(targets, "y"), weights, redundancy=redundancy
        )

    def shape(
        self, columns: Sequence[int], intervals: int | Sequence[int], damped: bool = False
    ) -> Shape:
        """Return a shape with about this many intervals on each axis.

        A `damped` one pays for its slopes too, which keeps it tame where rows are few. Planes
        must then be free in other pieces.
        """
        rulers = tuple(self.rulers[column] for column in columns)
        counts = np.minimum(intervals, [ruler.most_intervals for ruler in rulers])
        return Shape(
            tuple(columns),
            rulers,
            tuple(counts.tolist()),
            (2, 1) if damped and self.order == 2 else (self.order,),
        )

    def line(self, column: int) -> Piece:
        """Return the simplest piece that reads an input."""
        return Piece.fresh(self.shape([column], 1), self.rows, stiffness=0.1)

    def slope_gain(self, column: int, targets: FloatArray) -> float:
        """Return the most that a line in one input would take off an output's sum of squares."""
        centred = self.X[:, column] - np.average(self.X[:, column], weights=self.weights)
        weighted = centred if self.weights is None else centred * self.weights
        return float(np.max((weighted @ targets) ** 2) / (weighted @ centred + 1e-300))

    def starting_intervals(self, dims: int) -> int:
        """Return the intervals an axis with which a new piece starts."""
        return {1: 16, 2: 8 if self.rows >= 300 else 4, 3: 4}.get(dims, 2)

    def cost(self, pieces: Sequence[Piece], size: int | None = None) -> float:
        """Estimate the seconds of one step of tuning these pieces, or ones of another `size`."""
        size = size or total_size(pieces)
        reach = size if pieces[1:] else min(5 * size // len(pieces[0].shape.knots[-1]), 2 * size)
        return size * reach * (reach + 1500) / 9e10 + 2e-4 * len(pieces) + 1e-3

    def weigh(self, pieces: Sequence[Piece], samples: Samples | None = None) -> Evidence:
        """Fit the pieces to the rows, or to other targets."""
        slots = sum(len(piece.shape.columns) + 1 for piece in pieces)
        summing = len(self.y) * slots * (slots + 4) * 4e-10 + len(pieces) ** 2 * 2e-5
        self.spend(self.cost(pieces) / 2 + 3e-3 + summing)
        with blas_threads_for(self.cost(pieces) * NOMINAL_FLOPS_PER_SECOND):
            return Evidence.of(pieces, samples or self.samples)

    def spend(self, seconds: float) -> None:
        """Count effort."""
        self.spent += seconds
        self._report(seconds)
