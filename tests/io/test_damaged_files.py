import json
import os
import random
import subprocess
import sys
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mobydic import MobydicError
from mobydic.io import read
from tests.io.damage import KINDS, SEEDS, damaged


def use(saved, rng):
    function = saved.function
    knots = [axis for grid, _ in function.basis.terms for axis in grid.knots]
    values = np.concatenate([*knots, [0, np.nan, np.inf, -np.inf, 1e308, -1e308, 5e-324]])
    X = rng.choice([*values, *np.nextafter(values, 0)], (40, function.inputs))
    for outside in ("clamp", "extend", "nan"):
        replace(function, outside=outside)(X)
        replace(function, outside=outside).gradient(X)
    assert function.basis.locate(X)[1].max() < function.basis.size
    if saved.kind == "sensor":
        signals = saved.model.signals
        saved.model.run(
            *(rng.choice(values, (9, len(s))) if s else None for s in (signals.u, signals.y))
        )
    if saved.kind == "controller":
        with suppress(MobydicError):
            saved.model.mpc(X)


def open_and_use(path):
    """Return how many damaged files opened."""
    opened = 0
    for seed in range(5 * len(SEEDS)):
        chance = random.Random(seed)
        path.write_text(json.dumps(damaged(chance.choice(KINDS), chance)))
        try:
            saved = read(path)
        except MobydicError:
            continue
        with warnings.catch_warnings(action="ignore"):  # huge points may overflow
            use(saved, np.random.default_rng(seed))
        opened += 1
    return opened


@pytest.mark.exhaustive
def test_a_file_that_opens_makes_no_kernel_read_out_of_bounds(tmp_path):
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-W", "error::RuntimeWarning", "-m", __name__, tmp_path / "m.json"]
    root = Path(__file__).parents[2]
    opened = subprocess.check_output(command, cwd=root, env=os.environ | checked)
    assert int(opened) > len(SEEDS) / 4


if __name__ == "__main__":
    print(open_and_use(Path(sys.argv[1])))
