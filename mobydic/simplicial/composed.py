"""A table between an affine map of the inputs and a projection of the outputs."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from mobydic.arguments import BoolArray, FloatArray, finite_array, one_of, real_array
from mobydic.errors import InputError
from mobydic.simplicial.basis import Basis
from mobydic.simplicial.function import PLAIN_TABLES_HINT, Function, ModelParts, PWASFunction
from mobydic.simplicial.grid import Grid
from mobydic.simplicial.lazy import lazily
from mobydic.simplicial.levels import Levels
from mobydic.simplicial.partition import checked_domain
from mobydic.simplicial.points import as_points, is_dask
from mobydic.simplicial.projection import Projection

COMPOSED_OUTSIDE_RULES = ("clamp", "nan", "raise")


@dataclass(frozen=True, eq=False)
class ComposedFunction(Function):
    """f(x) = project(K x + k + T(M x + c)), with x first clamped to the domain.

    It is piecewise affine and continuous, like the table T. Each part but the projection may be
    absent. It saves, plots and exports as a table does. A controller's law is one, and so is a fit
    on combinations of the inputs, which has only T, M and c.

    Args:
        domain: The inputs' minima, then their maxima. They are -inf and inf for an input that
            `coordinates` and the other parts do not read, whose values are then ignored.
        projection: What keeps the outputs within their limits.
        table: T, which must clamp at its own edges.
        coordinates: [M, c], with a row for each input of T. With None, T reads x.
        affine: [K, k], with a row an output.
        scalar: Whether a point gives a number, and not a vector of one.
        outside: The rule for points outside the domain: "clamp", "nan" or "raise".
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
    outside: str = "clamp"
    input_names: tuple[str, ...] | None = None
    output_names: tuple[str, ...] | None = None
    max_error: FloatArray | None = field(default=None, init=False)
    """Each output's error, if it stands in for another function. `replace` drops it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "domain", _checked_open_domain(self.domain))
        one_of(self.outside, COMPOSED_OUTSIDE_RULES, "outside rule of a composed function")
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
        gains = [np.eye(inputs) if table and self.coordinates is None else self.coordinates]
        gains += [self.affine, *(stage.rows for stage in self.projection.stages)]
        if any(own is not None and own[:, :inputs][:, ~self._is_read].any() for own in gains):
            raise InputError("domain must be finite for each input that the function reads")
        self._check_names()

    @classmethod
    def on_combinations(
        cls, table: PWASFunction, coordinates: FloatArray, domain: FloatArray, **options: Any
    ) -> Self:
        """Return T(M x + c) alone: its limits are so wide that they never act."""
        own = np.where(coordinates[:, :-1].any(axis=0), domain, [[-np.inf], [np.inf]])
        limits, scalar = Projection(_value_bounds(table)), not table.value_shape
        return cls(own, limits, table, coordinates=coordinates, scalar=scalar, **options)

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
    def weights(self) -> FloatArray:
        """The table's weights."""
        return self._required_table.weights

    @property
    def basis(self) -> "MappedBasis":
        """What gives the table's basis matrix G at the function's own inputs."""
        self._require_sum("basis")
        return MappedBasis(self)

    @cached_property
    def terms(self) -> tuple[Self, ...]:
        """The functions whose sum this is. Each takes all the input columns."""
        self._require_sum("terms")
        assert self.coordinates is not None
        shared = {key: getattr(self, key) for key in ("outside", "input_names", "output_names")}
        return tuple(
            self.on_combinations(table, self.coordinates[list(at)], self.domain, **shared)
            for table, (_, at) in zip(self.tables, self._required_table.basis.terms, strict=True)
        )

    @property
    def tables(self) -> tuple[PWASFunction, ...]:
        """Each term's table, as a function of its own entries of z."""
        return self._required_table.tables

    def to_table(self) -> tuple[tuple[FloatArray, ...], FloatArray]:
        """Return a single term's knots, which are values of z, and its values at them."""
        self._require_sum("table of values")
        return self._required_table.to_table()

    @cached_property
    def is_sum_on_combinations(self) -> bool:
        """Whether it is T(M x + c) alone, with no affine part and no limit that can act."""
        table, limits = self.table, self.projection
        if table is None or self.coordinates is None or self.affine is not None or limits.stages:
            return False
        lowest, highest = _value_bounds(table)
        return bool(((limits.box[0] <= lowest) & (highest <= limits.box[1])).all())

    @property
    def combinations(self) -> dict[str, str]:
        """The name of each entry of z, with its formula in the inputs' names, to six digits."""
        if self.coordinates is None:
            return {}
        formulas = (_formula(row, self.input_labels) for row in self.coordinates)
        return dict(zip(self._required_table.input_labels, formulas, strict=True))

    @cached_property
    def finite_domain(self) -> FloatArray:
        """The domain, with 0 to 0 for an input that is not read."""
        return np.where(self._is_read, self.domain, 0.0)

    @cached_property
    def frame(self) -> Basis:
        """One cell along each input that is read: a basis with the function's inputs and domain."""
        return frame_of(self.domain)

    @cached_property
    def named_table(self) -> PWASFunction | None:
        """The table, with its inputs named as the function's, or else z0, z1 and so on."""
        if self.table is None:
            return None
        names = self.input_names
        if self.coordinates is not None:
            names = tuple(f"z{k}" for k in range(self.table.inputs))
            while not set(names).isdisjoint(self.input_labels):
                names = tuple(f"z{name}" for name in names)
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
        return self.frame.beyond(points)

    def __call__(self, X: ArrayLike) -> FloatArray:
        """Return the values at X, which has a row a point, or is one point.

        If X is a Dask array or data frame, so is the result, and nothing is computed yet.
        """
        if type(X) is not np.ndarray and is_dask(X):
            return lazily(self, X, self.frame, self.input_names)
        given, shape = self.as_points(X)
        points = self.clamped(given, self.outside)
        values = self.projection(points, self.unprojected(points))
        return values.reshape(shape + self.value_shape)[()]

    def gradient(self, X: ArrayLike) -> FloatArray:
        """Return the slopes at X: points x inputs, or points x outputs x inputs.

        On a kink, they are those of one of the pieces that meet there.
        """
        if is_dask(X):
            return lazily(self.gradient, X, self.frame, self.input_names)
        given, shape = self.as_points(X)
        points = self.clamped(given, self.outside)
        slopes = self.unprojected_gradient(points)
        slopes = self.projection.gradient(points, self.unprojected(points), slopes)
        slopes = slopes * (points == given)[:, None]
        slopes[np.isnan(points).any(axis=1)] = np.nan
        return slopes.reshape(*shape, *self.value_shape, self.inputs)

    def clamped(self, given: NDArray[Any], outside: str = "clamp") -> FloatArray:
        """Move points (N x inputs) into the domain. Under "nan", those outside become NaN."""
        if outside == "raise":
            self.frame.require_inside(given)
        points = np.clip(given.astype(np.float64, copy=False), *self.domain)
        if outside == "nan":
            points[self.beyond(given)] = np.nan
        return points if self._is_read.all() else np.where(self._is_read, points, 0.0)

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
                f"or export it. {PLAIN_TABLES_HINT}"
            )
        basis = self.table.basis
        points = basis.terms[0].grid.vertices()[:, np.argsort(basis.terms[0].columns)]
        names = self.input_names, self.output_names
        return PWASFunction(basis, self(points), input_names=names[0], output_names=names[1])

    def parts_in_words(self) -> str:
        """Say what it is made of."""
        if self.table is not None and self.is_sum_on_combinations:
            count = self.table.inputs
            what = "1 combination" if count == 1 else f"{count} combinations"
            return f"{self.size:,} weights on {what} of the inputs"
        parts = [] if self.affine is None else ["an affine law"]
        if self.table is not None:
            shapes = (" x ".join(map(str, term.grid.shape)) for term in self.table.basis.terms)
            parts.append(f"{self.size:,} weights on {' + '.join(shapes)} knots")
        rows = self.projection.row_count
        rules = "1 inequality" if rows == 1 else f"{rows} inequalities"
        limits = f"kept within its limits by {rules}" if rows else "clipped"
        return f"{' plus '.join(parts)}, {limits}"

    def with_error(self, max_error: ArrayLike) -> Self:
        """Return a copy that remembers how far it is from the function that it stands in for."""
        copy = replace(self)
        object.__setattr__(copy, "max_error", np.array(max_error, np.float64))
        return copy

    def model_parts(self) -> ModelParts:
        """Return what `save`, the plots and the exports read."""
        return ModelParts(self, max_error=self.max_error)

    @cached_property
    def _is_read(self) -> BoolArray:
        return np.asarray(np.isfinite(self.domain[0]))

    @property
    def _required_table(self) -> PWASFunction:
        if self.named_table is None:
            raise _NoSuchPartError("This function is an affine law with limits, and has no table")
        return self.named_table

    def _require_sum(self, part: str) -> None:
        if not self.is_sum_on_combinations:
            raise _NoSuchPartError(
                f"This function has limits or an affine part, and so no {part}. Ask its .table"
            )

    def __repr__(self) -> str:
        return (
            f"<ComposedFunction: inputs {self.inputs}, outputs {self.outputs}, "
            f"{self.parts_in_words()}>"
        )


