"""What every export returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray, IntArray
from mobydic.export.description import Description
from mobydic.export.fixed_point import FixedPoint
from mobydic.export.floating_point import FloatingPoint


class Verification(NamedTuple):
    """A check that passed."""

    points: int
    """The number of points, or of a sensor's steps, that ran."""
    error: FloatArray
    """Each output's largest distance from Python inside the domain, in its own units."""

    def __str__(self) -> str:
        errors = ", ".join(f"{error:.3g}" for error in self.error)
        return f"Passed on {self.points:,} points; largest error {errors}"


@dataclass(frozen=True, eq=False)
class Report:
    """The files of an export, the size of its constants, and its accuracy."""

    name: str
    """The name of the entry point or the entity."""
    files: tuple[Path, ...]
    """The paths written."""
    bytes: int
    """The size of the weights, in all their copies, and of the tables that describe the axes."""
    numbers: FixedPoint | FloatingPoint = field(repr=False)
    """The function's constants, as the code holds them."""
    description: Description = field(repr=False)
    """What the code's header says about the signals."""

    @property
    def model(self) -> FixedPoint | None:
        """The bit-exact model, whose `x` and `y` hold the scaling. Floating point has none."""
        return self.numbers if isinstance(self.numbers, FixedPoint) else None

    @property
    def output_range(self) -> FloatArray:
        """Two rows: limits on each output in the domain. For a sum they may not be reached."""
        return self.numbers.layout.output_range.copy()

    @property
    def worst_error(self) -> FloatArray:
        """Each output's whole error at the same inputs: that of approximating and of rounding."""
        return self.approximation_error + self.rounding_error

    @property
    def approximation_error(self) -> FloatArray:
        """The `max_error` of an approximation or a controller, and 0 for any other table."""
        return self.numbers.layout.approximation_error.copy()

    @property
    def rounding_error(self) -> FloatArray:
        """For each output, a bound on the distance from the Python table at the same inputs."""
        return self.numbers.worst_error

    @property
    def input_error(self) -> FloatArray:
        """For each output, the most that rounding physical inputs to the input type adds."""
        return self.numbers.input_error

    def _summary(self, kind: str, cost: str) -> str:
        lines = [
            f"{self.name}: {kind}, {self.description.size}",
            f"{self.bytes:,} bytes of constants; {cost}",
            *self.description.signals,
            "Files: " + ", ".join(path.name for path in self.files),
        ]
        return "\n  ".join(lines)


def measure_codes(model: FixedPoint, codes: IntArray, results: IntArray) -> Verification:
    """Compare output codes with the Python function at the same input codes."""
    function = model.layout.function
    points = np.clip(model.x.decode(codes), *function.domain)
    errors = model.y.decode(results) - function(points).reshape(results.shape)
    return Verification(len(codes), np.abs(errors).max(axis=0))
