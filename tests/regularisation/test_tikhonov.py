import pickle

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, spsolve

import mobydic
from mobydic import tikhonov
from mobydic.regularisation.inverse.problems import blurred_scene, phillips
from mobydic.selection.select import CRITERIA
from tests.oracles import seeds
from tests.selection.textbook import Textbook

METHODS = ["svd", "cholesky", "hybrid"]


def noisy(rng, size=60, noise=0.3):
    A, x = phillips(size)
    A = np.vstack([A, A])
    return A, x, A @ x + noise * rng.normal(size=2 * size)


@pytest.mark.parametrize("method", METHODS)
def test_three_points_by_hand(method):
    found = tikhonov(np.eye(3), [0, 1, 0], L=[1, -2, 1], lam=1, method=method)
    assert_allclose(found.x, np.array([2, 3, 2]) / 7)
    assert_allclose(found.loo, 3)
    if method != "hybrid":
        assert_allclose([found.dof, found.gcv], [15 / 7, 2])
    weighted = tikhonov(
        np.eye(3), [0, 1, 0], L=[[1, -2, 1]], lam=1, weights=[1, 3, 1], method=method
    )
    assert_allclose(weighted.x, np.array([6, 9, 6]) / 13)


@pytest.mark.parametrize("method", METHODS)
def test_row_weights_hold_on_the_search_path(method):
    # The RSS of (6, 9, 6) / 13 is 120 / 169, so the discrepancy principle must arrive at lam = 1.
    options = {"L": 2, "weights": [1, 3, 1], "noise": np.sqrt(40 / 169), "method": method}
    found = tikhonov(np.eye(3), [0, 1, 0], lam="discrepancy", **options)
    assert_allclose([found.lam, *found.x], [1, 6 / 13, 9 / 13, 6 / 13], rtol=1e-6)


def test_the_published_predictions():
    legacy = np.random.RandomState(42)
    x = 3 * legacy.rand(20, 1)
    y = 1 + x[:, 0] / 2 + legacy.randn(20) / 1.5
    models = (
        tikhonov(x, y, lam=1, intercept=True),
        mobydic.lasso(x, y, alpha=0.1),
        mobydic.elastic_net(x, y, alpha=0.1, l1_ratio=0.5),
    )
    found = [model.predict([[1.5]])[0] for model in models]
    assert_allclose(found, [1.55071465, 1.53788174, 1.54333232], rtol=0, atol=1e-6)


@pytest.mark.parametrize("method", ["svd", "cholesky"])
@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("rule", CRITERIA)
def test_each_rule_agrees_with_its_formula(rng, rule, order, method):
    A, x, b = noisy(rng, 30)
    L, x0 = np.diff(np.eye(30), order, axis=0), np.full(30, 0.2)
    weights, labels = rng.uniform(0.5, 1.5, 60), np.arange(60) % 3
    test = A, A @ x + 0.3 * rng.normal(size=60)
    folds = labels if rule == "kfold" else None
    options = {"noise": 0.35, "weights": weights, "test": test, "folds": folds, "method": method}
    found = tikhonov(A, b, lam=rule, L=L, x0=x0, **options)
    root = np.sqrt(weights)
    book = Textbook(root[:, None] * A, root * (b - A @ x0), L, 0.35, (A, test[1] - A @ x0), labels)
    book.check(rule, found.lam)
    assert_allclose(found.x, x0 + book.x(found.lam), atol=1e-7)
    assert_allclose([found.dof, found.objective], [book.dof(found.lam), book.J(found.lam)])


