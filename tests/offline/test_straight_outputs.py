"""Noiseless outputs with straight pieces, on which a student can fit many labels exactly."""

import numpy as np
import pytest
import sympy as sp
from scipy import optimize, stats

from numerics import (
    Conditional,
    ConvergenceError,
    Teacher,
    equilibrium,
    generate,
    simulate_equilibrium,
)
from numerics.averages import Averager
from theory import Potential, catalog
from theory.symbols import h, label, lam, y

ABSOLUTE = Potential(abs(lam))


@pytest.mark.parametrize(
    ("output", "slope", "intercept"),
    [
        (sp.Max(-2, sp.Min(2, y)), 1, 0),
        (sp.Max(0, y - 1), 0, 0),
        (sp.Max(1, y), 0, 1),
        (sp.Max(0, y / 2 + 1), 0.5, 1),
    ],
)
def test_the_absolute_loss_recovers_the_line_that_holds_most_labels(output, slope, intercept):
    model = {"teacher": Teacher(output=output), "intercept": bool(intercept)}
    found = equilibrium(ABSOLUTE, 20, **model)
    assert (found.R, found.D, found.x, found.intercept) == (slope, 0, 0, intercept)
    runs = simulate_equilibrium(ABSOLUTE, 20, dim=40, runs=2, **model)
    assert np.all(runs.D < 1e-20)
    np.testing.assert_allclose(runs.R, slope * runs.T, atol=1e-10)


def test_a_tiny_student_feels_the_labels_that_lie_on_a_kink():
    """As the ridge grows, F is 1 for y > 0. For y < 0 it is −h/x, up to the size 1."""
    alpha, ridge = 2.5, 1e8
    z = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    fields, weight = z[z < 0, None], 1 / z.size**2

    def residuals(point):
        R, deviation, x = point  # They are in units of 1/ridge.
        h = R * fields + deviation * z
        F = -np.clip(h / x, -1, 1)
        k = weight * -(z * F).sum() / deviation
        m = weight * (fields * F).sum() + stats.norm.pdf(0) + R * k
        g = weight * (F**2).sum() + 0.5
        return [R - alpha * m * x, deviation - x * np.sqrt(alpha * g), x * (1 + alpha * k) - 1]

    R, deviation, x = optimize.fsolve(residuals, [0.5, 0.5, 0.5])
    found = equilibrium(ABSOLUTE, alpha, ridge=ridge, teacher=Teacher(output=sp.Max(0, y)))
    scaled = ridge * np.ravel([found.R, np.sqrt(found.D), found.x])
    np.testing.assert_allclose(scaled, [R, deviation, x], rtol=2e-3)  # It is the grid's error.


def test_a_loss_in_h_fits_exactly_beside_inputs_that_never_vary():
    model = {"teacher": Teacher(output=y, spectrum=[0, 1]), "ridge": 0, "dim": 20, "runs": 2}
    assert simulate_equilibrium(Potential(abs(h - label)), 3, **model).error < 1e-20


@pytest.mark.parametrize(("R", "D"), [(0, 0), (1e-17, 1e-33), (1e-10, 1e-20)])
@pytest.mark.parametrize("beta", [1, sp.oo])
def test_a_student_near_zero_sees_a_plateau_and_no_jump(R, D, beta):
    """Half of the labels are 0, where F is mere rounding."""
    E = Potential(sp.log(sp.cosh(lam))).effective(beta)
    found, function = Averager.of(E, Teacher(output=sp.Max(0, y)))(R, D, 1.0), generate(E)
    on_slope = stats.norm.expect(lambda field: function(-field, 1.0)[2], lb=0, ub=9)
    assert found.K + found.jump == pytest.approx(on_slope + function(0, 1.0)[2] / 2, rel=1e-8)


def test_counts_that_are_mostly_zero_hold_the_absolute_loss_at_zero():
    teacher = Teacher(labels=Conditional(stats.poisson, mu=sp.exp(y / 2) / 5))
    found = equilibrium(ABSOLUTE, [1, 5], teacher=teacher)
    runs = simulate_equilibrium(ABSOLUTE, 5, teacher=teacher, dim=50, runs=4)
    assert found.q[0] > found.q[1] == found.R[1] == 0
    assert runs.q.max() < 1e-20


def test_a_penalty_that_frees_no_real_weight_is_named_as_the_cause():
    with pytest.raises(ConvergenceError, match="Weaken the penalty"):
        equilibrium(catalog.hinge(), 0.5, ridge=0, penalty=Potential(30 * abs(lam)))
