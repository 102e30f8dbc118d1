import ctypes

import matplotlib.pyplot as plt
import numpy as np
import pytest

from mobydic import InputError
from mobydic.matlab import (
    ApproxMPCctrl,
    constraints,
    explicitMPCctrl,
    ltiSys,
    nonlinFunction,
    pwagFunction,
    pwasFunction,
)
from tests.export.support import STRICT, needs, run, watch_interface

SYS = ltiSys(2, 1, 1, "ct").setMatrices("A", [[0, 1], [0, 0]]).setMatrices("B", [[0], [1]])
SYS = SYS.setMatrices("C", [1, 0]).setStateNames(["position", "speed"]).setInputNames("force")
LIMITS = constraints(2, 1, 1, 1, 5).setConstraints("u", -0.3, 0.3, 0).setConstraints("r", -8, 8)
LIMITS = LIMITS.setConstraints("x1", -8, 8, [1, 2]).setConstraints("x2", -1, 1, [1.0, 2.0])
OPTS = {"N": 5, "Nu": 3, "Q": np.diag([1, 0]), "R": 10, "tracking": True, "trackvariable": 1}
EXACT = explicitMPCctrl(SYS, 1, LIMITS, OPTS)
UNIT = {"xmin": 0, "xmax": 1}


@pytest.fixture(scope="module")
def approx():
    return ApproxMPCctrl(EXACT, {"np": [8, 9, 8], "nsamples": 4})


def test_the_double_integrator():
    x, ref = [[0, 0, 4, 4.5, 1, 0], [0, 0.9, 0.5, 0, 0, 2]], [5, 5, 5, 5, 0, 0]
    expected = [[0.3, 0.1, -0.11557, 0.10429, -0.20857, np.nan]]
    for moves in (EXACT.eval(x, ref), EXACT.eval(x, [], None, ref), EXACT.eval(x, ref=ref)):
        np.testing.assert_allclose(moves, expected, atol=1e-5)


def test_the_buck_converter():
    vin, L, RL, C, vd, f = 6, 47e-6, 0.4, 1320e-6, 0.9, 30e3
    sys = ltiSys(2, 1, 1, 1, 0, "ct").setMatrices("A", [[-RL / L, -1 / L], [1 / C, 0]])
    for name, M in {"B": [-(vin + vd) / L, 0], "Ex": [0, -1 / C], "Gx": [vin / L, 0]}.items():
        sys = sys.setMatrices(name, M)
    c = 0.8 / (2 * f * L)
    limits = constraints(2, 1, 1, 1, 0, 1, 5).setConstraints("u", 0.2, 0.8, 0)
    limits = limits.setConstraints("x", [0, -0.1], [4, 3.75], 0)
    limits = limits.setConstraints([1, -c, 0, 0, 0, 0], 4 - 6 * c, 1)
    opts = {"N": 5, "Nu": 3, "Q": np.diag([0, 150]), "R": 1, "constantInputAfterNu": True}
    opts |= {"tracking": 1, "trackvariable": 2, "xref": [0, 0]}
    ctrl = explicitMPCctrl(sys.discretize(1 / f), 1 / f, limits, opts)
    moves = ctrl.eval([[0, 0.8, 1], [0, 1.8, 1.75]], 0.8, [], 1.8)
    np.testing.assert_allclose(moves, [[0.32949, 0.57384, 0.32297]], atol=1e-5)
    signals = sys.setController(ctrl).sim(0.01, [0, 0], 0.8, 1.8)
    assert signals["state"][-1] == pytest.approx([0.8, 1.8], rel=0.01)


def test_soft_limits_give_way():
    soft = constraints(2, 1, 1, 5).setConstraints("u", -0.3, 0.3).setSoftConstraints("x2", [], 1)
    ctrl = explicitMPCctrl(SYS, 1, soft, {"N": 5, "Q": np.eye(2), "R": 1})
    assert ctrl.eval([0, 3]).item() == pytest.approx(-0.3)


def test_the_closed_loop(approx):
    signals = SYS.setController(approx).simplot(30, [0, 0], 5)
    assert [signals[key].shape for key in signals] == [(31,), (31, 2), (31, 1), (31, 1)]
    assert signals["output"][-1] == pytest.approx(5, rel=0.01)
    assert [ax.get_ylabel() for ax in plt.gcf().axes] == ["position", "speed", "force"]
    assert approx.getFunction().getInputNames() == ["position", "speed", "position reference"]
    approx.plot()
    plt.close("all")
    with pytest.warns(UserWarning, match="no input from time 0"):
        SYS.setController(EXACT).sim(3, [0, 5], 0)


