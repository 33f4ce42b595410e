"""What the two estimators share: their options, their inputs and the frame of a stream."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import rankdata
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from numerics.core.checks import Floats
from numerics.online.failures import OrderError
from numerics.online.learner.learn import Posterior, learn
from numerics.online.learner.order import BEYOND_CHANCE
from numerics.sklearn.frame import Frame, Likelihood, Moments
from numerics.sklearn.order import sorted_stream
from numerics.sklearn.stored import upgraded
from theory import EffectivePotential, Potential
from theory.errors import InputError

FLOATS = [np.float64, np.float32]
"""float32 is kept until its precision has been noted."""

FIXED_OPTIONS = ("potential", "beta", "ridge", "covariance", "fit_intercept", "standardize")
"""The options that a stream cannot change."""

USUAL_RIDGE = 0.03
"""A wide prior for a standardised row's score, or for an intercept."""

WILD_SHARE, FEW_VALUES = 0.999, 20
"""An entry with this share of its column's variance is wild, unless the column has few values."""

CHECKPOINT_STEP = 1.2
"""A stream passes a checkpoint whenever it grows by this factor."""

GROUPED_SIGMAS = 3
"""Rows are grouped if neighbouring targets correlate by more than this many standard errors."""


def passes_checkpoint(before: int, after: int, per_doubling: int = 4) -> bool:
    """Whether a growing count passes a checkpoint. By default, each is a fifth above the last."""
    return int(per_doubling * math.log2(after + 1)) > int(per_doubling * math.log2(before + 1))


def _without_rows(posterior: Posterior) -> Posterior:
    """Drop the examples that a hard wall keeps for proving a contradiction."""
    memory = posterior.memory
    if memory.violations is None:
        return posterior
    violations = replace(memory.violations, rows=())
    return replace(posterior, memory=replace(memory, violations=violations))


def _require_unmasked(**arguments: Any) -> None:
    """Refuse masks, which scikit-learn would drop."""
    for name, values in arguments.items():
        if any(map(np.ma.is_masked, values if isinstance(values, list | tuple) else [values])):
            raise InputError(f"{name} has masked entries. Drop or fill them first.")


