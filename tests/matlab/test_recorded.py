"""Results recorded from the toolbox, under GNU Octave."""

import pytest
from scipy.io import loadmat, savemat

from matlab_ref import replay

PORTED = [
    path for path in sorted(replay.CASES.glob("*.mat")) if replay.kind_of(path) in replay.REPLAYS
]


@pytest.mark.parametrize("path", PORTED, ids=lambda path: path.stem)
def test_recorded_case(path):
    differences = replay.differences(path)
    assert max(differences.values()) <= 1e-9, differences


def test_the_command_replays_every_ported_case(capsys):
    assert replay.main([]) == 0
    assert f"{len(PORTED)} of {len(PORTED)} cases" in capsys.readouterr().out
    assert len(PORTED) >= 40


def test_the_command_reports_differences_and_damage(tmp_path, capsys):
    assert replay.main([str(tmp_path)]) == 1
    case = loadmat(replay.CASES / "ridge_2d_order1_uneven.mat")
    case["w"][3] += 1e-6
    savemat(tmp_path / "ridge_changed.mat", {k: v for k, v in case.items() if k[0] != "_"})
    (tmp_path / "ridge_damaged.mat").write_text("not a MAT file")
    assert replay.main([str(tmp_path)]) == 1
    assert capsys.readouterr().out.count("FAILED") == 2
