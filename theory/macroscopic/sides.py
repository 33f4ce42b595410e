"""The two sides of a `System`, in variables that keep their digits.

At large α, m and Rk/T are huge and nearly equal, and so are q and R²/T. So the solver works with
the `drift` m − Rk/T, with D = q − R²/T, and with the change of R. Each function here makes that
change of variables in the rows of the `System` that it is given, and knows no equation of its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp

from theory.macroscopic.averages import Mean, ModeMean, normal_mean, solve_linear
from theory.macroscopic.closures import chi_1, chi_2
from theory.macroscopic.symbols import (
    FF,
    K_U,
    D,
    E,
    F,
    Gamma,
    K,
    R,
    T,
    alpha,
    b,
    c,
    f,
    f_w,
    g,
    k,
    m,
    norm,
    nu,
    q,
    ridge,
    s,
    sigma,
    t_prime,
    teacher_weight,
    w,
    x_prime,
    z,
)
from theory.macroscopic.system import System
from theory.symbols import x, y

drift = sp.Symbol("drift", real=True)
"""The part of m that does not come with k."""

yF, restoring, sigmaF, mean_E, KK = sp.symbols("yF restoring sigmaF mean_E KK", real=True)
MEANS = {
    Mean(sigma * y * F): yF,
    Mean(K): restoring,
    Mean(F**2): FF,
    Mean(sigma * F): sigmaF,
    Mean(E): mean_E,
    Mean(K**2): KK,
}
"""The names under which a quadrature supplies the averages over an example."""

share, truth = sp.symbols("share truth", real=True)
truth_variance = sp.Symbol("truth_variance", nonnegative=True)
"""The share of the weights at one node of a rule for [·], and the mean and variance of w* there."""

ratio = sp.Symbol("ratio", real=True)
"""1 − x′K_U, which a kernel gives without the cancellation."""

cost, plain_ridge = sp.symbols("cost plain_ridge", real=True)
"""A weight's f_w without the terms that grow with k and m, and the ridge as one number."""

_GROWING = w**2 / (2 * x_prime) - w * t_prime / x_prime

dot = sp.Function("dot")
"""The scalar product of two arrays over the nodes."""

_delta, _normal = sp.symbols("delta u", real=True)


class Computation(NamedTuple):
    """Assignments that are made in order, and then the values to return."""

    steps: Sequence[tuple[sp.Symbol, sp.Expr]]
    outputs: tuple[sp.Expr, ...]


def _conjugate(system: System, name: sp.Symbol) -> sp.Expr:
    """The right side for a conjugate, or in one pass for its rate."""
    return system.right(name if system.defines(name) else sp.Derivative(name, alpha))


def example_side(system: System) -> Computation:
    """`drift`, k, g and ν, from the averages in `MEANS`."""
    force = system.right(nu) if system.defines(nu) else sp.S.Zero
    along, *others = (_conjugate(system, name) for name in (m, k, g))
    values = along.xreplace({Mean(K): sp.S.Zero}), *others, force
    return Computation([], tuple(value.xreplace(MEANS) for value in values))


def in_drift(system: System) -> sp.Expr:
    """m in terms of `drift` and k."""
    slopes = (_conjugate(system, name).xreplace(MEANS).diff(restoring) for name in (m, k))
    return drift + sp.cancel(next(slopes) / next(slopes)) * k


def signal(system: System) -> Computation:
    """m from `drift` and k. Given R − R₀ for R, that is the `drift` at R₀."""
    return Computation([], (in_drift(system),))


def weight_fields(system: System) -> Computation:
    """On each mode, the factors of w* and of z in t′, and x′."""
    field = system.right(t_prime).xreplace({m: in_drift(system)})
    outputs = field.diff(teacher_weight), field.diff(z), x_prime
    return Computation([(x_prime, system.right(x_prime))], outputs)


def denoiser(system: System) -> Computation:
    """A weight's w, c, f_w and `cost`, from its t′, its x′ and the penalty's E_U, F_U, `ratio`."""
    rights = (system.substituted(each, f_w, w, c) for each in (w, c, f_w, f_w - _GROWING))
    return Computation(
        [], tuple(sp.expand(r.xreplace({K_U: (1 - ratio) / x_prime})) for r in rights)
    )


def _tidy(expr: sp.Expr) -> sp.Expr:
    """`expr` with its plain fractions over one denominator, where their large parts cancel."""
    terms = sp.Add.make_args(sp.expand(expr, log=False))
    others = [term for term in terms if term.atoms(sp.Function) or term.has(mean_E)]
    return sp.factor(sp.Add(*terms) - sp.Add(*others)) + sp.Add(*others)


