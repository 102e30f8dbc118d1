"""Linear inverse problems that are given as a matrix or an operator.

`tikhonov` checks its arguments and brings them to one form, a `system`, whose L is a `regulariser`.
`methods` then picks a way to solve it: one of the direct `reductions`, or `hybrid` LSQR on a
`bidiagonal` projection. The result is a `solution`.
"""

from mobydic.regularisation.inverse.elastic_net import SparseSolution, elastic_net, lasso
from mobydic.regularisation.inverse.solution import TikhonovSolution
from mobydic.regularisation.inverse.tikhonov import tikhonov

__all__ = ["SparseSolution", "TikhonovSolution", "elastic_net", "lasso", "tikhonov"]
