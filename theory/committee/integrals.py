"""Averages of products of activations over normal fields a, b, c and d with covariance `Sigma`.

Three families have closed forms: scaled error functions, rectifiers and polynomials.
"""

from functools import cache
from itertools import combinations
from typing import NamedTuple

import sympy as sp

from theory.effective import Potential
from theory.errors import UnsupportedError
from theory.symbols import lam

Sigma = sp.ImmutableMatrix(
    4, 4, lambda i, j: sp.Symbol(f"Sigma_{'abcd'[min(i, j)]}{'abcd'[max(i, j)]}", real=True)
)
"""The covariance of the fields."""

shrink = sp.Symbol("s", real=True)
"""A factor on the correlations of the field d with the others, which runs from 0 to 1."""

four_signs = sp.Symbol("P_4", real=True)
"""The mean product of the signs of four distinct fields, which is not elementary."""

HIGHEST_DEGREE = 5
"""Beyond this degree, Wick's theorem gives too many terms to compile."""


class Erf(NamedTuple):
    """height·erf(λ/√(2·blur)), which is the mean of height·sign(λ + noise of variance blur)."""

    height: sp.Expr
    blur: sp.Expr


class Rectifier(NamedTuple):
    """left·λ below zero, and right·λ above it."""

    left: sp.Expr
    right: sp.Expr

    def part(self, signed: bool) -> sp.Expr:
        """The coefficient of ``|λ|`` if `signed`, and otherwise that of λ."""
        return (self.right - self.left if signed else self.right + self.left) / 2


class Pair(NamedTuple):
    """⟨g(a) f(b)⟩, ⟨g′(a) f′(b)⟩ and ⟨g″(a) f(b)⟩."""

    values: sp.Expr
    slopes: sp.Expr
    bend: sp.Expr


@cache
def family(activation: Potential) -> Erf | Rectifier | sp.Poly | None:
    """The activation as a member of a family with closed forms, if it is one.

    Args:
        activation: The activation, as a `Potential` in `lam`.

    Example:
        >>> from theory import Potential, committee
        >>> from theory.symbols import lam
        >>> committee.family(Potential(abs(lam)))
        Rectifier(left=-1, right=1)
    """
    pieces = [sp.expand(piece.expr) for piece in activation.pieces]
    if activation.breakpoints == (0,) and all(sp.cancel(p / lam).is_number for p in pieces):
        return Rectifier(*(piece.diff(lam) for piece in pieces))
    if len(pieces) > 1:
        return None
    if pieces[0].is_polynomial(lam) and sp.degree(pieces[0], lam) <= HIGHEST_DEGREE:
        return sp.Poly(pieces[0], lam)
    height, shape = pieces[0].as_independent(lam, as_Add=False)
    if isinstance(shape, sp.erf) and (gain := shape.args[0] / lam).is_number:
        return Erf(height * sp.sign(gain), 1 / (2 * gain**2))
    return None


def _families(*activations: Potential) -> list:
    found = [family(activation) for activation in activations]
    if found[0] is None or len({type(each) for each in found}) > 1:
        raise UnsupportedError(
            "Closed forms need activations that are all error functions, all rectifiers or all "
            "polynomials. numerics.committee averages any others by quadrature."
        )
    return found


def _given(covariance: sp.Matrix, field: int) -> sp.Matrix:
    """The covariance once that field is known."""
    return covariance - covariance[:, field] * covariance[field, :] / covariance[field, field]


def _minor(covariance: sp.Matrix, j: int, k: int) -> sp.Expr:
    return covariance[j, j] * covariance[k, k] - covariance[j, k] ** 2


def _angle(covariance: sp.Matrix, j: int, k: int) -> sp.Expr:
    """The arcsine of a correlation. It is π/2 times the mean product of the two signs."""
    return sp.atan2(covariance[j, k], sp.sqrt(_minor(covariance, j, k)))


@cache
def _moment(powers: tuple[int, ...]) -> sp.Expr:
    """The mean of a product of powers of the fields, by Wick's theorem."""
    if not any(powers):
        return sp.S.One
    first = next(i for i, power in enumerate(powers) if power)
    rest = [power - (i == first) for i, power in enumerate(powers)]
    terms = (
        count * Sigma[first, j] * _moment(tuple(n - (i == j) for i, n in enumerate(rest)))
        for j, count in enumerate(rest)
        if count
    )
    return sp.expand(sp.Add(*terms))


def _wick(*factors: sp.Poly) -> sp.Expr:
    fields = sp.symbols(f"x:{len(factors)}")
    product = sp.Mul(*(factor.as_expr(x) for factor, x in zip(factors, fields, strict=True)))
    return sp.Add(*(c * _moment(powers) for powers, c in sp.Poly(product, *fields).terms()))


