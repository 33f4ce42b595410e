"""Regression with any potential of the residual."""

import math
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from numerics.codegen import settle
from numerics.core.checks import Floats, finite_array
from numerics.core.keywords import explains_keywords
from numerics.model.task import REGRESSION, require_least_at_zero
from numerics.online.learner.learn import Posterior
from numerics.sklearn.base import PotentialEstimator, passes_checkpoint
from numerics.sklearn.frame import Likelihood
from numerics.sklearn.order import BEYOND_CHANCE, Lag, lies_beyond, sorted_stream
from numerics.sklearn.residuals import WILD, Histogram, Noise, NormalFit, normal_fit
from numerics.sklearn.ridge import LeastSquares, stream_ridge, table_ridge
from theory import EffectivePotential, Potential, catalog
from theory.errors import InputError

SQUARE = catalog.quadratic(0)

FAR = sp.Float(1e12)
"""V must have risen by this residual, in any units."""

INTERCEPT_RIDGE = 0.03
"""The strongest prior that the intercept gets from a ridge that the data choose."""

WINDOW = 256
"""A stream takes its scale from at most this many errors, spread over its latest third."""

ROWS_PER_WEIGHT = 4
"""From so many rows on, V's own posterior chooses a stream's ridge."""

START_RATIO = 0.2
"""The least first ridge of a stream, per unit of V″, unless V is a parabola."""

WILD_RATIO = 5.0
"""Wild targets still pull on V like noise, so their share adds this much to that ridge."""

ROWS_FOR_RIDGE = 15
"""So many times √N rows give the share of the variance that a line explains to about 0.1."""

MOST_ROUNDS, SETTLED = 12, 0.1
"""`fit` alternates between the scale and the weights until the scale changes by this share."""

CLIP = 3.0
"""So many robust deviations bound a residual in `fit`'s choice of ridge, and a stream's level."""

SCALE_SLACK = 4.0
"""A stream's scale may fall by this factor before earlier rows are doubted."""

UNEXPLAINED = 0.5
"""The features explain a shift of the targets if the errors are below this share of it."""


