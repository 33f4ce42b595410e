import functools
import io
import math
import pickle
import subprocess
import sys

import pytest
import sympy as sp

from theory import Potential, SquaredError, catalog, parent
from theory.errors import (
    ConvergenceError,
    InputError,
    NoSolutionError,
    TooLargeError,
    UnsupportedError,
)
from theory.symbols import kappa, lam, t, x

z = sp.Symbol("z")
HINGES = [
    Potential(sp.Max(0, 1 - lam)),
    Potential(-sp.Min(0, lam - 1)),
    Potential((1 - lam) * sp.Heaviside(1 - lam)),
    Potential((1 - lam + abs(lam - 1)) / 2),
    Potential((1 - lam) * (1 - sp.sign(lam - 1)) / 2),
    Potential(sp.Piecewise((0, lam >= 1), (1 - lam, True))),
    Potential(sp.Piecewise((1 - lam, (lam < -3) | (lam <= 1)), (0, True))),
    Potential((1 - lam + sp.sqrt((1 - lam) ** 2)) / 2),
    Potential(0.1 * sp.Max(0.0, 10.0 - 10.0 * lam)),
    Potential(sp.Max(0, 1 - sp.Symbol("lam"))),
    Potential(sp.Max(0, 1 - z)),
    Potential(sp.Max(0, 1 - x + t - t).subs(x, t), variable=t),
    Potential(sp.Max(0, kappa - z), variable=z).subs(kappa=1),
]
WALLS = [
    sp.Piecewise((sp.oo, lam < 0), (0, True)),
    sp.Piecewise((0, lam > 0), (float("inf"), True)),
    sp.oo * sp.Heaviside(-lam),
    sp.oo * sp.Max(0, -lam),
    -sp.log(sp.Heaviside(lam)),
    catalog.rosenblatt().hard().expr,
    catalog.step().hard().expr,
]


def layout(potential):
    return [(piece.lower, piece.upper, sp.expand(piece.expr)) for piece in potential.pieces]


@pytest.mark.parametrize("potential", HINGES, ids=repr)
def test_every_spelling_of_the_hinge_has_the_same_pieces(potential):
    assert layout(potential) == [(-sp.oo, 1, 1 - lam), (1, sp.oo, 0)]


@pytest.mark.parametrize("expr", WALLS, ids=str)
def test_every_spelling_of_the_wall_has_the_same_pieces(expr):
    assert layout(Potential(expr)) == [(-sp.oo, 0, sp.oo), (0, sp.oo, 0)]


@pytest.mark.parametrize(
    ("expr", "points"),
    [
        (sp.Min(1, sp.Max(0, kappa - lam)), (kappa - 1, kappa)),
        (sp.Min(2, lam**2), (-sp.sqrt(2), sp.sqrt(2))),
        (sp.Max(sp.exp(-lam), 1), (0,)),
        (-sp.log(lam) - sp.log(2 - lam), (0, 2)),
        (sp.sqrt(abs(lam - 3)), (3,)),
    ],
    ids=str,
)
def test_breakpoints(expr, points):
    assert Potential(expr).breakpoints == points


@pytest.mark.parametrize(
    ("cancelling", "centre"),
    [
        (sp.sqrt(1 + lam**2) - lam, 77.7),
        (sp.sqrt(1 + lam**2) + lam, -12345.6),
        (sp.sqrt(1 + lam**4) - lam**2, 512.3),
        (1 / (sp.sqrt(1 + lam**2) + lam), 77.7),
        (sp.log(1 + sp.exp(lam)) - lam, 77.7),
    ],
    ids=str,
)
def test_a_narrow_feature_is_found_where_terms_cancel(cancelling, centre):
    V = Potential(sp.Max(0, cancelling - 0.1 + sp.exp(-(10**4) * (lam - centre) ** 2)))
    half_width = math.sqrt(-math.log(0.1 - cancelling.evalf(30, {lam: centre}))) / 100
    offsets = [float(point) - centre for point in V.breakpoints if abs(point) > 30]
    assert offsets == pytest.approx([-half_width, half_width], rel=1e-4)


