"""The options of a fit that starts from an existing table: `base`, `max_change` and `step`."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray, positive_for_each
from mobydic.constraints import Constraint, LinearRows
from mobydic.data.columns import Schema
from mobydic.errors import InputError
from mobydic.regression.rounding import is_on_steps
from mobydic.simplicial import PWASFunction
from mobydic.simplicial.model import parts_of


@dataclass(frozen=True, eq=False)
class BaseTable:
    """The table that a fit changes, and the limits on that change."""

    function: PWASFunction
    max_change: FloatArray | None
    """For each output, the most by which an entry may move."""
    step: FloatArray | None
    """For each output, the step to which the changed entries are rounded."""

    @classmethod
    def checked(cls, base: Any, max_change: Any, step: Any, columns: Schema) -> Self | None:
        """Check the options against the rows' columns. Without a base, return None."""
        if base is None:
            if max_change is not None or step is not None:
                raise InputError("max_change and step need base, the table to start from")
            return None
        function = function_of(base)
        _require_like(
            function.input_names, function.inputs, columns.parts[0].labels, columns.inputs, "inputs"
        )
        _require_like(
            function.output_names,
            function.outputs,
            columns.targets.labels,
            columns.outputs,
            "outputs",
        )
        if function.basis.levels != columns.levels:
            raise InputError("The categorical inputs of base are not those of the rows")
        if max_change is not None:
            max_change = positive_for_each(max_change, "max_change", function.outputs)
        if step is not None:
            step = positive_for_each(step, "step", function.outputs)
        return cls(function, max_change, step)

    @property
    def weights(self) -> FloatArray:
        """The table's entries, as vertices x outputs."""
        return self.function.weights.reshape(self.function.basis.size, -1)

    @property
    def everywhere(self) -> PWASFunction:
        """The function, for any point: also one past its domain, or a mean of several levels."""
        return replace(
            self.function, basis=self.function.basis.changed(levels=None), outside="clamp"
        )

    def limits(self) -> list[Constraint]:
        """Return `max_change` as a resolved constraint for each output."""
        if self.max_change is None:
            return []
        entries = sparse.eye_array(len(self.weights))
        return [
            LinearRows(entries, old - most, old + most, output=k, label=f"max_change={most:g}")
            for k, (old, most) in enumerate(zip(self.weights.T, self.max_change, strict=True))
        ]

    def remarks(self, weights: FloatArray, is_lam_selected: bool) -> list[str]:
        """Say why the fitted weights are the base's own, or why some are off the steps."""
        is_unchanged = np.array_equal(weights, self.weights)
        most, step = self.max_change, self.step
        if is_unchanged and most is not None and step is not None and (most < step).all():
            return ["No entry can move, since max_change is less than one step"]
        if is_lam_selected and is_unchanged:
            return [
                "The rows show no change from the base beyond their noise and any step or limit. "
                'For a few exact rows, give noise with lam="upre", or a number for lam'
            ]
        if self.step is None:
            return []
        return [
            f"The base's entries of {name} are not whole steps of {step:g} apart. The changed ones "
            "are now multiples of that step, and the others are as they were"
            for name, old, step in zip(
                self.function.output_labels, self.weights.T, self.step, strict=True
            )
            if not is_on_steps(old, step)
        ]


def function_of(base: Any) -> PWASFunction:
    """Return the function in a user's `base`."""
    try:
        parts = parts_of(base)
    except InputError as error:
        raise InputError(
            "base must be a table, as from PWASFunction.from_table, mobydic.load or an earlier "
            f"fit. {error}"
        ) from None
    if parts.kind != "function":
        raise InputError(f"base must be a function or a fit, not a {parts.kind}")
    return parts.function


def _require_like(
    names: tuple[str, ...] | None, count: int, labels: tuple[str, ...] | None, given: int, what: str
) -> None:
    """Columns may have other names than the base's, but one of its names must be in its place."""
    if count != given:
        listed = f": {', '.join(labels)}" if labels else ""
        advice = ". Pick them with inputs (--inputs), in the order of its axes"
        raise InputError(
            f"base has {count} {what}, but the rows have {given}{listed}"
            + (advice if what == "inputs" and labels else "")
        )
    if names and labels and any(a != b and b in names for a, b in zip(names, labels, strict=True)):
        raise InputError(
            f"The {what} of base are {', '.join(names)}, in that order, but the rows have "
            f"{', '.join(labels)}"
        )
