"""The equilibrium at finite N: minima or Gibbs samples of fresh training sets."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike, NDArray

from numerics.averages import errors, is_even, on_examples
from numerics.averages.losses import has_energy
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration
from numerics.core.results import RunErrors, public
from numerics.core.runs import progress_bar
from numerics.model.any_teacher import AnyTeacher, Trial
from numerics.model.channel import Errors
from numerics.model.data_teacher import DataTeacher
from numerics.model.model import VANISHING, Model
from numerics.offline.model import FullFit, offline_model
from numerics.offline.sample.gibbs import GibbsSample, gibbs_sample
from numerics.offline.sample.minimum import BatchMinimum, batch_minimum
from theory import EffectivePotential, Potential
from theory.errors import EquilearnError, InputError, NoSolutionError, UnsupportedError
from theory.symbols import h, label

KEPT_DRAWS = 8
"""How many draws of each Gibbs chain are kept for the means over the training examples."""
EXACT_FIT = 1e-20
"""A squared error below this share of the teacher's variance is the solver's rounding."""


@public
@dataclass(frozen=True, eq=False, repr=False)
class EquilibriumSimulation(FullFit, RunErrors):
    """What an `Equilibrium` predicts, measured on fresh training sets at a finite N.

    `error`, `test_error`, `gibbs_error` and `training_error` are means over runs. All else has a
    row per run, as have `mse`, `test_loss`, `class_errors`, `test_mean` and `training_mean`.

    Attributes:
        alphas: The numbers of examples per weight that were asked for.
        examples: The sizes of the sets, which are α·dim rounded.
        errors, test_errors, gibbs_errors: The errors of `Equilibrium`.
        R, q, D, Q, training_energy, intercept: Its other quantities.
        x: The same at a finite β, and NaN otherwise.
        free_energy, support: The same at β = ∞, and NaN otherwise.
        T: The variance of the teacher's score.
        fits: The mean weights and then some draws, each with its intercept at the end.
        checksums: The sum of the inputs of each set, which is drawn again when it is needed.
        rule, teacher, ridge, penalty, prior, has_intercept, norm, dim, runs, seed: The settings.

    Example:
        >>> from numerics import simulate_equilibrium
        >>> from theory import catalog
        >>> E = catalog.logistic().effective(beta=float("inf"))
        >>> runs = simulate_equilibrium(E, [1, 4], dim=20, runs=8)
        >>> runs.errors.shape, runs.error.round(2)
        ((8, 2), array([0.28, 0.12]))
    """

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
    dim: int
    runs: int
    seed: int
    D: Floats
    T: Floats
    fits: Floats
    checksums: Floats

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Earlier releases kept neither the fits nor each teacher's variance."""
        unknown = state["R"] * math.nan
        vars(self).update(dict.fromkeys(("D", "T", "fits", "checksums"), unknown) | state)

    @property
    def gibbs_error(self) -> Floats:
        """The mean over runs of the `error` of one sample."""
        return self.gibbs_errors.mean(axis=0)

    @property
    def training_error(self) -> Floats:
        """The mean over runs of the `test_error` on the training examples."""
        return self._training_errors.mean(axis=0)

    def training_mean(self, expr: Any) -> Floats:
        return self._mean_over_rows(expr, is_held_out=False)

    def test_mean(self, expr: Any) -> Floats:
        if self.teacher.is_synthetic:
            return super().test_mean(expr)
        return self._mean_over_rows(expr, is_held_out=True)

    def _class_errors(self) -> dict[int, Floats]:
        if self.teacher.is_synthetic:
            return super()._class_errors()
        wrong, shares = sp.Heaviside(-label * h), {sign: (1 + sign * label) / 2 for sign in (-1, 1)}
        return {
            sign: self.test_mean(wrong * share) / self.test_mean(share)
            for sign, share in shares.items()
        }

    def _mean_over_rows(self, expr: Any, *, is_held_out: bool) -> Floats:
        found, teacher = np.empty(self.R.shape), self.teacher
        for run, index in np.ndindex(found.shape):
            size = int(self.examples[index])
            X, labels, trial = teacher.trial(
                self.dim, size, seed := _seeds(self.seed, run, size)[0]
            )
            if not math.isclose(X.sum(), self.checksums[run, index], abs_tol=1e-6):
                raise UnsupportedError("Another release made these fits. Simulate again.")
            fits = _oriented(self.model, self.fits[run, index], trial)
            truths = trial.teacher_scores(X)
            if is_held_out and isinstance(teacher, DataTeacher):
                rows = teacher.split(size, seed)[1]
                X, labels, fits = teacher.X[rows], teacher.labels[rows], fits[:1]
            draws = fits[1:] if len(fits) > 1 else fits
            scores = (X @ fit[:-1] / math.sqrt(self.dim) + fit[-1] for fit in draws)
            values = [on_examples(expr, teacher.task, each, labels, truths) for each in scores]
            found[run, index] = np.mean(values)
        return found

    def declaration(self) -> Declaration:
        own = ("free_energy", "support") if self.rule.beta is sp.oo else ("x",)
        declared = self._declaration_with(
            *self._declare("error", "test_error", "R", "q", "training_energy"),
            *self._declare("gibbs_error", "Q", "mse", "intercept", *own, table=False),
        ).adding(**self._named("dim", "runs", "seed"))
        return replace(declared, resolution=EXACT_FIT * float(np.nan_to_num(self.T).max()))


