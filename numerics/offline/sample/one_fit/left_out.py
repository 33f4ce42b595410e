"""Leave-one-out cross-validation: one Newton step for each row, and refits where that fails."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr

from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.results import Result, public
from numerics.model.leverage import LeftOutStep, inverse_root, leverages, step
from numerics.model.model import VANISHING
from numerics.offline.sample.objective import Objective
from numerics.offline.sample.solved import LocalForm, Solved
from theory.errors import EquilearnError, UnsupportedError

TOLERANCE = 0.015
"""The rows that are not refitted may be off by this share of the loss above its least value."""
FIRST_SAMPLE = 6
"""The number of rows that first test the step."""
LARGE_RISE = 0.01
"""A row is refitted if leaving it out raises the total loss by this share."""
ON_KINK = 1e7
"""The curvature that stands for a kink, over the size of the forces per unit of score."""
UNRESOLVED = 1e-6
"""Where K is a smaller share of V″, a row alone decides its score, and its force is rounding."""
FEW_ROWS = 1.5
"""Single precision needs so many rows per weight, or the leverages could round to their limit."""


@public
@dataclass(frozen=True, eq=False, repr=False)
class LeftOut(Result):
    """How well a fit predicts each example when that example is left out of it.

    With H the Hessian of the objective and ℓ = aH⁻¹a for a row a, its left-out margin is::

        t = λ + x·V′(λ),    x = ℓ/(1 − V″(λ)·ℓ)

    Rows on which that fails are refitted, until `loss` is within about 1.5% of refitting them all.

    Attributes:
        fields: Each example's score h under the fit of all the others, with its intercept.
        loss: The mean of V at those scores.
        error: The share of wrong labels ±1, or for a loss of the residual its mean square. With
            other labels it is `loss`.
        refits: How many rows were refitted.

    Example:
        >>> from numerics import Teacher, batch_minimum
        >>> from theory import catalog
        >>> X, labels, _ = Teacher(flip=0.1).sample(dim=50, size=200)
        >>> fit = batch_minimum(catalog.logistic(), X, labels, ridge=0.1)
        >>> round(fit.training_energy, 2), round(fit.left_out.loss, 2)
        (0.33, 0.55)
    """

    fields: Floats
    loss: float
    error: float
    refits: int

    @classmethod
    def of(cls, objective: Objective, stabilities: Floats, refits: int = 0) -> "LeftOut":
        """The result for given left-out arguments of V.

        Args:
            objective: The loss and its examples.
            stabilities: The argument of V for each.
            refits: How many of them come from refits.
        """
        signs, offsets, labels = objective.examples
        fields = signs * (stabilities - offsets)
        loss = error = float(_losses(objective, stabilities).mean())
        if offsets.any():
            error = float(np.mean(stabilities**2))
        elif has_classes(objective):
            error = float(np.mean(1 - np.sign(fields) * labels) / 2)
        return cls(fields, loss, error, refits)

    def declaration(self) -> Declaration:
        fields = Quantity("field", self.fields, label="left-out score, h", table=False)
        settings = self._named("loss", "error", "refits")
        return Declaration("example", [fields], settings=settings, title="left out")


def has_classes(objective: Objective) -> bool:
    """Whether the sign of the score predicts a label ±1."""
    return not objective.examples.offsets.any() and bool(np.all(objective.examples.labels**2 == 1))


def _losses(objective: Objective, stabilities: Floats) -> Floats:
    values = objective.loss.plain(stabilities)[0]
    return np.where(np.isnan(values), np.inf, values)  # beyond a wall


def require_regular(objective: Objective) -> None:
    """Refuse a fit that is not the minimum of a convex objective."""
    if not objective.is_convex or objective.model.norm or objective.model.prior.ridge == VANISHING:
        raise UnsupportedError(
            "One fit tells about others only if the loss and the penalty are convex, the norm is "
            'free, and the ridge is a number and not "0+". Otherwise refit on parts of the rows.'
        )


def one_step(form: LocalForm, *, rough: bool = False) -> LeftOutStep:
    """Each row's Newton step. A `rough` one has about four digits."""
    is_free, on_kink = np.isfinite(form.weight_curvatures), np.isinf(form.curvatures)
    ridges, curvatures = form.weight_curvatures[is_free], form.curvatures
    if not is_free.any():
        return LeftOutStep(form.stabilities, np.zeros_like(curvatures), curvatures)
    if on_kink.any():
        force = np.abs(form.forces).max()
        size = np.abs(form.stabilities).mean() + np.abs(form.values).mean() / (force or 1.0) or 1.0
        curvatures = np.where(on_kink, ON_KINK * force / size, curvatures)
    is_single = rough and not on_kink.any() and len(curvatures) > FEW_ROWS * len(ridges)
    rows = form.rows.single if is_single else form.rows.matrix
    rows = rows if is_free.all() else rows.compress(is_free, axis=1)
    if np.count_nonzero(held := ridges > 0) > len(rows):
        # Scaled to equal ridges, these columns count only by their span.
        (span,) = qr((rows[:, held] / np.sqrt(ridges[held])).T, mode="r")
        rows = np.hstack([span[: len(rows)].T, rows[:, ~held]])
        ridges = (np.arange(rows.shape[1]) < len(rows)).astype(float)
    own = leverages(rows, inverse_root(rows, curvatures, ridges))
    return step(form.stabilities, form.forces, curvatures, own)


