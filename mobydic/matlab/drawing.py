"""`plot([sec], [idx])`: its arguments, and the picture of a function that is no table."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mobydic.arguments import FloatArray, finite_array, whole_number
from mobydic.errors import InputError
from mobydic.matlab.options import is_empty, is_struct, output_indices, read_options

POINTS = {1: 401, 2: 61}  # along each axis of a curve, and of a surface


def plot_arguments(
    sec: Any, idx: Any, domain: FloatArray, outputs: int
) -> tuple[dict[int, float], list[int]]:
    """Return the value at which `sec` holds each input, and the outputs. Indices are from 0."""
    if idx is None and not is_struct(sec):
        sec, idx = None, sec
    given, inputs = read_options(sec, {"dim": (), "val": ()}, "sec"), domain.shape[1]
    dims, values = (finite_array(given[key], f"sec.{key}").ravel() for key in ("dim", "val"))
    held = [whole_number(dim, "sec.dim", least=1, most=inputs) - 1 for dim in dims]
    if not len(values) == len(held) == len(set(held)) < inputs:
        raise InputError(
            "sec needs different inputs in dim and a value for each in val, and must leave "
            "an input to draw along"
        )
    low, high = domain[:, held]
    if ((values < low) | (values > high)).any():
        raise InputError(f"sec.val must lie in the domain, but is {values.tolist()}")
    at = dict(zip(held, values.tolist(), strict=True))
    return at, output_indices(1 if is_empty(idx) else idx, outputs)


def plot_samples(
    on_rows: Callable[[FloatArray], FloatArray],
    domain: FloatArray,
    names: tuple[Sequence[str], Sequence[str]],
    sec: Any,
    idx: Any,
    ax: Any,
) -> Any:
    """Draw a curve or a surface along the first two inputs that are not held, with gaps for NaN.

    Further inputs are held in the middle of the domain. `names` has the inputs' and the outputs'.
    """
    from mobydic.plot.canvas import plain, single

    at, outputs = plot_arguments(sec, idx, domain, len(names[1]))
    free = [k for k in range(domain.shape[1]) if k not in at]
    if not np.isfinite(domain[:, free]).all():
        raise InputError("The domain is unbounded, so there is no range to draw over")
    along, at = free[:2], at | {k: domain[:, k].mean() for k in free[2:]}
    mesh = np.meshgrid(
        *(np.linspace(low, high, POINTS[len(along)]) for low, high in domain.T[along])
    )
    points = np.empty((mesh[0].size, domain.shape[1]))
    points[:, along] = np.column_stack([axis.ravel() for axis in mesh])
    points[:, list(at)] = list(at.values())
    values, drawn = on_rows(points), []
    for output in outputs:
        axes = single(ax, "3d" if len(along) == 2 else None)
        draw = axes.plot_surface if len(along) == 2 else axes.plot
        draw(*mesh, values[:, output].reshape(mesh[0].shape))
        labels = [*(names[0][k] for k in along), names[1][output]]
        axes.set(**{f"{a}label": plain(label) for a, label in zip("xyz", labels, strict=False)})
        axes.set_title(plain(", ".join(f"{names[0][k]} = {at[k]:.4g}" for k in sorted(at))))
        drawn.append(axes)
    return drawn if len(drawn) > 1 else drawn[0]
