"""The rules that solve an equation for lam: the discrepancy and chi-squared principles."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mobydic.errors import ConvergenceError, NoRootError
from mobydic.regularisation.paths import Path

BAND = 1.96  # standard deviations
STRIDE = 100.0  # the factor between the lams that look for a bracket
SCAN = 10**0.25  # the same, where the function need not be monotone
LOWEST = 1e-18  # of the balance
SETTLED = 1e-4  # a Newton step in log lam. Taking it leaves about its square
MOST_EVALUATIONS = 300


class Point(NamedTuple):
    """By how much the statistic exceeds its target, in units of the noise variance."""

    lam: float
    excess: float
    slope: float  # with respect to log lam
    dof: float
    shift: float = 0.0  # the non-centrality


class Root(NamedTuple):
    """A lam, the trials that it took, and what to tell the user if it is no true root."""

    lam: float
    points: list[Point]
    caveat: str | None = None


@dataclass(frozen=True, eq=False)
class Principle:
    """RSS = m s^2 for "discrepancy", or J = (m + p - n) s^2 + c for "chi2", for one output.

    c is the minimum J of `mean`, the problem whose data are the mean of repeated measurements.
    """

    name: str
    path: Path
    output: int
    variance: float
    mean: Path | None = None

    def solve(self, *, complete: bool = True) -> Root:
        """Find the largest root. Without one, the confidence band decides whether to go on.

        Unless the path is `complete`, its smallest lams say nothing of the noise.
        """
        points: list[Point] = []
        top = self._rigid_point()
        if self.mean is not None:
            return self._scan(top, points)
        if top.excess <= 0:
            return Root(top.lam, points, self._judge(top, "large"))
        if (lam := self._newton(self._guess(top), 0.0, np.inf, points)) is not None:
            return Root(lam, points)
        bottom = min(points, key=lambda point: point.lam)
        caveat = self._judge(bottom, "small", lenient=complete)
        # No penalty at all would be ruinous on an ill-posed problem. The data know the noise, and
        # one standard deviation more keeps the root off the flat stretch where noise is fitted.
        spare = max(self.path.problem.equations.rows - bottom.dof, 1.0)
        variance = self.variance * (bottom.excess + self._target) / spare
        variance *= 1 + np.sqrt(2 / self._target)
        root = replace(self, variance=variance).solve()
        return Root(root.lam, points, f"{caveat}, so lam is for the noise that the data show")

    @property
    def _target(self) -> int:
        problem = self.path.problem
        return problem.equations.rows - (self.name == "chi2") * int(problem.pencil.free.shape[1])

    def _statistic(self, path: Path, lam: float) -> tuple[float, float, float] | None:
        """Return the RSS or J over the variance, its slope, and the dof."""
        if (trial := path.at(lam)) is None:
            return None
        value = path.problem.equations.rss(trial.weights)[self.output]
        if self.name == "chi2":  # dJ / dlam is the roughness, since x minimises J
            slope = lam * path.problem.roughness(trial.weights)[self.output]
            value += slope
        else:
            slope = trial.hat.rss_slope()[self.output]
        return float(value / self.variance), float(slope / self.variance), trial.dof

    def _point(self, lam: float) -> Point | None:
        own = self._statistic(self.path, lam)
        mean = (0.0, 0.0, 0.0) if self.mean is None else self._statistic(self.mean, lam)
        if own is None or mean is None:
            return None
        return Point(lam, own[0] - mean[0] - self._target, own[1] - mean[1], own[2], mean[0])

    def _rigid_point(self) -> Point:
        def rss(path: Path) -> float:
            problem = path.problem
            return float(problem.equations.rss(problem.free_fit)[self.output] / self.variance)

        problem, shift = self.path.problem, 0.0 if self.mean is None else rss(self.mean)
        excess = rss(self.path) - shift - self._target
        return Point(float(problem.rigid[0]), excess, 0.0, problem.least_dof, shift)

    def _guess(self, top: Point) -> float:
        """The lam at which the prior would explain what the free part and the noise leave."""
        data, stiffness = self.path.problem.pencil.diagonals
        charged = stiffness > 0
        guess = np.sum(data[charged] / stiffness[charged]) / top.excess
        return float(max(guess, 1e-6 * self.path.problem.pencil.balance))

    def _newton(
        self, lam: float, low: float, high: float, points: list[Point], sign: float = 1.0
    ) -> float | None:
        """Step from lam, inside the bracket as it closes. `sign` is that of the excess at `high`.

        Return None if no lam is small enough.
        """
        lowest = LOWEST * self.path.problem.pencil.balance
        for _ in range(MOST_EVALUATIONS):
            if lam < lowest or (point := self._point(lam)) is None:
                if points and not low:
                    return None
                lam = min(lam * STRIDE, np.sqrt(lam * high))
                continue
            points.append(point)
            low, high = (low, lam) if sign * point.excess > 0 else (lam, high)
            step = -point.excess / point.slope if sign * point.slope > 0 else np.nan
            if abs(step) < SETTLED or high < low * (1 + SETTLED**2):
                return float(lam * np.exp(step)) if abs(step) < SETTLED else lam
            # Above its root J is nearly linear in lam, and below it in log lam.
            lam *= 1 + step if step < 0 else np.exp(np.minimum(step, np.log(STRIDE)))
            if not low < lam < high:
                closed = low > 0 and high < np.inf
                lam = np.sqrt(low * high) if closed else low * STRIDE if low else high / STRIDE
        raise ConvergenceError(f"The iteration for lam by the rule {self.name!r} did not settle")

    def _scan(self, top: Point, points: list[Point]) -> Root:
        """Walk down from where only the free part is left, to the first change of sign."""
        balance, sign = self.path.problem.pencil.balance, 1.0 if top.excess > 0 else -1.0
        lam = balance
        while (point := self._point(lam)) and lam < top.lam:
            if point.dof < top.dof + 1e-3 and sign * point.excess > 0:
                break
            lam *= STRIDE
        while lam >= LOWEST * balance and (point := self._point(lam)):
            points.append(point)
            if sign * point.excess <= 0:
                root = self._newton(lam * SCAN**0.5, lam, lam * SCAN, points, sign)
                return Root(root or lam, points)
            lam /= SCAN
        # Of the lams that the band admits, the largest is the safest.
        everything = [top, *points]
        admitted = next((point for point in everything if self._admits(point)), None)
        nearest = admitted or min(everything, key=lambda point: abs(point.excess))
        return Root(nearest.lam, points, self._judge(nearest, "small" if sign > 0 else "large"))

    def _admits(self, point: Point) -> bool:
        return bool(abs(point.excess) <= BAND * np.sqrt(2 * self._target + 4 * point.shift))

    def _judge(self, point: Point, end: str, lenient: bool = True) -> str:
        """Say that there is no root. That is an error unless chance explains the gap."""
        statistic = "RSS" if self.name != "chi2" else "J" if self.mean is None else "J - c"
        side = "below" if end == "large" else "above"
        verdict = (
            f"The rule {self.name!r} has no root: {statistic} / noise^2 stays {side} its target "
            f"of {self._target} however {end} lam is, and reaches {point.excess + self._target:.4g}"
        )
        if lenient and self._admits(point):
            return f"{verdict}. Chance explains that gap"
        reason = (
            "The noise level is too high, or x0 and the free part are closer to the data than "
            "that noise allows"
            if end == "large"
            else "No penalty is needed to reach the target: the noise level is too low, or the "
            "model cannot follow the data"
        )
        raise NoRootError(f"{verdict}. {reason}", end)
