"""The toolbox's buck converter: from the model to compiled C in the loop, in the MATLAB names.

The input is the share of each period for which the switch is open, and the measured parameter is
the load current. The C needs gcc.
"""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np

import mobydic
from mobydic.control.mpc import simulate
from mobydic.matlab import ApproxMPCctrl, constraints, explicitMPCctrl, ltiSys

vin, L, RL, C, vd, f = 6, 47e-6, 0.4, 1320e-6, 0.9, 30e3
buck = ltiSys(2, 1, 1, 1, 0, "ct")
buck = buck.setMatrices("A", [[-RL / L, -1 / L], [1 / C, 0]])
buck = buck.setMatrices("B", [-(vin + vd) / L, 0])
buck = buck.setMatrices("Ex", [0, -1 / C])
buck = buck.setMatrices("Gx", [vin / L, 0])
buck = buck.setMatrices("C", [0, 1])
buck = buck.setStateNames(["current", "voltage"]).setParameterNames(["load"])

c = 0.8 / (2 * f * L)
constr = constraints(2, 1, 1, 1, 0, 1, 5)
constr = constr.setConstraints("u", 0.2, 0.8, 0)
constr = constr.setConstraints("x", [0, -0.1], [4, 3.75], 0)
constr = constr.setConstraints([1, -c, 0, 0, 0, 0], 4 - 6 * c, 1)  # the peak of the ripple
constr = constr.setConstraints("p", 0, 4.5)
constr = constr.setConstraints("r", -0.1, 3.75)

options = {
    "N": 5,
    "Nu": 3,
    "constantInputAfterNu": True,
    "Q": np.diag([0, 150]),
    "R": 1,
    "tracking": True,
    "trackvariable": 2,
}
exact = explicitMPCctrl(buck, 1 / f, constr, options)
approx = ApproxMPCctrl(exact, {"np": [9, 9, 1, 9], "nsamples": 4})
approx.disp()
signals = buck.setController(approx).sim(0.01, [0, 0], 0.8, [], 1.8)
print(f"After 10 ms the output is {signals['output'][-1, 0]:.4f} V.\n")

# `.controller` is the core object, which can also run compiled code in the loop.
task = {"x0": [0, 0], "duration": 0.01, "p": 0.8, "reference": 1.8}
runs = {"exact": simulate(exact.controller, **task), "table": simulate(approx.controller, **task)}

print(f"The C holds {approx.generateC({'folder': 'generated'})['memory_size']:,} weights.")
if shutil.which("gcc"):
    library = Path("generated/controller.so").resolve()
    build = ["gcc", "-O2", "-shared", "-fPIC", "generated/controller.c", "-o", library]
    subprocess.run(build, check=True)
    control = ctypes.CDLL(str(library)).control

    def compiled(point):
        share = (ctypes.c_float * 1)()
        control((ctypes.c_float * 4)(*point), share)
        return share[0]

    runs["C"] = simulate(approx.controller, **task, law=compiled)
else:
    print("Install gcc to run the C in the loop.")

for name, run in runs.items():
    print(
        f"{name:>5}: ends at {run.state[-1, 1]:.4f} V, peak current {run.state[:, 0].max():.2f} A"
    )
axes = mobydic.plot.closed_loop(runs, names=["current (A)", "voltage (V)", "share open"])
axes[0].figure.savefig("buck_converter.png")
