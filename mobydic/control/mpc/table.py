"""A table that stands in for an MPC law, and what is known about it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.approximation.error_search import measure_errors
from mobydic.approximation.result import size_in_words
from mobydic.approximation.sampling import checked_steps, sample_cells
from mobydic.arguments import FloatArray
from mobydic.control.mpc.closed_loop import (
    SettlingTrials,
    equilibria,
    exact_equilibria,
    held_signals,
    local_poles,
    unconstrained_equilibria,
)
from mobydic.control.mpc.fitting import LawFit, first_move_limits
from mobydic.control.mpc.problem import MPC
from mobydic.errors import ConvergenceError, InputError
from mobydic.simplicial import Grid, ModelParts, PWASFunction
from mobydic.simplicial.partition import (
    checked_axes,
    checked_domain,
    checked_grid,
    flat_axes,
    spanned,
)
from mobydic.solvers.qp import backend

CLEAR_GAIN = 0.02  # in the share of runs that settle, for uneven knots to be worth their cost
# The widths to try for the cells next to an equilibrium, relative to even cells.
NARROWINGS = (1.0, 1 / 2, 1 / 4, 1 / 16, 1 / 64, 1 / 256)
AT_THE_EDGE = 1e-6  # an equilibrium within this share of an axis from its end lies on the end


@dataclass(frozen=True, eq=False, repr=False)
class TableController:
    """A table that stands in for an MPC law: what `approximate_mpc` returns.

    The errors have an entry an input. They and `violation` come from a search of fresh feasible
    points, so they are measurements and not bounds. Print it for a summary.

    Example:
        >>> from mobydic.control.mpc import MPC, Limit, LinearSystem, approximate_mpc
        >>> plant = LinearSystem(A=1, B=1, dt=1)
        >>> law = MPC(plant, horizon=1, Q=1, R=1, limits=Limit("x", -2, 2))
        >>> controller = approximate_mpc(law, grid=2)
        >>> controller([[1]]).round(4)
        array([[-0.5]])
        >>> controller.poles().real.round(4)[0]
        array([0.5])
    """

    mpc: MPC
    """The problem whose law it stands in for."""
    function: PWASFunction
    """The table."""
    rmse: FloatArray
    """The root-mean-square difference from the law."""
    max_error: FloatArray
    """The largest difference from the law."""
    worst_point: FloatArray
    """Where each largest error is, a row an input."""
    violation: float
    """The most by which one move breaks a hard limit on the next state, in that limit's units."""
    equilibrium_error: FloatArray
    """The largest error at the exact loop's equilibria. NaN if none was found in the domain."""

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.function.size

    @property
    def default_output(self) -> FloatArray:
        """The plant's inputs that an exported circuit applies while it is in reset: zeros."""
        return np.zeros(self.function.outputs)

    @cached_property
    def settled(self) -> float:
        """Of simulated runs that settle under the exact law, the share that do under the table.

        They start near the equilibria. It is NaN if none settles under the exact law.
        """
        domain = self.function.domain
        points = exact_equilibria(self.mpc, domain)
        inside = np.isfinite(points).all(axis=1) & ~self.function.basis.beyond(points).any(axis=1)
        return SettlingTrials(self.mpc, domain, points[inside]).share_settled(self)

    def __call__(self, X: ArrayLike) -> FloatArray:
        """Return the inputs for rows [x, p, d, r]. Outside the domain, the nearest edge counts."""
        return self.function(X)

    def equilibrium(self, *, p: Any = None, d: Any = None, reference: Any = None) -> FloatArray:
        """Return a state at which the loop under this table rests, near that of the exact law."""
        mpc = self.mpc
        states, start = (
            mpc.sizes["x"],
            unconstrained_equilibria(mpc, held_signals(mpc, 1, p, d, reference)),
        )
        spans = np.ptp(self.function.domain, axis=0)[:states]
        state = equilibria(mpc, self, start, spans)[0, :states]
        if np.isnan(state).any():
            raise ConvergenceError(
                f"The loop under this table has no equilibrium that could be found near "
                f"{start[0, :states].tolist()}. Simulate it to see where it goes"
            )
        return state

    def poles(self, *, p: Any = None, d: Any = None, reference: Any = None) -> np.ndarray:
        """Return the discrete poles at the equilibrium: a row for each affine piece there.

        With one row, poles inside the unit circle prove local stability. With several, the loop
        switches between pieces, and they prove nothing. The slowest piece comes first.
        """
        state = self.equilibrium(p=p, d=d, reference=reference)
        point = np.append(state, held_signals(self.mpc, 1, p, d, reference))
        return local_poles(self.mpc, self.function, point)

    def model_parts(self) -> ModelParts:
        """Return what `save`, the plots and the exports read."""
        return ModelParts(
            self.function,
            kind="controller",
            source=self,
            max_error=self.max_error,
            default_output=self.default_output,
        )

    def __str__(self) -> str:
        figures: dict[str, Any] = {
            "RMS error": self.rmse,
            "largest error": self.max_error,
            "error at equilibria": self.equilibrium_error,
            "worst next-state violation": [self.violation],
        }
        lines = [
            f"  {name:<28}{', '.join(f'{value:.3g}' for value in values)}"
            for name, values in figures.items()
        ]
        lines.append(f"  {'trial runs that settle':<28}{_verdict(self.settled)}")
        return "\n".join([f"PWAS controller: {size_in_words(self.function)}", *lines])

    def __repr__(self) -> str:
        return f"<TableController of {', '.join(self.mpc.labels)}: weights {self.size}>"


