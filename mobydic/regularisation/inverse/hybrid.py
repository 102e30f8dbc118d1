"""Hybrid LSQR: select lam on a small projected problem, and grow that only as far as lam needs.

After k steps of bidiagonalisation, M V = U B, and d = V c turns the problem into
|B c - |t| e_1|^2 + lam |c|^2, of only k unknowns.

That holds at most k degrees of freedom, far fewer than the whole problem may have. So the
criteria's traces come from Hutchinson's estimator instead. Each probe z gets a bidiagonalisation
of its own, on which Gauss quadrature gives z'Sz at every lam (stochastic Lanczos quadrature).
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import linalg

from mobydic.arguments import FloatArray
from mobydic.errors import ConvergenceError, NoRootError
from mobydic.regularisation.inverse.bidiagonal import BREAKDOWN, Bidiagonalisation
from mobydic.regularisation.inverse.reductions import Identified
from mobydic.regularisation.inverse.system import System
from mobydic.selection.paths import DiagonalPath, Spectrum
from mobydic.selection.select import Selection
from mobydic.solvers.traces import random_signs

FIRST_STEPS = 10  # before lam is first selected
GROWTH = 2.5  # the most that a subspace grows before lam, which moves with it, is selected again
BLIND_GROWTH = 1.5  # the same while no lam has been found
TRACE_GAP = 0.05  # relative, between the bounds on the dof. Their mean is far closer than that
PROBED_ROWS, MOST_PROBES = 2**16, 16  # rows times probes: the more rows, the less a probe varies
SINGLE_PRECISION = 1e-4  # a tolerance from which the directions can be stored as float32


class EstimatedSpectrum:
    """The whole problem's singular values, as the nodes and weights of the probes' quadratures."""

    def __init__(self, system: System) -> None:
        matrix, regulariser, rows = system.matrix, system.regulariser, len(system.targets)
        self._identified = Identified.of(matrix, regulariser.penalty.null_space)
        count = int(np.clip(PROBED_ROWS // rows, 1, MOST_PROBES))
        self._probes = [
            Bidiagonalisation(matrix, regulariser, self._identified, signs, None)
            for signs in random_signs((count, rows))
        ]

    def spectrum(self) -> Spectrum:
        """Return the mean of every probe's lower and upper bound."""
        bounds = [bound for probe in self._probes for bound in _quadratures(probe)]
        squares, counts = (np.concatenate(part) for part in zip(*bounds, strict=True))
        return Spectrum(squares, counts / len(bounds))

    def grow(self, lam: float | None, factor: float = np.inf) -> bool:
        """Grow by at most a factor, until accurate at lam. Tell whether it already was."""
        was_ready = True
        for probe in self._probes:
            was_ready &= _grow(probe, partial(_quadratures_agree, probe), lam, factor)
        return was_ready

    def dof(self, lam: float) -> float:
        """Estimate the trace of the hat matrix."""
        lam = max(lam, 1e-300)
        self.grow(lam)
        return int(self._identified.modes.shape[1]) + self.spectrum().dof(lam)


class Projected:
    """The reduction of one output's problem to its Krylov subspace."""

    def __init__(
        self, system: System, tolerance: float, estimate: EstimatedSpectrum | None = None
    ) -> None:
        self._tolerance, self._estimate, self._rows = tolerance, estimate, len(system.targets)
        self._identified = Identified.of(system.matrix, system.regulariser.penalty.null_space)
        self._null_targets = self._identified.modes.T @ system.targets
        # Fresh memory is much of a step's cost, so take no more than the tolerance needs.
        stored = np.float32 if tolerance >= SINGLE_PRECISION else np.float64
        self.krylov = Bidiagonalisation(
            system.matrix, system.regulariser, self._identified, system.targets[:, 0], stored
        )
        self.krylov.grow(FIRST_STEPS)

    def project(self) -> None:
        """Set `path` and `most_dof` for the subspace as it now is, from the SVD of B."""
        krylov = self.krylov
        left, values, right = np.linalg.svd(krylov.small_matrix()[:, :-1])
        rank = krylov.rank(values, right)
        coordinates = krylov.betas[0] * left[0][:, None]
        self._coefficients = right[:rank].T / values[:rank]
        spectrum = None if self._estimate is None else self._estimate.spectrum()
        # The probes' estimate of the dof at lam = 0, which errs as their other estimates do.
        self.most_dof = len(self._null_targets) + (spectrum.dof(0.0) if spectrum else 0.0)
        self.path = DiagonalPath(
            values[:rank] ** 2,
            np.vstack([self._null_targets, coordinates[:rank]]),
            np.square(coordinates[rank:]).sum(axis=0),
            self._rows,
            spectrum,
        )

    def lift(self, weights: FloatArray) -> FloatArray:
        count, krylov = len(self._null_targets), self.krylov
        amounts = self._coefficients @ weights[count:]
        # The null space fits what the Krylov directions leave along its modes.
        overlap = np.reshape(krylov.null_coordinates, (krylov.steps, count)).T @ amounts
        in_null_space = self._identified.directions @ (weights[:count] - overlap)
        return np.asarray(krylov.combine(amounts) + in_null_space)

    def grow(self, lam: float | None, factor: float = np.inf) -> bool:
        """Grow by at most a factor, until accurate at lam. Tell whether it already was."""
        return _grow(self.krylov, self._is_accurate, lam, factor)

    def _is_accurate(self, lam: float) -> bool:
        """The objective's gradient over lam bounds the error in L d, and B gives that gradient."""
        alphas, betas = np.array(self.krylov.alphas), np.array(self.krylov.betas)
        diagonal, beside = alphas[:-1] ** 2 + betas[1:] ** 2, alphas[1:] * betas[1:]  # of B'B
        lam = max(lam, BREAKDOWN * diagonal.max())
        amounts = _damped(diagonal, beside, lam) / lam
        allowed = max(self._tolerance * lam * linalg.norm(amounts), BREAKDOWN)
        return bool(abs(beside[-1] * amounts[-1]) <= allowed)


