import numpy as np
import pandas as pd
import pytest

import mobydic
from mobydic import InputError, OutsideDomainError, fit
from mobydic.regression.rows import files
from tests.big_data.cases import BOX, assert_same_fit, simulate

X, Y, W = simulate(3000)
FRAME = pd.DataFrame(np.column_stack([X, Y, W]), columns=["a", "b", "c", "Power", "Heat", "w"])
INPUTS = ["a", "b", "c"]


@pytest.fixture(params=["csv", "parquet"])
def save(request, tmp_path):
    def saved(frame, name="log"):
        path = tmp_path / f"{name}.{request.param}"
        getattr(frame, f"to_{request.param}")(path, index=False)
        return path

    return saved


@pytest.fixture(params=["in memory", "streamed"])
def size(request):
    if request.param == "streamed":
        request.getfixturevalue("small_pieces")


@pytest.mark.usefixtures("size")
@pytest.mark.parametrize(
    "options", [{"grid": 4}, {"grid": 4, "loss": "huber"}, {"max_weights": 40}]
)
def test_a_file_gives_the_result_of_its_arrays(save, options):
    found = fit(save(FRAME), "power", inputs=INPUTS, weights="w", **options)
    assert_same_fit(found, fit(X, Y[:, 0], weights=W, **options))
    assert (found.function.input_names, found.function.output_names) == (tuple(INPUTS), ("Power",))
    assert found.skipped_rows == 0
    assert "skipped" not in found.summary()


@pytest.mark.usefixtures("size")
def test_the_inputs_are_the_other_numbers_or_those_of_a_structure(save):
    path = save(FRAME.assign(driver="nobody"))
    found = fit(str(path), ["Power", "Heat"], weights="w", grid=3)
    assert_same_fit(found, fit(X, Y, weights=W, grid=3))
    again = fit(mobydic.open_table(path), "Heat", weights="w", grid=found.structure, lam=1)
    assert again.function.input_names == tuple(INPUTS)


@pytest.mark.usefixtures("size")
def test_rows_with_empty_cells_are_counted(save):
    holed = FRAME.copy()
    holed.loc[[5, 2000], "a"] = holed.loc[[5, 2999], "Power"] = holed.loc[7, "Heat"] = np.nan
    found = fit(save(holed), "Power", inputs=INPUTS, grid=4, test=save(holed[:100], "test"))
    full = holed.dropna(subset=[*INPUTS, "Power"])
    expected = fit(full[INPUTS], full.Power, grid=4, test=(full[:99], full.Power[:99]))
    assert_same_fit(found, expected)
    assert found.test_rmse == pytest.approx(expected.test_rmse)
    assert (found.skipped_rows, found.skipped_test_rows) == (3, 1)
    assert "3, for empty cells" in found.summary()


@pytest.mark.usefixtures("size")
def test_errors_name_the_row_of_the_file(tmp_path):
    bad = FRAME.copy()
    bad.loc[3, "a"], bad.loc[2500, "b"] = np.nan, 7.0
    bad.to_csv(path := tmp_path / "log.csv", index=False)
    with pytest.raises(OutsideDomainError, match=r"7\.0 in row 2502, column 'b'"):
        fit(path, "Power", inputs=INPUTS, grid=2, domain=BOX)


def test_a_small_file_is_parsed_once(save, monkeypatch):
    table, passes = mobydic.open_table(save(FRAME)), []
    blocks = table.blocks
    monkeypatch.setattr(table, "blocks", lambda columns: passes.append(1) or blocks(columns))
    fit(table, "Power", inputs=INPUTS, grid=3, lam="loo")
    assert len(passes) == 1
    monkeypatch.setattr(files, "COMFORTABLE", 1000)
    fit(table, "Power", inputs=INPUTS, grid=3, domain=BOX)
    assert len(passes) == 3  # the start of the file, and then one pass


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (None, {}, "y must name the target among the columns: a, b, c"),
        (Y[:, 0], {}, "y must name the target"),
        ("Powr", {}, "Power"),
        ("Power", {"inputs": ["a", "Power"]}, "name 'Power' 2 times"),
        ("Power", {"inputs": []}, "No column is left"),
        ("Power", {"weights": W}, "weights must name one"),
        ("Power", {"inputs": ["a", "gap"]}, "No row of the table has a number in each"),
    ],
)
def test_bad_columns_are_explained(save, y, options, message):
    frame = FRAME.assign(gap=np.where(np.arange(len(X)) < 9, 1, np.nan))
    frame.loc[:8, "a"] = np.nan
    with pytest.raises(InputError, match=message):
        fit(save(frame), y, grid=2, **options)
