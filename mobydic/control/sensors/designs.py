"""The sensors that the search chooses between, and the terms and knots of each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.control.sensors.signals import MAX_LAG, Tap
from mobydic.control.sensors.wishes import Wishes
from mobydic.simplicial import Basis
from mobydic.simplicial.partition import Axis, grid_over
from mobydic.structure.structure import Structure

EVERY_LAG = MAX_LAG + 1
CURVE_MARGIN = (0.2, 0.5, 1.0)  # a curve's knots past the data, as shares of the way to the edge
BEND_LENGTH = 0.1  # of an axis: the unit of length in which derivatives are compared
LOWER_SHARE = 0.02  # what a derivative costs beside the next higher one


@dataclass(frozen=True)
class Design:
    """A point in the search. `windows` and `curved` have an entry for each of u, y and z."""

    family: str
    windows: tuple[int, ...]
    curved: tuple[int, ...] = (EVERY_LAG,) * 3
    """In an additive sensor, how many of the newest samples get a curve. The rest get a line."""
    intervals: int = 8
    stiffness: float = 1.0
    """A factor on the usual lam, or on the one that the user or `fit` chose."""
    degree: int = 2
    """That of the polynomials which a refined curve follows almost free of charge."""
    saturates: bool = False
    """Whether the estimate is held to the extremes at which the training values pile up."""


def terms_of(design: Design, wishes: Wishes) -> list[dict[Tap, Axis]]:
    """Return the axes of each term."""
    taps = wishes.taps(design.windows)
    varying = [tap for tap in taps if tap.signal not in wishes.constant or tap in wishes.needed]
    groups: Sequence[Sequence[Tap]] = [[tap] for tap in varying]
    if wishes.groups:
        grouped = set().union(*wishes.groups)
        groups = [*wishes.groups, *([tap] for tap in sorted(wishes.needed - grouped))]
    elif design.family == "full":
        groups = [varying] if varying else []
    elif design.family == "per-lag":
        by_lag = defaultdict(list)
        for tap in varying:
            by_lag[tap.lag].append(tap)
        groups = [by_lag[lag] for lag in sorted(by_lag)]
    terms = [{tap: _axis(design, wishes, tap, len(group)) for tap in group} for group in groups]
    return terms or [{tap: 1} for tap in taps[:1]]  # a constant still needs a cell to live on


def size_of(terms: Sequence[dict[Tap, Axis]]) -> int:
    """Count the vertices without building them."""
    return sum(
        prod(axis + 1 if isinstance(axis, int) else len(axis) for axis in term.values())
        for term in terms
    )


def structure_of(
    terms: Sequence[dict[Tap, Axis]], taps: Sequence[Tap], wishes: Wishes
) -> Structure:
    """Build the terms, over a column a tap."""
    built = [
        (
            grid_over(wishes.domain[:, [tap.signal for tap in term]], list(term.values())),
            map(taps.index, term),
        )
        for term in terms
    ]
    return Structure(Basis(built, len(taps)), order=2)


def roughness(structure: Structure, degree: int) -> FloatArray:
    """Return the penalty for refinement: the structure's own, but a plain curve may keep bending.

    Such a curve pays mostly for leaving a polynomial of this degree, so past the data it carries
    on its trend.
    """
    matrix = structure.penalty().matrix.toarray()
    if structure.smoothness is None:
        for (grid, _), span in zip(structure.basis.terms, structure.basis.slices, strict=True):
            if grid.dims == 1 and grid.size > degree + 1:
                matrix[span, span] = _curve_roughness(grid.unit_knots[0], degree)
    return np.asarray(matrix)


def _curve_roughness(knots: FloatArray, degree: int) -> FloatArray:
    """Add up the integrals of the squared derivatives, from the second to the degree's next."""
    rows, total = np.eye(len(knots)), np.zeros((len(knots), len(knots)))
    for order in range(1, degree + 2):
        widths = (knots[order:] - knots[:-order]) / order
        rows = np.diff(rows, axis=0) / widths[:, None]
        if order > 1:
            share = LOWER_SHARE ** (degree + 1 - order) * BEND_LENGTH ** (2 * order - 4)
            total += share * (rows.T * widths) @ rows
    return total


def _axis(design: Design, wishes: Wishes, tap: Tap, dims: int) -> Axis:
    """Even cells over the data, and wider ones from there to the edges of the domain."""
    signal = tap.signal
    is_old = tap.lag - wishes.newest[signal] >= design.curved[wishes.signals.kinds[signal]]
    if is_old:
        return 1
    if wishes.axes:
        return wishes.axes[signal]
    if design.intervals == 1 or signal in wishes.constant:
        return 1
    (low, high), (least, most) = wishes.box[:, signal], wishes.domain[:, signal]
    knots = np.linspace(low, high, design.intervals + 1)
    shares = np.array(CURVE_MARGIN if dims == 1 else [1.0] if dims == 2 else [])
    below, above = (
        shares * room if room > (high - low) / 4 else shares[:0]
        for room in (low - least, most - high)
    )
    knots = np.concatenate([low - np.flip(below), knots, high + above])
    knots[[0, -1]] = least, most
    return knots
