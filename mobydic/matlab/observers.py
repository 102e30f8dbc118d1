"""The toolbox's Kalman observers."""

from typing import Any, ClassVar

import numpy as np

from mobydic.arguments import FloatArray, whole_number
from mobydic.control.mpc import Observer
from mobydic.errors import InputError
from mobydic.matlab.accessors import HasSignals
from mobydic.matlab.embedded_codegen import GeneratesEmbeddedCode
from mobydic.matlab.options import is_empty, shaped_like
from mobydic.matlab.systems import ltiSys


class _KalmanObserver(HasSignals, GeneratesEmbeddedCode):
    """What the predictor and the filter share. Their estimate is z = [x; d]."""

    observer: Observer
    """The core object."""
    _kind: ClassVar[str]
    _code_name = "observer"

    def __init__(self, sys: Any, Ts: Any, *design: Any) -> None:
        if len(design) not in (1, 2):
            name = type(self).__name__
            raise InputError(f"Call {name}(sys, Ts, Q, R), or {name}(sys, Ts, K) with a gain")
        dt = None if is_empty(Ts) else Ts
        plant = ltiSys.of(sys, dt)
        given = {"gain": design[0]} if len(design) == 1 else {"Q": design[0], "R": design[1]}
        self.observer = Observer(plant.system, dt=dt, kind=self._kind, **given)
        self._names = plant._names

    def predict(self, z: Any, u: Any = None, p: Any = None, y: Any = None) -> FloatArray:
        """Return z for the next instant, from the last prediction and this instant's signals."""
        return shaped_like(z, self.observer.predict(z, **self._signals(u, p, y)))

    def computeOutput(
        self, z: Any, u: Any = None, p: Any = None, y: Any = None
    ) -> tuple[FloatArray, FloatArray]:
        """Return the estimate at this instant, and the output at that. A predictor needs no y."""
        signals = self._signals(u, p, y)
        estimate, output = self.observer.estimate(z, **signals), self.observer.output(z, **signals)
        return shaped_like(z, estimate), shaped_like(z, output)

    def getGain(self, nargout: int = 1) -> Any:
        """Return K, or with `nargout=2` its rows for x and those for d."""
        gain = self.observer.gain.copy()
        if whole_number(nargout, "nargout", least=1, most=2) == 1:
            return gain
        return tuple(np.vsplit(gain, [self._sizes["x"]]))

    def getCovarianceMatrix(self) -> FloatArray:
        """Return S, the covariance of the predicted z's error. It is empty for a given gain."""
        covariance = self.observer.covariance
        return np.empty((0, 0)) if covariance is None else covariance.copy()

    def getMatrices(self) -> tuple[FloatArray, ...]:
        """Return (A, B, C, D, Gx, Gy), for the state z, input [u; p; y] and output [yo; zo]."""
        observer = self.observer
        ends = [observer.size, -1]  # each map takes [z; u; p; y; 1]
        A, B, Gx = np.hsplit(observer.prediction_map.copy(), ends)
        C, D, Gy = np.hsplit(np.vstack([observer.output_map, observer.estimate_map]), ends)
        return A, B, C, D, Gx, Gy

    def getSamplingTime(self) -> float:
        """Return Ts."""
        return self.observer.dt

    def __repr__(self) -> str:
        sizes = ", ".join(f"n{name} = {size}" for name, size in self._sizes.items())
        return f"{type(self).__name__} with {sizes}, Ts = {self.observer.dt:g}"

    @property
    def _core_parts(self) -> tuple[None, Observer]:
        return None, self.observer

    def _signals(self, u: Any, p: Any, y: Any) -> dict[str, Any]:
        """Name the signals. With no parameters, p may be `[]` or left out."""
        if y is None and not self._sizes["p"]:
            p, y = None, p
        return {k: None if is_empty(v) else v for k, v in zip("upy", (u, p, y), strict=True)}


class kalmanPredictor(_KalmanObserver):
    """`kalmanPredictor(sys, Ts, Q, R)` or `(sys, Ts, K)`: its estimate does not wait for y.

    Args:
        sys: An `ltiSys`, or a state-space model.
        Ts: The sampling time.
        *design: The covariances of the noise on [x; d] and on y, or else the gain.

    Example:
        >>> sys = ltiSys(1, 1, 1, "dt", 1).setMatrices("A", 0.5).setMatrices("C", 1)
        >>> kalmanPredictor(sys, 1, 0.25).predict([2], 0, [], 6)  # 0.5 * 2 + 0.25 * (6 - 2)
        array([2.])
    """

    _kind = "predictor"


class kalmanFilter(_KalmanObserver):
    """`kalmanFilter(sys, Ts, Q, R)` or `(sys, Ts, K)`: its estimate uses the newest y.

    Args:
        sys: An `ltiSys`, or a state-space model.
        Ts: The sampling time.
        *design: The covariances of the noise on [x; d] and on y, or else the gain.

    Example:
        >>> sys = ltiSys(1, 1, 1, "dt", 1).setMatrices("A", 0.5).setMatrices("C", 1)
        >>> kalmanFilter(sys, 1, 0.25).update([2], 0, [], 6)  # 2 + 0.25 * (6 - 2)
        array([3.])
    """

    _kind = "filter"

    def update(self, z: Any, u: Any = None, p: Any = None, y: Any = None) -> FloatArray:
        """Return z + K e: the prediction z, corrected by y."""
        return shaped_like(z, self.observer.estimate(z, **self._signals(u, p, y)))
