"""Compiled arithmetic on a few vectors at once: the columns, or lanes, of a contiguous array.

One row's values share a cache line and an instruction, so four vectors cost little more than one.
"""

from typing import Any

import numpy as np
from numba import boolean, float64, uint32, uint64
from numpy.typing import NDArray
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.compiling import UNROLLED, add_row, kernel, reads, registers, set_row, writes

WIDE = 4
Lanes = tuple[int, ...]
Indices = NDArray[np.uint32]
COMPRESSED_ROWS = reads(uint32, 1), reads(uint32, 1), reads(float64, 1)


def run(function: Any, *arguments: Any) -> Any:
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
    """Add or subtract the product of a matrix, or of its transpose, with x."""
    run(_add_product, *compressed_rows(matrix), sign, transposed, x, out)


def combine(out: FloatArray, kept: FloatArray, x: FloatArray, added: FloatArray) -> None:
    """Set out = kept * out + added * x, with a pair of factors for each lane."""
    run(_combine, kept, added, x, out)


def compare(x: FloatArray, y: FloatArray) -> FloatArray:
    """Return three rows: each lane's product of x and y, and the largest magnitude of each."""
    figures = np.zeros((3, x.shape[1]))
    run(_compare, x, y, figures)
    return figures


def project(x: FloatArray, along: FloatArray, detectors: FloatArray) -> None:
    """Subtract along @ detectors.T @ x."""
    if along.size:
        run(_project, along, detectors.T @ x, x)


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
def _compare(lanes: Lanes, x: FloatArray, y: FloatArray, figures: FloatArray) -> None:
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
