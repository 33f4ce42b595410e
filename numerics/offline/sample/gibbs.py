"""Samples of the Gibbs distribution on a finite set (CO eq. 2)."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike
from scipy import fft
from scipy.linalg import svdvals

from numerics.backends.kernel import UNBOUNDED
from numerics.codegen import bind, evaluate_many
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.results import Result, public
from numerics.core.runs import map_runs
from numerics.model import laws
from numerics.model.model import build_model
from numerics.offline.sample.chains import Sampler
from numerics.offline.sample.objective import Objective
from numerics.offline.sample.rows import Rows
from theory import EffectivePotential, Potential
from theory.errors import ConvergenceError, InputError, NoSolutionError, UnsupportedError

LARGEST_RHAT = 1.1
CONSTANT = 1e-12  # a trace that varies by less than this share of its size varies by rounding
EFFORTS = ((1, 1), (4, 1), (16, 1))  # sweeps per draw and temperatures, until the chains mix
EFFORTS_WITH_PRIOR = ((1, 1), (1, 6), (4, 16))
MOST_WORK = 1e12  # draws × examples × features in one chain; that many take hours at the least
LEAST_RIDGE = 1e-100  # stands for no ridge in a division


@public
@dataclass(frozen=True, eq=False, repr=False)
class GibbsSample(Result):
    """Draws of the weights from their posterior on one set of examples.

    `plot()` draws the mean weights, and `plot("training_energy")` the course of each chain.

    Attributes:
        samples: The draws, of shape (chains, draws, N).
        training_energies: The mean of V per example at each draw.
        intercepts: The draws of the intercept, of shape (chains, draws), or None without one.
        weights, stderr: The mean of the draws, and its Monte Carlo error.
        rhat, effective_size: Split R̂ and the effective sample size: the worst over the weights,
            their norm and the loss.
        thinning: The sweeps per draw.
        rule, ridge, task, seed, penalty, prior, norm: The settings.

    Example:
        >>> from numerics import Teacher, gibbs_sample
        >>> from theory import catalog
        >>> X, y, _ = Teacher().sample(dim=2, size=20)
        >>> sample = gibbs_sample(catalog.hinge().effective(beta=2), X, y, draws=500)
        >>> sample.samples.shape, sample.rhat < 1.1
        ((4, 500, 2), True)
    """

    samples: Floats
    training_energies: Floats
    weights: Floats
    stderr: Floats
    rhat: float
    effective_size: float
    thinning: int
    rule: EffectivePotential
    ridge: float
    task: str
    seed: int
    penalty: Potential | None = None
    intercepts: Floats | None = None
    prior: laws.Mixture | None = None
    norm: float | None = None

    @property
    def intercept(self) -> float:
        """The mean of the intercept, or 0 without one."""
        return 0.0 if self.intercepts is None else float(self.intercepts.mean())

    @property
    def covariance(self) -> Floats:
        """C̃ = βC, in the convention of `learn`."""
        flat = self.samples.reshape(-1, len(self.weights))
        return float(self.rule.beta) * np.atleast_2d(np.cov(flat, rowvar=False))

    @property
    def training_energy(self) -> float:
        """The mean of V per example."""
        return float(self.training_energies.mean())

    def declaration(self) -> Declaration:
        shown = ["rule", "ridge", "task", "seed", "training_energy", "rhat", "effective_size"]
        shown += [name for name in ("penalty", "prior", "norm", "intercept") if getattr(self, name)]
        model = self._named("rule", "ridge", "task", "penalty", "prior", "norm")
        model["intercept"] = self.intercepts is not None
        (chains, draws, _), axes = self.samples.shape, ("chain", "draw")
        quantities = [
            Quantity("weight", self.weights, stderr=self.stderr, stderr_column="stderr"),
            Quantity("samples", self.samples, (*axes, "index"), plot=False),
            Quantity("training_energy", self.training_energies, axes),
            Quantity("training_energies", self.training_energies, axes, plot=False),
        ]
        if self.intercepts is not None:
            quantities.append(Quantity("intercepts", self.intercepts, axes, plot=False))
        settings = self._named(*shown) | {"chains": chains, "draws": draws}
        return Declaration(
            "index", quantities, settings=settings, model=model, title="Gibbs sample"
        )


class MixingError(ConvergenceError):
    """The chains disagree. `sample` holds their draws."""

    sample: GibbsSample


def gibbs_sample(
    E: EffectivePotential,
    X: ArrayLike,
    y: ArrayLike | None,
    *,
    ridge: float = 1.0,
    penalty: Potential | None = None,
    prior: Any = None,
    intercept: bool = False,
    norm: float | None = None,
    task: str = "classification",
    draws: int = 1000,
    chains: int = 4,
    start: ArrayLike | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool = True,
    **parameters: float,
) -> GibbsSample:
    """Draw weights from their posterior under any loss, by Markov chain Monte Carlo.

    It is P(w) ∝ exp(−β[ΣV + Σ(U(w) + ridge·w²/2)]) (CO eq. 2), or Πp(w)·exp(−βΣV) for a `prior` p.
    A sweep is one slice-sampling step along each of N directions. Each chain begins at random, or
    at `start`, and discards half as many draws again while it fits the directions. Chains that
    disagree are run again with more sweeps per draw, under a prior also with parallel tempering,
    and in the end give a `MixingError`. If they differ only in the sign of w, which an even model
    leaves open, they are given the same sign.

    Args:
        E: An effective potential at a finite β, or a loss V with ``beta=``.
        X, y, ridge, penalty, norm, task: As in `batch_minimum`. The ridge is a number.
        prior: The distribution of each weight, in place of the ridge and the penalty: a frozen
            SciPy distribution, or a `Mixture`, which may have exact values such as ±1 or 0.
        intercept: Whether the score h = w·S/√N + b has a b, whose prior is flat.
        draws: The samples that each chain keeps. Times the size of X, they may be at most 10¹².
        chains: The number of independent chains.
        start: The weights from which every chain begins, with an intercept of zero.
        seed: It decides the draws, whatever `threads` is.
        threads: How many chains run at once, by default one per core.
        progress: Whether long work shows a bar.
        **parameters: The free parameters of E.

    Example:
        >>> from numerics import Teacher, gibbs_sample
        >>> from theory import catalog
        >>> X, y, _ = Teacher().sample(dim=2, size=20)
        >>> sample = gibbs_sample(catalog.hinge().effective(beta=2), X, y, draws=500)
        >>> sample.weights > 0
        array([ True, False])
    """
    parts: dict[str, Any] = {"ridge": ridge, "penalty": penalty, "intercept": intercept}
    model = build_model("gibbs_sample", E, parameters, task=task, prior=prior, norm=norm, **parts)
    if model.loss.beta == sp.oo:
        raise UnsupportedError(
            "At β = ∞ the Gibbs distribution is a point: use batch_minimum, or a finite beta."
        )
    if model.prior.law and model.norm:
        raise InputError("prior= and norm= both say how the weights are distributed. Give one.")
    objective = Objective.of(model, X, y, task)
    draws, chains = checks.integer("draws", draws, 100), checks.integer("chains", chains)
    dim, rows = objective.dim, sum(len(cost.scales) for cost in objective.costs)
    work, unit = draws * rows * dim, "draws × examples × features"
    checks.require_short(work, MOST_WORK, unit, "Use fewer draws.")
    need = 8.0 * chains * dim * (2 * draws + 2 * rows + 5 * dim)
    checks.memory("The Gibbs sample", need, "Use fewer draws, chains or features.")
    _require_normalisable(objective)
    sampler = Sampler(objective, start)
    for thinning, rungs in EFFORTS_WITH_PRIOR if sampler.has_table else EFFORTS:
        job = partial(sampler.chain, draws, thinning, rungs)
        options: dict[str, Any] = {"threads": threads, "progress": progress}
        samples = np.array(map_runs(job, chains, seed, description="Sampling", **options))
        losses = sampler.losses(samples)
        if not np.isfinite(losses).all():
            continue
        rhats, sizes = _diagnosed(samples, losses, dim)
        if rhats.max() > LARGEST_RHAT and sampler.is_even(samples[0]):
            means = samples.mean(axis=1)
            samples[means @ means[0] < 0] *= -1
            rhats, sizes = _diagnosed(samples, losses, dim)
        result = GibbsSample(
            samples=samples[..., :dim],
            training_energies=losses,
            weights=samples.mean(axis=(0, 1))[:dim],
            stderr=(samples.std(axis=(0, 1), ddof=1) / np.sqrt(sizes[:-2]))[:dim],
            rhat=float(rhats.max()),
            effective_size=float(sizes.min()),
            thinning=thinning,
            rule=model.loss,
            ridge=float(objective.ridges[0]),
            task=task,
            seed=seed,
            penalty=model.prior.penalty,
            intercepts=objective.intercept(samples) if model.intercept else None,
            prior=model.prior.law,
            norm=model.norm,
        )
        if result.rhat <= LARGEST_RHAT:
            return result
    if not np.isfinite(losses).all():
        raise ConvergenceError(
            "The chains found no weights of this prior at which V is finite for every example. "
            "There may be none. Use a potential that is finite everywhere, such as catalog.hinge()."
        )
    error = MixingError(
        f"The chains have not mixed: split R-hat is {result.rhat:.3g}, above {LARGEST_RHAT}. Use "
        "more draws. If that does not help, the distribution has separate modes: lower beta. The "
        "draws are in this error's `sample`."
    )
    error.sample = result
    raise error


def _diagnosed(samples: Floats, losses: Floats, dim: int) -> Floats:
    """The R̂ and the effective size of each weight, of their norm and of the loss."""
    traces = [*np.moveaxis(samples, 2, 0), np.linalg.norm(samples[..., :dim], axis=2), losses]
    return np.array([diagnose(trace) for trace in traces]).T


def diagnose(traces: Floats) -> tuple[float, float]:
    """The split R̂ and the effective sample size of one quantity, of shape (chains, draws).

    R̂² is the total variance over the variance within half-chains. The size comes from the
    autocorrelations, summed while their pairs stay positive.
    """
    length = traces.shape[1] // 2
    halves = np.concatenate([traces[:, :length], traces[:, -length:]])
    if np.ptp(halves) <= CONSTANT * np.abs(halves).max():  # such as ΣV inside a hard wall
        return 1.0, float(halves.size)
    means = halves.mean(axis=1, keepdims=True)
    spectrum = np.abs(fft.rfft(halves - means, 2 * length)) ** 2
    covariances = fft.irfft(spectrum.mean(axis=0))[:length] / length
    within = covariances[0] * length / (length - 1)
    total = covariances[0] + means.var(ddof=1)
    if within == 0:
        return np.inf, 1.0
    correlations = 1 - (covariances[0] - covariances) / total
    pairs = correlations[: length // 2 * 2].reshape(-1, 2).sum(axis=1)
    time = 2 * np.minimum.accumulate(pairs.clip(0)).sum() - 1
    return float(np.sqrt(total / within)), halves.size / max(time, 1.0)


def _require_normalisable(objective: Objective) -> None:
    model, ridge, U = objective.model, objective.ridges[0], objective.model.prior.penalty
    objective.require_intercept()
    if model.intercept and not objective.loss.grows:
        raise UnsupportedError(
            "V flattens out on both sides, so the intercept, which has no prior, need not have a "
            "Gibbs distribution. Use intercept=False, with a constant column in X."
        )
    if model.norm or (U and all(end.is_finite for end in U.support)):
        return
    if model.prior.law:
        left, right = objective.loss.far_slopes
        if (left.max() > 0 or right.min() < 0) and np.isinf(laws.support(model.prior.parts)).any():
            raise NoSolutionError(
                "V is unbounded below, so under this prior the Gibbs distribution may not be "
                "normalised. Bound V from below, or use a ridge, norm= or a bounded prior."
            )
        return
    if ridge == 0:
        if not (growing := [cost for cost in objective.costs if cost.grows]):
            raise UnsupportedError(
                "V flattens out on both sides, so without a ridge its Gibbs distribution need not "
                "exist. Use ridge > 0."
            )
        Rows.stacked(cost.rows for cost in growing).require_rank()
        objective.require_confinement(thermal=True)
    for cost, name in zip(objective.costs, ("V", "The penalty"), strict=False):
        if cost.plunges:  # The ridge gives each row a spring at this x.
            x = svdvals(cost.rows.matrix / cost.scales[:, None])[:1] ** 2 / (ridge or LEAST_RIDGE)
            if UNBOUNDED in evaluate_many(bind(cost.effective), 0 * cost.labels, x, cost.labels)[3]:
                raise NoSolutionError(
                    f"{name} falls too fast for the ridge to hold it, so the Gibbs distribution "
                    "may not be normalised. Bound it from below, or use a larger ridge or norm=."
                )
