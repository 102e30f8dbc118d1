"""Terms and models while the search is still changing them.

A term's penalty is sum over j of lam_j w' S_j w. Each component S_j integrates the square of one
derivative, such as the curvature along one axis, and has a lam of its own.

A line is a term of one input with one interval, a curve is one with more, and an interaction is a
term of several inputs. A categorical input's offsets for its levels count as its line.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from math import prod
from typing import Self

import numpy as np

from mobydic.arguments import FloatArray, IntArray
from mobydic.penalties.roughness import (
    LAM_RATIO_PER_ORDER,
    Derivative,
    derivatives,
    is_mixed,
    order_of,
)
from mobydic.simplicial import Basis, Grid, Term
from mobydic.simplicial.times import Factor
from mobydic.solvers.pencil import Entries
from mobydic.structure.axes import Axis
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
    def axes(self) -> list[Axis]:
        """The knots of each input, with their roughness."""
        pairs = zip(self.placements, self.intervals, strict=True)
        return [Axis.of(placement, count, max(self.orders)) for placement, count in pairs]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The number of knots on each axis."""
        return tuple(len(axis.knots) for axis in self.axes)

    @cached_property
    def size(self) -> int:
        """The number of vertices, and so of weights."""
        return prod(self.shape)

    @cached_property
    def basis_term(self) -> Term:
        """The grid and its columns, as a `Basis` takes them."""
        return Term(Grid(axis.knots for axis in self.axes), self.columns)

    def basis(self, inputs: int, interpolation: str) -> Basis:
        """Return the hat functions of this term alone."""
        return Basis([self.basis_term], inputs, interpolation=interpolation, factors=[self.factor])

    @property
    def positions(self) -> tuple[FloatArray, ...]:
        """For each axis, the knots' positions on the scale that roughness is measured on."""
        return tuple(axis.positions for axis in self.axes)

    @cached_property
    def derivatives(self) -> list[Derivative]:
        """The derivative that each component S_j integrates."""
        keys = (derivatives(self.shape, order, self.categorical) for order in self.orders)
        return list(dict.fromkeys(chain(*keys)))

    @cached_property
    def counts(self) -> IntArray:
        """How often each derivative is taken along each axis, (components, axes).

        S_j is its `multiples` times the Kronecker product of the axes' matrices of those orders.
        """
        counts = [[key.count(i) for i in range(len(self.axes))] for key in self.derivatives]
        return np.array(counts, np.int64).reshape(-1, len(self.axes))

    @cached_property
    def multiples(self) -> FloatArray:
        """A mixed derivative counts twice, as it does in the norm of the Hessian."""
        return np.array([2.0 if is_mixed(key) else 1.0 for key in self.derivatives])

    @cached_property
    def components(self) -> list[Entries]:
        """The lower triangle of each S_j, which is (size, size)."""
        components = []
        for counts, multiple in zip(self.counts.tolist(), self.multiples, strict=True):
            rows, columns, values = self.axes[0].entries[counts[0]]
            for i in range(1, len(counts)):
                own, stride = self.axes[i].entries[counts[i]], prod(self.shape[:i])
                rows = (stride * own.rows[:, None] + rows).ravel()
                columns = (stride * own.columns[:, None] + columns).ravel()
                values = (own.values[:, None] * values).ravel()
            components.append(Entries(rows, columns, multiple * values).where(rows >= columns))
        return components

    @cached_property
    def traces(self) -> FloatArray:
        """The trace of each S_j: the product of the traces of its Kronecker factors."""
        along = [np.take(axis.traces, self.counts[:, i]) for i, axis in enumerate(self.axes)]
        return np.asarray(self.multiples * np.prod(along, axis=0))

    @cached_property
    def mode_stiffness(self) -> FloatArray:
        """v' S_j v for every product v of the axes' modes, (components, size)."""
        stiffness = self.multiples[:, None]
        for i, axis in enumerate(self.axes):
            own = axis.mode_forms.diagonal(axis1=1, axis2=2)[self.counts[:, i]]
            stiffness = own[:, :, None] * stiffness[:, None, :]
            stiffness = stiffness.reshape(len(own), prod(self.shape[: i + 1]))
        return stiffness

    @cached_property
    def _variants(self) -> dict[tuple[int, ...], Self]:
        return {}

    def with_intervals(self, axis: int, intervals: int) -> Self:
        """Return the grid with another count of intervals on one axis: the same one each time."""
        counts = (*self.intervals[:axis], intervals, *self.intervals[axis + 1 :])
        if counts not in self._variants:
            self._variants[counts] = replace(self, intervals=counts)
        return self._variants[counts]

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
    updates: int = 0
    """How many updates the lams have had."""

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

    def penalty_entries(self) -> Entries:
        """Return the lower triangles of every lam_j S_j in turn."""
        parts = zip(self.lams, self.grid.components, strict=True)
        return Entries.joined([own.times(lam) for lam, own in parts])

    def smoother(self) -> Self:
        """Double the lams, except those that hold the levels of a categorical input together."""
        is_shared = [set(self.grid.categorical).isdisjoint(key) for key in self.grid.derivatives]
        return replace(self, lams=np.where(is_shared, 2, 1) * self.lams)

    def on(self, grid: TermGrid) -> Self:
        """Move to another grid. Each lam weighs an integral, so it keeps its meaning there."""
        known = dict(zip(self.grid.derivatives, self.lams, strict=True))
        usual = np.median(self.lams) if known else 1.0
        lams = np.array([known.get(derivative, usual) for derivative in grid.derivatives])
        return replace(self, grid=grid, lams=lams)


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
