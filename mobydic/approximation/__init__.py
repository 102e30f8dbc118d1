"""Tables for functions that can be evaluated anywhere: on a given grid, or to a given error."""

from mobydic.approximation.approximate import approximate
from mobydic.approximation.result import Approximation

__all__ = ["Approximation", "approximate"]
