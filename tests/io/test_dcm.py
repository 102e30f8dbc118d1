"""DCM files. What is written is checked with the dcmreader package."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from dcmReader.dcm_reader import DcmReader
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import RegularGridInterpolator

from mobydic import InputError, PWASFunction, fit, load, save

MADE_UP = """* A made-up calibration
KONSERVIERUNG_FORMAT 2.0

FESTWERT IDLE
  EINHEIT_W "1/min"
  WERT 800
END

KENNFELD SPARK 3 2
  LANGNAME "Zündwinkel, see KENNFELD LIMIT"
  EINHEIT_W "°"
  ST/X   1000 2000
  ST/X   4000
  ST/Y   20
  WERT   10.00 12.00
  WERT   1.6E+1
  ST/Y   80
  WERT   4.00 8.00 9.00
END

FESTKENNLINIE WARMUP 3
  ST/X   90 20 -30
  WERT   1 1.25 2
END

GRUPPENKENNLINIE LIMIT 2
*SSTX SPEEDS
  WERT   5 7
END

STUETZSTELLENVERTEILUNG SPEEDS 2
  ST/X   0 6000
END
"""


@pytest.fixture(autouse=True)
def dcm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := Path("engine.dcm")).write_text(MADE_UP, "utf-8")
    return path


def read_by_dcmreader(path):
    """Each curve's and map's keyword, and its values by their breakpoints."""
    (reader := DcmReader()).read(str(path))
    found = {}
    for kind, prefix in {"plain": "", "fixed": "fixed_", "group": "group_"}.items():
        for curve in getattr(reader, f"get_{prefix}characteristic_lines")():
            found[curve.name] = kind, {(x,): value for x, value in curve.values.items()}
        for each in getattr(reader, f"get_{prefix}characteristic_maps")():
            rows = each.values.items()
            found[each.name] = kind, {(x, y): v for y, row in rows for x, v in row.items()}
    return found


def test_curves_and_maps_are_read_as_an_ecu_reads_them(dcm):
    expected = RegularGridInterpolator(([1000, 2000, 4000], [20, 80]), [[10, 4], [12, 8], [16, 9]])
    points = np.random.default_rng(0).uniform([1000, 20], [4000, 80], (30, 2))
    assert_allclose(load(dcm, name="SPARK")(points), expected(points))
    assert load(dcm, name="WARMUP")([55, -40]).tolist() == [1.125, 2]
    assert load(dcm, name="LIMIT")(3000) == 6


@given(st.integers(0, 2**32), st.integers(1, 2), st.sampled_from(["plain", "fixed", "group"]))
def test_what_is_written_is_what_dcmreader_reads(tmp_path_factory, seed, axes, kind):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("t") / "new.dcm"
    knots = [np.sort(rng.normal(size=rng.integers(2, 15))) for _ in range(axes)]
    values = rng.normal(size=list(map(len, knots))) * 10.0 ** rng.integers(-20, 20)
    names = {"input_names": ["n [1/min]", "T [°C]"][:axes], "output_names": "KF_1"}
    f = PWASFunction.from_table(knots, values, interpolation="multilinear", **names)
    vertices = map(tuple, f.basis.terms[0].grid.vertices())
    assert read_by_dcmreader(save(f, path, kind=kind)) == {
        "KF_1": (kind, dict(zip(vertices, f.weights, strict=True)))
    }
    assert_array_equal(load(path).weights, f.weights)
    assert load(path).input_names == f.input_names
    assert max(map(len, path.read_text("utf-8").splitlines())) <= 132


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_only_the_numbers_that_change_are_rewritten(dcm, encoding, newline):
    def encoded(text):
        return text.replace("\n", newline).encode(encoding)

    dcm.write_bytes(encoded(MADE_UP))
    spark, warmup = load(dcm, name="SPARK"), load(dcm, name="WARMUP")
    save(replace(spark, weights=[10, 12, 16.5, 4, 8, 9]), dcm)
    save(replace(warmup, weights=[3, 1.25, 1]), dcm)
    expected = MADE_UP.replace("1.6E+1", "16.5").replace("1.25 2", "1.25 3.0")
    assert dcm.read_bytes() == encoded(expected)
    save(replace(spark, input_names=("n", "T [°C]")), dcm, name="COPY")
    assert dcm.read_bytes().startswith(encoded(expected))
    assert dcm.read_bytes().decode(encoding).endswith(f"END{newline}")
    assert_array_equal(load(dcm, name="COPY").weights, spark.weights)


def test_a_plain_entry_may_get_other_breakpoints(dcm):
    dcm.write_text(before := MADE_UP.replace("*SSTX SPEEDS", "  ST/X 0 6000"), "utf-8")
    f = PWASFunction.from_table(
        [[0, 1], [0, 1, 2]], [[1, 2, 3], [4, 5, 6]], interpolation="multilinear"
    )
    after = save(f, dcm, name="SPARK").read_text("utf-8")
    assert after.split("KENNFELD SPARK")[0] == before.split("KENNFELD SPARK")[0]
    assert after.split("END\n")[2:] == before.split("END\n")[2:]
    assert "Zündwinkel" in after
    assert read_by_dcmreader(dcm)["SPARK"][1] == {
        (x, y): 1 + 3 * x + y for x in (0, 1) for y in (0, 1, 2)
    }


def test_a_fit_goes_back_to_the_entry_of_its_base(dcm, rng):
    base, x = load(dcm, name="WARMUP"), rng.uniform(-30, 90, 200)
    Path("log.csv").write_text("T,factor\n" + "".join(f"{t},{base(t) + 1}\n" for t in x))
    result = fit("log.csv", "factor", base=base)
    with pytest.raises(InputError, match=r"breakpoints of WARMUP\. Name the entry"):
        save(result.function, dcm)
    save(result, "new.dcm", template=dcm)
    assert_allclose(load("new.dcm", name="WARMUP").weights, base.weights + 1, atol=1e-3)
    assert dcm.read_text("utf-8") == MADE_UP
    assert load("new.dcm", name="LIMIT")(0) == 5


def test_a_map_with_its_axes_in_the_other_order_is_written_the_right_way_round(dcm):
    values = np.arange(6.0).reshape(2, 3)
    knots = [[20, 80], [1000, 2000, 4000]]
    swapped = PWASFunction.from_table(knots, values, interpolation="multilinear")
    with pytest.raises(InputError, match="has the breakpoints of SPARK"):
        save(swapped, dcm)
    save(swapped, dcm, name="SPARK")
    found, table = load(dcm, name="SPARK").to_table()
    assert [axis.tolist() for axis in found] == knots[::-1]
    assert table.tolist() == values.T.tolist()


def test_what_an_ecu_would_misread_is_not_written(dcm):
    curve = PWASFunction.from_table([0, 1], [2, 3])
    for f, options, message in [
        (curve, {"name": "WARMUP"}, "fixed in the ECU"),
        (curve, {"name": "LIMIT"}, "other tables share"),
        (curve, {"name": "SPARK"}, "has 2 inputs"),
        (curve, {"name": "IDLE"}, "is a FESTWERT"),
        (curve, {"name": "a\nEND"}, "cannot name an entry"),
        (load(dcm, name="LIMIT"), {"kind": "plain"}, "cannot become plain"),
        (PWASFunction.from_table([[0, 1]] * 2, np.eye(2)), {}, "read bilinearly"),
        (PWASFunction.from_table([0, 1], np.eye(2)), {}, "one output"),
    ]:
        with pytest.raises(InputError, match=message):
            save(f, dcm, **options)
    assert dcm.read_text("utf-8") == MADE_UP
    Path("notes.dcm").write_text("my notes")
    with pytest.raises(InputError, match="no DCM file"):
        save(curve, "notes.dcm")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("8.00 9.00", "8.00", "size 3 x 2, but has 3 x 2 breakpoints and 5 values"),
        ("8.00", "8,00", "line 18 has '8,00'"),
        ("9.00\nEND", "9.00", "SPARK in line 9 has no END"),
        ("SPARK 3 2", "SPARK 3", "must state 2 sizes"),
        ("ST/X   4000", "ST/X 1500", "rise or fall"),
        ("ST/Y   20", 'ST_TX/Y "low"', "has text"),
        ("FESTKENNLINIE WARMUP", "FESTKENNLINIE SPARK", "twice"),
        ("SPARK 3", "SPARKS 3", "no entry 'SPARK'. It has SPARKS"),
        ("  WERT   1.6E+1\n  ST/Y   80\n", "  ST/Y   80\n  WERT 16\n", "3 values after each ST/Y"),
    ],
)
def test_a_damaged_entry_is_named_and_spoils_no_other(dcm, old, new, message):
    dcm.write_text(MADE_UP.replace(old, new), "utf-8")
    with pytest.raises(InputError, match=message):
        load(dcm, name="SPARK")
    assert load(dcm, name="LIMIT")(0) == 5
