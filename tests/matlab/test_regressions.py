import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat, savemat
from scipy.linalg import block_diag

from benchmarks import baseline
from mobydic import InputError, OutsideDomainError, hierarchicalRidgeRegression, ridgeRegression
from mobydic.matlab import GCVcost, QMatrix, pwas, pwasFunction
from tests import oracles

RANDOM = np.random.default_rng(5)
(X, Y), (Xt, Yt) = oracles.smooth_data(RANDOM, 150, 3), oracles.smooth_data(RANDOM, 60, 3)
D, OPTIONS = np.array([[0, 0, 0], [1, 1, 1.5]]), {"lambda": 0.01, "order": 1}
KNOTS = [np.linspace(0, high, 4) for high in D[1]]


def split(array):
    return [array[:, :2], array[:, 2:]]


def dense(functions, parts, order):
    G = np.hstack([baseline.basis(f.P, x).toarray() for f, x in zip(functions, parts, strict=True)])
    slopes = block_diag(*(baseline.slopes(f.P).toarray() for f in functions))
    return G, slopes if order else np.eye(G.shape[1])


@pytest.mark.parametrize(
    ("arguments", "keywords", "kind"),
    [
        ((3, D, OPTIONS), {}, pwas),
        ((3.0, Xt, Yt, D, OPTIONS), {}, pwas),
        ((np.array([[3.0, 3, 3]]), [], [], D, OPTIONS), {}, pwas),
        ((np.array([[3], [3], [3]]), None, None, D), {"options": OPTIONS}, pwas),
        ((KNOTS, OPTIONS), {}, pwas),
        ((KNOTS, Xt, Yt[None], OPTIONS), {}, pwas),
        (([KNOTS[0][:, None], 3, KNOTS[2]], D, OPTIONS | {"nsplits": 7.0}), {}, pwas),
        ((), {"P": 3, "D": D, "Xt": Xt, "Yt": Yt, "options": OPTIONS}, pwas),
        ((OPTIONS | {"np": 3, "D": D, "constraints": []},), {}, pwasFunction),
        ((), {"opts": OPTIONS | {"np": KNOTS, "solver": "quadprog"}}, pwasFunction),
    ],
)
def test_every_call_form_gives_the_baseline_weights(arguments, keywords, kind):
    fpwas, info = ridgeRegression(X, Y, *arguments, **keywords)
    weights, residual = baseline.fit([(KNOTS, X)], Y, 0.01, 1)
    assert type(fpwas) is kind
    assert_allclose(fpwas.getWeights().ravel(), weights)
    assert_allclose(info["residual"], residual)
    assert_allclose(info["wnorm"], np.linalg.norm(baseline.slopes(KNOTS) @ weights))
    assert info["lambda"] == 0.01
    if any(value is Xt for value in (*arguments, *keywords.values())):
        assert_allclose(
            info["test_error"], np.linalg.norm(baseline.basis(KNOTS, Xt) @ weights - Yt)
        )
    else:
        assert info["test_error"] is None


@pytest.mark.parametrize("targets", [Y, Y[:, None], [Y], [Y, Y.copy()], Y.tolist()])
@pytest.mark.parametrize("P", [3, [3, 3], [[3, 3], 3], [KNOTS[:2], [KNOTS[2]]], [3, KNOTS[2]]])
def test_hierarchical_call_forms(targets, P):
    functions, _ = hierarchicalRidgeRegression(split(X), targets, P, split(D), {"lambda": 0.01})
    expected, _ = baseline.fit(list(zip([KNOTS[:2], KNOTS[2:]], split(X), strict=True)), Y, 0.01, 0)
    assert_allclose(np.concatenate([f.getWeights().ravel() for f in functions]), expected)


def test_the_first_function_carries_the_constant():
    functions, _ = hierarchicalRidgeRegression(split(X), Y + 100, 3, OPTIONS)
    assert abs(functions[1].getWeights().mean()) < 1e-10


def test_gamma_stretches_the_box_around_both_sets():
    fpwas, _ = ridgeRegression([0, 1, 2], [0, 1, 0], 2, [4], [0], {"gamma": 1.5})
    assert_allclose(fpwas.getDomain(), [[-1], [5]])
    assert_allclose(ridgeRegression([0, 10], [0, 1], 2)[0].getDomain(), [[-0.5], [10.5]])


@pytest.mark.exhaustive
@given(oracles.seeds, st.integers(0, 1), st.booleans(), st.booleans())
def test_the_chosen_lambda_matches_a_dense_scan(seed, order, summed, with_test):
    rng = np.random.default_rng(seed)
    rows, units = rng.integers(10, 200), 10.0 ** rng.integers(-1, 3, 3)
    X, y = oracles.smooth_data(rng, rows + 40, 3, noise=10 ** rng.uniform(-3, 0.5))
    parts, y = split(X * units) if summed else [X * units], y + rng.choice([0, 900])
    train, test = [x[:rows] for x in parts], [x[rows:] for x in parts]
    held_out = (test, y[rows:]) if with_test else ()
    functions, info = hierarchicalRidgeRegression(train, y[:rows], 3, *held_out, {"order": order})
    G, L = dense(functions, train, order)

    def score(lam):
        if not with_test:
            return oracles.gcv(G, y[:rows], L, lam)
        weights, _ = oracles.ridge(G, y[:rows], L, lam)
        return np.sum((dense(functions, test, order)[0] @ weights - y[rows:]) ** 2)

    def dof(lam):
        return np.trace(np.linalg.lstsq(G.T @ G + lam * L.T @ L, G.T @ G)[0])

    scan = np.logspace(-7, 9, 81)
    if not with_test and dof(info["lambda"]) < rows / 2 and dof(min(scan, key=score)) > 0.7 * rows:
        scan = [lam for lam in scan if dof(lam) <= rows / 2]  # the lowest minimum was a false one
    assert score(info["lambda"]) <= 1.001 * min(map(score, scan))


