"""An affine plant with measured parameters and disturbances, in continuous or discrete time."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.linalg import expm

from mobydic.arguments import FloatArray, finite_array, positive
from mobydic.control.mpc.matrices import matrix
from mobydic.errors import InputError

SHAPES = {
    "A": "xx",
    "B": "xu",
    "C": "yx",
    "D": "yu",
    "Ex": "xp",
    "Ey": "yp",
    "Fx": "xd",
    "Fy": "yd",
    "Gx": "x1",
    "Gy": "y1",
}
"""The signals that each matrix's rows and columns stand for."""
OF_STATE, OF_OUTPUT = ("A", "B", "Ex", "Fx", "Gx"), ("C", "D", "Ey", "Fy", "Gy")
STABLE = 1 - 1e-9  # a pole nearer to the unit circle than this may lie on it


@dataclass(frozen=True, eq=False)
class LinearSystem:
    """x+ = A x + B u + Ex p + Fx d + Gx, and y = C x + D u + Ey p + Fy d + Gy.

    With `dt` None, x+ is dx/dt. Missing matrices are zero, but a missing C is the identity.

    x is the state, u the input and y the output. The parameters p are measured. The disturbances
    d are too, unless an `Observer` estimates them. The arguments are the attributes below.

    Example:
        >>> from mobydic.control.mpc import LinearSystem
        >>> mass = LinearSystem(A=[[0, 1], [0, 0]], B=[0, 1])
        >>> mass.discretize(0.5).B.ravel()
        array([0.125, 0.5  ])
    """

    A: Any
    """From the state to the next state."""
    B: Any
    """From the inputs to the next state."""
    C: Any = None
    """From the state to the outputs."""
    D: Any = None
    """From the inputs to the outputs."""
    _: KW_ONLY
    Ex: Any = None
    """From the parameters to the next state."""
    Ey: Any = None
    """From the parameters to the outputs."""
    Fx: Any = None
    """From the disturbances to the next state."""
    Fy: Any = None
    """From the disturbances to the outputs."""
    Gx: Any = None
    """The constant part of the next state."""
    Gy: Any = None
    """The constant part of the outputs."""
    dt: float | None = None
    """The sampling time, or None in continuous time."""

    def __post_init__(self) -> None:
        given = {name: getattr(self, name) for name in SHAPES}
        states = len(np.atleast_2d(finite_array(self.A, "A")))
        given["C"] = np.eye(states) if self.C is None else self.C
        sizes = {"x": states, "1": 1}
        for name, signals in SHAPES.items():
            rows, columns = tuple(signals)
            if given[name] is not None:
                given[name] = matrix(given[name], sizes.get(rows), sizes.get(columns), name)
                sizes[rows], sizes[columns] = given[name].shape
        if not sizes["x"] or not sizes.get("u"):
            raise InputError("A system needs at least one state in A and one input in B")
        for name, signals in SHAPES.items():
            zero = np.zeros([sizes.get(signal, 0) for signal in signals])
            object.__setattr__(self, name, zero if given[name] is None else given[name])
        if self.dt is not None:
            object.__setattr__(self, "dt", positive(self.dt, "The sampling time"))

    @classmethod
    def of(cls, model: Any, dt: float | None = None) -> Self:
        """Take a python-control or SciPy state-space model, or a tuple (A, B, [C, D]).

        `dt` is the sampling time of a discrete model that does not state its own.
        """
        if isinstance(model, cls):
            return model
        if isinstance(model, tuple) and 2 <= len(model) <= 4:
            return cls(*model)
        if not all(hasattr(model, name) for name in "ABCD"):
            raise InputError(
                "The system must be a LinearSystem, a state-space model of python-control or "
                f"SciPy, or a tuple (A, B, C, D), not {type(model).__name__}"
            )
        # To both libraries, a dt of True is discrete with no stated step. None or 0 is continuous.
        own = getattr(model, "dt", None)
        step = (1.0 if dt is None else dt) if own is True else own or None
        return cls(model.A, model.B, model.C, model.D, dt=step)

    @property
    def sizes(self) -> dict[str, int]:
        """The length of each of x, u, p, d and y."""
        shapes = (*self.B.shape, self.Ex.shape[1], self.Fx.shape[1], len(self.C))
        return dict(zip("xupdy", shapes, strict=True))

    @property
    def state_map(self) -> FloatArray:
        """The matrix that takes [x; u; p; d; 1] to x+."""
        return np.hstack([getattr(self, name) for name in OF_STATE])

    @property
    def output_map(self) -> FloatArray:
        """The matrix that takes [x; u; p; d; 1] to y."""
        return np.hstack([getattr(self, name) for name in OF_OUTPUT])

    @property
    def remembers_input(self) -> bool:
        """Whether its state ends with the previous input, as `remembering_input` leaves it."""
        states, inputs = self.B.shape
        copies = np.eye(inputs, self.state_map.shape[1], states)
        is_only_stored = states > inputs and not self.A[:, -inputs:].any()  # unlike a delay
        return is_only_stored and np.array_equal(self.state_map[-inputs:], copies)

    def lacks_previous_input_of(self, model: "LinearSystem") -> bool:
        """Tell whether its state is the model's, less the previous input that ends that one."""
        return model.remembers_input and len(self.A) == len(model.A) - model.sizes["u"]

    def require_sizes_of(self, model: "LinearSystem", part: str, signals: str = "xupd") -> None:
        """Refuse this system as the plant of a controller or an observer with other sizes."""
        for name in signals:
            if self.sizes[name] != model.sizes[name]:
                raise InputError(
                    f"The plant's {name} has {self.sizes[name]} entries, but the {part}'s has "
                    f"{model.sizes[name]}"
                )

    def remembering_input(self) -> Self:
        """Return this discrete system with the previous input appended to its state."""
        inputs = self.sizes["u"]
        below, beside = ((0, inputs), (0, 0)), ((0, 0), (0, inputs))
        return replace(
            self,
            A=np.pad(self.A, (0, inputs)),
            B=np.vstack([self.B, np.eye(inputs)]),
            C=np.pad(self.C, beside),
            Ex=np.pad(self.Ex, below),
            Fx=np.pad(self.Fx, below),
            Gx=np.pad(self.Gx, below),
        )

    def discretize(self, dt: float | None) -> Self:
        """Return the system in discrete time, by a zero-order hold on u, p and d.

        The new `state_map` is the top of expm(dt [[A, B, Ex, Fx, Gx], [0, 0, 0, 0, 0]]).
        """
        step = self.dt if dt is None else positive(dt, "The sampling time")
        if step is None:
            raise InputError("A continuous system needs a sampling time dt")
        if self.dt is not None:
            if not np.isclose(step, self.dt, rtol=1e-9, atol=0):
                raise InputError(f"The system is discrete with a step of {self.dt:g}, not {step:g}")
            return self
        rates = self.state_map
        with np.errstate(over="ignore", invalid="ignore"):
            held = expm(step * np.pad(rates, ((0, rates.shape[1] - len(rates)), (0, 0))))
        if not np.isfinite(held).all():
            raise InputError(f"The state overflows within one sampling time of {step:g}")
        ends = np.cumsum([getattr(self, name).shape[1] for name in OF_STATE[:-1]])
        A, B, Ex, Fx, Gx = np.hsplit(held[: len(rates)], ends)
        return replace(self, A=A, B=B, Ex=Ex, Fx=Fx, Gx=Gx, dt=step)
