"""What `tune` returns, and its simulation. Both hold one result for each α."""

from dataclasses import dataclass, replace
from html import escape
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numerics.analysis.settings import same
from numerics.core import wording
from numerics.core.checks import Floats
from numerics.core.comparable import Measurement, Prediction, Subject
from numerics.core.results import Result, public
from numerics.core.run_errors import RunErrors
from numerics.core.series import Legend
from numerics.offline.replica.equilibrium import Equilibrium
from numerics.offline.simulation import simulate_equilibrium
from numerics.online.rules import Rule
from numerics.online.simulation.simulate import simulate
from theory import Potential

OWN_NAMES = {*wording.NAMES, "rule", "learning", "dim", "seed", "run"} - {"beta", "eta"}
"""What these names mean in a table, a plot or a Dataset is never a tuned parameter."""
OWN_ENDINGS = "stderr", "runs", "_status"


@dataclass(frozen=True, eq=False, repr=False)
class _Tuned(Result):
    """A result for each α, at the `values` that minimise `quantity` there."""

    alphas: Floats
    values: dict[str, Floats]
    states: tuple[Any, ...]
    quantity: str
    rule: Rule | Potential
    penalty: Potential | None

    def _column(self, name: str) -> str:
        """The name under which a parameter is shown. It is "tuned_q" for a symbol named q."""
        is_taken = name in {*OWN_NAMES, *self.states[0].subject().quantities}
        return f"tuned_{name}" if is_taken or name.endswith(OWN_ENDINGS) else name

    def _parameters(self) -> dict[str, Floats]:
        """The `values`, under the names of their columns."""
        return {self._column(name): values for name, values in self.values.items()}

    def _formulas(self) -> dict[str, Any]:
        return {"rule": self.rule} | ({"penalty": self.penalty} if self.penalty else {})

    def subject(self) -> Subject:
        """What `compare` may ask about. Settings that vary with α are given by their `values`."""
        subjects = [state.subject() for state in self.states]
        offered = [n for n in subjects[0].quantities if all(n in s.quantities for s in subjects)]
        settings = _shared([subject.settings for subject in subjects])
        if len(settings) < len(subjects[0].settings):
            settings = self._formulas() | self._parameters() | settings
        quantities = tuple(dict.fromkeys([self.quantity, *offered]))
        return replace(subjects[0], grid=self.alphas, quantities=quantities, settings=settings)

    def settings(self) -> dict[str, Any]:
        shared = _shared([state.settings() for state in self.states]) | self._formulas()
        fixed = {name: value for name, value in shared.items() if name not in self._parameters()}
        return {"over": ", ".join(self.values)} | fixed

    def _legend(self) -> Legend:
        own = [state._legend() for state in self.states]
        names = " and ".join(wording.SYMBOLS.get(self._column(name), name) for name in self.values)
        model = _shared([legend.model for legend in own])
        model |= wording.legend("", self._formulas()).model
        model |= dict.fromkeys(self._parameters(), "")
        return replace(own[0], words=f"{own[0].words}, best {names}", model=model)


