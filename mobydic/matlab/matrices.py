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
    """Return the order-1 matrix Q = L'L, where L has a row for the slope along each grid edge."""
    grid = checked_grid(P, checked_domain(D, None, "D"), "P")
    return edge_sum(Basis.of(grid), order=1).matrix


def GCVcost(H: Any, Q: Any, G: Any, d: ArrayLike, w: ArrayLike, lambda_: float) -> float:
    """Return the exact leave-one-out mean squared error, despite the name. H is G'G."""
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
    own_shares = Leverages(pencil, number(lambda_, "lambda", least=0))(basis)
    with np.errstate(divide="ignore", invalid="ignore"):  # a row that alone decides its own fit
        return float(np.mean(((targets - basis @ weights) / (1 - own_shares)) ** 2))


def _matrix(value: Any, name: str) -> sparse.csr_array:
    given = value if sparse.issparse(value) else np.atleast_2d(finite_array(value, name))
    if given.ndim != 2 or 0 in given.shape:
        raise InputError(f"{name} must be a matrix with some entries, not of shape {given.shape}")
    matrix = sparse.csr_array(given, copy=True)
    matrix.data = finite_array(matrix.data, name).copy()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix
