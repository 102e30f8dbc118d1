"""Projection pursuit in stages, raced on held-out rows against the tables on the inputs themselves.

Each stage about doubles the number of ridges, and costs about eight times the one before. So the
first stages, which show on most problems that ridges will not win, cost little.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.combinations.ridges import FIRST_LAM, TINY, RidgeFit, RidgeRows

CLEAR_GAIN = 0.85**2
"""The most of the plain tables' squared error that ridges may leave: an RMSE that is 15% less."""
SIGNIFICANT = 2.0
"""Standard errors, by which the held-out rows must show that the ridges are better at all."""
NEAR_GAIN = 0.92**2
"""A model this good is finished before it is judged, since finishing may gain the rest."""
SOME_GAIN = 0.98**2
"""Ridges that do not gain this much in a blend with the plain tables have found nothing new."""
AS_GOOD = 1.05**2
"""If they are also this good, then both models are the same function, and the rest is noise."""
FAR_BEHIND = 1.8**2
"""If the second stage is this far behind, the plain tables already suit the function."""

STAGES = (3, 6, 12, 24, 42)
"""The number of ridges in each."""
CHEAP_RIDGES = 12
"""Fewer show too little of what more could do, and cost a few hundredths of a plain fit."""
STALLED = 0.96
"""A stage that leaves more of the held-out squared error is the last."""
MOST_UNRESOLVED = 0.5
"""The largest share of the held-out error that is taken for misfit, and not for noise."""
WORK_BUDGET = 2e11
"""In floating-point operations: a few seconds, as for the search for plain tables."""
STEPS_A_STAGE, MOST_STEPS = 12, 30
"""What a stage is expected to take, and may."""
SETTLED, SETTLED_OVER = 0.99, 3
"""A fit has settled when so many steps leave more than that share of its residual variance."""
ROWS_A_RIDGE, FEWEST_STAGE_ROWS = 170, 600
"""A stage reads about ten rows for each unknown. More would change little but the time."""
SPLINE_DOF, ROWS_A_DOF = 5, 2
"""A ridge is taken to spend that many dof beside its direction, and each needs so many rows."""
WIDTH, FINE_WIDTH = 12, 30
"""Coefficients of a spline. Coarse ones have fewer local minima, and fine ones follow kinks."""

CANDIDATES, SCREENED_ROWS = 32, 2000
"""New ridges are picked among so many random directions and as many gradients, on so many rows."""
BINS, BIN_WIDTH, BIN_PRIOR = 10, 0.5, 5.0
"""Of the step function that scores a candidate. Each bin's mean is shrunk as by that many zeros."""
JITTER = 1e-3
"""Added to a new direction, since an entry of exactly 0 would stay 0."""
GAIN_A_DOF = 3.5
"""What a ridge must gain for each dof. Akaike's 2 is too little where directions seek out noise."""
MOST_DOF_AN_ENTRY = 4.0
"""More is not the directions' doing, but that of a few held-out rows past the end of a spline."""
MINOR_ENTRY, SIGNIFICANT_ENTRY = 0.15, 3.0
"""An entry goes if it is below that share of its direction's largest, and that many errors."""
IDLE_ENTRY = 2e-3
"""A smaller share goes however significant it is, as in rows with no noise."""
GROSS, PER_MEDIAN = 3.0, 1.4826
"""Under a robust loss, residuals are capped at so many deviations, as the median shows those."""


class Found(NamedTuple):
    """The directions, and what the held-out rows showed of their cost."""

    directions: FloatArray
    """(K, d), on the standardised inputs."""
    dof: float
    """What learning them was worth in degrees of freedom, for each output."""
    unresolved: FloatArray
    """(q,): the mean square of what more ridges would still explain, in the units of y."""


