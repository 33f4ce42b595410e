"""Inputs that fall in two clusters, one for each label."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.results import public
from numerics.model import laws
from numerics.model.any_teacher import AnyTeacher
from numerics.model.branches import Angle, Branches
from numerics.model.labels import FieldRule, Labels, rule_about
from numerics.model.modes import Modes, eigenvalues, entries, per_entry
from numerics.model.smoothing import Normals
from theory.errors import InputError, UnsupportedError
from theory.macroscopic.symbols import T, sigma
from theory.symbols import y


@public
@dataclass(frozen=True, eq=False, repr=False)
class Clusters(AnyTeacher):
    """Draws a label σ, and then the input S = σ·mean/√N + Normal(0, Σ).

    The best weights are Σ⁻¹·mean, and their score y has σy ~ Normal(T, T), where T is the mean of
    mean²/spectrum.

    Args:
        mean: One value for each entry of `spectrum`, or one for all.
        spectrum: The variances in Σ. Each entry stands for an equal share of the N inputs.
        share: The probability of σ = +1.

    Example:
        >>> from numerics import Clusters, equilibrium
        >>> from theory import catalog
        >>> E = catalog.logistic().effective(beta=float("inf"))
        >>> equilibrium(E, 2, teacher=Clusters(mean=1.0), ridge=0.1).test_error.round(3)
        array([0.232])
    """

    mean: Any = 1.0
    _: KW_ONLY
    spectrum: Any = None
    share: float = 0.5

    def __post_init__(self) -> None:
        spectrum = None if self.spectrum is None else eigenvalues(self.spectrum)
        share = checks.number("share", self.share, 0, 1)
        vars(self).update(mean=entries("mean", self.mean), spectrum=spectrum, share=share)
        if share in (0, 1):
            raise InputError("share must lie between 0 and 1, so that there are two clusters.")
        self.modes  # noqa: B018 (a faulty mean fails here, where it was written)

    @cached_property
    def modes(self) -> Modes:
        spectrum, mean = per_entry("mean", self.spectrum, self.mean)
        if mean[spectrum == 0].any():
            raise InputError(
                "The clusters are apart on a mode with no variance, so one input tells every "
                "label. Give that mode a variance, or a mean of 0."
            )
        return Modes(spectrum, mean / np.where(spectrum > 0, spectrum, 1.0))

    @cached_property
    def channel(self) -> "ClusterLabels":
        return ClusterLabels(math.sqrt(self.modes.variance), self.share)

    def present(self, truth: Floats, inputs: Floats, rng: np.random.Generator) -> Floats:
        spectrum = self.modes.spectrum_at(truth.size)
        labels = 2.0 * (rng.random(len(inputs)) < self.share) - 1.0
        inputs *= np.sqrt(spectrum)
        inputs += np.outer(labels, spectrum * truth / math.sqrt(truth.size))
        return labels

    def _rescaled(self, T: float) -> "Clusters":
        return Clusters(math.sqrt(T), share=self.share)

    def _identity(self) -> tuple[Any, ...]:
        return self.mean, self.spectrum, self.share

    def __repr__(self) -> str:
        shown = {"mean": self.mean, "spectrum": self.spectrum, "share": self.share}
        return self._describe({name: value for name, value in shown.items() if value is not None})


class ClusterLabels(Labels):
    """a = σy/√T is normal, with the mean `separation` and the variance 1, for either label."""

    def __init__(self, separation: float, share: float) -> None:
        self.separation, self.share = separation, share

    def draw(self, fields: Floats, rng: np.random.Generator) -> Floats:
        raise UnsupportedError("Clusters draw the label first, and then the input. Use sample.")

    def rule(self, threshold: float = 0.0) -> FieldRule:
        boundary = math.log((1 - self.share) / self.share) / (2 * self.separation)
        parts = []
        for sign, share in ((1, self.share), (-1, 1 - self.share)):
            centre = sign * self.separation
            points, weights = rule_about(threshold - centre, np.array([boundary - centre]))
            fields = points + centre
            parts.append(
                (fields, share * weights, np.full(fields.size, sign > 0), fields > boundary)
            )
        return FieldRule(*(np.concatenate(part).astype(float) for part in zip(*parts, strict=True)))

    def margins(self, angle: Angle, *, by_label: bool) -> Branches:
        shares = np.array([[self.share], [1 - self.share]] if by_label else [[1.0]])
        ones = np.ones_like(shares)
        return Branches.of_field(Normals(shares, self.separation * ones, ones), angle)

    def fits_within(self, low: float, high: float) -> bool:
        return False

    def definitions(self) -> list[tuple[sp.Expr, sp.Expr]]:
        normal = sp.Function("norm")(sigma * y, T, sp.sqrt(T))
        return [
            (sp.Function("p")(sigma * y), normal),
            (sp.Symbol("P_+"), laws.readable(self.share)),
        ]
