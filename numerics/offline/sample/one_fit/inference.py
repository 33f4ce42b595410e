"""Standard errors and p-values that stay right where the weights are many beside the rows."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import root
from scipy.special import roots_hermitenorm, softmax, stdtr, stdtrit

from numerics.averages.expressions import of_residual
from numerics.codegen.equations import by_keyword
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.results import Result, public
from numerics.model.leverage import LeftOutStep, inverse_root, leverages, step
from numerics.offline.sample.objective import Objective
from numerics.offline.sample.one_fit.left_out import require_regular
from numerics.offline.sample.solved import LocalForm, Solved
from theory import one_fit
from theory.errors import ConvergenceError, UnsupportedError
from theory.symbols import lam

FEWEST_ROWS = 10
"""A weight that rests on fewer rows, in effect, is not normally distributed."""
NODES = 24
"""The order of the quadrature over a row's true score."""
SOLVED = 1e-6
"""The relative error that the equations for the inflation may keep."""


@public
@dataclass(frozen=True, eq=False, repr=False)
class Inference(Result):
    """Estimates of the true weights, with standard errors and p-values, from a fit with no prior.

    A fitted weight is normal about μ times the true one. With H the Hessian of the objective, and
    K each row's curvature of the smoothed loss, its variance is H⁻¹ times ΣV′²/ΣK. As N/p → 0,
    μ is 1 and these are Wald's figures. Divide by √N for the coefficients of the columns of X.

    Attributes:
        weights, stderr: The fitted weights and their standard errors, both divided by μ.
        p_values: The chance of a weight so far from 0, on either side, if the true one is 0.
        inflation: μ.
        intercept, intercept_stderr: The same for the intercept, or 0 without one.
        names: The columns of a DataFrame, or else their numbers.
        freedom: The degrees of freedom of Student's distribution, the rows less the unknowns.

    Example:
        >>> from numerics import Teacher, batch_minimum
        >>> from theory import catalog
        >>> X, labels, _ = Teacher(noise=1).sample(dim=100, size=600)
        >>> round(batch_minimum(catalog.probit(), X, labels, ridge=0).inference().inflation, 2)
        1.28
    """

    weights: Floats
    stderr: Floats
    inflation: float
    intercept: float
    intercept_stderr: float
    names: Any
    freedom: int

    @property
    def p_values(self) -> Floats:
        """The two-sided p-value of each weight."""
        return 2 * stdtr(self.freedom, -np.abs(self.weights) / self.stderr)

    def intervals(self, level: float = 0.95) -> Floats:
        """A confidence interval for each weight, as a row with its lower and upper end.

        Args:
            level: The chance that an interval covers the true weight.
        """
        width = stdtrit(self.freedom, (1 + checks.number("level", level, 0, 1)) / 2) * self.stderr
        return np.column_stack([self.weights - width, self.weights + width])

    def declaration(self) -> Declaration:
        lower, upper = self.intervals().T
        columns = {"lower_95": lower, "upper_95": upper, "p_value": self.p_values}
        quantities = [
            Quantity("column", self.names, plot=False),
            Quantity("weight", self.weights, stderr=self.stderr, stderr_column="stderr"),
            *(Quantity(name, values, format=".3g") for name, values in columns.items()),
        ]
        shown = ["inflation"]
        if self.intercept_stderr:
            shown += ["intercept", "intercept_stderr"]
        return Declaration("index", quantities, settings=self._named(*shown), title="estimate")


