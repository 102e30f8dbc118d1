"""A model beside the record of its fit."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from mobydic.simplicial import PWASFunction


class Saved(NamedTuple):
    """What a model file holds."""

    model: Any
    """A `PWASFunction`, a `VirtualSensor` or a `TableController`."""
    record: Mapping[str, Any] | None = None
    """How its function was fitted, if that is known."""

    @property
    def kind(self) -> str:
        """One of "function", "sensor" and "controller"."""
        if hasattr(self.model, "taps"):  # isinstance would load the whole control package
            return "sensor"
        return "controller" if hasattr(self.model, "mpc") else "function"

    @property
    def function(self) -> "PWASFunction":
        """The model's table."""
        function: PWASFunction = getattr(self.model, "function", self.model)
        return function
