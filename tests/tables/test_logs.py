"""Several files, channels of different rates, missing codes and conditions. Data are simulated."""

import json
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mobydic import InputError, fit, open_table
from mobydic.cli import main
from mobydic.tables.logs import Logs

LINE = {"grid": 1, "lam": 0}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sparse(**channels):
    """A row for each time at which any channel, a pair of times and values, has a sample."""
    series = {name: pd.Series(values, np.round(t, 6)) for name, (t, values) in channels.items()}
    return pd.concat(series, axis=1, sort=True).rename_axis("t").reset_index()


def aligned(path, target, others, **options):
    logs = Logs.of(open_table(path, **options))
    columns = [logs.column(name) for name in (target, *others)]
    return np.vstack([block.values for block in logs.samples(columns, columns[0])]), logs


def engine(seconds=20):
    """Torque at 50 Hz, speed at 10 Hz with a dropout from 8 to 11 s, and a gear at 2 Hz."""
    fast, slow, rare = (
        np.arange(at, seconds, step) for at, step in [(0, 0.02), (0.013, 0.1), (0, 0.5)]
    )
    slow = slow[(slow < 8) | (slow > 11)]
    return {
        "torque": (fast, 5 + 3 * (1000 + 100 * fast)),
        "speed": (slow, 1000 + 100 * slow),
        "gear": (rare, np.where(rare < 5, "low", "high")),
    }


def write_mdf(path, channels, version="4.10"):
    asammdf = pytest.importorskip("asammdf")
    with asammdf.MDF(version=version) as mdf:
        for name, (times, values) in channels.items():
            conversion = None
            if values.dtype.kind == "U":
                texts, values = np.unique(values, return_inverse=True)
                conversion = {f"val_{k}": k for k in range(len(texts))}
                conversion |= {f"text_{k}": text.encode() for k, text in enumerate(texts)}
            mdf.append([asammdf.Signal(values, times, name=name, conversion=conversion)])
        return mdf.save(path)


def write_tdms(path, channels):
    nptdms = pytest.importorskip("nptdms")
    with nptdms.TdmsWriter(path) as writer:
        for name, (times, values) in channels.items():
            if np.ptp(np.diff(times)) < 1e-9:
                own = {"wf_start_offset": float(times[0]), "wf_increment": times[1] - times[0]}
                writer.write_segment([nptdms.ChannelObject(name, name, values, own)])
            else:
                both = {"Time": times, name: values}
                writer.write_segment([nptdms.ChannelObject(name, *each) for each in both.items()])
    return path


def written(form, channels):
    frame = sparse(**channels)
    match form:
        case "mdf4" | "mdf3":
            return write_mdf("log.mf4", channels, {"mdf4": "4.10", "mdf3": "3.30"}[form])
        case "tdms":
            return write_tdms("log.tdms", channels)
        case "parquet stamps":
            stamps = pd.Timestamp("2024-02-01 23:59:50") + pd.to_timedelta(frame.t, "s")
            frame.assign(t=stamps).to_parquet("log.parquet")
            return "log.parquet"
        case "xlsx":
            frame.to_excel("log.xlsx", index=False)
            return "log.xlsx"
        case "iso" | "german":
            stamps = pd.Timestamp("2024-02-01 23:59:50") + pd.to_timedelta(frame.t, "s").dt.round(
                "ms"
            )
            style = {"iso": "%Y-%m-%dT%H:%M:%S.%f+01:00", "german": "%d.%m.%Y %H:%M:%S,%f"}[form]
            frame = frame.assign(t=stamps.dt.strftime(style)).rename(columns={"t": "Aufnahme"})
        case "own times":
            pairs = (
                [pd.Series(t, name="time"), pd.Series(v, name=n)] for n, (t, v) in channels.items()
            )
            frame = pd.concat([each for pair in pairs for each in pair], axis=1)
        case "one after another":
            frame = pd.concat(pd.DataFrame({"t": t, n: v}) for n, (t, v) in channels.items())
        case "newest first":
            frame = frame[::-1]
    frame.to_csv("log.csv", index=False, **{"sep": ";", "decimal": ","} if form == "german" else {})
    return "log.csv"


