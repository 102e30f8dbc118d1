"""The C under gcc and the VHDL under GHDL, in closed loop with simulated plants."""

import ctypes

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mobydic
from mobydic import InputError
from mobydic.control.embedded import EmbeddedSystem
from mobydic.control.mpc import (
    MPC,
    IncrementalController,
    Limit,
    LinearSystem,
    Observer,
    approximate_mpc,
    simulate,
)
from mobydic.export import VerificationError
from tests.embedded.plants import MASS, buck_law, buck_observer, random_plant
from tests.embedded.support import loop_in_ghdl
from tests.export.support import STRICT, needs, run

LOADED = {"x0": 0, "d": 0.8, "reference": 1.8}
WIDE = dict.fromkeys("xupd", (-8, 8))
LIMITS = [Limit("u", -0.3, 0.3), Limit("x", [-8, -1], [8, 1], steps=[0, 1, 2])]
PUSH = MPC(MASS, 5, [1, 0], 10, dt=1, limits=LIMITS)
WATCH = Observer(MASS, 1, 0.1, dt=0.5, kind="predictor")


@pytest.fixture(scope="module")
def table():
    return approximate_mpc(PUSH, 8)


def assert_follows(ours, exact, system, errors):
    instants = slice(None, None, system.loop.ratio)
    assert (np.abs(ours.state - exact.state)[instants] <= errors[0]).all()
    assert (np.abs(ours.input - exact.input)[instants] <= errors[1]).all()


def assert_strict(report):
    own = [path for path in report.files if path.suffix == ".c"]
    own = [path for path in own if "osqp" not in path.read_text().lower()]
    run("gcc", *STRICT, "-Wdouble-promotion", "-O2", "-c", *own, folder=report.files[0].parent)


@pytest.mark.exhaustive(sample=2)
@needs("gcc")
@pytest.mark.parametrize(("kind", "dtype"), [("filter", "float"), ("predictor", "double")])
def test_the_buck_converter_settles_in_c_under_an_unmeasured_load(kind, dtype, tmp_path):
    system = EmbeddedSystem(IncrementalController.of(buck_law()), buck_observer(kind))
    report = system.export_c(tmp_path, dtype=dtype)
    exact = simulate(system.controller, duration=0.01, observer=system.observer, **LOADED)
    ours = report.simulate(duration=0.01, **LOADED)
    assert np.abs(ours.output[-200:] - 1.8).max() < 1e-5
    assert report.state_error[1] < 1e-3
    assert_follows(ours, exact, system, (report.state_error, report.output_error))
    coded = report.simulate(duration=0.01, codes=True, **LOADED)
    assert_follows(coded, exact, system, report.errors_with_codes)
    assert np.abs(coded.output[-200:] - 1.8).max() < 1e-3
    assert 0.2 <= ours.input.min() <= ours.input.max() <= 0.8
    assert_strict(report)


@needs("gcc", "ghdl")
@pytest.mark.parametrize("observer", [None, WATCH])
def test_a_table_follows_python_in_both_languages(table, observer, tmp_path):
    system, task = EmbeddedSystem(table, observer), {"x0": [2, 0], "duration": 20}
    exact = simulate(table, observer=observer, **task)
    code, circuit = system.export_c(tmp_path), system.export_vhdl(tmp_path, architecture="small")
    assert_strict(code)
    for report in (code, circuit):
        errors = report.state_error, report.output_error
        assert_follows(report.simulate(**task), exact, system, errors)
        assert report.state_error.max() < (1e-3 if report is code else 0.05)
    assert code.law.verify().points
    assert not circuit.approximates
    run("ghdl", "-a", "--std=93", *circuit.files, folder=tmp_path)
    assert "passed" in run("ghdl", "--elab-run", "--std=93", "embedded_tb", folder=tmp_path)


