"""A function in a MAT file, as the `D`, `P` and `w` that the toolbox's constructors take.

For a sum, each of the three is a cell array with an entry a term, and `columns` holds the inputs
that each term reads, counted from 1. The toolbox calls a grid even only if `P` holds counts, so
`exact_knots` is added where counts would not give back every bit of the knots.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import FloatArray, finite_array, whole_number
from mobydic.errors import InputError
from mobydic.io.functions import MAX_COLUMNS
from mobydic.simplicial import Basis, Grid, PWASFunction
from mobydic.simplicial.grid import rounding_margin
from mobydic.simplicial.model import ModelLike, parts_of
from mobydic.simplicial.partition import checked_domain, checked_grid, grid_over
from mobydic.tables.mat import mat_library, mat_variables
from mobydic.writing import FilePath, write_file

# The variables that may hold each part. `struct(f)` of the drop-in classes uses "knots", "weights"
# and the camel-case names.
SPELLINGS = {"P": ("P", "np", "knots"), "w": ("w", "W", "weights")}
NAMES = {"input_names": "inputNames", "output_names": "outputNames"}


def save_mat(model: ModelLike, path: FilePath) -> Path:
    """Write a function, or that of a fit or a controller, for `pwas(D, P, w)` in MATLAB."""
    parts = parts_of(model)
    if parts.kind == "sensor":
        raise InputError(
            "A MAT file holds a function, and a sensor is more than that. Save it as .json, "
            "export it with export_matlab, or save its .function"
        )
    parts.function.basis.require_plain("The toolbox's MAT file")
    variables = _variables(parts.function)
    with TemporaryDirectory() as scratch:
        draft = Path(scratch, "function.mat")
        # SciPy's writer would cut names that are not ASCII.
        mat_library().save_to_mat(draft, variables, version="v7")
        return write_file(path, draft.read_bytes())


def load_mat(path: FilePath) -> PWASFunction:
    """Read what `save_mat` wrote, or `D`, `P` and `w` as saved in MATLAB or Octave.

    Without the variable `outside`, the function gives NaN outside its domain, as the toolbox's do.
    """
    variables = mat_variables(path)
    try:
        return _function(_unpacked(variables))
    except InputError as error:
        raise type(error)(f"{path} holds no usable function. {error}") from error


def _variables(function: PWASFunction) -> dict[str, Any]:
    terms = function.basis.terms
    weights = function.weights.reshape(function.basis.size, -1)
    parts: dict[str, list[Any]] = {
        "D": [grid.domain for grid, _ in terms],
        "P": [_partition(grid) for grid, _ in terms],
        "w": [weights[span] for span in function.basis.slices],
    }
    if any(_is_even(grid) and not _is_even(grid, exactly=True) for grid, _ in terms):
        parts["exact_knots"] = [_knots(grid) for grid, _ in terms]
    variables: dict[str, Any]
    if [term.columns for term in terms] == [tuple(range(function.inputs))]:
        variables = {name: listed[0] for name, listed in parts.items()}
    else:
        variables = {name: _cell(listed) for name, listed in parts.items()}
        variables["columns"] = _cell(np.add([term.columns], 1.0) for term in terms)
        variables["inputs"] = float(function.inputs)
    variables["outside"] = function.outside
    if function.weights.ndim == 2:  # MATLAB cannot tell one column from a vector
        variables["outputs"] = float(function.outputs)
    for field in NAMES:
        if names := getattr(function, field):
            variables[field] = _cell(np.array([name]) for name in names)
    # A MAT file does not count its variables. With w last, a file that is cut short lacks it.
    variables["w"] = variables.pop("w")
    return variables


def _partition(grid: Grid) -> NDArray[Any]:
    """Return the toolbox's P: counts of intervals if the grid is even, and else its knots."""
    return np.array([grid.intervals], np.float64) if _is_even(grid) else _knots(grid)


def _knots(grid: Grid) -> NDArray[np.object_]:
    return _cell(knots[None] for knots in grid.knots)


def _is_even(grid: Grid, *, exactly: bool = False) -> bool:
    margins = np.zeros(grid.dims) if exactly else rounding_margin(grid.domain)
    return _agree(grid, grid_over(grid.domain, list(map(int, grid.intervals))), margins)


def _agree(grid: Grid, other: Grid, margins: FloatArray) -> bool:
    """Tell whether two grids have the same knots, to within a margin on each axis."""
    return grid.shape == other.shape and all(
        np.abs(ours - theirs).max() <= margin
        for ours, theirs, margin in zip(grid.knots, other.knots, margins, strict=True)
    )


def _cell(values: Iterable[Any]) -> NDArray[np.object_]:
    """Return a 1 x n cell array."""
    return np.fromiter(values, object)[None]