class _NoSuchPartError(InputError, AttributeError):
    """Tells a user what a function lacks, and `hasattr` that it is not there."""


class MappedBasis(NamedTuple):
    """The basis of a function on combinations, such that f(X) = `matrix(X)` @ f.weights.

    The grids are in `function.table.basis`, whose columns are entries of z and not inputs.
    """

    function: ComposedFunction

    @property
    def size(self) -> int:
        """The number of vertices."""
        return len(self.function.weights)

    def matrix(self, X: ArrayLike, *, outside: str = "clamp") -> sparse.csr_array:
        """Return G (points x vertices), as `Basis.matrix` does."""
        function = self.function
        one_of(outside, COMPOSED_OUTSIDE_RULES, "outside rule")
        points = function.clamped(function.as_points(X)[0], outside)
        return function._required_table.basis.matrix(function.table_points(points))


AnyFunction: TypeAlias = PWASFunction | ComposedFunction


def whole_function(parts: ModelParts) -> AnyFunction:
    """Return a model's function, for code that takes a composed one as well as a plain table."""
    return parts.whole if isinstance(parts.whole, ComposedFunction) else parts.function


def combination_lines(function: ComposedFunction) -> list[str]:
    """Say what each input of the table is, unless those are the function's own."""
    lines = [f"  {name} = {formula}" for name, formula in function.combinations.items()]
    return lines and ["The tables read these combinations of the inputs:", *lines]


