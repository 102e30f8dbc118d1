"""Where the knots of one input go, for any number of intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import FloatArray

BY_DISTANCE = 0.25  # the rest of a position is by rank; this part keeps knots in the tails
HEAVIEST_VALUE = 0.1  # share of the rows; one common value needs one knot, not a stretch of them
NEARLY_EVEN = 0.05  # beyond sampling noise; even knots are quicker to evaluate, and easier to read
MOST_INTERVALS = 512
SAME_VALUE = 1e-10  # of the range
FLANK = 6  # marks on each side of a gap, whose spacing it is set against
HOLE_SPACINGS, NARROWEST_HOLE = 12, 0.04  # a hole's least width: in those, and of the range
HOLE_MARKS = 128  # to the whole range
TAIL_ROWS, TAIL_LENGTHS, WIDEST_MARGIN = 8, 6.0, 0.9
FEWEST_OF_A_LOG = 200  # rows that stand for it, however few of them are independent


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
    margins: tuple[float, float] = (0.0, 0.0)
    """By how much the first and the last cell are stretched past the marks."""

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
        marks, shares = _with_holes_filled(marks, shares)
        ranks, distances = np.cumsum(shares) - shares / 2, (marks - ends[0]) / span
        ranks = (ranks - ranks[0]) / (ranks[-1] - ranks[0])
        gap = np.abs(ranks - distances).max()
        sparse_lattice = len(distinct) < len(values) / 4 and len(marks) <= MOST_INTERVALS
        if gap < NEARLY_EVEN + 1 / np.sqrt(len(values)) and not sparse_lattice:
            return cls(marks, distances, even=True, required=tuple(required))
        positions = BY_DISTANCE * distances + (1 - BY_DISTANCE) * ranks
        return cls(marks, positions, required=tuple(required))

    @classmethod
    def for_knots(cls, knots: FloatArray) -> Self:
        """Keep the user's knots."""
        return cls(knots, (knots - knots[0]) / (knots[-1] - knots[0]), given=True)

    def widened(self, below: float, above: float) -> Self:
        """Reach further at both ends. Even knots stay even, and other knots stay where they are."""
        if not self.even:
            return replace(self, margins=(below, above))
        marks = np.unique([self.marks[0] - below, *self.marks, self.marks[-1] + above])
        return replace(self, marks=marks, positions=(marks - marks[0]) / np.ptp(marks))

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
        knots = np.array(self._with_required(knots, intervals))
        knots[[0, -1]] += -self.margins[0], self.margins[1]
        return knots

    def knot_positions(self, knots: FloatArray) -> FloatArray:
        """Return the positions of knots. A stretched cell keeps its scale."""
        positions, inside = self.position(knots), knots.clip(self.marks[0], self.marks[-1])
        scales = (np.diff(positions) / np.diff(inside))[[0, -1]]
        positions[[0, -1]] += scales * (knots - inside)[[0, -1]]
        return positions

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


def margins(values: FloatArray, independent: int) -> FloatArray:
    """Return how far below and above an input's values new rows are still likely to fall.

    Each tail is taken to decay exponentially, with the mean excess of the outermost few rows as
    its length. So few rows can understate it, so the other tail may double it. The
    levels of a design have no tail. `values` must be in random order.
    """
    distinct = np.unique(values)
    steps = np.diff(distinct)
    if len(distinct) < 3 or np.ptp(steps) <= 1e-6 * steps.max():
        return np.zeros(2)
    ordered = np.sort(values[: max(independent, FEWEST_OF_A_LOG)])
    count = min(TAIL_ROWS, len(ordered) - 1)
    lengths = [
        ordered[count] - ordered[:count].mean(),
        ordered[-count:].mean() - ordered[-count - 1],
    ]
    lengths = np.clip(lengths[::-1], lengths, 2 * np.array(lengths))
    is_level = (values[:, None] == distinct[[0, -1]]).sum(axis=0) > 1
    return np.minimum(TAIL_LENGTHS * lengths, WIDEST_MARGIN * steps.sum()) * ~is_level


def _with_holes_filled(marks: FloatArray, shares: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Mark each wide gap between densely sampled stretches, as if it had its share of the rows.

    By rank alone a hole would get no knots, and be far too stiff to bend.
    """
    gaps, span = np.diff(marks), marks[-1] - marks[0]
    inner = np.arange(FLANK, len(gaps) - FLANK)
    flanks = np.maximum(
        marks[inner] - marks[inner - FLANK], marks[inner + 1 + FLANK] - marks[inner + 1]
    )
    holes = inner[gaps[inner] > np.maximum(HOLE_SPACINGS * flanks / FLANK, NARROWEST_HOLE * span)]
    shares = shares / shares.sum() * (1 - gaps[holes].sum() / span)
    for hole in holes[::-1]:
        count = int(HOLE_MARKS * gaps[hole] / span)
        added = np.linspace(marks[hole], marks[hole + 1], count + 2)[1:-1]
        marks = np.insert(marks, hole + 1, added)
        shares = np.insert(shares, hole + 1, np.full(count, gaps[hole] / span / count))
    return marks, shares
