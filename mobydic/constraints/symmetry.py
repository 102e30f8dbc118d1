"""`Periodic` and `Symmetric`: constraints that tie the function at one place to that at another.

Each says that some combination g of two values of f is constant:

    periodic    g(z)    = f(last, z) - f(first, z)        = 0
    even        g(t, z) = f(c + t, z) - f(c - t, z)       = 0
    odd         g(t, z) = f(c + t, z) + f(c - t, z)       = 2 value

Here z stands for the other inputs. g is a sum of tables like f, whose weights are v = M w for a
sparse matrix M. So the rows that make g constant are those of a fixed slice, times M.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray, is_sequence, number
from mobydic.constraints.conditions import slice_rows
from mobydic.constraints.kinds import AlongInput, checked_range
from mobydic.constraints.rows import SAME_KNOT, ConstraintRows
from mobydic.errors import InputError
from mobydic.simplicial import Basis, Grid

IS_ODD = {True: True, False: False, "odd": True, "even": False}
"""The ways to write the parity of `Symmetric`."""
CANCELLED = 1e-12
"""An entry below this, in a product of rows whose entries are at most 1, is a rounded 0."""

AxisMap = Callable[[FloatArray], tuple[FloatArray, sparse.csr_array]]
"""From a term's knots along the input to g's knots there, and the matrix from f's values to g's."""


@dataclass(frozen=True, repr=False)
class Periodic(AlongInput):
    """Give f the same value at both ends of an input, such as an angle.

    The table covers one period. Wrap the input into that range before calling it.

    Args:
        input: The index or name of the input.
        between: The start and the end of the period, which become the ends of the axis. None
            takes the ends that the knots, the domain or else the rows give it.
        output: The index or name of the one output that it applies to. By default, all.

    Example:
        >>> import mobydic
        >>> x, y = [0, 120, 240, 360], [1.0, 5.0, 3.0, 2.0]
        >>> result = mobydic.fit(x, y, grid=3, lam=0, constraints=mobydic.Periodic(0))
        >>> result.function(x).round(3).tolist()
        [1.5, 5.0, 3.0, 1.5]
    """

    _: KW_ONLY
    between: Any = None

    def __post_init__(self) -> None:
        self._set("between", checked_range(self.between, "Periodic"))
        if self.between is not None and None in self.between:
            raise InputError("between of Periodic needs both ends of the period")

    def widened(self, box: FloatArray) -> FloatArray:
        if self.between is None:
            return box
        box, (start, end) = box.copy(), self.between
        box[:, self.input] = min(box[0, self.input], start), max(box[1, self.input], end)
        self._require_one_period(box[:, self.input])
        return box

    def caveat(self, basis: Basis, is_range_stated: Sequence[bool]) -> str | None:
        low, high = basis.domain[:, self.input]
        if self.between is not None or is_range_stated[self.input] or np.isinf(low):
            return None
        return (
            f"{self} takes the rows' range, {low:g} to {high:g}, for one period. "
            "If that is not so, give it between=(start, end)"
        )

    def rows(self, basis: Basis) -> list[ConstraintRows]:
        if np.isinf(basis.domain[0, self.input]):  # no term reads the input
            return []
        self._require_one_period(basis.domain[:, self.input])

        def last_less_first(knots: FloatArray) -> tuple[FloatArray, sparse.csr_array]:
            # g does not depend on the input, but a grid needs two knots. The slice reads the first.
            matrix = np.zeros((2, len(knots)))
            matrix[0, [0, -1]] = -1.0, 1.0
            return np.array([0.0, 1.0]), sparse.csr_array(matrix)

        return _constant_rows(basis, self.input, last_less_first, 0.0, {self.input: 0.0}, 0.0)

    def _require_one_period(self, ends: FloatArray) -> None:
        if self.between and np.abs(ends - self.between).max() > SAME_KNOT * np.ptp(ends):
            raise InputError(
                f"{self} needs its input to span exactly that period, but it spans {ends[0]:g} to "
                f"{ends[1]:g}. Wrap the input into the period, and end any knots or domain there"
            )


@dataclass(frozen=True, repr=False)
class Symmetric(AlongInput):
    """Make f even, f(c + t) = f(c - t), or odd, f(c + t) = -f(c - t), along one input.

    Rows on one side then serve both. Given knots must mirror each other about c. On simplices, a
    term of several inputs is symmetric on its grid lines only, since the diagonals that split its
    cells all lean one way. With multilinear interpolation it is symmetric everywhere.

    Args:
        input: The index or name of the input.
        odd: True or "odd", False or "even".
        about: The centre c. None is 0.
        value: What an odd function is at the centre, and is odd about. One number, or one for each
            output. None is 0.
        output: The index or name of the one output that it applies to. By default, all.

    Example:
        >>> import mobydic
        >>> x, y = [1, 2], [3.0, 4.0]
        >>> result = mobydic.fit(x, y, grid=4, lam=0, constraints=mobydic.Symmetric(0, odd=True))
        >>> result.function([-2, -1, 1, 2]).round(3).tolist()
        [-4.0, -3.0, 3.0, 4.0]
    """

    odd: Any = False
    _: KW_ONLY
    about: Any = None
    value: Any = None

    per_output = ("value",)

    def __post_init__(self) -> None:
        if is_sequence(self.odd) or self.odd not in IS_ODD:
            raise InputError(f'odd must be True, False, "odd" or "even", not {self.odd!r}')
        self._set("odd", IS_ODD[self.odd])
        if self.about is not None:
            self._set("about", number(self.about, "about of Symmetric"))
        if self.value is not None:
            if not self.odd:
                raise InputError("Only an odd function has a value. For an even one, add Fixed")
            self._set_per_output("value", "The value of Symmetric")

    @property
    def centre(self) -> float:
        """The coordinate c about which the function is symmetric."""
        return self.about or 0.0

    @property
    def required_inputs(self) -> tuple[int, ...]:
        return (self.input,) if self.odd else ()

    @property
    def mirrors(self) -> Mapping[int, float]:
        return {self.input: self.centre}

    def widened(self, box: FloatArray) -> FloatArray:
        box, reach = box.copy(), np.abs(box[:, self.input] - self.centre).max()
        low, high = box[:, self.input]  # which stay inside, however the sums below are rounded
        box[:, self.input] = min(low, self.centre - reach), max(high, self.centre + reach)
        return box

    def caveat(self, basis: Basis, is_range_stated: Sequence[bool]) -> str | None:
        terms = basis.terms if self.term is None else [basis.terms[self.term]]
        numeric = [set(term.columns) - basis.levels.keys() for term in terms]
        interacts = any(self.input in columns and len(columns) > 1 for columns in numeric)
        if interacts and not basis.is_multilinear:
            return (
                f"{self} holds on the grid lines. Between them, simplices are not mirror images: "
                'interpolation="multilinear" makes it hold everywhere'
            )
        return None

    def rows(self, basis: Basis) -> list[ConstraintRows]:
        low, high = basis.domain[:, self.input]
        if not low < self.centre < high:
            raise InputError(
                f"{self} has its centre at {self.centre:g}, which must lie inside the domain "
                f"{low:g} to {high:g}. Give it about=, or a domain on both sides"
            )
        unread_factor, total = (2.0, 2 * (self.value or 0.0)) if self.odd else (0.0, 0.0)
        return _constant_rows(basis, self.input, self._folded, unread_factor, {}, total)

    def _folded(self, knots: FloatArray) -> tuple[FloatArray, sparse.csr_array]:
        """Return the distances t from the centre, and the rows f(c + t) -/+ f(c - t)."""
        offsets, margin = knots - self.centre, SAME_KNOT * np.ptp(knots)
        reach = min(-offsets[0], offsets[-1])  # past it, the longer side has no mirror image
        paired = np.flatnonzero(np.abs(offsets) <= reach + margin)
        gaps = np.abs(offsets[paired, None] + offsets[paired]).min(axis=1)
        if (gaps > margin).any():
            raise InputError(
                f"{self} needs knots that mirror each other about {self.centre:g}, but the knot "
                f"{knots[paired[gaps.argmax()]]:g} has no mirror image. Give such knots, or a "
                "domain that is symmetric"
            )
        above, below = paired[len(paired) // 2 :], paired[::-1][len(paired) // 2 :]
        picks = sparse.eye_array(len(knots), format="csr")
        matrix = picks[above] + (1.0 if self.odd else -1.0) * picks[below]
        distances = np.append(offsets[above[:-1]], reach)
        if above[0] == below[0]:  # a knot at the centre
            return np.append(0.0, distances[1:]), matrix
        # f is linear across the middle interval. So there a sum is constant, and a difference
        # starts from 0.
        at_centre = matrix[[0]] * (1.0 if self.odd else 0.0)
        return np.append(0.0, distances), sparse.vstack([at_centre, matrix], format="csr")


def _constant_rows(
    basis: Basis,
    column: int,
    along: AxisMap,
    unread_factor: float,
    at: Mapping[int, float],
    value: float,
) -> list[ConstraintRows]:
    """Return rows on f's weights for g = value on the slice `at`.

    Each term of f gives one of g: by `along` on the axis that reads `column` or, if it has no such
    axis, times `unread_factor`.
    """
    terms, blocks = [], []
    for term in basis.terms:
        knots, shape = list(term.grid.knots), term.grid.shape
        block = unread_factor * sparse.eye_array(term.grid.size)
        if column in term.columns:
            axis = term.columns.index(column)
            knots[axis], matrix = along(knots[axis])
            faster, slower = prod(shape[:axis]), prod(shape[axis + 1 :])
            block = sparse.kron(matrix, sparse.eye_array(faster))
            block = sparse.kron(sparse.eye_array(slower), block)
        terms.append(term._replace(grid=Grid(knots)))
        blocks.append(block)
    on_g = slice_rows(Basis(terms, basis.inputs, interpolation=basis.interpolation), at, value)
    matrix = sparse.csr_array(on_g.matrix @ sparse.block_diag(blocks, format="csr"))
    matrix.data[np.abs(matrix.data) < CANCELLED] = 0.0
    matrix.eliminate_zeros()
    kept = np.flatnonzero(np.diff(matrix.indptr))  # the others say 0 = 0
    if not kept.size:
        return []
    limits = on_g.lower[kept]
    return [ConstraintRows.scaled(matrix[kept], limits, limits, basis.size, on_g.caps[kept])]
