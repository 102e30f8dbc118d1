"""A proof that a controller keeps its limits and converges, and the routine that checks it.

This module takes nothing from the search on trust, and imports none of it. It reads the problem as
stated, the controller's numbers and a Lyapunov function, and proves two things.

1. Around each equilibrium lies a core |L (x - rest)| <= radius, in which the controller is its
   affine law and every limit holds. There |L (x - rest)| shrinks at each step by a rate below 1, so
   no run leaves the core, and all converge to within the effect of rounding.
2. A start is certified if every run from it enters the core within `steps` steps and keeps the
   limits on the way, whatever the rounding does. All those runs are enclosed in a tube of
   ellipsoids.

The proof is about the problem's own model, with constant p, d and r.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from mobydic.arguments import BoolArray, FloatArray
from mobydic.control.mpc.matrices import with_one
from mobydic.control.mpc.problem import MPC
from mobydic.errors import InputError
from mobydic.export import Report, VerificationError
from mobydic.export.composed_fixed import ComposedFixed
from mobydic.export.composed_numbers import ComposedFloat, Rounding
from mobydic.progress import working
from mobydic.simplicial import ComposedFunction, PWASFunction
from mobydic.simplicial.points import as_points
from mobydic.simplicial.projection import Stage

SAFETY = 1.01  # on the rounding allowed for, to cover this module's own arithmetic in doubles
AT_REST = 1e-9  # of the domain: what rounding may leave of the motion at a stated equilibrium
CACHED_TERMS = 16  # whose slopes are kept from one step of a tube to the next
BLOCK_ENTRIES = 2**21  # points times rows times states at a time, which bounds the memory


class Slabs(NamedTuple):
    """lower <= rows @ [x; p; d; r; u; 1] <= upper."""

    rows: FloatArray
    lower: FloatArray
    upper: FloatArray

    def slack(self, signals: FloatArray) -> FloatArray:
        """Return how far inside each slab each row [x, p, d, r, u] is."""
        values = with_one(signals) @ self.rows.T
        return np.asarray(np.minimum(self.upper - values, values - self.lower))


class Enclosure(NamedTuple):
    """For each point of a tube: u(x + dx) lies within `spread` of value + slopes @ dx."""

    value: FloatArray
    slopes: FloatArray
    spread: FloatArray


@dataclass(frozen=True, eq=False)
class Certificate:
    """The starts from which a controller provably keeps its hard limits and converges.

    Example:
        >>> from mobydic.control.mpc import MPC, Limit, LinearSystem, approximate_mpc
        >>> limits = [Limit("u", -1, 1), Limit("x", -5, 5)]
        >>> law = MPC(LinearSystem(A=1.5, B=1, dt=1), horizon=3, Q=1, R=1, limits=limits)
        >>> certificate = approximate_mpc(law).certificate
        >>> certificate.contains([[1.9], [2.1]])  # beyond 2, no input within 1 holds the plant
        array([ True, False])
    """

    mpc: MPC = field(repr=False)
    function: ComposedFunction = field(repr=False)
    root: FloatArray | None = field(repr=False)
    """L, of the Lyapunov function |L (x - rest)|. None if the affine law's loop is not stable."""
    equilibria: FloatArray = field(repr=False)
    """The matrix that takes [p; d; r; 1] to the state at rest."""
    rounding: Rounding = field(repr=False)
    """The errors of exported code that the proof allows for, at every step."""
    steps: int
    """The most steps that a certified run takes to reach the core."""
    coverage: float = np.nan
    """The share that it contains of sampled starts that the exact law recovers."""

    def contains(self, X: ArrayLike) -> BoolArray:
        """Tell from which rows [x, p, d, r] the limits and convergence are proven."""
        function = self.function
        points, shape = as_points(X, function.inputs, function.input_names)
        proven = np.zeros(len(points), bool)
        if self.root is not None:
            inside = ((points >= function.domain[0]) & (points <= function.domain[1])).all(axis=1)
            entries = (function.projection.row_count + function.inputs) * function.inputs
            picks, size = np.flatnonzero(inside), max(BLOCK_ENTRIES // entries, 1)
            for block in np.split(picks, range(size, len(picks), size)):
                proven[block] = self._reach_core(points[block].astype(np.float64))
        return proven.reshape(shape)[()]

    @working("Checking the certificate")
    def check(self) -> float:
        """Check the stored equilibria and Lyapunov function, and return its rate of decay a step.

        It raises a `VerificationError` if either is wrong. `contains` checks all the rest anew.
        """
        if self.root is None:
            raise VerificationError("Nothing is proven: the loop is not stable at its equilibria")
        spans = np.ptp(self.function.domain, axis=0)
        drift = np.abs(self._drift) @ np.append(self._largest_held, 1)
        if not (drift <= AT_REST * spans[: self._states]).all():
            raise VerificationError("The loop does not rest at the certificate's equilibria")
        closed = self._closed[:, : self._states]
        if np.linalg.matrix_rank(self.root * spans[: self._states]) < self._states:
            raise VerificationError("The certificate's Lyapunov function is singular")
        rate = float(np.linalg.norm(self.root @ closed @ np.linalg.inv(self.root), 2))
        if not rate < 1:
            raise VerificationError("The certificate's Lyapunov function does not decrease")
        return rate

    def allowing(self, report: Report) -> Self:
        """Return the certificate for the rounding of one export of this controller.

        Its `coverage` is not known.
        """
        numbers = report.numbers if isinstance(report, Report) else None
        if (
            not isinstance(numbers, ComposedFloat | ComposedFixed)
            or numbers.layout.function is not self.function
        ):
            raise InputError("report must come from export_c or export_vhdl of this controller")
        return replace(self, rounding=numbers.rounding, coverage=np.nan)

    def _reach_core(self, points: FloatArray) -> BoolArray:
        """Tell from which of N points every run, however it is rounded, safely enters the core.

        From each point it follows a tube {x + dx : dx' shape^-1 dx <= 1, |dx| <= box}, where x is
        the run without rounding, `shape` is N x states x states and `box` N x states. Each step
        encloses the input over the tube, drops the tubes that could break a limit, and moves the
        others by the closed loop's slopes. A point is proven once its whole tube is in the core.
        """
        states, root = self._states, np.asarray(self.root)
        A, B = self._advance[:, :states], self._advance[:, -1 - self.function.outputs : -1]
        held = with_one(points[:, states:])
        rest = held @ self.equilibria.T
        radius = self._core_radius(np.hstack([rest, points[:, states:]]))
        # Rounding can hold a run this far from rest, so a smaller core could be left.
        push = np.linalg.norm(root @ B, axis=0) @ self._noise
        floor = (push + np.linalg.norm(held @ self._drift.T @ root.T, axis=1)) / (1 - self.check())
        present, following, at_start = self._limits
        idle = np.zeros((len(points), self.function.outputs))
        allowed = (at_start.slack(np.hstack([points, idle])) >= 0).all(axis=1)
        going, proven = np.flatnonzero(allowed & (floor <= radius)), np.zeros(len(points), bool)
        points, box = points[going], np.zeros((len(going), states))
        shape = np.zeros((len(going), states, states))
        for _ in range(self.steps + 1):
            size = np.sqrt(np.einsum("ij,kij->k", root.T @ root, shape).clip(min=0))
            distance = np.linalg.norm((points[:, :states] - rest[going]) @ root.T, axis=1)
            proven[going] = distance + size <= radius[going]
            if proven[going].all():
                break
            u, slopes, spread = _enclosed(self.function, points, box, self._rounding)
            signals, safe = np.hstack([points, u]), ~proven[going]
            for limits in (present, following):
                on_u = limits.rows[:, points.shape[1] : -1]
                reach = _support(shape, limits.rows[:, :states] + on_u @ slopes)
                safe &= (limits.slack(signals) >= reach + spread @ np.abs(on_u).T).all(axis=1)
            closed = A + B @ slopes
            box = _support(shape, closed) + spread @ np.abs(B).T
            points[:, :states] = with_one(signals) @ self._advance.T
            # The ellipsoid around a box of half-widths s in m dimensions has the shape m diag(s^2).
            noise = len(B.T) * (B * spread[:, None] ** 2) @ B.T
            shape = _ellipsoid_sum(closed @ shape @ closed.transpose(0, 2, 1), noise, root)
            going, points, shape, box = going[safe], points[safe], shape[safe], box[safe]
        return proven

    def _core_radius(self, resting: FloatArray) -> FloatArray:
        """Return the largest core around each equilibrium. It is negative if there is none."""
        function, states = self.function, self._states
        gain, inverse = np.asarray(function.affine), np.linalg.inv(np.asarray(self.root))
        signals = np.hstack([resting, with_one(resting) @ gain.T])
        radius = np.full(len(resting), np.inf)
        untouched = []  # the slabs within which the projection leaves the affine law alone
        for stage in (*function.projection.stages, *_clips(function)):
            error = np.abs(stage.rows) @ self._rounding.signals
            rows = np.pad(stage.rows, ((0, 0), (0, 1)))
            untouched.append(Slabs(rows, stage.lower + error, stage.upper - error))
        for slabs in (*self._limits[:2], *untouched):
            on_u = slabs.rows[:, function.inputs : -1]
            lengths = np.linalg.norm(
                (slabs.rows[:, :states] + on_u @ gain[:, :states]) @ inverse, axis=1
            )
            radius = np.minimum(
                radius, _fitting(slabs.slack(signals) - np.abs(on_u) @ self._noise, lengths)
            )
        low, high = function.domain[:, :states]
        room = np.minimum(high - resting[:, :states], resting[:, :states] - low)
        radius = np.minimum(radius, _fitting(room, np.linalg.norm(inverse, axis=1)))
        if function.table is not None:
            lengths = np.linalg.norm(_on_state(function, states) @ inverse, axis=1)
            places = function.table_points(resting)
            radius = np.minimum(radius, _zero_radius(function.table, places, lengths))
        return radius

    @cached_property
    def _limits(self) -> tuple[Slabs, Slabs, Slabs]:
        """The hard limits: on the present input, on the next state, and on the first point.

        The next state must also stay in the function's domain, where no input is clamped.
        """
        mpc, function = self.mpc, self.function
        x, p, d, r, u, one = self._signals
        y = mpc.system.output_map @ np.vstack([x, u, p, d, one])
        # Each row of a table is a limit's coefficients, its two bounds and its first step.
        tables = [np.column_stack([x, *function.domain[:, : len(x)], np.ones(len(x))])]
        for limit in mpc.limits:
            if not limit.soft and limit.steps and limit.steps[0] <= 1:
                rows, first = limit.matrix @ np.vstack([x, u, p, d, y, r]), limit.steps[0]
                tables.append(
                    np.column_stack([rows, limit.lower, limit.upper, [first] * len(rows)])
                )
        table = np.vstack(tables)
        rows, lower, upper, first = table[:, :-3], *table[:, -3:].T
        on_u, on_point = (rows @ u.T), rows[:, : function.inputs].any(axis=1)
        # The final clip is exact in every export, so a limit that it implies needs no room.
        ends = np.sort(on_u * function.projection.box[:, None], axis=0).sum(axis=2) + rows[:, -1]
        is_clipped = ~on_point & (ends[0] >= lower) & (ends[1] <= upper)
        has_u, has_x = on_u.any(axis=1), rows[:, : len(x)].any(axis=1)
        advanced = rows @ np.vstack([self._advance, p, d, r, u, one])
        groups = (
            (rows, has_u & (first == 0) & ~is_clipped),
            (advanced, ~has_u & has_x),
            (rows, ~has_u & (first == 0)),
        )
        present, following, at_start = (Slabs(m[at], lower[at], upper[at]) for m, at in groups)
        return present, following, at_start

    @cached_property
    def _signals(self) -> list[FloatArray]:
        """The matrices that pick x, p, d, r, u and 1 from [x; p; d; r; u; 1]."""
        ends = np.cumsum([self.mpc.sizes[name] for name in "xpdru"])
        return np.vsplit(np.eye(ends[-1] + 1), ends)

    @cached_property
    def _advance(self) -> FloatArray:
        """The matrix that takes [x; p; d; r; u; 1] to the next state."""
        x, p, d, _, u, one = self._signals
        return self.mpc.system.state_map @ np.vstack([x, u, p, d, one])

    @cached_property
    def _closed(self) -> FloatArray:
        """The matrix that takes [x; p; d; r; 1] to the next state, under the affine law."""
        identity = np.eye(self.function.inputs + 1)
        return self._advance @ np.vstack(
            [identity[:-1], np.asarray(self.function.affine), identity[-1:]]
        )

    @cached_property
    def _drift(self) -> FloatArray:
        """The matrix that takes [p; d; r; 1] to the motion at the stated equilibrium."""
        resting = np.vstack([self.equilibria, np.eye(self.equilibria.shape[1])])
        return np.asarray(self._closed @ resting - self.equilibria)

    @property
    def _largest_held(self) -> FloatArray:
        return np.asarray(np.abs(self.function.domain[:, self._states :]).max(axis=0))

    @cached_property
    def _rounding(self) -> Rounding:
        return Rounding(*(SAFETY * part for part in self.rounding))

    @property
    def _noise(self) -> FloatArray:
        """The error in each input while no row acts."""
        stages = len(self.function.projection.stages) + 1  # the final clip is one too
        return self._rounding.first + stages * self._rounding.later

    @property
    def _states(self) -> int:
        return self.mpc.sizes["x"]


def _enclosed(
    function: ComposedFunction, points: FloatArray, box: FloatArray, rounding: Rounding
) -> Enclosure:
    """Enclose the exported function over states within `box` of each point's."""
    states = box.shape[1]
    slopes = function.unprojected_gradient(points)[:, :, :states]
    spread = np.zeros((len(points), function.outputs))
    if function.table is not None:
        reach = box @ np.abs(_on_state(function, states)).T
        spread = _table_spread(function.table, function.table_points(points), reach)
    found = Enclosure(function.unprojected(points), slopes, spread + rounding.first)
    for stage in function.projection.stages:
        found = _through(stage, points, box, found, rounding.signals)
        found = found._replace(spread=found.spread + rounding.later)
    for clip in _clips(function):
        found = _through(clip, points, box, found, 0 * rounding.signals)
    return found._replace(spread=found.spread + rounding.later)


def _through(
    stage: Stage, points: FloatArray, box: FloatArray, given: Enclosure, errors: FloatArray
) -> Enclosure:
    """Enclose a stage's result, about the piece that is active at the point itself.

    The move t is a chain of minima and maxima of affine functions. Less the active one, each of
    those lies in an interval, and the same chain on the intervals' ends bounds t less that one.
    """
    width, everyone = points.shape[1], np.arange(len(points))
    # Row 0 stands for "no move", which is where the chain starts.
    rows = np.vstack([np.zeros(stage.rows.shape[1]), stage.rows])
    on_u, values = rows[:, width:], np.hstack([points, given.value]) @ rows.T
    lower, upper = np.append(0, stage.lower) - values, np.append(0, stage.upper) - values
    move, active = np.zeros(len(points)), np.zeros(len(points), np.int64)
    for row in range(1, len(rows)):
        clipped = np.minimum(np.maximum(move, lower[:, row]), upper[:, row])
        active[clipped != move], move = row, clipped
    rises = rows[:, : box.shape[1]] + on_u @ given.slopes
    rise = rises[everyone, active]
    doubt = np.einsum("kri,ki->kr", np.abs(rises - rise[:, None]), box)
    doubt += np.einsum("kro,ko->kr", np.abs(on_u - on_u[active, None]), given.spread)
    doubt += np.abs(rows) @ errors
    doubts = np.array([-doubt, doubt])
    ends = doubts[:, :, 0]
    for row in range(1, len(rows)):
        ends = np.maximum(ends, lower[:, row] + doubts[:, :, row])
        ends = np.minimum(ends, upper[:, row] + doubts[:, :, row])
    along = stage.direction
    carried = np.abs(np.eye(len(along)) - along[:, None] * on_u[active, None])
    return Enclosure(
        given.value + np.outer(ends.mean(axis=0), along),
        given.slopes - along[:, None] * rise[:, None],
        np.einsum("koi,ki->ko", carried, given.spread)
        + np.outer((ends[1] - ends[0]) / 2, np.abs(along)),
    )


def _table_spread(table: PWASFunction, places: FloatArray, reach: FloatArray) -> FloatArray:
    """Bound how far the table is from its tangent within `reach` of each place.

    A term adds nothing while the box stays in one simplex. Otherwise it adds twice the steepest
    rise in the cells that the box can touch: its own, those next to that, or all.
    """
    spread = np.zeros((len(places), table.outputs))
    for term, (grid, columns) in zip(table.terms, table.basis.terms, strict=True):
        z, radii = places[:, list(columns)].T, reach[:, list(columns)].T
        cells, extent = np.empty((2, *z.shape), np.int64)
        fractions, shares = np.empty((2, *z.shape))
        for axis, knots in enumerate(grid.knots):
            own, radius, widths = z[axis], radii[axis], np.diff(knots)
            cells[axis] = cell = np.clip(np.searchsorted(knots, own) - 1, 0, len(widths) - 1)
            fractions[axis] = np.clip((own - knots[cell]) / widths[cell], 0, 1)
            shares[axis] = radius / widths[cell]
            # 0 within the cell, 1 over one knot, and 2 over more.
            passed = np.searchsorted(knots, own + radius, "right")
            extent[axis] = np.minimum(passed - np.searchsorted(knots, own - radius), 2)
        crosses = extent.any(axis=0)
        for i, j in zip(*np.triu_indices(grid.dims, 1), strict=True):
            crosses |= np.abs(fractions[i] - fractions[j]) <= shares[i] + shares[j]
        if crosses.any():
            slopes = _steepest(term)[(extent.max(axis=0), *cells)]
            spread += 2 * crosses[:, None] * np.einsum("kao,ak->ko", slopes, radii)
    return spread


@lru_cache(maxsize=CACHED_TERMS)
def _steepest(term: PWASFunction) -> FloatArray:
    """Return the steepest slopes in each cell, in it and its neighbours, and in the whole term.

    The shape is 3 x cells on each axis x axes x outputs.
    """
    grid = term.basis.terms[0].grid
    values, slopes = term.weights.reshape((*grid.shape, -1), order="F"), []
    for axis, knots in enumerate(grid.knots):
        edges = np.abs(np.diff(values, axis=axis))
        edges = (edges.swapaxes(axis, -1) / np.diff(knots)).swapaxes(axis, -1)
        for other in set(range(grid.dims)) - {axis}:  # a cell has parallel edges on both sides
            edges = np.maximum(np.delete(edges, 0, other), np.delete(edges, -1, other))
        slopes.append(edges)
    own = np.stack(slopes, axis=-2)
    near = ndimage.maximum_filter(own, (3,) * grid.dims + (1, 1), mode="nearest")
    whole = own.max(axis=tuple(range(grid.dims)))
    return np.stack([own, near, np.broadcast_to(whole, own.shape)])


def _zero_radius(table: PWASFunction, places: FloatArray, lengths: FloatArray) -> FloatArray:
    """Return a radius within which every term is zero, where a radius of 1 moves z by `lengths`.

    It tries the cell that holds each place, and the block of cells around the nearest vertex.
    """
    radius = np.full(len(places), np.inf)
    for term, (grid, columns) in zip(table.terms, table.basis.terms, strict=True):
        is_zero = np.abs(term.weights).reshape(grid.size, -1).max(axis=1) == 0
        z, last = places[:, list(columns)], np.array(grid.intervals)
        units = np.transpose(
            [np.interp(at, k, range(len(k))) for at, k in zip(z.T, grid.knots, strict=True)]
        )
        best = np.full(len(places), -np.inf)
        for first, count in ((np.minimum(np.floor(units), last - 1), 2), (np.rint(units) - 1, 3)):
            first = first.astype(np.int64)
            zero = np.ones(len(places), bool)
            for corner in product(range(count), repeat=grid.dims):
                zero &= is_zero[np.clip(first + corner, 0, last) @ grid.strides]
            room = np.empty_like(z)
            for axis, knots in enumerate(grid.knots):
                # Past its last knots, a table keeps their values.
                ends = np.concatenate([[-np.inf], knots[1:-1], [np.inf]])
                low, high = (
                    ends[np.clip(first[:, axis] + k, 0, last[axis])] for k in (0, count - 1)
                )
                room[:, axis] = np.minimum(z[:, axis] - low, high - z[:, axis]).clip(min=0)
            best = np.maximum(best, np.where(zero, _fitting(room, lengths[list(columns)]), -np.inf))
        radius = np.minimum(radius, best)
    return radius


def _clips(function: ComposedFunction) -> list[Stage]:
    """Return the projection's final clip as a stage for each output."""
    picks = np.eye(function.inputs + function.outputs)[function.inputs :]
    return [
        Stage(pick[function.inputs :], pick[None], low, high)
        for pick, low, high in zip(picks, *function.projection.box[:, :, None], strict=True)
    ]


def _on_state(function: ComposedFunction, states: int) -> FloatArray:
    """Return the slopes of the table's inputs along the states."""
    given = function.coordinates
    return (np.eye(function.inputs) if given is None else given)[:, :states]


def _fitting(slack: FloatArray, lengths: FloatArray) -> FloatArray:
    """Return, for each row of slacks, the largest radius with radius * lengths <= slack."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        radii = np.where(lengths > 0, slack / lengths, np.where(slack >= 0, np.inf, -np.inf))
    return np.asarray(radii.min(axis=1, initial=np.inf))


def _support(shape: FloatArray, rows: FloatArray) -> FloatArray:
    """Return the most that each row (N x rows x states) changes over each ellipsoid."""
    return np.asarray(np.sqrt(np.einsum("kri,kri->kr", rows @ shape, rows).clip(min=0)))


def _ellipsoid_sum(first: FloatArray, second: FloatArray, root: FloatArray) -> FloatArray:
    """Return ellipsoids around the Minkowski sums of two, with the least trace under `root`.

    For any a, b > 0, the sum lies in (a + b) (first / a + second / b).
    """
    tiny = np.finfo(np.float64).tiny
    a, b = (
        np.sqrt(np.einsum("ij,kij->k", root.T @ root, shape).clip(min=tiny))[:, None, None]
        for shape in (first, second)
    )
    return np.asarray((a + b) * (first / a + second / b))
