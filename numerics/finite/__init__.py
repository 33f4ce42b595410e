"""Training on a fixed set, and the exact theory of the linear unit (López and Opper)."""

from numerics.finite.linear.stable_rates import UnstableRateError
from numerics.finite.linear_theory import EnergyCurve, LinearCurve, LinearTheory
from numerics.finite.optimiser import from_library, to_library
from numerics.finite.selections import Cyclic, Diffusion, Minibatch, Shared, Shuffled, Sitewise
from numerics.finite.training.train import Training, train
from numerics.model.training_set import TrainingSet

__all__ = [
    "Cyclic",
    "Diffusion",
    "EnergyCurve",
    "LinearCurve",
    "LinearTheory",
    "Minibatch",
    "Shared",
    "Shuffled",
    "Sitewise",
    "Training",
    "TrainingSet",
    "UnstableRateError",
    "from_library",
    "to_library",
    "train",
]
