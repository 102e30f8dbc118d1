"""From a tolerance in the outputs' own units to the shortest word that meets it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray, finite_array
from mobydic.errors import InputError
from mobydic.export.fixed_point import FixedPoint
from mobydic.export.layout import TableLayout
from mobydic.export.scaling import ShortWordError

Width = TypeVar("Width")


def first_within(
    quantise: Callable[[Width], FixedPoint], widths: Sequence[Width], tolerance: ArrayLike | None
) -> FixedPoint:
    """Return the model of the first width that holds the codes and is within the tolerance."""
    for width in widths[:-1]:
        with suppress(ShortWordError):
            return _within(quantise(width), tolerance)
    return _within(quantise(widths[-1]), tolerance)


def allowed_rounding(tolerance: ArrayLike, layout: TableLayout) -> FloatArray:
    """Return what each output's tolerance leaves for rounding, after the table's own error."""
    given, outputs = finite_array(tolerance, "tolerance").ravel(), layout.function.outputs
    if len(given) not in (1, outputs) or (given <= 0).any():
        raise InputError(
            f"tolerance must be positive, and one number or one an output, not {given.tolist()}"
        )
    allowed: FloatArray = given - layout.approximation_error
    if (allowed <= 0).any():
        k = int(np.argmin(allowed))
        raise InputError(
            f"Before any rounding, output {k} is off by up to {layout.approximation_error[k]:.3g} "
            f"from what the table approximates, which is more than the tolerance "
            f"{np.broadcast_to(given, outputs)[k]:g}. Give a larger tolerance, or approximate "
            "more closely"
        )
    return allowed


def _within(model: FixedPoint, tolerance: ArrayLike | None) -> FixedPoint:
    """Return the model, or raise `ShortWordError` if its error can pass the tolerance."""
    if tolerance is None:
        return model
    allowed = allowed_rounding(tolerance, model.layout)
    error = model.worst_error + model.input_error
    if (error > allowed).any():
        k = int(np.argmax(error / allowed))
        own = model.layout.approximation_error[k]
        raise ShortWordError(
            f"With {model.x.word.bits}-bit inputs and {model.y.word.bits}-bit outputs, output {k} "
            f"can be off by {own + error[k]:.3g}, which is more than the tolerance "
            f"{own + allowed[k]:g}"
        )
    return model
