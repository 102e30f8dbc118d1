"""Fits under Huber's and the absolute loss.

With s the noise level, Huber's loss is r^2 up to |r| = 1.345 s and linear beyond. The absolute
loss is 1.6 s |r|. On normal noise, both then suit the same lam as the squared loss.

There are two stages. `screen_outliers` finds the gross outliers and s, so that neither the
structure nor lam follows them. `fit_robustly` then minimises the loss over all the rows, by
iteratively reweighted least squares (IRLS).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mobydic.arguments import BoolArray, FloatArray
from mobydic.data.columns import Columns
from mobydic.data.rows import Samples, in_memory
from mobydic.errors import ConvergenceError
from mobydic.penalties.elastic_net import ElasticNet
from mobydic.regression.lambda_selection import select_lambda
from mobydic.regression.problem import FitProblem, FitSolution, Lambda, assemble, solve
from mobydic.regression.spec import FitSpec
from mobydic.regression.structure_choice import choose_structure
from mobydic.selection.options import Noise
from mobydic.simplicial import Basis, PWASFunction
from mobydic.solvers import cost
from mobydic.structure.structure import Structure
from mobydic.threads import interruptibly

HUBER = 1.345  # keeps 95% of least squares' efficiency on normal noise
ABSOLUTE = 1.6  # about 2 sqrt(2 / pi): a lam then smooths pi / 2 times more, as the variance asks
INEFFICIENCY = {"huber": 1 / 0.95, "absolute": np.pi / 2}  # the variance, over least squares'
# The corner is the |r| up to which the loss is quadratic. IRLS needs one under the absolute loss
# too. There it starts at Huber's, and shrinks by the factor SHRINK each step, down to SHARPEST s.
SHRINK, SHARPEST = 0.7, 1e-5
LAST_STEP = {"huber": 1e-6, "absolute": 1e-5}  # of the noise level: a smaller step ends IRLS
MOST_STEPS = 2000  # a safeguard: IRLS converges only linearly, and slowly under the absolute loss
DRAGGED = 1.0  # of the noise level. Outliers that the loss holds off move a fit by far less
STIFFENING, MOST_STIFFENINGS = 10.0, 8  # of the lam of a fit that they do drag
SAME_DRAG = 0.01  # a fit that passes through an outlier stays there over many such steps
LEAST_UNCLIPPED = 0.5  # of the rows. Fewer mean that a stated noise is too small

GROSS = 4.0  # standard deviations, which normal noise passes once in 16,000 rows
PER_MEDIAN = 1.4826  # a normal law's standard deviation, over its median absolute value
NEIGHBOURS = 10  # rows, against which a large residual must stand out
NEIGHBOUR_QUANTILE = 0.3  # of their residuals. It is low, since many of them may be outliers too
LEAST_CORNER = 1 / 30  # of the noise level: where most rows fit exactly, less would flatten a peak
ROUNDS, PILOT_STEPS = 6, 5  # of screening, and of IRLS within each
SETTLED = 0.1  # of the noise's sum of squares: a smaller change in the cleaned rows moves nothing


class Screening(NamedTuple):
    """A structure that ignores the outliers, and for each output those and the noise level."""

    structure: Structure
    outliers: BoolArray  # rows x outputs
    scale: FloatArray  # the noise level s of each output


@dataclass(frozen=True, eq=False)
class _OutputRows:
    """The rows of one output, with robust statistics of them. Each array has an entry a row."""

    samples: Samples
    noise: Noise

    @cached_property
    def used(self) -> BoolArray:
        """Which rows have some weight."""
        return self.samples.in_use

    @property
    def factors(self) -> Any:
        """Each row's noise level relative to the others', or 1 if the user gave none by row."""
        return 1.0 if self.noise.by_row is None else self.noise.by_row

    @cached_property
    def y(self) -> FloatArray:
        """The targets."""
        return np.where(self.used, self.samples.targets.values[:, 0], 0.0).astype(np.float64)

    def values(self, basis: Basis, weights: FloatArray) -> FloatArray:
        """Return a function's values at the rows."""
        values = PWASFunction(basis, weights[:, 0])(self.samples.parts[0].values)
        return np.where(self.used, values, 0.0)

    def sizes(self, values: FloatArray) -> FloatArray:
        """Return the absolute residuals, each over its row's factor. Unused rows have 0."""
        return np.asarray(np.abs(self.y - values) * self.used / self.factors)

    def median(self, values: FloatArray, among: BoolArray | bool = True) -> float:
        """Return the weighted median over some rows."""
        if self.samples.weights is None:  # which needs no sorting
            chosen = values[among].ravel()
            return float(np.partition(chosen, middle := (len(chosen) - 1) // 2)[middle])
        weights = self._counts * among
        return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))

    def rms(self, values: FloatArray, among: BoolArray | bool = True) -> float:
        """Return the weighted root mean square over some rows."""
        weights = self._counts * among
        return float(np.sqrt((weights * values**2).sum() / weights.sum()))

    @cached_property
    def least_scale(self) -> float:
        """A floor on the noise level, near y's rounding, so that exact data divide by no zero."""
        level = self.median(self.y)
        sizes = self.sizes(np.full_like(self.y, level))
        rounding = 1e-13 * abs(level) / np.min(self.factors)
        return float(max(1e-9 * (self.median(sizes) or self.rms(sizes)), rounding) or 1.0)

    @cached_property
    def typical_weight(self) -> float:
        """The factor from the variance of `sizes` to that of a row of weight 1: a mean weight."""
        precision = self.used / self.factors**2
        return float(np.sum(self._counts * precision) / np.sum(precision))

    @cached_property
    def _counts(self) -> FloatArray:
        """The user's own weights, without the part that stands for the noise."""
        if self.samples.weights is None:
            return np.ones(self.samples.rows)
        return np.asarray(self.samples.weights.values[:, 0] * self.factors**2, np.float64)


