"""The toolbox's two classes of PWAS function. Both give NaN outside their domain."""

from dataclasses import replace
from typing import Any, Self

import numpy
from numpy.typing import ArrayLike
from scipy import sparse

from mobydic.arguments import FloatArray, IntArray, finite_array, one_of, real_array
from mobydic.errors import InputError
from mobydic.matlab.approximating import approximated, box_rows
from mobydic.matlab.codegen import GeneratesCode
from mobydic.matlab.drawing import plot_arguments
from mobydic.matlab.options import (
    Value,
    as_columns,
    default_names,
    is_empty,
    output_indices,
    read_box,
    strings,
    text,
)
from mobydic.matlab.unported import not_ported
from mobydic.simplicial import Basis, Grid, ModelParts, PWASFunction
from mobydic.simplicial.model import parts_of
from mobydic.simplicial.partition import checked_domain, checked_grid
from mobydic.simplicial.points import is_dask, is_dask_frame

EVEN_WITHIN = 1e-7  # relative, so that knots which were typed or rounded still count as even


class _TableFunction(Value, GeneratesCode):
    """What the classes of both releases share."""

    _function: PWASFunction | None = None
    max_error: FloatArray | None = None
    """Each output's largest error against what the table approximates, if it approximates any."""

    @classmethod
    def of(cls, function: Any) -> Self:
        """Wrap a core function of one term, or that of a fit."""
        parts = parts_of(function)
        function, error = parts.function, parts.approximation_error
        if [term.columns for term in function.basis.terms] != [tuple(range(function.inputs))]:
            raise InputError(f"A {cls.__name__} holds one term that reads every input, in order")
        function.basis.require_plain(f"A {cls.__name__}")
        table = cls.__new__(cls)
        table._function = replace(function, outside="nan")
        table.max_error = error if error.any() else None
        return table

    @property
    def function(self) -> PWASFunction:
        """The core object."""
        if self._function is None:
            raise InputError(
                f"This {type(self).__name__} is empty: give it a domain and a partition"
            )
        return self._function

    def model_parts(self) -> ModelParts:
        """Return what `save`, the plots and the exports read."""
        return ModelParts(self.function, max_error=self.max_error, is_summand=True)

    def getNumberOfPartitions(self) -> IntArray:
        """Return the number of intervals on each axis."""
        return numpy.array(self._grid.intervals if self._function else (), numpy.int64)

    def setWeights(self, w: ArrayLike) -> Self:
        """Return a copy with these weights: a row a vertex, and a column an output."""
        weights = finite_array(w, "The weights")
        weights = weights.T if weights.shape == (1, self._grid.size) else weights
        same_outputs = weights.size == self.function.size
        names = self.function.output_names if same_outputs else None
        return self._changed(weights=weights, output_names=names)._with(max_error=None)

    def plot(self, sec: Any = None, idx: Any = None, *, ax: Any = None) -> Any:
        """`plot([sec], [idx])` draws a curve, a surface or slices, and returns the axes.

        `sec` holds the inputs `dim` at the values `val`. `idx` picks the output, the first by
        default. Several outputs get a figure each, and give a list.
        """
        from mobydic import plot

        at, outputs = plot_arguments(sec, idx, self._grid.domain, self.function.outputs)
        drawn = [plot.function(self._named, at=at, output=output, ax=ax) for output in outputs]
        return drawn if len(drawn) > 1 else drawn[0]

    def plotPartition(self, *, ax: Any = None) -> Any:
        """Draw the simplices, and return the axes."""
        from mobydic import plot

        return plot.partition(self._named, ax=ax)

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
            input_names=function.input_names or default_names("x", function.inputs),
            output_names=function.output_names or default_names("y", function.outputs),
        )

    def _build(self, domain: FloatArray, P: Any, weights: Any) -> None:
        grid = checked_grid(P, domain, "P")
        self._function = PWASFunction(Basis.of(grid), numpy.zeros(grid.size), outside="nan")
        if not is_empty(weights):
            self._function = self.setWeights(weights).function

    def _changed(self, **changes: Any) -> Self:
        return self._with(_function=replace(self.function, **changes))


