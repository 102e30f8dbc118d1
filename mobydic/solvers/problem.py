"""A penalised least-squares problem, and its solution at a given lam.

The problem is to minimise |G w - y|_W^2 + lam (w - prior)' Q (w - prior), for m rows, n weights
and each of some outputs. Its solution satisfies (H + lam Q) (w - prior) = G'W (y - G prior), with
H = G'WG. Throughout the solvers and the selection, lam weighs against the sum of the weighted
squared residuals (RSS), as it does here, and not against their mean.

`solve` picks a direct or an iterative method by their estimated costs, and checks the answer.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.errors import ConvergenceError, InputError
from mobydic.solvers import cost
from mobydic.solvers.conjugate_gradients import conjugate_gradients
from mobydic.solvers.direct import MANY_COLUMNS, Factorisation, cheapest, factorise, solved_whole
from mobydic.solvers.kernels import SymmetricMatrix
from mobydic.solvers.multigrid import COVERED_SHARE, MILD_DATA, Multigrid, needs_no_coarse_grid
from mobydic.solvers.pencil import INFINITE_LAM, TINY_LAM, Pencil
from mobydic.threads import one_blas_thread

BACKWARD_ERROR = 1e-9  # the largest relative residual that is accepted
FORWARD_ERROR = 1e-3  # the largest relative change of the fitted values that rounding may cause
USUAL_STEPS = 40  # the work of a typical iterative solve, in iterations, with its setting up
EASY_STEPS = 22  # the same where there is no coarse grid to set up
SUM_STEPS = 120  # the same on a sum of terms, whose cycle has more sweeps and a dense subspace
MOST_STEPS = 20_000
REFINEMENTS = 2  # steps that remove the bias of solving at a larger lam than was asked for
SMOOTHING_SWEEPS = 8  # after a solution is interpolated from a coarser grid
STALLED_STEPS = 100  # after which a cycle that ignores weak spots is given up
MODEST_STEPS = 1000  # factoring that costs fewer iterations is quicker than seeking weak spots
SMALL_WORK = 1e7  # of a factorisation that takes less time than the null space, or any iteration


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """The sums that a least-squares fit needs, over any number of rows.

    They are taken of the residual r = y - G origin. The nearer `origin` is to the solution, the
    fewer digits cancel in `rss`. Sums of separate rows add, with `+`.
    """

    gram: sparse.csr_array  # H = G'WG, of shape (n, n)
    moment: FloatArray  # G'Wr, of shape (n, outputs)
    energy: FloatArray  # r'Wr, of shape (outputs,)
    origin: FloatArray  # of shape (n, outputs)
    rows: int  # of non-zero weight
    total_weight: float
    redundancy: FloatArray | None = None  # each output's rows per independent row. None is 1

    @property
    def independent(self) -> FloatArray:
        """How many independent rows the rows are worth, for each output."""
        rows = np.full(len(self.energy), float(self.rows))
        return rows if self.redundancy is None else rows / self.redundancy

    def __add__(self, other: Self) -> Self:
        if self.moment.shape != other.moment.shape:
            raise InputError("Only sums over the same basis and outputs can be added")
        redundancy = None
        if self.redundancy is not None or other.redundancy is not None:
            redundancy = (self.rows + other.rows) / (self.independent + other.independent)
        return type(self)(
            self.gram + other.gram,
            self.moment + other.moment_about(self.origin),
            self.energy + other.rss(self.origin),
            self.origin,
            self.rows + other.rows,
            self.total_weight + other.total_weight,
            redundancy,
        )

    def about(self, origin: FloatArray) -> Self:
        """Return the same sums about another origin."""
        moment, energy = self.moment_about(origin), self.rss(origin)
        return replace(self, moment=moment, energy=energy, origin=origin)

    def times(self, factor: float) -> Self:
        """Return the sums with every row's weight multiplied."""
        return replace(
            self,
            gram=factor * self.gram,
            moment=factor * self.moment,
            energy=factor * self.energy,
            total_weight=factor * self.total_weight,
        )

    def output(self, k: int) -> Self:
        """Return the sums of one output."""
        moment, origin = self.moment[:, [k]], self.origin[:, [k]]
        redundancy = None if self.redundancy is None else self.redundancy[[k]]
        return replace(
            self, moment=moment, energy=self.energy[[k]], origin=origin, redundancy=redundancy
        )

    def mean(self, constant: FloatArray) -> FloatArray:
        """Return each output's weighted mean, given the weights whose function is 1."""
        level = self.origin[np.argmax(constant)]  # makes the mean of constant targets exact
        totals = constant @ self.moment_about(np.outer(constant, level))
        return np.asarray(level + totals / self.total_weight)

    def spread(self, constant: FloatArray) -> FloatArray:
        """Return each output's weighted standard deviation. `constant` is as for `mean`."""
        return np.sqrt(self.rss(np.outer(constant, self.mean(constant))) / self.total_weight)

    def moment_about(self, weights: FloatArray) -> FloatArray:
        """Return G'W(y - G weights)."""
        return np.asarray(self.moment - self.gram @ (weights - self.origin))

    def rss(self, weights: FloatArray) -> FloatArray:
        """Return each output's weighted sum of squared residuals."""
        step = weights - self.origin
        gain = np.einsum("ij,ij->j", step, 2 * self.moment - self.gram @ step)
        return np.asarray(np.maximum(self.energy - gain, 0.0))


