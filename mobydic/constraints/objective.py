"""A penalised fit as a quadratic program in the step from its unconstrained solution."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from mobydic.arguments import FloatArray
from mobydic.solvers import Pencil, solve
from mobydic.solvers.pencil import TINY_LAM

STIFF = 1e7  # times the balance: from here on, H + lam Q holds too few digits of H
PAST_KNEE = 1e7  # a larger lam than this many knees moves the fit by less than its inverse
FIRM_TIE, FAINT_TIE = 1.0, 1e-9  # the weight of the tie break, against the data on one weight


@dataclass(frozen=True, eq=False)
class Objective:
    """What a step in the weights adds to the objective: step' (H + lam Q) step, rescaled.

    It is written in unknowns x with step = change @ x, in which any lam can be resolved.
    """

    pencil: Pencil
    lam: float
    must_bend: bool = False
    """Whether lam is stiff, and yet no function that is free of charge keeps the constraints."""
    idle_open: bool = False
    """Whether no constraint feels the open directions either, so that a tie break cannot bias."""

    @cached_property
    def data(self) -> sparse.csr_array:
        """The part of the Hessian that comes from H."""
        return self._in_unknowns(self.pencil.gram) / self._unit

    @cached_property
    def penalty(self) -> sparse.csr_array:
        """The rest of the Hessian: that from Q, and the tie break."""
        matrix = self.pencil.penalty.matrix
        if self.change is not None:  # Q is exactly 0 on the free part, and must not round there
            matrix = self._bending @ matrix @ self._bending
        penalty = self._resolvable_lam / self._unit * matrix
        return (
            penalty + self._in_unknowns(self._tie_break())
            if self.pencil.unidentified.size
            else penalty
        )

    @cached_property
    def change(self) -> sparse.csr_array | None:
        """None if the unknowns are the weights. Else the anchors' stand for the free part."""
        pencil = self.pencil
        if not is_stiff(pencil, self.lam):
            return None
        free = sparse.csr_array(pencil.penalty.null_space)
        return free @ sparse.eye_array(pencil.size, format="csr")[pencil.anchors] + self._bending

    def gradient(self, offset: FloatArray) -> FloatArray:
        """Return the gradient at no step, for a solution that lies `offset` from the prior.

        It is 0 unless lam had to be raised, so that the least penalty decides what data do not.
        """
        raised = max(self._resolvable_lam - self.lam, 0.0)
        return np.asarray(raised / self._unit * (self.pencil.penalty.matrix @ offset))

    def on_unknowns(self, rows: sparse.csr_array) -> sparse.csr_array:
        """Rewrite rows on the weights and auxiliaries as rows on the unknowns and auxiliaries."""
        if self.change is None:
            return rows
        extra = sparse.eye_array(rows.shape[1] - self.pencil.size)
        rewritten = rows @ sparse.block_diag([self.change, extra], format="csr")
        rewritten.data[np.abs(rewritten.data) < 1e-14] = 0.0  # such as the kinks of a plane
        rewritten.eliminate_zeros()
        return rewritten

    def step(self, x: FloatArray) -> FloatArray:
        """Return the step in the weights and auxiliaries that the unknowns stand for."""
        size = self.pencil.size
        return x if self.change is None else np.append(self.change @ x[:size], x[size:])

    @cached_property
    def _unit(self) -> float:
        data = float(self.pencil.diagonals[0].sum() / self.pencil.support)
        return data * max(1.0, self._resolvable_lam / self._knee) if self.must_bend else data

    @cached_property
    def _knee(self) -> float:
        return knee(self.pencil)

    @cached_property
    def _resolvable_lam(self) -> float:
        if self.must_bend:
            return min(self.lam, PAST_KNEE * self._knee)
        return max(self.lam, TINY_LAM * self.pencil.balance)

    @cached_property
    def _bending(self) -> sparse.csr_array:
        """The step for the unknowns outside the free part: the stiffer, the smaller."""
        scale = 1.0 if self.must_bend else min(1.0, np.sqrt(self._knee / self.lam))
        scales = np.full(self.pencil.size, scale)
        scales[self.pencil.anchors] = 0.0
        return sparse.diags_array(scales, format="csr")

    def _in_unknowns(self, matrix: sparse.csr_array) -> sparse.csr_array:
        return (
            matrix
            if self.change is None
            else sparse.csr_array(self.change.T @ (matrix @ self.change))
        )

    def _tie_break(self) -> sparse.csr_array:
        """A charge on the open directions. It reads only the anchors, to stay sparse."""
        pencil = self.pencil
        free, rule, anchors = pencil.penalty.null_space, pencil.penalty.tie_break, pencil.anchors
        amounts = (
            linalg.orth(rule @ pencil.unidentified).T @ rule @ free @ linalg.inv(free[anchors])
        )
        rows, columns = np.meshgrid(anchors, anchors)
        weight = FIRM_TIE if self.idle_open else FAINT_TIE
        entries = weight * (amounts.T @ amounts).ravel(), (rows.ravel(), columns.ravel())
        return sparse.csr_array(entries, pencil.gram.shape)


def is_stiff(pencil: Pencil, lam: float) -> bool:
    """Tell whether lam is so large that the free part needs unknowns of its own."""
    return lam > STIFF * pencil.balance


def knee(pencil: Pencil) -> float:
    """Estimate the lam that halves the smoothest shape that is charged. Above it, little bends."""
    if pencil.penalty.null_space.shape[1] == pencil.size:
        return pencil.balance
    density = pencil.diagonals[0].mean()
    even = Pencil(density * sparse.eye_array(pencil.size, format="csr"), pencil.penalty)
    shapes = np.random.default_rng(0).normal(size=(pencil.size, 2))
    shapes -= even.gram_identified @ (even.identified.T @ shapes)
    shapes = solve(even, 1e12 * even.balance, shapes).weights  # one step of inverse iteration
    shapes -= even.identified @ (even.gram_identified.T @ shapes)
    charge = np.sum(shapes * (pencil.penalty.matrix @ shapes))
    return max(float(density * np.sum(shapes**2) / charge), pencil.balance)


def padded(matrix: sparse.csr_array, size: int) -> sparse.csr_array:
    """Add rows and columns of zeros, for the auxiliaries."""
    starts = np.pad(matrix.indptr, (0, size - matrix.shape[0]), mode="edge")
    return sparse.csr_array((matrix.data, matrix.indices, starts), (size, size))
