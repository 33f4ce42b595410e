"""The distribution of the training examples' stabilities λ in equilibrium.

An example's stability is t before it is learnt. At finite β it then has the density
exp(−β[V(λ) + (λ − t)²/2x − E(t, x)])/√(2πx/β); at β = ∞ it is the λ₀(t) of CO eq. 15.
"""

import math
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from numerics.averages import Averager, Nodes
from numerics.averages.means import LARGEST_EXPONENT
from numerics.codegen import bind, evaluate_many, raise_failure
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity, Series
from numerics.core.quadrature_rules import gauss_rule
from numerics.core.results import Result, public
from numerics.core.wording import in_words
from numerics.functions.programs import losses_at
from numerics.model.any_teacher import AnyTeacher
from numerics.model.tables import Table, tabulate
from theory import EffectivePotential
from theory.errors import ConvergenceError

BISECTIONS = 48
BATCH = 64
"""How many values of λ are mixed over t at a time."""
ROUNDING = 1e-13
"""Of λ₀ = t + xF, relative to the size of t."""
UNDERFLOW = 80.0
"""An exponent at which P(λ|t) no longer counts."""
MASS_TOLERANCE = 1e-6
POINTS_SHOWN, UNSHOWN, MARGIN = 400, 0.001, 0.05
"""The rows of the table, the share of each tail that it leaves out, and the room beside it."""
NEGLIGIBLE = 1e-10
"""An error in a density, relative to its typical size."""
DENSITY = "density of examples"


