"""The degrees of freedom of a fit that some rows hold in place."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from mobydic.constraints.objective import Objective, padded
from mobydic.errors import ConvergenceError
from mobydic.solvers import Penalty, Pencil, cost
from mobydic.solvers.direct import INVERTIBLE, Factorisation, SuperLU, cheapest
from mobydic.solvers.traces import hutchinson, random_signs
from mobydic.threads import blas_threads_for

GRIP = 1e10  # the stiffness that stands in for an equality, against the data on one weight
LONG_ROW = 200  # entries; such a row would fill the matrix in
EXACT_WORK = 1.8e11  # flops for a factorisation, past which the trace is estimated
PROBES = 64
SHIFTS = (1e-15, 1e-13, 1e-11)  # of the diagonal


class DegreesOfFreedom(NamedTuple):
    """The trace of the hat matrix, and whether it comes from random probes."""

    value: float
    is_estimated: bool


@dataclass(frozen=True, eq=False)
class ActiveSet:
    """The rows that are tight at a solution. Small changes of the data leave them so."""

    objective: Objective
    rows: sparse.csr_array

    @cached_property
    def dof(self) -> DegreesOfFreedom:
        """The degrees of freedom of the fit that has these rows as equalities."""
        objective = replace(self.objective)  # a copy, so that its matrices are not kept
        rows = objective.on_unknowns(self.rows)
        long = np.diff(rows.indptr) > LONG_ROW
        data, short = padded(objective.data, rows.shape[1]), rows[~long]
        grips = np.where(np.diff(short.indptr) > 2, GRIP, GRIP / 100)  # kinks give way more easily
        springs = padded(objective.penalty, rows.shape[1]) + short.T @ (short * grips[:, None])
        for shift in SHIFTS:
            with suppress(np.linalg.LinAlgError):
                return _trace(_shifted(data, springs, shift), rows[long])
        raise ConvergenceError("The degrees of freedom under these constraints cannot be resolved")


def _shifted(data: sparse.csr_array, springs: sparse.csr_array, shift: float) -> Pencil:
    """Auxiliaries may be loose, and the grip rounds away the faintest parts of the penalty."""
    diagonal = springs.diagonal() + data.diagonal()
    springs = springs + sparse.diags_array(np.where(diagonal > 0, shift * diagonal, 1.0))
    return Pencil(data, Penalty.without_null_space(sparse.csr_array(springs)))


def _trace(held: Pencil, long_rows: sparse.csr_array) -> DegreesOfFreedom:
    exact = cost.invertible_factorisation(held) <= EXACT_WORK
    method = cheapest(held, INVERTIBLE) if exact else cheapest(held)
    with blas_threads_for(work := method.work(held)):
        factors = Factorisation(held, 1.0, method if work < np.inf else SuperLU)
        dof = factors.dof() if exact else _probed_trace(factors)
        return DegreesOfFreedom(max(dof - _taken_by(long_rows, factors), 0.0), not exact)


def _probed_trace(factors: Factorisation) -> float:
    gram = factors.pencil.gram
    signs = random_signs((gram.shape[0], PROBES))
    return hutchinson(signs, gram @ factors.solve(signs))


def _taken_by(rows: sparse.csr_array, factors: Factorisation) -> float:
    """Return the degrees of freedom that these further equalities remove."""
    if not rows.shape[0]:
        return 0.0
    responses = factors.solve(rows.T.toarray())
    compliance = rows @ responses + np.eye(rows.shape[0]) / np.sqrt(GRIP)
    return float(
        np.trace(linalg.solve(compliance, responses.T @ (factors.pencil.gram @ responses)))
    )
