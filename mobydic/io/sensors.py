"""The "sensor" of a model file."""

from collections import defaultdict
from typing import Any

import numpy as np

from mobydic.control.sensors import VirtualSensor
from mobydic.control.sensors.results import Identification
from mobydic.control.sensors.signals import (
    MAX_LAG,
    Combination,
    Regressor,
    Signals,
    Tap,
    summands_of,
)
from mobydic.errors import InputError, TooLargeError
from mobydic.io.functions import MAX_COLUMNS
from mobydic.io.json_text import Fields
from mobydic.simplicial import PWASFunction


def written(sensor: VirtualSensor) -> dict[str, Any]:
    """Return the fields."""
    signals, found = sensor.signals, sensor.identification
    content = {
        "u": signals.u,
        "y": signals.y,
        "z": signals.z,
        "signals": [tap.signal for tap in sensor.taps],
        "lags": [tap.lag for tap in sensor.taps],
        "level": sensor.level,
        "lower": sensor.limits[0],
        "upper": sensor.limits[1],
    }
    added = [
        (column, *sample, gain)
        for column, tap in enumerate(sensor.taps)
        for sample, gain in summands_of(tap)[1:]
    ]
    if added:
        keys = "inputs", "signals", "lags", "gains"
        content["added"] = dict(zip(keys, map(list, zip(*added, strict=True)), strict=True))
    if sensor.incremental:
        content["incremental"] = True
    if found is None:
        return content
    history = {
        "structure": found.structure,
        "held_out_rmse": found.held_out_rmse,
        "one_step_held_out_rmse": found.one_step_held_out_rmse,
        "refined": bool(found.refined),
        "cold_start": bool(found.cold_start),
        "trials": found.trials,
        "glitch_recordings": [recording for recording, _ in found.glitches],
        "glitch_rows": [row for _, row in found.glitches],
    }
    if found.caveats:
        history["caveats"] = found.caveats
    return content | {"identification": history}


def read(fields: Fields, function: PWASFunction) -> VirtualSensor:
    """Return the sensor around its function."""
    signals = Signals(fields.texts("u"), fields.texts("y"), fields.texts("z"))
    if len(signals.names) > MAX_COLUMNS:
        raise TooLargeError(f"its sensor has more than {MAX_COLUMNS:,} signals")
    taps: list[Regressor] = list(_samples(fields))
    if fields.has("added"):
        taps = _combined(taps, fields.part("added"))
    level, outputs = fields.array("level", len(signals.names)), len(signals.z)
    limits = np.array([fields.array("lower", outputs), fields.array("upper", outputs)])
    holds_a_number = (limits[0] <= limits[1]) & (limits[0] < np.inf) & (limits[1] > -np.inf)
    if not (signals.measured and np.isfinite(level).all() and holds_a_number.all()):
        raise InputError("a sensor needs a signal in u or y, finite levels, and limits in order")
    found = None
    if fields.has("identification"):
        found = _identification(fields.part("identification"), outputs)
    incremental = fields.has("incremental") and fields.flag("incremental")
    return VirtualSensor(
        function, signals, tuple(taps), level, limits, found, incremental=incremental
    )


def _samples(fields: Fields) -> list[Tap]:
    pairs = _pairs(fields.counts("signals"), fields.counts("lags", MAX_LAG), "signals and lags")
    return [Tap(*pair) for pair in pairs]


def _combined(taps: list[Regressor], fields: Fields) -> list[Regressor]:
    """Return the regressors with the samples that are added to them."""
    columns, samples = fields.counts("inputs", len(taps) - 1), _samples(fields)
    if len(columns) != len(samples):
        raise InputError("the lists of added samples must be equally long")
    added = defaultdict(list)
    gains = fields.array("gains", len(samples)).tolist()
    for column, sample, gain in zip(columns, samples, gains, strict=True):
        added[column].append((sample, gain))
    return [
        Combination(tap.signal, tap.lag, tuple(added[column])) if column in added else tap
        for column, tap in enumerate(taps)
    ]


def _identification(fields: Fields, outputs: int) -> Identification:
    return Identification(
        fields.text("structure"),
        fields.array("held_out_rmse", outputs),
        fields.array("one_step_held_out_rmse", outputs),
        fields.flag("refined"),
        fields.flag("cold_start"),
        fields.count("trials"),
        _pairs(fields.counts("glitch_recordings"), fields.counts("glitch_rows"), "glitches"),
        fields.texts("caveats") if fields.has("caveats") else (),
    )


def _pairs(
    first: tuple[int, ...], second: tuple[int, ...], what: str
) -> tuple[tuple[int, int], ...]:
    if len(first) != len(second):
        raise InputError(f"the two lists of {what} must be equally long")
    return tuple(zip(first, second, strict=True))