@public
@dataclass(frozen=True, eq=False, repr=False)
class Stabilities(Result):
    """The law of the training examples' stabilities λ, from `Equilibrium.stabilities`.

    It is a density `pdf`, plus `atoms` on the kinks and walls of V at β = ∞. `plot()` draws the
    density, with a point for each atom, and `plot("cdf")` the cumulative share.

    Attributes:
        rule, teacher: The settings.
        R, D, x, intercept, alpha: The equilibrium, and its α.

    Example:
        >>> from numerics import equilibrium
        >>> from theory import catalog
        >>> law = equilibrium(catalog.hinge().effective(beta=float("inf")), 2).stabilities()
        >>> print(f"{law.cdf(0):.1%} are wrong, and {law.atoms[1]:.1%} lie on the margin")
        5.2% are wrong, and 26.0% lie on the margin
    """

    rule: EffectivePotential
    teacher: AnyTeacher
    R: float
    D: float
    x: float
    intercept: float | None = None
    alpha: float | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def declaration(self) -> Declaration:
        points, model = self._points_shown(), self._named("rule", "teacher", "alpha")
        shares = {f"share at {point:g}": share for point, share in self.atoms.items()}
        quantities = [
            Quantity("stability", points),
            Quantity("pdf", partial(self.pdf, points), label=DENSITY),
            Quantity("cdf", partial(self.cdf, points), label="share of examples up to λ"),
        ]
        return Declaration(
            "stability",
            quantities,
            settings=model | self._named("R", "D", "x") | shares,
            model=model,
            title="full fit, theory",
            figures={"pdf": partial(self._density_and_atoms, points)},
            linear=True,
        )

    def _points_shown(self) -> Floats:
        """Even steps across all but the tails."""
        nodes = self._nodes
        bulk = np.searchsorted(np.cumsum(nodes.weight), [UNSHOWN, 1 - UNSHOWN])
        low, high = (nodes.t + self.x * nodes.F)[bulk]
        deviation = np.sqrt(self.x * nodes.ratio[bulk].max() / float(self.rule.beta))
        margin = max(2 * deviation, MARGIN * (high - low)) or self._scale
        return np.linspace(low - margin, high + margin, POINTS_SHOWN)

    def _density_and_atoms(self, points: Floats) -> list[Series]:
        axis = in_words("stability")
        atoms = [
            Series(axis, [at], DENSITY, [share], mass=True) for at, share in self.atoms.items()
        ]
        return [Series(axis, points, DENSITY, self.pdf(points)), *atoms]

    def pdf(self, stabilities: ArrayLike) -> Floats:
        """The density of the continuous part.

        Args:
            stabilities: Values of λ.
        """
        points, shape = self._points(stabilities)
        if self.rule.beta != sp.oo:
            return self._thermal_pdf(points).reshape(shape)[()]
        blur = self._blur(points)
        t = self._field_before(points + blur)
        _, slopes, _, ratios = self._effective(t)
        reached = (np.abs(t - self.x * slopes - points) < 1000 * blur) & (ratios > 0)
        return (self._density(t) / np.where(reached, ratios, np.inf)).reshape(shape)[()]

    def cdf(self, stabilities: ArrayLike) -> Floats:
        """The share of examples with a stability at or below each value, atoms included.

        Args:
            stabilities: Values of λ.
        """
        points, shape = self._points(stabilities)
        if self.rule.beta == sp.oo:
            points = self._field_before(points + self._blur(points))
        return self._table.integral_below(points).clip(0, 1).reshape(shape)[()]

    @property
    def atoms(self) -> dict[float, float]:
        """The share of examples that sit exactly on each kink, jump or wall of V."""
        if self.rule.beta != sp.oo:
            return {}
        points = np.array(self.rule.potential.breakpoints, float)
        blur = self._blur(points)
        low, high = (self._field_before(points + side * blur) for side in (-1, 1))
        shares = self._table.integral_below(high) - self._table.integral_below(low)
        wide = high - low > 1000 * blur
        return dict(zip(points[wide].tolist(), shares[wide].tolist(), strict=True))

    @staticmethod
    def _points(stabilities: ArrayLike) -> tuple[Floats, tuple[int, ...]]:
        array = checks.real_array("stabilities", stabilities)
        return checks.finite_array("stabilities", array.ravel(), 1), array.shape

    @cached_property
    def _average(self) -> Averager:
        return Averager.of(self.rule, self.teacher)

    @cached_property
    def _nodes(self) -> Nodes:
        return self._average.nodes(self.R, self.D, self.x, self.intercept)

    @cached_property
    def _scale(self) -> float:
        """The size of t for all but the most distant tenth of the examples."""
        order = np.argsort(np.abs(self._nodes.t))
        most = np.searchsorted(np.cumsum(self._nodes.weight[order]), 0.9)
        return float(abs(self._nodes.t[order[most]]))

    def _blur(self, points: Floats) -> Floats:
        """A bound on the rounding error of λ₀."""
        return ROUNDING * (np.abs(points) + 5 * self._scale + self.x * np.abs(self._nodes.F).min())

    def _density(self, t: Floats) -> Floats:
        return self._average.density(t, self.R, self.D, self.intercept)

    def _effective(self, t: Floats) -> Floats:
        kernel = bind(self.rule)
        values = evaluate_many(kernel, t.ravel(), np.full(t.size, self.x))
        if (failed := np.isnan(values[1])).any():
            raise_failure(kernel, t.ravel()[failed][0], self.x)
        return values.reshape(4, *t.shape)

    def _field_before(self, points: Floats) -> Floats:
        """The t from which learning leads to each mean stability t + xF, which rises with t."""
        t = self._nodes.t
        places = np.searchsorted(np.maximum.accumulate(t + self.x * self._nodes.F), points)
        # A node beyond each neighbour keeps the root inside its bracket in spite of rounding.
        low, high = t[(places - 2).clip(min=0)], t[(places + 1).clip(max=len(t) - 1)]
        # That function has plateaus and jumps, on which SciPy's find_root is ten times slower.
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            below = middle - self.x * self._effective(middle)[1] <= points
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return low

    def _thermal_pdf(self, points: Floats) -> Floats:
        pairs = np.array_split(
            np.array([points, self._field_before(points)]), points.size // BATCH + 1, axis=1
        )
        return np.concatenate([self._mix_over_t(*pair) for pair in pairs])

    def _mix_over_t(self, points: Floats, peaks: Floats) -> Floats:
        """⟨P(λ|t)⟩, on panels that resolve both the law of t and the one peak of P(λ|t) in t."""
        beta, nodes = float(self.rule.beta), self._nodes.t
        widths = np.sqrt(self.x / beta / np.maximum(self._effective(peaks)[3], 1.0))
        offsets = np.geomspace(widths, np.maximum(20 * self._scale, 20 * widths), 10, axis=1)
        shared = np.tile(np.append(nodes[::11], nodes[-1]), (len(points), 1))
        edges = np.hstack([peaks[:, None] - offsets, peaks[:, None] + offsets, shared])
        edges = np.sort(np.c_[edges, peaks].clip(nodes[0], nodes[-1]), axis=1)
        losses = losses_at(self.rule.potential, points)

        def exponent(owners: Any, t: Floats) -> Floats:
            moved = (points[owners, None] - t) ** 2 / (2 * self.x)
            return beta * (losses[owners, None] + moved - self._effective(t)[0])

        # P(λ|t) falls on both sides of its peak, so its values at the ends bound it on a panel.
        at_edges = exponent(slice(None), edges)
        owners, panels = np.nonzero(np.minimum(at_edges[:, :-1], at_edges[:, 1:]) < UNDERFLOW)
        t, weights = (
            part[:, 0] for part in gauss_rule(edges[owners[:, None], np.c_[panels, panels + 1]])
        )
        terms = (weights * self._density(t) * np.exp(-exponent(owners, t))).sum(axis=1)
        return np.bincount(owners, terms, len(points)) / math.sqrt(2 * math.pi * self.x / beta)

    @cached_property
    def _table(self) -> Table:
        """The density of λ at finite β, and at β = ∞ that of t."""
        nodes = self._nodes
        edges = np.union1d(nodes.t[::11], nodes.t[-1:])
        if self.rule.beta != sp.oo:
            # Far out in a heavy tail, the exponent of P(λ|t) has no digits left.
            held = float(self.rule.beta) * np.abs(nodes.E) < LARGEST_EXPONENT
            variance = self.x / float(self.rule.beta)
            means = (nodes.t + self.x * nodes.F)[held]
            spreads = np.sqrt(variance * nodes.ratio[held])
            tails = [
                side * np.max(side * means + k * spreads) for side in (-1, 1) for k in (3, 9, 40)
            ]
            kinks = np.array(self.rule.potential.breakpoints, float)
            beside = kinks[:, None] + np.outer([-1, 1], [8, 40]).ravel() * spreads.min()
            edges = np.unique(np.concatenate([means[::21], tails, kinks, beside.ravel()]))
        table = tabulate(
            self._density if self.rule.beta == sp.oo else self._thermal_pdf,
            edges,
            what="The density of the stabilities",
            negligible=NEGLIGIBLE / np.ptp(edges[np.abs(edges) < 1000 * self._scale]),
            finest=ROUNDING * 1000 * self._scale,
        )
        if not abs((total := table.masses().sum()) - 1) < MASS_TOLERANCE:
            raise ConvergenceError(
                f"The density of the stabilities integrates to {total:.8g} rather than 1. "
                "If beta is very large, use beta=oo."
            )
        return table
