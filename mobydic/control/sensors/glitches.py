"""Lone wild values of z, a single one of which would otherwise decide the whole search.

They are found as by a Hampel filter: a value's *leap* is its distance from the running median.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import median_filter

from mobydic.arguments import BoolArray, FloatArray
from mobydic.control.sensors.recurrence import Recurrence

NEIGHBOURHOOD = 5  # values in the running median, which then ignores two wild ones
FEWEST = 30  # values of z: fewer cannot show what is usual
# A wild leap is far above the noise, and also large enough to matter.
USUAL_QUANTILE, TIMES_USUAL = 0.9, 10.0
LARGE_LEAP = 0.25  # of the range of the medians
# The sensor copies a recording's first rows, so it cannot vouch for them. A leap there may be a
# true transient unless it is this many times that range.
LARGE_FIRST_LEAP = 2.0


def find_glitches(sensor: Recurrence, recordings: Sequence[FloatArray]) -> list[BoolArray]:
    """Mark the values of z that leap far from their neighbours, where the sensor does not follow.

    The sensor was trained with them, so a true peak, which u and y explain, is not marked.
    The result has an array of rows x estimates for each recording.
    """
    measured = sensor.signals.measured
    z = np.vstack(recordings)[:, measured:]
    medians = np.vstack([_medians(values[:, measured:]) for values in recordings])
    leaps = np.abs(z - medians)
    spread = np.nanmax(medians, axis=0) - np.nanmin(medians, axis=0)
    usual = np.nanquantile(leaps, USUAL_QUANTILE, axis=0)
    marks = leaps > np.maximum(TIMES_USUAL * usual, LARGE_LEAP * spread)
    marks &= np.isfinite(z).sum(axis=0) >= FEWEST
    if marks.any():
        own = np.vstack([_own_leaps(sensor, values) for values in recordings])
        starting = np.concatenate([np.arange(len(values)) < sensor.depth for values in recordings])
        unexplained = np.abs(z - medians - own) > leaps / 2
        marks &= np.where(starting[:, None], leaps > LARGE_FIRST_LEAP * spread, unexplained)
    return np.split(marks, np.cumsum([len(values) for values in recordings])[:-1])


def _medians(z: FloatArray) -> FloatArray:
    """Return each column's running median, which steps over the gaps."""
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
