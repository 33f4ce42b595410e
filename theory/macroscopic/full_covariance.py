"""The equations of motion with a full covariance (CO eqs. 13-14 and 18-19).

An example adds Λssᵀ to the precision A = C̃⁻¹, where s = σS/√N and Λ = K/(1 − xK), and moves the
weights by F C̃s. The resolvent G = (A + z)⁻¹ holds all that the future depends on. Its functions are
labelled by ξ = tr G/N ≤ x, which unlike z stays put as examples arrive.

    μ(ξ) = ξ/χ − ridge, with χ = tr C̃G/N, describes the spectrum of A.
    P(ξ) = (G within the plane of w and w*)⁻¹ − z, a 2×2 matrix, describes A along that plane.

In that plane w/√N = R e + ρ d, where e lies along the teacher, and f holds an example's two fields.
A subscript 0 means ξ = x, ℓ is Λ/(1 + Λξ), and a prime is the quotient g′ = (g − g₀)/(ξ − x).
The notebook on the tensor learning rate gives the reason for each term of `resolvent_rate`.
"""

from functools import cache
from typing import NamedTuple

import sympy as sp

from theory.macroscopic import symbols
from theory.macroscopic.averages import Mean
from theory.macroscopic.online import rate_of
from theory.macroscopic.symbols import FF, F, K, R, alpha, mean_K, q, ridge, sigma
from theory.macroscopic.system import Row
from theory.symbols import beta, x, y


def _symmetric(name: str) -> sp.Matrix:
    first, mixed, second = sp.symbols(f"{name}_11 {name}_12 {name}_22", real=True)
    return sp.ImmutableMatrix([[first, mixed], [mixed, second]])


def _vector(name: str) -> sp.Matrix:
    return sp.ImmutableMatrix(sp.symbols(f"{name}_1:3", real=True))


def both(first: sp.Matrix, second: sp.Matrix) -> sp.Matrix:
    """first·secondᵀ + second·firstᵀ."""
    return first * second.T + second * first.T


xi, chi, chi_0, rho = sp.symbols("xi chi chi_0 rho", positive=True)
z, mu, mu_0, mu_quotient = sp.symbols("z mu mu_0 muprime", real=True)
P, P_0, P_quotient = map(_symmetric, ("P", "P0", "Pprime"))

Ff, lFf, lff = _vector("Ff"), _vector("lFf"), _symmetric("lff")
mean_l, lFF, l_ratio, damped_FF = sp.symbols("l lFF l_ratio damped_FF", real=True)
"""⟨Ff⟩, ⟨ℓFf⟩, ⟨ℓffᵀ⟩, ⟨ℓ⟩, ⟨ℓF²⟩, ⟨ℓ(1 − xK)⟩ and ⟨F²/(1 + Λξ)⟩."""

length, cosine, sine = sp.symbols("length cosine sine", real=True)
"""√q, and the angle θ between w and w*."""

IDENTITIES = {
    z: (x - xi) / chi,
    mu_quotient: (xi / chi - x / chi_0) / (xi - x),
    damped_FF: FF - xi * lFF,
}
"""What ties the symbols above to each other."""


def resolvent_rate(M: sp.Matrix, M_z: sp.Matrix, d: sp.Matrix) -> sp.Matrix:
    """dM/dα at fixed z, for the block M of G in the plane. `M_z` is ∂M/∂z."""
    M_0, psi = P_0.adjugate() / P_0.det(), (chi_0 - chi) / z
    own = -M * lff * M + mean_l * (M_z + M * M)
    mixed = ((M_0 - M) / z - M * M_0) * Ff - chi * M * lFf
    outside = (FF * psi - lFF * chi**2) * d * d.T - FF * chi_0 * both(M * d, d) / 2
    return own + both(mixed, d) / rho + outside / rho**2


class Rates(NamedTuple):
    """The derivatives with respect to α, at fixed ξ and along fixed axes."""

    R: sp.Expr
    rho: sp.Expr
    x: sp.Expr
    mu: sp.Expr
    P: sp.Matrix


v = _vector("v")
"""P₀⁻¹⟨Ff⟩, the mean step within the plane."""

k = chi**2 / xi * (FF * chi_0 * mu_quotient - damped_FF)
b = chi * (lFf + P_quotient * v)


def tilt(b: sp.Matrix, u: sp.Matrix, d: sp.Matrix, k: sp.Expr) -> sp.Matrix:
    """What the tilting of the plane adds to dP/dα, with u = (P + z)d."""
    return both(b, u) / rho + (k * u * u.T + FF * chi_0 * both(u, d) / 2) / rho**2


def rates(e: sp.Matrix, d: sp.Matrix) -> Rates:
    """The closed equations, on any axes on which the two unit vectors are `e` and `d`."""
    # z can be 10³⁰ times the result, so its terms must cancel here and not in floating point. The
    # tilt is therefore worked out in the basis b/χ, Pd and d, and each entry put in lowest terms.
    of_b, of_Pd, of_d = (sp.eye(3)[:, axis] for axis in range(3))
    factors = tilt(chi * of_b, of_Pd + z * of_d, of_d, k).applyfunc(
        lambda entry: sp.factor(entry.xreplace(IDENTITIES)) if entry.has(z) else entry
    )
    basis = sp.Matrix.hstack(b / chi, P * d, d)
    P_rate = lff + basis * factors * basis.T
    x_rate = -mean_K * chi_0
    return Rates(
        R=e.dot(v),
        rho=d.dot(v) + FF * chi_0 / (2 * rho),
        x=x_rate,
        mu=l_ratio + mu_quotient * x_rate,
        P=P_rate,
    )


