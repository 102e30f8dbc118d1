"""Pictures of signals over time: a virtual sensor's free run, and closed loops."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import column_index, positive
from mobydic.control.mpc import Trajectory
from mobydic.control.sensors import Validation
from mobydic.errors import InputError
from mobydic.plot.canvas import panels, plain

LINE_STYLES = ("-", "--", "-.")


def validation(
    result: Validation, *, output: int | str = 0, period: float | None = None, ax: Any = None
) -> Any:
    """Draw an estimate over the true signal, and its error below, on two sets of axes.

    Samples that are missing or outside the domain are marked. The first rows, which the errors
    leave out, are shaded.

    Args:
        result: What a sensor's `validate` returned.
        output: The estimated signal to draw, by index or name.
        period: The sampling period, to draw against time.
        ax: Two sets of axes. None makes a figure.

    Example:
        >>> import numpy as np
        >>> from mobydic import identify, plot
        >>> u = np.random.default_rng(0).random(100)  # simulated
        >>> z = 2 * u
        >>> sensor = identify(u, None, z, windows=1, structure="full", grid=1, lam=1e-3)
        >>> top, bottom = plot.validation(sensor.validate(u, None, z), period=0.1)
        >>> bottom.get_xlabel(), bottom.get_ylabel()
        ('time', 'error')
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


def closed_loop(
    runs: Trajectory | Sequence[Trajectory] | Mapping[str, Trajectory],
    *,
    names: Sequence[str] | None = None,
    ax: Any = None,
) -> NDArray[Any]:
    """Draw runs side by side, such as `{"exact": a, "table": b}`: a panel a state and input.

    Args:
        runs: One result of `simulate`, a list of them, or a mapping from labels to them.
        names: The names of the states, and then of the inputs.
        ax: As many axes as there are panels. None makes a figure.

    Example:
        >>> from mobydic import plot
        >>> from mobydic.control.mpc import MPC, LinearSystem, simulate
        >>> law = MPC(LinearSystem(A=1, B=1, dt=1), horizon=1, Q=1, R=1)
        >>> axes = plot.closed_loop(simulate(law, [4], 10), names=["level", "flow"])
        >>> [ax.get_ylabel() for ax in axes]
        ['level', 'flow']
    """
    if not isinstance(runs, Mapping):
        listed = runs if isinstance(runs, Sequence) else [runs]
        runs = {f"run {i}": run for i, run in enumerate(listed)}
    if not runs or not all(isinstance(run, Trajectory) for run in runs.values()):
        raise InputError("runs must hold one or more results of simulate")
    (states, inputs), *others = {(run.state.shape[1], run.input.shape[1]) for run in runs.values()}
    if others:
        raise InputError("runs must all have the same states and inputs")
    names = names or [*(f"x{i}" for i in range(states)), *(f"u{i}" for i in range(inputs))]
    if len(names) != states + inputs:
        raise InputError(f"names must name the {states} states, then the {inputs} inputs")

    axes = panels(ax, states + inputs)
    for (label, run), style in zip(runs.items(), cycle(LINE_STYLES), strict=False):
        for i, signal in enumerate(np.hstack([run.state, run.input]).T):
            held = "steps-post" if i >= states else "default"
            axes[i].plot(run.time, signal, style, drawstyle=held, label=plain(str(label)))
        if run.estimate is not None:
            for panel, estimate in zip(axes, run.estimate.T[:states], strict=False):
                panel.plot(run.time, estimate, ":", label=f"{plain(str(label))}, estimate")
    for i in run.tracked:
        axes[i].step(run.time, run.reference[:, i], "k:", where="post", label="reference")
    for panel, name in zip(axes, names, strict=True):
        panel.set(xlabel="time", ylabel=plain(name))
    axes[run.tracked[0] if run.tracked else 0].legend()
    return axes
