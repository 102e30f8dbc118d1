"""A function's constants in `float` or `double`, with a bound on the error of computing with them.

The cheapest arithmetic is tried first. If that would miss the tolerance, the tables are centred on
zero. If it still would, the axes that add most error get corrections for their rounded knots.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mobydic.arguments import FloatArray
from mobydic.errors import InputError
from mobydic.export.layout import KnotAxis, TableLayout
from mobydic.export.tolerance import allowed_rounding
from mobydic.simplicial.grid import rounding_margin

FLOAT_TOLERANCE = 1e-5  # the error that float may add by default, relative to an output's range
RANGE_STEPS, CELL_STEPS = 4096, 4  # the fewest floats that resolve a signal's range, and a cell

CENTRING_GAIN = 0.8  # centred weights are harder to read, so they must cut the error to this share

Real = type[np.floating[Any]]


class Locator(NamedTuple):
    """How the generated code finds a value's place on one axis."""

    method: Literal["even", "search", "exact"]
    """By one multiplication; by bisection; or by bisection with corrections for rounded knots."""
    knots: NDArray[Any]
    """The knots, rounded to the type."""
    error: float
    """A bound on the error of a place, in cells."""
    scale: Any = None
    """For "even": the cells per unit of the input."""
    excess: Any = None
    """For "exact": how far each knot, rounded up, lies above the true one."""


