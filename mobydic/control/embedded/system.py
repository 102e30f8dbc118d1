"""The embedded system that users hold."""

from dataclasses import dataclass
from typing import NoReturn

from mobydic.control.embedded import c_code, vhdl_code
from mobydic.control.embedded.dataflow import Dataflow
from mobydic.errors import InputError
from mobydic.simplicial.model import StatefulModel
from mobydic.writing import Folder


@dataclass(frozen=True, eq=False, repr=False)
class EmbeddedSystem(Dataflow, StatefulModel):
    """An observer and a controller, or either alone, as a target runs them.

    With both it reads [p, r, y] and writes u. A controller alone reads [x, p, d, r]. An observer
    alone reads [u, p, y], and writes its estimate of [x, d].

    Args:
        controller: An `MPC`, a `TableController`, an `IncrementalController` or None.
        observer: An `Observer` or None. The controller's period must be a whole multiple of its.
            Under a limit on "du", the previous input is appended to its state.
        ranges: The (lowest, highest) values of any of "x", "u", "p", "d", "r" and "y", which the
            converters' codes span. The default is the law's domain, its limits on u, and the values
            that y takes over those.
        default_output: What the outputs show until the first result: one value, or one each. The
            default is the value nearest 0 that they may have.
        z0: The observer's first prediction of [x; d].

    Example:
        >>> from mobydic.control.embedded import EmbeddedSystem
        >>> from mobydic.control.mpc import MPC, Limit, LinearSystem, Observer
        >>> tank = LinearSystem(A=1, B=1, dt=1)
        >>> law = MPC(tank, 3, Q=1, R=1, limits=[Limit("u", -1, 1), Limit("x", -5, 5)])
        >>> system = EmbeddedSystem(law, Observer(tank, Q=1, R=1))
        >>> system
        <EmbeddedSystem from y1 to u1, every 1>
        >>> run = system.export_c("code").simulate(x0=4, steps=20)  # compiles it with gcc
        >>> bool(abs(run.state[-1, 0]) < 1e-4)
        True
    """

    export_c = c_code.export_c
    export_vhdl = vhdl_code.export_vhdl

    def export_matlab(self, folder: Folder, name: str = "") -> NoReturn:
        """Refuse, since MATLAB takes a whole system as an FMU."""
        raise InputError("An embedded system has no .m export. For Simulink, use export_fmu")

    def model_parts(self) -> NoReturn:
        """Refuse `save` and the plots, which take one table."""
        raise InputError(
            "An embedded system exports as C, as VHDL or as an FMU. To save or to plot a table's "
            "law, pass the controller alone"
        )

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(self.ports(side)) for side in ("inputs", "outputs"))
        return f"<EmbeddedSystem from {inputs} to {outputs}, every {self.dt:g}>"
