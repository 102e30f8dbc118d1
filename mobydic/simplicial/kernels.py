"""The compiled loops that locate points in a grid's simplices, and use what they find.

Each cell is cut into simplices by the Kuhn triangulation. A point's simplex is found in four steps,
which the first four functions serve:

1. Its *position* on each axis, counted in cells from the first knot.
2. Its cell, the whole part of that. What is left is the *fraction* f_i of each axis.
3. The axes in the order of falling fractions, f_1 >= ... >= f_n. The simplex's vertices are the
   cell's lowest corner, and those reached by stepping along the axes in that order.
4. The fractions clamped to [0, 1]. The barycentric coordinates, or *shares*, of the n + 1 vertices
   are then 1 - f_1, f_1 - f_2, ..., f_n. A vertex with its share is a *slot*.

`_place` takes these steps for a short *run* of independent rows. It is compiled for one dimension
n, so its loops over axes unroll and its loops over rows vectorise. `run_free` takes them for one
point at a time, since each of a virtual sensor's estimates needs the one before.

A multilinear term stops after step 2, in `_place_in_cell`, and has 2^n slots: one for each corner
of the cell. The kernels for such terms have names that end in `_multilinear`.

The kernels share one file because numba's cache misses a change to a callee in another. Most start
with the arguments `unrolled`, `axes` and `knots` of `layout.Group.arrays`, and X as rows x inputs.
A *stray* is a point outside a term's domain, or with a NaN.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import boolean, float64, from_dtype, int64, uint32
from numba.extending import register_jitable
from numpy.typing import NDArray

from mobydic.arguments import FloatArray, IntArray
from mobydic.compiling import UNROLLED, compiled, kernel, prefetch, reads, registers, writes

# The fields of `axes`, which is terms x n x fields. layout.py fills them in.
COLUMN, STRIDE, CELLS = range(3)  # the input that it reads, the step in vertex numbers, the cells
LOW, SCALE = range(3, 5)  # an even axis has the position (x - LOW) * SCALE
LEAST, MOST = range(5, 7)  # the domain, with a margin for rounding
KNOTS, BUCKETS = range(7, 9)  # where its knots and its bucket table start in `knots`
BUCKET_SCALE, BUCKET_COUNT = range(9, 11)  # buckets per unit, and their number: 0 on an even axis
FIRST_VERTEX, FIRST_SLOT = range(11, 13)  # of the term, within the basis
BUCKET_FIELDS = 4  # a knot, its position, and the cells per unit on its left and on its right

RUN = 264  # not a power of two, which would put every slot on the same cache sets

Unrolled = tuple[int, ...]
Indices = NDArray[np.uint32]
GROUP = (UNROLLED, reads(float64, 3), reads(float64, 1))
ROWS = reads(float64, 2, "A")
YES, NO = np.True_, np.False_  # numba would compile again for each literal True or False
index = np.uint64  # numba checks a signed index for wrapping around

# For the steps that run once a point. A call, or counting references to an array argument, would
# make a kernel several times slower.
inlined = register_jitable(forceinline=True, _nrt=False, error_model="numpy", fastmath={"contract"})


@inlined
def _floor_within(value: float, last: float) -> Any:
    """Return the whole part of a value, held from 0 to `last`. NaN gives 0."""
    held = value if value > 0.0 else 0.0
    return np.int32(held if held < last else last)


@inlined
def _clamped(fraction: float) -> float:
    """Return a fraction held from 0 to 1. NaN gives 0."""
    held = fraction if fraction > 0.0 else 0.0
    return held if held < 1.0 else 1.0


@inlined
def _uneven_position(x: float, knots: FloatArray, bucket: Any, first: Any, cells: Any) -> float:
    """Return x's position on the uneven axis whose knots start at `knots[first]`.

    The fields of x's bucket start at `knots[bucket]`. They give the position with no search, which
    is several times as fast as bisection on a fine grid.
    """
    past = x - knots[bucket]
    below, above = (0.0 if past > 0.0 else past), (past if past > 0.0 else 0.0)  # with no branch
    position = knots[bucket + index(1)] + below * knots[bucket + index(2)]
    position += above * knots[bucket + index(3)]
    if position != position:  # NaN marks a bucket that holds several knots, so bisect
        left = first
        while cells > index(1):
            half = cells >> index(1)
            left, cells = left + half * index(x >= knots[left + half]), cells - half
        along = (x - knots[left]) / (knots[left + index(1)] - knots[left])
        position = np.int32(left - first) + along
    return position


@inlined
def _order_pair(fractions: FloatArray, steps: Indices, i: int) -> None:
    """Put the larger of the fractions i and i + 1 first, with its step, and with no branch.

    Bubble sort repeats this. It runs before clamping, so that a point outside the domain gets a
    simplex on the face to which it is clamped.
    """
    a, b, step_a, step_b = fractions[i], fractions[i + 1], steps[i], steps[i + 1]
    fractions[i], fractions[i + 1] = (b if a < b else a), (a if a < b else b)
    steps[i], steps[i + 1] = (step_b if a < b else step_a), (step_a if a < b else step_b)


@compiled
def _count_in_cells(axis: FloatArray, knots: FloatArray, xs: FloatArray, scratch: Indices) -> None:
    """Replace each x on an uneven axis by its position. The first loop vectorises."""
    first, cells, buckets = index(axis[KNOTS]), index(axis[CELLS]), index(axis[BUCKETS])
    origin, scale, last = knots[first], axis[BUCKET_SCALE], axis[BUCKET_COUNT] - 1
    for k in range(len(xs)):
        scratch[k] = BUCKET_FIELDS * _floor_within((xs[k] - origin) * scale, last)
    for k in range(len(xs)):
        xs[k] = _uneven_position(xs[k], knots, buckets + scratch[k], first, cells)


@compiled
def _place(
    unrolled: Unrolled,
    axes: FloatArray,
    knots: FloatArray,
    X: FloatArray,
    strict: bool,
    tagged: bool,
    shares: FloatArray,
    vertices: Indices,
) -> int:
    """Fill one term's slots for a run of rows; return how many points are outside or NaN.

    Slot i of row k is entry i * RUN + k. Points are clamped to the domain. The first share is
    NaN for a point with a NaN and, if `strict`, for a point outside. If `tagged`, each vertex is
    shifted up by n bits, which tell the axes stepped along from the cell's lowest corner.
    """
    n = len(unrolled)
    low, scale = registers(unrolled, np.float64), registers(unrolled, np.float64)
    least, most = registers(unrolled, np.float64), registers(unrolled, np.float64)
    last, fractions = registers(unrolled, np.float64), registers(unrolled, np.float64)
    stride, step = registers(unrolled, np.uint32), registers(unrolled, np.uint32)
    walk, column = registers(unrolled, np.uint32), registers(unrolled, np.uint64)
    for i in range(n):
        column[i], last[i] = index(axes[i, COLUMN]), axes[i, CELLS] - 1
        low[i], scale[i] = axes[i, LOW], axes[i, SCALE]
        least[i], most[i] = axes[i, LEAST], axes[i, MOST]
        stride[i] = np.uint32(axes[i, STRIDE]) << (n if tagged else 0)
        step[i] = stride[i] + (1 << i if tagged else 0)
    for k in range(len(X)):
        for i in range(n):
            shares[i * RUN + k] = X[k, column[i]]

    for i in range(n):
        if axes[i, BUCKET_COUNT]:
            _count_in_cells(axes[i], knots, shares[i * RUN : i * RUN + len(X)], vertices)

    strays = 0
    for k in range(len(X)):
        vertex, inside, known = np.uint32(0), True, True
        for i in range(n):
            x = shares[i * RUN + k]
            inside &= (x >= least[i]) & (x <= most[i])
            known &= x == x
            position = (x - low[i]) * scale[i]
            cell = _floor_within(position, last[i])
            fractions[i], walk[i] = position - cell, step[i]
            vertex = np.uint32(vertex + np.uint32(cell) * stride[i])
        for done in range(n - 1):
            for i in range(n - 1):
                if i < n - 1 - done:  # a loop of fixed length, so that it unrolls
                    _order_pair(fractions, walk, i)
        strays += not inside
        previous = 1.0 if inside | (known & (not strict)) else np.nan
        for i in range(n):
            fraction = _clamped(fractions[i])
            shares[i * RUN + k], vertices[i * RUN + k] = previous - fraction, vertex
            previous, vertex = fraction, np.uint32(vertex + walk[i])
        shares[n * RUN + k], vertices[n * RUN + k] = previous, vertex
    return strays


@compiled
def _slots(n: int) -> tuple[FloatArray, Indices]:
    """Return room for the shares and vertices of one run."""
    return np.empty((n + 1) * RUN), np.empty((n + 1) * RUN, np.uint32)


@compiled
def _read_ahead(X: FloatArray, row: int) -> None:
    """Start loading the next run. Eight rows of a column share a cache line, so take turns."""
    column = min(row & 7, X.shape[1] - 1)
    prefetch(np.int64(X.ctypes.data) + (row + RUN) * X.strides[0] + column * X.strides[1])


@kernel(*GROUP, ROWS, boolean, writes(float64, 2), writes(uint32, 2))
def locate(
    unrolled: Unrolled,
    axes: FloatArray,
    knots: FloatArray,
    X: FloatArray,
    strict: bool,
    all_shares: FloatArray,
    all_vertices: Indices,
) -> int:
    """Write the basis matrix's entries, as slots x rows; return the count of stray points."""
    n, strays = len(unrolled), 0
    shares, vertices = _slots(n)
    for start in range(0, len(X), RUN):
        run = X[start : start + RUN]
        for term in axes:
            strays += _place(unrolled, term, knots, run, strict, NO, shares, vertices)
            slot, offset = int(term[0, FIRST_SLOT]), np.uint32(term[0, FIRST_VERTEX])
            for i in range(n + 1):
                for k in range(len(run)):
                    all_shares[slot + i, index(start + k)] = shares[i * RUN + k]
                    all_vertices[slot + i, index(start + k)] = vertices[i * RUN + k] + offset
    return strays


