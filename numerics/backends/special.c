/* Special functions, accurate in their tails: the C99 form of theory/precise/special.py. */
#include <math.h>

typedef struct { double at[6]; } Results;

#define ROOT_HALF 0.70710678118654752
#define LOG_ROOT_2PI 0.91893853320467274
#define PEAK 0.39894228040143268
#define NEGLIGIBLE 48.0

/* Unlike fmax and fmin, these pass NaN on. */
static inline double maximum(double a, double b) { return a > b || isnan(a) ? a : b; }
static inline double minimum(double a, double b) { return a < b || isnan(a) ? a : b; }

/* ln Phi, f = phi/Phi, k = f(f + u), ln Phi + min(u, 0)^2/2, f + min(u, 0) and 1 - k. */
static inline Results normal_tail(double u) {
    if (u < -3.0) {
        const double inverse = -1.0 / u, square = inverse * inverse;
        double top = 0.0, bottom = 1.0;
        for (int term = 8 + (int) (60.0 * inverse + 400.0 * square); term > 1; term--) {
            const double next = bottom + square * top;
            top = term * bottom;
            bottom = next;
        }
        const double rest = inverse * top / bottom, gap = 1.0 / (rest - u);
        const double scaled = -log(gap - u) - LOG_ROOT_2PI, variance = gap * (rest - gap);
        return (Results) {{scaled - 0.5 * u * u, gap - u, 1.0 - variance, scaled, gap, variance}};
    }
    const double outside = 0.5 * erfc(fabs(u) * ROOT_HALF), below = minimum(u, 0.0);
    const double log_mass = u < 0.0 ? log(outside) : log1p(-outside);
    const double mills = PEAK * exp(-0.5 * u * u) / (u < 0.0 ? outside : 1.0 - outside);
    const double k = mills * (mills + minimum(u, 40.0));
    return (Results) {{log_mass, mills, k, log_mass + 0.5 * below * below, mills + below, 1.0 - k}};
}

/* Mass, mean and variance of exp(-slope z - bend z^2/2) where it varies little. */
static inline Results gauss_moments(double slope, double bend, double start, double end, int panels) {
    static const double nodes[] = {0.14887433898163122, 0.4333953941292472, 0.6794095682990244,
                                   0.8650633666889845, 0.9739065285171717};
    static const double weights[] = {0.29552422471475287, 0.26926671930999635, 0.21908636251598204,
                                     0.1494513491505806, 0.06667134430868814};
    const double half = 0.5 * (end - start) / panels;
    double mass = 0.0, first = 0.0, second = 0.0;
    for (int panel = 0; panel < panels; panel++) {
        for (int i = 0; i < 10; i++) {
            const double offset = 2 * panel + 1 + (i % 2 ? nodes[i / 2] : -nodes[i / 2]);
            const double z = start + half * offset;
            const double weight = weights[i / 2] * exp(-z * (slope + 0.5 * bend * z));
            mass += weight;
            first += weight * offset;
            second += weight * offset * offset;
        }
    }
    const double mean = first / mass;
    return (Results) {{half * mass, start + half * mean, half * half * (second / mass - mean * mean)}};
}

/* The same for a weight that falls, by any amount, on [0, width]. */
static inline Results falling_moments(double slope, double bend, double width) {
    double rise = width * (slope + 0.5 * bend * width);
    if (bend > 0.0 && rise > 1.0) {
        const double root = sqrt(bend), length = width * root;
        const Results from = normal_tail(-slope / root), to = normal_tail(-slope / root - length);
        const double lost = exp(to.at[3] - from.at[3] - rise), beyond = to.at[4] + length;
        const double mean = (from.at[4] - lost * beyond) / (1.0 - lost);
        const double second = (from.at[5] + from.at[4] * from.at[4]
                               - lost * (to.at[5] + beyond * beyond)) / (1.0 - lost);
        const double mass = exp(from.at[3] + LOG_ROOT_2PI) * (1.0 - lost) / root;
        return (Results) {{mass, mean / root, (second - mean * mean) / bend}};
    }
    if (rise > NEGLIGIBLE) {
        rise = NEGLIGIBLE;
        width = 2.0 * rise / (slope + sqrt(maximum(slope * slope + 2.0 * bend * rise, 0.0)));
    }
    return gauss_moments(slope, bend, 0.0, width, rise > 0.0 ? 1 + (int) (0.5 * rise) : 1);
}

/* For exp(-h) on an interval, with h' = left and right at the ends and h'' = 1 + excess:
 * the place of the lowest h (-1, 0 or 1), the log mass, the mean from there, the variance,
 * and one minus the variance. */