@given(seeds)
def test_every_method_solves_the_stacked_problem(seed):
    rng = np.random.default_rng(seed)
    m, n, p = rng.integers(1, 12, 3)
    A, L, b, x0 = (rng.normal(size=shape) for shape in ((m, n), (p, n), (m, 2), n))
    weights, lam = rng.integers(0, 3, m) + np.eye(m)[0], 10 ** rng.uniform(-2, 2)
    root = np.sqrt(weights)[:, None]
    stacked = np.vstack([root * A, np.sqrt(lam) * L])
    steps = np.linalg.pinv(stacked)[:, :m] @ (root * (b - (A @ x0)[:, None]))
    for kind, method in zip((np.asarray, sparse.coo_array, aslinearoperator), METHODS, strict=True):
        found = tikhonov(kind(A), b, L=kind(L), x0=x0, weights=weights, lam=lam, method=method)
        assert_allclose(found.x, x0[:, None] + steps, atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_covariances_and_leverages_under_correlated_noise(rng, method):
    A, L, b = rng.normal(size=(6, 9)), np.diff(np.eye(9), axis=0), rng.normal(size=6)
    C = 0.6 ** abs(np.subtract.outer(range(6), range(6)))
    found = pickle.loads(pickle.dumps(tikhonov(A, b, L=L, lam=0.7, noise=C, method=method)))
    AW = A.T @ np.linalg.inv(C)
    inverse = np.linalg.inv(AW @ A + 0.7 * L.T @ L)
    assert_allclose(found.x, inverse @ AW @ b)
    assert_allclose(found.leverages(), np.diag(A @ inverse @ AW))
    assert_allclose(found.covariance(), inverse @ AW @ A @ inverse, atol=1e-12)
    assert_allclose(found.covariance(bayesian=True), inverse, atol=1e-12)


def test_one_noise_level_leaves_lam_alone_and_one_a_row_sets_the_weights(rng):
    A, _, b = noisy(rng)
    levels = rng.uniform(0.2, 0.4, len(b))
    assert_allclose(tikhonov(A, b, lam=2, noise=5).x, tikhonov(A, b, lam=2).x)
    assert_allclose(
        tikhonov(A, b, lam=2, noise=levels).x, tikhonov(A, b, lam=2, weights=levels**-2).x
    )


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array, aslinearoperator])
@pytest.mark.parametrize("method", METHODS)
def test_an_intercept_and_standardised_columns(rng, kind, method):
    A, b = 5 + rng.normal(size=(30, 4)) * [1, 10, 100, 0.1], rng.normal(size=30)
    found = tikhonov(kind(A), b, lam=3, intercept=True, standardise=True, method=method)
    x = Textbook((A - A.mean(0)) / A.std(0), b - b.mean(), np.eye(4)).x(3) / A.std(0)
    assert_allclose([*found.x, found.intercept], [*x, b.mean() - A.mean(0) @ x], rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("rule", ["gcv", "lcurve", "chi2"])
def test_each_right_hand_side_gets_its_own_lam(rng, method, rule):
    A, x, b = noisy(rng, 30)
    B = np.column_stack([b, A @ x + 0.03 * rng.normal(size=60), 0 * b])
    levels = [0.3, 0.03, 1]
    found = tikhonov(A, B, lam=rule, noise=levels, method=method)
    for k in range(2):
        alone = tikhonov(A, B[:, k], lam=rule, noise=levels[k], method=method)
        assert_allclose(found.lam[k], alone.lam, rtol=0.15)
    assert not found.x[:, 2].any()


@pytest.mark.parametrize("centre", [0, 1])
def test_the_minimum_follows_the_chi_squared_law(rng, centre):
    (A, shape), L = phillips(40), np.diff(np.eye(40), axis=0)
    X = centre * shape[:, None] + np.linalg.pinv(L) @ rng.normal(0, 0.1, (39, 1000))
    B, levels = A @ X + 0.05 * rng.normal(size=(40, 1000)), np.full(40, 0.05)
    J, c = (tikhonov(A, b, L=L, lam=100, noise=levels).objective for b in (B, centre * A @ shape))
    variance = 2 * 39 + 4 * c
    assert (c > 39) == bool(centre)
    assert abs(J.mean() - (39 + c)) < 3 * np.sqrt(variance / 1000)
    assert abs(J.var() / variance - 1) < 0.15


def test_the_newton_iteration_is_short(rng):
    counts = [tikhonov(*noisy(rng, 30)[::2], lam="chi2", noise=0.36).evaluations for _ in range(20)]
    assert 1 < max(counts) <= 10


@pytest.mark.parametrize("method", METHODS)
def test_the_non_central_form_takes_the_largest_root(rng, method):
    A, x = phillips(40)
    B = A @ (x[:, None] + 0.5 * rng.normal(size=(40, 200))) + 0.05 * rng.normal(size=(40, 200))
    own, mean = (Textbook(A, b, np.eye(40)) for b in (B[:, 1], B.mean(axis=1)))

    def excess(lam):
        return (own.J(lam) - mean.J(lam)) / 0.05**2 - 40

    lams = np.logspace(6, -8, 200)
    first = np.flatnonzero(np.diff(np.sign([excess(lam) for lam in lams])))[0]
    found = tikhonov(A, B[:, 1], lam="chi2", noise=0.05, repeats=B, method=method)
    assert_allclose(found.lam, optimize.brentq(excess, lams[first + 1], lams[first]), rtol=1e-3)


def test_repeats_give_the_noise_and_the_mean(rng):
    A, x = phillips(40)
    B = (A @ x)[:, None] + 0.2 * rng.normal(size=(40, 50))
    level = np.sqrt(B.var(axis=1, ddof=1).mean())
    assert_allclose(tikhonov(A, B[:, 0], lam="upre", repeats=B).noise, level)
    assert_allclose(tikhonov(A, B[:, 0], repeats=B, noise="rows").noise, B.std(axis=1, ddof=1))
    expected = tikhonov(A, B.mean(axis=1), lam="upre", noise=level / np.sqrt(50))
    assert_allclose(tikhonov(A, B, lam="upre", repeats=True).x, expected.x)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("rule", ["discrepancy", "chi2"])
@pytest.mark.parametrize(("noise", "end"), [(0.01, "small"), (100, "large")])
def test_a_missing_root_names_its_end(rng, method, rule, noise, end):
    with pytest.raises(mobydic.NoRootError, match=f"however {end} lam") as caught:
        tikhonov(*noisy(rng, 20)[::2], lam=rule, noise=noise, method=method)
    assert caught.value.end == end


def test_a_near_miss_is_a_warning(rng):
    A, b = rng.normal(size=(200, 3)), rng.normal(size=200)
    with pytest.warns(mobydic.NoRootWarning, match="however large"):
        assert_allclose(tikhonov(A, b, lam="chi2", noise=1.02 * b.std()).x, 0, atol=1e-20)
    b += A.sum(axis=1)
    floor = np.sqrt(np.linalg.lstsq(A, b)[1][0] / 200)
    with pytest.warns(mobydic.NoRootWarning, match="however small"):
        assert_allclose(tikhonov(A, b, lam="chi2", noise=0.98 * floor).x, 1, atol=0.3)


@pytest.mark.exhaustive(sample=3)
@pytest.mark.parametrize("L", [None, 1])
@pytest.mark.parametrize("rule", [rule for rule in CRITERIA if rule != "loo"])
def test_hybrid_lsqr_chooses_like_the_svd(rng, rule, L):
    A = np.exp(-(np.subtract.outer(np.arange(300), np.arange(300)) ** 2) / 18) / 7.5
    x = np.convolve(rng.normal(size=309), np.ones(10) / 3, "valid")
    b, other = A @ x + 0.05 * rng.normal(size=(2, 300))
    options = {"lam": rule, "L": L, "noise": 0.055, "test": (A, other)}
    found, exact = (
        tikhonov(aslinearoperator(A), b, method="hybrid", **options),
        tikhonov(A, b, **options),
    )
    same = tikhonov(A, b, L=L, lam=found.lam)
    if rule in ("auto", "gcv", "local", "aic"):  # so flat that the probes' noise moves the minimum
        assert same.gcv < 1.01 * exact.gcv
    else:
        assert_allclose(found.lam, exact.lam, rtol=0.25)
    assert np.linalg.norm(found.x - same.x) < 3e-3 * np.linalg.norm(same.x)
    assert found.dof_is_estimated
    assert_allclose(found.dof, same.dof, rtol=0.08)


@pytest.mark.parametrize("rule", ["auto", "local"])
def test_the_checked_forms_of_gcv_deblur_as_gcv_does(rng, rule):
    A, x = blurred_scene(64)
    b = A @ x + 0.02 * rng.normal(size=4096)
    found = tikhonov(A, b, lam=rule)
    assert found.method == "hybrid"
    assert found.lam == tikhonov(A, b, lam="gcv").lam


def test_a_large_image_with_a_gradient_penalty(rng):
    A, x = blurred_scene(64, 1.0)
    b, step, eye = A @ x + 0.05 * rng.normal(size=4096), np.diff(np.eye(64), axis=0), sparse.eye(64)
    L = sparse.vstack([sparse.kron(step, eye), sparse.kron(eye, step)])
    found = tikhonov(A, b, L=L, lam="discrepancy", noise=0.06)
    assert found.method == "hybrid"
    assert_allclose(found.rss, 4096 * 0.06**2, rtol=1e-4)
    gradient = A.T @ (A @ found.x - b) + found.lam * (L.T @ (L @ found.x))
    assert np.linalg.norm(gradient) < 1e-4 * np.linalg.norm(A.T @ b)


def test_deblurring_65536_unknowns(rng):
    A, x = blurred_scene()
    b = A @ x + 0.05 * rng.normal(size=len(x))
    found = tikhonov(A, b, lam="discrepancy", noise=0.05)
    errors = [np.linalg.norm(tikhonov(A, b, lam=f * found.lam).x - x) for f in (0.5, 0.7, 1.5, 2)]
    assert found.subspace < 40
    assert np.linalg.norm(found.x - x) < 1.1 * min(errors)


def test_a_long_series_is_smoothed_by_banded_factorisations(rng):
    b = np.sin(np.arange(3000) / 100) + 0.1 * rng.normal(size=3000)
    found = tikhonov(sparse.eye(3000), b, L=2)
    D = sparse.diags_array([1.0, -2, 1], offsets=[0, 1, 2], shape=(2998, 3000))
    assert found.method == "cholesky"
    assert_allclose(
        found.x, spsolve(sparse.csc_array(sparse.eye(3000) + found.lam * D.T @ D), b), atol=1e-6
    )
    assert np.std(found.x - np.sin(np.arange(3000) / 100)) < 0.02


@pytest.mark.parametrize("method", METHODS)
def test_extreme_lams_give_least_squares_and_the_free_part(rng, method):
    A, b = rng.normal(size=(20, 5)), rng.normal(size=20)
    assert_allclose(tikhonov(A, b, lam=0, L=1, method=method).x, np.linalg.lstsq(A, b)[0])
    level = np.linalg.lstsq(A.sum(axis=1, keepdims=True), b)[0][0]
    for lam in (1e16, 1e300):
        assert_allclose(tikhonov(A, b, lam=lam, L=1, method=method).x, level)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lam": "chi2"}, "needs noise"),
        ({"lam": "test"}, "test="),
        ({"lam": "gvc"}, "'gcv'"),
        ({"lam": -1}, "lam"),
        ({"lam": "loo", "method": "hybrid"}, "leverage"),
        ({"folds": 3}, "kfold"),
        ({"lam": "kfold", "folds": 9}, "folds"),
        ({"lam": "kfold", "folds": [0, 0, 0, 0]}, "folds"),
        ({"lam": "kfold", "folds": [[0, 7]]}, "folds"),
        ({"noise": 0}, "noise"),
        ({"noise": [1, 2]}, "noise"),
        ({"noise": -np.eye(4)}, "positive definite"),
        ({"noise": np.eye(4), "weights": np.ones(4)}, "weights"),
        ({"weights": [1, 1, -1, 1]}, "weights"),
        ({"L": np.eye(3)}, "L has 3 columns"),
        ({"L": 1, "null_space": [1, 2, 3, 4]}, "null_space"),
        ({"x0": [1, 2]}, "x0"),
        ({"repeats": np.ones((4, 3))}, "repeats"),
        ({"b": [1, np.nan, 0, 0]}, "b has nan in row 1"),
        ({"A": 1j * np.eye(4)}, "complex"),
        ({"A": LinearOperator((4, 4), lambda x: x), "method": "hybrid"}, "rmatvec"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(mobydic.InputError, match=message):
        tikhonov(**{"A": np.eye(4), "b": [1, 2, 0, 1]} | options)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_lasso_finds_the_few_columns_that_matter(rng, kind):
    A, x = rng.normal(size=(80, 30)), np.r_[3, -2, np.zeros(28)]
    b, weights = 7 + A @ x + 0.1 * rng.normal(size=80), rng.uniform(0.5, 2, 80)
    found = mobydic.lasso(kind(A), b, weights=weights)
    assert_allclose([*found.x, found.intercept], [*x, 7], atol=0.06)
    pull = A.T @ (weights * (b - found.predict(A))) / weights.sum()
    assert_allclose(pull[found.x != 0], found.alpha * np.sign(found.x[found.x != 0]), rtol=1e-3)
    assert np.abs(pull).max() < 1.001 * found.alpha
    assert np.count_nonzero(found.x) < 20


def test_lasso_on_nearly_equal_columns(rng):
    A, x, b = noisy(rng)
    assert np.std(mobydic.lasso(A, b).predict(A) - A @ x) < 0.15


def test_the_elastic_net_without_an_l1_part_is_ridge(rng):
    A, B = rng.normal(size=(20, 3)), rng.normal(size=(20, 2))
    nearly, exactly = (mobydic.elastic_net(A, B, alpha=0.3, l1_ratio=r) for r in (1e-7, 0))
    assert_allclose(nearly.predict(A), exactly.predict(A), atol=1e-5)


def test_lasso_chooses_alike_in_tiny_units(rng):
    A = rng.normal(size=(60, 8))
    b = 3 * A[:, 0] + rng.normal(size=60)
    assert_allclose(mobydic.lasso(1e-9 * A, 1e-9 * b).x, mobydic.lasso(A, b).x, atol=1e-6)


@pytest.mark.parametrize("lam", [0, "gcv"])
@pytest.mark.parametrize("short", [False, True])
@pytest.mark.parametrize(("rows", "size", "rank"), [(40, 15, 6), (20, 20, 7), (50, 100, 20)])
def test_hybrid_lsqr_does_not_invert_rounding(rng, rows, size, rank, short, lam):
    A = rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, size))
    b = A @ np.sin(np.arange(size)) + rng.normal(size=rows)
    L = rng.normal(size=(3, size)) if short else 2  # so short that the free part spans A's range
    found = tikhonov(A, b, L=L, lam=lam, method="hybrid")
    assert_allclose(found.x, tikhonov(A, b, L=L, lam=found.lam).x, atol=1e-2)


