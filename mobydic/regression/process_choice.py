"""Whether an automatic fit takes a Gaussian process (`mobydic.process`), and in which tables.

The process is tuned first, since that is cheaper than the search. If the truth looks smooth and its
inputs interact, the search is spared. Otherwise the search runs too, and the two are averaged with
the shares that give the least leave-one-out error (stacking). Either share may be 0.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.data.rows import Block, Samples
from mobydic.dependence.examining import ExaminedRows
from mobydic.dependence.finding import Dependence
from mobydic.errors import ConvergenceError, TooLargeError
from mobydic.penalties.roughness import derivatives
from mobydic.process.allocation import PlannedTable, TablePlanner
from mobydic.process.expansion import Expansion
from mobydic.process.tuning import tuned_process
from mobydic.process.variance import PosteriorVariance
from mobydic.regression.process_fit import Blend, Partner
from mobydic.regression.process_grids import (
    NODE_INTERVALS,
    PenalisedGrid,
    between_values,
    joined,
    spanning,
)
from mobydic.regression.result import Fit
from mobydic.regression.spec import FitSpec
from mobydic.regression.structure_choice import open_space
from mobydic.simplicial import Basis, Grid
from mobydic.structure.knots import ROWS_PER_LEVEL, KnotPlacement
from mobydic.structure.search import SearchSpace, knot_placements
from mobydic.structure.structure import ProcessPrior, Smoothness, Structure

MOST_PROCESS_ROWS = 2000  # independent ones. The work grows as their cube
MOST_READ_ROWS = 2**17  # before copies and repeats are merged
MAX_INPUTS, ROWS_PER_INPUT = 16, 4  # with more inputs, or fewer rows for each, tuning overfits
FLAT_ROWS_PER_INPUT = 20  # if so many show the search only a plane, no process is tuned
MOST_CONSTRAINED_WEIGHTS = 1500  # the quadratic program of a larger sum takes many seconds

# Below, the "uncertainty" is the squared error against the truth that the process expects.

# How closely the tables must hold the process.
TABLE_LOSS = 0.012  # of the uncertainty: the squared error that the tables aim to add at most
EXACT = 1e-12  # of the variance of y: no table is refined to lose less than this
HELD = 0.3  # of the uncertainty: if the tables lose more, the search's fit competes with them
FINE = 1e-5  # of the variance of y: a loss so small is accepted, whatever the uncertainty
CHANCE_EFFECT = 3.0  # of the noise's variance over the rows. An idle input seldom shows more

# When the process is so clearly better that the search is not run.
CLEAR_FIT = 0.05  # of the variance of y: the largest uncertainty
CLEAR_INTERACTION = 3.0  # of the uncertainty: the least variance of the effects of several inputs
ROWS_TO_SEE_KINKS = 200  # on fewer, a kink can pass for a smooth bend
KINK_LENGTH = 0.6  # of an input's range. On few rows, a shorter kernel may stand for a kink

# How the process is weighed against the search's fit.
GOOD_ENOUGH = 1e-7  # of the variance of y: with a smaller squared error, the search's fit stays
LEAST_GAIN = 3.0  # in rows * log(squared error), for which the search's plainer model is given up
LUCKY_SHARE = 0.002  # of the rows. A rough process must win even without those that favour it most
LEAST_SHARE = 0.2  # of either model in the average. A smaller one is not worth its tables
WIDEST_GAP = 2.0  # in lengths of the kernel: the process knows the curve between closer levels
CELL_PROBES = 400  # random points between the levels of a grid of rows, where the two are compared
CLEAR_DISPUTE = 3.0  # of the posterior variance there: if they differ by more, the process wins
SHRINK = 0.85  # of the process's weights, each time that they do not fit beside the search's
ROUGHNESS_RANGE = 1e8  # the most by which the tables' own lams differ, which bounds the condition


def process_rows(rows: ExaminedRows) -> Block | None:
    """Return the rows for a process, or None if they rule one out.

    A process takes its rows to be independent. So copies, and repeats at an operating point, are
    merged into their means, and logs and batches are left to the search. The weights get a mean of
    1, and the order is random but does not depend on the given one.
    """
    samples = rows.source
    if not isinstance(samples, Samples):
        return None
    if samples.outputs > 1 or samples.levels or samples.rows > MOST_READ_ROWS:
        return None
    dependence = rows.dependence or Dependence.of(samples, rows.groups)
    if dependence.correlation.is_serial or dependence.pattern.has_batches:
        return None
    in_use = dependence.labels[samples.in_use]
    _, firsts, labels = np.unique(in_use, return_index=True, return_inverse=True)
    if not 1 < len(firsts) <= MOST_PROCESS_ROWS:
        return None
    X, y, weights = (dependence.balanced if rows.is_balanced else samples).read(slice(None))
    weights = np.ones(len(y)) if weights is None else weights
    totals, values = np.bincount(labels, weights), np.column_stack([X, y])
    means = values[firsts]  # summing about these keeps equal values exactly equal
    offsets = (values - means[labels]) * (weights / totals[labels])[:, None]
    np.add.at(means, labels, offsets)
    order = np.lexsort(means.T[::-1])[np.random.default_rng(0).permutation(len(means))]
    return Block(means[order, :-1], means[order, -1:], totals[order] / totals.mean())


def choose_blend(
    rows: ExaminedRows, spec: FitSpec, penalised: Callable[[FitSpec], Fit]
) -> Blend | None:
    """Return the process that the fit is to take, if any. `penalised` fits without one."""
    if (block := process_rows(rows)) is None:
        return None
    if spec.structure is not None:
        return Blend.again(spec, block, penalised)
    space = open_space(rows.for_search, spec)
    if spec.constraints:
        space = replace(space, max_weights=min(space.max_weights, MOST_CONSTRAINED_WEIGHTS))
    has_spread = np.ptp(block.y) and np.ptp(block.X[:, space.inputs], axis=0).all()
    if not (has_spread and 1 < len(space.inputs) <= min(MAX_INPUTS, len(block.y) / ROWS_PER_INPUT)):
        return None
    if _looks_flat(block, space.inputs) and _is_plane(penalised(spec).structure.basis):
        return None
    candidate = _Candidate(block, space)
    if candidate.is_clear and (blend := candidate.alone()) and candidate.is_held_by(blend):
        return blend
    try:
        return candidate.stacked(Partner.of(penalised(spec), block))
    except (ConvergenceError, TooLargeError):  # a model that cannot be judged is not displaced
        return None


def _looks_flat(block: Block, columns: Sequence[int]) -> bool:
    """Tell whether there are many rows, and yet no quadratic beats a plane by Schwarz's rule."""
    X, y, weights = block.X[:, columns], block.y - block.y.mean(), block.weights
    if len(y) < FLAT_ROWS_PER_INPUT * len(columns):
        return False
    Z = np.column_stack([np.ones(len(y)), (X - X.mean(axis=0)) / X.std(axis=0)])
    first, second = np.triu_indices(Z.shape[1])  # the plane's columns come first
    rows = np.column_stack([Z[:, first] * Z[:, second], y])
    rows *= 1 if weights is None else np.sqrt(weights)[:, None]
    squares = np.asarray(np.linalg.qr(rows, mode="r"))[Z.shape[1] :, -1] ** 2
    return bool(squares.sum() <= squares[-1] * len(y) ** (len(squares) / len(y)))


