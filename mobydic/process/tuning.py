"""Tune a kernel and its noise ratio by the restricted likelihood (REML), under a weak prior.

The method is Newton's, damped as Levenberg's, with the average information in place of the Hessian
(AI-REML). It needs a third of the evaluations of L-BFGS. In the notation of `Posterior`, with
a = Py, s^2 the variance of f, and the columns U_j = (dC / dp_j) a, the deviance has

    gradient_j = trace(P dC / dp_j) - a'U_j / s^2
    information = (U'PU - U'a a'U / y'Py) / s^2

The 3 d + 1 parameters p are the inputs' log lengths, the logits of their shares, their warps, and
the log of the noise ratio.
"""

from collections.abc import Sequence
from functools import reduce
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from mobydic.arguments import FloatArray
from mobydic.data.rows import Block
from mobydic.process.kernel import (
    LEAST_NOISE_RATIO,
    SMOOTHNESSES,
    InputKernel,
    Kernel,
    Posterior,
    correlation_decay,
)

BOUNDS = np.array([[-3.5, 7.0], [-8.0, 8.0], [-10.0, 10.0], [np.log(LEAST_NOISE_RATIO), 3.0]])
"""Of each kind of parameter. A length goes from a thirtieth of the range to an idle input's."""
STARTS = ((0.7, 1e-3), (0.35, 1e-3), (0.17, 1e-2))
"""The likeliest of these is the start: a length over the root of d, and a noise ratio."""
LENGTH_PULL, SHARE_PULL = 0.12, 0.2
"""The prior's weights on the squared distances of the log lengths, and the logits, from their
means. They keep few rows from driving a parameter to its bound."""
USUAL_LOGIT, USUAL_LOGIT_PULL = 1.0, 0.03
"""And a weaker one on the mean logit, which the rows can hardly tell from the lengths."""
WARP_PRICE, SLIGHT_WARP, WARP_PULL = 1.5, 0.25, 0.1
"""A warp w costs price * log(1 + (w / slight)^2) + pull * w^2. So it stays near 0 unless the rows
ask for it clearly, and is then nearly free."""
LEAST_DAMPING, LONGEST_STEP, LEAST_FALL = 0.1, 2.0, 0.1
"""The damping is added to the information. A smaller fall in the deviance ends the descent."""
DAMPING_AFTER_FAILURE = 2.0
"""At least. A step that raised the cost mostly went far along a direction with no information."""
CLEAR_SKEW = 2.0
"""A smaller warp than this to centre an input's median could be chance."""
MOST_TRIALS, LATER_TRIALS = 25, 4
"""Of the likelihood: from a cold start, and from parameters that were tuned on fewer rows."""
ROUGHER_GAIN = 3.0
"""The fall in the deviance for which a rougher kernel is taken. Chance seldom gives so much."""
FIRST_ROWS, FIRST_ROWS_PER_INPUT, REFINING_FACTOR = 120, 12, 2.5
"""The first stage takes so many rows, and the second this many times as many."""
ROUGHER_STRETCH = 0.5
"""A rougher kernel starts from log lengths that are so much longer, as it usually ends with."""
DETAIL_FINENESS, DETAIL_SHARE, DETAIL_DRAWS = 3.0, 0.5, 64
"""The test for missed detail looks at lengths so many times shorter, in effects of few inputs."""
CHANCE_DETAIL = 1.5
"""A smooth truth passes about nine times in ten. To fail only costs the search's time."""
DECIMALS = 3
"""The parameters are rounded, so that a change of units, which moves their last digits, is lost."""


class TunedProcess(NamedTuple):
    """A posterior on all the rows, and what its tuning found."""

    posterior: Posterior
    noise_ratio: float
    dof: float
    """How many of the parameters the rows decided, and not the prior."""
    is_smooth: bool = False
    """Whether the kernel has all derivatives, and the rows show no detail that it misses."""

    @property
    def uncertainty(self) -> float:
        """The mean squared error against the truth that the process expects of itself."""
        return self.posterior.mean(self.posterior.left_out_variances)

    @property
    def left_out_residuals(self) -> FloatArray:
        """The posterior's, raised for the tuning, which saw every row: as in Akaike's criterion."""
        residuals = self.posterior.left_out_residuals
        return np.asarray(residuals * np.exp(self.dof / len(residuals)))


