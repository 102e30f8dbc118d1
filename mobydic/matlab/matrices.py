"""The toolbox's helpers that take and give matrices."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mobydic.arguments import finite_array, number
from mobydic.errors import InputError
from mobydic.penalties.quadratic import edge_sum
from mobydic.simplicial import Basis
from mobydic.simplicial.partition import checked_domain, checked_grid
from mobydic.solvers import Penalty, Pencil
from mobydic.solvers.traces import Leverages


def QMatrix(D: ArrayLike, P: Any) -> sparse.csr_array:
    """Return the order-1 matrix Q = L'L, where L has a row for the slope along each grid edge.

    Args:
        D: The 2 x n domain, minima over maxima.
        P: One count of intervals, or a count or knots for each axis.

    Example:
        >>> QMatrix([[0], [2]], 1).toarray()
        array([[ 0.25, -0.25],
               [-0.25,  0.25]])
    """
    grid = checked_grid(P, checked_domain(D, None, "D"), "P")
    return edge_sum(Basis.of(grid), order=1).matrix


def GCVcost(H: Any, Q: Any, G: Any, d: ArrayLike, w: ArrayLike, lambda_: float) -> float:
    """Return the exact leave-one-out mean squared error, despite the name.

    That is the mean of (r_i / (1 - h_i))^2, for the residuals r = d - G w and the leverages h,
    which are the diagonal of G (H + lambda Q)^-1 G'.

    Args:
        H: G'G, vertices x vertices.
        Q: The penalty, of the same shape.
        G: The N x vertices basis matrix.
        d: The N targets.
        w: The weights that were fitted with this lambda.
        lambda_: The penalty's weight.

    Example:
        >>> round(GCVcost([[2]], [[1]], [[1], [1]], [1, 3], [2], 0), 9)  # residuals of 2
        4.0
    """
    basis, gram, penalty = _matrix(G, "G"), _matrix(H, "H"), _matrix(Q, "Q")
    targets, weights = finite_array(d, "d").ravel(), finite_array(w, "w").ravel()
    rows, size = basis.shape
    for name, value, shape in (
        ("H", gram, (size, size)),
        ("Q", penalty, (size, size)),
        ("d", targets, (rows,)),
        ("w", weights, (size,)),
    ):
        if value.shape != shape:
            raise InputError(f"G is {rows} x {size}, so {name} must be {shape}, not {value.shape}")
    pencil = Pencil(gram, Penalty.of_differences(penalty))
    leverages = Leverages(pencil, number(lambda_, "lambda", least=0))(basis)
    with np.errstate(divide="ignore", invalid="ignore"):  # a row that alone decides its own fit
        return float(np.mean(((targets - basis @ weights) / (1 - leverages)) ** 2))


def _matrix(value: Any, name: str) -> sparse.csr_array:
    given = value if sparse.issparse(value) else np.atleast_2d(finite_array(value, name))
    if given.ndim != 2 or 0 in given.shape:
        raise InputError(f"{name} must be a matrix with some entries, not of shape {given.shape}")
    matrix = sparse.csr_array(given, copy=True)
    matrix.data = finite_array(matrix.data, name).copy()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix
