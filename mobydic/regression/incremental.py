"""`IncrementalFit`: the fit of all the rows so far, with only their sums kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import signature
from typing import Any, Self

import numpy as np

from mobydic.arguments import number, one_of
from mobydic.data.blocks import OneShot, block_samples
from mobydic.data.columns import Columns, Schema
from mobydic.data.reading import (
    as_rows,
    held_out_rows,
    is_one_block,
)
from mobydic.data.rows import Data, Rows, Samples
from mobydic.data.running_sums import RowSums
from mobydic.data.stream import concatenated
from mobydic.errors import InputError
from mobydic.progress import working
from mobydic.regression.combined_fit import CombinedFit
from mobydic.regression.fit import earlier_structure, examiner_for, fit_rows
from mobydic.regression.result import Fit
from mobydic.regression.spec import FitSpec
from mobydic.regression.structure_choice import choose_structure
from mobydic.simplicial import Basis, ModelParts
from mobydic.simplicial.function import PLAIN_TABLES_HINT
from mobydic.simplicial.points import is_dask
from mobydic.structure.structure import Structure

OPTIONS = [
    name
    for name, own in signature(FitSpec.checked).parameters.items()
    if own.kind is own.KEYWORD_ONLY
]
CATEGORIES_REFUSED = "Categorical inputs need all the rows at once: use fit"
RECENT_ROWS = 2**13  # short blocks wait as rows, since adding sums costs as much as that many


class IncrementalFit:
    """Takes rows block by block, and gives what `fit` would on them all.

    Args:
        forgetting: What each new row multiplies the weight of all earlier rows by, from above 0
            to 1. The fit then remembers about 1 / (1 - forgetting) rows. Rows of weight 0 do not
            count.
        start: An earlier result on the same grid, whose rows count as the first.
        inputs: The columns of a table or data frame to read, as in `fit`.
        test: Held-out rows, as in `fit`.
        options: The others of `fit`. `grid` is needed, and `domain` unless knots or a structure
            give it; or else `base`. Those that would read rows again, such as a robust loss, are
            refused.

    Example:
        >>> import mobydic
        >>> model = mobydic.IncrementalFit(grid=[[0, 1, 2]], lam=0)
        >>> model = model.partial_fit([[0], [1]], [5, 7]).partial_fit([[2]], [6])
        >>> model.result.function.weights.round(6).tolist()
        [5.0, 7.0, 6.0]
    """

    def __init__(
        self,
        *,
        forgetting: float = 1.0,
        start: Fit | None = None,
        inputs: Sequence[int | str] | str | None = None,
        test: Any = None,
        **options: Any,
    ) -> None:
        for name in options:
            one_of(name, OPTIONS, "option")
        self._forgetting = number(forgetting, "forgetting")
        if not 0 < self._forgetting <= 1:
            raise InputError(f"forgetting must be above 0 and at most 1, not {forgetting}")
        grid, self._input_names, levels = earlier_structure(
            options.get("grid"), options.get("base"), inputs
        )
        self._options, self._inputs, self._test = options | {"grid": grid}, inputs, test
        self._state: _State | None = None
        if grid is None and options.get("base") is None:
            hint = "" if start is None else ". To keep those of start, give grid=start.structure"
            raise InputError(
                f"Rows that come block by block need the grid and domain up front{hint}"
            )
        if levels:
            raise InputError(CATEGORIES_REFUSED)
        if isinstance(start, CombinedFit) or (isinstance(grid, Structure) and grid.combinations):
            raise InputError(f"Combinations need all the rows at once. {PLAIN_TABLES_HINT}")
        if start is not None:
            self._state = self._resumed(start)

    @working("Reading the rows")
    def partial_fit(self, X: Any, y: Any = None, weights: Any = None) -> Self:
        """Add one row, or rows in any form that `fit` takes. After an error, none counts."""
        state = self._state
        start, like = (state.rows, state.summed) if state else (0, None)
        names = like.parts[0].labels if like else self._input_names
        if is_one_block(X, y) and not is_dask(weights):
            block = block_samples((X, y, weights), self._inputs, names, start, like)
            reading, pieces = None, iter([block] if block else [])
        else:
            reading = as_rows(X, y, weights, self._inputs, names)
            pieces = _numbered(reading.data, start, like)
        for piece in pieces:
            state = (state or self._begun(piece)).after(piece)
        if state and reading:
            remarks = tuple(dict.fromkeys(state.remarks + reading.remarks))
            state = replace(state, skipped=state.skipped + reading.skipped, remarks=remarks)
        self._state = state
        return self

    @property
    def result(self) -> Fit:
        """The fit of the rows so far. It is solved when it is asked for."""
        if self._state is None:
            raise InputError("There are no rows yet: call partial_fit first")
        return self._state.result

    def model_parts(self) -> ModelParts:
        """Return what `save`, the plots and the exports read."""
        return self.result.model_parts()

    def _begun(self, like: Schema) -> "_State":
        """Check the options against the first block's columns, and start with empty sums."""
        if like.levels:
            raise InputError(CATEGORIES_REFUSED)
        test = None if self._test is None else held_out_rows(self._test, like)
        columns, spec = FitSpec.checked(Schema(like), test and test.data, **self._options)
        structure = choose_structure(columns, spec)
        spec = replace(spec, structure=structure)
        # Once the rows are summed, a process gives way to a penalty, whose lam must be chosen.
        searches = bool(structure.process) or isinstance(spec.lam_for(structure, like.outputs), str)
        examiner = examiner_for(columns, spec)
        summed = RowSums(like, structure.basis, searches=searches, examine=examiner)
        skipped, remarks = (test.skipped, test.remarks) if test else (0, ())
        lam = self._options.get("lam") if isinstance(spec.lam, np.ndarray) else None
        return _State(spec, structure.basis, lam, summed, self._forgetting, skipped, remarks)

    def _resumed(self, start: Fit) -> "_State":
        """Start from the sums of an earlier result."""
        if not isinstance(start, Fit):
            raise InputError(f"start must be a result of fit, not {type(start).__name__}")
        function, solution = start.function, start._solution
        X = Columns(np.zeros((1, function.inputs)), "X", function.input_names)
        y = Columns(np.zeros((1, function.outputs)), "y", function.output_names)
        state = self._begun(Samples((X,), y._replace(is_vector=function.weights.ndim == 1)))
        if not _are_same(state.basis, start.structure.basis):
            raise InputError(
                "The rows so far were summed on another grid, domain, terms or interpolation"
            )
        # The result's own RSS has digits that its sums may lack.
        equations = replace(solution.system.equations.about(solution.weights), energy=solution.rss)
        summed = state.summed.holding(equations, solution.system.probes)
        return replace(state, summed=summed, skipped=start.skipped_rows, remarks=start.remarks)


