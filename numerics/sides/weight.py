"""The weight side: the student that given conjugates make, under any prior and inputs."""

import math
from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from numerics.codegen.equations import of_system
from numerics.model.model import Model
from numerics.sides.example import Conjugates
from numerics.sides.penalty import Fields, PenaltyDenoiser, PriorDenoiser, WeightNodes
from theory.macroscopic import sides
from theory.macroscopic.system import System

WEAKEST_RIDGE = 1e-12
"""Holds the weights on which no input varies, where nothing else does."""

NAMES = "R drift k g nu b T T_out N beta ridge share s mu truth truth_variance w c cost"
"""What the generated functions take: the conjugates, the model's constants, and the nodes."""


class Response(NamedTuple):
    """The new student: the change of its R, its D and x, and the change of a tied intercept."""

    step: float
    D: float
    x: float
    shift: float


class Description(NamedTuple):
    """Γ, the free energy, and the mean of w² at a fixed point."""

    instability: float
    free_energy: float
    norm: float


class WeightSide:
    """The rows of a `System` that have means [·] over the weights.

    Under a ridge alone a weight is linear in its field, and those means are sums over the modes.
    Any other prior has a `denoiser`, which gives nodes with the weight's mean and variance at each.
    """

    def __init__(self, system: System, model: Model) -> None:
        self.system, modes, penalty = system, model.teacher.modes, model.prior.penalty
        self.modes, self.ridge = modes, float(model.prior.ridge)
        self.constants = modes.variance, modes.outside, modes.spectrum.size, float(model.beta)
        self._respond = of_system(sides.weight_side, system, NAMES)
        self.denoiser: PenaltyDenoiser | None = None
        if penalty:
            self.denoiser = PenaltyDenoiser(system, penalty, model.beta, modes)
        elif model.prior.law:
            self.denoiser = PriorDenoiser(system, model.prior.law, model.beta, modes)
            self.ridge = self.denoiser.ridge
        spectrum = self.denoiser.spectrum if self.denoiser else modes.spectrum
        self.top = float(spectrum.max())
        self.ridges: Any = self.ridge
        if not (self.ridge or spectrum.all()):
            self.ridges = np.where(spectrum > 0, 0.0, WEAKEST_RIDGE)

    def __call__(self, given: Conjugates, intercept: float = 0.0) -> Response:
        """The student that these conjugates make. `intercept` is the b at which they were taken."""
        values = self._respond(*given, intercept, *self.constants, *self._nodes(given))
        return Response(*values)

    def describe(self, given: Conjugates, intercept: float, *rest: float) -> Description:
        """What else is known of a fixed point, whose α, D, x, ⟨E⟩ and ⟨K²⟩ are the `rest`."""
        names = f"{NAMES} plain_ridge alpha D x mean_E KK"
        values = of_system(sides.at_solution, self.system, names)(
            *given, intercept, *self.constants, *self._nodes(given), self.ridge, *rest
        )
        found = Description._make(map(float, values))
        # A jump of a weight is a δ-function in c, whose square has no finite mean.
        return found._replace(instability=math.inf) if self.has_jump(given) else found

    def has_jump(self, given: Conjugates) -> bool:
        """Whether a weight jumps as its field grows, which needs a penalty that is not convex."""
        return bool(self.denoiser and self.denoiser.has_jump(self._fields(given)))

    def support(self, given: Conjugates) -> float:
        """The share of weights that are off the kinks and walls of the penalty."""
        return self.denoiser.support(self._fields(given)) if self.denoiser else 1.0

    def support_along_teacher(self, R: float) -> float:
        """The same for weights that are exactly w*·R/T wherever the inputs vary."""
        if not self.denoiser:
            return 1.0
        return self.denoiser.support_of_multiple(R / self.modes.variance) + self.idle_support

    @cached_property
    def idle_support(self) -> float:
        """The part of the support on modes where no input varies."""
        if not self.denoiser or self.modes.rank == 1:
            return 1 - self.modes.rank
        at_rest = np.zeros_like(self.denoiser.spectrum)
        fields = Fields(at_rest, at_rest, at_rest + 1 / (self.ridge or WEAKEST_RIDGE))
        return self.denoiser.support(fields) * (1 - self.modes.rank)

    def with_normal_weights(self) -> "WeightSide | None":
        """The same for a normal law of w* with its two moments, or None if that is no faster."""
        if not (self.denoiser and self.denoiser.other_law):
            return None
        simpler = copy(self)
        simpler.denoiser = self.denoiser.with_normal_weights()
        return simpler

    def nodes(self, given: Conjugates) -> WeightNodes:
        """The rule for [·] under a penalty or a law, with what each weight does."""
        assert self.denoiser
        return self.denoiser(self._fields(given))

    def _fields(self, given: Conjugates) -> Fields:
        assert self.denoiser
        settings = self.modes.variance, self.ridges, self.denoiser.spectrum
        return Fields(*self._to_fields(*given, *settings))

    @cached_property
    def _to_fields(self) -> Callable[..., Any]:
        return of_system(sides.weight_fields, self.system, "R drift k g nu T ridge s")

    def _nodes(self, given: Conjugates) -> tuple[Any, ...]:
        """The last of `NAMES`, from the ridge on."""
        if not self.denoiser:
            return self._modes
        at = self.nodes(given)
        return None, at.share, at.s, None, at.truth, at.truth_variance, at.w, at.c, at.cost

    @cached_property
    def _modes(self) -> tuple[Any, ...]:
        modes, size = self.modes, self.modes.spectrum.size
        truth: Any = modes.weights, 0.0
        if modes.weights is None:
            truth = modes.weight_law.mean, modes.weight_law.variance
        shares = np.full(size, 1 / size) if modes.shares is None else modes.shares
        return self.ridges, shares, modes.spectrum, modes.means, *truth, None, None, None