@kernel(*GROUP, ROWS, reads(float64, 2), boolean, boolean, writes(float64, 2), checked=False)
def evaluate(
    unrolled: Unrolled,
    axes: FloatArray,
    knots: FloatArray,
    X: FloatArray,
    tables: FloatArray,
    strict: bool,
    adding: bool,
    values: FloatArray,
) -> int:
    """Write or add the terms' sum to `values`; return the count of stray points.

    `tables` holds the weights as outputs x vertices, and `values` is rows x outputs.
    """
    n, strays = len(unrolled), 0
    shares, vertices = _slots(n)
    for start in range(0, len(X), RUN):
        run = X[start : start + RUN]
        for t, term in enumerate(axes):
            strays += _place(unrolled, term, knots, run, strict, NO, shares, vertices)
            for output in range(len(tables)):
                table = tables[output, int(term[0, FIRST_VERTEX]) :]
                for k in range(len(run)):
                    _read_ahead(X, start + k)
                    total = shares[k] * table[vertices[k]]
                    for i in range(1, n + 1):
                        total += shares[i * RUN + k] * table[vertices[i * RUN + k]]
                    if adding or t:
                        total += values[index(start + k), output]
                    values[index(start + k), output] = total
    return strays


@kernel(*GROUP, ROWS, reads(float64, 2), writes(float64, 3))
def differentiate(
    unrolled: Unrolled,
    axes: FloatArray,
    knots: FloatArray,
    X: FloatArray,
    tables: FloatArray,
    slopes: FloatArray,
) -> int:
    """Add the simplices' slopes to rows x outputs x inputs; return the count of stray points.

    Each edge between successive vertices lies along one axis, and the slope on that axis is the
    edge's rise over its length. The step in vertex numbers tells which axis it is.
    """
    n, strays = len(unrolled), 0
    shares, vertices = _slots(n)
    for start in range(0, len(X), RUN):
        run = X[start : start + RUN]
        for term in axes:
            strays += _place(unrolled, term, knots, run, NO, NO, shares, vertices)
            offset = int(term[0, FIRST_VERTEX])
            for k in range(len(run)):
                for i in range(n):
                    tail, head, axis = vertices[i * RUN + k], vertices[(i + 1) * RUN + k], 0
                    for other in range(1, n):
                        axis += head - tail >= term[other, STRIDE]
                    layer = np.uint32(tail) // np.uint32(head - tail)
                    cell = np.uint32(layer) % np.uint32(term[axis, CELLS] + 1)
                    knot, column = int(term[axis, KNOTS]) + cell, int(term[axis, COLUMN])
                    for output in range(len(tables)):
                        rise = tables[output, offset + head] - tables[output, offset + tail]
                        slopes[start + k, output, column] += rise / (knots[knot + 1] - knots[knot])
    return strays


