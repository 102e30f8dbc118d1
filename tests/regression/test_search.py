"""The search's own fits against dense formulas, and the kinds of data that they are there for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

from mobydic import Monotone, fit
from mobydic.data.rows import Block
from mobydic.penalties.roughness import GridRoughness
from mobydic.structure import modal
from mobydic.structure.banded import BandedFit
from mobydic.structure.knots import KnotPlacement
from mobydic.structure.state import SearchState
from mobydic.structure.terms import CandidateTerm, basis_of


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.fixture
def state(rng):
    """Weighted rows of two outputs, with one skewed input."""
    X = rng.random((500, 3)) ** [1, 3, 1]
    y = np.c_[np.sin(4 * X[:, 0] * X[:, 1]) + X[:, 2] ** 2, X[:, 0] * X[:, 2]]
    y += 0.05 * rng.normal(size=y.shape)
    weights, ends = rng.uniform(0.5, 2, len(X)), np.array([0.0, 1.0])
    placements = {k: KnotPlacement.for_values(X[:, k], weights, ends, []) for k in range(3)}
    return SearchState(Block(X, y, weights), len(X), placements, 2, lambda work: None)


def term(state, columns, intervals, penalise_slopes=False):
    grid = state.grid(columns, intervals, penalise_slopes)
    return CandidateTerm.starting(grid, state.rows, 30.0)


def textbook(state, terms):
    """Return the fitted values, the dof and the deviance's two parts, from dense matrices."""
    blocks = []
    for own in terms:
        factors = dict(zip(own.grid.derivatives, own.lams, strict=True))
        knots = own.grid.basis_term.grid.unit_knots
        blocks.append(GridRoughness.integral(knots, own.grid.positions, factors).matrix().toarray())
    G = basis_of(terms, 3, "simplicial").matrix(state.X).toarray()
    S, GW = linalg.block_diag(*blocks), G.T * state.weights
    hat = G @ np.linalg.pinv(GW @ G + S, 1e-13, hermitian=True) @ GW
    objective = state.weights @ (state.y * (state.y - hat @ state.y))
    spare = np.linalg.eigvalsh(
        np.eye(len(G)) - hat * np.sqrt(np.outer(state.weights, 1 / state.weights))
    )
    return hat @ state.y, np.trace(hat), objective, -np.log(spare[spare > 1e-7]).sum()


def values(state, result):
    parts = zip(result.terms, result.tables, strict=True)
    return sum(state.products.values(own.grid, table) for own, table in parts)


def a_sum(state):
    pairs = [term(state, columns, 6, True) for columns in ((0, 1), (0, 2))]
    return [state.line(0), state.line(1), term(state, [2], 12), *pairs]


def test_a_sum_in_all_its_modes_is_the_dense_fit(state, monkeypatch):
    monkeypatch.setattr(modal, "WEAKEST_SIGNAL", 1e-30)
    result = state.fit(terms := a_sum(state))
    fitted, dof, objective, _ = textbook(state, terms)
    assert_allclose(values(state, result), fitted, atol=1e-6)
    assert_allclose(result.dof, dof, rtol=1e-6)
    assert_allclose(result.noise, objective / (state.rows - 4), rtol=1e-6)


def test_few_modes_come_close_to_it(state, monkeypatch):
    monkeypatch.setattr(modal, "FREE_MODES", 1)
    terms = [term(state, columns, 20, True) for columns in ((0, 1), (0, 2))]
    terms = [CandidateTerm(own.grid, 30 * own.lams, updates=1) for own in terms]
    state.fit(terms)
    result, (fitted, dof, *_) = state.fit(terms), textbook(state, terms)
    assert len(result.root) < 21 * 21 / 2
    assert 0.7 * dof < result.dof < dof
    assert rms(values(state, result) - fitted) < 0.01


