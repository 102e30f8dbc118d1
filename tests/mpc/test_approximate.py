import math
import pickle
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import mobydic
from mobydic import (
    Bounds,
    ConvergenceError,
    Convex,
    Fixed,
    InputError,
    Locked,
    Monotone,
    TooLargeError,
    approximate,
)
from mobydic.approximation.knots import KnotSelector

SQUARE = [[0, 0], [1, 1]]
LINE = np.unique(np.r_[np.linspace(0, 1, 200_001), np.geomspace(1e-14, 1, 20_000)])[:, None]
PLANE = np.random.default_rng(1).random((200_000, 2)) ** np.repeat([[1], [4]], 100_000, axis=0)


def root(X):
    return np.sqrt(X[:, 0])


def peak(X):
    return np.exp(-np.sum((X - 0.37) ** 2, axis=1) / 0.02**2)


def wave(X):
    return np.sin(4 * X[:, 0]) * np.cos(3 * X[:, -1])


def true_error(func, result, X):
    with np.errstate(invalid="ignore"):
        return np.nanmax(np.abs(func(X) - result.function(X)), axis=0)


def test_least_squares_is_the_trapezoid_rule_over_the_closed_domain():
    result = approximate(wave, SQUARE, [3, 2], samples=5)
    X = mobydic.Grid([np.linspace(0, 1, 13), np.linspace(0, 1, 9)]).vertices()
    roots = np.sqrt(np.where((X == 0) | (X == 1), 0.5, 1).prod(axis=1))
    G = result.function.basis.matrix(X).toarray()
    expected = np.linalg.lstsq(G * roots[:, None], wave(X) * roots)[0]
    np.testing.assert_allclose(result.function.weights, expected, atol=1e-10)
    assert isinstance(result, mobydic.Fit)


def test_a_parabola_has_the_textbook_errors():
    squared, minimax = (
        approximate(lambda X: X[:, 0] ** 2, [0, 1], 10, loss=loss) for loss in (None, "minimax")
    )
    assert squared.max_error == pytest.approx(0.01 / 6, rel=0.01)
    assert squared.test_rmse == pytest.approx(0.01 / 180**0.5, rel=0.01)
    assert minimax.max_error == pytest.approx(0.01 / 8, rel=1e-3)
    assert minimax.rmse == pytest.approx(minimax.test_rmse, rel=0.01)


@pytest.mark.parametrize("bounds", [(None, None), (-0.7, 0.8)])
def test_minimax_matches_a_linear_program(bounds):
    kept = None if bounds[0] is None else Bounds(*bounds)
    f = approximate(wave, SQUARE, 4, loss="minimax", samples=5, constraints=kept).function
    X = mobydic.Grid([np.linspace(0, 1, 17)] * 2).vertices()
    G, y, ones = f.basis.matrix(X).toarray(), wave(X), np.ones((len(X), 1))
    rows, limits = np.block([[G, -ones], [-G, -ones]]), np.r_[y, -y]
    best = linprog(np.eye(26)[-1], rows, limits, bounds=[bounds] * 25 + [(0, None)]).fun
    assert np.abs(f(X) - y).max() == pytest.approx(best, rel=5e-4)


@pytest.mark.parametrize(
    ("func", "dims", "error"), [(root, 1, 5e-3), (peak, 1, 1e-2), (peak, 2, 5e-2)]
)
def test_local_features_take_at_most_half_an_even_grid(func, dims, error):
    domain = [[0] * dims, [1] * dims]
    result = approximate(func, domain, max_error=error)
    assert true_error(func, result, LINE if dims == 1 else PLANE) <= error
    assert result.max_error <= error
    for count in range(1, math.ceil((2 * result.function.size) ** (1 / dims))):
        assert approximate(func, domain, count, loss="minimax").max_error > error


