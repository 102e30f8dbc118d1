"""`mobydic.fit(X, y)` with all defaults, against boosted trees and other sums of tables.

python benchmarks/automatic.py [public FOLDER] [ebm FOLDER] [speed] [simulated] [million]

FOLDER holds any of the `FILES`, each with the target last. docs/performance.md credits them.
InterpretML's EBM has a block of its own, since it takes far longer than all the others.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from interpret.glassbox import ExplainableBoostingRegressor
from matplotlib.cbook import get_sample_data
from pygam import LinearGAM
from scipy.interpolate import RegularGridInterpolator
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold
from timing import duration, print_table, race

import mobydic

Row = tuple[object, ...]
Predictor = Callable[[np.ndarray], np.ndarray]
Method = Callable[[np.ndarray, np.ndarray], tuple[Predictor, int]]
# The file, its separator, and the line of its header.
FILES = {
    "Power plant": ("Folds5x2_pp.csv", ",", 0),
    "Airfoil": ("airfoil_self_noise.dat", "\t", 0),
    "Concrete": ("Concrete_Data.csv", ";", 0),
    "kin8nm": ("kin8nm.txt", r"\s+", None),
    "Energy": ("energy.txt", r"\s+", None),
    "Yacht": ("yacht.txt", r"\s+", None),
}


def pwas(X: np.ndarray, y: np.ndarray) -> tuple[Predictor, int]:
    function = mobydic.fit(X, y).function
    return function, function.size


def trees(X: np.ndarray, y: np.ndarray) -> tuple[Predictor, int]:
    model = HistGradientBoostingRegressor(random_state=0).fit(X, y)
    return model.predict, sum(len(tree.nodes) for (tree,) in model._predictors)


def catboost(X: np.ndarray, y: np.ndarray) -> tuple[Predictor, int]:
    model = CatBoostRegressor(verbose=0, allow_writing_files=False).fit(X, y)
    return model.predict, len(model.get_leaf_values())


def ebm(X: np.ndarray, y: np.ndarray) -> tuple[Predictor, int]:
    model = ExplainableBoostingRegressor().fit(X, y)
    return model.predict, sum(table.size for table in model.term_scores_)


def gam(X: np.ndarray, y: np.ndarray) -> tuple[Predictor, int]:
    """A spline for each input, with lambda from pyGAM's own grid search."""
    model = LinearGAM().gridsearch(X, y, progress=False)
    return model.predict, len(model.coef_)


def rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


class Score(NamedTuple):
    rmse: float
    size: int
    fitting: float
    predicting: float


def cross_validated(method: Method, X: np.ndarray, y: np.ndarray, folds: int = 5) -> Score:
    """Score a method on the first `folds` of five, with its median seconds for a fit and a row."""
    errors, sizes, fitting, predicting = [], [], [], []
    for train, test in islice(KFold(5, shuffle=True, random_state=0).split(X), folds):
        start = perf_counter()
        predict, size = method(X[train], y[train])
        fitting.append(perf_counter() - start)
        errors.append(predict(X[test]) - y[test])
        predicting += race(partial(predict, X), rounds=1, least=0.02)
        sizes.append(size)
    times = np.median(fitting), np.median(predicting) / len(X)
    return Score(rms(np.concatenate(errors)), max(sizes), *times)


