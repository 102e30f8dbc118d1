"""`Changes`: the entries in which two tables on the same breakpoints differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mobydic.aligning import aligned
from mobydic.arguments import FloatArray, finite_array
from mobydic.errors import InputError
from mobydic.simplicial import Basis, ComposedFunction, PWASFunction
from mobydic.simplicial.function import PLAIN_TABLES_HINT
from mobydic.simplicial.grid import SAME_BREAKPOINT
from mobydic.simplicial.model import ModelLike, parts_of

MOST_LISTED = 20  # entries in a summary, unless more are asked for


class Change(NamedTuple):
    """One entry of a table that has changed."""

    output: int
    term: int
    indices: tuple[int, ...]
    """The entry's place in that term's table, from 0."""
    at: tuple[float | str, ...]
    """Its breakpoint, or its level, on each axis."""
    old: float
    new: float
    rows: float | None
    """How many rows' worth of data it has, if that is known."""

    @property
    def change(self) -> float:
        """The new value less the old."""
        return self.new - self.old


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Changes:
    """The entries in which two tables differ. Print it, count it or loop over its `Change`s.

    Args:
        old: A function, or any model that holds one.
        new: Another, with the same terms, breakpoints and number of outputs.
        support: How many rows' worth of data each vertex has, if that is known.

    Example:
        >>> import mobydic
        >>> old = mobydic.PWASFunction.from_table([0, 10, 20], [1, 2, 3])
        >>> new = mobydic.PWASFunction.from_table([0, 10, 20], [1, 2.5, 3])
        >>> print(mobydic.Changes(old, new))
        1 of 3 entries changed, by at most 0.5
          x0  old  new  change
          10  2    2.5  +0.5
    """

    old: PWASFunction
    new: PWASFunction
    support: FloatArray | None

    def __init__(self, old: ModelLike, new: ModelLike, support: Any = None) -> None:
        before, after = comparable_tables(old, new)
        _require_same_breakpoints(before, after)
        if support is not None:
            support = finite_array(support, "support")
            if support.shape != (after.basis.size,):
                raise InputError(f"support needs an entry for each of {after.basis.size} vertices")
        for name, value in (("old", before), ("new", after), ("support", support)):
            object.__setattr__(self, name, value)

    @cached_property
    def difference(self) -> PWASFunction:
        """The new weights less the old, as a table that is read as the new one is."""
        return replace(
            self.new, weights=self.new.weights - self.old.weights.reshape(self.new.weights.shape)
        )

    @property
    def largest(self) -> float:
        """The size of the largest change of any entry."""
        return float(np.abs(self.difference.weights).max())

    def __len__(self) -> int:
        return int(np.count_nonzero(self.difference.weights))

    def __iter__(self) -> Iterator[Change]:
        """Yield the changed entries, by output and then in the order of the weights."""
        basis = self.new.basis
        old, new = (each.weights.reshape(basis.size, -1) for each in (self.old, self.new))
        for output in range(self.new.outputs):
            for number, (term, span) in enumerate(zip(basis.terms, basis.slices, strict=True)):
                axes = breakpoints(basis, number)
                for own in np.flatnonzero(old[span, output] != new[span, output]):
                    indices = tuple(map(int, np.unravel_index(own, term.grid.shape, order="F")))
                    at = (axis[i] for axis, i in zip(axes, indices, strict=True))
                    vertex = span.start + own
                    values = float(old[vertex, output]), float(new[vertex, output])
                    rows = None if self.support is None else float(self.support[vertex])
                    yield Change(output, number, indices, tuple(at), *values, rows)

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row for each changed entry, and `summary`'s columns."""
        import pandas as pd  # loaded on use

        return pd.DataFrame(list(map(self._cells, self)), columns=self._header)

    @property
    def headline(self) -> str:
        """One line on how many entries changed, and how far."""
        if not len(self):
            return f"none of {self.new.size:,} entries changed"
        return f"{len(self):,} of {self.new.size:,} entries changed, by at most {self.largest:.4g}"

    def summary(self, most: int | None = MOST_LISTED) -> str:
        """Return the headline and the `most` largest changes. None lists them all."""
        listed = sorted(self, key=lambda entry: -abs(entry.change))[:most]
        if not listed:
            return self.headline
        last = ["+.4g"] if self.support is None else ["+.4g", ".1f"]  # the change, and the rows
        layouts = [".6g"] * (len(self._header) - len(last)) + last
        rows = [list(map(_shown, self._cells(entry), layouts)) for entry in listed]
        more = [f"  and {len(self) - len(listed):,} smaller"] if len(listed) < len(self) else []
        return "\n".join([self.headline, *aligned([self._header, *rows]), *more])

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        return f"<Changes: {self.headline}>"

    @cached_property
    def _columns(self) -> list[int]:
        """The inputs that some axis reads."""
        return sorted({column for term in self.new.basis.terms for column in term.columns})

    @cached_property
    def _header(self) -> list[str]:
        new = self.new
        header = ["output"] if new.outputs > 1 else []
        header += ["term"] if len(new.basis.terms) > 1 else []
        header += [*(new.input_labels[k] for k in self._columns), "old", "new", "change"]
        return header if self.support is None else [*header, "rows"]

    def _cells(self, entry: Change) -> list[Any]:
        """Return an entry's row under `_header`. An input that its term does not read has None."""
        new = self.new
        at = dict(zip(new.basis.terms[entry.term].columns, entry.at, strict=True))
        cells: list[Any] = [new.output_labels[entry.output]] if new.outputs > 1 else []
        cells += [entry.term] if len(new.basis.terms) > 1 else []
        cells += [*map(at.get, self._columns), entry.old, entry.new, entry.change]
        return cells if entry.rows is None else [*cells, entry.rows]


