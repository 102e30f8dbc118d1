import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mobydic
from mobydic import InputError, OutsideDomainError, fit
from mobydic.regression.incremental import IncrementalFit
from mobydic.sklearn import PWASRegressor
from tests.big_data.cases import BOX, SUMMABLE, assert_same_fit, cut, simulate

X, Y, W = simulate(20_000)
y = Y[:, 0]
FIXED = {"grid": 4, "domain": BOX}


def fed(model, blocks):
    for block in blocks:
        model.partial_fit(*block)
    return model


@pytest.mark.parametrize("options", SUMMABLE.values(), ids=SUMMABLE)
def test_it_gives_the_batch_result(options):
    model = fed(IncrementalFit(**FIXED, **options), cut((X, Y, W), 1700))
    assert_same_fit(model.result, fit(X, Y, weights=W, **FIXED, **options))


def test_a_result_on_the_way_is_that_of_the_rows_so_far():
    model, seen = IncrementalFit(**FIXED), 0
    for count in (1, 1, 0, 500, 9000, 3):
        model.partial_fit(X[seen : seen + count], y[seen : seen + count])
        seen += count
        assert_same_fit(model.result, fit(X[:seen], y[:seen], **FIXED))


@pytest.mark.parametrize("size", [700, 20_000])
def test_forgetting_is_a_fit_with_weights_that_fade_row_by_row(size):
    model = fed(IncrementalFit(forgetting=0.9995, lam=1e-5, **FIXED), cut((X, y, W), size))
    fading = np.zeros(len(X))
    fading[W > 0] = 0.9995 ** np.arange(np.count_nonzero(W))[::-1]
    expected = fit(X, y, weights=W * fading, lam=1e-5, **FIXED)
    assert_allclose(model.result.function.weights, expected.function.weights, atol=1e-10)
    assert model.result.rmse == pytest.approx(expected.rmse)
    assert model.result.rows == round(fading[W > 0].sum())


def test_rows_of_weight_zero_erase_nothing():
    model = IncrementalFit(forgetting=0.9, **FIXED).partial_fit(X[:100], y[:100])
    before = model.result
    assert_same_fit(model.partial_fit(X, y, 0 * W).result, before)


@pytest.mark.parametrize("forgetting", [0.998, 0.9])
def test_forgetting_tracks_a_change_and_still_knows_the_noise(rng, forgetting):
    x = rng.random(30_000)
    values = np.sin(3 * x) + 1e6 * (np.arange(len(x)) > 10_000) + 0.01 * rng.normal(size=len(x))
    model = IncrementalFit(grid=10, domain=[0, 1], forgetting=forgetting)
    result = fed(model, cut((x, values), 1000)).result
    assert result.function(0.5) == pytest.approx(1e6 + np.sin(1.5), abs=0.03)
    assert result.noise == pytest.approx(0.01, rel=0.15 if forgetting > 0.99 else 0.9)


def test_it_keeps_its_digits_and_its_size(rng):
    knots = [np.linspace(0, 1, 5)] * 3
    truth = mobydic.PWASFunction.from_table(knots, rng.normal(size=(5, 5, 5)))
    values = 1e4 + truth(X) + 1e-8 * rng.normal(size=len(X))
    model = fed(IncrementalFit(grid=knots, lam=0), cut((X, values), 10_000))
    size = len(pickle.dumps(model))
    model = fed(pickle.loads(pickle.dumps(model)), cut((X, values), 10_000) * 5)
    assert len(pickle.dumps(model)) < 1.1 * size
    assert model.result.rmse == pytest.approx(fit(X, values, grid=knots, lam=0).rmse, rel=1e-4)


@pytest.mark.parametrize("rows", [10, 10_000])
def test_a_bad_block_changes_nothing(rows):
    model = IncrementalFit(**FIXED).partial_fit(X[:500], y[:500])
    bad = X[:rows].copy()
    bad[7, 1] = 2
    with pytest.raises(OutsideDomainError, match="row 507, column 1"):
        model.partial_fit(bad, y[:rows])
    assert_same_fit(model.partial_fit(X[500:], y[500:]).result, fit(X, y, **FIXED))


def test_it_goes_on_from_an_earlier_fit():
    first = fit(X[:5000], y[:5000], **FIXED)
    model = IncrementalFit(start=first, **FIXED)
    assert_same_fit(model.result, first)
    assert_same_fit(model.partial_fit(X[5000:], y[5000:]).result, fit(X, y, **FIXED))
    with pytest.raises(InputError, match="another grid"):
        IncrementalFit(start=first, grid=5, domain=BOX)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "grid and domain up front"),
        ({"grid": 4}, "domain up front"),
        ({**FIXED, "loss": "absolute"}, "must read the rows again"),
        ({**FIXED, "lam": "kfold"}, "must read the rows again"),
        ({**FIXED, "forgetting": 0}, "forgetting must be above 0"),
    ],
)
@pytest.mark.parametrize("kind", [IncrementalFit, PWASRegressor])
def test_what_cannot_work_is_refused(kind, options, message):
    with pytest.raises(InputError, match=message):
        kind(**options).partial_fit(X, y)


def test_the_estimator_adds_to_its_fit_and_heeds_new_options():
    frame = pd.DataFrame(X, columns=[*"abc"])
    model = PWASRegressor(**FIXED).fit(frame[:300], y[:300], W[:300] + 1)
    fed(model, cut((frame[300:9000], y[300:9000], W[300:9000] + 1), 3000))
    model.set_params(lam=1e-3).partial_fit(frame[9000:], y[9000:], W[9000:] + 1)
    expected = fit(frame, y, weights=W + 1, lam=1e-3, **FIXED)
    assert_allclose(model.predict(frame), expected.function(X), atol=1e-10)
    assert model.function_.input_names == ("a", "b", "c")
    assert model.fit(frame[:100], y[:100]).result_.rows == 100


def test_pickling_changes_nothing_but_rounding_in_the_estimator():
    blocks = cut((X[:900], y[:900]), 300)
    model = fed(PWASRegressor(forgetting=0.99, **FIXED), blocks[:1])
    copy = pickle.loads(pickle.dumps(model))
    assert_same_fit(fed(copy, blocks[1:]).result_, fed(model, blocks[1:]).result_, 1e-12)


def test_the_estimators_fit_forgets_too():
    options = {"forgetting": 0.999, **FIXED}
    expected = IncrementalFit(**options).partial_fit(X, y).result
    assert_same_fit(PWASRegressor(**options).fit(X, y).result_, expected)
    assert not hasattr(PWASRegressor(grid=4), "partial_fit")
    assert hasattr(PWASRegressor(grid=[[0, 1], [0, 1, 2]]), "partial_fit")