def _is_plane(basis: Basis) -> bool:
    return basis.size == 2 * len(basis.terms)


class _Candidate:
    """A process that is tuned to the rows, and the ways to put it into tables."""

    def __init__(self, block: Block, space: SearchSpace) -> None:
        self._block, self._space = block, space
        self._tuned = tuned_process(block, space.inputs)
        self._posterior = posterior = self._tuned.posterior
        y = block.y[:, 0]
        self._spread = posterior.mean((y - posterior.mean(y)) ** 2)
        self._uncertainty = self._tuned.uncertainty
        self._noise_of_mean = self._tuned.noise_ratio * posterior.variance / len(y)
        self._tolerance = max(TABLE_LOSS * self._uncertainty, EXACT * self._spread)

    @property
    def is_clear(self) -> bool:
        """Whether the process is so clearly better that the search need not run.

        The search can win on kinks, on sums of curves, and where each level has its own effect.
        """
        shortest = min(own.length for own in self._posterior.kernel.inputs.values())
        return bool(
            self._tuned.is_smooth
            and (shortest > KINK_LENGTH or len(self._block.y) >= ROWS_TO_SEE_KINKS)
            and not self._levels
            and self._uncertainty < CLEAR_FIT * self._spread
            and self._planner.interaction > CLEAR_INTERACTION * self._uncertainty
        )

    def is_held_by(self, blend: Blend) -> bool:
        """Tell whether the tables lose so little of the process that they keep its accuracy."""
        return blend.lost < max(HELD * self._uncertainty, FINE * self._spread)

    def alone(self) -> Blend | None:
        """Return the process in tables of its own. None if no table is worth its weights."""
        tables = self._planner.tables(self._space.max_weights, self._space.needed)
        return self._blend(self._terms(tables, None)) if tables else None

    def stacked(self, partner: Partner) -> Blend | None:
        """Return the best average with the search's fit, if it is clearly better than that fit."""
        mean, count = self._posterior.mean, len(self._block.y)
        ours, theirs = self._tuned.left_out_residuals, partner.left_out_residuals
        if self._disputes_between_levels(partner):
            return self.alone()
        to_beat = min(mean(theirs**2), self._spread) * np.exp(-self._least_gain(partner) / count)
        share = mean(theirs * (theirs - ours)) / (mean((theirs - ours) ** 2) or 1.0)
        least = mean((theirs + np.clip(share, 0, 1) * (ours - theirs)) ** 2)
        if to_beat < GOOD_ENOUGH * self._spread:
            return None

        def is_better(blend: Blend) -> bool:
            # A gain on a few rows is luck, as where the search's fit reaches out to a lone one.
            gains = theirs**2 - blend.mixed(ours, theirs) ** 2
            gains[np.argsort(-gains)[: int(LUCKY_SHARE * count)]] = 0
            return blend.error < to_beat and (self._tuned.is_smooth or mean(gains) > blend.lost)

        # Alone, the process has fewer and plainer tables, which is worth as much as the search's.
        is_enough = share > 1 - LEAST_SHARE or mean(ours**2) < least * np.exp(LEAST_GAIN / count)
        alone = self.alone() if is_enough and mean(ours**2) < to_beat else None
        if alone and is_better(alone) and self.is_held_by(alone):
            return alone
        blends = [alone]
        if share > LEAST_SHARE and least < to_beat:
            blends.append(self._with_partner(partner, round(min(share, 1 - LEAST_SHARE), 2)))
        better = [blend for blend in blends if blend and is_better(blend)]
        return min(better, key=lambda blend: blend.error, default=None)

    def _least_gain(self, partner: Partner) -> float:
        """Return by how much the search's fit must be beaten, in rows * log(squared error).

        A plane, a model of fewer inputs or one of a rough truth stands unless it is clearly beaten.
        """
        basis = partner.fit.structure.basis
        has_fewer_inputs = np.isfinite(basis.domain[0]).sum() < len(self._space.inputs)
        is_plainer = has_fewer_inputs or _is_plane(basis)
        return LEAST_GAIN if is_plainer or not self._tuned.is_smooth else 0.0

    def _disputes_between_levels(self, partner: Partner) -> bool:
        """Tell whether the rows form a grid, inside whose cells the search's fit is clearly wrong.

        No left-out row shows that. The search draws straight lines there, and the process curves.
        """
        X, levels = self._block.X, self._levels
        if len(levels) < len(self._space.inputs) or prod(map(len, levels.values())) > 2 * len(X):
            return False
        random = np.random.default_rng(0)
        points = X[random.integers(len(X), size=CELL_PROBES)]
        for column in filter(self._is_known_between, levels):
            points[:, column] = random.uniform(levels[column][0], levels[column][-1], CELL_PROBES)
        differences = self._expansion.at(points) - np.ravel(partner.fit.function(points))
        allowed = PosteriorVariance(self._posterior)(points).mean() + self._tolerance
        return bool(np.mean(differences**2) > CLEAR_DISPUTE * allowed)

    def _with_partner(self, partner: Partner, share: float) -> Blend | None:
        """Add the process's tables to the search's, in as many weights as are left."""
        room = self._space.max_weights
        while tables := self._planner.sum_of_tables(room):
            terms = joined(partner.fit.structure, self._terms(tables, partner.fit.function.domain))
            if sum(term.grid.size for term in terms) <= self._space.max_weights:
                return self._blend(terms, partner, share)
            room = int(SHRINK * sum(np.prod(np.add(own.intervals, 1)) for own in tables))
        return None

    def _blend(
        self, terms: list[PenalisedGrid], partner: Partner | None = None, share: float = 1
    ) -> Blend:
        """Split the terms' factors into one lam, and factors whose typical value is 1."""
        space, (X, *_) = self._space, self._block
        factors = [factor for term in terms for factor in term.smoothness.factors.values()]
        lam = np.exp(np.mean(np.log(factors or [1.0]), keepdims=True))
        smoothness = tuple(
            replace(own, factors={key: factor / lam[0] for key, factor in own.factors.items()})
            for *_, own in terms
        )
        grids = [(term.grid, term.columns) for term in terms]
        prior = ProcessPrior(
            self._posterior.kernel,
            {column: axis.nodes for column, axis in self._expansion.axes.items()},
            self._tuned.noise_ratio / (lam[0] * len(X)),
            self._tuned.dof,
        )
        if partner is not None:
            ratio = float(np.ravel(partner.fit.lam)[0] / lam[0])
            prior = replace(
                prior, share=share, partner=partner.fit.structure, partner_lam_ratio=ratio
            )
        structure = Structure(
            Basis(grids, X.shape[1], interpolation=space.interpolation),
            space.order,
            smoothness,
            lam,
            search_dof=self._tuned.dof + (partner.fit.structure.search_dof if partner else 0),
            left_out=tuple(k for k in range(X.shape[1]) if k not in space.inputs),
            process=prior,
        )
        return Blend(structure, lam, self._tuned, self._expansion, partner)

    def _terms(self, tables: list[PlannedTable], domain: FloatArray | None) -> list[PenalisedGrid]:
        """Give each derivative the factor at which its roughness costs as much as one row's noise.

        That penalty serves a later fit on these tables that cannot use the process. The grids span
        the `domain` (2, d), where that is finite.
        """
        least = max(max(table.roughness.values()) for table in tables) / ROUGHNESS_RANGE
        terms = []
        for columns, intervals, roughness in tables:
            placements = [self._placements[column] for column in columns]
            knots = list(map(KnotPlacement.knots, placements, intervals))
            grid = Grid(
                knots if domain is None else list(map(spanning, knots, domain.T[[*columns]]))
            )
            factors = {
                key: self._noise_of_mean
                / max(roughness.get(tuple(columns[i] for i in key), 0), least)
                for order in ((2, 1) if len(columns) > 1 < len(tables) else (2,))
                for key in derivatives(grid.shape, order, ())
            }
            positions = tuple(map(KnotPlacement.knot_positions, placements, grid.knots))
            terms.append(PenalisedGrid(grid, columns, Smoothness(positions, factors)))
        return terms

    @cached_property
    def _levels(self) -> dict[int, FloatArray]:
        """The values of each input that has few, as in a factorial design."""
        X = self._block.X
        values = {column: np.unique(X[:, column]) for column in self._space.inputs}
        return {k: own for k, own in values.items() if ROWS_PER_LEVEL * len(own) <= len(X)}

    def _is_known_between(self, column: int) -> bool:
        """Tell whether the process knows the curve between an input's values."""
        kernel = self._posterior.kernel
        if (levels := self._levels.get(column)) is None:
            return True
        gaps = np.diff(kernel.inputs[column].coordinates(levels)[0])
        return bool(len(levels) > 2 and gaps.max() < WIDEST_GAP)

    @cached_property
    def _placements(self) -> Mapping[int, KnotPlacement]:
        found = knot_placements(Samples.of(*self._block), self._space)
        # A rough process is often added to the search's tables, whose even knots it then shares.
        is_rough = self._posterior.kernel.smoothness < np.inf
        for column, own in found.items():
            values = self._block.X[:, column]
            steps, is_open = np.diff(np.sort(values)), column not in self._space.ranged
            if self._space.has_margins and is_open and np.allclose(steps / steps.max(), 1):
                # A Latin hypercube's values are evenly spaced, like levels, but stop short.
                found[column] = own.widened(steps[0], steps[0])
            if self._is_known_between(column) and not (is_rough and own.is_even):
                found[column] = between_values(found[column], values)
        return found

    @cached_property
    def _expansion(self) -> Expansion:
        nodes = {column: own.knots(NODE_INTERVALS) for column, own in self._placements.items()}
        return Expansion(self._posterior, nodes)

    @cached_property
    def _planner(self) -> TablePlanner:
        is_multilinear = self._space.interpolation == "multilinear"
        return TablePlanner(
            self._expansion, self._tolerance, CHANCE_EFFECT * self._noise_of_mean, is_multilinear
        )