class pwas(_TableFunction):
    """Version 1's PWAS function: `pwas()`, `pwas(other)` or `pwas(D, P, [w], ['alpha'])`.

    `eval` takes points as rows, and gives NaN outside the domain.

    Args:
        D: The 2 x n domain, minima over maxima. Or another function, to copy.
        P: One count of intervals, or a count or knots for each axis.
        w: A weight for each vertex, with the first axis fastest. Zero by default.
        basis: Only "alpha", the basis whose weights are the values at the vertices.

    Example:
        >>> f = pwas([[0, 0], [1, 1]], 1, [0, 2, 3, 5])  # 2 x + 3 y
        >>> f.eval([[0.5, 0.5], [2, 0]])
        array([2.5, nan])
    """

    def __init__(self, D: Any = None, P: Any = None, w: Any = None, basis: str = "alpha") -> None:
        one_of(text(basis), ("alpha",), "basis")
        if isinstance(D, _TableFunction) and is_empty(P) and is_empty(w):
            self._function, self.max_error = D._function, D.max_error
        elif not all(map(is_empty, (D, P, w))):
            self._build(checked_domain(D, None, "D"), P, w)

    synthesize = not_ported("synthesize", "generateVHDL writes the circuit")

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
        if is_dask(X):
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


class pwasFunction(_TableFunction):
    """Version 2's PWAS function: `pwasFunction(domain, P, [W])`.

    `eval` takes points as columns, and gives NaN outside the domain.

    Args:
        domain: A struct with `xmin` and `xmax`.
        P: One count of intervals, or a count or knots for each axis.
        W: The weights, vertices x outputs, with the first axis fastest. Zero by default.

    Example:
        >>> f = pwasFunction({"xmin": [0, 0], "xmax": [1, 1]}, 1, [0, 2, 3, 5])  # 2 x + 3 y
        >>> f.eval([[0.5, 1], [0.5, 0]])
        array([[2.5, 2. ]])
    """

    def __init__(self, domain: Any = None, P: Any = None, W: Any = None) -> None:
        if not all(map(is_empty, (domain, P, W))):
            self._build(read_box(domain, None), P, W)

    def eval(self, X: Any, idx: ArrayLike | None = None) -> FloatArray:
        """Return outputs x N values for n x N points. `idx` picks outputs, counting from 1."""
        function = self.function
        stays_lazy = is_dask(X) and not is_dask_frame(X) and X.shape[:-1] == (function.inputs,)
        points: Any = X if stays_lazy else as_columns(X, function.inputs, "X")
        values = function(points.T)
        values = values.T if values.ndim == 2 else values[None]
        return values if is_empty(idx) else values[output_indices(idx, function.outputs)]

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

    def approximate(self, opts: Any = None) -> "pwasFunction":
        """Fit the function again on another grid, with the options of a `nonlinFunction`."""
        function = self.function
        refitted = approximated(lambda X: self.eval(X.T).T, function.domain, function.outputs, opts)
        table = pwasFunction.of(refitted)
        if self.max_error is not None:  # the errors add up against what this table approximates
            added = table.model_parts().approximation_error
            table = table._with(max_error=self.max_error + added)
        return table._changed(input_names=function.input_names, output_names=function.output_names)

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
        return all(numpy.ptp(step) <= EVEN_WITHIN * step.max() for step in steps)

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
        return box_rows(self._grid.domain)

    def getInputNames(self) -> list[str]:
        """Return the inputs' names: x_1, x_2 and so on unless they were set."""
        return list(self._named.input_labels)

    def getOutputNames(self) -> list[str]:
        """Return the outputs' names: y_1, y_2 and so on unless they were set."""
        return list(self._named.output_labels)

    def setInputNames(self, names: Any) -> Self:
        """Return a copy with these names for the inputs."""
        return self._changed(input_names=strings(names, self.function.inputs))

    def setOutputNames(self, names: Any) -> Self:
        """Return a copy with these names for the outputs."""
        return self._changed(output_names=strings(names, self.function.outputs))
