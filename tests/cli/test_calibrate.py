"""The commands of a calibration: ties, a base to start from, and inverses."""

import numpy as np
from numpy.testing import assert_allclose

import mobydic


def test_ties_and_partial_shapes_have_flags(run, engine):
    run(
        "fit data.csv -t torque --grid 6 --periodic speed=0:1 --odd LOAD -o m.json "
        "--constraint \"Monotone('speed', between=(0.5, None))\""
    )
    (_, load), table = mobydic.load("m.json").to_table()
    assert load[0] == -load[-1]
    assert_allclose(table, -table[:, ::-1], atol=1e-9)
    assert_allclose(table[0], table[-1], atol=1e-9)
    assert np.diff(table[3:], axis=0).min() >= -1e-9
    assert np.abs(table).max() > 0.3
    assert "two ends" in run.fails("fit data.csv -t torque --periodic speed=1")
