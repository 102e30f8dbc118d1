"""The `identify` of a `virtualSensor`: its arguments, its regressors, and the toolbox's fit.

That fit is one step ahead, by `hierarchicalRidgeRegression`, with no search and no refinement.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mobydic.arguments import FloatArray, entries, finite_array, is_sequence, number, positive
from mobydic.control.sensors import VirtualSensor
from mobydic.control.sensors.recordings import read_recordings
from mobydic.control.sensors.signals import (
    KINDS,
    OUTWARD,
    Signals,
    Tap,
    delayed,
    depth_of,
    require_within,
)
from mobydic.errors import InputError
from mobydic.matlab import call_forms
from mobydic.matlab.options import fields, given_once, is_empty, is_struct, read_options
from mobydic.matlab.regressions import Info, hierarchicalRidgeRegression
from mobydic.simplicial import Basis, PWASFunction
from mobydic.simplicial.partition import checked_axes, checked_domain, flat_axes

OPTIONS = call_forms.DEFAULTS | {"np": None, "Ts": None, "domain": None, "lambda": 1e-6}
BOUNDS = [kind + end for kind in KINDS for end in ("min", "max")]
KEYWORDS = ("P", "ut", "yt", "zt", "D")


@dataclass(frozen=True)
class IdentifyArguments:
    """What follows u, y and z in either release's `identify`."""

    P: Any
    """The partition: counts of intervals, or knots."""
    test: tuple[Any, Any, Any] | None
    """A test recording's u, y and z."""
    D: Any
    """The domain: a matrix, or a struct with the fields `BOUNDS`."""
    Ts: float | None
    """The sampling time."""
    options: dict[str, Any]
    """Those of the regression."""
    version: int
    """The release whose call form was used, 1 or 2."""

    @classmethod
    def of(cls, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Self:
        """Sort out `opts`, or `P, [ut, yt, zt], [D], [options]`."""
        given = read_options(keywords, dict.fromkeys((*KEYWORDS, "options", "opts")), "identify")
        rest, structs = list(arguments), [given["options"], given["opts"]]
        # A last struct holds the options, unless its fields show it to be a domain.
        if rest and is_struct(rest[-1]) and not set(BOUNDS) & set(fields(rest[-1], "options")):
            structs.append(rest.pop())
        elif len(rest) in (3, 6) and is_empty(rest[-1]):
            rest.pop()  # [] in the options' place
        if len(rest) not in (0, 1, 2, 4, 5):
            raise InputError("After u, y and z come P, [ut, yt, zt], [D], [options]; or opts alone")
        for key, value in zip(("P", "D") if len(rest) == 2 else KEYWORDS, rest, strict=False):
            given[key] = given_once([given[key], value], key)
        options = given_once(structs, "opts")
        version = 2 if is_empty(given["P"]) else 1
        known = read_options(options, OPTIONS | ({"lambda": None} if version == 1 else {}), "opts")
        P, D, Ts = known.pop("np"), known.pop("domain"), known.pop("Ts")
        if version == 2 and (P is None or Ts is None):
            raise InputError(f"opts needs the field {'np' if P is None else 'Ts'!r}")
        if (version == 1 and P is not None) or (D is not None and not is_empty(given["D"])):
            raise InputError("The partition or the domain is given twice")
        test = given["ut"], given["yt"], given["zt"]
        return cls(
            given["P"] if P is None else P,
            None if all(map(is_empty, test)) else test,
            given["D"] if D is None else D,
            None if Ts is None else positive(Ts, "Ts"),
            known,
            version,
        )


@dataclass(frozen=True)
class Windows:
    """Which samples a `virtualSensor` reads, and how it groups them into functions."""

    signals: Signals
    lengths: tuple[int, ...]
    """Each signal's window."""
    reduced: bool
    """Whether the sensor is a sum with a function for each instant, and not one function."""
    current: bool
    """Whether the samples at t give z[t]. If not, the sensor's row t estimates z[t + 1]."""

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
        if not self.reduced:
            return [list(range(len(self.taps)))]
        ahead, measured = not self.current, self.signals.measured
        ages = [lag - 1 if ahead and signal >= measured else lag for signal, lag in self.taps]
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
    windows: Windows, data: tuple[Any, Any, Any], request: IdentifyArguments
) -> tuple[VirtualSensor, FloatArray, Info]:
    """Fit the sensor to u, y and z. Return it, the signals' ranges (2 x signals), and `info`."""
    X, z = windows.rows(*data)
    Xt, zt = windows.rows(*request.test) if request.test else (None, None)
    domain = _domain(windows, X if Xt is None else np.vstack([X, Xt]), request)
    axes, groups = _axes(windows, request.P), windows.groups
    for k, axis in enumerate(axes):
        if is_sequence(axis) and is_empty(request.D):
            domain[:, k] = axis[0], axis[-1]
    if flat := flat_axes(domain):
        name = windows.signals.names[windows.taps[flat[0]].signal]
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
    level[windows.signals.measured :] = 0.0  # the toolbox starts its runs from z = 0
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


def _signal_ranges(windows: Windows, values: FloatArray, request: IdentifyArguments) -> FloatArray:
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


def _stretched(box: FloatArray, request: IdentifyArguments) -> FloatArray:
    """Widen a box about its centre by the toolbox's factor gamma."""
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


def _domain(windows: Windows, X: FloatArray, request: IdentifyArguments) -> FloatArray:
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
