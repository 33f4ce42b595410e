"""Regression with any loss of the residual, or of the score and the target."""

import math
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from numerics.codegen import settle
from numerics.core.checks import Floats, finite_array
from numerics.core.keywords import explains_keywords
from numerics.model.task import REGRESSION
from numerics.online.learner.learn import Posterior
from numerics.sklearn.base import (
    CHECKPOINT_STEP,
    USUAL_RIDGE,
    PotentialEstimator,
    passes_checkpoint,
)
from numerics.sklearn.frame import Likelihood
from numerics.sklearn.losses import as_residual_loss, best_label
from numerics.sklearn.order import Lag, Median, sorted_stream
from numerics.sklearn.residuals import (
    WILD,
    NormalFit,
    ResidualSums,
    is_parabola,
    is_wild,
    normal_fit,
    require_valley,
)
from numerics.sklearn.ridge import stream_ridge, table_ridge
from theory import EffectivePotential, Potential, catalog
from theory.errors import InputError, UnsupportedError

SQUARE = catalog.quadratic(0)

SCORE_RIDGE = 1.0
"""The default for a loss of the score. Under a wider prior, exp(h) overshoots on the first rows."""

WINDOW = 256
"""A stream takes its scale from at most this many errors, spread over its latest third."""

YOUNG_ROWS, YOUNG_ROWS_PER_WEIGHT, MOST_KEPT = 100, 20, 2**24
"""A stream is young for so many rows and so many more per weight, but for no more numbers."""

LEAST_ROWS, ROWS_PER_WEIGHT = 50, 4
"""From both of these on, the posterior of a robust V can choose a stream's scale and ridge."""

ROWS_FOR_RIDGE = 15
"""So many times √N rows give the share of the variance that a line explains to about 0.1."""

MOST_ROUNDS, SETTLED = 12, 0.1
"""`fit` alternates between the scale and the weights until the scale changes by this share."""

CLIP = 3.0
"""So many robust deviations bound a residual in `fit`'s choice of ridge."""

SCALE_SLACK = 4.0
"""A stream's scale may fall by this factor before earlier rows are doubted."""


