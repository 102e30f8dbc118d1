"""The toolbox's virtual sensor, in the call forms of both releases."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from mobydic.arguments import FloatArray, IntArray, finite_array, flag, number, whole_number
from mobydic.control.sensors import VirtualSensor
from mobydic.control.sensors.recordings import side_by_side, signal_columns
from mobydic.control.sensors.signals import KINDS, Signals, window_lengths
from mobydic.errors import InputError
from mobydic.matlab import sensor_codegen
from mobydic.matlab.functions import pwas, pwasFunction
from mobydic.matlab.options import (
    MAX_SIGNALS,
    Value,
    given_once,
    is_empty,
    is_struct,
    read_options,
    strings,
)
from mobydic.matlab.regressions import Info
from mobydic.matlab.sensor_fitting import IdentifyArguments, Windows, identified, named
from mobydic.simplicial import Basis, ModelParts, PWASFunction


class virtualSensor(Value):
    """Estimates z from windows of the inputs u, the measured outputs y and its own past estimates.

    Sensors are values: `identify` and the setters return new ones.

    Args:
        nu: The number of inputs.
        ny: The number of measured outputs.
        nz: The number of estimated signals, which must be 1.
        mu: How many samples of the inputs are read: one length, or one for each input.
        my: The same for the measured outputs.
        mz: The number of past estimates that are read.
        opts: `reducedComplexity` (0) asks for a sum with a function for each lag. With `current`
            (1) off, the samples at t estimate z[t + 1].

    Example:
        A simulated plant, z[t] = 0.5 z[t-1] + u[t]:

        >>> import numpy as np
        >>> from scipy.signal import lfilter
        >>> from mobydic.matlab import virtualSensor
        >>> u = np.random.default_rng(0).uniform(-1, 1, 300)
        >>> z = lfilter([1], [1, -0.5], u)
        >>> vs = virtualSensor(1, 0, 1, 1, 0, 1).identify(u, [], z, {"np": 2, "Ts": 0.1})
        >>> vs.eval([0.5, 0.5, 0.5]).round(3).tolist()
        [0.5, 0.75, 0.875]
    """

    def __init__(
        self, nu: Any, ny: Any, nz: Any, mu: Any, my: Any, mz: Any, opts: Any = None
    ) -> None:
        options = read_options(opts, {"reducedComplexity": 0, "current": 1}, "opts")
        flags = [flag(value, key) for key, value in options.items()]
        counts = [
            whole_number(n, f"n{kind}", most=MAX_SIGNALS)
            for kind, n in zip(KINDS, (nu, ny, nz), strict=True)
        ]
        if counts[2] != 1:
            raise InputError(
                f"nz must be 1, not {counts[2]}. mobydic.identify estimates several signals"
            )
        names, lengths = [], []
        for kind, count, window in zip(KINDS, counts, (mu, my, mz), strict=True):
            names.append(tuple(f"{kind}{k + 1}" for k in range(count)))
            given = 0 if is_empty(window) else finite_array(window, f"m{kind}")
            lengths += window_lengths(given, count, f"m{kind}")
        if not any(lengths[:-1]):
            raise InputError(
                "The sensor reads nothing: give some signal of u or y a window above 0"
            )
        self._windows = Windows(Signals(*names), tuple(lengths), *flags)
        self._sensor: VirtualSensor | None = None
        self._domain = np.empty((2, 0))
        self._info: Info = {}
        self._Ts: float | None = None
        self._version = 2

    @property
    def sensor(self) -> VirtualSensor:
        """The core object. With `current` = 0, its row t estimates z[t + 1]."""
        if self._sensor is None:
            raise InputError("The sensor is not identified yet: sensor = sensor.identify(...)")
        return self._sensor

    def model_parts(self) -> ModelParts:
        """Return what `save`, the plots and the exports read."""
        return self.sensor.model_parts()

    def identify(self, u: Any, y: Any, z: Any, *arguments: Any, **keywords: Any) -> Self:
        """Return the sensor fitted to data. Samples are rows, and lists are separate recordings.

            sensor = sensor.identify(u, y, z, opts)                              # version 2
            sensor = sensor.identify(u, y, z, P, [ut, yt, zt], [D], [options])   # version 1

        `opts` needs `np` and `Ts`, and takes `lambda` (1e-6), `order`, `gamma` and `domain`.
        `options` are those of `ridgeRegression`, so lambda is chosen if it is absent.
        """
        request = IdentifyArguments.of(arguments, keywords)
        sensor, domain, info = identified(self._windows, (u, y, z), request)
        return self._with(
            _sensor=sensor, _domain=domain, _info=info, _Ts=request.Ts, _version=request.version
        )

    def eval(self, *arguments: Any, z0: Any = None) -> FloatArray:
        """`eval([u,] y, [z0])`: a free run, which gives z0 until the windows of u and y are full.

        The result is a column if the samples are, and otherwise a vector.
        """
        u, y, rest = self._signals(list(arguments), "eval takes [u,] y, [z0]", 0)
        if len(rest) > (z0 is None):
            raise InputError("eval takes [u,] y, [z0]")
        sensor, first = self._started(rest[0] if rest else z0, "z0")
        run = sensor.run(u, y, first)
        run.warn(first=1)
        return _like(run.estimate, u if is_empty(y) else y)

    def validate(self, *arguments: Any, opts: Any = None) -> tuple[FloatArray, dict[str, float]]:
        """`validate([u,] y, z, [opts])`: a free run, and its `RMSE` and `MAX` error.

        The errors leave out the first third. `opts` has `plot` (1) and `initialCondition` (0).
        """
        given, usage = list(arguments), "validate takes [u,] y, z, [opts]"
        if given and (is_struct(given[-1]) or is_empty(given[-1])):
            opts = given_once([opts, given.pop()], "opts")
        options = read_options(opts, {"plot": 1, "initialCondition": 0}, "opts")
        u, y, rest = self._signals(given, usage, 1)
        if len(rest) != 1:
            raise InputError(usage)
        sensor, first = self._started(options["initialCondition"], "initialCondition")
        z = signal_columns(rest[0], sensor.signals.z, "z")
        skip = max(int(len(z) / 3 + 0.5) - 1, 0)  # MATLAB's round(n / 3), which counts from 1
        if not self.isCurrent():
            values = side_by_side(sensor.signals, [u, y, z])
            u, y = np.hsplit(values[:-1, :-1], [self.getNumberOfInputs()])
            z = z[1:]
        result = sensor.validate(u, y, z, first, skip=skip)
        result.warn(first=1)
        if flag(options["plot"], "plot"):
            from mobydic import plot

            plot.validation(result, period=self._Ts)
        errors = {"RMSE": float(result.rmse), "MAX": float(result.max_error)}
        return _like(result.estimate, rest[0]), errors

    def generateC(self, opts: Any = None) -> dict[str, Any]:
        """Write `estimate(buf_u, buf_y, buf_z, z)` to virtualSensor.h and virtualSensor.c."""
        return sensor_codegen.generate_c(self.sensor, self._windows, opts)

    def generateVHDL(self, opts: Any = None) -> dict[str, Any]:
        """Write the entity `virtualSensor`, with the options and results of a `pwasFunction`'s."""
        return sensor_codegen.generate_vhdl(self.sensor, opts)

    def getFunction(self) -> Any:
        """Return the function or, for a reduced sensor, the list of those that are summed."""
        function, kind = self.sensor.function, pwas if self._version == 1 else pwasFunction
        parts = zip(function.basis.terms, function.basis.slices, strict=True)
        found = [
            kind.of(PWASFunction(Basis.of(term.grid), function.weights[span]))
            for term, span in parts
        ]
        return found if self.isReducedComplexity() else found[0]

    def getDomain(self) -> dict[str, FloatArray]:
        """Return `umin`, `umax`, `ymin`, `ymax`, `zmin` and `zmax`, as vectors."""
        domain, kinds = self._domain, self.sensor.signals.kinds
        return {
            kind + end: domain[row, np.equal(kinds, k)]
            for k, kind in enumerate(KINDS)
            for row, end in enumerate(("min", "max"))
        }

    def getIdentificationInformation(self) -> Info:
        """Return the `info` of the regression, which is empty before `identify`."""
        return dict(self._info)

    def getSamplingTime(self) -> float | None:
        """Return `Ts`, if one was given."""
        return self._Ts

    def getInputTimeWindow(self) -> IntArray:
        """Return each input's window."""
        return np.array(self._windows.lengths[: self.getNumberOfInputs()], np.int64)

    def getOutputTimeWindow(self) -> IntArray:
        """Return each measured output's window."""
        return np.array(self._windows.lengths[self.getNumberOfInputs() : -1], np.int64)

    def getAutoregressiveTimeWindow(self) -> int:
        """Return the number of past estimates."""
        return self._windows.lengths[-1]

    def getNumberOfInputs(self) -> int:
        """Return nu."""
        return len(self._windows.signals.u)

    def getNumberOfMeasurableOutputs(self) -> int:
        """Return ny."""
        return len(self._windows.signals.y)

    def getNumberOfUnmeasurableOutputs(self) -> int:
        """Return nz."""
        return len(self._windows.signals.z)

    def getNumberOfDimensions(self) -> int:
        """Return the number of regressors."""
        return len(self._windows.taps)

    def getNumberOfPartitions(self) -> IntArray:
        """Return the number of intervals along each regressor."""
        counts = np.zeros(self.getNumberOfDimensions(), np.int64)
        for grid, columns in self.sensor.function.basis.terms:
            counts[list(columns)] = grid.intervals
        return counts

    def isIdentified(self) -> bool:
        """Tell whether the sensor has weights."""
        return self._sensor is not None

    def isCurrent(self) -> bool:
        """Tell whether the samples at t give z[t], and not z[t + 1]."""
        return self._windows.current

    def isReducedComplexity(self) -> bool:
        """Tell whether the sensor is a sum with a function for each lag."""
        return self._windows.reduced

    def getInputNames(self) -> list[str]:
        """Return the names of u."""
        return list(self._windows.signals.u)

    def getMeasurableOutputNames(self) -> list[str]:
        """Return the names of y."""
        return list(self._windows.signals.y)

    def getUnmeasurableOutputNames(self) -> list[str]:
        """Return the names of z."""
        return list(self._windows.signals.z)

    def setInputNames(self, names: Any) -> Self:
        """Return a copy with these names for u."""
        return self._renamed("u", names)

    def setMeasurableOutputNames(self, names: Any) -> Self:
        """Return a copy with these names for y."""
        return self._renamed("y", names)

    def setUnmeasurableOutputNames(self, names: Any) -> Self:
        """Return a copy with these names for z."""
        return self._renamed("z", names)

    def __repr__(self) -> str:
        windows = self._windows
        pairs = zip(windows.signals.names, windows.lengths, strict=True)
        return (
            f"{'Reduced' if windows.reduced else 'Full'} {type(self).__name__} with the windows "
            f"{', '.join(f'{name}: {length}' for name, length in pairs)}; "
            + (f"{self._sensor.size} weights" if self._sensor else "not identified")
        )

    def _signals(self, given: list[Any], usage: str, required: int) -> tuple[Any, Any, list[Any]]:
        """Take u and y off the arguments. One that has no signals may be left out, or be `[]`."""
        signals, found = self._windows.signals, []
        for kind in (signals.u, signals.y):
            found.append(given.pop(0) if given and (kind or is_empty(given[0])) else None)
        if len(given) < required or any(
            kind and x is None for kind, x in zip((signals.u, signals.y), found, strict=True)
        ):
            raise InputError(usage)
        return found[0], found[1], given

    def _started(self, z0: Any, name: str) -> tuple[VirtualSensor, FloatArray]:
        """Return the sensor with a past of z0, and its values until the windows are full."""
        start, sensor = 0.0 if is_empty(z0) else number(z0, name), self.sensor
        first = np.full(max(self._windows.lengths[:-1]) - 1, start)
        if start and not len(first):
            sensor = replace(sensor, level=np.append(sensor.level[:-1], start))
        return sensor, first

    def _renamed(self, kind: str, names: Any) -> Self:
        signals = self._windows.signals
        signals = replace(signals, **{kind: strings(names, len(getattr(signals, kind)))})
        return self._with(
            _windows=replace(self._windows, signals=signals),
            _sensor=self._sensor and named(self._sensor, signals),
        )


class virtualsensor(virtualSensor):
    """`virtualSensor` as version 1 spells it, with the same arguments.

    Example:
        >>> from mobydic.matlab import virtualsensor
        >>> virtualsensor(1, 0, 1, 2, 0, 1)
        Full virtualsensor with the windows u1: 2, z1: 1; not identified
    """


def _like(values: FloatArray, samples: Any) -> FloatArray:
    """Return a column if the samples are a matrix, so that `z - zh` does not broadcast."""
    return values[:, None] if np.ndim(samples) == 2 else values
