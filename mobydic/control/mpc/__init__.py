"""Linear MPC problems, their exact laws, and tables that stand in for them."""

from mobydic.control.mpc.limits import Limit
from mobydic.control.mpc.problem import MPC
from mobydic.control.mpc.simulation import Trajectory, simulate
from mobydic.control.mpc.system import LinearSystem
from mobydic.control.mpc.table import TableController, approximate_mpc

__all__ = [
    "MPC",
    "Limit",
    "LinearSystem",
    "TableController",
    "Trajectory",
    "approximate_mpc",
    "simulate",
]
