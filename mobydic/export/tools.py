"""Building and running exported code with gcc and GHDL."""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from mobydic.errors import MobydicError
from mobydic.writing import write_files

STRICT_C = ("-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror")
SANITIZERS = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")


class VerificationError(MobydicError, RuntimeError):
    """Exported code could not be built and run, or it differs from its model."""


def run_c(main: str, sources: Sequence[Path], inputs: Mapping[str, bytes], sanitize: bool) -> bytes:
    """Build a program around sources of one folder, and return the file "outputs" that it writes.

    It finds each of `inputs` in a file of that name.
    """
    flags = (*STRICT_C, "-O2", *(SANITIZERS if sanitize else ()), "-iquote", sources[0].parent)
    with TemporaryDirectory() as scratch:
        write_files(scratch, {"run.c": main, **inputs})
        _run("gcc", *flags, "run.c", *sources, "-o", "run.exe", folder=scratch)
        _run(Path(scratch, "run.exe"), folder=scratch)
        return Path(scratch, "outputs").read_bytes()


def run_bench(entity: str, bench: str, sources: Sequence[Path]) -> None:
    """Simulate the self-checking bench of an entity. A source comes after those that it uses."""
    with TemporaryDirectory() as scratch:
        # Copies, since GHDL trips on quotes in a path.
        texts = {f"source_{k}.vhd": path.read_bytes() for k, path in enumerate(sources)}
        write_files(scratch, {**texts, "bench.vhd": bench})
        _run("ghdl", "-a", "--std=93", *texts, "bench.vhd", folder=scratch)
        _run("ghdl", "--elab-run", "--std=93", f"{entity}_tb", folder=scratch)


def _run(*command: str | Path, folder: str) -> None:
    program = str(command[0])
    if shutil.which(program) is None:
        raise VerificationError(f"This check needs {program}, which is not on the PATH")
    done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    if done.returncode:
        said = (done.stderr or done.stdout).decode(errors="replace").strip()
        raise VerificationError(f"{Path(program).name} failed: {said[-4000:]}")
