"""The toolbox's functions that can be evaluated anywhere, and their PWAS approximation."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.approximation.polytopes import Polytope
from mobydic.arguments import FloatArray, entries, finite_array, real_array, whole_number
from mobydic.control.mpc.matrices import matrix
from mobydic.errors import InputError
from mobydic.matlab.accessors import NAMES, methods_for
from mobydic.matlab.approximating import approximated, box_rows, read_polytope
from mobydic.matlab.drawing import plot_samples
from mobydic.matlab.functions import pwasFunction
from mobydic.matlab.options import (
    MAX_SIGNALS,
    Value,
    as_columns,
    default_names,
    is_struct,
    read_options,
)


@methods_for({"x": "Input", "y": "Output"}, NAMES)
class _Exact(Value, ABC):
    """A function of points as columns, which is NaN outside its domain."""

    _inputs: int
    _outputs: int
    _domain: Polytope | None

    def eval(self, X: ArrayLike) -> FloatArray:
        """Return ny x N values for nx x N points."""
        return self._on_rows(as_columns(X, self._inputs, "X").T.astype(np.float64)).T

    def approximate(self, opts: Any = None) -> pwasFunction:
        """Fit a table by least squares. `opts`: `np` or `P`; `nsamples` (5); `domain`.

        The least slopes decide any weights that the samples leave open. The table's `max_error`
        comes from a search of fresh points, and its generated code states it.
        """
        table = pwasFunction.of(approximated(self._on_rows, self._box(), self._outputs, opts))
        return table.setInputNames(self._names["x"]).setOutputNames(self._names["y"])

    def plot(self, sec: Any = None, idx: Any = None, *, ax: Any = None) -> Any:
        """`plot([sec], [idx])` draws a curve or a surface, with a `pwasFunction`'s arguments."""
        names = self._names["x"], self._names["y"]
        return plot_samples(self._on_rows, self._box(), names, sec, idx, ax)

    def getDomain(self) -> tuple[FloatArray, FloatArray]:
        """Return Hd and Kd, where the domain is `Hd @ x <= Kd`."""
        if self._domain is None:
            return box_rows(self._box())
        return self._domain.rows.copy(), self._domain.upper.copy()

    def getDomainDimensions(self) -> int:
        """Return the number of inputs."""
        return self._inputs

    def getCodomainDimensions(self) -> int:
        """Return the number of outputs."""
        return self._outputs

    def __repr__(self) -> str:
        return f"{type(self).__name__} from R^{self._inputs} to R^{self._outputs}"

    @cached_property
    def _names(self) -> dict[str, tuple[str, ...]]:
        return {"x": default_names("x", self._inputs), "y": default_names("y", self._outputs)}

    def _box(self) -> FloatArray:
        """Return the box around the domain, which is infinite if there is none."""
        return (self._domain or Polytope(np.empty((0, self._inputs)), np.empty(0))).box

    def _on_rows(self, points: FloatArray) -> FloatArray:
        """Return N x ny values for N x nx points, with NaN outside the domain."""
        values = np.full((len(points), self._outputs), np.nan)
        inside = ~np.isnan(points).any(axis=1)
        if self._domain is not None:
            inside &= self._domain.contains(points)
        if inside.any():
            values[inside] = self._inside(points[inside])
        return values

    @abstractmethod
    def _inside(self, points: FloatArray) -> FloatArray:
        """Return a row of values for each row of points, all of which are in the domain."""


class nonlinFunction(_Exact):
    """A function that Python code evaluates, to be approximated by a table.

    Args:
        nx: The number of inputs.
        ny: The number of outputs.
        handle: Maps nx x N points to ny x N values.
        domain: A struct with `xmin` and `xmax`, or with `Hd` and `Kd` for Hd x <= Kd.

    Example:
        >>> exact = nonlinFunction(1, 1, lambda x: abs(x) + 1, {"xmin": -1, "xmax": 1})
        >>> exact.approximate({"np": 2}).getWeights().ravel().round(6)
        array([2., 1., 2.])
    """

    def __init__(self, nx: Any, ny: Any, handle: Any, domain: Any = None) -> None:
        self._inputs = whole_number(nx, "nx", least=1, most=MAX_SIGNALS)
        self._outputs = whole_number(ny, "ny", least=1, most=MAX_SIGNALS)
        if not callable(handle):
            raise InputError(f"handle must be a Python function, not {type(handle).__name__}")
        self._handle, self._domain = handle, read_polytope(domain, self._inputs)

    def _inside(self, points: FloatArray) -> FloatArray:
        values = real_array(self._handle(points.T), "The result of handle")
        shape = (self._outputs, len(points))
        if values.squeeze().shape != tuple(length for length in shape if length > 1):
            raise InputError(
                f"handle must return {shape[0]} x {shape[1]} values for {shape[1]} points as "
                f"columns, not the shape {values.shape}"
            )
        return values.reshape(shape).T


class pwagFunction(_Exact):
    """A piecewise-affine function on any polytopes: F x + G in the first region with H x <= K.

    Args:
        regions: A list of structs with `H`, `K`, `F` and `G`.
        domain: As for `nonlinFunction`. By default, a table covers the box around the regions.

    Example:
        >>> left = {"H": [[1], [-1]], "K": [0, 1], "F": -1, "G": 0}  # -x from -1 to 0
        >>> right = {"H": [[1], [-1]], "K": [1, 0], "F": 1, "G": 0}  # x from 0 to 1
        >>> pwagFunction([left, right]).eval([[-0.5, 1, 2]])
        array([[0.5, 1. , nan]])
    """

    def __init__(self, regions: Any, domain: Any = None) -> None:
        self._regions: list[tuple[Polytope, FloatArray, FloatArray]] = []
        listed = (
            [regions] if is_struct(regions) else entries(regions) if np.iterable(regions) else []
        )
        if not listed:
            raise InputError("regions must be a list of mappings with the fields H, K, F and G")
        for number, region in enumerate(listed, 1):
            names = {key: f"{key} of region {number}" for key in "HKFG"}
            given = read_options(region, dict.fromkeys(names), f"region {number}")
            K, G = (finite_array(given[key], names[key]).ravel() for key in "KG")
            if number == 1:
                self._inputs = matrix(given["H"], len(K), None, names["H"]).shape[1]
                self._outputs = len(G)
            H = matrix(given["H"], len(K), self._inputs, names["H"])
            F = matrix(given["F"], self._outputs, self._inputs, names["F"])
            self._regions.append((Polytope(H, K), F, matrix(G, 1, self._outputs, names["G"])))
        self._domain = read_polytope(domain, self._inputs)

    def getNumberOfRegions(self) -> int:
        """Return the number of regions."""
        return len(self._regions)

    def _box(self) -> FloatArray:
        if self._domain is not None:
            return self._domain.box
        boxes = np.array([region.box for region, _, _ in self._regions])
        return np.array([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)])

    def _inside(self, points: FloatArray) -> FloatArray:
        values, rest = np.full((len(points), self._outputs), np.nan), np.arange(len(points))
        for region, F, G in self._regions:
            inside = region.contains(points[rest])
            values[rest[inside]] = points[rest[inside]] @ F.T + G
            rest = rest[~inside]
        return values