def inference(problem: Solved, intercept: float) -> Inference:
    """The inference for a fit whose own intercept is given."""
    require_regular(objective := problem.objective)
    form, dim, signs = problem.local_form(), objective.dim, objective.examples.signs
    if objective.model.prior.ridge or objective.model.prior.penalty:
        raise UnsupportedError(
            "A ridge or a penalty biases the weights, so p-values would be wrong. Fit with ridge=0 "
            "and no penalty."
        )
    if np.isinf(form.curvatures).any() or not form.forces.any():
        raise UnsupportedError(
            "Standard errors need a loss without kinks, and examples that are not separable or "
            "fitted exactly. Use a smooth loss, such as catalog.huber(0) or catalog.logistic()."
        )
    rows = form.rows.matrix
    names = np.arange(dim) if objective.columns is None else objective.columns
    inverse = inverse_root(rows, form.curvatures, form.weight_curvatures)
    left = step(form.stabilities, form.forces, form.curvatures, leverages(rows, inverse))
    influences = (rows * np.sqrt(form.curvatures)[:, None]) @ (inverse @ inverse[:dim].T)
    _require_spread(influences**2, names := np.array(names, dtype=str))
    _, dispersion = by_keyword(one_fit.unpenalised_weight)(
        m=0, k=left.K.sum(), g=form.forces @ form.forces
    )
    weights, inflation = problem.solution.weights.copy(), 1.0
    weights[dim:] = intercept
    V = objective.model.potential  # A loss of the residual inflates nothing, however it is written.
    if not (objective.examples.offsets.any() or (V.has_label and of_residual(V.slope, lam))):
        inflation, shift = _inflation(objective, form, left, dispersion)
        weights /= inflation
        # The shift belongs to the intercept, or to columns that add up to a constant.
        constant = inverse @ ((signs * form.curvatures) @ rows @ inverse)
        if np.allclose(rows @ constant, signs):
            weights += shift * constant
    # The solver's intercept is the score at the centre of X.
    inverse[dim:] -= form.centre @ inverse[:dim] / math.sqrt(dim)
    stderr = np.sqrt(dispersion * np.sum(inverse**2, axis=1)) / inflation
    of_intercept = float(weights[dim:].sum()), float(stderr[dim:].sum())
    freedom = len(rows) - len(weights)
    return Inference(weights[:dim], stderr[:dim], inflation, *of_intercept, names, freedom)


@np.errstate(invalid="ignore")
def _require_spread(variances: Floats, names: np.ndarray) -> None:
    """Refuse a weight to whose variance a few rows add nearly all. It has a column of those."""
    counts = variances.sum(axis=0) ** 2 / np.sum(variances**2, axis=0)
    if not counts[worst := counts.argmin()] >= FEWEST_ROWS:
        raise UnsupportedError(
            f"The weight of column {names[worst]} rests on about {counts[worst]:.0f} rows of high "
            f"leverage, above all row {variances[:, worst].argmax()}, so its p-value would be "
            "wrong. Transform columns with long tails, and merge or drop those with rare values."
        )


@np.errstate(all="ignore")  # Far nodes may overflow, and then have no weight.
def _inflation(
    objective: Objective, form: LocalForm, left: LeftOutStep, dispersion: float
) -> tuple[float, float]:
    """μ, and the constant that the fitted scores over μ lack.

    A left-out score is μ times the true score y, plus normal noise. The signal m is the mean
    derivative of a row's force by y, which is the mean of that force times the slope in y of the
    label's log likelihood. That is taken to be −V/scale, so a loss may have any factor.
    """
    signs = objective.examples.signs
    scores, noise = signs * left.t, dispersion * left.x + np.finfo(float).tiny
    # A row far out has a wide signal as well as a wide noise, so their ratio is one for all rows.
    centre = scores.mean()
    ratio = max(scores.var() / noise.mean() - 1, 0.0)
    mean, variance = by_keyword(one_fit.signal_given_score)(
        t=scores - centre, signal=ratio * noise, noise=noise
    )
    nodes, weights = roots_hermitenorm(NODES)
    signals = mean + np.sqrt(variance) * nodes[:, None]

    def change(unknowns: Floats) -> list[float]:
        """The Newton-like changes of ln μ, of the mean true score and of the logarithm of scale."""
        inflation, level, scale = np.exp(unknowns[0]), unknowns[1], np.exp(unknowns[2])
        at_nodes = [objective.loss.plain(signs * (level + each / inflation)) for each in signals]
        values, slopes, curvatures = np.stack(at_nodes, axis=1)[:3]
        posterior = softmax(np.log(weights)[:, None] - values / scale, axis=0)
        slope, square, bend = (np.nansum(posterior * f, 0) for f in (slopes, slopes**2, curvatures))
        new_scale = square.sum() / bend.sum()
        new_inflation, _ = by_keyword(one_fit.unpenalised_weight)(
            m=-form.forces @ slope / new_scale, k=left.K.sum(), g=0
        )
        return [new_inflation / inflation - 1, signs @ slope / bend.sum(), new_scale / scale - 1]

    found = root(change, [0.0, centre, math.log(dispersion)])
    if not np.abs(found.fun).max() < SOLVED * (1 + abs(centre)):
        raise ConvergenceError(
            "The inflation of the weights is not determined. The examples are nearly separable, "
            "or the loss is far from their likelihood. Use fewer columns."
        )
    return math.exp(found.x[0]), found.x[1] - centre / math.exp(found.x[0])
