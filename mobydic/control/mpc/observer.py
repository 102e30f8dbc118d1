"""Steady-state Kalman observers of a plant's state and of its unmeasured disturbances."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from mobydic.arguments import FloatArray, finite_array, one_of
from mobydic.control.mpc.matrices import cost_matrix, matrix, vector
from mobydic.control.mpc.system import STABLE, LinearSystem
from mobydic.errors import InputError

KINDS = ("filter", "predictor")
NEW_DIRECTION = 1e-11  # a smaller singular value of unit vectors is rounding


class Observer:
    """A steady-state Kalman observer of z = [x; d], where the disturbance d is taken as constant.

    With v = [u; p], the model of z and the innovation e are

        z+ = Aa z + Ba v + ga,   Aa = [A Fx; 0 I],   Ba = [B Ex; 0 0],   ga = [Gx; 0]
        e = y - Ca z - Da v - Gy,   Ca = [C Fy],   Da = [D Ey]

    S solves the filtering Riccati equation for (Aa, Ca, Q, R), and M = S Ca' (Ca S Ca' + R)^-1.
    A filter has the gain K = M, and its estimate z + K e uses the newest y. A predictor has
    K = Aa M, and its estimate z is ready before y is measured. Both predict that z+ is
    Aa (z + M e) + Ba v + ga.

    Args:
        system: A `LinearSystem`, or a state-space model of python-control or SciPy.
        Q: The covariance of the noise that is added to z at each step: a matrix, its diagonal or
            one number.
        R: The covariance of the noise on y, likewise.
        dt: The sampling time, which a continuous system needs.
        kind: "filter" or "predictor".
        gain: K, of len(z) x len(y), in place of Q and R.

    Example:
        A tank's level is measured, and its leak of 0.25 a step is not.

        >>> from mobydic.control.mpc import LinearSystem, Observer
        >>> observer = Observer(LinearSystem(A=1, B=1, Fx=-1, dt=1), Q=1, R=1)
        >>> z = [0, 0]
        >>> for step in range(40):
        ...     z = observer.predict(z, u=0, y=20 - 0.25 * step)
        >>> z.round(6)
        array([10.  ,  0.25])
    """

    system: LinearSystem
    """The plant, in discrete time."""
    kind: str
    """Either "filter" or "predictor"."""
    gain: FloatArray
    """K."""
    covariance: FloatArray | None
    """S, that of the error of the predicted z. None if the gain was given."""

    def __init__(
        self,
        system: Any,
        Q: ArrayLike | None = None,
        R: ArrayLike | None = None,
        *,
        dt: float | None = None,
        kind: str = "filter",
        gain: ArrayLike | None = None,
    ) -> None:
        self.system = LinearSystem.of(system, dt).discretize(dt)
        self.kind = one_of(kind, KINDS, "kind")
        A, C = augmented_pair(self.system)
        if not len(C):
            raise InputError("An observer needs a system with at least one output")
        if (Q is None, R is None) != (gain is not None,) * 2:
            raise InputError("An observer needs the covariances Q and R, or else a gain")
        if gain is not None:
            self.gain, self.covariance = matrix(gain, len(A), len(C), "The gain K"), None
            return
        Q, R = cost_matrix(Q, len(A), "Q, on [x; d],"), cost_matrix(R, len(C), "R")
        try:
            S = linalg.solve_discrete_are(A.T, C.T, Q, R)
            M = np.linalg.solve(C @ S @ C.T + R, C @ S).T
        except (linalg.LinAlgError, ValueError) as error:
            raise _no_stable_observer(self.system) from error
        self.gain = finite_array(M if self.kind == "filter" else A @ M, "The gain")
        self.covariance = finite_array(S, "The covariance")
        if not self.is_stable:
            raise _no_stable_observer(self.system)

    @property
    def dt(self) -> float:
        """The sampling time."""
        return float(self.system.dt or 0.0)

    @property
    def size(self) -> int:
        """The length of z."""
        return len(self.gain)

    @property
    def poles(self) -> np.ndarray:
        """The discrete poles of the estimate's error."""
        return np.linalg.eigvals(self.prediction_map[:, : self.size])

    @property
    def is_stable(self) -> bool:
        """Whether the estimate's error dies away."""
        return bool(np.abs(self.poles).max() < STABLE)

    @cached_property
    def estimate_map(self) -> FloatArray:
        """The matrix that takes [z; u; p; y; 1] to the estimate."""
        z = np.eye(self.size, self.innovation_map.shape[1])
        return z + self.gain @ self.innovation_map if self.kind == "filter" else z

    @cached_property
    def output_map(self) -> FloatArray:
        """The matrix that takes [z; u; p; y; 1] to the output at the estimate."""
        return self.system.output_map @ self._plant_arguments(self.estimate_map)

    @cached_property
    def prediction_map(self) -> FloatArray:
        """The matrix that takes [z; u; p; y; 1] to the next z."""
        next_x = self.system.state_map @ self._plant_arguments(self.estimate_map)
        next_z = np.vstack([next_x, self.estimate_map[len(next_x) :]])
        return next_z if self.kind == "filter" else next_z + self.gain @ self.innovation_map

    @cached_property
    def innovation_map(self) -> FloatArray:
        """The matrix that takes [z; u; p; y; 1] to e."""
        z, _, _, y, _ = self._selectors
        return y - self.system.output_map @ self._plant_arguments(z)

    def estimate(self, z: ArrayLike, *, u: Any = None, p: Any = None, y: Any = None) -> FloatArray:
        """Return the estimate of [x; d] at the instant for which z was predicted."""
        return self._apply(self.estimate_map, z, u, p, y)

    def output(self, z: ArrayLike, *, u: Any = None, p: Any = None, y: Any = None) -> FloatArray:
        """Return the plant's output at that estimate."""
        return self._apply(self.output_map, z, u, p, y)

    def predict(self, z: ArrayLike, *, u: Any = None, p: Any = None, y: Any = None) -> FloatArray:
        """Return z for the next instant, from the last prediction and this instant's signals."""
        return self._apply(self.prediction_map, z, u, p, y)

    def remembering_input(self) -> "Observer":
        """Return the observer of [x; previous u; d]. That u is known, so y does not correct it."""
        states, inputs = self.system.B.shape
        gain = np.insert(self.gain, [states] * inputs, 0.0, axis=0)
        return Observer(self.system.remembering_input(), kind=self.kind, gain=gain)

    def __repr__(self) -> str:
        sizes = self.system.sizes
        return (
            f"<Observer: a {self.kind} of {sizes['x']} x and {sizes['d']} d from {sizes['y']} y, "
            f"dt {self.dt:g}, slowest pole {np.abs(self.poles).max():.4g}>"
        )

    @cached_property
    def _selectors(self) -> list[FloatArray]:
        """The matrices that pick each of z, u, p, y and 1 from [z; u; p; y; 1]."""
        ends = np.cumsum([self.size, *(self.system.sizes[name] for name in "upy")])
        return np.vsplit(np.eye(ends[-1] + 1), ends)

    def _plant_arguments(self, z: FloatArray) -> FloatArray:
        """Return the matrix of [x; u; p; d; 1], given that of some [x; d]."""
        _, u, p, _, one = self._selectors
        x, d = np.vsplit(z, [len(self.system.A)])
        return np.vstack([x, u, p, d, one])

    def _apply(self, affine: FloatArray, *signals: Any) -> FloatArray:
        """Apply a map to z, u, p and y. A signal that it does not read may be None."""
        result = affine[:, -1].copy()
        for name, value, selector in zip("zupy", signals, self._selectors, strict=False):
            block = affine @ selector.T
            if value is not None:
                result += block @ vector(value, len(selector), name)
            elif block.any():
                raise InputError(f"{name} is missing: it is of length {len(selector)} here")
        return result


