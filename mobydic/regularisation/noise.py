"""What is known of the noise: stated as a level, or estimated from repeated measurements."""

from typing import Any, NamedTuple

import numpy as np

from mobydic.arguments import FloatArray, finite_array, one_of
from mobydic.errors import InputError


class Noise(NamedTuple):
    """A standard deviation for each output, and a factor on it for each row if they differ."""

    level: FloatArray | None = None
    by_row: FloatArray | None = None
    mean: FloatArray | None = None
    """The mean of repeated measurements, as a column."""

    @property
    def variance(self) -> FloatArray | None:
        """Each output's variance in a row of weight 1."""
        return None if self.level is None else self.level**2


def checked_noise(
    noise: Any, repeats: Any, rows: int, outputs: int, weights: FloatArray | None = None
) -> Noise:
    """Read the options `noise` and `repeats`, of which the second has a column a measurement.

    Where no level is stated the repeats give one for all rows, or with "rows" one for each.
    """
    mean = None
    if repeats is not None:
        measured = checked_repeats(repeats, rows)
        if outputs > 1:
            raise InputError(f"repeats are measurements of one output, but there are {outputs}")
        mean = measured.mean(axis=1, keepdims=True)
        if noise is None or isinstance(noise, str):
            variances = measured.var(axis=1, ddof=1)
            if noise is None:
                variances = np.mean(
                    variances if weights is None else (weights * variances)[weights > 0]
                )
            else:
                one_of(noise, ["rows"], "noise")
            if not np.all(variances > 0):
                raise InputError("repeats must differ, or they say nothing of the noise")
            noise = np.sqrt(variances)
    if noise is None:
        return Noise()
    levels = finite_array(noise, "noise")
    if not (levels > 0).all():
        raise InputError(f"noise must be above 0, but holds {levels.min():g}")
    if levels.size == rows > 1 and levels.shape in ((rows,), (rows, 1)):
        return Noise(np.ones(outputs), levels.ravel(), mean)
    if levels.size not in (1, outputs):
        raise InputError(
            f"noise must be one number, one for each of the {rows} rows, or one an output, not of "
            f"shape {levels.shape}"
        )
    return Noise(np.broadcast_to(levels.ravel(), outputs), None, mean)


def checked_repeats(repeats: Any, rows: int) -> FloatArray:
    """Return repeated measurements, a column each."""
    measured = finite_array(repeats, "repeats")
    if measured.ndim != 2 or len(measured) != rows or measured.shape[1] < 2:
        raise InputError(
            f"repeats must have {rows} rows and a column for each of two or more measurements, "
            f"not the shape {measured.shape}"
        )
    return measured
