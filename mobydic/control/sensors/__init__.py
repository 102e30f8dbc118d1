"""Virtual sensors: PWAS functions of recent samples and of their own past estimates.

A sensor estimates z from the inputs u and the measured outputs y. It is judged by its *free run*,
in which it reads its own earlier estimates and never the true z.

- Using one: `sensor`, `recurrence`, `results`, `signals`, `recordings`. The compiled run
  is `mobydic.simplicial.kernels.run_free`.
- Finding one: `identification` leads through the rest, and `settings` holds its budgets.
  `mechanics` builds the sensors that read differences and have a step at zero speed.
- Exporting one: `c_code`, `vhdl_code` and `matlab_code`, on `exporting` and `fixed_point`.
"""

from mobydic.control.sensors.c_code import CSensorReport
from mobydic.control.sensors.identification import identify
from mobydic.control.sensors.recurrence import Live
from mobydic.control.sensors.results import Identification, Run, StraySampleWarning, Validation
from mobydic.control.sensors.sensor import VirtualSensor
from mobydic.control.sensors.vhdl_code import VHDLSensorReport

__all__ = [
    "CSensorReport",
    "Identification",
    "Live",
    "Run",
    "StraySampleWarning",
    "VHDLSensorReport",
    "Validation",
    "VirtualSensor",
    "identify",
]
