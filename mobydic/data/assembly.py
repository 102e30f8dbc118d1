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

MAX_BYTES = 12e9  # leaves some room on a machine of 16 GB
# Measured at the peak of large fits, with what the solver builds from each matrix.
PENALTY_ENTRY_BYTES, GRAM_ENTRY_BYTES, VERTEX_BYTES, WEIGHT_BYTES = 32, 60, 700, 150
PROBED_ROWS = 2**15  # rows times probes: the trace estimate's relative error falls with both


def penalised_system(
    basis: Basis, data: Data, penalty: Penalty, towards: Literal["zero", "mean"]
) -> Problem:
    """Return the problem: minimise |W^1/2 (G w - y)|^2 + lam (w - prior)' Q (w - prior).

    G holds the basis functions at the inputs, W the row weights and Q the penalty. The prior is a
    constant function: zero or the targets' mean, as `towards` says.
    """
    require_room_for_sums(basis, penalty.matrix.nnz, data.most_rows, data.outputs)
    equations = data.normal_equations(basis)
    constant = basis.constant()
    level = equations.origin[np.argmax(constant)]
    # If Q has a null space, every constant is in it and gives the same solution. The one about
    # which the sums were taken then loses the fewest digits.
    if not penalty.null_space.size:
        level = equations.mean(constant) if towards == "mean" else np.zeros(data.outputs)
    return Problem(equations, Pencil(equations.gram, penalty), np.outer(constant, level))


def trace_probes(basis: Basis, data: Data) -> FloatArray | None:
    """Return G' W^1/2 z (vertices x probes), for Hutchinson's estimate of the hat matrix's trace.

    Each z holds a seeded random sign for each row. Sums that kept no probes give None.
    """
    if not isinstance(data, Rows):
        return data.kept_probes
    count = int(np.clip(PROBED_ROWS // data.rows, FEWEST_PROBES, MOST_PROBES))
    return data.total(partial(probes_of, basis, count))


def require_room_for_penalty(shapes: Sequence[Sequence[int]], entries: int) -> None:
    """Refuse a penalty of too many non-zero `entries`. A shape is a grid's knots on each axis."""
    _require_room(shapes, _penalty_bytes(entries, sum(map(prod, shapes))))


def require_room_for_sums(basis: Basis, penalty_entries: int, rows: float, outputs: int) -> None:
    """Refuse a fit whose sums may grow too large, before the rows are read."""
    # A row adds an entry for each pair of its slots.
    terms = [(t, own.stop - own.start) for t, own in zip(basis.terms, basis.slots, strict=True)]
    entries = sum(min(_entries_within(basis, term), rows * slots**2) for term, slots in terms)
    entries += 2 * sum(
        min(_entries_between(first, second), rows * first_slots * second_slots)
        for (first, first_slots), (second, second_slots) in combinations(terms, 2)
    )
    needed = GRAM_ENTRY_BYTES * entries + WEIGHT_BYTES * basis.size * outputs
    shapes = [term.grid.shape for term in basis.terms]
    _require_room(shapes, needed + _penalty_bytes(penalty_entries, basis.size))


def _penalty_bytes(entries: int, vertices: int) -> int:
    return PENALTY_ENTRY_BYTES * entries + VERTEX_BYTES * vertices


def _entries_within(basis: Basis, term: Term) -> float:
    """Bound a term's non-zeros in G'G. Vertices that share a row are 0 or 1 step apart an axis."""
    if basis.is_multilinear:
        return prod(3 * count - 2 for count in term.grid.shape)
    return 2 * prod(2 * count - 1 for count in term.grid.shape)  # the steps all go one way


def _entries_between(first: Term, second: Term) -> float:
    """Estimate the non-zeros of G'G between two terms.

    Every pair of their vertices may share a row, except that along an input which both read, a hat
    function overlaps only about three of the other term's.
    """
    counts = dict(zip(first.columns, first.grid.shape, strict=True))
    overlapping = prod(
        min(3 * max(counts[column], count) / (counts[column] * count), 1.0)
        for column, count in zip(second.columns, second.grid.shape, strict=True)
        if column in counts
    )
    return first.grid.size * second.grid.size * overlapping


def _require_room(shapes: Sequence[Sequence[int]], needed: float) -> None:
    if needed > MAX_BYTES:
        largest = " x ".join(str(count - 1) for count in max(shapes, key=prod))
        model = f"{len(shapes)} terms of up to" if shapes[1:] else "a grid of"
        raise TooLargeError(
            f"Fitting {model} {largest} intervals, with {sum(map(prod, shapes)):,} vertices, would "
            f"take about {needed / 1e9:,.0f} GB, and the limit is {MAX_BYTES / 1e9:.0f} GB. Use "
            "fewer intervals, or split the function into a sum of terms with a few inputs each"
        )
