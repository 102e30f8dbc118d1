"""A controller that stands in for an MPC law, and what is known about it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from string import digits
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from mobydic.approximation.error_search import measure_errors
from mobydic.approximation.result import size_in_words
from mobydic.approximation.sampling import checked_steps, latin_hypercube, sample_cells
from mobydic.arguments import FloatArray, whole_number
from mobydic.control.mpc.audit_result import Audit, AuditWarning, percent
from mobydic.control.mpc.certificate import Certificate
from mobydic.control.mpc.closed_loop import (
    equilibria,
    equilibrium_map,
    held_signals,
    local_poles,
    unconstrained_equilibria,
    unconstrained_loop,
)
from mobydic.control.mpc.problem import MPC
from mobydic.control.mpc.runs import EXTRA_STEPS, Baseline, feasible_starts
from mobydic.control.mpc.safety import INPUT_ALONE, MoveRows
from mobydic.control.mpc.search import ControllerSearch, exported_bytes
from mobydic.control.mpc.standing import StandingLimits
from mobydic.control.mpc.system import STABLE
from mobydic.errors import ConvergenceError, InputError, TooLargeError
from mobydic.export.composed_numbers import Rounding
from mobydic.export.vhdl_code import checked_bits
from mobydic.progress import progress, working
from mobydic.simplicial import ComposedFunction, Grid, ModelParts, PWASFunction
from mobydic.simplicial.composed import AnyFunction
from mobydic.simplicial.partition import (
    checked_axes,
    checked_domain,
    checked_grid,
    flat_axes,
    spanned,
)
from mobydic.solvers.qp import backend

DEFAULT_BYTES = 16_000
MOST_SIGNALS = 16  # in [x, p, d, r]. The search for the largest error visits each corner of the box
AUDIT_RUNS = 1000
AUDIT_SEED = 1000  # the search draws its starts with small seeds, so the audit's are others
EQUILIBRIA = 256  # sampled over the range of p, d and r
SEARCHED_VERTICES = 1000  # about so many divide the domain for the search for the largest error


@dataclass(frozen=True, eq=False, repr=False)
class TableController:
    """What `approximate_mpc` returns. Print it for a summary.

    The errors have an entry an input. They and `violation` come from a search of fresh feasible
    points, so they are measurements and not bounds.

    Example:
        >>> from mobydic.control.mpc import MPC, Limit, LinearSystem, approximate_mpc
        >>> plant = LinearSystem(A=1, B=1, dt=1)
        >>> law = MPC(plant, horizon=1, Q=1, R=1, limits=Limit("x", -2, 2))
        >>> controller = approximate_mpc(law)
        >>> controller([[1]]).round(4)
        array([[-0.5]])
        >>> controller.poles().real.round(4)[0]
        array([0.5])
    """

    mpc: MPC
    """The problem whose law it stands in for."""
    function: AnyFunction
    """The whole law, as it is exported. In a file of version 1 it is a plain table."""
    rmse: FloatArray
    """The root-mean-square difference from the exact law."""
    max_error: FloatArray
    """The largest difference from the exact law."""
    worst_point: FloatArray
    """Where each largest error is, a row an input."""
    violation: float
    """The most by which one move breaks a hard limit on the next state, in that limit's units."""
    equilibrium_error: FloatArray
    """The largest error at the exact loop's equilibria. NaN if none was found in the domain."""
    settled: float
    """The share of the audit's runs that settle."""
    audit: Audit | None = None
    """Simulated runs beside the exact law's. A file of version 1 has none."""
    certificate: Certificate | None = None
    """The starts from which the limits and convergence are proven. Version 1 has none."""

    def __post_init__(self) -> None:
        # A certificate speaks of the function that it holds, so it must hold this one.
        if self.certificate and self.certificate.function is not self.function:
            function = self.function
            own = None
            if isinstance(function, ComposedFunction):
                own = replace(self.certificate, function=function)
            object.__setattr__(self, "certificate", own)

    @property
    def size(self) -> int:
        """The number of weights in its table."""
        return self.function.size

    @property
    def bytes(self) -> int:
        """The size of its constants as C in `float`."""
        return exported_bytes(self.function)

    @property
    def default_output(self) -> FloatArray:
        """The plant's inputs that an exported circuit applies while it is in reset: zeros."""
        return np.zeros(self.function.outputs)

    def __call__(self, X: ArrayLike) -> FloatArray:
        """Return the inputs for rows [x, p, d, r]. Outside the domain, the nearest edge counts."""
        return self.function(X)

    def equilibrium(self, *, p: Any = None, d: Any = None, reference: Any = None) -> FloatArray:
        """Return a state at which the loop under this controller rests, near the exact law's."""
        mpc, states = self.mpc, self.mpc.sizes["x"]
        start = unconstrained_equilibria(mpc, held_signals(mpc, 1, p, d, reference))
        spans = np.ptp(self.function.domain, axis=0)[:states]
        state = equilibria(mpc, self, start, spans)[0, :states]
        if np.isnan(state).any():
            raise ConvergenceError(
                f"The loop under this controller has no equilibrium that could be found near "
                f"{start[0, :states].tolist()}. Simulate it to see where it goes"
            )
        return state

    def poles(self, *, p: Any = None, d: Any = None, reference: Any = None) -> np.ndarray:
        """Return the discrete poles at the equilibrium: a row for each affine piece there.

        Where no limit binds there is one row, the exact law's. With several, the loop switches
        between pieces, and they prove nothing. The slowest piece comes first.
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
        function = self.function
        if isinstance(function, PWASFunction):
            title = size_in_words(function)
        else:
            title = f"{function.parts_in_words()}; {self.bytes:,} bytes as C"
        figures: dict[str, Any] = {
            "RMS error in u": self.rmse,
            "largest error in u": self.max_error,
            "error at equilibria": self.equilibrium_error,
            "worst next-state violation": [self.violation],
        }
        lines = [
            f"  {name:<28}{', '.join(f'{value:.3g}' for value in values)}"
            for name, values in figures.items()
        ]
        lines.insert(0, f"  {'reads':<28}{', '.join(function.input_labels)}")
        audited = str(self.audit or "Not audited over its feasible set: call audit(controller)")
        return "\n".join([f"PWAS controller: {title}", *lines, audited, _proven(self.certificate)])

    def __repr__(self) -> str:
        return f"<TableController of {', '.join(self.mpc.labels)}: weights {self.size}>"


@working("Building the controller")
def approximate_mpc(
    mpc: MPC,
    grid: Any = None,
    *,
    domain: ArrayLike | None = None,
    max_bytes: int | None = None,
    bits: int | None = None,
    samples: int | None = None,
    solver: Any = None,
) -> TableController:
    """Build a controller that needs no solver, then audit and certify it.

    It is the exact law's affine piece at the equilibria, plus a table, projected onto the inputs
    that keep the limits. Its parts are chosen by simulated runs. If it fails its audit, it comes
    with an `AuditWarning`.

    Args:
        mpc: The problem.
        grid: None lets the search choose the table, or do without one. Otherwise one count of
            intervals, or a count or knots for each entry of [x, p, d, r].
        domain: Two rows, the minima and the maxima. None takes the box around the feasible set.
        max_bytes: The most that its constants may take as C in `float`. None is 16,000, beside the
            table of a given grid.
        bits: A word length for fixed point. The limits then leave room for its rounding, and the
            certificate allows for it, as they always do for `float` and `double`.
        samples: On a given grid, the points along each axis of a cell, both ends included.
        solver: A QP back end. It is checked, and has no effect, since no step needs one.

    Example:
        This law is its affine piece, clipped, so it needs no table.

        >>> from mobydic.control.mpc import MPC, Limit, LinearSystem, approximate_mpc
        >>> plant = LinearSystem(A=1, B=1, dt=1)
        >>> law = MPC(plant, horizon=1, Q=1, R=1, limits=Limit("u", -1, 1))
        >>> controller = approximate_mpc(law, domain=[[-4], [4]])
        >>> controller([[1], [3]]).ravel().round(4), controller.size, controller.settled
        (array([-0.5, -1. ]), 0, 1.0)
    """
    if not isinstance(mpc, MPC):
        raise InputError(f"mpc must be an MPC problem, not {type(mpc).__name__}")
    if len(mpc.labels) > MOST_SIGNALS:
        raise TooLargeError(
            f"[x, p, d, r] has {len(mpc.labels)} entries, and a controller may read {MOST_SIGNALS}"
        )
    backend(solver)
    budget = None if max_bytes is None else whole_number(max_bytes, "max_bytes", least=1)
    width = None if bits is None else checked_bits(bits, "bits")
    box, cells, lattice = _domain(mpc, grid, domain), None, None
    if grid is not None:
        cells = checked_grid(grid, box, "grid")
        lattice = sample_cells(mpc, cells, checked_steps(samples, cells))
    elif samples is not None:
        raise InputError("samples needs a grid: without one, the search samples simulated runs")
    if budget is None:
        budget = DEFAULT_BYTES + (4 * cells.size * mpc.sizes["u"] if cells else 0)
    with progress("Building the controller", 1.0) as advance:
        search = ControllerSearch(mpc, box, budget, width, advance, cells, lattice)
        controller = _assessed(search, *search.run(), advance)
    if controller.audit and not controller.audit.passed:
        warnings.warn(str(controller.audit), AuditWarning, stacklevel=3)
    return controller


def _assessed(
    search: ControllerSearch,
    law: ComposedFunction,
    rounding: Rounding,
    advance: Callable[[float], object],
) -> TableController:
    """Audit the law from fresh starts, certify it, and measure its errors."""
    mpc, rng = search.mpc, np.random.default_rng(AUDIT_SEED)
    names = tuple(f"u{i}" for i in range(law.outputs))
    law = replace(law, input_names=mpc.labels, output_names=names)
    starts = feasible_starts(mpc, search.domain, search.affordable(AUDIT_RUNS), rng)
    baseline = Baseline.of(search.loop, mpc, starts)
    audit = Audit.of(baseline, law, search.domain)
    advance(0.1)
    certificate = _certificate(mpc, law, rounding, baseline)
    advance(0.05)
    moves = MoveRows.of(mpc, StandingLimits.of(mpc))
    moves = moves.take(moves.priority != INPUT_ALONE)

    def errors(points: FloatArray) -> FloatArray:
        """Return a column for each input's error, and a last one for the worst violation."""
        exact, inputs = mpc(points), law(points)
        worst = (-moves.slack(np.hstack([points, inputs]))).max(axis=1, initial=0.0)
        violation = np.where(np.isnan(exact[:, 0]), np.nan, worst)
        return np.column_stack([np.abs(inputs - exact), violation])

    knots = max(int(SEARCHED_VERTICES ** (1 / law.inputs)), 2)
    found = measure_errors(
        errors, search.grid or Grid(np.linspace(search.domain[0], search.domain[1], knots).T)
    )
    worst, where, rms = (figures[:-1] for figures in found[:3])
    at_rest = np.fmax.reduce(errors(_exact_equilibria(search))[:, :-1], initial=np.nan)
    violation = float(found.worst[-1])
    return TableController(
        mpc, law, rms, worst, where, violation, at_rest, audit.settled, audit, certificate
    )