@pytest.mark.parametrize(
    "form",
    [
        *("csv", "xlsx", "parquet stamps", "iso", "german", "own times", "one after another"),
        *("newest first", "mdf4", "mdf3", "tdms"),
    ],
)
def test_every_form_of_a_log_gives_the_same_rows(form):
    path, t = written(form, engine()), engine()["torque"][0]
    rows, logs = aligned(path, "torque", ["speed", "gear"])
    has_speed = (t > 0.013) & (t < 19.913) & ((t < 7.913) | (t > 11.013))
    assert_allclose(rows[:, 1], np.where(has_speed, 1000 + 100 * t, np.nan), atol=1e-3)
    gears = np.array(logs.levels("gear"))[rows[:, 2].astype(int)]
    assert_array_equal(gears, np.where(t < 4.99, "low", "high"))

    result = fit(path, "torque", **LINE)
    assert result.function.input_names == ("speed",)
    assert_allclose(result.function(1500), 4505, atol=0.01)
    assert result.skipped_rows == (~has_speed).sum()
    assert "Interpolated 'speed', with a sample every 0.1," in " ".join(result.summary().split())


def test_structs_of_a_mat_file_have_their_own_times():
    channels = {n: {"value": v, "time": t} for n, (t, v) in engine().items() if n != "gear"}
    scipy.io.savemat("log.mat", channels)
    assert_allclose(fit("log.mat", "torque.value", **LINE).function(1500), 4505)


def test_columns_that_only_look_like_own_times_are_inputs(rng):
    frame = pd.DataFrame(rng.random((60, 4)), columns=["t1", "p1", "t2", "p2"])
    for rows in (frame, frame.cumsum()):
        rows.assign(y=rows.t1 + rows.p2).to_csv("a.csv", index=False)
        result = fit("a.csv", "y", **LINE, terms=[0, 1, 2, 3])
        assert (result.function.input_names, result.skipped_rows) == (tuple(frame), 0)
        assert result.rmse < 1e-6


def test_shuffled_rows_are_aligned_only_on_request():
    sparse(**engine()).sample(frac=1, random_state=0).to_csv("a.csv", index=False)
    with pytest.raises(InputError, match="does not run through the rows"):
        fit("a.csv", "torque", inputs="speed", **LINE)
    result = fit(open_table("a.csv", time="t"), "torque", inputs="speed", **LINE)
    assert_allclose(result.function(1500), 4505)


def test_a_sensor_reads_channels_with_their_own_times(capsys):
    t = np.arange(300) / 10
    write_mdf("a.mf4", {"u": (t, np.sin(t)), "z": (t + 0.02, 2 * np.sin(t + 0.02))})
    assert (
        main(
            [
                "identify",
                "a.mf4",
                "-u",
                "u",
                "-z",
                "z",
                "--structure",
                "linear",
                "--windows",
                "1",
                "--json",
            ]
        )
        == 0
    )
    assert json.loads(capsys.readouterr().out)["rows"] == 300


def test_channels_that_never_share_a_row_fit_with_no_option():
    lines = [f"{k / 50},{1000 + k}," if k % 2 else f"{k / 50},,{50 + k}" for k in range(12)]
    Path("log.csv").write_text("\n".join(["t,rpm,torque", *lines, ""]))
    assert_allclose(fit("log.csv", "torque").function(1005), 55, atol=1e-3)
    Path("log.csv").write_text("\n".join(["angle,rpm,torque", *lines, ""]))
    with pytest.raises(InputError, match="--time angle"):
        fit("log.csv", "torque", inputs=["rpm"])
    assert_allclose(
        fit(open_table("log.csv", time="angle"), "torque", inputs="rpm").function(1005),
        55,
        atol=1e-3,
    )


