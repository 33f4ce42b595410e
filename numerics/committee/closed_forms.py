"""The averages of gradient descent on a quadratic V, from the integrals that SymPy derives."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import sympy as sp
from numpy.typing import NDArray

from numerics.backends.kernel import call, call_into
from numerics.committee.network import Network
from numerics.committee.nodes import compiled
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import gauss_legendre
from numerics.functions.programs import compile_expressions
from theory import Potential
from theory.committee import integrals
from theory.committee.integrals import Rectifier, Sigma

ENTRIES = tuple(Sigma[i, j] for i in range(4) for j in range(i + 1))
"""The data of a generated function: the lower triangle of Σ, by rows."""

LEAST_EIGENVALUE = 1e-14
"""Of the correlations in an orthant. It keeps their determinants above rounding."""

PANEL_NODES, PANEL_WEIGHTS = gauss_legendre(14)
PANEL_LENGTH = 2.5
"""In ln(1 − s). The panels give the chance of four positive fields to about 1e-14."""


class Integrals(NamedTuple):
    """The addresses of generated functions, for a student and a teacher."""

    pairs: NDArray[np.int64]
    """For no, one and two units of the teacher."""
    quadruples: NDArray[np.int64]
    """Likewise. For rectifiers, the moments of one to four fields, and then the integrand."""
    slopes: Floats
    """For rectifiers, a row for the student and one for the teacher. Otherwise it is empty."""


class FieldMeans(NamedTuple):
    """Means over a fresh example, with x the student's fields and then the teacher's."""

    Fx: Floats
    FF: Floats
    G: Floats
    """−⟨V′(r) g(h)⟩, which moves the second layer."""
    K: Floats


def _address(outputs: Sequence[sp.Expr], *arguments: sp.Symbol) -> int:
    def real(power: sp.Expr) -> sp.Expr:
        """Rounding can make a determinant that is zero negative, and atan2(0, 0) is undefined."""
        return sp.Max(power.base, np.finfo(float).tiny) ** power.exp

    guarded = sp.Tuple(*outputs).replace(lambda e: e.is_Pow and e.exp is sp.S.Half, real)
    return compile_expressions(tuple(guarded), arguments, ENTRIES, "numba").address


def has_closed_form(student: Network, teacher: Network) -> bool:
    """Whether both activations belong to one family with closed forms."""
    own, other = (integrals.family(net.shape) for net in (student, teacher))
    return own is not None and type(own) is type(other)


@cache
def pair_addresses(g: Potential, f: Potential) -> NDArray[np.int64]:
    """`Integrals.pairs` for a student's activation g and a teacher's f."""
    kinds = combinations_with_replacement((g, f), 2)
    return np.array([_address(integrals.pair(*kind)) for kind in kinds])


@cache
def integrals_of(g: Potential, f: Potential) -> Integrals:
    """The generated functions for a student's activation g and a teacher's f."""
    if not isinstance(integrals.family(g), Rectifier):
        kinds = combinations_with_replacement((g, f), 2)
        found = [_address([integrals.quadruple(g, *kind)]) for kind in kinds]
        return Integrals(pair_addresses(g, f), np.array(found), np.empty((0, 2)))
    found = [_address(integrals.orthant_moments(n), integrals.remainder) for n in range(1, 5)]
    found.append(_address([integrals.remainder_integrand()], integrals.shrink))
    slopes = np.array([integrals.family(g), integrals.family(f)], dtype=float)
    return Integrals(pair_addresses(g, f), np.array(found), slopes)


@compiled()
def pair_tables(addresses: NDArray[np.int64], Sigma: Floats, units: int) -> Floats:
    """The three averages of `theory.committee.pair` for all fields a and b.

    The last of them is filled only where a is one of the student's `units`.
    """
    size, data = len(Sigma), np.zeros(10)
    tables = np.zeros((3, size, size))
    for a in range(size):
        for b in range(0 if a < units else a, size):
            data[0], data[1], data[2] = Sigma[a, a], Sigma[a, b], Sigma[b, b]
            found = call(addresses[(a >= units) + (b >= units)], 0.0, 0.0, data.ctypes.data)
            tables[0, a, b] = tables[0, b, a] = found[0]
            tables[1, a, b], tables[2, a, b] = found[1], found[2]
    return tables


@compiled()
def _smooth_squares(
    addresses: NDArray[np.int64], Sigma: Floats, shares: Floats, out: Floats
) -> None:
    """Add ⟨g′(a) g′(b) r²⟩ without noise to the upper triangle of `out`."""
    units, size, data = len(out), len(Sigma), np.empty(10)
    for a in range(units):
        for b in range(a, units):
            data[0], data[1], data[2] = Sigma[a, a], Sigma[a, b], Sigma[b, b]
            for c in range(size):
                data[3], data[4], data[5] = Sigma[c, a], Sigma[c, b], Sigma[c, c]
                for d in range(c, size):
                    data[6], data[7] = Sigma[d, a], Sigma[d, b]
                    data[8], data[9] = Sigma[d, c], Sigma[d, d]
                    address = addresses[(c >= units) + (d >= units)]
                    value = call(address, 0.0, 0.0, data.ctypes.data)[0]
                    out[a, b] += (1 if c == d else 2) * shares[c] * shares[d] * value


@compiled()
def _remainder(integrand: int, data: Floats, gap: float) -> float:
    """The integral over s from 0 to 1, in the logarithm of its distance from 1 + `gap`.

    The integrand's nearest singularity above s = 1 lies at least that far away.
    """
    length, total = math.log1p(1 / gap), 0.0
    panels = math.ceil(length / PANEL_LENGTH)
    for panel in range(panels):
        for i in range(PANEL_NODES.size):
            away = gap * math.exp(length / panels * (panel + (1 + PANEL_NODES[i]) / 2))
            value = call(integrand, 1 + gap - away, 0.0, data.ctypes.data)[0]
            total += PANEL_WEIGHTS[i] * away * value
    return total * length / (2 * panels)


@compiled()
def _add_orthants(
    found: Integrals, rho: Floats, shares: Floats, fields: NDArray[np.int64], out: Floats
) -> None:
    """Add the terms of ⟨g′(a) g′(b) r²⟩ in which a, b, c and d are exactly these `fields`."""
    size, units = fields.size, len(out)
    data, moments, signs, slopes = np.empty(10), np.empty((size, size)), np.empty(4), np.empty(4)
    gap = 1.0
    if size == 4:  # The least eigenvalue is the same in every orthant.
        for i in range(size):
            for j in range(size):
                moments[i, j] = rho[fields[i], fields[j]]
        gap = max(np.linalg.eigvalsh(moments)[0], LEAST_EIGENVALUE)
    for orthant in range(2**size):
        for i in range(size):
            side = orthant >> i & 1
            signs[i], slopes[i] = 2 * side - 1, found.slopes[int(fields[i] >= units), side]
        if not slopes[:size].all():
            continue
        for i in range(size):
            for j in range(i + 1):
                data[i * (i + 1) // 2 + j] = signs[i] * signs[j] * rho[fields[i], fields[j]]
        rest = _remainder(found.quadruples[4], data, gap) if size == 4 else 0.0
        call_into(found.quadruples[size - 1], rest, 0.0, data.ctypes.data, moments.ctypes.data)
        for b in range(size):
            for a in range(b + 1 if fields[b] < units else 0):
                for c in range(size):
                    for d in range(size):
                        if 1 << a | 1 << b | 1 << c | 1 << d == 2**size - 1:
                            term = slopes[a] * slopes[b] * slopes[c] * slopes[d] * moments[c, d]
                            term *= signs[c] * signs[d] * shares[fields[c]] * shares[fields[d]]
                            out[fields[a], fields[b]] += term


@compiled()
def _rectified_squares(found: Integrals, Sigma: Floats, shares: Floats, out: Floats) -> None:
    """`_smooth_squares` for rectifiers, which are linear in each orthant of up to four fields."""
    units, size = len(out), len(Sigma)
    deviations = np.sqrt(np.diag(Sigma))
    rho = Sigma / np.outer(deviations, deviations)
    if not np.isfinite(rho).all():
        out[:] = math.nan
        return
    lift = max(LEAST_EIGENVALUE - np.linalg.eigvalsh(rho)[0], 0.0)
    rho, shares = (rho + lift * np.eye(size)) / (1 + lift), shares * deviations
    for a in range(units):
        _add_orthants(found, rho, shares, np.array([a]), out)
        for b in range(a + 1, size):
            _add_orthants(found, rho, shares, np.array([a, b]), out)
            for c in range(b + 1, size):
                _add_orthants(found, rho, shares, np.array([a, b, c]), out)
                for d in range(c + 1, size if b < units else 0):
                    _add_orthants(found, rho, shares, np.array([a, b, c, d]), out)


@compiled()
def closed_averages(
    found: Integrals, Sigma: Floats, shares: Floats, units: int, noise: float, stiffness: float
) -> FieldMeans:
    """The averages for V = stiffness·r²/2, where r = Σ shares·activations − noise·ζ."""
    size, tables = len(Sigma), pair_tables(found.pairs, Sigma, units)
    values, slopes, bends = tables[0], tables[1], tables[2]
    Fx, FF, G = np.zeros((units, size)), np.zeros((units, units)), np.zeros(units)
    if found.slopes.size:
        _rectified_squares(found, Sigma, shares, FF)
    else:
        _smooth_squares(found.quadruples, Sigma, shares, FF)
    for c in range(size):
        for a in range(units):
            G[a] -= stiffness * shares[c] * values[a, c]
            for b in range(size):
                stein = Sigma[a, b] * bends[a, c] + Sigma[b, c] * slopes[a, c]
                Fx[a, b] -= stiffness * shares[a] * shares[c] * stein
    for a in range(units):
        for b in range(a, units):
            square = FF[a, b] + noise**2 * slopes[a, b]
            FF[a, b] = FF[b, a] = stiffness**2 * shares[a] * shares[b] * square
    return FieldMeans(Fx, FF, G, np.zeros((units, units)))
