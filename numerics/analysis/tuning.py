"""The ridge, β, rate or free parameters that give the least error at each α."""

import inspect
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from numerics.analysis.fit_tuning import tune_fit
from numerics.analysis.line_search import LineMinimum, LineSearch, SearchAxis
from numerics.analysis.predictions import Predict, accuracy_of, chosen_quantity, require_function
from numerics.analysis.tunable import Tunable
from numerics.analysis.tuned import Tuning
from numerics.averages import Averager
from numerics.core import checks
from numerics.core.runs import progress_bar
from numerics.model.any_teacher import AnyTeacher
from numerics.model.model import VANISHING
from numerics.model.task import REGRESSION
from numerics.offline import Equilibrium, batch_minimum
from numerics.online.curves.learning_curve import LearningCurve
from numerics.online.rules import Rule
from theory import Potential
from theory.errors import (
    ConvergenceError,
    DivergenceError,
    EquilearnError,
    InputError,
    NoSolutionError,
)

NO_ERROR = 1e-24
"""Errors that differ by less than this are equal, as where the student recovers the teacher."""
THEORY_ENDS = NoSolutionError, DivergenceError, ConvergenceError
"""The errors that make an edge. Any other says that the call itself is wrong or unsupported."""
REAL_SIZE = 1000
"""The least numbers of weights and of examples at which real fits should follow an optimum."""
LARGEST_SCATTER = 0.2
"""The intercept may scatter by this share of the fields. That raises the error by a few percent."""

Places = tuple[float, ...]


class _Best(NamedTuple):
    """The minimum over a parameter, and over each later one when the earlier are at theirs."""

    minima: tuple[LineMinimum, ...]
    error: float


def _expected(inner: dict[float, _Best], place: float) -> list[float]:
    """Where the next parameter's minimum lay beside `place`, and where that trend leads."""
    known = {
        at: best.minima[0].place
        for at, best in inner.items()
        if best.minima and best.minima[0].status == "inside" and math.isfinite(at + place)
    }
    if len(known) < 2:
        return list(known.values())
    near, next_near = sorted(known, key=lambda at: abs(at - place))[:2]
    slope = (known[near] - known[next_near]) / (near - next_near)
    return [known[near], known[near] + slope * (place - near)]


def _require_steady_intercept(state: Equilibrium) -> None:
    """Refuse a classifier whose predictions, at a real N, its intercept's scatter would decide.

    Over p examples the forces on the intercept add up to about √(p⟨F²⟩) by chance, and the
    curvature p⟨K⟩ resists them. That vanishes as N → ∞, but a strong ridge shrinks the fields too.
    """
    R, D, x, b = (float(row[0]) for row in (state.R, state.D, state.x, state.intercept))
    if not (state.has_intercept and state.teacher.task != REGRESSION and D and 0 < x < math.inf):
        return
    mean = Averager.of(state.rule, state.teacher)(R, D, x, b)
    size, fields = REAL_SIZE * max(state.alphas[0], 1), math.sqrt(state.q[0] + b**2)
    if math.sqrt(mean.FF / size) > LARGEST_SCATTER * fields * (mean.K + mean.jump):
        raise NoSolutionError(
            f"Real fits with N = {REAL_SIZE} do not follow the theory, since their intercept "
            f"scatters by more than {LARGEST_SCATTER:.0%} of their fields. Use intercept=False."
        )


