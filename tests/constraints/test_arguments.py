"""What users may write, what they may not, and their own back ends."""

import subprocess
import sys

import numpy as np
import pytest

import mobydic
from mobydic import Bounds, Convex, Fixed, LinearRows, Locked, Monotone
from mobydic.constraints import resolve
from mobydic.solvers.qp import cvxpy, piqp
from tests.oracles import smooth_data

X, y = smooth_data(np.random.default_rng(0), 100, 2)


def fit(constraints, **options):
    return mobydic.fit(X, y, grid=3, lam=1e-5, constraints=constraints, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Bounds(), "needs a lower limit"),
        (lambda: Bounds(2, 1), "lower 2 and upper 1"),
        (lambda: Bounds(np.nan, 1), "lower nan"),
        (lambda: Bounds("0", 1), "lower of Bounds"),
        (lambda: Bounds([0, 0], 1), "each of the 1 outputs"),
        (lambda: Bounds(0, 1, output=1), "output of Bounds"),
        (lambda: Monotone(2), "input of Monotone.* at most 1"),
        (lambda: Monotone(-1), "input of Monotone.* at least 0"),
        (lambda: Monotone("speed"), "have no names"),
        (lambda: Monotone(0, "down"), "increasing must be"),
        (lambda: Monotone(0, False, min_slope=1), "carry their sign"),
        (lambda: Monotone(0, min_slope=2, max_slope=1), "above max_slope"),
        (lambda: Fixed({}, 1), "at least one input"),
        (lambda: Fixed([0.5], 1), "each of the 2 inputs"),
        (lambda: Fixed({0: np.inf}, 1), "coordinate of Fixed"),
        (lambda: Fixed({0: 2}, 1), "outside the domain"),
        (lambda: Locked({16: 0}), "at most 15"),
        (lambda: Locked({(0, 4): 0}), "at most 3"),
        (lambda: Locked(np.zeros((3, 3))), r"shape \(4, 4\)"),
        (lambda: LinearRows(np.ones((1, 3)), 0), "each of the 16 weights"),
        (lambda: LinearRows(np.ones((3, 16)), [0, 1]), "3 rows but 2 lower"),
        (lambda: LinearRows(np.full(16, np.nan), 0), "must be finite"),
        (lambda: LinearRows(np.zeros(16), 1), "cannot hold"),
        (lambda: [Bounds(0, 1), Bounds(1 + 1e-7, 2)], "contradict"),
        (lambda: ["x1 = 3"], "constraints must hold"),
    ],
)
def test_bad_constraints_are_named(make, message):
    with pytest.raises(mobydic.InputError, match=message):
        fit(make(), domain=[[0, 0], [1, 1]])


def test_resolved_constraints_tell_what_they_need():
    given = [Monotone("b", min_slope=1), Convex("a"), Fixed({"c": 2}, 5), Locked({0: 1})]
    resolved = resolve(given, 3, ["a", "b", "c"])
    assert [each.required_inputs for each in resolved] == [(1,), (), (2,), ()]
    assert [each.fixes for each in resolved] == [{}, {}, {2: 2.0}, {}]
    assert [each.needs_grid for each in resolved] == [False, False, False, True]
    assert str(resolve(Convex(1), 3, ["a", "b", "c"])[0]) == "Convex('b')"
    assert list(map(str, resolve(resolved, 3))) == list(map(str, resolved))
    with pytest.raises(mobydic.InputError, match="Did you mean 'speed'"):
        resolve(Monotone("sped"), 2, ["speed", "load"])


def test_a_users_own_back_end_runs():
    def mine(program):
        return piqp.solve(program)

    result = fit(Monotone(0), solver=mine)
    assert result.solver == "mine"
    assert result.rmse == pytest.approx(fit(Monotone(0)).rmse)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, multipliers: (0 * x, 0 * multipliers), "feasibility"),
        (lambda x, multipliers: (x + 0.01, multipliers), "stationarity"),  # feasible, not optimal
        (lambda x, multipliers: (x * np.nan, multipliers), "feasibility"),
        (lambda x, multipliers: x, "must return"),
    ],
)
def test_a_wrong_answer_is_refused(spoil, message):
    with pytest.raises(mobydic.ConvergenceError, match=message):
        fit(Monotone(0), solver=lambda program: spoil(*piqp.solve(program)))


def test_the_optimum_of_a_tighter_problem_is_refused():
    def cautious(program):
        parts = program.hessian, program.linear, program.rows, program.lower + 0.01, program.upper
        return piqp.solve(type(program)(*parts))

    with pytest.raises(mobydic.ConvergenceError, match="gap"):
        fit(Monotone(0), solver=cautious)


def test_a_slightly_infeasible_answer_is_mended(rng):
    def rough(program):
        x, multipliers = piqp.solve(program)
        return x + 1e-8 * rng.uniform(-1, 1, len(x)), multipliers

    table = fit(Monotone(0), solver=rough).function.to_table()[1]
    assert np.diff(table, axis=0).min() > -1e-11


def test_solvers_of_cvxpy_go_by_name(monkeypatch):
    assert fit(Monotone(0), solver="cvxpy:SCS").solver == "cvxpy:scs"
    with pytest.raises(mobydic.InputError, match="Did you mean 'osqp'"):
        fit(Monotone(0), solver="oqsp")
    with pytest.raises(mobydic.InputError, match="Did you mean 'gurobi'"):
        fit(Monotone(0), solver="cvxpy:gurbi")
    monkeypatch.setattr(cvxpy.cp, "installed_solvers", list)
    with pytest.warns(UserWarning, match="'gurobi' is not installed"):
        assert fit(Monotone(0), solver="gurobi").solver == "native"


def test_back_ends_load_only_on_use():
    check = (
        "import sys, mobydic; sys.exit(len({'cvxpy', 'osqp', 'piqp', 'highspy'} & {*sys.modules}))"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
