"""generateC and generateVHDL, driven by programs written for the toolbox's interfaces."""

import os
import re

import numpy as np
import pytest

from mobydic import InputError
from mobydic.matlab import nonlinFunction, pwas, pwasFunction
from tests.export.support import STRICT, needs, run, watch_interface

SQUARE = {"xmin": [0, 0], "xmax": [1, 1]}
UNEVEN = [[0, 0.1, 1], [0, 0.7, 1]]
RIDGE = pwasFunction(SQUARE, UNEVEN, [0, 0, 0, 1, 1, 1, 0, 0, 0])
TWO_OUTPUTS = pwasFunction(SQUARE, UNEVEN, np.random.default_rng(0).normal(900, 20, (9, 2)))

CALLER = """
#include <stdio.h>
#include "pwas_fun.h"
void calculatePWAS(float *x, float *u);
int main(void)
{
    float x[nDim] = {0.5f, 0.5f}, u[nY];
    calculatePWAS(x, u);
    printf("%d %d %d %.9g %.9g ", nDim, nY, nWeight, u[0], u[1]);
    x[0] = -0.5f;
    calculatePWAS(x, u);
    printf("%g", u[0]);
}
"""
BENCH = """
library ieee;
use ieee.std_logic_1164.all;
use ieee.numeric_std.all;
entity bench is end;
architecture plain of bench is
  signal clk, reset, start, done : std_logic := '0';
  signal x1, x2 : std_logic_vector({x_bits} - 1 downto 0);
  signal y1 : std_logic_vector({y_bits} - 1 downto 0);
begin
  circuit : entity work.pwasFunction port map (clk, '1', reset, start, x1, x2, y1, done);
  process
    procedure ask(a, b : integer) is
      variable cycles : natural := 0;
    begin
      x1 <= std_logic_vector(to_{x_kind}(a, x1'length));
      x2 <= std_logic_vector(to_{x_kind}(b, x2'length));
      start <= '1';
      loop
        wait for 1 ns; clk <= '1'; wait for 1 ns; clk <= '0';
        start <= '0';
        cycles := cycles + 1;
        exit when done = '1';
      end loop;
      report "result " & to_string(to_integer({y_kind}(y1))) & " " & to_string(cycles);
    end;
  begin
    wait for 1 ns;
    reset <= '1';
    {calls}
    wait;
  end process;
end;
"""


def simulate(result, codes):
    """Return the decoded values at input codes, from a bench that knows only the ports."""
    model, folder = result["report"].model, result["folder"]
    words = {"x_bits": model.x.word.bits, "y_bits": model.y.word.bits}
    for port, word in (("x", model.x.word), ("y", model.y.word)):
        words[f"{port}_kind"] = "signed" if word.signed else "unsigned"
    calls = "".join(f"ask({a:.0f}, {b:.0f});\n" for a, b in codes)
    with open(f"{folder}/bench.vhd", "w") as file:
        file.write(BENCH.format(calls=calls, **words))
    run("ghdl", "-a", "--std=08", "pwasFunction.vhd", "bench.vhd", folder=folder)
    said = run("ghdl", "--elab-run", "--std=08", "bench", folder=folder)
    outputs, cycles = np.array(re.findall(r"result (\S+) (\d+)", said), int).T
    assert (cycles == result["latency"]).all()
    return result["scale_u"]["A"] * outputs + result["scale_u"]["b"]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@needs("gcc")
def test_generate_c_has_the_toolbox_files_macros_and_entry_point(tmp_path):
    result = TWO_OUTPUTS.generateC({"folder": "out", "generateMain": 0})
    assert sorted(os.listdir("out")) == ["pwas_fun.c", "pwas_fun.h"]
    (tmp_path / "out/caller.c").write_text(CALLER)
    run("gcc", *STRICT, "caller.c", "pwas_fun.c", folder="out")
    printed = np.array(run("./a.out", folder="out").split(), float)
    np.testing.assert_allclose(
        printed, [2, 2, 9, *TWO_OUTPUTS.eval([0.5, 0.5])[:, 0], np.nan], 1e-6
    )
    assert result["memory_size"] == 18
    np.testing.assert_array_equal(result["range"]["umax"], TWO_OUTPUTS.getWeights().max(axis=0))


@needs("gcc")
def test_main_is_by_default_a_program_that_passes():
    folder = pwas([[0], [2e8]], 2, [1e-7, 3e-7, 2e-7]).generateC()["folder"]
    run("gcc", *STRICT, "main.c", "pwas_fun.c", folder=folder)
    assert "PASS" in run("./a.out", folder=folder)


@needs("ghdl")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"architecture": "small", "inputResolution": 10.0},
        {"inputRepresentation": "signed", "outputRepresentation": "unsigned"},
        {"inputRepresentation": "unsigned", "coeffResolution": 16, "outputResolution": 10},
        {"inputRange": {"min": [-100, 0], "max": 900}, "outputRange": {"min": 5, "max": 1005}},
    ],
)
def test_the_returned_scaling_decodes_to_within_one_code(options, rng):
    result = TWO_OUTPUTS.generateVHDL(2, options)
    A, b = result["scale_x"]["A"], result["scale_x"]["b"]
    codes = np.rint(A * np.vstack([rng.random((40, 2)), [[0, 0], [1, 1]]]) + b)
    exact = TWO_OUTPUTS.eval(((codes - b) / A).T, 2)[0]
    assert np.abs(simulate(result, codes) - exact).max() <= result["scale_u"]["A"]


