"""The toolbox's bundle of a controller and an observer."""

import warnings
from typing import Any, Self

import numpy as np

from mobydic.control.embedded import EmbeddedSystem
from mobydic.errors import InputError
from mobydic.matlab.accessors import HasSignals
from mobydic.matlab.embedded_codegen import GeneratesEmbeddedCode, read_ranges
from mobydic.matlab.options import fields, is_empty
from mobydic.matlab.systems import HasLoop, ltiSys


class embeddedSystem(HasLoop, HasSignals, GeneratesEmbeddedCode):
    """`embeddedSystem(sys, [range])`: the controller and the observer of `sys`, as code.

    Args:
        sys: An `ltiSys` with a controller, an observer or both.
        range: A struct with `xmin`, `xmax` and the like for x, u, p, d, xref and y. An observer
            needs it. A controller alone uses its own domain, wherever that is bounded.

    Example:
        >>> from mobydic.matlab import constraints, implicitMPCctrl, kalmanFilter
        >>> sys = ltiSys(1, 1, 1, "ct").setMatrices("B", 1).setMatrices("C", 1)
        >>> constr = constraints(1, 1, 1, 1).setConstraints("u", -1, 1)
        >>> sys = sys.setController(implicitMPCctrl(sys, 1, constr, {"N": 1, "Q": 1, "R": 1}))
        >>> sys = sys.setObserver(kalmanFilter(sys, 0.25, 1, 1))
        >>> target = embeddedSystem(sys, {"ymin": -5, "ymax": 5})
        >>> target.generateC({"folder": "code"})["report"].files[0].name
        'embeddedSystem.h'
    """

    _code_name = "embeddedSystem"

    def __init__(self, sys: Any, range: Any = None) -> None:
        if not isinstance(sys, ltiSys):
            raise InputError(f"sys must be an ltiSys, not {type(sys).__name__}")
        self._names, self._plant, self._range = sys._names, sys.system, fields(range, "range")
        self._controller, self._observer = sys._controller, sys._observer
        self._checked()
        if self._observer is None and not is_empty(range):
            message = "With no observer, the controller's own domain takes the place of range"
            warnings.warn(message, stacklevel=2)

    @property
    def system(self) -> EmbeddedSystem:
        """The core object."""
        return self._embedded_for({})

    def getSamplingTime(self) -> float:
        """Return the time between ticks: the observer's Ts if there is one."""
        return self.system.dt

    def __repr__(self) -> str:
        parts = [str(part) for part in (self._controller, self._observer) if part is not None]
        return "\n".join([f"embeddedSystem with Ts = {self.system.dt:g}, of", *parts])

    def _checked(self) -> Self:
        if self._observer is not None and not self._range:
            raise InputError("An observer needs the signals' ranges: embeddedSystem(sys, range)")
        _ = self.system  # building it checks the ranges
        return super()._checked()

    def _ranges_for(self, bare: EmbeddedSystem, options: dict[str, Any]) -> dict[str, Any]:
        """Read the constructor's range, and not the one among the options.

        With no observer, it counts only where the controller's own domain is unbounded.
        """
        ranges = read_ranges(self._range, bare.sizes)
        if bare.observer is not None:
            return ranges
        return {k: ends for k, ends in ranges.items() if np.isinf(bare.spans[k]).any()}
