"""The forms in which other libraries, and people, hand rows over."""

import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from mobydic import IncrementalFit, InputError, fit
from tests.big_data.cases import BOX, assert_same_fit, cut, simulate

X, Y, W = simulate(200)
y = Y[:, 0]
FIXED = {"grid": 2, "domain": BOX}
FRAME = pd.DataFrame(X, columns=[*"abc"]).assign(y=y)
ARROW = pa.Table.from_pandas(FRAME)


def parts(values):
    return np.array_split(values, 7)


FORMS = {
    "rows one by one": lambda: (zip(X, y, strict=True),),
    "a list of rows": lambda: (list(X), list(y)),
    "lists side by side": lambda: (parts(X), parts(y)),
    "equal blocks side by side": lambda: (np.split(X, 4), np.split(y, 4)),
    "iterators side by side": lambda: (iter(parts(X)), iter(parts(y))),
    "functions side by side": lambda: (lambda: parts(X), lambda: parts(y)),
    "an empty frame first": lambda: ([pd.DataFrame(), FRAME], "y"),
    "an Arrow table": lambda: (ARROW, "y"),
    "Arrow batches": lambda: (iter(ARROW.to_batches(30)), "y"),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_fit_and_partial_fit_take_the_same_forms(form):
    expected = fit(X, y, **FIXED)
    assert_same_fit(fit(*form(), **FIXED), expected)
    assert_same_fit(IncrementalFit(**FIXED).partial_fit(*form()).result, expected)


def test_blocks_side_by_side_may_have_weights_and_must_pair_up():
    found = fit(parts(X), parts(y), weights=parts(W), grid=2)
    assert_same_fit(found, fit(X, y, weights=W, grid=2))
    with pytest.raises(InputError, match="as many blocks, but one has only 6"):
        fit(parts(X), parts(y)[:-1], grid=2)


def test_an_arrow_table_is_read_by_name():
    function = fit(ARROW, "y", **FIXED).function
    assert (function.input_names, function.output_names) == (("a", "b", "c"), ("y",))
    assert_allclose(function(ARROW.select([*"cba"])), function(X))


FRAME_KINDS = {
    "pandas": lambda frame: frame,
    "Polars": lambda frame: pytest.importorskip("polars").from_pandas(frame),
    "an Arrow table": pa.Table.from_pandas,
    "an Arrow batch": pa.RecordBatch.from_pandas,
}


@pytest.mark.parametrize("kind", FRAME_KINDS.values(), ids=FRAME_KINDS)
def test_every_kind_of_frame_gives_its_columns_their_roles(kind):
    runs = np.repeat([*"pqrstuvwxy"], 20)
    log = kind(FRAME.assign(w=W, run=runs))
    found = fit(log, "y", weights="w", groups="run", **FIXED)
    assert_same_fit(found, fit(X, y, weights=W, groups=runs, **FIXED))
    assert (found.function.input_names, found.function.output_names) == (("a", "b", "c"), ("y",))
    assert_allclose(found.function(kind(FRAME[[*"ycba"]])), found.function(X))
    assert [*fit(log, "y", grid=1, lam=1).function.levels] == ["run"]  # with no role, an input
    with pytest.raises(InputError, match="y has nan in row 7, column 'y'"):
        fit(kind(FRAME.assign(y=FRAME.y.mask(FRAME.index == 7))), "y", **FIXED)


def test_a_lazy_frame_of_polars_is_explained():
    with pytest.raises(InputError, match=r"Pass X.collect\(\)"):
        fit(FRAME_KINDS["Polars"](FRAME).lazy(), "y", **FIXED)


def test_the_path_of_an_hdf5_dataset_is_no_column_name(tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file["X"], file["y"] = X, y
        found = fit(file["X"], file["y"], **FIXED)
    assert_same_fit(found, fit(X, y, **FIXED))
    assert found.function.output_names is None


@pytest.mark.parametrize("lazy", [False, True])
def test_test_rows_may_be_a_frame(lazy):
    test = FRAME[[*"ycba"]][150:]
    test = dd.from_pandas(test, 2) if lazy else test
    for given in (test, (test, "y")):
        found = fit(FRAME[:150], "y", test=given, **FIXED)
        errors = found.function(X[150:]) - y[150:]
        assert found.test_rmse == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_single_rows_with_weights_outputs_and_names():
    model = IncrementalFit(**FIXED).partial_fit(X[:1], Y[:1], W[:1])
    for row in zip(X[1:], Y[1:], W[1:], strict=True):
        model.partial_fit(*row)
    assert_same_fit(model.result, fit(X, Y, weights=W, **FIXED))
    model = IncrementalFit(**FIXED).partial_fit(FRAME[:197], "y")
    for _, row in FRAME[197:].iterrows():
        model.partial_fit(row[[*"cab"]], row["y"])
    assert_same_fit(model.result, fit(X, y, **FIXED))


def test_partial_fit_takes_files_inputs_and_test_rows(tmp_path):
    log = FRAME.assign(other=1.0)
    log.loc[5, "b"] = np.nan
    log[:100].to_csv(path := tmp_path / "log.csv", index=False)
    options = {"inputs": [*"abc"], "test": FRAME[:50], "lam": "test", **FIXED}
    model = IncrementalFit(**options).partial_fit(path, "y").partial_fit(log[100:], "y")
    expected = fit(log.dropna(), "y", **options)
    assert_same_fit(model.result, expected)
    assert model.result.test_rmse == pytest.approx(expected.test_rmse)
    assert model.result.skipped_rows == 1


def test_lazy_targets_in_another_order_are_refused():
    lazy = dd.from_pandas(FRAME.assign(z=Y[:, 1]), 2)
    model = IncrementalFit(**FIXED).partial_fit(lazy, ["y", "z"])
    with pytest.raises(InputError, match="columns as before: y, z"):
        model.partial_fit(lazy, ["z", "y"])


def test_delayed_blocks_are_explained():
    with pytest.raises(InputError, match="from_delayed"):
        fit(dd.from_pandas(FRAME, 2).to_delayed(), "y", **FIXED)


def test_dask_frames_as_blocks_are_explained():
    with pytest.raises(InputError, match="Dask's concat"):
        fit([dd.from_pandas(FRAME, 2)] * 2, "y", **FIXED)


@pytest.mark.exhaustive(sample=3)
@pytest.mark.parametrize(
    ("grid", "lam", "is_probed"), [(64, "gcv", False), (128, 1e-6, False), (128, "gcv", True)]
)
def test_one_pass_keeps_probes_only_where_arrays_would_use_them(monkeypatch, grid, lam, is_probed):
    rows, targets, _ = simulate(9000)
    options = {"grid": grid, "domain": [[0, 0], [1, 1]], "lam": lam}
    if not is_probed:
        monkeypatch.setattr("mobydic.data.running_sums.probes_of", None)
    found = fit(iter(cut((rows[:, :2], targets[:, 1]), 3000)), **options)
    assert_same_fit(found, fit(rows[:, :2], targets[:, 1], **options), 1e-7)
