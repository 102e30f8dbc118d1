"""The map that is inverted, and the check that it is one-to-one.

Split f's inputs into those that are solved for, u, and those that are kept, z. The inverse g then
satisfies g(f(u, z), z) = u. It exists if the *swap* (u, z) -> (f(u, z), z) is one-to-one.

Locally that takes a Jacobian df/du whose determinant has one strict sign. For one input u that is
also enough. With several, the map can still wrap around and overlap itself.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product
from math import factorial, prod

import numpy as np

from mobydic.approximation.sampling import from_cell_units, subdivided
from mobydic.arguments import FloatArray
from mobydic.errors import NotInvertibleError, TooLargeError
from mobydic.simplicial import Grid, PWASFunction
from mobydic.simplicial.levels import Levels

MOST_PROBES = 2**22  # points at which the Jacobian is checked, which bounds the memory
INSET = 1e-6  # of a cell: a probe so near a corner has the corner's slopes, and is in that cell
FLAT = 1e-9  # a smaller determinant, with all ranges scaled to 1, is what rounding leaves of a 0
LEAST_SIZE = 1e-4  # of an output's range: a smaller value may be the difference of larger ones
OVERLAP_POINTS = 2**15  # among which an overlap is sought. A smaller one shows as a large error
NEIGHBOURS = 12  # the points with the nearest values, from which a second solution is sought
NEWTON_STEPS = 12  # each is exact within a simplex, so few are needed from a near start
SAME_VALUE, SAME_POINT = 1e-10, 1e-4  # as shares of the ranges


@dataclass(frozen=True, eq=False)
class Swap:
    """The map from f's inputs to those of its inverse. Points are N x inputs on both sides."""

    function: PWASFunction
    """It reads every input, and has as many outputs as there are inputs to solve for."""
    solved: list[int]
    """The inputs u. Output k takes the place of input `solved[k]`."""
    grid: Grid
    """The part of the domain that is inverted, with every knot that f has there."""
    labels: tuple[str, ...]
    """What messages call the inputs."""
    levels: Mapping[int, Levels]
    """Of the categorical inputs, which are all kept. Only the points on their knots count."""

    def __call__(self, points: FloatArray) -> FloatArray:
        swapped = points.copy()
        swapped[:, self.solved] = self.function(points).reshape(len(points), -1)
        return swapped

    def lattice(self, count: int) -> FloatArray:
        """Return about so many points that cut every cell evenly, and at least in halves."""
        steps = (count / prod(self.grid.intervals)) ** (1 / (self.grid.dims - len(self.levels)))
        return Grid(
            knots if axis in self.levels else subdivided(Grid([knots]), max(2, int(steps))).knots[0]
            for axis, knots in enumerate(self.grid.knots)
        ).vertices()

    def on_levels(self, points: FloatArray) -> FloatArray:
        """Move each categorical input to the nearest level."""
        points = points.copy()
        for axis in self.levels:
            codes = self.grid.knots[axis]
            points[:, axis] = codes[np.searchsorted((codes[:-1] + codes[1:]) / 2, points[:, axis])]
        return points

    @property
    def least_shape(self) -> list[int]:
        """The fewest knots that the inverse can have on each axis."""
        return [count if k in self.levels else 2 for k, count in enumerate(self.grid.shape)]

    def place(self, point: FloatArray) -> str:
        """Name a point among f's inputs."""
        return ", ".join(f"{self.labels[k]} = {self._shown(k, x)}" for k, x in enumerate(point))

    def orientation(self) -> float:
        """Return the sign of det(df/du), or raise `NotInvertibleError` where it has not just one.

        The determinant is read in every simplex and at every corner of each cell. That is a proof
        for one table, unless it is multilinear and over two inputs are solved for.
        """
        grid = self.grid
        if (count := prod(grid.intervals) * (factorial(grid.dims) + 2**grid.dims)) > MOST_PROBES:
            raise TooLargeError(
                f"Checking that this table has an inverse takes {count:,} points, and the limit is "
                f"{MOST_PROBES:,}. Invert a part of it, with domain"
            )
        centroids = list(permutations(np.arange(1, grid.dims + 1) / (grid.dims + 1)))
        within = np.array([*centroids, *product((INSET, 1 - INSET), repeat=grid.dims)])
        cells = np.indices(grid.intervals).reshape(grid.dims, -1).T
        probes = from_cell_units(grid, (cells[:, None] + within).reshape(-1, grid.dims))
        # Small values are rounded less, so a curve over many decades is not flat at its low end.
        sizes = np.abs(self(probes)[:, self.solved])
        sizes = sizes.clip(LEAST_SIZE * self._value_ranges, self._value_ranges)
        scales = np.ptp(grid.domain, axis=0)[self.solved] / sizes[:, :, None]
        jacobians = self._jacobians(self.on_levels(probes)) * scales
        determinants = np.linalg.det(jacobians).reshape(len(cells), -1)

        sign = 1.0 if (determinants > FLAT).sum() >= (determinants < -FLAT).sum() else -1.0
        least = (sign * determinants).min(axis=1)
        if least.min() > FLAT:
            return sign
        corners = from_cell_units(grid, cells[least.argmin()] + np.array([[0.0], [1.0]]))
        raise NotInvertibleError(self._fault(corners, sign, least), corners)

    def require_no_overlap(self) -> None:
        """Raise `NotInvertibleError` if two points have the same values.

        If a locally one-to-one map overlaps itself, some point on its boundary has a twin. So
        Newton's method seeks each such point's values, from the points with the nearest values.
        """
        from scipy.spatial import KDTree  # loaded on use

        points = self.lattice(OVERLAP_POINTS)
        solved, domain, swapped = self.solved, self.grid.domain, self(points)
        scaled = swapped / np.ptp(swapped, axis=0)
        edge = np.flatnonzero((points[:, None, solved] == domain[:, solved]).any(axis=(1, 2)))
        _, near = KDTree(scaled).query(scaled[edge], min(NEIGHBOURS, len(points)))
        edge = edge.repeat(near.shape[1])
        twins = points[edge]
        twins[:, solved] = points[near.ravel()][:, solved]
        for _ in range(NEWTON_STEPS):
            misses = (swapped[edge] - self(twins))[:, solved, None]
            twins[:, solved] += np.linalg.solve(self._jacobians(twins), misses)[..., 0]
            twins = twins.clip(*domain)
        misses = np.abs(swapped[edge] - self(twins))[:, solved] / self._value_ranges
        distances = (np.abs(twins - points[edge]) / np.ptp(domain, axis=0)).max(axis=1)
        distances[misses.max(axis=1) > SAME_VALUE] = 0.0
        if distances.max() > SAME_POINT:
            pair = np.array([points[edge][distances.argmax()], twins[distances.argmax()]])
            raise NotInvertibleError(
                f"There is no inverse: the map overlaps itself, and has the same values at "
                f"({self.place(pair[0])}) and at ({self.place(pair[1])}). Invert a part of it, "
                "with domain",
                pair,
            )

    @cached_property
    def _value_ranges(self) -> FloatArray:
        """Each output's range, or 1 for a constant."""
        ranges = np.ptp(self(self.grid.vertices())[:, self.solved], axis=0)
        return np.where(ranges > 0, ranges, 1.0)

    def _jacobians(self, points: FloatArray) -> FloatArray:
        """Return df/du, as N x outputs x solved inputs."""
        slopes = self.function.gradient(points).reshape(len(points), len(self.solved), -1)
        return slopes[:, :, self.solved]

    def _shown(self, axis: int, x: float) -> str:
        return self.levels[axis].label(x) if axis in self.levels else f"{x + 0.0:.6g}"

    def _fault(self, corners: FloatArray, sign: float, least: FloatArray) -> str:
        """Describe the worst cell, given each cell's least determinant times the usual sign."""
        spans = [
            (" or " if k in self.levels else " to ").join(self._shown(k, x) for x in ends)
            for k, ends in enumerate(corners.T)
        ]
        cell = ", ".join(f"{name} is {span}" for name, span in zip(self.labels, spans, strict=True))
        is_flat, faults = least.min() >= -FLAT, np.count_nonzero(least <= FLAT)
        advice = "Invert a part of it, with domain"
        if len(self.solved) == 1:
            usual, other = ("rises", "falls") if sign > 0 else ("falls", "rises")
            name, output = self.labels[self.solved[0]], self.function.output_labels[0]
            fault = f"{output} {other} along {name} there, and mostly {usual}"
            fault = f"{output} is flat along {name} there" if is_flat else fault
            advice += f", or fit it under Monotone with a {'min' if sign > 0 else 'max'}_slope"
        else:
            fault = (
                "the map's Jacobian is singular there" if is_flat else "the map folds over there"
            )
            advice += ", or fit it more smoothly"
        return (
            f"There is no inverse where {cell}: {fault}. Cells at fault: {faults:,} of "
            f"{len(least):,}. {advice}"
        )