def approximate_mpc(
    mpc: MPC,
    grid: Any,
    *,
    domain: ArrayLike | None = None,
    samples: int | None = None,
    solver: Any = None,
) -> TableController:
    """Minimise the mean squared difference from the law, where that is feasible.

    Limits on the inputs hold everywhere, and those on the next state are softened. The table
    equals the law at its equilibrium, and along all of them as far as the grid allows. Counts
    give even knots, unless a regulator's loop settles better with knots closer to its equilibrium.

    Args:
        mpc: The problem.
        grid: One count of intervals, or a count or knots for each entry of [x, p, d, r].
        domain: Two rows, the minima and the maxima. None takes the box around the feasible set.
        samples: The points along each axis of a cell, both ends included.
        solver: The QP back end for the fit.

    Example:
        This law saturates at x = -2 and 2, so knots there give it exactly.

        >>> from mobydic.control.mpc import MPC, Limit, LinearSystem, approximate_mpc
        >>> plant = LinearSystem(A=1, B=1, dt=1)
        >>> law = MPC(plant, horizon=1, Q=1, R=1, limits=Limit("u", -1, 1))
        >>> controller = approximate_mpc(law, grid=[[-4, -2, 2, 4]])
        >>> controller.function.weights.ravel().round(4)
        array([ 1.,  1., -1., -1.])
    """
    if not isinstance(mpc, MPC):
        raise InputError(f"mpc must be an MPC problem, not {type(mpc).__name__}")
    cells = checked_grid(grid, _domain(mpc, grid, domain), "grid")
    steps, chosen = checked_steps(samples, cells), backend(solver)
    movable = [np.ndim(axis) == 0 for axis in checked_axes(grid, cells.dims, "grid")]

    def fit_on(cells: Grid) -> LawFit:
        return LawFit(mpc, cells, sample_cells(mpc, cells, steps), chosen)

    law_fit, function = _best_settling(fit_on, cells, movable)
    names = tuple(f"u{i}" for i in range(mpc.sizes["u"]))
    function = replace(function, input_names=mpc.labels, output_names=names)
    _, softened = first_move_limits(mpc)

    def errors(points: FloatArray) -> FloatArray:
        """Return a column for each input's error, and a last one for the worst violation."""
        exact, table = mpc(points), function(points)
        worst = softened.excess(points, table).max(axis=1, initial=0.0)
        violation = np.where(np.isnan(exact[:, 0]), np.nan, worst)
        return np.column_stack([np.abs(table - exact), violation])

    found, resting = measure_errors(errors, law_fit.grid), law_fit.resting
    at_rest = np.fmax.reduce(np.abs(function(resting.points) - resting.values), initial=np.nan)
    worst, where, rms = (figures[:-1] for figures in found[:3])
    return TableController(mpc, function, rms, worst, where, float(found.worst[-1]), at_rest)


