"""Find the gross outliers and the noise level, so that neither structure nor lam follows them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mobydic.arguments import BoolArray, FloatArray
from mobydic.data.rows import Samples
from mobydic.regression.estimator import Estimator
from mobydic.regression.lambda_selection import SelectionOptions
from mobydic.selection.options import Noise
from mobydic.simplicial import Basis, PWASFunction
from mobydic.structure.structure import Structure

GROSS = 4.0  # standard deviations
PER_MEDIAN = 1.4826  # a normal law's standard deviation, over its median absolute value
NEIGHBOURS = 10
LEAST_PULL = 1 / 30  # of the noise level: where most rows fit exactly, less would flatten a peak
ROUNDS, PILOT_STEPS = 6, 5
SETTLED = 0.1  # of the noise's sum of squares: a smaller change in the cleaned rows moves nothing


class Screening(NamedTuple):
    """A structure that ignores the outliers, and for each output those and the noise level."""

    structure: Structure
    outliers: BoolArray
    scale: FloatArray


@dataclass(frozen=True, eq=False)
class Residuals:
    """The rows of one output. Residuals are over each row's own noise factor, and 0 if unused."""

    samples: Samples
    noise: Noise

    @cached_property
    def used(self) -> BoolArray:
        """Which rows have some weight."""
        return self.samples.in_use

    @property
    def factors(self) -> Any:
        """Each row's noise, against the others'."""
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
        """Return the absolute residuals."""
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
        return float(np.sqrt(np.average(values**2, weights=self._counts * among)))

    @cached_property
    def least_scale(self) -> float:
        """A noise level that stands in for none."""
        level = self.median(self.y)
        sizes = self.sizes(np.full_like(self.y, level))
        rounding = 1e-13 * abs(level) / np.min(self.factors)
        return float(max(1e-9 * (self.median(sizes) or self.rms(sizes)), rounding) or 1.0)

    @cached_property
    def typical_weight(self) -> float:
        """What turns the variance of a residual into that of a row of weight 1."""
        precision = self.used / self.factors**2
        return float(np.sum(self._counts * precision) / np.sum(precision))

    @cached_property
    def _counts(self) -> FloatArray:
        """The user's own weights, without the part that stands for the noise."""
        if self.samples.weights is None:
            return np.ones(self.samples.rows)
        return np.asarray(self.samples.weights.values[:, 0] * self.factors**2, np.float64)


def screen(samples: Samples, noise: Noise, plan: Callable[[Samples], Structure]) -> Screening:
    """Plan on rows whose outliers are replaced, fit, mark the outliers anew, and repeat."""
    samples.check()
    outputs = [Residuals(samples.output(k), noise) for k in range(samples.outputs)]
    neighbours = _Neighbours(samples)
    pilots = [_first_pilot(own, neighbours) for own in outputs]
    for _ in range(ROUNDS):
        cleaned = np.column_stack([pilot.cleaned for pilot in pilots])
        structure = plan(replace(samples, targets=samples.targets._replace(values=cleaned)))
        before = pilots
        pilots = [
            _next_pilot(own, pilot, structure, neighbours)
            for own, pilot in zip(outputs, before, strict=True)
        ]
        if all(map(_has_settled, outputs, before, pilots)):
            break
    scale = np.array([pilot.scale for pilot in pilots])
    if noise.level is not None:
        scale = noise.level / np.sqrt(outputs[0].typical_weight)
    return Screening(structure, np.column_stack([pilot.outliers for pilot in pilots]), scale)


class _Pilot(NamedTuple):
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
        self._tree = KDTree(self._points)

    def isolated(self, sizes: FloatArray, scale: float) -> BoolArray:
        outliers, own = np.zeros(len(sizes), bool), sizes[self._rows]
        if len(far := np.flatnonzero(own > GROSS * scale)):
            _, near = self._tree.query(self._points[far], min(NEIGHBOURS + 1, len(own)))
            outliers[self._rows[far]] = own[far] > GROSS * np.quantile(own[near], 0.3, axis=1)
        return outliers


def _first_pilot(rows: Residuals, neighbours: _Neighbours) -> _Pilot:
    values = np.full_like(rows.y, rows.median(rows.y))
    scale = max(PER_MEDIAN * rows.median(sizes := rows.sizes(values)), rows.least_scale)
    outliers = neighbours.isolated(sizes, scale)
    return _Pilot(outliers, np.where(outliers, values, rows.y), scale)


def _next_pilot(
    rows: Residuals, last: _Pilot, structure: Structure, neighbours: _Neighbours
) -> _Pilot:
    """Fit the rows that are kept, then let all rows pull with a bounded force."""
    basis, kept = structure.basis, ~last.outliers
    estimator = Estimator(structure, "auto", SelectionOptions())
    found = estimator.fit(rows.samples.reweighted(kept))
    count = found.problem.equations.independent[0]
    inflation = np.sqrt(count / max(count - found.freedom[0].value, 1.0))
    sizes = rows.sizes(unpulled := rows.values(basis, found.weights))
    # Where most rows fit exactly, the median says nothing of the rest.
    typical = max(PER_MEDIAN * rows.median(sizes, kept), rows.rms(sizes, kept) / 2)
    scale = max(inflation * typical, rows.least_scale)
    for _ in range(PILOT_STEPS):
        corner = max(PER_MEDIAN * rows.median(sizes), LEAST_PULL * scale, rows.least_scale)
        pulls = rows.samples.reweighted(corner / np.maximum(sizes, corner))
        sizes = rows.sizes(values := rows.values(basis, estimator.refit(pulls, found.lam).weights))
    outliers = neighbours.isolated(sizes, min(scale, inflation * corner))
    # A lone outlier drags even this fit, and the next search would take the dent for a feature.
    values = np.where(kept, values, unpulled)
    return _Pilot(outliers, np.where(outliers, values, rows.y), scale)


def _has_settled(rows: Residuals, before: _Pilot, after: _Pilot) -> bool:
    return (
        rows.rms((after.cleaned - before.cleaned) / rows.factors) ** 2 <= SETTLED * after.scale**2
    )
