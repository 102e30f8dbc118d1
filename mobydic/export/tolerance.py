"""From a tolerance in the outputs' own units to the shortest word that meets it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray, finite_array
from mobydic.errors import InputError
from mobydic.export.fixed_point import FixedPoint
from mobydic.export.layout import Layout
from mobydic.export.scaling import MAX_BITS, MIN_BITS, Word


def word_length(f: Any, tolerance: ArrayLike) -> int:
    """Return the fewest bits of signed inputs and outputs that keep f within a tolerance.

    The tolerance, one number or one an output, covers the rounding of the inputs too.
    """
    layout = Layout.of(f)
    words = map(Word, range(MIN_BITS, MAX_BITS + 1))
    return first_within(
        (FixedPoint.of(layout, word, word) for word in words), tolerance
    ).x.word.bits


def first_within(models: Iterable[FixedPoint], tolerance: ArrayLike | None) -> FixedPoint:
    """Return the first model that is within the tolerance at every point of the domain."""
    for model in models:
        if tolerance is None:
            return model
        allowed = checked_tolerance(tolerance, model.layout)
        error = model.worst_error + model.input_error
        if (error <= allowed).all():
            return model
    worst = int(np.argmax(error / allowed))
    raise InputError(
        f"With {model.x.word.bits}-bit inputs and {model.y.word.bits}-bit outputs, output {worst} "
        f"can be off by {error[worst]:.3g}, which is more than the tolerance {allowed[worst]:g}"
    )


def checked_tolerance(tolerance: ArrayLike, layout: Layout) -> FloatArray:
    """Return a tolerance for each output."""
    allowed, outputs = finite_array(tolerance, "tolerance").ravel(), layout.function.outputs
    if len(allowed) not in (1, outputs) or (allowed <= 0).any():
        raise InputError(
            f"tolerance must be positive, and one number or one an output, not {allowed.tolist()}"
        )
    return np.broadcast_to(allowed, outputs)