@needs("gcc")
def test_generated_c_equals_eval_inside_and_outside(approx, tmp_path, rng):
    assert approx.generateC({"folder": tmp_path})["memory_size"] == 810
    run("gcc", *STRICT, "-shared", "-fPIC", "controller.c", "-o", "c.so", folder=tmp_path)
    control, u = ctypes.CDLL(str(tmp_path / "c.so")).control, (ctypes.c_float * 1)()
    for point in rng.uniform([-10, -2, -9], [10, 2, 9], (200, 3)):
        control((ctypes.c_float * 3)(*point), u)
        assert u[0] == pytest.approx(approx.eval(point[:2], point[2]).item(), abs=1e-5)


@pytest.mark.exhaustive
@needs("ghdl")
def test_generated_vhdl_passes_its_test_bench(approx, tmp_path):
    assert approx.generateVHDL({"folder": tmp_path})["report"].verify().error < 0.01


@needs("ghdl")
def test_the_interface_runs_the_law_once_every_ts_and_rests_at_no_force(approx, tmp_path):
    words = dict.fromkeys(["inputRepresentation", "outputRepresentation"], "unsigned")
    ignored = {"range": {"xmin": [0, 0]}, "useADC": 1, "useDAC": 1}
    options = {"folder": tmp_path, "frequency": 40, "generateInterface": 1} | words | ignored
    for given, at_rest in [({}, 0), ({"defaultOutput": [[-0.1]]}, -0.1)]:
        result = approx.generateVHDL(options | given)
        x, u = result["scale_x"], result["scale_u"]
        codes = np.rint(x["A"] * [4, 0.5, 5] + x["b"])
        inputs = dict(zip(["x1", "x2", "xref1"], codes, strict=True))
        samples, results, shown = watch_interface(result, "controllerInterface", inputs, "u1")
        assert samples == [1, 41, 81]
        assert results == [cycle + result["latency"] for cycle in samples[: len(results)]]
        assert len(results) >= 2
        law = approx.eval((codes - x["b"])[:2] / x["A"][:2], 5).item()
        assert u["A"] * shown + u["b"] == pytest.approx([at_rest, law], abs=2 * u["A"].item())
    with pytest.raises(InputError, match="Ts is 3 clock cycles"):
        approx.generateVHDL(options | {"frequency": 3})


def test_uneven_samples_weigh_by_volume_and_undefined_ones_are_dropped():
    f = nonlinFunction(1, 1, lambda x: np.sqrt(0.8 - x), UNIT).approximate({"P": [[0, 0.2, 1]]})
    x, volumes = np.array([0, 0.05, 0.1, 0.15, 0.2, 0.4, 0.6, 0.8]), np.repeat([0.05, 0.2], 4)
    G = np.sqrt(volumes)[:, None] * f.alphaBasis(x[:, None]).toarray()
    expected = np.linalg.lstsq(G, np.sqrt(volumes * (0.8 - x)))[0]
    np.testing.assert_allclose(f.getWeights()[:, 0], expected, atol=1e-7)


def test_open_weights_take_the_least_slopes():
    f = nonlinFunction(1, 1, lambda x: 900 + x, UNIT).approximate({"np": 2, "nsamples": 2})
    np.testing.assert_allclose(f.getWeights()[:, 0], [900, 900.5, 900.5], atol=1e-6)
    with pytest.raises(InputError, match=r"-inf at the sample \[0.0\]"):
        nonlinFunction(1, 1, np.log, UNIT).approximate({"np": 4})


def test_piecewise_affine_functions():
    box = np.vstack([np.eye(2), -np.eye(2)])
    regions = [
        {"H": box, "K": [0, 1, 1, 0], "F": [-1, 2], "G": 1},
        {"H": box, "K": [[2], [1], [0], [0]], "F": [[1, 2]], "G": [1]},
    ]
    exact, X = pwagFunction(regions), [[-1, 0, 2, 3], [0, 0.5, 1, 0]]
    table = exact.approximate({"np": [3, 1]})
    assert isinstance(table, pwasFunction)
    for f in (exact, table):
        np.testing.assert_allclose(f.eval(X), [[2, 2, 5, np.nan]])
    triangle = pwagFunction(regions, {"Hd": [[1, 1], [-1, 0], [0, -1]], "Kd": [1, 0, 0]})
    np.testing.assert_allclose(triangle.eval([[0.2, 0.9], [0.2, 0.9]]), [[1.6, np.nan]])
    assert triangle.approximate({"np": 2}).eval([0.2, 0.2]).item() == pytest.approx(1.6)


