"""From a motor's measured fluxes to the tables that give its currents, as a drive's model needs.

The motor and the measurements are simulated. Only positive q currents are measured, and symmetry
supplies the others.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mobydic

rng = np.random.default_rng(0)


def true_fluxes(currents):
    i_d, i_q = np.transpose(currents)
    saturation = np.sqrt(1 + (i_d / 30) ** 2 + (i_q / 12) ** 2)
    return np.column_stack([0.4 + 0.03 * i_d / saturation, (0.12 / saturation + 0.004) * i_q])


currents = pd.DataFrame(rng.uniform([-20, 0], [20, 26], (800, 2)), columns=["id", "iq"])
measured = true_fluxes(currents.to_numpy()) + 0.001 * rng.normal(size=(800, 2))

flux_map = mobydic.fit(
    currents,
    pd.DataFrame(measured, columns=["psi_d", "psi_q"]),
    grid=[10, 26],
    domain=[[-20, -26], [20, 26]],
    interpolation="multilinear",
    constraints=[
        mobydic.Symmetric("iq", output="psi_d"),
        mobydic.Symmetric("iq", odd=True, output="psi_q"),
        mobydic.Monotone("id", min_slope=0.001, output="psi_d"),  # a least inductance of 1 mH
        mobydic.Monotone("iq", min_slope=0.001, output="psi_q"),
    ],
)
inverse = mobydic.invert(flux_map, max_weights=1000)
print(inverse)
mobydic.save(inverse, "currents.json")

points = rng.uniform([-20, -26], [20, 26], (5000, 2))
fluxes = flux_map.function(points)
errors = np.abs(inverse.function(fluxes) - points).max(axis=1)
figure, ax = plt.subplots(layout="constrained")
dots = ax.scatter(*fluxes.T, c=errors, s=6)
(psi_d, psi_q), _ = inverse.function.to_table()
ax.vlines(psi_d, psi_q[0], psi_q[-1], color="0.8", linewidth=0.5, zorder=0)
ax.hlines(psi_q, psi_d[0], psi_d[-1], color="0.8", linewidth=0.5, zorder=0)
ax.set(
    xlabel="psi_d (Wb)", ylabel="psi_q (Wb)", title="The inverse's knots, and the fluxes reached"
)
figure.colorbar(dots, label="Round-trip error (A)")
figure.savefig("motor_inverse.png", dpi=120)
