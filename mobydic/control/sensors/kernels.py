"""The compiled loops over time.

A step needs the one before it, so the runs of rows that simplicial/kernels.py vectorises do not
exist here. `run_free` places one point at a time, in terms of any mix of dimensions. It finds a
cell from buckets, since bisection takes six times as long on fine grids.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numba import float64, int64, uint64
from numpy.typing import NDArray

from mobydic.arguments import FloatArray, IntArray
from mobydic.compiling import kernel, reads, writes
from mobydic.control.sensors.signals import Tap
from mobydic.simplicial import Basis
from mobydic.simplicial.layout import MOST_BUCKETS_PER_CELL

# The fields of an axis: how far back its sample lies in the flat history, its first knot, its
# first bucket, the most knots in a bucket, its stride, and its term's first vertex and dimension.
BACK, KNOTS, BUCKETS, CROWD, STRIDE, VERTEX, DIMS = range(7)
index = np.uint64  # numba checks a signed index for wrapping around


class Wiring(NamedTuple):
    """A basis whose inputs are taps, as `run_free` reads it."""

    axes: NDArray[np.uint64]
    rulers: FloatArray
    """A row an axis: its low end, its buckets per unit, and the number of its last bucket."""
    buckets: NDArray[np.uint64]
    """For even parts of each axis, the knot from which to step up to a value's cell."""
    knots: FloatArray
    """A row a knot: where it lies, and 1 over the width of the cell that it starts."""

    @classmethod
    def of(cls, basis: Basis, taps: Sequence[Tap], signals: int) -> Self:
        """Lay out the terms, for a history with this many columns."""
        axes, rulers, buckets, knots, first_knot, first_bucket = [], [], [], [], 0, 0
        for (grid, columns), span in zip(basis.terms, basis.slices, strict=True):
            for own, stride, column in zip(grid.knots, grid.strides, columns, strict=True):
                back = (taps[column].lag + 1) * signals - taps[column].signal
                widths, (starts, crowd) = np.diff(own), _buckets(own)
                axes.append((back, first_knot, first_bucket, crowd, stride, span.start, grid.dims))
                rulers.append((own[0], len(starts) / (own[-1] - own[0]), len(starts) - 1))
                buckets.append(first_knot + starts)
                knots.append(np.column_stack([own, np.append(1 / widths, 0.0)]))
                first_knot, first_bucket = first_knot + len(own), first_bucket + len(starts)
        flat = np.concatenate(buckets).astype(np.uint64)
        return cls(np.array(axes, np.uint64), np.array(rulers), flat, np.vstack(knots))


def _buckets(knots: FloatArray) -> tuple[IntArray, int]:
    """Return each bucket's starting cell, and the most steps from there, which stay on the axis."""
    cells, unit = len(knots) - 1, (knots - knots[0]) / (knots[-1] - knots[0])
    count = int(min(1.25 / np.diff(unit).min(), MOST_BUCKETS_PER_CELL * cells)) + 1
    edges = np.searchsorted(unit[1:-1], np.arange(count + 1) / count)
    crowd = int(np.diff(edges).max())
    return np.minimum(edges[:-1], cells - 1 - crowd), crowd


@kernel(
    reads(uint64, 2),
    reads(float64, 2),
    reads(uint64, 1),
    reads(float64, 2),
    reads(float64, 2),
    reads(float64, 2),
    writes(float64, 2),
    int64,
    int64,
    checked=False,
)
def run_free(
    axes: NDArray[np.uint64],
    rulers: FloatArray,
    buckets: NDArray[np.uint64],
    knots: FloatArray,
    tables: FloatArray,
    limits: FloatArray,
    history: FloatArray,
    first: int,
    stop: int,
) -> None:
    """Fill in the rows `first` to `stop` of a history, whose last columns are the estimates.

    A measured value that is not finite repeats the one before, and an estimate that is NaN is
    computed. `tables` has a row of weights an estimate. Inputs are clamped to the domain.
    """
    width, outputs, one = history.shape[1], len(tables), index(1)
    flat = history.reshape(-1)
    fractions, strides = np.empty(len(axes)), np.empty(len(axes), np.uint64)
    for t in range(first, stop):
        end = index((t + 1) * width)
        for at in range(t * width, (t + 1) * width - outputs):
            if not np.isfinite(flat[index(at)]):
                flat[index(at)] = flat[index(at - width)]
        for output in range(outputs):
            target = end - index(outputs - output)
            if not np.isnan(flat[target]):
                continue
            total, corner, placed = 0.0, index(0), index(0)
            for a in range(len(axes)):
                x, low, crowd = flat[end - axes[a, BACK]], axes[a, KNOTS], axes[a, CROWD]
                knot = low
                if crowd:
                    bucket = (x - rulers[a, 0]) * rulers[a, 1]
                    bucket = bucket if bucket > 0.0 else 0.0
                    bucket = bucket if bucket < rulers[a, 2] else rulers[a, 2]
                    knot = buckets[axes[a, BUCKETS] + index(np.int64(bucket))]
                    while crowd:  # a fixed count of steps, so no branch depends on x
                        knot, crowd = knot + index(x >= knots[knot + one, 0]), crowd - one
                fraction = (x - knots[knot, 0]) * knots[knot, 1]
                fraction = fraction if fraction > 0.0 else 0.0
                fraction = fraction if fraction < 1.0 else 1.0
                if axes[a, DIMS] == one:
                    vertex = axes[a, VERTEX] + knot - low
                    left = tables[output, vertex]
                    total += left + fraction * (tables[output, vertex + one] - left)
                    continue
                corner += (knot - low) * axes[a, STRIDE]
                slot = placed
                while slot and fractions[slot - one] < fraction:
                    fractions[slot], strides[slot] = fractions[slot - one], strides[slot - one]
                    slot -= one
                fractions[slot], strides[slot] = fraction, axes[a, STRIDE]
                placed += one
                if placed == axes[a, DIMS]:
                    vertex = axes[a, VERTEX] + corner
                    value = tables[output, vertex]
                    for k in range(placed):
                        head = vertex + strides[k]
                        value += fractions[k] * (tables[output, head] - tables[output, vertex])
                        vertex = head
                    total, corner, placed = total + value, index(0), index(0)
            flat[target] = min(max(total, limits[0, output]), limits[1, output])
