"""Conjugate gradients with Jacobi scaling, deflated of the free part."""

import numpy as np
from numba import float64, int64, uint32
from numpy.typing import NDArray

from mobydic.arguments import FloatArray
from mobydic.compiling import kernel, reads, writes
from mobydic.solvers.cholesky import FLOPS
from mobydic.solvers.pencil import Pencil
from mobydic.threads import for_blocks

BURST_SECONDS = 0.1  # compiled code cannot be interrupted, so it returns this often


def step_cost(pencil: Pencil) -> float:
    """Estimate the seconds that one iteration takes, for one right-hand side."""
    entries = max(pencil.gram.nnz, pencil.penalty.matrix.nnz)
    return (15 * entries + 15 * pencil.size * (4 + pencil.penalty.free.shape[1])) / FLOPS


def conjugate_gradients(
    pencil: Pencil, lam: float, rhs: FloatArray, tolerance: float, most_steps: int
) -> FloatArray | None:
    """Solve for right-hand sides that have no free part; return None if the steps run out.

    It stops on the largest Jacobi correction. The residual's norm would be blind in holes of
    the data, where every entry of the matrix is as small as lam.
    """
    matrix = pencil.gram + lam * pencil.penalty.matrix
    diagonal, null = matrix.diagonal(), pencil.penalty.free.T
    # Rounding leaks into the null space of the deflated matrix, and would make it diverge.
    leak = np.linalg.solve((null * diagonal) @ null.T, null * diagonal)
    system = (
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.uint32),
        matrix.data,
        1 / diagonal,
        *map(np.ascontiguousarray, (pencil.gram_free.T, null, leak)),
    )
    burst = 1 + min(int(BURST_SECONDS / step_cost(pencil)), most_steps)
    states = np.zeros((rhs.shape[1], 3, pencil.size))
    states[:, 1] = rhs.T
    energies = np.ones(len(states))

    def advance(column: slice) -> None:
        if energies[k := column.start]:
            energies[k] = _iterate()(*system, tolerance, burst, energies[k], states[k])

    for _ in range(-(-most_steps // burst)):
        for_blocks(advance, len(states), 1)
        if not energies.any():
            solution = states[:, 0].T
            return np.asarray(solution - pencil.free @ (pencil.gram_free.T @ solution))
    return None


@kernel(
    reads(int64, 1),
    reads(uint32, 1),
    *[reads(float64, 1)] * 2,
    *[reads(float64, 2)] * 3,
    float64,
    int64,
    float64,
    writes(float64, 2),
    reorder_sums=True,
)
def _iterate(
    starts: NDArray[np.int64],
    columns: NDArray[np.uint32],
    values: FloatArray,
    scaling: FloatArray,
    gram_free: FloatArray,
    null: FloatArray,
    leak: FloatArray,
    tolerance: float,
    steps: int,
    energy: float,
    state: FloatArray,
) -> float:
    """Advance the solution, residual and direction in `state`. Return the energy: 0 when done."""
    solution, residual, direction = state[0], state[1], state[2]
    size, image = len(solution), np.empty(len(solution))
    for step in range(steps):
        for k in range(len(null)):
            leaked = 0.0
            for i in range(size):
                leaked += null[k, i] * residual[i]
            for i in range(size):
                residual[i] -= leaked * leak[k, i]
        if step % 4 == 0:
            correction = largest = 0.0
            for i in range(size):
                correction = max(correction, abs(residual[i] * scaling[i]))
                largest = max(largest, abs(solution[i]))
            if correction <= tolerance * largest:
                return 0.0

        previous, energy = energy, 0.0
        for i in range(size):
            energy += residual[i] * residual[i] * scaling[i]
        for i in range(size):
            direction[i] = residual[i] * scaling[i] + energy / previous * direction[i]
        for i in range(size):
            total, entry, end = 0.0, np.uint64(starts[i]), np.uint64(starts[i + 1])
            while entry < end:
                total += values[entry] * direction[columns[entry]]
                entry += np.uint64(1)
            image[i] = total
        for k in range(len(gram_free)):
            along = 0.0
            for i in range(size):
                along += gram_free[k, i] * direction[i]
            for i in range(size):
                image[i] -= along * gram_free[k, i]
        curvature = 0.0
        for i in range(size):
            curvature += direction[i] * image[i]
        if not curvature > 0.0:  # only rounding is left; the caller checks the answer
            return 0.0
        for i in range(size):
            solution[i] += energy / curvature * direction[i]
            residual[i] -= energy / curvature * image[i]
    return energy
