"""Check constraints against the data's columns, before there is a basis."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mobydic.arguments import FloatArray, column_index, is_sequence
from mobydic.constraints.kinds import Constraint
from mobydic.errors import InputError


def resolve(
    constraints: Any,
    inputs: int,
    names: Sequence[str] | None = None,
    outputs: int = 1,
    output_names: Sequence[str] | None = None,
) -> tuple[Constraint, ...]:
    """Return the constraints, given as None, one or a list, in the form that a fit takes.

    Columns become indices, and values are one number each: a constraint with a value for each
    output becomes one for each. Messages keep the columns' names. Resolving again changes nothing.
    """
    if constraints is None:
        return ()
    resolved: list[Constraint] = []
    for given in constraints if is_sequence(constraints) else [constraints]:
        if not isinstance(given, Constraint):
            raise InputError(
                f"constraints must hold such as mobydic.Bounds(0, 1) or mobydic.Monotone(0), "
                f"not {given!r}"
            )
        index = partial(column_index, count=inputs, names=names, what=f"input of {given}")
        constraint = given.indexed(index, inputs)
        label = str(given if names is None else constraint.indexed(names.__getitem__, inputs))
        output = given.output
        if output is not None:
            output = column_index(output, outputs, output_names, f"output of {given}")
        resolved += _for_each_output(replace(constraint, output=output, label=label), outputs)
    return tuple(resolved)


def widened(box: FloatArray, constraints: Sequence[Constraint]) -> FloatArray:
    """Return the box, minima over maxima, grown to hold every slice and point that is fixed."""
    box = box.copy()
    for constraint in constraints:
        for column, coordinate in constraint.fixes.items():
            box[:, column] = min(box[0, column], coordinate), max(box[1, column], coordinate)
    return box


def _for_each_output(constraint: Constraint, outputs: int) -> Iterator[Constraint]:
    values = {name: getattr(constraint, name) for name in constraint.per_output}
    lists = {name: value for name, value in values.items() if isinstance(value, tuple)}
    if not lists:
        yield constraint
        return
    if constraint.output is not None or any(len(value) != outputs for value in lists.values()):
        raise InputError(
            f"{constraint} must hold one number, or one for each of the {outputs} outputs and "
            "then no `output`"
        )
    for k in range(outputs):
        yield replace(constraint, output=k, **{name: value[k] for name, value in lists.items()})
