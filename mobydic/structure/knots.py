"""Where the knots of one input go, for any number of intervals, and how far its domain reaches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import FloatArray
from mobydic.constraints.rows import mirrored_knots
from mobydic.structure.settings import MAX_INTERVALS

DISTANCE_SHARE = 0.25
"""Of a position, the part that goes by distance and not by rank. It keeps knots in the tails."""
MAX_VALUE_SHARE = 0.1
"""The most of the rows that one value counts for: it needs one knot, however common it is."""
NEARLY_EVEN = 0.05
"""Even knots are quicker to evaluate and easier to read, so they are taken where the values'
Kolmogorov-Smirnov distance from an even spread is within this of its sampling noise."""
ROWS_PER_LEVEL = 4
"""With more rows than this for each distinct value, an input has levels, which get the knots."""
SAME_VALUE = 1e-10
"""Values closer than this share of the range differ only by rounding."""
REQUIRED_CLEARANCE = 0.21
"""A knot within this share of a cell of a required knot gives way, or it would leave a sliver."""

HOLE_FLANK = 6
"""A gap is set against the mean spacing of this many values on either side."""
HOLE_SPACINGS = 12
"""A hole is wider than this many of those spacings, which chance rarely leaves empty."""
NARROWEST_HOLE = 0.04
"""As a share of the range. One straight cell bridges a narrower gap well enough."""
HOLE_SITES = 128
"""Holes are filled with sites at this many to the whole range, so the narrowest gets five."""

TAIL_ROWS = 8
"""The outermost rows from which a tail's length is estimated. More would reach into the bulk."""
TAIL_LENGTHS = 6.0
"""The margin, in those lengths. Of the new rows past the old ones, exp(-6) fall past it too."""
WIDEST_MARGIN = 0.9
"""As a share of the range, so that a heavy tail cannot leave the rows in a corner of the table."""
SET_POINT_ERROR, FEWEST_SET_POINTS = 0.5, 8
"""Even set points are rounded or missed a little, so their steps may differ by this share of the
largest. So many values drawn at random come that close to even about once in 2,000 times."""
MOST_STRETCH = 10.0
"""Of an end cell by the margin. A shorter cell would carry its noise far out as a slope."""
MIN_TAIL_SAMPLE = 200
"""A log may be worth only a few independent rows, but this many still show its spread."""


@dataclass(frozen=True, eq=False)
class KnotPlacement:
    """Quantile knots for one input.

    The sites are the places where a knot may go: mostly the input's distinct values. Each has a
    position from 0 to 1, which blends its distance along the range with its rank among the rows:

        position = s * distance + (1 - s) * rank,    s = DISTANCE_SHARE

    Knots are the sites nearest to evenly spaced positions, and roughness is measured by position.
    So a skewed input gets its detail where its rows are. Doubling the intervals keeps the knots.
    """

    sites: FloatArray
    """Rising, from one end of the domain to the other."""
    positions: FloatArray
    """Of each site."""
    is_even: bool = False
    """Whether the knots ignore the sites, and are spread evenly from the first to the last."""
    required: tuple[float, ...] = ()
    """Coordinates that always get a knot, since a constraint needs one there."""
    is_given: bool = False
    """Whether the sites are the user's own knots, which are all used and never changed."""
    is_categorical: bool = False
    """Whether those knots are the codes of levels, which have no order."""
    margins: tuple[float, float] = (0.0, 0.0)
    """By how much the first and the last cell are stretched past the sites."""
    centre: float | None = None
    """About which the knots must mirror each other, for a symmetric function."""

    @classmethod
    def for_values(
        cls, values: FloatArray, weights: FloatArray, ends: FloatArray, required: Sequence[float]
    ) -> Self:
        """Place knots for an input's `values` (m,), between the two `ends` of its domain."""
        span = ends[1] - ends[0]
        distinct, which = np.unique(np.append(values.clip(*ends), ends), return_inverse=True)
        firsts = np.flatnonzero(np.diff(distinct, prepend=-np.inf) > SAME_VALUE * span)
        sites = np.append(distinct[firsts[:-1]], ends[1])

        # Each site's share of the rows' weight. The two ends were appended, and are no rows.
        shares = np.add.reduceat(np.bincount(which[:-2], weights, len(distinct)), firsts)
        shares = np.minimum(shares / shares.sum(), max(MAX_VALUE_SHARE, 1 / len(sites)))
        sites, shares = _with_holes_filled(sites, shares)

        distances = (sites - ends[0]) / span
        ranks = np.cumsum(shares) - shares / 2
        ranks = (ranks - ranks[0]) / (ranks[-1] - ranks[0])
        is_even = np.abs(ranks - distances).max() < NEARLY_EVEN + 1 / np.sqrt(len(values))
        has_levels = len(distinct) < len(values) / ROWS_PER_LEVEL and len(sites) <= MAX_INTERVALS
        if is_even and not has_levels:
            return cls(sites, distances, is_even=True, required=tuple(required))
        positions = DISTANCE_SHARE * distances + (1 - DISTANCE_SHARE) * ranks
        return cls(sites, positions, required=tuple(required))

    @classmethod
    def for_knots(cls, knots: FloatArray) -> Self:
        """Keep the user's knots."""
        return cls(knots, (knots - knots[0]) / (knots[-1] - knots[0]), is_given=True)

    def widened(self, below: float, above: float) -> Self:
        """Reach further at both ends. Even knots stay even, and other knots stay where they are."""
        if not self.is_even:
            return replace(self, margins=(below, above))
        sites = np.unique([self.sites[0] - below, *self.sites, self.sites[-1] + above])
        return replace(self, sites=sites, positions=(sites - sites[0]) / np.ptp(sites))

    @cached_property
    def axes(self) -> dict[tuple[int, int], Any]:
        """Where `Axis.of` keeps the axes that it has built on this placement."""
        return {}

    @property
    def max_intervals(self) -> int:
        """The count past which more intervals give no more knots, or none that the rows need."""
        intervals = 1 if self.is_categorical else len(self.sites) - 1
        if self.is_even:  # the next power of two, which doublings can reach
            intervals = 1 << (intervals - 1).bit_length()
        return min(intervals, MAX_INTERVALS)

    def knots(self, intervals: int) -> FloatArray:
        """Return knots for about this many intervals. An input with few values gets fewer."""
        if self.is_given:
            return self.sites
        if self.is_even:
            knots = np.linspace(self.sites[0], self.sites[-1], intervals + 1)
        elif intervals >= len(self.sites) - 1:
            knots = self.sites
        else:
            # Rounded and offset, so that a change of units cannot flip a tie between two sites.
            midpoints = np.round((self.positions[:-1] + self.positions[1:]) / 2, 7)
            wanted = np.arange(1, intervals) / intervals + 3e-8
            nearest = np.searchsorted(midpoints, wanted)
            knots = self.sites[np.unique([0, *nearest, len(self.sites) - 1])]
        low, high = knots[[0, -1]] + np.multiply(self.margins, [1, -1]) / MOST_STRETCH
        inner = knots[1:-1]
        knots = np.r_[knots[0], inner[(inner > low) & (inner < high)], knots[-1]]
        knots = np.array(self._with_required(knots, intervals))
        knots[[0, -1]] += -self.margins[0], self.margins[1]
        return mirrored_knots(knots, self.centre)

    def knot_positions(self, knots: FloatArray) -> FloatArray:
        """Return the positions of knots. In the margins they are extrapolated, past 0 and 1."""
        positions, inside = self._positions_of(knots), knots.clip(self.sites[0], self.sites[-1])
        end_slopes = (np.diff(positions) / np.diff(inside))[[0, -1]]
        positions[[0, -1]] += end_slopes * (knots - inside)[[0, -1]]
        return positions

    def bins(self, values: FloatArray, count: int) -> NDArray[np.intp]:
        """Return each value's bin, among `count` bins of equal extent by position."""
        # Offset, so that a change of units cannot move a value that lies on an edge.
        return np.minimum(self._positions_of(values) * count + 3e-6, count - 1).astype(np.intp)

    def _positions_of(self, values: FloatArray) -> FloatArray:
        return np.interp(values, self.sites, self.positions)

    def _with_required(self, knots: FloatArray, intervals: int) -> FloatArray:
        """Add the required knots, in place of any inner knots that are too close to them."""
        low, high = knots[0], knots[-1]
        rounding = SAME_VALUE * (high - low)
        required = np.array([x for x in self.required if low + rounding < x < high - rounding])
        if not required.size:
            return knots
        inner = knots[1:-1]
        distances = np.abs(self._positions_of(inner)[:, None] - self._positions_of(required))
        is_clear = distances.min(axis=1) > REQUIRED_CLEARANCE / intervals
        return np.unique([low, high, *required, *inner[is_clear]])


