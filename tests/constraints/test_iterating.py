"""Constrained fits on which the native solver iterates, and does not factor."""

import numpy as np
import pytest

import mobydic
from mobydic import Bounds, Convex, Fixed, InfeasibleError, Monotone
from mobydic.penalties.quadratic import unit_free
from mobydic.solvers.qp import condensed
from mobydic.solvers.qp.newton import FactoredSystems

RNG = np.random.default_rng(0)
X = RNG.random((2000, 4))
y = np.sin(4 * X[:, 0]) * (1 + X[:, 1]) + X[:, 2] * X[:, 3] + RNG.normal(0, 0.1, 2000)
BOTH = [Monotone(0), Bounds(0, 1.5)]


@pytest.fixture
def factored(monkeypatch):
    """Collect the size of each Newton system that is factored whole."""
    sizes, factor = [], FactoredSystems.factor

    def counting(self, weights):
        sizes.append(len(self.diagonal))
        return factor(self, weights)

    monkeypatch.setattr(FactoredSystems, "factor", counting)
    return sizes


@pytest.fixture
def always_iterate(monkeypatch):
    """Make small tables iterate too, so that a general solver can check them quickly."""
    monkeypatch.setattr("mobydic.solvers.cost.factorisation", lambda pencil: 1e11)


def objective(result, inputs, order):
    f = result.function
    roughness = f.weights @ unit_free(f.basis, order).matrix @ f.weights
    return np.mean((f(inputs) - y) ** 2) + result.lam * roughness


@pytest.mark.usefixtures("always_iterate")
@pytest.mark.parametrize(
    ("constraints", "lam", "order"),
    [
        (BOTH, 1e-5, 2),
        (BOTH, 1e-8, 2),
        (BOTH, 1e-3, 1),
        ([Monotone(0), Monotone(1), Monotone(2)], 1e-5, 2),
        ([Convex(0), Fixed({1: 0.0}, 0.5)], 1e-5, 2),
        ([Bounds(0.5, 1)], 1e4, 2),
    ],
)
def test_iterating_finds_the_optimum_of_a_general_solver(factored, constraints, lam, order):
    inputs = X[:, :3] ** 2  # leaves a corner nearly empty
    options = {"grid": 8, "lam": lam, "order": order, "constraints": constraints}
    ours = mobydic.fit(inputs, y, **options)
    assert ours.active
    assert (ours.solver, factored) == ("native", [])
    theirs = mobydic.fit(inputs, y, solver="piqp", **options)
    assert objective(ours, inputs, order) == pytest.approx(objective(theirs, inputs, order), 1e-7)
    assert ours.function.weights == pytest.approx(theirs.function.weights, abs=1e-4)


@pytest.mark.exhaustive
def test_a_table_too_large_to_factor_keeps_its_constraints(factored):
    result = mobydic.fit(X, y, grid=13, lam=1e-5, constraints=BOTH)
    assert (len(result.active), factored) == (2, [])
    points = RNG.random((5000, 4))
    values = result.function(points)
    assert values.min() >= -1e-12
    assert values.max() <= 1.5 + 1e-12
    assert (result.function(points + 0.01 * np.eye(4)[0]) >= values - 1e-12).all()


@pytest.mark.usefixtures("always_iterate")
def test_factoring_takes_over_from_a_slow_iteration(monkeypatch, factored):
    expected = mobydic.fit(X, y, grid=4, lam=1e-5, constraints=BOTH).function.weights
    assert not factored
    monkeypatch.setattr("mobydic.solvers.two_grid.MOST_STEPS", 1)
    found = mobydic.fit(X, y, grid=4, lam=1e-5, constraints=BOTH).function.weights
    assert factored
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.usefixtures("always_iterate")
def test_a_contradiction_is_named():
    constraints = [Bounds(0, 1), Fixed({1: 0.0}, 2.0)]
    with pytest.raises(InfeasibleError, match="contradict"):
        mobydic.fit(X, y, grid=4, lam=1e-5, constraints=constraints)


@pytest.mark.usefixtures("always_iterate")
def test_the_iterated_dof_is_near_the_exact_one(monkeypatch):
    options = {"grid": 5, "lam": 1e-6, "constraints": BOTH}
    exact = mobydic.fit(X, y, **options)
    assert not exact.dof_is_estimated
    monkeypatch.setattr("mobydic.solvers.cost.UNINTERRUPTED_WORK", 1e8)
    estimated = mobydic.fit(X, y, **options)
    assert estimated.dof_is_estimated
    # Four standard deviations of the mean of 64 probes, each of variance about 2 dof.
    assert estimated.dof == pytest.approx(exact.dof, abs=4 * np.sqrt(2 * exact.dof / 64))


@pytest.mark.parametrize("most_steps", [condensed.MOST_STEPS, 1])
def test_condensing_a_bounded_sum_finds_the_optimum_of_a_general_solver(monkeypatch, most_steps):
    """With one step a solve it stalls, and factoring has to take over."""
    made, make = [], condensed.Condensed
    monkeypatch.setattr(
        condensed, "Condensed", lambda *given: made.append(make(*given)) or made[-1]
    )
    monkeypatch.setattr(condensed, "MOST_STEPS", most_steps)
    monkeypatch.setattr("mobydic.solvers.qp.newton.CONDENSED_SIZE", 0)
    terms = [(0, 1, 2), (1, 2, 3), (0, 3)]
    options = {"grid": 5, "terms": terms, "lam": 1e-5, "constraints": Bounds(-0.5, 1.5)}
    ours, theirs = (mobydic.fit(X, y, solver=name, **options) for name in ("native", "piqp"))
    assert made[-1].has_stalled == (most_steps == 1)
    assert objective(ours, X, 2) == pytest.approx(objective(theirs, X, 2), 1e-7)
    assert ours.function(X) == pytest.approx(theirs.function(X), abs=1e-4)


@pytest.mark.parametrize("lam", [1e-8, 1e-3])
def test_condensing_a_bounded_and_monotone_sum_agrees_with_factoring(monkeypatch, lam):
    options = {"grid": 5, "terms": [(0, 1, 2), (1, 2, 3), (0, 3)], "lam": lam}
    options["constraints"] = [Bounds(-0.5, 1.5), Monotone(0)]
    factored = mobydic.fit(X, y, **options)
    monkeypatch.setattr("mobydic.solvers.qp.newton.CONDENSED_SIZE", 0)
    monkeypatch.setattr("mobydic.solvers.qp.newton.TIED_SHARE", 0.05)
    iterated = mobydic.fit(X, y, **options)
    assert iterated.solver == "native"
    assert objective(iterated, X, 2) == pytest.approx(objective(factored, X, 2), 1e-7)
    assert iterated.function(X) == pytest.approx(factored.function(X), abs=1e-4)


@pytest.mark.parametrize("lam", [1e-9, 1e-12])
def test_condensing_finds_the_weights_that_only_a_faint_penalty_decides(monkeypatch, lam):
    """With few rows the objective is all but flat, so it would not show wrong weights."""
    terms, limits = [(0, 1, 2), (1, 2, 3), (0, 1, 3)], np.quantile(y[:200], [0.1, 0.9])
    options = {"grid": 5, "terms": terms, "lam": lam, "constraints": Bounds(*limits)}
    factored = mobydic.fit(X[:200], y[:200], **options)
    monkeypatch.setattr("mobydic.solvers.qp.newton.CONDENSED_SIZE", 0)
    iterated = mobydic.fit(X[:200], y[:200], **options)
    inside = 0.1 + 0.8 * X
    assert iterated.function(inside) == pytest.approx(factored.function(inside), abs=1e-3)
