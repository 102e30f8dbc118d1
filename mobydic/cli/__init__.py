"""The `mobydic` command. Its flags load no numerical library, so `--help` answers at once."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence

import click

from mobydic.cli.commands import mobydic
from mobydic.cli.console import note
from mobydic.errors import MobydicError
from mobydic.progress import working

FAILED, MISUSED, INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Whatever goes wrong is said in one line."""
    atexit.register(gc.freeze)  # or the exit spends a tenth of a second collecting numba's objects
    try:
        with warnings.catch_warnings(), working("Working"):
            warnings.showwarning = lambda message, *_: note(f"warning: {message}")
            status = mobydic.main(
                list(sys.argv[1:] if arguments is None else arguments) or ["--help"],
                prog_name="mobydic",
                standalone_mode=False,
            )
        return status or 0
    except (click.Abort, KeyboardInterrupt):
        return _interrupted()
    except click.ClickException as error:
        return _failed(error.format_message(), MISUSED)
    except MobydicError as error:
        return _failed(str(error))
    except OSError as error:
        return _failed(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        return _failed("there is not enough memory")


def _interrupted() -> int:
    from mobydic.threads import abandoned_calls

    _failed("interrupted")
    if abandoned_calls():  # which an orderly exit would wait for
        os._exit(INTERRUPTED)
    return INTERRUPTED


def _failed(message: str, status: int = FAILED) -> int:
    note(f"error: {message}")
    return status