def test_objects_are_values():
    changed = SYS.setMatrices("A", np.eye(2))
    assert SYS.getMatrices("A")[0, 0] == 0
    assert changed.getMatrices()[0][0, 0] == 1
    assert len(LIMITS.setConstraints("y", 0, 1).limits) == len(LIMITS.limits) + 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ltiSys(2, 1, 1), "Call ltiSys"),
        (lambda: ltiSys(2, 1, 1, "dt"), "Call ltiSys"),
        (lambda: SYS.setMatrices("A", np.eye(3)), "A must be 2 x 2"),
        (lambda: SYS.sim(1, [0, 0], 5), "takes nothing"),
        (lambda: LIMITS.setConstraints("x3", 0, 1), "at most 2"),
        (lambda: LIMITS.setConstraints("z", 0, 1), "label"),
        (lambda: LIMITS.setConstraints([1, 0], 1), "1 x 5"),
        (lambda: EXACT.eval([0, 0]), "takes ref"),
        (lambda: EXACT.eval(np.zeros((2, 3)), [1, 2]), "equally many"),
        (lambda: explicitMPCctrl(SYS, 1, LIMITS, {"N": 5, "Q": 1}), "needs R"),
        (lambda: explicitMPCctrl(SYS, 1, LIMITS, OPTS | {"traking": 1}), "mean 'tracking'"),
        (lambda: explicitMPCctrl(SYS, 1, LIMITS, OPTS | {"tracking": 0}), "trackvariable"),
        (lambda: explicitMPCctrl(SYS, 1, constraints(3, 1, 1, 5), OPTS), "3 entries of x"),
        (lambda: ApproxMPCctrl(EXACT, {}), "needs np"),
        (lambda: nonlinFunction(1, 1, "@(x) x", UNIT), "Python function"),
        (lambda: nonlinFunction(1, 2, np.sin, UNIT).eval([0, 1]), "2 x 2"),
        (lambda: nonlinFunction(1, 1, np.sin).approximate({"np": 2}), "unbounded"),
    ],
)
def test_errors(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_empty_and_zero_stand_for_what_a_system_lacks():
    sys = ltiSys(2, 1, 2, [], [], "ct").setMatrices("Ex", []).setMatrices("D", [1, 2])
    assert sys.setMatrices("D", 0).getMatrices("D").tolist() == [[0], [0]]
    assert sys.setStateNames(np.array(["a", "b"])).getStateNames() == ["a", "b"]
    assert constraints(2, 1, 2, [], [], [], 5).sizes == constraints(2, 1, 2, 5).sizes
    with pytest.raises(InputError, match="A must be 2 x 2"):
        sys.setMatrices("A", [])


def test_a_polytope_in_the_options_is_not_taken_for_its_box():
    triangle = {"Hd": [[-1, 0], [0, -1], [1, 1]], "Kd": [0, 0, 1]}
    ramp = nonlinFunction(2, 1, lambda x: np.maximum(x[0] + x[1] - 1, 0), [[0, 0], [1, 1]])
    table = ramp.approximate({"np": 1, "nsamples": 9, "domain": triangle})
    np.testing.assert_allclose(table.eval([0.5, 0.5]), 0, atol=1e-12)

    slanted = {"Hd": np.vstack([-np.eye(3), np.ones(3)]), "Kd": np.ones(4)}
    with pytest.raises(InputError, match="must be a box"):
        ApproxMPCctrl(EXACT, {"np": 2, "domain": slanted})


@pytest.mark.parametrize("spelling", ["generate_main", "generateMain"])
def test_a_converters_option_does_not_bring_back_a_main_that_was_declined(
    approx, spelling, tmp_path
):
    approx.generateC({"folder": tmp_path, "inputResolution": 10, spelling: 0})
    assert {path.name for path in tmp_path.iterdir()} == {"controller.c", "controller.h"}
