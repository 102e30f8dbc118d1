"""A picture of a virtual sensor's free run."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from mobydic.arguments import column_index, positive
from mobydic.control.sensors import Validation
from mobydic.errors import InputError
from mobydic.plot.canvas import panels, plain


def validation(
    result: Validation, *, output: int | str = 0, period: float | None = None, ax: Any = None
) -> Any:
    """Draw an estimate over the true signal, and its error below, on two sets of axes.

    Stray samples are marked, and rows that the figures leave out are shaded. With a sampling
    `period`, the rows are drawn against time.
    """
    if not isinstance(result, Validation):
        raise InputError(f"This plot needs the result of validate, not a {type(result).__name__}")
    k, rows = column_index(output, len(result.names), result.names, "output"), len(result.scored)
    actual, estimate = (each.reshape(rows, -1)[:, k] for each in (result.actual, result.estimate))
    times = np.arange(rows) * (1.0 if period is None else positive(period, "period"))
    if ax is None:
        ax = plt.figure(layout="constrained").subplots(2, sharex=True, height_ratios=(2, 1))
    top, bottom = axes = panels(ax, 2)
    top.plot(times, actual, color="0.3", linewidth=1, label="true")
    top.plot(times, estimate, linewidth=1, label="estimate")
    for label, strays in (
        ("missing sample", result.missing),
        ("outside the domain", result.outside),
    ):
        if len(strays):
            top.plot(times[strays], estimate[strays], "x", label=label)
    bottom.plot(times, estimate - actual, linewidth=1)
    bottom.axhline(0, color="0.3", linewidth=1)
    if first := np.argmax(result.scored):
        for each in axes:
            each.axvspan(0, times[first], color="0.92", zorder=0)
    rmse, most = np.ravel(result.rmse)[k], np.ravel(result.max_error)[k]
    top.set_title(f"Free run: RMSE {rmse:.3g}, largest error {most:.3g}", fontsize="medium")
    top.set_ylabel(plain(result.names[k]))
    top.legend(loc="upper right")
    bottom.set(xlabel="sample" if period is None else "time", ylabel="error")
    return axes
