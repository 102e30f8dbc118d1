"""The toolbox's two classes of PWAS function. Both give NaN outside their domain."""

from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy
from numpy.typing import ArrayLike
from scipy import sparse

from mobydic.arguments import FloatArray, IntArray, finite_array, real_array, whole_number
from mobydic.errors import InputError
from mobydic.matlab.codegen import GeneratesCode
from mobydic.matlab.options import as_columns, cell, is_empty, read_options, text
from mobydic.simplicial import Basis, Grid, PWASFunction
from mobydic.simplicial.partition import checked_axes, checked_domain, grid_over, require_span
from mobydic.simplicial.points import is_lazy, is_lazy_frame


def toolbox_grid(D: Any, P: Any, name: str = "D") -> Grid:
    """Return the grid of a domain and a partition."""
    domain = checked_domain(D, None, name)
    axes = checked_axes(P, domain.shape[1], "P")
    require_span(axes, domain, "P")
    return grid_over(domain, axes)


class _Table:
    """What the classes of both releases share. They are values: setters return new objects."""

    _function: PWASFunction | None = None

    @classmethod
    def of(cls, function: PWASFunction) -> Self:
        """Wrap a core function of one term, such as `mobydic.fit` returns."""
        if [term.columns for term in function.basis.terms] != [tuple(range(function.inputs))]:
            raise InputError(f"A {cls.__name__} holds one term that reads every input, in order")
        table = cls.__new__(cls)
        table._function = replace(function, outside="nan")
        return table

    @property
    def function(self) -> PWASFunction:
        """The core object."""
        if self._function is None:
            raise InputError(
                f"This {type(self).__name__} is empty: give it a domain and a partition"
            )
        return self._function

    def getNumberOfPartitions(self) -> IntArray:
        """Return the number of intervals on each axis."""
        return numpy.array(self._grid.intervals if self._function else (), numpy.int64)

    def setWeights(self, w: ArrayLike) -> Self:
        """Return a copy with these weights: a row a vertex, and a column an output."""
        weights = finite_array(w, "The weights")
        weights = weights.T if weights.shape == (1, self._grid.size) else weights
        same_outputs = weights.size == self.function.size
        return self._with(
            weights=weights, output_names=self.function.output_names if same_outputs else None
        )

    def plot(self, idx: int = 1, *, ax: Any = None) -> Any:
        """Draw output `idx` as a curve, a surface or slices, and return the axes."""
        from mobydic import plot

        output = whole_number(idx, "idx", least=1, most=self.function.outputs) - 1
        return plot.function(self._named, output=output, ax=ax)

    def plotPartition(self, *, ax: Any = None) -> Any:
        """Draw the simplices, and return the axes."""
        from mobydic import plot

        return plot.partition(self._named, ax=ax)

    def disp(self) -> None:
        """Print a description."""
        print(self)

    def __repr__(self) -> str:
        if self._function is None:
            return f"Empty {type(self).__name__}"
        lines = [
            f"{type(self).__name__} from R^{self._grid.dims} to R^{self.function.outputs}, with "
            f"{self._grid.size} vertices and {self._grid.simplex_count} simplices"
        ]
        for name, knots in zip(self._named.input_labels, self._grid.knots, strict=True):
            lines.append(f"  {name}: {knots[0]:g} to {knots[-1]:g} in {len(knots) - 1} intervals")
        return "\n".join(lines)

    @property
    def _grid(self) -> Grid:
        return self.function.basis.terms[0].grid

    @property
    def _named(self) -> PWASFunction:
        """The function, with the toolbox's default names where it has none."""
        function = self.function
        return replace(
            function,
            input_names=function.input_names or tuple(f"x{i + 1}" for i in range(function.inputs)),
            output_names=function.output_names
            or tuple(f"y{i + 1}" for i in range(function.outputs)),
        )

    def _build(self, grid: Grid, weights: Any) -> None:
        self._function = PWASFunction(Basis.of(grid), numpy.zeros(grid.size), outside="nan")
        if not is_empty(weights):
            self._function = self.setWeights(weights).function

    def _with(self, **changes: Any) -> Self:
        changed = copy(self)
        changed._function = replace(self.function, **changes)
        return changed


