"""The degrees of freedom (dof) of a constrained fit.

A small change of the data leaves the same rows active. So near its solution the fit is linear in
the targets, with the active rows A as equalities, and its dof is the trace of its hat matrix.

Active rows are often linearly dependent, which makes them hard to eliminate. The quadratic
penalty method does not mind that, and keeps the matrix sparse. With large weights R on the rows,

    dof = trace(M^-1 H),    M = H + lam Q + A' R A

All of it is in the scaled unknowns of `objective`, where H's diagonal is about 1.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from mobydic.constraints.objective import DENSE_ROW_ENTRIES, Objective, padded
from mobydic.errors import ConvergenceError
from mobydic.progress import progress
from mobydic.solvers import Penalty, Pencil, cost
from mobydic.solvers.direct import INVERTIBLE, Factorisation, SuperLU, cheapest
from mobydic.solvers.traces import PROBE_TOLERANCE, hutchinson, random_signs
from mobydic.solvers.two_grid import TwoGrid, TwoGridSystems
from mobydic.threads import one_blas_thread

ROW_WEIGHT = 1e8
"""R for a row of one or two entries. It holds the row, and leaves half of H's digits in M."""
CURVATURE_ROW_WEIGHT = 1e10
"""R for a row of more. A smooth bend hardly changes each second difference, so it takes more."""
DENSE_ROW_WEIGHT = 1e5
"""R for a row that would fill M in, and so is applied as a low-rank update. It is finite so that
dependent rows still give a regular update."""
DIAGONAL_SHIFTS = (1e-15, 1e-13, 1e-11)
"""Shares of M's diagonal that are added to it, in turn, until it factors. Each lowers the dof a
little, so the least comes first."""
PROBES = 64
"""For Hutchinson's estimator, whose standard deviation is then about sqrt(dof / 32)."""
PROBES_AT_ONCE = 16
"""That are iterated on between two reports of progress."""


class DegreesOfFreedom(NamedTuple):
    """The trace of the hat matrix, and whether Hutchinson's estimator gave it."""

    value: float
    is_estimated: bool


@dataclass(frozen=True, eq=False)
class ActiveSet:
    """The rows that are at their limits in a solution, with the objective that it minimises."""

    objective: Objective
    rows: sparse.csr_array
    """A, of shape (active rows, weights + auxiliaries)."""

    @cached_property
    def dof(self) -> DegreesOfFreedom:
        """The degrees of freedom of the fit that has these rows as equalities."""
        objective = replace(self.objective)  # a copy, or a `Fit` would keep its cached matrices
        rows = objective.on_unknowns(self.rows)
        is_dense = np.diff(rows.indptr) > DENSE_ROW_ENTRIES
        sparse_rows, unknowns = rows[~is_dense], rows.shape[1]
        weights = np.where(np.diff(sparse_rows.indptr) > 2, CURVATURE_ROW_WEIGHT, ROW_WEIGHT)
        is_slow = cost.invertible_factorisation(objective.pencil) > cost.UNINTERRUPTED_WORK
        if is_slow and not is_dense.any() and (plan := objective.plan_for(self.rows)):
            with suppress(np.linalg.LinAlgError, ConvergenceError), one_blas_thread():
                systems = TwoGridSystems(objective.data + objective.penalty, rows, plan)
                return _iterated_trace(TwoGrid(systems, weights), objective.data)
        on_rows = sparse_rows.T @ (sparse_rows * weights[:, None])
        data = padded(objective.data, unknowns)
        penalty = padded(objective.penalty, unknowns) + on_rows
        for shift in DIAGONAL_SHIFTS:
            with suppress(np.linalg.LinAlgError):
                return _trace(_made_definite(data, penalty, shift), rows[is_dense])
        raise ConvergenceError("The degrees of freedom under these constraints cannot be resolved")


def _made_definite(data: sparse.csr_array, penalty: sparse.csr_array, shift: float) -> Pencil:
    """Return M = data + penalty as a pencil at lam = 1, with its diagonal raised by `shift`.

    M can be singular in two ways. The active rows need not determine every auxiliary variable,
    and nothing else does. And where there are no data, the rows' large weights can round away
    the small entries of lam Q that make M definite. An auxiliary that is in no active row has a
    0 on the diagonal, and gets a 1.
    """
    diagonal = penalty.diagonal() + data.diagonal()
    shifted = penalty + sparse.diags_array(np.where(diagonal > 0, shift * diagonal, 1.0))
    return Pencil(data, Penalty.without_null_space(sparse.csr_array(shifted)))


def _trace(pencil: Pencil, dense_rows: sparse.csr_array) -> DegreesOfFreedom:
    """Return trace(M^-1 H): exact if M's inverse is affordable, and otherwise estimated."""
    # Half the budget, since lowering lam takes this trace at two values or more.
    is_exact = cost.invertible_factorisation(pencil) <= cost.EXACT_TRACE_BUDGET / 2
    method = cheapest(pencil, INVERTIBLE) if is_exact else cheapest(pencil)
    # The work is estimated for a full grid. The fit is done, so try even where it seems too much.
    if method.work(pencil) == np.inf:
        method = SuperLU
    with progress("Counting degrees of freedom", unit=""), one_blas_thread():
        factors = Factorisation(pencil, 1.0, method)
        if is_exact:
            dof = factors.dof()
        else:
            probes = random_signs((pencil.size, PROBES))
            dof = hutchinson(probes, pencil.gram @ factors.solve(probes))
        dof -= _dof_removed_by(dense_rows, factors)
    return DegreesOfFreedom(max(dof, 0.0), is_estimated=not is_exact)


def _iterated_trace(cycle: TwoGrid, data: sparse.csr_array) -> DegreesOfFreedom:
    """Estimate trace(M^-1 H) without factoring M."""
    probes, images = random_signs((data.shape[0], PROBES)), []
    with progress("Counting degrees of freedom", PROBES) as report:
        for some in np.hsplit(probes, PROBES // PROBES_AT_ONCE):
            images.append(data @ cycle.solve(np.ascontiguousarray(some), PROBE_TOLERANCE))
            report(PROBES_AT_ONCE)
    return DegreesOfFreedom(max(hutchinson(probes, np.hstack(images)), 0.0), is_estimated=True)


def _dof_removed_by(rows: sparse.csr_array, factors: Factorisation) -> float:
    """Return how far the trace falls when these rows C are added to M, each with the weight r.

    By the Woodbury identity that is trace((C U + I / r)^-1 U' H U), where U = M^-1 C'.
    """
    if not rows.shape[0]:
        return 0.0
    solved = factors.solve(rows.T.toarray())
    capacitance = rows @ solved + np.eye(rows.shape[0]) / DENSE_ROW_WEIGHT
    return float(np.trace(linalg.solve(capacitance, solved.T @ (factors.pencil.gram @ solved))))