def _function(variables: Mapping[str, Any]) -> PWASFunction:
    P, w = _required(variables, "P"), _required(variables, "w")
    D = variables.get("D", variables.get("domain", variables if "Hd" in variables else None))
    knots = variables.get("exact_knots")
    if not isinstance(w, list):
        terms = [_term(D, P, knots, w, "")]
    elif w:
        count = len(w)
        D, P, knots = _each(D, count, "D"), _each(P, count, "P"), _each(knots, count, "exact_knots")
        parts = zip(D, P, knots, w, strict=True)
        terms = [_term(*part, f"{{{k}}}") for k, part in enumerate(parts, start=1)]
    else:
        raise InputError("w is empty")
    if len({table.shape[1] for _, table in terms}) > 1:
        raise InputError("Every entry of w must have the same number of columns, one an output")
    weights = np.vstack([table for _, table in terms])
    return PWASFunction(
        _basis([grid for grid, _ in terms], variables),
        weights if weights.shape[1] > 1 or "outputs" in variables else weights[:, 0],
        outside=variables.get("outside", "nan"),
        **{field: variables.get(field, variables.get(alias)) for field, alias in NAMES.items()},
    )


def _unpacked(variables: Mapping[str, Any]) -> Mapping[str, Any]:
    """Look into a struct that is all that the file holds."""
    first, *others = variables.values() or [None]
    return first if isinstance(first, dict) and not others else variables


def _required(variables: Mapping[str, Any], name: str) -> Any:
    """Return the first spelling that is there. A struct may hold an empty P beside its np."""
    found = [variables[spelling] for spelling in SPELLINGS[name] if spelling in variables]
    if found:
        return next((value for value in found if not _is_empty(value)), found[0])
    raise InputError(
        f"It needs the variables D, P and w, but has no {name}. "
        f"It has: {', '.join(variables) or 'nothing'}"
    )


def _is_empty(value: Any) -> bool:
    return not (len(value) if isinstance(value, list) else np.size(value))


def _each(value: Any, count: int, name: str) -> list[Any]:
    """Return an entry for each term. One count, or nothing, goes for them all."""
    if not isinstance(value, list) and np.size(value) == 1:
        return [value] * count
    if not isinstance(value, list) or len(value) != count:
        raise InputError(f"{name} must be a cell array of {count} entries, one for each of w")
    return value


def _term(D: Any, P: Any, knots: Any, w: Any, at: str) -> tuple[Grid, FloatArray]:
    """Return one term's grid and weights (vertices x outputs). `at` is its index, for errors."""
    grid, weights = _grid(D, P, at), finite_array(w, f"w{at}")
    # Those knots only add the last bits, so D and P still decide if a script has changed them.
    if isinstance(knots, list) and _agree(grid, exact := Grid(knots), rounding_margin(grid.domain)):
        grid = exact
    if weights.shape == (1, grid.size):
        weights = weights.T
    if weights.ndim != 2 or len(weights) != grid.size:
        raise InputError(
            f"w{at} must have a row for each of the {grid.size} vertices, "
            f"not the shape {weights.shape}"
        )
    return grid, weights


def _grid(D: Any, P: Any, at: str) -> Grid:
    if D is None:
        if not isinstance(P, list) or any(finite_array(axis, f"P{at}").size == 1 for axis in P):
            raise InputError(f"It needs the domain D, unless P{at} is a cell array of knots")
        return Grid(P)
    box = _box(D, f"D{at}") if isinstance(D, dict) else D
    return checked_grid(P, checked_domain(box, None, f"D{at}"), f"P{at}")


def _box(domain: Mapping[str, Any], name: str) -> list[FloatArray]:
    """Return the minima and maxima of a struct with `xmin` and `xmax`, or with Hd x <= Kd."""
    if {"xmin", "xmax"} <= domain.keys():
        return [finite_array(domain[end], f"{name}.{end}").ravel() for end in ("xmin", "xmax")]
    if not {"Hd", "Kd"} <= domain.keys():
        raise InputError(f"{name} must have the fields xmin and xmax, or Hd and Kd")
    rows, upper = finite_array(domain["Hd"], "Hd"), finite_array(domain["Kd"], "Kd").ravel()
    if rows.ndim != 2 or len(rows) != len(upper) or (np.count_nonzero(rows, axis=1) != 1).any():
        raise InputError("Hd and Kd must describe a box: each row limits one input, by its Kd")
    ends = (upper / rows.sum(axis=1))[:, None] + 0.0  # adding 0 turns -0 into 0
    return [
        np.where(rows < 0, ends, -np.inf).max(axis=0, initial=-np.inf),
        np.where(rows > 0, ends, np.inf).min(axis=0, initial=np.inf),
    ]


def _basis(grids: list[Grid], variables: Mapping[str, Any]) -> Basis:
    """Without `columns`, the terms read consecutive inputs, as the toolbox's sums do."""
    if "columns" not in variables:
        return Basis.of(*grids)
    columns = [
        [_count(column, "An entry of columns") - 1 for column in finite_array(own, "columns").flat]
        for own in _each(variables["columns"], len(grids), "columns")
    ]
    inputs = _count(variables["inputs"], "inputs") if "inputs" in variables else None
    return Basis(zip(grids, columns, strict=True), inputs)


def _count(value: Any, name: str) -> int:
    return whole_number(value, name, least=1, most=MAX_COLUMNS)
