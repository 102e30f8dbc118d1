"""Running scripts under GNU Octave."""

import os
import shutil
import subprocess

import numpy as np
from scipy.io import loadmat, savemat

from tests.export.support import needs

needs_octave = needs("octave-cli")


def cell(*values):
    return np.fromiter(values, object)[None]


def octave(script, folder, given=None, *, path=(), environment=None):
    """Run a script in a folder on the variables `given`, and return the fields of its `out`.

    What it printed is under "printed". `environment` replaces variables, and None removes one.
    """
    savemat(folder / "given.mat", {"folders": cell(*map(str, path))} | (given or {}))
    (folder / "under_test.m").write_text(
        "load given.mat; cellfun(@addpath, folders, 'UniformOutput', false);\n"
        f"out = struct('ran', 1);\n{script}\nsave('-v7', 'out.mat', '-struct', 'out');\n",
        encoding="utf-8",
    )
    variables = os.environ | (environment or {})
    done = subprocess.run(
        [shutil.which("octave-cli"), "--norc", "--no-history", "under_test.m"],
        cwd=folder,
        env={name: str(value) for name, value in variables.items() if value is not None},
        capture_output=True,
        encoding="utf-8",
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return loadmat(folder / "out.mat", simplify_cells=True) | {"printed": done.stdout + done.stderr}


def failure(call, field):
    """Return a script that keeps the identifier and the message of a call's error."""
    return f"try, {call}; catch e, out.{field} = [e.identifier ' ' e.message]; end\n"
