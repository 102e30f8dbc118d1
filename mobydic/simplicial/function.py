"""A piecewise-affine simplicial (PWAS) function: a basis and its weights."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mobydic.arguments import BoolArray, FloatArray, finite_array, is_sequence, one_of
from mobydic.errors import InputError
from mobydic.simplicial import kernels
from mobydic.simplicial.basis import Basis, Term
from mobydic.simplicial.grid import Grid
from mobydic.simplicial.lazy import lazily
from mobydic.simplicial.levels import Levels
from mobydic.simplicial.points import as_points, is_dask
from mobydic.simplicial.times import Factor
from mobydic.threads import BLOCK_ROWS, for_blocks, map_blocks

OUTSIDE_RULES = ("clamp", "extend", "nan", "raise")
PLAIN_TABLES_HINT = "A fit gives plain tables with combinations=False (--no-combinations)"


class Function(ABC):
    """What every function has: inputs and outputs, with their names."""

    input_names: tuple[str, ...] | None
    output_names: tuple[str, ...] | None

    @property
    @abstractmethod
    def inputs(self) -> int:
        """The number of input columns."""

    @property
    @abstractmethod
    def outputs(self) -> int:
        """The number of outputs."""

    @property
    def input_labels(self) -> tuple[str, ...]:
        """The inputs' names, or else x0, x1 and so on."""
        return self.input_names or tuple(f"x{i}" for i in range(self.inputs))

    @property
    def output_labels(self) -> tuple[str, ...]:
        """The outputs' names, or else y, or y0, y1 and so on."""
        return self.output_names or tuple(
            f"y{i}" if self.outputs > 1 else "y" for i in range(self.outputs)
        )

    def _check_names(self) -> None:
        for field, count in (("input_names", self.inputs), ("output_names", self.outputs)):
            object.__setattr__(self, field, checked_names(getattr(self, field), count, field))