def test_gcv_is_guarded_against_its_false_minimum():
    def error(seed, options):
        rng, fresh = np.random.default_rng(seed), np.linspace(0.1, 0.9, 200)[:, None]
        x = rng.random(50)
        y = np.sin(3 * x) + 0.1 * rng.normal(size=50)
        function, _ = ridgeRegression(x, y, 200, {"order": 1} | options)
        return np.sqrt(np.mean((np.ravel(function.eval(fresh)) - np.sin(3 * fresh[:, 0])) ** 2))

    assert max(error(seed, {"lambda": "gcv"}) for seed in range(40)) > 0.15
    assert max(error(seed, {}) for seed in range(40)) < 0.08


def test_verbose_reports_and_the_default_is_silent(capsys):
    quiet, _ = ridgeRegression(X, Y, 2)
    assert capsys.readouterr().out == ""
    loud, _ = ridgeRegression(X, Y, 2, {"verbose": 1})
    assert "lambda" in capsys.readouterr().out
    assert_array_equal(loud.getWeights(), quiet.getWeights())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, Y, 2, {"lamda": 1}), "Did you mean 'lambda'"),
        ((X, Y, 2, {"lambda": 0}), "lambda"),
        ((X, Y, 2, {"gamma": 0.9}), "gamma"),
        ((X, Y, 2, {"order": 2}), "order"),
        ((X, Y, 2, {"nsplits": 0}), "nsplits"),
        ((X, Y, 2, {"solver": "quadporg"}), "quadprog"),
        ((X, Y, {"lambda": 1}), "'np'"),
        ((X, Y, 2, Xt, None, D), "Xt and Yt"),
        ((X, Y, 2, Xt[:, :2], Yt), "Xt has 2 columns"),
        ((X.T, Y, 2), "3 rows but Y has 150"),
        ((X, np.c_[Y, Y], 2), "one vector"),
        ((X, Y, 2, D.T), "D must be 2 x 3"),
        ((X, Y, KNOTS, 2 * D), "start and end"),
        ((X * [1, 0, 1], Y, 2), "constant in column 2"),
    ],
)
def test_bad_calls(arguments, message):
    with pytest.raises(InputError, match=message):
        ridgeRegression(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, Y, 2), "X must be a list"),
        ((split(X), [Y, Y + 1], 2), "different vectors"),
        ((split(X), Y, [2, 2, 2]), "each of the 2 functions"),
        (([X, X[1:]], Y, 2), r"X\{2\} has 149 rows"),
    ],
)
def test_bad_hierarchical_calls(arguments, message):
    with pytest.raises(InputError, match=message):
        hierarchicalRidgeRegression(*arguments)


@pytest.mark.parametrize("options", [{}, OPTIONS])
def test_data_outside_a_given_domain(options):
    with pytest.raises(OutsideDomainError, match="X has"):
        ridgeRegression(X + 0.5, Y, 2, D, options)
    with pytest.raises(OutsideDomainError, match="Xt has"):
        ridgeRegression(X, Y, 2, Xt + 0.5, Yt, D, options)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("parts", [[X[:40]], split(X[:40])])
def test_gcvcost_is_the_leave_one_out_error(order, parts):
    G, L = dense(hierarchicalRidgeRegression(parts, Y[:40], 3)[0], parts, order)
    refits = [oracles.ridge(np.delete(G, k, 0), np.delete(Y[:40], k), L, 0.1)[0] for k in range(40)]
    expected = np.mean((np.sum(G * refits, axis=1) - Y[:40]) ** 2)
    weights, _ = oracles.ridge(G, Y[:40], L, 0.1)
    assert_allclose(GCVcost(G.T @ G, L.T @ L, G, Y[:40], weights, 0.1), expected)


def test_gcvcost_on_a_published_example():
    L, identity = np.array([[1, -2, 1]]), np.eye(3)
    assert_allclose(GCVcost(identity, L.T @ L, identity, [0, 1, 0], np.array([2, 3, 2]) / 7, 1), 3)


def test_qmatrix_is_the_slopes_squared():
    assert abs(QMatrix(D, 3) - baseline.slopes(KNOTS).T @ baseline.slopes(KNOTS)).max() < 1e-12


@pytest.mark.parametrize("how", [{}, {"struct_as_record": False}, {"simplify_cells": True}])
def test_options_as_loadmat_returns_them(tmp_path, how):
    savemat(tmp_path / "saved.mat", {"opts": OPTIONS | {"np": 3, "D": D}})
    _, info = ridgeRegression(X, Y, loadmat(tmp_path / "saved.mat", **how)["opts"])
    assert_allclose(info["residual"], baseline.fit([(KNOTS, X)], Y, 0.01, 1)[1])


def test_a_cell_of_one_column_gives_columns():
    functions, _ = hierarchicalRidgeRegression(split(X), [Y[:, None]], 3)
    assert functions[0].eval(X[:, :2]).shape == (len(Y), 1)


@pytest.mark.parametrize("metres", [1e-2, 1e-4])
def test_an_axis_made_rigid_by_its_units_leaves_the_other_alone(metres):
    units, options = [1e5, metres], {"order": 1, "lambda": 1e8}
    fpwas, _ = ridgeRegression(X[:, :2] * units, Y, 8, [[0, 0], units], options)
    along_one, _ = baseline.fit([([np.linspace(0, 1e5, 9)], X[:, :1] * 1e5)], Y, 9e8, 1)
    assert_allclose(fpwas.getWeights(), np.tile(along_one, 9), atol=1e-5)
