"""Users' u, y and z as recordings: arrays of samples x signals, with NaN in the gaps."""

from typing import Any

import numpy as np

from mobydic.arguments import FloatArray, entries, is_sequence, real_array
from mobydic.control.sensors.signals import KINDS, Signals
from mobydic.data.columns import by_label
from mobydic.errors import InputError
from mobydic.simplicial.points import by_name, column_names, is_pandas, named_row

PLAUSIBLE_SIGNALS = 16  # a table with more columns than this, and than rows, is taken as transposed


def read_recordings(
    u: Any, y: Any, z: Any, signals: Signals | None = None
) -> tuple[Signals, list[FloatArray]]:
    """Return the signals' names, from the data unless given, and each recording's array."""
    listed = [_listed(value) for value in (u, y, z)]
    count = len(listed[2])
    if not count:
        raise InputError("z must hold the samples of the signal to estimate")
    for kind, tables in zip(KINDS, listed, strict=True):
        if len(tables) not in (0, count):
            raise InputError(f"{kind} holds {len(tables)} recordings but z holds {count}")
    signals = signals or Signals(*map(_names, listed, KINDS))
    recordings = []
    for k in range(count):
        tables = [each[k] if each else None for each in listed]
        recordings.append(side_by_side(signals, tables, f"[{k}]" if count > 1 else ""))
    return signals, recordings


def side_by_side(signals: Signals, tables: list[Any], suffix: str = "") -> FloatArray:
    """Join one recording's u, y and perhaps z. Whatever is not finite becomes NaN.

    pandas objects are paired by their index, in the order of the first. In messages, `suffix`
    follows an argument's name.
    """
    parts, order = {}, None
    for kind, table in zip(KINDS, tables, strict=False):
        if names := getattr(signals, kind):
            if is_pandas(table):
                order = order or (table.index, kind + suffix)
                table = by_label(table, kind + suffix, *order)
            _refuse_swap(table, names, signals, kind + suffix)
            parts[kind + suffix] = signal_columns(table, names, kind + suffix)
        elif not is_absent(table):
            raise InputError(f"The sensor has no signals in {kind}, so {kind} must be None")
    (first, rows), *others = ((name, len(part)) for name, part in parts.items())
    for name, length in others:
        if length != rows:
            raise InputError(
                f"{name} has {length} rows but {first} has {rows}. Each needs a row a sample"
            )
    values = np.hstack(list(parts.values()), dtype=np.float64)
    values[np.isinf(values)] = np.nan
    return values


def signal_columns(table: Any, names: tuple[str, ...], argument: str) -> FloatArray:
    """Return a column for each name. A vector is one signal, or else one sample of several."""
    array = real_array(_in_order(table, names, argument), argument)
    if array.ndim < 2 and (len(names) == 1 or array.size == len(names)):
        array = array.reshape(-1, len(names))
    if array.ndim != 2 or array.shape[1] != len(names):
        columns = "1 column" if len(names) == 1 else f"{len(names)} columns"
        raise InputError(
            f"{argument} must have a row a sample and {columns}, not the shape {array.shape}"
        )
    return array


def _in_order(table: Any, names: tuple[str, ...], argument: str) -> Any:
    """Pick from a data frame, or one row of it, by name. Numbered signals may go by position."""
    if (row := named_row(table, names)) is not None:
        table = row
    if not (found := column_names(table)):
        return table
    kind, count = argument[0], len(names)
    unnamed = names in (numbered(kind, count), tuple(f"{kind}{k + 1}" for k in range(count)))
    return table if unnamed and not set(names) <= set(found) else by_name(table, names, argument)


def numbered(kind: str, count: int) -> tuple[str, ...]:
    """Return the names of signals that came with none: u, or u0, u1 and so on."""
    return (kind,) if count == 1 else tuple(f"{kind}{i}" for i in range(count))


def is_absent(value: Any) -> bool:
    """Tell whether an argument stands for no signals at all."""
    return value is None or (
        len(value) == 0 if isinstance(value, list | tuple) else _has_empty_shape(value)
    )


def is_vector(z: Any) -> bool:
    """Tell whether z, or its first recording, came with no axis for the signals."""
    return np.ndim(_listed(z)[0]) < 2


def _refuse_swap(table: Any, names: tuple[str, ...], signals: Signals, argument: str) -> None:
    """A lone column goes by position, unless it bears the name of another of the signals."""
    name = getattr(table, "name", None)
    if len(names) == 1 and names[0] not in KINDS and name != names[0] and name in signals.names:
        raise InputError(f"{argument} must be the signal {names[0]!r}, not {name!r}")


def _has_empty_shape(value: Any) -> bool:
    return 0 in getattr(value, "shape", ())


def _listed(value: Any) -> list[Any]:
    """Return an argument as a list of recordings.

    Plain lists of numbers in a list are ambiguous. They are the rows of one recording if they are
    equally long, and no longer than their count. Otherwise each is a recording.
    """
    if is_absent(value):
        return []
    cells = isinstance(value, np.ndarray) and value.dtype == object
    parts = entries(value) if cells or isinstance(value, list | tuple) else []
    if parts and all(map(is_absent, parts)):
        return []
    if not parts or not all(map(is_sequence, parts)):
        return [value]
    flat = all(isinstance(part, list | tuple) and not any(map(is_sequence, part)) for part in parts)
    lengths = set(map(len, parts)) if flat else set()
    return [value] if len(lengths) == 1 and min(lengths) <= len(parts) else parts


def _names(tables: list[Any], kind: str) -> tuple[str, ...]:
    if not tables:
        return ()
    if isinstance(name := getattr(tables[0], "name", None), str):
        return (name,)
    if names := column_names(tables[0]):
        return names
    shape = real_array(tables[0], kind).shape
    if len(shape) == 2 and shape[1] > max(shape[0], PLAUSIBLE_SIGNALS):
        raise InputError(f"{kind} must have a row a sample, not the shape {shape}. Transpose it")
    return numbered(kind, shape[1] if len(shape) > 1 else 1)
