"""On-line learning with an effective potential (CO eqs. 13-14 and 18-19)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numerics.core import checks
from numerics.core.runs import progress_bar
from numerics.model.model import Model, Prior, build_model
from numerics.model.task import CLASSIFICATION, TASKS, checked_examples
from numerics.model.training_set import initial_weights
from numerics.online.failures import LearningError, PropagationError
from numerics.online.learner.covariances import KINDS
from numerics.online.learner.denoiser import require_response
from numerics.online.learner.engine import Engine, footprint
from numerics.online.learner.epochs import REUSES, Epochs
from numerics.online.learner.order import Order
from numerics.online.learner.posterior import Posterior
from theory import EffectivePotential, Potential
from theory.errors import EquilearnError, InputError, UnsupportedError

__all__ = ["Posterior", "learn"]

DEFAULTS: dict[str, Any] = {
    "covariance": "full",
    "ridge": 1.0,
    "penalty": None,
    "prior": None,
    "intercept": False,
    "task": CLASSIFICATION,
}

RIDGES = 1e-200, 1e200
"""The range of the ridge, which leaves room for the inputs' squares in double precision."""


def learn(
    E: EffectivePotential | Potential,
    X: ArrayLike,
    y: ArrayLike | None,
    *,
    covariance: str | None = None,
    ridge: float | None = None,
    penalty: Potential | None = None,
    prior: Any = None,
    intercept: bool | None = None,
    task: str | None = None,
    start: Posterior | ArrayLike | None = None,
    epochs: int = 1,
    reuse: str = "propagation",
    tolerance: float = 1e-2,
    on_failure: str = "raise",
    trace: bool = False,
    progress: bool = True,
    **parameters: Any,
) -> Posterior:
    """Fit a linear model in one pass under any loss, with the uncertainty of its weights.

    The rows S of `X` are learnt in order, from ŵ = 0 and C̃ = I/ridge (CO eqs. 13-14 and 18-19).
    With t = σ ŵ·S/√N, x = S·C̃S/N, F = −∂E/∂t and K = ∂²E/∂t², each example does::

        ŵ += σF C̃S/√N,    C̃ −= K (C̃S)(C̃S)ᵀ/N.

    Args:
        E: The effective potential, or a loss V with ``beta=``.
        X: The inputs, with a row per example. Their entries should be of order one.
        y: One label per example.
        covariance: "full" (the default), "diagonal", or "scalar", which keeps tr C̃/N.
        ridge: The prior's precision, 1 by default.
        penalty: A potential U of one weight, for one pass with a diagonal covariance. The prior is
            then exp(−β(U + ridge·w²/2)).
        prior: Any distribution of one weight, in place of `ridge` and `penalty`, at a finite β. It
            needs a diagonal covariance for one pass, or else `epochs`.
        intercept: True gives the field a constant part b, on which the prior does not act.
        task: "classification" (the default), with labels σ = ±1, or "regression", in which t is
            the residual ŵ·S/√N − y.
        start: Initial weights, or an earlier result to continue. That result is not changed, and
            it sets the six options above.
        epochs: How many passes to make. Propagation stops sooner once nothing changes.
        reuse: How later passes treat an example. "propagation" first takes out its earlier
            contribution, "naive" counts it again, and "frozen" keeps C̃ as the first pass left it.
        tolerance: The relative distance from its fixed point that propagation must reach.
        on_failure: "continue" carries on through a stuck start, a loss of rank or a collapse,
            and returns from propagation that has not converged.
        trace: Keep each example's t, x, E, F, K and 1 − xK in the result's `trace`.
        progress: Whether long work shows a bar.
        **parameters: Values for the free parameters of `E`.

    Raises:
        LearningError: With the `example` at which learning failed and the `posterior` before it.
        PropagationError: With the last `posterior`, if propagation did not converge.

    Example:
        >>> from numerics import TrainingSet, learn
        >>> from theory import catalog
        >>> data = TrainingSet.random(dim=20, alpha=3, seed=0)
        >>> post = learn(catalog.logistic().effective(beta=1), data.X, data.y)
        >>> post.weights[:3].round(2)
        array([0.07, 0.66, 0.69])
    """
    law = None if prior is None else Prior.checked(0, None, prior).law
    given: dict[str, Any] = {"covariance": covariance, "ridge": ridge, "penalty": penalty}
    given |= {"prior": law, "intercept": intercept, "task": task}
    if (epochs := checks.integer("epochs", epochs)) > 1:
        tolerance = checks.positive("tolerance", tolerance)
    model, kind, task = _settings(E, parameters, start, given, epochs)
    inputs, rows = checked_examples(model.loss, X, y, task)
    size, dim = inputs.shape
    weights = initial_weights(start.weights if isinstance(start, Posterior) else start, dim)
    checks.choice("reuse", reuse, REUSES)
    checks.choice("on_failure", on_failure, ("raise", "continue"))
    goes_on = epochs == 1 and isinstance(start, Posterior)
    if model.prior.law and not goes_on and (start is not None or reuse != "propagation"):
        raise UnsupportedError(
            "A prior sets the initial weights, and several epochs with it need all the examples in "
            "one call. Leave out start and reuse."
        )
    # A prior's sites converge on correlated columns only if those correlations are kept.
    working = "full" if model.prior.law and epochs > 1 else kind
    remedy = 'Use covariance="diagonal" or "scalar", or fewer features.'
    checks.memory(f"A {working} covariance of {dim:,} weights", footprint(dim, working), remedy)
    earlier = start.examples if isinstance(start, Posterior) else 0

    def run(presentations: int) -> tuple[Posterior, Epochs]:
        memory = start.memory.copied() if isinstance(start, Posterior) else None
        engine = Engine(
            model, weights, covariance=working, task=task, on_failure=on_failure, memory=memory
        )
        engine.count = earlier
        engine.memory.order = (engine.memory.order or Order()) if epochs == 1 else None
        passes = Epochs(engine, inputs, rows, reuse if epochs > 1 else None, trace)
        # A bar of one step would only slow a stream down.
        if presentations <= min(size, engine.chunk):
            passes.run(presentations, lambda _: None)
        else:
            with progress_bar(presentations, "learn", progress) as bar:
                passes.run(presentations, bar.update)
        if working != kind:
            engine.denoise()
        posterior = Posterior(
            weights=engine.weights,
            rule=model.loss,
            kind=kind,
            ridge=float(model.prior.ridge),
            penalty=model.prior.penalty,
            prior=model.prior.law,
            task=task,
            examples=engine.count,
            reuse=passes.reuse,
            changes=np.array(passes.changes),
            trace=passes.trace(),
            memory=engine.memory,
        )
        return posterior, passes

    try:
        posterior, passes = run(epochs * size)
        if size:
            passes.engine.finish(size)
    except EquilearnError as error:
        if hasattr(error, "example"):
            _locate(error, earlier, size, epochs, lambda count: run(count)[0])
        raise
    if on_failure == "raise" and passes.reuse == "propagation":
        _check_convergence(posterior, passes, tolerance)
    return posterior


