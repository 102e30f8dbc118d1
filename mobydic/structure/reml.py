"""Fit a sum of terms, and tune its lams by restricted maximum likelihood (REML).

With H the Gram matrix and S = sum over j of lam_j S_j the whole penalty, both (n, n), the weights
minimise RSS + w' S w. Read the penalty as a Gaussian prior, w ~ N(0, noise * S^-1), which is flat
on S's null space. Then -2 log of the restricted likelihood is, up to a constant,

    deviance = (RSS + w' S w) / noise + log det(H + S) - log det(S),

summed over the outputs. The null space is kept out of det(S) and S^-1 by holding a few weights, the
pencil's anchors, at zero.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.data.assembly import penalised_system
from mobydic.data.rows import Samples
from mobydic.penalties.quadratic import with_null_space
from mobydic.simplicial import Basis, PWASFunction
from mobydic.solvers import Pencil, Problem
from mobydic.solvers.direct import BandedCholesky, DenseCholesky, Factorisation
from mobydic.solvers.pencil import Entries
from mobydic.structure.terms import CandidateTerm, basis_of, tuning_dof

AIC_PENALTY = 2.0
"""The gain that one more parameter must bring, by Akaike's criterion."""
MIN_NOISE = 1e-10
"""A floor on the noise's variance, which keeps the deviance finite on exact data."""
MIN_DOF = 1e-6
"""A floor on both sides of the update's ratio, which rounding could make zero or negative."""

OVER_RELAXATION, MOMENTUM = 1.3, 0.5
"""The plain update creeps where the likelihood is flat. So each step in log lam is lengthened by
the first, and takes on the second's share of the step before, if both go the same way."""
MAX_STEP = np.log(30)
"""In log lam. Far from the optimum, the update's ratio gives little more than a direction."""
MIN_PENALTY_TO_DATA = 1e-7
"""The least trace of lam_j S_j for each row. It keeps H + S definite where cells are empty."""
MAX_LAM_PER_ROW = 10.0
"""By here a component has removed nearly all that it penalises, so more changes nothing."""
MAX_CONDITION = 1e12
"""The most that a term's stiffest component may outweigh its softest, which rounding would lose."""
MAX_SLOPE_VARIANCE = 10.0
"""The widest prior for an interaction's slopes, against the output's variance. With a wider one,
two terms could swing far in opposite directions, and cancel only at the rows."""