def select_and_grow(
    select: Callable[[bool], Selection],
    projections: Sequence[Projected],
    estimate: EstimatedSpectrum | None,
) -> Selection:
    """Select lam and grow the subspaces in turn, until they are accurate at the lam that they give.

    The main projection comes first, and `select` may append others. It is told whether the main
    subspace is complete.
    """
    krylov = projections[0].krylov
    if estimate is not None:
        estimate.grow(None, 1.0)
    while True:
        for projection in projections:
            projection.project()
        try:
            selection = select(krylov.exhausted)
        except NoRootError as error:
            # More directions lower the misfit, and so may bring a root. They cannot help a misfit
            # that is already too low, unless it is a difference between two projections.
            is_settled = len(projections) == 1 or krylov.steps > 10 * FIRST_STEPS
            is_full = krylov.exhausted or krylov.steps >= krylov.most_steps
            if (error.end == "large" and is_settled) or is_full:
                raise
            for projection in projections:
                projection.grow(None, BLIND_GROWTH)
            continue
        lam = float(selection.lam[0])
        were_ready = [projection.grow(lam, GROWTH) for projection in projections]
        if estimate is not None:
            were_ready.append(estimate.grow(lam, GROWTH))
        if all(were_ready):
            return selection


def _grow(
    krylov: Bidiagonalisation, is_ready: Callable[[float], bool], lam: float | None, factor: float
) -> bool:
    """Grow by at most a factor, and less if it gets ready for lam. Tell whether it already was."""

    def ready() -> bool:
        return krylov.exhausted or (lam is not None and krylov.steps > 0 and is_ready(lam))

    if ready():
        return True
    before = krylov.steps
    krylov.grow(int(min(factor * max(before, FIRST_STEPS), krylov.most_steps)), ready)
    stuck = krylov.steps == krylov.most_steps and (before == krylov.steps or factor == np.inf)
    if lam is not None and stuck and not ready():
        raise ConvergenceError(
            f"Hybrid LSQR is not accurate at lam = {lam:.3g} after {krylov.steps} steps. "
            "Give a larger lam or tolerance, or use another rule"
        )
    return False


def _quadratures(probe: Bidiagonalisation) -> list[Spectrum]:
    """Return the Gauss-Radau and the Gauss rule, which bound z'Sz from below and from above."""
    square, bounds = probe.small_matrix(), []
    for small in (square[:, :-1], square):
        left, values, right = np.linalg.svd(small, full_matrices=False)
        seen = slice(probe.rank(values, right))
        bounds.append(Spectrum(values[seen] ** 2, (probe.betas[0] * left[0, seen]) ** 2))
    return bounds


def _quadratures_agree(probe: Bidiagonalisation, lam: float) -> bool:
    """Tell whether the two bounds are close, against both the dof and the spare rows.

    At one lam they need only a tridiagonal solve with B B', and no SVD.
    """
    alphas, betas = np.array(probe.alphas), np.array(probe.betas)
    energy, beside = betas[0] ** 2, alphas * np.append(betas[1:], 0.0)
    diagonal = alphas**2 + np.append(0.0, betas[1:]) ** 2
    spare = energy * _damped(diagonal, beside, lam)[0]  # z'z less the upper bound
    diagonal[-1] = betas[-1] ** 2
    lower = energy * (1 - _damped(diagonal, beside, lam)[0])
    return bool(energy - spare - lower <= TRACE_GAP * max(min(lower, spare), 1.0))


def _damped(diagonal: FloatArray, beside: FloatArray, lam: float) -> FloatArray:
    """Return the first column of lam (T + lam I)^-1, for a symmetric tridiagonal T."""
    lam = max(lam, BREAKDOWN * diagonal.max())
    rhs = np.append(lam, 0 * diagonal[1:])
    band = np.array([diagonal + lam, beside])
    return np.asarray(linalg.solveh_banded(band, rhs, lower=True, check_finite=False))
