"""The MOBY-DIC toolbox's names, in the call forms of both of its releases.

Structs are mappings, cell arrays are lists, `[]` is None, and indices start at 1.
"""

from typing import Any

import lazy_loader

from mobydic.matlab.unported import SWITCHED, is_switched, not_ported

# The public names are in __init__.pyi. Each loads on first use, so a fit starts without the MPC.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    return not_ported(name, SWITCHED) if is_switched(name) else _load(name)
