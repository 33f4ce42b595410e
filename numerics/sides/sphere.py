"""The weight side at a fixed norm, where the ridge is the multiplier that gives that norm."""

import math
from typing import Any

from scipy.optimize import brentq

from numerics.codegen.equations import of_system
from numerics.model.model import Model
from numerics.sides.example import Conjugates
from numerics.sides.weight import NAMES, WeightSide
from theory.errors import NoSolutionError
from theory.macroscopic import sides
from theory.macroscopic.system import System

WIDENINGS = 6
"""How often the search for the multiplier doubles its reach in the logarithm."""
PRECISION = 1e-14


class SphereSide(WeightSide):
    """After each call, `ridges` is the multiplier. It may be negative."""

    def __init__(self, system: System, model: Model) -> None:
        super().__init__(system, model)
        assert model.norm
        self.norm, self.bottom = model.norm, float(self.modes.spectrum.min())
        self._square_norm = of_system(sides.square_norm, system, NAMES)

    def _nodes(self, given: Conjugates) -> tuple[Any, ...]:
        # The norm falls as the multiplier rises from where some weight has no curvature left.
        lowest = -min(given.k * self.top, given.k * self.bottom)

        def nodes(log_curvature: float) -> tuple[Any, ...]:
            self.ridges = lowest + math.exp(log_curvature)
            return self.ridges, *WeightSide._nodes(self, given)[1:]

        def surplus(log_curvature: float) -> float:
            (square,) = self._square_norm(*given, 0.0, *self.constants, *nodes(log_curvature))
            return math.tanh(math.log(square / self.norm**2) / 2) if square > 0 else -1.0

        usual = math.log(math.sqrt(given.g * self.top) / self.norm + abs(given.k) or 1.0)
        low = high = usual
        for widening in range(WIDENINGS):
            if surplus(high) > 0:
                low, high = high, usual + 2**widening
            elif surplus(low) < 0:
                low, high = usual - 2**widening, low
            else:
                return nodes(brentq(surplus, low, high, xtol=PRECISION))
        raise NoSolutionError(
            f"The examples do not decide between the weights of norm {self.norm:g}, or the penalty "
            "allows none. Use a smaller norm, or a finite beta."
        )
