"""How far rounding can take a target's loop from Python's, by the loop's peak-to-peak gain.

Where no limit binds, the two loops differ by a linear system that each rounding error drives. If
h is the response to an error of its largest size, no run of such errors gives more than the sum of
|h| over all time: the l1 norm.
"""

from collections.abc import Mapping

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.control.embedded.dataflow import AffineStage, Dataflow

BLOCK_COLUMNS = 4096  # the responses that are summed at a time
MOST_BLOCKS = 20_000  # a response that lasts longer is taken not to die away
DIED_AWAY = 1e-9  # a response this far below its sum so far adds nothing that shows


def summed_response(F: FloatArray, G: FloatArray) -> FloatArray:
    """Return the row sums of |G| + |F G| + |F^2 G| + ..., or infinity if they do not converge."""
    total = np.zeros(len(F))
    if np.abs(np.linalg.eigvals(F)).max() < 1 and np.isfinite(G).all():
        while 0 < G.shape[1] < BLOCK_COLUMNS:
            G, F = np.hstack([G, F @ G]), F @ F
        for _ in range(MOST_BLOCKS):
            total += (more := np.abs(G).sum(axis=1))
            if (more <= DIED_AWAY * total).all():
                return total
            G = F @ G
    return np.full(len(F), np.inf)


def loop_errors(flow: Dataflow, errors: Mapping[str, FloatArray]) -> tuple[FloatArray, FloatArray]:
    """Return bounds on the error of the plant's state and of the outputs, at the law's instants.

    `errors` holds the most by which each register is off when it is written.
    """
    plant, (control, every_tick) = flow.loop.plant, flow.stages
    sizes = {"x": len(plant.A)} | {name: len(values) for name, values in flow.start.items()}
    whole = np.eye(sum(sizes.values()))
    pick = dict(zip(sizes, np.vsplit(whole, np.cumsum([*sizes.values()])[:-1]), strict=True))

    def assigned(stage: AffineStage) -> tuple[str, FloatArray]:
        zero = 0 * pick[stage.target]
        return stage.target, sum((on @ pick[name] for name, on in stage.terms.items()), zero)

    read, next_x = 0 * pick["inputs"], 0 * pick["x"]  # with no law, no error reaches the plant
    if flow.controller:
        next_x = plant.A @ pick["x"] + plant.B @ pick["outputs"]
        if flow.observer:
            read[-len(plant.C) :] = plant.C @ pick["x"] + plant.D @ pick["outputs"]
        else:
            read[: len(plant.A)] = pick["x"]
    first, last = [("inputs", read)], [*map(assigned, every_tick), ("x", next_x)]
    period = [*first, *map(assigned, control), *last, *(first + last) * (flow.loop.ratio - 1)]

    # From the period's end backwards, `onward` takes the vector after an assignment to that end.
    onward, responses = whole, []
    for target, value in reversed(period):
        on_target = onward @ pick[target].T
        with np.errstate(invalid="ignore"):  # an unknown error that has no effect
            responses.append(np.where(on_target == 0, 0.0, on_target * errors.get(target, 0.0)))
        onward = onward + on_target @ (value - pick[target])
    total = summed_response(onward, np.hstack(responses))
    return total[pick["x"].any(axis=0)], total[pick["outputs"].any(axis=0)]
