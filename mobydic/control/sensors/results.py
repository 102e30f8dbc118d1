"""What a sensor's runs and its identification report."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mobydic.arguments import BoolArray, FloatArray, IntArray

LISTED_ROWS = 5  # keeps a warning to one line


class StraySampleWarning(UserWarning):
    """A run met samples that were missing or outside the sensor's domain, and went on.

    Example:
        >>> import warnings, numpy as np, mobydic
        >>> u = np.linspace(0, 1, 50)
        >>> sensor = mobydic.identify(u, None, 2 * u, windows=(1, 0, 0), structure="linear")
        >>> with warnings.catch_warnings(record=True) as caught:
        ...     warnings.simplefilter("always", mobydic.StraySampleWarning)
        ...     sensor.simulate([0.25, np.nan]).round(3).tolist()
        [0.5, 0.5]
        >>> print(caught[0].message)
        The run met 1 sample missing, and held (row 1)
    """


@dataclass(frozen=True, eq=False)
class Run:
    """The estimates of a free run, and the rows in which u or y strayed."""

    estimate: FloatArray
    """An estimate of z for every row."""
    missing: IntArray
    """The rows with a value that is not finite. The value before it was used."""
    outside: IntArray
    """The rows with a value outside the domain. The nearest value inside was used."""

    def warn(self, first: int = 0) -> None:
        """Warn of the stray rows, numbered from `first`. The warning points to the user's call."""
        kinds = {"missing, and held": self.missing, "outside the domain, and clamped": self.outside}
        notes = []
        for what, rows in kinds.items():
            if len(rows):
                listed = ", ".join(map(str, rows[:LISTED_ROWS] + first))
                if len(rows) > LISTED_ROWS:
                    listed += ", ..."
                noun = "sample" if len(rows) == 1 else "samples"
                notes.append(f"{len(rows)} {noun} {what} (row {listed})")
        if notes:
            warnings.warn("The run met " + "; ".join(notes), StraySampleWarning, stacklevel=3)


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Run):
    """A free run beside the true z. With several estimates, each figure is a vector."""

    actual: FloatArray
    """The true z."""
    scored: BoolArray
    """The rows that the figures cover. Gaps in z are left out too."""
    names: tuple[str, ...]
    """The names of the estimated signals."""

    @property
    def error(self) -> FloatArray:
        """The estimate less the true value, in every row."""
        return self.estimate - self.actual

    @property
    def rmse(self) -> Any:
        """The root-mean-square error."""
        return np.sqrt(np.nanmean(self.error[self.scored] ** 2, axis=0))

    @property
    def max_error(self) -> Any:
        """The largest absolute error."""
        return np.nanmax(np.abs(self.error[self.scored]), axis=0)

    @property
    def bias(self) -> Any:
        """The mean error."""
        return np.nanmean(self.error[self.scored], axis=0)

    @property
    def fit_percent(self) -> Any:
        """100 (1 - RMSE / the standard deviation of z): 0 is no better than z's mean."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return 100 * (1 - self.rmse / np.nanstd(self.actual[self.scored], axis=0))

    def __repr__(self) -> str:
        figures = np.column_stack([self.rmse, self.max_error, self.bias, self.fit_percent])
        lines = [
            f"Free run scored on {self.scored.sum()} of {len(self.scored)} samples; "
            f"{len(self.missing)} missing, {len(self.outside)} outside the domain"
        ]
        for name, (rmse, most, bias, fit) in zip(self.names, figures, strict=True):
            lines.append(
                f"{name}: RMSE {rmse:.4g}, max {most:.4g}, bias {bias:.3g}, fit {fit:.1f}%"
            )
        return "\n  ".join(lines)


class Identification(NamedTuple):
    """How a sensor came about. The errors are estimates for a free run on a new recording."""

    structure: str
    """The kind of sensor that was given or chosen, such as "additive"."""
    held_out_rmse: FloatArray
    """The root-mean-square error of each estimated signal."""
    one_step_held_out_rmse: FloatArray
    """That of the same structure before refinement, and at least `held_out_rmse`."""
    refined: bool
    """Whether the weights were refined on the free-run error."""
    cold_start: bool
    """Whether the runs started from the mean of z, and not from true values."""
    trials: int
    """The number of sensors that the search tried."""
    glitches: tuple[tuple[int, int], ...] = ()
    """The recording and the row of each wild value of z that was left out."""
    caveats: tuple[str, ...] = ()
    """Why `held_out_rmse` is far above the error on held-out blocks of the data, if it is."""