class PotentialRegressor(PotentialEstimator, RegressorMixin, BaseEstimator):
    """A linear model learnt in one pass, with error bars. By default, ridge regression.

    Args:
        potential: The loss of the prediction minus the target, its square by default. It must be
            least at 0, and with `standardize` its argument is in units of `scale_`. Or a loss of
            the score and the label, such as `catalog.poisson()`. A smoothed loss brings its own β.
        beta: The inverse temperature, which may be infinite.
        ridge: The prior's precision. A standardised row's score has prior variance 1/(β·ridge). By
            default the data choose it, and for a loss of the score it is 1.
        covariance: "full", "diagonal" or "scalar".
        fit_intercept: Whether to learn a constant term.
        standardize: Whether to scale the features and residuals.
        epochs: With more than one, `fit` runs expectation propagation.

    Attributes:
        posterior_: The `Posterior`, in scaled units. Its `ridge` is the one in use.
        scale_: A robust deviation of the residuals, or 1 without `standardize`.

    Example:
        >>> from sklearn.datasets import load_diabetes
        >>> from numerics.sklearn import PotentialRegressor
        >>> X, y = load_diabetes(return_X_y=True)
        >>> mean, deviation = PotentialRegressor().fit(X[1:], y[1:]).predict(X[:1], return_std=True)
        >>> mean.round(), deviation.round()
        (array([204.]), array([54.]))
    """

    posterior_: Posterior
    _median: Median
    _early: tuple[tuple[Floats, Floats], ...] | None
    """The batches of a young stream. They stay in memory, and never reach a pickle. A model of an
    earlier release has None, and goes on without them as it did there."""
    _records: ClassVar = PotentialEstimator._records | {
        "_noise": ResidualSums,
        "_lag": Lag,
        "_median": Median,
    }

    @explains_keywords
    def __init__(
        self,
        potential: Potential | EffectivePotential | None = None,
        *,
        beta: float = 1.0,
        ridge: float | None = None,
        covariance: str = "full",
        fit_intercept: bool = True,
        standardize: bool = True,
        epochs: int = 1,
    ) -> None:
        self.potential, self.beta, self.ridge, self.covariance = potential, beta, ridge, covariance
        self.fit_intercept, self.standardize, self.epochs = fit_intercept, standardize, epochs

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the rows afresh.

        Args:
            X: The inputs, with a row per example.
            y: One target per example.
        """
        return self._fed(X, y, afresh=True)

    def partial_fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn these rows once, unless the rows have come so sorted that it would do harm.

        Args:
            X: The inputs, with a row per example.
            y: One target per example.
        """
        return self._fed(X, y, afresh=False)

    def predict(self, X: ArrayLike, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The predictions and, if asked, the deviation of a new target from each.

        For a loss of the score h, the prediction is the label at which ∂V/∂h = 0, such as the mean
        exp(h) of the Poisson loss. For a loss of the residual, the deviation's square is the
        noise's variance plus x·ΣF²/ΣK, that of the fitted score. Both are measured on the
        examples, so that neither assumes that β matches the noise.

        Args:
            X: The inputs, with a row per example.
            return_std: Whether to return the deviations too.
        """
        inputs = self._new_inputs(X)
        mean, V = self._predictions(inputs), self.rule_.potential
        if not return_std:
            return best_label(V)(mean) if V.is_of_field else mean
        if V.is_of_field:
            raise UnsupportedError("return_std needs a loss of the residual, written in lam.")
        uncertainty = self._noise.temperature * self.posterior_.stiffness(inputs)
        return mean, self.scale_ * np.sqrt(self._noise.variance + uncertainty)

    @property
    def coef_(self) -> Floats:
        """The coefficients of the unscaled features."""
        check_is_fitted(self)
        return self.scale_ * self._frame.line(self.posterior_.weights)[0]

    @property
    def intercept_(self) -> float:
        """The constant term."""
        check_is_fitted(self)
        return self._centre + self.scale_ * self._frame.line(self.posterior_.weights)[1]

    def _predictions(self, inputs: Floats) -> Floats:
        scores = inputs @ self.posterior_.weights / math.sqrt(inputs.shape[1])
        return self._centre + self.scale_ * scores

    def _feed(self, X: ArrayLike, y: ArrayLike, first: bool, epochs: int) -> None:
        rows, targets = self._examples(X, y, first)
        targets = finite_array("y", targets, 1)
        if first:
            self._begin()
        self._observe(rows)
        if first and not self._parabola:  # Least squares takes every number as it is.
            self._require_no_wild_entry(rows)
        if self.rule_.potential.is_of_field:
            return self._learn_scores(rows, targets, epochs)
        if first or self._early:
            self._early = (*(self._early or ()), (rows.copy(), targets.copy()))
        if first:
            self._learn_afresh(rows, targets, epochs)
        else:
            is_relearnt = self._early and self._is_due(len(rows)) and self._relearn()
            if not is_relearnt:
                self._go_on(rows, targets)
        if self._early and not self._is_young():
            self._early = ()

    def _is_young(self) -> bool:
        """Whether the stream may still need its early rows."""
        count, dim = self.n_samples_seen_, self._frame.dim
        is_early = not self._parabola and count < YOUNG_ROWS + YOUNG_ROWS_PER_WEIGHT * dim
        return self._median.count < self._rows_needed() or (is_early and count * dim < MOST_KEPT)

    def _begin(self) -> None:
        self._start(SQUARE)
        self.rule_ = as_residual_loss(settle(self.rule_, {}))
        V = self.rule_.potential
        self._early = ()
        self._parabola = is_parabola(V)
        if V.is_of_field:
            return
        require_valley(V)
        scaled = self.standardize and isinstance(self.potential, Potential)
        if scaled and not (self._parabola or V.has_wall):
            # A V with little curvature, as for a far quantile, would be blurred at this β.
            self.rule_ = V.effective(self.rule_.beta / normal_fit(V).curvature)

    def _learn_scores(self, rows: Floats, targets: Floats, epochs: int) -> None:
        """A loss of the score sets its own units, so only the features are scaled."""
        options: dict[str, Any] = {"task": REGRESSION, "epochs": epochs}
        if self.n_samples_seen_:
            (options["start"],) = self._reframed([self.posterior_], len(rows))
        else:
            options["ridge"] = ridge = SCORE_RIDGE if self.ridge is None else self.ridge
            self._frame = self._best_frame(self._height(ridge))
            self._centre, self.scale_ = 0.0, 1.0
        order = self._order(targets)
        self.posterior_ = self._learn(self._frame(rows[order]), targets[order], **options)
        self.n_samples_seen_ += len(rows)

    def _relearn(self) -> bool:
        """Learn a young stream afresh if its rows have misled it, and say whether they had.

        The first rows come before the line that would show which of them are outliers, and one
        pass cannot take their pull back.
        """
        rows, targets = map(np.concatenate, zip(*self._early or (), strict=True))
        misled = (
            self._median.count < self._rows_needed()
            or is_wild(targets - np.median(targets)).any()
            or is_wild(targets - self._predictions(self._frame(rows))).any()
        )
        if misled:
            self._learn_afresh(rows, targets, epochs=1)
        self._median = Median.of(targets)
        return bool(misled)

    def _rows_needed(self) -> int:
        """How many rows must have been learnt together, before a stream can go on without them.

        Weights without correlations cannot follow a change of the ridge. And with few rows, too
        few have met the curved part of a robust V for the posterior to show the noise.
        """
        keeps_ridge = self.ridge is None and self.covariance != "full"
        for_ridge = math.ceil(ROWS_FOR_RIDGE * math.sqrt(self.n_features_in_)) if keeps_ridge else 0
        for_robustness = max(LEAST_ROWS, ROWS_PER_WEIGHT * self._frame.dim)
        return for_ridge if self._parabola else max(for_ridge, for_robustness)

    def _is_exact(self) -> bool:
        """Whether one pass finds the exact posterior, so that the rows' order does not matter."""
        return self.covariance == "full" and self._parabola

    def _is_centred(self) -> bool:
        return self.standardize and self.fit_intercept

    def _set_scale(self, deviation: float) -> None:
        """Note the residuals' deviation, and what is left of it in the units of V."""
        self.scale_ = deviation if self.standardize else 1.0
        self._deviation = deviation / self.scale_

    def _normal(self) -> NormalFit:
        return normal_fit(self.rule_.potential, self._deviation)

    def _height(self, ridge: float) -> float:
        """The intercept's input, which keeps its prior wide whatever ridge the data ask for."""
        if not self.fit_intercept:
            return 0.0
        if self.covariance == "scalar":  # With one variance, a large input slows all the others.
            return self.n_features_in_ ** (0.25 if self.standardize else 0.5)
        widening = max(1.0, ridge / USUAL_RIDGE) if self.ridge is None else 1.0
        return math.sqrt(self.n_features_in_ * widening)

    def _learn_afresh(self, rows: Floats, targets: Floats, epochs: int) -> None:
        """Find the scale, the ridge and the weights in turn."""
        order = self._order(targets)
        rows, targets = rows[order], targets[order]
        normal = normal_fit(self.rule_.potential)
        self._median = Median.of(targets)
        self._centre = self._median.value if self._is_centred() else 0.0
        fitted, errors = np.full(len(rows), self._centre), np.empty(len(rows))
        deviation = normal.scale(targets - fitted, 1.0)
        # Propagation need converge only at the final scale.
        trial = {} if epochs == 1 else {"epochs": epochs, "on_failure": "continue"}
        for _ in range(1 if self._parabola else MOST_ROUNDS):
            self._set_scale(deviation)
            ridge = self.ridge
            if ridge is None:
                reach = math.inf if self._parabola else CLIP * deviation
                tamed = (targets.clip(fitted - reach, fitted + reach) - self._centre) / deviation
                frame = self._best_frame(self._frame.height)
                features = frame(rows)[:, : self.n_features_in_] / math.sqrt(frame.dim)
                ratio = table_ridge(features, tamed, self.fit_intercept, self.covariance)
                ridge = ratio * self._normal().curvature
            self._frame = self._best_frame(self._height(ridge))
            inputs, turn = self._frame(rows), self._opening_first(targets - fitted)
            options = {"ridge": ridge, "is_arranged": np.any(np.diff(turn) < 0), **trial}
            errors[turn] = self._regress(inputs[turn], targets[turn], **options)
            fitted = self._predictions(inputs)
            before, deviation = deviation, normal.scale(errors[len(errors) // 2 :], deviation)
            if abs(deviation / before - 1) < SETTLED:
                break
        if epochs != 1:
            errors = self._regress(inputs, targets, ridge=ridge, epochs=epochs)
        self.n_samples_seen_ = 0
        self._errors = np.empty(0)
        self._count(errors)
        # One row about its own centre has no scale.
        is_lone = self._is_centred() and len(rows) == 1
        self._widest = 0.0 if is_lone else self.scale_ * self._deviation

    def _opening_first(self, residuals: Floats) -> NDArray[np.intp]:
        """An order without outliers among the first rows, where they would fix the line."""
        if self._parabola or np.median(np.abs(residuals)) == 0:  # Beside zeros, all would be wild.
            return np.arange(len(residuals))
        is_tame = ~is_wild(residuals)
        opens = is_tame & (is_tame.cumsum() <= ROWS_PER_WEIGHT * self._frame.dim)
        return np.argsort(~opens, kind="stable")

    def _go_on(self, rows: Floats, targets: Floats) -> None:
        """Add a batch to the posterior, and refuse it if the stream turns out to be sorted."""
        if self._early == () and self._median.count < self._rows_needed():
            raise InputError(
                f"This model was stored after {self.n_samples_seen_} rows, and a pickle holds none "
                "of them. With these options it needs them to go on. Start afresh, and store a "
                f"stream only once it has {math.ceil(CHECKPOINT_STEP * self._rows_needed())} rows."
            )
        # Within a large batch the fit would catch up, and so hide that it forgets earlier rows.
        if self.fit_intercept and not self._parabola and self._median.parts_from(targets):
            self._median.require_explained(targets, self._predictions(self._frame(rows)))
        order = self._order(targets)
        rows, targets = rows[order], targets[order]
        if self._is_outgrown():
            self._renew()
        while len(rows):  # The scale and the ridge are renewed within a large batch, too.
            seen = self.n_samples_seen_
            size = len(rows) if self._is_exact() else min(len(rows), 1 + seen // 4)
            inputs, rows = self._frame(rows[:size]), rows[size:]
            self._count(self._regress(inputs, targets[:size], start=self.posterior_))
            targets = targets[size:]
            if (self.standardize or self.ridge is None) and passes_checkpoint(seen, seen + size):
                self._renew()
        if self.fit_intercept and self._lag.is_beyond_chance():
            self._lag.require_harmless(self._normal().is_round and self.covariance == "full")

    def _regress(self, inputs: Floats, targets: Floats, **options: Any) -> Floats:
        """Learn the rows, and return the error that each had before it was learnt."""
        if "start" not in options:  # The sums over the rows begin anew.
            self._noise, self._misfit, self._lag = ResidualSums(), 0.0, Lag()
        scaled = (targets - self._centre) / self.scale_
        posterior = self._learn(inputs, scaled, task=REGRESSION, trace=True, **options)
        trace, last_epoch, normal = posterior.trace, slice(-len(inputs), None), self._normal()
        assert trace is not None
        # For a parabola, a row adds F²/K = F²(1/V″ + x) to twice the least penalised cost.
        forces, x = trace.modulation[: len(inputs)], trace.x[: len(inputs)]
        self._misfit += float(forces**2 @ (1 / normal.curvature + x))
        if "start" in options and not self._is_exact():
            self._lag = self._lag.extended(trace, self._deviation, normal.square)
        self._noise = self._noise.extended(trace, last_epoch)
        posterior.memory.order = None  # Its sums would not follow the scale.
        self.posterior_ = replace(posterior, trace=None)
        return self.scale_ * np.abs(trace.t[last_epoch])

    def _count(self, errors: Floats) -> None:
        """Note the rows just learnt. Thinned errors reach back beyond a burst of outliers."""
        seen = self.n_samples_seen_
        self.n_samples_seen_ = seen + len(errors)
        step = 1 + self.n_samples_seen_ // (3 * WINDOW)
        self._errors = np.concatenate([self._errors, errors[-seen % step :: step]])[-WINDOW:].copy()

    def _trust(self, deviation: float) -> float:
        """The weight that the rows so far keep, now that the residuals have this deviation.

        At a much larger scale V could not tell outliers from the rest. Rows that were learnt there
        get the weight of rows with that much noise.
        """
        widest = self._widest = max(self._widest, deviation)
        if self._parabola or widest <= SCALE_SLACK * deviation:
            return 1.0
        self._widest = deviation
        return (deviation / widest) ** 2

    def _renew(self) -> None:
        """Renew the frame, the centre, the scale and the ridge of a stream."""
        old, old_scale, posterior = self._frame, self.scale_, self.posterior_
        count, ridge, origin = self.n_samples_seen_, posterior.ridge, np.zeros(old.dim)
        if self._is_centred():  # The intercept's prior moves to the prediction at the mean row.
            level = self._predictions(old(self._moments.mean[None])).item()
            origin[-1] = (level - self._centre) / old_scale * math.sqrt(old.dim) / old.height
            self._median = replace(self._median, value=self._median.value + level - self._centre)
            self._centre = level
        latest = self._errors[-max(2, count // 3) :]
        deviation = normal_fit(self.rule_.potential).scale(latest, old_scale * self._deviation)
        if deviation > WILD * old_scale * self._deviation and not self._parabola:
            raise sorted_stream("Most of the latest targets are outliers beside the earlier ones")
        self._set_scale(deviation)
        self._frame = self._best_frame(self._height(ridge))
        factor, trust = old_scale / self.scale_, self._trust(deviation)
        rows = Likelihood(posterior, old.change_to(self._frame), origin, factor, trust)
        total = trust * factor**2 * self._misfit + rows.explained
        if self.ridge is None and self.covariance == "full":
            ridge = stream_ridge(rows.precision, rows.shift, total, count, self.fit_intercept)
        self.posterior_ = rows.posterior(ridge)
        self._misfit = max(total - float(rows.shift @ self.posterior_.weights), 0.0)
        self._noise = self._noise.faded(factor)
