"""The projection that keeps a controller within its limits.

Its rows bound the first move u, given the point [x, p, d, r]. They are of three kinds:

- the limits on u itself, which hold whatever the point;
- the limits on the next state;
- cuts: inequalities that every move must keep if later moves are to keep the limits too.

The exact set of such moves can have thousands of faces. So cuts are found only where simulated
runs need them, as in Benders' decomposition.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, optimize

from mobydic.approximation.polytopes import SOLVED, Polytope
from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.control.mpc.parametric import ParametricQP
from mobydic.control.mpc.problem import MAX_HORIZON, MAX_MOVES, MAX_ROWS, MPC
from mobydic.control.mpc.standing import StandingLimits
from mobydic.errors import TooLargeError
from mobydic.simplicial.projection import Projection, Stage

# Priorities. Where rows contradict each other, the lowest number wins. A cut has the number of
# the step that it looks ahead to, which is at least 2.
INPUT_ALONE, PRESENT, NEXT_STATE = -1, 0, 1
RESERVED = 1e6  # times the share of its reserve that a cut keeps, added to its priority

ROOM = 4.0  # rows are tightened by this many times their rounding
NEGLIGIBLE = 1e-9  # a coefficient this small, relative to the rest of its row, is rounding
# A row on the next state that the inputs' whole range moves by less than this share of its swing
# would magnify rounding, and comes too late to help. Cuts look further ahead instead.
WEAK = 1e-4
SAME = 1e-6  # cuts whose coefficients differ by less than this share are one
HELPFUL = 0.1  # a direction helps with a row if it does at least this share of what the best does
MOST_ELIMINATED = 500  # rows that eliminating the inputs from their own limits may give
STEPS_AT_ONCE = 16  # of a run, tested together. Most are doomed early, and those tests are slow
LOOKAHEAD, LEAST_LOOKAHEAD, MOST_LOOKAHEAD = 2, 30, 80  # in horizons, and its limits in steps


class MoveRows(NamedTuple):
    """lower <= rows @ [x; p; d; r; u] <= upper, each with a priority."""

    rows: FloatArray
    lower: FloatArray
    upper: FloatArray
    priority: FloatArray

    @classmethod
    def of(cls, mpc: MPC, limits: StandingLimits) -> Self:
        """Return the limits on u, and those on the state as they bind the move before."""
        states, inputs, system = mpc.sizes["x"], mpc.sizes["u"], mpc.system
        references = np.zeros((states, mpc.sizes["r"]))
        advance = np.eye(limits.rows.shape[1])
        advance[:states] = np.hstack([system.A, system.Ex, system.Fx, references, system.B])
        later = ~limits.on_input
        rows = np.where(later[:, None], limits.rows @ advance, limits.rows)
        shift = later * (limits.rows[:, :states] @ system.Gx[:, 0])
        own = np.where(rows[:, :-inputs].any(axis=1), PRESENT, INPUT_ALONE)
        priority = np.where(later, NEXT_STATE, own).astype(np.float64)
        return cls(rows, limits.lower - shift, limits.upper - shift, priority)

    def take(self, picks: BoolArray | IntArray) -> "MoveRows":
        """Return some of the rows."""
        return MoveRows(*(part[picks] for part in self))

    def by_priority(self) -> "MoveRows":
        """Return them with the most important last, where it wins."""
        return self.take(np.argsort(-self.priority, kind="stable"))

    def joined(self, *others: "MoveRows") -> "MoveRows":
        """Return these rows, followed by others."""
        return MoveRows(*map(np.concatenate, zip(self, *others, strict=True)))

    def slack(self, signals: FloatArray) -> FloatArray:
        """Return how far inside each row each of the signals is, as signals x rows."""
        values = signals @ self.rows.T
        return np.asarray(np.minimum(self.upper - values, values - self.lower))

    def holds(self, row: FloatArray) -> bool:
        """Tell whether one of the rows is this one, or its negative."""
        allowed = SAME * np.abs(self.rows).max(axis=0, initial=0)
        return any((np.abs(self.rows - own) <= allowed).all(axis=1).any() for own in (row, -row))

    def tightened(self, margins: FloatArray) -> "MoveRows":
        """Return them with both bounds moved inward, by at most a quarter of their distance."""
        margins = np.minimum(margins, (self.upper - self.lower) / 4)
        return self._replace(lower=self.lower + margins, upper=self.upper - margins)

    def divided(self, factors: FloatArray) -> "MoveRows":
        """Return the same limits with each row divided by a factor, which may be negative."""
        sides = np.sort(np.array([self.lower, self.upper]) / factors, axis=0)
        return MoveRows(self.rows / factors[:, None], sides[0], sides[1], self.priority)


def box_around_inputs(mpc: MPC) -> FloatArray:
    """Return the box around the hard limits on the inputs alone. It may be infinite."""
    inputs, moves = mpc.sizes["u"], MoveRows.of(mpc, StandingLimits.of(mpc))
    own = moves.take(moves.priority == INPUT_ALONE)
    rows, upper = np.vstack([own.rows, -own.rows])[:, -inputs:], np.append(own.upper, -own.lower)
    box = Polytope(rows[np.isfinite(upper)], upper[np.isfinite(upper)]).box
    # A linear program can miss a plain bound by a rounding error, and the final clip must not.
    for row, bound in zip(rows, upper, strict=True):
        if len(on := np.flatnonzero(row)) == 1:
            k = on[0]
            if row[k] > 0:
                box[1, k] = min(box[1, k], bound / row[k])
            else:
                box[0, k] = max(box[0, k], bound / row[k])
    return box


def direction_choices(mpc: MPC, input_box: FloatArray) -> list[FloatArray]:
    """Return sets of directions along which to move u, each with a direction in each column.

    To move u by v from the unconstrained law costs v' W v, if the later moves adapt. Each direction
    has a cost of 1. The sets are W's eigenvectors, dearest first, and the inputs one after another,
    with the later ones making up for each as far as they can.
    """
    inputs, scales = mpc.sizes["u"], np.ptp(input_box, axis=0)
    scales = np.where(scales > 0, scales, 1.0)
    cheapness = np.linalg.inv(mpc.program.hessian)[:inputs, :inputs] / np.outer(scales, scales)
    values, vectors = np.linalg.eigh(cheapness)
    choices = [linalg.cholesky(cheapness, lower=True), vectors * np.sqrt(values)]
    return [scales[:, None] * choice for choice in choices[: 1 if inputs == 1 else 2]]


@dataclass(frozen=True, eq=False)
class Safeguard:
    """Rows on the first move, and the directions along which a projection enforces them."""

    moves: MoveRows
    directions: FloatArray
    """Inputs x directions."""
    domain: FloatArray
    input_box: FloatArray
    errors: FloatArray
    """The error in each entry of [x; p; d; r; u] that the rows leave room for."""

    @cached_property
    def projection(self) -> Projection:
        """The stages that enforce the rows.

        In a first sweep over the directions, each row acts along the one that is cheapest for it.
        If that one is saturated, a second sweep lets the others help.
        """
        return Projection(self.input_box, tuple(self._stages))

    @cached_property
    def _stages(self) -> list[Stage]:
        inputs, moves = len(self.directions), self._with_room(self.moves)
        ranges = np.ptp(np.hstack([self.domain, self.input_box]), axis=0)
        swings = np.abs(moves.rows) * ranges
        is_strong = swings[:, -inputs:].sum(axis=1) > WEAK * swings.sum(axis=1)
        later = moves.take(is_strong & (moves.priority > PRESENT)).by_priority()
        effects = np.abs(later.rows[:, -inputs:] @ self.directions)
        is_cheapest = effects.argmax(axis=1)[:, None] == np.arange(inputs)
        helps = effects >= HELPFUL * effects.max(axis=1, keepdims=True)
        helps &= (later.priority < RESERVED)[:, None]  # a whole reserve is not worth a second row
        sweeps = [is_cheapest, helps] if (helps & ~is_cheapest).any() else [is_cheapest]
        own_limits, stages = self._triangular(moves), []
        for acts, k in product(sweeps, range(inputs)):
            direction = self.directions[:, k] / max(self.directions[:, k], key=abs)
            rows = later.take(acts[:, k]).joined(own_limits[k])
            # With one input, the projection's final clip keeps the limits on it alone.
            if inputs > 1 or (rows.priority != INPUT_ALONE).any():
                unit = rows.divided(rows.rows[:, -inputs:] @ direction)
                stages.append(Stage(direction, unit.rows, unit.lower, unit.upper))
        return stages

    def _with_room(self, moves: MoveRows) -> MoveRows:
        """Tighten the rows for rounding. The final clip keeps a bound on one input exactly."""
        is_bound = np.count_nonzero(moves.rows, axis=1) == 1
        is_bound &= moves.priority == INPUT_ALONE
        return moves.tightened(np.where(is_bound, 0.0, ROOM * np.abs(moves.rows) @ self.errors))

    def _triangular(self, moves: MoveRows) -> list[MoveRows]:
        """Return the limits on u as rows for each direction, which no later direction disturbs.

        This is Fourier-Motzkin elimination, from the last direction to the first. Each move then
        leaves the later ones a way to keep all these limits.
        """
        inputs, width = len(self.directions), moves.rows.shape[1]
        low, high = self.input_box
        box = MoveRows(
            np.eye(inputs, width, width - inputs), low, high, np.full(inputs, INPUT_ALONE)
        )
        rows, found = moves.take(moves.priority <= PRESENT).joined(box), []
        for k in reversed(range(inputs)):
            effects = rows.rows[:, -inputs:] @ self.directions
            acts = np.abs(effects[:, k]) > NEGLIGIBLE * np.abs(effects).max(axis=1)
            unit = _merged(rows.take(acts).divided(effects[acts, k]))
            found.append(unit.by_priority())
            if k:
                rows = rows.take(~acts).joined(self._differences(unit))
        return found[::-1]

    def _differences(self, unit: MoveRows) -> MoveRows:
        """Return the rows under which intervals along one direction overlap, pair by pair."""
        first, second = np.triu_indices(len(unit.rows), 1)
        if len(first) > MOST_ELIMINATED:
            raise TooLargeError(
                f"The limits on the inputs are coupled in more than {MOST_ELIMINATED} ways"
            )
        one, other = unit.take(first), unit.take(second)
        sides = one.lower - other.upper, one.upper - other.lower
        pairs = MoveRows(one.rows - other.rows, *sides, np.maximum(one.priority, other.priority))
        sizes = [
            np.abs(rows[:, -len(self.directions) :] @ self.directions).max(axis=1)
            for rows in (pairs.rows, one.rows)
        ]
        return pairs.take((sizes[0] > NEGLIGIBLE * sizes[1]) & np.isfinite(sides).any(axis=0))


def _merged(moves: MoveRows) -> MoveRows:
    """Join rows with the same coefficients and priority, each into one with the tightest bounds."""
    sizes = np.abs(moves.rows).max(axis=0, initial=np.finfo(np.float64).tiny)
    keys = np.column_stack([np.rint(moves.rows / sizes / NEGLIGIBLE) + 0.0, moves.priority])
    _, first, group = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    lower, upper = np.full(len(first), -np.inf), np.full(len(first), np.inf)
    np.maximum.at(lower, group, moves.lower)
    np.minimum.at(upper, group, moves.upper)
    return moves.take(first)._replace(lower=np.minimum(lower, upper), upper=upper)


class Cut(NamedTuple):
    """lower <= row @ [x; p; d; r; u] <= upper, in shares of the limits' widths."""

    row: FloatArray
    lower: float
    upper: float
    reach: int
    """How many steps ahead the furthest of the limits is that it stands for."""
    on_inputs: float
    """The share of those that limit later inputs, and not states."""


