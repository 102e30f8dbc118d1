"""The table that is added to the affine law: its coordinates, its terms and its weights.

It is zero in every cell that holds an equilibrium of the affine law. So the controller has the
exact law's equilibria and poles wherever no limit binds.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mobydic.approximation.projected import fit_projected
from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.simplicial import Basis, ComposedFunction, Grid, PWASFunction
from mobydic.simplicial.composed import mapped

SMOOTHING = 3e-3  # enough to carry the table smoothly into cells that few runs visit
COVERED = 99.8  # percent of the samples lie within a learned axis, and the rest are clamped
BESIDE = 1e-3  # of a cell: an equilibrium this near to it counts as inside
SCREENED = 12_000  # samples by which axes are ranked
SHRINKAGE = 3.0  # samples' worth of zeros in each bin, so that a near-empty bin explains little


class LearnedAxis(NamedTuple):
    """A coordinate z = row @ [x; p; d; r; 1], scaled so that the samples run from -1 to 1."""

    row: FloatArray
    is_centred: bool
    """Whether it is 0 at every equilibrium."""


LearnedTerm = tuple[list[LearnedAxis], int]
"""A term's axes, and the number of cells on each."""


@dataclass(frozen=True, eq=False)
class LawSamples:
    """Points with the exact law's inputs, and what a correction is fitted to them with."""

    points: FloatArray
    inputs: FloatArray
    equilibria: FloatArray
    """The matrix that takes [p; d; r; 1] to the point at which the affine law rests."""

    def fitted(
        self, law: ComposedFunction, basis: Basis, coordinates: FloatArray | None
    ) -> ComposedFunction:
        """Return the law with a table on this basis in place of its own."""
        points = np.clip(self.points, *law.domain)
        affine = replace(law, table=None, coordinates=None).unprojected(points)
        # A target that the projection forbids would push the weights without end.
        targets = law.projection(points, self.inputs)
        design = basis.matrix(points if coordinates is None else mapped(coordinates, points))
        is_free = ~self._pinned(basis, coordinates, law.domain)
        weights = fit_projected(
            basis,
            design,
            lambda values: targets - law.projection(points, affine + values),
            sparse.eye_array(basis.size, format="csr")[:, np.flatnonzero(is_free)],
            np.zeros((basis.size, law.outputs)),
            SMOOTHING,
        )
        return replace(law, table=PWASFunction(basis, weights), coordinates=coordinates)

    def axes(self, gains: FloatArray) -> list[LearnedAxis]:
        """Return an axis for each row of gains on the state, and one for each of p, d and r.

        A gain multiplies the state's distance from the equilibrium.
        """
        width, states = self.points.shape[1], gains.shape[1]
        distance = np.hstack([np.eye(states), -self.equilibria[:states]])
        rows = gains @ distance
        reach = np.percentile(np.abs(mapped(rows, self._screened.points)), COVERED, axis=0)
        rows = rows[reach > 0] / reach[reach > 0, None]
        found = [LearnedAxis(row, True) for row in rows]
        for column in range(states, width):
            low, high = self.points[:, column].min(), self.points[:, column].max()
            row = np.append(2 * np.eye(width)[column], -low - high)
            if high > low:
                found.append(LearnedAxis(row / (high - low), False))
        return found

    def best_axes(
        self,
        law: ComposedFunction,
        axes: list[LearnedAxis],
        dims: int,
        cells: int,
        metric: FloatArray,
    ) -> list[LearnedAxis]:
        """Return `dims` axes whose cells explain most of what the law still misses.

        The errors, times `metric`, are averaged in each cell. Axes are added one at a time, and
        then each is exchanged once for the best beside the others. The first is always centred.
        """
        points, inputs = self._screened.points, self._screened.inputs
        errors = (law.projection(points, inputs) - law(points)) @ metric.T
        places = mapped(np.array([axis.row for axis in axes]), points).T
        bins = np.clip((places + 1) * cells / 2, 0, cells - 1).astype(np.int64, order="C")

        def explained(cell: IntArray) -> float:
            counts = np.bincount(cell) + SHRINKAGE
            return float(sum(np.sum(np.bincount(cell, error) ** 2 / counts) for error in errors.T))

        chosen: list[int] = []
        for place in [*range(dims), *range(dims)]:
            others = chosen[:place] + chosen[place + 1 :]
            outer = sum(bins[other] * cells ** (k + 1) for k, other in enumerate(others))
            allowed = [k for k, axis in enumerate(axes) if axis.is_centred or place]
            scores = {k: explained(outer + bins[k]) for k in allowed if k not in others}
            if scores:
                chosen[place : place + 1] = [max(scores, key=scores.__getitem__)]
        return [axes[k] for k in chosen]

    @cached_property
    def _screened(self) -> "LawSamples":
        stride = ceil(len(self.points) / SCREENED)
        return replace(self, points=self.points[::stride], inputs=self.inputs[::stride])

    def _pinned(
        self, basis: Basis, coordinates: FloatArray | None, domain: FloatArray
    ) -> BoolArray:
        """Tell which vertices belong to a cell that may hold an equilibrium."""
        held = self.equilibria.shape[1] - 1
        resting = self.equilibria
        if coordinates is not None:
            resting = coordinates @ np.vstack([resting, np.eye(1, held + 1, held)])
        box = domain[:, domain.shape[1] - held :]
        return np.concatenate(
            [_near(term.grid, resting[list(term.columns)], box) for term in basis.terms]
        )


