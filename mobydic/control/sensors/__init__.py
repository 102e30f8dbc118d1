"""Virtual sensors: PWAS functions of recent samples and of their own past estimates."""

from mobydic.control.sensors.identification import identify
from mobydic.control.sensors.recurrence import Live
from mobydic.control.sensors.results import Identification, Run, StraySampleWarning, Validation
from mobydic.control.sensors.sensor import VirtualSensor

__all__ = [
    "Identification",
    "Live",
    "Run",
    "StraySampleWarning",
    "Validation",
    "VirtualSensor",
    "identify",
]
