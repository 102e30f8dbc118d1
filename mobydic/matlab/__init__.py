"""The MOBY-DIC toolbox's names, in the call forms of both of its releases.

Structs are mappings, cell arrays are lists, `[]` is None, and indices start at 1.
"""

import lazy_loader

# The public names are in __init__.pyi. Each loads on first use, so a fit starts without the MPC.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
