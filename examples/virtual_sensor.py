"""A virtual sensor for a motor's winding temperature, from simulated test-bench runs to C.

On the bench the winding has a thermocouple. The product has only the current and the temperature
of the housing.
"""

import numpy as np

import mobydic

random = np.random.default_rng(1)


def bench_run(samples):
    """Simulate two thermal masses. The copper's resistance, and so its loss, grows with heat."""
    current = np.repeat(random.uniform(0, 40, samples // 20), 20)
    winding, housing = np.full((2, samples), 40.0)
    for t in range(1, samples):
        loss = 0.006 * current[t - 1] ** 2 * (1 + 0.004 * (winding[t - 1] - 20))
        flow = 0.15 * (winding[t - 1] - housing[t - 1])
        winding[t] = winding[t - 1] + loss - flow
        housing[t] = housing[t - 1] + 0.2 * flow - 0.04 * (housing[t - 1] - 20)
    noise = random.normal(0, [[0.2], [1.0]], (2, samples))
    return current, housing + noise[0], winding + noise[1]


u, y, z = zip(bench_run(800), bench_run(600), strict=True)
sensor = mobydic.identify(u, y, z)
print(sensor)

u, y, z = bench_run(600)
y[300] = np.nan  # the housing's sensor drops out for a sample
result = sensor.validate(u, y, z, skip=30)
print(result)
mobydic.plot.validation(result)[0].figure.savefig("virtual_sensor.png")

live = sensor.start()
print("Live:", *(f"{live.step(u[t], y[t]):.1f}" for t in range(5)))
print(mobydic.export_c(sensor, "generated", name="winding"))