@public
@dataclass(frozen=True, eq=False, repr=False)
class Tuning(_Tuned, Prediction):
    """The best parameters at each α of `alphas`, and the errors that they give.

    Attributes:
        values: For each name, its best value at each α. A limit is given as 0 or ±∞. The table,
            the plot and the Dataset put "tuned_" before a name that they use themselves.
        status: For each name and α: "inside" for an ordinary minimum, "limit", "edge" where the
            theory ends before the error stops falling, or "flat" if other values do as well.
        notes: A sentence for each optimum that is not "inside".
        states: The prediction at each α, with all its settings and order parameters.
        quantity: What was minimised.
        rule, penalty: As they were given, with their free parameters.
        points: How many predictions the search made.

    Example:
        >>> import sympy as sp
        >>> from numerics import equilibrium, tune
        >>> from theory import catalog
        >>> best = tune(equilibrium, catalog.logistic().effective(beta=sp.oo), 2, over="ridge")
        >>> print(best.status["ridge"], best.error.round(4))
        ['inside'] [0.1746]
    """

    status: dict[str, NDArray[np.str_]]
    notes: tuple[str, ...]
    points: int

    @property
    def error(self) -> Floats:
        """The error against the teacher's best prediction."""
        return self.predicted("error")

    @property
    def test_error(self) -> Floats:
        """The error on fresh examples, noise included."""
        return self.predicted("test_error")

    @property
    def at_limit(self) -> NDArray[np.bool_]:
        """Whether, at each α, some parameter is at a limit or at the edge of the theory."""
        return np.logical_or.reduce([np.isin(s, ["limit", "edge"]) for s in self.status.values()])

    def predicted(self, quantity: str) -> Floats:
        if quantity in (parameters := self._parameters()):
            return parameters[quantity]
        return np.array([state.predicted(quantity)[0] for state in self.states])

    def simulate(self, **options: Any) -> "TunedSimulation":
        """Simulate each α at its own best parameters. `compare` takes the result.

        Args:
            options: `dim`, `runs`, `seed` and the like, for `simulate` or `simulate_equilibrium`.
        """
        runs = tuple(_simulated(state, options) for state in self.states)
        return TunedSimulation(
            self.alphas, self.values, runs, self.quantity, self.rule, self.penalty
        )

    def columns(self) -> dict[str, ArrayLike]:
        errors = {name: self.predicted(name) for name in (self.quantity, "error", "test_error")}
        status = {f"{self._column(name)}_status": kinds for name, kinds in self.status.items()}
        return {"alpha": self.alphas, **self._parameters(), **errors, **status}

    def _quantities(self) -> list[str]:
        return [*self.subject().quantities, *self._parameters()]

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *self.notes])

    def _repr_html_(self) -> str:
        return super()._repr_html_() + "".join(f"<p>{escape(note)}</p>" for note in self.notes)


@public
@dataclass(frozen=True, eq=False, repr=False)
class TunedSimulation(_Tuned, RunErrors, Measurement):
    """What a `Tuning` predicts, measured at each α of `alphas` with that α's best parameters.

    Attributes:
        values: Those parameters.
        states: The simulation at each α.
        quantity, rule, penalty: As in the `Tuning`.

    Example:
        >>> import sympy as sp
        >>> from numerics import compare, equilibrium, tune
        >>> from theory import catalog
        >>> best = tune(equilibrium, catalog.quadratic().effective(beta=sp.oo), [1, 3])
        >>> best.simulate(dim=50, runs=8).errors.shape
        (8, 2)
    """

    @property
    def errors(self) -> Floats:  # type: ignore[override]
        """The error of each run at each α."""
        return np.hstack([state.errors for state in self.states])

    @property
    def test_errors(self) -> Floats:  # type: ignore[override]
        """The same on fresh examples."""
        return np.hstack([state.test_errors for state in self.states])

    def per_run(self, quantity: str) -> dict[int, Floats]:
        return {
            self.states[0].dim: np.hstack([state.samples_of(quantity) for state in self.states])
        }

    def columns(self) -> dict[str, ArrayLike]:
        return {"alpha": self.alphas, **self._parameters(), **self.error_columns()}


def _shared(settings: list[Any]) -> dict[str, Any]:
    """The entries on which several mappings agree."""
    first = settings[0].items()
    return {name: value for name, value in first if all(same(value, s.get(name)) for s in settings)}


def _simulated(state: Any, options: dict[str, Any]) -> Any:
    """The simulation that has the settings of one prediction."""
    if isinstance(state, Equilibrium):
        settings = state.model.settings()
        return simulate_equilibrium(settings.pop("rule"), state.alphas, **settings, **options)
    used = {name: value for name, value in state.arguments().items() if value is not None}
    return simulate(**used, **options)
