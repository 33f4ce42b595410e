"""The equations of motion with a full covariance (CO eqs. 13-14 and 18-19).

An example adds Λssᵀ to the precision A = C̃⁻¹, where s = σS/√N and Λ = K/(1 − xK), and moves the
weights by F C̃s. The resolvent G = (A + ζ)⁻¹ holds all that the future depends on. Its functions are
labelled by ξ = tr G/N ≤ x, which unlike ζ stays put as examples arrive.

    μ(ξ) = ξ/χ − ridge, with χ = tr C̃G/N, describes the spectrum of A.
    P(ξ) = (G within the plane of w and w*)⁻¹ − ζ, a 2×2 matrix, describes A along that plane.

In that plane w/√N = Re/√T + ρd, where e lies along the teacher, and f holds an example's fields.
A subscript 0 means ξ = x, ℓ is Λ/(1 + Λξ), and a prime is the quotient g′ = (g − g₀)/(ξ − x).
The notebook on the tensor learning rate derives the equations from the rate of change of G.
"""

from functools import cache

import sympy as sp

from theory.macroscopic.averages import Mean, solve_linear
from theory.macroscopic.online import baseline, gamma, rate_of
from theory.macroscopic.symbols import FF, F, K, R, T, alpha, mean_K, q, ridge, sigma, z
from theory.macroscopic.system import System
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
zeta, mu, mu_0, mu_quotient = sp.symbols("zeta mu mu_0 muprime", real=True)
P, P_0, P_quotient = map(_symmetric, ("P", "P0", "Pprime"))

f, Ff, lFf, lff = _vector("f"), _vector("Ff"), _vector("lFf"), _symmetric("lff")
mean_l, lFF, l_ratio, damped_FF = sp.symbols("l lFF l_ratio damped_FF", real=True)
"""f, and then ⟨Ff⟩, ⟨ℓFf⟩, ⟨ℓffᵀ⟩, ⟨ℓ⟩, ⟨ℓF²⟩, ⟨ℓ(1 − xK)⟩ and ⟨F²/(1 + Λξ)⟩."""

length, cosine, sine = sp.symbols("length cosine sine", real=True)
"""√q, and the angle θ between w and w*."""

v, b, u, e, d = map(_vector, "vbued")
"""v = P₀⁻¹⟨Ff⟩ is the mean step within the plane. b and u shorten the equations."""
k, ell, Lambda = sp.symbols("k ell Lambda", real=True)

ADDED_PRECISION = K / (1 - x * K)
PAIRS = (0, 0), (1, 1), (0, 1)

AVERAGES = {
    FF: F**2,
    mean_K: K,
    mean_l: ell,
    lFF: ell * F**2,
    l_ratio: ell * (1 - x * K),
    damped_FF: F**2 / (1 + Lambda * xi),
    **{Ff[i]: F * f[i] for i in range(2)},
    **{lFf[i]: ell * F * f[i] for i in range(2)},
    **{lff[i, j]: ell * f[i] * f[j] for i, j in PAIRS},
}
"""What each of those symbols is the average of."""
SHOWN = {name: Mean(integrand) for name, integrand in AVERAGES.items()}
SHOWN |= {entry: sp.Symbol(f"P^0_{entry.name[-2:]}") for entry in P_0}


@cache
def equations(has_norm: bool = False) -> System:
    """The closed equations, at fixed ξ. They hold on any fixed axes, and the last rows pick two."""
    x_rate = -mean_K * chi_0
    tilting = both(b, u) / rho + (k * u * u.T + FF * chi_0 * both(u, d) / 2) / rho**2
    motion = {R: sp.sqrt(T) * e.dot(v), rho: d.dot(v) + FF * chi_0 / (2 * rho)}
    square, rescaling = R**2 / T + rho**2, []
    if has_norm:  # A factor leaves the plane of w and w* where it is, and so P as it is.
        motion = {name: rate - gamma * name for name, rate in motion.items()}
        growth = sp.Add(*(square.diff(name) * rate for name, rate in motion.items()))
        rescaling = [(gamma, sp.expand(growth).coeff(gamma, 0) / (2 * q))]
    rows = [
        *((rate_of(name), rate) for name, rate in motion.items()),
        *rescaling,
        (rate_of(x), x_rate),
        (rate_of(mu), l_ratio + mu_quotient * x_rate),
        *((rate_of(P[pair]), (lff + tilting)[pair]) for pair in PAIRS),
        *zip(v, P_0.adjugate() * Ff / P_0.det(), strict=True),
        *zip(u, P * d + zeta * d, strict=True),
        *zip(b, chi * (lFf + P_quotient * v), strict=True),
        (k, chi**2 / xi * (FF * chi_0 * mu_quotient - damped_FF)),
        (zeta, (x - xi) / chi),
        (mu_quotient, (mu - mu_0) / (xi - x)),
        *((P_quotient[pair], (P[pair] - P_0[pair]) / (xi - x)) for pair in PAIRS),
        (chi, xi / (ridge + mu)),
        (chi_0, x / (ridge + mu_0)),
        (ell, Lambda / (1 + Lambda * xi)),
        (Lambda, ADDED_PRECISION),
        *zip(f, sigma * y / sp.sqrt(T) * e + sigma * z * d, strict=True),
        (q, square),
        *zip([*e, *d], map(sp.S, (1, 0, 0, 1)), strict=True),
    ]
    return System.of((left, right.xreplace(SHOWN)) for left, right in rows)


