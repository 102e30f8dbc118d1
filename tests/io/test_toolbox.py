"""Functions as the toolbox's D, P and w."""

from dataclasses import replace

import matio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat, savemat

from mobydic import InputError, PWASFunction, load, save
from mobydic.matlab import dropin, pwas
from tests.export.support import FUNCTIONS, random_function, random_points
from tests.octave import cell, needs_octave, octave
from tests.sensors.plants import random_sensor

NAMES = st.text(st.characters(exclude_categories=["Cs", "Cc"]), max_size=5)
D, W = np.array([[0.0, 0], [2, 1]]), np.array([[0.0, 2, 4, 3, 5, 7]]).T  # 2 x + 3 y
HD, KD = np.vstack([np.eye(2), -np.eye(2)]), np.array([[2.0, 1, 0, 0]]).T
NONE = np.empty((0, 0))


def assert_plane(f):
    assert_allclose(f([[0.5, 0.5], [2, 0.25], [3, 0]]), [2.5, 4.75, np.nan])


@given(FUNCTIONS, st.sampled_from(["clamp", "extend", "nan", "raise"]), st.data())
def test_every_bit_comes_back(tmp_path_factory, f, outside, data):
    names = data.draw(st.none() | st.lists(NAMES, min_size=f.inputs, max_size=f.inputs))
    weights = f.weights.reshape(f.basis.size, -1) if data.draw(st.booleans()) else f.weights
    f = replace(f, weights=weights, outside=outside, input_names=names)
    back = load(save(f, tmp_path_factory.mktemp("mat") / "f.mat"))
    assert_array_equal(back.weights, f.weights, strict=True)
    assert (back.inputs, back.outside, back.input_names) == (f.inputs, outside, f.input_names)
    for ours, theirs in zip(back.basis.terms, f.basis.terms, strict=True):
        assert ours.columns == theirs.columns
        assert [k.tolist() for k in ours.grid.knots] == [k.tolist() for k in theirs.grid.knots]


def test_the_variables_are_those_of_the_constructor(tmp_path):
    f = random_function(1, [[0, 1, 2]], outputs=2)
    saved, X = loadmat(save(f, tmp_path / "f.mat")), random_points(f, 20)
    assert_array_equal(pwas(saved["D"], saved["P"], saved["w"]).eval(X), f(X))


@pytest.mark.parametrize("knots", [np.linspace(0, 0.3, 4), [0, 0.1, 0.2, 0.3]])
def test_an_even_grid_is_saved_as_counts_and_keeps_every_bit(knots, tmp_path):
    path = save(PWASFunction.from_table([knots, [0, 1]], np.eye(4, 2)), tmp_path / "f.mat")
    saved = {name: value for name, value in loadmat(path).items() if name[0] != "_"}
    assert_array_equal(saved["P"], [[3.0, 1.0]], strict=True)
    assert_array_equal(load(path).basis.terms[0].grid.knots[0], knots)
    savemat(path, saved | {"D": 2 * saved["D"]})
    assert_array_equal(load(path).domain, [[0, 0], [0.6, 2]])


def test_a_file_cut_between_two_variables_is_an_error(tmp_path):
    f = random_function(2, [[2, 0], [1]], outputs=2, input_names=["a", "b", "c"])
    whole, ends = save(f, tmp_path / "f.mat").read_bytes(), [128]
    while ends[-1] < len(whole):  # each variable starts with its type and its length
        ends.append(ends[-1] + 8 + int.from_bytes(whole[ends[-1] + 4 : ends[-1] + 8], "little"))
    assert len(ends) > 8
    for end in ends[:-1]:
        (tmp_path / "cut.mat").write_bytes(whole[:end])
        with pytest.raises(InputError):
            load(tmp_path / "cut.mat")


@needs_octave
def test_octave_rebuilds_a_sum_and_reads_its_names(tmp_path):
    f = random_function(2, [[2, 0], [1]], input_names=["T °C", "速度", "=1"])
    save(f, tmp_path / "f.mat")
    script = """
        load f.mat; out.y = 0;
        for k = 1:numel(w), out.y += eval(pwas(D{k}, P{k}, w{k}), X(:, columns{k})); end
        out.same = isequal(input_names, {'T °C', '速度', '=1'});
    """
    X = random_points(f, 20)
    out = octave(script, tmp_path, {"X": X}, path=[dropin.folder()])
    assert_allclose(out["y"], f(X), atol=1e-13)
    assert out["same"]


