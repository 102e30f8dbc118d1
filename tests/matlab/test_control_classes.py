"""The toolbox's plants, limits, controllers and observers, beyond what its examples call."""

import ctypes
import re
from dataclasses import replace
from pathlib import Path

import control
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import mobydic
from mobydic import InputError
from mobydic import matlab as m
from tests.embedded.plants import BUCK, random_plant
from tests.export.support import STRICT, needs, run

PLANT = m.ltiSys.of(random_plant(1, dt=None)).setStateNames(["a", "b", "c"])
MASS = m.ltiSys(2, 1, 1, "ct").setMatrices("A", [[0, 1], [0, 0]]).setMatrices("B", [0, 1])
MASS = MASS.setMatrices("C", [1, 0]).setInputNames("force")
LIMITS = m.constraints(2, 1, 1, 1, 5).setConstraints("u", -0.3, 0.3).setConstraints("r", -8, 8)
LIMITS = LIMITS.setConstraints("x", [-8, -1], [8, 1], [0, 1]).setSoftConstraints("x2", [], 0.5, 2)
OPTS = {"N": 5, "Q": np.diag([1, 0]), "R": 10, "tracking": True, "trackvariable": 1}
EXACT = m.explicitMPCctrl(MASS, 1, LIMITS, OPTS)
WATCH = m.kalmanFilter(MASS, 0.5, np.eye(2), 1)
ON_OUTPUTS = {"N": 2, "Q": 1, "R": 1, "ctrlvariable": "output"}
RANGE = {"ymin": -9, "ymax": 9}


@pytest.fixture(scope="module")
def table():
    return m.ApproxMPCctrl(EXACT, {"np": 4, "nsamples": 3})


@pytest.mark.parametrize("kind", [m.kalmanPredictor, m.kalmanFilter])
def test_an_observers_matrices_are_its_methods(kind, rng):
    observer, s = kind(PLANT, 0.1, np.eye(4), np.eye(2)), PLANT.discretize(0.1).system
    Aa, Ca = np.block([[s.A, s.Fx], [np.eye(1, 4, 3)]]), np.hstack([s.C, s.Fy])
    gain, S, _ = control.dlqe(Aa, np.eye(4), Ca, np.eye(4), np.eye(2))
    K = gain if kind is m.kalmanPredictor else np.linalg.solve(Aa, gain)
    assert_allclose(observer.getCovarianceMatrix(), S)
    assert_allclose(observer.getGain(), K)
    assert [part.shape for part in observer.getGain(nargout=2)] == [(3, 2), (1, 2)]
    assert observer.getStateNames() == ["a", "b", "c"]

    z, *signals = (rng.normal(size=(size, 1)) for size in (4, 2, 1, 2))
    A, B, C, D, Gx, Gy = kind(PLANT, 0.1, K).getMatrices()
    estimate, output = observer.computeOutput(z, *signals)
    assert_allclose(observer.predict(z, *signals), A @ z + B @ np.vstack(signals) + Gx)
    assert_allclose(np.vstack([output, estimate]), C @ z + D @ np.vstack(signals) + Gy)


def test_an_open_loop_is_the_solution_of_the_plants_equation():
    signals = PLANT.sim(2, [1, 2, 3], 0.5, -1, {"ODEsolver": "ode45", "anything": 1})
    exact = solve_ivp(
        lambda t, x: PLANT.evaluate(x, [0, 0], 0.5, -1),
        (0, 2),
        [1, 2, 3],
        t_eval=signals["time"],
        rtol=1e-10,
        atol=1e-12,
    )
    assert_allclose(signals["state"], exact.y.T, atol=1e-7)
    assert_allclose(signals["output"][-1], PLANT.computeOutput(exact.y[:, -1], [0, 0], 0.5, -1))
    assert (signals["parameter"][-1], signals["unmeasurable_input"][-1]) == (0.5, -1)


def test_options_give_rows_between_the_samples_and_limits_in_the_plot():
    loop = MASS.setController(EXACT)
    fine, plain = loop.simplot(10, [0, 0], 5, {"constraints": LIMITS}), loop.sim(10, [0, 0], 5)
    assert_allclose(fine["state"][::10], plain["state"], atol=1e-9)
    assert_allclose(fine["state"][5], [0.3 / 8, 0.15])
    lines = [line for line in plt.gcf().axes[1].lines if len(line.get_ydata()) == 2]
    drawn = {line.get_ydata()[0]: line.get_linestyle() for line in lines}
    assert drawn == {-1: "-", 1: "-", 0.5: "--"}
    plt.close("all")
    faster = MASS.discretize(0.25).setController(EXACT).sim(10, [0, 0], 5)
    assert_allclose(faster["state"][::4], plain["state"], atol=1e-9)


