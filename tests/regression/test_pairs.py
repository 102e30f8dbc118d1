"""Every two features of `fit` work together, or are refused before the rows are used up."""

from functools import cache
from itertools import combinations, product

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mobydic
from mobydic import IncrementalFit, InputError, fit
from mobydic.selection.select import CRITERIA, NEED_NOISE
from mobydic.sklearn import PWASRegressor

NOISE, BOX = 0.1, [[0, 0], [1, 1]]


def simulate(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((rows, 2))
    Y = np.column_stack([np.sin(4 * X[:, 0]) + X[:, 1] ** 2, np.cos(3 * X).sum(axis=1)])
    return X, Y + 0.93 * NOISE * rng.normal(size=Y.shape), rng.uniform(0.5, 1.5, rows)


X, Y, W = simulate(160, 0)
W[::9] = 0
TEST_X, TEST_Y, _ = simulate(60, 1)

# Features of one group exclude each other. A rule brings what it needs.
GROUPS = [
    {"constraints": {"constraints": [mobydic.Bounds(-0.7, 1.7), mobydic.Monotone(0, max_slope=3)]}},
    {"sum": {"terms": [0, 1]}},
    {"huber": {"loss": "huber"}, "absolute": {"loss": "absolute"}},
    {"l1": {"l1_ratio": 0.9}},
    {"outputs": {"outputs": 2}},
    {"weights": {"weights": W}},
    {"lam": {"lam": 1e-4}}
    | {
        rule: {"lam": rule}
        | ({"noise": NOISE} if rule in NEED_NOISE else {})
        | ({"test": True} if rule == "test" else {})
        for rule in CRITERIA
    },
    {"noise": {"noise": NOISE}, "row noise": {"noise": NOISE * (1 + 0.2 * X[:, 0])}},
    {"test rows": {"test": True}},
    {"order 0": {"order": 0}, "order 1": {"order": 1}},
    {"search": {"grid": None, "max_weights": 40}},
    {"probes": {"probes": True}},
]
FEATURES = {name: options for group in GROUPS for name, options in group.items()}
PAIRS = [pair for groups in combinations(GROUPS, 2) for pair in product(*groups)]
REREAD = {"huber", "absolute", "l1", "loo", "kfold", "row noise", "search"}


def arguments(*names):
    options = {"grid": 5, "domain": BOX}
    for name in names:
        options |= FEATURES[name]
    columns = slice(None) if options.pop("outputs", None) else 0
    if options.pop("test", None):
        options["test"] = TEST_X, TEST_Y[:, columns]
    return Y[:, columns], options


def fitted(*names, call=fit):
    y, options = arguments(*names)
    with pytest.MonkeyPatch.context() as patch:
        if options.pop("probes", None):  # as on a grid too large to factor
            patch.setattr("mobydic.solvers.cost.EXACT_TRACE_BUDGET", 0)
            patch.setattr("mobydic.solvers.cost.ALWAYS_EXACT_SIZE", 0)
        return call(X, y, **options)


alone = cache(fitted)


def assert_heeded(result, names):
    """Check each figure, and each promise of an option, from the function alone."""
    y, options = arguments(*names)
    function, weights = result.function, options.get("weights", np.ones(len(X)))
    if "row noise" in names:
        weights = weights / options["noise"] ** 2
    elif "noise" in options:
        assert_allclose(result.noise, NOISE)
    squares = np.average((function(X) - y) ** 2, axis=0, weights=weights)
    assert_allclose(result.rmse, np.sqrt(squares))
    assert result.rows == np.count_nonzero(weights)
    assert np.all(result.rmse < 0.9 * y.std(axis=0) + ("constraints" in names))
    assert (result.outliers is None) == ("loss" not in options)
    assert result.structure.order == options.get("order", 2)
    assert function.size <= options.get("max_weights", np.inf)
    assert "nan" not in str(result)
    if "test" in options:
        errors = function(TEST_X) - options["test"][1]
        assert_allclose(result.test_rmse, np.sqrt(np.mean(errors**2, axis=0)))
    if "sum" in names:
        assert sorted(result.terms) == [(0,), (1,)]
    if "constraints" in names:
        values, slopes = function(TEST_X), function.gradient(TEST_X)[..., 0]
        assert -0.7 - 1e-7 <= values.min() <= values.max() <= 1.7 + 1e-7
        assert -1e-7 <= slopes.min() <= slopes.max() <= 3 + 1e-7


@pytest.mark.exhaustive(sample=5)
@pytest.mark.parametrize("pair", PAIRS, ids="+".join)
def test_a_pair_of_options(pair):
    if "l1" in pair and set(pair) & (set(CRITERIA) - {"kfold", "test"}):
        with pytest.raises(InputError, match="With l1_ratio, lam must be"):
            fitted(*pair)
        return
    result = fitted(*pair)
    assert_heeded(result, pair)
    for name, other in (pair, pair[::-1]):
        # These only inform, or are the default, or may well agree with it on the lattice.
        if (
            name not in ("noise", "test rows", "probes", "outputs", *CRITERIA)
            and other != "outputs"
        ):
            assert not np.array_equal(result.function(X), alone(other).function(X))


def blocks(X, y, weights):
    arrays = (X, y) if weights is None else (X, y, weights)
    return list(zip(*(np.array_split(own, 4) for own in arrays), strict=True))


def from_blocks(X, y, weights=None, **options):
    return fit(blocks(X, y, weights), **options)


def from_an_iterator(X, y, weights=None, **options):
    once = iter(blocks(X, y, weights))
    try:
        return fit(once, **options)
    except InputError:
        assert len(list(once)) == 3
        raise


def incrementally(X, y, weights=None, **options):
    model = IncrementalFit(**options)
    for block in blocks(X, y, weights):
        model.partial_fit(*block)
    return model.result


def from_dask(X, y, weights=None, **options):
    return fit(da.from_array(X, (90, 2)), da.from_array(y, 70), weights=weights, **options)


def from_a_file(X, y, weights=None, **options):
    frame = pd.DataFrame(np.column_stack([X, y])).rename(columns="c{}".format)
    frame.assign(w=1 if weights is None else weights).to_parquet("log.parquet")
    return fit("log.parquet", "c2" if y.ndim == 1 else ["c2", "c3"], weights="w", **options)


def by_the_estimator(X, y, weights=None, **options):
    return PWASRegressor(**options).fit(X, y, weights).result_


WAYS = [from_blocks, from_an_iterator, incrementally, from_dask, from_a_file, by_the_estimator]


@pytest.mark.parametrize("name", FEATURES)
@pytest.mark.parametrize("way", WAYS)
def test_an_option_with_each_source_and_interface(way, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if way in (from_an_iterator, incrementally) and name in REREAD:
        with pytest.raises(InputError, match=r"again|up front"):
            fitted(name, call=way)
    elif way is by_the_estimator and "test" in FEATURES[name]:
        with pytest.raises(TypeError, match="test"):
            fitted(name, call=way)
    else:
        result = fitted(name, call=way)
        assert_heeded(result, [name])
        # One pass keeps fewer probes than so few rows would get.
        tolerance = 0.05 if name == "probes" else 1e-6
        assert_allclose(result.function(X), alone(name).function(X), atol=tolerance)


@pytest.mark.parametrize("lazy", [False, True], ids=["arrays", "dask"])
@pytest.mark.parametrize("rule", CRITERIA)
def test_a_rule_with_the_matlab_sums_and_constraints(rule, lazy):
    options = {"order": 1, "lambda": rule} | ({"noise": NOISE} if rule in NEED_NOISE else {})
    options["constraints"] = {"type": "bounds", "lbound": -0.5, "ubound": 1.5}
    inputs, tests = np.hsplit(X, 2), np.hsplit(TEST_X, 2)
    given = [da.from_array(own, 90) for own in inputs] if lazy else inputs
    functions, info = mobydic.hierarchicalRidgeRegression(
        given, Y[:, 0], 8, tests, TEST_Y[:, 0], options
    )
    for points, y, figure in ((inputs, Y, "residual"), (tests, TEST_Y, "test_error")):
        values = sum(np.ravel(own.eval(x)) for own, x in zip(functions, points, strict=True))
        assert -0.5 - 1e-7 <= values.min() <= values.max() <= 1.5 + 1e-7
        assert info[figure] == pytest.approx(np.linalg.norm(values - y[:, 0]))
