"""Choose a controller's parts by closed-loop results.

It starts from the exact law's affine piece, projected onto the limits of the next step. While
simulated runs break a limit, it adds cuts. While they cost more than the exact law's, it adds terms
to the table. Last, it looks for rare failures among many more starts, and adds cuts for those.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy import linalg

from mobydic.approximation.sampling import Sampled
from mobydic.arguments import FloatArray
from mobydic.control.mpc.closed_loop import equilibrium_map
from mobydic.control.mpc.correction import LawSamples, LearnedAxis, LearnedTerm, learned_basis
from mobydic.control.mpc.problem import MPC
from mobydic.control.mpc.runs import KEPT, MOST_STEPS, Baseline, Loop, Outcome, feasible_starts
from mobydic.control.mpc.safety import (
    NEXT_STATE,
    RESERVED,
    Cut,
    Lookahead,
    MoveRows,
    Safeguard,
    box_around_inputs,
    direction_choices,
)
from mobydic.control.mpc.standing import StandingLimits
from mobydic.errors import InputError
from mobydic.export.c_types import constant_bytes, numbers_for
from mobydic.export.composed_fixed import ComposedFixed
from mobydic.export.composed_numbers import ComposedFloat, Rounding, layout_of
from mobydic.export.fixed_point import FixedPoint
from mobydic.export.floating_point import FloatingPoint
from mobydic.export.scaling import Word
from mobydic.simplicial import Basis, ComposedFunction, Grid, PWASFunction
from mobydic.simplicial.composed import AnyFunction, mapped_box

# The work is counted in steps of runs, never in seconds, so that a search repeats exactly.
PILOT_RUNS, MOST_RUNS, RUN_STEPS = 200, 3000, 500_000  # of the exact law
RECORDED_STEPS = 150  # the table is fitted to these first steps of each exact run
MOST_SAMPLES = 40_000  # some tens for each weight of the largest table
MOST_PLANNED = 300  # of the plan's limited signals, as candidates for the table's axes
OVERSHOOT = 0.1  # of the domain: the room beyond exact runs that leave it
NEAR_REST = 0.02  # of the domain: nearer points say little about the correction
# The last rounds find failures as rare as one start in 20,000, unless the runs are long.
STRESS_ROUNDS, STRESS_STARTS, STRESS_STEPS = 5, 20_000, 2_000_000
MOST_SUSPECTS = 400  # of a round's starts, for which the exact law is run
# One cut often mends many runs, so few are added before the runs are repeated.
CUT_ROUNDS, CUTS_A_ROUND, RUNS_A_ROUND = 12, 12, 100


class Reserve(NamedTuple):
    """How far inside their limits cuts suppose later signals to stay, as shares of their widths.

    A run that follows one cut then has some room to spare for the faces that no cut describes.
    """

    inputs: float
    states: float


# In the order tried. A reserve on the states can act as a wall, which an unstable plant would have
# to pass before it can turn back. So the second has little.
RESERVES = (Reserve(0.03, 0.006), Reserve(0.03, 0.001), Reserve(0.1, 0.006))
# A cut gives a row for each of these shares of its reserve. Where two cuts cannot both keep the
# whole, they then keep some. With several inputs, a conflict has other ways out, and a row takes
# more bytes, so only the ends are used.
LEVELS = (0.01, 0.04, 0.2, 1.0)
SOFT = 2 * RESERVED  # added to the priority of a soft limit, so that every other row wins over it
STRICT = KEPT / 5  # the violation that calls for a cut, which leaves a margin for other starts
FLOAT_ERROR = 1e-6  # of each signal's range, until the export's own bound is known

FAILURE_COST = 5.0  # in the score, one failing run in 100 counts as 5% of extra cost
GOOD_SCORE = 0.003  # a controller this good gets no further term
LEAST_GAIN = 0.1  # a term must lower the score by this share
TERM_SHAPES = ((2, 11), (3, 7), (4, 5), (2, 5))  # axes, and cells on each, in the order tried
MOST_TERMS, PATIENCE = 8, 1  # PATIENCE terms in a row may gain nothing
FIRST_CUTS, WITH_TABLE = 0.5, 0.8  # shares of the bytes, which leave room for the later steps


def exported_bytes(law: AnyFunction) -> int:
    """Return the size of a law's constants in C."""
    return constant_bytes(_exported(law))