@pytest.mark.exhaustive
@needs("ghdl")
def test_the_buck_converters_circuit_in_a_loop_that_ghdl_closes(tmp_path):
    observer = buck_observer(ratio=2)
    system = EmbeddedSystem(buck_law(), observer)
    report = system.export_vhdl(tmp_path, signed=False)
    assert report.approximates
    assert str(report.system.controller).splitlines()[-1] in str(report)
    assert "does not solve the MPC problem" in str(report)
    states = loop_in_ghdl(report, observer.system, 240, load=0.8, reference=1.8)
    exact = simulate(report.system.controller, steps=240, observer=observer, **LOADED)
    assert (np.abs(states - exact.state)[::2] <= report.state_error).all()
    assert report.state_error[1] < 0.005


@needs("gcc")
@pytest.mark.parametrize("seed", range(3))
def test_every_matrix_takes_part(seed, tmp_path):
    """Two inputs, a parameter, soft limits, and a u that acts on y at once."""
    plant = random_plant(seed, dt=None)
    limits = [Limit("u", [-1, -0.5], 1), Limit("x", upper=0.5, index=0, soft=True)]
    law = MPC(plant, 3, 1, 0.5, dt=0.3, limits=limits if seed else ())
    observer = Observer(plant, 1, 1, dt=0.1, kind="predictor")
    system = EmbeddedSystem(law, observer, WIDE, default_output=0.25, z0=0.5)
    task = {"x0": [1, -1, 0], "steps": 60, "p": np.linspace(0, 1, 61), "d": 0.5}
    ours = system.export_c(tmp_path, dtype="double").simulate(**task)
    assert_allclose(ours.state, simulate(law, observer=observer, z0=0.5, **task).state, atol=1e-5)


@needs("gcc")
def test_a_limit_on_the_rate_and_a_tracked_output(tmp_path):
    limits = [Limit("u", -0.3, 0.3), Limit("du", -0.1, 0.1)]
    law = MPC(MASS, 10, 1, 1, dt=1, track_outputs=0, limits=limits)
    observer = Observer(MASS.discretize(0.5).remembering_input(), [1, 1, 0], 0.1)
    report = EmbeddedSystem(law, observer).export_c(tmp_path, dtype="double", bits=None)
    ours = report.simulate(0, 40, reference=3)
    assert_allclose(
        ours.state, simulate(law, 0, 40, reference=3, observer=observer).state, atol=1e-6
    )
    assert ours.output[-1, 0] == pytest.approx(3)
    assert np.abs(np.diff(ours.input[:, 0])).max() == pytest.approx(0.1)


@needs("gcc", "ghdl")
@pytest.mark.parametrize("kind", ["filter", "predictor"])
def test_an_observer_alone(kind, tmp_path, rng):
    observer = Observer(random_plant(1), 1, 1, kind=kind)
    system = EmbeddedSystem(observer=observer, ranges=WIDE | {"y": (-8, 8)})
    rows, z, expected = rng.uniform(-1, 1, (20, 5)), np.zeros(4), []
    for row in rows:
        signals = {"u": row[:2], "p": row[2], "y": row[3:]}
        expected.append(observer.estimate(z, **signals))
        z = observer.predict(z, **signals)
    words = {"bits": 32, "signed": False, "output_bits": 20, "output_signed": True}
    for report in (system.export_c(tmp_path), system.export_vhdl(tmp_path, **words)):
        assert (np.abs(report.run(rows) - expected) <= report.output_error).all()
        assert report.output_error.max() < 1e-3


@needs("gcc")
def test_the_main_loop_shows_the_default_and_then_steps_on_each_interrupt(table, tmp_path):
    system = EmbeddedSystem(table, WATCH, {"u": (-1, 1)}, default_output=-0.25)
    report = system.export_c(tmp_path, bits=10, signed=False)
    (tmp_path / "board.c").write_text("""
        #include <stdint.h>
        #include <stdio.h>
        #include <stdlib.h>
        void interruptTimerRoutine(void);
        static int reads, timer_runs;
        void configADC(void) {}
        void configDAC(void) {}
        void configTimerInterrupt(void) { timer_runs = 1; interruptTimerRoutine(); }
        void readInputADC(int32_t *codes) { codes[0] = 500 + 40 * reads++; }
        void setOutputDAC(const int32_t *codes) {
            printf("%d ", (int)codes[0]);
            if (reads == 10) exit(0);
            if (timer_runs) interruptTimerRoutine();
        }""")
    run("gcc", *tmp_path.glob("*.c"), "-o", "board", folder=tmp_path)
    x, u = report.converters
    shown = u.decode(np.array(run(tmp_path / "board", folder=tmp_path).split(), int)[:, None])
    z, expected = np.zeros(2), [-0.25]
    for tick, y in enumerate(x.decode(500 + 40 * np.arange(10))):
        expected.append(expected[-1] if tick % 2 else table(z)[0])
        z = WATCH.predict(z, u=shown[tick + 1], y=y)
    assert_allclose(shown[:, 0], expected, atol=u.step[0])
    assert 0.298 < np.abs(shown).max() <= 0.3  # the limit, although the converter reaches 1