@needs("gcc")
@pytest.mark.parametrize("route", ["implicit", "deltau"])
def test_the_buck_converter_has_no_offset_under_an_unmeasured_load(route, tmp_path):
    sys, Ts = m.ltiSys.of(BUCK), 1 / 30e3
    opts = {"N": 5, "R": 1, "tracking": True, "trackvariable": 2}
    if route == "implicit":
        limits = m.constraints(2, 1, 1, 0, 1, 1, 5).setConstraints("u", 0.2, 0.8)
        ctrl, x0 = m.implicitMPCctrl(sys, Ts, limits, opts | {"Q": [0, 150]}), [0, 0]
    else:  # the voltage alone cannot tell the load from the input, which is now a state
        sys = m.ltiSys.of(replace(BUCK, C=[[0, 1], [1, 0]], D=None, Ey=None, Fy=None, Gy=None))
        sys, x0 = sys.discretize(Ts).deltau(), [0, 0, 0.5]
        limits = m.constraints(3, 1, 2, 0, 1, 1, 5).setConstraints("x3", 0.2, 0.8, [1, 2, 3])
        ctrl = m.explicitMPCctrl(sys, Ts, limits, opts | {"Q": [0, 150, 0]})
    sys = sys.setController(ctrl).setObserver(m.kalmanPredictor(sys, Ts, 1, 0.01))
    assert sys.sim(0.02, x0, [], 0.8, 1.8)["output"][-1, 0] == pytest.approx(1.8, abs=1e-6)
    target = m.embeddedSystem(sys, {"ymin": 0, "ymax": 4})
    report = target.generateC({"folder": tmp_path, "generate_main": 0})["report"]
    output = report.simulate(x0, 0.02, d=0.8, reference=1.8).output
    assert np.abs(output[-100:, 0] - 1.8).max() < 1e-4


def test_first_estimates():
    watched = PLANT.setObserver(m.kalmanPredictor(PLANT, 0.1, 1, 0.01))
    signals = watched.sim(20, [0, 0, 0], 1, 2, {"xest0": [1, 2, 3], "dest0": 4})
    assert_allclose(signals["est_state"][[0, -1], 3], [4, 2], atol=1e-4)
    assert_allclose(signals["est_state"][0, :3], [1, 2, 3])
    assert_allclose(signals["est_output"][-1], signals["output"][-1], atol=1e-4)


def test_deltau_and_the_accessors_of_a_plant():
    rate = MASS.setController(EXACT).deltau()
    assert (rate.getStateNames(), rate.getInputNames()) == (
        ["x_1", "x_2", "force"],
        ["delta-force"],
    )
    assert_allclose(rate.evaluate([1, 2, 3], 4), [2, 3, 4])
    assert_allclose(MASS.discretize(1).deltau().evaluate([1, 2, 3], 4), [6.5, 9, 7])
    assert (rate.hasController(), rate.isContinuousTime(), rate.isObservable()) == (0, 1, 1)
    words = "States", "Inputs", "Outputs", "Parameters", "UnmeasurableInputs"
    assert [getattr(PLANT, f"getNumberOf{word}")() for word in words] == [3, 2, 2, 1, 1]
    assert PLANT.setUnmeasurableInputNames("load").getUnmeasurableInputNames() == ["load"]
    assert PLANT.getUnmeasurableInputNames() == ["d_1"]


def test_the_rows_of_constraints():
    mixed = LIMITS.setConstraints([1, 0, 2, 0, 0], 7, 1)
    H, K = mixed.getAllConstraints()
    assert [len(bounds) for bounds in K] == [8, 7, 2, 2, 2, 0]
    assert [*H[1][-1], K[1][-1]] == [1, 0, 2, 0, 0, 7]
    for rows, expected in [
        (mixed.getStateConstraints(1), [[1, 0, 8], [0, 1, 1], [-1, 0, 8], [0, -1, 1]]),
        (mixed.getInputConstraints("hard", 1), [[1, 0.3], [-1, 0.3]]),
        (mixed.getAllConstraints("soft", 2), [[0, 1, 0, 0, 0, 0.5]]),
        (mixed.getReferenceConstraints(0), [[1, 8], [-1, 8]]),
    ]:
        assert np.column_stack(rows).tolist() == expected
    assert (mixed.getTimeHorizon(), mixed.getNumberOfReferences()) == (5, 1)