@kernel(
    *GROUP,
    ROWS,
    reads(float64, 2),
    reads(float64, 1),
    reads(int64, 1),
    writes(float64, 1),
    writes(float64, 2),
)
def accumulate(
    unrolled: Unrolled,
    axes: FloatArray,
    knots: FloatArray,
    X: FloatArray,
    targets: FloatArray,
    scales: FloatArray,
    starts: NDArray[np.int64],
    products: FloatArray,
    moments: FloatArray,
) -> int:
    """Add the rows to G'y and to each term's own part of G'G; return the count of stray points.

    G is the basis matrix. Its row k is multiplied by `scales[k]`, if any are given. `targets` is
    outputs x rows, and `moments` is outputs x vertices. Two vertices of a simplex differ by a 0/1
    step on each axis, so term t's products are a table of vertices x 2^n, indexed by those bits.
    It lies in `products` from `starts[t]`.
    """
    n, strays = len(unrolled), 0
    shares, vertices = _slots(n)
    bits = index(2**n - 1)
    for start in range(0, len(X), RUN):
        run = X[start : start + RUN]
        for t, term in enumerate(axes):
            strays += _place(unrolled, term, knots, run, NO, YES, shares, vertices)
            if len(scales):
                for i in range(n + 1):
                    for k in range(len(run)):
                        shares[i * RUN + k] *= scales[index(start + k)]
            table = products[starts[t] :]
            for k in range(len(run)):
                _read_ahead(X, start + k)
                for i in range(n + 1):
                    share, tag = shares[i * RUN + k], index(vertices[i * RUN + k])
                    # The vertex's row starts at tag - its bits. The column is the other
                    # vertex's bits less its own.
                    row = tag - (tag & bits) - (tag & bits)
                    for j in range(n + 1):
                        if j >= i:
                            table[row + (vertices[j * RUN + k] & bits)] += (
                                share * shares[j * RUN + k]
                            )
            for output in range(len(targets)):
                moment = moments[output, int(term[0, FIRST_VERTEX]) :]
                for k in range(len(run)):
                    target = targets[output, index(start + k)]
                    for i in range(n + 1):
                        moment[index(vertices[i * RUN + k]) >> index(n)] += (
                            shares[i * RUN + k] * target
                        )
    return strays


