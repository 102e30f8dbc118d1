"""A table between a map and a projection: its values, and the code that wraps the table's."""

import subprocess

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mobydic
from mobydic import InputError, plot
from mobydic.simplicial import ComposedFunction, Projection
from mobydic.simplicial.projection import Stage
from tests.export.support import needs


def random_composed(seed, outputs=2, with_table=True):
    rng = np.random.default_rng(seed)
    domain = rng.normal(size=3) + rng.uniform(0.5, 2, (2, 3)) * [[-1], [1]]
    stages = []
    for direction in rng.normal(size=(2, outputs)):
        rows = rng.normal(size=(4, 3 + outputs))
        rows[:, 3:] += np.outer(1 - rows[:, 3:] @ direction, direction) / (direction @ direction)
        lower, upper = rng.uniform(1, 6, (2, 4)) * [[-1], [1]]
        stages.append(Stage(direction, rows, np.append(-np.inf, lower[1:]), upper))
    parts = {"affine": rng.normal(size=(outputs, 4))}
    if with_table:
        knots = [[-3, -1, 0.5, 3], [-2, 0, 2]]
        parts["table"] = mobydic.PWASFunction.from_table(knots, rng.normal(size=(4, 3, outputs)))
        parts["coordinates"] = rng.normal(size=(2, 4))
    box = rng.uniform(2, 4, (2, outputs)) * [[-1], [1]]
    return ComposedFunction(domain, Projection(box, tuple(stages)), **parts)


def points_around(f, count=300):
    low, high = f.domain
    return np.random.default_rng(0).uniform(low - 0.3, high + 0.3, (count, f.inputs))


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_values_and_slopes_follow_the_definition(seed):
    f = random_composed(seed)
    X = points_around(f, 20)
    for point, value in zip(X, f(X), strict=True):
        x = np.clip(point, *f.domain)
        y = f.affine @ [*x, 1] + f.table(f.coordinates @ [*x, 1])
        for stage in f.projection.stages:
            t = 0.0
            for row, low, high in zip(stage.rows, stage.lower, stage.upper, strict=True):
                t = np.clip(t + row @ [*x, *y], low, high) - row @ [*x, *y]
            y = y + t * stage.direction
        np.testing.assert_allclose(value, np.clip(y, *f.projection.box), atol=1e-10)
    differences = np.stack([(f(X + 1e-8 * way) - f(X)) / 1e-8 for way in np.eye(3)], axis=2)
    np.testing.assert_allclose(f.gradient(X), differences, rtol=1e-4, atol=1e-4)
    assert np.isnan(f([np.nan, 0, 0])).all()


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(4, 32), st.booleans(), st.booleans())
def test_fixed_point_is_within_its_bound_and_its_limits(
    tmp_path_factory, seed, bits, signed, stated
):
    f = random_composed(seed, 1 + seed % 2, with_table=seed % 3)
    scalings = {}
    if stated:
        pair = 21.3 / 2**bits, 0.0 if signed else -10.5
        scalings = {"input_scaling": pair, "output_scaling": pair} if bits > 5 else {}
    folder = tmp_path_factory.mktemp("vhdl")
    report = mobydic.export_vhdl(f, folder, bits=bits, signed=signed, **scalings)
    model, X = report.model, points_around(f)
    codes = model.x.encode(X)
    values = model.y.decode(model(codes))
    assert (np.abs(values - f(model.x.decode(codes))) <= report.rounding_error).all()
    assert (np.abs(values - f(X)) <= report.rounding_error + report.input_error).all()
    np.testing.assert_allclose(np.clip(values, *f.projection.box), values, rtol=1e-14)


@needs("gcc")
@pytest.mark.parametrize("dtype", ["float", "double", "int16", "uint32"])
@pytest.mark.parametrize("with_table", [False, True])
def test_the_c_is_one_file_that_follows_python(dtype, with_table, tmp_path):
    f = random_composed(1, with_table=with_table)
    report = mobydic.export_c(f, tmp_path, "law", dtype)
    assert [path.name for path in report.files] == ["law.h", "law.c", "law_test.c"]
    assert (report.verify(sanitize=dtype == "uint32").error <= report.rounding_error).all()
    assert report.rounding_error.max() < {"double": 1e-10, "int16": 0.1}.get(dtype, 0.01)
    subprocess.run(["gcc", "-DLAW_TEST_MAIN", *report.files[1:]], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)
    if dtype == "float":
        values = report.run(points_around(f)).astype(float)
        np.testing.assert_array_equal(np.clip(values, *f.projection.box), values)


@needs("ghdl")
@pytest.mark.parametrize("architecture", ["fast", "small"])
@pytest.mark.parametrize(("bits", "signed", "with_table"), [(12, True, True), (32, False, False)])
def test_the_vhdl_gives_every_bit_on_time(architecture, bits, signed, with_table, tmp_path):
    f = random_composed(2, with_table=with_table)
    for _ in range(2):  # the second replaces the first
        report = mobydic.export_vhdl(
            f, tmp_path, "law", bits, architecture=architecture, signed=signed
        )
    assert (report.verify(points_around(f, 25)).error <= report.rounding_error).all()


@needs("octave")
@pytest.mark.parametrize("with_table", [False, True])
def test_the_m_file_follows_python(with_table, tmp_path):
    f = random_composed(3, with_table=with_table)
    X = np.vstack([points_around(f), [np.nan, 0, 0]])
    for _ in range(2):
        mobydic.export_matlab(f, tmp_path, "law")
    np.savetxt(tmp_path / "x.txt", X)
    script = "y = law(load('x.txt')); save('-ascii', '-double', 'y.txt', 'y')"
    subprocess.run(["octave", "--no-gui", "-q", "--eval", script], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.loadtxt(tmp_path / "y.txt"), f(X), atol=1e-11)


def test_it_saves_and_plots_whole_and_is_never_taken_for_its_table(tmp_path):
    f = random_composed(4)
    X = points_around(f)
    np.testing.assert_array_equal(mobydic.load(mobydic.save(f, tmp_path / "f.json"))(X), f(X))
    along, values = plot.curve(f, input=0, at={1: 0.1, 2: 0.2}, output=1).lines[0].get_data()
    np.testing.assert_allclose(values, f([[x, 0.1, 0.2] for x in along])[:, 1])
    assert plot.terms(f, X)[0].get_xlabel() == plot.partition(f, X).get_xlabel() == "z0"
    plt.close("all")
    for suffix in ("csv", "mat"):
        with pytest.raises(InputError, match="not a table on a grid"):
            mobydic.save(f, tmp_path / f"f.{suffix}")
    with pytest.raises(InputError, match="is for a plain table"):
        mobydic.export_c(f, tmp_path, storage="ram")
    with pytest.raises(InputError, match="more than the tolerance"):
        mobydic.export_c(f, tmp_path, tolerance=1e-9)
    bits = mobydic.export.word_length(f, 0.05)
    assert np.abs(mobydic.export_vhdl(f, tmp_path, bits=bits).model.predict(X) - f(X)).max() < 0.05
