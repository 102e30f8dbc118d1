"""Users' matrices and vectors in the shapes that a problem needs."""

from typing import Any

import numpy as np

from mobydic.arguments import FloatArray, finite_array, whole_number
from mobydic.errors import InputError

SEMIDEFINITE = 1e-10  # a negative eigenvalue up to this share of the largest entry is rounding


def matrix(value: Any, rows: int | None, columns: int | None, name: str) -> FloatArray:
    """Return a matrix of this shape, where None is any length. A vector may be a row or column."""
    array = finite_array(value, name)
    flat = array.ndim < 2 or (array.ndim == 2 and 1 in array.shape and None not in (rows, columns))
    shapes = [(array.size, 1), (1, array.size)] if flat else [array.shape]
    for shape in shapes:
        if len(shape) == 2 and rows in (None, shape[0]) and columns in (None, shape[1]):
            return array.reshape(shape)
    wanted = " x ".join("n" if length is None else str(length) for length in (rows, columns))
    raise InputError(f"{name} must be {wanted}, not of shape {array.shape}")


def vector(value: Any, size: int, name: str) -> FloatArray:
    """Return a vector, given as a row, a column or one number for all entries."""
    array = finite_array(value, name)
    return np.full(size, array.item()) if array.size == 1 else matrix(array, size, 1, name)[:, 0]


def cost_matrix(value: Any, size: int, name: str) -> FloatArray:
    """Return the matrix of a convex cost, given whole, as its diagonal or as one number."""
    array = finite_array(value, name)
    is_diagonal = array.ndim < 2 or array.size == 1
    cost = np.diag(vector(array, size, name)) if is_diagonal else matrix(array, size, size, name)
    cost = cost / 2 + cost.T / 2
    if np.linalg.eigvalsh(cost)[0] < -SEMIDEFINITE * np.abs(cost).max():
        raise InputError(f"{name} must be positive semidefinite")
    return cost


def indices(value: Any, count: int, name: str, first: int = 0) -> tuple[int, ...]:
    """Return distinct indices that count from 0, given ones that count from `first`."""
    given = finite_array(value, name).ravel()
    found = tuple(whole_number(i, name, least=first, most=count - 1 + first) - first for i in given)
    if len(set(found)) < len(found):
        raise InputError(f"{name} names an entry twice")
    return found


def with_one(points: FloatArray) -> FloatArray:
    """Append a 1 to each row, so that an affine map is one matrix."""
    return np.column_stack([points, np.ones(len(points))])
