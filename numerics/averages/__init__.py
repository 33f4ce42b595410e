"""Averages over the examples of a teacher."""

from numerics.averages.averager import Averager, Averages
from numerics.averages.expressions import on_examples
from numerics.averages.kernel_integrals import Nodes
from numerics.averages.means import errors, is_even, mean_of
from numerics.averages.optimal import BayesAverages, bayes_averages, bayes_force

__all__ = [
    "Averager",
    "Averages",
    "BayesAverages",
    "Nodes",
    "bayes_averages",
    "bayes_force",
    "errors",
    "is_even",
    "mean_of",
    "on_examples",
]
