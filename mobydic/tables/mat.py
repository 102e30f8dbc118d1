"""MAT files, v4 to v7.3: their variables as plain Python values, and as the columns of a table."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import IntArray
from mobydic.errors import InputError
from mobydic.isolating import isolated
from mobydic.tables.clocks import own_clocks
from mobydic.tables.table import BLOCK_ROWS, Table, TableBlock, reading

if TYPE_CHECKING:
    import pyarrow as pa

Arrays: TypeAlias = dict[str, NDArray[Any]]

ELONGATED = 10  # a matrix this many times wider than tall has its signals in rows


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

    Args:
        path: The file. It is read in a child process, since a damaged one can crash the library.

    Example:
        >>> import scipy.io
        >>> scipy.io.savemat("run.mat", {"meas": {"rpm": [800.0, 900.0], "site": "bench"}})
        >>> mat_variables("run.mat")
        {'meas': {'rpm': array([[800., 900.]]), 'site': 'bench'}}
    """
    with reading(Path(path), "a MAT file"):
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


class MatTable(Table):
    """A column for each vector, each column of a matrix, and each map over a grid."""

    def __init__(self, path: Path) -> None:
        arrays = {
            name: array
            for variable, value in mat_variables(path).items()
            for name, array in _arrays(variable, value)
            if array.size > 1
        }
        arrays = _with_breakpoints_spread(arrays)
        columns = [column for name in arrays for column in _columns(name, arrays)]
        if not columns:
            raise InputError(f"{path.name} holds no vectors or matrices")
        super().__init__(path, [name for name, _ in columns])
        self._columns = [column for _, column in columns]
        if maps := [i for i, name in enumerate(self.names) if np.ndim(arrays.get(name, 0)) > 1]:
            self.note(f"Taken for maps, with a row for each node: {self._listed(maps[:12])}")
        self.clocks = own_clocks(self.names)
        self._square_map = _square_map(arrays)
        counts = Counter(len(column) for column in self._columns if _is_real(column))
        self._rows = max(counts, key=lambda rows: (counts[rows] > 1, rows), default=0)
        others = [i for i, column in enumerate(self._columns) if len(column) != self._rows]
        if others and not self.clocks:
            self.note(f"Not {self._rows} rows long like the rest: {self._listed(others)}")

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        if self._square_map:
            raise self._error(
                f"{self._square_map!r} looks like a map over two vectors of one length, which does "
                "not show along which each runs. Save their ndgrid or meshgrid, or name the columns"
            )
        if self.clocks:  # channels with their own times differ in length
            return super().numeric
        lengths = dict(zip(self.names, map(len, self._columns), strict=True))
        return tuple(name for name in super().numeric if lengths[name] == self._rows)

    def holds_text(self, column: int) -> bool:
        return self._columns[column].dtype.kind in "UTOM"

    def holds_stamps(self, column: int) -> bool:
        return self._columns[column].dtype.kind == "M"

    def require_same_rows(self, columns: list[int]) -> None:
        rows = len(self._columns[columns[0]])
        for column in columns:
            if (own := len(self._columns[column])) != rows:
                alike = [i for i, each in enumerate(self._columns) if len(each) == own]
                raise self._error(
                    f"{self.names[columns[0]]!r} has {rows} rows but {self.names[column]!r} has "
                    f"{own}. Pick columns of one length, such as {self._listed(alike[:12])}"
                )

    def cells(self, like: int) -> Iterator[tuple[IntArray, "pa.Table"]]:
        from mobydic.tables.arrays import text_table  # it loads Arrow

        rows = len(self._columns[like])
        alike = {
            n: each for n, each in zip(self.names, self._columns, strict=True) if len(each) == rows
        }
        for start in range(0, rows, BLOCK_ROWS):
            parts = (column[start : start + BLOCK_ROWS] for column in alike.values())
            cells = text_table((p if _is_real(p) else p.astype(str) for p in parts), alike)
            yield np.arange(start, start + len(cells)) + 1, cells

    def _blocks(self, columns: list[int]) -> Iterator[TableBlock]:
        for column in columns:
            if not _is_real(array := self._columns[column]):
                kind = {"c": "complex numbers", "M": "dates"}.get(array.dtype.kind, "text")
                raise self._error(f"column {self.names[column]!r} holds {kind}, not real numbers")
        self.require_same_rows(columns)
        for start in range(0, len(self._columns[columns[0]]), BLOCK_ROWS):
            parts = [self._columns[column][start : start + BLOCK_ROWS] for column in columns]
            values = np.stack(parts, axis=1, dtype=np.float64)
            yield TableBlock(values, np.arange(start, start + len(values)) + 1)


