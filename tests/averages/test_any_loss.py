"""Losses of the field and the label, any mean, and the Bayes student, against plain sums."""

import math
import pickle

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import fsolve
from scipy.special import expit, ndtr

from numerics import (
    Clusters,
    Conditional,
    InputError,
    Mixture,
    NoSolutionError,
    Teacher,
    Unlabelled,
    generate,
)
from numerics.averages import Averager, bayes_averages, bayes_force, errors, mean_of
from tests.model.teachers import CAUCHY, LAPLACE, TEACHERS
from theory import Potential, catalog
from theory.symbols import h, label, lam, y

COUNTS = Teacher(labels=Conditional(stats.poisson, mu=sp.exp(y / 2)))
RARE = Teacher(probability=1 / (1 + sp.exp(2 - 2 * y)))
POISSON = catalog.poisson().effective(beta=sp.oo)
SMOOTH = Potential(h**2 / 2 + h * sp.sin(label) / 3 + sp.log(sp.cosh(h - label / 2)))
R, D, X, B = 0.7, 0.3, 0.6, -0.2


def legendre(*edges, order=30):
    points, weights = np.polynomial.legendre.leggauss(order)
    half = np.diff(edges)[:, None] / 2
    return np.ravel(np.array(edges[:-1])[:, None] + half * (1 + points)), np.ravel(half * weights)


def weighted(law, *edges, order=30):
    points, weights = legendre(*edges, order=order)
    return points, weights * law.pdf(points)


Y, Y_WEIGHTS = weighted(stats.norm, -8, -2, 0, 2, 8, order=20)
Z, Z_WEIGHTS = weighted(stats.norm, -7, 7, order=40)


def given_y(labels, chances):
    """Fields, labels and weights. The labels of each field lie along the second axis."""
    return np.broadcast_arrays(Y[:, None], labels, Y_WEIGHTS[:, None] * chances)


def additive(output, noise, weights):
    return given_y(output[:, None] + noise, weights)


def clustered():
    signs = np.array([[1.0], [-1.0]])
    return np.broadcast_arrays(Y + 0.8 * signs, signs, Y_WEIGHTS * np.array([[0.3], [0.7]]))


def gamma_labels():
    roots, weights = legendre(0, 1.5, 3, 5.5)
    scales = 1 + np.tanh(Y[:, None]) / 2
    return given_y(scales * roots**2, weights * 2 * roots * stats.gamma(0.5).pdf(roots**2))


def unlabelled(law, *edges):
    fields, weights = weighted(law, *edges)
    return fields, 0 * fields, weights


KS = np.arange(70.0)
LAPLACIAN = weighted(stats.laplace(0, 0.5), -12, -3, 0, 3, 12, order=20)
SUMS = {
    "rare class": (RARE, given_y([1, -1], expit(np.outer(2 * Y - 2, [1, -1])))),
    "sign": (Teacher(0.1), given_y([1, -1], 0.5 + 0.4 * np.outer(np.sign(Y), [1, -1]))),
    "clusters": (Clusters(0.8, share=0.3), clustered()),
    "counts": (COUNTS, given_y(KS, stats.poisson.pmf(KS, np.exp(Y / 2)[:, None]))),
    "gamma": (
        Teacher(labels=Conditional(stats.gamma, a=0.5, scale=1 + sp.tanh(y) / 2)),
        gamma_labels(),
    ),
    "noiseless line": (Teacher(output=2 * y + 1), additive(2 * Y + 1, 0.0, 1.0)),
    "noisy line": (Teacher(output=1 - y, noise=0.4), additive(1 - Y, 0.4 * Z, Z_WEIGHTS)),
    "exact or Laplace": (
        Teacher(output=y, noise=Mixture((0.5, 0), (0.5, stats.laplace(0, 0.5)))),
        additive(Y, np.append(0, LAPLACIAN[0]), np.append(1, LAPLACIAN[1]) / 2),
    ),
    "modulus": (Teacher(output=abs(y)), additive(abs(Y), 0.0, 1.0)),
    "noisy modulus": (Teacher(output=abs(y), noise=0.3), additive(abs(Y), 0.3 * Z, Z_WEIGHTS)),
    "no labels": (
        Unlabelled(stats.laplace(0.5)),
        unlabelled(stats.laplace(0.5), -30, -4, 0.5, 5, 30),
    ),
}


def examples(name):
    """The teacher, and y/√T, the label, z and the weight of each term of a sum."""
    teacher, (fields, labels, weights) = SUMS[name]
    arrays = fields[..., None], 1.0 * labels[..., None], Z, weights[..., None] * Z_WEIGHTS
    return teacher, *(array.ravel() for array in np.broadcast_arrays(*arrays))


