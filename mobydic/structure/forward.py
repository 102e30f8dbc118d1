"""The forward search: grow, tune and prune in rounds, for as long as the estimated error falls."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from mobydic.errors import InputError
from mobydic.simplicial.times import Factor
from mobydic.solvers import cost
from mobydic.structure import settings
from mobydic.structure.growth import SizeLimit, grown_terms
from mobydic.structure.modal import ModalFit
from mobydic.structure.pruning import pruned_terms
from mobydic.structure.reml import AIC_PENALTY, RemlFit
from mobydic.structure.screening import select_slopes, slope_gain
from mobydic.structure.state import SearchState
from mobydic.structure.terms import CandidateModel, CandidateTerm, total_size

RESERVED_ROWS = 4
"""The starting lines are this many fewer than the rows, which leaves the mean and the noise."""
MIN_TABLE_INTERVALS = 4
"""On each axis of the single table at its start, so that an input that was a line can bend."""
SHRINK_FACTOR = 0.97
"""The steps in which a round's size is lowered until the work that is left pays for it."""
GCV_TOLERANCE = 1e-6
"""A smaller fall in log GCV could be rounding, and so depend on the units."""


@dataclass(frozen=True)
class ForwardSearch:
    """The search on one set of rows. A `budget` is the value of `state.spent` at which to stop."""

    state: SearchState
    max_weights: int
    needed: frozenset[int]
    """The inputs that always stay in the model."""

    def find_terms(self) -> CandidateModel:
        """Start from a linear fit, and return a sum of terms, or one table if about as good."""
        state, budget = self.state, settings.WORK_BUDGET
        # A small sum shows which inputs matter, and so whether one table could hold them.
        small = self.grow(self._starting_lines(), budget, changes_terms=True, is_opening=True)
        table = self._single_table(small, state.spent + settings.TABLE_BUDGET)
        # A table of one or two inputs can be fine enough that a larger sum is not worth trying.
        if table and len(small.inputs) < settings.MAX_TABLE_INPUTS and _is_as_good(table, small):
            return table
        large = self.grow(small.terms, budget, changes_terms=True)
        best_sum = large if large.improvement_over(small.error) > 0 else small
        return table if table and _is_as_good(table, best_sum) else best_sum

    def refine_terms(
        self, groups: Sequence[Sequence[int]], factors: Sequence[Factor | None]
    ) -> CandidateModel:
        """Choose the knots and lams of the user's terms, each given by its columns and factor."""
        state = self.state
        coarsest = [state.grid(group, 1) for group in groups]
        size = min(self.max_weights, settings.GIVEN_TERMS_SIZE)
        spare_each = max(size - sum(grid.size for grid in coarsest), 0) // len(groups)
        terms = []
        for group, factor, least in zip(groups, factors, coarsest, strict=True):
            usual = state.grid(group, state.starting_intervals(len(group)))
            grid = usual.coarsened_to(least.size + spare_each) or least
            terms.append(CandidateTerm.starting(replace(grid, factor=factor), state.rows))
        return self.grow(terms, settings.WORK_BUDGET, changes_terms=False)

    def grow(
        self,
        terms: Sequence[CandidateTerm],
        budget: float,
        *,
        changes_terms: bool,
        is_opening: bool = False,
    ) -> CandidateModel:
        """Run rounds of growth, tuning and pruning from these terms, and return the best model.

        Args:
            terms: Where to start.
            budget: No round is begun that could not be tuned within it.
            changes_terms: Whether terms are added and dropped, or only their grids refined.
            is_opening: Whether to run the few opening rounds, which keep the model small and admit
                ever larger groups of inputs. They go on after a round that gains nothing.
        """
        if total_size(terms) > self.max_weights:
            raise InputError(
                f"max_weights allows {self.max_weights:,} weights an output, but the given terms, "
                f"knots and constraints need at least {total_size(terms):,}"
            )
        state = self.state
        group_sizes: Sequence[int] = [settings.MAX_GROUP_SIZE] * settings.MAX_ROUNDS
        max_size = self.max_weights
        if is_opening:
            group_sizes, max_size = settings.OPENING_GROUP_SIZES, self._opening_size
        # Among many rows, a smaller fall than `MIN_PROGRESS` is still worth a parameter.
        min_progress = min(settings.MIN_PROGRESS, AIC_PENALTY / state.rows)

        fit, best = self._tune(terms, budget, prunes=changes_terms)
        with suppress(np.linalg.LinAlgError):  # a model too large to factor ends the search
            for group_size in group_sizes:
                limit = self._size_limit(fit.terms, max_size, budget)
                if best.error.max() < settings.EXACT_ERROR or limit.size < total_size(fit.terms):
                    break
                terms, promised = grown_terms(
                    state, fit, limit, group_size if changes_terms else None
                )
                if promised < self._round_price(fit, terms):
                    break
                progress = 0.0
                if set(terms) != set(fit.terms):
                    state.tried |= {term.columns for term in terms if not term.is_line}
                    fit, model = self._tune(terms, budget, prunes=changes_terms)
                    progress = model.improvement_over(best.error)
                    if progress > 0:
                        best = model
                least = max(min_progress, self._round_price(fit, fit.terms) / state.rows)
                if progress < least and not is_opening:
                    break
        return best

    def smoothed(self, model: CandidateModel) -> CandidateModel:
        """Double all the lams for as long as that lowers GCV.

        REML smooths too little where the truth is smoother than its prior. GCV does not, but is
        too erratic to be trusted with lowering the lams. Those of the levels' deviations stay as
        they are: GCV hardly sees a rare level, whose errors would then be understated.
        """
        with suppress(np.linalg.LinAlgError):
            fit = self.state.fit(model.terms)
            for _ in range(settings.MAX_LAM_DOUBLINGS):
                trial = self.state.fit([term.smoother() for term in fit.terms])
                is_better = np.log(trial.gcv / fit.gcv).sum() < -GCV_TOLERANCE
                if not is_better:
                    break
                fit, model = trial, replace(model, terms=trial.terms)
        return model

    def _tune(
        self, terms: Sequence[CandidateTerm], budget: float, *, prunes: bool
    ) -> tuple[RemlFit, CandidateModel]:
        """Update the lams, and prune, until little changes or the round's work is used up.

        Returns the last fit, and a model with that fit's error. The model's terms are one update
        ahead of the fit's, since the update is cheap and the fit is not.
        """
        state = self.state
        fit = state.fit(terms)
        for updates in count(1):
            work = state.update_work(fit.terms)
            updated, gain = fit.updated_terms()
            kept = updated
            if prunes and isinstance(fit, ModalFit):  # as all are but a large lone table
                kept = pruned_terms(state, fit, updated, self.needed)
            is_intact = kept == updated
            has_new = any(
                term.is_penalised and term.updates < settings.MIN_UPDATES_IF_NEW for term in updated
            )
            allowance = np.clip(
                settings.TUNING_SHARE * (budget - state.spent) / work,
                settings.MIN_UPDATES_IF_NEW if has_new else settings.MIN_UPDATES,
                settings.MAX_UPDATES,
            )
            may_yet_prune = prunes and has_new
            is_done = (
                is_intact
                and not may_yet_prune
                and gain < max(settings.CONVERGED_BELOW, _price(fit, work))
            )
            if is_done or updates >= allowance:
                break
            fit = state.fit(kept)
        # A line that has just replaced a curve has no dofs yet. Each of its lams governs one.
        dofs = dict(zip(updated, fit.term_dofs, strict=True))
        kept_dofs = [dofs.get(term, np.ones(len(term.lams))) for term in kept]
        return fit, CandidateModel(kept, kept_dofs, fit.error)

    def _round_price(self, fit: RemlFit, terms: Sequence[CandidateTerm]) -> float:
        """Return the gain that a round on these terms must bring. One table's rounds are cheap."""
        work = settings.ROUND_IN_UPDATES * self.state.update_work(terms)
        return _price(fit, work - settings.FREE_WORK) if len(terms) > 1 else 0.0

    @property
    def _opening_size(self) -> int:
        """With few inputs, the opening keeps smaller, to leave work for the single table."""
        has_few_inputs = len(self.state.placements) <= settings.MAX_TABLE_INPUTS
        size = settings.SMALL_SIZE if has_few_inputs else settings.SPECULATIVE_SIZE
        return min(self.max_weights, size)

    def _size_limit(
        self, terms: Sequence[CandidateTerm], max_size: int, budget: float
    ) -> SizeLimit:
        """Return how large the next round may make the model, with enough work left to tune it."""
        if len(terms) > 1:
            size = max(settings.SUM_GROWTH * total_size(terms), settings.SPECULATIVE_SIZE)
        else:
            size = max(settings.TABLE_GROWTH * total_size(terms), settings.SMALL_SIZE)
        size, left = min(size, max_size), budget - self.state.spent
        while (
            size > settings.ALWAYS_AFFORDABLE_SIZE
            and settings.ROUND_IN_UPDATES * self.state.update_work(terms, size)
            + _final_work(terms, size)
            > left
        ):
            size = int(SHRINK_FACTOR * size)
        return SizeLimit(size, is_final=size == self.max_weights)

    def _starting_lines(self) -> list[CandidateTerm]:
        """Return a line in each input or, if they are too many, in those that matter most."""
        state = self.state

        def explained_share(column: int) -> float:
            gain = slope_gain(state.X[:, column], state.y, state.weights)
            return round(gain / state.rows, 8)  # so that a change of units cannot flip a tie

        ranked = sorted(sorted(state.placements), key=explained_share, reverse=True)
        if len(ranked) > state.rows / 2:
            picks = select_slopes(state.X[:, ranked], state.y, state.weights, state.rows)
            ranked = [ranked[i] for i in picks]
        most = min(state.rows - RESERVED_ROWS, self.max_weights // 2, settings.MAX_STARTING_LINES)
        chosen = list(dict.fromkeys([*self.needed, *ranked]))[: max(most, len(self.needed), 1)]
        return [state.line(column) for column in sorted(chosen)]

    def _single_table(self, model: CandidateModel, budget: float) -> CandidateModel | None:
        """Grow one table of a model's inputs. None for too many, for a plane, or if hopeless."""
        inputs = model.inputs
        is_plane = not any(term.is_penalised for term in model.terms)
        if len(inputs) > settings.MAX_TABLE_INPUTS or is_plane:
            return None
        finest = dict.fromkeys(inputs, MIN_TABLE_INTERVALS)
        for term in model.terms:
            for column, intervals in zip(term.columns, term.grid.intervals, strict=True):
                finest[column] = max(finest[column], intervals)
        size = min(self.max_weights, settings.SMALL_SIZE)
        grid = self.state.grid(inputs, list(finest.values())).coarsened_to(size)
        if grid is None:
            return None
        table = CandidateTerm.starting(grid, self.state.rows)
        if len(inputs) == settings.MAX_TABLE_INPUTS and self.state.rows <= size:
            # Finer grids are slow in three inputs, and so few rows cannot make up much on them.
            _, start = self._tune([table], budget, prunes=False)
            if start.improvement_over(settings.TABLE_FAR_BEHIND * model.error) < 0:
                return None
            [table] = start.terms
        return self.grow([table], budget, changes_terms=False)


def _final_work(terms: Sequence[CandidateTerm], size: int) -> float:
    """Return what a sum of this size is charged for the dense solves that follow the search."""
    return settings.FINAL_SOLVES * cost.dense_elimination(size) if len(terms) > 1 else 0.0


def _price(fit: RemlFit, work: float) -> float:
    """Return the gain that would make this much more work on a fit worth the wait."""
    return settings.GAIN_PER_WORK * work * fit.dof


def _is_as_good(table: CandidateModel, other: CandidateModel) -> bool:
    """Tell whether a single table's error is near enough to a sum's for it to be preferred."""
    allowed = settings.TABLE_ERROR_FACTOR * other.error + settings.TABLE_ERROR_MARGIN
    return table.improvement_over(allowed) > 0
