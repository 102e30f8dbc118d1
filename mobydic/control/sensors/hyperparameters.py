"""The hyperparameters of a sensor, and the terms, knots and roughness penalty that they give."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import linalg

from mobydic.arguments import BoolArray, FloatArray
from mobydic.control.sensors.search_space import SensorSearchSpace
from mobydic.control.sensors.settings import EVERY_LAG, STARTING_INTERVALS
from mobydic.control.sensors.signals import KINDS, Tap
from mobydic.simplicial import Basis
from mobydic.simplicial.partition import Axis, grid_over
from mobydic.structure.structure import Structure

# The knots past the data, as shares of the way to the domain's edge, by a term's number of axes.
# With more axes they would multiply the size, so the outer cells are stretched instead.
MARGIN_KNOTS = {1: (0.2, 0.5, 1.0), 2: (1.0,)}
NARROW_MARGIN = 0.25  # of the data's range: a margin up to this wide gets no knots of its own
BEND_LENGTH = 0.1  # of an axis: the unit of length in which derivatives are compared
LOWER_ORDER_PRICE = 0.02  # what a derivative costs beside the next higher one
SPRINGS = ("", "line", "curve")


class Motion(NamedTuple):
    """Where a mechanical sensor finds its speed, and which forces it allows for."""

    kind: int
    """The signals that move, as a place in `KINDS`."""
    of_position: bool
    """Whether they are positions, whose differences are the speeds. If not, they are speeds."""
    spring: str = ""
    """What z adds, if it is the position: one of `SPRINGS`."""
    step: float = 1.4
    """A factor on the width of the step at zero speed. With 0 there is no step."""
    lookahead: float = 0.0
    """In samples: the speed of z is taken as the other forces would leave it after so long."""
    delayed: bool = False
    """Whether u[t] and y[t] are left out, since a force takes a sample to move a mass."""

    @property
    def forces(self) -> tuple[int, bool, str]:
        """The fields that say what the system is. The others only tune the sensor."""
        return self.kind, self.of_position, self.spring

    @property
    def is_incremental(self) -> bool:
        """Whether z is the position, so that its change is predicted."""
        return self.of_position and KINDS[self.kind] == "z"

    @property
    def is_free(self) -> bool:
        """Whether nothing pulls that position back, so that it can travel anywhere."""
        return self.is_incremental and not self.spring


@dataclass(frozen=True)
class Hyperparameters:
    """A point in the search. `windows` and `curved` have an entry for each of u, y and z."""

    family: str
    """One of additive, per-lag, full, mechanical, grouped (the user's) and automatic (`fit`'s)."""
    windows: tuple[int, ...]
    """How many samples are read, where the user has not said."""
    curved: tuple[int, ...] = (EVERY_LAG,) * 3
    """In an additive sensor, how many of the newest samples get a curve. The rest get a line."""
    intervals: int = STARTING_INTERVALS
    """The even cells over the data's range, on each axis."""
    lam_factor: float = 1.0
    """A factor on `BASE_LAM`, or on the lam that the user or `fit` chose."""
    degree: int = 2
    """The degree of the polynomials that a refined curve follows almost unpenalised."""
    saturates: bool = False
    """Whether the estimate is held to the extremes at which the training values pile up."""
    motion: Motion | None = None
    """Only in a mechanical sensor."""

    @property
    def has_curves(self) -> bool:
        """Whether any regressor gets more than a line, or than a line with a step."""
        return any(self.curved) or bool(self.motion and self.motion.spring == "curve")

    @property
    def is_linear(self) -> bool:
        """Whether this is a sum of lines, with no curve, table or step."""
        return self.family == "additive" and not self.has_curves