def _best_settling(
    fit_on: Callable[[Grid], LawFit], grid: Grid, movable: list[bool]
) -> tuple[LawFit, PWASFunction]:
    """Return the fit whose loop settles most often, among the grid and `graded_grids` of it.

    Only a regulator's knots move, only on the `movable` axes, and no further than its loop needs.
    """
    law_fit = fit_on(grid)
    best, resting = (law_fit, law_fit.table()), law_fit.resting.points
    if not (law_fit.is_regulator and len(resting) and any(movable)):
        return best
    trials = SettlingTrials(law_fit.mpc, grid.domain, resting)
    most = trials.share_settled(best[1])
    for closer in graded_grids(grid, resting[0], movable):
        if not most < 1:  # every run settles, or none does under the exact law (NaN)
            break
        law_fit = fit_on(closer)
        table = law_fit.table()
        if (share := trials.share_settled(table)) > most + CLEAR_GAIN or share == 1:
            best, most = (law_fit, table), share
    return best


def graded_grids(grid: Grid, point: FloatArray, movable: Sequence[bool]) -> Iterator[Grid]:
    """Yield grids of the same size with a vertex at the point, and ever narrower cells around it.

    Every vertex keeps the input limits. So a table can have the law's gain at the point only if
    its cells there are about as small as the region in which no limit binds.
    """
    seen = {np.concatenate(grid.knots).tobytes()}
    for narrowing in NARROWINGS:
        axes = [
            _graded(knots, centre, narrowing) if free and len(knots) > 2 else knots
            for knots, centre, free in zip(grid.knots, point, movable, strict=True)
        ]
        if (key := np.concatenate(axes).tobytes()) not in seen:
            seen.add(key)
            yield Grid(axes)


def _graded(knots: FloatArray, centre: float, narrowing: float) -> FloatArray:
    """Return as many knots with one at `centre`, and with cells that narrow towards it."""
    low, high, count = knots[0], knots[-1], len(knots) - 1
    share = (centre - low) / (high - low)
    if min(share, 1 - share) <= AT_THE_EDGE:
        centre, below = (low, 0) if share < 0.5 else (high, count)
    else:
        fewest = min(2, count // 2)  # a side needs two intervals to have a narrow one
        below = int(np.clip(round(share * count), fewest, count - fewest))
    lower = centre + (low - centre) * _widening(below, narrowing)[::-1]
    upper = centre + (high - centre) * _widening(count - below, narrowing)
    return np.concatenate([[low], np.concatenate([lower, [centre], upper])[1:-1], [high]])


def _widening(count: int, narrowing: float) -> FloatArray:
    """Return `count` rising places that end at 1.

    They are even places times factors that rise geometrically from `narrowing` to 1.
    """
    return np.arange(1, count + 1) / max(count, 1) * np.geomspace(1, narrowing, count)[::-1]


def _verdict(settled: float) -> str:
    if np.isnan(settled):
        return "none, not even under the exact law"
    advice = ": the rest settle only under the exact law. Try a finer grid" if settled < 1 else ""
    return f"{np.floor(100 * settled):.0f}%{advice}"


def _domain(mpc: MPC, grid: Any, domain: Any) -> FloatArray:
    """Return the domain given, or the feasible set's box. Knots fix the range of their own axis."""
    if domain is not None:
        return checked_domain(domain, len(mpc.labels), "domain")
    box = spanned(checked_axes(grid, len(mpc.labels), "grid"), mpc.domain)
    if len(unbounded := np.flatnonzero(np.isinf(box).any(axis=0))):
        name = _name(mpc, unbounded[0])
        raise InputError(f"The feasible set is unbounded along {name}. Limit it, or give a domain")
    if flat := flat_axes(box):
        name = _name(mpc, flat[0])
        raise InputError(f"The feasible set has no width along {name}. Give a domain")
    return box


def _name(mpc: MPC, axis: Any) -> str:
    """Name an axis in a way that holds whether indices start at 0 or at 1."""
    kinds = {"x": "state", "p": "parameter", "d": "disturbance", "r": "reference"}
    kind, count = kinds[mpc.labels[axis][0]], int(mpc.labels[axis][1:]) + 1
    ending = {1: "st", 2: "nd", 3: "rd"}.get(count, "th")
    return f"the {count}{ending} {kind}"
