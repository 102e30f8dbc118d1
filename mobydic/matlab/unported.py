"""The toolbox's names that are not ported. Calling one raises an error that says so."""

from collections.abc import Callable
from typing import Any, NoReturn

from mobydic.errors import InputError

SWITCHED = "mobydic has no switched systems, controllers or observers, and no discontinuous tables"
REGIONS = (
    "mobydic solves the exact law at each point, and lists no regions and no search tree. For a "
    "function with a partition, use ApproxMPCctrl"
)
REGION_METHODS = (
    "getFunction",
    "getNumberOfRegions",
    "plotPartition",
    "computeTree",
    "hasTree",
    "plotTree",
)


def not_ported(name: str, reason: str) -> Callable[..., NoReturn]:
    """Return a function or a method that refuses every call."""

    def refuse(*arguments: Any, **named: Any) -> NoReturn:
        raise InputError(f"{name} is not ported: {reason}")

    refuse.__name__, refuse.__doc__ = name, f"Not ported: {reason}."
    return refuse


def is_switched(name: str) -> bool:
    """Tell whether a name is that of one of the toolbox's switched classes."""
    return name in ("pwaSys", "discontinuousPwasFunction") or name.startswith("switched")
