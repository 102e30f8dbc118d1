"""A composed function's constants in floating point, and how rounding passes through its parts.

Its code wraps that of its table, which is exported as any other. So the records here extend the
table's own: they hold no axes or weights themselves, and have the table's record as `table`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mobydic.arguments import FloatArray
from mobydic.errors import InputError
from mobydic.export.floating_point import FLOAT_TOLERANCE, FloatingPoint, Real, rounded_inward
from mobydic.export.layout import TableLayout
from mobydic.export.tolerance import allowed_rounding
from mobydic.simplicial import ComposedFunction
from mobydic.simplicial.composed import mapped_box
from mobydic.simplicial.model import ModelLike, parts_of
from mobydic.simplicial.projection import Stage

HEADROOM = 1.25  # on the bound of a stage's move, so that no rounding takes a move past it
# Roundings in a row's value beside one for each term: of its coefficients, of an input that was
# clamped to a rounded edge, and one to cover the products of errors.
FURTHER_ROUNDINGS = 3


class Rounding(NamedTuple):
    """Where exported code departs from a composed function, the rounding of its inputs included.

    Unlike one bound on the outputs, this charges a row's error only where that row acts.
    """

    first: FloatArray
    """The most by which each output is off before the projection."""
    signals: FloatArray
    """An entry for each of [x; y]. A row's value is off by at most |row| @ signals."""
    later: FloatArray
    """The most that each stage, and the last step, add to each output beside that."""

    def joined(self, other: "Rounding") -> "Rounding":
        """Return the rounding that covers both."""
        return Rounding(*map(np.maximum, self, other))


class SizedStage(NamedTuple):
    """A stage with finite bounds, and the sizes that its numbers can reach."""

    stage: Stage
    """It acts as the original. A bound that no signal comes near is moved inward."""
    before: FloatArray
    """The largest size of each entry of [x; y] as the stage starts."""
    reach: float
    """That of its move t."""
    after: FloatArray
    """That of each output as it ends."""


