"""Fits that start from an existing table, and the list of what they changed."""

import itertools
import pickle
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import RegularGridInterpolator
from scipy.signal import lfilter
from sklearn.base import clone

import mobydic
from mobydic import (
    Bounds,
    Changes,
    Concave,
    Fixed,
    InputError,
    Monotone,
    Periodic,
    PWASFunction,
    Symmetric,
)
from mobydic.sklearn import PWASRegressor

KNOTS = np.geomspace(600, 6500, 16), np.linspace(10, 100, 16)
CELLS = np.indices((16, 16))
JAGS = np.random.default_rng(7).integers(0, 2, (16, 16))
OLD = 0.75 * (3 * CELLS[0] - CELLS[1] + JAGS) + 0.25  # in steps of 0.75, with an offset
BUMP = 3 * np.exp(-((CELLS[0] - 4) ** 2 + (CELLS[1] - 3) ** 2) / 5)
NAMES = {"input_names": ("speed", "load"), "output_names": "spark"}
BASE = PWASFunction.from_table(KNOTS, OLD, interpolation="multilinear", **NAMES)
FAR = (CELLS >= 10).any(axis=0)  # two cells from a log that ends at 7.5


def log_of(rng, change=BUMP, rows=4000, noise=0.3, places=None):
    """A simulated log over the lowest quarter of the map."""
    places = rng.uniform(0, 7.5, (rows, 2)) if places is None else places
    X = np.column_stack([np.interp(p, range(16), k) for p, k in zip(places.T, KNOTS, strict=True)])
    return X, RegularGridInterpolator(KNOTS, OLD + change)(X) + noise * rng.normal(size=len(X))


def change_of(result):
    return result.function.to_table()[1] - OLD


def assert_recalibrated(result, change=BUMP, within=0.2):
    assert np.abs(change_of(result) - change)[:9, :9].max() < within
    assert not change_of(result)[FAR].any()


@pytest.mark.parametrize("change", [BUMP, BUMP - 1.5, np.full((16, 16), 2.0)])
def test_entries_with_data_follow_them_and_far_ones_stay(change, rng):
    result = mobydic.fit(*log_of(rng, change), base=BASE)
    assert_recalibrated(result, change)
    assert result.function.interpolation == "multilinear"
    assert result.function.input_names == BASE.input_names
    X, y = log_of(rng, change)
    assert result.cv_rmse == pytest.approx(np.std(y - result.function(X)), rel=0.05)
    assert_allclose(change_of(result)[9, :8], change_of(result)[8, :8] / 2, atol=1e-9)


def test_a_given_lam_minimises_the_stated_objective(rng):
    old, x = rng.normal(size=7), rng.uniform(0, 6, 80)
    y = rng.normal(size=80)
    result = mobydic.fit(x, y, base=PWASFunction.from_table(np.arange(7), old), lam=0.1)
    G = np.column_stack([np.interp(x, range(7), hat) for hat in np.eye(7)])
    first, second = (np.diff(np.eye(7), order, axis=0) for order in (1, 2))
    Q = second.T @ second + 2 / 8**2 * first.T @ first + np.eye(7) / 8**4
    change = np.linalg.solve(G.T @ G / 80 + 0.1 * Q, G.T @ (y - G @ old) / 80)
    assert_allclose(result.function.weights, old + change, atol=1e-10)


@pytest.mark.parametrize("fault", ["none", "correlated", "copies", "repeats", "wild"])
def test_noise_alone_changes_nothing(fault, rng):
    walk = np.abs(np.cumsum(0.1 * rng.normal(size=(4000, 2)), axis=0) % 15 - 7.5)
    X, y = log_of(rng, 0.0, noise=0.0 if fault == "correlated" else 0.3, places=walk)
    if fault == "correlated":
        y += 0.3 * lfilter([np.sqrt(1 - 0.95**2)], [1, -0.95], rng.normal(size=4000))
    if fault == "copies":
        X, y = np.tile(X[::20], (20, 1)), np.tile(y[::20], 20)
    if fault == "repeats":
        X, y = X[::50].repeat(50, axis=0), y[::50].repeat(50) + 0.03 * rng.normal(size=4000)
    if fault == "wild":
        y[[5, 900]], y[2000], X[7, 0] = -999, y[2000] + 12, 65535
    result = mobydic.fit(X, y, base=BASE)
    assert len(result.changes) == 0
    assert "no change from the base" in result.remarks[-1]
    assert len(result.remarks) == (4 if fault == "wild" else 1)