@needs_octave
def test_files_that_octave_saved(tmp_path):
    script = """
        P = [2 1]; save -v4 counts4.mat D P w; save -v6 counts6.mat D P w;
        P = {0:2; [0; 1]}; input_names = {'speed'; 'load'}; save -v7 knots.mat P w input_names;
        D = {[0; 2], [0; 1]}; P = 1; w = {[0 4], [0; 3]}; save -v7 sum.mat D P w;
        s = struct(pwas([0 0; 2 1], [2 1], [0 2 4 3 5 7])); save -v7 struct.mat s;
    """
    octave(script, tmp_path, {"D": D, "w": W}, path=[dropin.folder()])
    for name in ("counts4", "counts6", "knots", "sum", "struct"):
        assert_plane(load(tmp_path / f"{name}.mat"))
    assert load(tmp_path / "knots.mat").input_names == ("speed", "load")


@pytest.mark.parametrize("version", ["v7", "v7.3"])
@pytest.mark.parametrize(
    "variables",
    [
        {"D": D, "P": np.array([[2.0, 1]]), "w": W},
        {"D": D, "np": np.array([[2, 1]], np.uint8), "W": W.T},
        {"D": D, "P": cell(np.array([[0.0, 1, 2]]), np.ones((1, 1))), "w": W},
        {"domain": {"xmin": D[:1], "xmax": D[1:]}, "P": np.array([[2.0, 1]]), "W": W},
        {
            "f": {
                "domain": {"Hd": HD, "Kd": KD},
                "P": cell(np.array([[0.0, 1, 2]]), np.array([[0.0, 1]])),
                "w": W,
            }
        },
        {"domain": {"Hd": 2 * HD[::-1], "Kd": 2 * KD[::-1]}, "P": NONE, "np": D[1:].T, "w": W},
        {"Hd": HD, "Kd": KD, "np": D[1:], "w": W},
        {"model": {"D": D, "P": np.array([[2.0, 1]]), "w": W}},
    ],
)
def test_the_forms_that_people_save(tmp_path, version, variables):
    matio.save_to_mat(tmp_path / "f.mat", variables, version=version)
    assert_plane(load(tmp_path / "f.mat"))


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"D": D, "P": 1, "X": 1}, "has no w. It has: D, P, X"),
        ({"P": [2, 1], "w": W}, "needs the domain D"),
        ({"D": D, "P": [2, 2], "w": W}, "each of the 9 vertices"),
        ({"D": D, "P": [2, 1], "w": W * np.nan}, "w must be finite"),
        ({"D": D, "P": [2, 1], "w": W, "outside": "wrap"}, "Unknown outside rule"),
        ({"D": D, "P": [2, 1], "w": W, "input_names": cell(1, 2)}, "must be 2 strings"),
        ({"D": D, "P": [2, 1], "w": cell(W, W)}, "D must be a cell array of 2"),
        ({"D": cell(D), "P": 1, "w": cell(W[:4]), "columns": cell([0, 1])}, "at least 1"),
        ({"D": D, "P": [2, 1], "w": W, "columns": cell([1, 2]), "inputs": 1e9}, "at most 10000"),
        ({"D": D, "P": [2, 1], "w": W, "columns": cell([1, 1e12])}, "at most 10000"),
        ({"D": D, "P": [2, 1], "w": W, "columns": cell(cell(1, [1, 2]))}, "columns must be an"),
        ({"D": {"xmin": cell(1, [1, 2]), "xmax": 1}, "P": 1, "w": W}, "D.xmin must be an"),
        ({"domain": {"Hd": HD + 1, "Kd": KD}, "P": 1, "w": W}, "must describe a box"),
        ({"domain": {"Hd": HD[1:], "Kd": KD[1:]}, "P": 1, "w": W}, "must be finite"),
        ({"domain": {"low": 0}, "P": 1, "w": W}, "xmin and xmax, or Hd and Kd"),
        ({"D": D, "P": 1e9, "w": W}, "[Tt]he limit is"),
        ({"D": D, "P": 1, "w": np.empty((0, 0), object)}, "w is empty"),
    ],
)
def test_a_file_with_no_function_says_why(tmp_path, variables, message):
    savemat(tmp_path / "f.mat", variables)
    with pytest.raises(InputError, match=f"f.mat holds no usable function.*{message}"):
        load(tmp_path / "f.mat")


def test_a_sensor_is_refused_and_the_old_file_stays(tmp_path):
    path = save(PWASFunction.from_table([0, 1], [3, 4]), tmp_path / "f.mat")
    with pytest.raises(InputError, match="a sensor is more"):
        save(random_sensor(0), path)
    assert load(path)(0.5) == 3.5
