"""What every step of the search works with: its rows, the knot placements and the work spent."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.data.columns import Columns
from mobydic.data.rows import Block, Samples
from mobydic.solvers import Problem, cost
from mobydic.structure import settings
from mobydic.structure.banded import BandedFit, deviance_alone, table_problem, with_lams_of
from mobydic.structure.knots import KnotPlacement
from mobydic.structure.modal import ModalEquations, ModalFit
from mobydic.structure.products import RowProducts
from mobydic.structure.reml import RemlFit
from mobydic.structure.screening import ResidualScreen
from mobydic.structure.terms import CandidateTerm, TermGrid, total_size

NEGLIGIBLE_SHARE = 1 / 300
"""A gain of this much for each row lowers the root mean squared error by less than 0.2%."""
BEYOND_CHANCE = 12.0
"""A gain that an idle input reaches less than once in 1,000 tries, so it is never negligible."""
LINE_PENALTY_TO_DATA = 0.1
"""Where a line is penalised at all, it starts nearly free, so that its slope can show."""
MANY_ROWS_FOR_A_PAIR = 300
"""From here a new term of two inputs starts on 9 x 9 knots, with some four rows to each."""
MOST_MODAL_WEIGHTS = 300
"""Up to this size, a lone table is fitted sooner in its modes than in its band."""
LONG_CURVE = 2 * settings.MAX_INTERVALS
"""A lone curve is fitted in its modes, which pruning needs, unless it was given more knots."""
BLOCK_KNOTS = 5
"""A table's banded factorisation is charged as dense blocks, each holding the vertices of this many
knots on the last axis: the width of a curvature stencil."""


class SearchState:
    """The rows of one stage of the search, and its account of work.

    Attributes:
        X: (m, d), in random order.
        y: (m, q), each output with mean 0 and variance 1.
        rows: How many independent rows those m are worth. Every statistic counts by this.
        weights: (m,), adding up to `rows`. None if all are 1.
        placements: For each column that may be used.
        tried: The groups of inputs that have had a term other than a line, even if it was pruned.
        spent: The work so far, in the unit of `settings`.
    """

    def __init__(
        self,
        block: Block,
        independent_rows: float,
        placements: dict[int, KnotPlacement],
        order: int,
        report: Callable[[float], object],
        interpolation: str = "simplicial",
    ) -> None:
        """`order` is that of the penalty, and `report` is told of each amount of work."""
        self.X, self.y, self.rows = block.X, block.y, max(round(independent_rows), 1)
        self.weights = block.weights
        if self.weights is not None or self.rows != len(self.y):
            weights = np.ones(len(self.y)) if self.weights is None else self.weights
            self.weights = weights * (self.rows / weights.sum())
        self.placements = placements
        self.tried: set[tuple[int, ...]] = set()
        self.spent = 0.0
        self._grids: set[TermGrid] = set()
        self._order, self._report, self._interpolation = order, report, interpolation
        self.products = RowProducts(self.X, self.y, self.weights, interpolation)
        self._modal = ModalEquations(self.products, self.rows)
        self._table: tuple[TermGrid, Problem] | None = None

    def fit(self, terms: Sequence[CandidateTerm]) -> RemlFit:
        """Fit the terms to the rows, and count the work."""
        self.spend(self.update_work(terms))
        if not _is_banded(terms, total_size(terms)):
            self.spend(self._assembly_work(terms))
            return ModalFit(terms, self._modal)
        [term] = terms
        if self._table and self._table[0] is term.grid:
            problem = with_lams_of(term, self._table[1])
        else:
            self.spend(self._assembly_work(terms))
            problem = table_problem(term, self._samples, self._interpolation)
        self._table = term.grid, problem
        return BandedFit(term, problem)

    def deviance_alone(self, term: CandidateTerm, targets: FloatArray, noise: FloatArray) -> float:
        """Return the deviance of one term's fit to other targets (m, q), and count the work."""
        self.spend(
            _banded_work(term.grid, term.grid.size) / 4 + settings.WORK_PER_ROW * len(targets)
        )
        return deviance_alone(term, targets, noise, self.products, self.rows)

    def update_work(self, terms: Sequence[CandidateTerm], size: int | None = None) -> float:
        """Return the work of one fit of these terms, as they are or if grown to `size`."""
        size = size or total_size(terms)
        overhead = settings.WORK_PER_UPDATE + settings.WORK_PER_TERM * len(terms)
        if _is_banded(terms, size):
            return _banded_work(terms[0].grid, size) + overhead
        modes = min(size, max(self._modal.most_modes, self._modal.held_modes))
        projecting = modes * size**2 / len(terms)  # the grids' sums onto the modes
        return cost.dense_elimination(modes) + projecting + overhead

    def _assembly_work(self, terms: Sequence[CandidateTerm]) -> float:
        """Return the work to sum the products of the grids that the last fit did not have."""
        vertices = sum(len(term.columns) + 1 for term in terms)  # of the simplices that hold a row
        new = sum(len(term.columns) + 1 for term in terms if term.grid not in self._grids)
        self._grids = {term.grid for term in terms}
        return settings.WORK_PER_PRODUCT * len(self.y) * new * (2 * vertices - new + 4)

    @cached_property
    def _samples(self) -> Samples:
        weights = None if self.weights is None else Columns.of(self.weights, "weights")
        redundancy = np.full(self.y.shape[1], len(self.y) / self.rows)
        X, y = Columns.of(self.X, "X"), Columns.of(self.y, "y")
        return Samples((X,), y, weights, redundancy=redundancy)

    def spend(self, work: float) -> None:
        """Count work as done."""
        self.spent += work
        self._report(work)

    def grid(
        self, columns: Sequence[int], intervals: int | Sequence[int], penalise_slopes: bool = False
    ) -> TermGrid:
        """Return a grid on these inputs, with about this many intervals on each axis.

        To `penalise_slopes` as well as curvatures keeps an interaction tame where rows are few.
        The model must then have other terms in which those inputs' slopes are free.
        """
        placements = tuple(self.placements[column] for column in columns)
        counts = np.minimum(intervals, [placement.max_intervals for placement in placements])
        orders = (2, 1) if penalise_slopes and self._order == 2 else (self._order,)
        return TermGrid(tuple(columns), placements, tuple(counts.tolist()), orders)

    def line(self, column: int) -> CandidateTerm:
        """Return the simplest term that reads an input."""
        return CandidateTerm.starting(self.grid([column], 1), self.rows, LINE_PENALTY_TO_DATA)

    def starting_intervals(self, inputs: int) -> int:
        """Return the intervals on each axis of a new term: coarse, so that many can be tried."""
        for_a_pair = 8 if self.rows >= MANY_ROWS_FOR_A_PAIR else 4
        return {1: 16, 2: for_a_pair, 3: 4}.get(inputs, 2)

    @cached_property
    def screen(self) -> ResidualScreen:
        """The score tests for groups of inputs."""
        return ResidualScreen(self.placements, self.X, self.weights)

    @property
    def negligible_gain(self) -> float:
        """A gain that is both too small to matter and small enough to be chance."""
        return min(self.rows * NEGLIGIBLE_SHARE, BEYOND_CHANCE)

    def chance_gain(self, used: int) -> float:
        """Return 2 log(d / used): about what noise gives the weakest of the best `used` inputs."""
        return float(2 * np.log(len(self.placements) / used))


def _is_banded(terms: Sequence[CandidateTerm], size: int) -> bool:
    return len(terms) == 1 and size > (
        MOST_MODAL_WEIGHTS if terms[0].is_interaction else LONG_CURVE
    )


def _banded_work(grid: TermGrid, size: int) -> float:
    """Return the work to factor and invert a table's band, as a chain of dense blocks."""
    block = max(min(BLOCK_KNOTS * size // grid.shape[-1], 2 * size), 1)
    return (
        size / block * (cost.dense_elimination(block) + settings.WORK_PER_FACTOR_ENTRY * block**2)
    )
