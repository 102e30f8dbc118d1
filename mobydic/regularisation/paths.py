"""Ways to follow the solution and its degrees of freedom as lam varies."""

from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.linalg import lapack

from mobydic.arguments import FloatArray
from mobydic.errors import ConvergenceError
from mobydic.regularisation.hats import FactoredHat, FilteredHat, Hat, Spectrum
from mobydic.regularisation.normal_equations import NormalEquations
from mobydic.regularisation.problem import Problem
from mobydic.solvers import Penalty, Pencil, solve
from mobydic.solvers.automatic import RIGID
from mobydic.solvers.banded import BandedCholesky
from mobydic.solvers.cholesky import FLOPS
from mobydic.solvers.direct import INVERTIBLE, Factorisation, cheapest, factorise
from mobydic.threads import blas_threads_for

TRIALS = 30  # in a typical search
EXACT_SECONDS = 12.0  # past this estimated cost of a search, the trace is estimated
QUICK_SECONDS = 1.5  # the same for a GCV search of one table, but not for the dof that it reports
MANY_ROWS = 2**13
ALWAYS_EXACT = 1500  # unknowns, up to which the spectral path is quick whatever the band
TRACE_FACTOR, TRIAL_OVERHEAD = 4, 3e-4  # a trial's cost: in factorisations, and seconds besides
FIT_TOLERANCE = 1e-7  # the RSS may be a small part of the energy
PROBE_TOLERANCE = 3e-4  # the error of a trace is its square
STIFF = 1e6  # of the balance: past it, the rounding of Q swamps a residual
TRIAL_STEPS = 400
REMEMBERED = 6  # trials, to start from


class Trial(NamedTuple):
    """The solution at one lam, and the trace of its hat matrix."""

    weights: FloatArray
    dof: float
    lam: float
    hat: Hat


class Path(Protocol):
    """A problem prepared for many trials."""

    problem: Problem
    costly: bool

    def at(self, lam: float) -> Trial | None:
        """Return the trial, or None where this lam cannot be resolved."""


def choose_path(problem: Problem) -> Path:
    """Return the cheapest way to search for lam."""
    if problem.probes is not None:
        return ProbedPath(problem, problem.probes)
    pencil, rows = problem.pencil, problem.equations.rows
    if SpectralPath.cost(pencil, rows) < TRIALS * FactoredPath.cost(pencil):
        return SpectralPath(problem)
    return FactoredPath(problem)


def needs_probes(pencil: Pencil, rows: int, trials: int = TRIALS) -> bool:
    """Tell whether exact traces would take too long."""
    return _exact_seconds(pencil, rows, trials) > EXACT_SECONDS


def gains_from_probes(pencil: Pencil, rows: int) -> bool:
    """Tell whether probes would lead GCV to as good a lam, several times as fast."""
    is_table = pencil.penalty.profiles is None  # on sums, iterating is slow at a faint lam
    return is_table and rows >= MANY_ROWS and _exact_seconds(pencil, rows, TRIALS) > QUICK_SECONDS


def may_use_probes(size: int, width: int, *, searches: bool) -> bool:
    """Tell, before any row is seen, whether a system with at most this band could use probes."""
    trial = TRACE_FACTOR * BandedCholesky.cost_of(size, width) + TRIAL_OVERHEAD
    if not searches:
        return trial > EXACT_SECONDS
    return size > ALWAYS_EXACT and TRIALS * trial > min(QUICK_SECONDS, EXACT_SECONDS)


def _exact_seconds(pencil: Pencil, rows: int, trials: int) -> float:
    return min(SpectralPath.cost(pencil, rows), trials * FactoredPath.cost(pencil))


def dof_at(problem: Problem, lam: float) -> float:
    """Return the degrees of freedom at one lam."""
    pencil = problem.pencil
    if lam >= RIGID * pencil.balance:
        return float(pencil.free.shape[1])
    if problem.probes is not None:
        echoes = solve(pencil, lam, problem.probes, tolerance=PROBE_TOLERANCE).weights
        return _mean_product(problem.probes, echoes)
    while thinned := pencil.thinned_for(lam):
        pencil = thinned[1]
    method = cheapest(pencil, INVERTIBLE)
    with blas_threads_for(method.cost(pencil)):
        return factorise(pencil, lam, method).dof()


