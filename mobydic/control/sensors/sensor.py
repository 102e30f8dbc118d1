"""The virtual sensor that users hold."""

from dataclasses import dataclass
from typing import Any

from mobydic.arguments import FloatArray
from mobydic.control.sensors import c_code, vhdl_code
from mobydic.control.sensors.recurrence import Recurrence
from mobydic.control.sensors.results import Identification


@dataclass(frozen=True, eq=False, repr=False)
class VirtualSensor(Recurrence):
    """What `identify` returns. Print it for a summary."""

    identification: Identification | None = None

    def export_c(self, *arguments: Any, **options: Any) -> Any:
        """Write the sensor as C. `mobydic.export_c(sensor, ...)` comes here."""
        return c_code.export_c(self, *arguments, **options)

    def export_vhdl(self, *arguments: Any, **options: Any) -> Any:
        """Write the sensor as VHDL. `mobydic.export_vhdl(sensor, ...)` comes here."""
        return vhdl_code.export_vhdl(self, *arguments, **options)

    def __repr__(self) -> str:
        names, terms = self.regressors, self.function.basis.terms
        lines = [f"Virtual sensor for {', '.join(self.signals.z)}, with {self.size} weights"]
        for title, curved in (("tables", True), ("lines", False)):
            own = [
                f"({', '.join(names[column] for column in columns)})"
                for grid, columns in terms
                if (grid.size > 2) == curved
            ]
            lines += [f"{title}: {' + '.join(own)}"] * bool(own)
        if found := self.identification:
            refined = f"refined from {_figures(found.one_step_held_out_rmse)}"
            lines.append(
                f"held-out free-run RMSE {_figures(found.held_out_rmse)} "
                f"({refined if found.refined else 'the one-step fit'}), from "
                f"{'a cold start' if found.cold_start else 'true first values'}; "
                f"the best of {found.trials} tried"
            )
            if found.glitches:
                lines.append(f"rows left out for a wild value of z: {len(found.glitches)}")
        return "\n  ".join(lines)


def _figures(values: FloatArray) -> str:
    return ", ".join(f"{value:.3g}" for value in values)
