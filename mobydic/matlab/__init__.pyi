"""The public names. `__init__.py` loads each on first use."""

from . import dropin as dropin
from .controllers import ApproxMPCctrl as ApproxMPCctrl
from .controllers import explicitMPCctrl as explicitMPCctrl
from .controllers import implicitMPCctrl as implicitMPCctrl
from .embedded import embeddedSystem as embeddedSystem
from .exact_functions import nonlinFunction as nonlinFunction
from .exact_functions import pwagFunction as pwagFunction
from .functions import pwas as pwas
from .functions import pwasFunction as pwasFunction
from .matrices import GCVcost as GCVcost
from .matrices import QMatrix as QMatrix
from .mpc_constraints import constraints as constraints
from .observers import kalmanFilter as kalmanFilter
from .observers import kalmanPredictor as kalmanPredictor
from .regressions import hierarchicalRidgeRegression as hierarchicalRidgeRegression
from .regressions import ridgeRegression as ridgeRegression
from .sensors import virtualSensor as virtualSensor
from .sensors import virtualsensor as virtualsensor
from .systems import ltiSys as ltiSys
