"""One wild value neither ruins a default fit nor passes unnamed, and real extremes are kept."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.recordings import scattered, score, truth
from mobydic import fit
from mobydic.sklearn import PWASRegressor


@pytest.mark.exhaustive(sample=7)
@pytest.mark.parametrize("grid", [None, 10])
@pytest.mark.parametrize("column", [0, 1, 2])
@pytest.mark.parametrize("value", [9999, -999, 9.9e37, 412.7, -1e300])
def test_a_wild_value_is_left_out_and_named(rng, grid, column, value):
    X, y = scattered(rng, 1000)
    table = np.c_[X, y]
    table[123, column] = value
    result = fit(table[:, :2], table[:, 2], grid=grid)
    clean = fit(np.delete(X, 123, axis=0), np.delete(y, 123), grid=grid)
    assert score(result, X).error < 1.1 * score(clean, X).error
    assert result.cv_rmse == pytest.approx(clean.cv_rmse, rel=0.02)
    assert "row 123" in result.summary()


@pytest.mark.parametrize("column", [0, 2])
@pytest.mark.parametrize("row", [0, 199])
def test_a_given_lambda_is_no_licence_for_a_wild_value(rng, column, row):
    X, y = scattered(rng)
    table = np.c_[X, y]
    table[row, column] = 9.9e37
    result = fit(table[:, :2], table[:, 2], lam=1e-4)
    assert score(result, X).error < 0.15
    assert f"row {row}" in result.remarks[0]


def test_a_code_that_recurs_is_left_out_everywhere(rng):
    X, y = scattered(rng, 1000)
    y[100:160] = -999
    result = fit(X, y)
    assert score(result, X).error < 0.02
    assert result.rows == 940


def test_a_wild_value_is_named_through_every_source(rng, tmp_path):
    X, y = scattered(rng, 1000)
    frame = pd.DataFrame({"speed": X[:, 0], "load": X[:, 1], "torque": y})
    frame.loc[700, "speed"] = 9999
    frame.to_csv(tmp_path / "log.csv", index=False)

    def blocks():
        return ((frame[["speed", "load"]][k : k + 500], y[k : k + 500]) for k in (0, 500))

    for result in (
        fit(frame, "torque", grid=8),
        fit(tmp_path / "log.csv", "torque", grid=8),
        fit(blocks, grid=8),
        fit(blocks),
        PWASRegressor(grid=8).fit(frame[["speed", "load"]], y).result_,
    ):
        assert score(result, X).error < 0.025
        assert any("speed" in remark and "9999" in remark for remark in result.remarks)


def test_a_wild_target_in_one_pass_is_left_out(rng):
    X, y = scattered(rng, 1000)
    y[0] = 9.9e37
    result = fit(iter([(X[:500], y[:500]), (X[500:], y[500:])]), grid=8, domain=[[0, 0], [1, 1]])
    assert score(result, X).error < 0.025
    assert "row 0" in result.remarks[0]


@pytest.mark.parametrize("rows", [30, 1000])
@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, rows: rng.lognormal(0, 2, rows),
        lambda rng, rows: rng.standard_t(2, rows),
        lambda rng, rows: rng.pareto(1.5, rows),
        lambda rng, rows: rng.exponential(size=rows) * (rng.random(rows) < 0.3),
        lambda rng, rows: np.geomspace(1, 1e6, rows),
        lambda rng, rows: rng.choice([0, 1, 2, 1000], rows),
    ],
    ids=["lognormal", "t", "pareto", "mostly zero", "decades", "levels"],
)
def test_long_tails_are_kept(draw, rows):
    for seed in range(30):
        x = draw(np.random.default_rng(seed), rows)
        assert not fit(x, 2 * x + np.sin(np.arange(rows)), grid=3).remarks


@pytest.mark.parametrize("width", [0.001, 0.003, 0.01])
def test_a_real_peak_is_kept(width):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = rng.random((1000, 1))
        y = truth(x) + 100 / (1 + ((x[:, 0] - 0.5) / width) ** 2) + 0.1 * rng.normal(size=1000)
        assert not fit(x, y, grid=50).remarks
