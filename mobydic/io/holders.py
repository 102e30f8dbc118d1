"""What `save` keeps of a model."""

from typing import Any

from mobydic.io.records import record_of
from mobydic.io.saved import Saved
from mobydic.regression.results.result import Fit
from mobydic.simplicial.holders import model_of


def unwrapped(holder: Any) -> Saved:
    """Return the function, sensor or controller, with the record of its fit if it has one."""
    if isinstance(holder, Saved):
        return Saved(unwrapped(holder.model).model, holder.record)
    saved = Saved(model := model_of(holder))
    if saved.kind != "function":
        return saved
    return Saved(saved.function, record_of(model) if isinstance(model, Fit) else None)
