"""Lone wild values of z, a single one of which would otherwise decide the whole search."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import median_filter

from mobydic.arguments import BoolArray, FloatArray
from mobydic.control.sensors.recurrence import Recurrence

NEIGHBOURHOOD = 5  # values, whose median is blind to two wild ones
FEWEST = 30  # values from which to tell what is usual
UNUSUAL = 10.0  # times the leap that nine values in ten stay below
LARGE = 0.25  # of the range of the medians
NO_START = 2.0  # of that range: in the first rows, which nothing explains, less may be a transient


def find_glitches(sensor: Recurrence, recordings: Sequence[FloatArray]) -> list[BoolArray]:
    """Mark the values of z that leap far from their neighbours, where the sensor does not follow.

    The sensor was trained with them, so a true peak, which u and y explain, is not marked.
    """
    measured = sensor.signals.measured
    z = np.vstack(recordings)[:, measured:]
    medians = np.vstack([_medians(values[:, measured:]) for values in recordings])
    leaps = np.abs(z - medians)
    spread = np.nanmax(medians, axis=0) - np.nanmin(medians, axis=0)
    marks = leaps > np.maximum(UNUSUAL * np.nanquantile(leaps, 0.9, axis=0), LARGE * spread)
    marks &= np.isfinite(z).sum(axis=0) >= FEWEST
    if marks.any():
        own = np.vstack([_own_leaps(sensor, values) for values in recordings])
        starting = np.concatenate([np.arange(len(values)) < sensor.depth for values in recordings])
        unexplained = np.abs(z - medians - own) > leaps / 2
        marks &= np.where(starting[:, None], leaps > NO_START * spread, unexplained)
    return np.split(marks, np.cumsum([len(values) for values in recordings])[:-1])


def _medians(z: FloatArray) -> FloatArray:
    medians = z.copy()
    for column in medians.T:
        if (known := ~np.isnan(column)).sum() >= NEIGHBOURHOOD:
            column[known] = median_filter(column[known], NEIGHBOURHOOD, mode="mirror")
    return medians


def _own_leaps(sensor: Recurrence, values: FloatArray) -> FloatArray:
    """Return the leaps of a free run, seen in the rows in which z is known."""
    u, y, z = np.hsplit(values, [len(sensor.signals.u), sensor.signals.measured])
    estimate = sensor.run(u, y, z[: sensor.depth]).estimate.reshape(z.shape)
    estimate[np.isnan(z)] = np.nan
    return estimate - _medians(estimate)
