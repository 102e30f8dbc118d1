"""Generated VHDL, simulated and synthesised by GHDL."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mobydic import InputError, PWASFunction
from mobydic.export import VerificationError, export_vhdl, word_length
from tests.export.support import FUNCTIONS, needs, random_function, random_points, run

pytestmark = needs("ghdl")
both = pytest.mark.parametrize("architecture", ["fast", "small"])


def run_bench(folder, circuit="table.vhd"):
    run("ghdl", "-a", "--std=08", circuit, "table_tb.vhd", folder=folder)
    return run("ghdl", "--elab-run", "--std=08", "table_tb", folder=folder)


def synthesise(folder):
    """Return the netlist. A latch or a warning is an error."""
    output = run(
        "ghdl", "--synth", "--std=08", "-Werror", "table.vhd", "-e", "table", folder=folder
    )
    return output[: output.rindex("end rtl;") + 8]


@both
@settings(max_examples=10)
@given(FUNCTIONS, st.integers(2, 32), st.integers(2, 32), st.booleans(), st.booleans())
def test_any_circuit_matches_the_model_and_synthesises(
    tmp_path_factory, architecture, f, bits, output_bits, signed, output_signed
):
    folder = tmp_path_factory.mktemp("vhdl")
    words = {"output_bits": output_bits, "signed": signed, "output_signed": output_signed}
    export_vhdl(f, folder, bits=bits, architecture=architecture, **words)
    assert re.fullmatch(r".*PASS: \d+ vectors\n", run_bench(folder))
    assert "entity table" in synthesise(folder)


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
        ('13d"8188"', '13d"8184"'),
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
        ({"weight_bits": 60}, "weight_bits must be at most 48"),
    ],
)
def test_bad_options_are_named(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        export_vhdl(random_function(0, [(0, 1)]), tmp_path, **options)
