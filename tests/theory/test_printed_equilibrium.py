"""The equations that an equilibrium prints, evaluated as they stand at the solution it returns."""

import numpy as np
import pytest
import sympy as sp
from scipy import stats

from numerics import (
    Clusters,
    Conditional,
    RandomFeatures,
    Teacher,
    Unlabelled,
    equilibrium,
    generate,
)
from numerics.averages import Averager
from theory import Potential, catalog
from theory.macroscopic.averages import Mean, ModeMean
from theory.macroscopic.symbols import E, F, K, sigma
from theory.symbols import h, lam, y

NORMALS = np.linspace(-9, 9, 40_001)
SHARES = stats.norm.pdf(NORMALS) / stats.norm.pdf(NORMALS).sum()
MODES = {"spectrum": [0.2, 1.8], "weights": [2, -0.5]}
L1 = Potential(abs(lam) / 5)
MINUS_LOG_PRIOR = Potential(abs(lam) + sp.log(2))


def table():
    X, labels, _ = Teacher(noise=0.5).sample(dim=12, size=400)
    return Teacher.from_data(X + 0.5, labels)


class Evaluator:
    """Gives each symbol the value of its own row, or the solution's if it is an unknown."""

    def __init__(self, state):
        self.state, self.rows = state, {str(row.lhs): row.rhs for row in state.equations}
        b = state.intercept[0] if "nu" in self.rows else None
        mean = Averager.of(state.rule, state.teacher)(state.R[0], state.D[0], state.x[0], b)
        is_signed = state.teacher.task != "regression" and not state.rule.potential.is_of_field
        sign, modes = sigma if is_signed else 1, state.teacher.modes
        self.means = {E: mean.E, K: mean.K, K**2: mean.KK, F**2: mean.FF}
        self.means |= {sign * y * F: mean.yF, sign * F: mean.sigmaF}
        self.values = {name: getattr(state, name)[0] for name in "Rqx"}
        self.values |= {"b": b, "alpha": state.alphas[0], "N": modes.spectrum.size, "z": NORMALS}
        self.values |= {"ridge": state.multiplier[0]} if state.norm else {}
        arrays = {"s": modes.spectrum, "w^*": modes.weights, "mu": modes.means}
        self.values |= {name: np.reshape(each, (-1, 1)) for name, each in arrays.items()}

    def value(self, atom):
        if isinstance(atom, Mean):
            return self.means[atom.args[0]]
        if isinstance(atom, ModeMean):
            on_modes = np.atleast_1d(self(atom.args[0]) * np.ones_like(NORMALS) @ SHARES)
            return np.average(on_modes, weights=self.state.teacher.modes.shares)
        if atom.name in ("E_U", "F_U", "K_U"):
            fields = (self(self.rows[name]) for name in ("tprime", "xprime"))
            penalty = self.state.penalty or MINUS_LOG_PRIOR
            found = generate(penalty.effective(self.state.rule.beta))(*fields)
            return {"E_U": found[0], "F_U": -found[1], "K_U": found[2]}[atom.name]
        if atom.name not in self.values:
            self.values[atom.name] = self(self.rows[atom.name])
        return self.values[atom.name]

    def __call__(self, expr):
        names = {atom: sp.Dummy() for atom in expr.atoms(Mean, ModeMean)}
        plain, atoms = expr.xreplace(names), {name: atom for atom, name in names.items()}
        symbols = list(plain.free_symbols)
        return sp.lambdify(symbols, plain)(*(self.value(atoms.get(s, s)) for s in symbols))


@pytest.mark.parametrize("beta", [2, sp.oo])
@pytest.mark.parametrize(
    "options",
    [
        {"teacher": Teacher(flip=0.1)},
        {"teacher": Teacher(output=y + 1, noise=0.5), "intercept": True},
        {"teacher": Teacher(flip=0.1, outside=0.3, **MODES)},
        {"teacher": Clusters(1, share=0.3), "intercept": True},
        {"teacher": Teacher(output=y, noise=0.3, **MODES), "penalty": L1},
        {"teacher": Teacher(noise=0.3, **MODES), "penalty": L1, "intercept": True},
    ],
    ids=["isotropic", "regression", "spectrum", "clusters", "lasso", "sparse classifier"],
)
def test_an_equilibrium_solves_the_equations_that_it_prints(options, beta):
    V = catalog.huber(0) if options["teacher"].task == "regression" else catalog.logistic()
    # On this grid, the jump of K_U at β = ∞ leaves four digits.
    rtol = 1e-3 if "penalty" in options and beta is sp.oo else 1e-7
    check(equilibrium(V, 3, beta=beta, ridge=0.4, **options), rtol)


@pytest.mark.parametrize("intercept", [False, True])
def test_so_does_one_for_real_data(intercept):
    options = {"teacher": table(), "intercept": intercept, "allow_inaccurate": True}
    check(equilibrium(catalog.logistic(), 3, ridge=0.4, **options), 1e-4)


COUNTS = Teacher(labels=Conditional(stats.poisson, mu=sp.exp(y / 2)), **MODES)
SPIKED = Unlabelled(stats.norm(0, 2))


@pytest.mark.parametrize(
    ("V", "options"),
    [
        (catalog.poisson(), {"teacher": COUNTS, "intercept": True}),
        (catalog.weighted(catalog.logistic(), positive=3), {"teacher": Teacher(flip=0.1)}),
        (Potential(-(h**2) / 2), {"teacher": SPIKED, "norm": 1.5, "beta": 2}),
        (catalog.logistic(), {"teacher": Teacher(flip=0.1, **MODES), "norm": 0.7}),
        (catalog.logistic(), {"teacher": RandomFeatures(sp.tanh(y), 2)}),
        (catalog.hinge(), {"teacher": Teacher(**MODES), "prior": stats.laplace(), "beta": 1}),
    ],
    ids=["counts", "class weights", "no labels", "sphere", "features", "prior"],
)
def test_so_do_the_other_kinds(V, options):
    check(equilibrium(V, 3, **options), 1e-6)


def check(state, rtol):
    evaluate = Evaluator(state)
    expected = {name: getattr(state, name) for name in "Rqx"}
    expected |= {"f": state.free_energy, "Gamma": state.instability, "b": state.intercept, "0": 0}
    expected |= {"norm**2": state.norm**2} if state.norm else {}
    for name in expected.keys() & evaluate.rows.keys():
        found = evaluate(evaluate.rows[name])
        np.testing.assert_allclose(found, expected[name], rtol, atol=rtol / 10, err_msg=name)
    assert evaluate.rows.keys() >= {"R", "q", "x", "f", "Gamma"}
