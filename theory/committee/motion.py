"""The equations of motion of a two-layer network's order parameters, as N → ∞.

An example S moves unit i by p_i S/√N. For gradient descent p = ηF, and with one K×K covariance
p = cF. Weight decay also moves it by −η·ridge·w_i/N.

`equations` is what a curve shows, and the `solver_` functions take its rows apart.
"""

from functools import cache

import sympy as sp

from theory.macroscopic.averages import Average, Mean, solve_linear
from theory.macroscopic.symbols import E, alpha, ridge
from theory.macroscopic.system import Row, System
from theory.symbols import lam, x

p_i, p_k, h_i, h_k, y_n = sp.symbols("p_i p_k h_i h_k y_n", real=True)
"""The steps and the fields of the student's units i and k, and the field of the teacher's n."""

R_in, R_kn, Q_ik, c_ik, v_i, r = sp.symbols("R_in R_kn Q_ik c_ik v_i r", real=True)
"""Entries of the order parameters, and the residual."""

eta, eta_v = sp.symbols("eta eta_v", real=True)
"""The rates of gradient descent for the first layer and for the second."""

V, g = sp.Function("V"), sp.Function("g")
i, k, a, b, units = sp.symbols("i k a b units", integer=True)
c, F, K, J, h, v = map(sp.IndexedBase, "cFKJhv")


class FieldMean(Average):
    """⟨·⟩, the average over the fields and the noise of a fresh example."""

    random = (p_i, p_k, h_i, h_k, y_n)
    brackets = Mean.brackets


def rate_of(name: sp.Symbol) -> sp.Expr:
    """The left side of an equation of motion."""
    return sp.Derivative(sp.Function(name.name)(alpha), alpha)


def _summed(term: sp.Expr, *indices: sp.Symbol) -> sp.Expr:
    return sp.Sum(term, *((index, 1, units) for index in indices))


@cache
def rates(decay: sp.Expr = sp.S.Zero) -> dict[sp.Symbol, sp.Expr]:
    """dR_in/dα and dQ_ik/dα: N times the mean change that one example makes, as N → ∞.

    Args:
        decay: Each example also shrinks the weights by the share decay/N.

    Example:
        >>> from theory import committee
        >>> overlap, norm = committee.rates().values()
        >>> overlap
        FieldMean(p_i*y_n)
    """
    N, Q_ii, Q_kk, T_nn = sp.symbols("N Q_ii Q_kk T_nn", positive=True)
    # Vectors are written in the basis w_i, w_k, w*_n and S/√N, whose scalar products are these.
    overlaps = sp.Matrix([[Q_ii, Q_ik, R_in], [Q_ik, Q_kk, R_kn], [R_in, R_kn, T_nn]])
    fields = sp.Matrix([h_i, h_k, y_n])
    products = sp.Matrix(sp.BlockMatrix([[N * overlaps, fields], [fields.T, sp.ones(1)]]))
    first, second, teacher, example = (sp.eye(4)[:, axis] for axis in range(4))
    kept = 1 - decay / N
    first, second = kept * first + p_i * example, kept * second + p_k * example
    after = {R_in: first.T * products * teacher, Q_ik: first.T * products * second}
    return {
        name: FieldMean.of(sp.expand(value[0] - N * name).coeff(N, 0))
        for name, value in after.items()
    }


def _linearised() -> list[Row]:
    """E, F and K for V = r²/2 and a linear network, whose residual has the variance x."""
    energy = lam**2 / 2 + (lam - r) ** 2 / (2 * x)
    least = sp.factor(energy.subs(lam, solve_linear(energy.diff(lam), lam).together()))
    return [
        (F[a], -J[a] * least.diff(r)),
        (K[a, b], J[a] * J[b] * least.diff(r, 2)),
        (E, least),
        (x, _summed(J[a] * c[a, b] * J[b], a, b)),
        (J[a], v[a] * g(h[a]).diff(h[a])),
    ]


