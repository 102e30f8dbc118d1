"""The "sensor" of a model file."""

from typing import Any

import numpy as np

from mobydic.control.sensors import VirtualSensor
from mobydic.control.sensors.results import Identification
from mobydic.control.sensors.signals import MAX_LAG, Signals, Tap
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
    taps = _pairs(fields.counts("signals"), fields.counts("lags", MAX_LAG), "signals and lags")
    level, outputs = fields.array("level", len(signals.names)), len(signals.z)
    limits = np.array([fields.array("lower", outputs), fields.array("upper", outputs)])
    holds_a_number = (limits[0] <= limits[1]) & (limits[0] < np.inf) & (limits[1] > -np.inf)
    if not (signals.measured and np.isfinite(level).all() and holds_a_number.all()):
        raise InputError("a sensor needs a signal in u or y, finite levels, and limits in order")
    found = None
    if fields.has("identification"):
        found = _identification(fields.part("identification"), outputs)
    return VirtualSensor(function, signals, tuple(Tap(*tap) for tap in taps), level, limits, found)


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
