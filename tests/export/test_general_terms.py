"""Multilinear tables, products and categories as C, VHDL and MATLAB, against Python."""

import re
import subprocess

import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from mobydic import Basis, Grid, InputError, PWASFunction, export_c, export_matlab, export_vhdl
from mobydic.simplicial.levels import Levels
from mobydic.simplicial.times import Factor
from tests import oracles
from tests.export.support import needs
from tests.octave import failure, needs_octave, octave

INTERPOLATIONS = ["simplicial", "multilinear"]
GEARS = Levels(("-1", "2", "3", "park"))


def random_function(seed, interpolation, outside="clamp", *, products=True):
    """Three numbers, a gear and a mere factor. Some terms have one of two factors."""
    rng = np.random.default_rng(seed)
    knots = [*oracles.random_knots(rng, 3, most=3), GEARS.codes]
    groups = [(0, 3, 1), (2,), (1, 2, 0), (0,)]
    factors = [None, Factor(4, -20.0, 10.0), Factor(4, -20.0, 10.0), Factor(0, *knots[0][[0, -1]])]
    basis = Basis(
        [(Grid(knots[k] for k in group), group) for group in groups],
        5,
        interpolation=interpolation,
        factors=factors if products else None,
        levels={3: GEARS},
    )
    weights = rng.normal(size=(basis.size, 1 + seed % 2))
    return PWASFunction(basis, weights, outside=outside, input_names=("a", "b", "c", "gear", "I"))


def points_around(f, count=300, reach=0.0):
    rng, (low, high) = np.random.default_rng(1), np.nan_to_num(f.domain, posinf=1, neginf=0)
    X = low + (high - low) * rng.uniform(-reach, 1 + reach, (count, f.inputs))
    X[:, 3] = rng.choice(GEARS.codes, count)
    return X


@pytest.mark.exhaustive(sample=5)
@needs("gcc")
@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize(("seed", "outside"), [(0, "clamp"), (1, "extend"), (2, "nan")])
def test_floating_point_follows_python(tmp_path, interpolation, seed, outside):
    f = random_function(seed, interpolation, outside)
    X = points_around(f, reach=0.1)
    report = export_c(f, tmp_path, dtype="double")
    np.testing.assert_allclose(report.run(X), f(X), rtol=1e-9, atol=1e-9)
    X[:, 3] = 0
    assert np.isnan(report.run(X)).all()
    report.verify()
    export_c(f, tmp_path, dtype="float").verify(sanitize=True)


@needs("gcc")
@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize(("seed", "dtype"), [(0, "int16"), (1, "int32"), (2, "int32")])
def test_fixed_point_equals_its_model_and_keeps_its_bound(tmp_path, interpolation, seed, dtype):
    f = random_function(seed, interpolation)
    report = export_c(f, tmp_path, dtype=dtype)
    assert (report.model.x.step[3], report.model.x.offset[3]) == (1, 0)
    assert (report.verify(sanitize=True).error <= report.rounding_error).all()
    assert (report.model.error_codes <= 1).all()
    X = points_around(f)
    assert (abs(report.model.predict(X) - f(X)) <= report.worst_error + report.input_error).all()


@needs("gcc")
def test_a_bilinear_map_on_an_ecus_scalings_equals_scipys(tmp_path):
    knots = [np.geomspace(600, 6500, 16).round(), np.linspace(10, 160, 16)]
    values = np.random.default_rng(0).uniform(-10, 45, (16, 16))
    f = PWASFunction.from_table(knots, values, interpolation="multilinear")
    scalings = {"input_scaling": [(1, 0), (0.125, 0)], "output_scaling": (0.01, -20)}
    report = export_c(f, tmp_path, dtype="uint16", **scalings)
    codes = np.random.default_rng(1).integers([600, 80], [6501, 1281], (5000, 2))
    exact = (RegularGridInterpolator(knots, values)(codes * [1, 0.125]) + 20) / 0.01
    assert abs(report.run(codes) - exact).max() <= 1
    assert report.operations["weights read"] == 4


@needs("gcc")
@pytest.mark.parametrize("options", [{}, {"dtype": "int32", "input_scaling": (2**-12, 0)}])
def test_a_program_names_a_level_by_its_enum(tmp_path, options):
    f = random_function(0, "multilinear")
    report = export_c(f, tmp_path, name="drive", **options)
    (tmp_path / "main.c").write_text(
        '#include "drive.h"\n'
        "int main(void) { enum drive_gear_level gear = DRIVE_GEAR_PARK;\n"
        "return gear != 4 || DRIVE_GEAR_MINUS_1 != -1 || DRIVE_GEAR_3 != 3 || drive_self_test(); }"
    )
    subprocess.run(["gcc", "main.c", "drive.c", "drive_test.c"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)
    assert '-1 for "-1", 2 for "2", 3 for "3", 4 for "park"' in str(report)


@needs("gcc")
@pytest.mark.parametrize("labels", [("a b", "a-b"), ("低", "高"), ("*/ float", "x")])
def test_labels_that_make_no_identifiers_are_numbered(tmp_path, labels):
    basis = Basis([(Grid([[0, 1]]), [0])], levels={0: Levels(labels)})
    report = export_c(PWASFunction(basis, [5, 7], input_names=("read",)), tmp_path)
    assert re.findall(r"TABLE_X0_LEVEL_\d = (\d)", report.files[0].read_text()) == ["0", "1"]
    assert report.run(list(labels)).tolist() == [5, 7]


@needs_octave
def test_matlab_follows_python(tmp_path):
    rules = ["clamp", "extend", "nan"]
    cases = [(seed, kind, rule) for kind in INTERPOLATIONS for seed, rule in enumerate(rules)]
    functions = {f"f{k}": random_function(*case) for k, case in enumerate(cases)}
    points = {f"x{name}": points_around(f, reach=0.1) for name, f in functions.items()}
    for name, f in functions.items():
        export_matlab(f, tmp_path, name)
        points[f"x{name}"][np.diag_indices(5)] = np.nan
    script = "".join(f"out.{name} = {name}(x{name});\n" for name in functions)
    out = octave(script + failure("f0([0 0 0 1 0])", "unknown"), tmp_path, points)
    for name, f in functions.items():
        np.testing.assert_allclose(out[name], f(points[f"x{name}"]).squeeze(), 1e-9, 1e-9)
    assert "unknown level 1 in row 1, column 4" in out["unknown"]


@needs("ghdl")
def test_vhdl_takes_levels_and_refuses_the_rest(tmp_path):
    export_vhdl(random_function(0, "simplicial", products=False), tmp_path, bits=10).verify()
    with pytest.raises(InputError, match="VHDL reads a table on simplices"):
        export_vhdl(random_function(0, "multilinear", products=False), tmp_path / "none")
    with pytest.raises(InputError, match="VHDL takes no term that is multiplied"):
        export_vhdl(random_function(0, "simplicial"), tmp_path / "none")
    assert not (tmp_path / "none").exists()


def test_levels_that_no_code_can_hold_are_refused(tmp_path):
    with pytest.raises(InputError, match="cannot hold the levels of input 3"):
        export_c(random_function(0, "simplicial"), tmp_path, dtype="uint16")
    halves = Basis([(Grid([[0.5, 1]]), [0])], levels={0: Levels(("0.5", "1"))})
    with pytest.raises(InputError, match="must be whole"):
        export_c(PWASFunction(halves, [1, 2]), tmp_path)
