"""Calls in a child process, for compiled code that a damaged file can crash."""

import os
import pickle
import sys
from collections.abc import Callable
from subprocess import DEVNULL, PIPE, Popen
from typing import Any, TypeVar

Result = TypeVar("Result")

# A child takes half a second to start, so it waits for the next call. A fork must start its own.
_idle: dict[int, Any] = {}


def isolated(function: Callable[..., Result], *arguments: object) -> Result:
    """Return what a module's function returns in the child, or raise `ChildProcessError`."""
    child = _idle.pop(os.getpid(), None)
    if child is None or child.poll() is not None:
        child = _started()
    try:
        pickle.dump((function, arguments), child.stdin)
        child.stdin.flush()
        if not child.stdout.peek():
            raise ChildProcessError("it is damaged, and crashed the process that was reading it")
        result, failure = pickle.load(child.stdout)
        if failure:
            raise ChildProcessError(failure)
        _idle.setdefault(os.getpid(), child)
        return result
    finally:
        if _idle.get(os.getpid()) is not child:  # after a failure its memory may be spoilt
            with child:
                child.kill()


def _started() -> Popen[bytes]:
    """Start a child that imports what this process would, and holds none of the user's folders."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    return Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, cwd=sys.prefix, env=variables)


def _serve() -> None:
    """Answer calls until the parent ends, which closes the pipe."""
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


def _answer(function: Callable[..., object], arguments: tuple[object, ...]) -> tuple[object, str]:
    try:
        return function(*arguments), ""
    except Exception as error:
        return None, getattr(error, "strerror", None) or str(error) or type(error).__name__
