"""Models in files: our own JSON format, the toolbox's MAT files, sheets and DCM."""

from mobydic.io.files import load, read, save
from mobydic.io.saved import Saved

__all__ = ["Saved", "load", "read", "save"]
