"""A basis packed into the few flat arrays that the kernels read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.simplicial import kernels
from mobydic.simplicial.grid import Grid, rounding_margin

MOST_BUCKETS_PER_CELL = 32


class Group(NamedTuple):
    """The terms of one dimension."""

    dims: int
    members: list[int]
    arrays: tuple[kernels.Unrolled, FloatArray, FloatArray]
    """The leading arguments of every kernel that places points."""


def pack(terms: Sequence[tuple[Grid, tuple[int, ...]]]) -> tuple[Group, ...]:
    """Lay out terms, each a grid and the input columns that it reads."""
    tables, lookups = [], []
    vertex = slot = stored = 0
    for grid, columns in terms:
        axes = np.zeros((grid.dims, kernels.FIRST_SLOT + 1))
        axes[:, kernels.COLUMN] = columns
        axes[:, kernels.STRIDE] = grid.strides
        axes[:, kernels.CELLS] = grid.intervals
        axes[:, kernels.FIRST_VERTEX], axes[:, kernels.FIRST_SLOT] = vertex, slot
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
        vertex, slot = vertex + grid.size, slot + grid.dims + 1

    shared = np.concatenate(lookups)
    groups = []
    for dims in sorted({len(axes) for axes in tables}):
        members = [t for t, axes in enumerate(tables) if len(axes) == dims]
        stacked = np.array([tables[t] for t in members])
        groups.append(Group(dims, members, ((0,) * dims, stacked, shared)))
    return tuple(groups)


def _describe_even(axis: FloatArray, knots: FloatArray, margin: float) -> None:
    """A point lies (x - LOW) * SCALE cells along, and is inside from LEAST to MOST."""
    axis[kernels.LOW], axis[kernels.SCALE] = knots[0], (len(knots) - 1) / (knots[-1] - knots[0])
    axis[kernels.LEAST], axis[kernels.MOST] = knots[0] - margin, knots[-1] + margin


def _describe_uneven(axis: FloatArray, knots: FloatArray, margin: float) -> FloatArray:
    """Return even buckets, from which the kernel counts x in cells with no search.

    A bucket holds a knot, that knot's number, and the cells per unit on its left and right. The
    knot is the one in the bucket, or else the last before it. With several, the rates are NaN.
    """
    cells, span, rates = len(knots) - 1, knots[-1] - knots[0], 1 / np.diff(knots)
    count = int(min(1.25 * span * rates.max(), MOST_BUCKETS_PER_CELL * cells)) + 1
    # The same arithmetic as the kernel's, so rounding cannot put a point past a knot unseen.
    homes = np.minimum((knots - knots[0]) * (count / span), count - 1).astype(np.intp)
    held = np.bincount(homes, minlength=count)
    knot = np.cumsum(held) - 1
    sides = np.clip([knot - 1, knot], 0, cells - 1)
    axis[kernels.BUCKET_SCALE], axis[kernels.BUCKET_COUNT] = count / span, count
    axis[kernels.SCALE] = 1.0
    axis[kernels.LEAST], axis[kernels.MOST] = -margin * rates[0], cells + margin * rates[-1]
    return np.column_stack([knots[knot], knot, *np.where(held > 1, np.nan, rates[sides])])
