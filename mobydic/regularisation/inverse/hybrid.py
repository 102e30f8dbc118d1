"""Hybrid LSQR: choose lam on a small projected problem, and grow that only as far as lam needs.

A subspace of k directions holds at most k degrees of freedom, far fewer than the whole problem
may have. So traces come from random probes instead, by Gauss quadrature on their own subspaces.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import linalg

from mobydic.arguments import FloatArray
from mobydic.errors import ConvergenceError, NoRootError
from mobydic.regularisation.choosing import Choice
from mobydic.regularisation.hats import Spectrum
from mobydic.regularisation.inverse.bidiagonal import BREAKDOWN, Bidiagonalisation
from mobydic.regularisation.inverse.reductions import FreePart
from mobydic.regularisation.inverse.system import System
from mobydic.regularisation.paths import DiagonalPath

FIRST_STEPS = 10
TRACE_GAP = 0.05  # between the bounds on the dof, whose mean is far closer than that
PROBED_ROWS = 2**16  # over all probes: more rows need fewer of them


class Probes:
    """Estimates of the whole spectrum, from seeded random signs."""

    def __init__(self, system: System) -> None:
        matrix, roughness, rows = system.matrix, system.roughness, len(system.targets)
        self._free = FreePart.of(matrix, roughness.penalty.free)
        count = int(np.clip(PROBED_ROWS // rows, 1, 16))
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (count, rows))
        self._probes = [Bidiagonalisation(matrix, roughness, self._free, z, None) for z in signs]

    def spectrum(self) -> Spectrum:
        """Return the mean of every probe's lower and upper bound."""
        bounds = [bound for probe in self._probes for bound in _bounds(probe)]
        knees, counts = (np.concatenate(part) for part in zip(*bounds, strict=True))
        return Spectrum(knees, counts / len(bounds))

    def refine(self, lam: float | None, most: float = np.inf) -> bool:
        """Grow towards this lam by at most a factor. Tell whether there was no need."""
        ready = True
        for probe in self._probes:
            ready &= _refine(probe, partial(_bounds_agree, probe), lam, most)
        return ready

    def dof(self, lam: float) -> float:
        """Estimate the trace of the hat matrix."""
        lam = max(lam, 1e-300)
        self.refine(lam)
        return int(self._free.modes.shape[1]) + self.spectrum().dof(lam)


class Projected:
    """One output's problem in its Krylov subspace."""

    def __init__(self, system: System, tolerance: float, probes: Probes | None = None) -> None:
        self._tolerance, self._probes, self._rows = tolerance, probes, len(system.targets)
        self._free = free = FreePart.of(system.matrix, system.roughness.penalty.free)
        self._free_targets = free.modes.T @ system.targets
        # Fresh memory is much of a step's cost, so take no more than the tolerance needs.
        stored = np.float32 if tolerance >= 1e-4 else np.float64
        self.krylov = Bidiagonalisation(
            system.matrix, system.roughness, free, system.targets[:, 0], stored
        )
        self.krylov.grow(FIRST_STEPS)

    def project(self) -> None:
        """Set `path` for the subspace as it now is."""
        krylov = self.krylov
        left, values, right = np.linalg.svd(krylov.small_matrix()[:, :-1])
        rank = krylov.resolved(values, right)
        parts = krylov.betas[0] * left[0][:, None]
        self._coefficients = right[:rank].T / values[:rank]
        spectrum = None if self._probes is None else self._probes.spectrum()
        # The probes' estimate of the dof at lam = 0, which errs as their other estimates do.
        self.most_dof = len(self._free_targets) + (spectrum.dof(0.0) if spectrum else 0.0)
        self.path = DiagonalPath(
            values[:rank] ** 2,
            np.vstack([self._free_targets, parts[:rank]]),
            np.square(parts[rank:]).sum(axis=0),
            self._rows,
            spectrum,
        )

    def lift(self, weights: FloatArray) -> FloatArray:
        count, krylov = len(self._free_targets), self.krylov
        amounts = self._coefficients @ weights[count:]
        free = weights[:count] - np.reshape(krylov.free_parts, (krylov.steps, count)).T @ amounts
        return np.asarray(krylov.combine(amounts) + self._free.shapes @ free)

    def refine(self, lam: float | None, most: float = np.inf) -> bool:
        """Grow towards this lam by at most a factor. Tell whether there was no need."""
        return _refine(self.krylov, self._is_accurate, lam, most)

    def _is_accurate(self, lam: float) -> bool:
        """The gradient over lam bounds the error in L d."""
        alphas, betas = np.array(self.krylov.alphas), np.array(self.krylov.betas)
        diagonal, beside = alphas[:-1] ** 2 + betas[1:] ** 2, alphas[1:] * betas[1:]
        lam = max(lam, BREAKDOWN * diagonal.max())
        amounts = _damped(diagonal, beside, lam) / lam
        allowed = max(self._tolerance * lam * linalg.norm(amounts), BREAKDOWN)
        return bool(abs(beside[-1] * amounts[-1]) <= allowed)


