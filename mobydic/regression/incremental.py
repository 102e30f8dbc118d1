"""`IncrementalFit`: the fit of all the rows so far, with only their sums kept."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mobydic.arguments import number, one_of
from mobydic.errors import InputError
from mobydic.regression.reading import block_samples, training_rows
from mobydic.regression.recipe import Options, Recipe, prepare
from mobydic.regression.result import Fit
from mobydic.regression.samples import Samples
from mobydic.regression.source import Columns, Source
from mobydic.regression.sources.stream import joined
from mobydic.regression.sources.summed import ReadOnce, Summed
from mobydic.regression.tables import by_role
from mobydic.simplicial import Basis
from mobydic.simplicial.points import by_name, is_lazy

RECENT_ROWS = 2**13  # short blocks wait as rows, since adding sums costs as much as that many


class IncrementalFit:
    """Takes rows block by block, and gives what `fit` would on them all.

    Args:
        forgetting: What each new row multiplies the weight of all earlier rows by, from above 0
            to 1. The fit then remembers about 1 / (1 - forgetting) rows.
        start: An earlier result on the same grid, whose rows count as the first.
        options: Those of `fit`. `grid` is needed, and `domain` unless knots or a structure give
            it. Those that would read rows again, such as a robust loss, are refused.
    """

    def __init__(
        self, *, forgetting: float = 1.0, start: Fit | None = None, **options: Any
    ) -> None:
        for name in options:
            one_of(name, [field.name for field in fields(Options)], "option")
        self._forgetting = number(forgetting, "forgetting")
        if not 0 < self._forgetting <= 1:
            raise InputError(f"forgetting must be above 0 and at most 1, not {forgetting}")
        self._options = Options(**options)
        self._state: _State | None = None
        if self._options.grid is None:
            raise InputError("Rows that come block by block need the grid and domain up front")
        if start is not None:
            self._state = self._resumed(start)

    def partial_fit(self, X: Any, y: Any, weights: Any = None) -> Self:
        """Add a block of rows, as arrays or data frames. After an error, none of them counts."""
        state = self._state
        X, y, weights = by_role(X, y, weights, None)
        X = by_name(X, self._options.input_names, "X")
        for piece in _pieces(X, y, weights, state):
            state = (state or self._begun(piece)).after(piece)
        self._state = state
        return self

    @property
    def result(self) -> Fit:
        """The fit of the rows so far. It is solved when it is asked for."""
        if self._state is None:
            raise InputError("There are no rows yet: call partial_fit first")
        return self._state.result

    def _begun(self, like: Source) -> "_State":
        _, recipe = prepare(ReadOnce(like), None, self._options)
        return _State(recipe, Summed(like, recipe.estimator.structure.basis), self._forgetting)

    def _resumed(self, start: Fit) -> "_State":
        if not isinstance(start, Fit):
            raise InputError(f"start must be a result of fit, not {type(start).__name__}")
        function, found = start.function, start._regression
        X = Columns(np.zeros((1, function.inputs)), "X", function.input_names)
        y = Columns(np.zeros((1, function.outputs)), "y", function.output_names)
        state = self._begun(Samples((X,), y._replace(is_vector=function.weights.ndim == 1)))
        if not _are_same(state.recipe.estimator.structure.basis, function.basis):
            raise InputError("The rows so far were summed on another grid, domain or terms")
        # The result's own RSS has digits that its sums may lack.
        equations = replace(found.problem.equations.about(found.weights), energy=found.rss)
        return replace(state, summed=state.summed.holding(equations, found.problem.probes))


@dataclass(frozen=True, eq=False)
class _State:
    recipe: Recipe
    summed: Summed
    forgetting: float
    recent: Samples | None = None

    @property
    def rows(self) -> int:
        return self.summed.rows + (self.recent.rows if self.recent else 0)

    def after(self, piece: Samples) -> Self:
        recent = joined([self.recent, piece]) if self.recent else piece
        if recent.rows <= RECENT_ROWS:
            piece.check(self.recipe.estimator.structure.basis)
            return replace(self, recent=recent.copied())
        return replace(self, summed=self.summed.after(recent, self.forgetting), recent=None)

    @cached_property
    def result(self) -> Fit:
        if self.recent is None:
            return self.recipe.fit(self.summed)
        if not self.summed.rows and self.forgetting == 1:
            return self.recipe.fit(replace(self.recent, start=None))
        return self.recipe.fit(self.summed.after(self.recent, self.forgetting))


def _pieces(X: Any, y: Any, weights: Any, state: _State | None) -> Iterator[Samples]:
    """Yield the rows, numbered on from those before. Dask's come here a partition at a time."""
    start, like = (state.rows, state.summed) if state else (0, None)
    if not (is_lazy(X) or is_lazy(y) or is_lazy(weights)):
        yield from filter(None, [block_samples(X, y, weights, start, like)])
        return
    source = training_rows(X, y, weights, None, like.parts[0].labels if like else None).source
    if like is not None:
        source.require_like(like)
    for piece in source.pieces():
        yield replace(piece, start=start + (piece.start or 0))


def _are_same(basis: Basis, other: Basis) -> bool:
    def knots(of: Basis) -> list[Any]:
        return [(columns, [axis.tolist() for axis in grid.knots]) for grid, columns in of.terms]

    return knots(basis) == knots(other)
