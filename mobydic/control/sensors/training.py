"""From a design to a model: the one-step fit, its refinement, and their held-out errors."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mobydic.arguments import BoolArray, FloatArray
from mobydic.constraints import Constraint
from mobydic.control.sensors.course import Course
from mobydic.control.sensors.designs import Design, roughness, size_of, structure_of, terms_of
from mobydic.control.sensors.recurrence import Recurrence
from mobydic.control.sensors.refinement import Refinement
from mobydic.control.sensors.signals import Tap, delayed
from mobydic.control.sensors.wishes import Wishes
from mobydic.errors import ConvergenceError
from mobydic.regression.fit import fit
from mobydic.simplicial import Basis
from mobydic.structure.structure import Structure

EXACT = 1e-7  # of a signal's range: an error that counts as none
STEPS = 12
PILE = 0.01  # the share of the values at an extreme that suggests saturation
USUAL_LAM = 1e-7  # where the search starts. GCV, which sees one step, chooses far too little
MOST_REFINED = 2000  # weights
AUTOMATIC_WEIGHTS = 600  # with feedback: the cost of refinement grows as their square
AUTOMATIC_SECONDS = 4.0


class Shape(NamedTuple):
    """A design's regressors, its structure with the one-step lam, and the one-step fit's MSE."""

    taps: tuple[Tap, ...]
    structure: Structure
    noise: FloatArray


class Trial(NamedTuple):
    """A design, and its held-out free-run RMSE without and with the refinement that it keeps."""

    design: Design
    shape: Shape
    one_step: FloatArray
    rmse: FloatArray
    refined: bool
    model: Recurrence
    """As it was trained for the last fold."""


@dataclass(eq=False)
class Trainer:
    """Trains designs on one course. `spent` is an estimate in seconds, so results repeat."""

    wishes: Wishes
    course: Course
    level: FloatArray
    max_weights: int
    lam: float | None
    refine: bool | None
    spent: float = 0.0
    _shapes: dict[Design, Shape | None] = field(default_factory=dict)

    @cached_property
    def exact(self) -> FloatArray:
        """The mean squared error of each estimate that counts as none."""
        return np.asarray((EXACT * np.ptp(self.wishes.domain, axis=0)[self.course.measured :]) ** 2)

    @cached_property
    def saturation(self) -> FloatArray:
        """The limits, drawn in to any extreme of z at which its values pile up."""
        z, limits = self.course.targets[self.course.scored], self.wishes.limits
        extremes = self.wishes.box[:, self.course.measured :]
        there = z == extremes[:, None]
        # z must both arrive and leave: a recording may just start or end at rest.
        passes = np.diff(there, axis=1).sum(axis=1) - there[:, 0] - there[:, -1] > 0
        piled = (there.sum(axis=1) >= max(PILE * len(z), 5)) & passes
        return np.where(piled, np.clip(extremes, *limits), limits)

    def has_room(self, design: Design) -> bool:
        """Tell whether a design keeps to the cap on weights."""
        return size_of(terms_of(design, self.wishes)) * len(self.exact) <= self.max_weights

    def can_train(self, shape: Shape, rows: BoolArray) -> bool:
        """Tell whether any of these rows has all the regressors."""
        return bool(self._complete(shape.taps, rows)[1].any())

    def judge(self, design: Design) -> Trial | None:
        """Train without each fold, and run over it. None if the design cannot be trained."""
        try:
            return self._judge(design)
        except ConvergenceError:  # too little smoothing to tell near copies of a lag apart
            return None

    def _judge(self, design: Design) -> Trial | None:
        key = replace(design, stiffness=1.0, degree=2, saturates=False)
        if key not in self._shapes:
            self._shapes[key] = self._shape(key)
        if (shape := self._shapes[key]) is None:
            return None
        course, folds, squares = self.course, self.course.folds(), np.zeros((2, len(self.exact)))
        for held_out in folds:
            rows = course.scored & ~held_out
            if not self.can_train(shape, rows):
                return None
            start = self.one_step(design, shape, rows)
            models = start, self.refined(design, shape, start, rows, STEPS)
            squares += [course.squares(course.run(model), held_out) for model in models]
        before, after = np.sqrt(squares / np.sum(folds) + self.exact)
        helps = bool(np.log(after / before).mean() < 0 or (self.refine and any(after != before)))
        return Trial(design, shape, before, after if helps else before, helps, models[helps])

    def one_step(
        self,
        design: Design,
        shape: Shape,
        rows: BoolArray,
        constraints: tuple[Constraint, ...] = (),
    ) -> Recurrence:
        """Fit each value of z to the true values before it."""
        points, usable = self._complete(shape.taps, rows)
        lam = np.asarray(shape.structure.lam) * design.stiffness
        z = self.course.targets[usable]
        found = fit(points[usable], z, grid=shape.structure, lam=lam, constraints=constraints)
        self.spent += 0.005 + self.step_seconds(shape) / 2
        limits = self.saturation if design.saturates else self.wishes.limits
        return Recurrence(found.function, self.wishes.signals, shape.taps, self.level, limits)

    def refined(
        self,
        design: Design,
        shape: Shape,
        model: Recurrence,
        rows: BoolArray,
        steps: int,
        constraints: tuple[Constraint, ...] = (),
    ) -> Recurrence:
        """Refine a one-step fit. With no feedback, it has the least free-run error already."""
        if self.refine is False or not self._feeds_back(shape.taps) or model.size > MOST_REFINED:
            return model
        penalty = roughness(shape.structure, design.degree)
        stiffness = np.asarray(shape.structure.lam) * design.stiffness / shape.noise
        refinement = Refinement(self.course, rows, penalty, stiffness, self.exact, constraints)
        model, taken = refinement.improve(model, steps)
        self.spent += taken * self.step_seconds(shape)
        return model

    def cost(self, model: Recurrence) -> float:
        """Return the sum of the logarithms of each estimate's squared free-run error."""
        course = self.course
        return float(np.log(course.squares(course.run(model), course.scored) + self.exact).sum())

    def step_seconds(self, shape: Shape) -> float:
        """Estimate the time of one step of refinement."""
        outputs, basis = len(self.exact), shape.structure.basis
        size = min(basis.size * outputs, MOST_REFINED)
        a_row = outputs * size * (size / 4e10 + 5e-9) + 4e-8 * basis.slots[-1].stop
        return (
            1e-3 + 2e-4 * len(self.course.steps) + len(self.course.values) * a_row + size**3 / 1e10
        )

    def _feeds_back(self, taps: tuple[Tap, ...]) -> bool:
        return any(tap.signal >= self.course.measured for tap in taps)

    def _complete(self, taps: tuple[Tap, ...], rows: BoolArray) -> tuple[FloatArray, BoolArray]:
        """Return the regressors, and the rows that have them all. A sparse z is interpolated."""
        course = self.course
        points = delayed(course.values, taps)
        if 2 * np.isnan(points[course.scored]).any(axis=1).sum() > course.scored.sum():
            points = delayed(course.bridged, taps)
        return points, rows & ~np.isnan(points).any(axis=1)

    def _shape(self, design: Design) -> Shape | None:
        wishes, taps = self.wishes, self.wishes.taps(design.windows)
        points, usable = self._complete(taps, self.course.scored)
        if not taps or not usable.any():
            return None
        X, z = points[usable], self.course.targets[usable]
        if design.family == "automatic":
            room = min(
                self.max_weights, AUTOMATIC_WEIGHTS if self._feeds_back(taps) else MOST_REFINED
            )
            domain = wishes.domain[:, [tap.signal for tap in taps]]
            found = fit(X, z, domain=domain, lam=self.lam, max_weights=max(room, 2 * z.shape[1]))
            self.spent += AUTOMATIC_SECONDS * min(len(z) / 2000, 1.0)
            if not all(np.isfinite(found.function.domain[0, taps.index(t)]) for t in wishes.needed):
                return None
        else:
            if not self.has_room(design):
                return None
            lam = USUAL_LAM if self.lam is None else self.lam
            found = fit(X, z, grid=structure_of(terms_of(design, wishes), taps, wishes), lam=lam)
        shape = _without_idle_taps(Shape(taps, found.structure, found.rmse**2 + self.exact), wishes)
        self.spent += 0.005 + self.step_seconds(shape) / 2
        return shape


def _without_idle_taps(shape: Shape, wishes: Wishes) -> Shape:
    """Drop the regressors that no term reads, unless the user's windows hold them."""
    basis, given = shape.structure.basis, wishes.taps((0, 0, 0))
    kept = [
        k for k, tap in enumerate(shape.taps) if np.isfinite(basis.domain[0, k]) or tap in given
    ]
    basis = Basis(((grid, map(kept.index, columns)) for grid, columns in basis.terms), len(kept))
    taps = tuple(shape.taps[k] for k in kept)
    return Shape(taps, replace(shape.structure, basis=basis), shape.noise)
