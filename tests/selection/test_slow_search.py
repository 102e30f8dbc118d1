"""The search by parabolas, which large grids use, against a scan of every place on the lattice."""

import numpy as np
import pytest

import mobydic
from mobydic.penalties.quadratic import unit_free
from mobydic.selection.criteria import gcv
from mobydic.selection.paths import SpectralPath
from mobydic.selection.search import DECADE, search
from mobydic.solvers import NormalEquations, Pencil, Problem


@pytest.mark.parametrize("seed", range(8))
def test_few_trials_find_each_output_s_least_score(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((400, 2))
    Y = np.sin(rng.uniform(2, 9, 2) * X.sum(axis=1, keepdims=True))
    Y += 10 ** rng.uniform(-2, 0, 2) * rng.normal(size=Y.shape)
    basis = mobydic.Basis.of(mobydic.Grid([np.linspace(0, 1, 11)] * 2))
    G, origin = basis.matrix(X), np.zeros((basis.size, 2))
    sums = NormalEquations((G.T @ G).tocsr(), G.T @ Y, (Y**2).sum(axis=0), origin, 400, 400.0)
    pencil = Pencil(sums.gram, unit_free(basis, 2))
    path, criterion = SpectralPath(Problem(sums, pencil, origin)), gcv(sums)
    lams = pencil.balance * 10 ** np.arange(-5, 5, 1 / DECADE)
    least = np.min([criterion.score(path.at(lam)) for lam in lams], axis=0)

    by_halving = search(path, criterion)
    path.is_slow = True
    by_parabolas = search(path, criterion)
    assert (by_parabolas.score.min(axis=0) <= least * (1 + 2e-4)).all()
    assert len(by_parabolas.lam) < len(by_halving.lam)
