"""The toolbox's double integrator: from the model to compiled C in the loop, in the Python names.

A unit mass is pushed to a position, with limits on force, position and speed. The C needs gcc.
"""

import ctypes
import shutil
import subprocess
from pathlib import Path

import mobydic
from mobydic.control.mpc import MPC, Limit, LinearSystem, approximate_mpc, simulate

mass = LinearSystem(A=[[0, 1], [0, 0]], B=[0, 1])
limits = [
    Limit("u", -0.3, 0.3, steps=0),
    Limit("x", [-8, -1], [8, 1], steps=[1, 2]),
    Limit("r", -8, 8),
]
exact = MPC(mass, horizon=5, Q=[1, 0], R=10, dt=1, control_horizon=3, track=0, limits=limits)
table = approximate_mpc(exact, [8, 9, 8], samples=4)
print(table)
print(f"Size of the slowest pole at the reference 5: {abs(table.poles(reference=5)).max():.3f}\n")

task = {"x0": [0, 0], "duration": 30, "reference": 5}
runs = {"exact": simulate(exact, **task), "table": simulate(table, **task)}

print(mobydic.export_c(table, "generated", "control"), end="\n\n")
if shutil.which("gcc"):
    library = Path("generated/control.so").resolve()
    build = ["gcc", "-O2", "-shared", "-fPIC", "generated/control.c", "-o", library]
    subprocess.run(build, check=True)
    control = ctypes.CDLL(str(library)).control

    def compiled(point):
        force = (ctypes.c_float * 1)()
        control((ctypes.c_float * 3)(*point), force)
        return force[0]

    runs["C"] = simulate(table, **task, law=compiled)
else:
    print("Install gcc to run the C in the loop.")

for name, run in runs.items():
    print(
        f"{name:>5}: cost {run.cost:.3f}, last position {run.state[-1, 0]:.3f}, "
        f"largest force {abs(run.input).max():.3f}"
    )
axes = mobydic.plot.closed_loop(runs, names=["position", "speed", "force"])
axes[0].figure.savefig("double_integrator.png")
