"""The ridge, or parameters of the loss or the penalty, that best predict left-out examples."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from numerics.analysis.line_search import REACH
from numerics.analysis.tunable import Tunable
from numerics.codegen import evaluate_many
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.results import Result, public
from numerics.core.runs import progress_bar
from numerics.functions.programs import kernel_of
from numerics.model.leverage import Axes, RidgePath
from numerics.model.model import Prior
from numerics.model.task import row_map
from numerics.offline.sample.minimum import BatchMinimum, batch_minimum, refit
from numerics.offline.sample.objective import Objective
from numerics.offline.sample.one_fit.left_out import LeftOut, has_classes, one_step, require_regular
from numerics.offline.sample.rows import some_rows
from numerics.offline.sample.solved import TRIAL_ACCURACY
from theory import EffectivePotential, Potential
from theory.errors import EquilearnError, InputError

CLEARLY_WORSE = 0.05
"""A scan ends where the quantity exceeds the least so far by this share, or by its sampling
error 1/√rows if that is more."""
LEVEL, SETTLED = 1e-3, 0.1
"""It also ends at a step that changes this share of the quantity and of its range, or less."""
ROUNDING = 1e-5
"""Trials whose quantities differ by a smaller share are equal."""
LEAST_GAIN = 3e-4
"""No trial between the decades is made that promises a smaller share of the quantity."""
REFINEMENTS = 3
"""The most trials between the decades. The quantity is flat there, and has sampling error."""
USUAL_RIDGE = 0.2
"""The scan starts at this share of a column's mean square. A ridge is the precision of a prior, so
the best one hardly depends on the number of rows."""
CONSTANT = 1e-24
"""A column whose variance is a smaller share of its mean square varies only by rounding."""
TAIL_ROWS = 10
"""So many of the least left-out margins show how their distribution falls off."""
USUAL_TRIALS = 12
"""The length of the progress bar, for each parameter."""
AGREEMENT = 0.02
"""If refits change the quantity at the optimum by a larger share, they are made at each trial."""


@public
@dataclass(frozen=True, eq=False, repr=False)
class TunedFit(Result):
    """The fit whose parameters predict left-out examples best. Its table lists the trials.

    Attributes:
        fit: That `BatchMinimum`.
        values: The best value of each parameter.
        quantity: What was minimised, as a mean over the left-out examples.
        trials: For each parameter and for the quantity, its value in each trial.
        notes: A sentence for each parameter whose best value is at an end of those that were tried.

    Example:
        >>> from numerics import Teacher, batch_minimum, tune
        >>> from theory import catalog
        >>> X, labels, _ = Teacher(flip=0.1).sample(dim=50, size=200)
        >>> best = tune(batch_minimum, catalog.logistic(), X, labels, over="ridge")
        >>> round(best.values["ridge"], 1), round(best.fit.left_out.loss, 2)
        (0.2, 0.53)
    """

    fit: BatchMinimum
    values: dict[str, float]
    quantity: str
    trials: dict[str, Floats]
    notes: tuple[str, ...]

    def declaration(self) -> Declaration:
        return Declaration(
            next(iter(self.values)) if len(self.values) == 1 else "trial",
            [Quantity(name, values) for name, values in self.trials.items()],
            settings=self.values,
            title="left out",
            main=self.quantity,
            notes=self.notes,
        )


def _scan(
    error: Callable[[float], float], core: Sequence[float], rise: float
) -> tuple[float, bool]:
    """The place of the least error, and whether the error rises on both sides of it.

    Places count decades. From the `core`, the scan goes both ways, until the error has risen by
    the share `rise`, and parabolas refine its best. Unlike a prediction, a fit is costly and its
    error is noisy, so this takes few trials.
    """
    seen = {place: error(place) for place in core}

    def has_ended(end: float, way: int) -> bool:
        errors = [each for each in seen.values() if each < math.inf] or [0.0]
        least, size = min(errors), abs(min(errors))
        # On a plateau, as where a penalty holds all weights, a rise may hide a lower valley.
        others = [each for each in errors if each - least > ROUNDING * size]
        low = min(others, default=least) if len(errors) - len(others) > 1 else least
        if seen[end] > low + rise * abs(low) or min(abs(end - at) for at in core) >= REACH:
            return True
        # Where nothing has changed yet, the scan may have begun on a plateau.
        level = min(LEVEL * size, SETTLED * (max(errors) - least - ROUNDING * size))
        last, second, third = (seen.get(end - back * way, math.inf) for back in range(3))
        levels_off_above_best = ROUNDING * size < last - second < second - third
        return abs(last - second) < level or levels_off_above_best

    ends = {1: max(core), -1: min(core)}
    while ways := [way for way, end in ends.items() if not has_ended(end, way)]:
        way = min(ways, key=lambda way: min(abs(ends[way] - at) for at in core))  # in turns
        ends[way] += way
        seen[ends[way]] = error(ends[way])
    for _ in range(REFINEMENTS):
        places, best = sorted(seen), min(seen, key=seen.__getitem__)
        near = places[places.index(best) - 1 :][:3]
        rises = np.array([seen[at] - seen[best] for at in near])
        if len(near) < 3 or not 0 < rises.max() < math.inf:
            break
        parabola = np.polynomial.Polynomial.fit(near, rises, 2)
        vertex = float(parabola.deriv().roots()[0])
        gain = -parabola(vertex)
        close, far = sorted(near[::2], key=lambda at: abs(at - best))
        if (ratio := abs((far - best) / (close - best))) > 3:
            # Parabolas would creep into the long side, where the short one's slope bounds the gain.
            vertex, gain = best + (far - best) / 3, ratio * (seen[close] - seen[best])
        if gain < LEAST_GAIN * abs(seen[best]):
            break
        seen[vertex] = error(vertex)
    best = min(seen, key=seen.__getitem__)
    worse = [at for at in seen if ROUNDING * abs(seen[best]) < seen[at] - seen[best] < math.inf]
    return best, min(worse, default=best) < best < max(worse, default=best)


class _Trial(NamedTuple):
    error: float
    values: dict[str, float]
    notes: tuple[str, ...] = ()
    is_doubtful: bool = False


class _Search:
    """Fits of the examples of `fit`. That is the best so far, and the next starts from it."""

    def __init__(self, model: Tunable, fit: BatchMinimum, quantity: Any) -> None:
        self.model, self.fit, self.quantity = model, fit, quantity
        self.trials: list[_Trial] = []
        self.places: dict[str, float] = {}
        # Kinks make the Newton step unreliable at every trial.
        self.is_checked = fit.problem.objective.loss.has_corners
        # Shares of the loss are meant above its least value, which may lie far from zero.
        self.floor = float(fit.problem.objective.loss.lowest.mean()) if quantity == "loss" else 0.0
        self.path = _least_squares(fit) if list(model.axes) == ["ridge"] else None
        self.unit, self.squares = _usual_curvature(fit), _column_squares(fit.problem.objective)

    def fitted(self, values: dict[str, float], accuracy: float = 0.0) -> BatchMinimum:
        V, options = self.model.arguments(values)
        prior = Prior.checked(options.get("ridge", self.fit.ridge), options.get("penalty"))
        known = self.fit.problem.objective
        wanted = replace(known.model, loss=_loss(V).effective(beta=sp.oo), prior=prior)
        is_known = wanted == known.model and known.accuracy <= accuracy
        return self.fit if is_known else refit(self.fit, wanted, accuracy)

    def measured(self, fit: BatchMinimum, left_out: LeftOut) -> float:
        objective = fit.problem.objective
        if self.quantity == "loss" and has_classes(objective):
            return max(left_out.loss, _unseen_loss(objective, left_out.fields, self.floor))
        if isinstance(self.quantity, str):
            return float(getattr(left_out, self.quantity))
        labels = objective.examples.labels
        signs, offsets, _ = row_map(self.quantity, labels, self.fit.task)
        kernel, arguments = kernel_of(self.quantity.value), signs * left_out.fields + offsets
        return float(evaluate_many(kernel, arguments, np.ones(1), labels)[0].mean())

    def trial(self, values: dict[str, float]) -> _Trial:
        try:
            fit = self.fit if self.path else self.fitted(values, TRIAL_ACCURACY)
            require_regular(objective := fit.problem.objective)
            if self.path:
                left_out = LeftOut.of(objective, self.path(values["ridge"]))
            elif self.is_checked:
                left_out = fit.left_out
            else:
                left_out = LeftOut.of(objective, one_step(fit.problem.local_form(), rough=True).t)
        except EquilearnError:
            return _Trial(math.inf, values)
        error = self.measured(fit, left_out)
        if all(error < other.error for other in self.trials):
            self.fit = fit
        self.trials.append(_Trial(error, values))
        return self.trials[-1]

    def agree(self, first: float, second: float) -> bool:
        return math.isclose(first - self.floor, second - self.floor, rel_tol=AGREEMENT)

    def is_confirmed(self, trial: _Trial) -> bool:
        """Whether refits bear a trial out. Where they fail, nothing better is to be had."""
        try:
            fit = self.fitted(trial.values)
            return self.agree(self.measured(fit, fit.left_out), trial.error)
        except EquilearnError:
            return True

    def checked(self, scan: dict[float, _Trial], place: float, is_inside: bool) -> _Trial:
        """The best trial of a scan, with refits. If they contradict it, the scan is dropped.

        A best trial at an end may owe its place to a false rise, so the rises are checked too.
        """
        if (best := scan[place]).error == math.inf:
            return best
        rise = best.error + CLEARLY_WORSE * abs(best.error - self.floor)
        worse = [at for at in scan if rise < scan[at].error < math.inf and not is_inside]
        self.fit = self.fitted(best.values)
        error = self.measured(self.fit, self.fit.left_out)
        if self.agree(error, best.error) and all(self.is_confirmed(scan[at]) for at in worse):
            return best
        self.trials = [trial for trial in self.trials if trial not in scan.values()]
        return best._replace(error=error, is_doubtful=True)

    def best(self, values: dict[str, float], count: Callable[[], Any]) -> _Trial:
        """The best trial with these values. Each value of a parameter gets the best later ones."""
        if len(values) == len(self.model.axes):
            count()
            return self.trial(values)
        name, axis = list(self.model.axes.items())[len(values)]
        inner, core, spread = dict[float, _Trial](), [axis.origin], 0
        # Columns in different units can each make a minimum of their own.
        if name in self.places:  # An earlier search is a good guess.
            core = [round(self.places[name])]
        elif name == "ridge":
            ridges = USUAL_RIDGE * self.squares * self.unit
            decades = np.log10(ridges / axis.start).round().tolist() or core
            core = np.arange(max(decades), min(decades) - 1, -1).tolist()
        elif self.model.is_of_penalty(name) and self.squares.size:
            # A kink's strength goes with a column's size, and a parabola's with its square.
            power = 0.5 if self.fit.problem.objective.costs[-1].has_corners else 1.0
            spread = round(power * np.ptp(np.log10(self.squares)))

        def error(place: float) -> float:
            if place not in inner:
                inner[place] = self.best(values | {name: axis.value(place)}, count)
            return inner[place].error - self.floor

        rise = max(CLEARLY_WORSE, len(self.fit.forces) ** -0.5)
        place, is_inside = _scan(error, core, rise)
        if spread:  # Any other minimum lies within that distance of this one.
            core = [*(round(place) + np.arange(spread, -spread - 1.0, -1)).tolist(), *inner]
            place, is_inside = _scan(error, core, rise)
        found = inner[place]
        if len(values) + 1 == len(self.model.axes) and not (self.path or self.is_checked):
            found = self.checked(inner, place, is_inside)
        if is_inside:
            if not found.is_doubtful:
                self.places[name] = place
            return found
        note = f"The best {name} is at an end: beyond it the fit fails, or predicts no better."
        return found._replace(notes=(note, *found.notes))


def _loss(rule: Any) -> Potential:
    """V itself. Its minimum does not depend on β."""
    V = rule.potential if isinstance(rule, EffectivePotential) else rule
    if not isinstance(V, Potential):
        raise InputError(f"tune(batch_minimum, V, X, labels) needs a Potential V, not {rule!r}.")
    return V


def _column_squares(objective: Objective) -> Floats:
    """The mean square of each column, and the variance of each that an offset dominates."""
    rows, dim = objective.rows, objective.dim
    squares = rows.lengths[:dim] ** 2 * dim / len(rows.offsets)
    signs = some_rows((objective.examples.signs / rows.precision)[:, None])
    variances = dim * np.var(signs * some_rows(rows.matrix)[:, :dim], axis=0)
    is_hidden = (variances > CONSTANT * squares) & (variances < squares / 10)
    return np.append(squares[squares > 0], variances[is_hidden])


def _usual_curvature(fit: BatchMinimum) -> float:
    """The order of magnitude of V″, as ⟨V′²⟩/⟨V − its least⟩ for a constant score.

    It brings the ridge to the units of the loss and the labels, also if V has only kinks.
    """
    objective = fit.problem.objective
    signs, offsets, _ = objective.examples
    score = np.median(signs * (fit.stabilities - offsets)) if objective.model.intercept else 0.0
    values, slopes, _ = objective.loss.plain(signs * score + offsets)
    with np.errstate(all="ignore"):  # A wall, or a constant that fits all rows, gives no unit.
        decades = np.log10(np.mean(slopes**2) / np.mean(values - objective.loss.lowest))
    return 10.0 ** math.trunc(decades) if math.isfinite(decades) else 1.0


def _unseen_loss(objective: Objective, scores: Floats, floor: float) -> float:
    """The loss from errors too rare to occur among the rows, for margins with an exponential tail.

    Where all left-out rows are right, their own loss would favour ever larger weights. The `floor`
    is the least that V can be.
    """
    signs, _, labels = objective.examples
    least = np.sort(scores * labels)[:TAIL_ROWS]
    if not (width := least[-1] - least.mean()) > 0:
        return floor
    wrong = min(len(least) * math.exp(-max(least[-1], 0) / width), 1) / len(labels)
    return floor + wrong * (LeftOut.of(objective, -width * labels * signs).loss - floor)


def _least_squares(fit: BatchMinimum) -> Callable[[float], Floats] | None:
    """If V is a parabola, the left-out margins as a function of the ridge, which needs no fit."""
    objective = fit.problem.objective
    if fit.penalty or not all(V.is_quadratic for V in objective.loss.potentials):
        return None
    form, signs = fit.problem.local_form(), objective.examples.signs
    if np.ptp(form.curvatures) or not (curvature := form.curvatures[0]):
        return None
    offsets, intercept = objective.examples.offsets, objective.model.intercept
    inputs = form.rows.matrix[:, : objective.dim] * signs[:, None]
    if intercept:
        inputs -= inputs.mean(axis=0)
    targets = signs * (form.stabilities + form.forces / curvature - offsets)
    path = RidgePath(Axes.of(inputs).scores, targets, intercept=intercept)
    return lambda ridge: signs * path(ridge / curvature)[2] + offsets


def tune_fit(
    model: Tunable, X: ArrayLike, labels: ArrayLike | None, quantity: Any, progress: bool
) -> TunedFit:
    """`tune` for `batch_minimum`."""
    own = {symbol.name for symbol in _loss(model.rule).parameters}
    known = {"ridge", *own, *(symbol.name for symbol in getattr(model.penalty, "parameters", ()))}
    for name in model.axes:
        checks.choice("over", name, sorted(known))
    V, options = model.arguments({name: a.value(a.origin) for name, a in model.axes.items()})
    fit = batch_minimum(_loss(V), X, labels, **options)
    require_regular(objective := fit.problem.objective)
    varies = bool(own & model.axes.keys())
    if quantity is None:
        quantity = "error" if varies else "loss"
    if isinstance(quantity, str):
        checks.choice("quantity", quantity, ["loss", "error"])
        has_error = has_classes(objective) or objective.examples.offsets.any()
        if varies and not (quantity == "error" and has_error):
            raise InputError(
                "Losses with different parameters cannot be compared with each other. Give a "
                "fixed quantity, such as quantity=(h - label)**2."
            )
    elif not isinstance(quantity, Potential):
        quantity = Potential(quantity)
    search = _Search(model, fit, quantity)
    with progress_bar(USUAL_TRIALS ** len(model.axes), "Tuning", progress) as bar:
        best = search.best({}, bar.update)
        if best.is_doubtful:  # Its last parameter is sought again, with refits at each trial.
            search.is_checked = True
            best = search.best(dict(list(best.values.items())[:-1]), bar.update)
    if best.error == math.inf:
        raise InputError("The left-out quantity is never finite. Choose another, such as 'error'.")
    name = quantity if isinstance(quantity, str) else "quantity"
    table = np.array(sorted([*trial.values.values(), trial.error] for trial in search.trials))
    trials = dict(zip([*best.values, name], table.T, strict=True))
    return TunedFit(search.fitted(best.values), best.values, name, trials, best.notes)
