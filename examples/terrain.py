"""Fit a PWAS function to scattered samples of real terrain, with lambda chosen by GCV.

The elevation model of the Jacksboro fault in Tennessee ships with matplotlib.
"""

import time

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.cbook import get_sample_data

from mobydic import ridgeRegression

SAMPLES, INTERVALS = 20_000, 96

with get_sample_data("jacksboro_fault_dem.npz") as model:
    elevation = model["elevation"]
    rows, columns = np.indices(elevation.shape).reshape(2, -1)
    north = max(model["ymin"], model["ymax"])
    X = np.column_stack([model["xmin"] + columns * model["dx"], north - rows * model["dy"]])
Y = elevation.ravel()
D = np.array([X.min(axis=0), X.max(axis=0)])
train, held_out = np.split(np.random.default_rng(0).permutation(len(Y)), [SAMPLES])

start = time.perf_counter()
fpwas, info = ridgeRegression(X[train], Y[train], INTERVALS, D, {"order": 1})
seconds = time.perf_counter() - start

fitted = fpwas.eval(X)
error = np.sqrt(np.mean((fitted - Y)[held_out] ** 2))
print(f"Fitted {fpwas.nb:,} weights to {SAMPLES:,} samples in {seconds:.1f} s")
print("info:", info)
print(
    f"Held-out error: {error:.1f} m RMS on {len(held_out):,} points, which vary by {Y.std():.0f} m"
)

figure, panels = plt.subplots(
    1, 3, figsize=(12, 3.6), sharex=True, sharey=True, layout="constrained"
)
colours = {"cmap": "terrain", "vmin": Y.min(), "vmax": Y.max()}
panels[0].scatter(*X[train].T, c=Y[train], s=1, linewidths=0, **colours)
for panel, heights in zip(panels[1:], (fitted, Y), strict=True):
    image = panel.imshow(
        heights.reshape(elevation.shape), extent=D.T.ravel(), aspect="auto", **colours
    )
titles = (
    f"{SAMPLES:,} samples",
    f"PWAS fit: {error:.1f} m held-out error",
    "The full terrain model",
)
for panel, title in zip(panels, titles, strict=True):
    panel.set(title=title, xlabel="longitude (°)")
    panel.locator_params(nbins=4)
panels[0].set_ylabel("latitude (°)")
figure.colorbar(image, label="elevation (m)")
figure.savefig("terrain.png", dpi=90)
print("Saved terrain.png")
