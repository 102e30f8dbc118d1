"""Which columns of a data file a saved model reads, and their rows as its arguments."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.cli import values
from mobydic.cli.files import matched, resolver
from mobydic.data.files import with_codes
from mobydic.errors import InputError
from mobydic.io import Saved
from mobydic.simplicial import PWASFunction
from mobydic.simplicial.composed import AnyFunction
from mobydic.tables.logs import Logs

if TYPE_CHECKING:
    from mobydic.control.sensors import Validation, VirtualSensor


def input_columns(saved: Saved, table: Logs, given: Sequence[str] | None = None) -> list[str]:
    """Return the columns that a model reads: by name or, if it has no names, by position.

    `given` holds the texts of --inputs, where the command has that flag for this.
    """
    if saved.kind == "sensor":
        labels, named = saved.model.signals.u + saved.model.signals.y, True
        used = list(range(len(labels)))
    else:
        function = saved.function
        labels, named, used = function.input_labels, bool(function.input_names), _used(function)
    if given:
        columns = values.names(given, resolver(table))
        if len(columns) != len(labels):
            raise InputError(f"--inputs needs a column for each of {', '.join(labels)}")
        return [columns[k] for k in used]
    try:
        return matched(table, [labels[k] for k in used])
    except InputError as error:
        if not named and len(table.numeric) == len(labels):
            table.note(f"Read {', '.join(table.numeric)} as {', '.join(labels)}")
            return [table.numeric[k] for k in used]
        if given is None:
            raise
        raise InputError(
            f"{error}. Name the columns for {', '.join(labels)} with --inputs"
        ) from error


def as_points(function: AnyFunction, rows: FloatArray) -> FloatArray:
    """Return rows of `input_columns` with a filler for each input that is not read."""
    points = np.zeros((len(rows), function.inputs))
    for k, levels in function.input_levels.items():
        points[:, k] = levels.codes[0]
    points[:, _used(function)] = rows
    return points


def coded(function: AnyFunction, table: Logs, columns: Sequence[str]) -> Logs:
    """Return the table with codes for the labels among its `input_columns`."""
    return with_codes(table, columns, narrowed(function).input_levels)


def narrowed(function: AnyFunction) -> AnyFunction:
    """Return the function of `input_columns` alone."""
    used = list(_used(function))
    names = tuple(function.input_labels[k] for k in used)
    if not isinstance(function, PWASFunction):
        if function.coordinates is None or not function.is_sum_on_combinations:
            return function  # which reads every input
        domain, coordinates = function.domain[:, used], function.coordinates[:, [*used, -1]]
        return replace(function, domain=domain, coordinates=coordinates, input_names=names)
    return replace(function, basis=function.basis.of_inputs(used), input_names=names)


def as_signals(sensor: "VirtualSensor", rows: FloatArray) -> list[FloatArray | None]:
    """Return u and y from rows that start with them."""
    u, y, _ = np.hsplit(rows, [len(sensor.signals.u), sensor.signals.measured])
    return [part if part.shape[1] else None for part in (u, y)]


def free_run(sensor: "VirtualSensor", rows: FloatArray, known: int | None = None) -> "Validation":
    """Score a sensor on rows of u, y and z, starting from the first `known` true values of z.

    By default that is none if the sensor can start cold, and otherwise as many as it reads back.
    """
    found, z = sensor.identification, rows[:, sensor.signals.measured :]
    if known is None:
        known = 0 if found and found.cold_start else sensor.depth
    u, y = as_signals(sensor, rows)
    return sensor.validate(u, y, z, z[:known])


def _used(function: AnyFunction) -> list[int]:
    """List the inputs that some term reads. The others have an infinite domain."""
    return [k for k in range(function.inputs) if np.isfinite(function.domain[0, k])]