class _WeightSide:
    """Builds a `Computation` from the rows with [·]. Any `denoiser` has supplied w, c, `cost`."""

    def __init__(self, system: System) -> None:
        self.system, self.steps = system, list[tuple[sp.Symbol, sp.Expr]]()
        self.known = {m: in_drift(system)}
        self.distance = w - R / T * teacher_weight
        if system.defines(w) and not system.has(K_U):
            self._without_penalty()

    def assign(self, name: str, value: sp.Expr) -> sp.Symbol:
        self.steps.append((sp.Symbol(name, real=True), value))
        return self.steps[-1][0]

    def _without_penalty(self) -> None:
        """w − w*R/T is then linear in w*, z and ν, and its factors have closed forms."""
        system = self.system
        linear = system.substituted(self.distance, w, t_prime, x_prime).xreplace(self.known)
        factors = {name: sp.factor(linear.diff(name)) for name in (teacher_weight, z, nu)}
        self.distance = sp.Add(
            *(
                self.assign(f"factor_{index}", factor) * name
                for index, (name, factor) in enumerate(factors.items())
                if factor != 0
            )
        )
        self.known[w] = self.distance + R / T * teacher_weight
        for name, value in ((c, c), (cost, f_w - _GROWING)):
            value = sp.expand(system.substituted(value, f_w, w, c))
            self.known[name] = system.substituted(value, x_prime)
        if system.defines(b):
            # The examples' force falls by k for each unit of b. Allowing for that leaves the fixed
            # point as it is, and removes the stiffest part of the iteration.
            tie = system.right(b).xreplace({w: self.known[w]})
            unforced = self.assign("unforced", self.averaged(tie.xreplace({nu: sp.S.Zero})))
            slope = tie.replace(ModeMean, lambda integrand: ModeMean(integrand.diff(nu)))
            force = sp.Dummy(real=True)
            made = unforced + self.assign("compliance", self.averaged(slope)) * force
            self.steps.append((nu, solve_linear(force - nu + k * (made - b), force)))

    def averaged(self, expr: sp.Expr) -> sp.Expr:
        """`expr` with each [·] as a sum over nodes, of the mean over the normal parts left."""

        def summed(integrand: sp.Expr) -> sp.Expr:
            at_node = truth + sp.sqrt(truth_variance) * _normal
            integrand = integrand.xreplace(self.known).xreplace({teacher_weight: at_node})
            return dot(share, normal_mean(integrand, z, _normal))

        expr = self.system.substituted(expr, chi_1, chi_2)
        return expr.replace(ModeMean, summed).xreplace(self.known | MEANS)

    def about(self, expr: sp.Expr, centre: sp.Expr, distance: sp.Expr) -> sp.Expr:
        """`expr` in each weight's `distance` from `centre`·w*, so that large terms cancel."""
        if not self.system.defines(w):
            return _tidy(expr.xreplace(self.known))
        expr = expr.replace(ModeMean, lambda each: _linear(each, _delta + centre * teacher_weight))
        seen = ModeMean(s * teacher_weight**2)
        expr = expr.xreplace({seen: solve_linear(self.system.right(T) - T, seen)})
        expr = sp.expand(expr)
        return self.averaged(expr.xreplace({_delta: distance}))


def _linear(integrand: sp.Expr, weight: sp.Expr) -> sp.Expr:
    """The mean of `integrand` at that value of w, with constant factors outside the brackets."""
    terms = sp.Add.make_args(sp.expand(integrand.xreplace({w: weight})))
    pairs = (term.as_independent(*ModeMean.random, _delta, as_Add=False) for term in terms)
    return sp.Add(*(constant * ModeMean(rest) for constant, rest in pairs))


def weight_side(system: System) -> Computation:
    """The change of R, the new D and x, and the change of a tied intercept."""
    side = _WeightSide(system)
    new_R, new_q, new_x = (system.right(name) for name in (R, q, x))
    step = side.assign("step", side.about(new_R - R, R / T, side.distance))
    # D is taken about the new R, as a variance is taken about the mean.
    centre = side.assign("centre", (R + step) / T)
    distance = side.distance - step / T * teacher_weight
    new_D = side.about(new_q - new_R**2 / T, centre, distance)
    shift = side.averaged(system.right(b) - b) if system.defines(b) else sp.S.Zero
    return Computation(side.steps, (step, new_D, side.averaged(new_x), shift))


def square_norm(system: System) -> Computation:
    """The norm² that a given multiplier leads to."""
    side = _WeightSide(system)
    return Computation(side.steps, (side.averaged(system.right(norm**2)),))


def at_solution(system: System) -> Computation:
    """Γ, the free energy, and the mean of w²."""
    side, variance = _WeightSide(system), R**2 / T + D
    energy = system.substituted(system.right(f), norm**2).xreplace({q: variance})
    instability = side.averaged(system.right(Gamma))
    if not system.defines(w):
        return Computation([], (instability, _tidy(side.averaged(energy)), variance))
    # The growing terms cancel against mR − kq/2. The one with z·w is integrated by parts.
    growing = sp.expand(system.substituted(_GROWING, t_prime))
    noise = (system.right(t_prime) / x_prime).diff(z)
    growing = system.substituted(growing.subs(z, 0) + growing.diff(z, w) * noise * c, x_prime)
    rest = energy.xreplace({f_w: growing}).xreplace({m: in_drift(system), ridge: plain_ridge})
    energy = side.averaged(ModeMean(cost)) + side.about(rest, R / T, side.distance)
    return Computation(side.steps, (instability, energy, side.averaged(ModeMean(w**2))))
