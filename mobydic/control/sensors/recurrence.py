"""A function that reads its own past values: its free run and its live step."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray, IntArray, number, whole_number
from mobydic.control.sensors.recordings import is_absent, side_by_side, signal_columns
from mobydic.control.sensors.results import Run, Validation
from mobydic.control.sensors.signals import (
    OUTWARD,
    Combination,
    Regressor,
    Signals,
    Tap,
    delayed,
    depth_of,
    summands_of,
)
from mobydic.errors import InputError
from mobydic.simplicial import PWASFunction, kernels
from mobydic.simplicial.grid import rounding_margin

LIVE_ROWS = 1024  # in a live sensor's buffer. Only when it is full is the past copied to its start


@dataclass(frozen=True, eq=False, repr=False)
class Recurrence:
    """z[t] = f(recent u and y, earlier estimates of z), held within limits."""

    function: PWASFunction
    """One step, with an input for each regressor and an output for each estimated signal."""
    signals: Signals
    """The names of the signals in u, y and z."""
    taps: tuple[Regressor, ...]
    """The sample, or the weighted sum of samples, that each input of the function reads."""
    level: FloatArray
    """A typical value of each signal, which stands in where no earlier one is known."""
    limits: FloatArray
    """Two rows: the least and the greatest estimate."""
    incremental: bool = field(default=False, kw_only=True)
    """Whether the function gives the change of z, so that z[t] = z[t-1] + f."""

    def __post_init__(self) -> None:
        # The compiled run checks no index, so whatever sizes it reads are checked here.
        signals, function = self.signals, self.function
        for name, shape in (("level", (len(signals.names),)), ("limits", (2, len(signals.z)))):
            values = np.array(getattr(self, name), np.float64, order="C")
            if values.shape != shape or np.isnan(values).any():
                raise InputError(f"{name} must hold numbers in the shape {shape}")
            object.__setattr__(self, name, values)
        if (function.inputs, function.outputs) != (len(self.taps), len(signals.z)):
            raise InputError("function must have an input a tap and an output an estimated signal")
        function.basis.require_plain("A sensor")
        if function.outside != "clamp":
            raise InputError("A sensor clamps its inputs, so its function needs outside='clamp'")
        for (signal, lag), gain in chain(*map(summands_of, self.taps)):
            whole_number(signal, "The signal of a tap", most=len(signals.names) - 1)
            whole_number(lag, "The lag of a tap", least=int(signal >= signals.measured))
            number(gain, "The gain of a tap")
        # Fixed point needs a range for each signal that is added to another.
        if self.incremental and not np.isfinite(self.limits).all():
            raise InputError("A sensor that adds up the changes of z needs finite limits")
        combined = (summands_of(tap) for tap in self.taps if isinstance(tap, Combination))
        for (signal, _), _ in chain(*combined):
            has_limits = signal >= signals.measured and np.isfinite(self.limits).all()
            if not (has_limits or np.isfinite(self.domain[0, signal])):
                name = signals.names[signal]
                raise InputError(f"{name} is in a sum, so a tap must also read it alone")

    @property
    def regressors(self) -> tuple[str, ...]:
        """The names of the function's inputs, such as "u[t-1]"."""
        return tuple(map(self.signals.label, self.taps))

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.function.size

    @cached_property
    def depth(self) -> int:
        """The number of earlier samples that a step looks back on, and at least 1."""
        return max(depth_of(self.taps), 1)

    @cached_property
    def domain(self) -> FloatArray:
        """Each signal's minimum, then its maximum. They are infinite if no `Tap` reads it."""
        domain = np.full((2, len(self.level)), np.nan)
        for tap, (low, high) in zip(self.taps, self.function.domain.T, strict=True):
            if np.isfinite(low) and isinstance(tap, Tap):
                known = domain[:, tap.signal]
                known[:] = np.fmin(known[0], low), np.fmax(known[1], high)
        return np.where(np.isnan(domain), [[-np.inf], [np.inf]], domain)

    @cached_property
    def inside(self) -> FloatArray:
        """The domain of u and y with a margin for rounding. A value past it is reported."""
        domain = self.domain[:, : self.signals.measured]
        return domain + OUTWARD * rounding_margin(domain)

    @property
    def tables(self) -> FloatArray:
        """The weights, as estimates x vertices."""
        return self.function.weights.reshape(self.function.basis.size, -1).T

    @cached_property
    def kernel_arguments(self) -> tuple[Any, ...]:
        """The leading arguments of `kernels.run_free`."""
        groups, signals = self.function.basis.groups, len(self.level)
        terms = [term for group in groups for term in group.arrays[1]]
        knots = groups[0].arrays[2]  # all groups share them
        back = np.zeros((len(self.taps), 3), np.int64)
        summands: list[tuple[float, ...]] = []
        for places, tap in zip(back, self.taps, strict=True):
            own = [
                ((lag + 1) * signals - signal, gain, *self.domain[:, signal])
                for (signal, lag), gain in summands_of(tap)
            ]
            places[0] = own[0][0]
            if isinstance(tap, Combination):
                places[1:] = len(summands), len(own)
                summands += own
        # The terms that wait for the newest estimate come last, so that the others overlap with it.
        fed_back = [tap.signal >= self.signals.measured for tap in self.taps]
        waits = np.where(fed_back, back[:, 0], np.inf)
        terms.sort(key=lambda term: -waits[term[:, kernels.COLUMN].astype(np.intp)].min())
        axes = kernels.point_axes(terms, knots, back)
        sums, tables = np.array(summands, kernels.SUMMAND), np.array(self.tables, order="C")
        return axes, sums, knots, tables, self.limits, int(self.incremental)

    def points(self, history: FloatArray) -> FloatArray:
        """Turn a history (rows x signals) into the function's inputs, as rows x taps."""
        if any(isinstance(tap, Combination) for tap in self.taps):
            history = np.clip(history, *self.domain)
        return delayed(history, self.taps)

    def fill(self, history: FloatArray, first: int) -> None:
        """Run freely through a history (rows x signals) in place, from the row `first` on.

        Each estimate that is NaN is computed, and each gap in u or y repeats the value before it.
        Nothing is checked: the history must be C-ordered float64, with `first` past every lag.
        """
        kernels.run_free()(*self.kernel_arguments, history, first, len(history))

    def first_values(self, z0: ArrayLike | None) -> FloatArray:
        """Return z0 as samples x estimates, with NaN where it leaves a value to the sensor."""
        if is_absent(z0):
            return np.empty((0, len(self.signals.z)))
        if np.isscalar(z0):
            z0 = np.full((1, len(self.signals.z)), z0)
        values = signal_columns(z0, self.signals.z, "z0").astype(np.float64)
        return np.where(np.isfinite(values), values, np.nan)

    def steady_past(self, first: FloatArray) -> FloatArray:
        """Return what each signal is taken to have been before the first row of a history."""
        return np.where(np.isfinite(first), first, self.level)

    def run(self, u: Any, y: Any = None, z0: ArrayLike | None = None) -> Run:
        """Run as `simulate` does, and return the stray rows too, with no warning."""
        return self._run(side_by_side(self.signals, [u, y]), self.first_values(z0))

    def simulate(self, u: Any, y: Any = None, z0: ArrayLike | None = None) -> FloatArray:
        """Return an estimate for every row, each made from the sensor's own earlier ones.

        A sample that is missing or outside the domain is held or clamped, and a
        `StraySampleWarning` names its row.

        Args:
            u: The inputs of one recording, with a row for each sample. None if there are none.
            y: The measured outputs, likewise.
            z0: The first values of z, of any length. Without them the run starts from the mean
                of the training data.
        """
        run = self.run(u, y, z0)
        run.warn()
        return run.estimate

    def validate(
        self, u: Any, y: Any, z: Any, z0: ArrayLike | None = None, *, skip: int | None = None
    ) -> Validation:
        """Compare a free run with the true z.

        Args:
            u: The inputs, as in `simulate`.
            y: The measured outputs.
            z: The true values, which may have gaps.
            z0: The first values of the run.
            skip: The number of first rows that are not scored. By default, those of `z0`.
        """
        values, given = side_by_side(self.signals, [u, y, z]), self.first_values(z0)
        measured, actual = np.hsplit(values, [self.signals.measured])
        scored = np.arange(len(values)) >= whole_number(
            len(given) if skip is None else skip, "skip"
        )
        if np.isnan(actual[scored]).all(axis=0).any():
            raise InputError("z has no values to compare with after the rows that are skipped")
        run = self._run(measured, given)
        actual = actual.reshape(run.estimate.shape)
        return Validation(run.estimate, run.missing, run.outside, actual, scored, self.signals.z)

    def start(self, z0: ArrayLike | None = None) -> "Live":
        """Return a running sensor, whose `step` takes a sample at a time. See `simulate` for z0."""
        return Live(self, self.first_values(z0))

    def retraced(self, measured: FloatArray, given: FloatArray, run: FloatArray) -> FloatArray:
        """Return the estimate that each step would make after the earlier ones of another run.

        No error carries over from step to step, so feedback cannot magnify that run's rounding.
        `measured` is rows x the signals of u and y. `given`, the first values, and `run` are
        rows x estimates.
        """
        history, width = self._history(measured, given), measured.shape[1]
        first = history[self.depth :, width:].copy()
        history[self.depth :, width:] = run
        self.fill(history, self.depth)  # holds u and y across their gaps
        values = self.function(self.points(history)[self.depth :]).reshape(run.shape)
        if self.incremental:
            values += history[self.depth - 1 : -1, width:]
        return np.where(np.isnan(first), np.clip(values, *self.limits), first)

    def _history(self, measured: FloatArray, given: FloatArray) -> FloatArray:
        """Return `depth` rows of a steady past and then the samples, with NaN for z to compute."""
        (rows, width), depth = measured.shape, self.depth
        history = np.full((depth + rows, len(self.level)), np.nan)
        history[depth:, :width] = measured
        history[depth : depth + len(given), width:] = given[:rows]
        if rows:
            history[:depth] = self.steady_past(history[depth])
        return history

    def _run(self, measured: FloatArray, given: FloatArray) -> Run:
        (rows, width), history = measured.shape, self._history(measured, given)
        self.fill(history, self.depth)
        estimate = history[self.depth :, width:].reshape(rows, *self.function.weights.shape[1:])
        outside = (measured < self.inside[0]) | (measured > self.inside[1])
        return Run(estimate.copy(), _rows_with(np.isnan(measured)), _rows_with(outside))