class Solution(NamedTuple):
    """The weights, a column for each right-hand side, and the method that found them."""

    weights: FloatArray
    solver: str
    steps: int = 0
    """Of an iterative method."""


@dataclass(frozen=True, eq=False)
class Problem:
    """The sums of the rows, the pencil H + lam Q, and the weights that the penalty pulls to."""

    equations: NormalEquations
    pencil: Pencil
    prior: FloatArray
    """Of shape (n, outputs)."""
    probes: FloatArray | None = None
    """G' W^1/2 z for columns z of random signs, if the dof must be estimated. See `traces`."""

    @cached_property
    def rhs(self) -> FloatArray:
        """G'W (y - G prior), the right-hand side of the system for w - prior."""
        return self.equations.moment_about(self.prior)

    @property
    def infinite_lam(self) -> FloatArray:
        """For each output, a lam so large that only the null space is fitted."""
        return np.full(self.prior.shape[1], 10 * INFINITE_LAM * self.pencil.balance)

    @property
    def null_space_fit(self) -> FloatArray:
        """The weights at `infinite_lam`, with the unidentified directions as the prior has them."""
        identified = self.pencil.identified
        return np.asarray(self.prior + identified @ (identified.T @ self.rhs))

    def solve(self, lams: FloatArray) -> Solution:
        """Return the weights, given each output's lam. Outputs with equal lams share the work."""
        weights, solver = self.prior.copy(), ""
        distinct = sorted(set(lams.tolist()))
        for lam in distinct:
            outputs = lams == lam if len(distinct) > 1 else slice(None)
            steps, solver, _ = solve(self.pencil, lam, self.rhs[:, outputs])
            weights[:, outputs] += steps
        return Solution(weights, solver)

    def roughness(self, weights: FloatArray) -> FloatArray:
        """Return each output's (w - prior)' Q (w - prior)."""
        # A part in the null space would add nothing but rounding.
        step = self.pencil.deflate_weights(weights - self.prior)
        return np.maximum(np.einsum("ij,ij->j", step, self.pencil.penalty.matrix @ step), 0.0)


