"""From hyperparameters to a model: the one-step fit, its refinement, and their held-out errors."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mobydic.arguments import BoolArray, FloatArray
from mobydic.constraints import Constraint
from mobydic.control.sensors import mechanics, settings
from mobydic.control.sensors.hyperparameters import (
    Hyperparameters,
    continuation_penalty,
    roughness,
    size_of,
    structure_of,
    terms_of,
)
from mobydic.control.sensors.recurrence import Recurrence
from mobydic.control.sensors.refinement import Refinement
from mobydic.control.sensors.search_space import SensorSearchSpace
from mobydic.control.sensors.segments import Segments
from mobydic.control.sensors.signals import Regressor, delayed
from mobydic.errors import ConvergenceError
from mobydic.regression.fit import fit
from mobydic.simplicial import Basis, PWASFunction
from mobydic.structure.structure import Structure

NEGLIGIBLE_ERROR = 1e-7  # of a signal's range. As a floor, it stops rounding from ranking sensors
LEAST_SUPPORT = 1e-6  # in rows: a vertex whose shares of the data add up to less has seen none
PILE_SHARE, PILE_COUNT = 0.01, 5  # z may saturate at an extreme that this many of its values equal


class SensorStructure(NamedTuple):
    """The form of a sensor's function, which all folds and all values of `lam_factor` share."""

    taps: tuple[Regressor, ...]
    """The regressors."""
    structure: Structure
    """The terms, with the lam that `lam_factor` multiplies."""
    one_step_mse: FloatArray
    """Each estimate's mean squared error in a one-step fit to all the rows."""
    mechanical: mechanics.MechanicalForm | None = None
    """The rest of a mechanical sensor's form."""


class SensorTrial(NamedTuple):
    """The result of cross-validating one set of hyperparameters."""

    hyperparameters: Hyperparameters
    form: SensorStructure
    unrefined_rmse: FloatArray
    """Each estimate's held-out free-run error after the one-step fit."""
    rmse: FloatArray
    """The same after refinement, if that is kept."""
    refined: bool
    """Whether it is kept."""
    model: Recurrence
    """The sensor as it was trained for the last fold."""


