"""A table between an affine map of the inputs and a projection of the outputs."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mobydic.arguments import BoolArray, FloatArray, finite_array
from mobydic.errors import InputError
from mobydic.simplicial.function import Function, ModelParts, PWASFunction
from mobydic.simplicial.grid import beyond
from mobydic.simplicial.levels import Levels
from mobydic.simplicial.partition import checked_domain
from mobydic.simplicial.points import as_points
from mobydic.simplicial.projection import Projection


@dataclass(frozen=True, eq=False)
class ComposedFunction(Function):
    """f(x) = project(K x + k + T(M x + c)), with x first clamped to the domain.

    It is piecewise affine and continuous, like the table T. Each part but the projection may be
    absent. It saves, plots and exports as a table does.

    Args:
        domain: The inputs' minima, then their maxima.
        projection: What keeps the outputs within their limits.
        table: T, which must clamp at its own edges.
        coordinates: [M, c], with a row for each input of T. With None, T reads x.
        affine: [K, k], with a row an output.
        scalar: Whether a point gives a number, and not a vector of one.
        input_names: A name for each input. A data frame's columns are then matched by name.
        output_names: A name for each output.

    Example:
        A table of x0 + x1, clipped at 3:

        >>> from mobydic import PWASFunction
        >>> from mobydic.simplicial import ComposedFunction, Projection
        >>> table = PWASFunction.from_table([0, 1, 2], [0, 1, 5])
        >>> f = ComposedFunction(
        ...     [[0, 0], [1, 1]], Projection.clip(0, 3), table, coordinates=[[1, 1, 0]], scalar=True
        ... )
        >>> f([[0.25, 0.25], [0.5, 0.75], [1, 1]])
        array([0.5, 2. , 3. ])
    """

    domain: FloatArray
    projection: Projection
    table: PWASFunction | None = None
    _: KW_ONLY
    coordinates: FloatArray | None = None
    affine: FloatArray | None = None
    scalar: bool = False
    input_names: tuple[str, ...] | None = None
    output_names: tuple[str, ...] | None = None
    max_error: FloatArray | None = field(default=None, init=False)
    """Each output's error, if it stands in for another function. `replace` drops it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "domain", checked_domain(self.domain, None, "domain"))
        table, inputs, outputs = self.table, self.inputs, self.outputs
        if table is None and (self.affine is None or self.coordinates is not None):
            raise InputError("Without a table, a function needs an affine part and no coordinates")
        if table is not None:
            table.basis.require_plain("A function with limits")
        if table is not None and (table.outside != "clamp" or table.outputs != outputs):
            raise InputError(f"The table must have {outputs} outputs, and the outside rule 'clamp'")
        if table is not None and self.coordinates is None and table.inputs != inputs:
            raise InputError(f"Without coordinates, the table must have {inputs} inputs")
        for name, rows in (("affine", outputs), ("coordinates", table.inputs if table else 0)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, matrix := finite_array(getattr(self, name), name))
                if matrix.shape != (rows, inputs + 1):
                    raise InputError(f"{name} must be {rows} x {inputs + 1}, not {matrix.shape}")
        for stage in self.projection.stages:
            if stage.direction.shape != (outputs,) or stage.rows.shape[1] != inputs + outputs:
                raise InputError(f"The projection must have {inputs} inputs and {outputs} outputs")
        if self.scalar and outputs != 1:
            raise InputError(f"A scalar function has one output, not {outputs}")
        self._check_names()

    @property
    def inputs(self) -> int:
        """The number of input columns."""
        return int(self.domain.shape[1])

    @property
    def outputs(self) -> int:
        """The number of outputs."""
        return int(self.projection.box.shape[1])

    @property
    def value_shape(self) -> tuple[int, ...]:
        """The shape of the value at one point."""
        return () if self.scalar else (self.outputs,)

    @property
    def size(self) -> int:
        """The number of the table's weights."""
        return self.table.size if self.table else 0

    @property
    def outside(self) -> str:
        """The rule for points outside the domain, which is always "clamp"."""
        return "clamp"

    @property
    def named_table(self) -> PWASFunction | None:
        """The table, with its inputs named as the function's, or else z0, z1 and so on."""
        if self.table is None:
            return None
        names = self.input_names
        if self.coordinates is not None:
            names = tuple(f"z{k}" for k in range(self.table.inputs))
        return replace(self.table, input_names=names, output_names=self.output_names)

    @property
    def interpolation(self) -> str:
        """How its table is read, which is always "simplicial"."""
        return "simplicial"

    @property
    def input_levels(self) -> Mapping[int, Levels]:
        """The levels of each categorical input, of which it has none."""
        return {}

    @property
    def levels(self) -> dict[str, dict[str, float]]:
        """The same by name."""
        return {}

    def as_points(self, X: Any) -> tuple[NDArray[Any], tuple[int, ...]]:
        """Return X as N x inputs, and the shape that one output's values should have."""
        return as_points(X, self.inputs, self.input_names)

    def beyond(self, points: NDArray[Any]) -> BoolArray:
        """Tell which entries of the points lie outside the domain by more than rounding."""
        return beyond(self.domain, points)

    def __call__(self, X: ArrayLike) -> FloatArray:
        """Return the values at X, which has a row a point, or is one point."""
        given, shape = self.as_points(X)
        points = np.clip(given.astype(np.float64, copy=False), *self.domain)
        values = self.projection(points, self.unprojected(points))
        return values.reshape(shape + self.value_shape)[()]

    def gradient(self, X: ArrayLike) -> FloatArray:
        """Return the slopes at X: points x inputs, or points x outputs x inputs.

        On a kink, they are those of one of the pieces that meet there.
        """
        given, shape = self.as_points(X)
        points = np.clip(given.astype(np.float64, copy=False), *self.domain)
        slopes = self.unprojected_gradient(points)
        slopes = self.projection.gradient(points, self.unprojected(points), slopes)
        slopes = slopes * (points == given)[:, None]
        slopes[np.isnan(points).any(axis=1)] = np.nan
        return slopes.reshape(*shape, *self.value_shape, self.inputs)

    def table_points(self, points: FloatArray) -> FloatArray:
        """Return z = M x + c for each row x."""
        return points if self.coordinates is None else mapped(self.coordinates, points)

    def unprojected(self, points: FloatArray) -> FloatArray:
        """Return K x + k + T(z), as N x outputs, for points in the domain."""
        values = np.zeros((len(points), self.outputs))
        if self.affine is not None:
            values += mapped(self.affine, points)
        if self.table is not None:
            values += self.table(self.table_points(points)).reshape(values.shape)
        return values

    def unprojected_gradient(self, points: FloatArray) -> FloatArray:
        """Return the slopes of `unprojected`, as N x outputs x inputs."""
        slopes = np.zeros((len(points), self.outputs, self.inputs))
        if self.affine is not None:
            slopes += self.affine[:, :-1]
        if self.table is not None:
            own = self.table.gradient(self.table_points(points))
            own = own.reshape(len(points), self.outputs, self.table.inputs)
            slopes += own if self.coordinates is None else own @ self.coordinates[:, :-1]
        return slopes

    def at_vertices(self) -> PWASFunction:
        """Return the plain table of its values at its own table's vertices.

        Inside a cell where a limit starts to act, the two differ.
        """
        if self.table is None or self.coordinates is not None or len(self.table.terms) > 1:
            raise InputError(
                "This function is not a table on a grid over its inputs. Save it as .json or .m, "
                "or export it"
            )
        basis = self.table.basis
        points = basis.terms[0].grid.vertices()[:, np.argsort(basis.terms[0].columns)]
        names = self.input_names, self.output_names
        return PWASFunction(basis, self(points), input_names=names[0], output_names=names[1])

    def parts_in_words(self) -> str:
        """Say what it is made of."""
        parts = [] if self.affine is None else ["an affine law"]
        if self.table is not None:
            shapes = (" x ".join(map(str, term.grid.shape)) for term in self.table.basis.terms)
            parts.append(f"{self.size:,} weights on {' + '.join(shapes)} knots")
        rows = self.projection.row_count
        return f"{' plus '.join(parts)}, {f'projected by {rows} rows' if rows else 'clipped'}"

    def with_error(self, max_error: ArrayLike) -> Self:
        """Return a copy that remembers how far it is from the function that it stands in for."""
        copy = replace(self)
        object.__setattr__(copy, "max_error", np.array(max_error, np.float64))
        return copy

    def model_parts(self) -> ModelParts:
        """Return what `save`, the plots and the exports read."""
        return ModelParts(self, max_error=self.max_error)

    def __repr__(self) -> str:
        return (
            f"<ComposedFunction: inputs {self.inputs}, outputs {self.outputs}, "
            f"{self.parts_in_words()}>"
        )


AnyFunction: TypeAlias = PWASFunction | ComposedFunction


def whole_function(parts: ModelParts) -> AnyFunction:
    """Return a model's function, for code that takes a composed one as well as a plain table."""
    return parts.whole if isinstance(parts.whole, ComposedFunction) else parts.function


def mapped(matrix: FloatArray, points: FloatArray) -> FloatArray:
    """Return M x + c for each row x, where `matrix` is [M, c]."""
    return np.asarray(points @ matrix[:, :-1].T + matrix[:, -1])


def mapped_box(matrix: FloatArray, box: FloatArray) -> FloatArray:
    """Return the minima and the maxima of M x + c over a finite box."""
    reach = np.abs(matrix[:, :-1]) @ np.ptp(box, axis=0) / 2
    return mapped(matrix, box.mean(axis=0)[None]) + np.array([-reach, reach])
