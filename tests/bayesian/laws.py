"""The priors and losses that the tests share."""

from scipy import stats

from numerics import Mixture
from theory import Potential, catalog
from theory.symbols import lam

BINARY = Mixture((0.5, -1), (0.5, 1))
WALL = catalog.hard_wall().effective(beta=1)


def sparse(share):
    return Mixture((1 - share, 0), (share, stats.norm()))


def squares(variance):
    """The likelihood of a normal noise."""
    return Potential(lam**2 / 2).effective(beta=1 / variance)
