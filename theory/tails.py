"""Truncated Gaussians as named functions, which keep their digits far into the tails.

φ and Φ are the normal density and distribution function. SymPy turns erfc(−u) into 2 − erfc(u),
which has no digits left at u = −9; these functions are never rewritten.
"""

import mpmath as mp
import sympy as sp

from theory.notation import Phi, Writer, phi, tidy
from theory.precise import special
from theory.precise.nodes import Named, NonElementary, extra_bits

FAR_TAIL = 1e50


def _density(u: sp.Expr, log_mass: sp.Expr) -> sp.Expr:
    return sp.exp(-(u**2) / 2 - log_mass) / sp.sqrt(2 * sp.pi)


def _cdf(u: mp.mpf) -> mp.mpf:
    """Φ(u), by its asymptotic series where mpmath's own overflows."""
    if not FAR_TAIL < abs(u) < mp.inf:
        return mp.ncdf(u)
    tail = mp.npdf(u) / abs(u) * mp.hyp2f0(1, 0.5, -2 / u**2)
    return tail if u < 0 else 1 - tail


def _normal_window(u: mp.mpf, width: mp.mpf = mp.inf) -> tuple[mp.mpf, mp.mpf, mp.mpf]:
    with extra_bits(u, width):
        if u > width / 2:
            log_mass, slope, shrinkage = _normal_window(width - u, width)
            return log_mass, -slope, shrinkage
        far = u - width
        outside = _cdf(-u) + _cdf(far)
        mass = _cdf(u) - _cdf(far)
        slope = (mp.npdf(u) - mp.npdf(far)) / mass
        edges = u * mp.npdf(u) - (far * mp.npdf(far) if mp.isfinite(far) else 0)
        return mp.log1p(-outside) if outside < 0.5 else mp.log(mass), slope, slope**2 + edges / mass


