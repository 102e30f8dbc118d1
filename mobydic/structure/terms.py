"""Terms and models while the search is still changing them.

A term's penalty is sum over j of lam_j w' S_j w. Each component S_j integrates the square of one
derivative, such as the curvature along one axis, and has a lam of its own.

A line is a term of one input with one interval, a curve is one with more, and an interaction is a
term of several inputs. A categorical input's offsets for its levels count as its line.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Self

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.penalties.roughness import (
    LAM_RATIO_PER_ORDER,
    Bands,
    Derivative,
    GridRoughness,
    derivatives,
    kronecker_sum,
    order_of,
)
from mobydic.simplicial import Basis, Grid, Term
from mobydic.simplicial.times import Factor
from mobydic.solvers.pencil import Entries
from mobydic.structure.knots import KnotPlacement


@dataclass(frozen=True, eq=False)
class TermGrid:
    """A term's grid, and the components of its penalty."""

    columns: tuple[int, ...]
    """The input on each axis."""
    placements: tuple[KnotPlacement, ...]
    intervals: tuple[int, ...]
    """How many were asked for on each axis. The placement may give a few more or fewer."""
    orders: tuple[int, ...]
    """Of the derivatives that are penalised."""
    factor: Factor | None = None
    """The input that multiplies the term, if any."""

    @cached_property
    def categorical(self) -> list[int]:
        """The axes that hold levels."""
        return [i for i, placement in enumerate(self.placements) if placement.is_categorical]

    @cached_property
    def knots(self) -> list[FloatArray]:
        """The knots of each axis."""
        return list(map(KnotPlacement.knots, self.placements, self.intervals))

    @property
    def size(self) -> int:
        """The number of vertices, and so of weights."""
        return prod(map(len, self.knots))

    @cached_property
    def basis_term(self) -> Term:
        """The grid and its columns, as a `Basis` takes them."""
        return Term(Grid(self.knots), self.columns)

    @cached_property
    def positions(self) -> tuple[FloatArray, ...]:
        """For each axis, the knots' positions on the scale that roughness is measured on."""
        return tuple(map(KnotPlacement.knot_positions, self.placements, self.knots))

    @cached_property
    def derivatives(self) -> dict[Derivative, list[Bands]]:
        """Each penalised derivative, with the Kronecker factors of its S_j: one for each axis."""
        grid, levels = self.basis_term.grid, self.categorical
        keys = {key: 1.0 for order in self.orders for key in derivatives(grid.shape, order, levels)}
        roughness = GridRoughness.integral(grid.unit_knots, self.positions, keys, levels)
        return dict(zip(keys, roughness.products, strict=True))

    @cached_property
    def components(self) -> list[Entries]:
        """The lower triangle of each S_j, which is (size, size)."""
        shape = self.basis_term.grid.shape
        return [Entries.below(kronecker_sum(shape, [own])) for own in self.derivatives.values()]

    @cached_property
    def traces(self) -> FloatArray:
        """The trace of each S_j: the product of the traces of its Kronecker factors."""
        return np.array(
            [prod(bands[0].sum() for bands in factors) for factors in self.derivatives.values()]
        )

    def with_intervals(self, axis: int, intervals: int) -> Self:
        """Return the grid with another count of intervals on one axis."""
        counts = (*self.intervals[:axis], intervals, *self.intervals[axis + 1 :])
        return replace(self, intervals=counts)

    def coarsened_to(self, size: int) -> Self | None:
        """Halve the finest axis until at most `size` vertices are left. None if that cannot be."""
        grid = self
        while grid.size > size:
            counts = [
                0 if placement.is_given else count
                for placement, count in zip(grid.placements, grid.intervals, strict=True)
            ]
            if max(counts) <= 1:
                return None
            grid = grid.with_intervals(int(np.argmax(counts)), max(counts) // 2)
        return grid


@dataclass(frozen=True, eq=False)
class CandidateTerm:
    """A grid and its lams. Terms compare by identity, so any change makes another term."""

    grid: TermGrid
    lams: FloatArray
    """One for each component of the penalty. A line has no curvature, so it usually has none."""
    last_steps: FloatArray | float = 0.0
    """The change of each log lam in the last update."""
    updates: int = 0
    """How many Fellner-Schall updates the lams have had."""

    @classmethod
    def starting(cls, grid: TermGrid, rows: int, penalty_to_data: float = 1.0) -> Self:
        """Guess the lams, so that the penalty's trace is `penalty_to_data` times the rows."""
        orders = np.array([order_of(key, grid.categorical) for key in grid.derivatives])
        ratios = LAM_RATIO_PER_ORDER ** (2 - orders)
        return cls(grid, ratios * penalty_to_data * rows / (ratios @ grid.traces or 1.0))

    @property
    def columns(self) -> tuple[int, ...]:
        """The inputs that it reads."""
        return self.grid.columns

    @property
    def is_interaction(self) -> bool:
        """Whether it reads several inputs."""
        return len(self.columns) > 1

    @property
    def is_line(self) -> bool:
        """Whether it has one input and one interval, apart from knots that must be there."""
        return self.grid.intervals == (1,)

    @property
    def is_penalised(self) -> bool:
        """Whether it has any lam."""
        return len(self.lams) > 0

    def smoother(self) -> Self:
        """Double the lams, except those that hold the levels of a categorical input together."""
        is_shared = [set(self.grid.categorical).isdisjoint(key) for key in self.grid.derivatives]
        return replace(self, lams=np.where(is_shared, 2, 1) * self.lams)

    def on(self, grid: TermGrid) -> Self:
        """Move to another grid. Each lam weighs an integral, so it keeps its meaning there."""
        known = dict(zip(self.grid.derivatives, self.lams, strict=True))
        usual = np.median(self.lams) if known else 1.0
        lams = np.array([known.get(derivative, usual) for derivative in grid.derivatives])
        return replace(self, grid=grid, lams=lams, last_steps=0.0)


@dataclass(frozen=True)
class CandidateModel:
    """A sum of tuned terms, and how well it is expected to predict."""

    terms: Sequence[CandidateTerm]
    dofs: Sequence[FloatArray]
    """For each term, the degrees of freedom that go with each of its lams."""
    error: FloatArray
    """The estimated squared error of prediction, (q,)."""

    @property
    def inputs(self) -> list[int]:
        """The columns that some term reads."""
        return sorted(inputs_of(self.terms))

    @property
    def typical_lam(self) -> float:
        """The geometric mean of the lams, weighted by their degrees of freedom."""
        lams = np.concatenate([term.lams for term in self.terms])
        if not lams.size:
            return 1.0
        return float(np.exp(np.average(np.log(lams), weights=np.concatenate(self.dofs))))

    def in_order(self) -> Self:
        """Return the model with its terms sorted by their number of inputs, and then by columns."""
        keys = [(len(term.columns), term.columns) for term in self.terms]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        return replace(
            self, terms=[self.terms[i] for i in order], dofs=[self.dofs[i] for i in order]
        )

    def improvement_over(self, error: FloatArray) -> float:
        """Return log(error / own error), averaged over the outputs. Above 0, this model wins."""
        return -float(np.mean(np.log(self.error / error)))


def basis_of(terms: Sequence[CandidateTerm], inputs: int, interpolation: str) -> Basis:
    """Return the terms' basis. The search reads codes, so it needs no labels of levels."""
    grids, factors = [term.grid.basis_term for term in terms], [term.grid.factor for term in terms]
    return Basis(grids, inputs, interpolation=interpolation, factors=factors)


def total_size(terms: Iterable[CandidateTerm]) -> int:
    """Return the number of weights of all the terms."""
    return sum(term.grid.size for term in terms)


def inputs_of(terms: Iterable[CandidateTerm]) -> set[int]:
    """Return the columns that any of the terms reads."""
    return {column for term in terms for column in term.columns}


def tuning_dof(dofs: Sequence[FloatArray]) -> float:
    """Return the degrees of freedom spent on tuning lams: 1 each, or less if it has fewer."""
    return float(np.minimum(np.concatenate(dofs), 1).sum())
