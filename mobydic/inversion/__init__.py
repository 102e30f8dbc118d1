"""`mobydic.invert`: a table of the inverse of a table.

- `swap`: the map that is inverted, and the check that it is one-to-one.
- `tabulating`: the knots and weights of the inverse.
- `invert`: the call and its result.
"""

from mobydic.inversion.invert import Inverse, invert

__all__ = ["Inverse", "invert"]
