"""Compiled steps of the iterative solver: sparse products, Gauss-Seidel sweeps and vector updates.

Each works on a few vectors at once: the columns, or SIMD lanes, of a C-contiguous array of shape
(n, lanes). One row's values share a cache line and an instruction, so four vectors cost little
more than one.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numba import boolean, float64, uint32, uint64
from numpy.typing import NDArray
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.compiling import UNROLLED, add_row, kernel, reads, registers, set_row, writes

LANES = 4  # doubles in a 256-bit register
Lanes = tuple[int, ...]
"""A tuple with an entry for each lane. Its length is known at compile time, so loops unroll."""
Indices = NDArray[np.uint32]
COMPRESSED_ROWS = reads(uint32, 1), reads(uint32, 1), reads(float64, 1)
MATRIX = *COMPRESSED_ROWS, reads(float64, 1)


class SymmetricMatrix(NamedTuple):
    """A symmetric matrix A, as the compressed rows of its strict lower triangle and its diagonal.

    Each entry, read once, serves its mirror image too, which halves the memory traffic.
    """

    starts: Indices
    columns: Indices
    values: FloatArray
    diagonal: FloatArray

    @classmethod
    def sum(cls, first: sparse.csr_array, factor: float, second: sparse.csr_array) -> Self:
        """Return first + factor * second."""
        size, room = first.shape[0], first.nnz + second.nnz  # pages never written cost nothing
        total = cls(
            np.zeros(size + 1, np.uint32), np.empty(room, np.uint32), np.empty(room), np.zeros(size)
        )
        _add_lower()(*compressed_rows(first), factor, *compressed_rows(second), *total)
        return total

    def times(self, x: FloatArray, out: FloatArray) -> None:
        """Set out = A x."""
        _run(_multiply, *self, x, out)

    def sweep_down(self, rhs: FloatArray, x: FloatArray, residual: FloatArray) -> None:
        """Set x to one forward Gauss-Seidel sweep from zero, and residual = rhs - A x.

        `residual` may be the same array as `rhs`.
        """
        _run(_sweep_down, *self, rhs, x, residual)

    def sweep_up(self, rhs: FloatArray, x: FloatArray, scratch: FloatArray) -> None:
        """Improve x in place by one backward Gauss-Seidel sweep."""
        np.copyto(scratch, rhs)
        _run(_sweep_up, *self, x, scratch)

    def sweep_down_and_up(self, rhs: FloatArray, x: FloatArray) -> None:
        """Set x to the result of both sweeps, in half their time: (D + L')^-1 D (D + L)^-1 rhs."""
        _run(_sweep_down_and_up, *self, rhs, x)


def _run(function: Any, *arguments: Any) -> Any:
    """Call a kernel that is unrolled over the lanes of its last argument."""
    lanes = arguments[-1].shape[-1]
    return function(lanes)((0,) * lanes, *arguments)


def compressed_rows(matrix: sparse.csr_array) -> tuple[Indices, Indices, FloatArray]:
    """Return a matrix as kernels take it. Unsigned indices need no check for a wrap-around."""
    starts, columns = (
        part.astype(np.int32, copy=False).view(np.uint32)
        for part in (matrix.indptr, matrix.indices)
    )
    return starts, columns, matrix.data


def add_product(
    out: FloatArray,
    matrix: sparse.csr_array,
    x: FloatArray,
    sign: float = 1.0,
    *,
    transposed: bool = False,
) -> None:
    """Add sign * matrix @ x to `out`, or the same with the transpose. The sign is 1 or -1."""
    _run(_add_product, *compressed_rows(matrix), sign, transposed, x, out)


def combine(out: FloatArray, kept: FloatArray, x: FloatArray, added: FloatArray) -> None:
    """Set out = kept * out + added * x, with a pair of factors for each lane."""
    _run(_combine, kept, added, x, out)


def dot_and_maxima(x: FloatArray, y: FloatArray) -> FloatArray:
    """Return x'y, max |x| and max |y| from one pass, as an array of shape (3, lanes)."""
    figures = np.zeros((3, x.shape[1]))
    _run(_dot_and_maxima, x, y, figures)
    return figures


def project(x: FloatArray, along: FloatArray, duals: FloatArray) -> None:
    """Apply the oblique projection I - along @ duals.T to x, in place."""
    if along.size:
        _run(_project, along, duals.T @ x, x)


@kernel(
    *COMPRESSED_ROWS, float64, *COMPRESSED_ROWS, *[writes(uint32, 1)] * 2, *[writes(float64, 1)] * 2
)
def _add_lower(
    first_starts: Indices,
    first_columns: Indices,
    first_values: FloatArray,
    factor: float,
    second_starts: Indices,
    second_columns: Indices,
    second_values: FloatArray,
    starts: Indices,
    columns: Indices,
    values: FloatArray,
    diagonal: FloatArray,
) -> None:
    """Merge the lower triangles of two matrices, row by row, into the last four arguments."""
    after, count = np.zeros(len(diagonal), np.uint32), 0  # one past each column's latest entry
    for i in range(len(diagonal)):
        for entry in range(second_starts[i], second_starts[i + 1]):
            j = second_columns[entry]
            if j < i:
                columns[count], values[count] = j, factor * second_values[entry]
                count += 1
                after[j] = count
            elif j == i:
                diagonal[i] += factor * second_values[entry]
        for entry in range(first_starts[i], first_starts[i + 1]):
            j = first_columns[entry]
            if j == i:
                diagonal[i] += first_values[entry]
            elif j < i and after[j] > starts[i]:
                values[after[j] - 1] += first_values[entry]
            elif j < i:
                columns[count], values[count] = j, first_values[entry]
                count += 1
        starts[i + 1] = count


@kernel(UNROLLED, *MATRIX, reads(float64, 2), writes(float64, 2))
def _multiply(
    lanes: Lanes,
    starts: Indices,
    columns: Indices,
    values: FloatArray,
    diagonal: FloatArray,
    x: FloatArray,
    out: FloatArray,
) -> None:
    own, total = registers(lanes, float64), registers(lanes, float64)
    for i in range(len(diagonal)):
        set_row(lanes, own, 0, 1.0, x, i)
        set_row(lanes, total, 0, diagonal[i], own, 0)
        for entry in range(uint64(starts[i]), uint64(starts[i + 1])):
            j, value = columns[entry], values[entry]
            add_row(lanes, total, 0, value, x, j)
            add_row(lanes, out, j, value, own, 0)
        set_row(lanes, out, i, 1.0, total, 0)


@kernel(UNROLLED, *MATRIX, reads(float64, 2), *[writes(float64, 2)] * 2)
def _sweep_down(
    lanes: Lanes,
    starts: Indices,
    columns: Indices,
    values: FloatArray,
    diagonal: FloatArray,
    rhs: FloatArray,
    x: FloatArray,
    residual: FloatArray,
) -> None:
    own = registers(lanes, float64)
    for i in range(len(diagonal)):
        entries = range(uint64(starts[i]), uint64(starts[i + 1]))
        set_row(lanes, own, 0, 1.0, rhs, i)
        for entry in entries:
            add_row(lanes, own, 0, -values[entry], x, columns[entry])
        set_row(lanes, own, 0, 1 / diagonal[i], own, 0)
        set_row(lanes, x, i, 1.0, own, 0)
        set_row(lanes, residual, i, 0.0, own, 0)
        for entry in entries:
            add_row(lanes, residual, columns[entry], -values[entry], own, 0)


@kernel(UNROLLED, *MATRIX, *[writes(float64, 2)] * 2)
def _sweep_up(
    lanes: Lanes,
    starts: Indices,
    columns: Indices,
    values: FloatArray,
    diagonal: FloatArray,
    x: FloatArray,
    rhs: FloatArray,
) -> None:
    own = registers(lanes, float64)
    for i in range(len(diagonal) - 1, -1, -1):
        entries = range(uint64(starts[i]), uint64(starts[i + 1]))
        set_row(lanes, own, 0, 0.0, x, i)
        for entry in entries:
            add_row(lanes, own, 0, -values[entry], x, columns[entry])
        add_row(lanes, own, 0, 1.0, rhs, i)  # last, since the previous row has only just changed it
        set_row(lanes, own, 0, 1 / diagonal[i], own, 0)
        set_row(lanes, x, i, 1.0, own, 0)
        for entry in entries:
            add_row(lanes, rhs, columns[entry], -values[entry], own, 0)


@kernel(UNROLLED, *MATRIX, reads(float64, 2), writes(float64, 2))
def _sweep_down_and_up(
    lanes: Lanes,
    starts: Indices,
    columns: Indices,
    values: FloatArray,
    diagonal: FloatArray,
    rhs: FloatArray,
    x: FloatArray,
) -> None:
    own = registers(lanes, float64)
    for i in range(len(diagonal)):
        set_row(lanes, own, 0, 1.0, rhs, i)
        for entry in range(uint64(starts[i]), uint64(starts[i + 1])):
            add_row(lanes, own, 0, -values[entry], x, columns[entry])
        set_row(lanes, x, i, 1 / diagonal[i], own, 0)
    for i in range(len(diagonal)):
        set_row(lanes, x, i, diagonal[i], x, i)
    for i in range(len(diagonal) - 1, -1, -1):
        set_row(lanes, own, 0, 1 / diagonal[i], x, i)
        set_row(lanes, x, i, 1.0, own, 0)
        for entry in range(uint64(starts[i]), uint64(starts[i + 1])):
            add_row(lanes, x, columns[entry], -values[entry], own, 0)


@kernel(UNROLLED, *COMPRESSED_ROWS, float64, boolean, reads(float64, 2), writes(float64, 2))
def _add_product(
    lanes: Lanes,
    starts: Indices,
    columns: Indices,
    values: FloatArray,
    sign: float,
    transposed: bool,
    x: FloatArray,
    out: FloatArray,
) -> None:
    total = registers(lanes, float64)
    for i in range(len(starts) - 1):
        entries = range(uint64(starts[i]), uint64(starts[i + 1]))
        if transposed:
            set_row(lanes, total, 0, sign, x, i)
            for entry in entries:
                add_row(lanes, out, columns[entry], values[entry], total, 0)
        else:
            set_row(lanes, total, 0, sign, out, i)
            for entry in entries:
                add_row(lanes, total, 0, values[entry], x, columns[entry])
            set_row(lanes, out, i, sign, total, 0)


@kernel(UNROLLED, *[reads(float64, 1)] * 2, reads(float64, 2), writes(float64, 2))
def _combine(
    lanes: Lanes, kept: FloatArray, added: FloatArray, x: FloatArray, out: FloatArray
) -> None:
    for i in range(len(x)):
        for k in range(len(lanes)):
            out[i, k] = kept[k] * out[i, k] + added[k] * x[i, k]


@kernel(UNROLLED, *[reads(float64, 2)] * 2, writes(float64, 2), reorder_sums=True)
def _dot_and_maxima(lanes: Lanes, x: FloatArray, y: FloatArray, figures: FloatArray) -> None:
    products = registers(lanes, float64)
    of_x, of_y = registers(lanes, float64), registers(lanes, float64)
    for k in range(len(lanes)):
        products[k] = of_x[k] = of_y[k] = 0.0
    for i in range(len(x)):
        for k in range(len(lanes)):
            products[k] += x[i, k] * y[i, k]
            of_x[k], of_y[k] = max(of_x[k], abs(x[i, k])), max(of_y[k], abs(y[i, k]))
    for k in range(len(lanes)):
        figures[0, k], figures[1, k], figures[2, k] = products[k], of_x[k], of_y[k]


@kernel(UNROLLED, *[reads(float64, 2)] * 2, writes(float64, 2))
def _project(lanes: Lanes, along: FloatArray, amounts: FloatArray, x: FloatArray) -> None:
    total = registers(lanes, float64)
    for i in range(len(x)):
        set_row(lanes, total, 0, 1.0, x, i)
        for j in range(len(amounts)):
            add_row(lanes, total, 0, -along[i, j], amounts, j)
        set_row(lanes, x, i, 1.0, total, 0)
