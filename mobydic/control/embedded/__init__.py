"""An observer and a controller as one C module or one VHDL entity."""

from mobydic.control.embedded.c_code import CEmbeddedReport
from mobydic.control.embedded.system import EmbeddedSystem
from mobydic.control.embedded.vhdl_code import VHDLEmbeddedReport

__all__ = ["CEmbeddedReport", "EmbeddedSystem", "VHDLEmbeddedReport"]
