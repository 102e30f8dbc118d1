"""Users' arguments as checked values, with errors that name the argument."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from difflib import get_close_matches
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mobydic.errors import InputError

FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.int64]
BoolArray: TypeAlias = NDArray[np.bool_]

LARGEST = float(np.finfo(np.float64).max)


def real_array(value: Any, name: str) -> NDArray[Any]:
    """Return an array of real numbers of any type, without a copy where `value` is one."""
    if type(value) is np.ndarray and value.dtype.kind == "f":
        return value
    if value is None:
        raise InputError(f"{name} must be an array of real numbers, not None")
    try:
        if isinstance(value, np.ma.MaskedArray):  # asarray would uncover the masked entries
            value = np.where(np.ma.getmaskarray(value), np.nan, value.data)
        array = np.asarray(value)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from error
    if array.dtype.kind not in "fiub":
        kind = {"c": "complex numbers", "U": "text", "S": "text"}.get(array.dtype.kind, array.dtype)
        raise InputError(f"{name} must hold real numbers, not {kind}")
    return array


def finite_array(value: Any, name: str) -> FloatArray:
    """Return a read-only float64 copy of an array that must hold no NaN or infinity."""
    array = np.array(real_array(value, name), dtype=np.float64, order="C")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, but holds {array[~np.isfinite(array)][0]}")
    array.flags.writeable = False
    return array


def number(value: Any, name: str, *, least: float = -np.inf) -> float:
    """Return one finite number, which may arrive in an array as it does from MATLAB."""
    if not (type(value) in (int, float) and abs(value) <= LARGEST):
        array = finite_array(value, name)
        if array.size != 1:
            raise InputError(f"{name} must be one number, not an array of shape {array.shape}")
        value = array.item()
    if value < least:
        raise InputError(f"{name} must be at least {least:g}, not {value:g}")
    return float(value)


def whole_number(value: Any, name: str, *, least: int = 0, most: float = np.inf) -> int:
    """Return one whole number, which may arrive as a float such as 8.0."""
    found = number(value, name, least=least)
    if not found.is_integer():
        raise InputError(f"{name} must be a whole number, not {found:g}")
    if found > most:
        raise InputError(f"{name} must be at most {most:g}, not {found:g}")
    return int(found)


def positive(value: Any, name: str) -> float:
    """Return one finite number above 0."""
    found = number(value, name)
    if found <= 0:
        raise InputError(f"{name} must be above 0, not {found:g}")
    return found


def positive_for_each(value: Any, name: str, count: int, each: str = "output") -> FloatArray:
    """Return `count` numbers above 0, from one number or from one for each."""
    given = finite_array(value, name).ravel()
    if len(given) not in (1, count) or (given <= 0).any():
        raise InputError(
            f"{name} must be above 0, as one number or one for each {each}, not {value}"
        )
    return np.broadcast_to(given, count)


def flag(value: Any, name: str) -> bool:
    """Return true or false, which may arrive as 1 or 0."""
    return bool(whole_number(value, name, most=1))


def one_of(value: Any, choices: Collection[str], name: str) -> str:
    """Return `value` if it is among `choices`; otherwise suggest the nearest."""
    if isinstance(value, str) and value in choices:
        return value
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(str(value).lower(), by_lower_case, n=1)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    raise InputError(f"Unknown {name} {value!r}.{hint} Choose from: {', '.join(choices)}")


def is_sequence(value: Any) -> bool:
    """Tell a list, tuple or array of entries from a single value."""
    is_array = getattr(value, "ndim", 0) > 0 and hasattr(value, "__getitem__")
    return is_array or isinstance(value, list | tuple | range)


def entries(value: Any) -> list[Any]:
    """List the entries of a sequence. As in MATLAB, a 1 x n or n x 1 array has n entries."""
    if isinstance(value, np.ndarray) and (not value.ndim or (value.ndim == 2 and 1 in value.shape)):
        value = value.ravel()
    return list(value)


def column_index(column: Any, count: int, names: Sequence[str] | None, what: str) -> int:
    """Return the index of a column that is given by index, or by a name that one column has."""
    if not isinstance(column, str):
        return whole_number(column, f"The {what}", most=count - 1)
    if names is None:
        raise InputError(f"The {what} is the name {column!r}, but the columns have no names")
    if column in names:
        return list(names).index(column)
    places = places_of_name(column, names)
    if len(places) > 1:
        listed = ", ".join(repr(names[place]) for place in places)
        raise InputError(f"The {what}, {column!r}, could be any of {listed}")
    return places[0] if places else list(names).index(one_of(column, names, what))


def places_of_name(name: str, names: Sequence[str]) -> list[int]:
    """List the places of the names that match most closely.

    A name may differ in case, spaces and underscores, and may lack its unit or its struct.
    """
    # The wanted name keeps its unit, since "p [bar]" must not find "p [kPa]".
    spellings: list[tuple[str, Callable[[str], str]]] = [
        (name, str),
        (_loose(name), _loose),
        (_loose(name), _without_unit),
        (_letters(name), _letters),
        (_letters(name), lambda own: _letters(_without_unit(own))),
    ]
    for wanted, spelling in spellings:
        if wanted and (places := [k for k, own in enumerate(names) if spelling(own) == wanted]):
            return places
    return []


def _loose(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def _without_unit(name: str) -> str:
    """Reduce `Speed [rpm]` to `speed`, and the field `meas.Voltage` to `voltage`."""
    return re.sub(r"^([a-z][\w(){}]*\.)+(?=[a-z])|(?<=.)(\[.*\]|\(.*\))$", "", _loose(name))


def _letters(name: str) -> str:
    """Reduce `Fly Ash` and `fly_ash` to `flyash`, and `X(:,2)` and `X_2` to `x2`."""
    return re.sub(r"^[#%]|_|\(:,(\d+)\)$|\((\d+),:\)$", r"\1\2", _loose(name))
