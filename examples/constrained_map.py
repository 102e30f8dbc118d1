"""A valve map that stays in range, never closes as the demand grows, and is shut at no demand.

The measurements are simulated: noisy, and missing where high demand meets high pressure.
"""

import matplotlib.pyplot as plt
import numpy as np

import mobydic

rng = np.random.default_rng(0)
DOMAIN = [[0, 1], [100, 5]]  # demand in %, supply pressure in bar


def true_opening(X):
    demand, pressure = X.T
    return np.clip((demand - 15) / (30 * np.sqrt(pressure)), 0, 1)


X = rng.uniform(*DOMAIN, (600, 2))
X = X[(X[:, 0] < 65) | (X[:, 1] < 3.5)]
y = true_opening(X) + 0.04 * rng.normal(size=len(X))

constraints = [
    mobydic.Bounds(0, 1),
    mobydic.Monotone(0, max_slope=0.04),  # at most 4% of the stroke for 1% of demand
    mobydic.Monotone(1, increasing=False),
    mobydic.Fixed({0: 0.0}, value=0.0),
]
fits = {
    "free": mobydic.fit(X, y, grid=[20, 8], domain=DOMAIN),
    "constrained": mobydic.fit(X, y, grid=[20, 8], domain=DOMAIN, constraints=constraints),
}

points = rng.uniform(*DOMAIN, (100_000, 2))
figure, panels = plt.subplots(1, 2, sharey=True, figsize=(9, 3.5), layout="constrained")
for panel, (name, result) in zip(panels, fits.items(), strict=True):
    f = result.function
    values, slopes = f(points), f.gradient(points)[:, 0]
    error = np.sqrt(np.mean((values - true_opening(points)) ** 2))
    print(
        f"{name:>11}: opening {values.min():+.3f} to {values.max():.3f}, "
        f"least slope {slopes.min():+.4f}, error {error:.4f}, dof {result.dof:.0f}"
    )
    demand = np.linspace(0, 100, 201)
    for pressure in (1, 3, 5):
        line = np.column_stack([demand, np.full_like(demand, pressure)])
        panel.plot(demand, f(line), label=f"{pressure} bar")
    panel.axhspan(0, 1, color="0.93", zorder=0)
    panel.set(title=name, xlabel="Demand (%)")
panels[0].set_ylabel("Opening")
panels[0].legend()
figure.savefig("constrained_map.png", dpi=120)
