"""A basis packed into the few flat arrays that the kernels read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.simplicial import kernels
from mobydic.simplicial.grid import Grid, rounding_margin

MOST_BUCKETS_PER_CELL = 32  # bounds the memory of an axis with one very narrow cell
BUCKETS_IN_NARROWEST = 1.25  # above 1, so that no bucket holds two knots despite rounding


class Group(NamedTuple):
    """The terms that have the same number of axes, which one call of a kernel handles."""

    dims: int
    """The number of axes."""
    members: list[int]
    """The indices of those terms in the basis."""
    arrays: tuple[kernels.Unrolled, FloatArray, FloatArray]
    """The first three arguments of the kernels: a tuple of length `dims`, which they are compiled
    for; the axes' fields, as terms x dims x fields; and all knots and buckets in one vector."""


def pack(
    terms: Sequence[tuple[Grid, tuple[int, ...]]], slots: Sequence[slice]
) -> tuple[Group, ...]:
    """Return the kernels' arrays for terms, each a grid and the input columns that it reads."""
    tables, lookups = [], []
    vertex = stored = 0
    for (grid, columns), own_slots in zip(terms, slots, strict=True):
        axes = np.zeros((grid.dims, kernels.FIRST_SLOT + 1))
        axes[:, kernels.COLUMN] = columns
        axes[:, kernels.STRIDE] = grid.strides
        axes[:, kernels.CELLS] = grid.intervals
        axes[:, kernels.FIRST_VERTEX], axes[:, kernels.FIRST_SLOT] = vertex, own_slots.start
        margins = rounding_margin(grid.domain)
        for axis, knots, even, margin in zip(axes, grid.knots, grid.even, margins, strict=True):
            axis[kernels.KNOTS], axis[kernels.BUCKETS] = stored, stored + len(knots)
            if even:
                _describe_even(axis, knots, margin)
            lookups.append(
                knots if even else np.append(knots, _describe_uneven(axis, knots, margin))
            )
            stored += len(lookups[-1])
        tables.append(axes)
        vertex += grid.size

    shared = np.concatenate(lookups)
    groups = []
    for dims in sorted({len(axes) for axes in tables}):
        members = [t for t, axes in enumerate(tables) if len(axes) == dims]
        stacked = np.array([tables[t] for t in members])
        groups.append(Group(dims, members, ((0,) * dims, stacked, shared)))
    return tuple(groups)


def _describe_even(axis: FloatArray, knots: FloatArray, margin: float) -> None:
    """Fill in an even axis: x is (x - LOW) * SCALE cells along, and inside from LEAST to MOST."""
    axis[kernels.LOW], axis[kernels.SCALE] = knots[0], (len(knots) - 1) / (knots[-1] - knots[0])
    axis[kernels.LEAST], axis[kernels.MOST] = knots[0] - margin, knots[-1] + margin


def _describe_uneven(axis: FloatArray, knots: FloatArray, margin: float) -> FloatArray:
    """Fill in an uneven axis, and return its bucket table (buckets x 4).

    The axis is cut into even buckets, so that arithmetic finds x's bucket, and that gives x's place
    in cells with no search. A row holds a knot, its index, and the cells per unit on its left and
    right. The knot is the one in the bucket, or else the last before it. If a bucket holds several,
    its rates are NaN, and the kernel bisects. LEAST and MOST are counted in cells here.
    """
    cells, span, rates = len(knots) - 1, knots[-1] - knots[0], 1 / np.diff(knots)
    count = int(min(BUCKETS_IN_NARROWEST * span * rates.max(), MOST_BUCKETS_PER_CELL * cells)) + 1
    # The same arithmetic as the kernel's, so rounding cannot put a point past a knot unseen.
    homes = np.minimum((knots - knots[0]) * (count / span), count - 1).astype(np.intp)
    held = np.bincount(homes, minlength=count)
    knot = np.cumsum(held) - 1
    sides = np.clip([knot - 1, knot], 0, cells - 1)
    axis[kernels.BUCKET_SCALE], axis[kernels.BUCKET_COUNT] = count / span, count
    axis[kernels.SCALE] = 1.0
    axis[kernels.LEAST], axis[kernels.MOST] = -margin * rates[0], cells + margin * rates[-1]
    return np.column_stack([knots[knot], knot, *np.where(held > 1, np.nan, rates[sides])])
