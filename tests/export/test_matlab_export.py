"""The .m export, run under Octave against the Python function."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import mobydic
from mobydic import InputError, PWASFunction, export_matlab
from mobydic.control.sensors.signals import Tap
from mobydic.export import identifier
from mobydic.export.names import RESERVED
from mobydic.matlab import dropin
from tests.export.support import FUNCTIONS, random_function, random_points
from tests.octave import failure, needs_octave, octave
from tests.sensors.plants import drive, random_sensor

PLANE = PWASFunction.from_table([[0, 1], [0, 1]], [[0, 3], [2, 5]])


def exported_values(f, X, folder):
    export_matlab(f, folder)
    return octave("out.y = lookup_table(X);", folder, {"X": X})["y"]


def awkward_points(f):
    """Points inside, outside, on the edges, one rounding step past them, and not finite."""
    X = np.vstack([random_points(f, 60), random_points(f, 60, reach=0.4)])
    low, high = np.where(np.isfinite(f.domain), f.domain, 0)
    for k in range(f.inputs):
        edges = [low[k], high[k], np.nextafter(low[k], -np.inf), np.nextafter(high[k], np.inf)]
        X[7 * k : 7 * k + 7, k] = [*edges, np.nan, np.inf, -np.inf]
    return X


@needs_octave
@settings(max_examples=25)
@given(FUNCTIONS, st.sampled_from(["clamp", "extend", "nan"]))
def test_any_function_gives_pythons_values(tmp_path_factory, f, outside):
    f = replace(f, outside=outside)
    X, size = awkward_points(f), np.abs(f.weights).max(axis=0)
    values = exported_values(f, X, tmp_path_factory.mktemp("m"))
    assert_allclose(values / size, f(X) / size, rtol=0, atol=1e-13)


@needs_octave
def test_a_large_table_keeps_every_bit_and_many_rows_their_order(tmp_path, rng):
    knots = [np.cumsum(rng.uniform(0.1, 1, count)) for count in (200, 180)]
    values = rng.normal(size=(200, 180, 2)) * [1e-7, 1e9]
    values[-1], values[:, -1] = 0, 0  # a last knot is reached by adding a rise, which rounds
    f = PWASFunction.from_table(knots, values)
    assert_array_equal(exported_values(f, f.basis.terms[0].grid.vertices(), tmp_path), f.weights)


@needs_octave
@settings(max_examples=10)
@given(st.lists(st.floats(-9, 0), min_size=1, max_size=60))
def test_crowded_knots_are_searched_right(tmp_path_factory, powers):
    knots = np.cumsum([0, *10.0 ** np.array(powers)])
    f = PWASFunction.from_table(knots, np.random.default_rng(0).uniform(-1, 1, len(knots)))
    x = np.concatenate([knots, knots[1:] - np.diff(knots) / 3, np.nextafter(knots, -1), [99]])
    values = exported_values(f, x, tmp_path_factory.mktemp("m"))
    assert_allclose(values, np.interp(x, knots, f.weights), rtol=0, atol=1e-13)


@needs_octave
def test_the_known_values_outside(tmp_path):
    for rule in ("clamp", "extend", "nan", "raise"):
        export_matlab(replace(PLANE, outside=rule), tmp_path, f"by_{rule}")
    script = "out.y = [by_clamp([2 .5]), by_extend([2 .5]), by_nan([2 .5]), by_raise([NaN .5])];"
    out = octave(script + failure("by_raise([0 0; 0.5 2])", "error"), tmp_path)
    assert_array_equal(out["y"], [3.5, 5.5, np.nan, np.nan])
    assert out["error"].startswith("mobydic:OutsideDomainError x has 2 in row 2, column 2")


@needs_octave
def test_shapes_and_types_of_arguments(tmp_path):
    export_matlab(PLANE, tmp_path, "plane")
    export_matlab(PWASFunction.from_table([0, 1, 10], [0, 2, 20]), tmp_path, "curve")
    script = """
        out.y = [plane([0.5; 1]), plane(int8([1 1])), plane(single([0.5 0])), plane([true false])];
        out.sizes = [size(plane([])), size(plane(zeros(2))), size(curve(1:3))];
        out.matrix = curve([1 2; 3 4]);
    """
    out = octave(
        script + failure("plane(ones(2, 3))", "wide") + failure("plane('ab')", "text"), tmp_path
    )
    assert_array_equal(out["y"], [4, 5, 1, 2])
    assert_array_equal(out["sizes"], [0, 1, 2, 1, 1, 3])
    assert_allclose(out["matrix"], [[2, 4], [6, 8]])
    assert "2 columns, not the size [2 3]" in out["wide"]
    assert "real numbers" in out["text"]


@needs_octave
def test_a_fit_exports(tmp_path, rng):
    X = rng.random((200, 2))
    fit = mobydic.fit(X, np.sin(3 * X[:, 0]) * X[:, 1], grid=4)
    assert_allclose(exported_values(fit, X, tmp_path), fit.function(X), atol=1e-14)


@needs_octave
@pytest.mark.parametrize(("nu", "ny", "nz"), [(1, 0, 1), (0, 2, 2), (2, 1, 1)])
def test_a_sensor_runs_freely(tmp_path, rng, nu, ny, nz):
    sensor = random_sensor(3, nu, ny, nz, limit=0.2)
    (u, y), z0 = drive(sensor, rng, 40, reach=1.2), rng.uniform(-1, 1, (3, nz))
    (u if nu else y)[[0, 9, 10, 20], 0] = np.nan, np.nan, np.inf, 50
    z0[1, 0] = np.nan
    export_matlab(sensor, tmp_path, "sensor")
    signals = {"u": u if nu else [], "y": y if ny else [], "z0": z0}
    script = "out.a = sensor(u, y); out.b = sensor(u, y, z0); out.c = sensor(u, y, 0.1);"
    out = octave(script, tmp_path, signals)
    for field, first in zip("abc", (None, z0, 0.1), strict=True):
        assert_allclose(out[field], sensor.run(u, y, first).estimate, atol=1e-13)


@needs_octave
@pytest.mark.parametrize("taps", [[Tap(0, 2)], [Tap(0, 0), Tap(1, 3)]])
def test_a_sensor_with_slow_or_no_feedback(tmp_path, rng, taps):
    shape = (3,) * len(taps)
    function = PWASFunction.from_table([[-1, 0.2, 1]] * len(taps), rng.uniform(-1, 1, shape))
    limits = [[-np.inf], [np.inf]]
    sensor = replace(random_sensor(0, ny=0), function=function, taps=tuple(taps), limits=limits)
    export_matlab(sensor, tmp_path, "sensor")
    u = rng.uniform(-1, 1, 20)
    out = octave("out.z = sensor(u); out.none = size(sensor([]));", tmp_path, {"u": u})
    assert_allclose(out["z"], sensor.simulate(u), atol=1e-14)
    assert_array_equal(out["none"], [0, 1])


@needs_octave
def test_names_stay_text(tmp_path):
    names = ("a\nerror('ran')", "%{\r°C' ... \u2028disp(1)")
    f = replace(PLANE, input_names=names, output_names=("%}\nend",))
    folder = tmp_path / "it's a $folder"
    report = export_matlab(f, folder, input_units=names)
    assert report.files[0].read_bytes().isascii()
    assert octave("out.y = lookup_table([1 1]);", folder)["y"] == 5
    assert "4 weights on 2 x 2 knots" in str(report)


@pytest.mark.parametrize("name", ["end", "endif", "max", "2d", "a b", "../a", "a" * 64, ""])
def test_a_bad_name_is_refused_with_a_good_one(tmp_path, name):
    with pytest.raises(InputError, match="cannot be used in MATLAB"):
        export_matlab(PLANE, tmp_path, name)
    assert not list(tmp_path.iterdir())
    assert export_matlab(PLANE, tmp_path, identifier(name, "MATLAB")).files[0].exists()


@needs_octave
def test_the_name_of_the_c_export_works_too(tmp_path):
    assert "built-in table" in str(export_matlab(PLANE, tmp_path, name="table"))
    assert octave("out.y = table([1 1]);", tmp_path)["y"] == 5


def test_what_is_no_function_is_refused(tmp_path):
    with pytest.raises(InputError, match="not str"):
        export_matlab("model.json", tmp_path)
    with pytest.raises(InputError, match="takes no input_units"):
        export_matlab(random_sensor(0), tmp_path, input_units=["V"])


def every_kind_of_export(folder):
    large = PWASFunction.from_table(np.arange(20_000), np.arange(20_000))
    models = [large, random_function(0, [[0, 2], [2]], outputs=2), random_sensor(0)]
    return [export_matlab(f, folder, f"model{k}").files[0] for k, f in enumerate(models)]


@needs_octave
def test_no_name_can_hide_a_function_that_the_code_calls(tmp_path):
    code = "".join(path.read_text() for path in every_kind_of_export(tmp_path))
    words = set(re.findall(r"\b[A-Za-z]\w*", re.sub(r"(?<![\w)\]])'.*?'|%.*", "", code)))
    script = "out.known = cellfun(@(w) any(exist(w) == [2 5]) || iskeyword(w), cellstr(words));"
    known = octave(script, tmp_path, {"words": sorted(words)})["known"]
    called = {word for word, found in zip(sorted(words), known, strict=True) if found}
    own = {"columns", "history", "i", "j", "model0", "model1", "model2"}
    assert {"accumarray", "cummax"} < called
    assert {word for word in called if not RESERVED["MATLAB"].fullmatch(word)} <= own


@pytest.mark.exhaustive
def test_all_code_parses_as_matlab(tmp_path):
    files = [*every_kind_of_export(tmp_path), *dropin.folder().rglob("*.m")]
    parser = [sys.executable, "-m", "miss_hit_core.mh_style", "--single", "--no-style"]
    done = subprocess.run(
        [*parser, "--input-encoding", "ascii", *files], capture_output=True, text=True
    )
    assert f"{len(files)} file(s) analysed, everything seems fine" in done.stdout, done.stdout
