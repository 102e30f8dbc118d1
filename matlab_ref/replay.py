"""Replay a folder of cases from record_reference.m, and print how far mobydic is from each.

python matlab_ref/replay.py [folder]
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from mobydic import MobydicError
from mobydic.matlab import (
    QMatrix,
    hierarchicalRidgeRegression,
    nonlinFunction,
    pwasFunction,
    ridgeRegression,
    virtualSensor,
)

CASES = Path(__file__).parent / "cases"
TOLERANCE = 1e-9

Case = dict[str, Any]
Comparisons = Iterator[tuple[str, Any, Any]]  # what is compared, our value, the recorded one


def replay_basis(case: Case) -> Comparisons:
    function = pwasFunction({"xmin": case["D"][0], "xmax": case["D"][1]}, case["P"], case["W"])
    yield "vertices", function.getVertices(), case["vertices"]
    yield "numberOfSimplices", function.getNumberOfSimplices(), case["numberOfSimplices"]
    if "simplices" in case:
        yield "simplices", _as_set(function.getSimplices()), _as_set(case["simplices"].ravel())
    yield "alpha", function.alphaBasis(case["X"]), case["alpha"]
    yield "values", function.eval(case["Xeval"]), case["values"]
    yield "Q", QMatrix(case["D"], case["P"]), case["Q"]


def replay_ridge(case: Case) -> Comparisons:
    function, info = ridgeRegression(case["X"], case["Y"], case["opts"])
    yield "w", function.getWeights(), case["w"]
    yield "values", function.eval(case["Xeval"]), case["values"]
    yield from _compare_info(info, case)


def replay_hierarchical(case: Case) -> Comparisons:
    functions, info = hierarchicalRidgeRegression(case["X"], case["Y"], case["opts"])
    fitted = sum(f.eval(X.T) for f, X in zip(functions, case["X"].ravel(), strict=True))
    yield "fitted", fitted.T, case["fitted"]
    yield from _compare_info(info, case)
    yield from _compare_knots(functions, case)
    if (
        case["opts"]["order"].item() == 0
    ):  # order 1 is singular, and the toolbox's weights arbitrary
        yield "w", np.vstack([f.getWeights() for f in functions]), np.vstack(case["w"].ravel())


# The recording script's functions. A case's own text is only looked up here, never evaluated.
SOURCES: dict[str, Callable[[np.ndarray], Any]] = {
    "@(x) exp(-x).*sin(3*x)": lambda x: np.exp(-x) * np.sin(3 * x),
    "@(x) [sin(x(1,:)).*cos(2*x(2,:)); x(1,:).^2 - x(2,:)]": lambda x: [
        np.sin(x[0]) * np.cos(2 * x[1]),
        x[0] ** 2 - x[1],
    ],
    "@(x) tanh(x(1,:) + x(2,:).*x(3,:))": lambda x: np.tanh(x[0] + x[1] * x[2]),
}


def replay_approximate(case: Case) -> Comparisons:
    (low, high), handle = case["D"], SOURCES[case["source"].item()]
    exact = nonlinFunction(len(low), case["W"].shape[1], handle, {"xmin": low, "xmax": high})
    yield "W", exact.approximate(case["opts"]).getWeights(), case["W"]


def replay_sensor(case: Case) -> Comparisons:
    sensor = virtualSensor(1, 1, 1, case["mu"], case["my"], case["mz"], case["structure"])
    sensor = sensor.identify(case["u"], case["y"], case["z"], case["opts"])
    functions = sensor.getFunction() if sensor.isReducedComplexity() else [sensor.getFunction()]
    yield from _compare_knots(functions, case)
    yield "w", np.vstack([f.getWeights() for f in functions]), np.vstack(case["w"].ravel())
    yield from _compare_info(sensor.getIdentificationInformation(), case)
    if "estimate" in case:  # the toolbox cannot run its full sensors
        yield "estimate", sensor.eval(case["uval"], case["yval"], 0), case["estimate"]
        zh, errors = sensor.validate(case["uval"], case["yval"], case["zval"], {"plot": 0})
        yield "RMSE", errors["RMSE"], case["err"]["RMSE"].item()
        # The toolbox's MAX misses negative errors, so the largest signed one stands in for ours.
        scored = (zh - case["zval"][-len(zh) :])[round(len(case["zval"]) / 3) - 1 :]
        yield "MAX", scored.max(), case["err"]["MAX"].item()


REPLAYS: dict[str, Callable[[Case], Comparisons]] = {
    "approximate": replay_approximate,
    "basis": replay_basis,
    "ridge": replay_ridge,
    "hierarchical": replay_hierarchical,
    "sensor": replay_sensor,
}


def kind_of(path: Path) -> str:
    """Return the kind of a case, which starts its file's name."""
    return path.stem.split("_")[0].lower()


def differences(path: Path) -> dict[str, float]:
    """Replay one case, and return the difference in each of its results."""
    comparisons = REPLAYS[kind_of(path)](loadmat(path, mat_dtype=True))
    return {name: difference(ours, recorded) for name, ours, recorded in comparisons}


def difference(ours: Any, recorded: Any) -> float:
    """Return the largest difference over the largest recorded value. Shapes and NaN must match."""
    ours, recorded = (
        np.atleast_2d(a.toarray() if sparse.issparse(a) else a) for a in (ours, recorded)
    )
    if ours.shape != recorded.shape or (np.isnan(ours) != np.isnan(recorded)).any():
        return np.inf
    return float(np.nanmax(np.abs(ours - recorded)) / (np.nanmax(np.abs(recorded)) or 1.0))


def _compare_info(info: dict[str, Any], case: Case) -> Comparisons:
    for field in ("wnorm", "residual"):
        yield field, info[field], case["info"][field].item()


def _compare_knots(functions: list[Any], case: Case) -> Comparisons:
    knots = [axis.ravel() for partition in case["partition"].ravel() for axis in partition.ravel()]
    ours = [axis for f in functions for axis in f.getPartition()]
    yield "partition", np.concatenate(ours), np.concatenate(knots)


def _as_set(simplices: Any) -> np.ndarray:
    """Put simplices in one order, since the toolbox's follows its interpreter's `perms`."""
    rows = np.array([corners[np.argsort(corners.sum(axis=1))].ravel() for corners in simplices])
    return rows[np.lexsort(rows.astype(np.float32).T)]


def main(arguments: list[str] | None = None) -> int:
    """Print the table, and return 0 if every replayed case is within the tolerance."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=CASES)
    folder = parser.parse_args(arguments).folder
    paths = sorted(folder.glob("*.[mM][aA][tT]"))
    verdicts = []
    print(f"{'Case':<28}{'Difference':>11}  Largest in")
    for path in paths:
        if kind_of(path) not in REPLAYS:
            print(f"{path.stem:<28}{'skipped':>11}  not ported")
            continue
        try:
            name, worst = max(differences(path).items(), key=lambda item: item[1])
        except (
            MobydicError,
            LookupError,
            ValueError,
            OSError,
            NotImplementedError,
            MatReadError,
        ) as error:
            name, worst = f"{type(error).__name__}: {error}", np.inf
        verdicts.append(worst <= TOLERANCE)
        print(f"{path.stem:<28}{worst:>11.1e}  {name}{'' if verdicts[-1] else '  <- FAILED'}")
    print(f"{sum(verdicts)} of {len(verdicts)} cases in {folder} are within {TOLERANCE:g}")
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