@needs("gcc")
def test_a_step_reports_bad_inputs_and_goes_on(tmp_path):
    sources = EmbeddedSystem(PUSH).export_c(tmp_path, main=False, max_iterations=200).files
    sources = [path for path in sources if path.suffix == ".c"]
    run("gcc", "-shared", "-fPIC", *sources, "-lm", "-o", "c.so", folder=tmp_path)
    code, state = ctypes.CDLL(str(tmp_path / "c.so")), (ctypes.c_float * 64)()
    code.embedded_init(state)

    def step(*x):
        u = (ctypes.c_float * 1)()
        return code.embedded_step(state, (ctypes.c_float * 2)(*x), u), u[0]

    assert np.isnan(PUSH([8, 1])).all()
    assert step(8, 1) == (2, pytest.approx(-0.3))
    assert step(-5, 0.9) == (0, pytest.approx(PUSH([-5, 0.9])[0], abs=1e-4))
    assert step(np.nan, 0) == (1, pytest.approx(PUSH([-5, 0.9])[0], abs=1e-4))
    assert step(0.5, 0) == (0, pytest.approx(PUSH([0.5, 0])[0], abs=1e-6))


@needs("ghdl")
def test_the_bench_finds_a_changed_circuit(tmp_path):
    report = EmbeddedSystem(observer=WATCH, ranges=WIDE).export_vhdl(tmp_path)
    assert report.verify().points == 300
    entity = tmp_path / "embedded.vhd"
    entity.write_text(entity.read_text().replace("sums(k) + operand", "sums(k) - operand"))
    with pytest.raises(VerificationError, match="wrong outputs"):
        report.verify()


@needs("ghdl")
def test_the_synthesised_netlist_passes_the_bench_too(table, tmp_path):
    report = EmbeddedSystem(table, WATCH).export_vhdl(tmp_path, signed=False)
    options = (
        f"--std=08 -Werror -gPERIOD={report.latency} embedded_law.vhd embedded.vhd -e embedded"
    )
    output = run("ghdl", "--synth", *options.split(), folder=tmp_path)
    (tmp_path / "netlist.vhd").write_text(output[: output.rindex("end rtl;") + 8])
    run("ghdl", "-a", "--std=08", "netlist.vhd", "embedded_tb.vhd", folder=tmp_path)
    assert "passed" in run("ghdl", "--elab-run", "--std=08", "embedded_tb", folder=tmp_path)