def margins(values: FloatArray, independent_rows: int) -> FloatArray:
    """Return how far below and above an input's values new rows are still likely to fall.

    This is a peaks-over-threshold estimate. Each tail is taken to decay as exp(-x / length), and
    the mean excess of its outermost rows estimates that length. `values` (m,) must be in random
    order, since only as many are read as there are independent rows.

    The levels of a designed experiment have no tail. They show as evenly spaced values, or as an
    extreme value that occurs more than once.
    """
    distinct = np.unique(values)
    steps = np.diff(distinct)
    unevenness = SET_POINT_ERROR if len(distinct) >= FEWEST_SET_POINTS else 1e-6
    if len(distinct) < 3 or np.ptp(steps) <= unevenness * steps.max():
        return np.zeros(2)
    ordered = np.sort(values[: max(independent_rows, MIN_TAIL_SAMPLE)])
    count = min(TAIL_ROWS, len(ordered) - 1)
    lower = ordered[count] - ordered[:count].mean()
    upper = ordered[-count:].mean() - ordered[-count - 1]
    # So few rows can understate a tail, so it is raised towards the other, to at most double.
    lengths = np.clip([upper, lower], [lower, upper], [2 * lower, 2 * upper])
    is_level = (values[:, None] == distinct[[0, -1]]).sum(axis=0) > 1
    return np.where(is_level, 0.0, np.minimum(TAIL_LENGTHS * lengths, WIDEST_MARGIN * steps.sum()))


def _with_holes_filled(sites: FloatArray, shares: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Add sites in each wide gap between dense stretches, with a share that matches its width.

    By rank alone a hole would get no knots, and be far too stiff to bend.
    """
    gaps, span = np.diff(sites), sites[-1] - sites[0]
    inner = np.arange(HOLE_FLANK, len(gaps) - HOLE_FLANK)
    before = sites[inner] - sites[inner - HOLE_FLANK]
    after = sites[inner + 1 + HOLE_FLANK] - sites[inner + 1]
    least = np.maximum(
        HOLE_SPACINGS * np.maximum(before, after) / HOLE_FLANK, NARROWEST_HOLE * span
    )
    holes = inner[gaps[inner] > least]
    shares = shares / shares.sum() * (1 - gaps[holes].sum() / span)
    for hole in holes[::-1]:  # from the right, so that inserting moves no hole that is still to do
        count = int(HOLE_SITES * gaps[hole] / span)
        added = np.linspace(sites[hole], sites[hole + 1], count + 2)[1:-1]
        sites = np.insert(sites, hole + 1, added)
        shares = np.insert(shares, hole + 1, np.full(count, gaps[hole] / span / count))
    return sites, shares