@dataclass(eq=False)
class Pursuit:
    """The race between ridges and the plain tables. It has m rows, d inputs and q outputs."""

    rows: RidgeRows
    groups: IntArray
    """(m,), from 0. Rows of one group share their errors."""
    is_held: BoolArray
    """(m,): the rows that only judge, until the number of ridges is settled."""
    plain_residuals: FloatArray
    """(m, q), enlarged to what the plain tables would leave on rows that they had not seen."""
    gradients: FloatArray
    """Of the plain tables at some rows, (any, d). They lie in the space that the ridges span."""
    negligible: FloatArray
    """(q,): a squared error that is added to both sides, so that no gain below it counts."""
    is_robust: bool
    report: Callable[[float], object]
    """Is told of each amount of work."""
    spent: float = 0.0

    def run(self, most_ridges: int, *, must_win: bool) -> Found | None:
        """Return the directions, or None if they `must_win` clearly and do not."""
        fit, last_gain = self._grown(most_ridges, must_win)
        if must_win and self._ratios(fit)[1] > NEAR_GAIN:
            return None
        fit = self._pruned(fit)
        if len(fit.lams) <= CHEAP_RIDGES:
            finer = RidgeFit.of(fit.rows, fit.directions, fit.lams, FINE_WIDTH)
            fit = min(fit, self._pruned(self._settled(finer)), key=self._ratios)
        if must_win and not self._wins(fit):
            return None
        dof, (residuals, _, weights) = self._direction_dof(fit), self._held_out(fit)
        # A function that takes many ridges is not a sum of them, and each doubling of their number
        # about halves the misfit. So what is left is about what the last doubling gained.
        share = min(last_gain, MOST_UNRESOLVED) if len(fit.lams) > CHEAP_RIDGES else 0.0
        unresolved = share * np.average(self._squares(residuals), axis=0, weights=weights)
        fit = self._refitted(fit, self.rows)
        return Found(self._sparse(fit).directions, dof, unresolved)

    def _grown(self, most_ridges: int, must_win: bool) -> tuple[RidgeFit, float]:
        """Add ridges in stages, and return the stage with the least held-out error.

        Also returns by how much that stage lowered the error, as a share of what it left.
        """
        training, random = self.rows.at(~self.is_held), np.random.default_rng(0)
        unknowns = training.u.shape[1] + SPLINE_DOF
        most_ridges = min(most_ridges, int(training.weights.sum() / (ROWS_A_DOF * unknowns)))
        best, gain, last_ratio = None, 0.0, np.inf
        for count in sorted({min(count, max(most_ridges, 1)) for count in STAGES}):
            rows = training.at(slice(max(ROWS_A_RIDGE * count, FEWEST_STAGE_ROWS)))
            fit = self._extended(best, rows, count, random)
            if best and self.spent + STEPS_A_STAGE * fit.step_work > WORK_BUDGET:
                break
            fit = self._settled(fit)
            if self.is_robust:
                fit = self._refitted(fit, rows)
            ratio, blend = self._ratios(fit)
            if best and ratio > STALLED * last_ratio:
                break
            best, gain = fit, last_ratio / ratio - 1
            # The next stage is expected to gain as much again, but only if it gets more rows.
            is_hopeful = blend <= SOME_GAIN and ratio**2 / last_ratio <= NEAR_GAIN
            is_hopeful = blend <= CLEAR_GAIN or (is_hopeful and len(rows.y) < len(training.y))
            if count < CHEAP_RIDGES:
                is_hopeful = (
                    count <= STAGES[0] or blend <= SOME_GAIN or AS_GOOD < ratio < FAR_BEHIND
                )
            if must_win and not is_hopeful:
                break
            last_ratio = ratio
        assert best is not None
        return best, gain

    def _extended(
        self, fit: RidgeFit | None, rows: RidgeRows, count: int, random: np.random.Generator
    ) -> RidgeFit:
        """Return `count` ridges on these rows: those of `fit`, and new ones for its residuals."""
        inputs = rows.u.shape[1]
        directions = fit.directions if fit else np.empty((0, inputs))
        lams = fit.lams if fit else np.empty(0)
        u, y, weights = (self._capped(rows, fit) if fit else rows).at(slice(SCREENED_ROWS))
        residuals = y - fit(u) if fit else y
        candidates = [random.normal(size=(CANDIDATES, inputs))]
        candidates.append(random.permutation(self.gradients)[:CANDIDATES])
        # The linear trend and Li's principal Hessian directions, of the output that has most left.
        own = weights * residuals[:, np.argmax(weights @ residuals**2)]
        candidates += [own[None] @ u, np.linalg.eigh((u.T * own) @ u)[1].T]
        new = _best_directions(
            RidgeRows(u, residuals, weights), np.vstack(candidates), count - len(lams)
        )
        new += JITTER * random.normal(size=new.shape)
        lams = np.append(lams, np.full(len(new), FIRST_LAM))
        return RidgeFit.of(rows, np.vstack([directions, new]), lams, WIDTH)

    def _settled(self, fit: RidgeFit, most_steps: int = MOST_STEPS) -> RidgeFit:
        """Step until little changes. Past the budget, only a few steps are taken."""
        noises = [fit.noise]
        for step in range(1, most_steps + 1):
            fit = fit.stepped()
            noises.append(fit.noise)
            self.spent += fit.step_work
            self.report(fit.step_work)
            if step >= SETTLED_OVER and (
                fit.noise > SETTLED * noises[-1 - SETTLED_OVER] or self.spent > WORK_BUDGET
            ):
                break
        return fit

    def _refitted(self, fit: RidgeFit, rows: RidgeRows) -> RidgeFit:
        """Settle a fit's ridges on these rows, less their gross outliers under a robust loss."""
        capped = self._capped(rows, fit)
        return self._settled(RidgeFit.of(capped, fit.directions, fit.lams, fit.width))

    def _pruned(self, fit: RidgeFit) -> RidgeFit:
        """Drop the weakest ridge while it does not earn its dof, and let the others make up."""
        while len(fit.lams) > 1:
            dofs = fit.dofs * fit.rows.y.shape[1] + fit.direction_dofs
            weakest = int(np.argmin(earned := fit.gains / dofs))
            rest = fit.without(weakest)
            if len(dofs) <= CHEAP_RIDGES:  # two nearly parallel ridges may then become one
                rest = self._settled(rest)
                loss = (np.sum(rest.residuals**2) - np.sum(fit.residuals**2)) / fit.noise
                earned[weakest] = min(earned[weakest], loss / dofs[weakest])
            if earned[weakest] >= GAIN_A_DOF:
                break
            fit = rest
        return fit

    def _sparse(self, fit: RidgeFit) -> RidgeFit:
        """Set minor entries that could be chance to 0, so that each combination is easy to read."""
        sizes = np.abs(fit.directions)
        shares = sizes / sizes.max(axis=1, keepdims=True)
        is_chance = (shares < MINOR_ENTRY) & (sizes < SIGNIFICANT_ENTRY * fit.direction_errors)
        dropped = is_chance | (shares < IDLE_ENTRY)
        directions = np.where(dropped, 0.0, fit.directions)
        sparse = self._settled(RidgeFit.of(fit.rows, directions, fit.lams, fit.width))
        return sparse if sparse.noise * STALLED <= fit.noise else fit

    def _capped(self, rows: RidgeRows, fit: RidgeFit) -> RidgeRows:
        """Under a robust loss, return the rows with the fit's values in place of gross outliers."""
        if not self.is_robust:
            return rows
        values = fit(rows.u)
        is_gross = np.abs(rows.y - values) > _gross(rows.y - values)
        return rows._replace(y=np.where(is_gross, values, rows.y))

    def _squares(self, residuals: FloatArray) -> FloatArray:
        """Return the held-out rows' squared residuals, capped under a robust loss, (held, q)."""
        sizes = np.minimum(np.abs(residuals), _gross(residuals)) if self.is_robust else residuals
        return np.asarray(sizes**2 + self.negligible)

    def _held_out(self, fit: RidgeFit) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the held-out rows' residuals under the fit and the plain tables, and weights."""
        u, y, weights = self.rows.at(self.is_held)
        return y - fit(u), self.plain_residuals[self.is_held], weights

    def _ratios(self, fit: RidgeFit) -> tuple[float, float]:
        """Return the held-out squared error over the plain tables': of the fit, and of a blend.

        The best blend of the two models gains only if the ridges have found something that the
        tables lack. So it tells a start on a hard function from an easy one's noise.
        """
        own, plain, weights = self._held_out(fit)
        apart = plain - own
        share = (weights @ (plain * apart) / (weights @ apart**2 + TINY)).clip(0, 1)
        ratio, blend = (
            float(
                np.exp(
                    np.log(weights @ self._squares(each) / (weights @ self._squares(plain))).mean()
                )
            )
            for each in (own, plain - share * apart)
        )
        return ratio, min(ratio, blend)

    def _wins(self, fit: RidgeFit) -> bool:
        """Tell whether the gain is clear, and beyond chance by a paired test over the groups."""
        own, plain, weights = self._held_out(fit)
        gains = weights * (self._squares(plain) - self._squares(own)).sum(axis=1)
        gains = np.bincount(np.unique(self.groups[self.is_held], return_inverse=True)[1], gains)
        is_significant = gains.mean() * np.sqrt(len(gains) - 1) > SIGNIFICANT * gains.std()
        return bool(is_significant and self._ratios(fit)[0] <= CLEAR_GAIN)

    def _direction_dof(self, fit: RidgeFit) -> float:
        """Return the directions' free entries, or the dof that the held-out error shows, if more.

        By GCV, held-out error / training error = 1 / (1 - dof / rows)^2. A search over directions
        can fit more noise than as many linear unknowns would.
        """
        (own, _, weights), (u, y, fitted_weights) = self._held_out(fit), fit.rows
        held = np.average(self._squares(own) - self.negligible, axis=0, weights=weights)
        trained = np.average(self._squares(y - fit(u)) - self.negligible, 0, fitted_weights)
        spent = 1 - np.sqrt((trained + TINY) / (held + TINY)).mean()
        shown = spent * fitted_weights.sum() - fit.dofs.sum()
        entries = fit.direction_dofs.sum() / y.shape[1]
        return float(np.clip(shown, entries, MOST_DOF_AN_ENTRY * entries))


