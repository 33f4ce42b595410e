"""Samples of the Gibbs distribution on a finite set (CO eq. 2)."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike
from scipy import fft
from scipy.linalg import cholesky, solve_triangular, svdvals

from numerics.backends.kernel import UNBOUNDED
from numerics.codegen import bind, evaluate_many
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.results import Result, public
from numerics.core.runs import Advance, map_runs, timed_spans
from numerics.model.model import build_model
from numerics.offline.potential_values import allowed_intervals, kernel_of, values_of
from numerics.offline.sample.hessian import gram_root
from numerics.offline.sample.objective import Objective, grows
from numerics.offline.sample.rows import Rows
from numerics.offline.sample.slice_sampler import Walker, walk
from theory import EffectivePotential, Potential
from theory.errors import ConvergenceError, InputError, NoSolutionError, UnsupportedError

LARGEST_RHAT = 1.1
CONSTANT = 1e-12  # a trace that varies by less than this share of its size varies by rounding
THINNINGS = (1, 4, 16)  # sweeps per draw, tried in turn until the chains mix
WARM_UP = (0.05, 0.05, 0.1, 0.1, 0.2)  # windows, as shares of the draws
SHORTEST_WINDOW = 10
FIRST_CALL = 200_000  # examples × steps in the first compiled call, before its speed is known
MOST_WORK = 1e12  # draws × examples × features in one chain; that many take hours at the least
LEAST_RIDGE = 1e-100  # stands for no ridge in a division
DISTANCES = np.geomspace(1e-6, 1e6, 121)  # at which a penalty is probed for its width
LEAST_SCALE = 1e-12  # keeps the directions of a chain that has not moved from vanishing


@public
@dataclass(frozen=True, eq=False, repr=False)
class GibbsSample(Result):
    """Draws of the weights from the Gibbs distribution on one sample.

    `plot()` draws the mean weights, and `plot("training_energy")` the course of each chain.

    Attributes:
        samples: The draws, of shape (chains, draws, N).
        training_energies: The mean of V per example at each draw.
        intercepts: The draws of the intercept, of shape (chains, draws), or None without one.
        weights, stderr: The mean of the draws, and its Monte Carlo error.
        rhat, effective_size: Split R̂ and the effective sample size: the worst over the weights,
            their norm and the energy.
        thinning: The sweeps per draw.
        rule, ridge, task, seed, penalty: The settings.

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

    @property
    def intercept(self) -> float:
        """The thermal mean of the intercept, or 0 without one."""
        return 0.0 if self.intercepts is None else float(self.intercepts.mean())

    @property
    def covariance(self) -> Floats:
        """C̃ = βC, in the convention of `learn`."""
        flat = self.samples.reshape(-1, len(self.weights))
        return float(self.rule.beta) * np.atleast_2d(np.cov(flat, rowvar=False))

    @property
    def training_energy(self) -> float:
        """The thermal mean of V per example."""
        return float(self.training_energies.mean())

    def declaration(self) -> Declaration:
        shown = ["rule", "ridge", "task", "seed", "training_energy", "rhat", "effective_size"]
        shown += ["penalty"] * bool(self.penalty) + ["intercept"] * bool(self.intercept)
        model = self._named("rule", "ridge", "task", "penalty")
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
    y: ArrayLike,
    *,
    ridge: float = 1.0,
    penalty: Potential | None = None,
    intercept: bool = False,
    task: str = "classification",
    draws: int = 1000,
    chains: int = 4,
    start: ArrayLike | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool = True,
    **parameters: float,
) -> GibbsSample:
    """Sample P(w) ∝ exp(−β[ΣV(λ) + Σ(U(w) + ridge·w²/2)]) for the V and the β of `E` (CO eq. 2).

    A sweep is one slice-sampling step along each of N directions and one in the norm. Each chain
    begins at random, or at `start`, and discards half as many draws again while it fits the
    directions. Chains that disagree are run again with more sweeps per draw, and in the end give a
    `MixingError`.

    Args:
        E: An effective potential at a finite β.
        X: The inputs, one row per example.
        y: The labels ±1, or for regression the targets.
        ridge: The precision of the prior. It may be zero if the examples or U hold the weights.
        penalty: The potential U of each weight.
        intercept: Whether the field h = w·S/√N + b has a b, whose prior is flat.
        task: "classification", with λ = σh, or "regression", with λ = h − y.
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
    model = build_model("gibbs_sample", E, parameters, task=task, **parts)
    E, ridge = model.loss, float(model.prior.ridge)
    if E.beta == sp.oo:
        raise UnsupportedError(
            "At β = ∞ the Gibbs distribution is a point: use batch_minimum, or a finite beta."
        )
    objective = Objective(model, X, y, task)
    draws, chains = checks.integer("draws", draws, 100), checks.integer("chains", chains)
    size, dim = len(objective.loss.scales), objective.dim
    rows = size + dim * bool(penalty)
    work, unit = draws * rows * dim, "draws × examples × features"
    checks.require_short(work, MOST_WORK, unit, "Use fewer draws.")
    need = 8.0 * chains * dim * (2 * draws + 2 * rows + 5 * dim)
    checks.memory("The Gibbs sample", need, "Use fewer draws, chains or features.")
    _require_normalisable(objective)
    origin, beta = _origin(objective, start), float(E.beta)
    potentials = [cost.effective.potential for cost in objective.costs]
    scatter = start is None and not any(V.has_wall for V in potentials)
    kernels = kernel_of(potentials[0].value), kernel_of(potentials[-1].value)
    matrix = np.vstack([cost.rows.matrix / cost.scales[:, None] for cost in objective.costs])
    offsets = np.hstack([cost.rows.offsets / cost.scales for cost in objective.costs])
    prior = beta * objective.ridges  # a rough precision of each weight, for the first directions
    if penalty is not None:
        prior[:dim] += _width(penalty, beta, origin[0]) ** -2
    # Where V is flat on one side, an outlier is only a wall. Elsewhere it narrows the weights.
    felt = objective.loss.rows.matrix if 0 in potentials[0].asymptotic_slopes else matrix[:size]
    directions = solve_triangular(
        gram_root(max(beta, 1.0) ** 0.5 * felt, prior), np.eye(len(prior))
    ).T
    windows = [max(SHORTEST_WINDOW, round(share * draws)) for share in WARM_UP]

    def run(thinning: int, rng: np.random.Generator, advance: Advance) -> tuple[Floats, Floats]:
        walker = Walker(
            *kernels, size, beta, objective.ridges, matrix, offsets, origin.copy(), np.empty(rows)
        )
        total = draws + sum(windows)
        chain = _Chain(walker, directions, thinning, rng, lambda done: advance(done / total))
        if scatter:
            chain.scatter(np.vstack([felt, matrix[size:]]))
        for window in windows:
            chain.adapt(chain.draw(window)[0])
        return chain.draw(draws)

    for thinning in THINNINGS:
        job = partial(run, thinning)
        outcomes = map_runs(
            job, chains, seed, description="Sampling", threads=threads, progress=progress
        )
        samples, losses = (np.array(part) for part in zip(*outcomes, strict=True))
        traces = [*np.moveaxis(samples, 2, 0), np.linalg.norm(samples[..., :dim], axis=2), losses]
        samples, intercepts = (
            samples[..., :dim],
            objective.intercept(samples) if intercept else None,
        )
        rhats, sizes = np.array([diagnose(trace) for trace in traces]).T
        result = GibbsSample(
            samples=samples,
            training_energies=losses / size,
            weights=samples.mean(axis=(0, 1)),
            stderr=samples.std(axis=(0, 1), ddof=1) / np.sqrt(sizes[:dim]),
            rhat=float(rhats.max()),
            effective_size=float(sizes.min()),
            thinning=thinning,
            rule=E,
            ridge=ridge,
            task=task,
            seed=seed,
            penalty=penalty,
            intercepts=intercepts,
        )
        if result.rhat <= LARGEST_RHAT:
            return result
    error = MixingError(
        f"The chains have not mixed: split R-hat is {result.rhat:.3g}, above {LARGEST_RHAT}. Use "
        "more draws. If that does not help, the distribution has separate modes: lower beta. The "
        "draws are in this error's `sample`."
    )
    error.sample = result
    raise error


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
    ridge, U = objective.ridges[0], objective.penalty and objective.penalty.effective.potential
    if len(objective.ridges) > objective.dim and not grows(objective.loss.effective.potential):
        raise UnsupportedError(
            "V flattens out on both sides, so the intercept, which has no prior, need not have a "
            "Gibbs distribution. Use intercept=False, with a constant column in X."
        )
    if U and all(end.is_finite for end in U.support):
        return
    if ridge == 0:
        growing = [cost for cost in objective.costs if grows(cost.effective.potential)]
        if not growing:
            raise UnsupportedError(
                "V flattens out on both sides, so without a ridge its Gibbs distribution need not "
                "exist. Use ridge > 0."
            )
        Rows.stacked(cost.rows for cost in growing).require_rank()
        objective.require_confinement(thermal=True)
    for cost, name in zip(objective.costs, ("V", "The penalty"), strict=False):
        left, right = cost.effective.potential.asymptotic_slopes
        if left == np.inf or right == -np.inf:  # the ridge gives each row a spring at this x
            matrix = cost.rows.matrix / cost.scales[:, None]
            stiffness = svdvals(matrix)[:1] ** 2 / (ridge or LEAST_RIDGE)
            if evaluate_many(bind(cost.effective), np.zeros(1), stiffness)[3, 0] == UNBOUNDED:
                raise NoSolutionError(
                    f"{name} falls too fast for the ridge to hold it, so the Gibbs distribution "
                    "may not be normalised. Bound it from below, or use a larger ridge."
                )


def _origin(objective: Objective, start: ArrayLike | None) -> Floats:
    """Weights of finite energy."""
    weights = objective.start(start)
    for cost, name in zip(objective.costs, ("V", "the penalty"), strict=False):
        V = cost.effective.potential
        if start is None and len(allowed_intervals(V)) > 1:
            raise UnsupportedError(
                f"The walls of {name} split the weights into separate regions, between which a "
                "chain cannot be relied on to move. Pass start= to sample around one of them."
            )
        arguments = cost.rows.stabilities(weights) / cost.scales
        if start is not None and not np.isfinite(values_of(V, arguments)).all():
            raise InputError(f"The energy is infinite at start. Begin inside the walls of {name}.")
    return objective.require_room() if start is None else weights


def _width(U: Potential, beta: float, inside: float) -> float:
    """Roughly how far a weight ranges under exp(−βU) alone, from a point `inside` its walls."""
    points = inside + np.concatenate([-DISTANCES, DISTANCES])
    energies = beta * values_of(U, points)
    return max(float(np.ptp(points[energies <= energies.min() + 1])) / 2, DISTANCES[0])


class _Chain:
    """One Markov chain, whose directions are the rows of a square root of its covariance."""

    def __init__(
        self,
        walker: Walker,
        directions: Floats,
        thinning: int,
        rng: np.random.Generator,
        advance: Advance,
    ) -> None:
        self.walker, self.thinning, self.rng, self.advance = walker, thinning, rng, advance
        self.directions = directions

    def scatter(self, rows: Floats) -> None:
        """Start at random, with stabilities of order one, so that chains can find other modes."""
        jump = self.rng.standard_normal(len(self.directions)) @ self.directions
        spread = np.sqrt(np.mean((rows @ jump) ** 2))
        if spread > 0:
            self.walker.weights[:] = jump / spread

    def draw(self, count: int) -> tuple[Floats, Floats]:
        """The next `count` weights, and ΣV at each."""
        directions = np.ascontiguousarray(self.directions)
        dim, moves = len(directions), directions @ self.walker.matrix.T
        samples, losses = np.empty((count, dim)), np.empty(count)
        steps = count * self.thinning * dim
        for span in timed_spans(0, steps, initial=1 + FIRST_CALL // moves.shape[1]):
            walk(self.walker, directions, moves, self.thinning, span, self.rng, samples, losses)
            self.advance(count * len(range(*span)) / steps)
        return samples, losses

    def adapt(self, samples: Floats) -> None:
        """Fit the directions to recent draws, trusting few draws for little more than scale."""
        count, dim = samples.shape
        steps = np.linalg.solve(self.directions.T, (samples - samples.mean(axis=0)).T)
        covariance = steps @ steps.T / count
        scale = max(float(np.median(covariance.diagonal())), LEAST_SCALE)
        trust = count / (count + 10 * dim)
        shrunk = trust * covariance + (1 - trust) * scale * np.eye(dim)
        self.directions = cholesky(shrunk) @ self.directions
