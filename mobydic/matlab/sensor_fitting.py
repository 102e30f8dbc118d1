"""A `virtualSensor`'s windows as regressors, fitted by a hierarchical regression."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mobydic.arguments import FloatArray, entries, finite_array, is_sequence, number
from mobydic.control.sensors import VirtualSensor
from mobydic.control.sensors.recordings import read_recordings
from mobydic.control.sensors.signals import (
    OUTWARD,
    Signals,
    Tap,
    delayed,
    depth_of,
    require_within,
)
from mobydic.errors import InputError
from mobydic.matlab.options import is_empty, is_struct, read_options
from mobydic.matlab.regressions import Info, hierarchicalRidgeRegression
from mobydic.matlab.sensor_call_forms import BOUNDS, Request
from mobydic.simplicial import Basis, PWASFunction
from mobydic.simplicial.partition import checked_axes, checked_domain, flat_axes


@dataclass(frozen=True)
class Windows:
    """A sensor's shape. With `current` off, its z in row t is the data's z[t + 1]."""

    signals: Signals
    lengths: tuple[int, ...]
    reduced: bool
    current: bool

    @cached_property
    def taps(self) -> tuple[Tap, ...]:
        """The regressors, in the toolbox's order."""
        return tuple(
            Tap(signal, k + (signal >= self.signals.measured))
            for signal, length in enumerate(self.lengths)
            for k in range(length)
        )

    @cached_property
    def groups(self) -> list[list[int]]:
        """The regressors of each summed function: all of them, or those of one instant."""
        ahead, measured = not self.current, self.signals.measured
        ages = [(lag - (ahead and signal >= measured)) * self.reduced for signal, lag in self.taps]
        return [[k for k, own in enumerate(ages) if own == age] for age in sorted(set(ages))]

    def rows(self, u: Any, y: Any, z: Any) -> tuple[FloatArray, FloatArray]:
        """Return the regressors and the targets of every complete row of the recordings."""
        tables, measured = [], self.signals.measured
        for values in read_recordings(u, y, z, self.signals)[1]:
            if not self.current:
                values = np.hstack([values[:-1, :measured], values[1:, measured:]])
            tables.append(np.hstack([delayed(values, self.taps), values[:, measured:]]))
        table = np.vstack(tables)
        table = table[~np.isnan(table).any(axis=1)]
        if not len(table):
            needed = depth_of(self.taps) + 1 + (not self.current)
            raise InputError(f"The windows need {needed} samples in a row, but the data have none")
        return table[:, : len(self.taps)], table[:, len(self.taps) :]


def identified(
    windows: Windows, data: tuple[Any, Any, Any], request: Request
) -> tuple[VirtualSensor, FloatArray, Info]:
    """Fit the sensor's functions to the true past. The array holds each signal's range."""
    X, z = windows.rows(*data)
    Xt, zt = windows.rows(*request.test) if request.test else (None, None)
    domain = _domain(windows, X if Xt is None else np.vstack([X, Xt]), request)
    axes, groups = _axes(windows, request.P), windows.groups
    for k, axis in enumerate(axes):
        if is_sequence(axis) and is_empty(request.D):
            domain[:, k] = axis[0], axis[-1]
    for k in flat_axes(domain):
        name = windows.signals.names[windows.taps[k].signal]
        raise InputError(
            f"{name} is constant, so it has no range. Give it a window of 0, or a domain"
        )
    functions, info = hierarchicalRidgeRegression(
        [X[:, group] for group in groups],
        z[:, 0],
        P=[[axes[k] for k in group] for group in groups],
        Xt=None if Xt is None else [Xt[:, group] for group in groups],
        Yt=zt,
        D=[domain[:, group] for group in groups],
        options=request.options,
    )
    grids = [each.function.basis.terms[0].grid for each in functions]
    weights = np.concatenate([each.function.weights for each in functions])
    function = PWASFunction(Basis(zip(grids, groups, strict=True)), weights)
    level = np.zeros(len(windows.lengths))
    level[[tap.signal for tap in windows.taps]] = X.mean(axis=0)
    level[windows.signals.measured :] = 0.0
    sensor = VirtualSensor(
        function, windows.signals, windows.taps, level, np.array([[-np.inf], [np.inf]])
    )
    values = np.vstack(read_recordings(*data, windows.signals)[1])
    unread = _signal_ranges(windows, values, request)
    ranges = np.where(np.isfinite(sensor.domain), sensor.domain, unread)
    return named(sensor, windows.signals), ranges, info


def named(sensor: VirtualSensor, signals: Signals) -> VirtualSensor:
    """Return the sensor with other names for its signals."""
    labels = tuple(map(signals.label, sensor.taps))
    function = replace(sensor.function, input_names=labels, output_names=signals.z)
    return replace(sensor, function=function, signals=signals)


def _signal_ranges(windows: Windows, values: FloatArray, request: Request) -> FloatArray:
    """Return the ranges as given or else stretched, for the signals that no function reads."""
    box = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    if is_struct(request.D):
        ends = _bounds(windows.signals, request.D)
        return np.where(np.isnan(ends), _stretched(box, request), ends)
    if not is_empty(request.D):
        ends = checked_domain(request.D, None, "D")
        if ends.shape[1] != len(windows.taps):
            return ends
    return _stretched(box, request)


def _stretched(box: FloatArray, request: Request) -> FloatArray:
    gamma = number(request.options["gamma"], "gamma", least=1)
    return np.asarray(box + OUTWARD * np.ptp(box, axis=0) * ((gamma - 1) / 2))


def _axes(windows: Windows, P: Any) -> list[Any]:
    """Return each regressor's count or knots, given one for all, for each, or for each function."""
    columns = [k for group in windows.groups for k in group]
    given = entries(P) if is_sequence(P) else [P]
    if len(given) == len(windows.groups) != len(columns) and windows.reduced:
        axes = [
            axis
            for own, group in zip(given, windows.groups, strict=True)
            for axis in checked_axes(own, len(group), "P")
        ]
        return [axes[columns.index(k)] for k in range(len(columns))]
    return checked_axes(P, len(columns), "np")


def _domain(windows: Windows, X: FloatArray, request: Request) -> FloatArray:
    """Return each regressor's range: its signal's, if that is given, or else its own stretched."""
    box, D = np.array([X.min(axis=0), X.max(axis=0)]), request.D
    domain = _stretched(box, request)
    own, count = [tap.signal for tap in windows.taps], len(windows.lengths)
    if is_struct(D):
        ends = _bounds(windows.signals, D)[:, own]
        domain = np.where(np.isnan(ends), domain, ends)
    elif not is_empty(D):
        ends = checked_domain(D, None, "D")
        if ends.shape[1] not in (len(own), count):
            raise InputError(
                f"D needs a column for each of {len(own)} regressors or {count} signals"
            )
        domain = ends.copy() if ends.shape[1] == len(own) else ends[:, own]
    require_within(box, domain, [windows.signals.names[signal] for signal in own])
    return np.asarray(domain)


def _bounds(signals: Signals, domain: Any) -> FloatArray:
    """Return a column a signal, with NaN for a bound that is not given."""
    given = read_options(domain, dict.fromkeys(BOUNDS), "domain")
    ends = np.full((2, len(signals.names)), np.nan)
    for place, key in enumerate(BOUNDS):
        if given[key] is not None:
            values, own = finite_array(given[key], key).ravel(), np.equal(signals.kinds, place // 2)
            if len(values) not in (1, own.sum()):
                raise InputError(
                    f"{key} must be one number, or one for each of {own.sum()} signals"
                )
            ends[place % 2, own] = values
    return ends