@pytest.mark.parametrize("loss", ["minimax", "squared"])
@pytest.mark.parametrize(
    ("func", "X", "error"),
    [
        (root, LINE, 1e-5),
        (lambda X: np.exp(-(((X[:, 0] - 0.6123) / 3e-4) ** 2)), LINE, 1e-2),
        (lambda X: 1e9 + np.abs(X[:, 0] - 0.3), LINE, 1e-3),
        (lambda X: np.sin(64 * np.pi * X[:, 0]), LINE, 5e-2),  # zero at every early midpoint
        (lambda X: np.sqrt(X[:, 0] - 0.3), LINE, 1e-2),
        (lambda X: root(X) + X[:, 1] ** 2, PLANE, 1e-2),
        (lambda X: np.where(np.sum(X**2, axis=1) < 0.8, wave(X), np.nan), PLANE, 2e-2),
    ],
)
def test_max_error_is_met_and_reported(func, X, error, loss):
    dims = X.shape[1]
    result = approximate(func, [[0] * dims, [1] * dims], max_error=error, loss=loss)
    assert true_error(func, result, X) <= min(error, 1.03 * result.max_error)
    assert result.max_error == pytest.approx(true_error(func, result, result.worst_point[None]))


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_random_curves_in_any_units_meet_their_error(seed):
    rng = np.random.default_rng(seed)
    (centres, heights), widths = rng.random((2, 3)), 10 ** rng.uniform(-3, 0, 3)
    span, size = 10.0 ** rng.integers(-6, 7, 2)

    def func(X):
        return size * np.tanh((X / span - centres) / widths) @ heights

    result = approximate(func, [0, span], max_error=2e-3 * size)
    assert true_error(func, result, span * LINE) <= 2e-3 * size


def test_a_saddle_takes_few_weights():
    def angle(X):
        return np.arctan2(X[:, 1], X[:, 0])

    errors = [0.005, 0.008, 0.01, 0.012, 0.02]
    results = [approximate(angle, [[0.1, 0.1], [1, 1]], max_error=error) for error in errors]
    sizes = [result.function.size for result in results]
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[2] <= 64
    assert true_error(angle, results[2], 0.1 + 0.9 * PLANE) <= 0.01


@pytest.mark.exhaustive
@settings(max_examples=6)
@given(st.integers(0, 10**6), st.integers(1, 2), st.sampled_from(["minimax", "squared"]))
def test_a_looser_error_never_takes_more_weights(seed, dims, loss):
    rng = np.random.default_rng(seed)
    slopes, shifts = rng.normal(0, 2, (dims, 3)), rng.normal(size=3)

    def func(X):
        a, b, c = (X @ slopes + shifts).T
        return np.sin(a) * np.tanh(b) + 0.2 * np.abs(c)

    errors = 0.02 * np.cumprod(rng.uniform(1, 1.15, 4))
    results = [approximate(func, [[0] * dims, [1] * dims], max_error=e, loss=loss) for e in errors]
    sizes = [result.function.size for result in results]
    assert sizes == sorted(sizes, reverse=True)


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_thinning_measures_the_residuals_of_the_table(dims, rng):
    lattice = mobydic.Grid([np.sort(rng.random(6)) for _ in range(dims)])
    values = rng.normal(size=(lattice.size, 2))
    picks = [np.array([0, middle, 5]) for middle in rng.integers(1, 5, dims)]
    points, table = (
        rows.reshape(*lattice.shape, -1, order="F") for rows in (lattice.vertices(), values)
    )
    knots = [axis[own] for axis, own in zip(lattice.knots, picks, strict=True)]
    residuals = table - mobydic.PWASFunction.from_table(knots, table[np.ix_(*picks)])(points)
    spans = [[slice(0, own[1] + 1), slice(own[1], 6)] for own in picks]
    ranges = [np.ptp(residuals[cell].reshape(-1, 2), axis=0) for cell in product(*spans)]
    assert KnotSelector(lattice, values, values, is_multilinear=False)._error(
        picks
    ) == pytest.approx(np.max(ranges) / 2)


@pytest.mark.parametrize("centre", [0, 0.5])
def test_a_spike_that_the_first_scan_misses(centre):
    def spike(X):
        return np.exp(-(((X[:, 0] - centre) / 1e-7) ** 2))

    near = centre + np.linspace(0, 1e-6, 1000)[:, None]
    assert true_error(spike, approximate(spike, [0, 1], max_error=0.01), near) <= 0.01


