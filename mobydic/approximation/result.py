"""What `approximate` returns."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from mobydic.approximation.error_search import MeasuredErrors
from mobydic.arguments import FloatArray
from mobydic.regression.result import Fit
from mobydic.simplicial import ComposedFunction, ModelParts, PWASFunction


class Exported(NamedTuple):
    """The export that `approximate` was told of, by `dtype` or `max_bytes`."""

    options: dict[str, Any]
    """The arguments with which `export_c` writes it, unless it is given others."""
    bytes: int
    """The size of its weights and knots."""
    worst_error: FloatArray
    """Each output's `max_error`, plus the bounds on rounding the inputs and the arithmetic."""
    is_proven: bool
    """Whether `max_error` was measured at every input code, which makes that a proof."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Approximation(Fit):
    """What `approximate` returns: a `Fit` to samples of a function.

    `max_error` and `test_rmse` are measured at points that the table was not fitted to. With
    `clip`, its `function` is a `ComposedFunction` around the table.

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
    exported: Exported | None = None
    """The options, the size and the error of the export, if `dtype` or `max_bytes` was given."""

    @classmethod
    def of(cls, fit: Fit, errors: MeasuredErrors) -> Self:
        """Add the errors at fresh points to a fit."""
        own = {field.name: getattr(fit, field.name) for field in fields(Fit)}
        return replace(cls(**own, _measured=errors), _test_squares=errors.rms**2)

    def with_function(self, whole: ComposedFunction) -> Self:
        """Return it with its table inside a function that clips it."""
        return replace(self, function=cast(PWASFunction, whole))

    @property
    def max_error(self) -> Any:
        """The largest absolute error that a search found. Only `exported.is_proven` proves it."""
        return self._figure(self._measured.worst)

    @property
    def worst_point(self) -> FloatArray:
        """Where that error is: a point, or a row for each output."""
        return self._measured.where if self.function.value_shape else self._measured.where[0]

    def summary(self) -> str:
        """Return a few lines on the size and the errors."""
        function, found, exported = self.function, self._measured, self.exported
        lines = [
            f"PWAS approximation from {self.rows:,} samples: {size_in_words(self._table)}. "
            + ("At every input code:" if exported and exported.is_proven else "At fresh points:")
        ]
        for name, worst, where, rms in zip(function.output_labels, *found[:3], strict=True):
            place = ", ".join(f"{x:.4g}" for x in where)
            lines.append(f"  {name}: RMS error {rms:.3g}, largest error {worst:.3g} at ({place})")
        if exported:
            errors = ", ".join(f"{error:.3g}" for error in exported.worst_error)
            lines.append(
                f"  In {exported.options['dtype']}: {exported.bytes:,} bytes, and with the "
                f"rounding an error of up to {errors}"
            )
        return "\n".join(lines)

    @property
    def _table(self) -> PWASFunction:
        whole: Any = self.function
        return cast(PWASFunction, whole.table if isinstance(whole, ComposedFunction) else whole)

    def model_parts(self) -> ModelParts:
        """Return what `save`, the plots and the exports read."""
        options = self.exported.options if self.exported else None
        return ModelParts(
            self.function, source=self, max_error=self._measured.worst, export_options=options
        )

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
