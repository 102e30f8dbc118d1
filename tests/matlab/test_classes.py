import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mobydic import InputError, PWASFunction
from mobydic.matlab import pwas, pwasFunction

D, DOMAIN = [[0, 0], [2, 1]], {"xmin": [0, 0], "xmax": [2, 1]}
PLANE = np.array([0, 1, 2, 10, 11, 12.0])  # x1 + 10 x2


def test_pwas_takes_points_as_rows():
    f = pwas(D, [2, 1], PLANE, "alpha")
    assert_allclose(f.eval([[0.5, 0.1], [1, 1], [3, 0]]), [1.5, 11, np.nan])
    assert_allclose(pwas(f).eval([0.5, 0.1]), [1.5])
    assert f.setWeights(PLANE[:, None]).eval([[0, 0], [1, 1]]).shape == (2, 1)


def test_pwas_getters():
    f = pwas(D, [2.0, 1.0], np.c_[PLANE, PLANE])
    assert (f.nb, f.getNumberOfDimensions(), f.getNumberOfFunctions()) == (6, 2, 2)
    assert_array_equal(f.np, [2, 1])
    assert_array_equal(f.P[0], [0, 1, 2])
    assert_array_equal(f.getDomain(), D)
    assert isinstance(f.function, PWASFunction)


def test_an_empty_pwas_says_so():
    assert pwas().nb == 0
    with pytest.raises(InputError, match="empty"):
        pwas().eval([0])


def test_setters_leave_the_original_alone():
    f = pwasFunction(DOMAIN, [2, 1])
    g = f.setWeights(PLANE).setInputNames(["speed", "load"]).setOutputNames("torque")
    g.getWeights()[:] = 0
    assert_array_equal(g.getWeights(), PLANE[:, None])
    assert (g.getInputNames(), g.getOutputNames()) == (["speed", "load"], ["torque"])
    assert (f.getInputNames(), f.getOutputNames()) == (["x_1", "x_2"], ["y_1"])
    assert not f.getWeights().any()


def test_pwasfunction_takes_points_as_columns():
    f = pwasFunction(DOMAIN, [2, 1], np.c_[PLANE, -PLANE])
    assert_allclose(f.eval([[0.5, 1], [0.1, 1]]), [[1.5, 11], [-1.5, -11]])
    assert_allclose(f.eval([0.5, 0.1], 2), [[-1.5]])
    with pytest.raises(InputError, match="column a point"):
        f.eval(np.zeros((3, 2)))
    with pytest.raises(InputError, match="idx"):
        f.eval([0, 0], 0)


def test_alphabasis_reads_columns_only_when_rows_do_not_fit():
    f, X = pwasFunction(DOMAIN, [2, 1]), np.array([[0.5, 0.1], [1, 1], [2, 0]])
    assert_allclose(f.alphaBasis(X[:2]) @ PLANE, [1.5, 11])
    assert_allclose(f.alphaBasis(X.T, 99) @ PLANE, [1.5, 11, 2])
    assert np.isnan(f.alphaBasis([[3, 0]]) @ PLANE).all()


def test_pwasfunction_getters(capsys):
    f = pwasFunction(DOMAIN, [[0, 0.5, 2], [0, 1]])
    Hd, Kd = f.getDomain()
    assert [all(Hd @ x <= Kd) for x in ([2, 0], [2.1, 0], [0, -0.1])] == [True, False, False]
    assert (f.getNumberOfVertices(), f.getDomainDimensions(), f.getCodomainDimensions()) == (
        6,
        2,
        1,
    )
    assert not f.isUniform()
    assert pwasFunction(DOMAIN, 7).isUniform()
    f.disp()
    assert "4 simplices" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pwas(D, 2, None, "beta"), "alpha"),
        (lambda: pwas(D, 2, PLANE), "9 vertices"),
        (lambda: pwas(D), "P"),
        (lambda: pwasFunction({"xmin": [0]}, 2), "xmax"),
        (lambda: pwasFunction(DOMAIN, 2).setInputNames(["a"]), "2 strings"),
    ],
)
def test_bad_construction(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_plot_takes_a_section_and_outputs():
    vertices = np.array([0, 2, 3, 5, 10, 12, 13, 15])  # of 2 x1 + 3 x2 + 10 x3
    f = pwasFunction({"xmin": [0] * 3, "xmax": [1] * 3}, 1, np.outer(vertices, [1, -1]))
    sec = {"dim": [3.0, 1.0], "val": [[0.5], [0.25]]}
    drawn = [f.plot(sec), f.plot(sec, 2), *f.plot(sec, [2, 1])]
    for ax, sign in zip(drawn, [1, -1, -1, 1], strict=True):
        x, y = ax.lines[0].get_data()
        np.testing.assert_allclose(y, sign * (5.5 + 3 * x))
        assert ax.get_xlabel() == "x_2"
    assert f.plot({"dim": 2, "val": 0}).get_ylabel() == "x_3"
    assert f.plot(2)[0].get_ylabel() == f.plot(idx=2)[0].get_ylabel() == "y_2"
    plt.close("all")
    for dim, val in [(4, 0), ([1, 1], [0, 0]), (1, []), ([1, 2, 3], [0, 0, 0]), (1, 7)]:
        with pytest.raises(InputError, match="sec"):
            f.plot({"dim": dim, "val": val})
