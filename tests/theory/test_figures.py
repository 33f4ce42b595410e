"""Figures of potentials: the drawn points against compiled code, and what the axes say."""

import numpy as np
import pytest
import sympy as sp
from matplotlib import pyplot
from matplotlib.figure import Figure

from numerics import generate
from theory import Potential, catalog
from theory.errors import InputError, NoSolutionError
from theory.symbols import beta, kappa, lam


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def gaps(line):
    return line.get_xdata()[np.flatnonzero(np.isnan(line.get_ydata())) + 1]


@pytest.mark.parametrize(
    ("name", "b", "order"),
    [("hinge", 2, 0), ("hinge", 50, 2), ("logistic", 1, 1), ("logistic", sp.oo, 2)],
)
def test_the_curve_is_right(ax, name, b, order):
    E = catalog.POTENTIALS[name]().effective(b)
    (line,) = E.plot((None, "modulation", "curvature")[order], x=2, ax=ax).lines
    points, drawn = line.get_data()
    right = (-1) ** order * generate(E)(points, 2)[order]
    assert np.all(np.diff(points) > 0) and len(points) > 100
    np.testing.assert_allclose(drawn, right, atol=1e-12 if name == "hinge" else 1e-4 * max(right))


def test_jumps_and_narrow_peaks_are_found(ax):
    catalog.step().effective(sp.oo).plot("modulation", x=2, ax=ax)
    catalog.hinge().effective(sp.oo).plot("curvature", x=0.01, ax=ax)
    catalog.hinge().effective(sp.oo).plot("modulation", ax=ax)
    assert gaps(ax.lines[0]) == pytest.approx([-2], abs=1e-3)
    assert gaps(ax.lines[1]) == pytest.approx([0.99, 1], abs=1e-3)
    assert np.nanmax(ax.lines[1].get_ydata()) == pytest.approx(100)
    assert not gaps(ax.lines[2]).size


def test_a_potential_shows_its_jump_and_its_wall(ax):
    V = Potential(sp.Piecewise((sp.oo, lam < -8), (2, lam < kappa), (0, True)))
    (line,) = V.plot(ax=ax, kappa=5, color="red", label="mine").lines
    points, drawn = line.get_data()
    assert set(drawn[points < 5]) == {2} and set(drawn[points > 5]) == {0}
    assert gaps(line) == [5] and np.nanmin(points) == -8 and line.get_color() == "red"
    (wall,) = ax.patches
    assert wall.get_x() + wall.get_width() == -8
    assert legend(ax) == ["mine", "wall, where V is infinite"]


def test_curves_combine_on_the_current_axes():
    figure = pyplot.figure()
    ax = catalog.hinge().plot()
    assert Potential(sp.exp(-lam)).plot(limits=(0, 1)) is ax is figure.gca()
    catalog.rosenblatt(kappa).effective(beta).plot(x=[0.5, 2], kappa=1, beta=sp.oo)
    assert legend(ax) == [
        "hinge",
        "V = exp(-λ)",
        *(f"E of rosenblatt, κ = 1, β = ∞, x = {x}" for x in (0.5, 2)),
    ]
    assert list(ax.lines[1].get_xdata()[[0, -1]]) == [0, 1]
    assert ax.get_ylabel() == "loss V, smoothed loss E"
    pyplot.close(figure)


def test_what_cannot_be_drawn_says_why(ax):
    E = catalog.hinge().effective(1)
    for options, words in [({"x": 0}, "positive"), ({"limits": (1, 0)}, "lower first")]:
        with pytest.raises(InputError, match=words):
            E.plot(ax=ax, **options)
    with pytest.raises(InputError, match="kappa must be set"):
        catalog.adatron(kappa).plot(ax=ax)
    with pytest.raises(NoSolutionError, match="no lower bound"):
        Potential(-(lam**2)).effective(sp.oo).plot(ax=ax)


def test_a_loss_of_the_label_has_a_line_for_each_label_in_its_domain():
    left, right = Figure().subplots(2)
    catalog.poisson().plot(ax=left)
    catalog.poisson().effective(sp.oo).plot("modulation", x=2, ax=right)
    assert legend(left) == legend(right) == ["poisson, label = 1", "poisson, label = 3"]
    for count, loss, update in zip((1, 3), left.lines, right.lines, strict=True):
        (scores, values), (t, F) = loss.get_data(), update.get_data()
        np.testing.assert_allclose(values, np.exp(scores) - count * scores, atol=1e-12)
        np.testing.assert_allclose(F, count - np.exp(t + 2 * F), atol=1e-3)
