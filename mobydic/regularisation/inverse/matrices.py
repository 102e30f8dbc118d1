"""Dense arrays, sparse arrays and linear operators, handled alike."""

from collections.abc import Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from mobydic.arguments import FloatArray, IntArray, finite_array, real_array
from mobydic.errors import InputError, TooLargeError
from mobydic.solvers import cost
from mobydic.threads import interruptibly

Matrix: TypeAlias = Any  # a float64 array, a CSR array or a LinearOperator

MOST_DENSE = 2**27  # entries: 1 GB
CONSTANT_SPREAD = 1e-14  # of a column's largest entry: a smaller spread is rounding
COLUMNS_AT_ONCE, ENTRIES_AT_ONCE = 128, 2**22  # limits on a block of columns that is made dense


def checked_matrix(value: Any, name: str) -> Matrix:
    """Return a finite, real matrix. A vector is one column."""
    if hasattr(value, "matvec"):
        matrix = _on_vectors(aslinearoperator(value), name)
    elif sparse.issparse(value):
        matrix = sparse.csr_array(value, copy=True)
        matrix.data = finite_array(matrix.data, name).copy()
        matrix.sum_duplicates()
    else:
        matrix = checked_columns(value, name)
    if len(matrix.shape) != 2 or 0 in matrix.shape:
        raise InputError(f"{name} must be a matrix with entries, not of shape {matrix.shape}")
    return matrix


def _on_vectors(given: LinearOperator, name: str) -> LinearOperator:
    """Users' products often take nothing but flat vectors, where SciPy may pass columns."""
    real_array(np.empty(0, given.dtype), name)
    product, transposed = partial(_product, given), partial(_transposed_product, given, name)
    return LinearOperator(given.shape, product, transposed, dtype=np.float64)


def _product(given: LinearOperator, x: FloatArray) -> FloatArray:
    return np.asarray(given.matvec(x.ravel()), np.float64)


def _transposed_product(given: LinearOperator, name: str, y: FloatArray) -> FloatArray:
    try:
        return np.asarray(given.rmatvec(y.ravel()), np.float64)
    except NotImplementedError:
        raise InputError(f"{name} needs rmatvec, the product with its transpose") from None


def checked_columns(value: Any, name: str, rows: int | None = None) -> FloatArray:
    """Return a copy of a dense matrix, in which a vector is one column."""
    array = np.array(real_array(value, name), np.float64)
    if array.ndim not in (1, 2) or not array.size or rows not in (None, len(array)):
        needed = "entries" if rows is None else f"{rows} rows"
        raise InputError(
            f"{name} must be a vector or matrix with {needed}, not of shape {array.shape}"
        )
    array = array.reshape(len(array), -1)
    if not (finite := np.isfinite(array)).all():
        row, column = np.argwhere(~finite)[0]
        raise InputError(f"{name} has {array[row, column]} in row {row}, column {column}")
    return array


def is_operator(matrix: Matrix) -> bool:
    """Tell whether only products are available."""
    return isinstance(matrix, LinearOperator)


def require_room(rows: int, columns: int, what: str) -> None:
    """Refuse a dense matrix past the limit of size."""
    if rows * columns > MOST_DENSE:
        raise TooLargeError(
            f"{what} would take a dense matrix of {rows:,} x {columns:,}, and the limit is "
            f"{MOST_DENSE:,} entries"
        )


def as_dense(matrix: Matrix, name: str = "A") -> FloatArray:
    """Return the matrix as an array. An operator is applied to every unit vector."""
    if isinstance(matrix, np.ndarray):
        return matrix
    require_room(matrix.shape[0], matrix.shape[1], f"Decomposing {name}")
    return (
        np.hstack(list(_column_blocks(matrix, name))) if is_operator(matrix) else matrix.toarray()
    )


def as_sparse(matrix: Matrix, name: str) -> sparse.csr_array:
    """Return the matrix as a sparse array. An operator is applied to every unit vector."""
    if is_operator(matrix):
        matrix = sparse.hstack(list(map(sparse.csc_array, _column_blocks(matrix, name))))
    return sparse.csr_array(matrix)


def scaled_rows(matrix: Matrix, rows: IntArray, factors: FloatArray | float = 1.0) -> Matrix:
    """Return some of the rows, each times a factor."""
    count = len(rows)
    entries = np.ones(count) * factors, rows, np.arange(count + 1)
    selection = sparse.csr_array(entries, (count, matrix.shape[0]))
    return aslinearoperator(selection) @ matrix if is_operator(matrix) else selection @ matrix


def with_ones(matrix: Matrix) -> Matrix:
    """Append a column of ones."""
    rows, columns = matrix.shape
    if is_operator(matrix):
        return LinearOperator(
            (rows, columns + 1),
            matvec=partial(_with_constant, matrix),
            rmatvec=partial(_with_sum, matrix),
            dtype=np.float64,
        )
    ones = np.ones((rows, 1))
    if sparse.issparse(matrix):
        return sparse.hstack([matrix, sparse.csr_array(ones)], format="csr")
    return np.hstack([matrix, ones])


def _with_constant(matrix: LinearOperator, x: FloatArray) -> FloatArray:
    return np.asarray(matrix @ x[:-1] + x[-1])


def _with_sum(matrix: LinearOperator, y: FloatArray) -> FloatArray:
    return np.append(matrix.T @ y, y.sum())


def column_scales(matrix: Matrix, weights: FloatArray, centred: bool) -> FloatArray:
    """Return each column's weighted standard deviation, or root mean square; 1 if that is 0."""
    shares, scales = weights / weights.sum(), []
    for block in _column_blocks(matrix, "A"):
        centre = shares @ block if centred else 0.0
        spread = np.sqrt(shares @ (block - centre) ** 2)
        varies = spread > CONSTANT_SPREAD * np.abs(block).max(axis=0)
        scales.append(np.where(varies, spread, 1.0))
    return np.concatenate(scales)


def _column_blocks(matrix: Matrix, name: str) -> Iterator[FloatArray]:
    """Yield the columns in order, as dense blocks."""
    rows, columns = matrix.shape
    width = int(np.clip(ENTRIES_AT_ONCE // max(rows, columns), 1, COLUMNS_AT_ONCE))
    matrix = matrix.tocsc() if sparse.issparse(matrix) else matrix
    for start in range(0, columns, width):
        if is_operator(matrix):
            units = np.eye(min(width, columns - start), columns, start)
            yield finite_array([matrix @ unit for unit in units], f"The products of {name}").T
        else:
            block = matrix[:, start : start + width]
            yield block.toarray() if sparse.issparse(block) else block


def svd(matrix: FloatArray, *, is_full: bool = False) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return U, s and V' as NumPy does. Unlike SciPy's, its call releases the GIL for Ctrl-C."""
    np.asarray_chkfinite(matrix)
    return interruptibly(lambda: np.linalg.svd(matrix, is_full), cost.svd(*matrix.shape))