@np.errstate(invalid="ignore")  # A loss may be infinite.
def left_out(problem: Solved) -> LeftOut:
    """Refit the rows that matter most, and a sample of the others that tests their step."""
    require_regular(objective := problem.objective)
    form = problem.local_form()
    first = one_step(form)
    t, is_refitted = first.t.copy(), np.zeros(len(first.t), bool)

    def refit(rows: np.ndarray) -> None:
        for row in np.unique(rows[~is_refitted[rows]]).tolist():
            try:
                t[row], is_refitted[row] = problem.stability_without(row), True
            except EquilearnError as error:
                error.add_note(f"That is the fit without row {row}, for the left-out scores.")
                raise

    refit(np.flatnonzero(np.isfinite(form.curvatures) & (UNRESOLVED * form.curvatures > first.K)))
    size = FIRST_SAMPLE
    # A row that exerts no force changes nothing by leaving.
    while (rows := np.flatnonzero((form.forces != 0) & ~is_refitted)).size:
        values = _losses(objective, t)
        total = np.abs(values - objective.loss.lowest).sum(where=np.isfinite(values))
        rises = np.abs(values - form.values)[rows]
        if (is_large := rises > LARGE_RISE * total).any():
            refit(rows[is_large])
            continue
        sample, chances = _sample(rises, np.abs(form.forces[rows]), size)
        stepped = t[sample := rows[sample]]
        refit(sample)
        moves, forces = t[sample] - stepped, form.forces[sample]
        # Each of these estimates by how much the step is off in all the rows together.
        misses = (_losses(objective, t) - values)[sample] / chances
        if abs(misses.mean()) + 2 * misses.std(ddof=1) / math.sqrt(size) <= TOLERANCE * total:
            # The count of wrong labels also needs the signs of the scores that are near zero.
            is_near = np.abs(t[rows]) < 2 * np.abs(moves).mean()
            wrong = LeftOut.of(objective, t).error * len(t)
            if has_classes(objective) and math.sqrt(is_near.sum()) > TOLERANCE * wrong:
                refit(rows[is_near])
            break
        # Kinks make every x too small. The sample tells by how much, and the next one tests that.
        lack = np.average(-moves / forces, weights=forces**2 / chances)
        t -= np.where(is_refitted, 0.0, lack * form.forces)
        size *= 2
    return LeftOut.of(objective, t, int(is_refitted.sum()))


def _sample(rises: Floats, forces: Floats, size: int) -> tuple[np.ndarray, Floats]:
    """Evenly spaced draws from rows whose chances follow these two, and the chance of each draw.

    The rises alone would pass over rows that the step wrongly takes to be held by kinks.
    """
    chances = forces / forces.sum() + rises / (rises.sum() or 1.0)
    chances, order = chances / chances.sum(), np.argsort(chances)
    drawn = order[np.searchsorted(np.cumsum(chances[order]), (np.arange(size) + 0.5) / size)]
    return drawn, chances[drawn]
