"""What all constraints share, and their check against the data's columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import partial
from typing import Any, ClassVar, Self, TypeAlias

from mobydic.arguments import (
    FloatArray,
    column_index,
    is_sequence,
)
from mobydic.constraints.rows import ConstraintRows
from mobydic.errors import InputError
from mobydic.simplicial import Basis

Column: TypeAlias = Any
"""An index or a name. Once a constraint is resolved, always an index."""


@dataclass(frozen=True, repr=False)
class Constraint(ABC):
    """What all constraints share. All but `rows` can be asked without a basis, once resolved."""

    _: KW_ONLY
    output: Column | None = None
    """The output that it applies to. None means each of them."""
    label: str | None = field(default=None, compare=False)
    """What messages call it."""

    needs_grid: ClassVar[bool] = False
    """Whether it refers to particular weights, and so means nothing unless the grid is given."""
    per_output: ClassVar[tuple[str, ...]] = ()
    """The fields that may hold a number for each output."""

    @property
    def required_inputs(self) -> tuple[int, ...]:
        """The inputs that the function must read, or this cannot hold or flattens it needlessly."""
        return ()

    @property
    def fixes(self) -> Mapping[int, float]:
        """The coordinates of the slice or point that it holds at `value`. Empty if none."""
        return {}

    def indexed(self, index: Callable[[Column], Column], inputs: int) -> Self:
        """Return it with each of its inputs passed through `index`."""
        return self

    @abstractmethod
    def rows(self, basis: Basis) -> list[ConstraintRows]:
        """Return blocks of rows on one output's weights that together make it hold."""

    def __str__(self) -> str:
        return self.label or repr(self)

    def __repr__(self) -> str:
        shown = [repr(getattr(self, item.name)) for item in fields(self) if not item.kw_only]
        shown += [
            f"{item.name}={value!r}"
            for item in fields(self)
            if item.kw_only and item.compare and (value := getattr(self, item.name)) is not None
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)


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


def widened_box(box: FloatArray, constraints: Sequence[Constraint]) -> FloatArray:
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
