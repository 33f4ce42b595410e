"""One example's update (CO eqs. 13-14), and the equations of motion that follow from it.

The learner compiles the update. The equations are those of a scalar or diagonal covariance, and of
gradient descent, for which x is the rate and weight decay adds w −= x·ridge·w/N. Each `System` is
what a curve shows. The `solver_` functions only change its variables.
"""

from functools import cache
from typing import NamedTuple

import sympy as sp

from theory.macroscopic.averages import (
    Mean,
    ModeMean,
    Smoothed,
    collected,
    in_solver_averages,
    solve_linear,
)
from theory.macroscopic.sides import dot
from theory.macroscopic.symbols import (
    FF,
    D,
    E,
    F,
    K,
    R,
    T,
    alpha,
    c,
    h,
    hF,
    k,
    mean_K,
    q,
    ridge,
    s,
    sigma,
    signal,
    teacher_weight,
    w,
    z,
)
from theory.macroscopic.system import System
from theory.symbols import x, y

baseline = sp.Symbol("baseline", real=True)
"""A solver measures the student from this multiple of the teacher, with y scaled to variance 1.

Near a linear teacher, its R and h are then small and keep their digits.
"""

AVERAGES = signal, hF, FF, mean_K
"""What a solver knows of a fresh example."""


entry, B, kept = sp.symbols("entry B kept", real=True)
"""A weight's factor in the example's t, the B of a site exp(Bw − kw²/2), and c after over c."""


def mean_step(gain: sp.Expr) -> sp.Expr:
    """The change in the mean of a quantity whose covariance with the example's t is `gain`."""
    return F * gain


def variance_step(squared_gain: sp.Expr) -> sp.Expr:
    """The change in its variance. Here and below, every variance is taken times β."""
    return -K * squared_gain


class LearnerFormula(NamedTuple):
    """Expressions that the learner compiles, and the order of their arguments."""

    outputs: tuple[sp.Expr, ...]
    arguments: tuple[sp.Symbol, ...]


def after_example() -> LearnerFormula:
    """The mean and the variance of one weight, which had been w and c."""
    outputs = w + mean_step(c * entry), c + variance_step((c * entry) ** 2)
    return LearnerFormula(outputs, (w, c, entry, F, K))


def after_site() -> LearnerFormula:
    """The same after its Gaussian is multiplied by a site. The negative site divides it out."""
    variance = c / (1 + k * c)
    return LearnerFormula((w + variance * (B - k * w), variance), (w, c, B, k))


def site_of_example() -> LearnerFormula:
    """The B and k of the site that has the example's effect. They need `kept` with its digits."""
    mean, variance = after_example().outputs
    changes = mean / variance - w / c, 1 / variance - 1 / c
    outputs = tuple(sp.factor(change * variance / c) / kept for change in changes)
    return LearnerFormula(outputs, (w, entry, F, K, kept))


def rate_of(name: sp.Expr) -> sp.Expr:
    """The left side of an equation of motion."""
    return sp.Derivative(name, alpha)


gamma = sp.Symbol("gamma", real=True)
"""With a fixed norm, each example also multiplies w by 1 − γ/N, which returns it to its sphere."""


@cache
def rates(decay: sp.Expr = sp.S.Zero) -> dict[sp.Symbol, sp.Expr]:
    """dR/dα, dq/dα and dx/dα: N times the mean change that one example makes, as N → ∞.

    Each example also multiplies w by 1 − decay/N.
    """
    N = sp.Dummy("N", positive=True)
    # Vectors are written in the basis w*, w and S/√N, whose scalar products are these.
    products = sp.Matrix([[N * T, N * R, y], [N * R, N * q, h], [y, h, 1]])
    teacher, student, example = (sp.eye(3)[:, axis] for axis in range(3))

    def dot(left: sp.Matrix, right: sp.Matrix) -> sp.Expr:
        return (left.T * products * right)[0]

    stepped = (1 - decay / N) * student + mean_step(sigma * x) * example
    after = {
        R: dot(stepped, teacher) / N,
        q: dot(stepped, stepped) / N,
        x: x + variance_step(dot(x * example, x * example)) / N,
    }
    return {
        name: Mean.of(sp.expand(N * (value - name)).coeff(N, 0).subs(sigma**2, 1))
        for name, value in after.items()
    }


@cache
def one_step_size(covariance: str | None, has_decay: bool, has_norm: bool = False) -> System:
    """The equations for isotropic inputs. Descent has no `covariance`, and so none for x."""
    found = rates(gamma if has_norm else x * ridge if has_decay else sp.S.Zero)
    rows = [(rate_of(name), found[name]) for name in ((R, q, x) if covariance else (R, q))]
    return System.of([*rows, (gamma, solve_linear(found[q], gamma))] if has_norm else rows)


def _shrinking(system: System, size: sp.Symbol) -> sp.Expr:
    """The rate of a step size. It takes ⟨K⟩ without the jumps of F, since no example hits one."""
    if not system.defines(rate_of(size)):
        return sp.S.Zero
    return system.right(rate_of(size)).xreplace({Mean(K): mean_K})


