"""PWAS functions as C, VHDL and MATLAB, with a bit-exact model and a check against it."""

from mobydic.export.c_code import CReport, export_c
from mobydic.export.fixed_point import FixedPoint
from mobydic.export.matlab_code import MatlabReport, export_matlab
from mobydic.export.names import identifier
from mobydic.export.report import Report
from mobydic.export.scaling import Scaling
from mobydic.export.verification import Verification, VerificationError
from mobydic.export.vhdl_code import VHDLReport, export_vhdl, word_length

__all__ = [
    "CReport",
    "FixedPoint",
    "MatlabReport",
    "Report",
    "Scaling",
    "VHDLReport",
    "Verification",
    "VerificationError",
    "export_c",
    "export_matlab",
    "export_vhdl",
    "identifier",
    "word_length",
]