static inline Results window(double left, double right, double excess, double width) {
    const double bend = 1.0 + excess;
    double anchor = 0.0;
    Results m;
    if (left < 0.0 && 0.0 < right && bend > 0.0) {
        const double root = sqrt(bend), low = left / root, high = right / root;
        if (high - low > 1.0) {
            const double outside = 0.5 * (erfc(-low * ROOT_HALF) + erfc(high * ROOT_HALF));
            const double at_low = PEAK * exp(-0.5 * low * low) / (1.0 - outside);
            const double at_high = PEAK * exp(-0.5 * high * high) / (1.0 - outside);
            const double mean = at_low - at_high, lost = mean * mean + high * at_high - low * at_low;
            return (Results) {{0.0, log1p(-outside) - 0.5 * log1p(excess), mean / root,
                               (1.0 - lost) / bend, (excess + lost) / bend}};
        }
        m = gauss_moments(0.0, bend, left / bend, left / bend + width, 1);
    } else {
        anchor = left + right >= 0.0 ? -1.0 : 1.0;
        const double from = anchor < 0.0 ? left : -right, to = anchor < 0.0 ? right : -left;
        if (to >= 0.0 || bend >= 0.0) {
            m = falling_moments(from, bend, width);
        } else {
            const Results a = falling_moments(from, bend, width * from / (from - to));
            const Results b = falling_moments(-to, bend, width * to / (to - from));
            const double other = b.at[0] * exp(-0.5 * width * (from + to)), mass = a.at[0] + other;
            const double own = a.at[0] / mass, share = other / mass;
            const double distance = width - b.at[1] - a.at[1];
            m = (Results) {{mass, a.at[1] + share * distance,
                            own * a.at[2] + share * b.at[2] + own * share * distance * distance}};
        }
        m.at[1] *= -anchor;
    }
    return (Results) {{anchor, log(m.at[0]) - LOG_ROOT_2PI, m.at[1], m.at[2], 1.0 - m.at[2]}};
}

/* ln[Phi(u) - Phi(u - width)], its slope in u, and minus its second derivative. */
static inline Results normal_window(double u, double width) {
    const Results w = window(-u, width - u, 0.0, width);
    const double lowest = w.at[0] < 0.0 ? -u : w.at[0] > 0.0 ? width - u : 0.0;
    return (Results) {{w.at[1] - 0.5 * lowest * lowest, lowest + w.at[2], w.at[4]}};
}

/* Log mass, mean and variance of exp(-p z - q z^2/2) on [0, 1]. */
static inline Results unit_window(double p, double q) {
    const Results w = window(p, p + q, q - 1.0, 1.0);
    const double lowest = w.at[0] < 0.0 ? 0.0 : w.at[0] > 0.0 ? 1.0 : -p / q;
    return (Results) {{w.at[1] + LOG_ROOT_2PI - lowest * (p + 0.5 * q * lowest),
                       lowest + w.at[2], w.at[3]}};
}

/* ln(1 + exp(u)), 1/(1 + exp(-u)) and 1/(1 + exp(u)). */
static inline Results logistic(double u) {
    const double tiny = exp(-fabs(u)), large = 1.0 / (1.0 + tiny);
    if (u > 0.0) return (Results) {{u + log1p(tiny), large, tiny * large}};
    return (Results) {{log1p(tiny), tiny * large, large}};
}

/* u + sqrt(1 + u^2) and its slope. */
static inline Results squareplus(double u) {
    const double root = hypot(1.0, u), large = root + fabs(u), slope = 1.0 / large / root;
    return u > 0.0 ? (Results) {{large, 2.0 - slope}} : (Results) {{1.0 / large, slope}};
}

/* W(exp(z)). */
static inline Results wright_omega(double z) {
    if (z < -40.0) return (Results) {{exp(z)}};
    double w = logistic(z).at[0];
    w *= 1.0 - log1p(w) / (2.0 + w);
    for (int i = 0; i < 2; i++) {
        const double step = (z > 0.0 ? z - log(w) - w : log(exp(z) / w) - w) / (1.0 + w);
        w += w * step / (1.0 - 0.5 * step / (1.0 + w));
    }
    return (Results) {{w}};
}

/* Lambert's W(u), principal branch. */
static inline Results lambert_w(double u) {
    const double e = exp(1.0);
    if (u > 0.0) return wright_omega(log(u));
    if (!(e * u + 1.0 > 0.0)) return (Results) {{e * u + 1.0 == 0.0 ? -1.0 : NAN}};
    double w = u * e / (1.0 + 1.0 / (1.0 / sqrt(2.0 * (e * u + 1.0)) - ROOT_HALF + 1.0 / (e - 1.0)));
    for (int i = 0; i < 3; i++) {
        const double residual = w - u * exp(-w);
        w -= residual / (1.0 + w - 0.5 * residual * (2.0 + w) / (1.0 + w));
    }
    return (Results) {{w}};
}
