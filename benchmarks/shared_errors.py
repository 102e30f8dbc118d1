"""Default fits of rows that share their errors, against plain GCV.

python benchmarks/shared_errors.py [FOLDER]

FOLDER holds battery/Cycle1_25degC.mat and US06_25degC.mat. docs/performance.md credits them.
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from recordings import CASES, scores
from scipy.io import loadmat
from timing import duration, print_table, race

import mobydic

SEEDS = 25


def simulated() -> Iterator[tuple[object, ...]]:
    for name, (rows, grid) in CASES.items():
        gcv = scores(rows, SEEDS, grid=grid, lam="gcv")
        fits = [scores(rows, SEEDS, grid=given) for given in (grid, None)]
        fit = partial(mobydic.fit, *rows(np.random.default_rng(0)), grid=grid)
        default, plain = race(fit, partial(fit, lam="gcv"), rounds=3)
        yield (
            name,
            grid,
            f"{np.median(gcv.error):.3g}",
            " / ".join(f"{np.median(each.error):.3f}" for each in fits),
            " / ".join(f"{np.median(each.honesty):.2f}" for each in fits),
            " / ".join(f"{np.mean(each.covered):.0%}" for each in fits),
            f"{duration(default)}, {default / plain:.1f}x",
        )


def battery(folder: Path) -> Iterator[tuple[object, ...]]:
    def read(name: str) -> tuple[np.ndarray, np.ndarray]:
        log = loadmat(folder / "battery" / f"{name}_25degC.mat", simplify_cells=True)["meas"]
        inputs = [1 + log["Ah"] / 2.9, log["Battery_Temp_degC"], log["Current"]]
        return np.column_stack(inputs), 1000 * log["Voltage"]

    training, (X, y) = read("Cycle1"), read("US06")
    for options in ({}, {"grid": 10}, {"grid": 10, "lam": "gcv"}):
        result = mobydic.fit(*training, **options)
        error = np.sqrt(np.mean((result.function(X) - y) ** 2))
        yield options or "All defaults", f"{result.cv_rmse:.0f}", f"{error:.0f}"


if __name__ == "__main__":
    figures = ["Error", "cv_rmse over fresh", "Bands cover", "Time, against GCV"]
    print_table(["Rows", "Grid", "GCV's error", *figures], simulated())
    if sys.argv[1:]:
        print_table(["Options", "cv_rmse, mV", "On US06, mV"], battery(Path(sys.argv[1])))
