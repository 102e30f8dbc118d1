"""How far a fit can be trusted: its error on new rows, and the standard errors of its values.

`Uncertainty.cross_validated` is the square of `cv_rmse`, and `Uncertainty.standard_errors` gives
the bands. Here m is the number of independent rows (see `mobydic.dependence`), g is a point's row
of the basis matrix G, H is G'WG, and lam weighs against the RSS. Each figure has the shape
(outputs,) unless it says otherwise.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.data.rows import Block, Samples, in_memory
from mobydic.dependence.examining import ExaminedRows
from mobydic.dependence.finding import Dependence, described
from mobydic.errors import ConvergenceError, InputError, TooLargeError
from mobydic.regression.lambda_selection import fold_problems
from mobydic.regression.problem import FitSolution
from mobydic.regression.resolution import Gaps, lack_of_fit
from mobydic.selection.options import group_folds
from mobydic.selection.search import Curve
from mobydic.simplicial import Basis, PWASFunction
from mobydic.solvers.traces import Leverages

COPIED_ROWS = 2**14  # up to this many are copied, in case the user later overwrites the arrays
LEFT_OUT_ROWS = 2**12  # a sample of this size tells how much leaving a row out raises its error
PAIRED_ROWS = 2**15  # the most rows among which `lack_of_fit` looks for close pairs
FOLDS = 10  # of whole groups. Each fit then lacks only a tenth of the rows
NEARLY_ALL = 0.95  # of the rows. If they count as that many, leaving out single rows is fair
LEAST_SPARE = 1e-6  # a smaller m - dof is rounding: the fit interpolates, and shows no noise
PICKLED_FIGURES = ("independent", "finding", "gaps", "_lack_of_fit", "_folds", "cross_validated")


class Uncertainty:
    """Figures that are costly, and so are found from the rows when first asked for.

    A pickle holds the figures, and not the rows. Without rows, as after a stream, each figure
    falls back on what the sums show.
    """

    def __init__(
        self,
        solution: FitSolution,
        basis: Basis,
        function: PWASFunction,
        rows: ExaminedRows,
        search_dof: float,
    ) -> None:
        """`basis` is the solution's. `search_dof` counts the structure search's choices as dof."""
        self._solution, self._basis, self._search_dof = solution, basis, search_dof
        self._function = replace(function, outside="clamp")
        self._leverages: dict[float, Leverages] = {}
        self._stream_findings = rows.findings.dependence
        self._rows = rows if isinstance(rows.source, Samples) else None
        if isinstance(samples := rows.source, Samples):
            if samples.rows <= COPIED_ROWS:
                self._rows = rows.on_copy(samples.copied())
            self._fingerprint = _fingerprint(samples)

    def __getstate__(self) -> dict[str, Any]:
        for figure in PICKLED_FIGURES:
            with suppress(ConvergenceError, TooLargeError):
                getattr(self, figure)
        return vars(self) | {"_leverages": {}, "_rows": None, "_dependence": None}

    @cached_property
    def independent(self) -> FloatArray:
        """How many independent rows the rows are worth, for each output."""
        if self._dependence is None:
            return self._solution.system.equations.independent
        return self._dependence.correlation.counts

    @cached_property
    def finding(self) -> str:
        """One line on which rows share their errors, or "" if no row could be examined."""
        if self._dependence is not None:
            return described(self._dependence.findings, self.independent)
        return (self._stream_findings and described(self._stream_findings, self.independent)) or ""

    @cached_property
    def gaps(self) -> Gaps | None:
        """Where, along each input, the rows leave the function unmeasured."""
        samples = self._samples
        return None if samples is None else Gaps.of(self._function, samples)

    @property
    def dependence(self) -> Dependence | None:
        """The rows, with which of them share their errors. None if they are not in memory."""
        return self._dependence

    @cached_property
    def curve(self) -> Curve | None:
        """The trials of lam, if the fit has any."""
        return self._solution.curve

    def leverages(self, rows: Block) -> FloatArray:
        """Return the first output's (m,) at the fit's rows, or means of them, of mean weight 1."""
        weights = self._solution.system.equations.total_weight / len(rows.y)
        forms = self._forms(self._basis.matrix(rows.X))[:, 0]
        return np.asarray(weights * forms * (1 if rows.weights is None else rows.weights))

    def noise(self) -> FloatArray:
        """Return each output's noise variance s^2 for a row of weight 1.

        Unless it was stated, or a robust fit found it, it is RSS / rows * m / (m - dof). That is
        NaN if the fit interpolates.
        """
        solution = self._solution
        if solution.variance is not None:
            return solution.variance
        rows, spare = solution.system.equations.rows, self._spare_rows()
        spare = np.where(spare > LEAST_SPARE, spare, np.nan)
        variance = solution.rss / rows * self.independent / spare
        if (self.independent < NEARLY_ALL * rows).any() and self._folds is not None:
            # A given lam may have spent more dof than there are independent rows.
            weight = solution.system.equations.total_weight / rows
            return np.fmin(variance, weight * self.cross_validated)
        return np.asarray(variance)

    def standard_errors(self, points: FloatArray, rows: sparse.csr_array) -> FloatArray:
        """Return the standard errors (points x outputs) at points, given their rows of G.

        With the penalty read as a Gaussian prior, the posterior variance is Wahba's
        s^2 g' (H + lam Q)^-1 g. It is raised in turn:

        1. by a constant, for the choices of the structure search;
        2. by the factor rows / m for shared errors, and by a robust loss's inefficiency;
        3. with batches, to at least the jackknife's variance over them;
        4. by the squared errors of a grid that is too coarse, from `resolution`.
        """
        solution = self._solution
        if solution.has_l1:
            raise InputError("Standard errors need a squared penalty, but this fit has l1_ratio")
        redundancy = solution.system.equations.rows / self.independent
        # Over the rows, g' (H + lam Q)^-1 g averages dof / total weight. About half of the
        # search's dof add to it likewise.
        searching = self._search_dof / 2 / solution.system.equations.total_weight
        forms = np.maximum(self._forms(rows), 0.0) + searching
        if self._basis.levels:
            forms *= self._widening_for_levels(points)
        variance = forms * self.noise() * redundancy * solution.inefficiency
        if self._folds is not None and (batches := self._folds[1]) is not None:
            variance = np.maximum(variance, _jackknife_variance(rows, batches))
        if self.gaps is not None:
            variance += self.gaps.squared_errors(points)
        return np.sqrt(variance + self._lack_of_fit)

    @cached_property
    def cross_validated(self) -> FloatArray:
        """Each output's mean squared error on new rows, which share no error with the old ones.

        It starts from the training error times `_optimism` or, if k-fold cross-validation selected
        lam, from its least score. Those folds saw neither the constraints nor the outliers, so
        where these matter the larger of the two figures counts.
        """
        solution = self._solution
        by_folds = solution.curve if solution.curve and solution.curve.rule == "kfold" else None
        squares = np.zeros(len(solution.rss)) if by_folds is None else by_folds.score.min(axis=0)
        if by_folds is None or solution.active or solution.outliers is not None:
            training = solution.rss / solution.system.equations.total_weight
            squares = np.maximum(squares, training * self._optimism())
        # The search's choices are charged as GCV charges any degrees of freedom.
        spare = np.maximum(self._spare_rows(), 1.0)
        return np.asarray(squares * (1 + np.minimum(self._search_dof / spare, 1.0)) ** 2)

    def _optimism(self) -> FloatArray:
        """Return the error on new rows over that on the training rows.

        Rows that share errors are held out together, in folds. Others are left out one at a
        time, which turns a residual r into r / (1 - h), with h the row's leverage. That needs the
        rows, no active constraint and a system small enough to factor. Without those, the ratio is
        GCV's (m / (m - dof))^2.
        """
        solution, samples = self._solution, self._samples
        if self._folds is not None:
            return self._folds[0]
        if solution.has_active_set or solution.system.probes is not None or samples is None:
            return (self.independent / np.maximum(self._spare_rows(), 1e-9)) ** 2
        X, y, weights = _some_rows(samples, LEFT_OUT_ROWS)
        basis = self._basis.matrix(X)
        weights = np.ones(len(X)) if weights is None else weights
        squares = weights[:, None] * (y - basis @ solution.weights) ** 2
        kept = 1 - weights[:, None] * self._forms(basis)
        left_out = squares / np.maximum(kept, 1e-9) ** 2
        inflation = (left_out.sum(axis=0) + 1e-300) / (squares.sum(axis=0) + 1e-300)
        return np.where(self._spare_rows() > LEAST_SPARE, inflation, np.nan)

    @cached_property
    def _folds(self) -> tuple[FloatArray, FloatArray | None] | None:
        """Cross-validate over whole groups at the fit's lam. None if needless or impossible.

        It gives the ratio that `_optimism` returns and, if the groups are batches, the weights of
        each fold's fit (folds x vertices x outputs) for the jackknife.
        """
        solution, dependence, samples = self._solution, self._dependence, self._samples
        if dependence is None or samples is None or solution.has_l1:
            return None
        equations, has_batches = solution.system.equations, dependence.pattern.has_batches
        if not has_batches and (self.independent >= NEARLY_ALL * equations.rows).all():
            return None
        if len(splits := group_folds(dependence.labels, FOLDS)) < 2:
            return None
        lam, held_rss, fits = solution.lam / equations.total_weight, np.zeros(len(solution.lam)), []
        for fitted, held in fold_problems(solution.system, self._basis, samples, splits):
            fits.append(fitted.solve(lam * fitted.equations.total_weight).weights)
            held_rss += held.rss(fits[-1])
        # The folds are fitted with no constraints and no robust loss, so their RSS is divided by
        # that of a fit which has none either.
        is_plain = (
            not (solution.has_active_set or solution.is_rounded) and solution.outliers is None
        )
        rss = (
            solution.rss if is_plain else equations.rss(solution.system.solve(solution.lam).weights)
        )
        return (held_rss + 1e-300) / (rss + 1e-300), np.array(fits) if has_batches else None

    @cached_property
    def _lack_of_fit(self) -> FloatArray:
        """The part of each output's residual variance that is the grid's error, and not noise."""
        solution, dependence = self._solution, self._dependence
        if dependence is None:
            return np.zeros(len(solution.rss))
        equations, spare = solution.system.equations, self._spare_rows()
        block = dependence.independent_rows(PAIRED_ROWS)
        shares = lack_of_fit(self._function, block, np.maximum(spare, 1e-9) / self.independent)
        variance = self.noise()
        if solution.variance is not None and solution.outliers is None:
            # A stated noise level leaves out the grid's error, which is in the residuals.
            variance = solution.rss / equations.rows * self.independent / np.maximum(spare, 1.0)
        return np.nan_to_num(shares * variance * equations.rows / equations.total_weight)

    @cached_property
    def _dependence(self) -> Dependence | None:
        """Which rows share their errors: as the fit found or, if it did not look, as found now."""
        if self._rows is None or (samples := self._samples) is None:
            return None
        if self._rows.dependence is not None:
            return self._rows.dependence
        found = Dependence.of(samples, self._rows.groups)
        if found.correlation.groups is not None:  # the fit may have absorbed what they share
            return found
        return found.revised(self._function, self._solution.dof) or found

    @property
    def _samples(self) -> Samples | None:
        """The rows as they were weighted in the fit, unless the user has since overwritten them."""
        if self._rows is None or not isinstance(samples := self._rows.source, Samples):
            return None
        if _fingerprint(samples) != self._fingerprint:
            return None
        return in_memory(self._rows.for_fit, "cv_rmse")

    def _widening_for_levels(self, points: FloatArray) -> FloatArray:
        """Return a factor on the variance at each point (points x outputs), above 1 at rare levels.

        The posterior takes it as known how much levels differ, but k levels show that with only
        k - 1 degrees of freedom. So the share of a value that is borrowed from other levels gets
        Student's t. For a level of m independent rows, with d = dof / k, that share is d / (d + m).
        """
        from scipy.special import stdtrit  # loaded on use

        basis, diagonal = self._basis, self._solution.system.equations.gram.diagonal()
        shares = {}  # of the rows at each level, by input
        for (grid, columns), span in zip(basis.terms, basis.slices, strict=True):
            for axis, k in enumerate(columns):
                if k in basis.levels and len(basis.levels[k].codes) > 1:
                    layers = np.moveaxis(diagonal[span].reshape(grid.shape, order="F"), axis, 0)
                    shares[k] = layers.reshape(len(layers), -1).sum(axis=1) / layers.sum()
        widening = np.ones((len(points), len(self.independent)))
        for k, own in shares.items():
            rows = np.outer(
                own[np.searchsorted(basis.levels[k].codes, points[:, k])], self.independent
            )
            dof = self._solution.dof() / len(own)
            widening += dof / (dof + rows) * ((stdtrit(len(own) - 1, 0.975) / 1.96) ** 2 - 1)
        return widening

    def _spare_rows(self) -> FloatArray:
        """Return the residual degrees of freedom, m - dof, with m the independent rows."""
        return self.independent - self._solution.dof()

    def _forms(self, rows: sparse.csr_array) -> FloatArray:
        """Return g' (G'WG + lam Q)^-1 g for each row g of G, with a column an output."""
        lams = self._solution.lam.tolist()
        forms = {}
        for lam in dict.fromkeys(lams):
            if lam not in self._leverages:  # only the last is kept: each can be large
                self._leverages = {lam: Leverages(self._solution.system.pencil, lam)}
            forms[lam] = self._leverages[lam](rows)
        return np.column_stack([forms[lam] for lam in lams])


def _jackknife_variance(rows: sparse.csr_array, fits: FloatArray) -> FloatArray:
    """Return the variance of the values, from fits that each leave some batches out.

    Over K fits it is (K - 1) / K times the sum of (g'w_k - their mean)^2. It is then widened, so
    that 1.96 standard errors span the 95% interval of Student's t with K - 1 degrees of freedom.
    """
    from scipy.special import stdtrit  # loaded on use

    spread = sum(np.square(rows @ change) for change in fits - fits.mean(axis=0))
    count = len(fits)
    return np.asarray(spread * (count - 1) / count * (stdtrit(count - 1, 0.975) / 1.96) ** 2)


def _some_rows(samples: Samples, count: int) -> Block:
    if samples.rows <= count:
        return samples.read(slice(None))
    rows = samples.rows if samples.weights is None else np.flatnonzero(samples.in_use)
    count = min(count, int(np.count_nonzero(samples.in_use)))
    return samples.read(np.random.default_rng(0).choice(rows, count, replace=False))


def _fingerprint(samples: Samples) -> int:
    """Hash a few hundred rows, to tell later whether the user has refilled the arrays."""
    stride = 1 + samples.rows // 256
    return hash(tuple(own.values[::stride].tobytes() for own in (*samples.parts, samples.targets)))
