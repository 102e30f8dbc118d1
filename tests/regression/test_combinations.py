"""Tables on learned combinations of the inputs, against the functions that made the data."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import mobydic
from mobydic import InputError, OutsideDomainError, PWASFunction
from mobydic.combinations.ridges import RidgeFit, RidgeRows
from mobydic.simplicial import ComposedFunction, Projection
from mobydic.sklearn import PWASRegressor
from tests.embedded.support import Instance
from tests.export.support import needs, random_points
from tests.octave import failure, needs_octave, octave

NAMES = ["speed", "load", "heat", "idle", "fuel", "air"]
SIZES, OFFSETS = np.array([1000, 1, 20, 1, 0.01, 5]), np.array([3000, 0, 300, 0, 0, -9])
WAVE, KINK = np.array([1, -0.7, 0.5, 0, 0.4, 0]), np.array([0, 0.6, -0.5, 0, 0.8, 1])
NOISE = 0.05
FEW = {"max_weights": 150}  # which keeps the search for plain tables short


def truth(X):
    unit = (np.asarray(X) - OFFSETS) / SIZES
    return np.sin(2.5 * unit @ WAVE) + np.abs(unit @ KINK)


def sample(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = OFFSETS + SIZES * rng.uniform(-1, 1, (rows, 6))
    return X, truth(X) + NOISE * rng.normal(size=rows)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


X, Y = sample(600)
NEW_X, NEW_Y = sample(2000, seed=1)


@cache
def fitted():
    return mobydic.fit(pd.DataFrame(X, columns=NAMES), Y, test=(NEW_X, NEW_Y), **FEW)


def test_the_default_finds_the_combinations_and_leaves_out_an_idle_input():
    result = fitted()
    gains = result.function.coordinates[:, :-1] * SIZES
    gains /= np.abs(gains).max(axis=1, keepdims=True)
    assert_allclose(gains[np.argsort(-gains[:, 0])], [WAVE, KINK], atol=0.02)
    assert sorted(result.terms) == [(0, 1, 2, 4), (1, 2, 4, 5)]
    assert rms(result.function(NEW_X) - truth(NEW_X)) < NOISE / 2
    assert result.rmse == pytest.approx(rms(result.function(X) - Y))
    assert result.test_rmse == pytest.approx(rms(result.function(NEW_X) - NEW_Y))
    assert result.shares.sum() == pytest.approx(1)
    assert result.function.size <= FEW["max_weights"]


def test_the_printed_formulas_are_the_model():
    result, frame = fitted(), pd.DataFrame(NEW_X, columns=NAMES)
    f, summary = result.function, str(result)
    assert ["not", "used", "idle"] in [line.split() for line in summary.splitlines()]
    total = np.zeros(len(frame))
    for (name, formula), term in zip(f.combinations.items(), f.terms, strict=True):
        assert f"{name} = {formula}" in summary
        z = 0
        for sign, *gain, column in map(
            str.split, f"+ {formula}".replace(" + ", ";+ ").replace(" - ", ";- ").split(";")
        ):
            z += float(sign + (gain[0] if gain else "1")) * frame[column].clip(
                *f.domain[:, NAMES.index(column)]
            )
        (knots,), values = term.to_table()
        assert_allclose(term(frame), np.interp(z, knots, values), atol=2e-4)  # gains have 6 digits
        total += term(frame)
    assert_allclose(f(frame[NAMES[::-1]]), total, atol=1e-12)


def test_the_error_figures_hold_on_new_rows():
    result = fitted()
    assert result.cv_rmse == pytest.approx(result.test_rmse, rel=0.12)
    errors = result.standard_errors(NEW_X)
    is_inside = ~result.function.beyond(NEW_X).any(axis=1)
    assert_array_equal(np.isfinite(errors), is_inside)
    misses = np.abs(result.function(NEW_X) - truth(NEW_X)) > 1.96 * errors
    assert misses.mean() < 0.12
    assert np.nanmean(errors) < NOISE
    copy = pickle.loads(pickle.dumps(result))
    assert_array_equal(copy.standard_errors(NEW_X), errors)


def test_a_corner_past_the_rows_has_no_coverage_and_a_wide_band():
    result = fitted()
    points = OFFSETS + SIZES * np.array([0 * WAVE, np.sign(WAVE + 0.01), 3 + 0 * WAVE])
    assert result.coverage(points).tolist() == [1, 0, 0]
    centre, corner, outside = result.standard_errors(points)
    assert corner > 3 * centre
    assert np.isnan(outside)
    assert result.coverage(points[0]).shape == result.standard_errors(points[0]).shape == ()


def test_the_function_has_the_members_of_a_plain_one():
    f = fitted().function
    points = random_points(f, 200, reach=0.1)
    assert_allclose(f.basis.matrix(points) @ f.weights, f(points), atol=1e-12)
    assert_array_equal(f(points), f(points.clip(*f.domain)))
    steps = 1e-7 * np.diag(SIZES)
    differences = (f(points[:, None] + steps) - f(points[:, None] - steps)) / 2e-7
    assert_allclose(f.gradient(points) * SIZES, differences, atol=1e-4)
    is_outside = f.beyond(points).any(axis=1)
    assert_array_equal(np.isnan(replace(f, outside="nan")(points)), is_outside)
    with pytest.raises(OutsideDomainError, match=f"row {is_outside.argmax()},"):
        replace(f, outside="raise")(points)
    assert f(np.where(np.equal(NAMES, "idle"), np.nan, X[0])) == f(X[0])
    assert np.isnan(f(np.where(np.equal(NAMES, "load"), np.nan, X[0])))


@settings(max_examples=20, deadline=None)
@given(st.integers(0, 2**32 - 1), st.integers(1, 4), st.integers(1, 5))
def test_any_sum_on_combinations_is_its_interpolated_curves(seed, count, inputs):
    rng = np.random.default_rng(seed)
    coordinates = rng.normal(size=(count, inputs + 1)) * (rng.random((count, inputs + 1)) < 0.6)
    coordinates[:, 0] = 1
    knots, values = np.sort(rng.normal(size=(count, 5))), rng.normal(size=(count, 5))
    basis = mobydic.Basis([(mobydic.Grid([own]), [k]) for k, own in enumerate(knots)])
    box, points = np.outer([-1, 1], np.ones(inputs)), rng.normal(size=(30, inputs))
    f = ComposedFunction.on_combinations(PWASFunction(basis, values.ravel()), coordinates, box)
    z = np.c_[points.clip(-1, 1), np.ones(30)] @ coordinates.T
    curves = list(map(np.interp, z.T, knots, values))
    assert_allclose([term(points) for term in f.terms], curves, atol=1e-9)
    assert_allclose(f(points), sum(curves), atol=1e-9)


def test_units_and_the_order_of_the_rows_change_nothing():
    other = mobydic.fit((X[::-1] - OFFSETS) / SIZES, 100 * Y[::-1] + 5, **FEW).function
    values = (other((X - OFFSETS) / SIZES) - 5) / 100
    assert_allclose(values, fitted().function(X), atol=1e-6)


def test_a_refit_on_many_rows_still_counts_the_error_of_the_combinations():
    def ridge(X):
        return np.tanh(3 * (X @ [1, -1, 1, 0.5, -1] - 0.2))

    covered = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.random((21_000, 5))
        y = ridge(X) + NOISE * rng.normal(size=len(X))
        first = mobydic.fit(X[:200], y[:200], domain=[[0] * 5, [1] * 5], combinations=True, **FEW)
        again, fresh = mobydic.fit(X[1000:], y[1000:], grid=first), X[200:1000]
        covered.append(abs(again.function(fresh) - ridge(fresh)) < 2 * again.standard_errors(fresh))
    assert np.mean(covered) > 0.85


def test_dask_points_stay_lazy():
    da, result = pytest.importorskip("dask.array"), fitted()
    f = result.function
    for method in (f, f.gradient, result.coverage, result.standard_errors):
        assert_allclose(method(da.from_array(X, chunks=(250, 6))).compute(), method(X), atol=1e-12)


def test_a_function_with_limits_is_no_sum_of_terms():
    f = replace(fitted().function, projection=Projection.clip(0, 1))
    assert not any(hasattr(f, name) for name in ("terms", "basis"))
    with pytest.raises(InputError, match="finite for each input"):
        replace(f, affine=np.ones((1, 7)))


def test_the_structure_refits_new_rows_on_the_same_combinations():
    first = fitted()
    inside = NEW_X.clip(*first.function.domain)
    second = mobydic.fit(inside, 2 * truth(inside), grid=first.structure)
    assert_array_equal(second.function.coordinates, first.function.coordinates)
    assert rms(second.function(X) - 2 * truth(X)) < NOISE
    changes = mobydic.Changes(first, second)
    assert_allclose(changes.difference.weights, second.function.weights - first.function.weights)
    with pytest.raises(OutsideDomainError, match="column 0"):
        mobydic.fit(2 * X, Y, grid=first)


@pytest.mark.parametrize(
    "call",
    [
        lambda result: mobydic.fit(X, Y, base=result),
        lambda result: mobydic.fit(X, Y, grid=result, constraints=mobydic.Monotone(0)),
        lambda result: mobydic.fit(X, Y, grid=result, combinations=False),
        lambda result: mobydic.IncrementalFit(grid=result.structure),
        lambda result: mobydic.invert(result, "load"),
        lambda result: mobydic.Adapter(result.function),
        lambda result: mobydic.Changes(result, PWASFunction.from_table([0, 1], [0, 1])),
        lambda result: mobydic.export_c(result, "never", storage="ram"),
    ],
)
def test_what_needs_plain_tables_says_how_to_get_them(call):
    with pytest.raises(InputError, match="combinations=False"):
        call(fitted())


@pytest.mark.parametrize(
    "options",
    [
        {"combinations": False},
        {"constraints": mobydic.Bounds(-9, 9)},
        {"terms": [(0, 1), (2,)]},
        {"interpolation": "multilinear"},
        {"outside": "extend"},
        {"lam": 1e-3},
    ],
)
def test_other_options_keep_plain_tables_or_refuse_the_request(options):
    assert type(mobydic.fit(X[:200], Y[:200], max_weights=30, **options).function) is PWASFunction
    if "combinations" not in options:
        with pytest.raises(InputError, match="combinations=True cannot be used with"):
            mobydic.fit(X, Y, combinations=True, **options)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (600, {"combinations": "yes"}, "True, False or None"),
        (20, {"combinations": True}, "30 independent rows"),
        (600, {"combinations": True, "max_weights": 8}, "room for one"),
        (600, {"combinations": True, "groups": np.arange(600) % 3, **FEW}, "5 groups"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(rows, options, message):
    with pytest.raises(InputError, match=message):
        mobydic.fit(X[:rows], Y[:rows], **options)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 0 * x[:, 0],
        lambda x: x @ np.arange(6.0),
        lambda x: np.sin(4 * x[:, 0]) + np.abs(x[:, 1]) + x[:, 2] ** 2,
        pytest.param(
            lambda x: np.sin(3 * x[:, 0]) * x[:, 1] + x[:, 4], marks=pytest.mark.exhaustive
        ),
    ],
)
@pytest.mark.parametrize("noise", [0.1, pytest.param(0, marks=pytest.mark.exhaustive)])
def test_plain_tables_stay_where_they_are_as_good(function, noise, rng):
    points = rng.uniform(-1, 1, (400, 6))
    result = mobydic.fit(points, function(points) + noise * rng.normal(size=400))
    assert type(result.function) is PWASFunction


def test_outputs_share_the_combinations():
    y = np.c_[Y, 1000 * (1 - truth(X) + Y - truth(X)), np.full(len(X), 7.0)]
    result = mobydic.fit(X, y, max_weights=450)
    expected = np.c_[truth(NEW_X), 1000 * (1 - truth(NEW_X)), np.full(len(NEW_X), 7.0)]
    assert np.sqrt(np.mean((result.function(NEW_X) - expected) ** 2, 0)) / [
        1,
        1000,
        1,
    ] == pytest.approx(0, abs=NOISE)
    assert result.standard_errors(X[:5]).shape == (5, 3)


def test_weights_and_a_robust_loss_set_bad_rows_aside(rng):
    is_bad = rng.random(len(Y)) < 0.08
    y = Y + is_bad * rng.choice([-1, 1], len(Y)) * rng.uniform(1, 4, len(Y))
    weights = np.where(is_bad, 1e-4, 1.0)
    weights[0], points = 0, np.vstack([np.full(6, np.nan), X[1:]])
    weighted = mobydic.fit(points, y, weights=weights, **FEW)
    robust = mobydic.fit(X, y, loss="huber", **FEW)
    for result in (weighted, robust):
        assert rms(result.function(NEW_X) - truth(NEW_X)) < NOISE
    assert np.mean(robust.outliers == is_bad) > 0.98


def test_repeats_do_not_pass_for_new_rows(rng):
    """A ridge that had seen one repeat would predict the others, and so seem to win."""
    points = np.repeat(rng.uniform(-1, 1, (150, 6)), 4, axis=0)
    y = points[:, 0] + np.repeat(rng.normal(size=150), 4) + 0.01 * rng.normal(size=600)
    assert type(mobydic.fit(points, y, **FEW).function) is PWASFunction


def test_the_error_of_batches_is_that_of_a_new_batch(rng):
    batch = np.arange(len(Y)) // 15
    result = mobydic.fit(X, Y + 0.1 * rng.normal(size=40)[batch], groups=batch, **FEW)
    assert isinstance(result.function, ComposedFunction)
    assert result.cv_rmse == pytest.approx(np.hypot(0.1, NOISE), rel=0.25)


@pytest.mark.parametrize("dtype", ["float", "int16"])
def test_max_bytes_counts_the_combinations(dtype, tmp_path):
    result = mobydic.fit(X, Y, max_bytes=700, dtype=dtype)
    assert isinstance(result.function, ComposedFunction)
    assert mobydic.export_c(result, tmp_path, dtype=dtype).bytes <= 700


def test_the_estimator_takes_the_switch():
    model = PWASRegressor(combinations=True, **FEW).fit(X[:, [0, 1]], truth(X * [1, 1, 0, 0, 0, 0]))
    values, errors = model.predict(X[:5, :2], return_std=True)
    assert_array_equal(values, model.function_(X[:5, :2]))
    assert isinstance(model.function_, ComposedFunction)
    assert np.isfinite(errors).all()
    with pytest.raises(InputError, match="combinations=True"):
        PWASRegressor(combinations=True, grid=[[0, 1]]).partial_fit([[0.5]], [1])


@needs("gcc", "ghdl")
@pytest.mark.parametrize("outside", ["clamp", "nan"])
def test_the_file_and_the_code_give_the_same_values(outside, tmp_path):
    f = replace(fitted().function, outside=outside)
    points = random_points(f, 200, reach=0.1)
    assert_array_equal(mobydic.load(mobydic.save(f, tmp_path / "f.json"))(points), f(points))
    for dtype, most in (("float", 1e-4), ("double", 1e-12), ("int16", 2e-3)):
        assert mobydic.export_c(f, tmp_path, dtype=dtype).verify().error.max() < most
    if outside == "clamp":
        scaling = np.c_[SIZES / 1e4, OFFSETS]
        stated = mobydic.export_c(f, tmp_path, dtype="int16", input_scaling=scaling)
        assert stated.verify().error.max() <= stated.worst_error.max() < 5e-3
        assert "nan" not in str(stated)
        assert mobydic.export_vhdl(f, tmp_path / "vhdl", bits=16).verify(points).error.max() < 2e-3
        unit = Instance(mobydic.export_fmu(f, tmp_path / "f.fmu"))
        assert_allclose([unit.step(x, 0.1)[0] for x in points], f(points), atol=1e-11)


@needs_octave
def test_the_matlab_function_gives_the_same_values(tmp_path):
    rules = {rule: replace(fitted().function, outside=rule) for rule in ("clamp", "nan", "raise")}
    points = random_points(rules["clamp"], 50, reach=0.05)
    points[:, NAMES.index("idle")] = np.nan
    for rule, f in rules.items():
        mobydic.export_matlab(f, tmp_path, name=f"f_{rule}")
    script = "out.clamped = f_clamp(X); out.strict = f_nan(X);" + failure("f_raise(X)", "raised")
    out = octave(script, tmp_path, {"X": points})
    assert_allclose(np.ravel(out["clamped"]), rules["clamp"](points), atol=1e-11)
    assert_allclose(np.ravel(out["strict"]), rules["nan"](points), atol=1e-11)
    assert "OutsideDomainError" in str(out["raised"])


def test_the_step_follows_the_gradient_of_the_objective(rng):
    u = rng.normal(size=(200, 3))
    rows = RidgeRows(u, np.c_[np.sin(u @ [1, 1, 0]), u[:, 2] ** 2], rng.uniform(0.5, 2, 200))
    fit = RidgeFit.of(rows, rng.normal(size=(2, 3)), np.array([0.1, 1.0]), 10)
    steps = 1e-6 * np.eye(6).reshape(6, 2, 3)
    rises = [
        [RidgeFit.of(rows, fit.directions + sign * step, fit.lams, 10).objective for step in steps]
        for sign in (1, -1)
    ]
    assert_allclose(np.subtract(*rises) / 2e-6, -2 * fit._normal_equations[1], rtol=1e-4, atol=1e-5)