def settle(
    choose: Callable[[bool], Choice], parts: Sequence[Projected], probes: Probes | None
) -> Choice:
    """Choose and grow in turn, until the subspaces are accurate at the lam that they give.

    `choose` is told whether the subspaces are complete.
    """
    growing: list[Projected | Probes] = [*parts] if probes is None else [*parts, probes]
    if probes is not None:
        probes.refine(None, 1.0)
    while True:
        for part in parts:
            part.project()
        krylov = parts[0].krylov
        try:
            choice = choose(krylov.exhausted)
        except NoRootError as error:  # more directions lower the misfit, and so may bring a root
            final = error.end == "large" and (len(parts) == 1 or krylov.steps > 10 * FIRST_STEPS)
            if final or krylov.exhausted or krylov.steps >= krylov.most_steps:
                raise
            for part in parts:
                part.refine(None, 1.5)
            continue
        ready = [each.refine(float(choice.lam[0]), 2.5) for each in growing]
        if all(ready):
            return choice


def _refine(
    krylov: Bidiagonalisation, is_ready: Callable[[float], bool], lam: float | None, most: float
) -> bool:
    def ready() -> bool:
        return krylov.exhausted or (lam is not None and krylov.steps > 0 and is_ready(lam))

    if ready():
        return True
    before = krylov.steps
    krylov.grow(int(min(most * max(before, FIRST_STEPS), krylov.most_steps)), ready)
    stuck = krylov.steps == krylov.most_steps and (before == krylov.steps or most == np.inf)
    if lam is not None and stuck and not ready():
        raise ConvergenceError(
            f"Hybrid LSQR is not accurate at lam = {lam:.3g} after {krylov.steps} steps. "
            "Give a larger lam or tolerance, or use another rule"
        )
    return False


def _bounds(probe: Bidiagonalisation) -> list[Spectrum]:
    """Return Gauss-Radau and Gauss quadrature, which bound the probe's trace below and above."""
    square, bounds = probe.small_matrix(), []
    for small in (square[:, :-1], square):
        left, values, right = np.linalg.svd(small, full_matrices=False)
        seen = slice(probe.resolved(values, right))
        bounds.append(Spectrum(values[seen] ** 2, (probe.betas[0] * left[0, seen]) ** 2))
    return bounds


def _bounds_agree(probe: Bidiagonalisation, lam: float) -> bool:
    """Evaluate `_bounds` at one lam, which needs no SVD."""
    alphas, betas = np.array(probe.alphas), np.array(probe.betas)
    energy, beside = betas[0] ** 2, alphas * np.append(betas[1:], 0.0)
    diagonal = alphas**2 + np.append(0.0, betas[1:]) ** 2
    spare = energy * _damped(diagonal, beside, lam)[0]
    diagonal[-1] = betas[-1] ** 2
    lower = energy * (1 - _damped(diagonal, beside, lam)[0])
    return bool(energy - spare - lower <= TRACE_GAP * max(min(lower, spare), 1.0))


def _damped(diagonal: FloatArray, beside: FloatArray, lam: float) -> FloatArray:
    """Return the first column of lam (T + lam I)^-1, for a tridiagonal T."""
    lam = max(lam, BREAKDOWN * diagonal.max())
    pull = np.append(lam, 0 * diagonal[1:])
    band = np.array([diagonal + lam, beside])
    return np.asarray(linalg.solveh_banded(band, pull, lower=True, check_finite=False))
