"""What the direct methods have in common."""

from typing import ClassVar, Protocol

from mobydic.arguments import FloatArray, IntArray
from mobydic.solvers.pencil import Entries, Pencil

FLOPS = 3e10
"""A nominal rate. Cost estimates only rank methods, and never depend on the machine."""

MAX_FACTOR_ENTRIES = 2**28

CALL_FLOPS = 2e10
"""A LAPACK call cannot be interrupted, so longer factorisations are made in steps of about this."""


class Cholesky(Protocol):
    """A factorisation of a positive definite matrix. It raises LinAlgError if that is not."""

    name: ClassVar[str]
    pivots: FloatArray
    """What is left of each diagonal entry once the unknowns before it are eliminated."""

    def __init__(self, pencil: Pencil, parts: list[Entries]) -> None:
        """Factor the sum of `parts`, which are lower triangles within the pencil's pattern."""

    @staticmethod
    def cost(pencil: Pencil) -> float:
        """Estimate the seconds that factoring takes: infinite if it would not fit in memory."""

    def solve(self, rhs: FloatArray) -> FloatArray:
        """Solve for each column of `rhs`."""


class InvertibleCholesky(Cholesky, Protocol):
    """A factorisation that also gives entries of the inverse."""

    def inverse_at(self, rows: IntArray, columns: IntArray) -> FloatArray:
        """Return the inverse's entries. Outside the pencil's pattern they may be NaN."""
