"""Multilinear tables against interpn, a rare level, and a battery as OCV(soc) + I R(soc).

python benchmarks/terms.py speed | levels | battery FOLDER

FOLDER holds battery/Cycle1_25degC.mat and US06_25degC.mat. docs/performance.md credits them.
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from interpn import interpn
from scipy.interpolate import RegularGridInterpolator
from scipy.io import loadmat
from timing import duration, print_table, race

import mobydic

SEEDS = 25


def speed() -> Iterator[tuple[object, ...]]:
    rng = np.random.default_rng(0)
    millions = [(shape, 10**6) for shape in ((16, 16), (9,) * 3, (5,) * 6)]
    for shape, rows in [((16, 16), 1), *millions, ((5,) * 6, 10**5)]:
        for spacing, power in (("even", 1), ("uneven", 2)):
            knots = [np.linspace(0, 1, count) ** power for count in shape]
            values, X = rng.normal(size=shape), rng.random((rows, len(shape)))
            f = mobydic.PWASFunction.from_table(knots, values, interpolation="multilinear")
            kind = "regular" if spacing == "even" else "rectilinear"
            peer = partial(interpn, list(X.T.copy()), knots, values, grid_kind=kind)
            exact = RegularGridInterpolator(knots, values)(X)
            ours, theirs = race(partial(f, X), peer, rounds=3)
            figures = duration(ours), duration(theirs), f"{theirs / ours:.1f}"
            case = f"{' x '.join(map(str, shape))}, {spacing}"
            yield case, f"{rows:,}", *figures, f"{np.abs(f(X) - exact).max():.0e}"


def levels() -> Iterator[tuple[object, ...]]:
    def rows(rng: np.random.Generator, counts: list[int]) -> tuple[pd.DataFrame, np.ndarray]:
        level, x = np.repeat(range(len(counts)), counts), rng.random(sum(counts))
        truth = np.sin(6 * x) + offsets[level] + slopes[level] * x
        return pd.DataFrame({"x": x, "level": pd.Categorical(level)}), truth

    for rare in (3, 10, 30):
        figures = []
        for rng in map(np.random.default_rng, range(SEEDS)):
            offsets, slopes = rng.normal(0, [[0.5], [0.3]], (2, 5))
            (X, truth), (new, wanted) = rows(rng, [300] * 4 + [rare]), rows(rng, [0] * 4 + [500])
            y, box = truth + 0.1 * rng.normal(size=len(X)), [[0, 0], [1, 4]]
            shared = mobydic.fit(X, y, domain=box)
            alone = mobydic.fit(X.x[-rare:], y[-rare:], domain=[0, 1]).function
            errors = shared.function(new) - wanted, alone(new.x) - wanted
            covered = np.abs(errors[0]) < 1.96 * shared.standard_errors(new)
            figures.append([*np.sqrt(np.mean(np.square(errors), axis=1)), covered.mean()])
        together, apart, _ = np.median(figures, axis=0)
        yield rare, f"{together:.3f}", f"{apart:.3f}", f"{np.mean(figures, axis=0)[2]:.0%}"


def battery(folder: Path) -> Iterator[tuple[object, ...]]:
    def read(name: str) -> pd.DataFrame:
        log = loadmat(folder / "battery" / f"{name}_25degC.mat", simplify_cells=True)["meas"]
        columns = {"soc": 1 + log["Ah"] / 2.9, "I": log["Current"], "V": 1000 * log["Voltage"]}
        return pd.DataFrame(columns)

    training, test, terms = read("Cycle1"), read("US06"), ["soc", mobydic.Times("I", "soc")]
    constraints = [mobydic.Monotone("soc", term=0), mobydic.Bounds(0, term=1)]
    for grid in (None, 5, 10, 20):
        fit = mobydic.fit(training, "V", terms=terms, grid=grid, constraints=constraints, test=test)
        yield grid or "chosen", fit.function.size, f"{fit.cv_rmse:.1f}", f"{fit.test_rmse:.1f}"


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["speed"]:
            print_table(["Knots", "Points", "mobydic", "interpn", "Ratio", "Difference"], speed())
        case ["levels"]:
            errors = ["Error, as a category", "Error, fitted alone", "Bands cover"]
            print_table(["Rows of the rare level", *errors], levels())
        case ["battery", folder]:
            header = ["Intervals", "Weights", "cv_rmse, mV", "On US06, mV"]
            print_table(header, battery(Path(folder)))
        case _:
            sys.exit(__doc__)