class _Objective:
    """The error at an α and at a place on each axis. It is infinite where the theory fails."""

    def __init__(
        self, predict: Predict, model: Tunable, alphas: list[float], quantity: Any
    ) -> None:
        self.predict, self.model, self.alphas, self.quantity = predict, model, alphas, quantity
        self.errors: dict[tuple[float, Places], float] = {}
        self.failures: dict[tuple[float, Places], EquilearnError] = {}
        self.is_curve, self.accuracy, self.points = False, 0.0, 0
        teacher = model.options.get("teacher")
        spectrum = teacher.modes.spectrum if isinstance(teacher, AnyTeacher) else np.ones(1)
        self.spread = float(np.ptp(np.log10(spectrum[spectrum > 0])))

    def state(self, alphas: list[float], places: Places, **options: Any) -> Any:
        """The prediction."""
        pairs = zip(self.model.axes.items(), places, strict=True)
        rule, keywords = self.model.arguments({n: axis.value(at) for (n, axis), at in pairs})
        self.points += 1
        keywords |= options | {"progress": False}
        try:
            return self.predict(rule, alphas, **keywords)
        except NoSolutionError:
            # The weights may diverge as the ridge vanishes. That limit would remove a penalty too.
            if "ridge" not in self.model.axes or keywords["ridge"] or "penalty" in keywords:
                raise
        return self.predict(rule, alphas, **keywords | {"ridge": VANISHING})

    def __call__(self, alpha: float, places: Places) -> float:
        if (alpha, places) not in self.errors:
            self._compute(alpha, places)
        return self.errors[alpha, places]

    def _compute(self, alpha: float, places: Places) -> None:
        # A learning curve passes through the smaller α at no cost.
        alphas = [alpha, *(other for other in self.alphas if other < alpha and self.is_curve)]
        # Only the optimum is checked against refits on real data.
        is_real = not getattr(self.model.options.get("teacher"), "is_synthetic", True)
        try:
            state = self.state(alphas, places, **{"allow_inaccurate": True} if is_real else {})
            if isinstance(state, Equilibrium):
                _require_steady_intercept(state)
        except EquilearnError as error:
            self.errors[alpha, places] = math.inf
            self.failures[alpha, places] = error.with_traceback(None)
            return
        self.is_curve, self.accuracy = isinstance(state, LearningCurve), accuracy_of(state)
        self.quantity = chosen_quantity(state, self.quantity)
        for at, value in zip(alphas, state.predicted(self.quantity).tolist(), strict=False):
            self.errors[at, places] = math.inf if math.isnan(value) else value

    def ties(self, first: float, second: float) -> bool:
        """Whether two errors are equal within their accuracy."""
        return math.isclose(first, second, rel_tol=self.accuracy, abs_tol=NO_ERROR)

    def best(self, alpha: float, places: Places = (), hints: Sequence[float] = ()) -> _Best:
        """The least error over the parameters that follow those at `places`.

        Each value of one parameter gets the best of all later ones. So the search follows a curved
        valley, and sees if that is level or runs off to a limit.
        """
        if len(places) == len(self.model.axes):
            return _Best((), self(alpha, places))
        name, axis = list(self.model.axes.items())[len(places)]
        inner: dict[float, _Best] = {}

        def error(place: float) -> float:
            inner[place] = self.best(alpha, (*places, place), _expected(inner, place))
            return inner[place].error

        search = LineSearch(error, axis, self.ties, self.model.exact_limits(name), self.spread)
        found = search.minimum(hints)
        return _Best((found, *inner[found.place].minima), found.error)

    def failure(self, alpha: float, places: Places) -> EquilearnError | None:
        """The first error met at a point that begins with `places`."""
        keys = (key for key in self.failures if (key[0], key[1][: len(places)]) == (alpha, places))
        return next(map(self.failures.get, keys), None)


