"""Regression with any potential of the residual."""

import math
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from numerics.codegen import settle
from numerics.core.checks import Floats, finite_array
from numerics.core.keywords import explains_keywords
from numerics.model.task import REGRESSION
from numerics.online.learner.learn import Posterior
from numerics.sklearn.base import PotentialEstimator, passes_checkpoint, without_rows
from numerics.sklearn.frame import Likelihood
from numerics.sklearn.order import Lag, sorted_stream
from numerics.sklearn.residuals import Noise, NormalFit, normal_fit, require_least_at_zero
from numerics.sklearn.ridge import START_RATIO, reversible_ratio, stream_ridge, table_ridge
from theory import EffectivePotential, Potential, catalog

SQUARE = catalog.quadratic(0)

INTERCEPT_RIDGE = 0.03
"""The strongest prior that the intercept gets from a ridge that the data choose."""

WINDOW = 256
"""A stream takes its scale from at most this many errors, spread over its latest third."""

FEW = 9
"""The median of so many errors seldom falls short of the true one by `SCALE_SLACK`."""

ROWS_PER_WEIGHT = 4
"""With fewer, too few rows may have met a curved part of V for its posterior to judge the ridge."""

MOST_ROUNDS, SETTLED = 12, 0.1
"""`fit` alternates between the scale and the weights until the scale changes by this share."""

CLIP = 3.0
"""For choosing the ridge of a V that is not quadratic, residuals are cut at this many scales."""

