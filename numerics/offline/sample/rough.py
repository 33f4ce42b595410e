"""Fits to many rows of real data, to the accuracy that a held-out error needs.

The theory's x tells the curvature of the energy on each principal axis. In those units L-BFGS needs
few steps, and single precision. A duality gap then bounds the distance from the true minimum, so a
wrong theory can cost time but cannot bias a fit.
"""

import numpy as np
from scipy.optimize import brentq, minimize

from numerics.codegen import bind, evaluate_many
from numerics.core.checks import Floats
from numerics.model.data_teacher import DataTeacher
from numerics.model.model import Model
from numerics.model.task import stability_map
from numerics.offline.potential_values import kernel_of

LARGE = 3e4
"""The entries of a training set from which these fits are faster than exact ones."""
DISTANCE = 0.1
"""The bound on |w − minimum|/|w|. It is loose: held-out errors agree to about 1%."""
FIELD_ERROR = 0.02
"""How far the intercept may be off, or a Newton step move the fields, as a share of √D."""
LEAST_CURVATURE = 0.01
"""The examples are taken to lower x by at least this share of what the ridge alone gives."""
ROUNDING = 1e-9
"""A sum of forces below this share of their sizes counts as zero."""
SMOOTHING = 0.3
"""The x of the effective potential that stands for a V with kinks, as a share of the theory's."""
STEPS, ROUNDS = 15, 30
"""L-BFGS takes this many steps between changes of the multipliers, in this many rounds at most."""


class _CloseEnoughError(Exception):
    """Ends SciPy's search with the weights that were found."""


class RoughFits:
    """Fits of one model on one number of rows, for which the theory gives `x` and D.

    The weights lie on the principal axes. One more is the intercept, or without one, the weight on
    the part of the inputs' mean that those axes miss.
    """

    def __init__(self, model: Model, teacher: DataTeacher, x: float, D: float) -> None:
        V, modes, self.ridge = model.potential, teacher.modes, float(model.prior.ridge)
        self.teacher, self.has_intercept = teacher, model.intercept
        dim, rank = modes.spectrum.size, teacher.scores.shape[1]
        self.plain = kernel_of(V.value, V.slope)
        self.x = SMOOTHING * x if V.breakpoints else 0.0
        self.kernel = bind(model.loss) if self.x else self.plain
        s, self.slack = modes.spectrum, FIELD_ERROR * D**0.5
        x = min(x, (1 - LEAST_CURVATURE) * s.mean() / self.ridge)
        k = brentq(lambda k: np.mean(s / (self.ridge + k * s)) - x, 0, 2 / x)
        self.ridges = np.full(rank + 1, self.ridge)
        self.variances = np.append(s[:rank], 0.0) / dim
        self.constant = np.append(modes.means, 0.0)[: rank + 1] / dim  # type: ignore[arg-type]
        if model.intercept:
            self.constant[:-1], self.constant[-1] = 0.0, 1.0
            self.ridges[-1], self.variances[-1] = 0.0, 1.0
        curvatures = k * dim * self.variances / (SMOOTHING if self.x else 1)
        self.units = (self.ridges + curvatures) ** -0.5

    @staticmethod
    def applies(model: Model, size: int) -> bool:
        """Whether the duality gap is finite, and an exact fit of `size` rows would be slower."""
        has_ridge = not isinstance(model.prior.ridge, str) and model.prior.ridge > 0
        is_large = size * model.teacher.modes.spectrum.size >= LARGE
        return is_large and has_ridge and not model.potential.has_wall

    def fields(self, train: np.ndarray) -> Floats | None:
        """The fields of all rows under the fit of `train`, or None if that was not reached."""
        scores = self.teacher.scores[train]
        signs, offsets = stability_map(self.teacher.task, self.teacher.labels[train])
        x, multipliers = np.full(train.size, self.x), np.zeros(train.size)
        forces = multipliers

        def holds_intercept(t: Floats) -> bool:
            # No ridge acts on it, so the gap says nothing. Its force must point back on each side.
            shifts = (side * signs for side in (self.slack, -self.slack) if self.has_intercept)
            slopes = (evaluate_many(self.kernel, t + by, x)[1] * np.sign(by) for by in shifts)
            return all(each.sum() > ROUNDING * np.abs(each).sum() for each in slopes)

        def energy(scaled: Floats) -> tuple[float, Floats]:
            nonlocal forces
            weights = self.units * scaled
            stabilities = signs * self._fields(scores, weights) + offsets
            t = stabilities - x * multipliers
            values, slopes = evaluate_many(self.kernel, t, x)[:2]
            forces, pushes, pulls = -slopes, signs * slopes, self.ridges * weights
            gradient = pulls + pushes.sum() * self.constant
            gradient[:-1] += pushes.astype(scores.dtype) @ scores
            held = gradient[:-1] if self.has_intercept else gradient
            gap, allowed = held @ held / (2 * self.ridge), DISTANCE**2 * (pulls @ weights) / 2
            if self.x and gap < allowed:  # Add how far each force is from being −V′.
                true = evaluate_many(self.plain, stabilities, x)[0]
                gap += np.sum(true - values + x * forces * (multipliers - forces / 2))
            move = self.variances @ (self.units**2 * gradient) ** 2
            if gap < allowed and move < self.slack**2 and holds_intercept(t):
                raise _CloseEnoughError(weights)
            return values.sum() + pulls @ weights / 2, self.units * gradient

        scaled = np.zeros(self.units.size)
        rounds, steps = (ROUNDS, STEPS) if self.x else (1, ROUNDS * STEPS)
        options = {"maxiter": steps, "ftol": 0, "gtol": 0}
        try:
            with np.errstate(all="ignore"):  # An overflow only means that the fit is not reached.
                for _ in range(rounds):
                    found = minimize(energy, scaled, jac=True, method="L-BFGS-B", options=options)
                    scaled, multipliers = found.x, forces
        except _CloseEnoughError as reached:
            return self._fields(self.teacher.scores, *reached.args)
        return None

    def _fields(self, scores: np.ndarray, weights: Floats) -> Floats:
        return (scores @ weights[:-1].astype(scores.dtype)).astype(float) + self.constant @ weights