def fit_robustly(
    problem: FitProblem,
    spec: FitSpec,
    outliers: BoolArray,
    scale: float,
    elastic_net: ElasticNet | None,
) -> FitSolution:
    """Fit one output, whose noise level is `scale`, by IRLS.

    lam is selected on the rows that are not `outliers`. On nearly exact rows it can be so small
    that a lone outlier then drags the fit after all. So unless the user gave it, it is raised for
    as long as that brings the fit nearer to the one without the outliers.
    """
    basis, samples = problem.basis, in_memory(problem.rows, "loss")
    rows = _OutputRows(samples, spec.noise)
    clean = problem.with_rows(samples.reweighted(~outliers)).with_elastic_net(elastic_net)
    start = solve(*select_lambda(clean, spec), spec)
    # lam weighs against a sum over the rows, so it grows as the outliers rejoin them.
    growth = problem.system.equations.total_weight / start.system.equations.total_weight
    undragged = rows.values(basis, start.weights)

    def fitted(lam: FloatArray) -> tuple[FitSolution, float]:
        found = _reweighted_fit(clean, Lambda(lam), spec, rows, undragged, scale)
        return found, rows.rms((rows.values(basis, found.weights) - undragged) / rows.factors)

    solution, drag = fitted(lam := start.lam * growth)
    is_chosen = isinstance(spec.lam, str) or spec.lam_is_searched
    if is_chosen and outliers.any() and drag > DRAGGED * scale:
        for power in range(1, MOST_STIFFENINGS + 1):
            stiffer, its_drag = fitted(lam * STIFFENING**power)
            if its_drag > (1 + SAME_DRAG) * drag:
                break
            if its_drag < drag:
                solution, drag = stiffer, its_drag
            if drag <= DRAGGED * scale:
                break

    if spec.noise.level is None and not rows.y.any():
        scale = 0.0  # it only stood in for a level, so that no step divided by zero
    return replace(
        solution,
        system=replace(problem.system, probes=start.system.probes),
        rss=samples.residual_squares(PWASFunction(basis, solution.weights)),
        curve=start.curve and replace(start.curve, lam=start.curve.lam * growth),
        variance=np.array([scale**2 * rows.typical_weight]),
        inefficiency=INEFFICIENCY[spec.loss],
        outliers=outliers[:, None],
    )


