"""`mobydic.invert`, and what it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil, prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.approximation.error_search import MeasuredErrors
from mobydic.approximation.result import size_in_words
from mobydic.arguments import (
    FloatArray,
    column_index,
    is_sequence,
    one_of,
    positive_for_each,
    whole_number,
)
from mobydic.constraints import Monotone
from mobydic.constraints.rows import merged_knots
from mobydic.errors import ConvergenceError, InputError, OutsideDomainError, TooLargeError
from mobydic.inversion.swap import Swap
from mobydic.inversion.tabulating import Tabulator, round_trip_errors
from mobydic.progress import progress, working
from mobydic.simplicial import Basis, Grid, ModelParts, PWASFunction
from mobydic.simplicial.basis import checked_interpolation
from mobydic.simplicial.function import OUTSIDE_RULES
from mobydic.simplicial.model import ModelLike, parts_of
from mobydic.simplicial.partition import (
    checked_axis,
    checked_domain,
    checked_ranges,
    listed_axes,
    with_ranges,
)
from mobydic.simplicial.points import by_name

DEFAULT_ERROR = 0.01  # of each solved input's range, as in `approximate`
SAFETY = 0.98  # of max_error, since the search for the worst point may fall a little short
GROWTH = (1.25, 4.0)  # the least and the most by which the search enlarges a table that fails
USUAL_VERTICES, MOST_VERTICES = 2**12, 2**15  # without and with max_weights. More take minutes


@dataclass(frozen=True, eq=False, repr=False)
class Inverse:
    """What `invert` returns: the table g of an inverse, with its round-trip error.

    That error is |g(f(x)) - x|, in the units of f's inputs. A figure is a number if one input was
    solved for, and otherwise an array with an entry for each.

    Example:
        >>> import mobydic
        >>> f = mobydic.PWASFunction.from_table([0, 1, 3], [10, 20, 24])
        >>> inverse = mobydic.invert(f)
        >>> inverse.function([15, 22]).tolist(), inverse.max_error < 1e-12
        ([0.5, 2.0], True)
    """

    function: PWASFunction
    """The table: call it, save it or export it. f's outputs stand where its solved inputs were."""
    _measured: MeasuredErrors
    _places: tuple[str, ...]

    @property
    def max_error(self) -> Any:
        """The largest round-trip error that a search of fresh points found. It is not a proof."""
        return self._figure(self._measured.worst)

    @property
    def rmse(self) -> Any:
        """The root-mean-square round-trip error, at points spread evenly over f's domain."""
        return self._figure(self._measured.rms)

    @property
    def worst_point(self) -> FloatArray:
        """Where `max_error` is, among the inputs that f reads: a point, or a row for each."""
        return self._measured.where if self.function.value_shape else self._measured.where[0]

    def summary(self) -> str:
        """Return a few lines on the size and the round-trip errors."""
        table, found = self.function, self._measured
        lines = [
            f"Inverse from {', '.join(table.input_labels)}: {size_in_words(table)}. Round trip:"
        ]
        for name, rms, worst, place in zip(
            table.output_labels, found.rms, found.worst, self._places, strict=True
        ):
            lines.append(f"  {name}: RMS error {rms:.3g}, largest error {worst:.3g} at {place}")
        return "\n".join(lines)

    def model_parts(self) -> ModelParts:
        """Return what `save`, the plots and the exports read."""
        return ModelParts(self.function, max_error=self._measured.worst)

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        return f"<Inverse: weights {self.function.size}, max_error {self.max_error}>"

    def _figure(self, values: FloatArray) -> Any:
        return values if self.function.value_shape else float(values[0])