def _gross(residuals: FloatArray) -> FloatArray:
    """Return the size from which each output's residuals count as outliers."""
    return np.asarray(GROSS * PER_MEDIAN * np.median(np.abs(residuals), axis=0))


def _best_directions(rows: RidgeRows, candidates: FloatArray, count: int) -> FloatArray:
    """Pick the candidates along which a step function explains most of y, one after another."""
    positions = rows.u @ candidates.T
    spreads = np.maximum(positions.std(axis=0), TINY)
    bins = (positions / (spreads * BIN_WIDTH) + BINS / 2).clip(0, BINS - 1).astype(np.int64)
    bins += BINS * np.arange(len(candidates))

    def sums(values: FloatArray) -> FloatArray:
        spread = np.repeat(rows.weights * values, len(candidates))
        return np.asarray(np.bincount(bins.ravel(), spread, BINS * len(candidates)))

    residuals, totals = rows.y.T.copy(), sums(np.ones(len(bins))) + BIN_PRIOR
    picked: list[int] = []
    for _ in range(count):
        means = np.array([sums(own) for own in residuals]) / totals
        scores = (totals * means**2).sum(axis=0).reshape(-1, BINS).sum(axis=1)
        scores[picked] = -1
        picked.append(int(np.argmax(scores)))
        residuals -= means[:, bins[:, picked[-1]]]
    return np.asarray(candidates[picked] / spreads[picked, None])