def learned_basis(terms: list[LearnedTerm]) -> tuple[Basis, FloatArray]:
    """Return the basis and the coordinates for terms that each have axes and a count of cells.

    A count is odd, so that the equilibria lie in the middle of a cell.
    """
    rows = np.array([axis.row for axes, _ in terms for axis in axes])
    grids = [Grid([np.linspace(-1, 1, cells + 1)] * len(axes)) for axes, cells in terms]
    return Basis.of(*grids), rows


def _near(grid: Grid, resting: FloatArray, box: FloatArray) -> BoolArray:
    """Tell which vertices lie on a cell that may hold resting @ [h; 1] for some h in the box.

    An axis that reads one entry of h narrows that entry's range in each of its cells. The other
    axes are then tested by interval arithmetic, which may take in a few cells too many.
    """
    cells = np.indices(grid.intervals).reshape(grid.dims, -1)
    sides = []
    for knots, cell in zip(grid.knots, cells, strict=True):
        margin, ends = BESIDE * np.diff(knots), np.concatenate([[-np.inf], knots[1:-1], [np.inf]])
        sides.append(np.array([(ends[:-1] - margin)[cell], (ends[1:] + margin)[cell]]))
    low, high = (np.tile(end, (cells.shape[1], 1)) for end in box)
    swings = np.abs(resting[:, :-1]) * np.ptp(box, axis=0)
    for row, swing, side, knots in zip(resting, swings, sides, grid.knots, strict=True):
        read = np.flatnonzero(swing > BESIDE**2 * np.diff(knots).min())
        if len(read) == 1:
            least, most = np.sort((side - row[-1]) / row[read[0]], axis=0)
            low[:, read[0]] = np.maximum(low[:, read[0]], least)
            high[:, read[0]] = np.minimum(high[:, read[0]], most)
    middle, reach = mapped(resting, (low + high) / 2), (high - low) / 2 @ np.abs(resting[:, :-1]).T
    holds = (low <= high).all(axis=1)
    for axis, side in enumerate(sides):
        holds &= (middle + reach)[:, axis] >= side[0]
        holds &= (middle - reach)[:, axis] <= side[1]
    near = np.zeros(grid.size, bool)
    for corner in product((0, 1), repeat=grid.dims):
        near[(cells[:, holds].T + corner) @ grid.strides] = True
    return near
