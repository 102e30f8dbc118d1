"""What every step of the search works with: its rows, the knot placements and the work spent."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.data.columns import Columns
from mobydic.data.rows import Block, Samples
from mobydic.solvers import cost
from mobydic.structure import settings
from mobydic.structure.knots import KnotPlacement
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
        self._order, self._report, self._interpolation = order, report, interpolation
        self._samples = self.samples_with(self.y)

    def samples_with(self, targets: FloatArray) -> Samples:
        """Return the rows with these targets (m, q) in place of y."""
        weights = None if self.weights is None else Columns.of(self.weights, "weights")
        redundancy = np.full(targets.shape[1], len(self.y) / self.rows)
        return Samples(
            (Columns.of(self.X, "X"),), Columns.of(targets, "y"), weights, redundancy=redundancy
        )

    def fit(self, terms: Sequence[CandidateTerm], samples: Samples | None = None) -> RemlFit:
        """Fit the terms to the rows, or to other `samples_with`, and count the work."""
        update = update_work(terms)
        self.spend(update / 2 + _assembly_work(terms, len(self.y)))  # no inverse is needed yet
        return RemlFit.of(terms, samples or self._samples, self._interpolation)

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


def update_work(terms: Sequence[CandidateTerm], size: int | None = None) -> float:
    """Return the work of one update of these terms' lams, as they are or if grown to `size`.

    A sum's matrix is one dense block. One table's is banded, and counts as a chain of smaller ones.
    """
    size = size or total_size(terms)
    block = size
    if len(terms) == 1:
        last_axis = len(terms[0].grid.knots[-1])
        block = max(min(BLOCK_KNOTS * size // last_axis, 2 * size), 1)
    block_work = cost.dense_elimination(block) + settings.WORK_PER_FACTOR_ENTRY * block**2
    overhead = settings.WORK_PER_UPDATE + settings.WORK_PER_TERM * len(terms)
    return size / block * block_work + overhead


def _assembly_work(terms: Sequence[CandidateTerm], rows: int) -> float:
    """Return the work to build the terms' normal equations from so many rows."""
    vertices = sum(len(term.columns) + 1 for term in terms)  # of the simplices that hold a row
    products = rows * vertices * (vertices + 4)  # locating the row costs four for each vertex
    overhead = settings.WORK_PER_ASSEMBLY + settings.WORK_PER_TERM_PAIR * len(terms) ** 2
    return settings.WORK_PER_PRODUCT * products + overhead