SCALE_SLACK = 4.0
"""A stream's scale may fall by this factor before earlier rows are doubted."""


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
        (array([206.]), array([54.]))
    """

    _pilot: "PotentialRegressor | None"
    _records: ClassVar = PotentialEstimator._records | {"_noise": Noise, "_lag": Lag}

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
        with self._undone_on_failure():
            self._feed(X, y, first=True, epochs=self.epochs)
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn these rows once, unless the rows have come so sorted that it would do harm.

        Args:
            X: The inputs, with a row per example.
            y: One target per example.
        """
        with self._undone_on_failure():
            self._feed(X, y, first=not self.__sklearn_is_fitted__(), epochs=1)
        return self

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

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if self.__sklearn_is_fitted__():
            state["posterior_"] = without_rows(self.posterior_)
        return state

    def _predictions(self, inputs: Floats) -> Floats:
        fields = inputs @ self.posterior_.weights / math.sqrt(inputs.shape[1])
        return self._centre + self.scale_ * fields

    def _feed(self, X: ArrayLike, y: ArrayLike, first: bool, epochs: int) -> None:
        rows, targets = self._examples(X, y, first)
        targets = finite_array("y", targets, 1)
        if first:
            self._begin()
        self._observe(rows)
        self._feed_pilot(rows, targets)
        order = self._order(targets)
        rows, targets = rows[order], targets[order]
        if first:
            return self._learn_afresh(rows, targets, epochs)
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
        tolerant = self._normal().is_round and self.covariance == "full"
        if self.fit_intercept and not self._is_exact() and self._lag.is_harmful(tolerant):
            raise sorted_stream("The targets have kept to one side of the fit")

    def _begin(self) -> None:
        self._start(SQUARE)
        V = settle(self.rule_, {}).potential
        require_least_at_zero(V)
        if self._is_robust() and isinstance(self.potential, Potential) and not V.has_wall:
            # A V with little curvature, as for a far quantile, would be blurred at this β.
            self.rule_ = V.effective(self.rule_.beta / normal_fit(V).curvature)
        self._errors, self._pilot = np.zeros(WINDOW), None
        if self.ridge is None and self.covariance == "full" and not self._is_parabola():
            self._pilot = PotentialRegressor(
                fit_intercept=self.fit_intercept, standardize=self.standardize
            )

    def _feed_pilot(self, rows: Floats, targets: Floats) -> None:
        """Fit a stream's first rows by least squares too, whose ridge then serves for V."""
        if self.n_samples_seen_ + len(rows) > ROWS_PER_WEIGHT * self._frame.dim:
            self._pilot = None
        if self._pilot is not None:
            self._pilot = copy(self._pilot).partial_fit(rows, targets)

    def _is_parabola(self) -> bool:
        pieces = self.rule_.potential.pieces
        return len(pieces) == 1 and pieces[0].is_quadratic

    def _is_exact(self) -> bool:
        """Whether one pass finds the exact posterior, so that the rows' order does not matter."""
        return self.covariance == "full" and self._is_parabola()

    def _is_robust(self) -> bool:
        """Whether V is applied at the residuals' scale, and the fit depends on that."""
        return self.standardize and not self._is_parabola()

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
            return self.n_features_in_**0.25
        widening = max(1.0, ridge / INTERCEPT_RIDGE) if self.ridge is None else 1.0
        return math.sqrt(self.n_features_in_ * widening)

    def _learn_afresh(self, rows: Floats, targets: Floats, epochs: int) -> None:
        centred, normal = self.standardize and self.fit_intercept, normal_fit(self.rule_.potential)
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
        self._widest = self.scale_ if len(rows) > 1 else 0.0  # One row has no scale.

    def _regress(self, inputs: Floats, targets: Floats, **options: Any) -> Floats:
        """Learn the rows, and return the error that each had before it was learnt."""
        if "start" not in options:
            self._noise, self._misfit, self._lag = Noise(), 0.0, Lag()
        scaled = (targets - self._centre) / self.scale_
        posterior = self._learn(inputs, scaled, task=REGRESSION, trace=True, **options)
        trace, first_epoch, last_epoch = (
            posterior.trace,
            slice(len(inputs)),
            slice(-len(inputs), None),
        )
        assert trace is not None
        # For a parabola, a row adds F²/K = F²(1/V″ + x) to twice the least penalised cost.
        forces, x = trace.modulation[first_epoch], trace.x[first_epoch]
        normal = self._normal()
        self._misfit += float(forces**2 @ (1 / normal.curvature + x))
        if "start" in options:
            self._lag = self._lag.extended(trace, self._deviation, normal.square)
        errors = self.scale_ * np.abs(trace.t[last_epoch])
        self._noise = self._noise.extended(trace, last_epoch)
        # Thinned errors reach further back, so that a burst of outliers does not set the scale.
        step = 1 + (self.n_samples_seen_ + len(errors)) // (3 * WINDOW)
        thinned = errors[-self.n_samples_seen_ % step :: step]
        self._errors = np.concatenate([self._errors, thinned])[-WINDOW:].copy()
        self.posterior_: Posterior = replace(posterior, trace=None)
        return errors

    def _stream_deviation(self) -> float:
        """The deviation that the latest third of the errors shows.

        Outliers that fill that third must not become the scale, and a scale that they once set must
        fall quickly. So it may not far exceed the deviation of all errors, or of the last few.
        """
        normal, before = normal_fit(self.rule_.potential), self.scale_ * self._deviation
        third, whole, few = (
            normal.scale(self._errors[-count:], before)
            for count in (max(2, self.n_samples_seen_ // 3), WINDOW, FEW)
        )
        return min(third, SCALE_SLACK * whole, SCALE_SLACK * few)

    def _stream_ridge(self, rows: Likelihood, total: float) -> float:
        curvature, count = self._normal().curvature, self.n_samples_seen_
        if self._pilot is not None:
            ratio = self._pilot.posterior_.ridge / normal_fit(SQUARE).curvature
            # Under a very wide prior the first rows throw the fit far off, and V cannot undo that.
            return curvature * max(ratio, START_RATIO * (1 - count / self._frame.dim))
        ridge = stream_ridge(
            rows.precision, rows.shift, total, count, self.fit_intercept, self.covariance
        )
        if self.covariance == "full":
            return ridge
        return curvature * reversible_ratio(ridge / curvature, count, self._frame.dim)

    def _renew(self) -> None:
        """Renew the frame, the scale and the ridge of a stream."""
        old, posterior = self._frame, self.posterior_
        self._frame, origin = self._best_frame(self._height(posterior.ridge)), np.zeros(old.dim)
        if self.standardize and self.fit_intercept:
            # The intercept's prior moves to the present fit at the new centre.
            level = float(old(self._frame.centre[None])[0] @ posterior.weights)
            origin[-1] = level / old.height
            self._centre += self.scale_ * level / math.sqrt(old.dim)
        old_scale = self.scale_
        self._set_scale(self._stream_deviation())
        factor, scale = old_scale / self.scale_, self.scale_
        # At a larger scale V could not tell outliers from the rest, so those rows count for less.
        trust, self._widest = 1.0, max(self._widest, scale)
        if self._is_robust() and self._widest > SCALE_SLACK * scale:
            trust, self._widest = (scale / self._widest) ** 2, scale
        rows = Likelihood(posterior, old.change_to(self._frame), origin, factor, trust)
        total, ridge = trust * factor**2 * self._misfit + rows.explained, self.ridge
        if ridge is None:
            ridge = self._stream_ridge(rows, total)
        self.posterior_ = rows.posterior(ridge)
        self._misfit = max(total - float(rows.shift @ self.posterior_.weights), 0.0)
        self._noise = self._noise.faded(factor)