class FactoredPath:
    """A factorisation for every trial, with the trace from the inverse's entries."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.costly = problem, self.cost(problem.pencil) > 0.05
        self._method = cheapest(problem.pencil, INVERTIBLE)

    @staticmethod
    def cost(pencil: Pencil) -> float:
        """Estimate the seconds that one trial takes."""
        return TRACE_FACTOR * cheapest(pencil, INVERTIBLE).cost(pencil) + TRIAL_OVERHEAD

    def at(self, lam: float) -> Trial | None:
        problem = self.problem
        if problem.pencil.thinned_for(lam):
            return self._on_fewer_knots(lam)
        try:
            with blas_threads_for(self._method.cost(problem.pencil)):
                factors = Factorisation(problem.pencil, lam, self._method)
                hat = FactoredHat(problem, lam, factors.solve(problem.rhs), factors)
                trial = Trial(problem.prior + hat.steps, factors.dof(), lam, hat)
        except np.linalg.LinAlgError:
            return None
        return trial if factors.sound or lam >= 1e-6 * problem.pencil.balance else None

    def _on_fewer_knots(self, lam: float) -> Trial | None:
        problem = self.problem
        try:
            steps, dof = solve(problem.pencil, lam, problem.rhs).weights, dof_at(problem, lam)
        except ConvergenceError:
            return None
        return Trial(problem.prior + steps, dof, lam, FactoredHat(problem, lam, steps))


class SpectralPath:
    """One eigendecomposition, no larger than the rank of H, that makes every trial cheap.

    With H = R R' and B = H + balance Q, the eigenvalues of R' B^-1 R are the shares of each mode
    that the fit keeps at the balance. Its share at any other lam follows from that.
    """

    costly = False

    def __init__(self, problem: Problem) -> None:
        self.problem, pencil = problem, problem.pencil
        with blas_threads_for(self.cost(pencil, problem.equations.rows)):
            factors = factorise(pencil, pencil.balance, cheapest(pencil))
            root, targets = _square_root(pencil, problem.rhs)
            self._spread = factors.solve(root)
            kept, self._modes = linalg.eigh(root.T @ self._spread, driver="evd", check_finite=False)
        self._kept = kept.clip(1e-15, 1.0)
        self._kept[len(kept) - pencil.free.shape[1] :] = 1.0
        self._targets = self._modes.T @ targets

    @staticmethod
    def cost(pencil: Pencil, rows: int) -> float:
        """Estimate the seconds that the whole search takes."""
        size, support = pencil.size, pencil.support
        rank, reach = min(rows, support), min(8 * pencil.width, size)
        flops = (
            2 * size * rank * (reach + rank)
            + support**2 * (rank + 100)
            + 5 * rank**2 * (rank + 500)
        )
        return float(cheapest(pencil).cost(pencil) + flops / FLOPS)

    def at(self, lam: float) -> Trial | None:
        ratio = lam / self.problem.pencil.balance
        charges = ratio * (1 - self._kept)
        gains = 1 / (self._kept + charges)
        steps = self._spread @ (self._modes @ (gains[:, None] * self._targets))
        hat = FilteredHat(
            gains * self._kept,
            gains * charges,
            self._targets,
            self._along_modes,
            lambda: -float(np.log(gains * ratio)[: len(gains) - self._free].sum()),
        )
        return Trial(self.problem.prior + steps, float(gains @ self._kept), lam, hat)

    @property
    def _free(self) -> int:
        return int(self.problem.pencil.free.shape[1])

    @cached_property
    def _shapes(self) -> FloatArray:
        """The weights of each mode, whose values on the rows are orthonormal."""
        return np.asarray(self._spread @ self._modes / self._kept)

    def _along_modes(self, rows: Any) -> FloatArray:
        return np.asarray(rows @ self._shapes)


class DiagonalPath:
    """A problem whose unknowns are the fit's parts along orthonormal modes, the free ones first.

    `targets` holds the data's parts, and `floor` the RSS that no mode reaches. `knees` are the
    squared singular values of the penalised modes. If those are only some of the problem's modes,
    `spectrum` stands for all of them.
    """

    costly = False

    def __init__(
        self,
        knees: FloatArray,
        targets: FloatArray,
        floor: FloatArray,
        rows: int,
        spectrum: Spectrum | None = None,
    ) -> None:
        size, self._free = len(targets), len(targets) - len(knees)
        self._stiffness = np.append(np.zeros(self._free), 1 / knees)
        self._spectrum = spectrum or Spectrum(knees)
        gram, free = sparse.eye_array(size, format="csr"), np.eye(size, self._free)
        penalty = Penalty(sparse.diags_array(self._stiffness, format="csr"), free, free.T)
        # Sums about the unpenalised solution make the RSS a sum of squares, which cannot cancel.
        equations = NormalEquations(gram, 0 * targets, floor, targets, rows, rows)
        self.problem = Problem(equations, Pencil(gram, penalty), 0 * targets)

    def at(self, lam: float) -> Trial:
        targets, spectrum = self.problem.equations.origin, self._spectrum
        with np.errstate(over="ignore"):
            charges = np.minimum(lam * self._stiffness, 1e300)
        kept = 1 / (1 + charges)
        hat = FilteredHat(
            kept, kept * charges, targets, np.asarray, lambda: spectrum.complexity(lam)
        )
        return Trial(kept[:, None] * targets, self._free + spectrum.dof(lam), lam, hat)


class ProbedPath:
    """A solve for every trial, with the trace estimated from seeded random probes."""

    costly = True

    def __init__(self, problem: Problem, probes: FloatArray) -> None:
        self.problem, self._probes = problem, probes
        self._tolerances = np.repeat(
            [FIT_TOLERANCE, PROBE_TOLERANCE], [problem.rhs.shape[1], probes.shape[1]]
        )
        self._solved: dict[float, NDArray[np.float32]] = {}  # by log lam

    def at(self, lam: float) -> Trial | None:
        problem = self.problem
        rhs = np.hstack([problem.rhs, self._probes])
        try:
            solved = solve(
                problem.pencil,
                lam,
                rhs,
                tolerance=self._tolerances,
                start=self._guess(np.log(lam)),
                most_steps=TRIAL_STEPS,
            ).weights
        except ConvergenceError:
            return None
        self._solved[np.log(lam)] = (solved / self._scale).astype(np.float32)
        if len(self._solved) > REMEMBERED:
            del self._solved[next(iter(self._solved))]
        steps, echoes = np.hsplit(solved, [problem.rhs.shape[1]])
        dof = _mean_product(self._probes, echoes)
        if lam < STIFF * problem.pencil.balance:
            # A warm start leaves an error of the first order, which the residual measures.
            dof += _mean_product(self._probes - problem.pencil.apply(lam, echoes), echoes)
        return Trial(problem.prior + steps, dof, lam, FactoredHat(problem, lam, steps))

    def _guess(self, place: float) -> FloatArray | None:
        """Interpolate between the nearest trials on each side, or take the nearest of all."""
        if not self._solved:
            return None
        below = max((known for known in self._solved if known <= place), default=min(self._solved))
        above = min((known for known in self._solved if known >= place), default=max(self._solved))
        share = (place - below) / (above - below) if above > below else 0.0
        low, high = self._solved[below], self._solved[above]
        return np.asarray(low * ((1 - share) * self._scale) + high * (share * self._scale))

    @cached_property
    def _scale(self) -> FloatArray:
        """Of each solution, so that single precision holds it."""
        largest = np.abs(np.hstack([self.problem.rhs, self._probes])).max(axis=0)
        return np.asarray(
            np.where(largest > 0, largest / self.problem.pencil.diagonals[0].max(), 1)
        )


def _mean_product(probes: FloatArray, echoes: FloatArray) -> float:
    return float(np.sum(probes * echoes) / probes.shape[1])


def _square_root(pencil: Pencil, rhs: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return R of full column rank with R R' = H, and c with R c = rhs."""
    support = np.flatnonzero(pencil.diagonals[0])
    scale = np.sqrt(pencil.diagonals[0][support])
    scaled = pencil.gram[support][:, support].toarray(order="F")
    scaled /= scale
    scaled /= scale[:, None]
    factor, pivots, rank, _ = lapack.dpstrf(scaled, tol=1e-12, lower=True, overwrite_a=True)
    order = support[pivots - 1]
    root = np.zeros((pencil.size, rank))
    root[order] = np.tril(factor[:, :rank]) * scale[pivots - 1, None]
    return root, linalg.solve_triangular(root[order[:rank]], rhs[order[:rank]], lower=True)
