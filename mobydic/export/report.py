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
    """A check that passed: how many points ran, and each output's largest error inside the domain.

    The error is measured against the Python function, in the outputs' own units.
    """

    points: int
    error: FloatArray

    def __str__(self) -> str:
        errors = ", ".join(f"{error:.3g}" for error in self.error)
        return f"Passed on {self.points:,} points; largest error {errors}"


@dataclass(frozen=True, eq=False)
class Report:
    """The files of an export, the size of its constants, and its accuracy."""

    name: str
    files: tuple[Path, ...]
    bytes: int
    numbers: FixedPoint | FloatingPoint = field(repr=False)
    description: Description = field(repr=False)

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
        """For each output, a bound on the distance from the function at the same inputs."""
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