def simulate_equilibrium(
    E: EffectivePotential | Potential,
    alphas: ArrayLike,
    *,
    teacher: AnyTeacher | None = None,
    ridge: float | str = 1.0,
    penalty: Potential | None = None,
    prior: Any = None,
    intercept: bool = False,
    norm: float | None = None,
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
        E, alphas, teacher, ridge, penalty, prior, intercept, norm: As in `equilibrium`. At β = ∞
            the loss and the penalty must be convex, unless the norm is fixed.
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
    parts = {"ridge": ridge, "penalty": penalty, "prior": prior, "norm": norm}
    model = offline_model(
        "simulate_equilibrium", E, parameters, teacher=teacher, intercept=intercept, **parts
    )
    E, teacher, alphas = model.loss, model.teacher, checks.grid("alphas", alphas)
    dim, runs = teacher.simulated_dim(dim), checks.integer("runs", runs)
    seed = checks.integer("seed", seed, 0)
    checks.memory("The largest set", 40.0 * alphas.max() * dim * dim, "Lower α or dim.")
    checks.memory("The results", 300.0 * runs * alphas.size * dim, "Use fewer runs or α.")
    examples = np.rint(alphas * dim).astype(np.int64)
    if not examples.all():
        raise InputError("Each training set needs an example. Raise the least α, or dim.")
    if E.beta is sp.oo and not (model.is_convex or model.norm):
        raise UnsupportedError(
            "The loss or the penalty is not known to be convex, so no method here finds the global "
            "minimum. Use a finite beta."
        )
    sizes, places = np.unique(examples, return_inverse=True)
    chains: dict[str, Any] = {"chains": 2, "draws": draws, "threads": threads, "progress": False}
    columns = defaultdict(list)
    with progress_bar(runs * sizes.size, "Simulation", progress) as bar:
        for run, index in np.ndindex(runs, sizes.size):
            size = int(sizes[index])
            of_set, of_chains = _seeds(seed, run, size)
            X, labels, trial = teacher.trial(dim, size, of_set)
            try:
                if E.beta is sp.oo:
                    measured = _of_minimum(model, minimum_of(model, X, labels), trial)
                else:
                    sample = gibbs_sample(E, X, labels, seed=of_chains, **_options(model), **chains)
                    measured = _of_sample(model, sample, trial)
            except EquilearnError as error:
                error.add_note(f"That is run {run} at α = {size / dim:g} and dim = {dim}.")
                raise
            for name, value in (measured | {"checksums": X.sum()}).items():
                columns[name].append(value)
            bar.update()
    tables: dict[str, Any] = {
        name: np.reshape(column, (runs, sizes.size, *np.shape(column[0])))[:, places]
        for name, column in columns.items()
    }
    if not has_energy(E, teacher):  # Each set has a finite loss, but their mean does not exist.
        tables["training_energy"][:] = math.inf
        tables["free_energy"] += math.inf
    tables |= EquilibriumSimulation._settings_of(model)
    return EquilibriumSimulation(
        alphas=alphas, examples=examples, dim=dim, runs=runs, seed=seed, **tables
    )


def _seeds(seed: int, run: int, size: int) -> list[int]:
    """Those of one set and of its chains."""
    return np.random.SeedSequence([seed, run, size]).generate_state(2, np.uint64).tolist()


def _options(model: Model) -> dict[str, Any]:
    """The model as the keywords of a fit."""
    settings = model.settings() | {"task": model.teacher.task, "rule": None, "teacher": None}
    return {name: value for name, value in settings.items() if value is not None}


def minimum_of(model: Model, X: Floats, labels: Floats) -> BatchMinimum:
    """The model's minimum on one set. Weights on which no input varies are zero, as in theory."""
    teacher, V = model.teacher, model.potential
    rank = teacher.modes.rank
    is_free = model.prior.ridge == 0 and not (model.prior.penalty or model.norm)
    has_idle = is_free and rank < min(1, len(X) / X.shape[1])
    options = _options(model.with_prior(VANISHING, None) if has_idle else model)
    found = batch_minimum(model.loss, X, labels, **options)
    is_exact = has_idle and not found.forces.any()
    if is_exact and all(0 in each.asymptotic_slopes for each in V.for_labels(labels.tolist())):
        raise NoSolutionError(
            "Without a ridge nothing holds the norm of the weights: the examples are separable. "
            'Use ridge > 0, or ridge="0+".'
        )
    return found


def _oriented(model: Model, fits: Floats, trial: Trial) -> Floats:
    """Where an even model leaves the sign of R open, mirror the fits or the teacher to R ≥ 0."""
    weights = fits.reshape(-1, fits.shape[-1]).mean(axis=0)[:-1]
    if model.is_convex or trial.position(weights).R >= 0:
        return fits
    if model.teacher.channel.is_even:
        trial.truth = -trial.truth
        return fits
    return -fits if is_even(model.potential, model.teacher) else fits


def _measured(model: Model, fits: Floats, trial: Trial) -> dict[str, Any]:
    """What draws of shape (chains, draws, N + 1) show. A minimum is a chain of one draw."""
    fits, beta = _oriented(model, fits, trial), float(model.loss.beta)
    weights, mean = fits[..., :-1], fits.mean(axis=(0, 1))
    at, constant = trial.position(*weights.mean(axis=1)), trial.constant(mean[:-1], mean[-1])

    def errors_at(weights: Floats, D: float) -> Errors:
        student = map(np.array, (at.excess, max(D, 0.0), constant))
        return trial.held_out_errors(weights, mean[-1]) or errors(
            model.potential, model.teacher.at_variance(trial.variance), *student
        )

    error, test_error = errors_at(mean[:-1], at.D)
    found = {"errors": error, "test_errors": test_error, "intercept": constant, "T": trial.variance}
    found |= {"R": at.R, "q": at.q, "D": at.D}
    if beta == math.inf:
        return found | {"gibbs_errors": error, "Q": at.q, "x": math.nan, "fits": [mean]}
    Q, kept = trial.product(weights, weights), fits[:, :: math.ceil(fits.shape[1] / KEPT_DRAWS)]
    found |= {"gibbs_errors": errors_at(weights[0, -1], at.D + Q - at.q).error, "Q": Q}
    return found | {"x": beta * (Q - at.q), "fits": [mean, *kept.reshape(-1, mean.size)]}


def _of_minimum(model: Model, found: BatchMinimum, trial: Trial) -> dict[str, Any]:
    own = {"free_energy": found.energy / found.weights.size, "support": found.support}
    fits = np.append(found.weights, found.intercept)[None, None]
    return _measured(model, fits, trial) | own | {"training_energy": found.training_energy}


def _of_sample(model: Model, found: GibbsSample, trial: Trial) -> dict[str, Any]:
    own = {"free_energy": math.nan, "support": math.nan, "training_energy": found.training_energy}
    intercepts = 0 * found.samples[..., 0] if found.intercepts is None else found.intercepts
    return _measured(model, np.dstack([found.samples, intercepts]), trial) | own
