"""Ridge, lasso and robust fits side by side, on three simulated signals that each suit one."""

import matplotlib.pyplot as plt
import numpy as np

import mobydic

rng = np.random.default_rng(0)
x, line = rng.random((300, 1)), np.linspace(0, 1, 401)[:, None]
glitches = (rng.random(300) < 0.05) * rng.uniform(1, 4, 300)
signals = {
    "smooth": (lambda x: np.sin(7 * x[:, 0]), 0.0),
    "kinked": (lambda x: np.interp(x[:, 0], [0, 0.3, 0.5, 1], [-1, -1, 1, 0]), 0.0),
    "5% outliers": (lambda x: np.sin(7 * x[:, 0]), glitches),
}
options = {"ridge": {}, "lasso": {"l1_ratio": 1}, "Huber": {"loss": "huber"}}

figure, panels = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
for panel, (title, (truth, faults)) in zip(panels, signals.items(), strict=True):
    y = truth(x) + 0.1 * rng.normal(size=len(x)) + faults
    panel.plot(x, y, ".", color="0.75", markersize=4)
    for name, own in options.items():
        values = mobydic.fit(x, y, grid=40, domain=[[0], [1]], **own).function(line)
        error = np.sqrt(np.mean((values - truth(line)) ** 2))
        print(f"{title}, {name}: error {error:.3f}")
        panel.plot(line, values, label=f"{name}, error {error:.3f}")
    panel.set_title(title)
    panel.legend()
figure.savefig("ridge_lasso_robust.png", dpi=80)
