"""CO eqs. 12 and 16 left as they stand: an integral or a minimum that SymPy can work with."""

from functools import cache
from hashlib import sha256
from typing import Any, ClassVar

import mpmath as mp
import sympy as sp

from theory.derivations.base import Derivation
from theory.errors import InputError
from theory.notation import ArgMin, Writer, smoothed
from theory.potential.function import PiecewiseSmooth
from theory.precise import reference
from theory.precise.nodes import NonElementary, cached_per_precision, precise, working_digits
from theory.symbols import h, lam, t, x


@cached_per_precision
def solve(potential: PiecewiseSmooth, *values: mp.mpf) -> reference.EnvelopeValues:
    """E at (t, x, β, parameters), to the working precision."""
    if any(mp.isnan(value) for value in values):
        return reference.EnvelopeValues(*[mp.nan] * 5)
    at, stiffness, beta, *parameters = values
    if not (stiffness > 0 and beta > 0):
        raise InputError(f"x and β must be positive, but they are {stiffness} and {beta}.")
    numbers = tuple(sp.Rational(sp.Float(value, precision=mp.mp.prec)) for value in parameters)
    return reference.solve(potential.pieces_at(numbers), at, stiffness, beta)


class ImplicitFunction(NonElementary):
    """A function of (t, x, β, parameters) that a potential defines. `node` makes the subclasses."""

    potential: ClassVar[PiecewiseSmooth]
    orders: ClassVar[tuple[int, ...]]
    """How often it has been differentiated with respect to each argument."""
    kind: ClassVar[type["ImplicitFunction"]]

    def _differentiated(self, index: int, times: int = 1) -> sp.Expr:
        orders = tuple(order + times * (i == index) for i, order in enumerate(self.orders))
        return node(self.kind, self.potential, orders, *self.args)

    def _potential(self, variable: sp.Symbol) -> sp.Expr:
        """V at `variable`, with the parameters of these arguments."""
        chosen = dict(zip(self.potential.inputs, self.args[3:], strict=True))
        return self.potential.in_lam.xreplace(chosen | {lam: variable})

    def _gaussian_term(self, variable: sp.Symbol) -> sp.Expr:
        """(λ − t)²/2x, with the t and x of these arguments."""
        return (variable - self.args[0]) ** 2 / (2 * self.args[1])

    def _objective(self, writer: Writer) -> tuple[sp.Expr, sp.Symbol]:
        """V(λ) + (λ − t)²/2x as it is written, and its λ."""
        variable = writer.variable(h if self.potential.is_of_field else lam, self)
        potential = writer.let("V", writer.spell(self._potential(variable)), variable)
        return potential + writer.spell(self._gaussian_term(variable)), variable

    def _saddle(self, writer: Writer) -> sp.Expr:
        """The name of the minimum of that."""
        name = "h_0" if self.potential.is_of_field else "lam_0"
        return writer.let(name, ArgMin(*self._objective(writer)))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return node, (self.kind, self.potential, self.orders, *self.args)