def tuned_process(rows: Block, columns: Sequence[int]) -> TunedProcess:
    """Return the process with the smoothest kernel that no rougher one is clearly likelier than.

    Each is tuned on the first rows. If there are more, the best is refined on more of them. If
    it then misses detail in all the rows, the next rougher one gets a second chance.

    Args:
        rows: In random order, with one output that varies, and weights of mean 1.
        columns: Those that the kernel is to read. Each must vary.
    """
    count = FIRST_ROWS + FIRST_ROWS_PER_INPUT * len(columns)
    tuner = _Tuner(rows, columns, count, SMOOTHNESSES[0])
    best = tuner.descended(
        min(map(tuner.trial, tuner.starts()), key=attrgetter("cost")), MOST_TRIALS
    )
    rougher = None
    for smoothness in SMOOTHNESSES[1:]:
        tuner, start = _Tuner(rows, columns, count, smoothness), best.parameters.copy()
        start[: len(columns)] += ROUGHER_STRETCH
        rougher = tuner.descended(tuner.trial(start), 2 * LATER_TRIALS)
        if rougher.cost > best.cost - ROUGHER_GAIN:
            break
        best, rougher = rougher, None
    has_more_rows, smoothness = len(best.posterior.rows.y) < len(rows.y), best.smoothness
    if has_more_rows:
        tuner = _Tuner(rows, columns, int(REFINING_FACTOR * count), smoothness)
        best = tuner.descended(tuner.trial(best.parameters), LATER_TRIALS)
    process = best.on(rows)
    if smoothness == np.inf and _missed_detail(process.posterior) < CHANCE_DETAIL:
        return process._replace(is_smooth=True)
    if has_more_rows and rougher is not None:
        tuner = _Tuner(rows, columns, int(REFINING_FACTOR * count), rougher.smoothness)
        rival = tuner.descended(tuner.trial(rougher.parameters), LATER_TRIALS).on(rows)
        if rival.posterior.deviance < process.posterior.deviance - ROUGHER_GAIN:
            return rival
    return process


def _missed_detail(posterior: Posterior) -> float:
    """Return a score test for a second, finer process, in standard deviations.

    The statistic is a'Sa, with S that process's covariance. Its law comes from draws of a. This
    also finds oblique kinks, which a product of rough kernels suits no better than a smooth one.
    """
    finer = {
        column: own._replace(length=own.length / DETAIL_FINENESS, share=DETAIL_SHARE)
        for column, own in posterior.kernel.inputs.items()
    }
    upper = Kernel(finer, np.inf).between(posterior.rows.X)
    normal = np.random.default_rng(0).normal(size=(len(upper), DETAIL_DRAWS))
    normal /= np.sqrt(np.mean(normal**2, axis=0))
    draws = linalg.solve_triangular(
        posterior.factor, normal, lower=True, trans=1, check_finite=False
    )
    draws -= np.outer(posterior.of_ones, draws.sum(axis=0) / posterior.of_ones.sum())
    a = np.column_stack([posterior.coefficients / np.sqrt(posterior.variance), draws])
    observed, *chance = np.sum(a * blas.dsymm(1.0, upper.T, a, lower=True), axis=0)
    return float((observed - np.mean(chance)) / np.std(chance))


class _Optimum(NamedTuple):
    """Where a descent ended."""

    parameters: FloatArray
    cost: float
    posterior: Posterior
    dof: float

    @property
    def smoothness(self) -> float:
        return self.posterior.kernel.smoothness

    def on(self, rows: Block) -> TunedProcess:
        """Condition on all the rows, of which the descent saw the first."""
        posterior, noise_ratio = self.posterior, float(np.exp(self.parameters[-1]))
        if len(posterior.rows.y) < len(rows.y):
            posterior = Posterior.of(posterior.kernel, noise_ratio, rows)
        return TunedProcess(posterior, noise_ratio, self.dof)


class _KernelTrial(NamedTuple):
    """The process on the tuner's rows at some parameters, with the parts of its covariance."""

    parameters: FloatArray
    cost: float
    """The deviance plus the prior's."""
    posterior: Posterior
    covariance: FloatArray
    by_input: list[tuple[FloatArray, FloatArray, FloatArray, FloatArray]]
    """Its two `coordinates` (m,), their differences (m, m), and its factor (m, m)."""


