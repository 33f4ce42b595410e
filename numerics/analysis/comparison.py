"""A prediction beside its simulation: z-scores, a table, a figure and a verdict."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from numerics.analysis.measurements import GRID_ROUNDING, Estimate, estimate, offered
from numerics.analysis.settings import differences
from numerics.core import checks, wording
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity, Series
from numerics.core.results import Measurement, Prediction, Result, public
from numerics.core.wording import Legend
from numerics.finite import EnergyCurve
from theory.errors import EquilearnError, InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ROUNDING = 1e-9  # relative differences below this are not statistical

Verdict = Literal["agree", "disagree", "undecided", "different settings"]


class DisagreementError(EquilearnError, AssertionError):
    """A simulation contradicts a prediction, or is about something else."""


class UndecidedError(EquilearnError, AssertionError):
    """A simulation can neither confirm a prediction nor contradict it."""


@public
@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """Predicted and measured values of `quantity` at each point of `grid`.

    Attributes:
        grid: The simulated points of the `variable`, such as α.
        predicted, measured: The two values at each of them.
        stderr: The standard error of `measured`.
        dims: The simulated sizes. With several, `measured` is the limit N → ∞.
        differing: The names of the settings in which prediction and simulation differ.
        curve: The whole prediction, as its grid and its values.
        across: The settings that were allowed to differ.
        contrasts: The two values of each differing setting, as text.
        resolution: Differences below this size come from rounding alone.
        predicted_stderr: The standard error of a prediction that is itself sampled.
        curve_stderr: The same along the whole `curve`.
        legends: What a figure says about the prediction and the simulation, as plain data.
        freedom: The degrees of freedom of `gap_stderr`.
        unseen_above, unseen_below: How far the mean may be off through runs too rare to occur.
        lone_sets: Whether some N has one fixed set, so that `stderr` omits how sets differ.

    Example:
        >>> from numerics import compare, learning_curve, simulate
        >>> from theory import catalog
        >>> E = catalog.logistic().effective(beta=1)
        >>> result = compare(learning_curve(E, [1, 4]), simulate(E, [1, 4], dim=100, runs=16))
        >>> result.predicted.round(2), result.measured.round(2), result.agrees()
        (array([0.27, 0.14]), array([0.28, 0.14]), True)
    """

    grid: Floats
    predicted: Floats
    measured: Floats
    stderr: Floats
    variable: str
    quantity: str
    dims: tuple[int, ...]
    differing: tuple[str, ...]
    curve: tuple[Floats, Floats]
    across: tuple[str, ...] = ()
    contrasts: tuple[str, ...] = ()
    resolution: float = 0.0
    freedom: Floats | float = np.inf
    unseen_above: Floats | float = 0.0
    unseen_below: Floats | float = 0.0
    lone_sets: bool = False
    predicted_stderr: Floats | float = 0.0
    curve_stderr: Floats | float = 0.0
    legends: tuple[dict[str, Any], ...] = ()

    @property
    def gap_stderr(self) -> Floats:
        """The standard error of measured − predicted."""
        return np.hypot(self.stderr, self.predicted_stderr)

    @property
    def z(self) -> Floats:
        """(measured − predicted)/gap_stderr.

        It is NaN without a finite standard error. Where all runs give the same value, it is 0 if
        that equals the prediction to rounding, and huge or infinite otherwise.
        """
        stderr = self.gap_stderr
        with np.errstate(divide="ignore", invalid="ignore"):
            gap = self.measured - self.predicted
            z = np.where(np.isfinite(stderr), gap / stderr, np.nan)
        rounding = np.maximum(ROUNDING * np.abs(self.predicted), self.resolution)
        exact = np.maximum(np.abs(gap), stderr) <= rounding
        return np.where(exact & np.isfinite(gap), 0.0, z)

    def verdict(self, *, sigmas: float = 4.0, precision: float | None = None) -> Verdict:
        """One of "agree", "disagree", "undecided" and "different settings". See `check`.

        Args:
            sigmas: The largest ``|z|`` that counts as agreement.
            precision: The largest standard error that is accepted, as a share of the prediction.
        """
        return self._judge(sigmas, precision)[0]

    def reason(self, *, sigmas: float = 4.0, precision: float | None = None) -> str:
        """Why the verdict is not "agree", and what to do about it. It is empty if they agree.

        Args:
            sigmas: The largest ``|z|`` that counts as agreement.
            precision: The largest standard error that is accepted, as a share of the prediction.
        """
        return self._judge(sigmas, precision)[1]

    def agrees(self, *, sigmas: float = 4.0, precision: float | None = None) -> bool:
        """Whether `check` passes.

        Args:
            sigmas: The largest ``|z|`` that counts as agreement.
            precision: The largest standard error that is accepted, as a share of the prediction.
        """
        return self.verdict(sigmas=sigmas, precision=precision) == "agree"

    def check(self, *, sigmas: float = 4.0, precision: float | None = None) -> "Comparison":
        """Return this comparison if the settings match and every ``|z|`` ≤ `sigmas`.

        Wide error bars agree with anything, so `precision` can also demand that each standard
        error is at most that fraction of the prediction.

        Args:
            sigmas: The largest ``|z|`` that counts as agreement.
            precision: The largest standard error that is accepted, as a share of the prediction.

        Raises:
            DisagreementError: The settings differ, or chance cannot explain a gap.
            UndecidedError: The runs are too few or too skewed to tell.
        """
        verdict, reason = self._judge(sigmas, precision)
        if verdict == "agree":
            return self
        error = UndecidedError if verdict == "undecided" else DisagreementError
        raise error(f"{reason}\n{self!r}")

    def __bool__(self) -> bool:
        """Make ``assert compare(...)`` test the agreement."""
        return self.agrees()

    def _judge(self, sigmas: float, precision: float | None) -> tuple[Verdict, str]:
        sigmas = checks.positive("sigmas", sigmas)
        if precision is not None:
            precision = checks.positive("precision", precision)
        if unasked := [name for name in self.differing if name not in self.across]:
            return "different settings", (
                f"The prediction and the simulation differ in {', '.join(unasked)}. To compare "
                f"them all the same, pass across={list(self.differing)}."
                + "".join(f"\n  {contrast}" for contrast in self.contrasts)
            )
        for verdict, faulty, reason in self._objections(sigmas, precision):
            if faulty.any():
                points = ", ".join(f"{point:g}" for point in self.grid[faulty][:8])
                name = "grid value" if self.variable == "at" else self.variable
                return verdict, f"At {name} = {points} {reason}."
        return "agree", ""

    @np.errstate(invalid="ignore")  # infinite values are among the objections
    def _objections(self, sigmas: float, precision: float | None) -> list[tuple[Verdict, Any, str]]:
        """Each objection to agreement with the points at which it holds, the gravest first."""
        finite, stderr = np.isfinite(self.predicted), self.gap_stderr
        apart = finite & (np.abs(self.z) > sigmas)
        # The standard error is itself estimated, so chance reaches as far as Student's law says.
        by_chance = -special.stdtrit(self.freedom, special.ndtr(-sigmas)) * stderr
        gap = self.measured - self.predicted
        unexplained = np.abs(gap) - np.where(stderr > 0, by_chance, 0)
        unseen = np.where(gap < 0, self.unseen_above, self.unseen_below)
        contradicted = apart & (unexplained > unseen) & (not self.lone_sets)
        rough = stderr > (precision or np.inf) * np.abs(self.predicted)
        wide = f"the gap is more than {sigmas:g} standard errors"
        return [
            ("disagree", contradicted, wide),
            ("undecided", ~finite, "the prediction is not finite"),
            ("undecided", ~np.isfinite(self.measured), "the measurement is not finite"),
            (
                "undecided",
                np.isnan(self.z),
                "there is no standard error. Simulate at least two runs",
            ),
            (
                "undecided",
                (apart | bool(precision)) & self.lone_sets,
                "the standard error leaves out how training sets differ from each other. "
                "Train on several sets at each N",
            ),
            (
                "undecided",
                apart & (unseen > stderr),
                f"{wide}, but rare runs carry the mean, and these runs may have missed them. "
                "Simulate far more runs, or use a larger N or a smaller rate",
            ),
            (
                "undecided",
                apart,
                f"{wide}, which chance or a bias in 1/N can cause. Simulate more, at two sizes",
            ),
            (
                "undecided",
                rough & (self.predicted_stderr > self.stderr),
                "the prediction's standard error misses the precision. Give it more runs",
            ),
            ("undecided", rough, "the standard error misses the precision. Simulate more runs"),
        ]

    def _is_sampled(self) -> bool:
        return bool(np.any(self.predicted_stderr))

    def declaration(self) -> Declaration:
        sizes, differing = wording.sizes(self.dims), "+".join(self.differing)
        shown = {"of": self.quantity, "N": sizes, "differing": differing}
        columns = ["predicted", "predicted_stderr"] if self._is_sampled() else ["predicted"]
        quantities = [
            Quantity(self.variable, self.grid, label=self._label("variable")),
            *self._declare(*columns, "measured", plot=False),
            Quantity("stderr", self.stderr, plot=False, format=".2g"),
            Quantity("z", self.z, format="z.1f"),
        ]
        return Declaration(
            self.variable,
            quantities,
            settings={name: text for name, text in shown.items() if text},
            figures={self.quantity: self._curve_and_points, "z": self._scores},
        )

    def _label(self, role: str) -> str:
        """The words for the "variable" or the "quantity", as the two results gave them."""
        given = (legend.get(role) for legend in self.legends)
        return next(filter(None, given), wording.in_words(getattr(self, role)))

    def _legend_of(self, index: int) -> Legend:
        """The legend of the prediction for 0, and of the simulation for 1."""
        if self.legends and (stored := self.legends[index]):
            return Legend(stored["words"], stored["model"], stored["details"])
        sizes = f", N = {wording.sizes(self.dims)}" if self.dims else ""
        return Legend(("theory", f"simulation{sizes}")[index])

    def _curve_and_points(self) -> list[Series]:
        (grid, values), quantity = self.curve, self._label("quantity")
        band = self.curve_stderr if self._is_sampled() else None
        line = Series(self._label("variable"), grid, quantity, values, band)
        points = replace(
            line, grid=self.grid, values=self.measured, stderr=self.stderr, points=True
        )
        return [replace(one, legend=self._legend_of(i)) for i, one in enumerate([line, points])]

    def _scores(self) -> list[Series]:
        variable, legend = self._label("variable"), self._legend_of(1)
        return [Series(variable, self.grid, "z", self.z, points=True, legend=legend)]

    def plot(
        self,
        quantity: "str | Axes | None" = None,
        *,
        ax: "Axes | None" = None,
        label: str | None = None,
        **style: Any,
    ) -> "Axes":
        """Draw the prediction as a line, and the simulation as points ± one standard error.

        Args:
            quantity: "z" draws the z-scores instead. The axes may also stand in this place.
            ax: The Matplotlib axes. The default is pyplot's current one.
            label: One entry in the legend, in place of the two automatic ones.
            **style: Properties of a Matplotlib line, such as `color`.
        """
        if not isinstance(quantity, str | None):
            quantity, ax = None, quantity
        return super().plot(quantity, ax=ax, label=label, **style)


def compare(
    prediction: Any,
    simulation: Any,
    *,
    quantity: Any = None,
    across: str | Collection[str] = (),
    stderr: ArrayLike | None = None,
    at: ArrayLike | None = None,
) -> Comparison:
    """Set a prediction beside a simulation, point by point: z = (measured − predicted)/stderr.

    Args:
        prediction: A predicted result whose grid contains the simulation's, one value per
            simulated point, one number, or a function of the grid. If the result has standard
            errors of its own, z includes them.
        simulation: A simulated result, an array of samples with one row per run, or an array of
            means. A list of results or a dict ``{N: samples}`` is extrapolated to N = ∞ along a
            straight line in 1/N.
        quantity: What to compare, such as "test_loss", "class_errors[1]" or "R", or an expression
            in h, label and y for its test mean. By default it is the error, or for `train` the
            objective, which is taken per example for a list of results.
        across: The names of the settings that may differ, such as "covariance". "learning" lets
            on-line learning meet an off-line equilibrium. Any other difference prevents agreement.
        stderr: The standard errors of an array of means.
        at: The grid of a simulation that is given as arrays.

    Example:
        >>> from numerics import compare, learning_curve, simulate
        >>> from theory import catalog
        >>> E = catalog.logistic().effective(beta=1)
        >>> curve, runs = learning_curve(E, [1, 4]), simulate(E, [1, 4], dim=100, runs=16)
        >>> compare(curve, runs).verdict()
        'agree'
    """
    if isinstance(prediction, Measurement) or isinstance(simulation, Prediction):
        raise InputError("Give the prediction first and the simulation second.")
    if quantity == "z":
        raise InputError('"z" names the z-scores of a comparison. Give the quantity another name.')
    found = estimate(simulation, quantity, stderr, at)
    if callable(prediction):
        prediction = prediction(found.grid.copy())
    measured = found.declared
    if isinstance(prediction, EnergyCurve) and prediction.curve and measured:
        prediction = prediction.curve
    if isinstance(prediction, Prediction):
        declared, name = prediction.offering(
            found.quantity if quantity is None and measured else quantity
        )
        grid, predicted = declared.grid.values, _predicted(declared, found, name)
    else:
        declared = None
        grid = found.grid
        predicted = Quantity("", _plain_values(prediction, found.grid))
    positions = _positions(grid, found)
    curve_stderr = np.zeros(grid.shape) if predicted.stderr is None else predicted.stderr
    across = (across,) if isinstance(across, str) else tuple(across)
    differing: dict[str, str] = {}
    if declared and measured:
        for name in across:
            checks.choice("across", name, {**declared.model, **measured.model})
        differing = differences(declared.model, measured.model)
    freedom = declared.freedom if declared else np.inf
    return Comparison(
        grid=found.grid,
        predicted=predicted.values[positions],
        measured=found.mean,
        stderr=found.stderr,
        variable=found.variable,
        quantity=found.quantity,
        dims=found.dims,
        differing=tuple(differing),
        curve=(grid, predicted.values),
        across=across,
        contrasts=tuple(f"{name}: {text}" for name, text in differing.items()),
        resolution=measured.resolution if measured else 0.0,
        freedom=_joint_freedom(found, curve_stderr[positions], freedom),
        unseen_above=found.unseen_above,
        unseen_below=found.unseen_below,
        lone_sets=found.lone_sets,
        predicted_stderr=curve_stderr[positions],
        curve_stderr=curve_stderr,
        legends=(_stored(declared, predicted.name), _stored(measured, found.quantity, found.dims)),
    )


def _stored(
    declared: Declaration | None, quantity: str, dims: Sequence[int] = ()
) -> dict[str, Any]:
    """A result's legend and labels as a dict, so that a pickle names no private class."""
    if declared is None:
        return {}
    labels = {"variable": declared.grid.words, "quantity": declared.offered[quantity].words}
    return vars(declared.legend(dims)) | labels


