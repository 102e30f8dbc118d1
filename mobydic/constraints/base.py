"""What all constraints share, and their check against the data's columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self, TypeAlias

from mobydic.arguments import FloatArray, column_index, finite_array, is_sequence, whole_number
from mobydic.constraints.rows import ConstraintRows
from mobydic.errors import InputError
from mobydic.simplicial import Basis
from mobydic.simplicial.levels import Levels
from mobydic.simplicial.times import StatedTerm, columns_of_term, indexed_term

Column: TypeAlias = Any
"""An index or a name. Once a constraint is resolved, always an index."""


@dataclass(frozen=True, repr=False)
class Constraint(ABC):
    """The base class of all constraints.

    A fit first passes its constraints through `resolve`. The search for a grid may then read
    `required_inputs`, `fixes`, `required_knots` and `mirrors`. Once there is a basis, `rows` gives
    the linear rows.
    """

    _: KW_ONLY
    output: Column | None = None
    """The output that it applies to. None means each of them."""
    term: Any = None
    """The one term of a sum whose table it applies to, without any factor: the term's place in
    `terms`, or the term as it stands there. None means the whole function."""
    label: str | None = field(default=None, compare=False)
    """What messages call it. `resolve` sets this, so that they keep the columns' names."""

    needs_grid: ClassVar[bool] = False
    """Whether it refers to particular weights, and so means nothing unless the grid is given."""
    per_output: ClassVar[tuple[str, ...]] = ()
    """The names of the fields that may hold a number for each output."""

    @property
    def required_inputs(self) -> tuple[int, ...]:
        """The inputs that a search must keep in the model.

        Without them a least slope cannot hold, and a fixed slice would fix the function along
        those inputs too.
        """
        return ()

    @property
    def fixes(self) -> Mapping[int, float]:
        """{input: coordinate} of the slice or point at which it fixes the function, if any."""
        return {}

    @property
    def required_knots(self) -> Mapping[int, Sequence[float]]:
        """{input: coordinates} at which a search must place knots, if they are in the domain."""
        return {column: [coordinate] for column, coordinate in self.fixes.items()}

    @property
    def mirrors(self) -> Mapping[int, float]:
        """{input: centre} about which the knots must mirror each other, if any."""
        return {}

    def widened(self, box: FloatArray) -> FloatArray:
        """Return the rows' box (2, inputs), grown to the domain that the constraint needs."""
        box = box.copy()
        for column, coordinate in self.fixes.items():
            box[:, column] = min(box[0, column], coordinate), max(box[1, column], coordinate)
        return box

    def caveat(self, basis: Basis, is_range_stated: Sequence[bool]) -> str | None:
        """Return a remark if, on this basis, it may mean something else than the user expects.

        `is_range_stated` tells for each input whether the user gave its range.
        """
        return None

    def indexed(self, convert: Callable[[Column], Column], inputs: int) -> Self:
        """Return a copy in which each input that it names is converted, as from name to index.

        `inputs` is the number of inputs that the function has.
        """
        return self

    def coded(self, levels: Mapping[int, Levels], inputs: int) -> Self:
        """Return a copy with the code of each level that it names. Its inputs are indices."""
        if self.named_inputs(inputs) & levels.keys():
            raise InputError(f"{self} needs an input with an order, but this one is categorical")
        return self

    def named_inputs(self, inputs: int) -> set[Column]:
        """Return the inputs that it names, of the function's so many."""
        named: dict[Column, Column] = {}
        self.indexed(lambda column: named.setdefault(column, column), inputs)
        return set(named)

    @abstractmethod
    def rows(self, basis: Basis) -> list[ConstraintRows]:
        """Return rows on one output's weights that together make the resolved constraint hold.

        They come in blocks that share no auxiliary variables, such as a lower and an upper bound,
        so that a solver can leave out a block that holds anyway.
        """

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
        """Store the checked form of a field, although the dataclass is frozen."""
        object.__setattr__(self, name, value)

    def _set_per_output(self, name: str, what: str) -> None:
        """Check a field that holds one finite number, or one for each output."""
        self._set(name, as_floats(finite_array(getattr(self, name), what)))


