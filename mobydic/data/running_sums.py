"""Rows of which only the sums are left: a one-shot iterable's, or those of `partial_fit`.

An RSS loses the digits by which it lies below the sums' energy, and here no row can be read
again. So the sums' origin follows the fit: a piece that the rows so far would fit far better is
summed again about that fit, while it is still at hand.
"""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from mobydic.arguments import FloatArray
from mobydic.data.assembly import require_room_for_sums
from mobydic.data.columns import Schema
from mobydic.data.probes import FEWEST_PROBES, probes_of
from mobydic.data.rows import Data, Examine, Samples
from mobydic.errors import InputError
from mobydic.simplicial import Basis, PWASFunction
from mobydic.solvers import NormalEquations
from mobydic.solvers.cost import may_estimate_traces

SPARE_DIGITS = 1e-5  # the least share of the energy that an RSS may be
LEG_ENTRIES = 2e7  # of H, multiplied in one leg of the descent


class RowSums(Data):
    """The sums of some rows over one basis. `after` returns them with more rows."""

    def __init__(
        self, like: Schema, basis: Basis, *, searches: bool, examine: Examine | None
    ) -> None:
        """Probes cost more than the sums, so they are kept only where the fit could use them."""
        require_room_for_sums(basis, 0, np.inf, like.outputs)
        super().__init__(like)
        self._rows = 0
        self._basis, self._count, self._examine = basis, 0.0, examine
        self._equations: NormalEquations | None = None
        self._level, self._least = np.zeros(like.outputs), np.zeros(like.outputs)
        is_probed = may_estimate_traces(basis.size, _widest_band(basis), searches=searches)
        self.kept_probes = np.zeros((basis.size, FEWEST_PROBES)) if is_probed else None

    @property
    def rows(self) -> int:
        return self._rows

    def holding(self, equations: NormalEquations, probes: FloatArray | None) -> Self:
        """Return the source of sums that were made elsewhere."""
        new = copy(self)
        new._equations, new._count, new._rows = equations, equations.rows, equations.rows
        new._level = equations.mean(self._basis.constant())
        new.kept_probes = None if probes is None else probes[:, :FEWEST_PROBES]
        return new

    def after(self, piece: Samples, forgetting: float = 1.0) -> Self:
        """Add a piece. Each row in use multiplies the weights of earlier rows by `forgetting`."""
        new = copy(self)
        new._rows = self.rows + piece.rows
        if self._examine is not None:
            piece, findings = self._examine(piece)
            new.findings = self.findings.joined(findings)
        if forgetting < 1:
            piece = new._forget(piece, forgetting)
        else:
            new._count += np.count_nonzero(piece.in_use)
        if piece.has_weight:
            new._add(piece)
        return new

    def normal_equations(self, basis: Basis, origin: FloatArray | None = None) -> NormalEquations:
        """Move the sums to `origin`. The basis must be the one that they were made over."""
        if self._equations is None:
            raise InputError("weights are all zero")
        origin = np.outer(self._basis.constant(), self._level) if origin is None else origin
        return replace(self._equations.about(origin), rows=max(round(self._count), 1))

    def residual_squares(self, function: PWASFunction) -> FloatArray:
        weights = function.weights.reshape(function.basis.size, -1)
        return self.normal_equations(function.basis, weights).energy

    def output(self, k: int) -> Self:
        new, own = copy(self), self._equations
        new.targets, new._level = self.targets.column(k), self._level[[k]]
        new._equations = own and own.output(k)
        return new

    def _forget(self, piece: Samples, forgetting: float) -> Samples:
        """Fade the sums, and return the piece with its own rows faded."""
        seen = np.cumsum(piece.in_use)  # a long run of unread rows would otherwise erase the fit
        shares, kept = forgetting ** (seen[-1] - seen), forgetting ** seen[-1]
        self._count, self._least = kept * self._count + shares @ piece.in_use, kept * self._least
        self._equations = self._equations and self._equations.times(kept)
        if self.kept_probes is not None:
            self.kept_probes = np.sqrt(kept) * self.kept_probes
        return piece.reweighted(shares)

    def _add(self, piece: Samples) -> None:
        basis, before = self._basis, self._equations

        def about(origin: FloatArray | None) -> NormalEquations:
            own = piece.normal_equations(basis, origin)
            return own if before is None else own + before

        if before is None:
            self._level = piece.level
        is_level = before is None or not np.ptp(before.origin[basis.slices[0]], axis=0).any()
        equations = about(None if is_level or before is None else before.origin)
        for _ in range(3):
            rounding = (1e-15 * np.abs(equations.origin).max(axis=0)) ** 2 * equations.total_weight
            if (SPARE_DIGITS * equations.energy <= np.maximum(self._least, rounding)).all():
                break
            rss = equations.rss(weights := _descend(equations))
            if (rss >= 10 * SPARE_DIGITS * equations.energy).all():
                self._least = rss
                break
            equations = about(weights)
        self._equations = equations
        if self.kept_probes is not None:
            self.kept_probes = self.kept_probes + probes_of(basis, FEWEST_PROBES, piece)


def _widest_band(basis: Basis) -> int:
    """A row joins vertices one step apart on every axis, and a curvature two steps on one."""
    strides = basis.terms[0].grid.strides
    return basis.size if basis.terms[1:] else int(max(sum(strides), 2 * max(strides)))


def _descend(equations: NormalEquations) -> FloatArray:
    """Return weights that leave about the least RSS. Only that matters, so no penalty is needed."""
    gram, weights = equations.gram, equations.origin.copy()
    diagonal = gram.diagonal()
    # The floor keeps a vertex that the rows barely touch from swinging far.
    scaling = sparse.diags_array(1 / (diagonal + 1e-3 * np.median(diagonal[diagonal > 0])))
    steps, before = int(np.clip(LEG_ENTRIES / gram.nnz, 20, 500)), equations.energy
    while True:
        for k, moment in enumerate(equations.moment_about(weights).T):
            size = np.abs(moment).max() or 1.0
            with np.errstate(all="ignore"):  # H may be singular, and rounding then ends the descent
                step = size * cg(gram, moment / size, rtol=1e-9, maxiter=steps, M=scaling)[0]
            if np.isfinite(step).all() and step @ (2 * moment - gram @ step) > 0:
                weights[:, k] += step
        rss = equations.rss(weights)
        if ((rss >= before / 4) | (rss <= 1e-12 * equations.energy)).all():
            return weights
        before = rss
