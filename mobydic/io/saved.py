"""A model beside the record of its fit.

`import mobydic.io` loads this module, so it imports no numerical library.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, cast

if TYPE_CHECKING:
    from mobydic.simplicial import ModelParts
    from mobydic.simplicial.composed import AnyFunction


class Saved(NamedTuple):
    """What a model file holds, as `read` returns it.

    Example:
        >>> import mobydic
        >>> f = mobydic.PWASFunction.from_table([0, 1, 3], [0, 10, 12])
        >>> saved = mobydic.io.read(mobydic.save(f, "gain.json"))
        >>> saved.kind, saved.function.size, saved.record
        ('function', 3, None)
    """

    model: Any
    """A `PWASFunction`, a `VirtualSensor` or a `TableController`."""
    record: Mapping[str, Any] | None = None
    """How its function was fitted, if that is known."""

    @property
    def kind(self) -> str:
        """One of "function", "sensor" and "controller"."""
        return self.model_parts().kind

    @property
    def function(self) -> "AnyFunction":
        """The model's whole function."""
        return cast("AnyFunction", self.model_parts().whole)

    def model_parts(self) -> "ModelParts":
        """Return what `save`, the plots and the exports read."""
        return self.model.model_parts()
