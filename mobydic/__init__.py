"""Piecewise-affine simplicial (PWAS) regression: lookup tables fitted to data."""

import lazy_loader

__version__ = "0.2.0"

# The public names are in __init__.pyi. Each loads on first use, so `mobydic --help` needs no numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
