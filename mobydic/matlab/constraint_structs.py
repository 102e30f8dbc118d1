"""The regressions' `constraints` and `solver` options, as the core's constraints and back ends."""

import re
from typing import Any

import numpy as np

from mobydic.arguments import number, one_of, real_array
from mobydic.constraints import Bounds, Constraint, Fixed, resolve
from mobydic.data.rows import Rows, Samples
from mobydic.errors import InputError
from mobydic.matlab.options import fields, is_cell, is_empty, is_struct, read_options, text
from mobydic.solvers.qp import Backend, backend
from mobydic.solvers.qp.backends import NAMES

SOLVERS = {"quadprog": None, "cvx": "cvxpy", "yalmip": "cvxpy", "clp": "highs"}
FIELDS = {"bounds": ("lbound", "ubound"), "equality": ("variables", "value")}
# "x1 = 3" or "x(1) == -2.5d3": the variable's number, the sign and the digits.
ASSIGNMENT = re.compile(
    r"x\(?(\d{1,9})\)? *==? *([+-]?) *((?:\d+(?:\.\d*)?|\.\d+)(?:[ed][+-]?\d+)?)", re.I | re.A
)


def read_solver(value: Any) -> Backend | None:
    """Take one of the toolbox's names, or anything that `mobydic.fit` takes."""
    value = text(value)
    if isinstance(value, str) and ":" not in value:
        name = one_of(value.lower(), (*SOLVERS, *NAMES), "solver")
        value = SOLVERS.get(name, name)
    return backend(value)


def read_constraints(value: Any, samples: Rows, test: Rows | None) -> tuple[Constraint, ...]:
    """Take a struct, a struct array or a cell array of structs. Core classes may be mixed in."""
    targets = [rows for rows in (samples, test) if rows is not None]
    constraints = [
        each
        if isinstance(each, Constraint)
        else _read(each, f"constraints{{{i}}}", samples.inputs, targets)
        for i, each in enumerate(_listed(value), start=1)
    ]
    return resolve(constraints, samples.inputs)


def _listed(value: Any) -> list[Any]:
    if is_empty(value):
        return []
    if isinstance(value, np.ndarray) and value.dtype.kind in "OVU":
        return list(value.ravel())
    return list(value) if is_cell(value) else [value]


def _read(struct: Any, name: str, inputs: int, targets: list[Rows]) -> Constraint:
    if not is_struct(struct):
        raise InputError(f"{name} must be a mapping with the field 'type', not {struct!r}")
    # The entries of a struct array all have the same fields, and leave the others' empty.
    given = {key: value for key, value in fields(struct, name).items() if not is_empty(value)}
    kind = one_of(text(given.pop("type", None)), FIELDS, f"type of {name}")
    options = read_options(given, dict.fromkeys(FIELDS[kind]), name)
    return _bounds(options, name, targets) if kind == "bounds" else _equality(options, name, inputs)


def _extremes(piece: Samples) -> list[float]:
    return [piece.targets.values.min(), piece.targets.values.max()]


def _bounds(options: dict[str, Any], name: str, targets: list[Rows]) -> Bounds:
    """Read a struct of bounds. As in the toolbox, a missing one is the extreme of Y and Yt."""
    is_open = any(options[field] is None for field in FIELDS["bounds"])
    ends = [end for rows in targets if is_open for end in rows.total(_extremes)]
    extremes = min(ends, default=np.nan), max(ends, default=np.nan)
    lower, upper = (
        float(extreme) if options[field] is None else _bound(options[field], f"{name}.{field}")
        for field, extreme in zip(FIELDS["bounds"], extremes, strict=True)
    )
    if lower > upper:
        raise InputError(
            f"{name} has lbound {lower:g} above ubound {upper:g}. One that is missing is the "
            "extreme of Y and Yt; give Inf or -Inf for no bound"
        )
    return Bounds(lower, upper, label=f"{name} (bounds {lower:g} to {upper:g})")


def _bound(value: Any, name: str) -> float:
    given = real_array(value, name)
    return float(given.item()) if given.size == 1 and np.isinf(given).all() else number(given, name)


def _equality(options: dict[str, Any], name: str, inputs: int) -> Fixed:
    for field in FIELDS["equality"]:
        if options[field] is None:
            raise InputError(f"{name} is an equality, and needs the field {field!r}")
    at: dict[int, float] = {}
    for assignment in _listed(options["variables"]):
        variable, coordinate = _parsed(text(assignment), f"{name}.variables", inputs)
        if at.setdefault(variable - 1, coordinate) != coordinate:
            raise InputError(f"{name}.variables gives x{variable} two values")
    value = number(options["value"], f"{name}.value")
    where = ", ".join(f"x{column + 1} = {coordinate:g}" for column, coordinate in at.items())
    return Fixed(at, value, label=f"{name} (f = {value:g} at {where})")


def _parsed(assignment: Any, name: str, inputs: int) -> tuple[int, float]:
    match = ASSIGNMENT.fullmatch(assignment.strip()) if isinstance(assignment, str) else None
    if match is None:
        raise InputError(
            f"{name} must hold a variable and a plain number, as in 'x1 = 3', not {assignment!r}"
        )
    variable, sign, digits = match.groups()
    if not 1 <= int(variable) <= inputs:
        raise InputError(f"{name} holds {assignment!r}, but the variables are x1 to x{inputs}")
    return int(variable), number(float(sign + digits.lower().replace("d", "e")), name)