def terms_of(hyper: Hyperparameters, space: SensorSearchSpace) -> list[dict[Tap, Axis]]:
    """Return each term as its regressors, with the knots or the count of intervals of each."""
    taps = space.taps(hyper.windows)
    varying = [tap for tap in taps if tap.signal not in space.constant or tap in space.constrained]
    groups: Sequence[Sequence[Tap]] = [[tap] for tap in varying]
    if space.groups:
        grouped = set().union(*space.groups)
        groups = [*space.groups, *([tap] for tap in sorted(space.constrained - grouped))]
    elif hyper.family == "full":
        groups = [varying] if varying else []
    elif hyper.family == "per-lag":
        by_lag = defaultdict(list)
        for tap in varying:
            by_lag[tap.lag].append(tap)
        groups = [by_lag[lag] for lag in sorted(by_lag)]
    terms = [{tap: _axis(hyper, space, tap, len(group)) for tap in group} for group in groups]
    return terms or [{tap: 1} for tap in taps[:1]]  # even a constant function needs one cell


def size_of(terms: Sequence[dict[Tap, Axis]]) -> int:
    """Count the vertices without building them."""
    return sum(
        prod(axis + 1 if isinstance(axis, int) else len(axis) for axis in term.values())
        for term in terms
    )


def structure_of(
    terms: Sequence[dict[Tap, Axis]], taps: Sequence[Tap], space: SensorSearchSpace
) -> Structure:
    """Build the terms' grids, for a function whose inputs are `taps`."""
    built = [
        (
            grid_over(space.domain[:, [tap.signal for tap in term]], list(term.values())),
            map(taps.index, term),
        )
        for term in terms
    ]
    return Structure(Basis(built, len(taps)), order=2)


def roughness(structure: Structure, degree: int) -> FloatArray:
    """Return the penalty matrix for refinement, as vertices x vertices.

    It is the structure's own, except for curves whose smoothness `fit` did not tune. Those pay
    mostly for leaving a polynomial of this degree, so past the data they carry on their trend.
    """
    matrix = structure.penalty().matrix.toarray()
    if structure.smoothness is None:
        for (grid, _), span in zip(structure.basis.terms, structure.basis.slices, strict=True):
            if grid.dims == 1 and grid.size > degree + 1:
                matrix[span, span] = _curve_roughness(grid.unit_knots[0], degree)
    return np.asarray(matrix)


def continuation_penalty(penalty: FloatArray, unseen: BoolArray) -> FloatArray:
    """Return the part of a penalty P that some weights add by leaving their smoothest values.

    With o those weights, it is P[:, o] P[o, o]^+ P[o, :], so it does not smooth the others.
    """
    if not unseen.any():
        return np.zeros_like(penalty)
    rows = penalty[unseen]
    return np.asarray(rows.T @ linalg.pinvh(rows[:, unseen]) @ rows)


def _curve_roughness(knots: FloatArray, degree: int) -> FloatArray:
    """Return P, where w'Pw sums c_k times the integral of (d^k f / dx^k)^2 for k = 2 to degree + 1.

    The derivatives are divided differences of the weights w, and
    c_k = LOWER_ORDER_PRICE^(degree + 1 - k) BEND_LENGTH^(2k - 4).
    """
    derivative, total = np.eye(len(knots)), np.zeros((len(knots), len(knots)))
    for order in range(1, degree + 2):
        widths = (knots[order:] - knots[:-order]) / order
        derivative = np.diff(derivative, axis=0) / widths[:, None]
        if order > 1:
            price = LOWER_ORDER_PRICE ** (degree + 1 - order) * BEND_LENGTH ** (2 * order - 4)
            total += price * (derivative.T * widths) @ derivative
    return total


def _axis(hyper: Hyperparameters, space: SensorSearchSpace, tap: Tap, dims: int) -> Axis:
    """Return even cells over the data, and wider ones from there to the edges of the domain."""
    signal = tap.signal
    is_line = tap.lag - space.newest[signal] >= hyper.curved[space.signals.kinds[signal]]
    if is_line:
        return 1
    if space.axes:
        return space.axes[signal]
    if hyper.intervals == 1 or signal in space.constant:
        return 1
    (low, high), (least, most) = space.box[:, signal], space.domain[:, signal]
    knots = np.linspace(low, high, hyper.intervals + 1)
    shares = np.array(MARGIN_KNOTS.get(dims, ()))
    below, above = (
        shares * margin if margin > NARROW_MARGIN * (high - low) else shares[:0]
        for margin in (low - least, most - high)
    )
    knots = np.concatenate([low - np.flip(below), knots, high + above])
    knots[[0, -1]] = least, most
    return knots
