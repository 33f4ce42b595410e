"""Two-layer networks: learning curves, plateaus, simulations, and CO's algorithm for K fields."""

from numerics.committee.curves import CommitteeCurve, learning_curve
from numerics.committee.learner import CommitteePosterior, learn
from numerics.committee.network import Network, Overlaps
from numerics.committee.scenario import Kalman
from numerics.committee.simulation import CommitteeSimulation, simulate
from numerics.committee.stability import Plateau, max_rate, plateau
from numerics.core.keywords import exported

__all__ = [
    "CommitteeCurve",
    "CommitteePosterior",
    "CommitteeSimulation",
    "Kalman",
    "Network",
    "Overlaps",
    "Plateau",
    "learn",
    "learning_curve",
    "max_rate",
    "plateau",
    "simulate",
]
globals().update({name: exported(globals()[name], __name__) for name in __all__})
