"""Regularisation paths: the solution and its degrees of freedom (dof) at many values of lam.

A search tries about thirty values, and each kind of path makes that cheap in its own case:

- `FactoredPath` factors H + lam Q each time, which suits a narrow band.
- `SpectralPath` starts with an eigendecomposition, which suits few rows or few weights.
- `EstimatedPath` iterates and estimates the dof, for grids too large for either.
- `DiagonalPath` serves a problem that an SVD has already diagonalised.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from mobydic.arguments import FloatArray
from mobydic.errors import ConvergenceError
from mobydic.progress import progress
from mobydic.solvers import NormalEquations, Penalty, Pencil, Problem, cost, solve
from mobydic.solvers.dense import product
from mobydic.solvers.direct import INVERTIBLE, Factorisation, cheapest, factorise
from mobydic.solvers.routines import call_lapack
from mobydic.solvers.traces import PROBE_TOLERANCE, Leverages, dof_at, hutchinson
from mobydic.threads import interruptibly, one_blas_thread

SLOW_TRIAL = 3e8  # flops, from which a search saves trials by trusting the score to be smooth
COSTLY_TRIAL = 1.5e9  # flops, from which a search saves trials at some risk of missing a minimum
SAFE_LAM = 1e-6  # of the balance: from here up, a small pivot is not the sign of too small a lam
STIFF_LAM = 1e6  # of the balance: past it, the rounding of Q swamps a residual
FIT_TOLERANCE = 1e-7  # of an iterated fit. It is tight since the RSS may be a small difference
RESIDUAL_TOLERANCE = 3e-5  # the same against the residuals, once a trial has shown their size
MOST_SPARE = 100.0  # spare rows for each dof, past which the dof's own accuracy counts
NEAR_LAM = np.log(11)  # a trial within about a decade has an RSS and dof of the same order
SLOPE_TOLERANCE = 1e-6  # of the solve for a derivative
TRIAL_STEPS = 400  # iterations, after which a trial is given up
REMEMBERED = 6  # trials whose solutions are kept as starting points


class Hat(Protocol):
    """What some criteria need of a trial beyond its dof, on request. M stands for H + lam Q."""

    def log_determinant(self) -> float:
        """Return log det M - rank(Q) log lam, less a constant."""

    def quadratic_forms(self, rows: Any) -> FloatArray:
        """Return g' M^-1 g for each of some training rows g."""

    def rss_slope(self) -> FloatArray:
        """Return the derivative of each output's RSS with respect to log lam."""


class LambdaTrial(NamedTuple):
    """The solution at one lam, and its hat matrix."""

    weights: FloatArray
    """Of shape (n, outputs)."""
    dof: float
    lam: float
    hat: Hat


class LambdaPath(Protocol):
    """A problem prepared for many trials."""

    problem: Problem
    is_slow: bool
    """Whether a user would notice a few more trials."""
    is_costly: bool
    """Whether trials take so long that a search should make few."""

    def at(self, lam: float) -> LambdaTrial | None:
        """Return the trial, or None if no accurate solution is found at this lam."""


def cheapest_path(problem: Problem) -> LambdaPath:
    """Return the path with the least estimated work. With probes, the dof are estimated."""
    if problem.probes is not None:
        return EstimatedPath(problem, problem.probes)
    pencil, rows = problem.pencil, problem.equations.rows
    if cost.spectral_search(pencil, rows) < cost.TYPICAL_TRIALS * cost.factored_trial(pencil):
        return SpectralPath(problem)
    return FactoredPath(problem)


