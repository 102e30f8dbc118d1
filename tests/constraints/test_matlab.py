"""The toolbox's `constraints` and `solver` options."""

import numpy as np
import pytest
from scipy import io

import mobydic
from mobydic import hierarchicalRidgeRegression, ridgeRegression
from mobydic.matlab import QMatrix
from mobydic.solvers.qp import cvxpy
from tests.constraints.judges import least_squares_under

rng = np.random.default_rng(0)
X, POINTS = rng.uniform(1, 4, (150, 2)), rng.uniform(0, 5, (100_000, 2))
Y = 915 + 20 * np.sin(X[:, 0] * X[:, 1] / 2)
D = [[0, 0], [5, 5]]
BOUNDS = {"type": "bounds", "lbound": 900, "ubound": 930}
EQUALITY = {"type": "equality", "variables": ["x1 = 3.3"], "value": 910}


def ridge(constraints, **options):
    return ridgeRegression(X, Y, 5, D, {"lambda": 0.1, "constraints": constraints} | options)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize(
    ("name", "ran"),
    [
        ("quadprog", "native"),
        ("cvx", "cvxpy"),
        ("yalmip", "cvxpy"),
        ("clp", "highs"),
        ("osqp", "osqp"),
    ],
)
def test_bounds_of_900_to_930_are_honoured(name, ran, order):
    f, info = ridge(BOUNDS, solver=name, order=order)
    G, Q = f.function.basis.matrix(X).toarray(), QMatrix(D, 5).toarray() if order else np.eye(36)
    values, vectors = np.linalg.eigh(0.1 * Q)
    A = np.vstack([G, np.sqrt(values.clip(0))[:, None] * vectors.T])
    b = np.append(Y, np.zeros(36)) - A.sum(axis=1) * 915
    least, _ = least_squares_under(A / 100, b / 100, lambda w: [w >= -15, w <= 15])
    assert info["solver"] == ran
    assert info["residual"] ** 2 + 0.1 * info["wnorm"] ** 2 == pytest.approx(1e4 * least, rel=1e-7)
    assert np.abs(f.eval(POINTS) - 915).max() <= 15 + 1e-10


def test_a_missing_solver_gives_one_warning_and_the_same_fit(monkeypatch):
    monkeypatch.setattr(cvxpy.cp, "installed_solvers", list)
    with pytest.warns(UserWarning, match="'cplex' is not installed") as caught:
        _, info = ridge(BOUNDS, solver="cplex")
    assert len(caught) == 1
    assert info == ridge(BOUNDS)[1]


def test_a_missing_bound_is_the_extreme_of_both_sets():
    options = {"lambda": 0.1, "constraints": {"type": "bounds", "ubound": np.inf}}
    f, _ = ridgeRegression(X, Y, 5, X[:2], [880, 900], D, options)
    assert f.getWeights().min() == 880


def test_version_2_takes_a_list_and_chooses_lambda():
    f, _ = ridgeRegression(X, Y, {"np": 5, "D": D, "constraints": [BOUNDS, EQUALITY]})
    np.testing.assert_allclose(f.eval([np.full(len(POINTS), 3.3), POINTS[:, 1]]), 910, atol=1e-9)
    assert np.abs(f.getWeights() - 915).max() <= 15


@pytest.mark.parametrize("order", [0, 1])
def test_the_hierarchical_form_constrains_the_sum(order):
    point = {"type": "equality", "variables": ["x3 = 2", "x1=+1.5e0"], "value": 905}
    options = {"order": order, "constraints": [BOUNDS, point]}
    (f, g), _ = hierarchicalRidgeRegression([X, X[:, :1] ** 0.9], Y, 4, [D, [0, 5]], options)
    first, second = f.eval(POINTS), g.eval(POINTS[:, :1])
    assert 900 - 1e-9 <= first.min() + second.min() < first.max() + second.max() <= 930 + 1e-9
    line = np.column_stack([np.full(99, 1.5), POINTS[:99, 1]])
    np.testing.assert_allclose(f.eval(line) + g.eval([[2.0]]), 905, atol=1e-9)
    assert order == 0 or abs(g.getWeights().mean()) < 1e-9


@pytest.mark.parametrize("squeeze", [False, True])
def test_constraints_from_a_mat_file(squeeze, tmp_path):
    equality = EQUALITY | {"variables": np.array(["x1 = 3.3", "x2 = 1"], object)}
    options = {"lambda": 0.1, "solver": "clp", "constraints": np.array([BOUNDS, equality])}
    io.savemat(tmp_path / "options.mat", {"options": options})
    loaded = io.loadmat(tmp_path / "options.mat", squeeze_me=squeeze)["options"]
    assert ridgeRegression(X, Y, 5, D, loaded)[1] == ridgeRegression(X, Y, 5, D, options)[1]


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (EQUALITY | {"variables": ["x1 = 1 + 2"]}, "plain number"),
        (EQUALITY | {"variables": ["x1 = float(3)"]}, "plain number"),
        (EQUALITY | {"variables": "x0 = 1"}, "x1 to x2"),
        (EQUALITY | {"variables": ["x1 = 1", "x1 = 2"]}, "two values"),
        (EQUALITY | {"variables": ["x1 = - 7"]}, "-7.0, outside the domain"),
        (EQUALITY | {"value": []}, "needs the field 'value'"),
        (BOUNDS | {"lbond": 1}, "Did you mean 'lbound'"),
        (BOUNDS | {"type": "bound"}, "Did you mean 'bounds'"),
        ({"type": "bounds", "lbound": 1000}, "extreme of Y"),
        ([BOUNDS, 3], r"constraints\{2\} must be a mapping"),
        ([BOUNDS, EQUALITY | {"value": 0}], r"constraints\{1\} .* and constraints\{2\} .*x1 = 3.3"),
    ],
)
def test_bad_constraints_are_named(constraints, message):
    with pytest.raises(mobydic.InputError, match=message):
        ridge(constraints)
