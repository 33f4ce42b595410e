"""The check of a prediction for real data against refits of the same model on their rows.

The gap is (predicted − measured)/measured. At each size that is checked, refits go on until they
tell a gap within `SAFE_GAP` from one beyond `WRONG_GAP`. Between those, `LARGEST_GAP` decides.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np
import sympy as sp
from scipy import stats
from scipy.special import stdtrit

from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.runs import progress_bar
from numerics.model.any_teacher import AnyTeacher
from numerics.model.data_teacher import FEW_ROWS, DataTeacher
from numerics.model.model import VANISHING, Model
from numerics.model.task import row_map
from numerics.offline.replica.fixed_point import Solution
from numerics.offline.replica.solutions import solutions
from numerics.offline.sample.lagrangian import ROUGH_ERROR, Lagrangian
from numerics.offline.sample.rows import Rows, times
from numerics.offline.sample.terms import Cost
from numerics.offline.sample.ties import central_intercept
from numerics.offline.simulation import minimum_of
from theory import Potential
from theory.errors import ConvergenceError, EquilearnError, UnsupportedError

SAFE_GAP, LARGEST_GAP, WRONG_GAP = 0.10, 0.15, 0.20
PASS_CHANCE, MISS_CHANCE = 0.002, 0.0005
"""How often one look at the refits may pass a wrong prediction, and refuse a safe one."""
RUNS = (4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048)
"""The numbers of refits at which a size may be decided."""
LEAST_ENTRIES, AMPLE_RUNS = 1e6, 48
"""Refits on few rows can fail rarely but badly. So they use this many entries of X, or runs."""
MOST_ENTRIES, ENOUGH_RUNS = 1e8, 64
"""Once refits have passed both of these, the measured gap decides."""
TRAINING_SHARE = 0.8
"""Of the rows, the most that a refit trains on."""
WIDEST_STEP, FINEST_STEP = 2.5, 1.05
"""The ratio of neighbouring checked sizes where both are safe, and where one is not."""
SAME_SIZE = 0.005
"""A prediction for α·N rows stands for a whole number of rows within this share of it."""
SCATTERED, RUNS_PER_SKEWNESS = 0.2, 50
"""Errors that scatter by this share need so many runs per squared skewness (Cochran's rule)."""
CEILING = 4.0
"""Refits are also judged with errors cut off at this many times the prediction."""
NO_ERROR = 0.1
"""An error below this share of one wrong row counts as none, as where refits make no mistakes."""
EXACT = 1e-9
"""A squared error below this share of the labels' variance stands for one wrong row."""
LARGE = 3e4
"""The entries of a training set from which a rough fit saves time."""


class Verdict(NamedTuple):
    """The predicted error for `size` rows, and the errors of the refits that judged it."""

    size: int
    predicted: float
    measured: Floats
    resolution: float

    def excess(self, gap: float, error: float) -> float:
        """How far a true `error` is outside the range that is within `gap`. Negative is inside."""
        none = NO_ERROR * self.resolution
        if self.predicted < none:
            return error - none / (1 - gap)
        return max(self.predicted / (1 + gap) - error, error - self.predicted / (1 - gap))

    def is_within(self, gap: float) -> bool:
        """Whether the measured gap is."""
        return self.excess(gap, self.measured.mean()) <= 0

    def is_clear(self) -> bool:
        """Whether chance is unlikely to have put the measured gap on its side of the limit."""
        errors, runs = self.measured, self.measured.size
        mean, deviation = errors.mean(), errors.std()
        passes = self.is_within(LARGEST_GAP)
        if not passes and mean > self.predicted:
            # A refit that fails badly would add more to the doubt than to the margin.
            errors = np.minimum(errors, CEILING * max(self.predicted, self.resolution))
            margin = self.excess(SAFE_GAP, max(errors.mean(), self.predicted))
        elif deviation > SCATTERED * mean and runs < RUNS_PER_SKEWNESS * stats.skew(errors) ** 2:
            return False  # A long tail makes the mean of few refits too low, and their deviation.
        else:
            margin = -self.excess(WRONG_GAP, mean) if passes else self.excess(SAFE_GAP, mean)
        stderr = math.hypot(errors.std(ddof=1) / math.sqrt(runs), self.resolution / runs)
        return bool(margin > -stdtrit(runs - 1, PASS_CHANCE if passes else MISS_CHANCE) * stderr)

    def __str__(self) -> str:
        mean, runs = self.measured.mean(), self.measured.size
        gap = self.predicted / mean - 1 if mean else math.inf
        return (
            f"For {self.size} rows it gives {self.predicted:.3g} and {runs} refits give {mean:.3g} "
            f"± {self.measured.std(ddof=1) / math.sqrt(runs):.2g}, a gap of {gap:+.0%}."
        )


def require_checkable(model: Model) -> None:
    """Refuse what the theory cannot predict for real data, or no cheap refit can confirm."""
    if model.prior.penalty:
        raise UnsupportedError(
            "A penalty on each weight needs independent inputs, and real ones are correlated. "
            "Use a ridge, or measure the error with simulate_equilibrium."
        )
    if model.loss.beta is not sp.oo or not model.potential.is_convex:
        raise UnsupportedError(
            "A prediction for real data needs a convex potential and beta=oo, so that refits can "
            "check it. At a finite β, simulate_equilibrium measures the error of any potential."
        )


def misses(model: Model, table: Solution, test_errors: Floats, progress: bool) -> list[Verdict]:
    """Where refits contradict the `test_errors` that the solutions in `table` predict."""
    teacher = model.teacher
    if not isinstance(teacher, DataTeacher) or not (trained := table.alpha > 0).any():
        return []
    rows, dim = teacher.X.shape
    if rows < min(round(table.alpha.max() * dim), FEW_ROWS * teacher.modes.rank * dim):
        raise UnsupportedError(
            f"With {rows} rows for {dim} columns, these data do not show what more rows would "
            f"teach. Keep α at or below {rows}/{dim}, or pass allow_inaccurate=True."
        )

    def judged(size: int) -> Verdict:
        known = test_errors[np.isclose(table.alpha * dim, size, rtol=SAME_SIZE)]
        error = known[0] if known.size else _predicted(model, size)

        def errors(runs: int) -> Floats:
            return np.array([_held_out_error(model, size, run) for run in range(runs)])

        verdict = judge(size, dim, error, resolution_of(teacher), errors)
        bar.update()
        return verdict

    sizes = np.rint(table.alpha[trained] * dim).clip(2, int(TRAINING_SHARE * rows)).astype(int)
    # Γ is largest where the examples just determine the weights, and a fit is most fragile.
    fragile = sizes[table.instability[trained].argmax()]
    with progress_bar(np.unique(sizes).size, "Refits", progress) as bar:
        return search(sizes, fragile, judged)


def stderr_of(test_errors: Floats, teacher: AnyTeacher) -> Floats:
    """The uncertainty of predicted test errors. It is 0 unless the teacher comes from data."""
    if isinstance(teacher, DataTeacher):
        return teacher.test_stderr(test_errors)
    return np.zeros_like(test_errors)


def with_error_bars(declared: Declaration, teacher: AnyTeacher | None) -> Declaration:
    """For real data, add `test_stderr` to a prediction's table, and as a band to its plot.

    `compare` must not count it, since a simulation uses the same rows.
    """
    if not isinstance(teacher, DataTeacher):
        return declared
    (line,), quantities = declared.series("test_error"), list(declared.quantities)
    stderr = teacher.test_stderr(np.asarray(line.values))
    place = quantities.index(declared.offered["test_error"]) + 1
    quantities.insert(place, Quantity("test_stderr", stderr, plot=False, format=".2g"))
    figures = {**declared.figures, "test_error": lambda: [replace(line, stderr=stderr)]}
    return replace(declared, quantities=quantities, figures=figures)


def resolution_of(teacher: DataTeacher) -> float:
    """The error of one wrong row."""
    return EXACT * teacher.labels.var() if teacher.is_regression else 1 / len(teacher.X)


def search(sizes: np.ndarray, fragile: int, judged: Callable[[int], Verdict]) -> list[Verdict]:
    """The misses among `sizes`. Gaps vary smoothly, so sizes between safe ones are skipped."""
    verdicts: dict[int, Verdict] = {}
    wanted = {sizes.min(), fragile, sizes.max()}
    while wanted:
        verdicts |= {size: judged(size) for size in map(int, wanted)}
        found = [verdicts[size] for size in sorted(verdicts)]
        if missed := [verdict for verdict in found if not verdict.is_within(LARGEST_GAP)]:
            return missed
        wanted = set()
        for low, high in pairwise(found):
            is_safe = low.is_within(SAFE_GAP) and high.is_within(SAFE_GAP)
            steps = math.log(high.size / low.size, WIDEST_STEP if is_safe else FINEST_STEP)
            between = sizes[(low.size < sizes) & (sizes < high.size)]
            if between.size and steps > 1:
                aims = np.geomspace(low.size, high.size, math.ceil(steps) + 1 if is_safe else 3)
                wanted.update(between[abs(np.log(between / aims[1:-1, None])).argmin(axis=1)])
    return []


def judge(
    size: int, dim: int, predicted: float, resolution: float, errors: Callable[[int], Floats]
) -> Verdict:
    """Ask for the `errors` of more and more refits, until they are clear or enough."""
    least = min(LEAST_ENTRIES / (size * dim), AMPLE_RUNS)
    most = max(MOST_ENTRIES / (size * dim), ENOUGH_RUNS)
    for runs in (runs for runs in RUNS if least <= runs <= most):
        if (verdict := Verdict(size, predicted, errors(runs), resolution)).is_clear():
            break
    return verdict


@lru_cache(maxsize=1024)
def _predicted(model: Model, size: int) -> float:
    """The predicted test error."""
    alpha = size / model.teacher.simulated_dim(None)
    (row,) = solutions(model, [alpha], lambda _: None)[alpha]
    return float(model.teacher.channel.errors(row.excess, row.D, row.intercept).test_error)


@lru_cache(maxsize=2**16)
def _held_out_error(model: Model, size: int, run: int) -> float:
    """That of a refit on one random set of `size` rows."""
    assert isinstance(model.teacher, DataTeacher)
    train, test = model.teacher.split(size, size * RUNS[-1] + run)
    try:
        return model.teacher.test_error(refitted_fields(model, train)[test], test)
    except EquilearnError as error:
        error.add_note(f"That is a refit on {size} real rows, to check the prediction.")
        raise


def refitted_fields(model: Model, train: np.ndarray) -> Floats:
    """The fields of all rows under the fit of those in `train`.

    A large fit with a ridge is rough. It is made on the principal axes, where the Hessian is nearly
    diagonal, and starts from zero, so that it knows nothing of the held-out labels.
    """
    teacher, ridge = cast(DataTeacher, model.teacher), model.prior.ridge
    dim = teacher.X.shape[1]
    if train.size * dim >= LARGE and ridge not in (0, VANISHING) and not model.potential.has_wall:
        signs, rows = _signed_rows(teacher, model.potential, model.intercept)
        axes = rows.matrix.shape[1] - 1
        ridges = np.append(np.full(axes, ridge), 0.0 if model.intercept else ridge)
        loss = Cost(model.loss, rows.select(train), np.ones(train.size))
        with suppress(ConvergenceError):  # Single precision was too little.
            found = Lagrangian([loss], ridges, accuracy=ROUGH_ERROR).solve(np.zeros(ridges.size))
            if model.intercept and not loss.is_smooth:
                found.weights[-1] = central_intercept(loss, found)
            return signs * times(rows.matrix, found.weights)
    best = minimum_of(model, teacher.X[train], teacher.labels[train])
    return teacher.X @ best.weights / math.sqrt(dim) + best.intercept


@lru_cache(maxsize=1)
def _signed_rows(teacher: DataTeacher, V: Potential, intercept: bool) -> tuple[Floats, Rows]:
    """The signs of V's argument, and the rows over √N with those signs, in single precision.

    They lie on the principal axes. One more column is the intercept's, or without one, the part of
    the inputs' mean that those axes miss.
    """
    means, rank = np.asarray(teacher.modes.means), teacher.scores.shape[1]
    inputs = np.pad(teacher.scores, [(0, 0), (0, 1)], constant_values=intercept)
    if not intercept:
        inputs += np.append(means, 0.0)[: rank + 1] / means.size
    signs, offsets, _ = row_map(V, teacher.labels, teacher.task)
    inputs *= signs[:, None]
    return signs, Rows(inputs, offsets, np.ones(signs.size))
