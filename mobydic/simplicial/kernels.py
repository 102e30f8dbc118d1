"""The compiled loops over rows. `_place` finds a point's simplex, and `_place_in_cell` its cell.

They share one file because numba's cache misses a change to a callee in another.

A kernel handles the terms of one dimension n, and is compiled for that n: its loops over axes
unroll, and its loops over a short *run* of rows vectorise. A point has n + 1 *slots* in a term,
each a vertex and that vertex's share of the value. In a multilinear term it has 2^n, one for each
corner of its cell. The kernels for those have names that end in `_multilinear`.
"""

import numpy as np
from numba import boolean, float64, int64, uint32
from numpy.typing import NDArray

from mobydic.arguments import FloatArray
from mobydic.compiling import UNROLLED, compiled, kernel, prefetch, reads, registers, writes

# The fields of `axes`, which is terms x n x fields. See layout.py.
COLUMN, STRIDE, CELLS, LOW, SCALE, LEAST, MOST = range(7)
KNOTS, BUCKETS, BUCKET_SCALE, BUCKET_COUNT, FIRST_VERTEX, FIRST_SLOT = range(7, 13)

RUN = 264  # not a power of two, which would put every slot on the same cache sets

Unrolled = tuple[int, ...]
Indices = NDArray[np.uint32]
GROUP = (UNROLLED, reads(float64, 3), reads(float64, 1))
ROWS = reads(float64, 2, "A")
YES, NO = np.True_, np.False_  # numba would compile again for each literal True or False
index = np.uint64  # numba checks a signed index for wrapping around


@compiled
def _count_in_cells(axis: FloatArray, knots: FloatArray, xs: FloatArray, scratch: Indices) -> None:
    """Turn each x on an uneven axis into its position, counted in cells from the first knot."""
    first, buckets = index(axis[KNOTS]), knots[int(axis[BUCKETS]) :]
    origin, scale, last = knots[first], axis[BUCKET_SCALE], axis[BUCKET_COUNT] - 1
    for k in range(len(xs)):
        bucket = (xs[k] - origin) * scale
        bucket = bucket if bucket > 0.0 else 0.0
        scratch[k] = 4 * np.int32(bucket if bucket < last else last)
    for k in range(len(xs)):
        x, at = xs[k], index(scratch[k])
        past = x - buckets[at]
        position = buckets[at + index(1)] + past * buckets[at + index(2) + index(past > 0.0)]
        if position != position:  # the bucket holds several knots, so bisect
            left, cells = first, index(axis[CELLS])
            while cells > index(1):
                half = cells >> index(1)
                left, cells = left + half * index(x >= knots[left + half]), cells - half
            along = (x - knots[left]) / (knots[left + index(1)] - knots[left])
            position = np.int32(left - first) + along
        xs[k] = position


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
        stride[i] = np.uint32(axes[i, STRIDE]) << (n * tagged)
        step[i] = stride[i] + (tagged << i)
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
            held = position if position > 0.0 else 0.0  # sends NaN to the first cell
            cell = np.int32(held if held < last[i] else last[i])
            fractions[i], walk[i] = position - cell, step[i]
            vertex = np.uint32(vertex + np.uint32(cell) * stride[i])
        # Sort downward before clamping, so an outside point walks on the face it is clamped to.
        for done in range(n - 1):
            for i in range(n - 1):
                if i < n - 1 - done:  # a loop of fixed length, so that it unrolls
                    a, b, step_a, step_b = fractions[i], fractions[i + 1], walk[i], walk[i + 1]
                    fractions[i], fractions[i + 1] = (b if a < b else a), (a if a < b else b)
                    walk[i] = step_b if a < b else step_a
                    walk[i + 1] = step_a if a < b else step_b
        strays += not inside
        previous = 1.0 if inside | (known & (not strict)) else np.nan
        for i in range(n):
            fraction = fractions[i] if fractions[i] > 0.0 else 0.0
            fraction = fraction if fraction < 1.0 else 1.0
            shares[i * RUN + k], vertices[i * RUN + k] = previous - fraction, vertex
            previous, vertex = fraction, np.uint32(vertex + walk[i])
        shares[n * RUN + k], vertices[n * RUN + k] = previous, vertex
    return strays


@compiled
def _slots(n: int) -> tuple[FloatArray, Indices]:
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

    `tables` has a row of weights an output, and `values` a column an output.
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
    """Add the simplices' slopes to rows x outputs x inputs; return the count of stray points."""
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

    Row k of G is multiplied by `scales[k]`, if any are given. `targets` and `moments` have a row
    an output. Two vertices of a simplex differ by a 0/1 step on each axis, so a term's products
    are a table of vertices x 2^n, indexed by those bits. It lies in `products` from `starts[t]`.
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
            held = position if position > 0.0 else 0.0  # sends NaN to the first cell
            cell = np.int32(held if held < last else last)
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
    totals = np.empty(RUN)
    for start in range(0, len(X), RUN):
        run = X[start : start + RUN]
        for term in axes:
            strays += _place_in_cell(
                unrolled, term, knots, run, strict, extends, fractions, shares, lowest
            )
            for output in range(len(tables)):
                totals[:] = 0.0
                for corner in range(2**n):
                    first = int(term[0, FIRST_VERTEX]) + _corner_offset(term, corner)
                    table, own = tables[output, first:], shares[corner * RUN :]
                    for k in range(len(run)):
                        totals[k] += own[k] * table[lowest[k]]
                for k in range(len(run)):
                    values[index(start + k), output] += totals[k]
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

    `unrolled` is one shorter than the second term has slots.
    """
    slots = len(unrolled) + 1
    for k in range(shares.shape[1]):
        for i in range(len(shares)):
            share, row = shares[i, k], index(origin + vertices[i, k] * width)
            for j in range(slots):
                products[row + other_vertices[j, k]] += share * other_shares[j, k]


@kernel(ROWS, writes(float64, 2))
def measure_box(X: FloatArray, box: FloatArray) -> None:
    """Write each column's minimum and maximum, or NaN if it holds a value that is not finite."""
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
        low, high, poison = np.inf, -np.inf, 0.0
        for k in range(RUN):
            low, high = min(low, lanes[column, 0, k]), max(high, lanes[column, 1, k])
            poison += lanes[column, 2, k]
        box[0, column], box[1, column] = low + poison, high + poison