@pytest.mark.parametrize("name", SUMS)
def test_the_averages_of_any_loss_equal_a_plain_sum(name):
    teacher, fields, labels, z, weights = examples(name)
    V = SMOOTH if teacher.has_labels else Potential(SMOOTH.expr.subs(label, 1))
    E, root = V.effective(beta=sp.oo), math.sqrt(teacher.modes.variance)
    scores = R / root * fields + math.sqrt(D) * z
    value, slope, K = generate(E)(scores + B, X, **({"label": labels} if V.has_label else {}))
    terms = {
        "E": value,
        "FF": slope**2,
        "sigmaF": -slope,
        "tF": -(scores + B) * slope,
        "hF": -scores * slope,
        "yF": -root * fields * slope,
        "signal": R * K - root * fields * slope,
        "K": K,
        "KK": K**2,
    }
    found = Averager.of(E, teacher)(R, D, X, B)
    expected = {key: weights @ term for key, term in terms.items()}
    assert {key: getattr(found, key) for key in terms} == pytest.approx(
        expected, rel=2e-7, abs=1e-8
    )
    nodes = Averager.of(E, teacher).nodes(R, D, X, B)
    excess = R / root - teacher.channel.baseline
    along, across = excess * fields + math.sqrt(D) * z, math.sqrt(D) * fields - excess * z
    squares = [nodes.along_along, nodes.along_across, nodes.across_across] @ nodes.K
    expected = [along**2, along * across, across**2] @ (weights * K) / (excess**2 + D)
    assert_allclose(squares, expected, rtol=1e-6, atol=1e-8)
    assert nodes.weight @ (nodes.label * nodes.F) == pytest.approx(
        -weights @ (labels * slope), 1e-6
    )


@pytest.mark.parametrize(
    "name", ["sign", "clusters", "counts", "noisy line", "modulus", "no labels"]
)
def test_any_mean_equals_a_plain_sum(name):
    teacher, fields, labels, z, weights = examples(name)
    root, own = math.sqrt(teacher.modes.variance), label if teacher.has_labels else 0
    scores = R * fields + math.sqrt(D) * z + B
    E = Potential(SMOOTH.expr.subs(label, own)).effective(beta=sp.oo)
    learnt = scores - X * generate(E)(scores, X, **({"label": labels} if own else {}))[1]
    student = teacher, R - teacher.channel.baseline, D, B
    exprs = [sp.cos(h) * own + h, (h - y) ** 2 + own * y, sp.atan(h * y / 4) + own]
    for expr in exprs[:2] if name in ("counts", "noisy line") else exprs:  # The last is slow there.
        at = sp.lambdify((h, label, y), expr)
        found = mean_of(expr, *student), mean_of(expr, *student, (E, X))
        expected = [weights @ at(each, labels, root * fields) for each in (scores, learnt)]
        assert_allclose(found, expected, rtol=3e-7)


@pytest.mark.parametrize(
    ("V", "teacher"),
    [
        (catalog.hinge(), Teacher(0.1)),
        (catalog.step(1), TEACHERS["biased"]),
        (catalog.huber(0), TEACHERS["tanh"]),
        (catalog.huber(0), CAUCHY),
        (Potential(abs(lam)), COUNTS),
    ],
)
@pytest.mark.parametrize("D", [0.3, 1e-10])
def test_a_loss_in_lam_gives_the_same_written_in_h(V, teacher, D):
    is_margin = teacher.task == "classification"
    written = Potential(V.expr.subs(lam, label * h if is_margin else h - label))
    own, other = (Averager.of(each.effective(sp.oo), teacher)(R, D, X, B) for each in (V, written))
    same = {"F": 0, "tF": 0}
    assert_allclose(other._replace(**same), own._replace(**same), rtol=1e-7, atol=1e-9)


def test_labels_far_out_in_a_tail_cost_the_others_no_digits():
    teacher = Teacher(labels=Conditional(stats.cauchy, loc=y))
    E = catalog.huber(0).effective(sp.oo)
    found, expected = (Averager.of(E, each)(R, D, 0.01) for each in (teacher, CAUCHY))
    assert_allclose([found.FF, found.K, found.yF], [expected.FF, expected.K, expected.yF], 1e-8)


