"""What a terminal shows during long work, and that nothing else sees it."""

import sys
from contextlib import nullcontext
from functools import cache

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import mobydic
from mobydic import compiling
from mobydic.progress import announce, line_cleared, progress, working
from mobydic.solvers import direct

X = np.random.default_rng(0).random((2000, 3))
y = np.sin(3 * X.sum(axis=1))


def watch(monkeypatch, delay=0.0):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr("mobydic.progress.DELAY", delay)


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({"grid": 24}, "Solving: "),
        ({"grid": 6}, "Factoring: "),
        ({"grid": 30, "terms": [(0, 1), (0, 2), (1, 2)], "lam": 1e-12}, "Factoring: "),
    ],
)
def test_each_solver_shows_its_progress(monkeypatch, capsys, options, shown):
    options = {"lam": 1e-6} | options
    mobydic.fit(X, y, **options)
    assert not capsys.readouterr().err
    watch(monkeypatch)
    mobydic.fit(X, y, **options)
    assert shown in capsys.readouterr().err


def test_short_work_shows_nothing(monkeypatch, capsys):
    watch(monkeypatch, delay=1e3)
    with progress("Outer", 2) as report:
        report(1)
    assert not capsys.readouterr().err


def test_an_inner_report_shows_the_outermost_label(monkeypatch, capsys):
    watch(monkeypatch)
    with working("Call"), progress("Outer"), progress("Inner") as report:
        report(1)
    shown = capsys.readouterr().err
    assert "Outer" in shown
    assert "Inner" not in shown


def test_a_pause_for_printing_does_not_outlast_its_call(monkeypatch, capsys):
    watch(monkeypatch, delay=1e3)
    with line_cleared():
        pass
    watch(monkeypatch)
    with progress("Next"):
        pass
    assert "Next" in capsys.readouterr().err


def triple(x):
    return 3 * x


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_terminal_is_told_of_compiling_but_not_of_loading(
    monkeypatch, capsys, tmp_path, is_terminal
):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    for lines in (int(is_terminal), 0):
        monkeypatch.setattr(compiling, "_announce_once", cache(announce))  # as in a new process
        function = compiling.compiled(triple)
        assert (function(1), function(0.5)) == (3, 1.5)
        assert capsys.readouterr().err.count("is compiling") == lines


def test_a_large_factorisation_leaves_the_other_cores_to_other_processes(monkeypatch):
    seen, factor = set(), direct.factor_in_place

    def spy(matrix):
        seen.update(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return factor(matrix)

    monkeypatch.setattr(direct, "factor_in_place", spy)
    with threadpool_limits(2):
        mobydic.fit(X, y, grid=30, terms=[(0, 1), (0, 2), (1, 2)], lam=1e-12)
    assert seen == {1}


def test_folds_that_would_take_hours_are_refused(monkeypatch):
    with pytest.raises(mobydic.TooLargeError, match=r"2,000 folds.*hours.*at most [\d,]+ folds"):
        mobydic.fit(X, y, grid=40, lam="kfold", folds=2000)
    monkeypatch.setattr("mobydic.solvers.cost.HOUR", 1e6)
    with pytest.raises(mobydic.TooLargeError, match='Use at most 5 folds, or the rule "gcv"'):
        mobydic.tikhonov(X, y, lam="kfold", folds=6)


def test_a_minimax_fit_that_would_take_hours_is_refused():
    with pytest.raises(mobydic.TooLargeError, match=r'hours.*loss="squared"'):
        mobydic.approximate(
            lambda X: X.prod(axis=1), [[0] * 4, [1] * 4], grid=16, samples=2, loss="minimax"
        )


@pytest.mark.parametrize(("intervals", "is_long"), [(8, False), (18, True)])
def test_a_long_program_leaves_this_process_even_if_only_its_rows_make_it_long(
    monkeypatch, intervals, is_long
):
    class LeftError(Exception):
        pass

    def leave(*arguments):
        raise LeftError

    monkeypatch.setattr("mobydic.solvers.qp.backends.isolated", leave)
    with pytest.raises(LeftError) if is_long else nullcontext():
        mobydic.approximate(
            lambda X: np.sin(3 * X).prod(axis=1), [[0] * 3, [1] * 3], grid=intervals, loss="minimax"
        )
