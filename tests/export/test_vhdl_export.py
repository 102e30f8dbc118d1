"""Generated VHDL, simulated and synthesised by GHDL."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mobydic import InputError, PWASFunction
from mobydic.control.mpc import MPC, Limit, approximate_mpc
from mobydic.export import VerificationError, export_vhdl, word_length
from tests.export.support import FUNCTIONS, needs, random_function, random_points, run

pytestmark = needs("ghdl")
both = pytest.mark.parametrize("architecture", ["fast", "small"])


def run_bench(folder, circuit="lookup_table.vhd", standard="93"):
    run("ghdl", "-a", f"--std={standard}", circuit, "lookup_table_tb.vhd", folder=folder)
    return run("ghdl", "--elab-run", f"--std={standard}", "lookup_table_tb", folder=folder)


def synthesise(folder, standard="93"):
    """Return the netlist. A latch or a warning is an error."""
    options = f"--std={standard} -Werror lookup_table.vhd -e lookup_table"
    output = run("ghdl", "--synth", *options.split(), folder=folder)
    return output[: output.rindex("end rtl;") + 8]


@pytest.mark.exhaustive(sample=2)
@both
@settings(max_examples=10)
@given(FUNCTIONS, st.integers(2, 32), st.integers(2, 32), st.booleans(), st.booleans())
def test_any_circuit_matches_the_model_and_synthesises(
    tmp_path_factory, architecture, f, bits, output_bits, signed, output_signed
):
    folder = tmp_path_factory.mktemp("vhdl")
    words = {"output_bits": output_bits, "signed": signed, "output_signed": output_signed}
    export_vhdl(f, folder, bits=bits, architecture=architecture, **words)
    for standard in ("93", "08"):
        assert re.fullmatch(r".*PASS: \d+ vectors\n", run_bench(folder, standard=standard))
        assert "entity lookup_table" in synthesise(folder, standard)


@both
@pytest.mark.parametrize(("inputs", "bits"), [(1, 32), (2, 12), (4, 16), (8, 8)])
def test_one_to_eight_inputs_stay_within_one_code(inputs, bits, architecture, tmp_path):
    f = random_function(inputs, [range(inputs)], cells=2)
    report = export_vhdl(f, tmp_path, bits=bits, architecture=architecture)
    assert report.verify(random_points(f, 100, reach=0.1)).error <= report.model.y.step


@both
def test_the_synthesised_netlist_passes_the_bench_too(architecture, tmp_path):
    f = random_function(1, [(0, 1), (1,)], outputs=2)
    export_vhdl(f, tmp_path, architecture=architecture, input_codes=(-1000, 900))
    (tmp_path / "netlist.vhd").write_text(synthesise(tmp_path))
    assert "PASS" in run_bench(tmp_path, "netlist.vhd")


@both
@pytest.mark.parametrize("bits", [12, 15, 23])
def test_no_constant_is_one_that_ghdl_synthesises_as_zeros(architecture, bits, tmp_path):
    f = PWASFunction.from_table([[0, 1], [0, 1]], [[1, 0], [0, 0]])
    export_vhdl(f, tmp_path, bits=bits, architecture=architecture)
    (tmp_path / "netlist.vhd").write_text(synthesise(tmp_path))
    assert "PASS" in run_bench(tmp_path, "netlist.vhd")


@both
def test_the_report_counts_the_multipliers_in_the_netlist(architecture, tmp_path):
    f = PWASFunction.from_table([[0, 0.1, 1], [0, 0.7, 1]], np.arange(9).reshape(3, 3))
    report = export_vhdl(f, tmp_path, architecture=architecture)
    assert (
        synthesise(tmp_path).count(" * ") == report.multipliers + 1
    )  # and a cell times its stride
    costs = (report.multipliers, report.latency, report.interval)
    assert costs == {"fast": (5, 7, 1), "small": (1, 13, 13)}[architecture]


@both
def test_uneven_knots_give_the_right_centre(architecture, tmp_path):
    f = PWASFunction.from_table([[0, 0.1, 1], [0, 0.7, 1]], [[0, 1, 0]] * 3)
    report = export_vhdl(f, tmp_path, architecture=architecture)
    assert report.verify([0.5, 0.5]).points == 1
    assert report.model.predict([0.5, 0.5]) == pytest.approx(5 / 7, abs=1 / 4094)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (f'"{8188:013b}"', f'"{8184:013b}"'),
        ("done <= filled(filled'high)", "done <= filled(filled'high - 1)"),
        ("if ce = '1' then", "if true then"),
        ("if reset = '0' then\n      filled <= (others => '0');", "if reset = '0' then"),
    ],
    ids=["weight", "latency", "ce", "reset"],
)
def test_the_bench_catches_a_fault(right, wrong, tmp_path):
    report = export_vhdl(PWASFunction.from_table([[0, 1, 2]], [0, 3, 1]), tmp_path)
    report.files[0].write_text(report.files[0].read_text().replace(right, wrong))
    with pytest.raises(VerificationError, match="FAIL"):
        report.verify()


def test_a_tolerance_sets_the_word_length(tmp_path):
    f = random_function(0, [(0, 1)])
    assert export_vhdl(f, tmp_path).model.x.word.bits == 12
    assert export_vhdl(f, tmp_path, tolerance=1e-4).model.x.word.bits == word_length(f, 1e-4) > 12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 33}, "bits must be at most 32"),
        ({"output_bits": 1}, "output_bits must be at least 2"),
        ({"architecture": "tiny"}, "Unknown architecture"),
        ({"signed": "no"}, "signed must"),
        ({"bits": 8, "tolerance": 1e-6}, "more than the tolerance"),
        ({"tolerance": 1, "input_codes": (0, 9)}, "give bits"),
        ({"default_output": [0, 0]}, "default_output must be one number"),
        ({"weight_bits": 60}, "weight_bits must be at most 48"),
    ],
)
def test_bad_options_are_named(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        export_vhdl(random_function(0, [(0, 1)]), tmp_path, **options)


@pytest.mark.parametrize(("architecture", "copies"), [("fast", 3), ("small", 1)])
def test_bytes_counts_every_copy_of_the_table_in_the_netlist(architecture, copies, tmp_path, rng):
    f = PWASFunction.from_table([range(17)] * 2, rng.random((17, 17)))
    report = export_vhdl(f, tmp_path, architecture=architecture)
    memories = re.findall(r"_type is array \(0 to 288\)", synthesise(tmp_path))
    assert len(memories) == copies
    assert 0 < report.bytes - copies * 289 * report.model.weight_bits / 8 < 32


def shown_in_reset(report):
    """Return the physical outputs at power-up, and in a reset after a result."""
    folder, y = report.files[0].parent, report.model.y
    kind = "signed" if y.word.signed else "unsigned"
    (folder / "probe.vhd").write_text(f"""
        library ieee; use ieee.std_logic_1164.all; use ieee.numeric_std.all;
        entity probe is end;
        architecture plain of probe is
          signal clk : std_logic := '0';
          signal reset : std_logic := '1';
          signal x, y : std_logic_vector(11 downto 0) := (others => '1');
        begin
          circuit : entity work.{report.name} port map (clk, '1', reset, '1', x, y, open);
          process begin
            wait for 1 ns; report "code " & integer'image(to_integer({kind}(y)));
            for k in 1 to 60 loop clk <= not clk; wait for 1 ns; end loop;
            reset <= '0';
            wait for 1 ns; report "code " & integer'image(to_integer({kind}(y)));
            wait;
          end process;
        end;""")
    run("ghdl", "-a", report.files[0].name, "probe.vhd", folder=folder)
    said = run("ghdl", "--elab-run", "probe", folder=folder)
    first, second = y.decode(np.array(re.findall(r"code (\S+)", said), int))
    assert first == second
    return first


def controller(least, most):
    limits = [Limit("x", -9, 9), Limit("u", least, most)]
    return approximate_mpc(MPC(([[-1]], [1]), 2, 1, 0.01, dt=1, limits=limits), 4)


@pytest.mark.exhaustive(sample=3)
@both
@pytest.mark.parametrize("signed", [True, False])
def test_a_controller_applies_no_force_in_reset(signed, architecture, tmp_path):
    table, options = controller(-0.3, 0.5), {"signed": signed, "architecture": architecture}
    for asked, value in [(None, 0), (0.25, 0.25)]:
        report = export_vhdl(table, tmp_path, default_output=asked, **options)
        assert shown_in_reset(report) == pytest.approx(value, abs=report.model.y.step[0] / 2)
        assert "PASS" in run_bench(tmp_path)


def test_an_output_that_cannot_be_zero_shows_the_nearest_value_in_reset(tmp_path):
    table = controller(0.2, 0.8)
    assert shown_in_reset(export_vhdl(table, tmp_path)) == pytest.approx(0.2, abs=1e-6)
    assert shown_in_reset(export_vhdl(table, tmp_path, output_scaling=(0.001, 0))) == 0
    with pytest.raises(InputError, match=r"default_output is 0\.9, but the codes"):
        export_vhdl(table, tmp_path, default_output=0.9)


def test_a_plain_table_shows_code_0_in_reset_unless_told_otherwise(tmp_path):
    f = PWASFunction.from_table([0, 1], [650, 1080])
    assert shown_in_reset(export_vhdl(f, tmp_path)) == 865
    assert shown_in_reset(export_vhdl(f, tmp_path, default_output=1080)) == pytest.approx(1080)
