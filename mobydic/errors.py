"""The errors that mobydic raises."""


class MobydicError(Exception):
    """The base of every error raised here."""


class InputError(MobydicError, ValueError):
    """An argument cannot be used. The message names it, and the row or column at fault."""


class OutsideDomainError(InputError):
    """A point lies outside the domain where that is not allowed."""


class TooLargeError(InputError):
    """A request is past a stated limit of size."""


class InfeasibleError(InputError):
    """Constraints contradict each other. `conflict` holds some that do, with none to spare."""

    def __init__(self, message: str, conflict: tuple[object, ...] = ()) -> None:
        super().__init__(message)
        self.conflict = conflict


class ConvergenceError(MobydicError, RuntimeError):
    """A solver did not reach an answer that passes its check."""


class NoRootError(InputError):
    """A rule for lam has no solution. `end` says where it runs out: "small" or "large" lam."""

    def __init__(self, message: str, end: str = "") -> None:
        super().__init__(message)
        self.end = end


class NoRootWarning(UserWarning):
    """A rule for lam has no solution, but comes as near as chance explains."""