def augmented_pair(system: LinearSystem) -> tuple[FloatArray, FloatArray]:
    """Return Aa and Ca, for [x; d] with a constant d, in continuous or discrete time."""
    states, disturbances = system.Fx.shape
    constant = np.eye(disturbances, states + disturbances, states) * (0 if system.dt is None else 1)
    return np.vstack([np.hstack([system.A, system.Fx]), constant]), np.hstack([system.C, system.Fy])


def is_observable(system: LinearSystem) -> bool:
    """Tell whether the outputs reveal every entry of [x; d].

    That is so if the rows of Ca, Ca Aa, Ca Aa^2 and so on span the whole space. Each block is made
    orthogonal to those before it (the staircase form), since the powers of Aa themselves soon
    differ too much in size for their rank to be told. Subtracting I from a discrete Aa changes no
    span, and keeps a short sampling time from hiding the dynamics.
    """
    A, C = augmented_pair(system)
    if system.dt is not None:
        A = A - np.eye(len(A))
    A, (units, _) = linalg.matrix_balance(A, permute=False, separate=True)
    seen, block = np.empty((0, len(A))), C * units
    while len(seen) < len(A):
        block = block[block.any(axis=1)]
        block = block / np.linalg.norm(block, axis=1, keepdims=True)
        for _ in range(2):  # Gram-Schmidt needs a second pass to reach rounding
            block = block - block @ seen.T @ seen
        _, sizes, directions = np.linalg.svd(block, full_matrices=False)
        new = directions[sizes > NEW_DIRECTION]
        if not len(new):
            return False
        seen, block = np.vstack([seen, new]), new @ A
        block[np.abs(block) <= NEW_DIRECTION * (np.abs(new) @ np.abs(A))] = 0.0
    return True


def _no_stable_observer(system: LinearSystem) -> InputError:
    if is_observable(system):
        return InputError(
            "No stable observer has these covariances. Q must put noise on every disturbance and "
            "every undamped state, and R should be positive definite"
        )
    return InputError(
        "No observer can estimate [x; d], since the outputs do not reveal a part of it that never "
        "dies away. Measure more outputs, or model fewer disturbances: at most one an output"
    )