class FactoredPath:
    """A factorisation for every trial, with the exact trace from entries of the inverse."""

    def __init__(self, problem: Problem) -> None:
        self.problem, work = problem, cost.factored_trial(problem.pencil)
        self.is_slow, self.is_costly = work > SLOW_TRIAL, work > COSTLY_TRIAL
        self._method = cheapest(problem.pencil, INVERTIBLE)

    def at(self, lam: float) -> LambdaTrial | None:
        problem = self.problem
        if problem.pencil.coarsened_for(lam):
            return self._on_coarser_grid(lam)
        try:
            with one_blas_thread():
                factors = Factorisation(problem.pencil, lam, self._method)
                hat = FactoredHat(problem, lam, factors.solve(problem.rhs), factors)
                trial = LambdaTrial(problem.prior + hat.steps, factors.dof(), lam, hat)
        except np.linalg.LinAlgError:
            return None
        return trial if factors.is_accurate or lam >= SAFE_LAM * problem.pencil.balance else None

    def _on_coarser_grid(self, lam: float) -> LambdaTrial | None:
        problem = self.problem
        try:
            steps, dof = solve(problem.pencil, lam, problem.rhs).weights, dof_at(problem, lam)
        except ConvergenceError:
            return None
        return LambdaTrial(problem.prior + steps, dof, lam, FactoredHat(problem, lam, steps))


class EstimatedPath:
    """A solve for every trial, with the trace from Hutchinson's estimator.

    The probes are solved for beside the outputs, starting from the solutions at nearby lams.
    """

    is_slow = is_costly = True

    def __init__(self, problem: Problem, probes: FloatArray) -> None:
        self.problem, self._probes = problem, probes
        self._reached: dict[float, tuple[FloatArray, float]] = {}  # the RSS and dof, by log lam
        self._solved: dict[float, NDArray[np.float32]] = {}  # by log lam

    def at(self, lam: float) -> LambdaTrial | None:
        problem, probes = self.problem, self._probes
        try:
            solved = solve(
                problem.pencil,
                lam,
                np.hstack([problem.rhs, probes]),
                tolerance=self._tolerances(np.log(lam)),
                start=self._guess(np.log(lam)),
                most_steps=TRIAL_STEPS,
            ).weights
        except ConvergenceError:
            return None
        self._solved[np.log(lam)] = (solved / self._scale).astype(np.float32)
        if len(self._solved) > REMEMBERED:
            del self._solved[next(iter(self._solved))]
        steps, images = np.hsplit(solved, [problem.rhs.shape[1]])
        dof = hutchinson(probes, images)
        if lam < STIFF_LAM * problem.pencil.balance:
            # A warm start leaves an error of the first order, which the residual measures.
            dof += hutchinson(probes - problem.pencil.apply(lam, images), images)
        weights = problem.prior + steps
        self._reached[np.log(lam)] = problem.equations.rss(weights), dof
        return LambdaTrial(weights, dof, lam, FactoredHat(problem, lam, steps))

    def _tolerances(self, log_lam: float) -> FloatArray:
        """Return those of the outputs and of the probes. The nearest trial tells what is enough.

        A score needs the fitted values to a share of the residuals, and the dof to a share of the
        rows that they leave over. So noisy data and many rows both allow an earlier stop.
        """
        equations = self.problem.equations
        of_fit, of_probes = np.full(len(equations.energy), FIT_TOLERANCE), PROBE_TOLERANCE
        nearest = min(self._reached, key=lambda tried: abs(tried - log_lam), default=np.inf)
        if abs(nearest - log_lam) <= NEAR_LAM:
            rss, dof = self._reached[nearest]
            unexplained = np.divide(rss, self._most_rss, out=0 * rss, where=self._most_rss > 0)
            # One tolerance for all the outputs lets them share their steps.
            of_fit[:] = max(FIT_TOLERANCE, RESIDUAL_TOLERANCE * np.sqrt(unexplained.min()))
            spare = equations.independent.min() / max(dof, 1.0) - 1
            of_probes *= np.sqrt(np.clip(spare, 1.0, MOST_SPARE))
        return np.append(of_fit, np.full(self._probes.shape[1], of_probes))

    @cached_property
    def _most_rss(self) -> FloatArray:
        return self.problem.equations.rss(self.problem.null_space_fit)

    def _guess(self, log_lam: float) -> FloatArray | None:
        """Interpolate between the nearest trials on each side, or take the nearest of all."""
        if not (known := self._solved):
            return None
        below = max((place for place in known if place <= log_lam), default=min(known))
        above = min((place for place in known if place >= log_lam), default=max(known))
        share = (log_lam - below) / (above - below) if above > below else 0.0
        low, high = known[below], known[above]
        return np.asarray(low * ((1 - share) * self._scale) + high * (share * self._scale))

    @cached_property
    def _scale(self) -> FloatArray:
        """About the size of each column's solution, so that single precision can hold the rest."""
        largest = np.abs(np.hstack([self.problem.rhs, self._probes])).max(axis=0)
        return np.asarray(
            np.where(largest > 0, largest / self.problem.pencil.diagonals[0].max(), 1)
        )