@dataclass(frozen=True, eq=False)
class ComposedLayout(TableLayout):
    """A composed function as generated code reads it."""

    function: Any
    """The `ComposedFunction`."""
    table: TableLayout | None = None

    @cached_property
    def columns(self) -> list[int]:
        """The inputs that are read."""
        return np.flatnonzero(np.isfinite(self.function.domain[0])).tolist()

    @cached_property
    def levels(self) -> dict[int, Any]:
        """No input is categorical."""
        return {}

    @cached_property
    def of_codes(self) -> Any:
        """The function itself."""
        return self.function

    @cached_property
    def output_range(self) -> FloatArray:
        """The box that the outputs are clipped to."""
        return np.array(self.function.projection.box)

    @cached_property
    def coordinates(self) -> FloatArray:
        """[M, c], which is the identity if the table reads x."""
        given, inputs = self.function.coordinates, self.function.inputs
        return np.eye(inputs, inputs + 1) if given is None else np.asarray(given)

    @cached_property
    def affine(self) -> FloatArray:
        """[K, k], which is zero if the function has none."""
        given, function = self.function.affine, self.function
        return np.zeros((function.outputs, function.inputs + 1)) if given is None else given

    @cached_property
    def unprojected_range(self) -> FloatArray:
        """Bounds on K x + k + T(z), as minima and maxima."""
        own = self.table.output_range if self.table else 0.0
        return mapped_box(self.affine, self.function.finite_domain) + own

    @cached_property
    def stages(self) -> list[SizedStage]:
        """The projection's stages, sized by interval arithmetic."""
        domain, outputs, sized = self.function.finite_domain, self.unprojected_range, []
        for stage in self.function.projection.stages:
            box = np.hstack([domain, outputs])
            values = mapped_box(np.pad(stage.rows, ((0, 0), (0, 1))), box)
            moves = np.zeros(2)
            for low, high, ends in zip(stage.lower, stage.upper, values.T, strict=True):
                moves = np.minimum(np.maximum(moves, low - ends[::-1]), high - ends[::-1])
            outputs = outputs + np.sort(np.outer(moves, stage.direction), axis=0)
            if np.isfinite(ends := np.array([stage.lower[-1], stage.upper[-1]])).all():
                # The last row holds afterwards, so y+ = y + direction * (its value - row @ [x; y]).
                kept = np.eye(box.shape[1])[domain.shape[1] :] - np.outer(
                    stage.direction, stage.rows[-1]
                )
                matrix = np.column_stack([kept, stage.direction, np.zeros(len(kept))])
                outputs = np.clip(mapped_box(matrix, np.column_stack([box, ends])), *outputs)
            reach = HEADROOM * float(np.abs(moves).max()) or 1.0
            far = np.abs(values).max(axis=0) + reach
            finite = Stage(
                stage.direction, stage.rows, *np.clip([stage.lower, stage.upper], -far, far)
            )
            sized.append(
                SizedStage(finite, np.abs(box).max(axis=0), reach, np.abs(outputs).max(axis=0))
            )
        return sized

    def input_error(self, shifts: FloatArray) -> FloatArray:
        """Bound the change in each output when every input moves by at most its shift."""
        none = np.zeros(self.function.outputs)
        signals = np.zeros(len(shifts) + self.function.outputs)
        return self.whole_error(self.with_inputs(Rounding(none, signals, none), shifts))

    def with_inputs(self, rounding: Rounding, shifts: FloatArray) -> Rounding:
        """Add the effect of errors in the inputs, each of at most its shift."""
        is_read = np.isfinite(self.function.domain[0])
        shifts = np.where(is_read, shifts, 0.0)
        first = rounding.first + np.abs(self.affine[:, :-1]) @ shifts
        if self.table:
            first += self.table.input_error(np.abs(self.coordinates[:, :-1]) @ shifts)
        signals = rounding.signals + np.pad(shifts, (0, self.function.outputs))
        return Rounding(first, signals, rounding.later)

    def whole_error(self, rounding: Rounding) -> FloatArray:
        """Bound the error of each output, everywhere.

        A stage is continuous, and on each piece it leaves y alone or sets one row to a bound. So an
        error passes through the worst of those pieces.
        """
        inputs, error = self.function.inputs, rounding.first
        for stage in self.function.projection.stages:
            along = stage.direction
            carried = np.abs(np.eye(len(along)) - along[:, None] * stage.rows[:, None, inputs:])
            pieces = carried @ error + np.outer(
                np.abs(stage.rows) @ rounding.signals, np.abs(along)
            )
            error = np.maximum(error, pieces.max(axis=0)) + rounding.later
        return np.asarray(error + rounding.later)

    def floating(self, unit: float, table_error: FloatArray | float) -> Rounding:
        """Return the rounding of floating point with this unit roundoff, given the table's own."""
        function, sizes = self.function, np.abs(self.function.finite_domain).max(axis=0)
        growth = (function.inputs + function.outputs + FURTHER_ROUNDINGS) * unit
        first = growth * np.abs(self.affine) @ np.append(sizes, 1) + table_error
        if self.table:
            first += self.table.input_error(growth * np.abs(self.coordinates) @ np.append(sizes, 1))
            first += growth * np.abs(self.table.output_range).max(axis=0)
        sizes = np.pad(sizes, (0, function.outputs))
        later = 2 * unit * np.abs(self.output_range).max(axis=0)
        for stage, before, reach, after in self.stages:
            sizes = np.maximum(sizes, before)
            later = np.maximum(later, unit * (4 * reach * np.abs(stage.direction) + after))
        # Rounding a bound, and subtracting the value from it, are two more errors of a row's size.
        return Rounding(first, (growth + 2 * unit) * sizes, later)

    @cached_property
    def python_error(self) -> FloatArray:
        """A bound on the rounding in each output of the Python function itself."""
        unit = float(np.finfo(np.float64).eps) / 2
        return self.whole_error(self.floating(unit, self.table.python_error if self.table else 0.0))


