"""A long solve under constraints shows its progress, and one that is too long is refused."""

import re
import sys

import numpy as np
import pytest

import mobydic
from mobydic import Bounds, Monotone, TooLargeError

RNG = np.random.default_rng(0)
X = RNG.random((5000, 4))
y = np.sin(3 * X[:, 0]) * (1 + X[:, 1]) + RNG.normal(0, 0.1, 5000)
OPTIONS = {"constraints": [Monotone(0), Bounds(0, 1.5)], "lam": 1e-4}


def test_too_long_a_solve_is_refused_before_it_starts(monkeypatch):
    monkeypatch.delattr("mobydic.constraints.solving.solve_qp")
    with pytest.raises(TooLargeError, match=r"38,416 weights.*minutes"):
        mobydic.fit(X, y, grid=13, **OPTIONS | {"lam": 1e-11})


def test_naming_the_solver_lifts_the_limit_on_time(monkeypatch):
    monkeypatch.setattr("mobydic.solvers.cost.REFUSAL_LIMIT", 0)
    with pytest.raises(TooLargeError, match='"native"'):
        mobydic.fit(X, y, grid=2, **OPTIONS)
    assert mobydic.fit(X, y, grid=2, solver="native", **OPTIONS).solver == "native"


@pytest.mark.parametrize(("solver", "shown"), [(None, r": \d+ steps"), ("piqp", " with piqp")])
def test_a_terminal_shows_the_solve(monkeypatch, capsys, solver, shown):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("mobydic.progress.DELAY", 0)
    mobydic.fit(X, y, grid=2, solver=solver, **OPTIONS)
    assert re.search(f"Solving under constraints{shown}", capsys.readouterr().err)


def test_a_terminal_shows_a_long_count_of_the_dof(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert mobydic.fit(X, y, grid=2, **OPTIONS).dof > 0
    assert "Counting degrees of freedom" not in capsys.readouterr().err
    monkeypatch.setattr("mobydic.progress.DELAY", 0)
    assert mobydic.fit(X, y, grid=2, **OPTIONS).dof > 0
    assert "Counting degrees of freedom" in capsys.readouterr().err


def test_a_dof_that_is_too_dear_is_estimated(monkeypatch):
    options = {"grid": 4, "lam": 1e-7, "constraints": Monotone(0)}
    exact = mobydic.fit(X, y, **options)
    assert exact.active
    assert not exact.dof_is_estimated
    monkeypatch.setattr("mobydic.solvers.cost.EXACT_TRACE_BUDGET", 0)
    estimated = mobydic.fit(X, y, **options)
    assert estimated.dof_is_estimated
    # Four standard deviations of the mean of 64 probes, each of variance about 2 dof.
    assert estimated.dof == pytest.approx(exact.dof, abs=4 * np.sqrt(2 * exact.dof / 64))


def test_a_library_gives_the_same_answer_from_a_child_process(monkeypatch):
    here = mobydic.fit(X, y, grid=2, solver="piqp", **OPTIONS)
    monkeypatch.setattr("mobydic.solvers.qp.backends.LONG_PROGRAM", 0)
    monkeypatch.delattr("mobydic.solvers.qp.piqp.solve")  # in this process alone
    apart = mobydic.fit(X, y, grid=2, solver="piqp", **OPTIONS)
    assert apart.function.weights == pytest.approx(here.function.weights, abs=1e-12)
