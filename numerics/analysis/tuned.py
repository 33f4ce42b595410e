"""What `tune` returns, and its simulation. Both hold one result for each α."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numerics.analysis.settings import same
from numerics.core import wording
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.results import Prediction, Result, RunErrors, public
from numerics.offline.replica.equilibrium import Equilibrium
from numerics.offline.replica.refits import stderr_of, with_error_bars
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
    quantity: Any
    rule: Rule | Potential
    penalty: Potential | None

    def _column(self, name: str) -> str:
        """The name under which a parameter is shown. It is "tuned_q" for a symbol named q."""
        is_taken = name in {*OWN_NAMES, *self.states[0].declaration().offered}
        return f"tuned_{name}" if is_taken or name.endswith(OWN_ENDINGS) else name

    def _parameters(self) -> dict[str, Floats]:
        """The `values`, under the names of their columns."""
        return {self._column(name): values for name, values in self.values.items()}

    def offering(self, quantity: Any) -> tuple[Declaration, Any]:
        declared = self.declaration()
        if quantity is None or quantity in declared.plots():
            return declared, quantity
        asked = self._joined(quantity, plot=False)
        return asked, asked.main

    def _joined(self, quantity: Any, *more: Quantity, plot: bool) -> Declaration:
        """The states' quantities side by side. The table shows this one and the errors."""
        states, (main, *_) = zip(*(state.offering(quantity) for state in self.states), strict=True)
        parameters = self._parameters()
        columns = [name for name in (main, "error", "test_error") if name in states[0].offered]
        names = [name for name in states[0].offered if all(name in s.offered for s in states)]
        quantities = [
            Quantity("alpha", self.alphas, label=states[0].grid.label),
            *(Quantity(name, values, plot=plot) for name, values in parameters.items()),
            *(
                _side_by_side([state.offered[name] for state in states], name in columns)
                for name in dict.fromkeys([*columns, *names])
            ),
            *more,
        ]
        formulas = {"rule": self.rule} | ({"penalty": self.penalty} if self.penalty else {})
        model = _shared([state.model for state in states])
        if len(model) < len(states[0].model):  # What varies with α is given by the parameters.
            model = formulas | parameters | model
        shared = _shared([state.settings for state in states]) | formulas
        fixed = {name: value for name, value in shared.items() if name not in parameters}
        symbols = (wording.SYMBOLS.get(self._column(name), name) for name in self.values)
        return Declaration(
            "alpha",
            quantities,
            settings={"over": ", ".join(self.values)} | fixed,
            model=model,
            title=f"best {' and '.join(symbols)}",
            main=main,
            varied=parameters.keys(),
            resolution=states[0].resolution,
        )


@public
@dataclass(frozen=True, eq=False, repr=False)
class Tuning(_Tuned, Prediction):
    """The best parameters at each α of `alphas`, and the errors that they give.

    Attributes:
        values: For each name, its best value at each α. A limit is given as 0 or ±∞. The table,
            the plot and the Dataset put `tuned_` before a name that they use themselves.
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
    def test_stderr(self) -> Floats:
        """For real data, the uncertainty of `test_error` from their finite number of rows."""
        return stderr_of(self.test_error, self.states[0].teacher)

    @property
    def at_limit(self) -> NDArray[np.bool_]:
        """Whether, at each α, some parameter is at a limit or at the edge of the theory."""
        return np.logical_or.reduce([np.isin(s, ["limit", "edge"]) for s in self.status.values()])

    def declaration(self) -> Declaration:
        status = (
            Quantity(f"{self._column(name)}_status", kinds, plot=False)
            for name, kinds in self.status.items()
        )
        joined = self._joined(self.quantity, *status, plot=True)
        return with_error_bars(replace(joined, notes=self.notes), joined.model.get("teacher"))

    def simulate(self, **options: Any) -> "TunedSimulation":
        """Simulate each α at its own best parameters. `compare` takes the result.

        Args:
            options: `dim`, `runs`, `seed` and the like, for `simulate` or `simulate_equilibrium`.
        """
        runs = tuple(_simulated(state, options) for state in self.states)
        return TunedSimulation(
            self.alphas, self.values, runs, self.quantity, self.rule, self.penalty
        )


@public
@dataclass(frozen=True, eq=False, repr=False)
class TunedSimulation(_Tuned, RunErrors):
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

    def declaration(self) -> Declaration:
        return self._joined(self.quantity, plot=False)


def _side_by_side(parts: Sequence[Quantity], table: bool) -> Quantity:
    """One quantity at all α, from the same at each."""
    first = parts[0]
    if first.runs is None:
        return replace(first, source=lambda: np.hstack([p.values for p in parts]), table=table)
    runs = np.hstack([np.asarray(part.runs) for part in parts])
    return Quantity.measured(first.name, runs, label=first.label, table=table)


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
