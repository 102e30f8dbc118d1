"""The virtual sensor that users hold."""

from dataclasses import dataclass

from mobydic.arguments import FloatArray
from mobydic.control.sensors import c_code, matlab_code, vhdl_code
from mobydic.control.sensors.recurrence import Recurrence
from mobydic.control.sensors.results import Identification
from mobydic.simplicial import ModelParts
from mobydic.simplicial.model import StatefulModel


@dataclass(frozen=True, eq=False, repr=False)
class VirtualSensor(Recurrence, StatefulModel):
    """Estimates z from recent u and y and from its own past estimates: what `identify` returns.

    `simulate` runs it over a recording, `validate` compares such a run with the true z, and
    `start` takes a sample at a time. Print it for a summary.

    Args:
        function: One step, with an input for each tap and an output for each signal of z.
        signals: The names of the signals in u, y and z.
        taps: The signal and the lag that each input of the function reads, with any other samples
            that it adds.
        level: A typical value of each signal, for the time before a run starts.
        limits: The least over the greatest estimates, as 2 x estimates.
        identification: How `identify` chose it, if it did.
        incremental: Whether the function gives the change of z, so that z[t] = z[t-1] + f.

    Example:
        A simulated plant, z[t] = 0.5 z[t-1] + u[t]:

        >>> import numpy as np, mobydic
        >>> from scipy.signal import lfilter
        >>> u = np.random.default_rng(0).uniform(-1, 1, 300)
        >>> z = lfilter([1], [1, -0.5], u)
        >>> sensor = mobydic.identify(u[:200], None, z[:200], windows=1, structure="linear")
        >>> bool(sensor.validate(u[200:], None, z[200:], skip=30).rmse < 1e-6)
        True
        >>> live = sensor.start(z0=0.0)
        >>> [round(live.step(0.5), 3) for _ in range(4)]
        [0.0, 0.5, 0.75, 0.875]
    """

    identification: Identification | None = None
    """How `identify` chose it, and its held-out errors."""

    # mobydic's functions of the same names hand a sensor over to these.
    export_c = c_code.export_c
    export_matlab = matlab_code.export_matlab
    export_vhdl = vhdl_code.export_vhdl

    def model_parts(self) -> ModelParts:
        """Return what `save`, the plots and the exports read."""
        return ModelParts(self.function, kind="sensor", source=self)

    def __repr__(self) -> str:
        names, terms = self.regressors, self.function.basis.terms
        lines = [f"Virtual sensor for {', '.join(self.signals.z)}, with {self.size} weights"]
        if self.incremental:
            lines.append("each estimate is the one before, plus")
        for title, curved in (("tables", True), ("lines", False)):
            own = [
                f"({', '.join(names[column] for column in columns)})"
                for grid, columns in terms
                if (grid.size > 2) == curved
            ]
            if own:
                lines.append(f"{title}: {' + '.join(own)}")
        if found := self.identification:
            training = "refined" if found.refined else "the one-step fit"
            if found.refined and (found.one_step_held_out_rmse > found.held_out_rmse).any():
                training += f" from {_figures(found.one_step_held_out_rmse)}"
            lines.append(
                f"held-out free-run RMSE {_figures(found.held_out_rmse)} "
                f"({training}), from "
                f"{'a cold start' if found.cold_start else 'true first values'}; "
                f"the best of {found.trials} tried"
            )
            lines += [f"that RMSE is high because {caveat}" for caveat in found.caveats]
            if found.glitches:
                lines.append(f"rows left out for a wild value of z: {len(found.glitches)}")
        return "\n  ".join(lines)


def _figures(values: FloatArray) -> str:
    return ", ".join(f"{value:.3g}" for value in values)