def _reweighted_fit(
    problem: FitProblem,
    lam: Lambda,
    spec: FitSpec,
    rows: _OutputRows,
    values: FloatArray,
    scale: float,
) -> FitSolution:
    """Minimise the loss over all the rows, from a fit that has these `values` at them.

    Each step solves the least-squares problem in which a row with the residual r weighs an extra
    factor slope / max(|r|, corner), where `slope` is half that of the loss's straight part.
    """
    slope = corner = last_corner = HUBER * scale
    if spec.loss == "absolute":
        slope, last_corner = ABSOLUTE / 2 * scale, SHARPEST * scale
    for _ in range(MOST_STEPS):
        reweighted = rows.samples.reweighted(slope / np.maximum(rows.sizes(values), corner))
        solution = solve(problem.with_rows(reweighted), lam, spec)
        before, values = values, rows.values(problem.basis, solution.weights)
        step = rows.rms((values - before) / rows.factors)
        if corner == last_corner and step <= LAST_STEP[spec.loss] * scale + 10 * rows.least_scale:
            return solution
        corner = max(SHRINK * corner, last_corner)
    raise ConvergenceError(f"The fit with the {spec.loss} loss did not settle. Try a larger lam")


def pseudo_targets(samples: Samples, spec: FitSpec, basis: Basis, fit: FitSolution) -> Columns:
    """Return targets on which least squares does what Huber's loss did in this fit of one output.

    These are Cox's pseudo-data, f + psi(r) / mean psi'(r), where psi clips a residual r at the
    loss's corner. The mean is the share of the rows that are not clipped. Gross outliers say
    nothing of the function, and so get f itself, as in screening.
    """
    assert fit.variance is not None
    assert fit.outliers is not None
    rows = _OutputRows(samples, spec.noise)
    values = rows.values(basis, fit.weights)
    corner = HUBER * np.sqrt(fit.variance[0] / rows.typical_weight) * rows.factors
    kept = rows.used & ~fit.outliers[:, 0]
    residuals = np.where(kept, rows.y - values, 0.0)
    unclipped = max(np.mean((np.abs(residuals) <= corner)[kept]), LEAST_UNCLIPPED)
    return samples.targets.holding((values + residuals.clip(-corner, corner) / unclipped)[:, None])


def screen_outliers(samples: Samples, spec: FitSpec) -> Screening:
    """Find the structure, the outliers and the noise level, each of which needs the others.

    Each round chooses the structure on rows whose outliers are replaced by fitted values, fits it,
    and marks the outliers anew.
    """
    samples.check()
    outputs = [_OutputRows(samples.output(k), spec.noise) for k in range(samples.outputs)]
    neighbours = _Neighbours(samples)
    pilots = [_first_pilot(own, neighbours) for own in outputs]
    for _ in range(ROUNDS):
        cleaned = np.column_stack([pilot.cleaned for pilot in pilots])
        structure = choose_structure(
            replace(samples, targets=samples.targets.holding(cleaned)), spec
        )
        before = pilots
        pilots = [
            _next_pilot(own, pilot, structure, neighbours)
            for own, pilot in zip(outputs, before, strict=True)
        ]
        if all(map(_has_settled, outputs, before, pilots)):
            break
    scale = np.array([pilot.scale for pilot in pilots])
    if spec.noise.level is not None:
        scale = spec.noise.level / np.sqrt(outputs[0].typical_weight)
    return Screening(structure, np.column_stack([pilot.outliers for pilot in pilots]), scale)


