"""Trace rows back to the constraints that asked for them: those that bind, and those that clash."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mobydic.arguments import BoolArray, FloatArray
from mobydic.constraints.kinds import Constraint
from mobydic.constraints.rows import Rows
from mobydic.errors import InfeasibleError
from mobydic.simplicial import Basis


class Block(NamedTuple):
    """Some rows, and the constraint that asks for them."""

    constraint: Constraint
    rows: Rows


def owners(blocks: Sequence[Block], among: BoolArray | None = None) -> tuple[Constraint, ...]:
    """Return the constraints that own any of these rows, or any row at all, each once."""
    if among is not None:
        parts = np.split(among, np.cumsum([len(block.rows.lower) for block in blocks[:-1]]))
        blocks = [block for block, part in zip(blocks, parts, strict=True) if part.any()]
    return tuple({id(block.constraint): block.constraint for block in blocks}.values())


def require_consistent(
    blocks: Sequence[Block], near: FloatArray, unit: float, basis: Basis
) -> None:
    """If no weights keep all the rows, name constraints that conflict, with none to spare.

    The search is posed in steps of `unit` from the weights `near`, to be free of units and offsets.
    """

    def conflict(some: Sequence[Block]) -> bool:
        rows = Rows.joined([block.rows for block in some])
        return rows.region.around(rows.completed(near), unit).any_point() is None

    if not conflict(blocks):
        return
    for constraint in owners(blocks):
        others = [block for block in blocks if block.constraint is not constraint]
        if others and conflict(others):
            blocks = others
    *first, last = map(str, culprits := owners(blocks))
    names, verdict = (
        (f"{', '.join(first)} and {last}", "contradict each other")
        if first
        else (last, "cannot hold")
    )
    shape = "grid" if len(basis.terms) == 1 else "sum of terms"
    raise InfeasibleError(f"{names} {verdict} on this {shape}", culprits) from None