@compiled
def _place_in_cell(
    unrolled: Unrolled,
    axes: FloatArray,
    knots: FloatArray,
    X: FloatArray,
    strict: bool,
    extends: bool,
    fractions: FloatArray,
    shares: FloatArray,
    lowest: Indices,
) -> int:
    """Find one multilinear term's cells for a run of rows; return how many are outside or NaN.

    For row k, this writes the cell's lowest vertex to `lowest[k]`, the place t_i in the cell along
    axis i to `fractions[i * RUN + k]`, and the share of corner c to `shares[c * RUN + k]`. That is
    the product over the axes of t_i if bit i of c is set, and otherwise of 1 - t_i.

    Each t_i is clamped to [0, 1] unless the edge cell `extends` outward. The shares are NaN for a
    point with a NaN and, if `strict`, for a point outside.
    """
    n = len(unrolled)
    for k in range(len(X)):
        for i in range(n):
            fractions[i * RUN + k] = X[k, index(axes[i, COLUMN])]
    for i in range(n):
        if axes[i, BUCKET_COUNT]:
            _count_in_cells(axes[i], knots, fractions[i * RUN : i * RUN + len(X)], lowest)

    shares[: len(X)], lowest[: len(X)] = 1.0, 0
    floor, ceiling = (-np.inf, np.inf) if extends else (0.0, 1.0)
    for i in range(n):
        low, scale, least, most = axes[i, LOW], axes[i, SCALE], axes[i, LEAST], axes[i, MOST]
        last, stride = axes[i, CELLS] - 1, np.uint32(axes[i, STRIDE])
        for k in range(len(X)):
            x = fractions[i * RUN + k]
            position = (x - low) * scale
            cell = _floor_within(position, last)
            fraction = floor if position - cell < floor else position - cell
            fractions[i * RUN + k] = ceiling if fraction > ceiling else fraction
            lowest[k] += np.uint32(cell) * stride
            shares[k] = shares[k] if (x >= least) & (x <= most) else np.nan
    strays = 0
    for k in range(len(X)):
        strays += shares[k] != 1.0
        shares[k] = shares[k] if strict else 1.0

    for i in range(n):  # each axis splits every share so far in two
        along = fractions[i * RUN :]
        for corner in range(2**i):
            below, above = shares[corner * RUN :], shares[(corner + 2**i) * RUN :]
            for k in range(len(X)):
                above[k] = below[k] * along[k]
                below[k] -= above[k]
    return strays