class Energy(ImplicitFunction):
    """E(t, x) or one of its derivatives. ``rewrite(sp.Integral)`` gives eq. 12 itself."""

    __module__ = "theory"

    @classmethod
    def precise(cls, *values: mp.mpf) -> mp.mpf:
        known = min(cls.orders[0], 2)
        rest = (cls.orders[0] - known, *cls.orders[1:])
        varied = [index for index, order in enumerate(rest) if order]

        def direct(*moved: mp.mpf) -> mp.mpf:
            changes = dict(zip(varied, moved, strict=True))
            return solve(cls.potential, *(changes.get(i, v) for i, v in enumerate(values)))[known]

        if not varied:
            return direct()
        return mp.diff(direct, [values[i] for i in varied], [rest[i] for i in varied])

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        if argindex != 2 or any(self.orders[1:]):
            return self._differentiated(argindex - 1)
        # exp(−βE) obeys the heat equation, so ∂E/∂x = E″/2β − E′²/2.
        order = self.orders[0]
        products = (
            sp.binomial(order, k)
            * self._differentiated(0, 1 - k)
            * self._differentiated(0, 1 + k - order)
            for k in range(order + 1)
        )
        return self._differentiated(0, 2) / (2 * self.args[2]) - sp.Add(*products) / 2

    def _eval_rewrite_as_Integral(self, *args: sp.Expr, **hints: Any) -> sp.Expr | None:
        _, stiffness, beta = args[:3]
        if beta is sp.oo or any(self.orders[1:]):
            return None
        at = sp.Dummy("t", real=True)
        moved = self.func(at, *args[1:])
        value = smoothed(moved._potential(lam) + moved._gaussian_term(lam), lam, stiffness, beta)
        return value.diff(at, self.orders[0]).xreplace({at: args[0]})

    def written(self, writer: Writer) -> sp.Expr:
        at, stiffness, beta = map(writer.spell, self.args[:3])
        order = self.orders[0]
        has_kinks = len(self.potential.cases) != 1 or len(self.potential.cases[0][1]) > 1
        if any(self.orders[1:]) or order > (1 if beta is sp.oo and has_kinks else 2):
            return self._written_derivative(writer)
        objective, variable = self._objective(writer)
        if not order:
            return smoothed(objective, variable, stiffness, beta)
        if beta is sp.oo:
            saddle = self._saddle(writer)
            if order == 1:
                return (at - saddle) / stiffness
            potential = objective - writer.spell(self._gaussian_term(variable))
            bend = sp.Subs(sp.Derivative(potential, variable, 2), variable, saddle)
            return bend / (1 + stiffness * bend)
        weight = writer.let("w", sp.exp(-beta * objective), variable)
        mass, first, second = (
            sp.Integral((variable - at) ** power * weight, (variable, -sp.oo, sp.oo))
            for power in range(3)
        )
        scale = stiffness * writer.let("Z", mass)
        if order == 1:
            return -first / scale
        modulation = writer.let("F", first / scale)
        return 1 / stiffness + beta * modulation**2 - beta * second / (stiffness * scale)

    def _written_derivative(self, writer: Writer) -> sp.Expr:
        """The derivative of E, which is defined as a function of the arguments that vary."""
        usual = (t, x, sp.Symbol("beta", positive=True), *self.potential.real_inputs)
        args, varied = list(self.args), [i for i, order in enumerate(self.orders) if order]
        for i in varied:
            args[i] = writer.variable(usual[i], sp.Tuple(*args[:i], *args[i + 1 :]))
        variables = [args[i] for i in varied]
        value = node(Energy, self.potential, (0,) * len(args), *args)
        value = writer.let("E", value.written(writer), *variables)
        derivative = sp.Derivative(value, *((args[i], self.orders[i]) for i in varied))
        if tuple(args) == self.args:
            return derivative
        return sp.Subs(derivative, variables, [writer.spell(self.args[i]) for i in varied])


class Saddle(ImplicitFunction):
    """The global minimum λ₀ of V(λ) + (λ − t)²/2x."""

    __module__ = "theory"

    @classmethod
    def eval(cls, *args: sp.Expr) -> sp.Expr | None:
        """A minimum on a breakpoint is that breakpoint exactly."""
        if all(arg.is_number for arg in args):
            with working_digits(30):
                solution = solve(cls.potential, *map(precise, args))
                if not solution.ratio:
                    edges = [piece.lower for piece in cls.potential.pieces_at(args[3:])[1:]]
                    return min(edges, key=lambda edge: abs(precise(edge) - solution.saddle))
        return None

    @classmethod
    def precise(cls, *values: mp.mpf) -> mp.mpf:
        return solve(cls.potential, *values).saddle

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        """By eq. 17, λ₀ = t − x ∂E/∂t."""
        slope = node(Energy, self.potential, self.orders, *self.args)._differentiated(0)
        explicit = {1: 1, 2: -slope}.get(argindex, 0)
        return explicit - self.args[1] * slope.fdiff(argindex)

    def written(self, writer: Writer) -> sp.Expr:
        return self._saddle(writer)


@cache
def _subclass(kind: type, potential: PiecewiseSmooth, orders: tuple[int, ...]) -> Any:
    tag = sha256(f"{sp.srepr(potential.expr)}{orders}".encode()).hexdigest()[:12]
    attributes = {"kind": kind, "potential": potential, "orders": orders}
    return type(f"{kind.__name__}_{tag}", (kind,), attributes)


def node(
    kind: type, potential: PiecewiseSmooth, orders: tuple[int, ...], *args: sp.Expr
) -> sp.Expr:
    """The function of that kind for a potential, applied to (t, x, β, parameters)."""
    return _subclass(kind, potential, orders)(*args)


node.__module__ = "theory"


class Implicit(Derivation):
    """E for any V, without a closed form."""

    def __init__(self, potential: PiecewiseSmooth, beta: sp.Expr) -> None:
        self.potential = potential
        self.method = "minimisation" if beta is sp.oo else "quadrature"
        self.args = (t, x, beta, *potential.real_inputs)

    def derivative(self, order: int) -> sp.Expr:
        return node(Energy, self.potential, (order,) + (0,) * len(self.args[1:]), *self.args)

    def saddle(self) -> sp.Expr:
        return node(Saddle, self.potential, (0,) * len(self.args), *self.args)
