"""Automatic fits with and without learned combinations of the inputs.

python benchmarks/combinations.py simulated | kin8nm FOLDER

FOLDER holds kin8nm.txt. docs/performance.md credits it.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from time import process_time
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from scipy.stats import ortho_group
from sklearn.model_selection import KFold
from timing import duration, print_table

import mobydic
from mobydic.regression import combining

NEW_ROWS, NOISE = 2000, 0.1
TURN = ortho_group.rvs(8, random_state=0)


class Race(NamedTuple):
    plain: mobydic.Fit
    default: mobydic.Fit
    plain_seconds: float
    added_seconds: float


def race(X: np.ndarray, y: np.ndarray) -> Race:
    """Fit once with the defaults, and keep the plain fit that it makes on the way."""
    learn, seen = combining._learned, []

    def watched(plain: mobydic.Fit, *rest: Any) -> Any:
        seen.append((plain, process_time()))
        return learn(plain, *rest)

    with patch.object(combining, "_learned", watched):
        start, default = process_time(), mobydic.fit(X, y)
    plain, middle = seen[0]
    return Race(plain, default, middle - start, process_time() - middle)


def arm(X: np.ndarray) -> np.ndarray:
    """The distance from a point to the hand of an arm whose joints turn about z and y in turn."""
    hand = np.zeros((len(X), 3))
    for k, angle in reversed(list(enumerate(np.pi / 2 * X.T))):
        x, other = hand[:, 0] + 1, hand[:, 1 + k % 2].copy()
        hand[:, 0] = np.cos(angle) * x - np.sin(angle) * other
        hand[:, 1 + k % 2] = np.sin(angle) * x + np.cos(angle) * other
    return np.linalg.norm(hand - 2, axis=1)


def ridges(X: np.ndarray) -> np.ndarray:
    z = X @ TURN
    return np.sin(3 * z[:, 0]) + 2 * np.abs(z[:, 1]) + np.tanh(5 * z[:, 2])


def rings(X: np.ndarray) -> np.ndarray:
    return np.cos(3 * np.linalg.norm(X @ TURN[:, :2], axis=1))


def friedman(X: np.ndarray) -> np.ndarray:
    a, b, c, d, e = (X.T[:5] + 1) / 2
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def kinked_pairs(X: np.ndarray) -> np.ndarray:
    a, b, c, d, e, f = X.T[:6]
    return np.sin(4 * a) * b + np.abs(c - d**2) + (e > 0) * f


CASES: dict[str, tuple[Callable[[np.ndarray], np.ndarray], int, int]] = {
    "Arm of 7 joints": (arm, 7, 5000),
    "Three ridges": (ridges, 8, 1000),
    "Rings in an oblique plane": (rings, 8, 3000),
    "Friedman's": (friedman, 7, 1500),
    "Kinked pairs": (kinked_pairs, 7, 1500),
}


def rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def combinations_in(result: mobydic.Fit) -> int:
    return len(result.terms) if result.structure.combinations else 0


def simulated() -> Iterator[tuple[object, ...]]:
    mobydic.fit(*np.split(np.random.default_rng(0).random((200, 6)), [5], axis=1))  # loads kernels
    for name, (function, inputs, rows) in CASES.items():
        rng = np.random.default_rng(1)
        X = rng.uniform(-1, 1, (rows + NEW_ROWS, inputs))
        truth = function(X) / function(X).std()
        y = truth + NOISE * rng.normal(size=len(X))
        found, new = race(X[:rows], y[:rows]), X[rows:]
        errors = [rms(each.function(new) - y[rows:]) for each in found[:2]]
        result = found.default
        covered = np.abs(result.function(new) - truth[rows:]) < 1.96 * result.standard_errors(new)
        yield (
            name,
            f"{rows:,} x {inputs}",
            combinations_in(result),
            *(f"{error:.3f}" for error in (*errors, result.cv_rmse)),
            f"{covered.mean():.0%}",
            f"{found.added_seconds / found.plain_seconds:.0%}",
        )


def kin8nm(folder: Path) -> Iterator[tuple[object, ...]]:
    X, y = np.hsplit(np.loadtxt(folder / "kin8nm.txt"), [8])
    folds = list(KFold(5, shuffle=True, random_state=0).split(X))
    races = [race(X[fitted], y[fitted, 0]) for fitted, _ in folds]
    for k, name in enumerate(("Plain tables", "The default")):
        fits = [each[k] for each in races]
        errors = [fit.function(X[at]) - y[at, 0] for fit, (_, at) in zip(fits, folds, strict=True)]
        yield (
            name,
            f"{rms(np.concatenate(errors)):.4f}",
            f"{rms([fit.cv_rmse for fit in fits]):.4f}",
            max(map(combinations_in, fits)),
            f"{max(fit.function.size for fit in fits):,}",
            duration(max(each.plain_seconds + k * each.added_seconds for each in races)),
        )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["simulated"]:
            errors = ["RMSE, plain", "RMSE, default", "cv_rmse", "In the 95% band"]
            print_table(["Truth", "Rows", "Combinations", *errors, "Added time"], simulated())
        case ["kin8nm", folder]:
            header = ["kin8nm", "RMSE", "cv_rmse", "Combinations", "Weights", "Slowest fit"]
            print_table(header, kin8nm(Path(folder)))
        case _:
            sys.exit(__doc__)
