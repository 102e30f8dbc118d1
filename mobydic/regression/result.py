"""What `fit` returns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.regression.regress import Regression
from mobydic.regularisation.paths import dof_at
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
        """The method that found the weights."""
        return self._regression.solver

    @cached_property
    def dof(self) -> Any:
        """The effective number of parameters: the trace of the hat matrix. One for each lam."""
        problem, curve = self._regression.problem, self._regression.curve
        known = dict(zip(curve.lam, curve.dof, strict=True)) if curve else {}
        for lam in set(self._regression.lam) - set(known):
            known[lam] = dof_at(problem, lam)
        dofs = np.array([known[lam] for lam in self._regression.lam])
        return dofs if np.ndim(self.lam) else float(dofs[0])

    @property
    def dof_is_estimated(self) -> bool:
        """Whether the problem was so large that `dof` comes from seeded random probes."""
        return self._regression.problem.probes is not None


def per_output(values: FloatArray, function: PWASFunction) -> Any:
    """Return a figure as a number if the function's values are numbers."""
    return values if function.weights.ndim == 2 else float(values[0])
