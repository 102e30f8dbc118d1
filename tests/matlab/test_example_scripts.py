"""The toolbox's two example scripts, line by line, for each controller and each observer."""

from functools import cache
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from fmpy.validation import validate_fmu

from mobydic.control.mpc import simulate
from mobydic.matlab import (
    ApproxMPCctrl,
    constraints,
    embeddedSystem,
    explicitMPCctrl,
    implicitMPCctrl,
    kalmanFilter,
    kalmanPredictor,
    ltiSys,
)
from tests.export.support import needs

EMPTY = {"K": [], "O": [], "xref": [], "uref": [], "norm": 2, "tracking": True}


@cache
def double_integrator():
    sys = ltiSys(2, 1, 1, 0, 0, "ct").setMatrices("A", [[0, 1], [0, 0]])
    sys = sys.setMatrices("B", [[0], [1]]).setMatrices("C", [1, 0])
    sys = sys.setStateNames(["position", "speed"]).setInputNames(["force"])
    constr = constraints(2, 1, 1, 0, 0, 1, 5).setConstraints("u", -0.3, 0.3, 0)
    constr = constr.setConstraints("x", [-8, -1], [8, 1], [1, 2]).setConstraints("r", -8, 8)
    Q = np.diag([1, 0])
    return SimpleNamespace(
        sys=sys,
        Ts=1,
        constr=constr,
        options={"N": 5, "Nu": 3, "P": Q, "Q": Q, "R": 10, "trackvariable": 1, **EMPTY},
        grid={"np": [8, 9, 8], "nsamples": 4},
        noise=(np.eye(2), 0.1),
        task=(30, [0, 0], [], [], 5),
        ranges={"x": ([-8, -1], [8, 1]), "u": (-0.3, 0.3), "xref": (-8, 8), "y": (-8, 8)},
    )


@cache
def buck_converter():
    vin, L, RL, C, vd, f = 6, 47e-6, 0.4, 1320e-6, 0.9, 30e3
    sys = ltiSys(2, 1, 1, 1, 0, "ct").setMatrices("A", [[-RL / L, -1 / L], [1 / C, 0]])
    sys = sys.setMatrices("B", [[-(vin + vd) / L], [0]]).setMatrices("C", [0, 1])
    sys = sys.setMatrices("Ex", [[0], [-1 / C]]).setMatrices("Gx", [[vin / L], [0]])
    c = 0.8 / (2 * f * L)
    constr = constraints(2, 1, 1, 1, 0, 1, 5).setConstraints("u", 0.2, 0.8, 0)
    constr = constr.setConstraints("x", [0, -0.1], [4, 3.75], 0)
    constr = constr.setConstraints([1, -c, 0, 0, 0, 0], 4 - 6 * c, 1)
    constr = constr.setConstraints("p", 0, 4.5).setConstraints("r", -0.1, 3.75)
    Q, volts = np.diag([0, 150]), (-0.1, 3.75)
    options = {"N": 5, "Nu": 3, "P": Q, "Q": Q, "R": 1, "trackvariable": 2, **EMPTY}
    ranges = {"x": ([0, -0.1], [4, 3.75]), "u": (0, 1), "p": (0, 4.5), "xref": volts, "y": volts}
    return SimpleNamespace(
        sys=sys,
        Ts=1 / f,
        constr=constr,
        options=options | {"constantInputAfterNu": True},
        grid={"np": [9, 9, 1, 9], "nsamples": 4},
        noise=(np.diag([1e-2, 1e-4]), 1e-3),
        task=(0.01, [0, 0], 0.8, [], 1.8),
        ranges=ranges,
    )


@cache
def controller(example, kind):
    data = example()
    exact = implicitMPCctrl if kind == "implicit" else explicitMPCctrl
    ctrl = exact(data.sys, data.Ts, data.constr, data.options)
    return ApproxMPCctrl(ctrl, data.grid) if kind == "approximate" else ctrl


@pytest.mark.exhaustive(sample=13)
@needs("gcc", "ghdl")
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("observer", [kalmanPredictor, kalmanFilter])
@pytest.mark.parametrize("kind", ["implicit", "explicit", "approximate"])
@pytest.mark.parametrize("example", [double_integrator, buck_converter])
def test_a_script_runs_to_its_last_line(example, kind, observer, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = example()
    T, x0, p, _, ref = data.task

    sys = data.sys.setController(controller(example, kind))
    opts = {"constraints": data.constr}
    signals = sys.simplot(*data.task, opts)
    assert signals["output"][-1, 0] == pytest.approx(ref, rel=0.01)

    sys = sys.setObserver(observer(sys, data.Ts / 2, *data.noise))
    signals = sys.simplot(*data.task, opts | {"xest0": [[0.1], [0.05]]})
    plt.close("all")
    assert signals["output"][-1, 0] == pytest.approx(ref, rel=0.01)
    assert signals["est_state"][-1] == pytest.approx(signals["state"][-1], abs=1e-4)

    range_ = {"pmin": [], "pmax": [], "dmin": [], "dmax": []}
    for name, (low, high) in data.ranges.items():
        range_ |= {f"{name}min": low, f"{name}max": high}
    c_options = {"range": range_}
    vhdl_options = {"range": range_, "frequency": 20e6, "useADC": 1, "useDAC": 1}
    vhdl_options["coeffResolution"] = 12
    for side in ("input", "output"):
        vhdl_options |= {f"{side}Resolution": 12, f"{side}Representation": "unsigned"}
    if kind == "implicit":
        c_options["ADMMparameters"] = vhdl_options["ADMMparameters"] = {"regPar": 2, "maxIter": 40}
        vhdl_options |= {"coeffIntResolution": 8, "fpgaBoard": "xc7z020clg484-1"}
    target = embeddedSystem(sys, range_)
    code, circuit = target.generateC(c_options), target.generateVHDL(vhdl_options)
    assert circuit["approximates"] == (kind != "approximate")
    assert circuit["audit"].replace("\n", "\n  ") in capsys.readouterr().out

    model = sys.generateSimulinkModel({"folder": "model", "simVHDL": 0}, vhdl_options)
    assert "No Simulink model is written, but FMI 2" in capsys.readouterr().out
    assert [Path(file).name for file in model["files"]] == ["plant.fmu", "controller.fmu"]
    assert not any(map(validate_fmu, model["files"]))

    # The generated code follows the Python loop to within the error that it states.
    for report, steps in ((code["report"], round(2 * T / data.Ts)), (circuit["report"], 30)):
        system, task = report.system, {"steps": steps, "p": p, "reference": ref}
        exact = simulate(system.controller, x0, observer=system.observer, **task)
        apart = np.abs(report.simulate(x0, **task).state - exact.state)[::2].max(axis=0)
        assert (apart <= report.state_error).all()
