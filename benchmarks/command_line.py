"""The `mobydic` command from start to exit, beside a program that only reads the file with pandas.

python benchmarks/command_line.py [ROWS]

The data are simulated. Every run is a new process, with the compiled kernels in their cache.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from timing import duration, print_table, race

CASES = {2: 32, 4: 6}  # inputs: intervals


def python(*arguments: object) -> partial:
    command = [sys.executable, *map(str, arguments)]
    return partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)


def measure(folder: Path, rows: int, inputs: int, intervals: int) -> list[str]:
    rng, data, model = np.random.default_rng(0), folder / "data.csv", folder / "model.json"
    X = rng.random((rows, inputs))
    y = np.sin(3 * X.sum(axis=1)) + 0.1 * rng.normal(size=rows)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(data, index=False, float_format="%.6f")
    reading, fitting, predicting = race(
        python("-c", "import sys, pandas; pandas.read_csv(sys.argv[1])", data),
        python("-m", "mobydic", "fit", data, "--target", "y", "--grid", intervals, "-o", model),
        python("-m", "mobydic", "predict", model, data),
        rounds=3,
    )
    times = reading, fitting, fitting - reading, predicting
    return [f"{inputs} inputs, {intervals} intervals", *map(duration, times)]


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    with TemporaryDirectory() as scratch:
        print_table(
            [f"{count:,} rows", "pandas reads", "`fit`", "Difference", "`predict`"],
            (measure(Path(scratch), count, *case) for case in CASES.items()),
        )
    print(f"`--help` takes {duration(race(python('-m', 'mobydic', '--help'))[0])}.")