@dataclass(frozen=True, eq=False)
class PWASFunction(Function):
    """f(X) = G(X) w: a lookup table that is linear on each simplex, or a sum of such tables.

    G is the basis matrix, so a table of n inputs reads n + 1 weights for each point. With
    multilinear interpolation, which its basis states, it reads all 2^n corners of a cell.

    Args:
        basis: The grids, and the inputs that each reads.
        weights: The values at the vertices: a vector, or vertices x outputs.
        outside: The rule for points outside the domain: "clamp" them to it, "extend" the edge
            cells' slopes, give "nan", or "raise" an error. A NaN gives NaN under every rule.
        input_names: A name for each input. A data frame's columns are then matched by name.
        output_names: A name for each output.

    Example:
        >>> from mobydic import PWASFunction
        >>> f = PWASFunction.from_table([[0, 1, 3], [0, 20]], [[0, 4], [2, 8], [3, 9]])
        >>> f([[2, 0], [0.5, 10], [9, 20]])
        array([2.5, 4. , 9. ])
        >>> f.gradient([2, 5])
        array([0.5, 0.3])
    """

    basis: Basis
    weights: FloatArray
    _: KW_ONLY
    outside: str = "clamp"
    input_names: tuple[str, ...] | None = None
    output_names: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        weights = finite_array(self.weights, "weights")
        if weights.ndim not in (1, 2) or len(weights) != self.basis.size or weights.size == 0:
            raise InputError(
                f"weights must have a row for each of the {self.basis.size} vertices, "
                f"not the shape {weights.shape}"
            )
        if self.basis.has_factors and (self.basis.units != 1).any():  # as it is within a fit
            weights = finite_array((weights.T / self.basis.units).T, "weights")
            object.__setattr__(self, "basis", self.basis.without_units())
        object.__setattr__(self, "weights", weights)
        one_of(self.outside, OUTSIDE_RULES, "outside rule")
        self._check_names()

    @classmethod
    def from_table(
        cls,
        knots: Iterable[ArrayLike],
        values: ArrayLike,
        *,
        interpolation: str = "simplicial",
        **options: Any,
    ) -> Self:
        """Return the function that interpolates a table, laid out as for SciPy's `interpn`.

        Args:
            knots: The knots of each axis. An axis may descend.
            values: `values[i, j, ...]` is the value at knot i of the first axis, knot j of the
                second, and so on. One more axis at the end holds several outputs.
            interpolation: "simplicial", or "multilinear" as in Simulink's and AUTOSAR's lookups.
            options: `outside`, `input_names` and `output_names`.
        """
        given: list[Any] = list(knots) if is_sequence(knots) else [knots]
        if not any(map(is_sequence, given)):  # the knots of a single axis
            given = [given]
        axes = [finite_array(axis, f"knots[{i}]").squeeze() for i, axis in enumerate(given)]
        descending = [i for i, axis in enumerate(axes) if axis.size > 1 and axis[0] > axis[-1]]
        grid = Grid(np.flip(axis) if i in descending else axis for i, axis in enumerate(axes))
        table = finite_array(values, "values")
        if table.shape[: grid.dims] != grid.shape or table.ndim > grid.dims + 1:
            raise InputError(f"values must have the knots' shape {grid.shape}, not {table.shape}")
        shape = (grid.size, *table.shape[grid.dims :])
        weights = np.flip(table, tuple(descending)).reshape(shape, order="F")
        return cls(Basis.of(grid, interpolation=interpolation), weights, **options)

    @property
    def interpolation(self) -> str:
        """How the tables are read between their knots: "simplicial" or "multilinear"."""
        return self.basis.interpolation

    @property
    def inputs(self) -> int:
        """The number of input columns."""
        return self.basis.inputs

    @property
    def outputs(self) -> int:
        """The number of outputs."""
        return self.size // self.basis.size

    @property
    def value_shape(self) -> tuple[int, ...]:
        """The shape of the value at one point."""
        return self.weights.shape[1:]

    @property
    def size(self) -> int:
        """The number of weights, over all outputs."""
        return self.weights.size

    @property
    def domain(self) -> FloatArray:
        """Minima, then maxima. They are infinite for an input that no term reads."""
        return self.basis.domain

    @cached_property
    def terms(self) -> tuple[Self, ...]:
        """The functions whose sum this is. Each takes all the input columns."""
        return tuple(
            replace(self, basis=self.basis.part(term), weights=self.weights[span])
            for term, span in enumerate(self.basis.slices)
        )

    @cached_property
    def tables(self) -> tuple["PWASFunction", ...]:
        """Each term's table as a function of its own axes alone, without its factor.

        A table that an input multiplies is another quantity, with a name such as "V per I".
        """
        tables = []
        for term in self.terms:
            columns, names = term.basis.terms[0].columns, self.input_names
            basis = term.basis.changed(factors=None).of_inputs(columns)
            own_names = names and tuple(names[k] for k in columns)
            outputs = self.output_names
            if outputs and (factor := term.basis.factors[0]):
                # Without the units, lest the last be taken for the table's own.
                *stems, divisor = (
                    re.sub(r"(?<=.)\s*[\[(].*[\])]$", "", name)
                    for name in (*outputs, self.input_labels[factor.column])
                )
                outputs = tuple(f"{stem} per {divisor}" for stem in stems)
            tables.append(replace(term, basis=basis, input_names=own_names, output_names=outputs))
        return tuple(tables)

    @property
    def levels(self) -> dict[str, dict[str, float]]:
        """For each categorical input, each level's code: the number that stands for it."""
        return {
            self.input_labels[k]: dict(zip(own.labels, own.codes.tolist(), strict=True))
            for k, own in sorted(self.basis.levels.items())
        }

    def as_points(self, X: Any) -> tuple[NDArray[Any], tuple[int, ...]]:
        """Return X as N x inputs with codes for levels, and the shape of one output's values."""
        return as_points(X, self.basis.inputs, self.input_names, self.basis.levels)

    @property
    def input_levels(self) -> Mapping[int, Levels]:
        """The levels of each categorical input, by its index."""
        return self.basis.levels

    def beyond(self, points: NDArray[Any]) -> BoolArray:
        """Tell which entries of the points lie outside the domain by more than rounding."""
        return self.basis.beyond(points)

    def to_table(self) -> tuple[tuple[FloatArray, ...], FloatArray]:
        """Return the knots and values that `from_table` takes. For a sum, ask each of `terms`."""
        if len(self.basis.terms) > 1:
            raise InputError("A sum has a table for each term: call to_table() on each of .terms")
        grid = self.basis.terms[0].grid
        return grid.knots, self.weights.reshape(grid.shape + self.weights.shape[1:], order="F")

    def __call__(self, X: ArrayLike) -> FloatArray:
        """Return the values at X, which has a row a point, or is one point.

        If X is a Dask array or data frame, so is the result, and nothing is computed yet.
        """
        if type(X) is not np.ndarray and is_dask(X):
            return lazily(self, X, self.basis, self.input_names)
        basis = self.basis
        points, shape = as_points(X, basis.inputs, self.input_names, basis.levels)
        rows = len(points)
        values = np.empty((rows, len(self._tables)))
        if rows <= BLOCK_ROWS:
            outsiders = self._evaluate(points, values)
        else:
            outsiders = sum(map_blocks(partial(self._evaluate_block, points, values), rows))
        if outsiders and self.outside == "raise":
            self.basis.require_inside(points)
        if self.weights.ndim == 2:
            return values.reshape(*shape, self.outputs)
        return values.reshape(shape) if shape else values[0, 0]

    def gradient(self, X: ArrayLike) -> FloatArray:
        """Return the slopes at X: points x inputs, or points x outputs x inputs.

        On a kink, they are those of one of the simplices or cells that meet there. Along a
        categorical input they are 0.
        """
        if is_dask(X):
            return lazily(self.gradient, X, self.basis, self.input_names)
        points, shape = self.as_points(X)
        if self.outside == "raise":
            self.basis.require_inside(points)
        slopes = np.zeros((len(points), self.outputs, self.inputs))
        for_blocks(lambda at: self._differentiate(points[at], slopes[at]), len(points))
        for k in self.basis.levels:
            slopes[:, :, k] = np.where(np.isnan(slopes[:, :, k]), np.nan, 0.0)
        return slopes.reshape(*shape, *self.weights.shape[1:], self.inputs)

    def model_parts(self) -> "ModelParts":
        """Return what `save`, the plots and the exports read."""
        return ModelParts(self)

    @cached_property
    def _tables(self) -> FloatArray:
        """The weights as the kernels read them: outputs x vertices."""
        return np.array(self.weights.reshape(self.basis.size, -1).T, order="C")

    @cached_property
    def _clamped_terms(self) -> tuple[Self, ...]:
        return replace(self, weights=self._tables.T, outside="clamp").terms

    @cached_property
    def _factored_terms(self) -> list[tuple[Factor | None, Self]]:
        """Each term's factor, and the term without it."""
        bare = replace(self, basis=self.basis.changed(factors=None))
        return list(zip(self.basis.factors, bare.terms, strict=True))

    def _evaluate_block(self, points: NDArray[Any], values: FloatArray, rows: slice) -> int:
        return self._evaluate(points[rows], values[rows])

    def _evaluate(self, points: NDArray[Any], values: FloatArray) -> int:
        """Fill `values` (N x outputs). Return a count above 0 if a point is outside or NaN."""
        points, basis = np.asarray(points, np.float64), self.basis
        if basis.has_factors:
            return self._evaluate_products(points, values)
        if basis.is_multilinear:
            return self._evaluate_multilinear(points, values)
        strict, outsiders, adding = self.outside == "nan", 0, False
        for dims, _, (unrolled, axes, knots) in basis.groups:  # a starred call would be slower
            outsiders += kernels.evaluate(dims)(
                unrolled, axes, knots, points, self._tables, strict, adding, values
            )
            adding = True
        if outsiders and self.outside == "extend":
            for term, overhang in self._overhangs(points):
                with np.errstate(invalid="ignore"):  # infinities of both signs give NaN
                    rise = term(points[overhang.rows]) - term(overhang.inward)
                    values[overhang.rows] += overhang.times(rise)
        return outsiders

    def _evaluate_multilinear(self, points: FloatArray, values: FloatArray) -> int:
        values.fill(0.0)
        strict, extends, outsiders = self.outside == "nan", self.outside == "extend", 0
        for dims, _, (unrolled, axes, knots) in self.basis.groups:
            outsiders += kernels.evaluate_multilinear(dims)(
                unrolled, axes, knots, points, self._tables, strict, extends, values
            )
        return outsiders

    def _evaluate_products(self, points: FloatArray, values: FloatArray) -> int:
        values[:], own, outsiders = 0.0, np.empty_like(values), 0
        for factor, term in self._factored_terms:
            outsiders += term._evaluate(points, own)
            with np.errstate(invalid="ignore", over="ignore"):
                values += own * points[:, [factor.column]] if factor else own
        return outsiders

    def _differentiate(self, points: NDArray[Any], slopes: FloatArray) -> None:
        """Fill `slopes` (N x outputs x inputs), which starts as zeros."""
        points = np.asarray(points, np.float64)
        if self.basis.has_factors:
            self._differentiate_products(points, slopes)
            return
        is_multilinear, extends = self.basis.is_multilinear, self.outside == "extend"
        outsiders = sum(
            kernels.differentiate_multilinear(dims)(*arrays, points, self._tables, extends, slopes)
            if is_multilinear
            else kernels.differentiate(dims)(*arrays, points, self._tables, slopes)
            for dims, _, arrays in self.basis.groups
        )
        if not outsiders:
            return
        beyond = self.basis.beyond(points)
        if not (extends and is_multilinear):  # whose kernel has carried the edge cells outward
            slopes.transpose(0, 2, 1)[beyond] = 0.0
        if extends and not is_multilinear:
            for term, overhang in self._overhangs(points):
                outer = points[overhang.rows]
                change = overhang.times(term.gradient(outer) - term.gradient(overhang.inward))
                rise = term(outer) - term(overhang.inward)
                change[:, :, overhang.column] = rise / overhang.step
                with np.errstate(invalid="ignore"):
                    slopes[overhang.rows] += change
        unknown = np.isnan(points) & np.isfinite(self.domain[0])  # in an input that is read
        slopes[(unknown | beyond if self.outside == "nan" else unknown).any(axis=1)] = np.nan

    def _differentiate_products(self, points: FloatArray, slopes: FloatArray) -> None:
        """Add up the terms' slopes by the product rule: d(s T) = s dT + T ds."""
        values = np.empty(slopes.shape[:2])
        for factor, term in self._factored_terms:
            own = np.zeros_like(slopes)
            term._differentiate(points, own)
            with np.errstate(invalid="ignore", over="ignore"):
                if factor:
                    term._evaluate(points, values)
                    own *= points[:, factor.column, None, None]
                    own[:, :, factor.column] += values
                slopes += own

    def _overhangs(self, points: FloatArray) -> Iterator[tuple[Self, "Overhang"]]:
        """Yield each term, clamped, with each group of points that lies past one of its faces."""
        beyond = self.basis.beyond(points)
        for term in self._clamped_terms:
            for overhang in _overhangs_of(term.basis.terms[0], points, beyond):
                yield term, overhang

    def __repr__(self) -> str:
        reading = ", multilinear" if self.interpolation == "multilinear" else ""
        return (
            f"<PWASFunction: inputs {self.inputs}, outputs {self.outputs}, "
            f"terms {len(self.basis.terms)}, weights {self.size}{reading}, "
            f"outside {self.outside!r}>"
        )


