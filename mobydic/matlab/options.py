"""MATLAB's values in Python: structs, cell arrays, `[]`, and objects that never change."""

from collections.abc import Mapping
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import FloatArray, entries, finite_array, one_of, real_array, whole_number
from mobydic.errors import InputError
from mobydic.simplicial.partition import checked_domain

MAX_SIGNALS = 1000  # of one kind; a larger count is a slip, and would fill the memory


class Value:
    """An object that never changes, as in MATLAB: a setter returns a new one."""

    def disp(self) -> None:
        """Print a description."""
        print(self)

    def _with(self, **attributes: Any) -> Self:
        changed = copy(self)
        vars(changed).update(attributes)
        return changed


def is_empty(value: Any) -> bool:
    """Tell whether a value stands for `[]`."""
    if isinstance(value, list | tuple):
        return not value
    return value is None or (isinstance(value, np.ndarray) and value.size == 0)


def is_struct(value: Any) -> bool:
    """Tell whether a value is a mapping, or a struct as `scipy.io.loadmat` returns it."""
    value = _unboxed(value)
    if isinstance(value, np.ndarray | np.void):
        return value.dtype.names is not None and value.size == 1
    return isinstance(value, Mapping) or hasattr(value, "_fieldnames")


def is_cell(value: Any) -> bool:
    """Tell whether a value is a list, a tuple or an object array."""
    return isinstance(value, list | tuple) or (
        isinstance(value, np.ndarray) and value.dtype == object
    )


def cell(value: Any, name: str) -> list[Any]:
    """Return the entries of a cell array."""
    if not is_cell(value):
        raise InputError(f"{name} must be a list, as for a cell array, not {type(value).__name__}")
    return entries(value)


def text(value: Any) -> Any:
    """Unwrap a string from the array that `scipy.io.loadmat` puts it in."""
    return value.item() if isinstance(value, np.ndarray) and value.size == 1 else value


def strings(value: Any, count: int) -> tuple[str, ...]:
    """Return `count` names, given as a cell array, an array of text or one string."""
    is_text = isinstance(value, str) or (isinstance(value, np.ndarray) and value.dtype.kind == "U")
    listed = np.ravel(value).tolist() if is_text else list(map(text, cell(value, "names")))
    if len(listed) != count or not all(isinstance(name, str) for name in listed):
        raise InputError(f"names must be {count} strings, not {value!r}")
    return tuple(listed)


def default_names(letter: str, count: int) -> tuple[str, ...]:
    """Return the names that the toolbox gives signals: x_1, x_2 and so on."""
    return tuple(f"{letter}_{k + 1}" for k in range(count))


def signal_sizes(**counts: Any) -> dict[str, int]:
    """Return the checked length of each signal. `[]` is 0."""
    return {
        signal: whole_number(
            0 if is_empty(count) else count,
            f"n{signal}",
            least=int(signal in "xu"),
            most=MAX_SIGNALS,
        )
        for signal, count in counts.items()
    }


def output_indices(idx: Any, outputs: int) -> list[int]:
    """Return indices from 0 for `idx`, which counts from 1. `[]` means every output."""
    given = range(1, outputs + 1) if is_empty(idx) else real_array(idx, "idx").ravel()
    return [whole_number(k, "idx", least=1, most=outputs) - 1 for k in given]


def given_once(values: list[Any], name: str) -> Any:
    """Return the one value that is not empty, if there is one."""
    given = [value for value in values if not is_empty(value)]
    if len(given) > 1:
        raise InputError(f"{name} is given twice")
    return given[0] if given else None


def as_columns(value: Any, rows: int, name: str) -> NDArray[Any]:
    """Return points as columns. A vector is one point, unless a point is one number."""
    points = real_array(value, name)
    if points.ndim < 2:
        points = points.reshape((1, -1) if rows == 1 else (-1, 1))
    if points.ndim > 2 or len(points) != rows:
        raise InputError(
            f"{name} must have a column a point and {rows} rows, not the shape {points.shape}"
        )
    return points


def shaped_like(given: Any, result: FloatArray) -> FloatArray:
    """Return a vector as a column if the argument that it follows from was one."""
    return result[:, None] if np.ndim(given) == 2 else result


def fields(value: Any, name: str) -> dict[str, Any]:
    """Return a struct's fields. `[]` has none."""
    if is_empty(value):
        return {}
    if not is_struct(value):
        raise InputError(f"{name} must be a mapping, as for a struct, not {type(value).__name__}")
    value = _unboxed(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, np.ndarray | np.void):
        return dict(zip(value.dtype.names or (), value.item(), strict=True))
    return {field: getattr(value, field) for field in value._fieldnames}


def read_options(value: Any, defaults: Mapping[str, Any], name: str = "options") -> dict[str, Any]:
    """Return the struct's fields over the defaults. An empty field takes its default."""
    options = dict(defaults)
    for key, given in fields(value, name).items():
        one_of(key, defaults, f"field of {name}")
        if not is_empty(given):
            options[key] = given
    return options


def read_box(value: Any, dims: int | None) -> FloatArray:
    """Return the two rows of a struct with `xmin` and `xmax`."""
    given = read_options(value, {"xmin": None, "xmax": None}, "domain")
    low, high = (finite_array(ends, f"domain['{key}']").ravel() for key, ends in given.items())
    if len(low) != len(high):
        raise InputError(f"domain has {len(low)} entries in xmin but {len(high)} in xmax")
    return checked_domain([low, high], dims, "domain")


def _unboxed(value: Any) -> Any:
    """Take a struct out of the 1 x 1 object array that `struct_as_record=False` puts it in."""
    boxed = isinstance(value, np.ndarray) and value.dtype == object and value.size == 1
    return value.item() if boxed and hasattr(value.item(), "_fieldnames") else value