@cache
def solver_rates() -> tuple[sp.Expr, ...]:
    """The rates of ln √q, artanh(cos θ), ln x, P₁₁, P₂₂, P₁₂ and μ, on axes along and across w.

    Those axes turn with w. On them P stays nearly diagonal, though its entries differ by decades.
    """
    fixed = rates(sp.Matrix([cosine, sine]), sp.Matrix([sine, -cosine]))
    growth, turn = (
        sp.expand(sp.expand(rate / length).subs(cosine**2, 1 - sine**2))
        for rate in (cosine * fixed.R + sine * fixed.rho, cosine * fixed.rho - sine * fixed.R)
    )
    quarter_turn = sp.Matrix([[0, -1], [1, 0]])
    P_rate = fixed.P + turn * (quarter_turn * P - P * quarter_turn)
    found = growth, -turn / sine, fixed.x / x, P_rate[0, 0], P_rate[1, 1], P_rate[0, 1], fixed.mu
    known = {rho: length * sine, chi: xi / (ridge + mu), chi_0: x / (ridge + mu_0)}
    # Cramer's rule is indifferent to the scales of the two axes.
    known |= dict(zip(v, P_0.adjugate() * Ff / P_0.det(), strict=True))
    return tuple(rate.xreplace(known) for rate in found)


teacher_G, teacher_rest, scatter = sp.symbols("teacher_G teacher_rest scatter", positive=True)
"""[s w*² G], then outside + [s w*² G/c], and [c²G] − χ²/ξ. See `start`."""


def start(*, is_isotropic: bool, is_random: bool) -> tuple[sp.Expr, ...]:
    """μ, and P along e and along d, at a small α.

    Whitening makes any inputs isotropic, and leaves the equations as they are. It turns C̃(0) into
    c = s/ridge on each mode, where G = 1/(1/c + z). Along a vector u, P is then [u²G/c]/[u²G],
    a form in which z cannot cancel. The teacher's outside part has c = 0.

    Random weights have u² ∝ s. Weights that start from zero are a sum of C̃S, so they have u² ∝ c²,
    and each example has also changed G along its own part of them.
    """
    own = sp.S.Zero if is_random else lFF / damped_FF
    if is_isotropic:  # Here the first order in α is kept too.
        return alpha * l_ratio, ridge + alpha * mean_l, ridge + alpha * mean_l + own
    from_zero = (chi + z * chi**2 * lFF / FF) / (scatter + chi**2 / xi * damped_FF / FF)
    return xi / chi - ridge, teacher_rest / teacher_G, xi / chi if is_random else from_zero


def matched() -> list[Row]:
    """The full covariance's curve when exp(−βV) is the teacher's likelihood.

    The average is taken at the earlier α′, where the covariance was x(α′).
    """
    earlier, now, gain = (
        sp.Symbol("alphaprime", positive=True),
        sp.Function("x")(alpha),
        sp.Symbol("Lambda"),
    )
    added = sp.Integral(Mean(gain / (1 + gain * now)), (earlier, 0, alpha))
    return [
        (1 / now, ridge + added),
        (gain, K / (1 - x * K)),
        (R, (1 - ridge * x) / sp.sqrt(beta * ridge)),
        (q, (1 - ridge * x) / (beta * ridge)),
    ]


def any_full_covariance() -> list[Row]:
    """The equations of `full_covariance`, on the axes e = (1, 0) and d = (0, 1)."""
    ell, gain, f, u = sp.Symbol("ell"), sp.Symbol("Lambda"), *(sp.symbols(f"{n}_1:3") for n in "fu")
    tilts, weight, d = sp.symbols("b_1:3"), sp.Symbol("k"), sp.Matrix([0, 1])
    pairs = (0, 0), (0, 1), (1, 1)
    shown = {
        FF: Mean(F**2),
        mean_K: Mean(K),
        l_ratio: Mean(ell * (1 - x * K)),
        damped_FF: Mean(F**2 / (1 + gain * xi)),
        **{Ff[i]: Mean(F * f[i]) for i in range(2)},
        **{lFf[i]: Mean(ell * F * f[i]) for i in range(2)},
        **{lff[i, j]: Mean(ell * f[i] * f[j]) for i, j in pairs},
    }
    found = rates(sp.Matrix([1, 0]), d)
    P_rate = lff + tilt(sp.Matrix(tilts), sp.Matrix(u), d, weight)
    rows = [
        *zip(map(rate_of, (R, rho, x, mu)), found[:4], strict=True),
        *((rate_of(P[pair]), P_rate[pair]) for pair in pairs),
        *zip(P_0 * v, Ff, strict=True),
        *zip(u, (P + (x - xi) / chi * sp.eye(2)) * d, strict=True),
        *zip(tilts, b, strict=True),
        (weight, k),
        (mu_quotient, (mu - mu_0) / (xi - x)),
        *((P_quotient[p], (P[p] - P_0[p]) / (xi - x)) for p in pairs),
        (chi, xi / (ridge + mu)),
        (chi_0, x / (ridge + mu_0)),
        (ell, gain / (1 + gain * xi)),
        (gain, K / (1 - x * K)),
        (f[0], sigma * y),
        (f[1], sigma * symbols.z),
        (q, R**2 + rho**2),
    ]
    shown |= {entry: sp.Symbol(f"P^0_{entry.name[-2:]}") for entry in P_0}
    return [(left.xreplace(shown), right.xreplace(shown)) for left, right in rows]
