"""`mobydic.fit(X, y)` with all defaults, against a Gaussian process, CatBoost and EBM.

python benchmarks/gaussian_process.py [smooth] [public FOLDER]

FOLDER holds the files of `FILES`, with the target last. docs/performance.md credits them.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold
from smooth_functions import DEVELOPMENT, HELD_BACK, plain_process, rms
from timing import print_table

import mobydic

FILES = {  # the name, the separator and the header's row
    "Power plant": ("Folds5x2_pp.csv", ",", 0),
    "Airfoil": ("airfoil_self_noise.dat", "\t", 0),
    "Concrete": ("Concrete_Data.csv", ";", 0),
    "kin8nm": ("kin8nm.txt", r"\s+", None),
    "Energy": ("energy.txt", r"\s+", None),
    "Yacht": ("yacht.txt", r"\s+", None),
}


def smooth() -> Iterator[tuple[object, ...]]:
    """Our error against the truth over the process's, on one draw of each size."""
    for name, function in (DEVELOPMENT | HELD_BACK).items():
        ratios, covered, sizes = [], [], []
        for rows in (60, 300):
            X, y, fresh, truth = function.simulate(rows, seed=rows + len(name))
            result = mobydic.fit(X, y)
            errors = result.function(fresh) - truth
            ratios.append(f"{rms(errors) / rms(plain_process(X, y)(fresh) - truth):.2f}")
            covered.append(np.abs(errors) < 1.96 * result.standard_errors(fresh))
            sizes.append(result.function.size)
        label = f"{name} (held back)" if name in HELD_BACK else name
        yield label, len(function.ranges), *ratios, f"{np.mean(covered):.0%}", f"{max(sizes):,}"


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
        header = ["Function", "Inputs", "60 rows", "300 rows", "In the 95% band", "Weights"]
        print_table(header, smooth())
    if "public" in asked:
        folder = Path(asked[asked.index("public") + 1])
        print_table(["Data", "mobydic", "CatBoost", "EBM"], public(folder))