@pytest.mark.parametrize("method", METHODS)
def test_an_operators_solution_can_be_pickled(rng, method):
    A, _, b = noisy(rng)
    found = tikhonov(aslinearoperator(A), b, L=1, lam=0.5, intercept=True, method=method)
    assert_allclose(pickle.loads(pickle.dumps(found)).gcv, found.gcv)


def test_folds_that_cannot_be_made_are_named():
    with pytest.raises(mobydic.InputError, match="labels in folds"):
        tikhonov(np.eye(3), [1, 2, 3], lam="kfold", folds=["a", None, "b"])
    with pytest.raises(mobydic.InputError, match="at least 2 rows"):
        tikhonov([[1.0]], [1], lam="kfold")


@pytest.mark.parametrize("lam", [0, 1e-6])
@pytest.mark.parametrize(
    ("rows", "size", "rank", "order"), [(100, 300, 40, 2), (150, 900, 70, 2), (200, 120, 60, 3)]
)
def test_hybrid_lsqr_stays_out_of_the_null_space(rng, rows, size, rank, order, lam):
    modes, mixing = np.linalg.qr(rng.normal(size=(rows, rank)))[0], rng.normal(size=(rank, size))
    b, L = rng.normal(size=rows), np.diff(np.eye(size), order, axis=0)
    stacked, targets = np.vstack([mixing, 1e-3 * L]), np.append(modes.T @ b, 0 * L[:, 0])
    found = tikhonov(aslinearoperator(modes @ mixing), b, L=order, lam=lam, method="hybrid")
    assert_allclose(found.x, np.linalg.lstsq(stacked, targets)[0], atol=1e-6)
    assert found.dof < 1.2 * rank


@pytest.mark.parametrize(("decades", "method"), [(3, "cholesky"), (8, "svd")])
def test_a_given_lam_skips_the_svd_only_at_no_loss(rng, decades, method):
    turn = np.linalg.qr(rng.normal(size=(150, 150)))[0]
    A, B = rng.normal(size=(300, 150)) * np.logspace(0, -decades, 150) @ turn, rng.random((300, 2))
    options = {"lam": [0, 0.1], "L": 1, "intercept": True, "weights": 1 + rng.random(300)}
    found, decomposed = tikhonov(A, B, **options), tikhonov(A, B, method="svd", **options)
    assert found.method == method
    assert not found.dof_is_estimated
    assert (np.abs(found.x - decomposed.x) <= 1e-10 * np.abs(decomposed.x).max(axis=0)).all()
    assert_allclose([found.dof, found.loo], [decomposed.dof, decomposed.loo])
