"""From the options of `fit` to a structure: the one that they state, or one searched for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from mobydic.arguments import BoolArray, FloatArray, column_index, is_sequence, whole_number
from mobydic.constraints import Constraint, widened_box
from mobydic.data.columns import Schema
from mobydic.data.rows import input_box, rereadable
from mobydic.errors import InputError
from mobydic.regression.comparing import better
from mobydic.simplicial import Basis, Grid
from mobydic.simplicial.partition import (
    Axis,
    checked_axis,
    checked_domain,
    flat_axes,
    grid_over,
    listed_axes,
    require_span,
    spanned,
)
from mobydic.simplicial.points import by_name
from mobydic.structure.search import SearchSpace, search_structure
from mobydic.structure.structure import Structure

USUAL_WEIGHTS = 6000
FEWEST_WEIGHTS_AN_OUTPUT = 1000
SEARCH = "Without a grid and a domain up front, the search"


@dataclass(frozen=True, eq=False)
class Plan:
    """The options that shape the model, as the user gave them."""

    samples: Schema
    constraints: Sequence[Constraint]
    grid: Any
    terms: Any
    domain: Any
    order: Any
    max_weights: Any

    def structure(self) -> Structure:
        """Return the structure, searching for whatever is left open."""
        limit = (
            None
            if self.max_weights is None
            else whole_number(self.max_weights, "max_weights", least=2 * self.samples.outputs)
        )
        if self.searches:
            rereadable(self.samples, SEARCH)
        if isinstance(self.grid, Structure):
            structure = self._repeated(self.grid)
        elif len(self.constant) == self.samples.inputs or not any(self._terms or [True]):
            structure = Structure(self._one_cell(), self._order)
        elif self.searches:
            structure = self._searched(limit)
        else:
            groups = [group for group in self._terms or [self._varying] if group]
            basis = Basis(((self._grid_of(group), group) for group in groups), self.samples.inputs)
            structure = Structure(basis, self._order)
        size = structure.basis.size * self.samples.outputs
        if limit is not None and size > limit:
            raise InputError(f"max_weights is {limit}, but this model needs {size} weights")
        return structure

    @property
    def searches(self) -> bool:
        """Whether the options leave any knots to be chosen."""
        return not isinstance(self.grid, Structure) and any(axis is None for axis in self._axes)

    @property
    def open_ranges(self) -> BoolArray:
        """Which inputs take their range from the rows."""
        if isinstance(self.grid, Structure) or self.domain is not None:
            return np.zeros(self.samples.inputs, bool)
        return np.array([not isinstance(axis, np.ndarray) for axis in self._axes])

    @cached_property
    def constant(self) -> tuple[int, ...]:
        """The inputs that have no range, from the data or from the user."""
        return () if isinstance(self.grid, Structure) else tuple(flat_axes(self._box))

    @property
    def _order(self) -> int:
        return 2 if self.order is None else whole_number(self.order, "order", most=2)

    @cached_property
    def _axes(self) -> list[Axis | None]:
        axes: list[Any] = [None] * self.samples.inputs
        if isinstance(self.grid, Mapping):
            for column, axis in self.grid.items():
                axes[self._index(column, "grid")] = axis
        else:
            axes = listed_axes(self.grid, self.samples.inputs, "grid")
        return [None if axis is None else checked_axis(axis, "grid") for axis in axes]

    @cached_property
    def _box(self) -> FloatArray:
        if self.domain is None and all(isinstance(axis, np.ndarray) for axis in self._axes):
            return spanned(self._axes, np.empty((2, self.samples.inputs)))
        if self.domain is None:
            return spanned(self._axes, widened_box(input_box(self.samples), self.constraints))
        require_span(self._axes, self._given_domain, "grid")
        return spanned(self._axes, self._given_domain)

    @property
    def _given_domain(self) -> FloatArray:
        named = by_name(self.domain, self.samples.parts[0].labels, "domain")
        return checked_domain(named, self.samples.inputs, "domain")

    @property
    def _varying(self) -> list[int]:
        return [column for column in range(self.samples.inputs) if column not in self.constant]

    @cached_property
    def _terms(self) -> list[list[int]] | None:
        """The given terms, less the constant inputs."""
        if self.terms is None:
            return None
        terms = self.terms if is_sequence(self.terms) else []
        groups = [
            [self._index(column, "terms") for column in (term if is_sequence(term) else [term])]
            for term in terms
        ]
        if not groups or not all(group and len(set(group)) == len(group) for group in groups):
            raise InputError(
                "terms must list one or more terms, each of one or more distinct columns"
            )
        return [[column for column in group if column not in self.constant] for group in groups]

    def _index(self, column: Any, argument: str) -> int:
        return column_index(
            column, self.samples.inputs, self.samples.parts[0].labels, f"column in {argument}"
        )

    def _grid_of(self, columns: Sequence[int]) -> Grid:
        """Return the grid on columns whose axes are all given."""
        axes = [axis for column in columns if (axis := self._axes[column]) is not None]
        return grid_over(self._box[:, columns], axes)

    def _one_cell(self) -> Basis:
        """With no input that varies the fit is a constant, which still needs a cell to live on."""
        column = self.constant[0]
        centre = self._box[0, column]
        ends = centre + np.array([[-1.0], [1.0]]) * max(abs(centre), 1.0)
        return Basis([(grid_over(ends, [1]), [column])], self.samples.inputs)

    def _repeated(self, structure: Structure) -> Structure:
        basis = structure.basis
        if basis.inputs != self.samples.inputs:
            raise InputError(
                f"grid is a structure for {basis.inputs} inputs, but X has {self.samples.inputs}"
            )
        used = np.isfinite(basis.domain[0])
        agreed = {
            "terms": self._terms in (None, [list(term.columns) for term in basis.terms]),
            "order": self.order is None or self._order == structure.order,
            "domain": self.domain is None or (self._given_domain == basis.domain)[:, used].all(),
        }
        for option in (name for name, agrees in agreed.items() if not agrees):
            raise InputError(f"grid is a structure, which has its own {option}. Leave {option} out")
        return replace(structure, search_dof=0.0)

    def _searched(self, limit: int | None) -> Structure:
        for constraint in self.constraints:
            if constraint.needs_grid:
                raise InputError(f"{constraint} refers to particular weights, so it needs a grid")
        knots = {
            column: self._grid_of([column]).knots[0]
            for column, axis in enumerate(self._axes)
            if axis is not None and column not in self.constant
        }
        needed = {
            column for constraint in self.constraints for column in constraint.required_inputs
        }
        outputs = self.samples.outputs
        space = SearchSpace(
            self._box,
            self._varying,
            self._order,
            limit // outputs if limit else max(USUAL_WEIGHTS // outputs, FEWEST_WEIGHTS_AN_OUTPUT),
            self._terms and [term for term in self._terms if term],
            knots,
            frozenset(needed.union(knots).difference(self.constant)),
            self.constraints,
            has_margins=self.domain is None,
        )
        rows = rereadable(self.samples, SEARCH)
        found, *rivals = search_structure(rows, space)
        return better(found, rivals[0], rows, self.constraints) if rivals else found


def is_stated(grid: Any, domain: Any) -> bool:
    """Tell, before any row is seen, whether the options could fix the grid and its domain."""
    if grid is None or domain is not None or isinstance(grid, Grid | Structure):
        return grid is not None
    axes = list(grid.values()) if isinstance(grid, Mapping) else grid
    if not is_sequence(axes):
        return hasattr(grid, "structure")
    # Numbers that are not all counts of intervals are the knots of a single input.
    return any(
        is_sequence(axis) or (isinstance(axis, Real) and (axis < 1 or axis % 1)) for axis in axes
    )