def resolve(
    constraints: Any,
    inputs: int,
    names: Sequence[str] | None = None,
    outputs: int = 1,
    output_names: Sequence[str] | None = None,
    terms: Sequence[StatedTerm] = (),
    levels: Mapping[int, Levels] | None = None,
) -> tuple[Constraint, ...]:
    """Check constraints against the data's columns, and return them in the form that a fit takes.

    Inputs, outputs and terms become indices. A constraint with a value for each output
    becomes one constraint for each. Resolving the result again changes nothing.

    Args:
        constraints: None, one constraint or a list of them.
        inputs: The number of inputs.
        names: Their names, if they have any.
        outputs: The number of outputs.
        output_names: Their names, if they have any.
        terms: The terms of the sum, if the user has stated them.
        levels: Those of each categorical input, by column.

    Example:
        >>> from mobydic.constraints import Bounds, Monotone, resolve
        >>> resolve(Monotone("load"), 2, ["speed", "load"])
        (Monotone(1, True),)
        >>> resolve(Bounds(0, [1, 5]), 2, outputs=2)
        (Bounds(0.0, 1.0, output=0), Bounds(0.0, 5.0, output=1))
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
        named = given if names is None else constraint.indexed(names.__getitem__, inputs)
        output = given.output
        if output is not None:
            output = column_index(output, outputs, output_names, f"output of {given}")
        constraint = replace(constraint, output=output, label=str(named))
        if given.term is not None:
            constraint = replace(constraint, term=_place_of_term(constraint, terms, index, inputs))
        resolved += _for_each_output(constraint.coded(levels or {}, inputs), outputs)
    return tuple(resolved)


def _place_of_term(
    constraint: Constraint, terms: Sequence[StatedTerm], index: Callable[[Any], int], inputs: int
) -> int:
    """Return the place among `terms` of the one that a constraint addresses."""
    if not terms:
        raise InputError(f"{constraint} addresses one term, so it needs a fit with given terms")
    if isinstance(constraint.term, Integral):
        place = whole_number(constraint.term, f"The term of {constraint}", most=len(terms) - 1)
    elif terms.count(wanted := indexed_term(constraint.term, index)) == 1:
        place = terms.index(wanted)
    else:
        raise InputError(
            f"The term of {constraint} must be in terms exactly once. Or give its place, from 0"
        )
    if constraint.named_inputs(inputs) - set(columns_of_term(terms[place])):
        raise InputError(f"{constraint} names an input that the table of that term does not read")
    return place


def widened_box(box: FloatArray, constraints: Sequence[Constraint]) -> FloatArray:
    """Return the box grown to what resolved constraints need, such as the slices that they fix.

    The box has the shape (2, inputs): a row of minima and a row of maxima.
    """
    # Mirroring comes last, so that the box stays symmetric.
    for constraint in sorted(constraints, key=lambda each: bool(each.mirrors)):
        box = constraint.widened(box)
    return box


def required_knots(constraints: Sequence[Constraint], column: int) -> list[float]:
    """Return the coordinates on one input at which resolved constraints need knots."""
    return [x for each in constraints for x in each.required_knots.get(column, ())]


def mirror_centre(constraints: Sequence[Constraint], column: int) -> float | None:
    """Return the centre about which an input's knots must mirror each other, or None."""
    return next((each.mirrors[column] for each in constraints if column in each.mirrors), None)


def as_floats(values: FloatArray) -> float | tuple[float, ...]:
    """Return one float, or a tuple of several, so that constraints compare and print plainly."""
    return float(values.item()) if values.size == 1 else tuple(values.ravel().tolist())


def _for_each_output(constraint: Constraint, outputs: int) -> Iterator[Constraint]:
    """Split a constraint that holds a value for each output. Yield any other as it is."""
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