@compiled
def _cell_slots(n: int) -> tuple[FloatArray, FloatArray, Indices]:
    return np.empty(n * RUN), np.empty(2**n * RUN), np.empty(RUN, np.uint32)


@compiled
def _corner_offset(axes: FloatArray, corner: int) -> np.uint32:
    """Return how far a corner's vertex number lies above that of its cell's lowest corner."""
    offset = 0.0
    for i in range(len(axes)):
        offset += axes[i, STRIDE] * (corner >> i & 1)
    return np.uint32(offset)


@kernel(*GROUP, ROWS, boolean, writes(float64, 2), writes(uint32, 2))
def locate_multilinear(
    unrolled: Unrolled,
    axes: FloatArray,
    knots: FloatArray,
    X: FloatArray,
    strict: bool,
    all_shares: FloatArray,
    all_vertices: Indices,
) -> int:
    """As `locate`, with a slot for each corner."""
    n, strays = len(unrolled), 0
    fractions, shares, lowest = _cell_slots(n)
    for start in range(0, len(X), RUN):
        run = X[start : start + RUN]
        for term in axes:
            strays += _place_in_cell(
                unrolled, term, knots, run, strict, NO, fractions, shares, lowest
            )
            for corner in range(2**n):
                slot = int(term[0, FIRST_SLOT]) + corner
                offset = np.uint32(term[0, FIRST_VERTEX]) + _corner_offset(term, corner)
                for k in range(len(run)):
                    all_shares[slot, index(start + k)] = shares[corner * RUN + k]
                    all_vertices[slot, index(start + k)] = lowest[k] + offset
    return strays