class _Tuner:
    """The cost of parameters on the first `count` rows, and its minimisation."""

    def __init__(self, rows: Block, columns: Sequence[int], count: int, smoothness: float) -> None:
        X, y, weights = self._all_rows = rows
        first = slice(count if np.ptp(y[:count]) else None)
        self._rows = Block(X[first], y[first], None if weights is None else weights[first])
        self._ranges = {k: (float(X[:, k].min()), float(np.ptp(X[:, k]))) for k in columns}
        self._smoothness, inputs = smoothness, len(columns)
        self._bounds = BOUNDS.repeat([inputs, inputs, inputs, 1], axis=0).T
        self._usual = np.repeat([0.0, USUAL_LOGIT, 0.0, 0.0], [inputs, inputs, inputs, 1])
        self._warps, centring = slice(2 * inputs, -1), np.eye(inputs) - 1 / inputs
        self._pulls = linalg.block_diag(
            LENGTH_PULL * centring,
            SHARE_PULL * centring + USUAL_LOGIT_PULL / inputs**2,
            WARP_PULL * np.eye(inputs),
            0.0,
        )

    def starts(self) -> list[FloatArray]:
        """Return the `STARTS`, and again with warps that centre skewed inputs, if there are any."""
        inputs, X = len(self._ranges), self._all_rows.X
        medians = [(np.median(X[:, k]) - low) / width for k, (low, width) in self._ranges.items()]
        skews = 2 * np.log(1 / np.clip(medians, 0.01, 0.99) - 1)
        skews[np.abs(skews) < CLEAR_SKEW] = 0
        starts = []
        for warps in [np.zeros(inputs), skews][: 1 + skews.any()]:
            for length, noise_ratio in STARTS:
                start = self._usual.copy()
                start[:inputs], start[-1] = np.log(length * np.sqrt(inputs)), np.log(noise_ratio)
                start[self._warps] = warps.round(1)
                starts.append(start)
        return starts

    def descended(self, start: _KernelTrial, most_trials: int) -> _Optimum:
        """Take Newton's steps. The damping rises where a step gains much less than it promised."""
        best, damping, (low, high) = start, LEAST_DAMPING, self._bounds
        gradient, information, prior = self.derivatives(best)
        for _ in range(most_trials):
            at = best.parameters
            free = np.flatnonzero(np.where(gradient > 0, at > low, at < high))
            matrix = (information + prior + damping * np.eye(len(at)))[np.ix_(free, free)]
            step = np.zeros(len(at))
            step[free] = -np.linalg.solve(matrix, gradient[free])
            if -gradient @ step / 2 < LEAST_FALL:
                break
            step *= min(1, LONGEST_STEP / np.abs(step).max())
            trial = self.trial(np.clip((at + step).round(DECIMALS), low, high))
            if trial.cost < best.cost:
                is_as_promised = best.cost - trial.cost > -gradient @ step / 4
                damping = max(damping / 3, LEAST_DAMPING) if is_as_promised else 3 * damping
                best = trial
                gradient, information, prior = self.derivatives(best)
            else:
                damping = max(5 * damping, DAMPING_AFTER_FAILURE)
        total = information + prior + LEAST_DAMPING * np.eye(len(prior))
        dof = float(np.linalg.solve(total, information).trace())
        return _Optimum(best.parameters, best.cost, best.posterior, dof)

    def trial(self, parameters: FloatArray) -> _KernelTrial:
        """Condition on the tuner's rows."""
        logs, logits, warps = parameters[:-1].reshape(3, -1)
        tuned = np.column_stack([warps, np.exp(logs), 1 / (1 + np.exp(-logits))]).tolist()
        inputs, by_input = {}, []
        for (column, span), own in zip(self._ranges.items(), tuned, strict=True):
            inputs[column] = kernel = InputKernel(*span, *own)
            u, by_warp = kernel.coordinates(self._rows.X[:, column])
            offsets = np.subtract.outer(u, u)
            by_input.append((u, by_warp, offsets, kernel.factor(offsets, self._smoothness)))
        covariance = reduce(np.multiply, (parts[-1] for parts in by_input))
        posterior = Posterior.of(
            Kernel(inputs, self._smoothness), np.exp(parameters[-1]), self._rows, covariance.copy()
        )
        prior = (parameters - self._usual) @ self._pulls @ (parameters - self._usual)
        prior += WARP_PRICE * np.log1p((warps / SLIGHT_WARP) ** 2).sum()
        return _KernelTrial(parameters, posterior.deviance + prior, posterior, covariance, by_input)

    def derivatives(self, trial: _KernelTrial) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the cost's gradient, the information, and a bound on the prior's Hessian."""
        posterior, K = trial.posterior, trial.covariance
        a, of_ones, variance = posterior.coefficients, posterior.of_ones, posterior.variance
        lower = lapack.dpotri(posterior.factor, lower=True)[0]
        P = lower + lower.T
        P.flat[:: len(a) + 1] /= 2
        P -= np.outer(of_ones, of_ones / of_ones.sum())

        inputs, Ka, PK = len(trial.by_input), K @ a, np.vdot(P, K)
        traces, U = np.empty(3 * inputs + 1), np.empty((3 * inputs + 1, len(a)))
        for i, own in enumerate(posterior.kernel.inputs.values()):
            u, by_warp, offsets, factor = trial.by_input[i]
            # dK / d log E is K share E / factor, which is K (1 - (1 - share) / factor).
            slopes = np.divide(own.share - 1, factor)
            slopes += 1
            slopes *= K
            traces[inputs + i] = np.vdot(P, slopes) - own.share * PK
            U[inputs + i] = slopes @ a - own.share * Ka
            # A move v of the coordinates then changes K_jk by -slopes_jk (v_j - v_k).
            slopes *= correlation_decay(offsets, self._smoothness)
            moves = np.array([-u, by_warp])
            products = np.array([a, *(moves * a)]) @ slopes.T
            traces[[i, 2 * inputs + i]] = -2 * moves @ np.einsum("jk,jk->j", P, slopes)
            U[[i, 2 * inputs + i]] = products[1:] - moves * products[0]
        traces[-1], U[-1] = P.diagonal() @ posterior.row_noise, posterior.residuals
        Ua = U @ a / variance
        information = U @ P @ U.T / variance - np.outer(Ua, Ua) / (len(a) - 1)

        stiffness = np.zeros(len(U))
        stiffness[self._warps] = WARP_PRICE / (SLIGHT_WARP**2 + trial.parameters[self._warps] ** 2)
        prior = 2 * (self._pulls + np.diag(stiffness))
        return traces - Ua + prior @ (trial.parameters - self._usual), information, prior
