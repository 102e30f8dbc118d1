"""`Model`: what `save`, the plots and the exports take.

A model is a table and what goes with it. Each kind of model gives those as its `ModelParts`, and
one that wraps another, as an estimator wraps a fit, gives the parts of that one. So the code that
saves, draws or exports reads one record, and never looks into the model itself.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from inspect import signature
from typing import Any, Protocol, Self, TypeAlias, TypeGuard, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray
from mobydic.errors import InputError
from mobydic.simplicial.basis import Basis
from mobydic.simplicial.function import ModelParts, PWASFunction
from mobydic.writing import Folder


@runtime_checkable
class Model(Protocol):
    """Whatever can be saved, plotted or exported."""

    def model_parts(self) -> ModelParts:
        """Return the table and what goes with it, or raise `InputError` if there is none yet."""


ModelLike: TypeAlias = Model | Sequence[Model]
"""A model, or the list of functions that stands for their sum in the MATLAB toolbox."""


def parts_of(model: ModelLike) -> ModelParts:
    """Return the parts of a user's argument, or raise `InputError` if it is no model."""
    if _is_model(model):
        return model.model_parts()
    if isinstance(model, list) and model and all(map(_is_model, model)):
        listed = [each.model_parts() for each in model]
        if all(each.is_summand for each in listed):
            return ModelParts(_summed([each.function for each in listed]))
    raise InputError(
        "The model must be a PWAS function, a fit, a sensor or a table controller, not "
        f"{type(model).__name__}. A formula or an exact MPC law must be approximated first. For "
        "the code of an observer or of an exact law, export an EmbeddedSystem"
    )


@dataclass(frozen=True, eq=False, repr=False)
class Approximant(PWASFunction):
    """A table that stands in for another function, and remembers how far from that it is."""

    max_error: FloatArray | None = field(default=None, init=False)
    """An entry an output. `replace` drops it, since it would not hold for other weights."""
    export_options: Mapping[str, Any] | None = field(default=None, init=False)
    """Those of `export_c` that it was made for. `replace` drops them too."""

    @classmethod
    def of(
        cls,
        function: PWASFunction,
        max_error: ArrayLike,
        export_options: Mapping[str, Any] | None = None,
    ) -> Self:
        """Attach a measured error to a table, and any export that it aims at."""
        table = cls(**{each.name: getattr(function, each.name) for each in fields(PWASFunction)})
        object.__setattr__(table, "max_error", np.array(max_error, np.float64))
        object.__setattr__(table, "export_options", export_options)
        return table

    def model_parts(self) -> ModelParts:
        """Return the table with its error."""
        return ModelParts(self, max_error=self.max_error, export_options=self.export_options)


class StatefulModel(ABC):
    """A model that keeps a state between calls: a virtual sensor or an embedded system.

    Its generated code is more than a table's. So `export_c` and the others hand it the options that
    its own method names, and refuse the rest. Each method returns a report of its own kind.
    """

    @abstractmethod
    def export_c(self, folder: Folder, name: str = ...) -> Any:
        """Write the model as C."""

    @abstractmethod
    def export_vhdl(self, folder: Folder, name: str = ...) -> Any:
        """Write the model as VHDL."""

    @abstractmethod
    def export_matlab(self, folder: Folder, name: str = ...) -> Any:
        """Write the model as a MATLAB function."""


def stateful_of(model: ModelLike | StatefulModel) -> StatefulModel | None:
    """Return the model that keeps a state, if the argument is one or wraps one."""
    source = model if isinstance(model, StatefulModel) else parts_of(model).source
    return source if isinstance(source, StatefulModel) else None


def own_export(model: StatefulModel, export: str, folder: Folder, **options: Any) -> Any:
    """Call a model's own export with the options that are not None. Refuse any that it lacks."""
    method = getattr(model, export)
    given = {key: value for key, value in options.items() if value is not None}
    for key, value in sorted(given.items()):
        try:
            signature(method).bind(folder, **{key: value})
        except TypeError:
            raise InputError(f"{export} takes no {key} for this {type(model).__name__}") from None
    return method(folder, **given)


def _is_model(value: object) -> TypeGuard[Model]:
    """Tell whether a value is a model. A model's class has the method too, but is not one."""
    return callable(getattr(value, "model_parts", None)) and not isinstance(value, type)


def _summed(functions: list[PWASFunction]) -> PWASFunction:
    """Return the sum of functions of one term each, with their inputs side by side."""
    if len({each.weights.shape[1:] for each in functions}) > 1:
        raise InputError("The functions of a sum must have equally many outputs")
    names = [name for each in functions for name in each.input_names or ()]
    basis = Basis.of(*(each.basis.terms[0].grid for each in functions))
    return PWASFunction(
        basis,
        np.concatenate([each.weights for each in functions]),
        outside=functions[0].outside,
        input_names=tuple(names) if len(set(names)) == basis.inputs else None,
        output_names=functions[0].output_names,
    )