def tune(
    predict: Predict,
    rule: Rule | Potential,
    alphas: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    over: str | Sequence[str] = "ridge",
    quantity: Any = None,
    progress: bool = True,
    **options: Any,
) -> Any:
    """Find the parameters that give the least predicted error, at each α.

    The search needs no bounds. It goes up to 15 decades from its start, and keeps to
    where the theory is valid. The result says where an optimum is a limit or is not unique. If
    `predict` refuses its arguments just where the error would fall further, that error is raised.

    ``tune(batch_minimum, V, X, labels)`` minimises the left-out loss on your own examples instead,
    or the left-out "error" if a parameter of V is tuned. It returns a `TunedFit`, not a `Tuning`.

    Args:
        predict: `equilibrium` or `learning_curve`, or a function of your own that calls one.
        rule: An effective potential or a `GradientDescent`. A `Potential` will do if β is tuned.
        alphas: Numbers of examples per weight. Each gets its own optimum. For a fit, X.
        labels: For a fit, the labels of X.
        over: The names to vary: "ridge", "beta", "rate", free parameters of the potential or the
            penalty, or positive keywords of your own function. For a schedule, "rate" is a factor.
        quantity: What to minimise, such as "test_loss", or an expression in h, label and y for its
            test mean. The default is "error", and for real data "test_error".
        progress: Show a bar once the work has lasted two seconds.
        options: The other arguments of `predict`. A value for a name in `over` is its start.

    Example:
        >>> import sympy as sp
        >>> from numerics import equilibrium, tune
        >>> from theory import catalog
        >>> E = catalog.quadratic().effective(beta=sp.oo)
        >>> tune(equilibrium, E, [1, 5], over="ridge").values["ridge"].round(3)  # π − 2
        array([1.142, 1.142])
    """
    require_function(predict, "tune")
    names = [str(name) for name in np.ravel(over)]
    if not names or len(set(names)) < len(names):
        raise InputError(
            f'over must hold distinct names, such as ["ridge", "kappa"], not {over!r}.'
        )
    if inspect.unwrap(predict) is batch_minimum:
        return tune_fit(Tunable(predict, rule, names, options), alphas, labels, quantity, progress)
    if labels is not None:
        raise InputError("Only batch_minimum takes labels. Give the other arguments by keyword.")
    model, alphas = Tunable(predict, rule, names, options), checks.grid("alphas", alphas)
    falling = np.unique(alphas)[::-1].tolist()
    objective, rows = _Objective(predict, model, falling, quantity), {}
    with progress_bar(len(falling), "Tuning", progress) as bar:
        for alpha in falling:
            rows[alpha] = _row(objective, alpha)
            bar.update()
    table = [rows[alpha] for alpha in alphas.tolist()]
    return Tuning(
        alphas=alphas,
        values={name: np.array([row.values[name] for row in table]) for name in names},
        status={name: np.array([row.status[name] for row in table]) for name in names},
        states=tuple(row.state for row in table),
        notes=tuple(note for alpha in reversed(falling) for note in rows[alpha].notes),
        quantity=objective.quantity,
        rule=model.rule,
        penalty=model.penalty,
        points=objective.points,
    )


class _Row(NamedTuple):
    """The optimum at one α."""

    values: dict[str, float]
    status: dict[str, str]
    state: Any
    notes: list[str]


def _row(objective: _Objective, alpha: float) -> _Row:
    minima, error = objective.best(alpha)
    if error == math.inf:
        failure = objective.failure(alpha, ()) or InputError(f"{objective.quantity} is infinite.")
        failure.add_note(
            f"tune found no values with a prediction at α = {alpha:g}. That error is from its "
            "start. If the valid range is narrow, pass a value in it by keyword."
        )
        raise failure
    places = tuple(found.place for found in minima)
    row = _Row({}, {}, objective.state([alpha], places), [])
    for depth, (name, axis) in enumerate(objective.model.axes.items()):
        found = minima[depth]
        row.values[name] = axis.value(found.beyond if found.status == "limit" else found.place)
        row.status[name] = found.status
        if found.status != "inside":
            cause = objective.failure(alpha, (*places[:depth], found.beyond))
            if found.status == "edge" and cause and not isinstance(cause, THEORY_ENDS):
                cause.add_note(f"tune met that error at {name} = {axis.value(found.beyond):.6g}.")
                raise cause
            later = list(objective.model.axes)[depth + 1 :]
            row.notes.append(f"At α = {alpha:g}, {_note(name, found, axis, later, cause)}")
    return row


def _note(
    name: str, found: LineMinimum, axis: SearchAxis, later: list[str], cause: Exception | None
) -> str:
    """What a user must know about an optimum that is no ordinary minimum."""
    used = axis.value(found.place)
    if found.status == "flat":
        others = f", each with its own best {' and '.join(later)}" if later else ""
        return f"the optimum is not unique. Other values of {name} do as well{others}."
    if found.status == "edge":
        reason = f" Beyond it: {str(cause).split('. ')[0].rstrip('.')}." if cause else ""
        return f"the best {name} is at the edge of where the theory has an answer.{reason}"
    limit = f"{axis.value(found.beyond) + 0.0:g}".replace("inf", "∞")
    stand_in = f" All else is given at {name} = {used:.3g}." * (found.place != found.beyond)
    return f"the optimum is the limit {name} → {limit}.{stand_in}"