def _unit_moments(p: mp.mpf, q: mp.mpf, highest: int) -> tuple[mp.mpf, list[mp.mpf]]:
    """The log mass and the moments of exp(−pz − qz²/2) on [0, 1], the latter by parts."""
    q = q or mp.eps**2  # the formula's singularity at q = 0 is removable
    with extra_bits(*(p, q) * (1 + highest // 3)):
        root = mp.sqrt(abs(q))
        if q > 0:
            log_mass = _normal_window(-p / root, root)[0] + mp.log(2 * mp.pi) / 2
        else:
            ends = mp.erfi((root - p / root) / mp.sqrt(2)) + mp.erfi(p / root / mp.sqrt(2))
            log_mass = mp.log(mp.sqrt(mp.pi / 2) * ends)
        log_mass += p**2 / (2 * q) - mp.log(root)
        at_one, moments = mp.exp(-p - q / 2 - log_mass), [mp.mpf(1)]
        for n in range(highest):
            inner = n * moments[n - 1] if n else mp.exp(-log_mass)
            moments.append((inner - at_one - p * moments[n]) / q)
        return log_mass, moments


def _ends(node: Named, writer: Writer) -> list[sp.Expr]:
    """The written arguments of Φ: u, and for a window also u − w."""
    u, *widths = map(writer.spell, node.args)
    return [tidy(end) for end in (u, *(u - width for width in widths))]


def _unit_integral(node: Named, power: int, writer: Writer) -> sp.Expr:
    """∫₀¹ zⁿ exp(−pz − qz²/2) dz, written with the p and q of `node`."""
    z = writer.variable(sp.Symbol("z", real=True), node)
    p, q = (
        writer.let(name, tidy(writer.spell(node.args[i]))) for i, name in enumerate(["p_", "q_"])
    )
    return sp.Integral(z**power * sp.exp(-p * z - q * z**2 / 2), (z, 0, 1))


class _Normal(Named):
    @classmethod
    def precise(cls, *values: mp.mpf) -> mp.mpf:
        return +_normal_window(*values)[cls.source[1]]


class LogPhi(_Normal):
    """ln Φ(u)."""

    source = (special.normal_tail, 0)
    is_brief = True
    trend = 1

    @classmethod
    def definition(cls, *args: sp.Expr) -> sp.Expr:
        return sp.log(sp.erfc(-args[0] / sp.sqrt(2), evaluate=False) / 2)

    def written(self, writer: Writer) -> sp.Expr:
        return sp.log(Phi(*_ends(self, writer)))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return Mills(*self.args)


class Mills(_Normal):
    """The inverse Mills ratio f(u) = φ(u)/Φ(u), the derivative of `LogPhi`."""

    source = (special.normal_tail, 1)
    is_brief = True
    trend = -1
    is_positive = True

    @classmethod
    def definition(cls, *args: sp.Expr) -> sp.Expr:
        return _density(args[0], LogPhi(*args))

    def written(self, writer: Writer) -> sp.Expr:
        (u,) = _ends(self, writer)
        return phi(u) / Phi(u)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return -Shrinkage(*self.args)


class Shrinkage(_Normal):
    """k(u) = f(f + u) = −f′(u): the share of the variance that truncation removes."""

    source = (special.normal_tail, 2)
    is_brief = True
    trend = -1
    is_positive = True

    @classmethod
    def definition(cls, *args: sp.Expr) -> sp.Expr:
        return Mills(*args) * (Mills(*args) + args[0])

    def written(self, writer: Writer) -> sp.Expr:
        ratio = writer.let("f", Mills(*self.args).written(writer))
        return ratio * (ratio + _ends(self, writer)[0])


class LogWindow(_Normal):
    """ln[Φ(u) − Φ(u − w)], the counterpart of `LogPhi` for a piece of width w."""

    source = (special.normal_window, 0)

    @classmethod
    def definition(cls, *args: sp.Expr) -> sp.Expr:
        u, width = args
        return sp.log(sp.exp(LogPhi(u)) - sp.exp(LogPhi(u - width)))

    def written(self, writer: Writer) -> sp.Expr:
        near, far = _ends(self, writer)
        return sp.log(Phi(near) - Phi(far))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        u, width = self.args
        return WindowMills(u, width) if argindex == 1 else _density(u - width, self)


class WindowMills(_Normal):
    """The derivative of `LogWindow` with respect to u."""

    source = (special.normal_window, 1)

    @classmethod
    def definition(cls, *args: sp.Expr) -> sp.Expr:
        u, width = args
        return _density(u, LogWindow(*args)) - _density(u - width, LogWindow(*args))

    def written(self, writer: Writer) -> sp.Expr:
        near, far = _ends(self, writer)
        return (phi(near) - phi(far)) / (Phi(near) - Phi(far))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return -WindowShrinkage(*self.args) if argindex == 1 else super().fdiff(argindex)


class WindowShrinkage(_Normal):
    """Minus the derivative of `WindowMills` with respect to u."""

    source = (special.normal_window, 2)

    @classmethod
    def definition(cls, *args: sp.Expr) -> sp.Expr:
        u, width = args
        edges = u * _density(u, LogWindow(*args))
        edges -= (u - width) * _density(u - width, LogWindow(*args))
        return WindowMills(*args) ** 2 + edges

    def written(self, writer: Writer) -> sp.Expr:
        near, far = _ends(self, writer)
        edges = (near * phi(near) - far * phi(far)) / (Phi(near) - Phi(far))
        return WindowMills(*self.args).written(writer) ** 2 + edges


class UnitMoment(NonElementary):
    """⟨zⁿ⟩ under the weight exp(−pz − qz²/2) on [0, 1], from the arguments p, q and n."""

    @classmethod
    def precise(cls, *values: mp.mpf) -> mp.mpf:
        return +_unit_moments(values[0], values[1], int(values[2]))[1][-1]

    def written(self, writer: Writer) -> sp.Expr:
        moment = _unit_integral(self, self.args[2], writer) / _unit_integral(self, 0, writer)
        return writer.let("m_", moment)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        p, q, n = self.args
        return (self * UnitMoment(p, q, argindex) - UnitMoment(p, q, n + argindex)) / argindex


class _Unit(Named):
    """Cumulants of that weight. They serve bounded pieces that may be concave."""

    @classmethod
    def precise(cls, *values: mp.mpf) -> mp.mpf:
        log_mass, (_, mean, square) = _unit_moments(values[0], values[1], 2)
        return (+log_mass, +mean, square - mp.fmul(mean, mean, exact=True))[cls.source[1]]


class UnitLogMass(_Unit):
    """ln ∫₀¹ exp(−pz − qz²/2) dz: a difference of error functions, imaginary ones if q < 0."""

    source = (special.unit_window, 0)

    @classmethod
    def definition(cls, *args: sp.Expr) -> sp.Expr:
        z = sp.Dummy("z", real=True)
        return sp.log(sp.Integral(sp.exp(-args[0] * z - args[1] * z**2 / 2), (z, 0, 1)))

    def written(self, writer: Writer) -> sp.Expr:
        return sp.log(_unit_integral(self, 0, writer))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        mean = UnitMean(*self.args)
        return -mean if argindex == 1 else -(UnitVariance(*self.args) + mean**2) / 2


class UnitMean(_Unit):
    """The mean of z under the weight of `UnitLogMass`."""

    source = (special.unit_window, 1)

    @classmethod
    def definition(cls, *args: sp.Expr) -> sp.Expr:
        return UnitMoment(*args, 1)

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return -UnitVariance(*self.args) if argindex == 1 else super().fdiff(argindex)


class UnitVariance(_Unit):
    """The variance of z under the weight of `UnitLogMass`."""

    source = (special.unit_window, 2)

    @classmethod
    def definition(cls, *args: sp.Expr) -> sp.Expr:
        return UnitMoment(*args, 2) - UnitMoment(*args, 1) ** 2