def _rate_of_P(system: System, pair: tuple[int, int]) -> sp.Expr:
    """An entry of dP/dα without ζ, which can be 10³⁰ times the result and so must cancel here."""
    rest, tilt = _vector("rest"), _vector("tilt")  # They stand for u − ζd and for b/χ.
    named = dict(zip([*u, *b], [*(rest + zeta * d), *(chi * tilt)], strict=True))
    rate = system.right(rate_of(P[pair])).xreplace(named).expand()
    inverses = {
        name: solve_linear(1 / trace - 1 / system.right(trace), name)
        for name, trace in ((mu, chi), (mu_0, chi_0))
    }
    links = {name: system.right(name).xreplace(inverses) for name in (zeta, mu_quotient)}
    links[damped_FF] = FF - xi * lFF
    total = sp.S.Zero
    for product, factor in rate.as_coefficients_dict(*rest, *tilt, *d).items():
        whole = system.substituted(factor, k)
        total += product * (sp.factor(whole.xreplace(links)) if factor.has(zeta) else whole)
    values = [sp.expand(system.right(u[i]) - zeta * d[i]) for i in range(2)]
    values += [system.right(b[i]) / chi for i in range(2)]
    return total.xreplace(dict(zip([*rest, *tilt], values, strict=True)))


def solver_rates(system: System) -> tuple[sp.Expr, ...]:
    """The rates of ln √q, artanh(cos θ), ln x, ln P₁₁, ln P₂₂, P₁₂/√(P₁₁P₂₂) and μ/P₂₂.

    The axes lie along and across w, and turn with it. On them P stays nearly diagonal, though its
    entries differ by decades.
    """
    system = system.xreplace({shown: name for name, shown in SHOWN.items()} | {T: 1})
    axes = dict(zip([*e, *d], [cosine, sine, sine, -cosine], strict=True))
    of_R, of_rho, of_x, of_mu = (
        system.right(rate_of(name)).xreplace(axes) for name in (R, rho, x, mu)
    )
    growth, turn = (
        sp.expand(sp.expand(rate / length).subs(cosine**2, 1 - sine**2))
        for rate in (cosine * of_R + sine * of_rho, cosine * of_rho - sine * of_R)
    )
    quarter_turn = sp.Matrix([[0, -1], [1, 0]])
    turning = turn * (quarter_turn * P - P * quarter_turn)
    moving = {P[pair]: _rate_of_P(system, pair).xreplace(axes) + turning[pair] for pair in PAIRS}
    moving[mu] = of_mu
    variables = sp.log(P[0, 0]), sp.log(P[1, 1]), P[0, 1] / sp.sqrt(P[0, 0] * P[1, 1]), mu / P[1, 1]
    functions = [sp.Add(*(each.diff(name) * moving[name] for name in moving)) for each in variables]
    known = {name: system.right(name) for name in (*v, chi, chi_0)}
    known |= {R: baseline + length * cosine, rho: length * sine}
    known[gamma] = system.substituted(gamma, gamma, q).xreplace(axes).xreplace(known)
    return tuple(rate.xreplace(known) for rate in (growth, -turn / sine, of_x / x, *functions))


ratio = sp.Symbol("ratio", positive=True)
"""1 − xK, which a kernel gives with all its digits."""

NODE_WEIGHTS = sp.symbols("weight along tilt along_along along_across across_across", real=True)
"""A quadrature's weights for 1, f₁, f₂/sin θ, f₁², f₁f₂ and f₂²."""