@needs("ghdl")
def test_uneven_knots_give_0_714_at_the_centre():
    assert simulate(RIDGE.generateVHDL(), [(0, 0)]) == pytest.approx(0.714, abs=1e-3)


@needs("ghdl")
@pytest.mark.parametrize("kind", ["signed", "unsigned"])
def test_a_code_below_the_range_gives_the_bottom_value(kind):
    options = {"inputRepresentation": kind, "inputRange": {"min": 100, "max": 1000}}
    result = pwasFunction(SQUARE, 1, [3, 7, 3, 7]).generateVHDL(options)
    lowest = -2048 if kind == "signed" else 0
    assert simulate(result, [(99, 500), (lowest, 0), (1001, 500)]) == pytest.approx([3, 3, 7])


@needs("ghdl")
def test_equal_weights_give_exactly_100():
    result = pwasFunction(SQUARE, 3, [100] * 16).generateVHDL([], {"architecture": "small"})
    assert (simulate(result, [(k, -1 - k) for k in range(-2048, 2048, 39)]) == 100).all()


def test_the_defaults_are_the_toolbox_defaults():
    os.mkdir("FPGA_circuit_1")
    result = RIDGE.generateVHDL({"frequency": 100e6})
    assert os.path.basename(result["folder"]) == "FPGA_circuit_2"
    assert (result["cycles"], result["latency"], result["multiplier"]) == (7, 7, 5)
    assert result["memory_size"] == 9
    codes = {name: ends.tolist() for name, ends in result["range"].items() if "_cir" in name}
    assert codes == {
        "xmin_cir": [-2048] * 2,
        "xmax_cir": [2047] * 2,
        "umin_cir": [-2048],
        "umax_cir": [2047],
    }
    np.testing.assert_allclose([*result["scale_x"].values()], [[4095] * 2, [-2048] * 2])
    np.testing.assert_allclose([*result["scale_u"].values()], [[1 / 4095], [2048 / 4095]])


@needs("gcc")
@pytest.mark.parametrize(("idx", "picks"), [(2, [1]), ([2.0, 1.0], [1, 0]), ([], [0, 1])])
def test_generate_c_writes_the_outputs_asked_for(idx, picks):
    report = TWO_OUTPUTS.generateC(idx, {"folder": "out"})["report"]
    expected = TWO_OUTPUTS.eval([0.5, 0.25])[picks, 0]
    np.testing.assert_allclose(report.run([0.5, 0.25]), expected, rtol=1e-6)


def test_a_main_of_the_users_own_is_kept(tmp_path):
    (tmp_path / "main.c").write_text("mine")
    with pytest.raises(InputError, match=r"main\.c was not generated"):
        RIDGE.generateC({"folder": "."})
    RIDGE.generateC({"folder": ".", "generateMain": 0})
    assert (tmp_path / "main.c").read_text() == "mine"


@needs("ghdl")
@pytest.mark.parametrize("architecture", ["fast", "small"])
@pytest.mark.parametrize("Ts", [None, 6e-7])
def test_the_interface_fires_the_circuit_at_a_fixed_rate(Ts, architecture):
    words = dict.fromkeys(["inputRepresentation", "outputRepresentation"], "unsigned")
    options = {"generateInterface": 1, "Ts": Ts, "architecture": architecture} | words
    result = TWO_OUTPUTS.generateVHDL(2, options | {"defaultOutput": [0, 900]})
    inputs, u = {"x1": 4095, "x2": 0}, result["scale_u"]
    samples, results, shown = watch_interface(result, "pwasFunctionInterface", inputs, "y1")
    period = 30 if Ts else result["latency"]
    assert samples == list(range(1, 101, period))
    assert results == list(range(1 + result["latency"], 101, period))
    expected = [900, TWO_OUTPUTS.eval([1, 0], 2).item()]
    assert u["A"] * shown + u["b"] == pytest.approx(expected, abs=u["A"].item())


def test_the_code_of_an_approximation_states_the_whole_error():
    exact = nonlinFunction(1, 2, lambda x: np.vstack([x, x**2]), {"xmin": 0, "xmax": 1})
    f, x = exact.approximate({"np": 2}), np.linspace(0, 1, 1001)
    true = np.abs(f.eval(x) - exact.eval(x)).max()
    assert f.generateC(2)["report"].worst_error == pytest.approx(true, rel=1e-3)
    with pytest.raises(InputError, match="Before any rounding"):
        f.generateC({"tolerance": true / 2})
    assert not f.setWeights([0, 1, 2]).generateC()["report"].approximation_error


def test_each_resolution_defaults_to_the_one_before():
    model = RIDGE.generateVHDL({"inputResolution": 8, "coeffResolution": 10})["report"].model
    assert (model.x.word.bits, model.weight_bits, model.y.word.bits) == (8, 11, 10)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([{"inputResolutoin": 8}], "Did you mean 'inputResolution'"),
        ([{"coeffResolution": 40}], "coeffResolution must be at most 32"),
        ([{"outputRepresentation": "float"}], "Unknown outputRepresentation"),
        ([{"inputRange": {"min": 0, "max": 4095}}], "inputRange must lie from -2048 to 2047"),
        ([{"frequency": 0}], "frequency must be above 0"),
        ([2], "idx must be at most 1"),
    ],
)
def test_bad_options_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        RIDGE.generateVHDL(*arguments)
    assert not os.listdir()
