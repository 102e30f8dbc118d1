"""Fit a table whose values are clipped afterwards.

Where a function saturates, a plain table needs many knots along the kink. A clipped one may pass
the limit there, so it only has to follow the function where that is within its limits.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mobydic.approximation.error_search import measure_errors
from mobydic.approximation.fitting import Fitter
from mobydic.approximation.result import Approximation
from mobydic.approximation.sampling import Sampled, affordable_steps, sample_cells
from mobydic.arguments import FloatArray, real_array
from mobydic.errors import InputError
from mobydic.regression.result import Fit
from mobydic.simplicial import ComposedFunction, Grid, Projection, PWASFunction
from mobydic.simplicial.partition import grid_over

REFITS = 8  # the most steps of Newton's method, which rarely needs more to settle
# The weight of a sample at which the table passes the limit, as it should. It only decides the
# vertices that no other sample touches.
PASSED_WEIGHT = 1e-4
SEARCH_SAMPLES = 2**13  # on each grid that is tried
GROWTH = 1.25  # of the count of intervals on one axis, from one grid to the next
NEAR = 2.0  # a grid whose least-squares error is within this factor of the aim gets a closer look
SAFETY = 0.99  # of the tolerance, since the search for the worst point may fall a little short


def checked_clip(clip: Any, outputs: int) -> FloatArray:
    """Return each output's lower limit and its upper limit, as two rows that may be infinite."""
    try:
        lower, upper = clip
        sides = (-np.inf if lower is None else lower), (np.inf if upper is None else upper)
        box = np.array(
            [np.broadcast_to(real_array(s, "clip").ravel(), outputs) for s in sides], float
        )
    except (TypeError, ValueError) as error:
        raise InputError(
            f"clip must be (lower, upper), each None, one number or {outputs}, not {clip!r}"
        ) from error
    if not (box[0] < box[1]).all():
        raise InputError(f"clip needs each lower limit below its upper one, not {clip!r}")
    return box


@dataclass(frozen=True, eq=False)
class ClippedFitter:
    """Fits clip(table) to clip(target)."""

    plain: Fitter
    limits: FloatArray
    """Each output's minimum, then its maximum."""

    def approximation(self, grid: Grid, sampled: Sampled) -> Approximation:
        """Fit the samples, and measure the errors at fresh points."""
        found, eased = self._least_squares(grid, sampled)
        return self.wrapped(self.plain.fit(grid, eased) if self.plain.minimax else found)

    def wrapped(self, found: Fit) -> Approximation:
        """Clip a fit's table, and measure the errors of the whole."""
        table = found.function
        values = table.weights.reshape(table.basis.size, -1)
        # A side with no limit gets one that the table never passes.
        reach = np.clip([values.min(axis=0), values.max(axis=0)], *self.limits)
        box = np.where(np.isfinite(self.limits), self.limits, reach)
        whole = ComposedFunction(table.domain, Projection(box), table, scalar=not table.value_shape)

        def errors(points: FloatArray) -> FloatArray:
            return self._errors(table, points, self.plain.target(points))

        measured = measure_errors(errors, table.basis.terms[0].grid)
        return Approximation.of(found, measured).with_function(whole)

    def smaller_than(self, known: Approximation, tolerance: FloatArray) -> Approximation:
        """Return a table on even knots that meets the tolerance with fewer weights, or `known`.

        From one cell on, it refines the axis that lowers the largest error most.
        """
        domain = known.function.domain
        counts = np.ones(domain.shape[1], np.int64)
        choices = [counts]
        while choices := [
            c for c in choices if np.prod(c + 1) * len(tolerance) < known.function.size
        ]:
            grids = [grid_over(domain, own.tolist()) for own in choices]
            errors = [(self._sample_error(grid) / tolerance).max() for grid in grids]
            best = int(np.argmin(errors))
            if errors[best] <= NEAR:
                grid = grids[best]
                sampled = sample_cells(self.plain.target, grid, affordable_steps(grid))
                found = self.approximation(grid, sampled)
                if (found.max_error <= SAFETY * tolerance).all():
                    return found
            counts = choices[best]
            finer = np.maximum(counts + 1, (GROWTH * counts).astype(np.int64))
            choices = list(np.where(np.eye(len(counts), dtype=bool), finer, counts))
        return known

    def _sample_error(self, grid: Grid) -> FloatArray:
        sampled = sample_cells(self.plain.target, grid, affordable_steps(grid, SEARCH_SAMPLES))
        table = self._least_squares(grid, sampled)[0].function
        return np.asarray(self._errors(table, sampled.points, sampled.values).max(axis=0))

    def _least_squares(self, grid: Grid, sampled: Sampled) -> tuple[Fit, Sampled]:
        """Return the best fit of a semismooth Newton method, and the samples as it saw them.

        A sample is "passed" if the target is on a limit and the table beyond it. It then costs
        nothing, so each step refits the others, with the table's own value standing in for it.
        """
        points, values, volumes = sampled
        squared, (lower, upper) = replace(self.plain, minimax=False), self.limits
        targets, low, high = np.clip(values, lower, upper), values <= lower, values >= upper
        passed, stand_ins, trials = low | high, values, []
        for _ in range(REFITS):
            shares = np.where(passed.all(axis=1), PASSED_WEIGHT, 1.0)
            found = squared.fit(
                grid, Sampled(points, np.where(passed, stand_ins, targets), volumes * shares)
            )
            stand_ins = found.function(points).reshape(values.shape)
            before, passed = passed, (low & (stand_ins < lower)) | (high & (stand_ins > upper))
            eased = Sampled(points, np.where(passed, stand_ins, targets), volumes)
            trials.append((np.sum(volumes @ (eased.values - stand_ins) ** 2), found, eased))
            if (passed == before).all():
                break
        return min(trials, key=lambda trial: trial[0])[1:]

    def _errors(self, table: PWASFunction, points: FloatArray, values: FloatArray) -> FloatArray:
        own = table(points).reshape(values.shape)
        return np.asarray(np.abs(np.clip(own, *self.limits) - np.clip(values, *self.limits)))
