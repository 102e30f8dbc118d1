"""Calls in a child process, for compiled code that may crash or that Ctrl-C cannot stop."""

import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen
from typing import Any, TypeVar

Result = TypeVar("Result")

CRASHED = "it is damaged, and crashed the process that was reading it"

# A child takes half a second to start, so it is kept for the next call. The key is the parent's
# process id, so that a forked process starts a child of its own.
_idle: dict[int, Any] = {}


def isolated(function: Callable[..., Result], *arguments: object) -> Result:
    """Call a module-level function in a child process, and return its result.

    If the call raises or crashes, raise `ChildProcessError` with the reason.
    """
    waiting = _idle.pop(os.getpid(), None)
    answer = _asked(waiting, function, arguments) if waiting else None
    if answer is None:  # a kept child may have ended, or been corrupted by an earlier file
        answer = _asked(_started(), function, arguments)
    if answer is None:
        raise ChildProcessError(CRASHED)
    result, failure = answer
    if failure:
        raise ChildProcessError(failure)
    return result


def _asked(child: Any, *call: object) -> tuple[Any, str] | None:
    """Send a call to a child. Return its result and the text of any error, or None if it dies.

    A child that answers is kept for the next call, unless another one is waiting already.
    """
    try:
        pickle.dump(call, child.stdin)
        child.stdin.flush()
        answer = pickle.load(child.stdout)
        _idle.setdefault(os.getpid(), child)
        return answer
    except (OSError, EOFError, pickle.UnpicklingError):
        return None
    finally:
        if _idle.get(os.getpid()) is not child:
            with suppress(OSError), child:
                child.kill()


def _started() -> Popen[bytes]:
    """Start a child with this process's import path.

    It runs in Python's own folder, so that it keeps none of the user's folders in use.
    """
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
