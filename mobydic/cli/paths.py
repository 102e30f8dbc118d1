"""Where a command's results go."""

from collections.abc import Iterable
from itertools import combinations
from pathlib import Path

from mobydic.errors import InputError
from mobydic.writing import writable_file


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Make sure, before any work, that each output can be written and would destroy no input."""
    targets, sources = [writable_file(path) for path in outputs if path], list(filter(None, inputs))
    for target in targets:
        if target.exists() and any(target.samefile(source) for source in sources):
            raise InputError(f"{target} is an input of this command. Write to another file")
    for first, second in combinations(targets, 2):
        if first.resolve() == second.resolve():
            raise InputError(f"{first} is named for two results. Give each its own file")
