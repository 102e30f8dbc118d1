"""Long calls on a real terminal: a line appears, and Ctrl-C ends the process."""

import os
import select
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

pty = pytest.importorskip("pty")

PATIENCE = 120  # seconds, for a busy machine to get as far as the long call
# Each script holds its longest compiled call open for minutes, so only Ctrl-C can end it in time.
PROLOGUE = """
import hashlib, os, signal, numpy as np, mobydic
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
def endless(*arguments, **options):
    os.write(1, b"<inside>")
    hashlib.pbkdf2_hmac("sha512", b"", b"", 10**9)
X = np.random.default_rng(0).random((1200, 4))
y = np.sin(3 * X).sum(axis=1)
"""
ENDLESS_EIGH = """
eigh = np.linalg.eigh
np.linalg.eigh = lambda matrix: eigh(matrix) if len(matrix) < 100 else endless()
"""
SCRIPTS = {
    "Preparing to choose lambda": ENDLESS_EIGH + "mobydic.fit(X, y, grid=5)",
    "Solving": """
np.linalg.svd = endless
mobydic.tikhonov(np.random.default_rng(0).random((600, 500)), y[:600])
""",
    "Fitting": """
import mobydic.solvers.direct as direct
import scipy.sparse.linalg
scipy.sparse.linalg.splu, direct.SuperLU.work = endless, lambda pencil: 1.0
mobydic.fit(X[:, :2], y, grid=150, lam=1e-6)
""",
}


def read_until(terminal, wanted):
    shown, deadline = b"", time.monotonic() + PATIENCE
    while wanted.encode() not in shown:
        assert select.select([terminal], [], [], max(deadline - time.monotonic(), 0))[0], shown
        shown += os.read(terminal, 1)


@contextmanager
def on_terminal(script, folder):
    """Run a script until it is inside its long call."""
    terminal, end = pty.openpty()
    command = [sys.executable, "-c", PROLOGUE + script]
    streams = {"stdin": subprocess.DEVNULL, "stdout": end, "stderr": end}
    with subprocess.Popen(command, cwd=folder, **streams) as process:
        os.close(end)
        try:
            read_until(terminal, "<inside>")
            yield process, terminal
        finally:
            process.kill()
            os.close(terminal)


@pytest.mark.exhaustive(sample=3)
@pytest.mark.parametrize("label", SCRIPTS)
def test_one_long_compiled_call_shows_a_clock_and_stops(label, tmp_path):
    with on_terminal(SCRIPTS[label], tmp_path) as (process, terminal):
        for _ in range(2):
            read_until(terminal, f"{label}: 0")
        process.send_signal(signal.SIGINT)
        read_until(terminal, "\nKeyboardInterrupt")
        assert process.wait(PATIENCE) == -signal.SIGINT


def test_the_command_does_not_wait_for_an_abandoned_call(tmp_path):
    script = f"""
np.savetxt("data.csv", np.column_stack([X, y]), delimiter=",", header="a,b,c,d,y", comments="")
{ENDLESS_EIGH}
from mobydic.cli import main
raise SystemExit(main(["fit", "data.csv", "--target", "y", "--grid", "5"]))
"""
    with on_terminal(script, tmp_path) as (process, terminal):
        process.send_signal(signal.SIGINT)
        read_until(terminal, "interrupted")
        assert process.wait(PATIENCE) == 130
