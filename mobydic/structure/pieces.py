"""The terms of a structure while the search is still changing them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Self

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.penalties.roughness import Bands, Derivative, GridRoughness, derivatives, kronecker_sum
from mobydic.simplicial import Grid, Term
from mobydic.solvers.pencil import Entries
from mobydic.structure.rulers import Ruler


@dataclass(frozen=True, eq=False)
class Shape:
    """A term's grid, and the parts of its penalty: one for each derivative."""

    columns: tuple[int, ...]
    rulers: tuple[Ruler, ...]
    intervals: tuple[int, ...]
    orders: tuple[int, ...]
    """Of the derivatives that are penalised."""

    @cached_property
    def knots(self) -> list[FloatArray]:
        """The knots of each axis."""
        return list(map(Ruler.knots, self.rulers, self.intervals))

    @property
    def size(self) -> int:
        """The number of vertices."""
        return prod(map(len, self.knots))

    @cached_property
    def term(self) -> Term:
        """The shape as a term of a basis."""
        return Term(Grid(self.knots), self.columns)

    @cached_property
    def positions(self) -> tuple[FloatArray, ...]:
        """The positions of the knots on their rulers."""
        return tuple(map(Ruler.knot_positions, self.rulers, self.knots))

    @cached_property
    def derivatives(self) -> dict[Derivative, list[Bands]]:
        """The Kronecker factors of each part."""
        grid = self.term.grid
        each = [key for order in self.orders for key in derivatives(grid.shape, order)]
        roughness = GridRoughness.integral(
            grid.unit_knots, self.positions, dict.fromkeys(each, 1.0)
        )
        return dict(zip(each, roughness.products, strict=True))

    @cached_property
    def parts(self) -> list[Entries]:
        """The lower triangle of each part."""
        shape = self.term.grid.shape
        return [Entries.below(kronecker_sum(shape, [part])) for part in self.derivatives.values()]

    @cached_property
    def stiffness(self) -> FloatArray:
        """The trace of each part."""
        parts = self.derivatives.values()
        return np.array([prod(factor[0].sum() for factor in factors) for factors in parts])

    def regridded(self, axis: int, intervals: int) -> Self:
        """Return the shape with another count of intervals on one axis."""
        counts = (*self.intervals[:axis], intervals, *self.intervals[axis + 1 :])
        return replace(self, intervals=counts)


@dataclass(frozen=True, eq=False)
class Piece:
    """A shape, and the lam of each part of its penalty, weighed against the RSS."""

    shape: Shape
    lams: FloatArray
    steps: FloatArray | float = 0.0
    """The last change of each log lam."""
    age: int = 0
    """How often the lams have been tuned."""

    @classmethod
    def fresh(cls, shape: Shape, rows: int, stiffness: float = 1.0) -> Self:
        """Start with a penalty that weighs `stiffness` times as much as the data."""
        # Slopes and curvatures weigh alike on half a wave across the box.
        ratios = np.array([10.0 ** (2 - len(derivative)) for derivative in shape.derivatives])
        return cls(shape, ratios * stiffness * rows / (ratios @ shape.stiffness or 1.0))

    @property
    def joint(self) -> bool:
        """Whether it reads several inputs."""
        return len(self.shape.columns) > 1

    @property
    def line(self) -> bool:
        """Whether it is as simple as its one input allows."""
        return self.shape.intervals == (1,)

    def on(self, shape: Shape) -> Self:
        """Move to a finer grid. Each lam weighs an integral, so it keeps its meaning."""
        known = dict(zip(self.shape.derivatives, self.lams, strict=True))
        usual = np.median(self.lams) if known else 1.0
        lams = np.array([known.get(derivative, usual) for derivative in shape.derivatives])
        return replace(self, shape=shape, lams=lams, steps=0.0)


def total_size(pieces: Sequence[Piece]) -> int:
    """Return the number of vertices of all the pieces."""
    return sum(piece.shape.size for piece in pieces)