def breakpoints(basis: Basis, term: int) -> list[Sequence[float | str]]:
    """Return the knots of each axis of a term or, for a categorical one, its levels."""
    grid, columns = basis.terms[term]
    return [
        basis.levels[k].labels if k in basis.levels else knots.tolist()
        for knots, k in zip(grid.knots, columns, strict=True)
    ]


def _shown(cell: Any, layout: str) -> str:
    return format(cell, layout) if isinstance(cell, float) else "" if cell is None else str(cell)


def comparable_tables(old: ModelLike, new: ModelLike) -> tuple[PWASFunction, PWASFunction]:
    """Return two models' tables: plain ones, or those on the same combinations of the inputs."""
    before, after = parts_of(old), parts_of(new)
    combined = [
        (parts.whole.coordinates, parts.whole.named_table)
        for parts in (before, after)
        if isinstance(parts.whole, ComposedFunction) and parts.whole.is_sum_on_combinations
    ]
    if not combined:
        return before.function, after.function
    maps, tables = zip(*combined, strict=True)
    if len(maps) == 1 or not np.array_equal(*maps):
        raise InputError(
            "Entries can be compared only between tables on the same combinations of the inputs. "
            f"A fit keeps those of an earlier one with grid=earlier.structure. {PLAIN_TABLES_HINT}"
        )
    return tables[0], tables[1]


def _require_same_breakpoints(old: PWASFunction, new: PWASFunction) -> None:
    problem = "Entries can be compared only between tables on the same breakpoints, but"
    if old.outputs != new.outputs:
        raise InputError(f"{problem} these have {old.outputs} and {new.outputs} outputs")
    if (old.basis.stated_terms, old.basis.levels) != (new.basis.stated_terms, new.basis.levels):
        raise InputError(f"{problem} these have other inputs, terms or levels")
    for before, after in zip(old.basis.terms, new.basis.terms, strict=True):
        for column, first, second in zip(
            after.columns, before.grid.knots, after.grid.knots, strict=True
        ):
            name = new.input_labels[column]
            if len(first) != len(second):
                raise InputError(f"{problem} {name} has {len(first)} and {len(second)} of them")
            if (gaps := np.abs(first - second)).max() > SAME_BREAKPOINT * np.abs(first).max():
                i = gaps.argmax()
                raise InputError(
                    f"{problem} {name} has {first[i]} in one and {second[i]} in the other"
                )
