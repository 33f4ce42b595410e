"""Special functions in double precision, accurate in their tails.

They are plain Python on floats, so that `lambdify` can call them and they can be compiled.
"""

import math

ROOT_HALF = math.sqrt(0.5)
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
PEAK = 1 / math.sqrt(2 * math.pi)

# Ten-point Gauss-Legendre rule on [−1, 1], positive half.
NODES = (
    0.14887433898163122,
    0.4333953941292472,
    0.6794095682990244,
    0.8650633666889845,
    0.9739065285171717,
)
WEIGHTS = (
    0.29552422471475287,
    0.26926671930999635,
    0.21908636251598204,
    0.1494513491505806,
    0.06667134430868814,
)
NEGLIGIBLE = 48.0  # exp(−48) adds nothing to a mass or a second moment

Triple = tuple[float, float, float]


def normal_tail(u: float) -> tuple[float, float, float, float, float, float]:
    """Return ln Φ, f = φ/Φ, k = f(f + u), ln Φ + min(u, 0)²/2, f + min(u, 0) and 1 − k.

    The last three are the log mass, mean and variance of the normal density above −u, measured
    from its highest point.
    """
    if u < -3.0:
        # Laplace's continued fraction f = z + 1/(z + 2/(z + 3/(z + ...))), without divisions.
        inverse = -1.0 / u
        square = inverse * inverse
        top, bottom = 0.0, 1.0
        for term in range(8 + int(60.0 * inverse + 400.0 * square), 1, -1):
            top, bottom = term * bottom, bottom + square * top
        rest = inverse * top / bottom
        gap = 1.0 / (rest - u)
        scaled = -math.log(gap - u) - LOG_ROOT_2PI
        variance = gap * (rest - gap)
        return scaled - 0.5 * u * u, gap - u, 1.0 - variance, scaled, gap, variance
    outside = 0.5 * math.erfc(abs(u) * ROOT_HALF)
    below = min(u, 0.0)
    mass, lost = (outside, 0.0) if u < 0.0 else (1.0 - outside, (1.0 - (1.0 - outside)) - outside)
    inverse = 1.0 / mass
    log_mass = math.log(mass) + lost * inverse  # This puts back what rounding took from mass.
    mills = PEAK * math.exp(-0.5 * u * u) * inverse
    shrinkage = mills * (mills + min(u, 40.0))
    scaled = log_mass + 0.5 * below * below
    return log_mass, mills, shrinkage, scaled, mills + below, 1.0 - shrinkage