def test_a_drift_as_slow_as_the_drive_is_not_followed():
    largest = []
    for rng in map(np.random.default_rng, range(8)):
        steps = lfilter([0.02], [1, -0.9], rng.normal(size=(4000, 2)), axis=0)
        X, y = log_of(rng, 0.0, noise=0.0, places=np.abs(np.cumsum(steps, axis=0) % 15 - 7.5))
        drift = lfilter([0.3 * np.sqrt(1 - 0.997**2)], [1, -0.997], rng.normal(size=4000))
        largest.append(mobydic.fit(X, y + drift, base=BASE).changes.largest)
    assert np.median(largest) == 0
    assert max(largest) < 0.6  # twice the drift itself


def test_a_change_that_is_held_back_does_not_pass_for_drift(rng):
    t = np.arange(4000) / 4000
    X, y = log_of(rng, places=7.5 * np.c_[np.abs(16 * t % 2 - 1), t])
    result = mobydic.fit(X, y, base=BASE, max_change=0.5)
    assert result.shared_errors == "none found"
    assert_allclose(change_of(result)[BUMP > 1], 0.5, atol=1e-9)


def test_a_robust_loss_ignores_many_spikes(rng):
    X, y = log_of(rng)
    y[::40] += rng.uniform(5, 30, 100)
    assert_recalibrated(mobydic.fit(X, y, base=BASE, loss="huber"), within=0.25)


@pytest.mark.parametrize("form", ["frame", "file", "blocks", "iterator", "estimator", "partial"])
def test_every_form_of_rows_gives_the_same_table(form, rng, tmp_path):
    X, y = log_of(rng, rows=1500)
    X[3, 1] = 5.0  # outside the breakpoints
    frame = pd.DataFrame({"time": range(1500), "load": X[:, 1], "spark": y, "speed": X[:, 0]})
    frame.to_csv(tmp_path / "log.csv", index=False)
    blocks = list(zip(np.split(X, 3), np.split(y, 3), strict=True))
    options = {"base": BASE, "max_change": 2.25, "step": 0.75}
    model = clone(PWASRegressor(**options))
    fits = {
        "frame": lambda: mobydic.fit(frame, "spark", **options),
        "file": lambda: mobydic.fit(tmp_path / "log.csv", "spark", **options),
        "blocks": lambda: mobydic.fit(blocks, **options),
        "iterator": lambda: mobydic.fit(iter(blocks), **options),
        "estimator": lambda: model.fit(X, y).result_,
        "partial": lambda: [model.partial_fit(*block) for block in blocks][-1].result_,
    }
    result = pickle.loads(pickle.dumps(fits[form]()))
    assert_allclose(change_of(result), change_of(mobydic.fit(X, y, **options)), atol=1e-12)
    assert result.changes.largest == pytest.approx(2.25)
    assert any("outside the base's breakpoints" in remark for remark in result.remarks)


@pytest.mark.parametrize(
    "options",
    [{"lam": "kfold"}, {"lam": "loo"}, {"lam": "reml"}, {"order": 1}, {"order": 0}],
    ids=str,
)
def test_other_rules_and_orders(options, rng):
    assert_recalibrated(mobydic.fit(*log_of(rng), base=BASE, **options), within=0.35)


def test_a_few_exact_rows_move_their_own_entries():
    X = [[KNOTS[0][3], KNOTS[1][3]], [KNOTS[0][12], KNOTS[1][5]]]
    y = [OLD[3, 3] + 2, OLD[12, 5] - 1]
    change = change_of(mobydic.fit(X, y, base=BASE, lam="upre", noise=0.01))
    assert_allclose(change[[3, 12, 4, 12], [3, 5, 3, 6]], [2, -1, 1, -0.5], atol=0.01)
    assert np.count_nonzero(change) == 10


def test_a_sum_with_two_outputs(rng):
    X = rng.random((2000, 3))
    old = mobydic.fit(X, np.sin(3 * X[:, :2]), grid=6, terms=[(0, 1), (2,)], lam=1e-6)
    X = 0.4 * X + 0.01
    y = old.function(X) + [0.3, -0.2] * X[:, [2]] + 0.01 * rng.normal(size=(2000, 2))
    result = mobydic.fit(X, y, base=old, step=[0.001, 0.002], max_change=[1, 0.5])
    assert np.std(y - result.function(X), axis=0).max() < 0.011
    assert_array_equal(result.function([0.9, 0.9, 0.9]), old.function([0.9, 0.9, 0.9]))
    assert list(result.changes.to_frame())[:2] == ["output", "term"]
    assert sum("not whole steps" in remark for remark in result.remarks) == 2


