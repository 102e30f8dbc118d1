"""The MOBY-DIC toolbox's names, in the call forms of both of its releases.

Structs are mappings, cell arrays are lists, `[]` is None, and indices start at 1.
"""

from mobydic.matlab.controllers import ApproxMPCctrl, explicitMPCctrl
from mobydic.matlab.exact_functions import nonlinFunction, pwagFunction
from mobydic.matlab.functions import pwas, pwasFunction
from mobydic.matlab.matrices import GCVcost, QMatrix
from mobydic.matlab.mpc_constraints import constraints
from mobydic.matlab.regressions import hierarchicalRidgeRegression, ridgeRegression
from mobydic.matlab.sensors import virtualSensor, virtualsensor
from mobydic.matlab.systems import ltiSys

__all__ = [
    "ApproxMPCctrl",
    "GCVcost",
    "QMatrix",
    "constraints",
    "explicitMPCctrl",
    "hierarchicalRidgeRegression",
    "ltiSys",
    "nonlinFunction",
    "pwagFunction",
    "pwas",
    "pwasFunction",
    "ridgeRegression",
    "virtualSensor",
    "virtualsensor",
]