@kernel(*GROUP, ROWS, reads(float64, 2), boolean, boolean, writes(float64, 2))
def evaluate_multilinear(
    unrolled: Unrolled,
    axes: FloatArray,
    knots: FloatArray,
    X: FloatArray,
    tables: FloatArray,
    strict: bool,
    extends: bool,
    values: FloatArray,
) -> int:
    """Add the terms' sum to `values`; return the count of stray points. Shapes as in `evaluate`."""
    n, strays = len(unrolled), 0
    fractions, shares, lowest = _cell_slots(n)
    offsets = np.empty(2**n, np.uint32)
    for start in range(0, len(X), RUN):
        run = X[start : start + RUN]
        for term in axes:
            strays += _place_in_cell(
                unrolled, term, knots, run, strict, extends, fractions, shares, lowest
            )
            for corner in range(1 << n):
                offsets[corner] = _corner_offset(term, corner)
            for output in range(len(tables)):
                table = tables[output, int(term[0, FIRST_VERTEX]) :]
                for k in range(len(run)):
                    _read_ahead(X, start + k)
                    even = odd = 0.0  # two sums, so that neither waits for the other's additions
                    for corner in range(0, 1 << n, 2):
                        even += shares[corner * RUN + k] * table[lowest[k] + offsets[corner]]
                        odd += (
                            shares[(corner + 1) * RUN + k] * table[lowest[k] + offsets[corner + 1]]
                        )
                    values[index(start + k), output] += even + odd
    return strays


@kernel(*GROUP, ROWS, reads(float64, 2), boolean, writes(float64, 3))
def differentiate_multilinear(
    unrolled: Unrolled,
    axes: FloatArray,
    knots: FloatArray,
    X: FloatArray,
    tables: FloatArray,
    extends: bool,
    slopes: FloatArray,
) -> int:
    """Add the slopes to rows x outputs x inputs; return the count of stray points.

    The slope along an axis interpolates those of the cell's edges along it. An edge's share is the
    sum of its two corners' shares.
    """
    n, strays = len(unrolled), 0
    fractions, shares, lowest = _cell_slots(n)
    for start in range(0, len(X), RUN):
        run = X[start : start + RUN]
        for term in axes:
            strays += _place_in_cell(
                unrolled, term, knots, run, NO, extends, fractions, shares, lowest
            )
            for i in range(n):
                stride, count = np.uint32(term[i, STRIDE]), np.uint32(term[i, CELLS] + 1)
                column, own_knots = int(term[i, COLUMN]), knots[int(term[i, KNOTS]) :]
                for k in range(len(run)):  # the fractions are done with, so they hold the widths
                    cell = lowest[k] // stride % count
                    fractions[k] = own_knots[cell + 1] - own_knots[cell]
                for tail in range(2**n):
                    if tail >> i & 1:
                        continue
                    first, head = (
                        int(term[0, FIRST_VERTEX]) + _corner_offset(term, tail),
                        tail + 2**i,
                    )
                    for output in range(len(tables)):
                        table = tables[output, first:]
                        for k in range(len(run)):
                            share = shares[tail * RUN + k] + shares[head * RUN + k]
                            rise = table[lowest[k] + stride] - table[lowest[k]]
                            slopes[start + k, output, column] += share * rise / fractions[k]
    return strays


