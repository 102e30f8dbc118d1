"""The user's function, called in batches and checked."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mobydic.arguments import FloatArray, real_array
from mobydic.errors import InputError
from mobydic.threads import BLOCK_ROWS


class Target:
    """Maps rows to rows of float64. A row is all NaN wherever some output is undefined."""

    def __init__(self, func: Any, vectorized: bool = True, name: str = "func") -> None:
        if not callable(func):
            raise InputError(f"{name} must be callable, not {type(func).__name__}")
        self._func: Callable[[FloatArray], Any] = func
        self._vectorized, self.name = vectorized, name
        self.shape: tuple[int, ...] | None = None
        """That of the value at one point, once it is known."""

    def __call__(self, points: FloatArray) -> FloatArray:
        starts = range(0, len(points), BLOCK_ROWS)
        values = np.vstack([self._batch(points[start : start + BLOCK_ROWS]) for start in starts])
        if not np.isfinite(values).all():
            if np.isinf(values).any():
                row, output = np.argwhere(np.isinf(values))[0]
                raise InputError(
                    f"{self.name} is {values[row, output]} at the sample {points[row].tolist()}, "
                    "and no table can hold an infinite value. Move the domain off that point, "
                    "or return NaN there to skip it"
                )
            values[np.isnan(values).any(axis=1)] = np.nan
        return values

    def _batch(self, points: FloatArray) -> FloatArray:
        points = points.copy()  # the function may write to its argument
        with np.errstate(all="ignore"):  # NaN is how it says "undefined"
            result = self._func(points) if self._vectorized else [self._func(x) for x in points]
        values = real_array(result, f"The result of {self.name}")
        if values.ndim not in (1, 2) or len(values) != len(points) or not values.size:
            raise InputError(
                f"{self.name} must return a value or a row for each row that it is given, but "
                f"gave the shape {values.shape} for {points.shape}. If it takes one point at a "
                "time, pass vectorized=False"
            )
        if self.shape not in (None, values.shape[1:]):
            raise InputError(f"{self.name} must return equally many outputs in every call")
        self.shape = values.shape[1:]
        return values.reshape(len(points), -1).astype(np.float64, copy=False)
