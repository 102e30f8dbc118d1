import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mobydic
from mobydic import InputError, plot
from mobydic.matlab import pwas, pwasFunction
from tests.oracles import smooth_data

NAMES = ["speed", "cost in $^$", "heat"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def fitted():
    X, y = smooth_data(np.random.default_rng(0), 200, 3)
    X, Y = pd.DataFrame(X, columns=NAMES), pd.DataFrame({"torque": y, "loss": -y})
    return mobydic.fit(X, Y, grid=4, terms=[(0,), (1, 2), (0, 1, 2)]), X, Y


@pytest.mark.parametrize(
    "draw",
    [
        plot.curve,
        plot.slices,
        plot.contour,
        plot.surface,
        plot.terms,
        plot.residuals,
        plot.function,
    ],
)
def test_each_plot_draws_with_labels(fitted, draw):
    for ax in np.ravel(draw(*fitted, output="loss")):
        assert ax.get_xlabel()
        assert ax.get_ylabel()
        assert ax.has_data()
    ax.figure.canvas.draw()


@pytest.mark.parametrize("term", [0, 1, 2])
def test_plots_of_a_term(fitted, term):
    for ax in (plot.partition(*fitted[:2], term=term), plot.coverage(fitted[0], term=term)):
        assert ax.get_xlabel().startswith(["speed", "cost", "speed"][term])
        ax.figure.canvas.draw()


def test_a_curve_shows_the_function_and_the_residuals(fitted):
    result, X, Y = fitted
    _, ax = plt.subplots()
    assert plot.curve(result, X, Y, input="heat", at={0: 0.2, 1: 0.7}, output=1, ax=ax) is ax

    def along(heat):
        return result.function(np.c_[0.2 + 0 * heat, 0.7 + 0 * heat, heat])[:, 1]

    line, dots = ax.lines[0].get_xydata(), np.asarray(ax.collections[0].get_offsets())
    assert_allclose(line[:, 1], along(line[:, 0]))
    residuals = Y["loss"] - result.function(X)[:, 1]
    assert_allclose(np.sort(dots[:, 1] - along(dots[:, 0])), np.sort(residuals), atol=1e-12)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("heat", "loss")


def test_the_partition_has_the_edges_of_the_simplices():
    f = pwasFunction({"xmin": [0, 0], "xmax": [2, 1]}, [2, 1])
    strokes = f.plotPartition().lines[0].get_xydata().reshape(-1, 3, 2)[:, :2]
    edges = {(*s[i], *s[j]) for s in f.getSimplices() for i, j in ((0, 1), (1, 2), (0, 2))}
    assert {tuple(stroke.ravel()) for stroke in strokes} == edges


@pytest.mark.parametrize("options", [{"grid": 8}, {}])
def test_the_lambda_curve_marks_the_choice(rng, options):
    result = mobydic.fit(*smooth_data(rng, 200, 1), **options)
    trials, mark = plot.lambda_curve(result).lines
    assert_allclose(mark.get_xdata(), result.lam)
    assert_allclose(trials.get_ydata().min(), result.cv_rmse, rtol=0.05)


@pytest.mark.parametrize("dims", [1, 2, 3])
def test_the_matlab_classes_plot_with_their_own_names(dims):
    assert np.ravel(pwas([[0] * dims, [1] * dims], 2).plot())[0].get_xlabel() == "x_1"


def test_bad_requests(fitted):
    with pytest.raises(InputError, match="'speed'"):
        plot.curve(fitted[0], input="sped")
    with pytest.raises(InputError, match="3d"):
        plot.surface(fitted[0], ax=plt.subplot())
    with pytest.raises(InputError, match="result of"):
        plot.coverage(fitted[0].function)


def test_levels_get_a_curve_each_and_a_product_shows_its_table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(200), "mode": rng.choice(["a", "b$"], 200)})
    y = X.x**2 + (X["mode"] == "a")
    X["I"] = rng.normal(size=200)
    result = mobydic.fit(X, y + X.I * X.x, terms=[("x", "mode"), mobydic.Times("I", "x")], grid=4)
    by_level, product = plot.terms(result, X, y + X.I * X.x)
    for line, mode in zip(by_level.lines, ["a", "b$"], strict=True):
        x, values = line.get_data()
        assert_allclose(values, result.function.tables[0]([[each, mode] for each in x]))
    x, values = product.lines[0].get_data()
    assert_allclose(values, result.function.tables[1](x))
    assert "per unit of I" in product.get_title()
    ticks = plot.slices(result, X, y, at={"mode": "b$"})[1].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["a", r"b\$"]
    for draw in (plot.surface, plot.partition, plot.coverage):
        assert draw(result).get_ylabel() == "mode"


def test_no_legend_or_axis_label_covers_the_note_on_shifted_samples(rng):
    X = rng.random((200, 3))
    y = np.sqrt(X[:, 0]) + X[:, 1] + X[:, 2]  # which leaves the lower right free for a legend
    result = mobydic.fit(X, y, grid=2)
    for draw in (mobydic.plot.curve, mobydic.plot.surface):
        ax = draw(result, X, y)
        ax.figure.draw_without_rendering()
        (note,) = ax.texts
        others = [ax.get_legend(), ax.xaxis.label, ax.yaxis.label, *ax.get_yticklabels()]
        boxes = [each.get_window_extent() for each in others if each]
        assert not note.get_window_extent().count_overlaps(boxes)