@kernel(
    *GROUP,
    ROWS,
    reads(float64, 2),
    reads(float64, 1),
    reads(int64, 1),
    writes(float64, 1),
    writes(float64, 2),
)
def accumulate_multilinear(
    unrolled: Unrolled,
    axes: FloatArray,
    knots: FloatArray,
    X: FloatArray,
    targets: FloatArray,
    scales: FloatArray,
    starts: NDArray[np.int64],
    products: FloatArray,
    moments: FloatArray,
) -> int:
    """As `accumulate`, but a term's products are a table of vertices x pairs of corners.

    A row of it belongs to a cell's lowest vertex, and lists the pairs (i, j) with i <= j in order.
    """
    n, strays = len(unrolled), 0
    fractions, shares, lowest = _cell_slots(n)
    corners = 2**n
    pairs = index(corners * (corners + 1) // 2)
    for start in range(0, len(X), RUN):
        run = X[start : start + RUN]
        for t, term in enumerate(axes):
            strays += _place_in_cell(unrolled, term, knots, run, NO, NO, fractions, shares, lowest)
            if len(scales):
                for i in range(corners):
                    for k in range(len(run)):
                        shares[i * RUN + k] *= scales[index(start + k)]
            table = products[starts[t] :]
            for k in range(len(run)):
                at = lowest[k] * pairs
                for i in range(corners):
                    for j in range(i, corners):
                        table[at] += shares[i * RUN + k] * shares[j * RUN + k]
                        at += index(1)
            for output in range(len(targets)):
                for i in range(corners):
                    first = int(term[0, FIRST_VERTEX]) + _corner_offset(term, i)
                    moment = moments[output, first:]
                    for k in range(len(run)):
                        moment[lowest[k]] += shares[i * RUN + k] * targets[output, index(start + k)]
    return strays


@kernel(
    UNROLLED,
    reads(float64, 2),
    reads(uint32, 2),
    reads(float64, 2),
    reads(uint32, 2),
    int64,
    int64,
    writes(float64, 1),
)
def accumulate_across(
    unrolled: Unrolled,
    shares: FloatArray,
    vertices: Indices,
    other_shares: FloatArray,
    other_vertices: Indices,
    origin: int,
    width: int,
    products: FloatArray,
) -> None:
    """Add the products of two terms' slots, at `origin + vertex * width + other vertex`.

    Shares and vertices are slots x rows, from `locate`. `unrolled` is one shorter than the second
    term has slots.
    """
    slots = len(unrolled) + 1
    for k in range(shares.shape[1]):
        for i in range(len(shares)):
            share, row = shares[i, k], index(origin + vertices[i, k] * width)
            for j in range(slots):
                products[row + other_vertices[j, k]] += share * other_shares[j, k]


POINT_AXIS = np.dtype(
    [
        ("low", np.float64),  # (x - low) * scale is the position, or if uneven the bucket
        ("scale", np.float64),
        ("last_bucket", np.float64),
        ("last_cell", np.float64),
        ("back", np.uint64),  # where x lies in the history
        ("summand", np.uint64),  # or, if x is a weighted sum, the first of its summands
        ("summands", np.uint64),  # and their number, which is otherwise 0
        ("knots", np.uint64),
        ("buckets", np.uint64),  # 0 on an even axis
        ("cells", np.uint64),
        ("stride", np.uint64),
        ("vertex", np.uint64),  # the term's first
        ("dims", np.uint64),  # the term's number of axes
    ]
)
"""An axis as `run_free` reads it: the fields of `axes`, converted once and not at every point."""

SUMMAND = np.dtype([("back", np.uint64), *((key, np.float64) for key in ("gain", "low", "high"))])
"""A part of a weighted sum in `run_free`: a gain times a value that is clamped from low to high."""


def point_axes(terms: Sequence[FloatArray], knots: FloatArray, back: IntArray) -> NDArray[np.void]:
    """List the axes of all terms in turn, for `run_free`.

    Args:
        terms: Each term's axes, as n x fields.
        knots: All knots and buckets.
        back: For each input, how far its value lies before the end of the present row, in the
            flattened history, and the first and the number of its summands. It is inputs x 3.
    """
    records = []
    for term in terms:
        for axis in term:
            if axis[BUCKET_COUNT]:
                low, scale, buckets = knots[int(axis[KNOTS])], axis[BUCKET_SCALE], axis[BUCKETS]
            else:
                low, scale, buckets = axis[LOW], axis[SCALE], 0
            reals = low, scale, axis[BUCKET_COUNT] - 1, axis[CELLS] - 1
            places = *back[int(axis[COLUMN])], axis[KNOTS], buckets
            records.append((*reals, *places, *axis[[CELLS, STRIDE, FIRST_VERTEX]], len(term)))
    return np.array(records, POINT_AXIS)


@kernel(
    reads(from_dtype(POINT_AXIS), 1),
    reads(from_dtype(SUMMAND), 1),
    reads(float64, 1),
    reads(float64, 2),
    reads(float64, 2),
    int64,
    writes(float64, 2),
    int64,
    int64,
    checked=False,
)
def run_free(
    axes: NDArray[Any],
    summands: NDArray[Any],
    knots: FloatArray,
    tables: FloatArray,
    limits: FloatArray,
    incremental: int,
    history: FloatArray,
    first: int,
    stop: int,
) -> None:
    """Fill in the rows `first` to `stop` of a history, by a function that reads earlier rows.

    `history` is rows x signals, and its last columns are the function's outputs. An output that is
    NaN is computed, and held within `limits` (2 x outputs). Any other signal that is not finite
    repeats its value before. Inputs are clamped to the domain. If `incremental`, the function gives
    each output's change from the row before.

    `axes` comes from `point_axes`, and `tables` holds the weights as outputs x vertices.
    """
    width, outputs, one = history.shape[1], len(tables), index(1)
    flat = history.reshape(-1)
    fractions, steps = np.empty(len(axes)), np.empty(len(axes), np.uint32)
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
                axis = axes[a]
                x = flat[end - axis.back]
                if axis.summands:
                    x = 0.0
                    for k in range(axis.summand, axis.summand + axis.summands):
                        part = summands[k]
                        x += part.gain * min(max(flat[end - part.back], part.low), part.high)
                position, cell = (x - axis.low) * axis.scale, 0
                if axis.cells > one:
                    if axis.buckets:
                        bucket = _floor_within(position, axis.last_bucket)
                        at = axis.buckets + index(BUCKET_FIELDS * bucket)
                        position = _uneven_position(x, knots, at, axis.knots, axis.cells)
                    cell = _floor_within(position, axis.last_cell)
                    position -= cell  # now the fraction
                if axis.dims == one:  # a curve needs no sorting, and most terms are curves
                    vertex = axis.vertex + index(cell)
                    left = tables[output, vertex]
                    total += left + _clamped(position) * (tables[output, vertex + one] - left)
                    continue
                corner += index(cell) * axis.stride
                fractions[placed], steps[placed] = position, axis.stride
                for i in range(np.int64(placed) - 1, -1, -1):
                    _order_pair(fractions, steps, i)
                placed += one
                if placed == axis.dims:  # the term is complete: walk from its corner
                    vertex = axis.vertex + corner
                    value = tables[output, vertex]
                    for i in range(placed):
                        head = vertex + steps[i]
                        rise = tables[output, head] - tables[output, vertex]
                        value, vertex = value + _clamped(fractions[i]) * rise, head
                    total, corner, placed = total + value, index(0), index(0)
            if incremental:
                total += flat[target - index(width)]
            flat[target] = min(max(total, limits[0, output]), limits[1, output])


@kernel(ROWS, writes(float64, 2))
def measure_box(X: FloatArray, box: FloatArray) -> None:
    """Write each column's minimum and maximum, or NaN if it holds a value that is not finite.

    Each place in a run keeps its own extremes, so that the loop vectorises. It also sums x - x,
    which is 0 for a finite x and NaN otherwise.
    """
    values, lanes = np.empty(RUN), np.empty((X.shape[1], 3, RUN))
    for column in range(X.shape[1]):
        for k in range(RUN):
            lanes[column, 0, k], lanes[column, 1, k], lanes[column, 2, k] = np.inf, -np.inf, 0.0
    for start in range(0, len(X), RUN):
        count = min(RUN, len(X) - start)
        for column in range(X.shape[1]):
            for k in range(count):
                _read_ahead(X, start + k)
                values[k] = X[index(start + k), column]
            for k in range(count):
                x, low, high = values[k], lanes[column, 0, k], lanes[column, 1, k]
                lanes[column, 0, k] = x if x < low else low
                lanes[column, 1, k] = x if x > high else high
                lanes[column, 2, k] += x - x
    for column in range(X.shape[1]):
        low, high, not_finite = np.inf, -np.inf, 0.0
        for k in range(RUN):
            low, high = min(low, lanes[column, 0, k]), max(high, lanes[column, 1, k])
            not_finite += lanes[column, 2, k]
        box[0, column], box[1, column] = low + not_finite, high + not_finite