def test_an_input_that_acts_linearly_gets_one_interval():
    result = approximate(lambda X: root(X) + 3 * X[:, 1], SQUARE, max_error=1e-2)
    assert result.function.basis.terms[0].grid.intervals[1] == 1


def test_each_output_has_its_own_error():
    def func(X):
        return np.column_stack([root(X), 1000 * wave(X)])

    result = approximate(func, [0, 1], max_error=[1e-2, 5])
    assert (true_error(func, result, LINE) <= [1e-2, 5]).all()
    assert result.max_error.shape == (2,)
    assert "y1: RMS error" in str(result)


@pytest.mark.parametrize("how", [{"grid": 6}, {"grid": 6, "loss": "minimax"}, {"max_error": 0.02}])
def test_constraints_hold_everywhere(how):
    kept = [Bounds(0, 1), Monotone(0), Convex(0), Fixed([0.3], 0.09)]
    f = approximate(lambda X: X[:, 0] ** 2, [0, 1], constraints=kept, **how).function
    assert f.weights.min() >= 0
    assert f.weights.max() <= 1
    assert np.diff(f(LINE)).min() >= -1e-12
    assert f(0.3) == pytest.approx(0.09, abs=1e-10)


def test_undefined_points_are_skipped_and_their_weights_stay_level():
    result = approximate(lambda X: np.where(X[:, 0] <= 0.5, 2 * X[:, 0], np.nan), [0, 1], 4)
    np.testing.assert_allclose(result.function.weights, [0, 0.5, 1, 1, 1], atol=1e-6)
    assert result.max_error < 1e-6


def test_call_forms():
    by_point = approximate(lambda x: math.hypot(*x), SQUARE, 2, samples=3, vectorized=False)
    by_rows = approximate(lambda X: np.hypot(*X.T), SQUARE, 2, samples=3, outside="nan")
    np.testing.assert_allclose(by_point.function.weights, by_rows.function.weights, atol=1e-12)
    assert np.isnan(by_rows.function([2, 0]))
    assert approximate(np.sin, (0, 3)).max_error <= 0.01
    assert approximate(lambda X: 0 * X[:, 0], (0, 3)).function.size == 2
    in_place = approximate(lambda X: np.square(X, out=X), (1, 2), [1, 1.5, 2])
    assert in_place.max_error < 0.05
    assert pickle.loads(pickle.dumps(in_place)).max_error == in_place.max_error


@pytest.mark.parametrize("how", [{"grid": 8}, {"max_error": 0.01}])
def test_an_infinite_sample_is_named(how):
    with pytest.raises(InputError, match=r"-inf at the sample \[0.0\]"):
        approximate(np.log, [0, 1], **how)


@pytest.mark.parametrize(
    ("func", "options", "error", "message"),
    [
        (3, {}, InputError, "callable"),
        (lambda X: X.T, {}, InputError, "a row for each row"),
        (lambda X: X * np.nan, {"grid": 2}, InputError, "every sample"),
        (lambda X: X * 1j, {}, InputError, "complex"),
        (root, {"grid": 2, "max_error": 1}, InputError, "not both"),
        (root, {"max_error": 0}, InputError, "above 0"),
        (root, {"max_error": 1e-17}, InputError, "rounding"),
        (root, {"samples": 3}, InputError, "needs a grid"),
        (root, {"grid": 2, "samples": 1}, InputError, "samples"),
        (root, {"loss": "minmax"}, InputError, "minimax"),
        (root, {"constraints": Locked({0: 0})}, InputError, "needs a grid"),
        (root, {"grid": 10**4, "samples": 10**4}, TooLargeError, "limit"),
        (lambda X: X > 0.3, {"max_error": 0.1}, ConvergenceError, "jumps"),
        (root, {"max_error": 0.01, "constraints": Bounds(0, 0.9)}, ConvergenceError, "constraints"),
    ],
)
def test_errors(func, options, error, message):
    with pytest.raises(error, match=message):
        approximate(func, [0, 1], **options)