class FactoredHat(NamedTuple):
    """The `Hat` of a factorisation, which is made on request if the trial had none."""

    problem: Problem
    lam: float
    steps: FloatArray
    """The weights less the prior."""
    factors: Factorisation | None = None

    def log_determinant(self) -> float:
        pencil = self.problem.pencil
        try:
            factors = self.factors or factorise(pencil, self.lam, cheapest(pencil))
        except ConvergenceError:
            return np.inf
        rank = pencil.size - pencil.penalty.null_space.shape[1]
        return float(factors.log_determinant - rank * np.log(factors.lam))

    def quadratic_forms(self, rows: Any) -> FloatArray:
        if self.factors is None:
            return Leverages(self.problem.pencil, self.lam)(rows)
        return self.factors.quadratic_forms(rows)

    def rss_slope(self) -> FloatArray:
        """It is 2 g' M^-1 g, for the penalty's gradient g = lam Q (w - prior)."""
        pencil = self.problem.pencil
        gradient = self.lam * (pencil.penalty.matrix @ pencil.deflate_weights(self.steps))
        if self.factors is None:
            solved = solve(pencil, self.lam, gradient, tolerance=SLOPE_TOLERANCE).weights
        else:
            solved = self.factors.solve(gradient)
        return np.asarray(2 * np.einsum("ij,ij->j", gradient, solved))


class SpectralPath:
    """One eigendecomposition, no larger than the rank of H, that makes every trial cheap.

    Let H = R R' and B = H + balance Q. An eigenvalue f of R' B^-1 R is a filter factor: the share
    of one mode of the data that the fit keeps at lam = balance. At lam = t balance, the same mode
    has the factor f / (f + t (1 - f)). The modes of the null space have f = 1.
    """

    is_slow = is_costly = False

    def __init__(self, problem: Problem) -> None:
        self.problem, pencil = problem, problem.pencil
        with progress("Preparing to choose lambda", unit=""), one_blas_thread():
            factors = factorise(pencil, pencil.balance, cheapest(pencil))
            root, targets = _square_root(pencil, problem.rhs)
            self._solved = factors.solve(root)  # B^-1 R
            reduced = product(root.T, self._solved)
            kept, self._modes = interruptibly(
                lambda: np.linalg.eigh(reduced), 5 * len(reduced) ** 3
            )
        self._penalised = len(kept) - pencil.identified.shape[1]  # modes, which come first
        self._kept = kept.clip(1e-15, 1.0)
        self._kept[self._penalised :] = 1.0
        self._targets = self._modes.T @ targets

    def at(self, lam: float) -> LambdaTrial | None:
        ratio = lam / self.problem.pencil.balance
        damping = ratio * (1 - self._kept)
        gains = 1 / (self._kept + damping)
        steps = self._solved @ (self._modes @ (gains[:, None] * self._targets))
        hat = FilteredHat(
            gains * self._kept,
            gains * damping,
            self._targets,
            lambda rows: rows @ self._mode_weights,
            lambda: -float(np.log(gains * ratio)[: self._penalised].sum()),
        )
        return LambdaTrial(self.problem.prior + steps, float(gains @ self._kept), lam, hat)

    @cached_property
    def _mode_weights(self) -> FloatArray:
        """The weights of each mode, as columns whose values on the rows are orthonormal."""
        return np.asarray(product(self._solved, self._modes) / self._kept)


