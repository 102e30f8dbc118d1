"""The model inside whatever users hand to `save`."""

from typing import Any

import numpy as np

from mobydic.errors import InputError
from mobydic.io.records import record_of
from mobydic.io.saved import Saved
from mobydic.regression.result import Fit
from mobydic.simplicial import Basis, PWASFunction

PLACES = ("result_", "sensor", "controller", "function")  # the more complete come first


def unwrapped(holder: Any) -> Saved:
    """Return the function, sensor or controller, with the record of its fit if it has one."""
    if isinstance(holder, Saved):
        return Saved(unwrapped(holder.model).model, holder.record)
    if isinstance(holder, PWASFunction):
        return Saved(holder)
    if isinstance(holder, Fit):
        return Saved(holder.function, record_of(holder))
    if isinstance(holder, list) and holder and all(hasattr(each, "setWeights") for each in holder):
        return Saved(_summed([each.function for each in holder]))
    from mobydic.control.mpc import TableController  # only now: a function is saved sooner without
    from mobydic.control.sensors import VirtualSensor

    if isinstance(holder, VirtualSensor | TableController):
        return Saved(holder)
    for place in PLACES:
        if (inner := getattr(holder, place, None)) is not None:
            return unwrapped(inner)
    hint = ". Fit it first" if hasattr(holder, "fit") else ""
    raise InputError(
        "model must be a PWAS function, a fit, a sensor or a table controller, not "
        f"{type(holder).__name__}{hint}"
    )


def _summed(parts: list[PWASFunction]) -> PWASFunction:
    """Join the functions of `hierarchicalRidgeRegression`, with their inputs side by side."""
    if len({part.weights.shape[1:] for part in parts}) > 1:
        raise InputError("The functions of a sum must have equally many outputs")
    names = [name for part in parts for name in part.input_names or ()]
    basis = Basis.of(*(part.basis.terms[0].grid for part in parts))
    return PWASFunction(
        basis,
        np.concatenate([part.weights for part in parts]),
        outside=parts[0].outside,
        input_names=tuple(names) if len(set(names)) == basis.inputs else None,
        output_names=parts[0].output_names,
    )
