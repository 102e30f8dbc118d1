"""Fit a sum of terms in the smooth modes of its tables only: a reduced-rank Galerkin method.

A sum of 2,500 weights seldom has more than 300 degrees of freedom, since the penalty holds its
rough modes at zero. Leaving those out changes the likelihood little, and the cost of a fit goes
with the cube of the number of unknowns.

A table's modes are the products of its axes' modes. With V (size, h) holding h of them, its weights
are w = V c, and the normal equations in c have the blocks V_a' G_a' W G_b V_b and V' S_j V. With
every mode kept, the fit is exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from scipy.linalg import lapack

from mobydic.arguments import FloatArray, IntArray
from mobydic.structure.products import RowProducts
from mobydic.structure.reml import RemlFit
from mobydic.structure.terms import CandidateTerm, TermGrid

WEAKEST_SIGNAL = 0.01
"""A mode's prior variance against that of its estimate. With less, it never needs to be kept."""
CLEAR_SIGNAL = 0.5
"""With more, it is always kept, unless its term is new and its lams are only a guess."""
MODES_PER_DOF = 3.0
"""Under a penalty on curvature, this many hold some nine tenths of the degrees of freedom."""
FREE_MODES = 400
"""So many cost less than the rest of a fit, and so are kept whatever the degrees of freedom."""
STALE_BELOW, STALE_ABOVE = 0.8, 1.15
"""A term keeps its modes, and so its sums, while those it should have are in this ratio to them."""
RIDGE = 1e-9
"""Against the rows, on the modes that the penalty leaves free. Terms share their constant, and
inputs may repeat each other."""


@dataclass(frozen=True, eq=False)
class TermModes:
    """Some of a table's modes. They are numbered as its vertices are, the first axis fastest."""

    grid: TermGrid
    numbers: IntArray
    """Of the h modes, with the free ones first."""
    free: int
    """How many of them the penalty does not charge."""

    @cached_property
    def _on_axes(self) -> tuple[IntArray, ...]:
        return np.unravel_index(self.numbers, self.grid.shape, order="F")

    @cached_property
    def vectors(self) -> FloatArray:
        """V, (size, h)."""
        vectors = np.ones((1, len(self.numbers)))
        for axis, own in zip(self.grid.axes, self._on_axes, strict=True):
            vectors = (axis.modes[:, None, own] * vectors).reshape(-1, len(own))
        return vectors

    @cached_property
    def forms(self) -> FloatArray:
        """V' S_j V for the p penalised modes, flattened: (components, p * p)."""
        grid, count = self.grid, len(self.numbers) - self.free
        forms = np.empty((len(grid.multiples), count * count))
        forms[:] = grid.multiples[:, None]
        for axis, own, orders in zip(grid.axes, self._on_axes, grid.counts.T, strict=True):
            along = axis.mode_forms.take(own[self.free :], 1).take(own[self.free :], 2)
            for form, order in zip(forms, orders, strict=True):
                form *= along[order].ravel()
        return forms


class ModalEquations:
    """Chooses the modes of each fit, and keeps the blocks of one fit for the next."""

    def __init__(self, products: RowProducts, rows: int) -> None:
        """`rows` is the number of independent rows, which is also the sum of their weights."""
        self.products, self.rows = products, rows
        self.dof = 0.0
        """Of the latest fit."""
        self._modes: dict[TermGrid, TermModes] = {}
        self._blocks: dict[tuple[TermModes, TermModes], FloatArray] = {}

    @property
    def held_modes(self) -> int:
        """How many modes the latest fit had."""
        return sum(len(modes.numbers) for modes in self._modes.values())

    @property
    def most_modes(self) -> int:
        """How many modes the next fit may have, unless more carry a clear signal."""
        return max(FREE_MODES, int(MODES_PER_DOF * self.dof))

    def modes_for(self, terms: Sequence[CandidateTerm]) -> list[TermModes]:
        """Return each term's modes: those that are least stiff, as many as the dof call for."""
        stiffness = [term.lams @ term.grid.mode_stiffness for term in terms]
        every = np.sort(np.concatenate(stiffness))
        last = min(self.most_modes, len(every)) - 1
        usual = min(every[last], self.rows / WEAKEST_SIGNAL)
        chosen = []
        for term, own in zip(terms, stiffness, strict=True):
            free = int(np.count_nonzero(own == 0))
            # A term that is too stiff at present needs a mode by which its lams can fall again.
            limit = max(usual, own[own > 0].min() if free < len(own) else 0.0)
            if term.updates:
                limit = max(limit, self.rows / CLEAR_SIGNAL)
            # Raised a little, so that a change of units cannot flip a tie.
            kept = np.flatnonzero(own <= limit * (1 + 1e-5))
            modes = self._modes.get(term.grid)
            if modes is None or not _is_fresh(modes, kept):
                modes = TermModes(term.grid, kept[np.argsort(own[kept] > 0, kind="stable")], free)
            chosen.append(modes)
        self._modes = {modes.grid: modes for modes in chosen}
        return chosen

    def gram(self, modes: Sequence[TermModes], spans: Sequence[slice]) -> FloatArray:
        """Return a matrix whose lower triangle is that of the modes' Gram matrix."""
        grams, known = self.products.grams([own.grid for own in modes]), self._blocks
        matrix = np.zeros((spans[-1].stop, spans[-1].stop), order="F")
        self._blocks = {}
        for i, a in enumerate(modes):
            for b, span in zip(modes[: i + 1], spans, strict=False):
                if (block := known.get((a, b))) is None:
                    block = a.vectors.T @ grams[a.grid, b.grid] @ b.vectors
                self._blocks[a, b] = matrix[spans[i], span] = block
        return matrix