def test_kinks_that_bounds_cannot_isolate_are_refused():
    with pytest.raises(ConvergenceError, match="does not cancel"):
        Potential(sp.Max(0.1, sp.cosh(lam) - sp.sinh(lam)))


def test_a_transcendental_kink_is_found_to_any_precision():
    (point,) = Potential(sp.Max(sp.exp(-lam), lam)).breakpoints
    assert abs(point.evalf(60) - sp.LambertW(1).evalf(60)) < 1e-58


@pytest.mark.parametrize(
    ("potential", "convex", "jump", "minimum", "slopes"),
    [
        (catalog.hebb(), True, False, -math.inf, (-1, -1)),
        (catalog.huber(delta=math.sqrt(0.3)), True, False, 0, (-math.sqrt(0.3), math.sqrt(0.3))),
        (catalog.ramp(), False, False, 0, (0, 0)),
        (catalog.step(), False, True, 0, (0, 0)),
        (catalog.hard_wall(), True, False, 0, (-math.inf, 0)),
        (catalog.logistic(), True, False, 0, (-1, 0)),
        (catalog.probit(), True, False, 0, (-math.inf, 0)),
        (catalog.sigmoid(), False, False, 0, (0, 0)),
        (Potential(sp.sqrt(1 + lam**2)), True, False, 1, (-1, 1)),
        (Potential(sp.Max(0, -lam) ** 1.5), True, False, 0, (-math.inf, 0)),
        (Potential(lam - sp.log(lam)), True, False, 1, (-math.inf, 1)),
        (Potential(-sp.log(lam)), True, False, -math.inf, (-math.inf, 0)),
        (Potential(lam**4 - 2 * lam**2), False, False, -1, (-math.inf, math.inf)),
    ],
    ids=str,
)
def test_shape(potential, convex, jump, minimum, slopes):
    assert (potential.is_convex, potential.has_jump) == (convex, jump)
    assert potential.minimum == pytest.approx(minimum, abs=1e-12)
    assert potential.asymptotic_slopes == pytest.approx(slopes)


def test_the_slope_has_no_delta():
    slope = Potential(sp.Heaviside(-lam) + sp.Max(0, 1 - lam) ** 2).slope
    assert [slope.subs(lam, point) for point in (-1, 0, 2)] == [-4, -2, 0]


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: Potential("__import__('os')"), InputError, "never evaluated"),
        (lambda: catalog.rosenblatt("1"), InputError, "never evaluated"),
        (lambda: Potential(z * kappa), InputError, "variable="),
        (lambda: Potential(lam, variable=sp.Symbol("w")), InputError, "not a symbol of"),
        (lambda: Potential(lam * x), InputError, "Rename"),
        (lambda: Potential(lam * kappa + sp.Symbol("kappa")), InputError, "both named"),
        (
            lambda: Potential(sp.Max(0, 1 - sp.Symbol("lam", positive=True))),
            InputError,
            "real=True",
        ),
        (lambda: Potential(sp.Piecewise((1, lam < 0))), InputError, "undefined"),
        (lambda: Potential((1 - lam) ** 1.5), InputError, "not real beyond"),
        (lambda: Potential(sp.I * lam), InputError, "real"),
        (lambda: Potential(sp.Piecewise((0, sp.Eq(lam, 0)), (1, True))), UnsupportedError, "point"),
        (lambda: Potential(sp.floor(lam)), UnsupportedError, "floor"),
        (lambda: Potential(sp.log(abs(lam))), NoSolutionError, "falls to"),
        (lambda: Potential(-sp.oo * sp.Heaviside(lam)), NoSolutionError, "Bound"),
        (lambda: Potential(sp.oo), NoSolutionError, "every"),
        (lambda: catalog.logistic().hard(), InputError, "V = 0 on an interval"),
        (lambda: Potential(sp.Min(0, lam)).hard(), InputError, "V ≥ 0"),
        (lambda: catalog.probit(0), InputError, "positive"),
        (lambda: catalog.hinge().effective(0), InputError, "positive"),
        (lambda: catalog.hinge().effective(math.nan), InputError, "real"),
        (lambda: catalog.rosenblatt(kappa).subs(kapa=1), InputError, "kappa"),
        (lambda: catalog.rosenblatt(kappa).subs(kappa=math.inf), InputError, "finite"),
        (lambda: catalog.probit(sp.Symbol("w", positive=True)).subs(w=-1), InputError, "positive"),
    ],
)
def test_bad_input_is_explained(make, error, words):
    with pytest.raises(error, match=words):
        make()


