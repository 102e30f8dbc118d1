"""The variables of a MAT file, v4 to v7.3, as plain Python values."""

import os
import warnings
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from mobydic.isolating import isolated
from mobydic.tables.table import reading


@cache
def mat_library() -> ModuleType:
    """Import mat-io, and undo what that does to the program: it sets a pandas option, and warns."""
    import pandas as pd

    option = "future.infer_string"
    with warnings.catch_warnings(action="ignore"), pd.option_context(option, pd.get_option(option)):
        return import_module("matio")


def mat_variables(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return all variables of a MAT file.

    Arrays keep MATLAB's shape and class. A struct or a table is a dict and a line of text a str.
    Cell arrays, struct arrays and several lines of text are flat lists, in MATLAB's order.
    """
    with reading(Path(path), "a MAT file"):  # a damaged one can crash the library
        return isolated(_variables, os.path.abspath(path))


def _variables(path: str) -> dict[str, Any]:
    variables = mat_library().load_from_mat(path)
    return {name: _plain(value) for name, value in variables.items() if not name.startswith("__")}


def _plain(value: Any) -> Any:
    if hasattr(value, "toarray"):
        return value.toarray()
    if hasattr(value, "columns"):  # a table or timetable, which arrives as a DataFrame
        frame = value.reset_index() if value.index.name else value
        return {str(name): _plain(frame[name].to_numpy()[:, None]) for name in frame.columns}
    if not isinstance(value, np.ndarray):  # the library's own objects would import it
        return None if type(value).__module__.startswith("matio") else value
    if value.dtype.kind in "UT":
        lines = value.ravel(order="F").tolist()
        return lines if len(lines) > 1 else "".join(lines)
    if fields := value.dtype.names:
        structs = [{name: _plain(item[name]) for name in fields} for item in value.ravel(order="F")]
        return structs[0] if len(structs) == 1 else structs
    if value.dtype.kind == "O":
        return [_plain(item) for item in value.ravel(order="F")]
    return np.asarray(value, dtype=value.dtype.newbyteorder("="))
