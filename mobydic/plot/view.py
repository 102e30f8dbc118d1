"""One output of a function, seen along one or two of its inputs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

import numpy as np

from mobydic.approximation import Approximation
from mobydic.arguments import FloatArray, column_index, is_sequence, number, real_array
from mobydic.data.columns import in_row_order, names_columns
from mobydic.data.reading import as_rows
from mobydic.data.rows import in_memory
from mobydic.errors import InputError
from mobydic.plot.canvas import plain
from mobydic.regression.result import Fit
from mobydic.simplicial import PWASFunction
from mobydic.simplicial.composed import AnyFunction, whole_function
from mobydic.simplicial.levels import Levels
from mobydic.simplicial.model import ModelLike, parts_of
from mobydic.simplicial.points import by_name

MOST_POINTS = 5000  # more would hide the function, and take long to draw
BAND_WIDTH = 1.96  # standard errors on each side, for 95% of a normal distribution


@dataclass(frozen=True, eq=False)
class View:
    """A section through one output of a function, with the data to draw beside it."""

    function: AnyFunction
    """Clamped, so that a sample off the domain cannot spoil a picture."""
    output: int
    """The output that is shown."""
    centre: FloatArray
    """The value at which each input is held while it is not shown."""
    X: FloatArray | None
    """The data to draw: at most `MOST_POINTS` rows, picked at random."""
    y: FloatArray | None
    """The shown output at those rows."""
    fit: Fit | None = None
    """How the function was fitted, if that is known."""
    given: tuple[int, ...] = ()
    """The inputs that the user's `at` names."""
    is_term: bool = False
    """Whether this is one term of a sum, and the others have been subtracted from y."""

    @classmethod
    def of(
        cls, model: ModelLike, X: Any = None, y: Any = None, at: Any = None, output: int | str = 0
    ) -> Self:
        """Hold the inputs at `at`, or else at the data's medians, or else on their middle knots."""
        parts = parts_of(model)
        function = replace(whole_function(parts), outside="clamp")
        fit = parts.source if isinstance(parts.source, Fit) else None
        output = column_index(output, function.outputs, function.output_labels, "output")
        view = cls(function, output, np.zeros(function.inputs), None, None, fit)
        if X is not None:
            view = view._with_rows(X, y)
        elif y is not None:
            raise InputError("y needs X")
        for column in view.used:
            view.centre[column] = np.nanmedian(
                view.knots(column) if view.X is None else view.X[:, column]
            )
        for column, levels in function.input_levels.items():  # the commonest, or else the first
            counts = 0 if view.X is None else (view.X[:, [column]] == levels.codes).sum(axis=0)
            view.centre[column] = levels.codes[np.argmax(counts)]
        if at is not None and not isinstance(at, Mapping):
            raise InputError("at must map inputs to values, such as {2: 0.5}")
        for column, value in (at or {}).items():
            read = own.code if (own := view.levels(view.index(column))) else number
            view.centre[view.index(column)] = read(value, "A value of at")
        return replace(view, given=tuple(map(view.index, at or ())))

    @property
    def used(self) -> list[int]:
        """The inputs that the function reads."""
        return [int(column) for column in np.flatnonzero(np.isfinite(self.function.domain[0]))]

    @property
    def output_label(self) -> str:
        """The output's name."""
        return plain(self.function.output_labels[self.output])

    @property
    def table(self) -> PWASFunction:
        """The function, for a plot that only a plain table has."""
        return self.function.model_parts().function

    def label(self, column: int) -> str:
        """Return an input's name."""
        return plain(self.function.input_labels[column])

    def levels(self, column: int) -> Levels | None:
        """Return an input's levels, if it is categorical."""
        return self.function.input_levels.get(column)

    def name_axis(self, ax: Any, axis: str, column: int) -> None:
        """Label the axis "x", "y" or "z" with an input's name, and its ticks with any levels."""
        ax.set(**{f"{axis}label": self.label(column)})
        if levels := self.levels(column):
            getattr(ax, f"set_{axis}ticks")(levels.codes, list(map(plain, levels.labels)))

    def index(self, column: int | str) -> int:
        """Return the index of an input."""
        return column_index(column, self.function.inputs, self.function.input_labels, "input")

    def shown(self, inputs: Any, count: int) -> list[int]:
        """Return `count` inputs to show: those asked for, or the first that are not held."""
        if inputs is None:
            inputs = sorted(sorted(self.used, key=self.given.__contains__)[:count])
        columns = list(map(self.index, inputs if is_sequence(inputs) else [inputs]))
        if len(columns) != count or len(set(columns) & set(self.used)) != count:
            names = ", ".join(map(self.label, self.used))
            raise InputError(
                f"This plot needs {count} of the inputs that the function reads: {names}"
            )
        self.require_held(columns)
        return columns

    def require_held(self, shown: Collection[int]) -> None:
        """Refuse an `at` that names only inputs along which the picture runs."""
        if self.given and set(self.given) <= set(shown):
            names = ", ".join(map(self.label, self.given))
            raise InputError(f"at cannot hold {names}, since this plot runs along it")

    def band(self, points: FloatArray) -> FloatArray | None:
        """Return half the width of the 95% band, if the function was fitted to noisy data."""
        if self.fit is None or isinstance(self.fit, Approximation) or self.fit.dof_is_estimated:
            return None
        if self.fit.base is not None:
            return None
        return BAND_WIDTH * self.pick(self.fit.standard_errors(points))

    def knots(self, column: int) -> FloatArray:
        """Return the knots that any term has on an input, or the range of one that has none."""
        if not isinstance(self.function, PWASFunction):
            return np.quantile(self.function.domain[:, column], [0, 0.5, 1])
        if not self.function.basis.has_axis[column]:
            return self.function.domain[:, column]
        terms = self.function.basis.terms
        return np.unique(
            np.concatenate([grid.knots[at.index(column)] for grid, at in terms if column in at])
        )

    def ticks(self, column: int, count: int) -> FloatArray:
        """Return about `count` places along an input, with its knots among them."""
        knots = self.knots(column)
        if self.levels(column):
            return knots
        steps = max(count // len(knots), 1) * (len(knots) - 1)
        return np.interp(np.linspace(0, len(knots) - 1, steps + 1), np.arange(len(knots)), knots)

    def points(self, columns: Sequence[int], count: int) -> FloatArray:
        """Return a mesh over some inputs, with a last axis that holds every input."""
        mesh = np.meshgrid(*(self.ticks(column, count) for column in columns), indexing="ij")
        points = np.tile(self.centre, (*mesh[0].shape, 1))
        points[..., list(columns)] = np.stack(mesh, axis=-1)
        return points

    def pick(self, values: FloatArray) -> FloatArray:
        """Return the shown output of values that the function gave."""
        return values[..., self.output] if self.function.value_shape else values

    def __call__(self, points: FloatArray) -> FloatArray:
        """Return the shown output's values."""
        return self.pick(self.function(points))

    def samples(self, columns: Sequence[int]) -> tuple[FloatArray, FloatArray] | None:
        """Return the data's values of these inputs, and their partial residuals.

        A partial residual is the function with the other inputs held, plus that row's residual.
        """
        if self.X is None or self.y is None:
            return None
        moved = np.tile(self.centre, (len(self.X), 1))
        moved[:, list(columns)] = self.X[:, list(columns)]
        return moved[:, list(columns)], self.y - self(self.X) + self(moved)

    def held(self, columns: Sequence[int]) -> str:
        """Say where the other inputs are held."""

        def place(i: int) -> str:
            levels = self.levels(i)
            return plain(levels.label(self.centre[i])) if levels else f"{self.centre[i]:.4g}"

        others = [f"{self.label(i)} = {place(i)}" for i in self.used if i not in columns]
        return f"at {', '.join(others)}" if others else ""

    def _with_rows(self, X: Any, y: Any) -> Self:
        function = self.function
        if y is None and isinstance(X, str | PathLike):
            raise InputError("X is a file, so y must name the column that the model predicts")
        if names_columns(y):  # of a data frame or a file, as in `fit`
            read = as_rows(X, y, None, None, function.input_names, None, function.input_levels)
            samples = in_memory(read.data, "A plot")
            X, y = samples.parts[0].values, samples.targets.values
        rows, _ = function.as_points(X)
        if not len(rows):
            raise InputError("X must hold at least one row")
        some = np.random.default_rng(0).choice(
            len(rows), min(len(rows), MOST_POINTS), replace=False
        )
        if y is None:
            return replace(self, X=rows[some].astype(np.float64))
        targets = real_array(by_name(in_row_order(y, "y", X), function.output_names, "y"), "y")
        if targets.shape[:1] != (len(rows),) or targets.size != len(rows) * function.outputs:
            raise InputError(
                f"y must have a row for each of the {len(rows)} of X, and a column an output"
            )
        targets = targets.reshape(len(rows), -1)[some, self.output]
        return replace(self, X=rows[some].astype(np.float64), y=targets.astype(np.float64))