class PotentialRegressor(PotentialEstimator, RegressorMixin, BaseEstimator):
    """A linear model learnt on-line, with a predictive deviation. By default, ridge regression.

    Args:
        potential: V of the prediction minus the target, its square by default. It must be least
            at 0. With `standardize`, its argument is in units of `scale_`. An effective potential
            brings its own β.
        beta: The inverse temperature, which may be infinite.
        ridge: The prior's precision, by default chosen from the data. A standardised row's field
            has prior variance 1/(β·ridge).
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

    _histogram: Histogram
    _squares: LeastSquares | None
    _records: ClassVar = PotentialEstimator._records | {
        "_noise": Noise,
        "_lag": Lag,
        "_histogram": Histogram,
        "_squares": LeastSquares,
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

        Its square is the noise's variance plus x·ΣF²/ΣK, that of the fitted field. Both are
        measured on the examples, so that neither assumes that β matches the noise.

        Args:
            X: The inputs, with a row per example.
            return_std: Whether to return the deviations too.
        """
        inputs = self._new_inputs(X)
        mean = self._predictions(inputs)
        if not return_std:
            return mean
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
        fields = inputs @ self.posterior_.weights / math.sqrt(inputs.shape[1])
        return self._centre + self.scale_ * fields

    def _feed(self, X: ArrayLike, y: ArrayLike, first: bool, epochs: int) -> None:
        rows, targets = self._examples(X, y, first)
        targets = finite_array("y", targets, 1)
        if first:
            self._begin()
        elif self.fit_intercept and not self._is_parabola():
            self._require_mixed_batch(rows, targets)
        self._observe(rows)
        if not self._is_parabola():
            self._histogram = self._histogram.extended(targets)
            if not self.standardize:  # `_renew` needs the mean row.
                self._moments = self._moments.extended(rows)
            if first:  # Least squares takes every number as it is.
                self._require_no_wild_entry(rows)
        order = self._order(targets)
        rows, targets = rows[order], targets[order]
        if first:
            return self._learn_afresh(rows, targets, epochs)
        self._require_rows_for_ridge(self.n_samples_seen_)
        adapts = self.standardize or self.ridge is None
        if self._is_outgrown():
            self._renew()
        while len(rows):  # The scale and the ridge are renewed within a large batch, too.
            seen = self.n_samples_seen_
            size = len(rows) if self._is_exact() else min(len(rows), 1 + seen // 4)
            self._regress(self._frame(rows[:size]), targets[:size], start=self.posterior_)
            rows, targets, self.n_samples_seen_ = rows[size:], targets[size:], seen + size
            if adapts and passes_checkpoint(seen, seen + size):
                self._renew()
        if self.fit_intercept and not self._is_exact():
            tolerant = self._normal().is_round and self.covariance == "full"
            if self._lag.is_harmful(tolerant):
                raise sorted_stream("The targets have kept to one side of the fit")

    def _require_mixed_batch(self, rows: Floats, targets: Floats) -> None:
        """Refuse a batch from another range of targets, unless its features explain that.

        Within a large batch the fit would catch up, and so hide that it forgets the earlier rows.
        """
        earlier = self._histogram.counts.sum()
        if min(earlier, len(targets)) < BEYOND_CHANCE**2:
            return
        median = self._histogram.middle(True)[0]
        if lies_beyond(targets, median, earlier):
            errors = self._predictions(self._frame(rows)) - targets
            if np.median(np.abs(errors)) > UNEXPLAINED * abs(np.median(targets) - median):
                raise sorted_stream("The targets of this batch lie beyond the earlier ones")

    def _require_rows_for_ridge(self, count: int) -> None:
        """Without their correlations, weights cannot follow a change of the ridge."""
        needed = math.ceil(ROWS_FOR_RIDGE * math.sqrt(self.n_features_in_))
        if self.ridge is None and self.covariance != "full" and count < needed:
            raise InputError(
                f'With covariance="{self.covariance}", a stream keeps the ridge that its first '
                f"batch chose, and that needs {needed} rows with typical targets. Start afresh "
                'with such a batch, or give a ridge, or use covariance="full".'
            )

    def _begin(self) -> None:
        self._start(SQUARE)
        V = settle(self.rule_, {}).potential
        require_least_at_zero(V)
        if not all(float(V(side) - V(0)) > 0 for side in (-FAR, FAR)):
            raise InputError(
                f"V must rise on both sides of 0, or the fit runs away, and {V.expr} does not. "
                "Use one such as catalog.huber(0) or catalog.quadratic(0)."
            )
        scaled = self.standardize and isinstance(self.potential, Potential)
        if scaled and not (self._is_parabola() or V.has_wall):
            # A V with little curvature, as for a far quantile, would be blurred at this β.
            self.rule_ = V.effective(self.rule_.beta / normal_fit(V).curvature)
        self._errors, self._histogram = np.zeros(WINDOW), Histogram(np.empty(0), np.empty(0))

    def _is_parabola(self) -> bool:
        return normal_fit(self.rule_.potential).is_parabola

    def _is_exact(self) -> bool:
        """Whether one pass finds the exact posterior, so that the rows' order does not matter."""
        return self.covariance == "full" and self._is_parabola()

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
        widening = max(1.0, ridge / INTERCEPT_RIDGE) if self.ridge is None else 1.0
        return math.sqrt(self.n_features_in_ * widening)

    def _learn_afresh(self, rows: Floats, targets: Floats, epochs: int) -> None:
        centred, normal = self._is_centred(), normal_fit(self.rule_.potential)
        self._centre = float(np.median(targets)) if centred else 0.0
        fitted = np.full(len(rows), self._centre)
        deviation, parabola = normal.scale(targets - fitted, 1.0), self._is_parabola()
        # Propagation need converge only at the final scale.
        trial = {} if epochs == 1 else {"epochs": epochs, "on_failure": "continue"}
        for _ in range(1 if parabola else MOST_ROUNDS):
            self._set_scale(deviation)
            ridge = self.ridge
            if ridge is None:
                reach = math.inf if parabola else CLIP * deviation
                tamed = (targets.clip(fitted - reach, fitted + reach) - self._centre) / deviation
                frame = self._best_frame(self._frame.height)
                features = frame(rows)[:, : self.n_features_in_] / math.sqrt(frame.dim)
                ratio = table_ridge(features, tamed, self.fit_intercept, self.covariance)
                ridge = ratio * self._normal().curvature
            self._frame = self._best_frame(self._height(ridge))
            inputs = self._frame(rows)
            errors = self._regress(inputs, targets, ridge=ridge, **trial)
            fitted = self._predictions(inputs)
            before, deviation = deviation, normal.scale(errors[len(errors) // 2 :], deviation)
            if abs(deviation / before - 1) < SETTLED:
                break
        if epochs != 1:
            self._regress(inputs, targets, ridge=ridge, epochs=epochs)
        self.n_samples_seen_ = len(rows)
        # One row about its own centre has no scale.
        self._widest = 0.0 if centred and len(rows) == 1 else self.scale_ * self._deviation

    def _regress(self, inputs: Floats, targets: Floats, **options: Any) -> Floats:
        """Learn the rows, and return the error that each had before it was learnt."""
        if "start" not in options:  # The sums over the rows begin anew.
            self._noise, self._misfit, self._lag = Noise(), 0.0, Lag()
            needed = self.ridge is None and self.covariance == "full" and not self._is_parabola()
            self._squares = LeastSquares(np.zeros((self._frame.dim + 1,) * 2)) if needed else None
        scaled = (targets - self._centre) / self.scale_
        posterior = self._learn(inputs, scaled, task=REGRESSION, trace=True, **options)
        trace, last_epoch = posterior.trace, slice(-len(inputs), None)
        assert trace is not None
        # For a parabola, a row adds F²/K = F²(1/V″ + x) to twice the least penalised cost.
        forces, x = trace.modulation[: len(inputs)], trace.x[: len(inputs)]
        normal = self._normal()
        self._misfit += float(forces**2 @ (1 / normal.curvature + x))
        if self._squares and self._squares.count + len(inputs) <= ROWS_PER_WEIGHT * self._frame.dim:
            median, spread = self._histogram.middle(self._is_centred())
            typical = np.abs(targets - median) <= WILD * spread
            self._squares = self._squares.extended(inputs[typical], scaled[typical])
        else:
            self._squares = None
        if "start" in options and not self._is_exact():
            self._lag = self._lag.extended(trace, self._deviation, normal.square)
        errors = self.scale_ * np.abs(trace.t[last_epoch])
        self._noise = self._noise.extended(trace, last_epoch)
        # Thinned errors reach further back, so that a burst of outliers does not set the scale.
        step = 1 + (self.n_samples_seen_ + len(errors)) // (3 * WINDOW)
        thinned = errors[-self.n_samples_seen_ % step :: step]
        self._errors = np.concatenate([self._errors, thinned])[-WINDOW:].copy()
        self.posterior_: Posterior = replace(posterior, trace=None)
        return errors

    def _trust(self, deviation: float, astray: float) -> float:
        """The weight that the rows so far keep, if they have led the fit so far `astray`.

        At a much larger scale V could not tell outliers from the rest. Rows that were learnt there
        get the weight of rows with that much noise.
        """
        widest = self._widest = max(self._widest, deviation, astray)
        if self._is_parabola() or widest <= SCALE_SLACK * deviation:
            return 1.0
        if astray > SCALE_SLACK * deviation:  # The stream starts anew.
            self._require_rows_for_ridge(0)
            self._lag = Lag()
        self._widest = deviation
        return (deviation / widest) ** 2

    def _renew(self) -> None:
        """Renew the frame, the centre, the scale and the ridge of a stream."""
        old, old_scale, posterior = self._frame, self.scale_, self.posterior_
        field = float(old(self._moments.mean[None])[0] @ posterior.weights) / math.sqrt(old.dim)
        level, count = self._centre + old_scale * field, self.n_samples_seen_
        latest = self._errors[-max(2, count // 3) :]
        error = normal_fit(self.rule_.potential).scale(latest, old_scale * self._deviation)
        # A fit that wild targets have thrown off has wild errors too. So the targets themselves
        # bound the scale, and the level that the fit should have at the mean row.
        median, spread = self._histogram.middle(self._is_centred())
        deviation = min(error, spread)
        bounded = min(max(level, median - CLIP * spread), median + CLIP * spread)
        trust = self._trust(deviation, astray=min(error, abs(bounded - level)))
        self._set_scale(deviation)
        self._frame, origin = self._best_frame(self._height(posterior.ridge)), np.zeros(old.dim)
        if self._is_centred():  # The intercept's prior moves to that level.
            self._centre = bounded
            origin[-1] = (field + (bounded - level) / old_scale) * math.sqrt(old.dim) / old.height
        change, factor = old.change_to(self._frame), old_scale / self.scale_
        rows = Likelihood(posterior, change, origin, factor, trust)
        total, ridge = trust * factor**2 * self._misfit + rows.explained, posterior.ridge
        if self.ridge is None and self.covariance == "full":
            curvature = self._normal().curvature
            if self._squares:
                reach = WILD * spread / self.scale_
                self._squares = self._squares.reframed(change, origin, factor, reach)
                wild = WILD_RATIO * (1 - self._squares.count / count)
                ridge = curvature * (self._squares.ridge(self.fit_intercept) + wild)
            else:
                ridge = stream_ridge(rows.precision, rows.shift, total, count, self.fit_intercept)
            # Under a prior much wider than the targets, an outlier would throw the fit far off.
            least = START_RATIO * (deviation / spread) ** 2 * min(1.0, old.dim / count)
            ridge = max(ridge, curvature * least)
        self.posterior_ = rows.posterior(ridge)
        self._misfit = max(total - float(rows.shift @ self.posterior_.weights), 0.0)
        self._noise = self._noise.faded(factor)
