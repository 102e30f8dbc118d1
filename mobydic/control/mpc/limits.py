"""Limits on the signals of an MPC problem, at steps of its horizon."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from mobydic.arguments import FloatArray, finite_array, flag, one_of, whole_number
from mobydic.constraints.kinds import limits
from mobydic.control.mpc.matrices import indices, matrix
from mobydic.errors import InputError

SIGNALS = ("x", "u", "p", "d", "y", "r")
RATE = "du"


class LimitRows(NamedTuple):
    """lower <= matrix @ [x; u; p; d; y; r] <= upper, at each of the steps."""

    matrix: FloatArray
    lower: FloatArray
    upper: FloatArray
    steps: tuple[int, ...]
    soft: bool


@dataclass(frozen=True, eq=False)
class Limit:
    """lower <= signal <= upper, at steps of an MPC problem's horizon.

    The arguments are the attributes below.

    Example:
        A limit on the input, and one on the sum of the state and the input:

        >>> from mobydic.control.mpc import MPC, Limit, LinearSystem
        >>> limits = [Limit("u", -1, 1), Limit({"x": 1, "u": 1}, upper=2)]
        >>> law = MPC(LinearSystem(A=1, B=1, dt=1), horizon=3, Q=1, R=1, limits=limits)
        >>> law([[-5], [5]]).round(6)  # from 5, no input within 1 keeps the sum below 2
        array([[ 1.],
               [nan]])
    """

    signal: str | Mapping[str, Any]
    """One of "x", "u", "p", "d", "y", "r" (the run-time reference) and "du" (the change of u in
    one step). Or a sum of matrices times signals, such as `{"x": [1, -2], "u": 0.5}`."""
    lower: Any = None
    """None, one number, or a number an entry."""
    upper: Any = None
    """None, one number, or a number an entry."""
    _: KW_ONLY
    index: Any = None
    """The entries of the signal that are limited. None means all."""
    steps: Any = None
    """Counted from 0. None is 0 to N - 1 if u takes part, else 0 to N for x and y, else 0."""
    soft: bool = False
    """Whether it may be broken by a slack s. All soft limits share s, which costs 1e4 s^2."""

    @property
    def is_on_rate(self) -> bool:
        """Whether the change of the input takes part."""
        return RATE in (self.signal if isinstance(self.signal, Mapping) else [self.signal])

    def rows(self, sizes: Mapping[str, int], horizon: int, remembers: bool = False) -> LimitRows:
        """Check it against the lengths of the plant's signals, and return it as rows.

        If the problem `remembers` the previous input, the rows take that as the end of x.
        """
        terms = self._terms({**sizes, RATE: sizes["u"]})
        count = len(next(iter(terms.values())))
        name = f"limit on {', '.join(terms)}"
        if any(len(term) != count for term in terms.values()):
            raise InputError(f"The {name} must have equally many rows in each of its matrices")
        sides = limits(self.lower, self.upper, f"the {name}")
        for side in sides:
            if len(side) not in (1, count):
                raise InputError(f"The {name} has {count} rows but {len(side)} bounds")
        lower, upper = (np.broadcast_to(side, count) for side in sides)
        blocks = {each: terms.get(each, np.zeros((count, sizes[each]))) for each in SIGNALS}
        if remembers:  # du = u - previous u
            rate = terms.get(RATE, np.zeros((count, sizes["u"])))
            blocks |= {"x": np.hstack([blocks["x"], -rate]), "u": blocks["u"] + rate}
        rows = np.hstack(list(blocks.values()))
        if self.steps is None:
            used = {signal for signal, term in terms.items() if term.any()}
            steps = list(_default_steps(used, horizon))
        else:
            given = finite_array(self.steps, "steps").ravel()
            steps = [whole_number(step, f"A step of the {name}", most=horizon) for step in given]
        return LimitRows(rows, lower, upper, tuple(sorted(set(steps))), flag(self.soft, "soft"))

    def _terms(self, sizes: Mapping[str, int]) -> dict[str, FloatArray]:
        """Return the matrix that multiplies each signal that takes part."""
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


def _default_steps(signals: set[str], horizon: int) -> range:
    """Return every step at which a sum of these signals can take another value."""
    if signals & {"u", RATE}:
        return range(horizon)
    return range(horizon + 1 if signals & {"x", "y"} else 1)


def _size(signal: Any, sizes: Mapping[str, int]) -> int:
    if not sizes[one_of(signal, (*SIGNALS, RATE), "signal")]:
        raise InputError(f"There is a limit on {signal}, but the problem has no such signal")
    return sizes[signal]
