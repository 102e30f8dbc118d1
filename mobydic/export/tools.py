"""Running gcc and GHDL."""

import shutil
import subprocess
from pathlib import Path

from mobydic.errors import MobydicError

STRICT_C = ("-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror")
SANITIZERS = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")


class VerificationError(MobydicError, RuntimeError):
    """Exported code could not be built and run, or it differs from its model."""


def run_tool(*command: str | Path, folder: str | Path) -> str:
    """Run a program in a folder, with no shell, and return its output."""
    program = str(command[0])
    if shutil.which(program) is None:
        raise VerificationError(f"This check needs {program}, which is not on the PATH")
    done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    if done.returncode:
        said = (done.stderr or done.stdout).decode(errors="replace").strip()
        raise VerificationError(f"{Path(program).name} failed: {said[-4000:]}")
    return done.stdout.decode(errors="replace")
