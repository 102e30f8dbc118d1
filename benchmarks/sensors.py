"""Free-run error and speed of `mobydic.identify`, beside SysIdentPy's polynomial NARX.

python benchmarks/sensors.py DATA [tanks] [silverbox] [battery]

DATA holds dataBenchmark.csv (Cascaded Tanks: Schoukens, Mattsson, Wigren and Noël), SNLS80mV.mat
(Silverbox: Wigren and Schoukens) and battery/ (Panasonic 18650PF: Kollmeyer). Every setting of
every model is chosen on the training data.
"""

import argparse
import sys
from collections.abc import Callable
from itertools import product
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from scipy.io import loadmat
from sysidentpy.basis_function import Polynomial
from sysidentpy.model_structure_selection import FROLS
from sysidentpy.parameter_estimation import LeastSquares
from timing import duration, print_table, race

import mobydic

GIVEN = 50  # true values that start each run, and are not scored
PEER_ROWS = 8000  # of the training data, on which the peer's settings are compared
PEER_SETTINGS = list(product((2, 3, 5, 8), (2, 3), (8, 15, 30)))  # lags, degree, terms

Data = tuple[np.ndarray, np.ndarray]


def rmse(estimate: np.ndarray, z: np.ndarray, skip: int = GIVEN) -> float:
    with np.errstate(over="ignore"):
        error = np.sqrt(np.mean((estimate.ravel() - z)[skip:] ** 2))
    return float(error) if np.isfinite(error) else np.inf


def timed(call: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, str]:
    start = perf_counter()
    return call(*arguments, **options), duration(perf_counter() - start)


def peer_fit(u: np.ndarray, z: np.ndarray, lags: int, degree: int, terms: int) -> FROLS:
    """Its input lags start at 1, so it is given u a step early, to read u[t] as ours does."""
    model = FROLS(
        xlag=lags + 1,
        ylag=lags,
        order_selection=False,
        n_terms=terms,
        basis_function=Polynomial(degree),
        estimator=LeastSquares(),
    )
    return model.fit(X=np.roll(u, -1)[:, None], y=z[:, None])


def peer_run(model: FROLS, u: np.ndarray, z: np.ndarray) -> np.ndarray:
    first = GIVEN - model.max_lag
    with np.errstate(all="ignore"):
        run = model.predict(X=np.roll(u, -1)[first:, None], y=z[first:GIVEN, None])
    return np.append(z[:first], run)


def peer_choice(u: np.ndarray, z: np.ndarray) -> tuple[FROLS, tuple[int, int, int]]:
    """Choose by the free run over the last quarter of some training rows, then train on all."""
    rows = min(len(z), PEER_ROWS)
    early, late = slice(rows * 3 // 4), slice(rows * 3 // 4 - GIVEN, rows)

    def error(setting: tuple[int, int, int]) -> float:
        if setting[:2] == (2, 2) and setting[2] > 21:  # it has only so many terms
            return np.inf
        return rmse(peer_run(peer_fit(u[early], z[early], *setting), u[late], z[late]), z[late])

    best = min(PEER_SETTINGS, key=error)
    return peer_fit(u, z, *best), best


def compare(training: Data, tests: dict[str, Data]) -> None:
    sensor, ours = timed(mobydic.identify, training[0], None, training[1])
    (peer, setting), theirs = timed(peer_choice, *training)
    print(sensor, f"\nSysIdentPy: lags, degree and terms {setting}\n", file=sys.stderr)
    u, z = training[0][:20_000], training[1][:20_000]
    speeds = race(lambda: sensor.simulate(u, None, z[:GIVEN]), lambda: peer_run(peer, u, z))
    errors = [
        (rmse(sensor.run(u, None, z[:GIVEN]).estimate, z), rmse(peer_run(peer, u, z), z))
        for u, z in tests.values()
    ]
    print_table(
        ["", "mobydic", "SysIdentPy"],
        [
            *(
                [name, *(f"{e:.4f}" for e in pair)]
                for name, pair in zip(tests, errors, strict=True)
            ),
            ["Weights", sensor.size, len(peer.theta)],
            ["Identification", ours, theirs],
            ["A step of a free run", *(duration(each / len(u)) for each in speeds)],
        ],
    )
    live, sample = sensor.start(), float(u[0])
    print(f"The free run is {speeds[1] / speeds[0]:.0f} times as fast.", end=" ")
    print(f"A live step takes {duration(race(lambda: live.step(sample))[0])}.\n")


def tanks(data: Path) -> None:
    table = np.genfromtxt(data / "dataBenchmark.csv", delimiter=",", names=True, usecols=range(4))
    u, z, u_test, z_test = (table[name].copy() for name in ("uEst", "yEst", "uVal", "yVal"))
    compare((u, z), {"Test RMSE (V)": (u_test, z_test)})


def silverbox(data: Path) -> None:
    signals = loadmat(data / "SNLS80mV.mat")
    u, z = (1e3 * signals[name].ravel() for name in ("V1", "V2"))
    split = 40650 + (127400 - 40650) * 3 // 4
    tests = {"Test RMSE (mV)": slice(split, 127400), "Extrapolation RMSE (mV)": slice(100, 40575)}
    compare((u[40650:split], z[40650:split]), {name: (u[at], z[at]) for name, at in tests.items()})


def battery(data: Path) -> None:
    def read(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        log = loadmat(data / "battery" / f"{name}_25degC.mat", simplify_cells=True)["meas"]
        measured = np.column_stack([log["Voltage"], log["Battery_Temp_degC"]])
        return log["Current"], measured, 100 * (1 + log["Ah"] / 2.9)

    training, (u, y, z) = read("Cycle1"), read("US06")
    models = {
        "Defaults": {},
        "Linear, with feedback": {"structure": "linear"},
        "Linear, of the present sample": {"structure": "linear", "windows": (1, 1, 0)},
        "Linear, for a known start": {"structure": "linear", "cold_start": False},
    }
    rows = []
    for name, options in models.items():
        sensor, seconds = timed(mobydic.identify, *training, **options)
        print(sensor, file=sys.stderr)
        errors = (rmse(sensor.run(u, y, z0).estimate, z) for z0 in (None, z[:GIVEN]))
        rows.append([name, *(f"{error:.2f}" for error in errors), sensor.size, seconds])
    print_table(["", "No start value (% of charge)", "True start", "Weights", "Time"], rows)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (tanks, silverbox, battery)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", choices=[[], *cases])
    arguments = parser.parse_args()
    mobydic.identify(np.arange(99.0) % 7, None, np.sin(np.arange(99.0)))  # compile first
    for name in arguments.cases or cases:
        print(f"**{name.title()}**\n")
        cases[name](arguments.data)
