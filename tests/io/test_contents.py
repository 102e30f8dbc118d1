"""A saved file is what its name says, and holds no training rows."""

import numpy as np
import pytest

import mobydic


@pytest.mark.parametrize("suffix", [".a2l", ".cdfx", ".A2L", ".fmu", ".pkl", ".json.gz", ".txt"])
def test_a_suffix_of_another_format_is_refused(tmp_path, suffix):
    function = mobydic.PWASFunction.from_table([0, 1], [2, 3])
    with pytest.raises(mobydic.InputError, match=r"saved as \.json"):
        mobydic.save(function, tmp_path / f"x{suffix}")
    assert not list(tmp_path.iterdir())
    assert mobydic.load(mobydic.save(function, tmp_path / f"x{suffix}.json"))(0.5) == 2.5


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"lam": "kfold"}])
@pytest.mark.parametrize("suffix", [".json", ".csv", ".m"])
def test_no_training_value_is_saved(tmp_path, options, suffix):
    rng = np.random.default_rng(0)
    X, weights = rng.uniform(1, 2, (300, 2)), rng.uniform(1, 2, 300)
    y = 5 + np.sin(3 * X[:, 0]) * X[:, 1] + rng.normal(0, 0.1, 300)
    result = mobydic.fit(X, y, weights=weights, domain=[[1, 1], [2, 2]], grid=4, **options)
    text = mobydic.save(result, tmp_path / f"model{suffix}").read_text()
    assert str(result.function.weights[0])[:10] in text
    assert not [value for value in np.r_[X.ravel(), y, weights] if str(value)[:10] in text]