@dataclass(frozen=True, eq=False)
class FloatingPoint:
    """Rounded tables, whose sum plus `base` is the function."""

    layout: TableLayout
    real: Real
    locators: tuple[Locator, ...]
    centred: bool = False
    is_rewritable: bool = False
    """If so, nothing but the tables depends on the weights, and no finite weights overflow."""

    @classmethod
    def of(
        cls,
        layout: TableLayout,
        real: Real,
        tolerance: ArrayLike | None = None,
        is_rewritable: bool = False,
    ) -> Self:
        """Round a function's constants, or refuse with the reason why the type cannot hold it."""
        _require_room(layout, real)
        plan = cls(layout, real, tuple(_cheapest(axis, real) for axis in layout.axes))
        allowed = _allowed_error(layout, real, tolerance)
        plan = plan._for_any_weights() if is_rewritable else plan._refined(allowed)
        if (too_large := plan.worst_error > allowed).any():
            output = np.argmax(too_large)
            low, high = layout.output_range[:, output]
            asked = (
                "the tolerance" if tolerance is not None else f"{FLOAT_TOLERANCE:g} of its range"
            )
            own = 0 if tolerance is None else layout.approximation_error[output]
            advice = ", or use double" if real is np.float32 else ""
            raise InputError(
                f"Output {output} runs from {low:.12g} to {high:.12g} and can be off by "
                f"{own + plan.worst_error[output]:.3g} in {plan.type_name}, which is more than "
                f"{asked}. Give a larger tolerance{advice}"
            )
        return plan

    @property
    def type_name(self) -> str:
        """The type as C names it."""
        return "float" if self.real is np.float32 else "double"

    @cached_property
    def base(self) -> NDArray[Any]:
        """The constant that is added to each output: the middle of its range if centred, else 0."""
        return (self.layout.output_range.mean(axis=0) * self.centred).astype(self.real)

    @cached_property
    def weights(self) -> tuple[NDArray[Any], ...]:
        """Each term's table."""
        return tuple(table.astype(self.real) for table in self._unrounded)

    @property
    def headroom(self) -> int:
        """The power of two that rewritable weights are divided by, so that no sum overflows.

        A term of n axes adds a weight and n differences, each up to twice the largest weight, and
        then its factor multiplies it.
        """
        reach = sum(ceil(max(t.scale, 1)) * (1 + 2 * len(t.axes)) for t in self.layout.tables)
        return 2 ** reach.bit_length() if self.is_rewritable else 1

    @cached_property
    def knot_owners(self) -> list[int]:
        """For each axis, the first that is searched on the same knots. Only its list is stored."""
        first: dict[object, int] = {}
        return [
            number
            if locator.method == "even"
            else first.setdefault((locator.method, axis.knots.tobytes()), number)
            for number, (axis, locator) in enumerate(
                zip(self.layout.axes, self.locators, strict=True)
            )
        ]

    @cached_property
    def bounds(self) -> NDArray[Any]:
        """The least and the greatest value of each input that count as inside the domain."""
        domain, outward = self.layout.function.domain, np.array([[-1], [1]], self.real)
        if self.real is np.float64:
            return domain + outward * rounding_margin(domain)
        return np.nextafter(domain.astype(self.real), outward * np.inf)

    @property
    def worst_error(self) -> FloatArray:
        """For each output, a bound on the distance from the Python function inside the domain."""
        return self._arithmetic_error + self._place_errors.sum(axis=0) + self.layout.python_error

    @property
    def input_error(self) -> FloatArray:
        """The most that rounding the inputs to this type adds to each output's error."""
        sizes = np.nan_to_num(np.abs(self.layout.function.domain).max(axis=0), posinf=0)
        return self.layout.input_error(_rounding(sizes, self.real))

    @cached_property
    def _unrounded(self) -> list[FloatArray]:
        """Each term's table before rounding. Together they give the function less `base`."""
        tables = [table.weights for table in self.layout.tables]
        if not self.centred:
            return tables
        middles = [(table.min(axis=0) + table.max(axis=0)) / 2 for table in tables]
        middles[0] = self.base - sum(middles[1:], np.zeros(1))
        return [table - middle for table, middle in zip(tables, middles, strict=True)]

    @property
    def _place_errors(self) -> FloatArray:
        """What the error of the place on each axis adds to each output, as axes x outputs."""
        return self.layout.sensitivity * [[locator.error] for locator in self.locators]

    @cached_property
    def _arithmetic_error(self) -> FloatArray:
        """A first-order bound on the rounding of the weights and of each operation in the C."""
        error, reach = np.zeros((2, self.layout.function.outputs))
        for table, exact, held in zip(
            self.layout.tables, self._unrounded, self.weights, strict=True
        ):
            size = np.abs(exact).max(axis=0)
            scale, blends = table.scale, len(table.axes) - table.walked
            # A walk adds up its steps and then the corner. Each blend rounds a whole value.
            partial_sums = table.steepest[: table.walked].cumsum(axis=0)[1:]
            whole_values = max(blends, 1) * _rounding(size, self.real)
            error += scale * (np.abs(held - exact).max(axis=0) + whole_values)
            error += scale * np.finfo(self.real).eps * table.steepest.sum(axis=0)
            error += scale * _rounding(partial_sums, self.real).sum(axis=0)
            if table.factor is not None:
                size = scale * size
                error += _rounding(size, self.real)
            error += _rounding(reach + size, self.real) * (reach > 0)
            reach += size
        error += _rounding(reach + np.abs(self.base), self.real) * self.centred
        if self.is_rewritable:  # a tiny weight loses digits when it is divided by the headroom
            error += self.headroom**2 * float(np.finfo(self.real).smallest_subnormal)
        return error * 1.001  # covers the second-order terms, which are left out above

    def _refined(self, allowed: FloatArray) -> Self:
        """Return the cheapest form that is within the allowed error, or else the most exact."""
        plan = self
        # Extrapolation magnifies the weights' rounding, and centring makes that smaller.
        extends = self.real is np.float32 and self.layout.function.outside == "extend"
        if extends or (plan._arithmetic_error > allowed / 3).any():
            plan = plan._centred_if_better()
        for number in np.argsort(-(plan._place_errors / allowed).max(axis=1)):
            if (plan.worst_error > allowed).any():
                plan = plan._with_exact_axis(number)
        return plan

    def _for_any_weights(self) -> Self:
        """Return the rewritable form. Its axes allow for a cell that rises by the whole range."""
        plan = replace(self, is_rewritable=True)
        share = FLOAT_TOLERANCE / 2 / max(len(table.axes) for table in self.layout.tables)
        for number, locator in enumerate(self.locators):
            if locator.error > share:
                plan = plan._with_exact_axis(number)
        return plan

    def _centred_if_better(self) -> Self:
        """Return the centred form, if that clearly lowers the error of some output."""
        if self.layout.factors:  # a shift of such a table would not be a constant
            return self
        centred = replace(self, centred=True)
        return (
            centred
            if (centred._arithmetic_error < CENTRING_GAIN * self._arithmetic_error).any()
            else self
        )

    def _with_exact_axis(self, number: int) -> Self:
        """Return a copy that locates values on one axis by the method "exact", if it is better."""
        locators = list(self.locators)
        exact = _exact(self.layout.axes[number], self.real)
        locators[number] = min(locators[number], exact, key=lambda locator: locator.error)
        return replace(self, locators=tuple(locators))