@given(st.integers(0, 2**32), st.sampled_from(["hold", "interpolate"]), st.floats(0.01, 3))
def test_alignment_agrees_with_pandas(tmp_path_factory, seed, how, gap):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("t") / "log.parquet"
    at, times = (np.unique(rng.uniform(0, 10, n).round(2)) for n in rng.integers(2, 60, 2))
    sparse(y=(at, at), x=(times, values := rng.normal(size=len(times)))).to_parquet(path)
    left, right = pd.DataFrame({"t": at}), pd.DataFrame({"t": times, "own": times, "x": values})
    before, after = (
        pd.merge_asof(left, right, on="t", direction=d) for d in ("backward", "forward")
    )
    span, expected = after.own - before.own, before.x
    if how == "hold":
        span = after.own.fillna(max(at[-1], times[-1])) - before.own
    else:
        expected = before.x + ((after.x - before.x) * (at - before.own) / span).fillna(0)
    rows, _ = aligned(path, "y", ["x"], align=how, max_gap=gap)
    assert_allclose(rows[:, 1], expected.where(span <= gap), atol=1e-12)


def test_states_are_held_and_nothing_crosses_a_restart():
    t = np.arange(0, 10, 0.1)
    runs = [sparse(y=(t + 0.05, t), mode=(t, k + t // 4), x=(t, t + 100 * k)) for k in (0, 1)]
    pd.concat(runs).to_csv("log.csv", index=False)
    rows, logs = aligned("log.csv", "y", ["mode", "x"])
    assert_array_equal(rows[:, 1], [*t // 4, *1 + t // 4])
    assert_allclose(rows[:, 2], [*t[:-1] + 0.05, np.nan, *t[:-1] + 100.05, np.nan])
    assert "The time goes back in row 202" in " ".join(logs.notes)
    assert aligned("log.csv", "y", ["mode"], align={"mode": "interpolate"})[0][
        39, 1
    ] == pytest.approx(0.5)


def test_dropouts_of_a_channel_at_the_same_rate_are_filled_only_on_request(rng):
    x = np.where(rng.random(200) < 0.05, np.nan, np.arange(200.0))
    pd.DataFrame({"t": np.arange(200) / 8, "x": x, "y": np.arange(200.0)}).to_csv(
        "a.csv", index=False
    )
    assert fit("a.csv", "y", **LINE).skipped_rows == np.isnan(x).sum() > 0
    assert fit(open_table("a.csv", align="interpolate"), "y", **LINE).skipped_rows == 0


def test_a_code_for_missing_is_not_spread_by_interpolation():
    t = np.arange(50.0)
    sparse(y=(t + 0.5, t + 0.5), x=(t, np.where(t == 20, -999, t))).to_csv("a.csv", index=False)
    rows, logs = aligned("a.csv", "y", ["x"])
    assert_allclose(rows[:-1, 1], rows[:-1, 0])
    assert "-999 were taken to mean" in logs.notes[-1]


def test_a_channel_that_is_too_slow_to_follow_is_named(rng):
    t = np.arange(200.0)
    sparse(y=(t + 0.5, t), x=(t, rng.random(200))).to_csv("a.csv", index=False)
    assert "'x' jumps from sample to sample" in " ".join(fit("a.csv", "y", **LINE).remarks)


def test_files_are_matched_by_name_and_each_is_a_group(rng):
    x, day = rng.random((600, 2)), np.arange(600) // 100
    frame = pd.DataFrame({"a [V]": x[:, 0], "b": x[:, 1]})
    frame["y"] = (
        np.sin(3 * x[:, 0]) + x[:, 1] + rng.normal(0, 0.1, 6)[day] + rng.normal(0, 0.01, 600)
    )
    frame[day == 0].assign(extra=x[:100, 0] ** 2).to_csv("day0.csv", index=False)
    for k in range(1, 6):
        own = frame[day == k][["y", "b", "a [V]"]].rename(columns={"a [V]": "A"})
        own.to_parquet(f"day{k}.parquet", index=False)
    expected = fit(frame, "y", groups=day, grid=4)
    opened = [open_table(path) for path in sorted(Path().iterdir())]
    for files in ("day*", ["day0.csv", Path("day[1-5].parquet")], opened):
        result = fit(files, "y", grid=4)
        assert_allclose(result.function.weights, expected.function.weights)
        assert result.cv_rmse == pytest.approx(expected.cv_rmse)
        assert "Not columns of numbers in every file: 'extra'" in result.remarks
    with pytest.raises(InputError, match=r"column of day1.parquet 'extra'"):
        fit("day*", "y", inputs=["extra"])


def test_errors_about_several_files_name_the_file():
    Path("a.csv").write_text("p [bar],y\n0,1\n1,2\n2,3\n")
    Path("b.csv").write_text("p [bar],y\n0,1\n1,inf\n2,3\n")
    Path("c.csv").write_text("p [kPa],y\n0,1\n1,2\n2,3\n")
    Path("d.csv").write_text("p,y\nkPa,V\n0,1\n1,2\n2,3\n")
    for files, message in [
        (["a.csv", "b.csv"], "row 3 of b.csv"),
        (["a.csv", "c.csv"], r"column of c.csv 'p \[bar\]'"),
        (["a.csv", "d.csv"], "is in bar in a.csv, but in kPa in d.csv"),
        (["a.csv", "*.csv"], "a.csv is named 2 times"),
        ("*.txt", "No file matches"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(files, "y", inputs=[0], **LINE)


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("rpm", "1/min", True),
        ("RPM", "min^-1", True),
        ("°C", "degC", True),
        ("N·m", "Nm", True),
        ("µs", "us", True),
        ("m/s²", "m/s^2", True),
        ("V", "mV", False),
        ("°C", "K", False),
        ("rpm", "rad/s", False),
    ],
)
def test_files_must_agree_on_a_unit_however_they_spell_it(one, other, is_same):
    Path("a.csv").write_text(f"x,y\n{one},V\n0,1\n1,2\n2,3\n", "utf-8")
    Path("b.csv").write_text(f"x,y\n{other},V\n0,1\n1,2\n2,3\n", "utf-8")
    if is_same:
        assert fit(["a.csv", "b.csv"], "y", **LINE).rows == 6
    else:
        with pytest.raises(InputError, match="Convert one of them"):
            fit(["a.csv", "b.csv"], "y", **LINE)


def test_memory_does_not_grow_with_the_number_of_files():
    t = np.arange(100_000) / 100
    for k in range(12):
        sparse(y=(t, t), x=(t[::5] + 0.003, np.sin(t[::5]))).to_parquet(f"{k:02}.parquet")

    def peak(pattern):
        tracemalloc.start()
        assert sum(len(block.lines) for block in open_table(pattern).blocks(["y", "x"])) > 0
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak("*.parquet") < 1.1 * peak("0[0-2].parquet")


def test_missing_codes_are_empty_cells():
    Path("a.csv").write_text("x,y,mode\n0,0,a\n1,-999,a\n2,SNA,SNA\n3,6,b\n255,255,b\n5,9.9e37,b\n")
    table = open_table("a.csv", missing={None: [-999, "SNA", 9.9e37], "x": 255})
    assert_array_equal(
        np.isnan(table.read(["x", "y", "mode"]).values).T.nonzero()[1], [4, 1, 2, 5, 2]
    )
    pd.DataFrame({"x": np.float32([1, 9.9e37])}).to_parquet("a.parquet")
    assert_array_equal(open_table("a.parquet", missing=9.9e37).read().values, [[1], [np.nan]])


CONDITIONS = {
    "rpm > 2": [3, 4, 5],
    "1 < RPM <= 3": [2, 3],
    "gear == 'N' or rpm >= 5": [0, 1, 5],
    "gear in (1, '2') && !(rpm = 3)": [2, 4],
    "gear not in ['N']": [2, 3, 4, 5],
    "`oil temp` > -1.5e0 AND rpm ~= 5": [1, 3, 4],
    "not `oil temp [C]` > 0": [0, 1],
    "rpm < `oil temp`": [3, 4, 5],
    "on": [1, 2],
    "stamp >= '2024-03-01 12:00:04'": [4, 5],
}


@pytest.fixture
def drive():
    columns = {"rpm": range(6), "gear": list("NN1223"), "oil temp [C]": [-2, 0, None, 9, 9, 9]}
    stamps = [f"2024-03-01 12:00:0{k}" for k in range(6)]
    pd.DataFrame(columns | {"on": [0, 1, 1, 0, 0, 0], "stamp": stamps}).to_csv("a.csv", index=False)
    return "a.csv"


@pytest.mark.parametrize(("where", "kept"), CONDITIONS.items())
def test_a_condition_keeps_rows(drive, where, kept):
    table = open_table(drive, where=where)
    assert table.read("rpm").values.ravel().tolist() == kept
    assert table.notes[-1].startswith(f"Kept {len(kept)} of 6 rows")


@pytest.mark.parametrize(
    ("where", "message"),
    [
        *[(text, "cannot read") for text in ("open('made', 'w')", "rpm + 1 > 2", "1 < 2", "rpm >")],
        *[(text, "cannot read") for text in ("oil temp > 2", "rpm is 1", "rpm in ()", "(" * 999)],
        ("not " * 490 + "x y", "cannot read"),
        ("rmp > 2", "Did you mean 'rpm'"),
        ("gear == 'P'", "Unknown value of 'gear' 'P'"),
        ("gear > 1", "holds text"),
        ("rpm == 'fast'", "holds numbers"),
        ("rpm > 9", "None of the 6 rows"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_condition_is_refused_and_not_run(drive, where, message):
    with pytest.raises(InputError, match=message):
        open_table(drive, where=where).read("rpm")
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("style", "dates", "start"),
    [
        ("%Y-%m-%d %H:%M:%S", None, "2024-02-01 13:00"),
        ("%Y/%m/%d %H:%M:%S.%f", None, "2024-02-01 13:00"),
        ("%d.%m.%Y %H:%M:%S", None, "2024-02-01 13:00"),
        ("%d-%b-%Y %H:%M:%S", None, "2024-02-01 13:00"),
        ("%d/%m/%Y %H:%M:%S", "day-first", "2024-02-01 13:00"),
        ("%m/%d/%Y %I:%M:%S %p", "month-first", "2024-02-01 13:00"),
        ("%d/%m/%Y %H:%M:%S", None, "2024-02-21 13:00"),
        ("%H:%M:%S", None, "1970-01-01 13:00"),
        ("%I:%M:%S %p", None, "1970-01-01 13:00"),
    ],
)
def test_time_stamps_are_inputs_when_named(style, dates, start):
    stamps = pd.date_range(start, periods=9, freq="7s")
    pd.DataFrame({"at": stamps.strftime(style), "y": range(9)}).to_csv("a.csv", index=False)
    f = fit(open_table("a.csv", dates=dates), "y", inputs="at", **LINE).function
    assert f.domain.ravel().tolist() == [stamps[0].timestamp(), stamps[-1].timestamp()]
    if dates:
        with pytest.raises(InputError, match="--dates day-first"):
            fit("a.csv", "y", inputs="at")


def test_samples_that_mdf_marks_invalid_are_empty():
    asammdf = pytest.importorskip("asammdf")
    t = np.arange(4.0)
    with asammdf.MDF() as mdf:
        mdf.append(
            [
                asammdf.Signal(
                    np.int16(t), t, "V", "u", conversion={"a": 2, "b": 1}, invalidation_bits=t == 2
                )
            ]
        )
        mdf.save("a.mf4")
    table = open_table("a.mf4", align="none")
    assert table.units == ("s", "V")
    assert_array_equal(table.read().values.T, [t, [1, 3, np.nan, 7]])


@pytest.mark.parametrize("form", ["mdf4", "tdms"])
def test_a_damaged_file_or_a_missing_extra_is_named(form, monkeypatch, capfd):
    path = Path(written(form, engine()))
    path.write_bytes(path.read_bytes()[:90])
    with pytest.raises(InputError, match=path.name):
        fit(path, "torque")
    assert capfd.readouterr() == ("", "")
    for library in ("asammdf", "nptdms"):
        monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=r"(MDF|TDMS) file.*pip install (asammdf|nptdms)"):
        open_table(path)


def test_other_binary_formats_are_named():
    np.save("a.npy", np.zeros(9))
    with pytest.importorskip("h5py").File("a.h5", "w") as file:
        file["x"] = [1.0]
    for name, message in {"a.npy": "NumPy array.*numpy.load", "a.h5": "HDF5.*Export"}.items():
        with pytest.raises(InputError, match=message):
            open_table(name)
