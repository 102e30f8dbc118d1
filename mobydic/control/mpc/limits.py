"""Limits on the signals of an MPC problem, at steps of its horizon."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from mobydic.arguments import FloatArray, finite_array, is_sequence, one_of, whole_number
from mobydic.control.mpc.system import matrix
from mobydic.errors import InputError
from mobydic.regression.constraints.kinds import limits

SIGNALS = ("x", "u", "p", "d", "y", "r")


class LimitRows(NamedTuple):
    """lower <= matrix @ [x; u; p; d; y; r] <= upper, at each of the steps."""

    matrix: FloatArray
    lower: FloatArray
    upper: FloatArray
    steps: tuple[int, ...]
    soft: bool


@dataclass(frozen=True, eq=False)
class Limit:
    """lower <= signal <= upper. Each side is None, one number, or a number an entry.

    `signal` is "x", "u", "p", "d", "y" or "r" (the run-time reference), of which `index` may pick
    entries. Or it is a sum of matrices times signals, such as `{"x": [1, -2], "u": 0.5}`.
    `steps` count from 0. They default to the whole horizon: 0 to N for x and y, and 0 to N - 1
    wherever u takes part. `soft` limits share one slack s, which costs 1e4 s^2.
    """

    signal: str | Mapping[str, Any]
    lower: Any = None
    upper: Any = None
    _: KW_ONLY
    index: Any = None
    steps: Any = None
    soft: bool = False

    def rows(self, sizes: Mapping[str, int], horizon: int) -> LimitRows:
        """Check it against the signals' lengths, and return it as rows."""
        terms = self._terms(sizes)
        count = len(next(iter(terms.values())))
        name = f"The limit on {', '.join(terms)}"
        if any(len(term) != count for term in terms.values()):
            raise InputError(f"{name} must have equally many rows in each of its matrices")
        sides = limits(self.lower, self.upper, name[0].lower() + name[1:])
        for side in sides:
            if len(side) not in (1, count):
                raise InputError(f"{name} has {count} rows but {len(side)} bounds")
        lower, upper = (np.broadcast_to(side, count) for side in sides)
        rows = np.hstack([terms.get(each, np.zeros((count, sizes[each]))) for each in SIGNALS])
        if self.steps is None:
            used = {signal for signal, term in terms.items() if term.any()}
            steps = list(range(horizon if "u" in used else horizon + 1 if used & {*"xy"} else 1))
        else:
            given = finite_array(self.steps, "steps").ravel()
            steps = [whole_number(step, f"A step of t{name[1:]}", most=horizon) for step in given]
        return LimitRows(rows, lower, upper, tuple(sorted(set(steps))), bool(self.soft))

    def _terms(self, sizes: Mapping[str, int]) -> dict[str, FloatArray]:
        if not isinstance(self.signal, Mapping):
            size = _size(self.signal, sizes)
            picks = range(size) if self.index is None else indices(self.index, size, "index")
            return {self.signal: np.eye(size)[list(picks)]}
        if self.index is not None or not self.signal:
            raise InputError("A limit on a sum needs at least one term, and takes no index")
        return {
            signal: matrix(factors, None, _size(signal, sizes), f"The matrix on {signal}")
            for signal, factors in self.signal.items()
        }


def indices(value: Any, count: int, name: str, first: int = 0) -> tuple[int, ...]:
    """Return one or more distinct indices from 0, given counting from `first`."""
    given = finite_array(value if is_sequence(value) else [value], name).ravel()
    found = tuple(whole_number(i, name, least=first, most=count - 1 + first) - first for i in given)
    if len(set(found)) < len(found):
        raise InputError(f"{name} names an entry twice")
    return found


def _size(signal: Any, sizes: Mapping[str, int]) -> int:
    if not sizes[one_of(signal, SIGNALS, "signal")]:
        raise InputError(f"There is a limit on {signal}, but the problem has no such signal")
    return sizes[signal]