@pytest.mark.parametrize("is_sum", [True, False])
def test_the_updates_end_where_the_likelihood_is_greatest(state, is_sum):
    def deviance(terms):
        *_, objective, complexity = textbook(state, terms)
        return np.mean((state.rows - 4 + (not is_sum)) * np.log(objective)) + complexity

    terms = a_sum(state) if is_sum else [term(state, (0, 1), (20, 15))]
    for _ in range(15):
        result = state.fit(terms)
        terms, _ = result.updated_terms()
    assert isinstance(result, BandedFit) != is_sum
    least, last = deviance(terms), terms[-1]
    for factors in np.exp([*np.eye(len(last.lams)), *-np.eye(len(last.lams))]):
        assert deviance([*terms[:-1], CandidateTerm(last.grid, factors * last.lams)]) > least - 0.1


@pytest.mark.parametrize(
    ("columns", "penalise_slopes"), [((1,), False), ((0, 1), False), ((0, 1, 2), True)]
)
def test_a_finer_grid_gains_what_the_dense_deviance_says(state, columns, penalise_slopes):
    coarse, noise = term(state, columns, 3, penalise_slopes), np.array([0.01, 0.02])
    ours, dense = [], []
    for own in (coarse, coarse.on(coarse.grid.with_intervals(0, 6))):
        *_, objective, complexity = textbook(state, [own])
        # The dense formula leaves out how well the rows know the null space.
        vertices = own.grid.basis_term.grid.vertices()
        free = np.c_[np.ones(len(vertices)), vertices][:, : 1 if penalise_slopes else None]
        at_rows = state.products.values(own.grid, free)
        complexity += np.linalg.slogdet(at_rows.T * state.weights @ at_rows)[1]
        dense.append(np.sum(objective / noise + complexity))
        ours.append(state.deviance_alone(own, state.y, noise))
    assert_allclose(np.diff(ours), np.diff(dense), atol=1e-2)


def test_values_with_offsets_of_their_own_are_learnt_and_not_carried_outside(rng):
    X, offsets = rng.normal(size=(4000, 3)), rng.normal(size=150)
    batch = rng.integers(0, 150, len(X))
    X[:, 0] = np.sort(rng.normal(size=150))[batch]
    truth = X[:, 1] * np.tanh(X[:, 2]) + 0.5 * offsets[batch]
    function = fit(X[:3000], truth[:3000] + 0.2 * rng.normal(size=3000)).function
    assert rms(function(X[3000:]) - truth[3000:]) < 0.1
    assert np.abs(function([[-10, 0, 0], [10, 0, 0]])).max() < 2


def many_weak_interactions(rng, rows):
    """A step in each of 40 random corners of two or three of six inputs."""
    X, truth = rng.random((rows, 6)), np.zeros(rows)
    for _ in range(40):
        columns = rng.choice(6, rng.integers(2, 4), replace=False)
        truth += rng.normal() * (X[:, columns] > rng.uniform(0.2, 0.6, len(columns))).all(axis=1)
    return X, truth / truth.std()


@pytest.mark.exhaustive
def test_many_weak_interactions_are_all_kept(rng, monkeypatch):
    monkeypatch.setattr("mobydic.regression.process_choice.MOST_PROCESS_ROWS", 0)
    X, truth = many_weak_interactions(rng, 3600)
    y = truth + 0.2 * rng.normal(size=len(X))
    result = fit(X[:600], y[:600])
    assert len(result.terms) == 6 + 15 + 20
    errors = result.function(X[600:]) - y[600:]
    assert result.cv_rmse == pytest.approx(rms(errors), rel=0.15)
    assert_allclose(fit(X[:600], y[:600], grid=result).function(X), result.function(X), atol=1e-8)
    monkeypatch.setattr("mobydic.structure.crowd.MOST_ROWS", 0)
    assert rms(errors) < rms(fit(X[:600], y[:600]).function(X[600:]) - y[600:])


@pytest.mark.exhaustive
def test_they_keep_to_max_weights_and_to_constraints(rng):
    X, truth = many_weak_interactions(rng, 600)
    y = truth + 5 * X[:, 0] + 0.2 * rng.normal(size=len(X))
    assert fit(X, y, max_weights=1500).function.size <= 1500
    assert fit(X, y, constraints=Monotone(0)).function.gradient(X)[:, 0].min() > -1e-8
