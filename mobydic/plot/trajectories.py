"""Closed-loop runs over time."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mobydic.control.mpc import Trajectory
from mobydic.errors import InputError
from mobydic.plot.canvas import panels, plain

LINE_STYLES = ("-", "--", "-.")


def closed_loop(
    runs: Trajectory | Sequence[Trajectory] | Mapping[str, Trajectory],
    *,
    names: Sequence[str] | None = None,
    ax: Any = None,
) -> NDArray[Any]:
    """Draw runs side by side, such as `{"exact": a, "table": b}`: a panel a state and input."""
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
    for i in run.tracked:
        axes[i].step(run.time, run.reference[:, i], "k:", where="post", label="reference")
    for panel, name in zip(axes, names, strict=True):
        panel.set(xlabel="time", ylabel=plain(name))
    axes[run.tracked[0] if run.tracked else 0].legend()
    return axes