@dataclass(frozen=True, eq=False)
class _State:
    """All that the rows so far have left. A new block makes a new state, so an error loses none."""

    spec: FitSpec
    basis: Basis
    given_lam: Any
    """As the user gave it, for the result to repeat. None if it is chosen."""
    summed: RowSums
    forgetting: float
    skipped_tests: int
    remarks: tuple[str, ...]
    skipped: int = 0
    recent: Samples | None = None
    """The last rows, which are not yet in `summed`."""

    @property
    def rows(self) -> int:
        return self.summed.rows + (self.recent.rows if self.recent else 0)

    def after(self, piece: Samples) -> Self:
        recent = concatenated([self.recent, piece]) if self.recent else piece
        if recent.rows <= RECENT_ROWS:
            piece.check(None if self.spec.base else self.basis)  # rows outside a base are left out
            return replace(self, recent=recent.copied())
        return replace(self, summed=self.summed.after(recent, self.forgetting), recent=None)

    @cached_property
    def result(self) -> Fit:
        found = fit_rows(self._source(), self.spec)
        return replace(
            found,
            lam=found.lam if self.given_lam is None else self.given_lam,
            skipped_rows=self.skipped,
            skipped_test_rows=self.skipped_tests,
            remarks=self.remarks + found.remarks,
        )

    def __getstate__(self) -> dict[str, Any]:
        """Add the waiting rows to the sums, so that a pickle holds no row."""
        if self.recent is None:
            return vars(self)
        summed = self.summed.after(self.recent, self.forgetting)
        return vars(self) | {"summed": summed, "recent": None}

    def _source(self) -> Data:
        if self.recent is None:
            return self.summed
        if not self.summed.rows and self.forgetting == 1:
            return replace(self.recent, start=None)
        return self.summed.after(self.recent, self.forgetting)


def _numbered(source: Rows | OneShot, start: int, like: Schema | None) -> Iterator[Samples]:
    """Yield the rows a piece at a time, numbered on from those before."""
    if like is not None:
        source.require_like(like)
    for piece in source.pieces():
        yield replace(piece, start=start + (piece.start or 0))


def _are_same(basis: Basis, other: Basis) -> bool:
    def knots(of: Basis) -> list[Any]:
        return [(columns, [axis.tolist() for axis in grid.knots]) for grid, columns in of.terms]

    are_read_alike = (basis.is_multilinear, basis.factors) == (other.is_multilinear, other.factors)
    return knots(basis) == knots(other) and are_read_alike
