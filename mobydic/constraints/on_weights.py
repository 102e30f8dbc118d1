"""Constraints on particular weights. They mean something only on a grid that the user gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from mobydic.arguments import finite_array, is_sequence, number, real_array, whole_number
from mobydic.constraints.kinds import Constraint, limits
from mobydic.constraints.rows import NO_CAP, RowBuilder, Rows, Stencil
from mobydic.errors import InputError
from mobydic.simplicial import Basis


@dataclass(frozen=True, repr=False)
class Locked(Constraint):
    """Table entries that keep given values.

    `entries` is {place: value}, where a place is a weight's number or, for a single table, its
    indices (i, j, ...). Or it is the whole table, or all the weights, with NaN wherever free.
    """

    entries: Any

    needs_grid = True
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __post_init__(self) -> None:
        entries: Any
        if isinstance(self.entries, Mapping):
            entries = {at: number(value, "A locked value") for at, value in self.entries.items()}
        else:
            entries = np.array(real_array(self.entries, "The table of Locked"), np.float64)
            finite_array(entries[~np.isnan(entries)], "A locked value")
        self._set("entries", entries)

    def rows(self, basis: Basis) -> list[Rows]:
        shape = basis.terms[0].grid.shape if len(basis.terms) == 1 else (basis.size,)
        if isinstance(self.entries, dict):
            numbers = np.array([self._number(at, shape) for at in self.entries], np.int64)
            values = np.array(list(self.entries.values()))
        elif self.entries.shape in (shape, (basis.size,)):
            weights = self.entries.ravel(order="F")
            numbers = np.flatnonzero(~np.isnan(weights))
            values = weights[numbers]
        else:
            raise InputError(f"{self} must have the shape {shape}, not {self.entries.shape}")
        return [RowBuilder(basis.size).add(Stencil.of(numbers), values, values).rows()]

    def _number(self, place: Any, shape: tuple[int, ...]) -> int:
        name = f"The place {place} in {self}"
        if not is_sequence(place):
            return whole_number(place, name, most=prod(shape) - 1)
        if len(place) != len(shape):
            raise InputError(f"{name} must be a weight's number, or indices into the shape {shape}")
        indices = [whole_number(i, name, most=n - 1) for i, n in zip(place, shape, strict=True)]
        return int(np.ravel_multi_index(indices, shape, order="F"))

    def __repr__(self) -> str:
        listed = isinstance(self.entries, dict)
        count = len(self.entries) if listed else np.count_nonzero(~np.isnan(self.entries))
        return f"Locked({count} {'entry' if count == 1 else 'entries'})"


@dataclass(frozen=True, repr=False)
class LinearRows(Constraint):
    """lower <= matrix @ weights <= upper. The matrix, dense or sparse, has a column a weight."""

    matrix: Any
    lower: Any = None
    upper: Any = None

    needs_grid = True
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __post_init__(self) -> None:
        name, given = "The matrix of LinearRows", self.matrix
        if not sparse.issparse(given):
            given = real_array(given, name).astype(np.float64)
        if given.ndim not in (1, 2):
            raise InputError(f"{name} must be rows x weights, not of shape {given.shape}")
        matrix = sparse.csr_array(given.reshape(-1, given.shape[-1]), copy=True)
        matrix.data = finite_array(matrix.data, name).copy()
        self._set("matrix", matrix)
        count, sides = matrix.shape[0], limits(self.lower, self.upper, "LinearRows")
        for side, values in zip(("lower", "upper"), sides, strict=True):
            if len(values) not in (1, count):
                raise InputError(f"LinearRows has {count} rows but {len(values)} {side} limits")
            self._set(side, np.broadcast_to(values, count))

    def rows(self, basis: Basis) -> list[Rows]:
        count, width = self.matrix.shape
        if width != basis.size:
            raise InputError(f"{self} needs a column for each of the {basis.size} weights")
        caps = np.full(count, NO_CAP)
        return [Rows.scaled(self.matrix.copy(), self.lower, self.upper, width, caps)]

    def __repr__(self) -> str:
        return "LinearRows({} x {})".format(*self.matrix.shape)