@dataclass(frozen=True, eq=False)
class Lookahead:
    """Whether moves exist that keep the limits for a long time, and if not, why not."""

    mpc: MPC
    limits: StandingLimits
    spans: FloatArray
    """The width of each limit."""

    @cached_property
    def program(self) -> ParametricQP:
        """Its rows are the limits at each step, divided by their widths."""
        limits, mpc = self.limits, self.mpc
        steps = max(min(LOOKAHEAD * mpc.horizon, MOST_LOOKAHEAD), LEAST_LOOKAHEAD)
        steps = min(steps, MAX_HORIZON, MAX_MOVES // mpc.sizes["u"], MAX_ROWS // len(limits.rows))
        scaled = limits._replace(
            rows=limits.rows / self.spans[:, None],
            lower=limits.lower / self.spans,
            upper=limits.upper / self.spans,
        )
        return mpc.looking_ahead(scaled.over_horizon(mpc, steps), steps)

    def fatal_step(self, points: FloatArray) -> int | None:
        """Return the step of a run whose move left no way to keep the limits, if there is one."""
        for start in range(0, len(points), STEPS_AT_ONCE):
            doomed = np.isnan(self.program.solve(points[start : start + STEPS_AT_ONCE], 1)[:, 0])
            if doomed.any():
                step = start + int(doomed.argmax())
                return step - 1 if step else None
        return None

    def cut(self, signal: FloatArray) -> Cut | None:
        """Return the inequality that a row [x, p, d, r, u] breaks most, if its move dooms the run.

        A linear program finds the least s by which the later moves must break the limits. Its
        multipliers add the limits up so that those moves cancel, which leaves the cut. The limits'
        other sides add up likewise, which bounds the cut from below.
        """
        qp, inputs = self.program, self.mpc.sizes["u"]
        on_signal = np.hstack([qp.on_point[:, :-1], qp.on_z[:, :inputs]])
        lower, upper = qp.lower - qp.on_point[:, -1], qp.upper - qp.on_point[:, -1]
        sides = np.append(upper, -lower), np.append(lower, -upper)
        # The program lists the limits on the inputs first. The next state's are rows already.
        on_input = np.arange(len(upper)) < self.limits.on_input.sum() * len(qp.hessian) // inputs
        kept = np.isfinite(sides[0]) & np.tile(qp.steps > np.where(on_input, 0, 1), 2)
        on_signal, on_later = (np.vstack([m, -m])[kept] for m in (on_signal, qp.on_z[:, inputs:]))
        rows = np.column_stack([-np.ones(len(on_later)), on_later])
        ranges = [(-1.0, None)] + [(None, None)] * on_later.shape[1]
        room = sides[0][kept] - on_signal @ signal
        found = optimize.linprog(np.eye(len(ranges))[0], rows, room, bounds=ranges)
        if found.status != SOLVED or found.fun <= 0:
            return None
        used = found.ineqlin.marginals < 0
        shares, picks = -found.ineqlin.marginals[used], np.flatnonzero(kept)[used]
        return Cut(
            shares @ on_signal[used],
            shares @ sides[1][picks],
            shares @ sides[0][picks],
            int(qp.steps[picks % len(upper)].max()),
            shares @ on_input[picks % len(upper)],
        )
