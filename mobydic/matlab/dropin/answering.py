"""One call from MATLAB: request.mat holds its name and arguments, and reply.mat the results."""

import os
import traceback
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.io import loadmat, savemat

from mobydic import matlab
from mobydic.errors import MobydicError
from mobydic.matlab.options import fields, is_struct

TEXT = "mobydic_utf8"  # the one field of a struct that stands for text: see private/call_python.m
# The toolbox's `virtualSensor.identify` hands the regressions its whole struct, with these in it.
SENSOR_FIELDS = ("Ts", "domain", "reducedComplexity", "current", "plot", "initialCondition")


def answer(folder: Path) -> None:
    """Make the call. Its errors and warnings go into the reply, for MATLAB to raise."""
    results, errors = [], []
    with warnings.catch_warnings(record=True) as caught:
        try:
            request = loadmat(folder / "request.mat")
            os.chdir(_decoded(request["pwd"]).item())  # cmd.exe cannot start in a UNC folder
            results = CALLS[request["name"].item()](*_decoded(request["given"]).ravel())
        except Exception as error:
            if not isinstance(error, MobydicError | OSError | MemoryError):
                traceback.print_exc()
            errors.append(error)
    reply = {
        "results": _cell(map(_value, results)),
        "warnings": _cell(_message(warning.message) for warning in caught),
        "errors": _cell(map(_message, errors)),
    }
    savemat(folder / "reply.mat", reply)


def _decoded(value: Any) -> Any:
    """Return a value with its text as `loadmat` gives it: an array with a string a row."""
    if value.dtype.names == (TEXT,):
        return np.array([row.tobytes().decode() for row in value[TEXT].item().flat], str)
    if value.dtype.names:
        for name in value.dtype.names:
            _decoded(value[name])
    elif value.dtype == object:
        for place in np.ndindex(value.shape):
            value[place] = _decoded(value[place])
    return value


def _ridge(*given: Any) -> list[Any]:
    function, info = matlab.ridgeRegression(*map(_argument, given))
    return [[_table(function)], info]


def _hierarchical(*given: Any) -> list[Any]:
    functions, info = matlab.hierarchicalRidgeRegression(*map(_argument, given))
    return [list(map(_table, functions)), info]


def _argument(value: Any) -> Any:
    """Return an argument of a regression. From a sensor's options, keep those of the fit."""
    if is_struct(value) and "Ts" in (options := fields(value, "opts")):
        return {name: entry for name, entry in options.items() if name not in SENSOR_FIELDS}
    return _dense(value)


def _dense(value: Any) -> Any:
    """Make sparse matrices dense, also in cells: MATLAB lets a script pass either."""
    if sparse.issparse(value):
        return value.toarray()
    return _cell(map(_dense, value.ravel())) if value.dtype == object else value


def _table(table: Any) -> dict[str, Any]:
    """Return the struct from which the .m files make a `pwas` or a `pwasFunction`."""
    function = table.function
    return {
        "class": type(table).__name__,
        "D": function.domain,
        "P": list(function.basis.terms[0].grid.knots),
        "w": function.weights.reshape(function.basis.size, -1),
    }


def _generator(method: str) -> Callable[..., list[Any]]:
    """Return a call that rebuilds MATLAB's object from its fields, and runs a code generator."""

    def generate(D: Any, P: Any, w: Any, inputs: Any, outputs: Any, *given: Any) -> list[Any]:
        table = matlab.pwasFunction({"xmin": D[0], "xmax": D[1]}, P, w)
        table = table.setInputNames(_texts(inputs)).setOutputNames(_texts(outputs))
        return [_in_matlabs_shapes(getattr(table, method)(*given))]

    return generate


def _in_matlabs_shapes(result: dict[str, Any]) -> dict[str, Any]:
    """Make each vector a column, and each A a diagonal matrix, so that A * x + b is right."""
    shaped = {field: value for field, value in result.items() if field != "report"}
    shaped["range"] = {name: ends[:, None] for name, ends in result["range"].items()}
    for field in result.keys() & {"scale_x", "scale_u"}:
        shaped[field] = {"A": np.diag(result[field]["A"]), "b": result[field]["b"][:, None]}
    return shaped


CALLS: dict[str, Callable[..., list[Any]]] = {
    "ridgeRegression": _ridge,
    "hierarchicalRidgeRegression": _hierarchical,
    "QMatrix": lambda *given: [matlab.QMatrix(*given)],
    "GCVcost": lambda *given: [matlab.GCVcost(*given)],
    "generateC": _generator("generateC"),
    "generateVHDL": _generator("generateVHDL"),
}


def _texts(cell: NDArray[Any]) -> list[str]:
    return ["".join(rows) for rows in cell.ravel()]


def _message(problem: Exception | str) -> Any:
    return _value({"identifier": f"mobydic:{type(problem).__name__}", "message": str(problem)})


def _value(value: Any) -> Any:
    """Return a value as `savemat` should get it: numbers as doubles, and text as UTF-8 bytes.

    Octave cuts short the text that SciPy writes, unless it is ASCII.
    """
    if isinstance(value, dict):
        return {field: _value(entry) for field, entry in value.items()}
    if isinstance(value, list):
        return _cell(map(_value, value))
    if isinstance(value, str):
        return np.frombuffer(value.encode(errors="replace"), np.uint8)
    if value is None:
        return np.empty((0, 0))
    return value if sparse.issparse(value) else np.asarray(value, np.float64)


def _cell(values: Iterable[Any]) -> NDArray[np.object_]:
    return np.fromiter(values, object)[None]
