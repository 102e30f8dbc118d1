"""What `fit` returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.regression.constraints import Constraint
from mobydic.regression.regress import Regression
from mobydic.regularisation.search import Curve
from mobydic.simplicial import PWASFunction


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted function, and how it came about.

    A figure is a number if y was a vector, and otherwise an array with an entry an output.
    """

    function: PWASFunction
    lam: Any
    """As given, or as chosen for each output."""
    rmse: Any
    """The weighted root-mean-square error on the training rows."""
    test_rmse: Any
    """The same on the test rows, or None without them."""
    curve: Curve | None
    """The trials of the search for lam, or None if there was none."""
    left_out: tuple[int, ...]
    """The input columns that were left out because they are constant."""
    _regression: Regression = field(repr=False)

    @property
    def solver(self) -> str:
        """The method that found the weights: a QP back end only if a constraint was active."""
        return self._regression.solver

    @property
    def active(self) -> tuple[Constraint, ...]:
        """The constraints that changed the fit. The others held anyway."""
        return self._regression.active

    @property
    def dof(self) -> Any:
        """The effective number of parameters: the trace of the hat matrix.

        It is one number if `lam` is, unless constraints have made the outputs differ.
        """
        dofs = np.array([freedom.dof for freedom in self._regression.freedom])
        return dofs if np.ndim(self.lam) or (self.active and len(dofs) > 1) else float(dofs[0])

    @property
    def dof_is_estimated(self) -> bool:
        """Whether the problem was so large that `dof` comes from seeded random probes."""
        if not self.active:
            return self._regression.problem.probes is not None
        return any(freedom.is_estimated for freedom in self._regression.freedom)


def per_output(values: FloatArray, function: PWASFunction) -> Any:
    """Return a figure as a number if the function's values are numbers."""
    return values if function.weights.ndim == 2 else float(values[0])
