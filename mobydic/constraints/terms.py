"""Constraints on one term of a sum, and on sums in which an input multiplies a term.

Each kind of constraint knows only sums of plain tables. So it is posed on such a sum, whose weights
v are linear in the fit's weights w. With v = E w, its rows A v become the rows A E w.
"""

import numpy as np
from scipy import sparse

from mobydic.constraints.base import Constraint
from mobydic.constraints.rows import NO_CAP, ConstraintRows
from mobydic.errors import InputError
from mobydic.simplicial import Basis, Grid, Term


def constraint_rows(constraint: Constraint, basis: Basis) -> list[ConstraintRows]:
    """Return the rows of a resolved constraint on the weights of any basis."""
    if constraint.term is None and not basis.has_factors:
        return constraint.rows(basis)
    to_tables = sparse.diags_array(1 / basis.units, format="csr")
    if constraint.term is not None:
        plain = basis.part(constraint.term).changed(factors=None)
        substitution = to_tables[basis.slices[constraint.term]]
    elif constraint.needs_grid:  # it speaks of the tables' entries, and not of the function
        plain, substitution = basis.changed(factors=None), to_tables
    else:
        plain, substitution = _with_factors_as_axes(constraint, basis)
    return [_substituted(rows, substitution) for rows in constraint.rows(plain)]


def _with_factors_as_axes(constraint: Constraint, basis: Basis) -> tuple[Basis, sparse.csr_array]:
    """Return a sum of plain tables with the same values on all grid lines, and E.

    A term s T(z) is linear in s. Over the range of s it is therefore a table with one more axis,
    whose two layers are low * T and high * T. Where the constraint fixes s, it is just s * T.
    """
    bends_along = {
        k
        for (_, columns), factor in zip(basis.terms, basis.factors, strict=True)
        if factor or len(columns) > 1
        for k in columns
    }
    terms, blocks = [], []
    for (grid, columns), factor in zip(basis.terms, basis.factors, strict=True):
        layers, term = np.ones(1), Term(grid, columns)
        if factor and factor.column in constraint.fixes:
            layers = np.array([constraint.fixes[factor.column]]) / factor.unit
        elif factor and factor.column in bends_along:
            raise InputError(
                f"{constraint} cannot be kept by a sum in which input {factor.column} is both a "
                "factor and an axis of a product or a map. Constrain single terms, with term="
            )
        elif factor:
            ends = basis.domain[:, factor.column]
            layers = ends / factor.unit
            term = Term(Grid([*grid.knots, ends]), (*columns, factor.column))
        terms.append(term)
        blocks.append(sparse.kron(layers[:, None], sparse.eye_array(grid.size)))
    return basis.changed(terms, factors=None), sparse.block_diag(blocks, format="csr")


def _substituted(rows: ConstraintRows, substitution: sparse.csr_array) -> ConstraintRows:
    """Return the rows on w, given those on v = substitution @ w. The auxiliaries stay."""
    size, auxiliaries = substitution.shape[1], sparse.eye_array(rows.auxiliaries)
    matrix = sparse.csr_array(rows.matrix @ sparse.block_diag([substitution, auxiliaries]))
    caps = np.where(rows.caps == NO_CAP, NO_CAP, rows.caps - rows.size + size)
    return ConstraintRows.scaled(matrix, rows.lower, rows.upper, size, caps)
