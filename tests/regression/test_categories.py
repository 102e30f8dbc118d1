"""Text and categorical inputs, on simulated data."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.model_selection import cross_val_score

import mobydic
from mobydic import Bounds, Fixed, InputError, Monotone, Times
from mobydic.penalties.elastic_net import differences
from mobydic.penalties.quadratic import unit_free
from mobydic.sklearn import PWASRegressor
from tests import oracles

OFFSETS = {"city": 0.0, "eco": 1.0, "snow": -0.7, "sport": 0.4}


def drive(rows=400, seed=0, shares=None):
    rng = np.random.default_rng(seed)
    log = pd.DataFrame({"x": rng.random(rows), "mode": rng.choice([*OFFSETS], rows, p=shares)})
    truth = np.sin(6 * log.x) + log["mode"].map(OFFSETS).astype(float) * (1 + log.x / 2)
    return log.assign(y=truth + 0.1 * rng.normal(size=rows)), truth


def test_a_fit_equals_dense_ridge_regression():
    log, knots = drive()[0], np.linspace(0, 1, 5)
    hats = np.column_stack([np.interp(log.x, knots, unit) for unit in np.eye(5)])
    G = np.hstack([hats * (log[["mode"]] == mode).to_numpy() for mode in OFFSETS])
    along, deviations = [oracles.roughness_rows([knots], k) for k in range(3)], np.eye(4) - 1 / 4
    L = np.vstack(
        [np.kron(np.eye(4), along[2])]
        + [
            np.kron(deviations, rows) * size**0.5
            for rows, size in zip(along, (100, 20, 2), strict=True)
        ]
    )
    weights, dof = oracles.ridge(G, log.y, L / 2, 1e-5 * len(log))
    result = mobydic.fit(log, "y", grid={"x": knots}, lam=1e-5)
    np.testing.assert_allclose(result.function.weights, weights, atol=1e-9)
    assert result.dof == pytest.approx(dof)
    rows, volumes = differences(result.function.basis, 2)
    penalty = unit_free(result.function.basis, 2).matrix
    np.testing.assert_allclose((rows.T * volumes @ rows).toarray(), penalty.toarray(), atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"grid": 12}, {"grid": 12, "lam": "gcv"}])
def test_a_rare_level_borrows_the_shape_of_the_others(options):
    log = drive(1000)[0]
    log = pd.concat([log[log["mode"] != "sport"], log[log["mode"] == "sport"][:4]])
    new, truth = drive(2000, seed=1)
    result, rare = mobydic.fit(log, "y", domain=[[0, 0], [1, 0]], **options), new["mode"] == "sport"
    errors = result.function(new) - truth
    assert np.sqrt(np.mean(errors[rare] ** 2)) < 0.15  # the shape alone has a spread of 0.7
    bands = result.standard_errors(new)
    assert bands[rare].mean() > 2 * bands[~rare].mean()
    assert np.mean(abs(errors) < 1.96 * bands) > 0.8
    assert result.cv_rmse == pytest.approx(0.1, rel=0.1)
    assert not result.remarks


def test_the_bands_cover_a_rare_level():
    covered, level = [], np.repeat(range(5), [150] * 4 + [3])
    for rng in map(np.random.default_rng, range(20)):
        offsets, slopes = rng.normal(0, [[0.5], [0.3]], (2, 5))
        x = rng.random(len(level))
        y = np.sin(6 * x) + offsets[level] + slopes[level] * x + 0.1 * rng.normal(size=len(x))
        result = mobydic.fit(pd.DataFrame({"x": x, "level": pd.Categorical(level)}), y)
        new = np.column_stack([x, np.full_like(x, 4)])
        errors = result.function(new) - (np.sin(6 * x) + offsets[4] + slopes[4] * x)
        covered.append(np.mean(abs(errors) < 1.96 * result.standard_errors(new)))
    assert 0.9 < np.mean(covered) < 0.995


@pytest.mark.parametrize("seed", range(6))
def test_runs_of_many_levels_are_not_taken_for_shared_errors(seed):
    rng, level = np.random.default_rng(seed), np.repeat(range(40), 25)
    X = pd.DataFrame({"x": rng.random(1000), "level": pd.Categorical(level)})
    y = np.sin(6 * X.x) + rng.normal(size=40)[level] + 0.1 * rng.normal(size=1000)
    assert mobydic.fit(X, y).cv_rmse == pytest.approx(0.1, rel=0.15)
    assert mobydic.fit(X.level, y - np.sin(6 * X.x)).cv_rmse == pytest.approx(0.1, rel=0.15)


def test_a_rare_level_far_from_the_others_is_not_wild():
    log = drive(2000)[0]
    log.loc[:2, ["x", "mode", "y"]] = [[0.1, "far", 100.6], [0.5, "far", 100.1], [0.9, "far", 99.2]]
    assert not mobydic.fit(log, "y", grid=8).remarks
    log.loc[1:2, "mode"], log.loc[1:2, "y"], log.loc[0, "mode"] = "eco", 0.0, "eco"
    assert "100.6 in row 0" in mobydic.fit(log, "y", grid=8).remarks[0]


def test_the_order_of_the_levels_changes_nothing():
    log = drive()[0]
    other = log.assign(mode=pd.Categorical(log["mode"], ["sport", "unused", "city", "snow", "eco"]))
    first, second = (mobydic.fit(rows, "y", grid=6).function for rows in (log, other))
    assert second.levels == {"mode": {"sport": 0, "city": 1, "snow": 2, "eco": 3}}
    np.testing.assert_allclose(first(log), second(log), atol=1e-7)


def test_every_kind_of_frame_and_file_gives_one_function(tmp_path):
    log = drive(100)[0]
    options = {"grid": 4, "lam": 1e-4, "inputs": ["x", "mode"]}
    f = mobydic.fit(log, "y", **options).function
    log.to_csv(tmp_path / "log.csv")
    log.to_excel(tmp_path / "log.xlsx")
    log.astype({"mode": "category"}).to_parquet(tmp_path / "log.parquet")
    frames = [log.astype({"mode": kind}) for kind in (object, "string", "category")]
    frames += [convert(rows) for rows in frames[1:] for convert in (pl.from_pandas, pa.table)]
    for source in (*frames, *tmp_path.iterdir()):
        result = mobydic.fit(source, "y", test=source, **options)
        assert result.function.levels == f.levels
        np.testing.assert_allclose(result.function.weights, f.weights, atol=1e-12)
        assert result.test_rmse == pytest.approx(result.rmse)
    for frame in frames:
        np.testing.assert_array_equal(f(frame), f(log))
    np.testing.assert_array_equal(f(dd.from_pandas(log, 2)).compute(), f(log))
    assert mobydic.fit(tmp_path / "log.parquet", "y", grid=4).function.input_names == ("x",)
    assert mobydic.fit(tmp_path / "log.parquet", "y", terms=["x", "mode"]).function.levels


def test_points_hold_labels_or_codes_and_an_unknown_level_is_named(tmp_path):
    log = drive()[0]
    result = mobydic.fit(log, "y", grid=4)
    f = mobydic.load(mobydic.save(result, tmp_path / "f.json"))
    value = result.function(pd.DataFrame({"mode": ["snow"], "x": [0.3]}))[0]
    assert f([0.3, "snow"]) == f(np.array([0.3, 2])) == f([0.3, 2]) == value
    assert f(pd.Series({"mode": "snow", "x": 0.3})) == value
    assert np.isnan(f([0.3, None]))
    assert f.gradient([0.3, "snow"])[1] == 0
    for method in (f, f.gradient, replace(f, outside="nan"), result.standard_errors):
        with pytest.raises(InputError, match=r"'mode' has the unknown level 'rain'.*'city', 'eco'"):
            method(log.assign(mode="rain"))
    with pytest.raises(InputError, match=r"unknown level '1\.5'"):
        f(np.array([0.3, 1.5]))
    for options in ({"test": log.assign(mode="rain")}, {"grid": result}):
        with pytest.raises(InputError, match="unknown level 'rain'"):
            mobydic.fit(log.assign(mode="rain") if "grid" in options else log, "y", **options)
    assert mobydic.fit(log[log["mode"] == "eco"], "y", grid=result).function.levels == f.levels


def test_a_level_that_is_a_number_is_its_own_code(tmp_path):
    log = drive()[0]
    gears = log.assign(mode=log["mode"].map({"city": 1, "eco": 2, "snow": 5, "sport": 999}))
    f = mobydic.fit(gears.astype({"mode": "category"}), "y", grid=4).function
    np.testing.assert_array_equal(f(gears[["x", "mode"]].to_numpy()), f(gears))
    np.testing.assert_allclose(f(gears), mobydic.fit(log, "y", grid=4).function(log), atol=1e-7)
    gears.astype({"mode": object}).replace({999: "R", 2: None}).to_csv(tmp_path / "log.csv")
    result = mobydic.fit(tmp_path / "log.csv", "y", inputs=["x", "mode"], grid=4)
    assert result.function.levels == {"mode": {"1": 1, "5": 5, "R": 6}}
    assert result.skipped_rows == (gears["mode"] == 2).sum()
    with pytest.raises(InputError, match="unknown level '6'"):
        result.function([0.5, 6])


@pytest.mark.parametrize(
    "options",
    [
        {"order": 0},
        {"order": 1, "grid": 8},
        {"loss": "huber", "interpolation": "multilinear"},
        {"l1_ratio": 1, "grid": 6, "lam": 1e-5},
        {"terms": ["x", "mode", Times("x", "mode")]},
        {"grid": 8, "domain": [[0, None], [1, None]], "groups": np.arange(400) // 8},
    ],
)
def test_other_options_work_with_levels(options):
    new, truth = drive(500, seed=1)
    assert np.std(mobydic.fit(drive()[0], "y", **options).function(new) - truth) < 0.1


def test_constraints_hold_on_every_level():
    log, new = drive()[0], drive(500, seed=1)[0]
    constraints = [Monotone("x", False), Bounds(-1, 1), Fixed({"x": 0.5, "mode": "eco"}, 0.25)]
    f = mobydic.fit(log, "y", constraints=constraints).function
    assert f([0.5, "eco"]) == pytest.approx(0.25)
    assert f.gradient(new)[:, 0].max() < 1e-7
    assert abs(f(new)).max() <= 1 + 1e-7
    with pytest.raises(InputError, match="is categorical"):
        mobydic.fit(log, "y", constraints=Monotone("mode"))


def test_levels_alone_idle_or_single():
    log = drive()[0]
    alone = mobydic.fit(log["mode"], log.y).function
    np.testing.assert_allclose(alone([*OFFSETS]), log.groupby("mode").y.mean(), atol=0.03)
    noise = log.assign(y=np.random.default_rng(3).normal(size=len(log)))
    assert np.ptp(mobydic.fit(noise[["mode", "y"]], "y").function([*OFFSETS])) < 0.2
    single = mobydic.fit(log.assign(mode="eco"), "y")
    assert single.left_out == (1,)
    assert np.isfinite(single.function([0.5, "eco"]))


def test_the_estimator_takes_labels():
    log = drive()[0]
    assert cross_val_score(PWASRegressor(grid=8), log[["x", "mode"]], log.y, cv=2).min() > 0.97


def test_text_that_is_no_category_and_rows_in_pieces_are_refused():
    log = drive(100)[0]
    with pytest.raises(InputError, match="100 different texts in 100 rows"):
        mobydic.fit(log.assign(mode=[f"row {k}" for k in range(100)]), "y")
    with pytest.raises(InputError, match="must hold real numbers, but has the text 'error'"):
        mobydic.fit(log.assign(x=["error", *log.x[1:]]), "y")
    with pytest.raises(InputError, match=r"factor of Times.* is categorical"):
        mobydic.fit(log, "y", terms=[Times("mode", "x")])
    with pytest.raises(InputError, match="Give None for it"):
        mobydic.fit(log, "y", grid={"mode": [0, 1]})
    result = mobydic.fit(log, "y", grid=4)
    with pytest.raises(InputError, match="Categorical inputs need"):
        mobydic.IncrementalFit(grid=result)
    for pieces in ([log[:50], log[50:]], dd.from_pandas(log, 2)):
        with pytest.raises(InputError, match="Categorical inputs need"):
            mobydic.fit(pieces, "y", grid=result)
        with pytest.raises(InputError, match="'mode'"):
            mobydic.fit(pieces, "y")
