"""What the restricted likelihood (REML) says about a set of pieces.

Each penalty is read as a Gaussian prior on its term, and the noise level is estimated with it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.data.assembly import assemble
from mobydic.data.rows import Samples
from mobydic.penalties.quadratic import with_null_space
from mobydic.simplicial import Basis, PWASFunction
from mobydic.solvers import Pencil, Problem
from mobydic.solvers.direct import BandedCholesky, DenseCholesky, Factorisation
from mobydic.solvers.pencil import Entries
from mobydic.structure.pieces import Piece

AKAIKE = 2.0  # the fall in deviance that one more parameter must bring
LEAST_NOISE = 1e-10  # as a variance, of outputs that have been scaled to 1
LONGEST_STEP = np.log(30)
WIDEST_SWING = 10.0  # the prior variance of a damped piece across the box, against the output's
WIDEST_SPREAD = 1e12  # between the stiffest part of a term and the gentlest mode of the softest


class Evidence:
    """The fit of the pieces at their present lams. It raises LinAlgError if rounding wins."""

    def __init__(self, pieces: Sequence[Piece], basis: Basis, problem: Problem) -> None:
        self.pieces, self.basis, self.problem = tuple(pieces), basis, problem
        pencil, equations = problem.pencil, problem.equations
        self.rows = round(equations.independent[0])
        self.factors = Factorisation(pencil, 1.0, DenseCholesky if pieces[1:] else BandedCholesky)
        self._prior = BandedCholesky(
            Pencil(sparse.csr_array(pencil.gram.shape), pencil.penalty),
            [pencil.pinned_penalty, pencil.pins],
        )
        self.weights = problem.prior + self.factors.solve(problem.rhs)
        self.penalised = self.factors.solve_penalised(problem.rhs)
        self.rss = equations.rss(self.weights)
        roughness = np.einsum("ij,ij->j", self.penalised, pencil.penalty.matrix @ self.penalised)
        self.objective = self.rss + roughness
        spare = max(self.rows - pencil.identified.shape[1], 1)
        self.noise: FloatArray = np.maximum(self.objective / spare, LEAST_NOISE)

    @classmethod
    def of(cls, pieces: Sequence[Piece], samples: Samples) -> Self:
        """Sum the rows on the pieces' grids, and fit."""
        basis = Basis((piece.shape.term for piece in pieces), samples.inputs)
        knots = [term.grid.unit_knots for term in basis.terms]
        orders = [min(piece.shape.orders) for piece in pieces]
        penalty = with_null_space(_penalty_matrix(pieces, basis), knots, orders)
        return cls(pieces, basis, assemble(basis, samples, penalty, towards="mean"))

    def with_lams(self, pieces: Sequence[Piece]) -> Self:
        """Fit again with pieces of the same shapes."""
        pencil = self.problem.pencil.reweighted(_penalty_matrix(pieces, self.basis))
        return type(self)(pieces, self.basis, replace(self.problem, pencil=pencil))

    @property
    def function(self) -> PWASFunction:
        """The fitted function."""
        return PWASFunction(self.basis, self.weights)

    @cached_property
    def log_priors(self) -> FloatArray:
        """The log-determinant of each piece's penalty."""
        return np.array([np.log(self._prior.pivots[span]).sum() for span in self.basis.slices])

    def deviance(self, noise: FloatArray) -> float:
        """Return -2 log of the restricted likelihood at these noise variances, less a constant."""
        complexity = self.factors.log_determinant - self.log_priors.sum()
        return float(np.sum(self.objective / noise + complexity))

    @property
    def piece_dofs(self) -> list[FloatArray]:
        """The degrees of freedom that each part of each piece's penalty leaves."""
        return [dofs for dofs, _ in self._moments]

    @property
    def dof(self) -> float:
        """The trace of the hat matrix."""
        return self.problem.pencil.identified.shape[1] + sum(map(np.sum, self.piece_dofs))

    @property
    def gcv(self) -> FloatArray:
        """Each output's mean squared error by GCV."""
        return self._mean_square_over(self.dof)

    @property
    def error(self) -> FloatArray:
        """The same, but fit to compare structures: each lam in use costs one more dof."""
        tuned = np.minimum(np.concatenate(self.piece_dofs), 1).sum()
        # Near interpolation GCV is too hopeful, and no model predicts better than the noise.
        return np.maximum(self._mean_square_over(self.dof + tuned), self.noise)

    def _mean_square_over(self, dof: float) -> FloatArray:
        rows = self.rows
        return np.maximum(self.rss / rows, LEAST_NOISE) / max(1 - dof / rows, 0.5 / rows) ** 2

    def tuned(self) -> list[Piece]:
        """Return the pieces after one step of Fellner and Schall's update towards the best lams."""
        rows = self.rows
        return [
            _stepped(piece, *moments, rows, self.noise.min())
            for piece, moments in zip(self.pieces, self._moments, strict=True)
        ]

    @cached_property
    def _moments(self) -> list[tuple[FloatArray, FloatArray]]:
        """For each part: its dof, and its penalty over the noise. REML makes the two equal."""
        pencil, bend = self.problem.pencil, self.factors.penalised_border
        parts = _placed_parts(self.pieces, self.basis)
        rows, columns, values = entries = Entries.joined(parts)
        owners = np.repeat(np.arange(len(parts)), [len(part.rows) for part in parts])
        values = values * pencil.is_unpinned(entries) * np.where(rows == columns, 1, 2)
        posterior = self.factors.pinned_inverse_at(rows, columns)
        posterior += np.einsum("ij,ij->i", bend[rows], bend[columns])
        learnt = self._prior.inverse_at(rows, columns) - posterior
        scaled = self.penalised / np.sqrt(self.noise * len(self.noise))
        squares = np.einsum("ij,ij->i", scaled[rows], scaled[columns])
        ends = np.cumsum([len(piece.lams) for piece in self.pieces])[:-1]
        dofs, penalties = (
            np.split(np.maximum(np.bincount(owners, values * amounts, len(parts)), 1e-6), ends)
            for amounts in (learnt, squares)
        )
        return list(zip(dofs, penalties, strict=True))


