"""`mobydic.fit(X, y)` with all defaults, against a Gaussian process, CatBoost and EBM.

python benchmarks/gaussian_process.py [smooth [large] [development]] [public FOLDER]

`large` adds 1,000 rows. `development` takes the functions on which the settings were chosen.
FOLDER holds the files of `FILES`, with the target last. docs/performance.md credits them.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold
from smooth_functions import DEVELOPMENT, HELD_BACK, NOISE, Smooth, plain_process, rms
from timing import print_table

import mobydic

DRAWS = {50: 4, 200: 2, 1000: 1}  # by the number of rows
FILES = {  # the name, the separator and the header's row
    "Power plant": ("Folds5x2_pp.csv", ",", 0),
    "Airfoil": ("airfoil_self_noise.dat", "\t", 0),
    "Concrete": ("Concrete_Data.csv", ";", 0),
    "kin8nm": ("kin8nm.txt", r"\s+", None),
    "Energy": ("energy.txt", r"\s+", None),
    "Yacht": ("yacht.txt", r"\s+", None),
}


def smooth(functions: dict[str, Smooth], sizes: list[int]) -> Iterator[tuple[object, ...]]:
    """Our error against the truth over the process's, each pooled over the draws of a size."""
    for name, function in functions.items():
        ratios, covered, stated, weights = [], [], [], []
        for rows in sizes:
            ours, theirs = [], []
            for draw in range(DRAWS[rows]):
                X, y, fresh, truth = function.simulate(rows, seed=rows + draw)
                result = mobydic.fit(X, y)
                ours.append(errors := result.function(fresh) - truth)
                theirs.append(plain_process(X, y)(fresh) - truth)
                covered.append(np.abs(errors[:500]) < 1.96 * result.standard_errors(fresh[:500]))
                stated.append(result.cv_rmse / np.hypot(rms(errors), NOISE * truth.std()))
                weights.append(result.function.size)
            ratios.append(f"{rms(ours) / rms(theirs):.2f}")
        figures = f"{np.mean(covered):.0%}", f"{np.mean(stated):.2f}", f"{max(weights):,}"
        yield name, len(function.ranges), *ratios, *figures


def public(folder: Path) -> Iterator[tuple[object, ...]]:
    from catboost import CatBoostRegressor
    from interpret.glassbox import ExplainableBoostingRegressor

    methods = (
        lambda X, y: mobydic.fit(X, y).function,
        lambda X, y: CatBoostRegressor(verbose=0, allow_writing_files=False).fit(X, y).predict,
        lambda X, y: ExplainableBoostingRegressor().fit(X, y).predict,
    )
    for name, (file, separator, header) in FILES.items():
        table = pd.read_csv(folder / file, sep=separator, header=header).to_numpy(float)
        X, y = table[:, :-1], table[:, -1]
        errors = np.empty((len(methods), len(y)))
        for train, test in KFold(5, shuffle=True, random_state=0).split(X):
            errors[:, test] = [method(X[train], y[train])(X[test]) - y[test] for method in methods]
        yield name, *(f"{rms(own):.4g}" for own in errors)


if __name__ == "__main__":
    asked = sys.argv[1:] or ["smooth"]
    if "smooth" in asked:
        sizes = [50, 200, 1000] if "large" in asked else [50, 200]
        header = ["Function", "Inputs", *(f"{rows:,} rows" for rows in sizes)]
        header += ["In the 95% band", "cv_rmse over fresh", "Weights"]
        print_table(header, smooth(DEVELOPMENT if "development" in asked else HELD_BACK, sizes))
    if "public" in asked:
        folder = Path(asked[asked.index("public") + 1])
        print_table(["Data", "mobydic", "CatBoost", "EBM"], public(folder))
