"""Fit a table whose values are projected afterwards, so that they may pass the limits."""

from collections.abc import Callable

from scipy import sparse
from scipy.sparse.linalg import splu

from mobydic.arguments import FloatArray
from mobydic.penalties.quadratic import unit_free
from mobydic.simplicial import Basis
from mobydic.solvers import Pencil

STEPS = 60  # each costs two sparse products, and more steps barely lower the error


def fit_projected(
    basis: Basis,
    design: sparse.csr_array,
    residual: Callable[[FloatArray], FloatArray],
    free: sparse.csr_array,
    start: FloatArray,
    smoothing: float,
    steps: int = STEPS,
) -> FloatArray:
    """Return weights W (vertices x outputs) for which project(G W) is near the targets.

    It seeks G' (targets - project(G W)) = lam S W, with S the penalty on slopes. A projection is
    the gradient of a convex function, so this minimises a convex loss: least squares where no limit
    acts, and nothing where a value passes the very limit that its target lies on. The method is
    Nesterov's, preconditioned by G'G + lam S, which is factorised once.

    Args:
        basis: The table's grids.
        design: G, as samples x vertices.
        residual: Takes G W to targets - project(G W).
        free: Its columns span the changes that W may take.
        start: The first W.
        smoothing: lam, relative to the value that balances S and G'G.
        steps: The number of iterations.
    """
    if not free.shape[1]:
        return start
    gram, slopes = sparse.csr_array(design.T @ design), unit_free(basis, order=1)
    penalty = smoothing * Pencil(gram, slopes).balance * slopes.matrix
    solve = splu(sparse.csc_array(free.T @ (gram + penalty) @ free)).solve
    weights = ahead = start
    for step in range(steps):
        descent = design.T @ residual(design @ ahead) - penalty @ ahead
        last, weights = weights, ahead + free @ solve(free.T @ descent)
        ahead = weights + step / (step + 3) * (weights - last)
    return weights
