"""A model beside the record of its fit."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Saved(NamedTuple):
    """What a model file holds."""

    model: Any
    """A `PWASFunction`, a `VirtualSensor` or a `TableController`."""
    record: Mapping[str, Any] | None = None
    """How its function was fitted, if that is known."""