def data_sets(folder: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for name, (file, separator, header) in FILES.items():
        if (folder / file).exists():
            table = pd.read_csv(folder / file, sep=separator, header=header).to_numpy(float)
            pwas(table[:200, :-1], table[:200, -1])  # warm
            yield name, table[:, :-1], table[:, -1]
        else:
            print(f"{name} is left out, since {folder / file} is missing", file=sys.stderr)


def public(folder: Path) -> None:
    scores = {
        name: [cross_validated(method, X, y) for method in (pwas, catboost, trees, gam)]
        for name, X, y in data_sets(folder)
    }
    print_table(
        ["RMSE", "mobydic", "CatBoost", "Boosted trees", "pyGAM", "Over CatBoost's", "Weights"],
        (
            (
                name,
                *(f"{own.rmse:.4g}" for own in each),
                f"{each[0].rmse / each[1].rmse:.2f}",
                f"{each[0].size:,}",
            )
            for name, each in scores.items()
        ),
    )
    print_table(
        ["Time", "A fit", "CatBoost's", "Predicting a row", "CatBoost's"],
        (
            (name, *map(duration, (ours.fitting, peer.fitting, ours.predicting, peer.predicting)))
            for name, (ours, peer, *_) in scores.items()
        ),
    )


def against_ebm(folder: Path) -> Iterator[Row]:
    for name, X, y in data_sets(folder):
        ours, peer = (cross_validated(method, X, y, folds=1) for method in (pwas, ebm))
        yield name, f"{ours.rmse:.4g}", f"{peer.rmse:.4g}", f"{ours.size:,}", f"{peer.size:,}"


def terrain(X: np.ndarray) -> np.ndarray:
    with get_sample_data("jacksboro_fault_dem.npz") as model:
        heights = model["elevation"].astype(float)
    return RegularGridInterpolator([np.linspace(0, 1, n) for n in heights.shape], heights)(X)


def friedman(X: np.ndarray) -> np.ndarray:
    a, b, c, d, e = X.T[:5]
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def waves(X: np.ndarray) -> np.ndarray:
    return np.sin(5 * X[:, 0]) * np.cos(4 * X[:, 1])


def coupled(X: np.ndarray) -> np.ndarray:
    a, b, c, d, e, f, g = X.T
    return np.sin(3 * a * b) + c * np.exp(d) + abs(e - 0.4) * f + a * c * g


def speed() -> Iterator[Row]:
    """Both may use every core. The errors are against the truth."""
    for name, truth in (("Friedman's", friedman), ("Coupled, with a kink", coupled)):
        random = np.random.default_rng(0)
        X, fresh = random.random((1500, 7)), random.random((2000, 7))
        y = truth(X) + 0.1 * truth(fresh).std() * random.normal(size=len(X))
        calls = [partial(method, X, y) for method in (pwas, catboost)]
        errors = [f"{rms(call()[0](fresh) - truth(fresh)):.3g}" for call in calls]
        ours, theirs = race(*calls, rounds=3)
        yield name, *errors, duration(ours), duration(theirs), f"{theirs / ours:.2f}"


# The truth, inputs, rows, and the noise as a share of the truth's spread.
PROBLEMS: dict[str, tuple[Predictor, int, int, float]] = {
    "Smooth, 1 input": (lambda X: np.sin(8 * X[:, 0]), 1, 300, 0.2),
    "Smooth, 2 inputs": (waves, 2, 2000, 0.1),
    "Smooth, 3 inputs": (
        lambda X: np.sin(4 * X[:, 0] * X[:, 1]) * np.cos(3 * X[:, 2]),
        3,
        2000,
        0.1,
    ),
    "Friedman's, 5 of 10 inputs idle": (friedman, 10, 2000, 0.2),
    "Kinked, 3 inputs": (lambda X: abs(X[:, 0] - 0.3) + X[:, 1:].max(axis=1), 3, 2000, 0.1),
    "Terrain": (terrain, 2, 20_000, 0.0),
    "Linear, 3 inputs": (lambda X: X @ [1, 0.5, 0.2], 3, 20, 0.3),
    "Pure noise, 6 inputs": (lambda X: 0 * X[:, 0], 6, 500, 1.0),
}


def simulated() -> Iterator[Row]:
    """Errors against the truth, inside the data's box, pooled over several draws."""
    for name, (truth, inputs, rows, noise) in PROBLEMS.items():
        ours, boosted, linear, covered, sizes = [], [], [], [], []
        for seed in range(100, 103 if rows > 500 else 110):
            random = np.random.default_rng(seed)
            X = random.random((rows, inputs))
            fresh = random.uniform(X.min(axis=0), X.max(axis=0), (2000, inputs))
            target = truth(fresh)
            y = truth(X) + noise * (target.std() or 1) * random.normal(size=rows)
            result = mobydic.fit(X, y)
            ours.append(result.function(fresh) - target)
            boosted.append(trees(X, y)[0](fresh) - target)
            linear.append(LinearRegression().fit(X, y).predict(fresh) - target)
            covered.append(np.abs(ours[-1]) < 1.96 * result.standard_errors(fresh))
            sizes.append(result.function.size)
        ratios = (f"{rms(ours) / rms(other):.2f}" for other in (boosted, linear))
        yield name, f"{rows:,}", *ratios, f"{np.mean(covered):.1%}", f"{max(sizes):,}"


def million() -> Iterator[Row]:
    random = np.random.default_rng(0)
    for name, truth, inputs in (
        ("Smooth, 2 inputs", waves, 2),
        ("Friedman's, 10 inputs", friedman, 10),
    ):
        X = random.random((10**6, inputs))
        y, weights = truth(X) + 0.1 * random.normal(size=len(X)), random.uniform(0.5, 2, len(X))
        start = perf_counter()
        result = mobydic.fit(
            X, y, weights=weights, constraints=mobydic.Bounds(*np.quantile(y, [0.01, 0.99]))
        )
        yield name, duration(perf_counter() - start), f"{result.function.size:,}"


if __name__ == "__main__":
    asked = sys.argv[1:] or ["speed", "simulated", "million"]
    if "public" in asked:
        public(Path(asked[asked.index("public") + 1]))
    if "ebm" in asked:
        header = ["First fold", "RMSE", "EBM's", "Weights", "EBM's"]
        print_table(header, against_ebm(Path(asked[asked.index("ebm") + 1])))
    if "speed" in asked:
        header = ["1,500 rows, 7 inputs", "Error", "CatBoost's", "Time", "CatBoost's", "Ratio"]
        print_table(header, speed())
    if "simulated" in asked:
        header = [
            "Truth",
            "Rows",
            "Error / trees'",
            "Error / linear fit's",
            "In the 95% band",
            "Weights",
        ]
        print_table(header, simulated())
    if "million" in asked:
        print_table(["1,000,000 weighted rows, with bounds", "Time", "Weights"], million())
