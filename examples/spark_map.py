"""Recalibrate a spark map from one drive, on the ECU's own breakpoints and in its own steps.

The engine and its log are simulated. The drive stays at low speed and load, its errors drift, and
the logger writes -999 when it misses a sample.
"""

import numpy as np
from scipy.signal import lfilter

import mobydic

rng = np.random.default_rng(0)
STEP = 0.75  # degrees for each code of the ECU
speed, load = np.linspace(500, 6500, 16), np.linspace(10, 100, 16)
n, q = np.meshgrid(speed, load, indexing="ij")


def as_map(table):
    names = {"input_names": ("speed", "load"), "output_names": "advance"}
    return mobydic.PWASFunction.from_table(
        [speed, load], table, interpolation="multilinear", **names
    )


old_table = STEP * np.round((8 + 0.4 * np.sqrt(n) - 0.2 * q) / STEP)
# New hardware wants 3 degrees less around 2,000 rpm and 35% of load.
true_change = -3 * np.exp(-(((n - 2000) / 900) ** 2) - ((q - 35) / 14) ** 2)
old, best = as_map(old_table), as_map(old_table + true_change)

t = np.arange(6000)
X = np.column_stack([2100 + 1500 * np.sin(t / 97), 34 + 22 * np.sin(t / 41)])
y = best(X) + lfilter([0.15], [1, -0.85], rng.normal(size=len(t)))
y[[700, 4100]] = -999

never_more_under_load = mobydic.Monotone("load", increasing=False)
result = mobydic.fit(X, y, base=old, max_change=4, step=STEP, constraints=never_more_under_load)
print(result, result.changes.summary(most=8), sep="\n\n")

mobydic.save(result, "spark_map.csv")
mobydic.plot.changes(result)[0].figure.savefig("spark_map.png", dpi=120)