def _square_root(pencil: Pencil, rhs: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return R of full column rank with R R' = H, by pivoted Cholesky, and c with R c = rhs."""
    support = np.flatnonzero(pencil.diagonals[0])
    scale = np.sqrt(pencil.diagonals[0][support])
    gram = pencil.gram if len(support) == pencil.size else pencil.gram[support][:, support]
    scaled = gram.toarray(order="F")
    scaled /= scale
    scaled /= scale[:, None]
    size, pivots, ranks = len(scale), np.empty(len(scale), np.intc), np.zeros(1, np.intc)
    arguments = "L", size, scaled, pivots, ranks, 1e-12, np.empty(2 * size)
    interruptibly(lambda: call_lapack("dpstrf", *arguments), cost.dense_elimination(size))
    factor, rank = scaled, int(ranks[0])
    order = support[pivots - 1]
    root = np.zeros((pencil.size, rank))
    root[order] = np.tril(factor[:, :rank]) * scale[pivots - 1, None]
    return root, linalg.solve_triangular(root[order[:rank]], rhs[order[:rank]], lower=True)


class Spectrum(NamedTuple):
    """The squared singular values s^2 of the penalised modes, and how many modes each stands for.

    The fit keeps s^2 / (s^2 + lam) of a mode.
    """

    squares: FloatArray
    counts: FloatArray | float = 1.0

    def dof(self, lam: float) -> float:
        """Return the degrees of freedom that these modes keep."""
        return float(np.sum(self.counts * self.squares / (self.squares + lam)))

    def log_determinant(self, lam: float) -> float:
        """Return the `Hat.log_determinant` of these modes."""
        return float(np.sum(self.counts * np.log1p(self.squares / lam)))


class DiagonalPath:
    """A problem whose unknowns are the fit's coordinates along orthonormal modes of the data.

    Args:
        squares: The squared singular values of the penalised modes.
        targets: The data's coordinates, of shape (modes, outputs). The null space's come first.
        least_rss: Each output's RSS at lam = 0, which no mode can lower.
        rows: How many rows the data have.
        spectrum: That of the whole problem, if these are only some of its modes.
    """

    is_slow = is_costly = False

    def __init__(
        self,
        squares: FloatArray,
        targets: FloatArray,
        least_rss: FloatArray,
        rows: int,
        spectrum: Spectrum | None = None,
    ) -> None:
        size, self._unpenalised = len(targets), len(targets) - len(squares)
        self._stiffness = np.append(np.zeros(self._unpenalised), 1 / squares)
        self._spectrum = spectrum or Spectrum(squares)
        gram, null_space = sparse.eye_array(size, format="csr"), np.eye(size, self._unpenalised)
        matrix = sparse.csr_array((self._stiffness, gram.indices, gram.indptr), gram.shape)
        pencil = Pencil(gram, Penalty(matrix, null_space, null_space.T))
        # Sums about the unpenalised solution make the RSS a sum of squares, which cannot cancel.
        equations = NormalEquations(gram, 0 * targets, least_rss, targets, rows, rows)
        self.problem = Problem(equations, pencil, 0 * targets)

    def at(self, lam: float) -> LambdaTrial:
        targets, spectrum = self.problem.equations.origin, self._spectrum
        with np.errstate(over="ignore"):
            damping = np.minimum(lam * self._stiffness, 1e300)
        kept = 1 / (1 + damping)
        hat = FilteredHat(
            kept, kept * damping, targets, np.asarray, lambda: spectrum.log_determinant(lam)
        )
        return LambdaTrial(kept[:, None] * targets, self._unpenalised + spectrum.dof(lam), lam, hat)


class FilteredHat(NamedTuple):
    """The `Hat` U diag(kept) U', for orthonormal modes U of the data and their filter factors."""

    kept: FloatArray
    lost: FloatArray
    """1 - kept, free of cancellation."""
    targets: FloatArray
    """The data's coordinates along the modes, of shape (modes, outputs)."""
    mode_values: Callable[[Any], FloatArray]
    """Gives every mode's value at some rows, in the shape (rows, modes)."""
    find_log_determinant: Callable[[], float]

    def log_determinant(self) -> float:
        return self.find_log_determinant()

    def quadratic_forms(self, rows: Any) -> FloatArray:
        return np.asarray(np.square(self.mode_values(rows)) @ self.kept)

    def rss_slope(self) -> FloatArray:
        return np.asarray(2 * (self.kept * self.lost**2) @ self.targets**2)
