"""The toolbox's limits for an MPC problem."""

import re
from collections.abc import Callable
from typing import Any, Self

import numpy

from mobydic.arguments import one_of, real_array, whole_number
from mobydic.control.mpc import Limit
from mobydic.control.mpc.limits import SIGNALS
from mobydic.control.mpc.matrices import matrix
from mobydic.control.mpc.problem import MAX_HORIZON
from mobydic.errors import InputError
from mobydic.matlab.accessors import COUNTS, SIGNAL_WORDS, methods_for
from mobydic.matlab.options import Value, is_empty, signal_sizes, text

LABEL = re.compile(r"([xuypdr]|ref)([0-9]{0,9})")


def _getter(signal: str) -> Callable[..., Any]:
    def method(self: "constraints", *arguments: Any) -> tuple[Any, Any]:
        """Do as `getAllConstraints` does, for the rows that read {} alone, on its columns."""
        return self._selected(arguments, signal)

    return method


@methods_for(SIGNAL_WORDS | {"r": "Reference"}, COUNTS | {"get{}Constraints": _getter})
class constraints(Value):
    """The limits of an MPC problem: `constraints(nx, nu, ny, [np, nd], [nref], N)`.

    It starts with none. Each setter adds rows H [x; u; p; d; y; ref] <= K.

    Args:
        nx: The number of states.
        nu: The number of inputs.
        ny: The number of outputs.
        *rest: The numbers of parameters and disturbances, if any; that of references, if any; and
            the horizon N.

    Example:
        >>> constraints(2, 1, 1, 5).setConstraints("u", -1, 1).setSoftConstraints("x2", [], 3)
        constraints over 5 steps: 1 hard, 1 soft
    """

    sizes: dict[str, int]
    """The length of each signal."""
    horizon: int
    """N, the last step that can be limited."""
    limits: tuple[Limit, ...] = ()
    """The core objects."""

    def __init__(self, nx: Any, nu: Any, ny: Any, *rest: Any) -> None:
        if not 1 <= len(rest) <= 4:
            raise InputError("Call constraints(nx, nu, ny, [np, nd], [nref], N)")
        np, nd = rest[:2] if len(rest) > 2 else (0, 0)
        nref = rest[-2] if len(rest) % 2 == 0 else 0
        self.sizes = signal_sizes(x=nx, u=nu, p=np, d=nd, y=ny, r=nref)
        self.horizon = whole_number(rest[-1], "N", least=1, most=MAX_HORIZON)

    def setConstraints(self, *arguments: Any, steps: Any = None) -> Self:
        """Return a copy with more hard rows: `(label, lb, ub, [steps])` or `(H, K, [steps])`.

        A label is x, u, y, p, d or r, alone or indexed as in 'x2'. Steps count from 0.
        """
        return self._adding(arguments, steps, soft=False)

    def setSoftConstraints(self, *arguments: Any, steps: Any = None) -> Self:
        """Return a copy with more soft rows, given as for `setConstraints`. All share one slack."""
        return self._adding(arguments, steps, soft=True)

    def getTimeHorizon(self) -> int:
        """Return N."""
        return self.horizon

    def getAllConstraints(self, *arguments: Any) -> tuple[Any, Any]:
        """`getAllConstraints([kind], [t])` gives H and K, for H [x; u; p; d; y; ref] <= K.

        The kind is 'hard' (the default) or 'soft'. Without a step t, each is a list for the steps
        0 to N.
        """
        return self._selected(arguments, None)

    def __repr__(self) -> str:
        soft = sum(limit.soft for limit in self.limits)
        return f"constraints over {self.horizon} steps: {len(self.limits) - soft} hard, {soft} soft"

    @property
    def _sizes(self) -> dict[str, int]:
        return self.sizes

    def _selected(self, arguments: tuple[Any, ...], signal: str | None) -> tuple[Any, Any]:
        """Return H and K for the getters' arguments, on one signal or on all."""
        given = [text(argument) for argument in arguments if not is_empty(argument)]
        kinds = [one_of(k, ("hard", "soft"), "kind") for k in given if isinstance(k, str)]
        steps = [whole_number(t, "t", most=self.horizon) for t in given if not isinstance(t, str)]
        if len(kinds) > 1 or len(steps) > 1:
            raise InputError("Give (['hard' or 'soft'], [t])")
        owners = numpy.repeat(SIGNALS, [self.sizes[name] for name in SIGNALS])
        columns = numpy.ones(len(owners), bool) if signal is None else owners == signal
        limits = [limit.rows(self.sizes, self.horizon) for limit in self.limits]
        found = []
        for step in steps or range(self.horizon + 1):
            blocks = [numpy.empty((0, len(owners) + 1))]  # the last column is K
            for limit in limits:
                if step in limit.steps and limit.soft == (kinds == ["soft"]):
                    blocks.append(numpy.column_stack([limit.matrix, limit.upper]))
                    blocks.append(0.0 - numpy.column_stack([limit.matrix, limit.lower]))
            H, K = numpy.hsplit(numpy.vstack(blocks), [-1])
            kept = numpy.isfinite(K[:, 0]) & ~H[:, ~columns].any(axis=1)
            found.append((H[kept][:, columns], K[kept, 0]))
        return found[0] if steps else ([H for H, _ in found], [K for _, K in found])

    def _adding(self, arguments: tuple[Any, ...], steps: Any, soft: bool) -> Self:
        """Return a copy with one more limit, from either form of the setters' arguments."""
        labelled = bool(arguments) and isinstance(text(arguments[0]), str)
        required, extra = arguments[: 2 + labelled], arguments[2 + labelled :]
        if len(required) < 2 + labelled or len(extra) > (steps is None):
            raise InputError("Give (label, lb, ub, [steps]) or (H, K, [steps])")
        steps = extra[0] if extra else steps
        options = {"steps": None if is_empty(steps) else steps, "soft": soft}
        build: Callable[..., Limit] = self._on_label if labelled else self._on_rows
        limit = build(*required, **options)
        rows = limit.rows(self.sizes, self.horizon)
        # Checked copies, which later changes to the caller's arrays cannot reach.
        fixed = Limit(self._terms(rows.matrix), rows.lower, rows.upper, steps=rows.steps, soft=soft)
        return self._with(limits=(*self.limits, fixed))

    def _on_label(self, label: Any, lower: Any, upper: Any, **options: Any) -> Limit:
        if not (match := LABEL.fullmatch(text(label))):
            raise InputError(
                f"The label must be x, u, y, p, d or r, alone or as in 'x2', not {label!r}"
            )
        signal, index = match[1][0], None
        if match[2]:
            name = f"The index in {match[0]!r}"
            index = whole_number(int(match[2]), name, least=1, most=self.sizes[signal]) - 1
        lower, upper = (None if is_empty(side) else side for side in (lower, upper))
        return Limit(signal, lower, upper, index=index, **options)

    def _on_rows(self, H: Any, K: Any, **options: Any) -> Limit:
        K = real_array(K, "K").ravel()
        rows = matrix(H, len(K), sum(self.sizes.values()), "H, on [x; u; p; d; y; ref],")
        return Limit(self._terms(rows), upper=K, **options)

    def _terms(self, rows: Any) -> dict[str, Any]:
        """Split rows over [x; u; p; d; y; ref] into a matrix for each signal that they read."""
        parts = numpy.hsplit(rows, numpy.cumsum([self.sizes[name] for name in SIGNALS[:-1]]))
        used = {name: part for name, part in zip(SIGNALS, parts, strict=True) if part.any()}
        return used or {"x": parts[0]}