@dataclass(frozen=True, eq=False)
class ModelParts:
    """A table and what goes with it: all that `save`, a plot or an export knows of a `Model`."""

    whole: Function
    """The model's function: a table, or a `ComposedFunction` around one."""
    _: KW_ONLY
    kind: Literal["function", "sensor", "controller"] = "function"
    """What a model file calls the model. A fit is saved as its function."""
    source: object = None
    """The `Fit`, `VirtualSensor` or `TableController` that the table belongs to, if any."""
    max_error: FloatArray | None = None
    """Each output's largest error against the function or law that the table approximates."""
    export_options: Mapping[str, Any] | None = None
    """The options of `export_c` that the table was made for, and which are its defaults."""
    default_output: FloatArray | None = None
    """What the outputs of an exported circuit show in reset, unless the user says otherwise."""
    is_summand: bool = False
    """Whether a list of such models stands for their sum, as in the MATLAB toolbox."""

    @property
    def function(self) -> PWASFunction:
        """The table. A composed function is refused, since its table alone has other values."""
        if not isinstance(self.whole, PWASFunction):
            raise InputError(
                "This needs a plain table, and the model also maps its inputs or limits its "
                "outputs. Save it as .json or export it, or approximate it by a plain table. "
                + PLAIN_TABLES_HINT
            )
        return self.whole

    @property
    def approximation_error(self) -> FloatArray:
        """`max_error`, with 0 where the table approximates nothing or no error could be found."""
        errors = np.full(self.whole.outputs, 0.0 if self.max_error is None else self.max_error)
        return np.fmax(errors, 0)  # which turns NaN into 0