def layout_of(model: ModelLike) -> TableLayout:
    """Lay out any model's function, be it a plain table or composed."""
    parts = parts_of(model)
    if not isinstance(whole := parts.whole, ComposedFunction):
        return TableLayout.of(model)
    table = None if whole.table is None else TableLayout.of(whole.table)
    return ComposedLayout(whole, (), (), parts.approximation_error, table=table)


@dataclass(frozen=True, eq=False)
class ComposedFloat(FloatingPoint):
    """A composed function in `float` or `double`."""

    layout: ComposedLayout
    table: FloatingPoint | None = None

    @classmethod
    def around(cls, layout: ComposedLayout, real: Real, tolerance: ArrayLike | None = None) -> Self:
        """Round the constants, or refuse with the reason why the type cannot hold them."""
        table = None
        if layout.table:
            ranges = np.ptp(layout.output_range, axis=0) + np.ptp(layout.table.output_range, axis=0)
            allowed = FLOAT_TOLERANCE * ranges if real is np.float32 and ranges.all() else None
            table = FloatingPoint.of(layout.table, real, allowed)
        plan = cls(layout, real, (), table=table)
        sizes = [np.abs(sized.stage.rows) @ sized.before + sized.reach for sized in layout.stages]
        sizes += [np.abs(layout.unprojected_range), np.abs(layout.function.finite_domain)]
        if max(size.max() for size in sizes) > float(np.finfo(real).max) / 4:
            raise InputError(f"The function's numbers are too large for {plan.type_name}")
        most = np.inf if tolerance is None else allowed_rounding(tolerance, layout)
        if tolerance is not None and (too_large := plan.worst_error > most).any():
            k = int(np.argmax(too_large))
            error = layout.approximation_error[k] + plan.worst_error[k]
            raise InputError(
                f"Output {k} can be off by {error:.3g} in {plan.type_name}, which is more than "
                "the tolerance"
            )
        return plan

    @property
    def worst_error(self) -> FloatArray:
        """For each output, a bound on the distance from the Python function."""
        return self.layout.whole_error(self._own_rounding) + self.layout.python_error

    @property
    def input_error(self) -> FloatArray:
        """The most that rounding the inputs to this type adds to each output's error."""
        return self.layout.input_error(self._input_shifts)

    @property
    def rounding(self) -> Rounding:
        """Where the code departs from the function, for inputs that were rounded to this type."""
        return self.layout.with_inputs(self._own_rounding, self._input_shifts)

    @cached_property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """The constants of the code, beside those of the table, by name."""
        function, inward = self.layout.function, rounded_inward(self.layout.output_range, self.real)
        found = {"domain": function.finite_domain.T, "limits": inward.T}
        found |= {"coordinates": function.coordinates, "affine": function.affine}
        for number, (stage, *_) in enumerate(self.layout.stages):
            found[f"rows{number}"] = np.column_stack([stage.rows, stage.lower, stage.upper])
            found[f"direction{number}"] = stage.direction[None]
        return {name: array.astype(self.real) for name, array in found.items() if array is not None}

    @property
    def own_bytes(self) -> int:
        """The size of the constants, without the table's."""
        return sum(array.nbytes for array in self.arrays.values())

    @property
    def own_products(self) -> int:
        """The multiplications of one call, without the table's."""
        function = self.layout.function
        maps = sum(m[:, :-1].size for m in (function.coordinates, function.affine) if m is not None)
        return int(maps + sum(s.rows.size + s.direction.size for s in function.projection.stages))

    @property
    def _own_rounding(self) -> Rounding:
        return self.layout.floating(self._unit, self.table.worst_error if self.table else 0.0)

    @property
    def _input_shifts(self) -> FloatArray:
        return np.asarray(self._unit * np.abs(self.layout.function.finite_domain).max(axis=0))

    @property
    def _unit(self) -> float:
        return float(np.finfo(self.real).eps) / 2