@working("Inverting")
def invert(
    model: ModelLike,
    input: Sequence[int | str] | int | str | None = None,
    *,
    grid: Any = None,
    max_error: ArrayLike | None = None,
    max_weights: int | None = None,
    domain: ArrayLike | Mapping[Any, ArrayLike] | None = None,
    interpolation: str | None = None,
    outside: str = "clamp",
) -> Inverse:
    """Tabulate the g with g(f(u, z), z) = u, minimising the largest round-trip error in u.

    Args:
        model: The function f, or any model that holds one.
        input: The inputs u to solve for, one for each output, by index or name. None is all the
            numbers that f reads. The inverse takes output k in the place of the k-th of these.
        grid: For the inverse's inputs: one count of intervals, or a count or knots for each.
            None for an input that is kept takes f's own knots.
        max_error: In place of a grid: the round-trip error to meet, as one number or one for each
            u. None aims at 1% of each one's range. The inverse of a curve is exact if it fits.
        max_weights: In place of a grid: a cap on the size. Without `max_error`, it is used up.
        domain: The part of f's domain to invert: the ranges of some inputs, as in
            `{"throttle": (5, 80)}`, or two rows, the minima and the maxima.
        interpolation: How the inverse is read between its knots. None is as f is read.
        outside: The inverse's rule for points outside its domain, as in `fit`.

    Returns:
        The table as `.function`, with its round-trip errors.

    Raises:
        NotInvertibleError: f is not one-to-one. The message names the place.
        ConvergenceError: No table within the cap on its size meets `max_error`.

    Example:
        Which throttle gives a torque of 60 at a speed of 2?

        >>> import mobydic
        >>> names = {"input_names": ("speed", "throttle"), "output_names": "torque"}
        >>> f = mobydic.PWASFunction.from_table([[1, 3], [0, 1]], [[0, 100], [-20, 80]], **names)
        >>> g = mobydic.invert(f, "throttle").function
        >>> g.input_names, round(float(g([2, 60])), 3)
        (('speed', 'torque'), 0.7)
    """
    parts = parts_of(model)
    if parts.kind != "function":
        raise InputError(f"invert takes a function or a fit, not a {parts.kind}")
    f = parts.function
    one_of(outside, OUTSIDE_RULES, "outside rule")
    interpolation = checked_interpolation(interpolation or f.interpolation)
    if grid is not None and (max_error is not None or max_weights is not None):
        raise InputError("Give a grid, or max_error and max_weights, but not both")
    read = np.flatnonzero(np.isfinite(f.domain[0])).tolist()
    solved = _solved_inputs(f, input, read)
    swap = _swap(f, read, solved, domain)
    units = _checked_units(max_error, swap)
    cap = _most_vertices(max_weights, swap)
    sign = swap.orientation()

    is_curve = len(read) == 1 and not f.basis.has_factors and grid is None
    if is_curve and (max_weights is None or swap.grid.size <= cap):
        table = _exact_curve(swap, interpolation)
        measured = round_trip_errors(swap, table)
    else:
        # Where f never reaches a value, only this keeps the inverse along one input monotone.
        shape = [Monotone(swap.solved[0], sign > 0)] if len(solved) == 1 else []
        tabulator = Tabulator(swap, cap, units, interpolation, shape)
        if len(solved) > 1:
            swap.require_no_overlap()
        if grid is not None:
            table, measured = _on_grid(tabulator, grid)
        elif max_weights is not None and max_error is None:
            table, measured = tabulator.table(tabulator.best_grid())
        else:
            table, measured = _within_error(tabulator, is_required=max_error is not None)

    function = replace(_on_all_inputs(table, f, read, solved), outside=outside)
    return Inverse(function, measured, tuple(map(swap.place, measured.where)))


def _on_all_inputs(
    table: PWASFunction, f: PWASFunction, read: list[int], solved: list[int]
) -> PWASFunction:
    """Give the inverse's table the unread inputs and the levels of f, and f's names exchanged."""
    terms = [(table.basis.terms[0].grid, read)]
    basis = Basis(terms, f.inputs, interpolation=table.interpolation, levels=f.basis.levels)
    function = PWASFunction(basis, table.weights.reshape(-1, *f.value_shape))
    if f.input_names is None:
        return function
    names = list(f.input_names)
    for column, name in zip(solved, f.output_labels, strict=True):
        names[column] = name
    return replace(
        function,
        input_names=tuple(names) if len(set(names)) == len(names) else None,
        output_names=tuple(f.input_names[column] for column in solved),
    )


def _solved_inputs(f: PWASFunction, given: Any, read: list[int]) -> list[int]:
    """Return the columns of the inputs to solve for: one for each output, and none categorical."""
    numeric = [column for column in read if column not in f.basis.levels]
    listed = numeric if given is None else given if is_sequence(given) else [given]
    solved = [column_index(each, f.inputs, f.input_labels, "input") for each in listed]
    if len(solved) != f.outputs or len(set(solved) & set(numeric)) != f.outputs:
        raise InputError(
            f"An inverse solves for as many inputs as the function has outputs. As input, name "
            f"{f.outputs} of the numbers that it reads: "
            + ", ".join(f.input_labels[k] for k in numeric)
        )
    return solved


