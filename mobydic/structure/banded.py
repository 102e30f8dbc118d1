"""Fit one table in all of its weights, whose normal equations are banded.

The penalty's null space is kept out of det(S) and S^-1 by holding a few weights, the anchors.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from mobydic.arguments import FloatArray, IntArray
from mobydic.data.assembly import penalised_system
from mobydic.data.rows import Samples
from mobydic.penalties.quadratic import with_null_space
from mobydic.solvers import Pencil, Problem
from mobydic.solvers.direct import BandedCholesky, Factorisation
from mobydic.solvers.pencil import Entries
from mobydic.structure.modal import RIDGE
from mobydic.structure.products import RowProducts
from mobydic.structure.reml import RemlFit
from mobydic.structure.terms import CandidateTerm, TermGrid


class BandedFit(RemlFit):
    """The fit of one term. It raises LinAlgError if rounding prevents it."""

    def __init__(self, term: CandidateTerm, problem: Problem) -> None:
        pencil, equations = problem.pencil, problem.equations
        self._factors = factors = Factorisation(pencil, 1.0, BandedCholesky)
        self._prior = prior = BandedCholesky(
            Pencil(sparse.csr_array(pencil.gram.shape), pencil.penalty),
            [pencil.pinned_penalty, pencil.pins],
        )
        self._weights = problem.prior + factors.solve(problem.rhs)
        self._penalised = penalised = factors.solve_penalised(problem.rhs)

        # In a trace, an entry off the diagonal counts twice, and an anchor's not at all.
        rows, columns, values = entries = term.penalty_entries()
        values = values * pencil.is_unpinned(entries) * np.where(rows == columns, 1, 2)
        border = factors.penalised_border  # the inverse is the pinned one + border border'
        posterior = factors.pinned_inverse_at(rows, columns)
        posterior += np.einsum("ij,ij->i", border[rows], border[columns])
        starts = np.cumsum([0, *(len(own.rows) for own in term.grid.components)])[:-1]
        dofs = np.add.reduceat(values * (prior.inverse_at(rows, columns) - posterior), starts)
        roughness = np.add.reduceat(values[:, None] * penalised[rows] * penalised[columns], starts)
        independent, null_dims = round(equations.independent[0]), pencil.identified.shape[1]
        rss = equations.rss(self._weights)
        super().__init__([term], independent, null_dims, rss, [dofs], [roughness])

    @property
    def tables(self) -> list[FloatArray]:
        return [self._weights]

    def _information(self, precision: FloatArray) -> FloatArray:
        [term], factors = self.terms, self._factors
        information = np.zeros((len(term.lams), len(term.lams)))
        for weights in (self._penalised * np.sqrt(precision)).T:
            pulls = term.lams * np.column_stack(
                [_times(own, weights) for own in term.grid.components]
            )
            pulls[factors.pencil.anchors] = 0.0
            border = factors.penalised_border.T @ pulls
            resolved = self._prior.solve(pulls) - factors.cholesky.solve(pulls)
            information += pulls.T @ resolved - border.T @ border
        return information


def _times(lower: Entries, vector: FloatArray) -> FloatArray:
    """Multiply a vector by the symmetric matrix that has this lower triangle."""
    rows, columns, values = lower
    below = np.bincount(rows, values * vector[columns], len(vector))
    above = np.bincount(columns, values * vector[rows] * (rows > columns), len(vector))
    return np.asarray(below + above, np.float64)


def table_problem(term: CandidateTerm, samples: Samples, interpolation: str) -> Problem:
    """Assemble the normal equations on a term's grid."""
    grid = term.grid
    penalty = with_null_space(
        term.penalty_entries().mirrored(grid.size),
        [grid.basis_term.grid.unit_knots],
        [min(grid.orders)],
        [grid.categorical],
    )
    basis = grid.basis(samples.inputs, interpolation)
    return penalised_system(basis, samples, penalty, towards="mean")


def with_lams_of(term: CandidateTerm, problem: Problem) -> Problem:
    """Return the problem of the same grid with this term's lams, which needs no pass over rows."""
    penalty = term.penalty_entries().mirrored(term.grid.size)
    return replace(problem, pencil=problem.pencil.reweighted(penalty))


def deviance_alone(
    term: CandidateTerm, targets: FloatArray, noise: FloatArray, products: RowProducts, rows: int
) -> float:
    """Return the deviance of one term's fit to targets (m, q), at these variances (q,).

    A constant is left out, which is the same for all grids of the term. The anchors are corners,
    which all of those grids have.
    """
    grid = term.grid
    places, reach = _band_order(grid)
    first, second, values = term.penalty_entries()
    first, second = places[first], places[second]
    low, gaps = np.minimum(first, second), np.abs(first - second)
    width = max(reach, gaps.max(initial=0))
    sums = np.bincount(low * (width + 1) + gaps, values, grid.size * (width + 1))
    prior = sums.reshape(grid.size, -1).astype(np.float64, copy=False)
    posterior = prior + products.band(grid, places, width)
    anchors = places[_anchors(grid)]
    posterior[anchors, 0] += RIDGE * rows
    prior[anchors, 0] += rows

    posterior, prior = _banded_factor(posterior), _banded_factor(prior)
    moment = np.empty((grid.size, targets.shape[1]))
    moment[places] = products.moment(grid, targets)
    explained = np.sum(moment * lapack.dpbtrs(posterior, moment, lower=True)[0], axis=0)
    return float(np.sum(2 * np.log(posterior[0] / prior[0]).sum() - explained / noise))


def _band_order(grid: TermGrid) -> tuple[IntArray, int]:
    """Number the vertices with the longest ordered axis slowest, for a narrow band.

    Also returns by how much the numbers of a cell's vertices differ.
    """
    shape = grid.shape
    fastest_first = sorted(range(len(shape)), key=lambda i: (i not in grid.categorical, shape[i]))
    lengths = [shape[i] for i in fastest_first]
    numbers = np.arange(grid.size).reshape(lengths, order="F")
    places = numbers.transpose(np.argsort(fastest_first)).ravel(order="F")
    return places, sum(prod(lengths[:i]) for i in range(len(shape)))


def _anchors(grid: TermGrid) -> Sequence[int]:
    """Return vertices that fix the null space: the first, and the last on each free slope."""
    order, shape = min(grid.orders), grid.shape
    sloped = [i for i in range(len(shape)) if order == 2 and i not in grid.categorical]
    return [0] * min(order, 1) + [(shape[i] - 1) * prod(shape[:i]) for i in sloped]


def _banded_factor(band: FloatArray) -> FloatArray:
    factor, failed = lapack.dpbtrf(band.T, lower=True, overwrite_ab=True)
    if failed:
        raise np.linalg.LinAlgError
    return np.asarray(factor)
