"""Running sums of rows that are seen only once: those of an iterator, or of `partial_fit`.

The sums are of the residuals r = y - G origin. A residual sum of squares (RSS) is computed as r'Wr
less a correction, so it loses as many digits as it is smaller than r'Wr, and no row can be read
again to repair that. So the origin follows the fit: if the rows so far can be fitted far better
than the origin fits them, the newest piece is summed again about that fit while it is at hand.
"""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.data.assembly import require_room_for_sums
from mobydic.data.columns import Schema
from mobydic.data.probes import FEWEST_PROBES, probes_of
from mobydic.data.rows import Data, Examine, Samples
from mobydic.errors import InputError
from mobydic.simplicial import Basis, PWASFunction
from mobydic.solvers import NormalEquations
from mobydic.solvers.cost import may_estimate_traces

LEAST_RSS_SHARE = 1e-5  # of r'Wr. An RSS above it has lost at most five digits
RSS_MARGIN = 10  # an origin is moved if an RSS is this near the limit, so that it moves rarely
MOST_MOVES = 3  # of the origin, for one piece. Each gains about as many digits as the sums hold
ROUNDING = 1e-15  # relative to the targets. Residuals as small cannot be improved

# The conjugate gradients (CG) that look for a better origin run in rounds.
ROUND_ENTRIES = 2e7  # of G'WG multiplied in a round, which bounds the work between checks
FEWEST_STEPS, MOST_STEPS = 20, 500  # in a round
CG_TOLERANCE = 1e-9  # on the gradient. The RSS errs by its square, which is below rounding
LEAST_GAIN = 4  # a round that divides the RSS by less is the last
RESOLVED_SHARE = 1e-12  # of r'Wr. An RSS below it is mostly rounding
DIAGONAL_FLOOR = 1e-3  # of the median, so that a vertex which the rows barely touch moves little


class RowSums(Data):
    """The normal equations of some rows over one basis. `after` returns them with more rows.

    Args:
        like: Data with the same columns. The sums start with none of its rows.
        basis: The only basis that the sums will serve.
        searches: Whether a rule will choose lam. That decides if trace probes are summed too,
            which costs more than the normal equations do.
        examine: Applied to each piece before it is summed.
    """

    def __init__(
        self, like: Schema, basis: Basis, *, searches: bool, examine: Examine | None
    ) -> None:
        require_room_for_sums(basis, 0, np.inf, like.outputs)
        super().__init__(like)
        self._rows = 0
        self._basis, self._examine = basis, examine
        self._count = 0.0  # of the rows that have weight, each faded by any forgetting
        self._equations: NormalEquations | None = None
        self._level = np.zeros(like.outputs)  # a typical target, for the default origin
        self._least_rss = np.zeros(like.outputs)  # as last found. More rows can only raise it
        is_probed = may_estimate_traces(basis.size, _widest_band(basis), searches=searches)
        self.kept_probes = np.zeros((basis.size, FEWEST_PROBES)) if is_probed else None

    @property
    def rows(self) -> int:
        return self._rows

    def holding(self, equations: NormalEquations, probes: FloatArray | None) -> Self:
        """Return sums that start from those of an earlier fit over the same basis."""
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
        return self.normal_equations(self._basis, weights * self._basis.units[:, None]).energy

    def output(self, k: int) -> Self:
        new, own = copy(self), self._equations
        new.targets, new._level = self.targets.column(k), self._level[[k]]
        new._equations = own and own.output(k)
        return new

    def _forget(self, piece: Samples, forgetting: float) -> Samples:
        """Weigh the sums down, and return the piece with each row weighed down by its own age."""
        seen = np.cumsum(piece.in_use)  # rows of zero weight age nothing, or many would erase all
        shares, kept = forgetting ** (seen[-1] - seen), forgetting ** seen[-1]
        self._count, self._least_rss = (
            kept * self._count + shares @ piece.in_use,
            kept * self._least_rss,
        )
        self._equations = self._equations and self._equations.times(kept)
        if self.kept_probes is not None:
            self.kept_probes = np.sqrt(kept) * self.kept_probes
        return piece.reweighted(shares)

    def _add(self, piece: Samples) -> None:
        """Add a piece's sums, and move the origin if an RSS would lose too many digits."""
        basis, before = self._basis, self._equations

        def about(origin: FloatArray | None) -> NormalEquations:
            own = piece.normal_equations(basis, origin)
            return own if before is None else own + before

        if before is None:
            self._level = piece.typical_target
        # While the origin is a constant, each piece is summed about a constant of its own, which
        # spares evaluating a function at its rows.
        has_moved = before is not None and np.ptp(before.origin[basis.slices[0]], axis=0).any()
        equations = about(before.origin if before is not None and has_moved else None)
        for _ in range(MOST_MOVES):
            size = np.abs(equations.origin).max(axis=0)
            rounding = (ROUNDING * size) ** 2 * equations.total_weight
            limit = LEAST_RSS_SHARE * equations.energy
            if (limit <= np.maximum(self._least_rss, rounding)).all():
                break
            weights = _rough_least_squares(equations)
            rss = equations.rss(weights)
            if (rss >= RSS_MARGIN * limit).all():
                self._least_rss = rss
                break
            equations = about(weights)
        self._equations = equations
        if self.kept_probes is not None:
            self.kept_probes = self.kept_probes + probes_of(basis, FEWEST_PROBES, piece)


def _widest_band(basis: Basis) -> int:
    """Bound the bandwidth of G'WG plus a penalty, before either exists.

    A row couples vertices up to one step apart on every axis, and a curvature penalty two steps on
    one axis. A sum of terms has no band.
    """
    strides = basis.terms[0].grid.strides
    return basis.size if basis.terms[1:] else int(max(sum(strides), 2 * max(strides)))


def _rough_least_squares(equations: NormalEquations) -> FloatArray:
    """Return weights (vertices x outputs) whose RSS is near the least.

    Restarted conjugate gradients, with a Jacobi preconditioner, solve G'WG step = G'Wr. Only the
    RSS matters and not the weights, so the matrix may be singular and needs no penalty.
    """
    gram, weights = equations.gram, equations.origin.copy()
    diagonal = gram.diagonal()
    scaling = sparse.diags_array(
        1 / (diagonal + DIAGONAL_FLOOR * np.median(diagonal[diagonal > 0]))
    )
    steps = int(np.clip(ROUND_ENTRIES / gram.nnz, FEWEST_STEPS, MOST_STEPS))
    before = equations.energy
    while True:
        for k, moment in enumerate(equations.moment_about(weights).T):
            size = np.abs(moment).max() or 1.0
            with np.errstate(all="ignore"):  # CG may break down, and its step is then dropped
                step, _ = sparse.linalg.cg(
                    gram, moment / size, rtol=CG_TOLERANCE, maxiter=steps, M=scaling
                )
                step *= size
            if np.isfinite(step).all() and step @ (2 * moment - gram @ step) > 0:
                weights[:, k] += step
        rss = equations.rss(weights)
        if ((rss >= before / LEAST_GAIN) | (rss <= RESOLVED_SHARE * equations.energy)).all():
            return weights
        before = rss