def test_the_accessors_of_controllers(table):
    for ctrl in (EXACT, table, m.implicitMPCctrl(MASS, 1, LIMITS, OPTS)):
        assert (ctrl.isTracking(), ctrl.getTrackingVariable()) == (True, [1])
        assert (ctrl.getControlVariable(), ctrl.getNumberOfDimensions()) == ("state", 3)
        assert (ctrl.getInputNames(), ctrl.getReference().tolist()) == (["force"], [0, 0])
        assert_allclose(ctrl.getDomain()[1], [8, 1, 8, 8, 1, 8])
        information = ctrl.getInformation()
        assert (information["constr"], information["options"]["Nu"]) == (LIMITS, 5)
    assert table.getNumberOfRegions() == table.getFunction().getNumberOfSimplices()
    refitted = table.getFunction().approximate({"np": 2})
    assert (refitted.getOutputNames(), refitted.getNumberOfVertices()) == (["force"], 27)
    curve = EXACT.plot({"dim": [2, 3], "val": [0, 1]}).lines[0]
    assert_allclose(curve.get_ydata(), EXACT.eval([curve.get_xdata(), np.zeros(401)], 1)[0])
    plt.close("all")


def test_rho_weighs_the_slack():
    """From 0, (u - 4)^2 + u^2 + rho (u - 1)^2 is least at u = (4 + rho) / (2 + rho)."""
    sys = m.ltiSys(1, 1, 1, "dt", 1).setMatrices("B", 1)
    soft = m.constraints(1, 1, 1, 1).setSoftConstraints("x", [], 1, 1)
    for rho in (0.5, 30):
        ctrl = m.explicitMPCctrl(sys, 1, soft, {"N": 1, "Q": 1, "R": 1, "ref": 4, "rho": rho})
        assert ctrl.eval(0).item() == pytest.approx((4 + rho) / (2 + rho))


@pytest.mark.parametrize("kind", [m.explicitMPCctrl, m.implicitMPCctrl])
@pytest.mark.parametrize("outputs", [2, 4])
def test_a_cost_on_the_outputs(kind, outputs, rng):
    """Against a search for the moves, with fewer and with more outputs than states."""
    shapes = {"C": 3, "Ey": 1, "Fy": 1, "Gy": 1}
    seen = {name: rng.normal(size=(outputs, columns)) for name, columns in shapes.items()}
    sys = m.ltiSys.of(replace(random_plant(2), D=None, **seen))
    Q, ref = np.diag(rng.uniform(1, 2, outputs)), rng.normal(size=outputs)
    P, uref = np.diag([3, 0.5]) if outputs == 2 else 2 * Q, [0.1, 0.2] * (kind is m.explicitMPCctrl)
    opts = {"N": 3, "Q": Q, "P": P, "R": 1, "ref": ref, "uref": uref, "ctrlvariable": "output"}
    ctrl = kind(sys, [], [], opts | {"tracking": 1, "trackvariable": 2})

    def cost(moves):
        x, last, total, goal = [1, 2, 3], 0, 0, np.where(np.arange(outputs) == 1, 0.7, ref)
        for u, weight in zip(moves.reshape(3, 2), (Q, Q, P), strict=True):
            x = sys.evaluate(x, u, 0.5, -1)
            error = sys.computeOutput(x, u, 0.5, -1) - goal
            total, last = total + error @ weight @ error + np.sum((u - (uref or last)) ** 2), u
        return total

    best = minimize(cost, np.zeros(6), tol=1e-10).x[:2]
    assert_allclose(ctrl.eval([1, 2, 3], 0.5, -1, 0.7).ravel(), best, atol=1e-4)
    assert (ctrl.getControlVariable(), ctrl.getTrackingVariable()) == ("output", [2])