@dataclass(eq=False)
class SensorTrainer:
    """Trains sensors on one set of segments, and counts the work that it does."""

    space: SensorSearchSpace
    segments: Segments
    level: FloatArray
    """The mean of each signal."""
    max_weights: int
    lam: float | None
    """The user's lam, if any."""
    refine: bool | None
    """Whether to refine. None keeps the refinement where it lowers the held-out error."""
    work: float = 0.0
    """The work so far, in the unit of `settings`."""
    _forms: dict[Hyperparameters, SensorStructure | None] = field(default_factory=dict)
    _smoothing: dict[tuple[object, ...], tuple[int, ...]] = field(default_factory=dict)
    """By `Motion.forces`, the one width that is still tried, once all have been compared."""

    @cached_property
    def mse_floor(self) -> FloatArray:
        """The mean squared error of each estimate that counts as none."""
        ranges = np.ptp(self.space.domain, axis=0)[self.segments.measured :]
        return np.asarray((NEGLIGIBLE_ERROR * ranges) ** 2)

    @cached_property
    def saturation(self) -> FloatArray:
        """The limits (2 x estimates), drawn in to any extreme of z at which its values pile up."""
        z, limits = self.segments.targets[self.segments.scored], self.space.limits
        extremes = self.space.box[:, self.segments.measured :]
        there = z == extremes[:, None]  # 2 x rows x estimates
        # z must both arrive and leave: a recording may just start or end at rest.
        passes = np.diff(there, axis=1).sum(axis=1) - there[:, 0] - there[:, -1] > 0
        piled = (there.sum(axis=1) >= max(PILE_SHARE * len(z), PILE_COUNT)) & passes
        return np.where(piled, np.clip(extremes, *limits), limits)

    def has_room(self, hyper: Hyperparameters) -> bool:
        """Tell whether a sensor would keep to the cap on weights."""
        return size_of(terms_of(hyper, self.space)) * self._outputs <= self.max_weights

    def can_train(self, form: SensorStructure, rows: BoolArray) -> bool:
        """Tell whether any of these rows has all the regressors."""
        return bool(self._regressors(form.taps, rows)[1].any())

    def cross_validate(self, hyper: Hyperparameters) -> SensorTrial | None:
        """Train without each fold, and run over it. None if no such sensor can be trained."""
        try:
            return self._cross_validate(hyper)
        except ConvergenceError:  # too little smoothing to tell nearly equal regressors apart
            return None

    def retrain(self, trial: SensorTrial, rows: BoolArray) -> Recurrence:
        """Train a trial's sensor again on other rows, with refinement if the trial kept it."""
        model = self.fit_one_step(trial.hyperparameters, trial.form, rows)
        if trial.refined:
            model = self.refined(trial.hyperparameters, trial.form, model, rows)
        return model

    def fit_one_step(
        self,
        hyper: Hyperparameters,
        form: SensorStructure,
        rows: BoolArray,
        constraints: tuple[Constraint, ...] = (),
    ) -> Recurrence:
        """Fit each value of z to the true values before it: an equation-error (NARX) fit."""
        lam = np.asarray(form.structure.lam) * hyper.lam_factor
        if form.mechanical:
            function, _ = mechanics.fit_one_step(form.mechanical, self.segments, rows, float(lam))
        else:
            points, usable = self._regressors(form.taps, rows)
            X, z = points[usable], self.segments.targets[usable]
            function = fit(X, z, grid=form.structure, lam=lam, constraints=constraints).function
        self.work += self._fit_work(form)
        return self._recurrence(hyper, form, function)

    def refined(
        self,
        hyper: Hyperparameters,
        form: SensorStructure,
        model: Recurrence,
        rows: BoolArray,
        steps: int = settings.REFINEMENT_STEPS,
        constraints: tuple[Constraint, ...] = (),
    ) -> Recurrence:
        """Lower a one-step fit's free-run error. With no feedback, the two errors are the same."""
        too_large = model.size > settings.MAX_REFINED_SIZE
        if self.refine is False or too_large:
            return model
        if not (model.incremental or self._feeds_back(form.taps)):
            return model
        mechanical = form.mechanical
        penalty = mechanical.penalty if mechanical else roughness(form.structure, hyper.degree)
        if not mechanical and hyper.lam_factor < settings.UNSEEN_LAM_FACTOR:
            points, usable = self._regressors(form.taps, rows)
            unseen = form.structure.basis.matrix(points[usable]).sum(axis=0) < LEAST_SUPPORT
            extra = settings.UNSEEN_LAM_FACTOR / hyper.lam_factor - 1
            penalty = penalty + extra * continuation_penalty(penalty, unseen)
        # Near the one-step fit, log(MSE) + lam / MSE * roughness has the gradient of that fit's
        # objective, MSE + lam * roughness, up to a factor.
        weights = np.asarray(form.structure.lam) * hyper.lam_factor / form.one_step_mse
        refinement = Refinement(self.segments, rows, penalty, weights, self.mse_floor, constraints)
        model, taken = refinement.improve(model, steps)
        self.work += taken * self.step_work(form)
        return model

    def training_cost(self, model: Recurrence) -> float:
        """Return the sum of the logarithms of each estimate's squared free-run error."""
        segments = self.segments
        squares = segments.squared_errors(segments.run(model), segments.scored)
        return float(np.log(squares + self.mse_floor).sum())

    def step_work(self, form: SensorStructure) -> float:
        """Estimate the work of one step of refinement."""
        basis = form.structure.basis
        size = min(basis.size * self._outputs, settings.MAX_REFINED_SIZE)
        per_entry = settings.WORK_PER_JACOBIAN_ENTRY + settings.WORK_PER_PRODUCT * size
        per_row = self._outputs * size * per_entry + settings.WORK_PER_SLOT * basis.slots[-1].stop
        return (
            settings.WORK_PER_STEP
            + settings.WORK_PER_SEGMENT * len(self.segments.spans)
            + per_row * len(self.segments.values)
            + settings.WORK_PER_CUBED_SIZE * size**3
        )

    @property
    def _outputs(self) -> int:
        return len(self.space.signals.z)

    @property
    def _base_lam(self) -> float:
        return settings.BASE_LAM if self.lam is None else self.lam

    def _fit_work(self, form: SensorStructure) -> float:
        return settings.WORK_PER_FIT + self.step_work(form) / 2

    def _recurrence(
        self, hyper: Hyperparameters, form: SensorStructure, function: PWASFunction
    ) -> Recurrence:
        space, motion = self.space, hyper.motion
        limits = mechanics.limits_of(motion, space) if motion else space.limits
        if hyper.saturates:
            limits = np.where(self.saturation == space.limits, limits, self.saturation)
        incremental = bool(motion and motion.is_incremental)
        return Recurrence(
            function, space.signals, form.taps, self.level, limits, incremental=incremental
        )

    def _feeds_back(self, taps: tuple[Regressor, ...]) -> bool:
        return any(tap.signal >= self.segments.measured for tap in taps)

    def _cross_validate(self, hyper: Hyperparameters) -> SensorTrial | None:
        key = replace(hyper, lam_factor=1.0, degree=2, saturates=False)  # the form ignores these
        if key not in self._forms:
            self._forms[key] = self._mechanical_form(key) if key.motion else self._form(key)
        if (form := self._forms[key]) is None:
            return None
        segments, folds = self.segments, self.segments.folds()
        squares = np.zeros((2, self._outputs))  # before and after refinement
        for held_out in folds:
            rows = segments.scored & ~held_out
            if not self.can_train(form, rows):
                return None
            start = self.fit_one_step(hyper, form, rows)
            refined = self.refined(hyper, form, start, rows)
            squares += [
                segments.squared_errors(segments.run(model), held_out) for model in (start, refined)
            ]
        before, after = np.sqrt(squares / np.sum(folds) + self.mse_floor)
        if np.log(after / before).mean() < 0 or (self.refine and any(after != before)):
            return SensorTrial(hyper, form, before, after, True, refined)
        return SensorTrial(hyper, form, before, before, False, start)

    def _regressors(
        self, taps: tuple[Regressor, ...], rows: BoolArray
    ) -> tuple[FloatArray, BoolArray]:
        """Return the regressors as rows x taps, and those of `rows` that have them all.

        If gaps in z would cost over half of the rows, its past values are interpolated.
        """
        segments = self.segments
        points = delayed(segments.values, taps)
        if 2 * np.isnan(points[segments.scored]).any(axis=1).sum() > segments.scored.sum():
            points = delayed(segments.interpolated, taps)
        return points, rows & ~np.isnan(points).any(axis=1)

    def _form(self, hyper: Hyperparameters) -> SensorStructure | None:
        """Build the terms, or let `fit` find them, and fit them once to all the rows."""
        space, taps = self.space, self.space.taps(hyper.windows)
        points, usable = self._regressors(taps, self.segments.scored)
        if not taps or not usable.any():
            return None
        X, z = points[usable], self.segments.targets[usable]
        if hyper.family == "automatic":
            most = settings.AUTOMATIC_SIZE if self._feeds_back(taps) else settings.MAX_REFINED_SIZE
            most = max(min(self.max_weights, most), 2 * self._outputs)
            domain = space.domain[:, [tap.signal for tap in taps]]
            found = fit(
                X, z, domain=domain, lam=self.lam, order=2, max_weights=most, combinations=False
            )
            share = min(len(z) / settings.STRUCTURE_SEARCH_ROWS, 1.0)
            self.work += share * settings.WORK_PER_STRUCTURE_SEARCH
            is_read = np.isfinite(found.function.domain[0])
            if not all(is_read[taps.index(tap)] for tap in space.constrained):
                return None
        else:
            if not self.has_room(hyper):
                return None
            grid = structure_of(terms_of(hyper, space), taps, space)
            found = fit(X, z, grid=grid, lam=self._base_lam)
        form = SensorStructure(taps, found.structure, found.rmse**2 + self.mse_floor)
        form = _without_unread_taps(form, space)
        self.work += self._fit_work(form)
        return form

    def _mechanical_form(self, hyper: Hyperparameters) -> SensorStructure | None:
        """Build the curves, with the least smoothing that gives a one-step fit a good free run."""
        assert hyper.motion
        segments, tried, source = self.segments, [], hyper.motion.forces
        for width in self._smoothing.get(source, mechanics.SMOOTHING_WIDTHS):
            own = mechanics.mechanical_form(hyper, self.space, segments, width)
            if own is None or own.basis.size * self._outputs > self.max_weights:
                break
            function, mse = mechanics.fit_one_step(own, segments, segments.scored, self._base_lam)
            structure = Structure(own.basis, order=2, lam=np.asarray(self._base_lam))
            form = SensorStructure(own.taps, structure, mse + self.mse_floor, own)
            self.work += self._fit_work(form)
            tried.append((self.training_cost(self._recurrence(hyper, form, function)), width, form))
        if not tried:
            return None
        # The cost holds the logarithm of each estimate's squared error.
        most = min(tried)[0] + 2 * self._outputs * np.log(mechanics.SMOOTHING_GAIN)
        width, form = next((width, form) for cost, width, form in tried if cost <= most)
        self._smoothing[source] = (width,)
        return form


def _without_unread_taps(form: SensorStructure, space: SensorSearchSpace) -> SensorStructure:
    """Drop the regressors that no term reads, unless the user's windows hold them."""
    basis, given = form.structure.basis, space.taps((0, 0, 0))
    kept = [k for k, tap in enumerate(form.taps) if np.isfinite(basis.domain[0, k]) or tap in given]
    basis = Basis(((grid, map(kept.index, columns)) for grid, columns in basis.terms), len(kept))
    taps = tuple(form.taps[k] for k in kept)
    return SensorStructure(taps, replace(form.structure, basis=basis), form.one_step_mse)