@one_blas_thread()
def solve(
    pencil: Pencil,
    lam: float,
    rhs: FloatArray,
    *,
    tolerance: float | FloatArray = 0.0,
    start: FloatArray | None = None,
    most_steps: int = MOST_STEPS,
) -> Solution:
    """Solve (H + lam Q) w = rhs: in the null space by projection, and then for the rest.

    Args:
        pencil: H and Q.
        lam: At least 0. With 0, the least penalty decides what the data do not.
        rhs: Of shape (n, columns).
        tolerance: The relative error in the energy norm at which an iterative method may stop, as
            one number or one a column. With 0 it is as accurate as a direct method.
        start: A guess for an iterative method, shaped like `rhs`.
        most_steps: The limit on an iterative method's steps.

    Raises:
        ConvergenceError: If no method finds an accurate solution.
    """
    is_finite = lam < INFINITE_LAM * pencil.balance
    if is_finite and (coarsened := pencil.coarsened_for(lam)):
        interpolation, coarse = coarsened
        found = solve(
            coarse, lam, interpolation.T @ rhs, tolerance=tolerance, most_steps=most_steps
        )
        weights = _smoothed(pencil, lam, rhs, interpolation @ found.weights)
        return found._replace(weights=pencil.break_ties(weights))
    is_penalised = is_finite and pencil.penalty.null_space.shape[1] < pencil.size
    if is_penalised and (whole := _solved_if_small(pencil, lam, rhs)):
        return whole
    rest = Solution(np.zeros_like(rhs), "free part")
    if is_penalised:
        tolerances, deflated = np.broadcast_to(tolerance, rhs.shape[1]), pencil.deflate_rhs(rhs)
        rest = _solve_deflated(pencil, lam, deflated, tolerances, start, most_steps)
        data, stiffness = pencil.diagonals
        scale = (data + lam * stiffness).max() * np.abs(rest.weights).max(0) + np.abs(rhs).max(0)
        residual = deflated - pencil.apply(lam, rest.weights)
        # Nearly collinear inputs leave a small residual along the unidentified directions.
        unsolved = 1e3 * np.abs(pencil.unidentified.T @ residual).max(axis=0, initial=0.0)
        allowed = np.maximum(BACKWARD_ERROR, 100 * tolerances) * scale + unsolved
        if not (np.abs(residual).max(axis=0) <= allowed).all():
            raise pencil.failure(rest.solver)
    in_null_space = pencil.identified @ (pencil.identified.T @ rhs)
    return rest._replace(weights=pencil.break_ties(in_null_space + rest.weights))


def _solved_if_small(pencil: Pencil, lam: float, rhs: FloatArray) -> Solution | None:
    """Try the whole system at once, where a failure would waste little."""
    if lam < TINY_LAM * pencil.balance or rhs.shape[1] >= MANY_COLUMNS:
        return None
    if (method := cheapest(pencil)).work(pencil) > SMALL_WORK:
        return None
    weights = solved_whole(pencil, lam, rhs, method)
    return None if weights is None else Solution(weights, method.name)


def _solve_deflated(
    pencil: Pencil,
    lam: float,
    rhs: FloatArray,
    tolerances: FloatArray,
    start: FloatArray | None,
    most_steps: int,
) -> Solution:
    """Iterate, if that should be quicker, for as long as factoring would take. Then factor."""
    method = cheapest(pencil)
    work = method.work(pencil)
    break_even = min(work / cost.multigrid_step(pencil, rhs.shape[1]), MOST_STEPS)  # iterations
    if break_even > _expected_steps(pencil, lam):
        for attempt in _iterative_attempts(pencil, max(int(break_even), USUAL_STEPS)):
            with suppress(ConvergenceError):
                safe_lam = max(lam, TINY_LAM * pencil.balance)
                multigrid = Multigrid(pencil, safe_lam, seek_weak_spots=attempt.seeks_weak_spots)
                iterate = partial(
                    conjugate_gradients,
                    multigrid,
                    tolerances=tolerances,
                    most_steps=min(attempt.most_steps, most_steps),
                    is_impatient=attempt.is_impatient,
                )
                return _iterated(iterate, multigrid, lam, rhs, start)
    # A caller that allows few steps does not want to wait for a long factorisation either.
    if work == np.inf or break_even > 10 * max(most_steps, USUAL_STEPS):
        raise pencil.failure("conjugate gradients")
    factors = factorise(pencil, lam, method)
    weights = factors.solve(rhs)
    if factors.lam != lam:
        for _ in range(REFINEMENTS):
            weights += factors.solve(rhs - pencil.apply(lam, weights))
    if not factors.is_accurate:
        _check_by_refinement(factors, lam, rhs, weights)
    return Solution(weights, method.name)


