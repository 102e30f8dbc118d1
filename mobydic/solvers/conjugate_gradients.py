"""Conjugate gradients with Jacobi scaling, deflated of the free part."""

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.solvers.cholesky import FLOPS
from mobydic.solvers.pencil import Pencil


def step_cost(pencil: Pencil, columns: int) -> float:
    """Estimate the seconds that one iteration takes."""
    entries = pencil.gram.nnz + pencil.penalty.matrix.nnz
    return (1e6 + (10 * entries + 300 * pencil.size) * (1 + columns) / 2) / FLOPS


def conjugate_gradients(
    pencil: Pencil, lam: float, rhs: FloatArray, tolerance: float, most_steps: int
) -> FloatArray | None:
    """Solve for right-hand sides that have no free part; return None if the steps run out.

    It stops on the largest Jacobi correction. The residual's norm would be blind in holes of
    the data, where every entry of the matrix is as small as lam.
    """
    matrix = pencil.gram + lam * pencil.penalty.matrix
    diagonal = matrix.diagonal()[:, None]
    null, gram_free = pencil.penalty.free, pencil.gram_free
    # Rounding leaks into the null space of the deflated matrix, and would make it diverge.
    leak = (diagonal * null) @ np.linalg.inv(null.T @ (diagonal * null))

    solution, direction, residual = np.zeros_like(rhs), np.zeros_like(rhs), rhs.copy()
    energy = np.ones(rhs.shape[1])
    for _ in range(most_steps):
        residual -= np.dot(leak, null.T @ residual)
        correction = residual / diagonal
        active = _largest(correction) > tolerance * _largest(solution)
        if not active.any():
            return solution - pencil.free @ (gram_free.T @ solution)
        previous, energy = energy, _dots(residual, correction)
        direction *= _ratio(energy, previous, active)
        direction += correction
        image = matrix @ direction - np.dot(gram_free, gram_free.T @ direction)
        length = _ratio(energy, _dots(direction, image), active)
        solution += length * direction
        residual -= length * image
    return None


def _dots(left: FloatArray, right: FloatArray) -> FloatArray:
    return np.asarray(np.einsum("ij,ij->j", left, right))


def _largest(columns: FloatArray) -> FloatArray:
    return np.asarray(np.abs(columns.T, order="C").max(axis=1))


def _ratio(top: FloatArray, bottom: FloatArray, active: np.ndarray) -> FloatArray:
    return np.divide(top, bottom, out=np.zeros_like(top), where=active & (bottom > 0))