def _stepped(
    piece: Piece, dofs: FloatArray, penalties: FloatArray, rows: int, noise: float
) -> Piece:
    if not len(piece.lams):
        return replace(piece, age=piece.age + 1)
    steps = np.log(dofs / penalties)
    # The plain update creeps where the evidence is weak, so carry on a step that keeps its sign.
    steps = 1.3 * steps + np.where(steps * piece.steps > 0, 0.5 * piece.steps, 0.0)
    steps = steps.clip(-LONGEST_STEP, LONGEST_STEP)
    stiffness = piece.shape.stiffness
    lams = np.maximum(piece.lams * np.exp(steps), 1e-7 * rows / stiffness)
    if len(piece.shape.orders) > 1:  # or two pieces could swing far, in opposite directions
        slopes = np.array([len(derivative) == 1 for derivative in piece.shape.derivatives])
        lams = np.maximum(lams, slopes * noise / WIDEST_SWING)
    lams = np.minimum(
        lams, np.minimum(10.0 * rows, WIDEST_SPREAD * min(lams.min(), rows) / stiffness)
    )
    return Piece(piece.shape, lams, steps, piece.age + 1)


def _placed_parts(pieces: Sequence[Piece], basis: Basis) -> list[Entries]:
    """Return every part times its lam, numbered as in the basis."""
    return [
        Entries(part.rows + span.start, part.columns + span.start, lam * part.values)
        for piece, span in zip(pieces, basis.slices, strict=True)
        for lam, part in zip(piece.lams, piece.shape.parts, strict=True)
    ]


def _penalty_matrix(pieces: Sequence[Piece], basis: Basis) -> sparse.csr_array:
    return Entries.joined(_placed_parts(pieces, basis)).mirrored(basis.size)
