"""Default fits of simulated rows that share their errors: copies, repeats, logs and batches."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import mobydic
from benchmarks.recordings import (
    CASES,
    NOISE,
    autoregressive,
    bench,
    scattered,
    score,
    scores,
    sweep,
    truth,
)
from mobydic import InputError, fit
from mobydic.sklearn import PWASRegressor

BOX = [[0, 0], [1, 1]]
MOST_ERROR = [0.04, 0.04, 0.04, 0.052, 0.019, 0.04, 0.065, 0.065, 0.029, 0.029]


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def in_batches(rng, count=12, rows=60):
    """Each batch roams over the inputs, with an offset of its own."""
    X, y = scattered(rng, count * rows)
    labels = np.arange(count).repeat(rows)
    return X, y + 0.3 * rng.normal(size=count)[labels], labels


@pytest.mark.exhaustive(sample=3)
@pytest.mark.parametrize("is_automatic", [False, True])
@pytest.mark.parametrize(("case", "most"), list(zip(CASES, MOST_ERROR, strict=True)))
def test_the_error_is_small_and_the_figures_tell_it(case, most, is_automatic):
    rows, grid = CASES[case]
    found = scores(rows, 7, grid=None if is_automatic else grid)
    assert np.median(found.error) < most
    assert 1 / 1.5 < np.median(found.honesty) < 1.5
    assert found.covered.mean() > 0.88


@settings(max_examples=20)
@given(
    seed=st.integers(0, 10**6),
    rows=st.integers(40, 300),
    inputs=st.integers(1, 2),
    grid=st.sampled_from([None, 6, 20]),
    most_copies=st.sampled_from([1, 2, 20]),
    share=st.sampled_from([0.02, 0.3, 1.0]),
    order=st.sampled_from(["kept", "shuffled", "sorted"]),
)
def test_copying_repeating_or_reordering_rows_changes_little(
    seed, rows, inputs, grid, most_copies, share, order
):
    rng = np.random.default_rng(seed)
    X, y = scattered(rng, rows, inputs)
    counts = np.where(rng.random(rows) < share, rng.integers(1, most_copies + 1, rows), 1)
    picked = np.arange(rows).repeat(counts)
    if order != "kept":
        picked = rng.permutation(picked) if order == "shuffled" else picked[X[picked, 0].argsort()]
    clean, changed = fit(X, y, grid=grid), fit(X[picked], y[picked], grid=grid)
    assert score(changed, X).error < 1.3 * score(clean, X).error


@pytest.mark.parametrize("rule", ["loo", "kfold", "aic", "bic", "reml"])
def test_named_rules_count_copies_once(rng, rule):
    X, y = scattered(rng, 100)
    once, twice = (fit(np.tile(X, (k, 1)), np.tile(y, k), grid=10, lam=rule) for k in (1, 2))
    assert score(twice, X).error < 1.3 * score(once, X).error


def test_gcv_by_name_is_the_textbook_rule_even_on_copies(rng):
    X, y = scattered(rng, 100)
    assert fit(np.tile(X, (2, 1)), np.tile(y, 2), grid=10, lam="gcv").dof > 60


def test_few_rows_on_a_fine_grid_are_never_interpolated():
    draws = (scattered(np.random.default_rng(seed), 50, 1) for seed in range(100))
    assert max(fit(X, y, grid=200).dof for X, y in draws) < 15


def test_the_matlab_regressions_survive_a_copy(rng):
    X, y = scattered(rng)
    fresh = rng.uniform(0.05, 0.95, (500, 2))

    def error(rows):
        function, _ = mobydic.ridgeRegression(X[rows], y[rows], [20, 20], {"order": 1})
        return rms(np.ravel(function.eval(fresh)) - truth(fresh))

    clean = error(np.arange(200))
    assert error(np.append(np.arange(200), 7)) < 1.3 * clean
    assert error(np.arange(400) % 200) < 1.3 * clean


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (scattered, "none found"),
        (CASES["The same and one copy"][0], "1 copy of other rows; the rows count as 200"),
        (bench, "repeats at 60 operating points"),
        (sweep, "a log whose errors persist"),
    ],
)
@pytest.mark.parametrize("lam", [None, 1e-5])
def test_the_summary_says_what_was_found(rng, rows, words, lam):
    result = fit(*rows(rng), grid=10, lam=lam)
    assert words in result.shared_errors
    assert result.shared_errors in result.summary()


@pytest.mark.parametrize("grid", [None, 200])
@pytest.mark.parametrize(
    "shape",
    [
        lambda x: np.sin(60 * x),
        lambda x: np.exp(-(((x - 0.5) / 0.01) ** 2)),
        lambda x: np.floor(5 * x),
        lambda x: np.sin(3 * x) + 0.1 * np.sin(150 * x),
    ],
    ids=["wave", "peak", "steps", "ripple"],
)
def test_sorted_rows_with_independent_noise_are_smoothed_no_more(rng, shape, grid):
    x = rng.random(2000)
    y = shape(x) + NOISE * rng.normal(size=2000)
    shuffled, in_order = fit(x, y, grid=grid), fit(np.sort(x), y[x.argsort()], grid=grid)
    assert rms(in_order.function(x) - shape(x)) < 1.02 * rms(shuffled.function(x) - shape(x))


@pytest.mark.parametrize("part", [np.s_[:100, :100], np.s_[::8, ::8], np.s_[200:, 300:], np.s_[:]])
def test_a_raster_of_rough_terrain_is_no_log(rng, part):
    from matplotlib.cbook import get_sample_data

    with get_sample_data("jacksboro_fault_dem.npz") as model:
        heights = model["elevation"][part].astype(float)
    X = np.indices(heights.shape).reshape(2, -1).T
    assert fit(X, heights.ravel() + rng.normal(size=len(X)), grid=20).shared_errors == "none found"


def test_a_raster_scan_with_filtered_noise_is_a_log(rng):
    X = np.indices((40, 50)).reshape(2, -1).T / [40, 50]
    y = truth(X) + NOISE * autoregressive(rng, 2000)
    default, gcv = (fit(X, y, grid=12, lam=lam) for lam in (None, "gcv"))
    assert "a log" in default.shared_errors
    assert score(default, X).error < 0.8 * score(gcv, X).error


@pytest.mark.parametrize(
    ("rows", "grid"),
    [
        (partial(sweep, rows=400), 100),
        (partial(sweep, errors=partial(autoregressive, rho=0.5)), 300),
        (partial(sweep, errors=partial(autoregressive, rho=0.98)), 300),
        (partial(bench, points=100, samples=2), 16),
        (partial(bench, jitter=0.01), 10),
    ],
    ids=["short log", "fast noise", "slow noise", "pairs", "wide jitter"],
)
def test_less_obvious_dependence_is_found_too(rows, grid):
    assert 1 / 1.5 < np.median(scores(rows, 7, grid=grid).honesty) < 1.5


def test_a_factorial_design_in_its_own_order_is_no_log(rng):
    X = np.indices((4, 4, 4, 4, 4)).reshape(5, -1).T / 3
    y = X[:, 0] * X[:, 2] + np.sin(5 * X[:, 1]) * X[:, 3] + 0.01 * rng.normal(size=len(X))
    assert fit(X, y, max_weights=300).independent_rows == len(X)


@pytest.mark.parametrize("grid", [None, 8])
def test_stated_batches_give_the_error_on_a_new_batch(grid):
    draws = (in_batches(np.random.default_rng(seed)) for seed in range(9))
    found = [score(fit(X, y, grid=grid, groups=g), X, np.hypot(0.3, NOISE)) for X, y, g in draws]
    errors, honesty, covered = np.transpose(found)
    assert np.median(errors) < 0.13
    assert 1 / 1.5 < np.median(honesty) < 1.5
    assert covered.mean() > 0.88


def test_stated_groups_reveal_points_that_the_inputs_hide():
    """The samples of a point scatter so widely that nothing but its label joins them."""

    def scored(seed, is_stated):
        rng = np.random.default_rng(seed)
        centres, labels = rng.random((40, 2)), rng.permutation(np.arange(40).repeat(30))
        X = centres[labels] + 0.02 * rng.normal(size=(1200, 2))
        y = truth(X) + NOISE * rng.normal(size=40)[labels] + 0.01 * rng.normal(size=1200)
        return score(fit(X, y, grid=20, groups=labels if is_stated else None), X)

    stated, unstated = (np.mean([scored(k, flag) for k in range(5)], axis=0) for flag in (1, 0))
    assert stated[0] < unstated[0]
    assert 1 / 1.5 < stated[1] < 1.5
    assert stated[2] > 0.88


def test_groups_are_the_same_through_every_interface(rng, tmp_path):
    X, y, labels = in_batches(rng)
    names = np.array(list("abcdefghijkl"))[labels]
    frame = pd.DataFrame({"p": X[:, 0], "q": X[:, 1], "day": names, "y": y})
    frame.to_csv(tmp_path / "log.csv", index=False)
    expected = fit(X, y, grid=6, groups=labels)
    assert "12 groups" in expected.shared_errors
    for result in (
        fit(X, y, grid=6, groups=list(names)),
        fit(frame, "y", grid=6, groups="day"),
        fit(frame[["p", "q"]], frame.y, grid=6, groups=frame.day.sample(frac=1, random_state=0)),
        fit(tmp_path / "log.csv", "y", grid=6, groups="day"),
        PWASRegressor(grid=6).fit(X, y, groups=names).result_,
    ):
        assert_allclose(result.function.weights, expected.function.weights, atol=1e-9)
        assert result.cv_rmse == pytest.approx(expected.cv_rmse)


@pytest.mark.parametrize("groups", [[1, 2], "day", np.zeros((200, 2)), [np.nan] * 200])
def test_unusable_groups_are_refused_by_name(rng, groups):
    with pytest.raises(InputError, match="groups"):
        fit(*scattered(rng), grid=4, groups=groups)


def test_cv_rmse_is_the_error_of_the_folds_given(rng):
    X, y = sweep(rng, rows=600)
    folds = np.arange(600) // 30 % 5
    result = fit(X, y, grid=30, lam="kfold", folds=folds)
    errors = np.empty(600)
    for held in (folds == k for k in range(5)):
        other = fit(X[~held], y[~held], grid=30, domain=[[0], [1]], lam=result.lam)
        errors[held] = other.function(X[held]) - y[held]
    assert result.cv_rmse == pytest.approx(rms(errors), rel=0.01)


@pytest.mark.parametrize("folds", [{"lam": "kfold"}, {"groups": np.arange(1000) % 5}])
@pytest.mark.parametrize("options", [{"constraints": mobydic.Bounds(0, 1)}, {"loss": "huber"}])
def test_folds_hide_neither_constraints_nor_outliers_from_cv_rmse(rng, folds, options):
    x, fresh = rng.random((2, 1000))
    y, new = (3 * at + rng.normal(0, 0.1, 1000) for at in (x, fresh))
    if "loss" in options:
        y[::21] += 5
        new[::21] += 5
    result = fit(x, y, grid=10, **folds, **options)
    assert result.cv_rmse == pytest.approx(rms(result.function(fresh) - new), rel=0.15)


@pytest.mark.parametrize("rows", [bench, sweep])
def test_a_given_lambda_gets_honest_figures_too(rows):
    found = scores(rows, 5, grid=10 if rows is bench else 200, lam=1e-7)
    assert 1 / 1.5 < np.median(found.honesty) < 1.5
    assert found.covered.mean() > 0.88


def test_each_output_has_its_own_count(rng):
    X, logged = sweep(rng)
    result = fit(X, np.c_[logged, truth(X) + NOISE * rng.normal(size=2000)], grid=200)
    assert result.independent_rows[0] < 250
    assert result.independent_rows[1] == 2000
    assert rms(result.function(X) - truth(X)[:, None]) < 0.03


@pytest.mark.parametrize("options", [{"loss": "huber"}, {"constraints": mobydic.Bounds(0.05, 1.9)}])
@pytest.mark.parametrize(("rows", "grid", "most"), [(bench, 10, 0.075), (sweep, 200, 0.032)])
def test_other_options_heed_shared_errors(options, rows, grid, most):
    assert np.median(scores(rows, 5, grid=grid, **options).error) < most


@pytest.mark.parametrize(
    ("rows", "grid", "most"),
    [
        (CASES["1,000 rows, each held 10 times"][0], 32, 0.02),
        (partial(bench, points=200), 20, 0.045),
        (partial(sweep, rows=6000), 500, 0.025),
    ],
)
@pytest.mark.parametrize("form", ["once", "incremental", "dask"])
def test_streams_find_what_their_blocks_show(rng, rows, grid, most, form):
    X, y = rows(rng)
    options = {"grid": grid, "domain": np.array(BOX)[:, : X.shape[1]]}
    blocks = zip(np.array_split(X, 3), np.array_split(y, 3), strict=True)
    if form == "once":
        result = fit(blocks, **options)
    elif form == "incremental":
        model = mobydic.IncrementalFit(**options)
        for block in blocks:
            model.partial_fit(*block)
        result = model.result
    else:
        array = pytest.importorskip("dask.array")
        result = fit(array.from_array(X, (2000, -1)), array.from_array(y, 2000), **options)
    found = score(result, X)
    assert found.error < most
    assert 1 / 1.5 < found.honesty < 1.5


def test_a_log_of_several_inputs_does_as_well_as_block_folds():
    def rows(rng):
        X = 0.5 + 0.17 * np.column_stack([autoregressive(rng, 6000, 0.99) for _ in range(2)])
        return X, truth(X) + NOISE * autoregressive(rng, 6000)

    def error(seed, **options):
        (X, y), (fresh, _) = (rows(np.random.default_rng(k)) for k in (seed, 100 + seed))
        return rms(fit(X, y, grid=24, **options).function(fresh) - truth(fresh))

    blocks = {"lam": "kfold", "folds": np.arange(6000) // 100 % 10}
    assert np.median([error(seed) / error(seed, **blocks) for seed in range(3)]) < 1.15


def make_incremental(X, y):
    return mobydic.IncrementalFit(grid=4, domain=BOX).partial_fit(X, y)


@pytest.mark.parametrize(
    "make",
    [
        fit,
        partial(fit, grid=4),
        partial(fit, grid=4, lam=1e-3),
        partial(fit, grid=4, loss="huber"),
        partial(fit, grid=4, lam="kfold", groups=np.arange(200) // 10),
        lambda X, y: fit(X[:100], y[:100], grid=4, lam="test", test=(X[100:], y[100:])),
        lambda X, y: PWASRegressor(grid=4).fit(X, y),
        lambda X, y: PWASRegressor(grid=4, domain=BOX).partial_fit(X, y),
        make_incremental,
    ],
)
def test_a_pickle_holds_no_training_rows(rng, make):
    X, y = scattered(rng)
    stored = pickle.dumps(make(X, y))
    # The first y is the origin of the sums, and a searched knot may lie on a row.
    assert sum(value.tobytes() in stored for value in y) <= 1
    assert sum(value.tobytes() in stored for value in X.ravel()) <= 40


def test_a_pickled_fit_keeps_its_figures(rng):
    X, y = bench(rng)
    result = fit(X, y, grid=10)
    copy = pickle.loads(pickle.dumps(result))
    assert copy.summary() == result.summary()
    assert_allclose(copy.standard_errors(X[::30]), result.standard_errors(X[::30]))
