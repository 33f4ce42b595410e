"""The joint law of a fresh example's stability t and its two fields, in compiled code.

The student lies at an angle θ to the teacher. An example has the field f₁ along the student and f₂
across it, so that σy = f₁ cos θ + f₂ sin θ. Each kind of law has a record here, and a function
that gives `FieldMoments` at z = (t − shift)/scale.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from numerics.backends.kernel import Kernel, evaluate
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.core.quadrature_rules import NORMAL_FACTOR
from numerics.model.noise import Features
from numerics.model.nonlinear import NonlinearOutput, integrate_over_field
from numerics.model.tables import Table, bell, smoothed, vectorised

REACH = 8.5
"""The standard deviations of a normal variable that the averages cover at first."""
FINEST_PEAK = 1e-6
"""The least width of a peak as a share of its position, since t is rounded."""

compiled = cached_jit(error_model="numpy", _nrt=False)


class FieldMoments(NamedTuple):
    """The density of z, and that density times the mean, given z, of each of these.

    `along` is f₁ and `tilt` is f₂/sin θ. The last three are f₁², f₁f₂ and f₂².
    """

    density: float
    along: float
    tilt: float
    along_along: float
    along_across: float
    across_across: float


class Density(NamedTuple):
    """All that the averages need for one student. t is shift + scale·z, and the rest is in z.

    Attributes:
        law: One of the records below.
        low, high: The range that holds nearly all examples.
        features: Where the density may change quickly.
    """

    law: Any
    scale: float
    low: float
    high: float
    features: Features
    shift: float = 0.0


class ClosedFormLabels(NamedTuple):
    """Labels ±1, for which the mean of the likelihood over f₂ has a closed form.

    The kernel `likelihood` takes the mean of a = σy given z, and `sharpness`. It gives that mean
    and its first two derivatives. The mean multiplies the normal density of z about `centre`.
    """

    likelihood: Kernel
    cosine: float
    sine: float
    sharpness: float
    centre: float


class TabulatedLabels(NamedTuple):
    """Labels ±1, for which a = σy has the density φ(a)·likelihood(a)."""

    likelihood: Table
    cosine: float
    sine: float


class ListedLabels(NamedTuple):
    """Labels ±1, for which a = σy is one of `fields`, with the probability in `weights`."""

    fields: Floats
    weights: Floats
    cosine: float
    sine: float


class LinearOutput(NamedTuple):
    """A linear output, with t = length·f₁ − noise. The noise is as in `Noise`."""

    normals: np.ndarray
    table: Table
    length: float
    scale: float


@compiled
def _of_labels(
    z: float, centre: float, sine: float, value: float, slope: float, bend: float
) -> FieldMoments:
    """Here z = f₁, and the likelihood's mean over f₂ has these derivatives with respect to a."""
    normal = NORMAL_FACTOR * math.exp(-((z - centre) ** 2) / 2)
    density, tilt = normal * max(value, 0.0), normal * slope
    return FieldMoments(
        density, z * density, tilt, z * z * density, z * sine * tilt, density + normal * bend
    )


@compiled
def _closed_form_labels(law: ClosedFormLabels, z: float) -> FieldMoments:
    value, slope, bend, _ = evaluate(law.likelihood, law.cosine * z, law.sharpness)
    return _of_labels(z, law.centre, law.sine, value, slope, law.sine**2 * bend)


@compiled
def _tabulated_labels(law: TabulatedLabels, z: float) -> FieldMoments:
    value, first, second = smoothed(law.likelihood, law.cosine * z, law.sine)
    return _of_labels(z, 0.0, law.sine, value, first / law.sine, second)


@compiled
def _linear_output(law: LinearOutput, z: float) -> FieldMoments:
    t = law.scale * z
    value = first = second = 0.0
    if len(law.table.edges) > 3:
        value, first, second = smoothed(law.table, -t, law.length)
    for part in law.normals:
        width = max(math.hypot(law.length, part["deviation"]), FINEST_PEAK * abs(part["mean"]))
        distance, share = (t + part["mean"]) / width, law.length / width
        term = part["share"] * NORMAL_FACTOR * math.exp(-distance * distance / 2) / width
        if term:
            value += term
            first += term * share * distance
            second += term * share * share * (distance * distance - 1)
    density = law.scale * max(value, 0.0)
    return FieldMoments(density, law.scale * first, 0.0, density + law.scale * second, 0.0, density)


@compiled
def _turned(excess: float, across: float, scale: float, sums: tuple[float, ...]) -> FieldMoments:
    """Turn from a and z, in t = excess·a + across·z, to the fields along and across the student.

    `sums` holds the density of t times the means of 1, a, a², z, az and z² − 1.
    """
    one, of_a, of_aa, of_z, of_az, of_zz = sums
    length = math.hypot(excess, across)
    cosine, sine, of_zz = excess / length, across / length, of_zz + one
    mixed = 2 * cosine * sine * of_az
    return FieldMoments(
        scale * max(one, 0.0),
        scale * (cosine * of_a + sine * of_z),
        scale * (of_a - cosine / sine * of_z),
        scale * (cosine**2 * of_aa + mixed + sine**2 * of_zz),
        scale * (cosine * sine * (of_aa - of_zz) + (sine**2 - cosine**2) * of_az),
        scale * (sine**2 * of_aa - mixed + cosine**2 * of_zz),
    )


@compiled
def _nonlinear_output(law: NonlinearOutput, z: float) -> FieldMoments:
    one, of_y, of_yy, of_z, of_yz, of_zz = integrate_over_field(law, law.scale * z)
    share = law.across / law.width
    sums = one, of_y, of_yy, share * of_z, share * of_yz, share * share * of_zz
    return _turned(law.excess, law.across, law.scale, sums)


@vectorised
def _listed_labels(law: ListedLabels, z: float) -> FieldMoments:
    one = of_a = of_aa = of_z = of_az = of_zz = 0.0
    for i in range(law.fields.size):
        a = law.fields[i]
        d = (z - law.cosine * a) / law.sine
        term = law.weights[i] * bell(d)
        one, of_a, of_aa = one + term, of_a + term * a, of_aa + term * a * a
        of_z, of_az, of_zz = of_z + term * d, of_az + term * a * d, of_zz + term * (d * d - 1)
    return _turned(law.cosine, law.sine, 1 / law.sine, (one, of_a, of_aa, of_z, of_az, of_zz))


_FUNCTIONS = {
    ClosedFormLabels: _closed_form_labels,
    TabulatedLabels: _tabulated_labels,
    ListedLabels: _listed_labels,
    LinearOutput: _linear_output,
    NonlinearOutput: _nonlinear_output,
}


def moments(law: Any, z: float) -> FieldMoments:
    """Evaluate any of the records above. A loop compiles only the kind that it meets."""
    return _FUNCTIONS[type(law)](law, z)


@overload(moments)
def _compiled_moments(law, z):  # type: ignore[no-untyped-def] # numba compares the signatures.
    function = _FUNCTIONS[law.instance_class]
    return lambda law, z: function(law, z)


@cached_jit()
def densities(law: Any, points: Floats) -> Floats:
    """The density of z at each of a vector of points."""
    values = np.empty(points.size)
    for i in range(points.size):
        values[i] = moments(law, points[i]).density
    return values
