"""The criteria that solve an equation for lam, given the noise variance s^2.

- Morozov's discrepancy principle: RSS = m s^2, for m rows.
- The chi-squared principle: J = (m - k) s^2, where J is the minimum of RSS + lam w'Qw, and k counts
  the identified directions of the null space. Its non-central form has J - c in place of J, where
  c is the J of the mean of repeated measurements.

RSS and J grow with lam, so Newton's method inside a bracket finds the root. J - c need not, so a
scan comes first. If there is no root, the statistic's confidence band decides between a warning
and an error.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mobydic.errors import ConvergenceError, NoRootError
from mobydic.selection.paths import LambdaPath
from mobydic.solvers.traces import least_dof

BAND = 1.96  # standard deviations, for 95% confidence
STRIDE = 100.0  # the factor between the lams that look for a bracket
SCAN = 10**0.25  # the same, where the statistic need not be monotone
LOWEST = 1e-18  # of the balance: a smaller lam is 0 in double precision
LEAST_GUESS = 1e-6  # of the balance: a first lam that can be solved for safely
SAME_DOF = 1e-3  # a difference in dof that counts as none
SETTLED = 1e-4  # a Newton step in log lam. Taking it leaves an error of about its square
MOST_EVALUATIONS = 300  # a safeguard: bisection alone would need far fewer


class Evaluation(NamedTuple):
    """The equation at one lam, in units of the noise variance."""

    lam: float
    excess: float
    """The statistic less its target: 0 at a root."""
    slope: float
    """The derivative of the excess with respect to log lam."""
    dof: float
    non_centrality: float = 0.0
    """c, in the non-central form."""


class Root(NamedTuple):
    """A lam, the evaluations that it took, and what to tell the user if it is no true root."""

    lam: float
    evaluations: list[Evaluation]
    caveat: str | None = None


@dataclass(frozen=True, eq=False)
class Principle:
    """The equation of "discrepancy" or "chi2" for one output.

    `mean` is the path whose data are the mean of repeated measurements, for the non-central form.
    """

    name: str
    path: LambdaPath
    output: int
    variance: float
    mean: LambdaPath | None = None

    def solve(self, *, complete: bool = True) -> Root:
        """Find the largest root. Without one, the confidence band decides whether to go on.

        Unless the path is `complete`, its smallest lams say nothing of the noise.
        """
        tried: list[Evaluation] = []
        top = self._at_infinity()
        if self.mean is not None:
            return self._scan(top, tried)
        if top.excess <= 0:
            return Root(top.lam, tried, self._caveat_or_error(top, "large"))
        if (lam := self._newton(self._first_guess(top), 0.0, np.inf, tried)) is not None:
            return Root(lam, tried)
        bottom = min(tried, key=lambda point: point.lam)
        caveat = self._caveat_or_error(bottom, "small", lenient=complete)
        # Even lam = 0 misses the target, but no penalty would ruin an ill-posed problem. So solve
        # again for the variance that the residuals show. One standard deviation more keeps the
        # root off the flat stretch where noise is fitted.
        spare = max(self.path.problem.equations.rows - bottom.dof, 1.0)
        variance = self.variance * (bottom.excess + self._target) / spare
        variance *= 1 + np.sqrt(2 / self._target)
        root = replace(self, variance=variance).solve()
        return Root(root.lam, tried, f"{caveat}, so lam is for the noise that the data show")

    @property
    def _target(self) -> int:
        problem = self.path.problem
        if self.name == "chi2":
            return problem.equations.rows - int(problem.pencil.identified.shape[1])
        return problem.equations.rows

    def _statistic(self, path: LambdaPath, lam: float) -> tuple[float, float, float] | None:
        """Return the RSS or J over the variance, its slope in log lam, and the dof."""
        if (trial := path.at(lam)) is None:
            return None
        value = path.problem.equations.rss(trial.weights)[self.output]
        if self.name == "chi2":  # dJ / dlam is w'Qw, since w minimises J
            slope = lam * path.problem.roughness(trial.weights)[self.output]
            value += slope
        else:
            slope = trial.hat.rss_slope()[self.output]
        return float(value / self.variance), float(slope / self.variance), trial.dof

    def _at(self, lam: float) -> Evaluation | None:
        own = self._statistic(self.path, lam)
        mean = (0.0, 0.0, 0.0) if self.mean is None else self._statistic(self.mean, lam)
        if own is None or mean is None:
            return None
        return Evaluation(lam, own[0] - mean[0] - self._target, own[1] - mean[1], own[2], mean[0])

    def _at_infinity(self) -> Evaluation:
        """Evaluate where only the null space is fitted, and J is the RSS."""

        def rss(path: LambdaPath) -> float:
            problem = path.problem
            return float(problem.equations.rss(problem.null_space_fit)[self.output] / self.variance)

        problem, c = self.path.problem, 0.0 if self.mean is None else rss(self.mean)
        excess = rss(self.path) - c - self._target
        return Evaluation(float(problem.infinite_lam[0]), excess, 0.0, least_dof(problem), c)

    def _first_guess(self, top: Evaluation) -> float:
        """Return the lam at which the penalty, read as a prior, has the variance of the excess."""
        data, stiffness = self.path.problem.pencil.diagonals
        penalised = stiffness > 0
        guess = np.sum(data[penalised] / stiffness[penalised]) / top.excess
        return float(max(guess, LEAST_GUESS * self.path.problem.pencil.balance))

    def _newton(
        self, lam: float, low: float, high: float, tried: list[Evaluation], sign: float = 1.0
    ) -> float | None:
        """Run Newton's method from lam, and bisect whenever it leaves the bracket (low, high).

        `sign` is that of the excess at `high`. Return None if no lam is small enough.
        """
        lowest = LOWEST * self.path.problem.pencil.balance
        for _ in range(MOST_EVALUATIONS):
            if lam < lowest or (point := self._at(lam)) is None:
                if tried and not low:
                    return None
                lam = min(lam * STRIDE, np.sqrt(lam * high))
                continue
            tried.append(point)
            low, high = (low, lam) if sign * point.excess > 0 else (lam, high)
            step = -point.excess / point.slope if sign * point.slope > 0 else np.nan
            if abs(step) < SETTLED:
                return float(lam * np.exp(step))
            if high < low * (1 + SETTLED**2):
                return lam
            # Above its root J is nearly linear in lam, and below it in log lam.
            lam *= 1 + step if step < 0 else np.exp(np.minimum(step, np.log(STRIDE)))
            if not low < lam < high:
                lam = _inside(low, high)
        raise ConvergenceError(f"The iteration for lam by the rule {self.name!r} did not settle")

    def _scan(self, top: Evaluation, tried: list[Evaluation]) -> Root:
        """Walk down from where only the null space is fitted, to the first change of sign."""
        balance, sign = self.path.problem.pencil.balance, 1.0 if top.excess > 0 else -1.0
        lam = balance
        while (point := self._at(lam)) and lam < top.lam:
            if point.dof < top.dof + SAME_DOF and sign * point.excess > 0:
                break
            lam *= STRIDE
        while lam >= LOWEST * balance and (point := self._at(lam)):
            tried.append(point)
            if sign * point.excess <= 0:
                root = self._newton(lam * SCAN**0.5, lam, lam * SCAN, tried, sign)
                return Root(root or lam, tried)
            lam /= SCAN
        # Of the lams inside the band, the largest is the safest.
        everything = [top, *tried]
        admitted = next((point for point in everything if self._is_in_band(point)), None)
        nearest = admitted or min(everything, key=lambda point: abs(point.excess))
        end = "small" if sign > 0 else "large"
        return Root(nearest.lam, tried, self._caveat_or_error(nearest, end))

    def _is_in_band(self, point: Evaluation) -> bool:
        """A chi-squared variable has the variance 2 dof + 4 c."""
        deviation = np.sqrt(2 * self._target + 4 * point.non_centrality)
        return bool(abs(point.excess) <= BAND * deviation)

    def _caveat_or_error(self, point: Evaluation, end: str, lenient: bool = True) -> str:
        """Say that there is no root. That is an error unless chance explains the gap."""
        statistic = "RSS"
        if self.name == "chi2":
            statistic = "J" if self.mean is None else "J - c"
        side = "below" if end == "large" else "above"
        verdict = (
            f"The rule {self.name!r} has no root: {statistic} / noise^2 stays {side} its target "
            f"of {self._target} however {end} lam is, and reaches {point.excess + self._target:.4g}"
        )
        if lenient and self._is_in_band(point):
            return f"{verdict}. Chance explains that gap"
        reason = (
            "The noise level is too high, or x0 and the free part are closer to the data than "
            "that noise allows"
            if end == "large"
            else "No penalty is needed to reach the target: the noise level is too low, or the "
            "model cannot follow the data"
        )
        raise NoRootError(f"{verdict}. {reason}", end)


def _inside(low: float, high: float) -> float:
    """Return the geometric middle of a bracket, or a stride into one that is still open."""
    if not low:
        return high / STRIDE
    return low * STRIDE if high == np.inf else float(np.sqrt(low * high))