def rounded_inward(limits: FloatArray, real: Real) -> NDArray[Any]:
    """Round lower and upper limits towards each other, so that the rounded ones keep them."""
    with np.errstate(over="ignore"):
        low, high = limits.astype(real)
    low = np.where(low < limits[0], np.nextafter(low, real(np.inf)), low)
    high = np.where(high > limits[1], np.nextafter(high, real(-np.inf)), high)
    return np.array([np.minimum(low, high), high], real)


def _allowed_error(layout: TableLayout, real: Real, tolerance: ArrayLike | None) -> FloatArray:
    """Return the rounding error that each output may have."""
    if tolerance is not None:
        return allowed_rounding(tolerance, layout)
    if real is np.float64:  # as precise as the Python function, which is all that can be asked
        return np.full(layout.function.outputs, np.inf)
    span = np.ptp(layout.output_range, axis=0)
    # A narrow output far from 0 loses most of the tolerance in the rounding of the result itself.
    # That is allowed on top, as long as there are RANGE_STEPS floats in the range.
    last = _rounding(np.abs(layout.output_range).max(axis=0), real)
    allowed = FLOAT_TOLERANCE * span
    unavoidable = (last > allowed * 0.9) & (2 * last * RANGE_STEPS <= span)
    return np.where(layout.constant, np.inf, allowed + last * unavoidable)


def _rounding(size: ArrayLike, real: Real) -> FloatArray:
    """Return the most that rounding changes a result of up to this size."""
    return np.spacing(np.nextafter(np.asarray(size, real), real(0))).astype(np.float64) / 2


def _require_room(layout: TableLayout, real: Real) -> None:
    """Refuse a function that overflows `float`, or whose axes it cannot resolve."""
    if real is np.float64:
        return
    largest = float(np.finfo(real).max) / 1.001
    reach = sum(
        max(t.scale, 1) * (np.abs(t.weights).max(axis=0) + t.steepest.sum(axis=0))
        for t in layout.tables
    )
    if np.max(reach) > largest:
        raise InputError(
            f"Weights of size {np.abs(layout.function.weights).max():g} overflow float, which "
            f"ends at {largest:.2g}. Use double, or rescale the outputs"
        )
    for axis in layout.axes:
        knots, subject = axis.knots, f"input {axis.column}"
        if max(-knots[0], knots[-1], knots[-1] - knots[0]) > largest:
            raise InputError(
                f"The range {knots[0]:g} to {knots[-1]:g} of {subject} overflows float, which "
                f"ends at {largest:.2g}. Use double, or rescale that input"
            )
        for ends, steps in ((knots[[0, -1]], RANGE_STEPS), (knots, CELL_STEPS)):
            spacing = 2 * _rounding(np.maximum(-ends[:-1], ends[1:]), real)
            if (too_narrow := np.diff(ends) < steps * spacing).any():
                at = np.argmax(too_narrow)
                raise InputError(
                    f"float cannot resolve {subject} from {ends[at]} to {ends[at + 1]}: its values "
                    f"there are {spacing[at]:g} apart. Use double, or shift that input towards 0"
                )


def _cheapest(axis: KnotAxis, real: Real) -> Locator:
    """Return the locator "even" if the knots are even to the type's precision, or else "search"."""
    knots, numbers, limits = axis.knots.astype(real), np.arange(axis.cells + 1), np.finfo(real)
    span = axis.knots[-1] - axis.knots[0]
    if axis.drift <= 8 * limits.eps * axis.cells and axis.cells / span < float(limits.max):
        scale = real(axis.cells / span)
        misplaced = np.abs((axis.knots.astype(np.longdouble) - knots[0]) * scale - numbers).max()
        subtracting = _rounding(span, real) * float(scale) * (knots[0] != 0)
        error = misplaced + subtracting + _rounding(axis.cells, real)
        return Locator("even", knots, float(error), scale)
    misplaced = max(
        np.abs(np.interp(points, among, numbers) - numbers).max()
        for points, among in ((knots, axis.knots), (axis.knots, knots))
    )
    return Locator("search", knots, float(misplaced) + 1.5 * float(limits.eps))


def _exact(axis: KnotAxis, real: Real) -> Locator:
    """Return the locator "exact". Its knots are rounded up, so comparisons pick the true cell."""
    knots = axis.knots.astype(real)
    knots = np.where(knots < axis.knots, np.nextafter(knots, real(np.inf)), knots)
    error = 3.5 * float(np.finfo(real).eps)
    return Locator("exact", knots, error, excess=(knots - axis.knots).astype(real))