def test_a_product_changes_only_where_its_factor_was_felt(rng):
    def cell(soc, current, ageing=0.0):
        return 3 + soc + current * (0.05 - 0.02 * soc + ageing)

    X = rng.uniform([0, -100], [1, 50], (3000, 2))
    terms = [0, mobydic.Times(1, 0)]
    old = mobydic.fit(X, cell(*X.T), terms=terms, grid=10, domain=[[0, -100], [1, 50]]).function
    X = rng.uniform([0.6, -150], [1, 50], (3000, 2))
    y = cell(*X.T, ageing=0.01) + 0.01 * rng.normal(size=3000)
    result = mobydic.fit(X, y, base=old, constraints=Bounds(0, 0.1, term=1))
    voltage, resistance = (table.weights for table in result.changes.difference.tables)
    assert np.abs(voltage).max() < 0.002
    assert_allclose(resistance[6:], 0.01, atol=1e-4)
    assert not resistance[:5].any()
    assert result.rows == 3000  # a factor has no breakpoints to be outside of


def test_a_change_stays_in_its_own_level(rng):
    frame = pd.DataFrame(
        {"mode": rng.choice(["eco", "sport", "snow"], 900), "pedal": rng.random(900)}
    )
    old = mobydic.fit(frame, np.sin(frame.pedal), grid=8, domain=[[0, 0], [1, 1]]).function
    log = frame[(frame["mode"] == "snow") & (frame.pedal < 0.5)]
    y = old(log) + 0.2 + 0.01 * rng.normal(size=len(log))
    result = mobydic.fit(log, y, base=old, groups=np.arange(len(log)) // 5)
    assert [entry.at for entry in result.changes] == [("snow", k / 8) for k in range(6)]
    assert "snow" in [tick.get_text() for tick in mobydic.plot.changes(result)[0].get_xticklabels()]
    plt.close("all")
    with pytest.raises(InputError, match="unknown level 'mud'"):
        mobydic.fit(log.assign(mode="mud"), y, base=old)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 2**16), st.floats(0.8, 4), st.sampled_from([0.75, 0.375, 0.15]))
def test_rounding_keeps_the_limit_and_every_constraint(seed, most, step):
    rng = np.random.default_rng(seed)
    X, y = log_of(rng, 2 * rng.normal(size=(16, 16)), rows=600)
    shape = [Monotone(0, min_slope=1e-3), Monotone("load", False), Bounds(-11.1, 35)]
    result = mobydic.fit(X, y, base=BASE, max_change=most, step=step, constraints=shape)
    _, table = result.function.to_table()
    assert (np.diff(table, axis=0) >= 1e-3 * np.diff(KNOTS[0])[:, None] - 1e-9).all()
    assert np.diff(table, axis=1).max() <= 1e-9
    assert table.min() >= -11.1
    assert 0 < np.abs(table - OLD).max() <= most + 1e-12
    assert_allclose((table - OLD) / step, np.round((table - OLD) / step), atol=1e-9)
    assert not (table - OLD)[FAR].any()
    assert result.rmse == pytest.approx(np.sqrt(np.mean((y - result.function(X)) ** 2)))


def test_rounding_finds_the_nearest_table_that_is_concave():
    x, y = np.arange(5.0), np.array([0.6, 1.4, 2.1, 2.7, 3.2])
    base = PWASFunction.from_table(x, np.zeros(5))
    found = mobydic.fit(x, y, base=base, lam=0, step=1, constraints=Concave(0)).function.weights
    tables = np.array(list(itertools.product(range(-1, 6), repeat=5)))
    tables = tables[(np.diff(tables, 2) <= 0).all(axis=1)]
    assert np.diff(y.round(), 2).max() > 0
    assert_array_equal(found, tables[((tables - y) ** 2).sum(axis=1).argmin()])


@pytest.mark.parametrize("change", [BUMP, 0 * BUMP])
def test_a_base_that_breaks_a_constraint_is_mended_and_no_more(change, rng):
    result = mobydic.fit(*log_of(rng, change), base=BASE, constraints=Bounds(None, 30))
    assert_array_equal(result.function.to_table()[1][FAR], np.minimum(OLD, 30)[FAR])
    assert np.abs(change_of(result) - change)[:9, :9].max() < 0.2


