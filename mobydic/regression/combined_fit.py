"""A fit whose tables read given combinations of the inputs, z = M x + c.

The pipeline runs on the rows (z, y) as on any others. This module maps the rows on the way in, and
the result on the way out.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray
from mobydic.data.columns import Columns
from mobydic.data.rows import Samples, in_memory, input_box
from mobydic.dependence.examining import ExaminedRows
from mobydic.regression.resolution import Gaps
from mobydic.regression.result import Fit, summary_of
from mobydic.regression.spec import FitSpec
from mobydic.simplicial import ComposedFunction, PWASFunction
from mobydic.simplicial.composed import combination_lines, frame_of, mapped
from mobydic.simplicial.lazy import lazily
from mobydic.simplicial.points import is_dask
from mobydic.structure.structure import Combinations

OPTION = "A fit on combinations"


def on_combinations(rows: ExaminedRows, spec: FitSpec) -> tuple[ExaminedRows, FitSpec]:
    """Return the rows with z in place of x, and the spec for plain tables on those."""
    combinations, samples = spec.combinations, in_memory(rows.source, OPTION)
    assert combinations is not None
    samples.check(frame_of(combinations.domain))
    box = None if spec.structure is None else spec.structure.basis.domain
    own_spec = replace(
        spec,
        combinations=None,
        spent_dof=_spent_dof(combinations, spec),
        domain=None,
        ranges={},
        outside="clamp",
        test=spec.test and _mapped_rows(in_memory(spec.test, OPTION), combinations, box),
    )
    if spec.structure is None:
        count = len(combinations.coordinates)
        own_spec = replace(own_spec, axes=[None] * count, terms=[(k,) for k in range(count)])
    return rows.on_copy(_mapped_rows(samples, combinations, box)), own_spec


def _spent_dof(combinations: Combinations, spec: FitSpec) -> float:
    """Return what the combinations took from these rows. An earlier structure's took nothing."""
    return combinations.dof if spec.structure is None else 0.0


def _mapped_rows(samples: Samples, combinations: Combinations, box: FloatArray | None) -> Samples:
    """Clamp x to its domain and z to any `box`, as the function will."""
    is_read = np.isfinite(combinations.domain[0])
    X = np.clip(samples.parts[0].values[:, is_read], *combinations.domain[:, is_read])
    z = mapped(combinations.coordinates[:, np.append(is_read, True)], X)
    return replace(samples, parts=(Columns(z if box is None else z.clip(*box), "z"),))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CombinedFit(Fit):
    """A `Fit` on combinations of the inputs. Its `function` is a `ComposedFunction`.

    What it has for each term or vertex, such as `shares` and `support`, is of the tables on z.
    """

    _on_z: Fit
    _gaps: Gaps
    """Along the inputs themselves. Those along z are `_on_z`'s."""
    _counted_dof: float
    """Of the combinations. `_on_z`'s standard errors hold half of those, as of any search's."""

    @classmethod
    def of(cls, on_z: Fit, rows: ExaminedRows, spec: FitSpec) -> Self:
        """Put the combinations in front of the tables that were fitted to them."""
        combinations, samples = spec.combinations, in_memory(rows.source, OPTION)
        assert combinations is not None
        function = ComposedFunction.on_combinations(
            on_z.function,
            combinations.coordinates,
            combinations.domain,
            outside=spec.outside,
            input_names=samples.parts[0].labels,
            output_names=on_z.function.output_names,
        )
        is_constant = np.ptp(input_box(samples), axis=0) == 0
        structure = replace(
            on_z.structure,
            combinations=combinations,
            input_names=function.input_names,
            left_out=tuple(np.flatnonzero(is_constant & np.isinf(function.domain[0])).tolist()),
        )
        own: dict[str, Any] = {field.name: getattr(on_z, field.name) for field in fields(Fit)}
        gaps = Gaps.of(PWASFunction(function.frame, np.zeros(function.frame.size)), samples)
        own |= {"function": function, "structure": structure}
        return cls(**own, _on_z=on_z, _gaps=gaps, _counted_dof=_spent_dof(combinations, spec))

    @property
    def terms(self) -> list[Any]:
        """The input columns that each summed function reads, through its combination."""
        return [
            tuple(np.flatnonzero(np.isfinite(term.domain[0])).tolist())
            for term in self._whole.terms
        ]

    def coverage(self, X: ArrayLike) -> FloatArray:
        """Return each point's coverage, from 0 to 1: the least along any input or combination."""
        function = self._whole
        if is_dask(X):
            return lazily(self.coverage, X, function.frame, function.input_names)
        given, shape = function.as_points(X)
        points = function.clamped(given, "nan")
        shares = self._on_z.coverage(function.table_points(points)).ravel()
        return np.asarray(np.minimum(shares, self._gaps.coverage(points)).reshape(shape))

    def standard_errors(self, X: ArrayLike) -> FloatArray:
        """Return the standard error of each value of `function(X)`, or NaN outside the domain.

        To the tables' own variance it adds three parts:

        1. that of the learned combinations, which is on average noise * their dof / the rows
           that they were learned from;
        2. the misfit of too few combinations;
        3. in a corner of the domain where z is past a table's end, the square of what the table
           would have changed by at its mean steepness.
        """
        function, table = self._whole, self._table
        if is_dask(X):
            return lazily(self.standard_errors, X, function.frame, function.input_names)
        given, shape = function.as_points(X)
        z = function.table_points(function.clamped(given, "nan"))
        inside = z.clip(*table.domain)
        variance = self._on_z.standard_errors(inside).reshape(len(z), function.outputs) ** 2
        variance += self._variance_of_combinations
        for own, (_, (k,)) in zip(table.tables, table.basis.terms, strict=True):
            steepness = np.ptp(own.weights, axis=0) / np.ptp(own.domain)
            variance += np.outer(z[:, k] - inside[:, k], steepness) ** 2
        return np.sqrt(variance).reshape(shape + function.value_shape)[()]

    def summary(self) -> str:
        """Return a few lines on the terms, size, lam, dof and errors, and each combination."""
        return summary_of(self, ["", *combination_lines(self._whole)])

    @property
    def _variance_of_combinations(self) -> FloatArray:
        """Parts 1 and 2 of `standard_errors`, less what the tables' own variance has of part 1."""
        combinations = self.structure.combinations
        assert combinations is not None
        uncertainty, equations = self._uncertainty, self._equations
        noise = uncertainty.noise() * equations.rows / equations.total_weight
        counted = self._counted_dof / 2 / uncertainty.independent
        learning = noise * np.maximum(combinations.dof / combinations.rows - counted, 0)
        return np.asarray(learning + combinations.unresolved)

    @property
    def _whole(self) -> ComposedFunction:
        return cast(ComposedFunction, self.function)

    @property
    def _table(self) -> PWASFunction:
        return cast(PWASFunction, self._whole.named_table)
