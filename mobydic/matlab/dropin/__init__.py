"""The .m files that let a MATLAB or Octave script use these fits unchanged."""

import os
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

from mobydic.errors import InputError
from mobydic.writing import write_file


def folder() -> Path:
    """Return the folder to add to MATLAB's or Octave's path.

    The .m files look for Python in the environment that holds their folder. An editable or a user
    install lies in none, so this also notes the interpreter's path in `__pycache__`, if it may.

    Example:
        >>> (folder() / "ridgeRegression.m").exists()
        True
    """
    home = Path(__file__).resolve().parent
    if sys.executable and not home.is_relative_to(Path(sysconfig.get_path("purelib")).resolve()):
        with suppress(OSError, InputError):
            (home / "__pycache__").mkdir(exist_ok=True)
            write_file(home / "__pycache__" / "python.txt", os.fsencode(sys.executable))
    return home
