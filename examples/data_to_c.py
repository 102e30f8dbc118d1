"""From data to compiled C: fit an engine map, export it in float and in 16 bits, and check both.

The test-bench data are simulated. The checks need gcc.
"""

import shutil

import numpy as np

import mobydic
from mobydic.export import export_c

rng = np.random.default_rng(0)
DOMAIN = [[800, 20e3], [6000, 200e3]]
X = rng.uniform(*DOMAIN, (4000, 2))
speed, pressure = X.T
exhaust = 600 + 0.04 * speed + 250 * np.tanh(pressure / 90e3) + 25 * np.sin(speed / 700)
measured = exhaust + rng.normal(0, 3, len(X))

fit = mobydic.fit(X, measured, grid=[16, 8], domain=DOMAIN)
print(f"The map has {fit.function.size} weights and is {fit.rmse:.2f} K from the data (RMS).\n")

ax = mobydic.plot.surface(fit)
ax.set(xlabel="speed (rpm)", ylabel="pressure (Pa)", zlabel="exhaust (K)")
ax.figure.savefig("data_to_c.png")

units = {"input_units": ["rpm", "Pa"], "output_units": ["K"]}
in_float = export_c(fit, "generated", "exhaust", **units)
in_16_bits = export_c(fit, "generated", "exhaust16", "int16", **units)
print(in_float, in_16_bits, sep="\n\n", end="\n\n")

if shutil.which("gcc"):
    print(f"float: {in_float.verify()} K")
    print(f"int16: {in_16_bits.verify()} K\n")

    point, model = [3000, 101_325], in_16_bits.model
    code = in_16_bits.run(model.x.encode(point))
    print(f"At {point[0]} rpm and {point[1]} Pa:")
    print(f"  Python      {fit.function(point):.3f} K")
    print(f"  C in float  {in_float.run(point):.3f} K")
    print(f"  C in int16  {model.y.decode(code).item():.3f} K, from the code {code}")
else:
    print("Install gcc to compile and check these files.")