@pytest.mark.parametrize("name", catalog.POTENTIALS)
def test_the_catalogue_pickles(name):
    effective = catalog.POTENTIALS[name]().effective(2)
    assert pickle.loads(pickle.dumps(effective)) == effective
    assert pickle.loads(pickle.dumps(effective.curvature)) == effective.curvature


def test_theory_loads_no_numeric_library():
    code = (
        "import sys, theory; theory.catalog.logistic().effective(1).expr; theory.parent;"
        "assert not {'numba', 'numpy', 'scipy', 'numerics'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def nested(step, depth):
    return functools.reduce(step, range(depth), lam)


@pytest.mark.parametrize(
    "expr",
    [
        nested(lambda e, k: sp.Max(sp.Rational(k, 7) - lam / (k + 2), 1 - e / 2), 12),
        sp.Max(*(-k * lam - sp.Rational(k * k, 8) for k in range(14))),
        sp.sqrt(1 + sum(sp.Max(0, sp.Rational(k, 3) - lam) for k in range(12))),
        sp.Piecewise(*((k, (lam > k - 5) & (lam <= k - 4)) for k in range(12)), (20, True)),
    ],
)
def test_branches_that_cannot_be_reached_are_left_out(expr):
    V = Potential(expr)
    assert len(V.value.atoms(sp.core.relational.Relational)) <= 20
    for point in (sp.Rational(2 * k + 1, 14) for k in range(-40, 55, 7)):
        assert V.value.xreplace({lam: point}) == expr.xreplace({lam: point})


@pytest.mark.parametrize(
    "expr",
    [
        sp.Piecewise(*((k, lam < k) for k in range(200)), (0, True)),
        sum(sp.Piecewise(*((k, lam < k + s) for k in range(60)), (0, True)) for s in (0, 0.5)),
        nested(lambda e, _: abs(2 * e - 1), 12),
        nested(lambda e, k: sp.tanh(e + k), 12),
    ],
    ids=["pieces", "terms", "comparisons", "functions"],
)
def test_a_potential_beyond_the_limits_is_refused(expr):
    with pytest.raises(TooLargeError, match="limit"):
        Potential(expr)


def test_pickles_name_only_public_places():
    crossing = Potential(sp.Max(sp.exp(-lam), 2 - lam)).breakpoints
    frozen = catalog.logistic().effective(sp.oo)
    stored = (crossing, frozen, frozen.expr, frozen.saddle_point, SquaredError())
    stored += (parent(catalog.hard_wall().effective(1), x=1),)
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    assert Recorder(io.BytesIO(pickle.dumps(stored))).load() == stored
    assert {name for name in modules if name.startswith("theory")} == {"theory", "theory.symbols"}


def test_a_kink_of_a_steep_function_is_found_at_any_precision():
    (kink,) = Potential(sp.Max(0, 2 - sp.exp(lam))).breakpoints
    for bits in range(2, 60):
        assert abs(kink._eval_evalf(bits) - math.log(2)) < 2.0 ** (1 - min(bits, 52))


def test_the_convexity_of_a_steep_exponential_is_decided_at_once():
    assert not Potential(-5 * sp.exp(-(10**8) * (lam - 7) ** 2)).is_convex
    assert Potential(sp.exp(-(10**7) * lam) + sp.sqrt(1 + lam**2)).is_convex


@pytest.mark.parametrize("side", [1, -1])
def test_the_infimum_of_a_smooth_hinge_whose_terms_cancel(side):
    assert Potential(sp.sqrt(1 + lam**2) - side * lam - 2).minimum == pytest.approx(-2, abs=1e-12)
