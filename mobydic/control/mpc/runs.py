"""Many closed-loop runs at once, and how those of one law compare with the exact law's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from mobydic.approximation.sampling import Function
from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.control.mpc.closed_loop import next_states, unconstrained_loop
from mobydic.control.mpc.problem import MPC, SLACK_COST
from mobydic.control.mpc.standing import StandingLimits, stage_cost
from mobydic.errors import InputError

Step = Callable[[FloatArray, FloatArray], FloatArray]
"""Maps rows of points and rows of inputs to a row, or to a number, for each."""

# Distances are shares of the domain's width along each state, or of a limit's width.
SETTLED = 1e-3  # from where the exact run ends
KEPT = 1e-3  # past a limit, beyond what the exact run passes it by
AT_REST = 1e-7  # moved in one step. Even a pole of 0.999 then leaves a tenth of SETTLED to go
LOST = 100.0  # from the start: a run this far away has diverged
LAST_STEPS = 20  # a run that never rests, as under rounding, must stay SETTLED for this many
MOST_STEPS = 5000  # of an exact run
EXTRA_STEPS = 100  # another law gets twice the steps of the slowest exact run, and these
DRAWS, MOST_DRAWS = 2048, 2**19  # random points tried at a time for feasible starts, and in all


class Visits(NamedTuple):
    """The points that runs went through, with a row each."""

    points: FloatArray
    inputs: FloatArray
    run: IntArray
    """The number of the start."""


class Runs(NamedTuple):
    """What became of each start."""

    ends: FloatArray
    """The last state, or NaN if the run diverged or its law was undefined."""
    rests: BoolArray
    wander: FloatArray
    """The distance covered in the last steps, by a run that does not rest."""
    steps: IntArray
    violation: FloatArray
    """The most by which the run passed any limit."""
    cost: FloatArray
    last_cost: FloatArray
    """That of the last step, which a run at rest would go on paying."""
    visits: Visits


@dataclass(frozen=True, eq=False)
class Loop:
    """A plant with its limits and its cost. A point is a state, followed by constant signals."""

    plant: Step
    """Gives the next states."""
    spans: FloatArray
    """The width of the domain along each state."""
    limits: StandingLimits
    limit_spans: FloatArray
    cost: Step
    at_rest: float = AT_REST

    @classmethod
    def of(cls, mpc: MPC, domain: FloatArray, input_box: FloatArray) -> Self:
        """Return the loop of a problem's own model."""
        limits, spans = StandingLimits.of(mpc), np.ptp(domain, axis=0)
        decay = 1 - np.abs(np.linalg.eigvals(unconstrained_loop(mpc))).max()
        soft = StandingLimits.of(mpc, soft=True)

        def cost(points: FloatArray, inputs: FloatArray) -> FloatArray:
            """Return the stage cost, with that of the slack which the soft limits need."""
            slack = _largest(soft.excess(np.hstack([points, inputs]))) if len(soft.rows) else 0.0
            return stage_cost(mpc, points, inputs) + SLACK_COST * slack**2

        return cls(
            lambda points, inputs: next_states(mpc.system, points, inputs),
            spans[: mpc.sizes["x"]],
            limits,
            limits.spans(np.append(spans, np.ptp(input_box, axis=0))),
            cost,
            max(AT_REST, decay * SETTLED**2),  # which leaves a thousandth of SETTLED to go
        )

    def run(
        self,
        law: Function,
        starts: FloatArray,
        steps: int,
        costed: int | None = None,
        recorded: int = 0,
    ) -> Runs:
        """Run from every start until it rests, diverges or has taken `steps` steps.

        Args:
            law: Maps rows of points to rows of inputs.
            starts: A row a run.
            steps: The most steps.
            costed: The cost covers this many steps, however long a run is. None is its own length.
            recorded: The visits of this many first steps are kept.
        """
        count, states = len(starts), len(self.spans)
        points, going = starts.copy(), np.arange(count)
        ends, rests = np.full((count, states), np.nan), np.zeros(count, bool)
        wander, violation, cost, last_cost = np.zeros((4, count))
        taken, visits = np.zeros(count, np.int64), []
        for step in range(steps):
            inputs = law(points)
            with np.errstate(over="ignore", invalid="ignore"):  # divergence is a result
                following = self.plant(points, inputs)
                violation[going] = np.fmax(violation[going], self._excess(points, inputs, step))
                last_cost[going] = self.cost(points, inputs)
                moved = _largest(np.abs(following - points[:, :states]) / self.spans)
                away = _largest(np.abs(following - starts[going, :states]) / self.spans)
            if costed is None or step < costed:
                cost[going] += last_cost[going]
            if step < max(recorded, 1):
                visits.append((points.copy(), inputs, going))
            if step >= steps - LAST_STEPS:
                wander[going] += moved
            taken[going], points[:, :states] = step + 1, following
            resting, lost = moved <= self.at_rest, ~(away <= LOST)
            if (over := resting | lost).any():
                ends[going[resting]], rests[going[resting]] = following[resting], True
                points, going = points[~over], going[~over]
            if not len(going):
                break
        ends[going] = points[:, :states]
        if costed is not None:
            cost += np.maximum(costed - taken, 0) * last_cost
        seen = Visits(*map(np.concatenate, zip(*visits, strict=True)))
        return Runs(ends, rests, wander, taken, violation, cost, last_cost, seen)

    def _excess(self, points: FloatArray, inputs: FloatArray, step: int) -> FloatArray:
        """Return each point's worst violation. No law answers for the state that it starts in."""
        shares = self.limits.excess(np.hstack([points, inputs])) / self.limit_spans
        return _largest(shares if step else shares[:, self.limits.on_input])