@np.errstate(divide="ignore", invalid="ignore")
def _joint_freedom(found: Estimate, stderr: Floats, freedom: float) -> Floats:
    """The degrees of freedom of a sum of two estimated variances, after Welch and Satterthwaite."""
    share = np.where(stderr > 0, stderr / np.hypot(stderr, found.stderr), 0) ** 2
    return 1 / (share**2 / freedom + (1 - share) ** 2 / found.freedom)


def _predicted(declared: Declaration, found: Estimate, quantity: str | None) -> Quantity:
    """The prediction of what was measured, if the two can be compared."""
    if found.variable == "point":
        raise InputError("The simulated array has no grid. Say where it was measured with at=.")
    if found.declared is None:
        return offered(declared, quantity, "prediction")
    if declared.variable != found.variable:
        raise InputError(
            f"The prediction is of {next(iter(declared.offered))} over {declared.variable}, "
            f"and the simulation of {found.quantity} over {found.variable}."
        )
    if "data" in declared.model and "data" not in found.declared.model:
        raise InputError("The prediction is for one training set. Give the run on that set alone.")
    if "data" in found.declared.model and "data" not in declared.model:
        raise InputError(
            "The prediction is for all training sets as N → ∞, and one set differs from that by "
            "chance. Give a list of runs on several sets, best at two or more N."
        )
    return offered(declared, quantity, "prediction")


def _plain_values(prediction: ArrayLike, grid: Floats) -> Floats:
    values = checks.real_array("prediction", prediction)
    if values.ndim and values.shape != grid.shape:
        raise InputError(
            f"The prediction has shape {values.shape}, and the simulation has {len(grid)} "
            "point(s). Give one value per point. Samples need one row per run; means need stderr=."
        )
    return np.broadcast_to(values, grid.shape).copy()


def _positions(grid: Floats, measurement: Estimate) -> Any:
    """Where each simulated point lies in the prediction's grid."""
    wanted = measurement.grid
    if np.array_equal(grid, wanted):
        return np.arange(len(grid))
    order = np.argsort(grid)
    nearest = np.searchsorted(grid[order], wanted - GRID_ROUNDING * np.abs(wanted))
    found = order[nearest.clip(max=len(grid) - 1)]
    missing = wanted[~np.isclose(grid[found], wanted, rtol=GRID_ROUNDING, atol=0)]
    if missing.size:
        raise InputError(
            f"The prediction has no value at {measurement.variable} = {float(missing[0])!r}, and "
            "compare does not interpolate. Predict on a grid that contains the simulation's."
        )
    return found