@pytest.mark.parametrize("D", [0.0, 1e-40])
def test_a_student_without_weights_still_resolves_the_labels(D):
    teacher, expr = Teacher(output=y**2), abs(2 * h - label)
    fields, weights = weighted(stats.norm, -9, -3, -1, 1, 3, 9)
    assert mean_of(expr, teacher, 0.0, D, 0.5) == pytest.approx(weights @ abs(1 - fields**2), 1e-8)
    found = Averager.of(Potential(expr).effective(sp.oo), teacher)(0.0, D, 1e-30, 0.5)
    assert found.sigmaF == pytest.approx(2 * (1 - 2 * (2 * ndtr(1) - 1)), 1e-7)


def test_kinks_that_move_with_the_label_are_followed():
    """V = |2h − label| is 2|h − label/2|, a loss of the residual under half the output."""
    V, halved = Potential(abs(2 * h - label)), Potential(2 * abs(lam))
    for output, noise, D in [(sp.tanh(y), 0.3, 0.1), (abs(y), 0, 1e-6), (y, 0, 1e-12)]:
        teachers = Teacher(output=2 * output, noise=2 * noise), Teacher(output=output, noise=noise)
        found, expected = (
            Averager.of(loss.effective(sp.oo), teacher)(1.0, D, math.sqrt(D))
            for loss, teacher in zip((V, halved), teachers, strict=True)
        )
        for name in ("E", "FF", "K", "yF", "hF"):
            assert getattr(found, name) == pytest.approx(getattr(expected, name), 1e-6, 1e-9), name


def fixed_point(E, teacher, alpha, ridge, start):
    average = Averager.of(E, teacher)

    def change(point):
        R, q, x, *b = point
        mean = average(R, q - R**2, x, *b)
        new = alpha * x * mean.signal, R**2 + alpha * x**2 * mean.FF, 1 / (ridge + alpha * mean.K)
        return [*np.subtract(new, point[:3]), mean.sigmaF][: len(point)]

    return fsolve(change, start, xtol=1e-11)


def test_poisson_regression_and_class_weights_have_their_fixed_points():
    found = fixed_point(POISSON, COUNTS, 3, 0.5, [0.4, 0.4, 0.4])
    assert_allclose(found, [0.39834714, 0.42013012, 0.35462282], rtol=1e-7)
    E = catalog.weighted(catalog.logistic(), positive=4, negative=1).effective(sp.oo)
    R, q, _, b = fixed_point(E, RARE, 3, 0.1, [1.8, 7, 2, -1.4])
    assert_allclose([R, q, b], [1.84446579, 7.11875015, -1.36457796], rtol=1e-7)
    wrong = RARE.channel.class_errors(R, q - R**2, b)
    assert_allclose([wrong[1], wrong[-1]], [0.4202580, 0.2247095], rtol=1e-6)


@pytest.mark.parametrize("slope", [1.5])
def test_counts_too_many_to_list_are_summed(slope):
    teacher = Teacher(labels=Conditional(stats.poisson, mu=sp.exp(slope * y)))
    found = [mean_of(expr, teacher, R, D) for expr in (label * h, label**2, label > 100.5)]
    mean = math.exp(slope**2 / 2)
    fields, weights = weighted(stats.norm, *np.linspace(-8, 8, 33))
    tail = weights @ stats.poisson.sf(100, np.exp(slope * fields))
    assert_allclose(found, [R * slope * mean, mean + mean**4, tail], rtol=1e-7)


def test_indicators_are_exact():
    angle, size = math.atan2(math.sqrt(D), R) / math.pi, math.hypot(R, math.sqrt(D))
    band = ndtr(0.3001 / size) - ndtr(0.2999 / size)
    near = 2 * ndtr(1e-3 / math.hypot(R - 1, math.sqrt(D))) - 1
    for expr, teacher, expected in [
        (label * h < 0, Teacher(0.1), 0.1 + 0.8 * angle),
        (sp.Heaviside(-h * y), Teacher(0.1), angle),
        (abs(h - 0.3) < 1e-4, COUNTS, band),
        ((h - 0.3) ** 2 < 1e-8, Teacher(), band),
        (abs(h - y) < 1e-3, Teacher(output=abs(y)), near),
        (abs(label - 1) < 1e-3, Teacher(output=abs(y)), 2 * (ndtr(1.001) - ndtr(0.999))),
        (sp.Eq(label, 0), Teacher(output=sp.Max(y, 0)), 0.5),
    ]:
        assert mean_of(expr, teacher, R, D) == pytest.approx(expected, rel=1e-7), expr


def test_training_examples_sit_exactly_on_a_kink():
    """With D alone, t is normal, and the hinge moves those between 1 − x and 1 to the margin."""
    student = Teacher(), 0.0, 1.0, 0.0, (catalog.hinge().effective(sp.oo), X)
    found = [mean_of(expr, *student) for expr in (label * h < 1, lam <= 1)]
    assert_allclose(found, [ndtr(1 - X), ndtr(1)], rtol=1e-9)


