"""How users describe a grid: a domain, and a partition of each axis by a count or by knots."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from mobydic.arguments import (
    FloatArray,
    column_index,
    entries,
    finite_array,
    is_sequence,
    real_array,
    whole_number,
)
from mobydic.errors import InputError
from mobydic.simplicial.grid import Grid, check_size, checked_knots, rounding_margin

Axis: TypeAlias = int | FloatArray
"""A count of even intervals, or knots."""


def checked_domain(value: Any, dims: int | None, name: str) -> FloatArray:
    """Return a box as 2 x dims, the minima and the maxima. A `dims` of None takes any number."""
    domain = finite_array(value, name)
    if dims in (1, None) and domain.shape in ((2,), (1, 2)):
        domain = domain.reshape(2, 1)
    if (
        domain.ndim != 2
        or len(domain) != 2
        or domain.size == 0
        or dims not in (None, len(domain.T))
    ):
        raise InputError(
            f"{name} must be 2 x {dims or 'n'}, a row of minima and a row of maxima, "
            f"not of shape {domain.shape}"
        )
    for low, high in domain.T:
        if low >= high:
            raise InputError(
                f"{name} must hold minima, then greater maxima, but runs from {low:g} to {high:g}"
            )
    return domain


def checked_ranges(
    value: Mapping[Any, Any], dims: int, names: Sequence[str] | None
) -> dict[int, FloatArray]:
    """Return the (low, high) of each input that a domain such as `{"speed": (0, 6000)}` names."""
    ranges = {}
    for column, ends in value.items():
        k = column_index(column, dims, names, "input in domain")
        if k in ranges:
            raise InputError(f"domain names {column!r} twice")
        if np.size(real_array(ends, f"domain[{column!r}]")) != 2:
            raise InputError(f"domain[{column!r}] must be a pair (low, high), not {ends!r}")
        ranges[k] = checked_domain(ends, 1, f"domain[{column!r}]")[:, 0]
    return ranges


def with_ranges(box: FloatArray, ranges: Mapping[int, FloatArray]) -> FloatArray:
    """Return the box, with these ranges in place of its own."""
    return np.transpose([ranges.get(k, own) for k, own in enumerate(box.T)]).copy()


def checked_axes(value: Any, dims: int, name: str) -> list[Axis]:
    """Return each axis of a partition: one count for all, or a count or knots for each."""
    return [checked_axis(axis, name) for axis in listed_axes(value, dims, name)]


def listed_axes(value: Any, dims: int, name: str) -> list[Any]:
    """Split a user's partition into an entry for each axis, which is not checked yet."""
    if isinstance(value, Grid):
        value = value.knots
    axes = entries(value) if is_sequence(value) else [value]
    if len(axes) == 1 and (dims == 1 or not is_sequence(axes[0])):
        axes *= dims  # one entry serves every input
    elif dims == 1 and not any(map(is_sequence, axes)):
        axes = [axes]  # the knots of the only input
    if len(axes) != dims:
        raise InputError(
            f"{name} must be one count of intervals, or a count or knots for each of the "
            f"{dims} inputs, but has {len(axes)} entries"
        )
    return axes


def checked_axis(value: Any, name: str) -> Axis:
    """Return one axis of a partition: a single number is a count, and several are knots."""
    if type(value) is not int and finite_array(value, name).size != 1:
        return checked_knots(value, name)
    return whole_number(value, f"The count of intervals in {name}", least=1)


def spanned(axes: Sequence[Axis | None], box: FloatArray) -> FloatArray:
    """Return the box, with the range of each axis that has knots taken from them."""
    domain = box.copy()
    for i, axis in enumerate(axes):
        if isinstance(axis, np.ndarray):
            domain[:, i] = axis[0], axis[-1]
    return domain


def require_span(axes: Sequence[Axis | None], domain: FloatArray, name: str) -> None:
    """Raise an error unless all knots start and end on the bounds of the domain."""
    ends = spanned(axes, domain)
    differs = (np.abs(ends - domain) > rounding_margin(domain)).any(axis=0)
    if differs.any():
        i = np.argmax(differs)
        raise InputError(
            f"The knots in {name} must start and end on the domain's bounds, but run from "
            f"{ends[0, i]} to {ends[1, i]} where those are {domain[0, i]} and {domain[1, i]}"
        )


def checked_grid(value: Any, domain: FloatArray, name: str) -> Grid:
    """Return the grid of a user's counts or knots over a domain."""
    axes = checked_axes(value, domain.shape[1], name)
    require_span(axes, domain, name)
    return grid_over(domain, axes)


def flat_axes(box: FloatArray) -> list[int]:
    """Return the axes on which the box has no width beyond rounding."""
    return [i for i, is_flat in enumerate(box[1] - box[0] <= rounding_margin(box)) if is_flat]


def grid_over(domain: FloatArray, axes: Sequence[Axis]) -> Grid:
    """Build the grid, spreading each count of intervals evenly over the domain."""
    check_size([axis + 1 if isinstance(axis, int) else len(axis) for axis in axes])
    return Grid(
        np.linspace(low, high, axis + 1) if isinstance(axis, int) else axis
        for low, high, axis in zip(domain[0], domain[1], axes, strict=True)
    )