def test_the_table_of_a_cost_on_the_outputs_is_saved_whole(tmp_path):
    sys = MASS.setMatrices("C", [2, 0]).setMatrices("Gy", 1)
    exact = m.explicitMPCctrl(sys, 1, LIMITS, OPTS | {"Q": 1, "ctrlvariable": "output"})
    approx = m.ApproxMPCctrl(exact, {"np": 2})
    assert sys.setController(approx).sim(40, [0, 0], 5)["output"][-1] == pytest.approx(5, abs=1e-3)
    loaded = mobydic.load(mobydic.save(approx, tmp_path / "law.json"))
    assert_allclose(loaded.mpc([1.8, 0.1, 5]), exact.eval([1.8, 0.1], 5).ravel())


def test_an_implicit_regulator_is_the_explicit_law(rng):
    opts, X = {"N": 5, "Q": np.eye(2), "R": 1}, rng.uniform(-1, 1, (2, 20))
    limits = m.constraints(2, 1, 1, 5).setConstraints("u", -0.3, 0.3)
    laws = [kind(MASS, 1, limits, opts).eval(X) for kind in (m.implicitMPCctrl, m.explicitMPCctrl)]
    assert_allclose(*laws, atol=1e-9)


@needs("gcc")
def test_an_implicit_controller_remembers_its_input_in_python_and_in_c(tmp_path):
    ctrl = m.implicitMPCctrl(MASS, 1, LIMITS, OPTS)
    ctrl.generateC({"folder": tmp_path, "generate_main": 0})
    run("gcc", "-shared", "-fPIC", *tmp_path.glob("*.c"), "-lm", "-o", "c.so", folder=tmp_path)
    compiled, u = ctypes.CDLL(str(tmp_path / "c.so")).control, (ctypes.c_float * 1)()
    signals = MASS.setController(ctrl).sim(15, [0, 0], 5)
    for x, expected in zip(signals["state"], signals["input"][:, 0], strict=True):
        compiled((ctypes.c_float * 3)(*x, 5), u)
        assert (ctrl.eval(x, 5).item(), u[0]) == pytest.approx((expected, expected), abs=1e-3)
    assert_allclose(MASS.setController(ctrl).sim(15, [0, 0], 5)["input"], signals["input"])


@needs("gcc")
def test_a_tables_main_loop_scales_the_converters_codes(table, tmp_path):
    words = {"inputResolution": 10, "inputRange": {"min": 0, "max": 1000}, "outputResolution": 8}
    result = table.generateC({"folder": tmp_path, **words})
    assert "readInputADC" in (tmp_path / "main.c").read_text()
    run("gcc", *STRICT, "-c", *tmp_path.glob("*.c"), folder=tmp_path)
    x, u = result["module"].converters
    assert_allclose(x.decode([[0] * 3, [1000] * 3]), [[-8, -1, -8], [8, 1, 8]])
    assert_allclose(u.decode([[-128], [127]]), [[-0.3], [0.3]])
    shown = result["module"].run([[4, 0.2, 4.8]], codes=True)
    assert_allclose(shown, table.eval([4, 0.2], 4.8), atol=u.step[0] / 2 + 1e-6)
    assert result["report"].verify().points


@needs("gcc", "ghdl")
def test_an_observers_code_is_its_recursion(tmp_path):
    range_ = {"xmin": -9, "xmax": 9, "umin": -1, "umax": 1, **RANGE}
    rows, z, expected = [[0.5, 1], [-0.5, 2], [0, 2.5]], np.zeros(2), []
    for u, y in rows:
        expected.append(WATCH.update(z, u, [], y))
        z = WATCH.predict(z, u, [], y)
    for generate in (WATCH.generateC, WATCH.generateVHDL):
        report = generate({"folder": tmp_path, "range": range_})["report"]
        assert (np.abs(report.run(rows) - expected) <= report.output_error).all()


def test_an_embedded_system_follows_its_parts(table, tmp_path):
    sys = MASS.setController(table)
    with pytest.warns(UserWarning, match="own domain"):
        target = m.embeddedSystem(sys, {"xmin": -1, "xmax": 1, **RANGE})
    assert target.generateC({"folder": tmp_path})["range"]["xmax"].tolist() == [8, 1, 8]
    both = target.setObserver(WATCH)
    assert (target.getSamplingTime(), both.getSamplingTime()) == (1, 0.5)
    assert (target.hasObserver(), both.getObserver(), both.getController()) == (False, WATCH, table)
    opts = {"folder": tmp_path, "simVHDL": 1}
    result = both.generateVHDL({"folder": tmp_path, "defaultOutput": 0.1, "frequency": 1e3})
    shown = result["report"].circuit.model.start["outputs"]
    assert result["scale_u"]["A"] * shown + result["scale_u"]["b"] == pytest.approx(0.1, abs=1e-4)
    model = sys.generateSimulinkModel(opts, {"frequency": 1e3})
    assert Path(model["vhdl"]["folder"], "embeddedSystem.vhd").exists()