@cache
def equations(
    rate: sp.Expr | None,
    output_rate: sp.Expr | float = 0.0,
    *,
    has_decay: bool = False,
    is_linearised: bool = False,
) -> System:
    """The equations of motion. The residual is r, and E is the effective potential of K fields.

    Args:
        rate: The rate η of gradient descent, or None for a learner with one K×K covariance c.
        output_rate: The rate at which the output weights v learn.
        has_decay: Whether gradient descent has weight decay.
        is_linearised: Whether the covariance is that of the extended Kalman filter.

    Example:
        >>> import sympy as sp
        >>> from theory import committee
        >>> committee.equations(sp.Symbol("eta"))[2].rhs
        -eta*v_i*Derivative(V(r), r)*Derivative(g(h_i), h_i)
    """
    decay = rate * ridge if rate is not None and has_decay else sp.S.Zero
    rows = [(rate_of(name), value) for name, value in rates(decay).items()]
    if rate is None:
        shrinking = _summed(-c[i, a] * FieldMean(K[a, b]) * c[b, k], a, b)
        rows += [(rate_of(c_ik), shrinking), (p_i, _summed(c[i, a] * F[a], a))]
        slopes = [(F[a], -sp.Derivative(E, h[a])), (K[a, b], sp.Derivative(E, h[a], h[b]))]
        rows += _linearised() if is_linearised else slopes
    else:
        rows.append((p_i, -rate * V(r).diff(r) * v_i * g(h_i).diff(h_i)))
    if output_rate:
        rows.append((rate_of(v_i), -output_rate * FieldMean(V(r).diff(r) * g(h_i))))
    return System.of(rows)


MEANS = sp.symbols("py ph hp pp G", real=True)
"""⟨p_i y_n⟩, ⟨p_i h_k⟩, ⟨h_i p_k⟩, ⟨p_i p_k⟩ and ⟨V′g(h_i)⟩ with a minus, as a solver has them."""
FACTORS = c_ia, K_ab, c_bk = sp.symbols("c_ia K_ab c_bk", real=True)


def _rate_or_zero(system: System, name: sp.Symbol) -> sp.Expr:
    return system.right(rate_of(name)) if system.defines(rate_of(name)) else sp.S.Zero


@cache
def solver_rates(system: System) -> tuple[sp.Expr, ...]:
    """The rates of R_in, Q_ik and v_i, in the `MEANS`."""
    terms = p_i * y_n, p_i * h_k, h_i * p_k, p_i * p_k, V(r).diff(r) * g(h_i)
    names = dict(zip(map(FieldMean, terms), [*MEANS[:-1], -MEANS[-1]], strict=True))
    return tuple(_rate_or_zero(system, name).xreplace(names) for name in (R_in, Q_ik, v_i))


@cache
def solver_terms(system: System) -> tuple[sp.Expr, ...]:
    """The factor of F_a in the step p_i, and the term (a, b) of dc_ik/dα, in the `FACTORS`.

    For descent, c is the identity and F is minus the gradient of V.
    """
    step, shrinking = system.right(p_i), _rate_or_zero(system, c_ik)
    if not shrinking:
        return c_ia * step / (-V(r).diff(r) * v_i * g(h_i).diff(h_i)), shrinking
    names = {c[i, a]: c_ia, FieldMean(K[a, b]): K_ab, c[b, k]: c_bk, F[a]: sp.S.One}
    terms = sp.Tuple(step, shrinking).replace(sp.Sum, lambda term, *limits: term)
    return tuple(terms.xreplace(names))


def solver_linearised(system: System) -> tuple[sp.Expr, ...]:
    """Kalman's E, F_a/J_a and K_ab/(J_a J_b), as functions of r and x."""
    return system.right(E), system.right(F[a]) / J[a], system.right(K[a, b]) / (J[a] * J[b])