@pytest.mark.parametrize("tie", [Symmetric(0, odd=True), Periodic(0)], ids=str)
def test_a_change_reaches_the_entries_that_are_tied_to_it(tie, rng):
    knots, x = np.linspace(-1, 1, 21), rng.uniform(0.7, 1, 500)
    base = PWASFunction.from_table(knots, np.sin(np.pi * knots))
    y = base(x) + 0.2 + 0.01 * rng.normal(size=500)
    f = mobydic.fit(x, y, base=base, constraints=tie).function
    assert f(1.0) == pytest.approx(0.2, abs=0.01)
    assert f(-1.0) == pytest.approx(f(1.0) if isinstance(tie, Periodic) else -f(1.0))
    assert_array_equal(f.weights[5:16], base.weights[5:16])


def test_the_list_of_changes_is_the_difference_of_the_tables(rng):
    X, y = log_of(rng)
    result = mobydic.fit(X, y, base=BASE, step=0.75)
    listed = np.zeros((16, 16))
    for entry in result.changes:
        listed[entry.indices] = entry.change
        assert entry.at == tuple(knots[i] for knots, i in zip(KNOTS, entry.indices, strict=True))
        assert entry.old == OLD[entry.indices]
        hat = np.zeros((16, 16))
        hat[entry.indices] = 1
        assert entry.rows == pytest.approx(RegularGridInterpolator(KNOTS, hat)(X).sum())
    assert_array_equal(listed, change_of(result))
    frame = result.changes.to_frame()
    assert list(frame) == ["speed", "load", "old", "new", "change", "rows"]
    assert len(frame) == len(result.changes) == np.count_nonzero(listed)
    assert f"{len(frame)} of 256 entries changed, by at most 3" in result.summary()
    assert len(result.changes.summary(None).splitlines()) == len(frame) + 2

    difference, coverage = mobydic.plot.changes(result)
    assert_array_equal(difference.images[0].get_array().filled(0), listed.T)
    assert coverage.get_title() == "81 entries have data"
    mobydic.plot.function(result)
    plt.close("all")


@pytest.mark.parametrize("shape", [(4,), (3, 4, 2)])
def test_any_two_tables_can_be_compared_and_drawn(shape, rng):
    old = PWASFunction.from_table([np.arange(n) + 0.1 for n in shape], rng.random(shape))
    knots, table = old.to_table()
    table = table.copy()
    table[(1,) * len(shape)] -= 2
    changes = Changes(old, PWASFunction.from_table([k.astype(np.float32) for k in knots], table))
    assert [entry.indices for entry in changes] == [(1,) * len(shape)]
    assert len(mobydic.plot.changes(changes)) == 1
    assert str(Changes(old, old)).startswith("none of")
    with pytest.raises(InputError, match="same breakpoints"):
        Changes(old, PWASFunction.from_table([k + 0.01 for k in knots], table))
    plt.close("all")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"base": None, "step": 1}, "need base"),
        ({"base": OLD}, "base must be a table"),
        ({"grid": 4}, "grid cannot be used with base"),
        ({"interpolation": "simplicial"}, "interpolation cannot"),
        ({"l1_ratio": 1}, "l1_ratio cannot"),
        ({"max_change": 0}, "above 0"),
        ({"step": [1, 2]}, "one for each output"),
        ({"inputs": ["load", "speed"]}, "in that order"),
        ({"inputs": ["load"]}, "base has 2 inputs"),
        ({"base": replace(BASE, input_names=("load", "speed"))}, "Every row lies outside"),
        ({"max_change": 1, "constraints": Bounds(0, 20)}, "max_change=1 contradict"),
        ({"step": 0.75, "constraints": Fixed([600, 10], 0.5)}, "No table in steps of 0.75"),
    ],
)
def test_what_cannot_be_done_is_refused(options, words, rng):
    X, y = log_of(rng, rows=200)
    frame = pd.DataFrame({"speed": X[:, 0], "load": X[:, 1], "spark": y})
    with pytest.raises(InputError, match=words):
        mobydic.fit(frame, "spark", **{"base": BASE} | options)


def test_a_max_change_below_one_step_is_named_as_why_nothing_moved():
    old, x = mobydic.PWASFunction.from_table([0, 1, 2], [0, 3, 6]), np.linspace(0, 2, 50)
    result = mobydic.fit(x, old(x) + 2, base=old, max_change=0.5, step=0.75)
    assert result.remarks == ("No entry can move, since max_change is less than one step",)