class PotentialEstimator(BaseEstimator):
    """Feeds `learn` with rows in a frame that follows the columns' moments.

    Fitted attributes are replaced and never changed in place, so that a failure can be undone.
    """

    potential: Potential | EffectivePotential | None
    beta: float
    covariance: str
    fit_intercept: bool
    standardize: bool
    epochs: int
    _feed: Callable[..., None]

    _records: ClassVar[dict[str, type]] = {"_moments": Moments, "_frame": Frame}
    """The attributes that pickle as dictionaries, so that a pickle names no private class."""

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_samples_seen_")

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if state.get("_early"):
            state["_early"] = ()
        if "posterior_" in state:
            state["posterior_"] = _without_rows(state["posterior_"])
        if "posteriors_" in state:
            state["posteriors_"] = list(map(_without_rows, state["posteriors_"]))
        return state | {name: vars(state[name]) for name in self._records if state.get(name)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgraded(state)
        records = {
            name: kind(**state[name]) for name, kind in self._records.items() if state.get(name)
        }
        super().__setstate__(state | records)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy of a classifier, or the R² of a regressor.

        Args:
            X: The inputs, with a row per example.
            y: One class or target per example.
            sample_weight: One weight per example.
        """
        _require_unmasked(y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)

    def _fed(self, *examples: Any, afresh: bool) -> Self:
        """Learn a batch, or else leave the model as it was."""
        before, first = dict(vars(self)), afresh or not self.__sklearn_is_fitted__()
        try:
            self._feed(*examples, first, self.epochs if afresh else 1)
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def _start(self, default: Potential) -> None:
        """Forget all rows."""
        potential = default if self.potential is None else self.potential
        if not isinstance(potential, Potential | EffectivePotential):
            raise InputError(
                f"potential must be a Potential, such as catalog.hinge(), not {potential!r}."
            )
        self.rule_ = (
            potential.effective(self.beta) if isinstance(potential, Potential) else potential
        )
        self._options = {name: getattr(self, name) for name in FIXED_OPTIONS}
        features = self.n_features_in_
        self.n_samples_seen_, self._moments = 0, Moments.empty(features)
        # An intercept's column weighs as much as all the others together.
        height = math.sqrt(features) if self.fit_intercept else 0.0
        self._frame = Frame(np.zeros(features), np.ones(features), height)

    def _check_options(self) -> None:
        for name, old in self._options.items():
            new = getattr(self, name)
            if new is not old and new != old:
                raise InputError(
                    f"The model was learnt with {name}={old!r}, so partial_fit cannot go on with "
                    f"{name}={new!r}. Set the option back, or start afresh with fit or clone."
                )

    def _is_plain(self, X: Any) -> bool:
        """Whether `validate_data`, which costs as much as learning a row, would leave X alone."""
        return (
            type(X) is np.ndarray
            and X.dtype in FLOATS
            and self.__sklearn_is_fitted__()
            and not hasattr(self, "feature_names_in_")
            and X.shape[1:] == (self.n_features_in_,)
            and X.size > 0
            and bool(np.isfinite(X).all())
        )

    def _examples(self, X: Any, y: Any, first: bool) -> tuple[NDArray[Any], NDArray[Any]]:
        _require_unmasked(X=X, y=y)
        if not first:
            self._check_options()
            if self._is_plain(X) and type(y) in (list, np.ndarray):
                targets = np.asarray(y)
                kind = targets.dtype.kind
                sound = kind in "biuU" or (kind == "f" and np.isfinite(targets).all())
                if targets.shape == (len(X),) and sound:
                    return X, targets
        return validate_data(self, X, y, reset=first, dtype=FLOATS)

    def _observe(self, X: NDArray[Any]) -> None:
        """Add rows to the moments."""
        if self.standardize:
            self._moments = self._moments.extended(X)
            self._frame = self._frame.awakened(self._moments)

    def _require_no_wild_entry(self, X: NDArray[Any]) -> None:
        """Refuse a first batch in which one entry sets a column's scale, and hides the rest."""
        if not self.standardize:
            return
        mean, deviation = self._moments.mean, self._moments.deviation
        farthest = np.maximum(X.max(axis=0) - mean, mean - X.min(axis=0))
        for column in np.flatnonzero(farthest > math.sqrt(WILD_SHARE * (len(X) - 1)) * deviation):
            if len(np.unique(X[:, column])) > FEW_VALUES:
                row = np.abs(X[:, column] - mean[column]).argmax()
                raise InputError(
                    f"X[{row}, {column}] = {X[row, column]:g} is so far out that the other values "
                    "of its column would be lost beside it. Correct or drop it, or transform the "
                    "column, for example with QuantileTransformer."
                )

    def _order(self, targets: NDArray[Any]) -> slice | NDArray[np.int64]:
        """A fixed shuffle of a batch, since one pass over sorted rows loses accuracy.

        Without `standardize`, the order is kept unless neighbouring targets correlate.
        """
        shuffled = len(targets) > 1
        if shuffled and not self.standardize:
            centred = rankdata(targets) - (len(targets) + 1) / 2
            resemblance = centred[1:] @ centred[:-1] * math.sqrt(len(targets))
            shuffled = resemblance > GROUPED_SIGMAS * (centred @ centred)
        return np.random.default_rng(0).permutation(len(targets)) if shuffled else slice(None)

    def _is_due(self, added: int, per_doubling: int = 4) -> bool:
        """Whether a stream should be renewed before so many more rows."""
        seen = self.n_samples_seen_
        return passes_checkpoint(seen, seen + added, per_doubling) or self._is_outgrown()

    def _is_outgrown(self) -> bool:
        return self.standardize and self._frame.is_outgrown(self._moments)

    def _best_frame(self, height: float) -> Frame:
        """The frame for the rows so far."""
        if self.standardize:
            return Frame.of(self._moments, height)
        return replace(self._frame, height=height)

    def _reframed(self, posteriors: list[Posterior], added: int) -> list[Posterior]:
        """The posteriors for so many more rows. Each doubling of a stream gets a new frame."""
        if not (self.standardize and self._is_due(added, per_doubling=1)):
            return posteriors
        frame = self._best_frame(self._frame.height)
        change, self._frame = self._frame.change_to(frame), frame
        return [Likelihood(old, change).posterior(old.ridge) for old in posteriors]

    def _new_inputs(self, X: Any) -> Floats:
        """Rows to predict for, in the frame."""
        if not self._is_plain(X):
            check_is_fitted(self)
            _require_unmasked(X=X)
            X = validate_data(self, X, reset=False, dtype=FLOATS)
        return self._frame(X)

    def _learn(
        self, inputs: Floats, targets: Floats, is_arranged: bool = False, **options: Any
    ) -> Posterior:
        """Call `learn`. A trend in rows that the estimator has arranged itself is no fault.

        Nor is one that chance could explain, since each batch has been shuffled already.
        """
        try:
            return learn(self.rule_, inputs, targets, covariance=self.covariance, **options)
        except OrderError as error:  # The order is checked last, so nothing else has failed.
            if is_arranged or error.trend < BEYOND_CHANCE:
                return self._learn(inputs, targets, **options, on_failure="continue")
            raise sorted_stream("The labels rise or fall along the rows") from None
