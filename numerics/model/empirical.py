"""The laws of a real sample: of its pairs of a field and a label ±1, or of its residuals."""

import math

import numpy as np
import sympy as sp
from scipy.special import softmax

from numerics.core.checks import Floats
from numerics.core.quadrature_rules import compressed
from numerics.model.branches import Angle, Branches
from numerics.model.labels import SIGNS, FieldRule, Labels
from numerics.model.laws import Normal, Part
from numerics.model.smoothing import Normals
from theory.errors import UnsupportedError
from theory.macroscopic.symbols import sigma
from theory.symbols import y

BIN_WIDTH, BIN_ORDER = 4.0, 10
"""A Gauss rule of this order stands for the fields within this many deviations √D/R, to 10⁻¹⁰."""
WIDEST_PANEL = 16.0
"""In those deviations. The theory of real data asks for six digits, which so long a panel gives."""
LEAST_SINE = 1e-3
"""A smaller angle would resolve single rows, which say nothing of fresh ones."""
QUANTILES = (0.01, 0.2, 0.5, 0.8, 0.99)
"""Where the normal parts of the residuals' law start."""
MIXTURE_STEPS = 40
NARROWEST = 0.05
"""The least deviation of a part, as a share of the mean size of a residual."""


def normal_mixture(residuals: Floats) -> list[Part]:
    """A few normal laws that together fit `residuals`, by expectation maximisation."""
    size = float(np.abs(residuals).mean())
    means, shares = np.quantile(residuals, QUANTILES), np.ones(len(QUANTILES))
    deviations, column = np.hypot(size, means / 2), residuals[:, None]
    for _ in range(MIXTURE_STEPS):
        logs = np.log(shares / deviations) - ((column - means) / deviations) ** 2 / 2
        owners = softmax(logs, axis=1) + np.finfo(float).tiny
        shares, owners = owners.mean(axis=0), owners / owners.sum(axis=0)
        means = residuals @ owners
        variances = np.sum(owners * (column - means) ** 2, axis=0)
        deviations = np.maximum(np.sqrt(variances), NARROWEST * size)
    parts = np.column_stack([shares, means, deviations]).tolist()
    return [Part(share, Normal(mean, deviation)) for share, mean, deviation in parts]


class EmpiricalLabels(Labels):
    """Each of `fields` is as likely, and has its label. The best guess is +1 above `threshold`."""

    def __init__(self, fields: Floats, labels: Floats, threshold: float) -> None:
        self.fields, self.labels, self.threshold = fields, labels, threshold
        self._laws: dict[tuple[bool, int], Normals] = {}
        weights = np.full(fields.size, 1 / fields.size)
        plus, best = (np.where(side, 1.0, 0.0) for side in (labels > 0, fields > threshold))
        self._rule = FieldRule(fields, weights, plus, best)

    def draw(self, fields: Floats, rng: np.random.Generator) -> Floats:
        raise UnsupportedError("Real data have labels for their own rows only. Use sample.")

    def rule(self, threshold: float = 0.0) -> FieldRule:
        return self._rule

    def margins(self, angle: Angle, *, by_label: bool) -> Branches:
        angle = angle._replace(sine=max(angle.sine, LEAST_SINE))
        level = math.floor(math.log2(BIN_WIDTH * angle.sine / max(abs(angle.cosine), LEAST_SINE)))
        if (by_label, level) not in self._laws:
            aligned, signs = self.labels * self.fields, SIGNS if by_label else [0]
            rules = [
                compressed(aligned, (self.labels != -sign) / aligned.size, 2.0**level, BIN_ORDER)
                for sign in signs
            ]
            size = max(fields.size for fields, _ in rules)
            means = np.array([np.resize(fields, size) for fields, _ in rules])
            shares = np.array([np.pad(each, (0, size - each.size)) for _, each in rules])
            self._laws[by_label, level] = Normals(shares, means, np.zeros_like(means))
        return Branches.of_field(self._laws[by_label, level], angle, WIDEST_PANEL)

    def definitions(self) -> list[tuple[sp.Expr, sp.Expr]]:
        law = sp.Function("empirical")(y, sigma, self.fields.size)
        return [(sp.Function("p")(y, sigma), law)]
