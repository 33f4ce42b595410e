"""Classification with any loss, one pair of classes at a time."""

import math
from itertools import combinations
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.keywords import explains_keywords
from numerics.online.learner.learn import Posterior
from numerics.sklearn.base import USUAL_RIDGE, PotentialEstimator
from numerics.sklearn.losses import mirrored, of_margin
from numerics.sklearn.voting import SHARPNESSES, Ballot, best_sharpness, log_losses
from theory import EffectivePotential, Potential, catalog
from theory.errors import InputError

Indices = NDArray[np.intp]

LOGISTIC = catalog.logistic()

HELD_OUT_EVERY, MOST_HELD_OUT = 4, 500
"""The sharpness is measured on one row in so many, but on no more than so many of a batch."""


class PotentialClassifier(PotentialEstimator, ClassifierMixin, BaseEstimator):
    """A linear classifier learnt in one pass, with probabilities that allow for its uncertainty.

    Args:
        potential: The loss, logistic by default. It is written in the margin, or in the score and
            the label, which is +1 for the second class. A smoothed loss brings its own β.
        beta: The inverse temperature, which may be infinite.
        ridge: The prior's precision. A standardised row's score has prior variance 1/(β·ridge).
        covariance: "full", "diagonal" or "scalar".
        fit_intercept: Whether to learn a constant term.
        standardize: Whether to scale the features.
        epochs: With more than one, `fit` runs expectation propagation.

    Attributes:
        posteriors_: A `Posterior` for each pair of classes, in the order (0, 1), (0, 2), ...
        sharpness_: The power to which the probabilities of more than two classes are raised.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> from numerics.sklearn import PotentialClassifier
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> model = PotentialClassifier().fit(X[::2], y[::2])
        >>> round(model.score(X[1::2], y[1::2]), 2)
        0.95
    """

    posteriors_: list[Posterior]

    @explains_keywords
    def __init__(
        self,
        potential: Potential | EffectivePotential | None = None,
        *,
        beta: float = 1.0,
        ridge: float = USUAL_RIDGE,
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
            y: One class per example.
        """
        return self._fed(X, y, None, afresh=True)

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Learn these rows once, unless the classes have come so sorted that it would do harm.

        Args:
            X: The inputs, with a row per example.
            y: One class per example.
            classes: All the classes. The first call needs them, unless `y` shows them all.
        """
        return self._fed(X, y, classes, afresh=False)

    def decision_function(self, X: ArrayLike) -> Floats:
        """The log-odds of the second of two classes, or the log-probability of each of more.

        Args:
            X: The inputs, with a row per example.
        """
        inputs = self._new_inputs(X)
        if len(self.classes_) == 2:
            return self._ballot().log_odds(0, [1], inputs)[0]
        return log_softmax(self.sharpness_ * self._ballot().scores(inputs), axis=1)

    def predict_proba(self, X: ArrayLike) -> Floats:
        """The probability of each class in `classes_`, averaged over the weights' uncertainty.

        Args:
            X: The inputs, with a row per example.
        """
        scores = self.decision_function(X)
        return np.exp(scores) if scores.ndim == 2 else expit(np.column_stack([-scores, scores]))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The most probable class.

        Args:
            X: The inputs, with a row per example.
        """
        inputs = self._new_inputs(X)
        return self.classes_[self._ballot().winners(inputs)]

    @property
    def pair_coef_(self) -> Floats:
        """The coefficients of the unscaled features, a row per pair, for its second class."""
        check_is_fitted(self)
        return np.array([self._frame.line(pair.weights)[0] for pair in self.posteriors_])

    @property
    def pair_intercept_(self) -> Floats:
        """The constant term of each pair."""
        check_is_fitted(self)
        return np.array([self._frame.line(pair.weights)[1] for pair in self.posteriors_])

    @property
    def coef_(self) -> Floats:
        """With two classes, the coefficients of the unscaled features, as one row."""
        return self._of_only_pair("coef_")

    @property
    def intercept_(self) -> Floats:
        """With two classes, the constant term, as one entry."""
        return self._of_only_pair("intercept_")

    def _of_only_pair(self, name: str) -> Floats:
        values = getattr(self, f"pair_{name}")
        if len(values) > 1:
            raise AttributeError(
                f"{name} exists only for two classes, since more are told apart pair by pair. "
                f"Use pair_{name}, which has an entry for each pair."
            )
        return values

    def _ballot(self) -> Ballot:
        return Ballot(of_margin(self.rule_), self.posteriors_, len(self.classes_))

    def _indices(self, labels: NDArray[Any]) -> Indices:
        places = {label: index for index, label in enumerate(self.classes_.tolist())}
        try:
            return np.array([places[label] for label in labels.tolist()])
        except KeyError as error:
            raise InputError(
                f"The label {error.args[0]} is not among {self.classes_}. List every class in "
                "the first call, with partial_fit(X, y, classes=...)."
            ) from None

    def _feed(self, X: ArrayLike, y: ArrayLike, classes: Any, first: bool, epochs: int) -> None:
        rows, labels = self._examples(X, y, first)
        if first:
            check_classification_targets(labels)
            self._start(LOGISTIC)
            self.classes_ = unique_labels(labels if classes is None else classes)
            if len(self.classes_) < 2:
                raise InputError(
                    f"There is only one class, {self.classes_}. Give examples of two or more, or "
                    "list them all with partial_fit(X, y, classes=...)."
                )
        elif classes is not None and set(np.ravel(classes).tolist()) != set(self.classes_.tolist()):
            raise InputError(f"classes must stay {self.classes_}, as in the first call.")
        indices = self._indices(labels)
        self._observe(rows)
        if first:
            self._require_no_wild_entry(rows)
            self._begin()
        else:
            self.posteriors_ = self._reframed(self.posteriors_, len(rows))
        order = self._order(indices)
        self._learn_batch(self._frame(rows[order]), indices[order], epochs)

    def _begin(self) -> None:
        if len(self.classes_) > 2 and len(mirrored(self.rule_.potential)) > 1:
            raise InputError(
                "This loss treats the labels +1 and -1 differently, so it needs two classes. For "
                "more, wrap the classifier in scikit-learn's OneVsRestClassifier."
            )
        self._frame = self._best_frame(self._frame.height)
        dim, pairs = self._frame.dim, math.comb(len(self.classes_), 2)
        prior = self._learn(np.empty((0, dim)), np.empty(0), ridge=self.ridge)
        size = pairs * np.asarray(prior.covariance).nbytes
        remedy = 'Use covariance="diagonal" or "scalar", or fewer classes or features.'
        checks.memory("A covariance for each pair of classes", 2 * size, remedy)
        self.posteriors_ = [prior] * pairs
        self._losses = np.zeros(len(SHARPNESSES))
        self.sharpness_ = best_sharpness(self._losses) if len(self.classes_) > 2 else 1.0

    def _learn_batch(self, inputs: Floats, indices: Indices, epochs: int) -> None:
        """Update each pair that the rows concern, and measure the sharpness on the last rows."""
        seen, total = self.n_samples_seen_, self.n_samples_seen_ + len(inputs)
        held_out = 0
        if len(self.classes_) > 2:
            held_out = min(MOST_HELD_OUT, total // HELD_OUT_EVERY - seen // HELD_OUT_EVERY)
        split, start = len(inputs) - held_out, self.posteriors_
        self._learn_pairs(inputs[:split], indices[:split], epochs)
        if held_out:
            losses = log_losses(self._ballot().scores(inputs[split:]), indices[split:])
            # Older losses fade, since they are those of a model that knew less.
            self._losses = self._losses * (1 - HELD_OUT_EVERY * held_out / total) ** 2 + losses
            self.sharpness_ = best_sharpness(self._losses)
            if epochs != 1:  # Propagation needs all the rows together.
                split, self.posteriors_ = 0, start
            self._learn_pairs(inputs[split:], indices[split:], epochs)
        self.n_samples_seen_ = total

    def _learn_pairs(self, inputs: Floats, indices: Indices, epochs: int) -> None:
        posteriors, present = list(self.posteriors_), set(indices.tolist())
        for place, (low, high) in enumerate(combinations(range(len(self.classes_)), 2)):
            if low in present or high in present:
                signs = (indices == high).astype(float) - (indices == low)
                rows = slice(None) if signs.all() else signs != 0
                posteriors[place] = self._learn(
                    inputs[rows], signs[rows], start=posteriors[place], epochs=epochs
                )
        self.posteriors_ = posteriors
