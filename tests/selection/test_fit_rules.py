import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, TimeSeriesSplit

import mobydic
from mobydic import fit
from mobydic.matlab import QMatrix
from mobydic.selection.select import CRITERIA
from mobydic.solvers import cost
from tests.oracles import roughness_rows, smooth_data
from tests.selection.textbook import Textbook

BOX = [[0, 0], [1, 1]]


@pytest.mark.parametrize("factored", [False, True])
@pytest.mark.parametrize("rule", CRITERIA)
def test_each_rule_of_fit_agrees_with_its_formula(rng, monkeypatch, rule, factored):
    monkeypatch.setattr(cost, "spectral_search", lambda *_: np.inf if factored else 0.0)
    (X, y), test = smooth_data(rng, 120, 2), smooth_data(rng, 60, 2)
    weights, labels = rng.uniform(0.5, 1.5, 120) * (np.arange(120) > 4), np.arange(120) % 3
    folds = labels if rule == "kfold" else None
    result = fit(
        X, y, grid=6, domain=BOX, lam=rule, noise=0.11, test=test, weights=weights, folds=folds
    )
    G, L = result.function.basis.matrix, roughness_rows([np.linspace(0, 1, 7)] * 2, 2)
    root = np.sqrt(weights[5:])
    held = G(test[0]).toarray(), test[1]
    book = Textbook(
        root[:, None] * G(X[5:]).toarray(), root * y[5:], L, 0.11, held, labels[5:], root**2
    )
    book.check(rule, result.lam * weights.sum())
    assert_allclose(result.dof, book.dof(result.lam * weights.sum()))


@pytest.mark.parametrize("rule", CRITERIA)
def test_each_rule_of_the_matlab_call_agrees_with_its_formula(rng, rule):
    (X, y), test, labels = smooth_data(rng, 120, 2), smooth_data(rng, 60, 2), np.arange(120) % 4
    options = {"lambda": np.array([rule]), "order": 1, "noise": 0.12}
    options["folds"] = labels[:, None] + 1.0 if rule == "kfold" else []
    f, info = mobydic.ridgeRegression(X, y, 6, *test, BOX, options)
    values, vectors = np.linalg.eigh(QMatrix(BOX, 6).toarray())
    G, L = f.function.basis.matrix, (vectors[:, 1:] * np.sqrt(values[1:])).T
    book = Textbook(G(X).toarray(), y, L, 0.12, (G(test[0]).toarray(), test[1]), labels)
    book.check(rule, info["lambda"])


@pytest.mark.parametrize("rule", CRITERIA)
def test_each_rule_works_with_the_search_constraints_and_two_outputs(rng, rule):
    (X, y), (Xt, yt) = smooth_data(rng, 300, 2), smooth_data(rng, 100, 2)
    options = {"noise": [0.11, 1.1], "test": (Xt, np.c_[yt, 10 * yt]), "max_weights": 120}
    capped = mobydic.Bounds(upper=2, output=0)
    result = fit(X, np.c_[y, 10 * y], lam=rule, constraints=capped, **options)
    assert result.function(Xt)[:, 0].max() <= 2 + 1e-9
    assert result.test_rmse[1] < 1.6


@pytest.mark.parametrize("rule", ["reml", "lcurve", "chi2", "kfold", "loo"])
def test_the_rules_work_where_traces_are_estimated(rng, monkeypatch, rule):
    X, y = smooth_data(rng, 300, 2)
    exact = fit(X, y, grid=8, lam=rule, noise=0.1)
    monkeypatch.setattr(cost, "EXACT_TRACE_BUDGET", 0.0)
    probed = fit(X, y, grid=8, lam=rule, noise=0.1)
    assert probed.dof_is_estimated
    assert_allclose(probed.lam, exact.lam, rtol=0.4)


def test_the_forms_of_folds_agree(rng):
    X, y = smooth_data(rng, 60, 1)
    blocks = np.arange(60).reshape(3, 20)
    forms = np.repeat(["a", "b", "c"], 20), list(blocks), KFold(3), KFold(3).split(X)
    assert len({fit(X, y, grid=10, lam="kfold", folds=folds).lam for folds in forms}) == 1
    assert fit(X, y, grid=10, lam="kfold", folds=TimeSeriesSplit(3)).rmse < 0.15


def test_a_noise_level_for_each_row_weighs_the_rows(rng):
    X, y = smooth_data(rng, 200, 1, noise=0)
    levels = rng.uniform(0.02, 0.5, 200)
    y += levels * rng.normal(size=200)
    found, expected = (
        fit(X, y, grid=20, lam="chi2", **options)
        for options in ({"noise": levels}, {"noise": 1, "weights": levels**-2})
    )
    assert_allclose(found.function.weights, expected.function.weights)


def test_the_non_central_form_in_fit(rng):
    X = rng.random((100, 1))
    Y = np.sin(3 * X) + np.sin(7 * X) * rng.normal(size=30) + 0.1 * rng.normal(size=(100, 30))
    y = Y[:, np.argmax(np.std(Y, axis=0))]
    result = fit(X, y, grid=15, domain=[[0], [1]], lam="chi2", noise=0.1, repeats=Y)
    G, L = result.function.basis.matrix(X).toarray(), roughness_rows([np.linspace(0, 1, 16)], 2)
    J, c = (Textbook(G, b, L).J(100 * result.lam) / 0.01 for b in (y, Y.mean(axis=1)))
    assert_allclose(J - c, 98, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lam": "upre"}, "needs noise"),
        ({"lam": "discrepancy", "noise": 1e-4}, "however small"),
        ({"lam": "chi2", "noise": 50}, "however large"),
        ({"folds": 3}, "kfold"),
        ({"loss": "hubert"}, "'huber'"),
        ({"l1_ratio": 2}, "l1_ratio"),
        ({"l1_ratio": 1, "lam": "reml"}, "kfold"),
    ],
)
def test_what_cannot_work_says_so(rng, options, message):
    with pytest.raises(mobydic.InputError, match=message):
        fit(*smooth_data(rng, 50, 1), grid=5, **options)
