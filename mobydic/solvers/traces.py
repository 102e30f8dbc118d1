"""The trace and the diagonal of the hat matrix S = W^1/2 G (H + lam Q)^-1 G' W^1/2.

The trace is the fit's degrees of freedom (dof), and the diagonal holds the rows' leverages. Both
are exact if H + lam Q can be factored. Otherwise the trace comes from Hutchinson's estimator:
trace(S) is the expected value of z'Sz over vectors z of random signs, the probes. The signs are
seeded, so results repeat, and the same at every lam, so the estimate is smooth in lam.
"""

from functools import reduce
from operator import matmul

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mobydic.arguments import FloatArray, IntArray
from mobydic.errors import TooLargeError
from mobydic.solvers.direct import INVERTIBLE, cheapest, factorise
from mobydic.solvers.pencil import INFINITE_LAM, Pencil
from mobydic.solvers.problem import Problem, solve
from mobydic.threads import one_blas_thread

PROBE_TOLERANCE = 3e-4  # of a probe's solve, in the energy norm. The trace errs by its square
ROWS_AT_ONCE = 2**13  # whose leverages are found together, which bounds the memory


def hutchinson(probes: FloatArray, images: FloatArray) -> float:
    """Estimate the trace of a matrix A as the mean of z'Az over random probes z.

    Both arrays have a column for each probe, and probes[:, k] @ images[:, k] must be z'Az. So
    they may be z and A z or, if A = B'CB, the shorter B z and C B z.
    """
    return float(np.sum(probes * images) / probes.shape[1])


def random_signs(shape: tuple[int, int]) -> FloatArray:
    """Return seeded entries of -1 and 1, from which probes are made."""
    return np.random.default_rng(0).choice([-1.0, 1.0], shape)


def random_bits(indices: IntArray) -> NDArray[np.uint64]:
    """Return 64 random bits for each row, from its index alone (the SplitMix64 hash).

    They give a row the same signs, or the same fold, however the rows are cut into blocks.
    """
    bits = (indices.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits ^ bits >> np.uint64(31)


def dof_at(problem: Problem, lam: float) -> float:
    """Return the degrees of freedom at one lam: estimated if the problem has probes, else exact."""
    pencil = problem.pencil
    if lam >= INFINITE_LAM * pencil.balance:
        return float(pencil.identified.shape[1])
    if problem.probes is not None:
        solved = solve(pencil, lam, problem.probes, tolerance=PROBE_TOLERANCE).weights
        return hutchinson(problem.probes, solved)
    while coarsened := pencil.coarsened_for(lam):
        pencil = coarsened[1]
    method = cheapest(pencil, INVERTIBLE)
    with one_blas_thread():
        return factorise(pencil, lam, method).dof()


def least_dof(problem: Problem) -> float:
    """Return the limit of the dof as lam grows. With probes, that too is only an estimate."""
    if problem.probes is None:
        return float(problem.pencil.identified.shape[1])
    in_null_space = problem.pencil.identified.T @ problem.probes
    return hutchinson(in_null_space, in_null_space)


class Leverages:
    """The forms g' (H + lam Q)^-1 g, from one factorisation for any number of rows g.

    Times its weight, that is a training row's leverage. Times the noise variance, it is the
    posterior variance of the prediction at any row.
    """

    def __init__(self, pencil: Pencil, lam: float) -> None:
        self._interpolations = []
        while coarsened := pencil.coarsened_for(lam):
            interpolation, pencil = coarsened
            self._interpolations.append(interpolation)
        method = cheapest(pencil, INVERTIBLE)
        if method.work(pencil) == np.inf:
            raise TooLargeError(f"{pencil.size:,} weights on this grid are too many to invert")
        with one_blas_thread():
            self._factors = factorise(pencil, lam, method)

    def __call__(self, rows: sparse.csr_array) -> FloatArray:
        """Return the form for each row of a matrix with n columns."""
        rows = reduce(matmul, self._interpolations, rows)
        forms = np.empty(rows.shape[0])
        with one_blas_thread():
            for start in range(0, len(forms), ROWS_AT_ONCE):
                block = slice(start, start + ROWS_AT_ONCE)
                forms[block] = self._factors.quadratic_forms(rows[block])
        return forms
