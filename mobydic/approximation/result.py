"""What `approximate` returns."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from mobydic.approximation.error_search import MeasuredErrors
from mobydic.arguments import FloatArray
from mobydic.regression.result import Fit
from mobydic.simplicial import ModelParts, PWASFunction


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Approximation(Fit):
    """What `approximate` returns: a `Fit` to samples of a function.

    `max_error` and `test_rmse` are measured at points that the table was not fitted to.

    Example:
        The best line through x^2 on 0 to 1 is x - 1/8.

        >>> import mobydic
        >>> line = mobydic.approximate(lambda X: X[:, 0] ** 2, [[0], [1]], 1, loss="minimax")
        >>> line.function.weights.round(3)
        array([-0.125,  0.875])
        >>> round(line.max_error, 3)
        0.125
    """

    _measured: MeasuredErrors

    @classmethod
    def of(cls, fit: Fit, errors: MeasuredErrors) -> Self:
        """Add the errors at fresh points to a fit."""
        own = {field.name: getattr(fit, field.name) for field in fields(Fit)}
        return replace(cls(**own, _measured=errors), _test_squares=errors.rms**2)

    @property
    def max_error(self) -> Any:
        """The largest absolute error that a search of fresh points found. It is not a proof."""
        return self._figure(self._measured.worst)

    @property
    def worst_point(self) -> FloatArray:
        """Where that error is: a point, or a row for each output."""
        return self._measured.where if self.function.weights.ndim == 2 else self._measured.where[0]

    def summary(self) -> str:
        """Return a few lines on the size and the errors."""
        function, found = self.function, self._measured
        lines = [
            f"PWAS approximation from {self.rows:,} samples: {size_in_words(function)}. "
            "At fresh points:"
        ]
        for name, worst, where, rms in zip(function.output_labels, *found[:3], strict=True):
            place = ", ".join(f"{x:.4g}" for x in where)
            lines.append(f"  {name}: RMS error {rms:.3g}, largest error {worst:.3g} at ({place})")
        return "\n".join(lines)

    def model_parts(self) -> ModelParts:
        """Return what `save`, the plots and the exports read."""
        return ModelParts(self.function, source=self, max_error=self._measured.worst)

    def __repr__(self) -> str:
        return f"<Approximation: weights {self.function.size}, max_error {self.max_error}>"


def size_in_words(table: PWASFunction) -> str:
    """Say how many weights and intervals a function of one term has."""
    intervals = " x ".join(map(str, table.basis.terms[0].grid.intervals))
    return f"{table.size:,} weights on {intervals} intervals"


def as_minimax(fit: Fit, weights: FloatArray, rss: FloatArray) -> Fit:
    """Return the fit with minimax weights, and their weighted squared residuals."""
    function = replace(fit.function, weights=np.reshape(weights, fit.function.weights.shape))
    solution = replace(fit._solution, weights=weights, rss=rss)
    return replace(fit, function=function, loss="minimax", _solution=solution)