def frame_of(domain: FloatArray) -> Basis:
    """Return the basis of one cell along each input whose range is finite."""
    read = np.flatnonzero(np.isfinite(domain[0])).tolist()
    return Basis([(Grid([domain[:, k]]), [k]) for k in read], domain.shape[1])


def mapped(matrix: FloatArray, points: FloatArray) -> FloatArray:
    """Return M x + c for each row x, where `matrix` is [M, c]."""
    return np.asarray(points @ matrix[:, :-1].T + matrix[:, -1])


def mapped_box(matrix: FloatArray, box: FloatArray) -> FloatArray:
    """Return the minima and the maxima of M x + c over a finite box."""
    reach = np.abs(matrix[:, :-1]) @ np.ptp(box, axis=0) / 2
    return mapped(matrix, box.mean(axis=0)[None]) + np.array([-reach, reach])


def _checked_open_domain(domain: ArrayLike) -> FloatArray:
    """Check a box in which some inputs, but not all, may run from -inf to inf."""
    box = real_array(domain, "domain")
    if box.ndim != 2 or len(box) != 2:
        return checked_domain(domain, None, "domain")
    is_open = (box[0] == -np.inf) & (box[1] == np.inf) & np.isfinite(box).any()
    checked = np.where(
        is_open, box, checked_domain(np.where(is_open, [[0], [1]], box), None, "domain")
    )
    checked.flags.writeable = False
    return checked


def _value_bounds(table: PWASFunction) -> FloatArray:
    """Return the sum of the terms' least weights, over that of their greatest (2 x outputs)."""
    weights = table.weights.reshape(table.basis.size, -1)
    ends = [(weights[span].min(axis=0), weights[span].max(axis=0)) for span in table.basis.slices]
    return np.asarray(np.sum(ends, axis=0))


def _formula(row: FloatArray, names: tuple[str, ...]) -> str:
    """Spell a row of [M, c], such as "speed - 0.25 load + 3". An input of gain 1 comes first."""
    parts = [(gain, name) for gain, name in zip(row, (*names, ""), strict=True) if gain]
    words = []
    for gain, name in sorted(parts, key=lambda part: part[0] != 1 or not part[1]):
        size = "" if abs(gain) == 1 and name else f"{abs(gain):.6g}"
        words += ["-" if gain < 0 else "+", *filter(None, (size, name))]
    return " ".join(words).removeprefix("+ ") or "0"
