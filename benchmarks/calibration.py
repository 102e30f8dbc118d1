"""Recalibrating a simulated spark map from one log, and inverting a measured motor.

    python benchmarks/calibration.py map
    python benchmarks/calibration.py motor FOLDER

FOLDER holds ABB_400rpm_map.mat, from the motulator project of Aalto Electric Drives.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.io import loadmat
from scipy.signal import lfilter

import mobydic

SPEED, LOAD = np.linspace(500, 6500, 16), np.linspace(10, 100, 16)
CELLS = np.indices((16, 16))
ROWS, NOISE, RUNS, MANY_ROWS = 4000, 0.3, 20, 20
CHANGES = {
    "A bump of 3": 3 * np.exp(-((CELLS[0] - 4) ** 2 + (CELLS[1] - 3.5) ** 2) / 6),
    "A block of -2": -2.0 * ((abs(CELLS[0] - 4) <= 1) & (abs(CELLS[1] - 4) <= 1)),
    "A bump at the log's edge": 3 * np.exp(-((CELLS[0] - 7) ** 2 + (CELLS[1] - 6) ** 2) / 6),
    "A shift of 2": np.full((16, 16), 2.0),
    "None": np.zeros((16, 16)),
}


def spark_map(rng: np.random.Generator) -> np.ndarray:
    """Return degrees of advance in steps of 0.75, with the roughness of a map tuned by entry."""
    smooth = 12 + 28 * np.sqrt(CELLS[0] / 15) - 16 * (CELLS[1] / 15) ** 1.5
    return 0.75 * np.round((smooth + 0.7 * rng.normal(size=smooth.shape)) / 0.75)


def wandering(rng: np.random.Generator, rho: float) -> np.ndarray:
    """Return a first-order autoregressive series of variance 1."""
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=ROWS + 1000))[1000:]


def log_of(rng: np.random.Generator, is_drive: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return places, in cells, over the lowest quarter of the map; and their errors."""
    if not is_drive:
        return rng.uniform(0, 7.5, (ROWS, 2)), NOISE * rng.normal(size=ROWS)
    walks = np.cumsum(0.05 * np.column_stack([wandering(rng, 0.9) for _ in range(2)]), axis=0)
    return np.abs((walks + rng.uniform(0, 15, 2)) % 15 - 7.5), NOISE * wandering(rng, 0.95)


def recalibrated(change: np.ndarray, is_drive: bool, seed: int) -> list[float]:
    """Return the errors of the entries with data, and the largest move two cells from any."""
    rng = np.random.default_rng(seed)
    old, (places, errors) = spark_map(rng), log_of(rng, is_drive)
    X = [SPEED[0], LOAD[0]] + places * [SPEED[1] - SPEED[0], LOAD[1] - LOAD[0]]
    y = RegularGridInterpolator((SPEED, LOAD), old + change)(X) + errors
    base = mobydic.PWASFunction.from_table([SPEED, LOAD], old, interpolation="multilinear")
    result = mobydic.fit(X, y, base=base)
    _, new = result.function.to_table()
    is_well_read = result.support.reshape(old.shape, order="F") >= MANY_ROWS
    _, anew = mobydic.fit(X, y, grid=[SPEED, LOAD], interpolation="multilinear").function.to_table()
    distances = np.abs(np.moveaxis(CELLS, 0, -1)[:, :, None] - places).max(axis=-1).min(axis=-1)
    misses, far = (new - old - change)[distances < 1], distances >= 2
    moves = np.abs(new - old)[far].max(), np.abs(anew - old)[far].max()
    inner = np.abs(new - old - change)[is_well_read].max()
    return [np.sqrt(np.mean(misses**2)), np.abs(misses).max(), inner, *moves]


def spark() -> None:
    print(
        "| True change | Log | RMS error | Largest error, median | Runs within 0.2 "
        f"| Largest with {MANY_ROWS} rows or more, median "
        "| Largest move far from data | The same without `base` |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for is_drive in (False, True):
        for name, change in CHANGES.items():
            runs = [recalibrated(change, is_drive, seed) for seed in range(RUNS)]
            rms, largest, inner, moved, moved_anew = np.transpose(runs)
            print(
                f"| {name} | {'Drive' if is_drive else 'Scattered'} | {rms.mean():.3f} "
                f"| {np.median(largest):.2f} | {(largest <= 0.2).sum()} of {RUNS} "
                f"| {np.median(inner):.2f} | {moved.max():.2g} | {np.median(moved_anew):.0f} |"
            )


def motor(folder: Path) -> None:
    data = loadmat(folder / "ABB_400rpm_map.mat")
    knots = data["id_map"][:, 0], data["iq_map"][0]
    fluxes = np.dstack([data["psid_map"], data["psiq_map"]])
    print("| Interpolation | Asked for | Weights | Stated error, A | At a million points | RMS |")
    print("|---|---|---|---|---|---|")
    for interpolation in ("simplicial", "multilinear"):
        f = mobydic.PWASFunction.from_table(knots, fluxes, interpolation=interpolation)
        currents = np.random.default_rng(1).uniform(*f.domain, (10**6, 2))
        for option, value in (("max_weights", 1000), ("max_error", 0.3), ("grid", 21)):
            inverse = mobydic.invert(f, **{option: value})
            errors = np.abs(inverse.function(f(currents)) - currents)
            print(
                f"| {interpolation} | `{option}={value}` | {inverse.function.size:,} "
                f"| {inverse.max_error.max():.3f} | {errors.max():.3f} "
                f"| {np.sqrt(np.mean(errors**2)):.3f} |"
            )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["map"]:
            spark()
        case ["motor", folder]:
            motor(Path(folder))
        case _:
            sys.exit(__doc__)