def _is_real(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "fiub"


def _arrays(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the arrays inside a variable, each under the name that MATLAB would index it by."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "m":
            calendar = np.datetime_data(value.dtype)[0] in ("Y", "M")  # have no fixed ratio to "s"
            value = (value.astype("m8[s]") if calendar else value) / np.timedelta64(1, "s")
        yield name, value.squeeze()
    elif isinstance(value, dict):
        for field, content in value.items():
            yield from _arrays(f"{name}.{field}", content)
    elif isinstance(value, list) and value:
        yield from _listed_arrays(name, value)


def _listed_arrays(name: str, items: list[Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    if all(isinstance(item, str) for item in items):
        yield name, np.array(items, object)
    elif all(map(_is_scalar, items)):
        yield name, np.array([item.item() if item.size else np.nan for item in items])
    elif all(isinstance(item, dict) and item.keys() == items[0].keys() for item in items):
        for field in items[0]:  # a struct to each sample, or one to each recording
            contents = [item[field] for item in items]
            if all(isinstance(each, str) or _is_scalar(each) for each in contents):
                yield from _listed_arrays(f"{name}.{field}", contents)
            else:
                for number, content in enumerate(contents, 1):
                    yield from _arrays(f"{name}({number}).{field}", content)
    else:
        for number, item in enumerate(items, 1):
            yield from _arrays(f"{name}{{{number}}}", item)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.size <= 1 and _is_real(value)


def _with_breakpoints_spread(arrays: Arrays) -> Arrays:
    """Turn the breakpoints of a table into grids, where their lengths show which axis each is."""
    vectors = {name: array for name, array in arrays.items() if array.ndim == 1}
    for shape in {array.shape: None for array in arrays.values() if array.ndim > 1}:
        axes = [[name for name in vectors if len(vectors[name]) == size] for size in shape]
        # Beside long signals, two or three numbers are limits or settings, and no breakpoints.
        if len(shape) == 2 and min(shape) <= 3 and max(shape) >= ELONGATED * min(shape):
            continue
        if len(set(shape)) < len(shape) or any(len(names) != 1 for names in axes):
            continue
        if all(_is_monotone(vectors[name]) for (name,) in axes):
            grids = np.meshgrid(*(vectors[name] for (name,) in axes), indexing="ij")
            spread = {name: grid for (name,), grid in zip(axes, grids, strict=True)}
            return spread | {name: array for name, array in arrays.items() if name not in spread}
    return arrays


def _square_map(arrays: Arrays) -> str | None:
    """Name a square matrix that comes with just two vectors, both fit to be its breakpoints."""
    for name, array in arrays.items():
        axes = [each for each in arrays.values() if each.shape * 2 == array.shape]
        if len(axes) == 2 and all(map(_is_monotone, axes)):
            alike = [each for each in arrays.values() if each.shape == array.shape]
            return None if _is_grid(alike) else name
    return None


def _is_monotone(vector: NDArray[Any]) -> bool:
    if not _is_real(vector):
        return False
    return bool((vector[1:] > vector[:-1]).all() or (vector[1:] < vector[:-1]).all())


def _columns(name: str, arrays: Arrays) -> list[tuple[str, NDArray[Any]]]:
    """Name the columns of an array. A map is one column, and a wide matrix has them in rows."""
    array = arrays[name]
    if array.ndim != 2 or _is_grid([each for each in arrays.values() if each.shape == array.shape]):
        return [(name, array.ravel(order="F"))]
    rows, columns = array.shape
    lengths = {len(each) for each in arrays.values() if each.ndim == 1}
    matched = columns > rows and columns in lengths
    if matched or (rows not in lengths and columns >= ELONGATED * rows):
        array = array.T
    return [(f"{name}_{number}", column) for number, column in enumerate(array.T, 1)]


def _is_grid(alike: list[NDArray[Any]]) -> bool:
    """Tell matrices with a value for each node of a grid from those with samples in rows.

    Of the matrices from `meshgrid`, one is constant along each axis. Three or more of one squarish
    shape are taken for maps too.
    """
    if len(alike) < 2:
        return False
    along = {
        axis
        for array in alike
        for axis, first in enumerate((array[:1], array[:, :1]))
        if (array == first).all() and not (array == array.flat[0]).all()
    }
    shape = alike[0].shape
    return len(along) == 2 or (len(alike) > 2 and max(shape) < ELONGATED * min(shape))
