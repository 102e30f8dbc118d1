"""Linear inverse problems that are given as a matrix or an operator."""

from mobydic.regularisation.inverse.elastic_net import SparseSolution, elastic_net, lasso
from mobydic.regularisation.inverse.solution import TikhonovSolution
from mobydic.regularisation.inverse.tikhonov import tikhonov

__all__ = ["SparseSolution", "TikhonovSolution", "elastic_net", "lasso", "tikhonov"]
