"""How a model of a higher layer, which is more than one function, takes over its own export."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Export = TypeVar("Export", bound=Callable[..., Any])


def defers(export: Export) -> Export:
    """Hand the call to the model's own method of the same name, if it has one."""

    @wraps(export)
    def call(f: Any, *arguments: Any, **options: Any) -> Any:
        own = getattr(f, export.__name__, None)
        return own(*arguments, **options) if own else export(f, *arguments, **options)

    return cast(Export, call)
