"""Linear MPC problems, their exact laws, and tables that stand in for them."""

from mobydic.control.mpc.audit_result import Audit, AuditWarning
from mobydic.control.mpc.auditing import audit
from mobydic.control.mpc.certificate import Certificate
from mobydic.control.mpc.increments import IncrementalController, deltau
from mobydic.control.mpc.limits import Limit
from mobydic.control.mpc.observer import Observer
from mobydic.control.mpc.problem import MPC
from mobydic.control.mpc.simulation import Trajectory, simulate
from mobydic.control.mpc.system import LinearSystem
from mobydic.control.mpc.table import TableController, approximate_mpc

__all__ = [
    "MPC",
    "Audit",
    "AuditWarning",
    "Certificate",
    "IncrementalController",
    "Limit",
    "LinearSystem",
    "Observer",
    "TableController",
    "Trajectory",
    "approximate_mpc",
    "audit",
    "deltau",
    "simulate",
]