def _exact_equilibria(search: ControllerSearch) -> FloatArray:
    """Return points of the domain at which the exact loop rests, over the range of p, d and r."""
    mpc, domain, states = search.mpc, search.domain, search.mpc.sizes["x"]
    count = EQUILIBRIA if domain.shape[1] > states else 1
    held = latin_hypercube(domain, count, np.random.default_rng(0))[:, states:]
    points = equilibria(mpc, mpc, unconstrained_equilibria(mpc, held), search.loop.spans)
    return points[(np.clip(points, *domain) == points).all(axis=1)]


def _certificate(
    mpc: MPC, law: ComposedFunction, rounding: Rounding, baseline: Baseline
) -> Certificate:
    """Find a Lyapunov function for the affine law's loop, and measure what it then proves.

    With the states scaled to the domain, P solves M' P M = g^2 (P - I), where g lies halfway from
    the slowest pole to 1. So the norm under P shrinks by at least g a step.
    """
    states, root = mpc.sizes["x"], None
    spans = np.ptp(law.domain, axis=0)[:states]
    closed = unconstrained_loop(mpc) * spans / spans[:, None]
    if (slowest := np.abs(np.linalg.eigvals(closed)).max()) < STABLE:
        cost = linalg.solve_discrete_lyapunov(closed.T * 2 / (1 + slowest), np.eye(states))
        root = linalg.cholesky((cost + cost.T) / 2) / spans
    steps = 2 * baseline.steps + EXTRA_STEPS
    certificate = Certificate(mpc, law, root, equilibrium_map(mpc)[:states], rounding, steps)
    if not len(baseline.starts):
        return certificate
    return replace(certificate, coverage=float(certificate.contains(baseline.starts).mean()))


