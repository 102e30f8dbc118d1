"""The model inside whatever users hand to a plot, an export or `save`."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.errors import InputError
from mobydic.simplicial.basis import Basis
from mobydic.simplicial.function import PWASFunction

# Where an estimator, an incremental fit, the MATLAB classes and an opened file keep their model.
PLACES = ("result_", "result", "sensor", "controller", "model")


@dataclass(frozen=True, eq=False, repr=False)
class Approximant(PWASFunction):
    """A table that stands in for another function, and remembers how far from that it is."""

    max_error: FloatArray | None = field(default=None, init=False)
    """An entry an output. `replace` drops it, since it would not hold for other weights."""

    @classmethod
    def of(cls, function: PWASFunction, max_error: Any) -> Self:
        """Attach an error that was measured to a table."""
        table = cls(**{each.name: getattr(function, each.name) for each in fields(PWASFunction)})
        object.__setattr__(table, "max_error", np.array(max_error, np.float64))
        return table


def model_of(holder: Any) -> Any:
    """Return a function, or what adds to one as its `function`: a fit, sensor or controller."""
    if isinstance(holder, list) and holder and all(hasattr(each, "setWeights") for each in holder):
        return _summed([each.function for each in holder])
    inner = (getattr(holder, place, None) for place in PLACES)
    model = next((each for each in inner if each is not None), holder)
    if isinstance(getattr(model, "function", model), PWASFunction):
        return model
    hint = ". Fit it first" * hasattr(holder, "fit")
    hint += ". Approximate it first" * (hasattr(holder, "approximate") or hasattr(model, "horizon"))
    raise InputError(
        "The model must be a PWAS function, a fit, a sensor or a table controller, not "
        f"{type(holder).__name__}{hint}"
    )


def function_of(holder: Any) -> PWASFunction:
    """Return the table of any model."""
    model = model_of(holder)
    function: PWASFunction = getattr(model, "function", model)
    return function


def approximation_error_of(holder: Any) -> FloatArray:
    """Return each output's largest error against what a model approximates: a function or a law.

    It is 0 where the table is all that there is, as for a fit to data.
    """
    measured = getattr(model_of(holder), "max_error", None)
    errors = np.full(function_of(holder).outputs, 0.0 if measured is None else measured)
    return np.fmax(errors, 0)  # NaN where the search found no point with a value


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