def _is_fresh(modes: TermModes, wanted: IntArray) -> bool:
    is_held = np.zeros(modes.grid.size, bool)
    is_held[modes.numbers] = True
    held = np.count_nonzero(is_held[wanted])
    return bool(STALE_BELOW * len(modes.numbers) <= held and len(wanted) <= STALE_ABOVE * held)


class ModalFit(RemlFit):
    """The fit of some terms in h modes. It raises LinAlgError if rounding prevents it.

    Attributes:
        root: R (h, h), lower triangular. The coefficients' posterior covariance is noise * R'R.
        scores: u (h, q), such that the coefficients are R'u.
        free_spans: Where each term's free modes lie among the coefficients.
        penalised_spans: And where its others do.
        penalty_log_dets: The log-determinant of each term's penalty, on those others.
    """

    def __init__(self, terms: Sequence[CandidateTerm], equations: ModalEquations) -> None:
        products, rows = equations.products, equations.rows
        self._modes = modes = equations.modes_for(terms)
        ends = accumulate((len(own.numbers) for own in modes), initial=0)
        self._spans = spans = [slice(*pair) for pair in pairwise(ends)]
        splits = [span.start + own.free for span, own in zip(spans, modes, strict=True)]
        self.free_spans = list(map(slice, (span.start for span in spans), splits))
        self.penalised_spans = list(map(slice, splits, (span.stop for span in spans)))
        free = np.r_[tuple(self.free_spans)]

        matrix = equations.gram(modes, spans)
        matrix[free, free] += RIDGE * rows
        penalties = []
        for term, own, span in zip(terms, modes, self.penalised_spans, strict=True):
            count = span.stop - span.start
            penalties.append((term.lams @ own.forms).reshape(count, count))
            matrix[span, span] += penalties[-1]
        self.root = inverse_factor(matrix)
        moments = [own.vectors.T @ products.output_moment(own.grid) for own in modes]
        self.scores: FloatArray = self.root @ np.concatenate(moments)
        self._coefficients = self.root.T @ self.scores

        dofs, roughness, self.penalty_log_dets = [], [], []
        self._pulls: list[tuple[FloatArray, FloatArray]] = []
        for term, own, span, penalty in zip(
            terms, modes, self.penalised_spans, penalties, strict=True
        ):
            prior, posterior = inverse_factor(penalty), self.root[span.start :, span]
            resolved = prior.T @ prior - posterior.T @ posterior
            dofs.append(term.lams * (own.forms @ resolved.ravel()))
            pulls = own.forms.reshape(len(term.lams), *penalty.shape) @ self._coefficients[span]
            pulls *= term.lams[:, None, None]
            roughness.append((pulls * self._coefficients[span]).sum(axis=1))
            self._pulls.append((pulls.T, prior))
            self.penalty_log_dets.append(-2 * np.log(prior.diagonal()).sum())
        null_dims = round(len(free) - RIDGE * rows * np.square(self.root[:, free]).sum())
        ridge = RIDGE * rows * np.square(self._coefficients[free]).sum(axis=0)
        objective = products.energy - np.square(self.scores).sum(axis=0) - ridge
        rss = np.maximum(objective - np.concatenate(roughness).sum(axis=0), 0.0)
        super().__init__(terms, rows, null_dims, rss, dofs, roughness)
        equations.dof = self.dof

    @property
    def tables(self) -> list[FloatArray]:
        return [
            own.vectors @ self._coefficients[span]
            for own, span in zip(self._modes, self._spans, strict=True)
        ]

    def _information(self, precision: FloatArray) -> FloatArray:
        count = sum(len(term.lams) for term in self.terms)
        information = np.zeros((count, count))
        resolved = np.zeros((len(precision), len(self.root), count))
        own = slice(0, 0)
        for (pulls, prior), span in zip(self._pulls, self.penalised_spans, strict=True):
            own = slice(own.stop, own.stop + pulls.shape[2])
            pulls = pulls * np.sqrt(precision)[:, None, None]
            resolved[:, span.start :, own] = self.root[span.start :, span] @ pulls
            information[own, own] = _gram(prior @ pulls)
        return information - _gram(resolved)


def _gram(stack: FloatArray) -> FloatArray:
    """Return the sum of A'A over a stack of matrices."""
    rows = stack.reshape(stack.shape[0] * stack.shape[1], stack.shape[2])
    return rows.T @ rows


def inverse_factor(matrix: FloatArray) -> FloatArray:
    """Return L^-1, where L L' has the matrix's lower triangle. The matrix may be overwritten."""
    if not matrix.size:
        return matrix
    factor, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError
    return np.asarray(lapack.dtrtri(factor, lower=True, overwrite_c=True)[0])