def _settings(
    loss: Any, parameters: dict[str, Any], start: Any, given: dict[str, Any], epochs: int
) -> tuple[Model, str, str]:
    """The model, the kind of covariance and the task. An earlier result sets their options."""
    usual = DEFAULTS
    if isinstance(start, Posterior):
        usual = {"covariance": start.kind, "ridge": start.ridge, "penalty": start.penalty}
        usual |= {"prior": start.prior, "intercept": start.has_intercept, "task": start.task}
    chosen = usual | {name: value for name, value in given.items() if value is not None}
    for name, old in usual.items():
        if isinstance(start, Posterior) and chosen[name] != old:
            raise InputError(
                f"start was learnt with {name}={old!r}, so it cannot go on with "
                f"{name}={chosen[name]!r}. Leave the option out, or pass start=post.weights to "
                "keep only the weights."
            )
    kind = checks.choice("covariance", chosen["covariance"], tuple(KINDS))
    task = checks.choice("task", chosen["task"], TASKS)
    is_same = isinstance(start, Posterior) and loss == start.rule and not parameters
    if is_same and epochs == 1 and not start.reuse:  # It has passed the checks below.
        return start.model, kind, task
    solver = 'learn(covariance="diagonal")' if kind == "diagonal" else "learn"
    if epochs > 1 and kind != "scalar":
        solver = "learn(epochs=...)"
    parts = {name: chosen[name] for name in ("ridge", "penalty", "prior", "intercept")}
    model = build_model(solver, loss, parameters, task=task, **parts)
    require_response(model)
    if model.prior.ridge and not RIDGES[0] <= float(model.prior.ridge) <= RIDGES[1]:
        raise InputError(f"ridge must be between {RIDGES[0]:g} and {RIDGES[1]:g}.")
    return model, kind, task


def _locate(
    error: Any, earlier: int, size: int, epochs: int, state_after: Callable[[int], Posterior]
) -> None:
    """Give `error` the row of X, and the state before it, which a second run recovers."""
    count = error.example - earlier
    epoch, row = divmod(count, size)
    where = f"row {row} of X" + (f", in epoch {epoch + 1}" if epochs > 1 else "")
    error.add_note(f"That is {where}. The error's `posterior` holds the state before it.")
    try:
        error.posterior = state_after(count)
    except LearningError as overflow:  # An overflow shows only at the example after it.
        error.posterior = state_after(overflow.example - earlier)


def _check_convergence(posterior: Posterior, passes: Epochs, tolerance: float) -> None:
    if passes.skipped:
        cause = (
            f"{passes.skipped} examples could not be taken out, as a variance turns negative. "
            "A V that is not convex does this at a large β. Lower β or raise the ridge."
        )
    elif passes.distance() > tolerance:
        cause = (
            f"it is about {passes.distance():.2g} of its size from a fixed point, and the "
            f"tolerance is {tolerance:g}. Allow more epochs. If `posterior.changes` has stopped "
            "falling, lower β or raise the ridge."
        )
    else:
        return
    error = PropagationError(
        f"Expectation propagation has not converged in {posterior.epochs} epochs: {cause} The "
        'error\'s `posterior` holds the last state, which on_failure="continue" returns.'
    )
    error.posterior = posterior
    raise error