class _Pilot(NamedTuple):
    """What one round of screening knows of an output, from a preliminary (pilot) fit."""

    outliers: BoolArray
    cleaned: FloatArray  # the targets, with the pilot's values in place of the outliers
    scale: float


class _Neighbours:
    """Tells outliers from a feature that the fit has missed, whose neighbours are far off too."""

    def __init__(self, samples: Samples) -> None:
        from scipy.spatial import KDTree  # loaded on use

        self._rows = np.flatnonzero(samples.in_use)
        X = samples.read(self._rows).X
        self._points = (X - X[0]) / np.where((spread := X.std(axis=0)) > 0, spread, 1.0)
        self._tree = interruptibly(lambda: KDTree(self._points), cost.sorting(X.size))

    def isolated(self, sizes: FloatArray, scale: float) -> BoolArray:
        """Mark the absolute residuals that are gross against both `scale` and their neighbours."""
        outliers, own = np.zeros(len(sizes), bool), sizes[self._rows]
        if len(far := np.flatnonzero(own > GROSS * scale)):
            _, near = self._tree.query(self._points[far], min(NEIGHBOURS + 1, len(own)))
            usual = np.quantile(own[near], NEIGHBOUR_QUANTILE, axis=1)
            outliers[self._rows[far]] = own[far] > GROSS * usual
        return outliers


def _first_pilot(rows: _OutputRows, neighbours: _Neighbours) -> _Pilot:
    """Start from the median, which no outlier can move far."""
    values = np.full_like(rows.y, rows.median(rows.y))
    scale = max(PER_MEDIAN * rows.median(sizes := rows.sizes(values)), rows.least_scale)
    outliers = neighbours.isolated(sizes, scale)
    return _Pilot(outliers, np.where(outliers, values, rows.y), scale)


def _next_pilot(
    rows: _OutputRows, last: _Pilot, structure: Structure, neighbours: _Neighbours
) -> _Pilot:
    """Estimate the noise level and mark the outliers anew, on this structure.

    A least-squares fit without the last outliers gives lam and the noise level. A few steps of IRLS
    over all the rows, under nearly the absolute loss, then let wrongly marked rows back in.
    """
    basis, kept, spec = structure.basis, ~last.outliers, FitSpec(lam="auto")
    problem = assemble(basis, structure.penalty(), rows.samples.reweighted(kept))
    found = solve(*select_lambda(problem, spec), spec)
    count = found.system.equations.independent[0]
    inflation = np.sqrt(count / max(count - found.dof()[0], 1.0))  # a fit shrinks its residuals
    sizes = rows.sizes(rows.values(basis, found.weights))
    # Where most rows fit exactly, the median says nothing of the rest.
    typical = max(PER_MEDIAN * rows.median(sizes, kept), rows.rms(sizes, kept) / 2)
    scale = max(inflation * typical, rows.least_scale)
    for _ in range(PILOT_STEPS):
        corner = max(PER_MEDIAN * rows.median(sizes), LEAST_CORNER * scale, rows.least_scale)
        reweighted = problem.with_rows(rows.samples.reweighted(corner / np.maximum(sizes, corner)))
        sizes = rows.sizes(rows.values(basis, solve(reweighted, Lambda(found.lam), spec).weights))
    outliers = neighbours.isolated(sizes, min(scale, inflation * corner))
    # A lone outlier drags even this fit, and the next search would take the dent for a feature.
    clean = problem.with_rows(rows.samples.reweighted(~outliers))
    values = rows.values(basis, solve(clean, Lambda(found.lam), spec).weights)
    return _Pilot(outliers, np.where(outliers, values, rows.y), scale)


def _has_settled(rows: _OutputRows, before: _Pilot, after: _Pilot) -> bool:
    return (
        rows.rms((after.cleaned - before.cleaned) / rows.factors) ** 2 <= SETTLED * after.scale**2
    )