class RemlFit:
    """The fit of some terms at their present lams. It raises LinAlgError if rounding prevents it.

    Attributes:
        rows: The number of independent rows.
        factors: Of H + S.
        weights: (n, q).
        penalised_weights: The weights less their part in S's null space, (n, q).
        rss: (q,).
        noise: REML's estimate of the variance, (RSS + w' S w) / (rows - dim null space), (q,).
    """

    def __init__(self, terms: Sequence[CandidateTerm], basis: Basis, problem: Problem) -> None:
        self.terms, self.basis, self.problem = tuple(terms), basis, problem
        pencil, equations = problem.pencil, problem.equations
        self.rows = round(equations.independent[0])
        # One table's Gram matrix is banded. In a sum, every term overlaps every other.
        method = DenseCholesky if len(terms) > 1 else BandedCholesky
        self.factors = Factorisation(pencil, 1.0, method)
        self._prior_factors = BandedCholesky(
            Pencil(sparse.csr_array(pencil.gram.shape), pencil.penalty),
            [pencil.pinned_penalty, pencil.pins],
        )
        self.weights = problem.prior + self.factors.solve(problem.rhs)
        self.penalised_weights = penalised = self.factors.solve_penalised(problem.rhs)
        self.rss = equations.rss(self.weights)
        roughness = np.einsum("ij,ij->j", penalised, pencil.penalty.matrix @ penalised)
        self._objective = self.rss + roughness
        self._null_dims = pencil.identified.shape[1]
        residual_dof = max(self.rows - self._null_dims, 1)
        self.noise: FloatArray = np.maximum(self._objective / residual_dof, MIN_NOISE)

    @classmethod
    def of(cls, terms: Sequence[CandidateTerm], samples: Samples, interpolation: str) -> Self:
        """Assemble the normal equations on the terms' grids, and fit."""
        basis = basis_of(terms, samples.inputs, interpolation)
        knots = [term.grid.unit_knots for term in basis.terms]
        orders = [min(term.grid.orders) for term in terms]
        categorical = [term.grid.categorical for term in terms]
        penalty = with_null_space(_penalty_matrix(terms, basis), knots, orders, categorical)
        return cls(terms, basis, penalised_system(basis, samples, penalty, towards="mean"))

    def with_lams(self, terms: Sequence[CandidateTerm]) -> Self:
        """Fit again with terms that differ only in their lams, which needs no pass over rows."""
        pencil = self.problem.pencil.reweighted(_penalty_matrix(terms, self.basis))
        return type(self)(terms, self.basis, replace(self.problem, pencil=pencil))

    @property
    def function(self) -> PWASFunction:
        """The fitted function."""
        return PWASFunction(self.basis, self.weights)

    @cached_property
    def penalty_log_dets(self) -> FloatArray:
        """The log-determinant of each term's block of S."""
        pivots = self._prior_factors.pivots
        return np.array([np.log(pivots[span]).sum() for span in self.basis.slices])

    def deviance(self, noise: FloatArray) -> float:
        """Return the deviance at these variances (q,). Two fits compare only at the same ones."""
        complexity = self.factors.log_determinant - self.penalty_log_dets.sum()
        return float(np.sum(self._objective / noise + complexity))

    @cached_property
    def term_dofs(self) -> list[FloatArray]:
        """For each term, each component's dof_j = lam_j trace((S^-1 - (H + S)^-1) S_j)."""
        rows, columns, _ = self._entries
        border = self.factors.penalised_border  # the inverse is the pinned one + border border'
        posterior = self.factors.pinned_inverse_at(rows, columns)
        posterior += np.einsum("ij,ij->i", border[rows], border[columns])
        return self._traces_with(self._prior_factors.inverse_at(rows, columns) - posterior)

    @property
    def dof(self) -> float:
        """The trace of the hat matrix: the dimension of the null space, plus every dof_j."""
        return self._null_dims + sum(map(np.sum, self.term_dofs))

    @property
    def gcv(self) -> FloatArray:
        """Each output's squared error by generalised cross-validation (GCV), (q,)."""
        return self._gcv_at(self.dof)

    @property
    def error(self) -> FloatArray:
        """The error by which structures are compared: GCV that also pays for the lams, (q,)."""
        # Near interpolation GCV is too hopeful, and no model predicts better than the noise.
        return np.maximum(self._gcv_at(self.dof + tuning_dof(self.term_dofs)), self.noise)

    def updated_terms(self) -> list[CandidateTerm]:
        """Return the terms after one Fellner-Schall update of their lams:

            lam_j <- lam_j * dof_j / roughness_j,    roughness_j = lam_j w' S_j w / noise

        The roughness is averaged over the outputs. Where the deviance is least, the ratio is 1.
        """
        rows, columns, _ = self._entries
        scaled = self.penalised_weights / np.sqrt(self.noise * len(self.noise))
        roughness = self._traces_with(np.einsum("ij,ij->i", scaled[rows], scaled[columns]))
        return [
            self._stepped(term, np.log(dofs / own))
            for term, dofs, own in zip(self.terms, self.term_dofs, roughness, strict=True)
        ]

    def _stepped(self, term: CandidateTerm, plain_steps: FloatArray) -> CandidateTerm:
        """Accelerate the update's steps in log lam, take them, and keep the lams within bounds."""
        if not term.is_penalised:
            return replace(term, updates=term.updates + 1)
        carried = np.where(plain_steps * term.last_steps > 0, MOMENTUM * term.last_steps, 0.0)
        steps = (OVER_RELAXATION * plain_steps + carried).clip(-MAX_STEP, MAX_STEP)
        grid, rows = term.grid, self.rows
        lams = np.maximum(term.lams * np.exp(steps), MIN_PENALTY_TO_DATA * rows / grid.traces)
        if len(grid.orders) > 1:  # slopes are penalised as well as curvatures
            is_slope = np.array([len(derivative) == 1 for derivative in grid.derivatives])
            lams = np.maximum(lams, np.where(is_slope, self.noise.min() / MAX_SLOPE_VARIANCE, 0.0))
        resolvable = MAX_CONDITION * min(lams.min(), rows) / grid.traces
        lams = np.minimum(lams, np.minimum(MAX_LAM_PER_ROW * rows, resolvable))
        return CandidateTerm(grid, lams, steps, term.updates + 1)

    def _gcv_at(self, dof: float) -> FloatArray:
        """Return (RSS / rows) / (1 - dof / rows)^2, with at least half a row left over."""
        rows = self.rows
        return np.maximum(self.rss / rows, MIN_NOISE) / max(1 - dof / rows, 0.5 / rows) ** 2

    @cached_property
    def _entries(self) -> Entries:
        """The lower triangles of every lam_j S_j in turn, with the values that a trace needs.

        An entry off the diagonal counts twice, for its mirror image, and an anchor's not at all.
        """
        rows, columns, values = entries = Entries.joined(_components(self.terms, self.basis))
        counts = self.problem.pencil.is_unpinned(entries) * np.where(rows == columns, 1, 2)
        return Entries(rows, columns, values * counts)

    def _traces_with(self, matrix: FloatArray) -> list[FloatArray]:
        """Return each term's lam_j trace(M S_j), given a symmetric M's values at `_entries`."""
        lengths = [len(own.rows) for term in self.terms for own in term.grid.components]
        component = np.repeat(np.arange(len(lengths)), lengths)
        traces = np.bincount(component, self._entries.values * matrix, len(lengths))
        ends = np.cumsum([len(term.lams) for term in self.terms])
        return np.split(np.maximum(traces, MIN_DOF), ends[:-1])


def _components(terms: Sequence[CandidateTerm], basis: Basis) -> list[Entries]:
    """Return the lower triangle of every lam_j S_j, numbered as the basis numbers its weights."""
    return [
        Entries(own.rows + span.start, own.columns + span.start, lam * own.values)
        for term, span in zip(terms, basis.slices, strict=True)
        for lam, own in zip(term.lams, term.grid.components, strict=True)
    ]


def _penalty_matrix(terms: Sequence[CandidateTerm], basis: Basis) -> sparse.csr_array:
    return Entries.joined(_components(terms, basis)).mirrored(basis.size)
