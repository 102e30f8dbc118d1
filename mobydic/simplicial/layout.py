"""A basis packed into the few flat arrays that the kernels read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.simplicial import kernels
from mobydic.simplicial.grid import Grid, rounding_margin

BUCKETS_PER_CELL = 8


class Group(NamedTuple):
    """The terms of one dimension."""

    dims: int
    members: list[int]
    arrays: tuple[kernels.Unrolled, FloatArray, FloatArray, kernels.Indices]
    """The leading arguments of every kernel that places points."""


def pack(terms: Sequence[tuple[Grid, tuple[int, ...]]]) -> tuple[Group, ...]:
    """Lay out terms, each a grid and the input columns that it reads."""
    tables, all_knots, all_buckets = [], [], [np.empty(0, np.uint32)]
    vertex = slot = knot = bucket = 0
    for grid, columns in terms:
        axes = np.zeros((grid.dims, kernels.FIRST_SLOT + 1))
        axes[:, kernels.COLUMN] = columns
        axes[:, kernels.STRIDE] = grid.strides
        axes[:, kernels.CELLS] = grid.intervals
        axes[:, kernels.FIRST_VERTEX], axes[:, kernels.FIRST_SLOT] = vertex, slot
        margins = rounding_margin(grid.domain)
        for axis, knots, even, margin in zip(axes, grid.knots, grid.even, margins, strict=True):
            axis[kernels.KNOTS], axis[kernels.BUCKETS] = knot, bucket
            if even:
                _describe_even(axis, knots, margin)
            else:
                all_buckets.append(_describe_uneven(axis, knots, margin))
                bucket += len(all_buckets[-1])
            all_knots.append(knots)
            knot += len(knots)
        tables.append(axes)
        vertex, slot = vertex + grid.size, slot + grid.dims + 1

    shared = np.concatenate(all_knots), np.concatenate(all_buckets)
    groups = []
    for dims in sorted({len(axes) for axes in tables}):
        members = [t for t, axes in enumerate(tables) if len(axes) == dims]
        stacked = np.array([tables[t] for t in members])
        groups.append(Group(dims, members, ((0,) * dims, stacked, *shared)))
    return tuple(groups)


def _describe_even(axis: FloatArray, knots: FloatArray, margin: float) -> None:
    """A point lies (x - LOW) * SCALE cells along, and is inside from LEAST to MOST."""
    axis[kernels.LOW], axis[kernels.SCALE] = knots[0], (len(knots) - 1) / (knots[-1] - knots[0])
    axis[kernels.LEAST], axis[kernels.MOST] = knots[0] - margin, knots[-1] + margin


def _describe_uneven(axis: FloatArray, knots: FloatArray, margin: float) -> kernels.Indices:
    """Return the first cell in each of many even buckets. The kernel then counts x in cells."""
    cells = len(knots) - 1
    count = cells * BUCKETS_PER_CELL
    scale = count / (knots[-1] - knots[0])
    # The same arithmetic as the kernel's, so rounding cannot put a point before its bucket's cell.
    homes = np.minimum((knots[1:-1] - knots[0]) * scale, count - 1).astype(np.intp)
    held = np.bincount(homes, minlength=count)
    axis[kernels.BUCKET_SCALE], axis[kernels.LAST_BUCKET] = scale, count - 1
    axis[kernels.REACH] = 1 << (int(held.max()).bit_length() - 1)  # the bisection's first step
    axis[kernels.SCALE] = 1.0
    axis[kernels.LEAST] = (knots[0] - margin - knots[0]) / (knots[1] - knots[0])
    axis[kernels.MOST] = cells - 1 + (knots[-1] + margin - knots[-2]) / (knots[-1] - knots[-2])
    return (np.cumsum(held) - held).astype(np.uint32)