class Outcome(NamedTuple):
    """A law's runs beside the exact ones, with an entry a run."""

    runs: Runs
    offset: FloatArray
    """The distance from the exact run's end, which is inf for a run that diverged."""
    settles: BoolArray
    keeps: BoolArray
    extra_cost: float
    """Over the runs that settle, as a share of the exact law's cost for them."""

    @property
    def fails(self) -> BoolArray:
        """Which runs break a limit or do not settle."""
        return ~(self.settles & self.keeps)


@dataclass(frozen=True, eq=False)
class Baseline:
    """The runs that the exact law recovers: it stays feasible, and comes to rest."""

    loop: Loop
    starts: FloatArray
    ends: FloatArray
    violation: FloatArray
    cost: FloatArray
    """Over `steps` steps."""
    steps: int
    """Those of the slowest run."""
    visits: Visits
    tried: int
    """The number of starts, with those that it does not recover."""

    @classmethod
    def of(cls, loop: Loop, exact: Function, starts: FloatArray, recorded: int = 0) -> Self:
        """Run the exact law from these starts."""
        runs = loop.run(exact, starts, MOST_STEPS, recorded=recorded)
        good = runs.rests
        steps = int(runs.steps[good].max(initial=1))
        cost = runs.cost + (steps - runs.steps) * runs.last_cost
        (points, inputs, run), own = runs.visits, good[runs.visits.run]
        visits = Visits(points[own], inputs[own], np.cumsum(good)[run[own]] - 1)
        ends, violation = runs.ends[good], runs.violation[good]
        return cls(loop, starts[good], ends, violation, cost[good], steps, visits, len(starts))

    def compare(self, law: Function) -> Outcome:
        """Run another law from the same starts."""
        runs = self.loop.run(law, self.starts, 2 * self.steps + EXTRA_STEPS, self.steps)
        offset = _largest(np.abs(runs.ends - self.ends) / self.loop.spans)
        offset = np.where(np.isnan(offset), np.inf, offset)
        settles = (offset <= SETTLED) & (runs.rests | (runs.wander <= LAST_STEPS * SETTLED / 4))
        exact = self.cost[settles].sum()
        extra = runs.cost[settles].sum() / exact - 1 if exact > 0 else np.nan
        keeps = runs.violation <= self.violation + KEPT
        return Outcome(runs, offset, settles, keeps, float(extra))


def feasible_starts(
    exact: Function, domain: FloatArray, count: int, rng: np.random.Generator
) -> FloatArray:
    """Return up to `count` points, uniform over the part of the domain where the law is defined."""
    found: list[FloatArray] = []
    while sum(map(len, found)) < count and len(found) * DRAWS < MOST_DRAWS:
        points = rng.uniform(domain[0], domain[1], (DRAWS, domain.shape[1]))
        found.append(points[np.isfinite(exact(points)).all(axis=1)])
    if not any(map(len, found)):
        raise InputError(
            f"The law is infeasible at all of {MOST_DRAWS:,} points of the domain. Give a domain "
            "around the feasible set"
        )
    return np.vstack(found)[:count]


def _largest(values: FloatArray) -> FloatArray:
    """Return the largest entry of each row, or 0. NumPy is slow along a short last axis."""
    largest = np.zeros(len(values))
    for column in values.T:
        np.maximum(largest, column, out=largest)
    return largest
