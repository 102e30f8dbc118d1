"""Simulated rows as engineers record them, each with its known truth."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

import mobydic

NOISE = 0.1
Random = np.random.Generator


def truth(X: np.ndarray) -> np.ndarray:
    """Return sin(3 x0) (1 + x1), or sin(3 x0) for one input."""
    return np.sin(3 * X[:, 0]) * (1 + X[:, 1] if X.shape[1] > 1 else 1)


def scattered(rng: Random, rows: int = 200, inputs: int = 2) -> tuple[np.ndarray, np.ndarray]:
    X = rng.random((rows, inputs))
    return X, truth(X) + NOISE * rng.normal(size=rows)


def copied(rng: Random, rows: int, pick: Callable[[np.ndarray], np.ndarray]) -> tuple:
    X, y = scattered(rng, rows)
    picked = pick(np.arange(rows))
    return X[picked], y[picked]


def bench(rng: Random, points: int = 60, samples: int = 30, jitter: float = 0.0) -> tuple:
    """Each operating point has one error of its own, and each sample a tenth of that."""
    X, y = (np.repeat(values, samples, axis=0) for values in scattered(rng, points))
    return X + jitter * rng.normal(size=X.shape), y + NOISE / 10 * rng.normal(size=len(y))


def autoregressive(rng: Random, rows: int, rho: float = 0.9) -> np.ndarray:
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=rows + 500))[500:]


def moving_average(rng: Random, rows: int, length: int = 10) -> np.ndarray:
    return np.convolve(rng.normal(size=rows + length - 1), np.ones(length), "valid") / length**0.5


def sweep(rng: Random, errors: Callable = autoregressive, rows: int = 2000) -> tuple:
    X = np.linspace(0, 1, rows)[:, None]
    return X, truth(X) + NOISE * errors(rng, rows)


# The rows, and a fine grid to give.
CASES = {
    "200 independent rows": (scattered, 20),
    "The same and one copy": (partial(copied, rows=200, pick=lambda k: np.append(k, 7)), 20),
    "The same, 100 times each": (partial(copied, rows=200, pick=lambda k: k.repeat(100)), 20),
    "100 rows, appended twice": (partial(copied, rows=100, pick=lambda k: np.tile(k, 2)), 10),
    "1,000 rows, each held 10 times": (partial(copied, rows=1000, pick=lambda k: k.repeat(10)), 32),
    "50 rows of one input": (partial(scattered, rows=50, inputs=1), 200),
    "60 points of 30 samples": (bench, 10),
    "The same with jitter": (partial(bench, jitter=1e-3), 10),
    "A sweep with AR(1) noise": (sweep, 500),
    "A sweep with averaged noise": (partial(sweep, errors=moving_average), 500),
}


class Score(NamedTuple):
    """How a fit does at fresh points in the box of its rows."""

    error: float
    """The RMS distance from the truth."""
    honesty: float
    """`cv_rmse` over the RMSE on new noisy rows."""
    covered: float
    """The share of the truth that lies in the 95% bands."""


def score(result: mobydic.Fit, X: np.ndarray, noise: float = NOISE) -> Score:
    fresh = np.random.default_rng(99).uniform(X.min(axis=0), X.max(axis=0), (1000, X.shape[1]))
    errors = np.abs(result.function(fresh) - truth(fresh))
    error = float(np.sqrt(np.mean(errors**2)))
    covered = np.mean(errors < 1.96 * result.standard_errors(fresh))
    return Score(error, result.cv_rmse / np.hypot(error, noise), float(covered))


def scores(rows: Callable[[Random], tuple], seeds: int, **options: object) -> Score:
    """Return each figure as an array over the seeds."""
    draws = (rows(np.random.default_rng(seed)) for seed in range(seeds))
    return Score(*np.transpose([score(mobydic.fit(X, y, **options), X) for X, y in draws]))