def test_functions_have_domains_names_pictures_and_other_grids():
    box = {"xmin": [0, 0], "xmax": [1, 2]}
    exact = m.nonlinFunction(2, 1, lambda x: 2 * x[0] - x[1], box).setInputNames(["a", "b"])
    assert exact.getDomain()[1].tolist() == [1, 2, 0, 0]
    assert (exact.plot().get_ylabel(), exact.plot({"dim": 1, "val": 1}).get_xlabel()) == ("b", "b")
    plt.close("all")
    again = exact.approximate({"np": 3}).approximate({"np": [1, 2]})
    assert (again.getInputNames(), again.getNumberOfVertices()) == (["a", "b"], 6)
    assert again.eval([0.3, 1.9]).item() == pytest.approx(-1.3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: m.explicitMPCctrl(MASS, 1, [], OPTS | {"norm": 1.0}), "norm 1 is not ported"),
        (lambda: m.implicitMPCctrl(MASS, 1, [], OPTS | {"norm": np.inf}), "inf is not ported"),
        (lambda: m.explicitMPCctrl(MASS, 1, [], OPTS | {"norm": 3}), "norm must be 2"),
        (lambda: m.explicitMPCctrl(PLANT, 1, [], ON_OUTPUTS), "through D, is not ported"),
        (lambda: m.switchedMPCctrl(MASS), "switchedMPCctrl is not ported"),
        (lambda: m.kalmanFilter(MASS, 1), "Call kalmanFilter"),
        (lambda: m.kalmanFilter(MASS.discretize(1), 2, 1, 1), "step of 1, not 2"),
        (lambda: PLANT.setObserver(WATCH), "x has 3 entries"),
        (lambda: MASS.setObserver(EXACT), "must be a kalman"),
        (lambda: MASS.discretize(0.4).setController(EXACT), "whole multiple"),
        (lambda: MASS.setObserver(m.kalmanFilter(MASS, 2, 1, 1)).setController(EXACT), "multiple"),
        (lambda: m.embeddedSystem(MASS), "a controller, an observer or both"),
        (lambda: m.embeddedSystem(MASS.setObserver(WATCH)), "needs the signals' ranges"),
        (lambda: m.embeddedSystem(MASS.setObserver(WATCH), {"ymin": 0}), "both ymin and ymax"),
        (lambda: WATCH.generateC({"range": RANGE}), "codes of u1 need a range"),
        (lambda: LIMITS.getAllConstraints(6), "at most 5"),
    ],
)
def test_errors(call, message):
    with pytest.raises(InputError, match=message):
        call()


def listed_classes():
    """Return the ported methods of each class in the docs' list, and those that are not."""
    page = (Path(__file__).parents[2] / "docs/reference/matlab.md").read_text("utf-8")
    section = page.split("## Every class and method")[1].split("\n## ")[0]
    found = {}
    for row in re.findall(r"^\| `.*", section, re.MULTILINE):
        names, *methods = (set(re.findall(r"`(\w+)`", cell)) for cell in row.split("|")[1:4])
        for name in names:
            before = found.get(name, (set(), set()))
            found[name] = [old | new for old, new in zip(before, methods, strict=True)]
    return found


def test_the_docs_list_every_class_and_method_as_ported_or_not():
    listed = listed_classes()
    assert {name for name in m.__all__ if isinstance(getattr(m, name), type)} <= listed.keys()
    for name, (ported, refused) in listed.items():
        if name not in m.__all__:
            with pytest.raises(InputError, match=f"{name} is not ported"):
                getattr(m, name)()
            continue
        members = {key: getattr(getattr(m, name), key) for key in dir(getattr(m, name))}
        methods = {key for key, member in members.items() if callable(member) and key[0] != "_"}
        assert methods - {"of", "model_parts"} == ported | refused, name
        assert refused == {key for key in methods if "Not ported" in members[key].__doc__}, name
        for key in refused:
            with pytest.raises(InputError, match=f"{key} is not ported"):
                members[key](None)
