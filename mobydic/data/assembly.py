"""Assemble the penalised least-squares problem, and refuse one too large for memory."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from math import prod
from typing import Literal

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.data.probes import FEWEST_PROBES, MOST_PROBES, probes_of
from mobydic.data.rows import Data, Rows
from mobydic.errors import TooLargeError
from mobydic.simplicial import Basis, Term
from mobydic.solvers import Penalty, Pencil, Problem

MAX_BYTES = 12e9
# Measured at the peak of large fits, with what the solver builds from each matrix.
PENALTY_ENTRY_BYTES, GRAM_ENTRY_BYTES, VERTEX_BYTES, WEIGHT_BYTES = 32, 60, 700, 150


def assemble(
    basis: Basis, data: Data, penalty: Penalty, towards: Literal["zero", "mean"]
) -> Problem:
    """Sum the rows into a problem whose penalty pulls towards zero or the targets' mean."""
    require_room_for_sums(basis, penalty.matrix.nnz, data.most_rows, data.outputs)
    equations = data.normal_equations(basis)
    constant, level = basis.constant(), equations.origin[0]
    # With a free part any constant would do, and the sums' own keeps the most digits.
    if not penalty.null_space.size:
        level = equations.mean(constant) if towards == "mean" else np.zeros(data.outputs)
    return Problem(equations, Pencil(equations.gram, penalty), np.outer(constant, level))


def trace_probes(basis: Basis, data: Data) -> FloatArray | None:
    """Return columns G' W^1/2 z for seeded random signs z. More rows need fewer of them."""
    if not isinstance(data, Rows):
        return data.kept_probes
    count = int(np.clip(2**15 // data.rows, FEWEST_PROBES, MOST_PROBES))
    return data.total(partial(probes_of, basis, count))


def require_room_for_penalty(shapes: Sequence[Sequence[int]], entries: int) -> None:
    """Refuse grids, given their knots an axis, whose penalty is too large, before it is built."""
    _require(shapes, _penalty_bytes(entries, sum(map(prod, shapes))))


def require_room_for_sums(basis: Basis, penalty_entries: int, rows: float, outputs: int) -> None:
    """Refuse a fit whose sums may grow too large, before the rows are read."""
    pairs = combinations(basis.terms, 2)
    entries = sum(_within(term, rows) for term in basis.terms)
    entries += 2 * sum(_between(first, second, rows) for first, second in pairs)
    needed = GRAM_ENTRY_BYTES * entries + WEIGHT_BYTES * basis.size * outputs
    shapes = [term.grid.shape for term in basis.terms]
    _require(shapes, needed + _penalty_bytes(penalty_entries, basis.size))


def _penalty_bytes(entries: int, vertices: int) -> int:
    return PENALTY_ENTRY_BYTES * entries + VERTEX_BYTES * vertices


def _within(term: Term, rows: float) -> float:
    """Bound the pairs of vertices that share a row: they differ by 0 or 1 step on each axis."""
    grid = term.grid
    return min(2 * prod(2 * count - 1 for count in grid.shape), rows * (grid.dims + 1) ** 2)


def _between(first: Term, second: Term, rows: float) -> float:
    """Bound the same across two terms. On an input that both read, a knot meets about three."""
    counts = dict(zip(first.columns, first.grid.shape, strict=True))
    meeting = prod(
        min(3 * max(counts[column], count) / (counts[column] * count), 1.0)
        for column, count in zip(second.columns, second.grid.shape, strict=True)
        if column in counts
    )
    by_rows = rows * (first.grid.dims + 1) * (second.grid.dims + 1)
    return min(first.grid.size * second.grid.size * meeting, by_rows)


def _require(shapes: Sequence[Sequence[int]], needed: float) -> None:
    if needed > MAX_BYTES:
        largest = " x ".join(str(count - 1) for count in max(shapes, key=prod))
        model = f"{len(shapes)} terms of up to" if shapes[1:] else "a grid of"
        raise TooLargeError(
            f"Fitting {model} {largest} intervals, with {sum(map(prod, shapes)):,} vertices, would "
            f"take about {needed / 1e9:,.0f} GB, and the limit is {MAX_BYTES / 1e9:.0f} GB. Use "
            "fewer intervals, or split the function into a sum of terms with a few inputs each"
        )
