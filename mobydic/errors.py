"""The errors that mobydic raises."""

from typing import Any


class MobydicError(Exception):
    """The base of every error raised here.

    Example:
        >>> import mobydic
        >>> try:
        ...     mobydic.Grid([])
        ... except mobydic.MobydicError as error:
        ...     print(error)
        knots must hold at least one axis
    """


class InputError(MobydicError, ValueError):
    """An argument cannot be used. The message names it, and the row or column at fault.

    Example:
        >>> import mobydic
        >>> mobydic.Grid([[0, 2, 1]])
        Traceback (most recent call last):
        mobydic.errors.InputError: knots[0] must increase, but the knot 1.0 follows 2.0
    """


class OutsideDomainError(InputError):
    """A point lies outside the domain where that is not allowed.

    Example:
        >>> import mobydic
        >>> mobydic.PWASFunction.from_table([0, 1], [5, 6], outside="raise")(2.0)
        Traceback (most recent call last):
        mobydic.errors.OutsideDomainError: X has 2.0 in row 0, column 0, outside the domain ...
    """


class TooLargeError(InputError):
    """A request is past a stated limit of size.

    Example:
        >>> import mobydic
        >>> mobydic.Grid([range(1000)] * 3)
        Traceback (most recent call last):
        mobydic.errors.TooLargeError: A grid of 999 x 999 x 999 intervals has about ...
    """


class SeveralTablesError(InputError):
    """A file holds several tables, and none was named.

    Example:
        >>> import mobydic
        >>> f = mobydic.PWASFunction.from_table([0, 1], [5, 6])
        >>> for name in ("GAIN", "OFFSET"):
        ...     path = mobydic.save(f, "two.dcm", name=name)
        >>> mobydic.load(path)
        Traceback (most recent call last):
        mobydic.errors.SeveralTablesError: two.dcm: it holds 2 curves and maps: GAIN, OFFSET...
    """


class InfeasibleError(InputError):
    """Constraints contradict each other. `conflict` holds a minimal set of them that does.

    Example:
        >>> from mobydic import Bounds, InfeasibleError, fit
        >>> try:
        ...     fit([0, 1, 2], [0, 1, 2], grid=1, lam=0, constraints=[Bounds(0, 1), Bounds(2, 3)])
        ... except InfeasibleError as error:
        ...     print(len(error.conflict))
        2
    """

    def __init__(self, message: str, conflict: tuple[object, ...] = ()) -> None:
        super().__init__(message)
        self.conflict = conflict


class NotInvertibleError(InputError):
    """A function is not one-to-one, so it has no inverse.

    `where` holds two points, a row each: opposite corners of the worst cell or, if the function
    overlaps itself, two points with the same values.

    Example:
        >>> import mobydic
        >>> try:
        ...     mobydic.invert(mobydic.PWASFunction.from_table([0, 1, 2, 3], [0, 5, 4, 9]))
        ... except mobydic.NotInvertibleError as error:
        ...     print(error.where.tolist())
        [[1.0], [2.0]]
    """

    def __init__(self, message: str, where: Any = None) -> None:
        super().__init__(message)
        self.where = where


class ConvergenceError(MobydicError, RuntimeError):
    """A solver did not reach an answer that passes its check.

    Example:
        No continuous table follows a jump:

        >>> import mobydic
        >>> mobydic.approximate(lambda X: 1.0 * (X[:, 0] > 0.3), [[0], [1]], max_error=0.01)
        Traceback (most recent call last):
        mobydic.errors.ConvergenceError: No table meets max_error near ...
    """


class NoRootError(InputError):
    """The equation of a rule for lam, such as the discrepancy principle, has no solution.

    `end` says which end of the range of lam comes nearest: "small" or "large".

    Example:
        No line comes as close to these rows as the stated noise says that it should:

        >>> import mobydic
        >>> try:
        ...     mobydic.fit(range(6), [0, 1] * 3, grid=1, order=1, lam="discrepancy", noise=0.01)
        ... except mobydic.NoRootError as error:
        ...     print(error.end)
        small
    """

    def __init__(self, message: str, end: str = "") -> None:
        super().__init__(message)
        self.end = end


class NoRootWarning(UserWarning):
    """The equation of a rule for lam has no solution, but misses by no more than chance explains.

    The fit then uses the lam that comes nearest.

    Example:
        >>> import warnings
        >>> import mobydic
        >>> x, y = range(6), [0, 1] * 3
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     _ = mobydic.fit(x, y, grid=1, order=1, lam="discrepancy", noise=0.45)
        >>> caught[0].category is mobydic.NoRootWarning
        True
    """