def _exported(law: AnyFunction) -> FixedPoint | FloatingPoint:
    """Return a law's numbers in `float`, or in `double` if that cannot resolve its table."""
    layout = layout_of(law)
    try:
        return numbers_for(layout, "float")
    except InputError:
        return numbers_for(layout, "double")


class Candidate(NamedTuple):
    """A controller, with what its projection was made from, and its runs."""

    guard: Safeguard
    law: ComposedFunction
    outcome: Outcome

    @property
    def score(self) -> float:
        """The extra cost, plus a penalty for failures. Lower is better."""
        extra = np.nan_to_num(self.outcome.extra_cost)
        return float(max(extra, 0) + FAILURE_COST * self.outcome.fails.mean())


@dataclass(frozen=True, eq=False)
class ControllerSearch:
    """The search for one problem."""

    mpc: MPC
    domain: FloatArray
    """The box of starts."""
    max_bytes: int
    bits: int | None
    """The word length of the fixed point to leave room for, beside `float`."""
    advance: Callable[[float], object]
    """Takes each amount of progress. They add up to at most 1."""
    grid: Grid | None = None
    """The user's own, over [x, p, d, r]."""
    lattice: Sampled | None = None
    """The exact law in the cells of that grid."""

    def run(self) -> tuple[ComposedFunction, Rounding]:
        """Return the best controller that was found, and the rounding that it leaves room for."""
        guards = self._first_guards()
        if (least := exported_bytes(self._law(guards[0]))) > self.max_bytes:
            raise InputError(
                f"max_bytes is {self.max_bytes:,}, but the smallest controller takes {least:,}"
            )
        guards = [guard for guard in guards if exported_bytes(self._law(guard)) <= self.max_bytes]
        if not len(self.baseline.starts):  # there is no run to learn from
            law = self._law(guards[0])
            return self._with_room(guards[0], self._on_grid(law) if self.grid else law)
        self.advance(0.2)
        best, reserve = self._best_projection(guards)
        self.advance(0.15)
        best = self._with_grid(best) if self.grid else self._with_terms(best)
        self.advance(0.2)
        return self._with_room(*self._stressed(best, reserve))

    @cached_property
    def loop(self) -> Loop:
        """The problem's closed loop."""
        return Loop.of(self.mpc, self.domain, self._input_box)

    @cached_property
    def baseline(self) -> Baseline:
        """The exact runs that every candidate is compared with."""
        starts = self._starts(self.affordable(MOST_RUNS), seed=1)
        return Baseline.of(self.loop, self.mpc, starts, RECORDED_STEPS)

    def affordable(self, runs: int) -> int:
        """Return so many runs, or fewer if the exact law's are long."""
        return int(np.clip(RUN_STEPS // self._mean_steps, PILOT_RUNS, runs))

    def _best_projection(self, guards: list[Safeguard]) -> tuple[Candidate, Reserve]:
        """Give cuts to each first guard, and try other reserves on the best while it fails."""
        budget = self.max_bytes * (1 if self.grid else FIRST_CUTS)

        def trial(guard: Safeguard, reserve: Reserve) -> Candidate:
            return self._judged(
                *self._with_cuts(guard, self._law(guard), self.baseline, reserve, budget)
            )

        best, first, chosen = trial(guards[0], RESERVES[0]), guards[0], RESERVES[0]
        for guard in guards[1:]:
            if best.score > GOOD_SCORE and (other := trial(guard, chosen)).score < best.score:
                best, first = other, guard
        for reserve in RESERVES[1:]:
            if best.guard is first or not best.outcome.fails.any():  # no cuts, or no need
                break
            if (other := trial(first, reserve)).score < best.score:
                best, chosen = other, reserve
        return best, chosen

    def _with_terms(self, best: Candidate) -> Candidate:
        """Add terms on learned axes, one at a time, for as long as they lower the score."""
        if best.score <= GOOD_SCORE or not len(self._samples.points):
            return best
        samples, latest = self._samples, best
        axes = samples.axes(self._gains(best.guard))
        terms: list[LearnedTerm] = []
        idle = 0
        while axes and best.score > GOOD_SCORE and len(terms) < MOST_TERMS and idle <= PATIENCE:
            samples = self._with_worst_runs(samples, latest)
            aim = (1 - LEAST_GAIN) * best.score
            # Of the first two shapes that fit, the second is taken only if it alone gains.
            trials = islice(self._with_each_shape(latest, terms, samples, axes), 2)
            if (chosen := next(trials, None)) is None:
                break
            if chosen[0].score >= aim:
                chosen = next((trial for trial in trials if trial[0].score < aim), chosen)
            latest, term = chosen
            terms.append(term)
            best, idle = (latest, 0) if latest.score < aim else (best, idle + 1)
        return best

    def _with_each_shape(
        self,
        start: Candidate,
        terms: list[LearnedTerm],
        samples: LawSamples,
        axes: list[LearnedAxis],
    ) -> Iterator[tuple[Candidate, LearnedTerm]]:
        """Yield the controller with one more term, for each shape that the bytes allow."""
        metric = linalg.inv(start.guard.directions)
        for dims, cells in TERM_SHAPES:
            dims = min(dims, len(self.mpc.labels))
            term = samples.best_axes(start.law, axes, dims, cells, metric), cells
            basis, coordinates = learned_basis([*terms, term])
            empty = PWASFunction(basis, np.zeros((basis.size, start.law.outputs)))
            law = replace(start.law, table=empty, coordinates=coordinates)
            if exported_bytes(law) <= WITH_TABLE * self.max_bytes:
                yield self._judged(start.guard, samples.fitted(law, basis, coordinates)), term

    def _with_grid(self, best: Candidate) -> Candidate:
        """Fit the table on the user's grid. It stays zero if the runs are better without it."""
        fitted = self._judged(best.guard, self._on_grid(best.law))
        return fitted if fitted.score <= best.score + GOOD_SCORE / 10 else best

    def _on_grid(self, law: ComposedFunction) -> ComposedFunction:
        """Fit the law's table to the exact runs, and to the exact law in every cell."""
        assert law.table is not None
        assert self.lattice is not None
        points = np.vstack([self._samples.points, self.lattice.points])
        inputs = np.vstack([self._samples.inputs, self.lattice.values])
        samples = replace(self._samples, points=points, inputs=inputs)
        return samples.fitted(law, law.table.basis, None)

    def _stressed(self, best: Candidate, reserve: Reserve) -> tuple[Safeguard, ComposedFunction]:
        """Add cuts for the failures among fresh starts, until a round finds none to mend."""
        guard, law = self._with_cuts(best.guard, best.law, self.baseline, reserve, self.max_bytes)
        if not self.loop.limits.rows.size:
            return guard, law
        count = min(STRESS_STARTS, STRESS_STEPS // self._window)
        for round_ in range(STRESS_ROUNDS):
            starts = self._starts(count, seed=2 + round_)
            suspects = starts[self.loop.run(law, starts, self._window).violation > STRICT]
            self.advance(0.25 / STRESS_ROUNDS)
            if not len(suspects):
                break
            hard = Baseline.of(self.loop, self.mpc, suspects[: self.affordable(MOST_SUSPECTS)])
            before, (guard, law) = guard, self._with_cuts(guard, law, hard, reserve, self.max_bytes)
            if guard is before:
                break
        return guard, law

    def _with_room(
        self, guard: Safeguard, law: ComposedFunction
    ) -> tuple[ComposedFunction, Rounding]:
        """Tighten the rows for the rounding of this very law, and return that rounding too."""
        _, errors, later = self._rounding(law)
        errors = errors + np.pad(2 * later, (law.inputs, 0))
        law = replace(law, projection=replace(guard, errors=errors).projection)
        return law, self._rounding(law)

    def _rounding(self, law: ComposedFunction) -> Rounding:
        """Return the larger of the law's errors in floating point and, if asked, fixed point."""
        numbers = _exported(law)
        assert isinstance(numbers, ComposedFloat)
        if self.bits is None:
            return numbers.rounding
        word = Word(self.bits)
        return numbers.rounding.joined(ComposedFixed.around(numbers.layout, word, word).rounding)

    def _with_cuts(
        self,
        guard: Safeguard,
        law: ComposedFunction,
        runs: Baseline,
        reserve: Reserve,
        budget: float,
    ) -> tuple[Safeguard, ComposedFunction]:
        """Add cuts until the law keeps the limits from these starts, or no cut helps or fits."""
        if not len(runs.starts):
            return guard, law
        everyone = np.arange(len(runs.starts))
        picks, rng = everyone, np.random.default_rng(0)
        for _ in range(CUT_ROUNDS):
            violation = self.loop.run(law, runs.starts[picks], self._window).violation
            failing = picks[violation > runs.violation[picks] + STRICT]
            if not len(failing) and len(picks) == len(everyone):
                break
            starts = runs.starts[rng.permutation(failing)[:RUNS_A_ROUND]]
            cuts, added = self._cuts(guard, law, starts, reserve), False
            for rows in cuts:
                longer = replace(guard, moves=guard.moves.joined(rows))
                if exported_bytes(larger := replace(law, projection=longer.projection)) <= budget:
                    guard, law, added = longer, larger, True
            if not added and len(picks) == len(everyone):
                break
            picks = failing if added else everyone
        return guard, law

    def _cuts(
        self, guard: Safeguard, law: ComposedFunction, starts: FloatArray, reserve: Reserve
    ) -> list[MoveRows]:
        """Return new cuts, each for the move after which a run from these starts was doomed."""
        if not len(starts):
            return []
        visits = self.loop.run(law, starts, self._window, recorded=self._window).visits
        found: list[MoveRows] = []
        for run in range(len(starts)):
            own = visits.run == run
            signals = np.hstack([visits.points[own], visits.inputs[own]])
            fatal = self._lookahead.fatal_step(visits.points[own])
            if fatal is None or any((new.slack(signals[[fatal]]) < 0).any() for new in found):
                continue
            cut = self._lookahead.cut(signals[fatal])
            if cut is not None and not guard.moves.holds(cut.row):
                found.append(self._rows_of(cut, reserve))
                if len(found) == CUTS_A_ROUND:
                    break
        return found

    def _rows_of(self, cut: Cut, reserve: Reserve) -> MoveRows:
        """Return a cut at each level of reserve, as far as the equilibria leave room for one."""
        exact = MoveRows(*(np.array([part]) for part in (*cut[:3], NEXT_STATE + 1 + cut.reach)))
        wanted = reserve.inputs * cut.on_inputs + reserve.states * (1 - cut.on_inputs)
        margin = min(wanted, exact.slack(self._resting).min() / 2)
        if margin <= 0:
            return exact
        first, *others = (
            exact.tightened(np.array([level * margin]))._replace(
                priority=exact.priority + level * RESERVED
            )
            for level in (LEVELS if self.mpc.sizes["u"] == 1 else LEVELS[:: len(LEVELS) - 1])
        )
        return first.joined(*others)

    def _with_worst_runs(self, samples: LawSamples, candidate: Candidate) -> LawSamples:
        """Add the exact law at the points that a candidate's worst runs go through.

        Those fail, or cost the most beyond the exact run. They visit places that no exact run does.
        """
        outcome = candidate.outcome
        excess = np.where(outcome.fails, np.inf, outcome.runs.cost - self.baseline.cost)
        starts = self.baseline.starts[np.argsort(-excess)[:RUNS_A_ROUND]]
        runs = self.loop.run(candidate.law, starts, self._window, recorded=self._window)
        points = runs.visits.points
        points = points[(np.clip(points, *self._box) == points).all(axis=1)]
        exact = Sampled.of(points, self.mpc(points), 1.0)
        return replace(
            samples,
            points=np.vstack([samples.points, exact.points]),
            inputs=np.vstack([samples.inputs, exact.values]),
        )

    def _first_guards(self) -> list[Safeguard]:
        """Return the limits of the next step along each choice of directions.

        Soft limits are tried too, as rows that every hard limit wins over.
        """
        mpc, box = self.mpc, self._input_box
        choices = [hard := MoveRows.of(mpc, self.loop.limits)]
        if len((soft := MoveRows.of(mpc, StandingLimits.of(mpc, soft=True))).rows):
            choices.append(hard.joined(soft._replace(priority=soft.priority + SOFT)))
        share = FLOAT_ERROR if self.bits is None else max(FLOAT_ERROR, 2.0**-self.bits)
        errors = share * np.ptp(np.hstack([self._box, box]), axis=0)
        return [
            Safeguard(moves, directions, self._box, box, errors)
            for moves in choices
            for directions in direction_choices(mpc, box)
        ]

    def _gains(self, guard: Safeguard) -> FloatArray:
        """Return gains on the state that may suit the table as axes.

        The exact law bends where the affine law's plan meets a limit. So these are the limited
        signals along that plan, then the affine law itself, the projection's rows and the states.
        """
        qp, states, width = self.mpc.program, self.mpc.sizes["x"], len(self.mpc.labels)
        gain, moves = self._affine[:, :states], guard.moves.rows
        planned = (qp.on_z @ qp.unconstrained_law + qp.on_point)[:, :states]
        planned = planned[:: ceil(len(planned) / MOST_PLANNED) or 1]
        own = np.linalg.inv(guard.directions) @ gain
        return np.vstack(
            [planned, own, moves[:, :states] + moves[:, width:] @ gain, np.eye(states)]
        )

    def _judged(self, guard: Safeguard, law: ComposedFunction) -> Candidate:
        return Candidate(guard, law, self.baseline.compare(law))

    def _law(self, guard: Safeguard) -> ComposedFunction:
        """Return the affine law under a projection, with a table of zeros on the user's grid."""
        table = None
        if self.grid:
            table = PWASFunction(Basis.of(self.grid), np.zeros((self.grid.size, len(self._affine))))
        return ComposedFunction(self._box, guard.projection, table, affine=self._affine)

    def _starts(self, count: int, seed: int) -> FloatArray:
        return feasible_starts(self.mpc, self.domain, count, np.random.default_rng(seed))

    @cached_property
    def _samples(self) -> LawSamples:
        """The points of the exact runs that lie away from where each comes to rest."""
        points, inputs, run = self.baseline.visits
        states = self.mpc.sizes["x"]
        distances = np.abs(points[:, :states] - self.baseline.ends[run]) / self.loop.spans
        far = np.flatnonzero(distances.max(axis=1) > NEAR_REST)
        picks = np.random.default_rng(0).permutation(far)[:MOST_SAMPLES]
        return LawSamples(points[picks], inputs[picks], equilibrium_map(self.mpc))

    @cached_property
    def _resting(self) -> FloatArray:
        """Rows [x, p, d, r, u] at which the exact runs end."""
        points = self.baseline.starts.copy()
        points[:, : self.mpc.sizes["x"]] = self.baseline.ends
        signals = np.hstack([points, self.mpc(points)])
        return signals[np.isfinite(signals).all(axis=1)]

    @cached_property
    def _box(self) -> FloatArray:
        """The controller's domain. Without a grid, it grows to hold the exact runs."""
        points, (low, high) = self.baseline.visits.points, self.domain
        if self.grid or not len(points):
            return self.domain
        least, most, spans = points.min(axis=0), points.max(axis=0), high - low
        return np.array([
            np.where(least < low - KEPT * spans, least - OVERSHOOT * spans, low),
            np.where(most > high + KEPT * spans, most + OVERSHOOT * spans, high),
        ])  # fmt: skip

    @cached_property
    def _input_box(self) -> FloatArray:
        """The inputs' limits. Where one has none, it is well beyond what either law asks for."""
        limits = box_around_inputs(self.mpc)
        asked = np.vstack(
            [self.mpc(self._starts(MOST_RUNS, 0)), mapped_box(self._affine, self.domain)]
        )
        spans = np.where(np.ptp(asked, axis=0) > 0, np.ptp(asked, axis=0), 1.0)
        wide = np.array([asked.min(axis=0) - spans, asked.max(axis=0) + spans])
        return np.where(np.isfinite(limits), limits, wide)

    @cached_property
    def _mean_steps(self) -> int:
        return int(self.loop.run(self.mpc, self._starts(PILOT_RUNS, 0), MOST_STEPS).steps.mean())

    @cached_property
    def _window(self) -> int:
        """The steps for which a run is watched for violations: half the slowest exact run."""
        return max(self.baseline.steps // 2, 2 * self.mpc.horizon)

    @cached_property
    def _lookahead(self) -> Lookahead:
        return Lookahead(self.mpc, self.loop.limits, self.loop.limit_spans)

    @cached_property
    def _affine(self) -> FloatArray:
        return self.mpc.program.unconstrained_law[: self.mpc.sizes["u"]]