def _gauss_moments(slope: float, bend: float, start: float, end: float, panels: int) -> Triple:
    """Mass, mean and variance of exp(−slope·z − bend·z²/2) where it varies little."""
    half = 0.5 * (end - start) / panels
    mass = first = second = 0.0
    for panel in range(panels):
        for i in range(10):
            offset = 2 * panel + 1 + (NODES[i // 2] if i % 2 else -NODES[i // 2])
            z = start + half * offset
            weight = WEIGHTS[i // 2] * math.exp(-z * (slope + 0.5 * bend * z))
            mass += weight
            first += weight * offset
            second += weight * offset * offset
    mean = first / mass
    return half * mass, start + half * mean, half * half * (second / mass - mean * mean)


def _falling_moments(slope: float, bend: float, width: float) -> Triple:
    """Mass, mean and variance of exp(−slope·z − bend·z²/2), which falls on [0, width]."""
    rise = width * (slope + 0.5 * bend * width)
    if bend > 0.0 and rise > 1.0:
        root = math.sqrt(bend)
        length = width * root
        # The window is the tail that starts at its near end, less the one at its far end.
        _, _, _, near_log, near_mean, near_variance = normal_tail(-slope / root)
        _, _, _, far_log, far_mean, far_variance = normal_tail(-slope / root - length)
        lost = math.exp(far_log - near_log - rise)
        far_mean += length
        mean = (near_mean - lost * far_mean) / (1.0 - lost)
        second = (near_variance + near_mean**2 - lost * (far_variance + far_mean**2)) / (1.0 - lost)
        mass = math.exp(near_log + LOG_ROOT_2PI) * (1.0 - lost) / root
        return mass, mean / root, (second - mean * mean) / bend
    if rise > NEGLIGIBLE:
        rise = NEGLIGIBLE
        width = 2.0 * rise / (slope + math.sqrt(max(slope * slope + 2.0 * bend * rise, 0.0)))
    return _gauss_moments(slope, bend, 0.0, width, 1 + int(0.5 * rise) if rise > 0.0 else 1)


def window(
    left: float, right: float, excess: float, width: float
) -> tuple[float, float, float, float, float]:
    """Moments of exp(−h(z))/√(2π) on an interval, for a quadratic h of either curvature.

    h has slopes `left` and `right` at the ends, h″ = 1 + `excess`, and its lowest value is 0.
    Returns where that lowest point is (−1 left end, 0 inside, 1 right end), the log mass, the mean
    measured from that point, the variance, and one minus the variance.
    """
    bend = 1.0 + excess
    if left < 0.0 < right and bend > 0.0:
        root = math.sqrt(bend)
        low, high = left / root, right / root
        if high - low > 1.0:
            outside = 0.5 * (math.erfc(-low * ROOT_HALF) + math.erfc(high * ROOT_HALF))
            at_low = PEAK * math.exp(-0.5 * low * low) / (1.0 - outside)
            at_high = PEAK * math.exp(-0.5 * high * high) / (1.0 - outside)
            mean = at_low - at_high
            lost = mean * mean + high * at_high - low * at_low
            log_mass = math.log1p(-outside) - 0.5 * math.log1p(excess)
            return 0.0, log_mass, mean / root, (1.0 - lost) / bend, (excess + lost) / bend
        anchor = 0.0
        mass, mean, variance = _gauss_moments(0.0, bend, left / bend, left / bend + width, 1)
    else:
        anchor = -1.0 if left + right >= 0.0 else 1.0
        near, far = (left, right) if anchor < 0.0 else (-right, -left)
        if far >= 0.0 or bend >= 0.0:
            mass, mean, variance = _falling_moments(near, bend, width)
        else:  # h has a maximum inside, and so a second minimum at the far end.
            mass, mean, variance = _falling_moments(near, bend, width * near / (near - far))
            other, depth, spread = _falling_moments(-far, bend, width * far / (far - near))
            other *= math.exp(-0.5 * width * (near + far))
            own, share = mass / (mass + other), other / (mass + other)
            distance = width - depth - mean
            variance = own * variance + share * spread + own * share * distance * distance
            mass, mean = mass + other, mean + share * distance
        mean *= -anchor
    return anchor, math.log(mass) - LOG_ROOT_2PI, mean, variance, 1.0 - variance


def normal_window(u: float, width: float) -> Triple:
    """Return ln[Φ(u) − Φ(u − width)], its slope in u, and minus its second derivative."""
    anchor, log_mass, mean, _, shrinkage = window(-u, width - u, 0.0, width)
    lowest = -u if anchor < 0.0 else width - u if anchor > 0.0 else 0.0
    return log_mass - 0.5 * lowest * lowest, lowest + mean, shrinkage


def unit_window(p: float, q: float) -> Triple:
    """Log mass, mean and variance of exp(−p·z − q·z²/2) on [0, 1]."""
    anchor, log_mass, mean, variance, _ = window(p, p + q, q - 1.0, 1.0)
    lowest = 0.0 if anchor < 0.0 else 1.0 if anchor > 0.0 else -p / q
    return log_mass + LOG_ROOT_2PI - lowest * (p + 0.5 * q * lowest), lowest + mean, variance


def logistic(u: float) -> Triple:
    """Return ln(1 + eᵘ), 1/(1 + e⁻ᵘ) and 1/(1 + eᵘ)."""
    small = math.exp(-abs(u))
    total = 1.0 + small
    large = 1.0 / total
    tail = math.log(total) + (small - (total - 1.0)) * large  # This is log1p(small), but faster.
    small *= large
    # Compiled code can choose between single numbers without a branch, which it would mispredict.
    return max(u, 0.0) + tail, large if u > 0.0 else small, small if u > 0.0 else large


def squareplus(u: float) -> tuple[float, float]:
    """Return u + √(1 + u²) and its slope. At −u, they are its inverse and 2 less that slope."""
    root = math.hypot(1.0, u)
    large = root + abs(u)
    slope = 1.0 / large / root
    return large if u > 0.0 else 1.0 / large, 2.0 - slope if u > 0.0 else slope


def wright_omega(z: float) -> tuple[float]:
    """Return W(eᶻ), the root of w + ln w = z, without forming eᶻ where it would overflow."""
    if z < -40.0:
        return (math.exp(z),)
    w = logistic(z)[0]
    w *= 1.0 - math.log1p(w) / (2.0 + w)
    for _ in range(2):  # Halley's method cubes the error, which starts below 2%.
        residual = z - math.log(w) - w if z > 0.0 else math.log(math.exp(z) / w) - w
        step = residual / (1.0 + w)
        w += w * step / (1.0 - 0.5 * step / (1.0 + w))
    return (w,)


def lambert_w(u: float) -> tuple[float]:
    """Return Lambert's W(u) on its principal branch, and NaN below −1/e."""
    if u > 0.0:
        return wright_omega(math.log(u))
    if not math.e * u + 1.0 > 0.0:
        return (-1.0 if math.e * u + 1.0 == 0.0 else math.nan,)
    root = math.sqrt(2.0 * (math.e * u + 1.0))
    w = u * math.e / (1.0 + 1.0 / (1.0 / root - ROOT_HALF + 1.0 / (math.e - 1.0)))
    for _ in range(3):
        residual = w - u * math.exp(-w)
        w -= residual / (1.0 + w - 0.5 * residual * (2.0 + w) / (1.0 + w))
    return (w,)