def test_an_export_replaces_only_its_own_files(tmp_path):
    system = EmbeddedSystem(PUSH, WATCH)
    texts = [[path.read_text() for path in system.export_c(tmp_path).files] for _ in range(2)]
    assert texts[0] == texts[1]
    (tmp_path / "osqp.h").write_text("mine")
    with pytest.raises(InputError, match="not generated by mobydic"):
        system.export_c(tmp_path, "other")
    assert not list(tmp_path.glob("other*"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda to: EmbeddedSystem(), "a controller, an observer or both"),
        (lambda to: EmbeddedSystem(PUSH, buck_observer()), "d has 1 entries"),
        (lambda to: EmbeddedSystem(PUSH, ranges={"q": (0, 1)}), "Unknown signal"),
        (lambda to: EmbeddedSystem(PUSH, ranges={"x": (1, 0)}), "lowest values below"),
        (lambda to: EmbeddedSystem(PUSH, ranges={"u": (1, 2)}), "outside the controller's"),
        (lambda to: EmbeddedSystem(PUSH, default_output=1), "default output"),
        (lambda to: EmbeddedSystem(observer=Observer(MASS, gain=[0, 0], dt=1)), "does not decay"),
        (lambda to: EmbeddedSystem(observer=WATCH).export_c(to), "codes of u1 need a range"),
        (lambda to: EmbeddedSystem(PUSH).export_c(to, dtype="int16"), "float or double"),
        (lambda to: EmbeddedSystem(PUSH).export_c(to, bits=25), "at most 24 bits"),
        (lambda to: EmbeddedSystem(PUSH).export_c(to, sined=False), "mean 'signed'"),
        (lambda to: EmbeddedSystem(PUSH).export_vhdl(to, frequency=1e10), "clock cycles"),
        (lambda to: EmbeddedSystem(None, WATCH, WIDE).export_vhdl(to, frequency=10), "takes"),
        (lambda to: EmbeddedSystem(None, WATCH, WIDE).export_vhdl(to, grid=3), "exact law"),
    ],
)
def test_errors_leave_no_file(call, message, tmp_path):
    with pytest.raises(InputError, match=message):
        call(tmp_path)
    assert not list(tmp_path.iterdir())


@needs("gcc", "ghdl")
@pytest.mark.parametrize(
    "kind", ["filter", pytest.param("predictor", marks=pytest.mark.exhaustive)]
)
def test_a_rate_limit_needs_only_the_plants_own_state(kind, tmp_path):
    plant = LinearSystem(A=[[0, 1], [9, -0.2]], B=[0, 4], C=[1, 0], Fx=[0, 4])  # unstable
    limits = [Limit("u", -2, 2), Limit("du", -0.3, 0.3), Limit("x", [-0.5, -2], [0.5, 2])]
    limits += [Limit("r", -0.2, 0.2), Limit("d", -0.2, 0.2)]
    law = MPC(plant, 10, [50, 1], 0.5, dt=0.05, track_outputs=0, limits=limits)
    assert law.labels == ("x0", "x1", "last_u0", "d0", "r0")
    controller = approximate_mpc(law, max_bytes=600)
    observer = Observer(plant, [1e-4, 1e-2, 1e-2], 1e-5, dt=0.025, kind=kind)
    task = {"duration": 5, "d": 0.1, "reference": 0.1, "plant": plant}

    # The plain observer, fed the run's u and y by hand, gives the loop's estimates.
    loop, z = simulate(controller, [0.02, 0], observer=observer, **task), np.zeros(3)
    for u, y, estimate in zip(loop.input, loop.output, loop.estimate, strict=True):
        assert_allclose(estimate[[0, 1, 3]], observer.estimate(z, u=u, y=y), atol=1e-9)
        z = observer.predict(z, u=u, y=y)

    system = EmbeddedSystem(controller, observer, default_output=0.5)
    for export in (mobydic.export_c, mobydic.export_vhdl):
        ours = export(system, tmp_path).simulate([0.02, 0], **task)
        moves = np.diff(ours.input[:, 0], prepend=0.5)  # the first counts from the default output
        assert 0.29 < np.abs(moves).max() < 0.302  # a code is 0.001
        assert abs(ours.output[-1, 0] - 0.1) < 2e-3


def test_the_exports_of_tables_take_a_system_with_its_own_options(table, tmp_path):
    system = EmbeddedSystem(table, WATCH)
    ours = mobydic.export_c(system, tmp_path / "a", "drive", "double", input_codes=(-100, 100))
    own = system.export_c(tmp_path / "b", "drive", "double", input_codes=(-100, 100))
    assert [path.read_text() for path in ours.files] == [path.read_text() for path in own.files]
    with pytest.raises(InputError, match="tolerance"):
        mobydic.export_vhdl(system, tmp_path, tolerance=0.1)
    with pytest.raises(InputError, match="export_fmu"):
        mobydic.export_matlab(system, tmp_path)
    with pytest.raises(InputError, match="the controller alone"):
        mobydic.save(system, tmp_path / "system.json")
