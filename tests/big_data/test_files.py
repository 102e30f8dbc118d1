import numpy as np
import pandas as pd
import pytest

import mobydic
from mobydic import InputError, OutsideDomainError, fit
from mobydic.data import files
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
    monkeypatch.setattr(files, "MOST_HELD", 1000)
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


def read_rows(path, y="Power", inputs=None, groups=None):
    table = mobydic.open_table(path)
    roles = files.Roles.of(table, y, inputs, None, groups)
    file = files.File(table, roles)
    file.check()
    return file, [table.names[column] for column in roles.inputs]


LOG = FRAME[["a", "b", "Power"]]
COUNT = np.arange(len(LOG))
SLOW = np.where(COUNT % 10 == 0, W, np.nan)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("time [s]", COUNT / 50),
        ("Zeit", COUNT // 10),
        ("t", COUNT % 1000 / 10),
        ("Time_ms", np.cumsum(W)),
        ("meas.Time", COUNT / 10),
        ("Aeg (s)", COUNT / 10),
        ("Sample No.", 2 * COUNT),
        ("Näyte", COUNT + 1),
        ("oil", SLOW),
    ],
)
def test_clocks_counters_and_slow_channels_are_inputs_only_when_named(save, name, values):
    path = save(LOG.assign(**{name: values}))
    file, inputs = read_rows(path)
    assert (inputs, file.rows) == (["a", "b"], len(LOG))
    (remark,) = file.remarks
    assert remark.startswith(repr(name))
    assert read_rows(path, inputs=["a", name])[1] == ["a", name]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("speed", 800 + 2 * COUNT),
        ("T", COUNT / 50),
        ("t [°C]", COUNT / 50),
        ("angle [deg]", COUNT),
        ("time", COUNT // 600),
        ("injection time [ms]", W),
    ],
)
def test_sweeps_and_durations_are_inputs(save, name, values):
    file, inputs = read_rows(save(LOG.assign(**{name: values})))
    assert (inputs, file.remarks) == (["a", "b", name], ())


def test_a_clock_stays_only_if_it_is_the_one_other_column(save):
    timed = LOG[["Power"]].assign(time=COUNT / 10)
    assert read_rows(save(timed))[1] == ["time"]
    with pytest.raises(InputError, match=r"'time' counts.*'oil' is empty in 90%.*--inputs"):
        read_rows(save(timed.assign(oil=SLOW)))


def test_a_slow_channel_is_an_input_for_a_target_as_slow(save):
    file, inputs = read_rows(save(LOG.assign(oil=SLOW, Power=2 * SLOW)))
    assert (inputs, file.rows) == (["a", "b", "oil"], 300)


def test_the_remarks_name_the_columns_that_cost_rows(save):
    file, _ = read_rows(save(LOG.assign(oil=SLOW, a=LOG.a.mask(COUNT < 2))), inputs=["a", "oil"])
    assert file.remarks == (
        "Left out 2,701 of 3,000 rows for an empty cell: 2 in 'a', 2,700 in 'oil'",
    )


@pytest.mark.parametrize(
    "labels",
    [COUNT // 100 / 2, [f"run {n // 100}" for n in COUNT], pd.to_datetime(COUNT // 100, unit="D")],
    ids=["numbers", "text", "stamps"],
)
def test_each_row_that_is_kept_has_its_group(save, labels):
    frame = LOG.assign(batch=labels)
    frame.loc[5, "a"] = frame.loc[150, "batch"] = None
    file, inputs = read_rows(path := save(frame), groups="batch")
    assert (inputs, file.skipped) == (["a", "b"], 2)
    expected = pd.factorize(frame.dropna().batch)[0]
    assert pd.factorize(file.group_labels)[0].tolist() == expected.tolist()
    assert read_rows(path)[0].group_labels is None