def _swap(f: PWASFunction, read: list[int], solved: list[int], domain: Any) -> Swap:
    """Return the map on the inputs that f reads, over the part of its domain to invert."""
    box = f.domain
    if domain is not None:
        if isinstance(domain, Mapping):
            box = with_ranges(box, checked_ranges(domain, f.inputs, f.input_labels))
        else:
            box = checked_domain(by_name(domain, f.input_names, "domain"), f.inputs, "domain")
        box = np.where(np.isin(range(f.inputs), list(f.basis.levels)), f.domain, box)
        if (beyond := f.basis.beyond(box).any(axis=0)).any():
            k = int(beyond.argmax())
            raise OutsideDomainError(
                f"domain must lie within the function's, in which {f.input_labels[k]} is "
                f"{f.domain[0, k]:g} to {f.domain[1, k]:g}"
            )
    axes = []
    for column in read:
        terms = (term for term in f.basis.terms if column in term.columns)
        own = [term.grid.knots[term.columns.index(column)] for term in terms]
        knots = merged_knots(each.clip(*box[:, column]) for each in [box[:, column], *own])
        axes.append(np.append(knots[:-1], box[1, column]))
    basis = f.basis.of_inputs(read)
    narrowed = replace(f, basis=basis.changed(levels=None), outside="clamp", input_names=None)
    labels = tuple(f.input_labels[column] for column in read)
    return Swap(narrowed, list(map(read.index, solved)), Grid(axes), labels, basis.levels)


def _checked_units(max_error: Any, swap: Swap) -> FloatArray:
    """Return the error that is allowed in each solved input."""
    if max_error is None:
        return DEFAULT_ERROR * np.ptp(swap.grid.domain, axis=0)[swap.solved]
    return positive_for_each(max_error, "max_error", len(swap.solved), "input that is solved for")


def _most_vertices(max_weights: Any, swap: Swap) -> int:
    if max_weights is None:
        return USUAL_VERTICES
    outputs = len(swap.solved)
    weights = whole_number(max_weights, "max_weights", least=prod(swap.least_shape) * outputs)
    return min(weights // outputs, MOST_VERTICES)


def _exact_curve(swap: Swap, interpolation: str) -> PWASFunction:
    """A piecewise-linear curve's inverse is the same curve, with knots and values exchanged."""
    points = swap.grid.vertices()
    return PWASFunction.from_table(swap(points).T, points, interpolation=interpolation)


def _on_grid(tabulator: Tabulator, grid: Any) -> tuple[PWASFunction, MeasuredErrors]:
    swap = tabulator.swap
    listed = listed_axes(grid, swap.grid.dims, "grid")
    if any(listed[k] is None for k in swap.solved):
        raise InputError("grid needs a count or knots for each output of the function")
    own = zip(listed, swap.grid.knots, strict=True)
    axes = [knots if axis is None else checked_axis(axis, "grid") for axis, knots in own]
    cells = replace(tabulator, size=0).grid_of(axes)
    if cells.size > MOST_VERTICES:
        raise TooLargeError(f"An inverse may have {MOST_VERTICES:,} vertices, not {cells.size:,}")
    return replace(tabulator, size=cells.size).table(cells)


def _within_error(largest: Tabulator, is_required: bool) -> tuple[PWASFunction, MeasuredErrors]:
    """Return the first of ever larger tables whose errors are within the tabulator's units.

    If none is, return the largest, unless that error `is_required`.
    """
    dims, size = largest.swap.grid.dims - len(largest.swap.levels), prod(largest.swap.least_shape)
    with progress("Searching for a grid", unit="grids") as report:
        while True:
            tabulator = replace(largest, size=size)
            table, measured = tabulator.table(tabulator.best_grid())
            report(1)
            excess = measured.worst / (SAFETY * largest.units)
            if excess.max() <= 1 or (size >= largest.size and not is_required):
                return table, measured
            if size >= largest.size:
                break
            # The error falls at best with the squared width of the cells, so this is no overshoot.
            growth = np.clip(excess.max() ** (dims / 2), *GROWTH)
            size = min(ceil(size * growth), largest.size)
    k = excess.argmax()
    raise ConvergenceError(
        f"No inverse of up to {size * table.outputs:,} weights was found with a round-trip error "
        f"of {largest.units[k]:.3g}: it is still {measured.worst[k]:.3g} at "
        f"{largest.swap.place(measured.where[k])}, where the function may be nearly flat. Raise "
        "max_error or max_weights, or invert a part of it, with domain"
    )