@pytest.mark.parametrize("V", [Potential(lam**2 / 2), Potential((h - label) ** 2 / 2)], ids=str)
def test_thermal_means_of_least_squares_are_normal(V):
    teacher, beta = Teacher(output=y, noise=0.5), 2
    variance = ((R - 1) ** 2 + D + 0.25) / (1 + X) ** 2 + X / beta / (1 + X)
    student = teacher, R - 1, D, 0.0, (V.effective(beta), X)
    found = [mean_of(expr, *student) for expr in (V, lam > 0.4, h * y)]
    expected = variance / 2, ndtr(-0.4 / math.sqrt(variance)), (R + X) / (1 + X)
    assert_allclose(found, expected, rtol=1e-7)


def test_the_errors_of_a_loss_in_h_compare_the_fields():
    mean_loss = math.exp((R**2 + D) / 2) - R * math.exp(1 / 8) / 2
    found = errors(catalog.poisson(), COUNTS, np.array([R]), np.array([D]))
    assert_allclose(found, [[(R - 1) ** 2 + D], [mean_loss]], rtol=1e-8)
    phase = Potential((h**2 - label) ** 2), Teacher(output=y**2)
    assert errors(*phase, -R, D).error == pytest.approx((R - 1) ** 2 + D)
    found = errors(Potential(-(h**2)), Unlabelled(stats.norm(0, 2)), -0.5, 0.75)
    assert_allclose(found, [1 / 3, -1.75])
    assert errors(Potential((h - label) ** 2), CAUCHY, R, D).test_error == math.inf
    assert mean_of(catalog.hard_wall(), Teacher(), R, D) == math.inf


@pytest.mark.parametrize(
    ("expr", "teacher", "error", "words"),
    [
        (h - label, CAUCHY, NoSolutionError, "does not exist"),
        (lam**3, Teacher(output=y, noise=stats.t(3)), NoSolutionError, "does not exist"),
        (label**4, Teacher(output=y, noise=stats.t(3)), NoSolutionError, "does not exist"),
        (sp.exp(h - label), LAPLACE, NoSolutionError, "mean"),
        (sp.exp(h**2), Teacher(), NoSolutionError, "mean"),
        (sp.log(h), Teacher(), InputError, "undefined"),
        (h * sp.Symbol("a"), Teacher(), InputError, "also has a"),
        (label, Unlabelled(stats.norm()), InputError, "no labels"),
    ],
)
def test_a_mean_that_does_not_exist_is_refused(expr, teacher, error, words):
    with pytest.raises(error, match=words):
        mean_of(expr, teacher, R, D)


def test_labels_outside_the_domain_of_a_loss_are_refused():
    for teacher in (Teacher(), Teacher(output=y)):
        with pytest.raises(InputError, match="outside the domain"):
            Averager.of(POISSON, teacher)
    with pytest.raises(InputError, match="no labels"):
        Averager.of(POISSON, Unlabelled(stats.norm()))


def over_t(function, q, *cuts):
    points, weights = weighted(stats.norm, *np.union1d(np.linspace(-8, 8, 17), cuts))
    return weights @ function(math.sqrt(q) * points)


@pytest.mark.parametrize("gap", [1.0, 0.4, 1e-12])
def test_the_bayes_student_of_the_usual_teachers_has_closed_forms(gap):
    q, root = 1 - gap, math.sqrt(gap)
    cuts = root * np.arange(-12, 13).clip(-8 / root, 8 / root)
    FF = over_t(
        lambda t: (
            2 * np.exp(2 * stats.norm.logpdf(t / root) - stats.norm.logcdf(t / root).clip(-200))
        ),
        q,
        *cuts,
    )
    log_Z = over_t(lambda t: 2 * ndtr(t / root) * stats.norm.logcdf(t / root), q, *cuts)
    for teacher in (Teacher(), Teacher(output=sp.sign(y)), Teacher(probability=sp.Heaviside(y))):
        assert_allclose(bayes_averages(teacher, q, gap), [FF / gap, log_Z], rtol=1e-7)
    for noise in (0, 0.3):
        teacher, variance = Teacher(output=1 - 2 * y, noise=noise), 4 * gap + noise**2
        expected = 4 / variance, -math.log(2 * math.pi * math.e * variance) / 2
        assert_allclose(bayes_averages(teacher, q, gap), expected, rtol=1e-8)


