"""Where the knots of one input go, for any number of intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import FloatArray

BY_DISTANCE = 0.25  # the rest of a position is by rank; this part keeps knots in the tails
HEAVIEST_VALUE = 0.1  # share of the rows; one common value needs one knot, not a stretch of them
NEARLY_EVEN = 0.05  # beyond sampling noise; even knots are quicker to evaluate, and easier to read
MOST_INTERVALS = 512
SAME_VALUE = 1e-10  # of the range


@dataclass(frozen=True, eq=False)
class Ruler:
    """Marks along an input, each with a position from 0 to 1 that mostly counts rows.

    Knots are marks evenly spaced by position, and roughness is measured by position. So skewed
    inputs get their detail where their rows are. Doubling the intervals keeps the knots.
    """

    marks: FloatArray
    positions: FloatArray
    even: bool = False
    """Whether knots are simply spread evenly from the first mark to the last."""
    required: tuple[float, ...] = ()
    given: bool = False
    """Whether the marks are the user's own knots."""

    @classmethod
    def for_values(
        cls, values: FloatArray, weights: FloatArray, ends: FloatArray, required: Sequence[float]
    ) -> Self:
        """Mark the distinct values of an input, and the `ends` of its domain."""
        span = ends[1] - ends[0]
        distinct, which = np.unique(np.append(values.clip(*ends), ends), return_inverse=True)
        firsts = np.flatnonzero(np.diff(distinct, prepend=-np.inf) > SAME_VALUE * span)
        marks = np.append(distinct[firsts[:-1]], ends[1])
        shares = np.add.reduceat(np.bincount(which[:-2], weights, len(distinct)), firsts)
        shares = np.minimum(shares / shares.sum(), max(HEAVIEST_VALUE, 1 / len(marks)))
        ranks, distances = np.cumsum(shares) - shares / 2, (marks - ends[0]) / span
        ranks = (ranks - ranks[0]) / (ranks[-1] - ranks[0])
        gap = np.abs(ranks - distances).max()
        sparse_lattice = len(marks) < len(values) / 4 and len(marks) <= MOST_INTERVALS
        if gap < NEARLY_EVEN + 1 / np.sqrt(len(values)) and not sparse_lattice:
            return cls(marks, distances, even=True, required=tuple(required))
        positions = BY_DISTANCE * distances + (1 - BY_DISTANCE) * ranks
        return cls(marks, positions, required=tuple(required))

    @classmethod
    def for_knots(cls, knots: FloatArray) -> Self:
        """Keep the user's knots."""
        return cls(knots, (knots - knots[0]) / (knots[-1] - knots[0]), given=True)

    @property
    def most_intervals(self) -> int:
        """The count past which more intervals give no more knots, or none that the rows need."""
        cells = len(self.marks) - 1
        return (
            min(1 << (cells - 1).bit_length(), MOST_INTERVALS)
            if self.even
            else min(cells, MOST_INTERVALS)
        )

    def knots(self, intervals: int) -> FloatArray:
        """Return knots for about this many intervals. Few-valued inputs get fewer."""
        if self.given:
            return self.marks
        if self.even:
            knots = np.linspace(self.marks[0], self.marks[-1], intervals + 1)
        elif intervals >= len(self.marks) - 1:
            knots = self.marks
        else:
            # Rounded, so that a change of units cannot flip a tie between two marks.
            middles = np.round((self.positions[:-1] + self.positions[1:]) / 2, 7)
            wanted = np.arange(1, intervals) / intervals + 3e-8
            knots = self.marks[np.unique([0, *np.searchsorted(middles, wanted), len(middles)])]
        return self._with_required(knots, intervals)

    def position(self, values: FloatArray) -> FloatArray:
        """Return the positions of any values."""
        return np.interp(values, self.marks, self.positions)

    def bins(self, values: FloatArray, count: int) -> NDArray[np.intp]:
        """Sort values into `count` bins of equal extent by position."""
        return np.minimum(self.position(values) * count + 3e-6, count - 1).astype(np.intp)

    def _with_required(self, knots: FloatArray, intervals: int) -> FloatArray:
        low, high = knots[0], knots[-1]
        margin = SAME_VALUE * (high - low)
        inner = np.array([x for x in self.required if low + margin < x < high - margin])
        if not inner.size:
            return knots
        distances = np.abs(self.position(knots[1:-1])[:, None] - self.position(inner)).min(axis=1)
        return np.unique([low, high, *inner, *knots[1:-1][distances > 0.21 / intervals]])