class Live:
    """A sensor in use. Its steps give what `simulate` gives for the same samples."""

    steps: int
    """The number of samples taken so far."""
    missing: bool
    """Whether the last sample had a value that is not finite."""
    outside: bool
    """Whether the last sample had a value outside the domain."""

    def __init__(self, sensor: Recurrence, given: FloatArray) -> None:
        self.steps, self.missing, self.outside = 0, False, False
        self._sensor, self._given, self._row = sensor, given, sensor.depth
        self._history = np.empty((sensor.depth + LIVE_ROWS, len(sensor.level)))
        self._inside, self._run = sensor.inside.T.tolist(), kernels.run_free()

    def step(self, u: Any, y: Any = None) -> Any:
        """Take one sample of u and of y, and return the estimate."""
        sensor, history, signals = self._sensor, self._history, self._sensor.signals
        sample = _sample(u, signals.u, "u") + _sample(y, signals.y, "y")
        if self._row == len(history):
            history[: sensor.depth], self._row = history[-sensor.depth :], sensor.depth
        row, width = history[self._row], len(sample)
        row[:] = sample + [np.nan] * len(signals.z)
        if self.steps < len(self._given):
            row[width:] = self._given[self.steps]
        if not self.steps:
            history[: self._row] = sensor.steady_past(row)
        self._run(*sensor.kernel_arguments, history, self._row, self._row + 1)
        self.steps, self._row = self.steps + 1, self._row + 1
        self.missing = self.outside = False
        for value, (least, most) in zip(sample, self._inside, strict=True):
            if not -np.inf < value < np.inf:
                self.missing = True
            elif not least <= value <= most:
                self.outside = True
        return row[width:].copy() if sensor.function.weights.ndim == 2 else float(row[width])


def _rows_with(marks: Any) -> IntArray:
    return np.flatnonzero(marks.any(axis=1)) if marks.any() else np.empty(0, np.int64)


def _sample(value: Any, names: tuple[str, ...], argument: str) -> list[float]:
    """Read one sample of u or y. A plain float skips the checks, which cost more than a step."""
    if isinstance(value, float) and len(names) == 1:
        return [value]
    if not names:
        if is_absent(value):
            return []
        raise InputError(f"The sensor has no signals in {argument}, so {argument} must be None")
    values = signal_columns(value, names, argument)
    if len(values) != 1:
        raise InputError(f"{argument} must hold one sample, not {len(values)}")
    return list(values[0].tolist())
