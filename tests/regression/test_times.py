"""Terms that an input multiplies, against dense algebra on a simulated battery."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear

import mobydic
from mobydic import Bounds, Fixed, InputError, Locked, Monotone, Times
from tests import oracles

KNOTS = np.array([0, 0.2, 0.5, 0.7, 1])
RESISTANCE = Times("I", "soc")
TERMS = ["soc", RESISTANCE]


def battery(rows=600, seed=0, noise=0.02):
    rng = np.random.default_rng(seed)
    log = pd.DataFrame({"soc": rng.random(rows), "T": rng.uniform(0, 40, rows)})
    log["I"] = rng.uniform(-20, 10, rows)
    truth = 3.3 + log.soc + 0.2 * np.sin(7 * log.soc) + log.I * 0.03 * (np.cos(3 * log.soc) + 0.5)
    return log.assign(V=truth + noise * rng.normal(size=rows)), truth


def hats(log):
    return np.column_stack([np.interp(log.soc, KNOTS, unit) for unit in np.eye(len(KNOTS))])


def fit(log, terms=TERMS, **options):
    options = {"grid": {"soc": KNOTS}, "inputs": ["soc", "I"]} | options
    return mobydic.fit(log, "V", terms=terms, **options)


@pytest.mark.parametrize("terms", [TERMS, TERMS[::-1], [RESISTANCE]])
def test_a_fit_equals_dense_ridge_regression(terms):
    log, _ = battery()
    factors = [log.I.to_numpy() if term is RESISTANCE else np.ones(len(log)) for term in terms]
    G = np.hstack([hats(log) * factor[:, None] for factor in factors])
    L = np.kron(np.diag([abs(each).max() for each in factors]), oracles.roughness_rows([KNOTS], 2))
    weights, dof = oracles.ridge(G, log.V, L, 1e-5 * len(log))
    result = fit(log, terms, lam=1e-5)
    np.testing.assert_allclose(result.function.weights, weights, atol=1e-9)
    np.testing.assert_allclose(result.function(log), G @ weights, atol=1e-9)
    assert result.dof == pytest.approx(dof)
    assert result.rmse == pytest.approx(np.sqrt(np.mean((G @ weights - log.V) ** 2)))
    hat = np.einsum("ij,ji->i", G, np.linalg.solve(G.T @ G + 1e-5 * len(log) * L.T @ L, G.T))
    left_out = np.sqrt(np.mean(((G @ weights - log.V) / (1 - hat)) ** 2))
    assert result.cv_rmse == pytest.approx(left_out, rel=1e-6 if len(terms) > 1 else 0.05)
    if len(terms) > 1:
        values = [term(log) for term in result.function.terms]
        shares = np.cov(values).sum(axis=1) / np.cov(values).sum()
        np.testing.assert_allclose(result.shares, shares, atol=1e-9)


@pytest.mark.parametrize("interpolation", ["simplicial", "multilinear"])
@pytest.mark.parametrize("outside", ["clamp", "extend"])
def test_the_function_is_its_tables_and_the_factor_is_never_clamped(
    tmp_path, interpolation, outside
):
    log, _ = battery()
    terms = [("soc", "T"), Times("I", ("soc", "T")), Times("T", ("T",))]
    result = mobydic.fit(
        log, "V", terms=terms, grid=3, interpolation=interpolation, outside=outside
    )
    f = mobydic.load(mobydic.save(result, tmp_path / "f.json"))
    X = log[["soc", "T", "I"]][:50] * [1.3, 1.2, 4] - 0.1
    first, second, third = f.tables
    assert second.input_names == ("soc", "T")
    np.testing.assert_allclose(f(X), first(X) + X.I * second(X) + X["T"] * third(X))
    np.testing.assert_array_equal(f(X), result.function(X))
    slopes = [(f(X + step) - f(X - step)) / 2e-7 for step in 1e-7 * np.eye(3)]
    np.testing.assert_allclose(f.gradient(X), np.transpose(slopes), atol=1e-5)
    assert np.isnan(f([0.5, 20, np.nan]))
    assert mobydic.fit(log, "V", terms=result.terms, grid=result).terms == result.terms


@pytest.mark.parametrize("options", [{}, {"grid": None}, {"loss": "huber"}, {"l1_ratio": 0.5}])
def test_the_units_of_the_factor_change_nothing(options):
    log, _ = battery(300)
    options = {"constraints": Bounds(0, term=1)} | options
    amperes, other = fit(log, **options), log.assign(I=log.I * 3e7)
    np.testing.assert_allclose(fit(other, **options).function(other), amperes.function(log), 1e-5)


@pytest.mark.parametrize("term", [1, RESISTANCE, Times(1, [0])])
def test_a_bound_on_one_term_equals_bounded_least_squares(term):
    log, _ = battery()
    G = np.hstack([hats(log), hats(log) * log[["I"]].to_numpy()])
    best = lsq_linear(G, log.V, ([-np.inf] * 5 + [0.002] * 5, np.inf), "bvls").x
    result = fit(log, lam=0, constraints=Bounds(0.002, term=term))
    np.testing.assert_allclose(result.function.weights, best, atol=1e-7)
    assert len(result.active) == 1


def test_constraints_on_terms_and_on_the_whole_hold():
    log, _ = battery()
    soc, current = np.meshgrid(np.linspace(0, 1, 41), np.linspace(log.I.min(), log.I.max(), 7))
    points = np.stack([soc, current], axis=-1)

    def under(*constraints, **options):
        return fit(log, constraints=constraints, **options).function

    f = under(Monotone("soc", min_slope=0.5, term="soc"), Bounds(0, term=1), grid=None)
    assert f.tables[0].gradient(soc[0]).min() >= 0.5 - 1e-9
    assert f.tables[1](soc[0]).min() >= 0
    assert under(Bounds(3.2, 4.2))(points).min() == pytest.approx(3.2, abs=1e-7)
    assert under(Bounds(3.2, 4.2))(points).max() == pytest.approx(4.2, abs=1e-7)
    assert np.diff(under(Monotone("soc"))(points), axis=1).min() == pytest.approx(0, abs=1e-8)
    assert under(Monotone("I")).tables[1].weights.min() == pytest.approx(0, abs=1e-9)
    assert under(Fixed({"soc": 0.6, "I": -5}, 3.0))([0.6, -5]) == pytest.approx(3.0)
    np.testing.assert_allclose(under(Fixed({"soc": 0.6}, 3.0))([[0.6, -9], [0.6, 4]]), 3.0)
    np.testing.assert_allclose(under(Fixed({"I": 0}, 3.5)).tables[0].weights, 3.5)
    assert under(Locked({7: 0.04})).weights[7] == pytest.approx(0.04)
    assert under(Locked({2: 0.04}, term=1)).weights[7] == pytest.approx(0.04)


def test_streams_give_the_fit_of_all_their_rows():
    log, _ = battery(20_000)
    options = {"terms": TERMS[::-1], "grid": 4, "domain": [[0, 0, -20], [1, 40, 10]], "lam": 1e-6}
    whole = mobydic.fit(log, "V", **options)
    blocks = [(part.drop(columns="V"), part.V) for part in (log[:9000], log[9000:])]
    first = mobydic.fit(iter(blocks[:1]), **options)
    result = mobydic.IncrementalFit(start=first, **options).partial_fit(*blocks[1]).result
    np.testing.assert_allclose(result.function.weights, whole.function.weights, atol=1e-9)
    assert result.rmse == pytest.approx(whole.rmse)


def test_the_bands_and_cv_rmse_are_honest():
    new, truth = battery(2000, seed=99)
    covered, ratios = [], []
    for seed in range(8):
        result = fit(battery(400, seed)[0], grid=None)
        errors = result.function(new) - truth
        covered.append(np.mean(abs(errors) < 1.96 * result.standard_errors(new)))
        ratios.append(result.cv_rmse / np.sqrt(np.mean((result.function(new) - new.V) ** 2)))
    assert 0.9 < np.mean(covered) < 0.995
    assert np.mean(ratios) == pytest.approx(1, abs=0.07)
    assert result.coverage([0.5, 1000.0]) == 1
    assert "I * (soc)" in result.summary()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"constraints": Bounds(0, term=2)}, "term of Bounds.* at most 1"),
        ({"constraints": Bounds(0, term="I")}, "in terms exactly once"),
        ({"constraints": Monotone("I", term=1)}, "table of that term does not read"),
        ({"constraints": Bounds(0, term=0), "terms": None}, "needs a fit with given terms"),
        ({"constraints": Bounds(0), "terms": [Times("soc", "soc")]}, "both a factor and an axis"),
        ({"terms": [Times("I", "socc")]}, "Did you mean 'soc'"),
    ],
)
def test_bad_terms_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        fit(battery(50)[0], **change)


def test_bad_factors_and_what_cannot_take_a_product_are_refused(tmp_path):
    log, _ = battery(50)
    with pytest.raises(InputError, match="column 'I', is constant"):
        fit(log.assign(I=2.0))
    with pytest.raises(InputError, match="inf in row 3, column 'I'"):
        fit(log.assign(I=log.I.where(log.index != 3, np.inf)), domain=[[0, -20], [1, 10]], lam=1)
    with pytest.raises(InputError, match="one or more for its table"):
        Times("I", ())
    f = fit(log).function
    for use in (mobydic.Adapter, mobydic.matlab.pwas.of):
        with pytest.raises(InputError, match=r"Times|one term"):
            use(f)
    with pytest.raises(InputError, match="Times"):
        mobydic.save(f, tmp_path / "f.mat")
    assert mobydic.load(mobydic.save(f.tables[1], tmp_path / "f.mat"))(0.5) == f.tables[1](0.5)