def checked_names(names: Sequence[str] | None, count: int, field: str) -> tuple[str, ...] | None:
    """Return a name for each of `count` signals, or None. One name need not be in a list."""
    if names is None:
        return None
    listed = tuple(names) if is_sequence(names) else (names,)
    if len(listed) != count or not all(isinstance(name, str) for name in listed):
        raise InputError(f"{field} must be {count} strings, not {names!r}")
    return tuple(map(str, listed))


class Overhang(NamedTuple):
    """The points that lie past one end of one axis of a simplicial term, for "extend".

    With c the clamped point, and c_i that point moved one cell inward along axis i, a term gives

        f(c) + sum over i of t_i (f(c) - f(c_i)),   t_i = |x_i - c_i| / (width of that cell)

    This is continuous, and exact for a plane. Carrying each edge simplex's own plane outward would
    not be continuous.
    """

    rows: BoolArray  # which points
    column: int  # the input that the axis reads
    inward: FloatArray  # the points c_i, before clamping
    step: float  # from c_i to c along the axis
    cells: FloatArray  # t_i

    def times(self, differences: FloatArray) -> FloatArray:
        """Multiply each point's differences by t_i. A difference of 0 stays 0, even at infinity."""
        with np.errstate(invalid="ignore", over="ignore"):
            return np.where(differences == 0, 0.0, (differences.T * self.cells).T)


def _overhangs_of(term: Term, points: FloatArray, beyond: BoolArray) -> Iterator[Overhang]:
    """Yield the term's overhangs, given which entries of the points are outside the domain."""
    for knots, column in zip(term.grid.knots, term.columns, strict=True):
        below = points[:, column] < knots[0]
        for side, edge, inner in ((below, knots[0], knots[1]), (~below, knots[-1], knots[-2])):
            rows = beyond[:, column] & side
            if rows.any():
                inward = points[rows]
                with np.errstate(over="ignore"):
                    cells = (inward[:, column] - edge) / (edge - inner)
                inward[:, column] = inner
                yield Overhang(rows, column, inward, edge - inner, cells)
