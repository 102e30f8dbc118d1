"""Virtual sensors: PWAS functions of recent samples and of their own past estimates."""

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
