import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mobydic.cli import main
from tests.sensors.plants import lagged, steps


class Shell:
    """Runs commands in this process."""

    def __init__(self, capture):
        self.capture = capture

    def __call__(self, line):
        status = main(shlex.split(line))
        out, self.errors = self.capture.readouterr()
        assert status == 0, self.errors
        return out

    def fails(self, line):
        """Return the one line that a command fails with, having printed and changed nothing."""
        before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
        assert main(shlex.split(line)) in (1, 2)
        out, errors = self.capture.readouterr()
        assert (out, len(errors.splitlines())) == ("", 1)
        assert before == {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
        return errors


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Shell(capsys)


@pytest.fixture
def engine(run, rng):
    """A simulated map in data.csv."""
    speed, load = rng.uniform(0, 1, (2, 300)).round(4)
    torque = (np.sin(4 * speed) * load + 0.02 * rng.normal(size=300)).round(4)
    frame = pd.DataFrame({"speed": speed, "load": load, "torque": torque})
    frame.to_csv("data.csv", index=False)
    return frame


@pytest.fixture
def log(run, rng):
    """A simulated recording in log.csv."""
    flow = steps(rng, 400).round(4)
    frame = pd.DataFrame({"flow": flow, "level": lagged(flow).round(4)})
    frame.to_csv("log.csv", index=False)
    return frame
