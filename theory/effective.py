"""A potential V(λ) and its effective on-line potential E(t, x). Each leads to the other."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, cast

import sympy as sp

from theory import figures, spelling, symbols
from theory.derivations import Derivation, derive, series
from theory.errors import InputError, TooLargeError, UnsupportedError
from theory.naming import Names
from theory.potential.function import PiecewiseSmooth, is_convex, rises
from theory.precise import reference
from theory.precise.intervals import far_limit
from theory.symbols import h, lam, t, x
from theory.writing import Approximation, Definition, Displayed, Equations, right_side, written

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TYPICAL_LABELS = (-1, 1, 3)
FEW_LABELS = 4
LEFT_SIDES = {
    "value": "E",
    "modulation": "F",
    "curvature": "K",
    "saddle_point": "{}_0",
    "series": "E",
}


def _set_from(subject: Any, keywords: dict[str, Any]) -> tuple[Any, list[str]]:
    """Take the free parameters out of `keywords` and set them. The texts are for a legend."""
    values = {p.name: keywords.pop(p.name) for p in subject.parameters if p.name in keywords}
    subject = subject.subs(values)
    spelling.require_set(subject.parameters)
    return subject, [figures.setting(*pair) for pair in values.items() if pair[0] != "beta"]


def _of_score(V: "Potential") -> "Potential":
    return Potential(V.expr.xreplace({lam: h}))


class Potential(PiecewiseSmooth, Displayed):
    """The loss of one example, written in SymPy.

    V(λ) is a function of the margin λ = label·h, or in regression of the residual h − label, for
    the score h = w·S/√N (CO eq. 2). Any other loss is written in `h` and `label`, which are in
    `theory.symbols`. At a jump V takes its lower value, and beyond a barrier such as −ln λ it is
    infinite.

    Args:
        expr: V as a SymPy expression. It may use Max, Min, Abs, sign, Heaviside, Piecewise and
            `sp.oo`. Every symbol but the variable and the label is a free parameter.
        variable: The symbol that stands for λ. The default is `theory.symbols.lam`, or else the
            only symbol.

    Example:
        >>> import sympy as sp
        >>> from theory import Potential
        >>> from theory.symbols import kappa, lam
        >>> V = Potential(sp.Max(0, kappa - lam) ** 2).subs(kappa=1)
        >>> V(-1), V.breakpoints, V.is_convex
        (4, (1,), True)
        >>> from theory.symbols import h, label
        >>> Potential(sp.exp(h) - label * h)(0, 3)
        1
    """

    __module__ = "theory"
    _origin = None  # `effective` passes it on, if `EffectivePotential.subs` made this V.

    def __init__(self, expr: Any, variable: sp.Symbol | None = None) -> None:
        expr = spelling.as_loss(spelling.expression("A potential", expr), variable)
        object.__setattr__(self, "expr", expr)
        for symbol in self.parameters:
            if symbol.name in (t.name, x.name, symbols.beta.name):
                raise InputError(
                    f"The name {symbol.name} belongs to the effective potential. "
                    "Rename that parameter of V, or pass it as variable=."
                )
        self.cases  # noqa: B018 (a faulty V fails here, where it was written)

    def subs(self, mapping: Mapping[Any, Any] | None = None, /, **values: Any) -> "Potential":
        """The potential with some parameters set.

        Args:
            mapping: Values, keyed by symbol or by name.
            **values: Values, by name.
        """
        chosen = spelling.assignments(self.parameters, mapping, values)
        expr = self.expr.xreplace(chosen)
        return Potential(expr, lam if expr.has(lam) else None) if chosen else self

    @lru_cache(maxsize=1024)  # noqa: B019 (equal potentials share it, and it is bounded)
    def given(self, value: Any, /) -> "Potential":
        """The loss for one label, as a potential in λ = h.

        Args:
            value: The label.
        """
        expr = self.in_lam.xreplace({symbols.label: spelling.expression("A label", value)})
        try:
            return Potential(expr, lam if expr.has(lam) else None)
        except (TooLargeError, UnsupportedError):
            raise
        except InputError as error:
            raise self._outside(value, "There it is undefined or infinite.") from error

    def _outside(self, value: Any, reason: str) -> InputError:
        return InputError(
            f"The label {float(value):g} is outside the domain of the loss {self.expr}. {reason} "
            "Use labels of the kind that the loss is written for."
        )

    @cached_property
    def _runs_down(self) -> bool:
        """Whether V falls along a line, or faster, on some side."""
        return self.asymptotic_slopes[0] > 0 or self.asymptotic_slopes[1] < 0

    @cached_property
    def _typical(self) -> dict[float, "Potential"]:
        """V at those of `TYPICAL_LABELS` that lie in its domain."""
        found: dict[float, Potential] = {}
        for value in TYPICAL_LABELS:
            with suppress(InputError):
                found[value] = self.given(value)
        bounded = {value: V for value, V in found.items() if not V._runs_down}
        return bounded or found

    def probe_labels(self, labels: Iterable[float]) -> list[float]:
        """A few labels, in order, at which the shapes of V cover those for all of `labels`.

        A few whole numbers stand for themselves. Any others are enclosed, for each sign, by powers
        of two. A label is refused if V is undefined for it, or has no lower bound although it has
        one for other labels, as the Poisson loss at −1.

        Args:
            labels: The labels.
        """
        ends = wider = distinct = set(map(float, labels))
        if len(distinct) > FEW_LABELS or not all(value.is_integer() for value in distinct):
            ends, wider = distinct & {0.0}, distinct & {0.0}
            for sign in (-1, 1):
                if sizes := [sign * value for value in distinct if sign * value > 0]:
                    least, most = min(sizes), max(sizes)
                    powers = math.floor(math.log2(least)), math.ceil(math.log2(most))
                    ends |= {sign * least, sign * most}
                    wider |= {sign * 2.0**power for power in powers}
        try:  # Round numbers recur from one set of labels to the next, so V is read only once.
            return sorted(map(self._within_domain, wider))
        except InputError:
            return sorted(map(self._within_domain, ends))

    def for_labels(self, labels: Iterable[float] | None = None) -> tuple["Potential", ...]:
        """V `given` each of the `probe_labels`, or V itself if it has no label.

        Args:
            labels: The labels. The default is a few typical ones in V's domain, to which
                `is_convex`, `has_wall`, `has_jump` and `minimum` refer.
        """
        if not self.has_label:
            return (self,)
        return tuple(
            map(self.given, self._typical if labels is None else self.probe_labels(labels))
        )

    def _within_domain(self, value: float) -> float:
        V = self.given(value)
        if V._runs_down and not any(other._runs_down for other in self._typical.values()):
            raise self._outside(value, "There it has no lower bound.")
        return value

    @property
    def is_quadratic(self) -> bool:
        """Whether it is one polynomial of at most second degree, with no kink or wall."""
        return len(self.pieces) == 1 and self.pieces[0].is_quadratic

    @cached_property
    def is_piecewise_quadratic(self) -> bool:
        """Whether it is of at most second degree between its breakpoints and walls."""
        pieces = (piece for V in self.for_labels() for piece in V.pieces)
        return all(piece.is_wall or piece.is_quadratic for piece in pieces)

    @cached_property
    def has_wall(self) -> bool:
        """Whether V is infinite on some interval."""
        return any(piece.is_wall for V in self.for_labels() for piece in V.pieces)

    @cached_property
    def has_jump(self) -> bool:
        """Whether V is discontinuous between two finite values."""
        return any(any(rises(V.set_pieces, 0)) for V in self.for_labels())

    @cached_property
    def is_convex(self) -> bool:
        """Whether V is shown to be convex."""
        return all(is_convex(V.set_pieces) for V in self.for_labels())

    @cached_property
    def minimum(self) -> float:
        """The greatest lower bound of V, which may be −∞."""
        return min(V._infimum() for V in self.for_labels())

    def _infimum(self) -> float:
        """A convex V that levels off is least far out, where a search could be lost in rounding."""
        for side, end in ((-1, 0), (1, -1)):
            piece = self.set_pieces[end]
            if not (piece.is_self_bounding or self.asymptotic_slopes[end]) and self.is_convex:
                return far_limit(piece.expr, side)
        return reference.infimum(self.set_pieces)

    def hard(self) -> "Potential":
        """The limit of βV as β → ∞: 0 where V is 0 and infinite elsewhere (CO eq. 21)."""
        if self.is_of_field:
            raise InputError("hard() is for a loss in lam. Write the constraint with sp.oo.")
        zero = [piece for piece in self.pieces if sp.expand(piece.expr) == 0]
        if not zero or (not self.parameters and self.minimum < 0):
            raise InputError(
                f"hard() needs V ≥ 0, with V = 0 on an interval, and {self.expr} is not like that. "
                "Write the wall itself, as in Piecewise((oo, lam < 0), (0, True))."
            )
        inside = sp.Or(*(sp.And(lam >= piece.lower, lam <= piece.upper) for piece in zero))
        wall = sp.Piecewise((sp.oo, sp.Not(inside).to_nnf()), (0, True))
        return Potential(self.in_own_symbols(wall))

    def effective(self, beta: Any = 1) -> "EffectivePotential":
        """The smoothed loss, or effective potential, E(t, x) (CO eqs. 12 and 16).

        Args:
            beta: The inverse temperature β: a positive number, a symbol or `sp.oo`.
        """
        return EffectivePotential(self, beta, self._origin)

    @property
    def variables(self) -> tuple[sp.Symbol, ...]:
        """λ, or h, or h and the label."""
        return (h, symbols.label)[: 1 + self.has_label] if self.is_of_field else (lam,)

    def formula(self) -> Equations:
        """V(λ) = …, which `sympy.latex` and Jupyter show for the potential."""
        return written(sp.Function("V")(*self.variables), self.expr)

    def plot(
        self,
        *,
        ax: "Axes | None" = None,
        label: str | None = None,
        limits: tuple[float, float] | None = None,
        **style: Any,
    ) -> "Axes":
        """Draw V against λ, with jumps dotted and constraints shaded, and return the axes.

        A loss with a label gets a curve for each of a few labels. Use `given` to choose one.

        Args:
            ax: The axes. The default is matplotlib's current ones.
            label: The entry in the legend. The default is V's name or formula.
            limits: The least and the greatest λ. The default holds every breakpoint.
            **style: A value for each free parameter, and any option of `Axes.plot`.
        """
        potential, settings = _set_from(self, style)
        if potential.has_label:
            for value, V in potential._typical.items():
                entry = ", ".join([label or self.name, *settings, figures.setting("label", value)])
                ax = _of_score(V).plot(ax=ax, label=entry, limits=limits, **style)
            return cast("Axes", ax)
        ax, (low, high) = figures.axes(ax, limits, figures.usual_limits(potential.pieces))
        edges = ((float(p.lower), float(p.upper)) for p in potential.pieces if p.is_wall)
        figures.draw(
            ax,
            figures.potential_strokes(potential.pieces, (low, high)),
            label=label or ", ".join([self.name, *settings]),
            names=("score h" if self.is_of_field else "margin λ", "loss V"),
            style=style,
            walls=[(max(a, low), min(b, high)) for a, b in edges if a < high and low < b],
        )
        return ax

    @cached_property
    def name(self) -> str:
        """V's name in the catalogue or else its formula, for a legend."""
        return f"V = {figures.short(self.expr)}"

    def named(self, name: str) -> "Potential":
        """An equal potential that legends call `name`.

        Args:
            name: The text of the legend.
        """
        twin = object.__new__(Potential)
        vars(twin).update(vars(self), name=name)
        return twin

    def __call__(self, stability: Any, label: Any = symbols.label) -> sp.Expr:
        """V at a number or an expression.

        Args:
            stability: The value of λ, or of h.
            label: The label, for a loss that has one.
        """
        values = {lam: spelling.expression("The argument of V", stability)}
        values[symbols.label] = spelling.expression("The label", label)
        return self.in_lam.subs(values, simultaneous=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return Potential, (self.expr, lam if self.expr.has(lam) else None)

    def __repr__(self) -> str:
        return f"Potential({self.expr})"


@dataclass(frozen=True, repr=False)
class EffectivePotential(Displayed):
    """A loss V, smoothed by the uncertainty of the weights. Make one with `Potential.effective`.

    The margin, or the score, has the mean t and the variance x/β (CO eqs. 12 and 16)::

        E(t, x) = −(1/β) ln⟨exp(−βV(λ))⟩    over λ ~ Normal(t, x/β)
        E(t, x) = min of V(λ) + (λ − t)²/2x  over λ, at β = ∞

    The second is the Moreau envelope of V.

    Args:
        potential: The loss V.
        beta: The inverse temperature β: a positive number, a symbol or `sp.oo`.
        origin: The potential and the values from which `subs` made this one. They share compiled
            code.

    Example:
        >>> import sympy as sp
        >>> from theory import catalog
        >>> print(catalog.hinge().effective(beta=sp.oo).formula("modulation"))
        F(t, x) = 1          if t <= 1 - x
                  (1 - t)/x  if t < 1
                  0          otherwise
    """

    __module__ = "theory"

    potential: Potential
    beta: sp.Expr
    origin: tuple[Potential, tuple[sp.Expr, ...]] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        beta = spelling.expression("beta", self.beta)
        if beta.is_extended_positive is False or {s.name for s in beta.free_symbols} & {"t", "x"}:
            raise InputError(f"beta must be positive, sp.oo or a symbol of its own, not {beta}.")
        object.__setattr__(self, "beta", beta)
        self.parameters  # noqa: B018 (two symbols of one name fail here)

    @cached_property
    def parameters(self) -> tuple[sp.Symbol, ...]:
        """The free symbols of V and β, by name."""
        return spelling.by_name({*self.potential.parameters, *self.beta.free_symbols})

    @cached_property
    def _positive_beta(self) -> sp.Expr:
        """β as it stands in a derivation."""
        if self.beta.is_number:
            return spelling.exact(self.beta)
        return self.beta if self.beta.is_positive else sp.Dummy("beta", positive=True)

    @cached_property
    def derivation(self) -> Derivation:
        """The derived results, before they return to the user's symbols."""
        return derive(self.potential, self._positive_beta)

    def _in_own_beta(self, expr: sp.Expr) -> sp.Expr:
        return expr if self.beta.is_number else expr.xreplace({self._positive_beta: self.beta})

    def _shown(self, expr: sp.Expr) -> sp.Expr:
        """A derived expression in the user's symbols, which prints with named parts."""
        return right_side(self.potential.in_own_symbols(self._in_own_beta(expr)))

    @property
    def method(self) -> str:
        """How E is evaluated: "closed form", "quadrature" or "minimisation"."""
        return self.derivation.method

    @cached_property
    def expr(self) -> sp.Expr:
        """E(t, x)."""
        return self._shown(self.derivation.quantity("value"))

    @cached_property
    def modulation(self) -> sp.Expr:
        """F = −∂E/∂t, which moves the weights (CO eqs. 13 and 18)."""
        return self._shown(self.derivation.quantity("modulation"))

    @cached_property
    def curvature(self) -> sp.Expr:
        """K = ∂²E/∂t², which anneals the covariance (CO eqs. 14 and 19)."""
        return self._shown(self.derivation.quantity("curvature"))

    @cached_property
    def saddle_condition(self) -> sp.Basic:
        """V′(λ) + (λ − t)/x = 0 (CO eq. 15). It has no root when the minimum is on a kink."""
        gradient = self.potential.slope + ((lam - t) ** 2 / (2 * x)).diff(lam).factor()
        return sp.Eq(gradient.xreplace({lam: self.potential.variables[0]}), 0, evaluate=False)

    @cached_property
    def saddle_point(self) -> sp.Expr:
        """λ₀(t, x), the global minimum of V(λ) + (λ − t)²/2x, whether or not on a kink."""
        return self._shown(derive(self.potential, sp.oo).saddle())

    def series(self, variable: sp.Expr = x, order: int = 1) -> sp.Expr:
        """E's asymptotic series in `x` or in ``1/beta``, up to and including that power.

        The series in x holds for t off the breakpoints, and the one in 1/β for a saddle point
        that is not about to jump or to enter a kink. On a kink the latter has a term in ln β.

        Args:
            variable: `theory.symbols.x`, or ``1/beta``.
            order: The highest power that is kept.
        """
        if not (isinstance(order, int) and order >= 0):
            raise InputError(f"order must be a whole number from 0 up, not {order!r}.")
        variable = spelling.expression("variable", variable)
        if variable == x:
            return self._shown(series.small_x(self.potential, self._positive_beta, order))
        beta = 1 / variable
        if beta != symbols.beta and (self.beta.is_number or beta != self.beta):
            raise InputError(f"The series is in x or in 1/beta (theory.symbols), not {variable}.")
        return self._shown(series.low_temperature(self.potential, beta, order))

    def formula(self, quantity: str | None = None, **options: Any) -> Equations:
        """A quantity as a paper would state it: with its left-hand side, and its parts named.

        `sympy.latex` sets the result as one block, and `print` as plain text.

        Args:
            quantity: None for E, or "modulation", "curvature", "saddle_point" or "series".
            **options: The `variable` and the `order` of a series.
        """
        quantity = spelling.choice("quantity", quantity or "value", LEFT_SIDES)
        variable, *of_label = self.potential.variables
        left = sp.Function(LEFT_SIDES[quantity].format(variable))(t, x, *of_label)
        if quantity == "series":
            return written(left, self.series(**options), relation=Approximation)
        if options:
            raise InputError(f"Only a series takes options, such as {', '.join(options)}.")
        names = Names(left, self.potential.expr, self.beta)
        if quantity == "saddle_point":
            saddle = derive(self.potential, sp.oo).for_reading(quantity, names.let)
            return written(left, saddle, names)
        # A number for β would be scattered through roots and exponents, so it is stated once.
        general = derive(self.potential, symbols.beta)
        is_awkward = self.beta.is_number and self._positive_beta not in (1, sp.oo)
        if is_awkward and general.method == self.method:
            stated = written(left, general.for_reading(quantity, names.let), names)
            return Equations(*stated, Definition(symbols.beta, self.beta, evaluate=False))
        right = self.derivation.for_reading(quantity, names.let)
        return written(left, self._in_own_beta(right), names)

    def plot(
        self,
        quantity: str | None = None,
        *,
        x: float | Iterable[float] = 1,
        ax: "Axes | None" = None,
        label: str | None = None,
        limits: tuple[float, float] | None = None,
        **style: Any,
    ) -> "Axes":
        """Draw E, F or K against t, with jumps dotted, and return the axes.

        Where F jumps, K has a delta function, which is not drawn. A curve without a closed form is
        interpolated, to about a thousandth of its height.

        Args:
            quantity: None for E, or "modulation" or "curvature".
            x: β times the variance of the score, or several for one curve each.
            ax: The axes. The default is matplotlib's current ones.
            label: The entry in the legend. The default names V, β and x.
            limits: The least and the greatest t. The default holds every breakpoint.
            **style: A value for each free parameter, and any option of `Axes.plot`.
        """
        quantity = spelling.choice("quantity", quantity or "value", figures.QUANTITIES)
        rule, settings = _set_from(self, style)
        sizes = [spelling.expression("x", size) for size in (x if isinstance(x, Iterable) else [x])]
        if not (sizes and all(size.is_number and size.is_positive for size in sizes)):
            raise InputError(f"x must be one or more positive numbers, not {x!r}.")
        if rule.potential.has_label:
            for value, V in rule.potential._typical.items():
                entry = f"{label or self.potential.name}, {figures.setting('label', value)}"
                own = _of_score(V).effective(rule.beta)
                ax = own.plot(quantity, x=sizes, ax=ax, label=entry, limits=limits, **style)
            return cast("Axes", ax)
        pieces, axis = rule.potential.pieces, figures.QUANTITIES[quantity]
        ax, limits = figures.axes(ax, limits, figures.usual_limits(pieces, float(max(sizes))))
        name = label or ", ".join(
            [f"{axis[-1]} of {self.potential.name}", *settings, figures.setting("beta", rule.beta)]
        )
        before = f"{'score' if rule.potential.is_of_field else 'margin'} t before learning"
        for size in sizes:
            curve = figures.Effective(pieces, rule.derivation, float(size), rule.beta)
            strokes = curve.strokes(list(figures.QUANTITIES).index(quantity), limits)
            entry = name if label and len(sizes) == 1 else f"{name}, {figures.setting('x', size)}"
            figures.draw(ax, strokes, label=entry, names=(before, axis), style=style)
        return ax

    def subs(
        self, mapping: Mapping[Any, Any] | None = None, /, **values: Any
    ) -> "EffectivePotential":
        """The effective potential with some of its parameters set.

        Args:
            mapping: Values, keyed by symbol or by name.
            **values: Values, by name.
        """
        chosen = spelling.assignments(self.parameters, mapping, values)
        if not chosen:
            return self
        own = {p: value for p, value in chosen.items() if p in self.potential.parameters}
        general, settings = self.origin or (self.potential, self.potential.parameters)
        origin = general, tuple(setting.xreplace(chosen) for setting in settings)
        potential = self.potential.subs(own)
        if own:
            vars(potential)["_origin"] = origin
        return EffectivePotential(potential, self.beta.xreplace(chosen), origin)

    def __reduce__(self) -> tuple[Any, ...]:
        return EffectivePotential, (self.potential, self.beta, self.origin)

    def __repr__(self) -> str:
        return f"{self.potential!r}.effective(beta={self.beta})"
