"""The off-line equilibrium at finite N: minima or Gibbs samples of fresh training sets."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike, NDArray

from numerics.averages.losses import has_energy
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration
from numerics.core.results import RunErrors, public
from numerics.core.runs import progress_bar
from numerics.model.any_teacher import AnyTeacher, Position, Trial
from numerics.model.model import VANISHING, Model, Prior
from numerics.offline.model import offline_declaration, offline_model
from numerics.offline.sample.gibbs import GibbsSample, gibbs_sample
from numerics.offline.sample.minimum import BatchMinimum, batch_minimum
from theory import EffectivePotential, Potential
from theory.errors import EquilearnError, InputError, NoSolutionError, UnsupportedError

MEASURED = ["errors", "test_errors", "gibbs_errors", "R", "q", "Q", "x", "intercept", "support"]
MEASURED += ["training_energy", "free_energy"]


@public
@dataclass(frozen=True, eq=False, repr=False)
class EquilibriumSimulation(RunErrors):
    """What an `Equilibrium` predicts, measured on fresh training sets at a finite N.

    Attributes:
        alphas: The numbers of examples per weight that were asked for.
        examples: The sizes of the sets, which are α·dim rounded.
        errors, test_errors, gibbs_errors: The errors of `Equilibrium`, with a row per run.
        R, q, Q, training_energy, intercept: Its other quantities, with a row per run.
        x: The same at a finite β, and NaN otherwise.
        free_energy, support: The same at β = ∞, and NaN otherwise.
        rule, teacher, ridge, penalty, has_intercept, dim, runs, seed: The settings.

    Example:
        >>> from numerics import simulate_equilibrium
        >>> from theory import catalog
        >>> E = catalog.logistic().effective(beta=float("inf"))
        >>> runs = simulate_equilibrium(E, [1, 4], dim=20, runs=8)
        >>> runs.errors.shape, runs.error.round(2)
        ((8, 2), array([0.28, 0.12]))
    """

    alphas: Floats
    examples: NDArray[np.int64]
    errors: Floats
    test_errors: Floats
    gibbs_errors: Floats
    R: Floats
    q: Floats
    Q: Floats
    x: Floats
    training_energy: Floats
    free_energy: Floats
    intercept: Floats
    support: Floats
    rule: EffectivePotential
    teacher: AnyTeacher
    ridge: float | str
    penalty: Potential | None
    has_intercept: bool
    dim: int
    runs: int
    seed: int

    @property
    def gibbs_error(self) -> Floats:
        """The mean over runs of the `error` of one sample."""
        return self.gibbs_errors.mean(axis=0)

    @property
    def model(self) -> Model:
        """The settings."""
        return Model(self.rule, Prior(self.ridge, self.penalty), self.teacher, self.has_intercept)

    def declaration(self) -> Declaration:
        own = ("free_energy", "support") if self.rule.beta is sp.oo else ("x",)
        return offline_declaration(
            self.model,
            self.alphas,
            *self._declare("error", "test_error", "R", "q", "training_energy"),
            *self._declare("gibbs_error", "Q", "intercept", *own, table=False),
        ).adding(**self._named("dim", "runs", "seed"))


def simulate_equilibrium(
    E: EffectivePotential,
    alphas: ArrayLike,
    *,
    teacher: AnyTeacher | None = None,
    ridge: float | str = 1.0,
    penalty: Potential | None = None,
    intercept: bool = False,
    dim: int | None = None,
    runs: int = 32,
    seed: int = 0,
    draws: int = 200,
    allow_unstable: bool = False,
    allow_several: bool = False,
    allow_inaccurate: bool = False,
    threads: int | None = None,
    progress: bool = True,
    **parameters: float,
) -> EquilibriumSimulation:
    """Measure what `equilibrium` predicts, on fresh sets of α·dim examples.

    At β = ∞ each set goes to `batch_minimum`, and otherwise to `gibbs_sample`. A teacher of real
    data gives random sets of its rows, and each fit is judged on the other rows.

    Args:
        E: An effective potential, which brings V and β. At β = ∞, V and U must be convex.
        alphas: Numbers of examples per weight.
        teacher, ridge, penalty, intercept: As in `equilibrium`.
        dim: The number of weights N. The default is that of real data, and otherwise about 200.
        runs: The number of sets at each α.
        seed: A set depends only on the seed, on its run and on its size.
        draws: At finite β, the draws of each of two chains. The products of their two means
            estimate q without the bias of a single chain.
        allow_unstable, allow_several, allow_inaccurate: Ignored, so that the arguments of
            `equilibrium` can be passed as they are.
        threads: How many of those chains go at once.
        progress: Whether long work shows a bar.
        **parameters: Values for the free parameters of `E`.

    Example:
        >>> from numerics import compare, equilibrium, simulate_equilibrium
        >>> from theory import catalog
        >>> E = catalog.logistic().effective(beta=float("inf"))
        >>> compare(equilibrium(E, 2), simulate_equilibrium(E, 2, dim=50)).agrees()
        True
    """
    model = offline_model(
        "simulate_equilibrium",
        E,
        parameters,
        teacher=teacher,
        ridge=ridge,
        penalty=penalty,
        intercept=intercept,
    )
    E, teacher, alphas = model.loss, model.teacher, checks.grid("alphas", alphas)
    dim, runs = teacher.simulated_dim(dim), checks.integer("runs", runs)
    seed = checks.integer("seed", seed, 0)
    checks.memory("The largest set", 40.0 * alphas.max() * dim * dim, "Lower α or dim.")
    checks.memory("The results", 400.0 * runs * alphas.size, "Use fewer runs or α.")
    examples = np.rint(alphas * dim).astype(np.int64)
    if not examples.all():
        raise InputError("Each training set needs an example. Raise the least α, or dim.")
    for V in (E.potential, penalty) if E.beta is sp.oo else ():
        if V and not V.is_convex:
            raise UnsupportedError(
                f"{V!r} is not known to be convex, so no method here finds the global minimum. Use "
                "a finite beta."
            )
    sizes, places = np.unique(examples, return_inverse=True)
    parts: dict[str, Any] = {"ridge": model.prior.ridge, "penalty": penalty}
    parts |= {"intercept": intercept, "task": teacher.task}
    chains: dict[str, Any] = {"chains": 2, "draws": draws, "threads": threads, "progress": False}
    tables = {name: np.full((runs, sizes.size), math.nan) for name in MEASURED}
    with progress_bar(runs * sizes.size, "Simulation", progress) as bar:
        for run, index in np.ndindex(runs, sizes.size):
            size = int(sizes[index])
            seeds = np.random.SeedSequence([seed, run, size]).generate_state(2, np.uint64).tolist()
            X, labels, trial = teacher.trial(dim, size, seeds[0])
            try:
                if E.beta is sp.oo:
                    measured = _of_minimum(minimum_of(model, X, labels), trial)
                else:
                    sample = gibbs_sample(E, X, labels, seed=seeds[1], **parts, **chains)
                    measured = _of_sample(sample, trial)
            except EquilearnError as error:
                error.add_note(f"That is run {run} at α = {size / dim:g} and dim = {dim}.")
                raise
            for name, value in measured.items():
                tables[name][run, index] = value
            bar.update()
    if not has_energy(E, teacher):  # Each set has a finite energy, but their mean does not exist.
        tables["training_energy"][:] = math.inf
        tables["free_energy"] += math.inf
    return EquilibriumSimulation(
        alphas=alphas,
        examples=examples,
        **{name: table[:, places] for name, table in tables.items()},
        rule=E,
        teacher=teacher,
        ridge=model.prior.ridge,
        penalty=penalty,
        has_intercept=model.intercept,
        dim=dim,
        runs=runs,
        seed=seed,
    )


def minimum_of(model: Model, X: Floats, labels: Floats) -> BatchMinimum:
    """The model's minimum on one set. Weights on which no input varies are zero, as in theory."""
    teacher, V = model.teacher, model.potential
    rank = teacher.modes.rank
    has_idle = (
        model.prior.ridge == 0 and not model.prior.penalty and rank < min(1, len(X) / X.shape[1])
    )
    found = batch_minimum(
        model.loss,
        X,
        labels,
        ridge=VANISHING if has_idle else model.prior.ridge,
        penalty=model.prior.penalty,
        intercept=model.intercept,
        task=teacher.task,
    )
    if has_idle and 0 in V.asymptotic_slopes and not found.forces.any():
        raise NoSolutionError(
            "Without a ridge nothing holds the norm of the weights: the examples are separable. "
            'Use ridge > 0, or ridge="0+".'
        )
    return found


def _of_weights(found: BatchMinimum | GibbsSample, at: Position, trial: Trial) -> dict[str, Any]:
    """What the minimum or the thermal mean gives, under the names of the result."""
    error, test_error = trial.errors(found.weights, at, found.intercept)
    constant = trial.constant(found.weights, found.intercept)
    own = {"R": at.R, "q": at.q, "intercept": constant, "training_energy": found.training_energy}
    return own | {"errors": error, "test_errors": test_error, "gibbs_errors": error, "Q": at.q}


def _of_minimum(found: BatchMinimum, trial: Trial) -> dict[str, Any]:
    own = {"free_energy": found.energy / found.weights.size, "support": found.support}
    return _of_weights(found, trial.position(found.weights), trial) | own


def _of_sample(found: GibbsSample, trial: Trial) -> dict[str, Any]:
    at = trial.position(*found.samples.mean(axis=1))
    Q = trial.product(found.samples, found.samples)
    one = trial.errors(found.samples[0, -1], at._replace(D=at.D + Q - at.q), found.intercept)
    own = {"gibbs_errors": one.error, "Q": Q, "x": float(found.rule.beta) * (Q - at.q)}
    return _of_weights(found, at, trial) | own