@cache
def pair(g: Potential, f: Potential) -> Pair:
    """The averages over two fields, for the activations g and f.

    By Price's theorem, a derivative by Σ_ab differentiates both activations, and one by Σ_aa
    differentiates the first twice.

    Args:
        g: The activation at the field a, as a `Potential` in `lam`.
        f: The activation at the field b, of the same family.

    Example:
        >>> from theory import Potential, committee
        >>> from theory.symbols import lam
        >>> committee.pair(Potential(lam**2), Potential(lam**2)).values
        Sigma_aa*Sigma_bb + 2*Sigma_ab**2
    """
    first, second = _families(g, f)
    if isinstance(first, Erf):
        blurred = Sigma + sp.diag(first.blur, second.blur, 0, 0)
        values = first.height * second.height * 2 / sp.pi * _angle(blurred, 0, 1)
    elif isinstance(first, Rectifier):
        # A rectifier is a sum of multiples of λ and |λ|, which are uncorrelated.
        odd, even = (first.part(signed) * second.part(signed) for signed in (False, True))
        sizes = 2 / sp.pi * (sp.sqrt(_minor(Sigma, 0, 1)) + Sigma[0, 1] * _angle(Sigma, 0, 1))
        values = odd * Sigma[0, 1] + even * sizes
    else:
        values = _wick(first, second)

    def derivative(entry: sp.Symbol) -> sp.Expr:
        """Factoring cancels the terms that are singular at a correlation of 1."""
        terms = sp.Add.make_args(sp.expand_mul(values.diff(entry)))
        roots = [term for term in terms if not (term.has(sp.atan2) or term.is_polynomial())]
        return sp.Add(*terms) - sp.Add(*roots) + sp.factor(sp.Add(*roots))

    return Pair(values, derivative(Sigma[0, 1]), 2 * derivative(Sigma[0, 0]))


@cache
def triple(g: Potential, f: Potential) -> sp.Expr:
    """⟨g′(a) f(b) c⟩, by Stein's lemma."""
    return Sigma[0, 2] * pair(g, f).bend + Sigma[1, 2] * pair(g, f).slopes


@cache
def quadruple(g: Potential, third: Potential, fourth: Potential) -> sp.Expr:
    """⟨g′(a) g′(b) third(c) fourth(d)⟩. For rectifiers it holds the symbol P_4, `four_signs`.

    Args:
        g: The activation whose slope is taken at a and b.
        third: The activation at c.
        fourth: The activation at d.

    Example:
        >>> from theory import Potential, committee
        >>> from theory.symbols import lam
        >>> linear = Potential(lam)
        >>> committee.quadruple(linear, linear, linear)
        Sigma_cd
    """
    own, c, d = _families(g, third, fourth)
    if isinstance(own, Rectifier):
        return _rectified(own, own, c, d)
    if not isinstance(own, Erf):
        return _wick(own.diff(), own.diff(), c, d)
    # The slope of a sign is a delta function, which sets the first two blurred fields to zero.
    blurred = Sigma + sp.diag(own.blur, own.blur, c.blur, d.blur)
    signs = 2 / sp.pi * _angle(_given(_given(blurred, 0), 1), 2, 3)
    return pair(g, g).slopes * c.height * d.height * signs


@cache
def _inverse(covariance: sp.ImmutableMatrix) -> tuple[sp.Matrix, sp.Expr]:
    """The inverse and the determinant, by conditioning on one field after another.

    Near the teacher, partial correlations are ratios of tiny numbers. Their rounding errors cancel
    in a sum over pairs of fields only if all come from this one factorisation.
    """
    rows, precision, determinant, rest = sp.eye(4), sp.zeros(4), sp.S.One, covariance
    for j in range(4):
        precision += rows[j, :].T * rows[j, :] / rest[j, j]
        determinant *= rest[j, j]
        rows, rest = rows - rest[:, j] * rows[j, :] / rest[j, j], _given(rest, j)
    return precision, determinant


def _sign_slope(covariance: sp.Matrix, signed: tuple[int, ...], j: int, k: int) -> sp.Expr:
    """The derivative by Σ_jk of the mean product of the signs of two or four `signed` fields.

    By Price's theorem, it is four times the density of j and k at 0, times the others' mean there.
    """
    root, mean = sp.sqrt(_minor(covariance, j, k)), sp.S.One
    if others := tuple(i for i in signed if i not in (j, k)):
        precision, determinant = _inverse(covariance)
        mean = 2 / sp.pi * sp.atan2(-precision[others], root / sp.sqrt(determinant))
    return 2 / sp.pi * mean / root


@cache
def four_signs_integrand() -> tuple[sp.Expr, sp.Expr]:
    """The derivative of `four_signs` by `shrink`, and a bound on how far above 1 it is singular."""
    scaled = sp.ImmutableMatrix(
        4, 4, lambda i, j: Sigma[i, j] * shrink ** int((i == 3) != (j == 3))
    )
    slope = sp.Add(*(Sigma[j, 3] * _sign_slope(scaled, (0, 1, 2, 3), j, 3) for j in range(3)))
    return slope, 1 / (2 * Sigma[3, 3] * _inverse(Sigma)[0][3, 3])


@cache
def _signed_moment(signed: tuple[int, ...]) -> sp.Expr:
    """⟨cd times the signs of those fields⟩, by Stein's lemma. Two equal fields' signs cancel."""
    if not signed:
        return Sigma[2, 3]
    moment = Sigma[2, 3] * (four_signs if signed[2:] else 2 / sp.pi * _angle(Sigma, *signed))
    cases = []
    for j, k in combinations(signed, 2):
        factor = Sigma[2, j] * _given(Sigma, j)[3, k] + Sigma[2, k] * _given(Sigma, k)[3, j]
        moment += factor * _sign_slope(Sigma, signed, j, k)
        others = tuple(i for i in signed if i not in (j, k))
        cases.append((_signed_moment(others), _minor(Sigma, j, k) <= 0))
    return sp.Piecewise(*cases, (moment, True), evaluate=False)


def _rectified(*rectifiers: Rectifier) -> sp.Expr:
    """`quadruple`, where each factor is linear in its field's sign. Odd numbers of signs give 0."""
    return sum(
        sp.prod(one.part(i in signed) for i, one in enumerate(rectifiers)) * _signed_moment(signed)
        for count in (0, 2, 4)
        for signed in combinations(range(4), count)
    )
