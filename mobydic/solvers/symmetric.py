"""A symmetric sparse matrix for products and Gauss-Seidel sweeps.

Only the triangle below the diagonal is stored: each entry, read once, serves its mirror image too.
"""

from typing import NamedTuple, Self

import numpy as np
from numba import float64, uint32, uint64
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.compiling import UNROLLED, add_row, kernel, reads, registers, set_row, writes
from mobydic.solvers.lanes import COMPRESSED_ROWS, Indices, Lanes, compressed_rows, run

MATRIX = *COMPRESSED_ROWS, reads(float64, 1)


class Symmetric(NamedTuple):
    """The compressed rows of the strict lower triangle, and the diagonal."""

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
        """Write the product with x."""
        run(_multiply, *self, x, out)

    def sweep_down(self, rhs: FloatArray, x: FloatArray, residual: FloatArray) -> None:
        """Write one Gauss-Seidel sweep from zero, and its residual, which may replace `rhs`."""
        run(_sweep_down, *self, rhs, x, residual)

    def sweep_up(self, rhs: FloatArray, x: FloatArray, scratch: FloatArray) -> None:
        """Improve x by a sweep in the other direction."""
        np.copyto(scratch, rhs)
        run(_sweep_up, *self, x, scratch)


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
