"""The teacher of a real data set: a linear model for the theory, and the rows for simulators."""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.results import public
from numerics.model.any_teacher import AnyTeacher, Trial
from numerics.model.channel import Channel, Errors
from numerics.model.empirical import EmpiricalLabels, normal_mixture
from numerics.model.leverage import Axes
from numerics.model.linear_fit import LinearFit, best_fit, calibrated
from numerics.model.modes import ROUNDING, Modes
from numerics.model.outputs import LinearOutputs
from numerics.model.task import REGRESSION, TASKS
from theory.errors import InputError, UnsupportedError
from theory.symbols import y

LEAST_ROWS, LEAST_PER_CLASS = 10, 3
FEW_ROWS = 4
"""With fewer rows for each direction in which they vary, signal and noise are hard to part."""


class _Fitted(NamedTuple):
    """The model of the data. `truth` is w* on the columns, and Σ is ``root.T @ root``."""

    modes: Modes
    channel: Channel
    truth: Floats
    root: Floats
    mean: Floats
    scores: np.ndarray
    left_out: Floats


@public
@dataclass(frozen=True, eq=False, repr=False)
class DataTeacher(AnyTeacher):
    """The teacher of a real data set, which `Teacher.from_data` builds.

    Attributes:
        X: A read-only copy of the inputs.
        labels: The labels as ±1, or for regression as numbers.
        is_regression: Whether they are numbers.

    Example:
        >>> from numerics import Teacher
        >>> teacher = Teacher.from_data([[row] for row in range(12)], ["no"] * 9 + ["yes"] * 3)
        >>> teacher.task, teacher.labels[-4:]
        ('classification', array([-1.,  1.,  1.,  1.]))
    """

    X: Floats
    labels: Floats
    is_regression: bool
    is_synthetic: ClassVar[bool] = False

    @classmethod
    def of(cls, X: ArrayLike, labels: ArrayLike, task: str) -> "DataTeacher":
        """Check and copy a user's data, and fit the model.

        Args:
            X, labels, task: As in `Teacher.from_data`.
        """
        is_regression = checks.choice("task", task, TASKS) == REGRESSION
        X, labels = map(np.array, checks.examples(X, labels if is_regression else _signs(labels)))
        if len(X) < LEAST_ROWS:
            raise InputError(f"X has {len(X)} rows. A teacher needs at least {LEAST_ROWS}.")
        if not (np.ptp(X, axis=0).any() and np.ptp(labels)):
            raise InputError("All rows of X, or all labels, are equal. There is nothing to learn.")
        checks.memory("The teacher's fit", 10.0 * X.nbytes, "Use fewer rows or columns.")
        X.flags.writeable = labels.flags.writeable = False
        teacher = cls(X, labels, is_regression)
        teacher.channel  # noqa: B018 (the fit belongs to this call, and not to the first use)
        return teacher

    @cached_property
    def _fitted(self) -> _Fitted:
        return _fit(self)

    @property
    def modes(self) -> Modes:
        return self._fitted.modes

    @property
    def channel(self) -> Channel:
        return self._fitted.channel

    @property
    def scores(self) -> np.ndarray:
        """The centred rows over √N, on the first `modes`, in single precision."""
        return self._fitted.scores

    def present(self, truth: Floats, inputs: Floats, rng: np.random.Generator) -> Floats:
        raise _no_fresh_examples()

    def draw_weights(self, dim: int, rng: np.random.Generator) -> Floats:
        raise _no_fresh_examples()

    def simulated_dim(self, dim: int | None) -> int:
        if dim not in (None, columns := self.X.shape[1]):
            raise InputError(f"These data have {columns} columns, so dim cannot be {dim!r}.")
        return columns

    def sample(self, dim: int, size: int, seed: int = 0) -> tuple[Floats, Floats, Floats]:
        """Draw different rows. Return them, their labels and the weights of the teacher's fit.

        Args:
            dim: The number of columns.
            size: The number of rows to draw.
            seed: It decides which.
        """
        X, labels, trial = self.trial(dim, size, seed)
        return X, labels, trial.truth.copy()

    def trial(self, dim: int, size: int, seed: int) -> tuple[Floats, Floats, Trial]:
        self.simulated_dim(dim)
        train, test = self.split(size, seed)
        return self.X[train], self.labels[train], _HeldOut(self, test)

    def split(self, size: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The indices of random rows to train on, and of all the others.

        Args:
            size: The number of rows to train on.
            seed: It decides which.
        """
        rows, dim = self.X.shape
        if checks.integer("size", size) >= rows:
            raise InputError(
                f"These data have {rows} rows, too few to train on {size} and hold some out. Keep "
                f"α at or below {rows - 1}/{dim}. Only equilibrium can go beyond the data."
            )
        order = np.random.default_rng(checks.integer("seed", seed, 0)).permutation(rows)
        if not self.is_regression and size > 1:
            # With one class alone, an intercept would have no minimum.
            other = int(np.argmax(self.labels[order] != self.labels[order[0]]))
            if other >= size:
                order[[size - 1, other]] = order[[other, size - 1]]
        return order[:size], order[size:]

    def test_error(self, fields: Floats, rows: np.ndarray) -> float:
        """The share of wrong labels, or the mean squared error, on some rows.

        Args:
            fields: A student's field for each of them.
            rows: Their indices.
        """
        labels = self.labels[rows]
        return np.mean((fields - labels) ** 2) if self.is_regression else _wrong(fields, labels)

    def test_stderr(self, test_errors: Floats) -> Floats:
        """How far predicted test errors would scatter between data sets of this size.

        That is the standard error of a mean over the rows. An error below that of the teacher's
        own left-out scores is known no better than theirs.

        Args:
            test_errors: The predictions.
        """
        rows, scores = len(self.X), self._fitted.left_out
        if self.is_regression:
            own = (scores - self.labels) ** 2
            return np.maximum(test_errors / own.mean(), 1) * own.std() / math.sqrt(rows)
        # One more wrong row keeps the doubt above zero where no row is wrong.
        shares = np.maximum(test_errors, (rows * _wrong(scores, self.labels) + 1) / (rows + 1))
        return np.sqrt(shares * (1 - shares) / rows)

    @cached_property
    def _digest(self) -> str:
        return hashlib.sha256(self.X.tobytes() + self.labels.tobytes()).hexdigest()

    def _identity(self) -> tuple[Any, ...]:
        return self.X.shape, self.is_regression, self._digest

    def __repr__(self) -> str:
        rows, columns = self.X.shape
        return f"DataTeacher({rows} rows, {columns} columns, {self.task}, {self._digest[:6]})"


class _HeldOut(Trial):
    """Judges a student on the `rows` that it was not fitted to."""

    def __init__(self, teacher: DataTeacher, rows: np.ndarray) -> None:
        self.teacher, self.rows, self.fitted = teacher, rows, teacher._fitted
        super().__init__(teacher.modes, teacher.channel, self.fitted.truth)

    def product(self, first: Floats, second: Floats) -> float:
        root = self.fitted.root.T
        return float(np.mean(np.sum((first @ root) * (second @ root), axis=-1))) / len(root)

    def constant(self, weights: Floats, intercept: float) -> float:
        return intercept + float(self.fitted.mean @ weights) / math.sqrt(weights.size)

    def held_out_errors(self, weights: Floats, intercept: float) -> Errors:
        fields = (self.teacher.X @ weights)[self.rows] / math.sqrt(weights.size) + intercept
        test_error, law = np.array(self.teacher.test_error(fields, self.rows)), self.channel
        if isinstance(law, LinearOutputs):
            return Errors(test_error - law.noise.variance, test_error)
        best = np.where(law.usual_rule.best[self.rows], 1, -1)  # type: ignore[attr-defined]
        return Errors(np.array(_wrong(fields, best)), test_error)


def _wrong(fields: Floats, signs: Floats) -> float:
    """The share of fields with the other sign. A field of zero is half wrong."""
    return np.mean(1 - np.sign(fields) * signs) / 2


def _no_fresh_examples() -> UnsupportedError:
    return UnsupportedError(
        "Real data have labels for their own rows only. Draw some of those with teacher.sample, "
        "and give them to TrainingSet(X, y)."
    )


def _signs(labels: ArrayLike) -> Floats:
    """+1 for the greater of two values, and −1 for the other."""
    values = np.asarray(labels)
    try:
        classes, counts = np.unique(values, return_counts=True)
        is_missing = bool(np.any(classes != classes)) or np.ma.is_masked(labels)
    except TypeError:
        is_missing = True
    if is_missing:
        raise InputError("Some labels are missing, or of another type. Drop those rows.")
    if len(classes) != 2:
        raise InputError(
            f"Classification needs two classes, and the labels have {len(classes)}. Set one class "
            'against the rest, as in labels == 3, or for real labels pass task="regression".'
        )
    if counts.min() < LEAST_PER_CLASS:
        raise InputError(f"Each class needs {LEAST_PER_CLASS} rows, and one has {counts.min()}.")
    return np.where(values == classes[1], 1.0, -1.0)


@lru_cache(maxsize=4)
def _fit(teacher: DataTeacher) -> _Fitted:
    """Equal teachers share their fit, which a pickle does not hold."""
    X, labels, dim = teacher.X, teacher.labels, teacher.X.shape[1]
    varies = np.ptp(X, axis=0) > 0
    mean = np.where(varies, X.mean(axis=0), X[0])
    axes, fit = best_fit(X - mean, labels, is_regression=teacher.is_regression)
    spectrum, weights = axes.scores.var(axis=0), axes.directions @ fit.weights
    rank, root = spectrum.size, np.sqrt(spectrum)[:, None] * axes.directions
    channel: Channel
    if teacher.is_regression:
        spectrum, weights, channel = _regression(axes, fit, labels, int(varies.sum()))
    elif not weights.any():
        raise InputError("No column of X is correlated with the labels. Add other features.")
    else:
        fields = (fit.fitted + fit.left_out) / 2
        centre, deviation = fields.mean(), fields.std()
        channel = EmpiricalLabels((fields - centre) / deviation, labels, -centre / deviation)
    # Of the modes that the rows do not span, the first takes what is left of the mean.
    means = axes.directions @ mean
    rest = float(np.linalg.norm(mean - means @ axes.directions))
    means = np.append(means, rest * (rest > ROUNDING * np.linalg.norm(mean)))
    weights, means = math.sqrt(dim) * weights, math.sqrt(dim) * means
    spectrum, weights, means = (np.pad(each, (0, dim))[:dim] for each in (spectrum, weights, means))
    modes, truth = Modes(spectrum, weights, means=means), weights[:rank] @ axes.directions
    scores = np.ascontiguousarray(axes.scores / math.sqrt(dim), np.float32)
    return _Fitted(modes, channel, truth, root, mean, scores, fit.left_out)


def _regression(
    axes: Axes, fit: LinearFit, labels: Floats, columns: int
) -> tuple[Floats, Floats, LinearOutputs]:
    """The spectrum, w*/√N and the law of the labels."""
    spectrum, weights = axes.scores.var(axis=0), axes.directions @ fit.weights
    left_out = labels - fit.left_out
    if len(labels) < FEW_ROWS * spectrum.size:
        spectrum, weights, share = calibrated(axes.scores, labels, weights, left_out.var(), columns)
        residuals = math.sqrt(share) * left_out
    else:
        # A left-out residual exceeds the noise by the factor by which a fitted one falls short.
        residuals = np.copysign(np.sqrt(np.abs(left_out * (labels - fit.fitted))), left_out)
        # The true weights' squares exceed those of the fit by its posterior variance.
        doubt = np.sum((fit.doubt @ axes.directions.T) ** 2, axis=0)
        weights = np.copysign(np.sqrt(weights**2 + residuals.var() * doubt), weights)
    noise = normal_mixture(residuals - residuals.mean())
    outputs = LinearOutputs(y + float(labels.mean()), noise, math.sqrt(spectrum @ weights**2))
    return spectrum, weights, outputs
