"""The equations of the Bayes student, which has the teacher's own prior and likelihood at β = 1.

Its posterior is then the law of the teacher's weights given the examples. So m = k = g and R = q,
and one number g fixes a solution.
"""

from functools import cache

import sympy as sp

from theory.macroscopic import free_energy
from theory.macroscopic.averages import Mean, ModeMean, solve_linear
from theory.macroscopic.sides import Computation, dot, share
from theory.macroscopic.symbols import FF, E, F, R, T, T_out, alpha, c, f_w, g, k, m, nu, q, s, w, z
from theory.macroscopic.symbols import teacher_weight as truth
from theory.macroscopic.system import Row, System
from theory.priors import B
from theory.symbols import beta, lam, t, x, y

phi, mean_E = sp.symbols("phi mean_E", real=True)
"""The free entropy per weight, and ⟨E⟩ as a quadrature supplies it."""
MATCHED = {m: g, k: g, R: q}


@cache
def system() -> System:
    """The fixed point of the two sides, with its free entropy φ."""
    conjugates, order = free_energy.conjugates(), free_energy.order_parameters()
    energy = Mean.of(free_energy.EXAMPLES_TERM) + ModeMean(f_w) + free_energy.COUPLING
    entropy = -energy.xreplace(MATCHED | {nu: sp.S.Zero, beta: sp.S.One})
    return System.of([(g, conjugates[g]), (q, order[q]), (x, order[x]), (phi, entropy)])


def weight_side(rows: System) -> Computation:
    """q, x and the weights' part of φ, as sums over the nodes of a rule for [·].

    The two terms of that part are huge and opposite at large g, so they meet at each node.
    """
    at_node = rows.substituted(rows.right(phi), q).subs(alpha, 0).replace(ModeMean, lambda u: u)
    means = rows.right(q), rows.right(x), ModeMean(at_node)
    return Computation([], tuple(each.replace(ModeMean, lambda u: dot(share, u)) for each in means))


def example_side(rows: System) -> Computation:
    """The α at which g is a solution, and the part of φ that each example adds."""
    averages = {Mean(F**2): FF, Mean(E): mean_E}
    outputs = solve_linear(rows.right(g) - g, alpha), rows.right(phi).diff(alpha)
    return Computation([], tuple(each.xreplace(averages) for each in outputs))


def stated(likelihood: list[Row], density: sp.Expr, outside: float) -> System:
    """The system, followed by what its symbols stand for. `density` is the prior's, in λ."""
    p, P, label = sp.Function("p")(lam), sp.Function("P"), sp.Symbol("label", real=True)
    normal = sp.exp(-((y - t) ** 2) / (2 * (T - q))) / sp.sqrt(2 * sp.pi * (T - q))
    evidence = sp.Integral(p * sp.exp(B * lam - g * s * lam**2 / 2), (lam, -sp.oo, sp.oo))
    of_example = [
        (F, -sp.Derivative(E, t)),
        (E, -sp.log(sp.Integral(P(label, y) * normal, (y, -sp.oo, sp.oo)))),
        (y, t + sp.sqrt(T - q) * sp.Symbol("z_1")),
        (t, sp.sqrt(q) * z),
    ]
    of_weight = [
        (w, -sp.Derivative(f_w, B)),
        (c, sp.Derivative(w, B)),
        (f_w, -sp.log(evidence)),
        (B, g * s * truth + sp.sqrt(g * s) * z),
        (p, density),
        (T, ModeMean(s * truth**2) + (T_out if outside else 0)),
    ]
    return system().where([*MATCHED.items(), *of_example, *likelihood, *of_weight])
