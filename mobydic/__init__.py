"""Piecewise-affine simplicial (PWAS) regression: lookup tables fitted to data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mobydic.approximation import Approximation, approximate
from mobydic.control.sensors import StraySampleWarning, VirtualSensor, identify
from mobydic.errors import (
    ConvergenceError,
    InfeasibleError,
    InputError,
    MobydicError,
    NoRootError,
    NoRootWarning,
    OutsideDomainError,
    TooLargeError,
)
from mobydic.export import export_c, export_vhdl
from mobydic.matlab import hierarchicalRidgeRegression, ridgeRegression
from mobydic.regression.adapting import Adapter
from mobydic.regression.constraints import (
    Bounds,
    Concave,
    Convex,
    Fixed,
    LinearRows,
    Locked,
    Monotone,
)
from mobydic.regression.fit import fit
from mobydic.regression.result import Fit
from mobydic.regression.structure import Structure
from mobydic.simplicial import Basis, Grid, PWASFunction, Term

if TYPE_CHECKING:
    from mobydic.regularisation.inverse import (
        SparseSolution,
        TikhonovSolution,
        elastic_net,
        lasso,
        tikhonov,
    )

__all__ = [
    "Adapter",
    "Approximation",
    "Basis",
    "Bounds",
    "Concave",
    "ConvergenceError",
    "Convex",
    "Fit",
    "Fixed",
    "Grid",
    "InfeasibleError",
    "InputError",
    "LinearRows",
    "Locked",
    "MobydicError",
    "Monotone",
    "NoRootError",
    "NoRootWarning",
    "OutsideDomainError",
    "PWASFunction",
    "SparseSolution",
    "StraySampleWarning",
    "Structure",
    "Term",
    "TikhonovSolution",
    "TooLargeError",
    "VirtualSensor",
    "approximate",
    "elastic_net",
    "export_c",
    "export_vhdl",
    "fit",
    "hierarchicalRidgeRegression",
    "identify",
    "lasso",
    "ridgeRegression",
    "tikhonov",
]


def __getattr__(name: str) -> Any:
    """Load `mobydic.plot` and `mobydic.sklearn` on first use: each brings a large library."""
    if name in ("plot", "sklearn"):
        return import_module(f"mobydic.{name}")
    if name in __all__:  # only the names of linear inverse problems are not loaded yet
        return getattr(import_module("mobydic.regularisation.inverse"), name)
    raise AttributeError(f"module 'mobydic' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
