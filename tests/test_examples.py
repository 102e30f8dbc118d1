import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example_runs_and_reports(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(path)])
    runpy.run_path(str(path), run_name="__main__")
    plt.close("all")
    output = capsys.readouterr().out
    assert output
    if path.stem == "terrain":
        assert float(re.search(r"Held-out error: ([\d.]+) m", output)[1]) < 20
        assert plt.imread(tmp_path / "terrain.png").std() > 0.1
