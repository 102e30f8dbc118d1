"""Control: virtual sensors, MPC laws as tables, observers, and their code."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["embedded", "mpc", "sensors"])
