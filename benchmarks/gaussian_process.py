"""`mobydic.fit(X, y)` with all defaults, against a Gaussian process.

python benchmarks/gaussian_process.py [large] [development]

`large` adds 1,000 rows. `development` takes the functions on which the settings were chosen.
"""

import sys
from collections.abc import Iterator

import numpy as np
from smooth_functions import DEVELOPMENT, HELD_BACK, NOISE, Smooth, plain_process, rms
from timing import print_table

import mobydic

DRAWS = {50: 4, 200: 2, 1000: 1}  # by the number of rows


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


if __name__ == "__main__":
    sizes = [50, 200, 1000] if "large" in sys.argv else [50, 200]
    header = ["Function", "Inputs", *(f"{rows:,} rows" for rows in sizes)]
    header += ["In the 95% band", "cv_rmse over fresh", "Weights"]
    print_table(header, smooth(DEVELOPMENT if "development" in sys.argv else HELD_BACK, sizes))
