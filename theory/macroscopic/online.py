"""The equations of motion of a scalar or diagonal covariance, and of gradient descent.

They follow from the update itself, w += σF x S/√N and C̃ −= K x² SSᵀ/N (CO eqs. 13-14).
"""

from functools import cache

import sympy as sp

from theory.macroscopic.averages import Mean, ModeMean, Smoothed, collected, in_solver_averages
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
    mean_K,
    q,
    s,
    sigma,
    teacher_weight,
    w,
    z,
)
from theory.macroscopic.system import Row
from theory.symbols import x, y


@cache
def rates() -> dict[sp.Symbol, sp.Expr]:
    """dR/dα, dq/dα and dx/dα: N times the mean change that one example makes."""
    N = sp.Dummy("N", positive=True)
    # Vectors are written in the basis w*, w and S/√N, whose scalar products are these.
    products = sp.Matrix([[N, N * R, y], [N * R, N * q, h], [y, h, 1]])
    teacher, student, example = (sp.eye(3)[:, axis] for axis in range(3))

    def dot(left: sp.Matrix, right: sp.Matrix) -> sp.Expr:
        return (left.T * products * right)[0]

    stepped = student + sigma * F * x * example
    after = {
        R: dot(stepped, teacher) / N,
        q: dot(stepped, stepped) / N,
        x: x - K * dot(x * example, x * example) / N,
    }
    return {
        name: Mean.of(sp.expand(N * (value - name)).subs(sigma**2, 1))
        for name, value in after.items()
    }


@cache
def solver_rates() -> tuple[sp.Expr, ...]:
    """The rates of asinh(R/√D), ln D and ln x, with D = q − R².

    In these variables a power law in α is a straight line in ln α, and a small error keeps its
    digits. The rate of x takes ⟨K⟩ without the jumps of F, since no example lands on one.
    """
    known = {name: rate.xreplace(in_solver_averages()) for name, rate in rates().items()}
    moving = {R: known[R], D: known[q] - 2 * R * known[R], x: rates()[x].subs(Mean(K), mean_K)}
    return tuple(
        collected(sp.Add(*(variable.diff(name) * rate for name, rate in moving.items())))
        for variable in (sp.asinh(R / sp.sqrt(D)), sp.log(D), sp.log(x))
    )


a, v = sp.symbols("a v", real=True)
"""On one mode, a weight has the mean a·w* and the variance v. Its step size is c."""


@cache
def mode_rates(covariance: str) -> dict[sp.Symbol, sp.Expr]:
    """da/dα, dv/dα and dc/dα for inputs with a spectrum, and a "scalar" or "diagonal" covariance.

    A weight moves by σF c Sᵢ/√N. Given the two fields, √N Sᵢ has the mean below, and the variance
    sN as N → ∞.
    """
    regression = s * teacher_weight * sigma * y / T + s * (
        w - R * teacher_weight / T
    ) * z / sp.sqrt(D)
    field = Smoothed(E, F, K, R * sigma * y / T + sp.sqrt(D) * z, x)
    step = Mean.of(field.by_parts(c * F * regression))
    shrinking = -Mean(K) * c**2 * (ModeMean(s) if covariance == "scalar" else s)
    return {
        a: sp.factor(step.subs(w, a * teacher_weight) / teacher_weight),
        v: sp.factor(2 * v * step.diff(w) + Mean.of((c * F) ** 2 * s)),
        c: shrinking,
    }


MODE_SUMS = {
    R: ModeMean(s * teacher_weight**2 * a),
    q: ModeMean(s * (teacher_weight**2 * a**2 + v)),
    x: ModeMean(s * c),
}
"""The order parameters in terms of those."""

rho, yF, restoring, mean_s = sp.symbols("rho yF restoring mean_s", real=True)
"""R/T, ⟨σyF⟩/T, ⟨K⟩ with the jumps of F, and [s]."""


def solver_mode_rates(covariance: str) -> tuple[sp.Expr, ...]:
    """The rates of a, ln v and ln c. The last takes ⟨K⟩ without the jumps of F."""
    found = mode_rates(covariance)
    names = {Mean(sigma * y * F): T * yF, R: T * rho, Mean(F**2): FF, Mean(K): restoring}
    # The difference ρ − a is small late on, and must be formed before it is multiplied.
    of_mean = sp.factor(found[a].xreplace(names)).collect(restoring)
    shrinking = found[c].xreplace({Mean(K): mean_K, ModeMean(s): mean_s})
    return of_mean, sp.expand(found[v].xreplace(names) / v), shrinking / c


def rate_of(name: sp.Expr) -> sp.Expr:
    return sp.Derivative(name, alpha)


def one_step_size(schedule: sp.Expr | None) -> list[Row]:
    """The equations of motion for a scalar covariance, or for descent at the rate `schedule`."""
    rows = [(rate_of(name), rate) for name, rate in rates().items()]
    return rows if schedule is None else [*rows[:-1], (x, schedule)]


def mode_by_mode(covariance: str, schedule: sp.Expr | None) -> list[Row]:
    """The same for inputs with a spectrum. A weight has the mean a·w* and the variance v."""
    rows = [(rate_of(name), rate) for name, rate in mode_rates(covariance).items()]
    return [*(rows if schedule is None else [*rows[:-1], (c, schedule)]), *MODE_SUMS.items()]