class pwas(_Table, GeneratesCode):
    """Version 1: `pwas()`, `pwas(other)` or `pwas(D, P, [w], ['alpha'])`. Points are rows."""

    def __init__(self, D: Any = None, P: Any = None, w: Any = None, basis: str = "alpha") -> None:
        if text(basis) != "alpha":
            raise InputError(f"The basis must be 'alpha', the only one there is, not {basis!r}")
        if isinstance(D, _Table) and P is None:
            self._function = D._function
        elif D is not None or P is not None:
            self._build(toolbox_grid(D, P), w)

    @property
    def np(self) -> IntArray:
        """The number of intervals on each axis."""
        return self.getNumberOfPartitions()

    @property
    def nb(self) -> int:
        """The number of basis functions, that is, of vertices."""
        return self._grid.size if self._function else 0

    @property
    def P(self) -> list[FloatArray]:
        """The knots of each axis."""
        return [knots.copy() for knots in self._grid.knots] if self._function else []

    def eval(self, X: ArrayLike) -> FloatArray:
        """Return a value for each row of X: a vector if the weights are one, else columns."""
        if is_lazy(X):
            return self.function(X)
        points = real_array(X, "X")
        one_point = points.ndim == 0 or (points.ndim == 1 and self._grid.dims > 1)
        return self.function(points.reshape(1, -1) if one_point else points)

    def getWeights(self) -> FloatArray:
        """Return the weights, with the first axis fastest."""
        return self.function.weights.copy() if self._function else numpy.empty(0)

    def getDomain(self) -> FloatArray:
        """Return D: a row of minima and a row of maxima."""
        return self._grid.domain if self._function else numpy.empty((2, 0))

    def getNumberOfDimensions(self) -> int:
        """Return the number of inputs."""
        return self.function.inputs if self._function else 0

    def getNumberOfFunctions(self) -> int:
        """Return the number of outputs."""
        return self.function.outputs if self._function else 0


class pwasFunction(_Table, GeneratesCode):
    """Version 2: `pwasFunction(domain, P, [W])`. `eval` takes points as columns."""

    def __init__(self, domain: Any = None, P: Any = None, W: Any = None) -> None:
        if domain is None and P is None:
            return
        bounds = read_options(domain, {"xmin": None, "xmax": None}, "domain")
        low, high = (finite_array(bounds[key], f"domain['{key}']").ravel() for key in bounds)
        if len(low) != len(high):
            raise InputError(f"domain has {len(low)} entries in xmin but {len(high)} in xmax")
        self._build(toolbox_grid([low, high], P, "domain"), W)

    def eval(self, X: Any, idx: ArrayLike | None = None) -> FloatArray:
        """Return outputs x N values for n x N points. `idx` picks outputs, counting from 1."""
        function = self.function
        stays_lazy = is_lazy(X) and not is_lazy_frame(X) and X.shape[:-1] == (function.inputs,)
        points: Any = X if stays_lazy else as_columns(X, function.inputs, "X")
        values = function(points.T)
        values = values.T if values.ndim == 2 else values[None]
        if is_empty(idx):
            return values
        picks = real_array(idx, "idx").ravel()
        return values[[whole_number(i, "idx", least=1, most=len(values)) - 1 for i in picks]]

    def alphaBasis(self, X: ArrayLike, nzero: Any = None) -> sparse.csr_array:
        """Return the N x vertices basis matrix. Points are rows, or columns if only that fits.

        `nzero` sized the toolbox's storage, and is not needed.
        """
        points, dims = real_array(X, "X"), self._grid.dims
        if points.ndim == 2 and points.shape[1] != dims and len(points) == dims:
            points = points.T
        matrix = self.function.basis.matrix(points, outside="nan")
        matrix.eliminate_zeros()
        return matrix

    def getVertices(self) -> FloatArray:
        """Return the vertices, one a row."""
        return self._grid.vertices()

    def getSimplices(self) -> list[FloatArray]:
        """Return the (n + 1) x n corners of each simplex, cell by cell."""
        return list(self._grid.vertices()[self._grid.simplices()])

    def getWeights(self) -> FloatArray:
        """Return the weights, vertices x outputs."""
        return self.function.weights.reshape(self._grid.size, -1).copy()

    def getPartition(self) -> list[FloatArray]:
        """Return the knots of each axis."""
        return [knots.copy() for knots in self._grid.knots]

    def isUniform(self) -> bool:
        """Tell whether the knots are evenly spaced on every axis."""
        steps = map(numpy.diff, self._grid.knots)
        return all(numpy.ptp(step) <= 1e-7 * step.max() for step in steps)

    def getNumberOfSimplices(self) -> int:
        """Return n! times the number of cells."""
        return self._grid.simplex_count

    def getNumberOfVertices(self) -> int:
        """Return the number of weights of one output."""
        return self._grid.size

    def getDomainDimensions(self) -> int:
        """Return the number of inputs."""
        return self.function.inputs

    def getCodomainDimensions(self) -> int:
        """Return the number of outputs."""
        return self.function.outputs

    def getDomain(self) -> tuple[FloatArray, FloatArray]:
        """Return Hd and Kd, where the domain is `Hd @ x <= Kd`."""
        identity, (low, high) = numpy.eye(self._grid.dims), self._grid.domain
        return numpy.vstack([identity, -identity]), numpy.concatenate([high, -low])

    def getInputNames(self) -> list[str]:
        """Return the inputs' names: x1, x2 and so on unless they were set."""
        return list(self._named.input_labels)

    def getOutputNames(self) -> list[str]:
        """Return the outputs' names: y1, y2 and so on unless they were set."""
        return list(self._named.output_labels)

    def setInputNames(self, names: Any) -> Self:
        """Return a copy with these names for the inputs."""
        return self._with(input_names=_names(names))

    def setOutputNames(self, names: Any) -> Self:
        """Return a copy with these names for the outputs."""
        return self._with(output_names=_names(names))


def _names(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else [text(name) for name in cell(names, "names")]