def solver_rates(system: System) -> tuple[sp.Expr, ...]:
    """The rates of asinh(R/√D), ln D and ln x, with D = q − R² and R measured from the `baseline`.

    In these variables a power law in α is a straight line in ln α, and a small error keeps its
    digits.
    """
    of_R, of_q = (system.substituted(system.right(rate_of(name)), gamma) for name in (R, q))
    of_q = sp.expand(of_q)
    shifted = {
        R: R + baseline,
        q: D + (R + baseline) ** 2,
        Mean(sigma * h * F): Mean(sigma * h * F) + baseline * Mean(sigma * y * F),
    }
    moving = {
        name: sp.expand(rate.xreplace(shifted)).xreplace(in_solver_averages())
        for name, rate in ((R, of_R), (D, of_q - 2 * R * of_R))
    }
    moving[x] = _shrinking(system, x)
    return tuple(
        collected(sp.Add(*(variable.diff(name) * rate for name, rate in moving.items())))
        for variable in (sp.asinh(R / sp.sqrt(D)), sp.log(D), sp.log(x))
    )


a, v = sp.symbols("a v", real=True)
"""On one mode, a weight has the mean a·w* and the variance v. Its step size is c."""


@cache
def mode_by_mode(covariance: str | None, has_decay: bool) -> System:
    """The equations for inputs with a spectrum. Descent has no `covariance`, and c is its rate.

    A weight moves by σF c Sᵢ/√N. Given the two fields, √N Sᵢ has the mean below, and the variance
    sN as N → ∞.
    """
    along, across = teacher_weight / T, (w - R * teacher_weight / T) / sp.sqrt(D)
    regression = s * (along * sigma * y + across * z)
    field = Smoothed(E, F, K, R * sigma * y / T + sp.sqrt(D) * z, x)
    step = Mean.of(field.by_parts(mean_step(c * regression))) - (c * ridge * w if has_decay else 0)
    rows = [
        (rate_of(a), sp.factor(step.subs(w, a * teacher_weight) / teacher_weight)),
        (rate_of(v), sp.factor(2 * v * step.diff(w) + Mean.of(mean_step(c) ** 2 * s))),
    ]
    sums = [
        (R, ModeMean(s * teacher_weight**2 * a)),
        (q, ModeMean(s * (teacher_weight**2 * a**2 + v))),
    ]
    if covariance:
        input_variance = ModeMean(s) if covariance == "scalar" else s
        rows += [(rate_of(c), Mean.of(variance_step(c**2)) * input_variance)]
        sums += [(x, ModeMean(s * c))]
    return System.of(rows + sums)


rho, offset, origin, mean_s = sp.symbols("rho offset origin mean_s", real=True)
"""R/T, a − R/T, the a that the `baseline` stands for, and [s]. Late on, the offset is small."""


def solver_mode_rates(system: System) -> tuple[sp.Expr, ...]:
    """The rates of a, ln v and ln c, in the `offset` and in averages for y scaled to variance 1."""
    known = {name: collected(value) for name, value in in_solver_averages().items()}
    known[Mean(sigma * y * F)] *= sp.sqrt(T)
    of_a, of_v = (
        sp.expand(rate.xreplace({R: T * rho, a: rho + offset})).xreplace(known)
        for rate in (system.right(rate_of(a)), system.right(rate_of(v)) / v)
    )
    of_c = _shrinking(system, c).xreplace({ModeMean(s): mean_s}) / c
    return sp.collect(of_a, c * s), sp.collect(of_v, c * s), of_c


of_all, of_teacher, of_outside = sp.symbols("of_all of_teacher of_outside", real=True)
"""Each mode's term in [s] and in [s w*²], and the part of T that lies outside the inputs."""


def solver_mode_sums(system: System) -> tuple[sp.Expr, ...]:
    """R/T − `origin`, D = q − R²/T and x, with a − `origin` for a. Descent ignores x."""

    def term(integrand: sp.Expr) -> sp.Expr:
        parts = sp.expand(integrand / s)
        return parts.coeff(teacher_weight, 2) * of_teacher + parts.coeff(teacher_weight, 0) * of_all

    def over_modes(terms: sp.Expr) -> sp.Expr:
        terms = sp.expand(terms)
        sums = (dot(each, terms.coeff(each)) for each in (of_all, of_teacher) if terms.has(each))
        return sp.Add(*sums, terms.coeff(of_outside) * of_outside)

    of_R, of_q = (system.right(name).replace(ModeMean, term) for name in (R, q))
    of_T = of_teacher + of_outside
    centre = over_modes(of_R.xreplace({a: a + origin}) - origin * of_T) / T
    of_D = over_modes((of_q - 2 * rho * of_R + rho**2 * of_T).xreplace({a: rho + offset}))
    of_x = system.right(x).replace(ModeMean, term) if system.defines(x) else c * of_all
    return centre, of_D.xreplace({rho: centre + origin, offset: a - centre}), over_modes(of_x)
