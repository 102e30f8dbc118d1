"""A battery as V = OCV(soc) + I R(soc), fitted to a gentle cycle and tried on a hard one.

The cell is simulated. It also relaxes slowly after each step of current, which the model lacks.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.signal import lfilter

import mobydic

rng = np.random.default_rng(0)
CAPACITY = 3 * 3600  # As
RELAXATION, DECAY = 0.004, 0.95  # ohms, and what is left of it after a second


def true_ocv(soc):
    return 3.4 + 0.75 * soc - 0.4 * np.exp(-12 * soc)


def true_resistance(soc):
    return 0.03 + 0.04 * np.exp(-6 * soc)


def cycle(lowest, highest):
    """Log a discharge once a second, with the current in random steps between two limits."""
    current = np.repeat(rng.uniform(lowest, highest, 2000), 10)
    soc = 0.98 + np.cumsum(current) / CAPACITY
    relaxing = lfilter([RELAXATION * (1 - DECAY)], [1, -DECAY], current)
    volts = true_ocv(soc) + current * true_resistance(soc) + relaxing
    log = pd.DataFrame({"soc": soc, "I": current, "V": volts + rng.normal(0, 0.003, len(soc))})
    return log[: np.argmax(soc < 0.05)]


gentle, hard = cycle(-5, 3), cycle(-15, 8)

resistance = mobydic.Times("I", "soc")
constraints = [mobydic.Monotone("soc", term=0), mobydic.Bounds(0, term=resistance)]
result = mobydic.fit(gentle, "V", terms=["soc", resistance], constraints=constraints, test=hard)
free = mobydic.fit(gentle, "V", test=hard)
print(result)
print(f"\nOn the hard cycle: {1000 * result.test_rmse:.0f} mV")
print(f"With no form stated, where the current is clamped: {1000 * free.test_rmse:.0f} mV")

ocv, ohms = result.function.tables
mobydic.save(ocv, "ocv.csv")
mobydic.save(ohms, "resistance.csv")

soc = np.linspace(0.05, 0.98, 200)
figure, panels = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
for panel, table, truth, label in zip(
    panels, (ocv, ohms), (true_ocv, true_resistance), ("OCV (V)", "R (ohm)"), strict=True
):
    panel.plot(soc, table(soc), label="fitted")
    panel.plot(soc, truth(soc), "k:", label="simulated, without the relaxation")
    panel.set(xlabel="State of charge", ylabel=label)
panels[1].legend()
figure.savefig("battery.png", dpi=120)