@pytest.mark.parametrize("q", [1e-8, 0.5, 0.999])
def test_the_bayes_student_of_a_modulus_weighs_both_signs(q):
    gap, teacher = 1 - q, Teacher(output=abs(y))

    def force(t, fields):
        return (fields * np.tanh(fields * t / gap) - t) / gap

    z, weights = weighted(stats.norm, *np.linspace(-8, 8, 17))
    cuts = math.sqrt(gap) * np.arange(-7, 8)
    FF = over_t(
        lambda t: force(t[:, None], t[:, None] + math.sqrt(gap) * z) ** 2 @ weights, q, *cuts
    )
    assert pytest.approx(FF, rel=1e-7) == bayes_averages(teacher, q, gap).FF
    t, labels = math.sqrt(q) * np.array([0.3, -1.0]), np.array([0.31, 0.98])
    assert_allclose(bayes_force(teacher, t, gap, labels)[0], force(t, labels), rtol=1e-7)


@pytest.mark.parametrize(
    "teacher",
    [
        COUNTS,
        RARE,
        LAPLACE,
        TEACHERS["noiseless rectifier"],
        TEACHERS["tanh"],
        Teacher(output=y**3 - 2 * y),
        Teacher(labels=Conditional(stats.norm, scale=sp.exp(y / 3)), weights=[2]),
    ],
    ids=str,
)
def test_the_bayes_force_is_the_slope_of_the_entropy(teacher):
    """d⟨ln Z⟩/dq = ⟨F²⟩/2, and F has the mean square ⟨K⟩ over drawn examples."""
    T, step, rng = teacher.modes.variance, 1e-3, np.random.default_rng(0)
    below, at, above = (
        bayes_averages(teacher, q * T, (1 - q) * T) for q in 0.6 + step * np.arange(-1, 2)
    )
    assert (above.log_Z - below.log_Z) / (step * T) == pytest.approx(at.FF, rel=2e-5)
    t, rest = np.sqrt([[0.6 * T], [0.4 * T]]) * rng.standard_normal((2, 400))
    F, K = bayes_force(teacher, t, 0.4 * T, teacher.label(t + rest, rng))
    for samples in (F**2, K):
        assert abs(samples.mean() - at.FF) < 4.5 * stats.sem(samples)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Conditional(stats.poisson(2)), "not frozen"),
        (lambda: Conditional(stats.poisson, rate=y), "takes the arguments mu, loc"),
        (lambda: Teacher(labels=Conditional(stats.poisson, mu=y + 5)), "at y = -5.0"),
        (lambda: Teacher(labels=Conditional(stats.norm, scale=y + 20)), "at y = -20"),
        (lambda: Teacher(labels=Conditional(stats.bernoulli, p=sp.exp(y))), "p = 1.0"),
        (lambda: Teacher(labels=Conditional(stats.norm, loc=y), noise=1), "takes no"),
        (lambda: Teacher(labels=[1, 2]), "from_data"),
        (lambda: Unlabelled(stats.t), "frozen"),
    ],
)
def test_faulty_labels_are_refused_where_they_are_written(make, words):
    with pytest.raises(InputError, match=words):
        make()


@pytest.mark.parametrize(
    "teacher",
    [
        Teacher(labels=Conditional(stats.binom, n=5, p=1 / (1 + sp.exp(-y)))),
        Teacher(labels=Conditional(stats.beta, a=sp.exp(y / 4), b=2)),
        Teacher(labels=Conditional(stats.uniform, loc=y, scale=1 + abs(y))),
        Teacher(labels=Conditional(stats.t, df=5, loc=y**2 / 2)),
        Unlabelled(Mixture((0.3, -1), (0.7, stats.norm(1, 0.5)))),
    ],
    ids=str,
)
def test_a_teacher_draws_the_examples_that_it_averages_over(teacher):
    X, labels, truth = teacher.sample(4, 50_000)
    scores, own = X @ truth / 2, label if teacher.has_labels else 0
    expr = sp.tanh(h - own / 3)
    samples = sp.lambdify((h, label), expr)(scores, labels)
    found = mean_of(expr, teacher, 1.0, 1e-8)
    assert abs(samples.mean() - found) < 4.5 * stats.sem(samples)
    if teacher.has_labels:
        squares = (scores - labels) ** 2
        assert abs(squares.mean() - teacher.channel.errors(1.0, 0.0).test_error) < 4.5 * stats.sem(
            squares
        )
    copy = pickle.loads(pickle.dumps(teacher))
    assert copy == teacher and hash(copy) == hash(teacher) and "0x" not in repr(copy)
