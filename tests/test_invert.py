"""Tables of inverses, against closed forms and root finding."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import RegularGridInterpolator
from scipy.optimize import brentq

import mobydic
from mobydic import ConvergenceError, InputError, NotInvertibleError, PWASFunction, invert

SPEED, THROTTLE = np.linspace(800, 6000, 9), np.linspace(0, 100, 11)
TORQUE = (
    250 * np.tanh(THROTTLE / (25 + SPEED[:, None] / 150)) + 0.3 * THROTTLE - SPEED[:, None] / 200
)
ENGINE = PWASFunction.from_table(
    [SPEED, THROTTLE],
    TORQUE,
    interpolation="multilinear",
    input_names=("speed", "throttle"),
    output_names="torque",
)


def tabulated(function, knots, **options):
    values = np.stack(function(*np.meshgrid(*knots, indexing="ij")), axis=-1)
    return PWASFunction.from_table(knots, values, **options)


def fluxes(d, q):
    """A simulated motor whose axes saturate each other."""
    saturation = np.sqrt(1 + (d / 30) ** 2 + (q / 12) ** 2)
    return 0.4 + 0.03 * d / saturation, 0.12 * q / saturation + 0.004 * q


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 2**16), st.sampled_from([1e-6, -1.0, 1e6]))
def test_the_inverse_of_a_curve_is_exact(seed, scale):
    rng = np.random.default_rng(seed)
    knots, values = np.cumsum(rng.uniform(0.01, 1, (2, 2 + seed % 9)), axis=1)
    inverse = invert(PWASFunction.from_table(knots, scale * values))
    x = rng.uniform(knots[0], knots[-1], 100)
    assert_allclose(inverse.function(np.interp(x, knots, scale * values)), x, rtol=1e-11)
    assert inverse.max_error < 1e-11


@pytest.mark.exhaustive(sample=3)
@pytest.mark.parametrize("options", [{}, {"max_error": 0.2}, {"max_weights": 300}], ids=str)
def test_a_map_along_one_input_agrees_with_root_finding(options, rng):
    inverse, read = (
        invert(ENGINE, "throttle", **options),
        RegularGridInterpolator((SPEED, THROTTLE), TORQUE),
    )
    g = inverse.function
    assert (g.input_names, g.output_names) == (("speed", "torque"), ("throttle",))
    assert g.interpolation == "multilinear"
    assert inverse.max_error <= options.get("max_error", 1.0)
    assert g.size <= options.get("max_weights", 4096)
    for speed, torque in rng.uniform([800, 0], [6000, 200], (30, 2)):
        root = brentq(lambda x, n, t: read([n, x])[0] - t, 0, 100, (speed, torque))
        assert abs(g([speed, torque]) - root) <= inverse.max_error
    assert (
        np.diff(g.to_table()[1], axis=1).min() >= -1e-9
    )  # also where no throttle gives the torque


@pytest.mark.parametrize("interpolation", ["simplicial", "multilinear"])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_the_stated_error_of_a_motor_is_the_true_one(interpolation, order, rng):
    knots = np.linspace(-20, 20, 15), np.linspace(-26, 26, 19)
    f = tabulated(fluxes, knots, interpolation=interpolation)
    inverse = invert(f, order, max_weights=600)
    currents = rng.uniform(*f.domain, (300_000, 2))
    errors = np.abs(inverse.function(f(currents)[:, order]) - currents[:, order])
    assert_allclose(errors.max(axis=0), inverse.max_error, rtol=0.1)
    assert (errors.max(axis=0) <= 1.02 * inverse.max_error).all()
    assert_allclose(np.sqrt(np.mean(errors**2, axis=0)), inverse.rmse, rtol=0.05)
    worst = inverse.worst_point[0]
    back = inverse.function(f(worst)[list(order)])[0]
    assert abs(back - worst[order[0]]) == pytest.approx(inverse.max_error[0])
    assert inverse.function.size <= 600
    assert inverse.max_error.max() < invert(f, order, grid=16).max_error.max()


def test_a_linear_map_of_three_inputs_takes_one_cell(rng):
    matrix = rng.normal(size=(3, 3))
    f = tabulated(lambda *x: np.tensordot(matrix, x, 1), [[0, 1, 3]] * 3)
    g = invert(f).function
    assert g.size == 3 * 8
    assert_allclose(g(matrix @ [0.5, 1, 2]), [0.5, 1, 2], atol=0.03)


def test_a_fitted_sum_keeps_its_unused_column_and_its_error_in_a_file(rng, tmp_path):
    X = rng.random((500, 3))
    fitted = mobydic.fit(X, np.exp(-X[:, 2]) + X[:, 0] ** 2, grid=6, terms=[0, 2], lam=1e-8)
    inverse = invert(fitted, 2)
    back = inverse.function(np.column_stack([X[:, :2], fitted.function(X)]))
    assert np.abs(back - X[:, 2]).max() <= inverse.max_error <= 0.01
    saved = mobydic.io.read(mobydic.save(inverse, tmp_path / "inverse.json"))
    assert saved.record["max_error"] == [inverse.max_error]


def test_a_product_is_solved_for_its_factor(rng):
    soc, current = rng.random(500), rng.uniform(-10, 5, 500)
    X, volts = np.c_[soc, current], 3 + soc**2 + current * (0.05 - 0.02 * soc)
    f = mobydic.fit(X, volts, terms=[0, mobydic.Times(1, 0)], grid=8).function
    inverse = invert(f, 1, max_error=0.02)
    assert np.abs(inverse.function(np.c_[soc, f(X)]) - current).max() <= 0.02
    square = mobydic.fit(soc + 1, (soc + 1) ** 2, terms=[mobydic.Times(0, 0)], grid=1)
    assert invert(square, max_error=1e-3).function(2.0) == pytest.approx(np.sqrt(2), abs=1e-3)


@pytest.mark.parametrize(
    "options", [{"max_error": 0.005}, {"max_weights": 60}, {"grid": 40}], ids=str
)
def test_a_categorical_input_is_kept(options, rng):
    frame = pd.DataFrame(
        {"mode": rng.choice(["eco", "sport", "snow"], 900), "pedal": rng.random(900)}
    )
    frame["torque"] = frame["mode"].map({"eco": 1, "sport": -2, "snow": 0.5}) * np.exp(frame.pedal)
    f = mobydic.fit(frame, "torque", grid=10, lam=1e-9).function
    with pytest.raises(NotInvertibleError, match="sport"):
        invert(f)
    frame["torque"] = frame["torque"].abs()
    f = mobydic.fit(frame, "torque", grid=10, lam=1e-9).function
    inverse = invert(f, **options)
    back = inverse.function(frame.assign(torque=f(frame)))
    assert np.abs(back - frame.pedal).max() <= 1.02 * inverse.max_error < 0.01
    assert inverse.function.levels == f.levels


def test_a_curve_over_twelve_decades_is_not_flat():
    volts = np.linspace(0, 12, 49)
    assert invert(PWASFunction.from_table(volts, 10.0**volts)).function(10.0) == pytest.approx(1)


@pytest.mark.exhaustive
def test_an_error_that_was_not_asked_for_is_stated_and_not_refused(rng):
    rough = np.cumsum(rng.uniform(0.1, 1, (12, 12)), axis=1) + rng.normal(size=(12, 1))
    f, points = PWASFunction.from_table([range(12)] * 2, rough), rng.uniform(0, 11, (50_000, 2))
    inverse = invert(f, 1)
    errors = inverse.function(np.c_[points[:, 0], f(points)]) - points[:, 1]
    assert 0.11 < np.abs(errors).max() <= inverse.max_error


def test_given_knots_may_cover_part_of_the_values():
    inverse = invert(ENGINE, 1, grid=[None, np.linspace(0, 150, 7)])
    assert_allclose(inverse.function.to_table()[0][0], SPEED)
    assert inverse.function.domain[:, 1].tolist() == [0, 150]
    assert 0 <= ENGINE(inverse.worst_point) <= 150 + 1e-9
    assert inverse.max_error < 1


def test_the_place_without_an_inverse_is_named_and_can_be_left_out():
    table = TORQUE.copy()
    table[2, 9] = table[2, 8] - 1
    f = PWASFunction.from_table([SPEED, THROTTLE], table, input_names=("speed", "throttle"))
    with pytest.raises(NotInvertibleError, match="throttle is 80 to 90: y falls along") as caught:
        invert(f, "throttle")
    assert caught.value.where[0, 0] <= SPEED[2] <= caught.value.where[1, 0]
    assert invert(f, "throttle", domain=[[800, 0], [6000, 75]]).max_error < 0.75
    with pytest.raises(NotInvertibleError, match="1 to 2: y is flat"):
        invert(PWASFunction.from_table([0, 1, 2, 3], [5, 4, 4, 1]))


def test_a_fold_and_an_overlap_are_found():
    folded = tabulated(lambda x, y: (x + y, (x - y - 1.2) ** 2), [np.linspace(0, 2, 9)] * 2)
    with pytest.raises(NotInvertibleError, match="folds over"):
        invert(folded)

    def polar(turn):
        knots = np.linspace(1, 2, 3), np.linspace(0, turn, 30)
        return tabulated(lambda r, a: (r * np.cos(a), r * np.sin(a)), knots)

    with pytest.raises(NotInvertibleError, match="overlaps itself") as caught:
        invert(polar(6.6))
    first, second = caught.value.where
    assert_allclose(polar(6.6)(first), polar(6.6)(second), atol=1e-8)
    assert abs(first[1] - second[1]) > 6
    assert invert(polar(4.0), max_weights=400).max_error.max() < 0.05


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"input": None}, InputError, "name 1 of the numbers that it reads: speed, throttle"),
        ({"input": "trottle"}, InputError, "Did you mean"),
        ({"grid": 4, "max_error": 1}, InputError, "not both"),
        ({"max_error": -1}, InputError, "above 0"),
        ({"max_weights": 3}, InputError, "at least 4"),
        ({"grid": 400}, mobydic.TooLargeError, "vertices"),
        ({"grid": [4, [900, 1000]]}, InputError, "outside the values"),
        ({"domain": [[0, 0], [6000, 50]]}, InputError, "speed is 800 to 6000"),
        ({"max_error": 0.01, "max_weights": 50}, ConvergenceError, "still .* at speed ="),
    ],
)
def test_what_cannot_be_done_is_refused(options, error, words):
    with pytest.raises(error, match=words):
        invert(ENGINE, **{"input": 1} | options)
