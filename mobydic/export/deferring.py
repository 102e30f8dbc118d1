"""How a model of a higher layer, which is more than one function, takes over its own export."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any, TypeVar, cast

from mobydic.errors import InputError
from mobydic.simplicial.holders import model_of

Export = TypeVar("Export", bound=Callable[..., Any])


def defers(export: Export) -> Export:
    """Hand the call to the model's own method of the same name, if it has one."""

    @wraps(export)
    def call(f: Any, *arguments: Any, **options: Any) -> Any:
        model = model_of(f)
        if (own := getattr(model, export.__name__, None)) is None:
            return export(model, *arguments, **options)
        given = {key: value for key, value in options.items() if value is not None}
        for key in sorted(given.keys() - signature(own).parameters):
            raise InputError(f"{export.__name__} takes no {key} for a {type(model).__name__}")
        return own(*arguments, **given)

    return cast(Export, call)