def _expected_steps(pencil: Pencil, lam: float) -> int:
    """Return about the work of an iterative solve, in units of `cost.multigrid_step`."""
    if lam < TINY_LAM * pencil.balance:  # iterating is slow, and a factorisation may still be exact
        return 10 * USUAL_STEPS
    if pencil.penalty.profiles is not None:
        return SUM_STEPS
    is_easy = needs_no_coarse_grid(pencil, lam) and MILD_DATA * lam >= pencil.balance
    return EASY_STEPS if is_easy else USUAL_STEPS


class _Attempt(NamedTuple):
    """A multigrid cycle to try, and when to give it up. See `conjugate_gradients`."""

    seeks_weak_spots: bool
    most_steps: int
    is_impatient: bool = False


def _iterative_attempts(pencil: Pencil, break_even: int) -> list[_Attempt]:
    """Return the cycles to try, given how many steps take as long as factoring.

    Where the data cover the grid, weak spots are rare. If there are some, they are everywhere,
    and solving for them costs about as much as factoring a modest grid whole.
    """
    is_covered = pencil.support >= COVERED_SHARE * pencil.size
    if break_even < MODEST_STEPS:
        # The steps that are already taken are no reason to factor, so only a slow pace ends it.
        return [_Attempt(not is_covered, 2 * break_even, is_impatient=True)]
    thorough = _Attempt(True, break_even)
    return [_Attempt(False, STALLED_STEPS), thorough] if is_covered else [thorough]


def _iterated(
    iterate: Callable[..., tuple[FloatArray, int]],
    multigrid: Multigrid,
    lam: float,
    rhs: FloatArray,
    start: FloatArray | None,
) -> Solution:
    """Solve at the multigrid's lam. If that is larger than `lam`, refine the difference away."""
    weights, steps = iterate(rhs, start=start)
    if multigrid.lam != lam:
        for _ in range(REFINEMENTS):
            shifted = rhs + (multigrid.lam - lam) * (multigrid.pencil.penalty.matrix @ weights)
            weights, more = iterate(shifted, start=weights)
            steps += more
    name = "multigrid" if multigrid.has_coarse_grid else "conjugate gradients"
    return Solution(weights, name, steps)


def _smoothed(pencil: Pencil, lam: float, rhs: FloatArray, weights: FloatArray) -> FloatArray:
    """Even out the curvature, which interpolation gathers at every other knot, by Gauss-Seidel."""
    matrix = SymmetricMatrix.sum(pencil.gram, lam, pencil.penalty.matrix)
    columns, scratch = weights.T[:, :, None].copy(), np.empty((pencil.size, 1))
    for k, column in enumerate(columns):
        for _ in range(SMOOTHING_SWEEPS):
            matrix.sweep_up(rhs[:, [k]], column, scratch)
    return np.ascontiguousarray(columns[:, :, 0].T)


def _check_by_refinement(
    factors: Factorisation, lam: float, rhs: FloatArray, weights: FloatArray
) -> None:
    """Raise if a step of refinement moves the fitted values, which a small residual can hide."""
    pencil = factors.pencil
    change = factors.solve(rhs - pencil.apply(lam, weights))
    moved = np.einsum("ij,ij->j", change, pencil.gram @ change)
    size = np.sum(rhs**2, axis=0) / pencil.diagonals[0].max()
    if lam > pencil.balance and (moved > FORWARD_ERROR**2 * size).any():
        raise ConvergenceError(
            "At this lambda the penalty is so much stiffer along one axis than along another that "
            "rounding spoils the fit. Bring the inputs to similar scales, or lower lambda"
        )