def _proven(certificate: Certificate | None) -> str:
    if certificate is None or not certificate.coverage > 0:
        text = "Proven: the limits on the inputs alone. The rest is only sampled"
        if certificate is not None and certificate.root is None:
            slowest = np.abs(np.linalg.eigvals(unconstrained_loop(certificate.mpc))).max()
            text += (
                f"\n  the exact law's own loop is not stable: it has a pole of size {slowest:.4g}. "
                "Raise Q, P or the horizon"
            )
        return text
    return (
        f"Proven for {percent(certificate.coverage)} of those starts, and wherever "
        "certificate.contains says so:\n"
        "  on the model, the hard limits hold for ever and the loop converges, under rounding too"
    )


def _domain(mpc: MPC, grid: Any, domain: Any) -> FloatArray:
    """Return the domain given, or the feasible set's box. Knots fix the range of their own axis."""
    if domain is not None:
        return checked_domain(domain, len(mpc.labels), "domain")
    box = mpc.domain
    if grid is not None:
        box = spanned(checked_axes(grid, len(mpc.labels), "grid"), box)
    if len(unbounded := np.flatnonzero(np.isinf(box).any(axis=0))):
        name = _name(mpc, unbounded[0])
        raise InputError(f"The feasible set is unbounded along {name}. Limit it, or give a domain")
    if flat := flat_axes(box):
        name = _name(mpc, flat[0])
        raise InputError(f"The feasible set has no width along {name}. Give a domain")
    return box


def _name(mpc: MPC, axis: Any) -> str:
    """Name an axis in a way that holds whether indices start at 0 or at 1."""
    kinds = {
        "x": "state",
        "last_u": "previous input",
        "p": "parameter",
        "d": "disturbance",
        "r": "reference",
    }
    signal = mpc.labels[axis].rstrip(digits)
    kind, count = kinds[signal], int(mpc.labels[axis].removeprefix(signal)) + 1
    ending = {1: "st", 2: "nd", 3: "rd"}.get(count, "th")
    return f"the {count}{ending} {kind}"
