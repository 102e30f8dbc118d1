"""The .m files that let a MATLAB or Octave script use these fits unchanged."""

from pathlib import Path


def folder() -> Path:
    """Return the folder to add to MATLAB's or Octave's path."""
    return Path(__file__).resolve().parent