Terms = dict[sp.Symbol, sp.Expr]


def solver_means(system: System) -> tuple[Terms, Terms, sp.Expr]:
    """One node's terms in the `AVERAGES`: those without ξ, the others, and their factor with ξ."""
    monomials = 1, f[0], f[1] / sine, f[0] ** 2, f[0] * f[1], f[1] ** 2
    weighted = dict(zip(monomials, NODE_WEIGHTS, strict=True))
    weighted[f[1]] = sine * weighted[f[1] / sine]

    def in_ratio(expr: sp.Expr) -> sp.Expr:
        return sp.factor(system.substituted(expr, ell, Lambda).xreplace({x: (1 - ratio) / K}))

    damping, plain, damped = in_ratio(ell / K), {}, {}
    for name, integrand in AVERAGES.items():
        rest, fields = in_ratio(integrand).as_independent(*f, as_Add=False)
        if rest.has(xi):
            damped[name] = rest / damping * weighted[fields]
        else:
            plain[name] = rest * weighted[fields]
    return plain, damped, damping


teacher_G, teacher_rest, scatter = sp.symbols("teacher_G teacher_rest scatter", positive=True)
"""[s w*² G], then outside + [s w*² G/c], and [c²G] − χ²/ξ. See `start`."""


def start(*, is_isotropic: bool, is_random: bool) -> tuple[sp.Expr, ...]:
    """μ, and P along e and along d, at a small α.

    Whitening makes any inputs isotropic, and leaves the equations as they are. It turns C̃(0) into
    c = s/ridge on each mode, where G = 1/(1/c + ζ). Along a vector u, P is then [u²G/c]/[u²G],
    a form in which ζ cannot cancel. The teacher's outside part has c = 0.

    Random weights have u² ∝ s. Weights that start from zero are a sum of C̃S, so they have u² ∝ c²,
    and each example has also changed G along its own part of them.
    """
    own = sp.S.Zero if is_random else lFF / damped_FF
    if is_isotropic:  # Here the first order in α is kept too.
        return alpha * l_ratio, ridge + alpha * mean_l, ridge + alpha * mean_l + own
    from_zero = (chi + zeta * chi**2 * lFF / FF) / (scatter + chi**2 / xi * damped_FF / FF)
    return xi / chi - ridge, teacher_rest / teacher_G, xi / chi if is_random else from_zero


later = sp.Function("x")(alpha)
"""x at the end of the matched curve. A plain x belongs to the earlier α′ of an example."""


@cache
def matched() -> System:
    """The curve when exp(−βV) is the teacher's likelihood. The average is taken at α′."""
    earlier = sp.Symbol("alphaprime", positive=True)
    added = sp.Integral(Mean(Lambda / (1 + Lambda * later)), (earlier, 0, alpha))
    return System.of(
        [
            (1 / later, ridge + added),
            (Lambda, ADDED_PRECISION),
            (R, (1 - ridge * x) / sp.sqrt(beta * ridge)),
            (q, (1 - ridge * x) / (beta * ridge)),
        ]
    )


def solver_integrands(system: System) -> tuple[list[sp.Expr], list[sp.Expr]]:
    """The s and m for which the matched equation and its derivative in u = −ln x read::

        1 − ridge·x = ∫ dα′ ⟨s⟩,        ⟨s⟩ dα/du = 1 − ∫ dα′ ⟨m⟩.

    Each is a quotient of two quadratics in the `later` x, and is given by their six coefficients.
    """
    added = system.right(1 / later) - ridge
    factor, integral = added.as_independent(sp.Integral, as_Add=False)
    term = system.substituted(factor * integral.function.replace(Mean, sp.Id), Lambda)
    now = sp.Dummy("now")
    share = now * term.xreplace({later: now, x: (1 - ratio) / K})

    def coefficients(quotient: sp.Expr) -> list[sp.Expr]:
        parts = sp.fraction(sp.cancel(quotient))
        return [part.coeff(now, power) for part in parts for power in range(3)]

    return coefficients(share), coefficients(share - now * share.diff(now))


learnt = sp.Symbol("learnt", positive=True)
"""1 − ridge·x, which is small at first."""


def solver_student(system: System) -> tuple[sp.Expr, sp.Expr]:
    """The matched R and D = q − R², as products of x and `learnt`."""
    of_R, of_q = system.right(R), system.right(q)
    first, second = (
        sp.factor(each).subs(ridge * x - 1, -learnt) for each in (of_R, of_q - of_R**2)
    )
    return first, second
