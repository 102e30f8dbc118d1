"""Control: virtual sensors, and MPC laws as tables."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["mpc", "sensors"])
