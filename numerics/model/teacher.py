"""The teacher: one object that says how examples arise, to every prediction and every simulator."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.results import public
from numerics.model import laws
from numerics.model.any_teacher import LEAST_VARIANCE, AnyTeacher
from numerics.model.channel import Channel
from numerics.model.conditional import Conditional, Counts, Measurements
from numerics.model.data_teacher import DataTeacher
from numerics.model.field_function import in_field
from numerics.model.labels import NoisySignLabels, ProbableLabels, SignLabels
from numerics.model.modes import Modes, eigenvalues, entries, per_entry
from numerics.model.outputs import LinearOutputs, NonlinearOutputs
from numerics.model.task import CLASSIFICATION
from theory import spelling
from theory.errors import InputError, UnsupportedError
from theory.symbols import y


@public
@dataclass(frozen=True, eq=False, repr=False)
class Teacher(AnyTeacher):
    """Says how examples arise: a normal input S gets its label from the score `y = w*·S/√N`.

    By default the label is σ = sign(y + noise). With `probability` it is +1 with that probability,
    and otherwise −1. With `output` it is output + noise, and with `labels` it is drawn from a
    `Conditional`. For those two, a loss in λ acts on the residual.

    Args:
        flip: The probability with which a label ±1 is then flipped. 0.5 gives random labels.
        noise: The deviation of a normal noise, a frozen SciPy distribution, or a `Mixture`.
        probability: P(σ = +1 | y), as a SymPy expression in `theory.symbols.y`.
        output: A real label without its noise, as such an expression. Both may have kinks and
            jumps.
        labels: The distribution of a real label or a count, given y.
        spectrum: The inputs' variances. Each entry stands for an equal share of the N inputs.
        weights: The teacher's `w*`, as one value per entry or as a distribution. The default is a
            random direction whose entries have the mean square 1.
        outside: The variance of a further part of y, which the student cannot see. Nothing is
            normalised, so y has the variance T = mean(spectrum·weights²) + outside.

    Example:
        >>> from numerics import Teacher
        >>> from theory.symbols import y
        >>> X, labels, weights = Teacher(output=y, noise=0.5).sample(dim=4, size=10_000)
        >>> print(f"{(labels - X @ weights / 2).std():.1f}")
        0.5
    """

    flip: float = 0.0
    noise: Any = 0.0
    _: KW_ONLY
    probability: sp.Expr | None = None
    output: sp.Expr | None = None
    labels: Conditional | None = None
    spectrum: Any = None
    weights: Any = None
    outside: float = 0.0

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {"flip": checks.number("flip", self.flip, 0, 0.5)}
        checked["outside"] = checks.number("outside", self.outside, 0)
        # The user may go on to change the laws that were given.
        checked["noise"], checked["weights"] = laws.copied((self.noise, self.weights))
        if laws.is_number(self.noise):
            checked["noise"] = checks.number("noise", self.noise, 0)
        for name in ("probability", "output"):
            if getattr(self, name) is not None:
                checked[name] = in_field(name, getattr(self, name))
        if self.spectrum is not None:
            checked["spectrum"] = eigenvalues(self.spectrum)
        if laws.is_number(self.weights) or np.iterable(self.weights):
            checked["weights"] = entries("weights", self.weights)
        vars(self).update(checked)
        if self.labels is not None and not isinstance(self.labels, Conditional):
            raise InputError(
                "labels must be a Conditional, such as Conditional(stats.poisson, mu=sp.exp(y)). "
                "For your own data, use Teacher.from_data."
            )
        others = self.flip, self.noise != 0, self.probability is not None, self.output is not None
        if self.labels and any(others):
            raise InputError("A teacher with labels= takes no flip, noise, probability or output.")
        if self.output is not None and (self.flip or self.probability is not None):
            raise InputError(
                "A teacher with an output has real labels, so it takes no flip and no probability. "
                "For outliers, give it a Mixture as its noise."
            )
        if self.probability is not None and self.noise != 0:
            raise InputError(
                "A probability already says how noisy the labels are. Give probability= or noise=."
            )
        self.channel  # noqa: B018 (a faulty teacher fails here, where it was written)

    @classmethod
    def power_law(
        cls, size: int, decay: float, weight_decay: float = 0.0, **labels: Any
    ) -> "Teacher":
        """A teacher whose spectrum and weights fall as powers of the mode's rank i.

        The spectrum has the mean 1, and the teacher's score the variance 1.

        Args:
            size: The number of entries. A simulation needs a `dim` that is a multiple of it.
            decay: The inputs' variances are proportional to i^−decay.
            weight_decay: The teacher's weights are proportional to i^−weight_decay.
            **labels: The other arguments of `Teacher`.

        Example:
            >>> from numerics import Teacher
            >>> teacher = Teacher.power_law(3, decay=1, flip=0.1)
            >>> [round(variance, 2) for variance in teacher.spectrum]
            [1.64, 0.82, 0.55]
        """
        ranks = np.arange(1.0, checks.integer("size", size) + 1)
        spectrum = ranks ** -checks.number("decay", decay)
        weights = ranks ** -checks.number("weight_decay", weight_decay)
        spectrum /= spectrum.mean()
        weights /= math.sqrt(np.mean(spectrum * weights**2))
        return cls(spectrum=spectrum, weights=weights, **labels)

    @staticmethod
    def from_data(X: ArrayLike, labels: ArrayLike, task: str = CLASSIFICATION) -> DataTeacher:
        """A teacher that stands for a real data set, with N columns and α = rows/N.

        `equilibrium` then predicts the held-out error of `batch_minimum` on that many rows of X as
        given, and checks itself against refits. `simulate_equilibrium` refits on real rows.

        Args:
            X: The inputs, one row per example.
            labels: Any two values, of which the greater becomes +1, or for regression numbers.
            task: "classification" or "regression".

        Example:
            >>> from numerics import Teacher, equilibrium
            >>> from theory import catalog
            >>> teacher = Teacher.from_data(*Teacher(noise=0.5).sample(dim=10, size=500)[:2])
            >>> E = catalog.logistic().effective(beta=float("inf"))
            >>> equilibrium(E, 100 / 10, teacher=teacher).test_error.round(2)
            array([0.18])
        """
        return DataTeacher.of(X, labels, task)

    @property
    def modes(self) -> Modes:
        return self._shared[0]

    @property
    def channel(self) -> Channel:
        return self._shared[1]

    @cached_property
    def _shared(self) -> tuple[Modes, Channel]:
        return _build(self, self._noise_parts, self._weight_parts)

    def label(self, fields: ArrayLike, rng: np.random.Generator) -> Floats:
        """Draw a label for each of the teacher's scores.

        Args:
            fields: Values of y.
            rng: The source of the noise.
        """
        fields = checks.real_array("fields", fields) / math.sqrt(self.modes.variance)
        return self.channel.draw(fields.ravel(), rng).reshape(fields.shape)

    def present(self, truth: Floats, inputs: Floats, rng: np.random.Generator) -> Floats:
        if not self.modes.is_isotropic:
            inputs *= np.sqrt(self.modes.spectrum_at(truth.size))
        fields = inputs @ truth / np.sqrt(truth.size)
        if self.outside or not fields.any():  # Sparse weights may all be zero, and so tie.
            variance = self.outside or LEAST_VARIANCE * self.modes.variance
            fields += math.sqrt(variance) * rng.standard_normal(fields.size)
        return self.label(fields, rng)

    def _rescaled(self, T: float) -> "Teacher":
        return replace(self, spectrum=None, weights=math.sqrt(T), outside=0.0)

    @cached_property
    def _noise_parts(self) -> tuple[laws.Part, ...]:
        is_normal = isinstance(self.noise, float)
        return tuple(laws.parts_of(laws.Normal(0.0, self.noise) if is_normal else self.noise))

    @cached_property
    def _weight_parts(self) -> tuple[laws.Part, ...]:
        """The law of the weights. It has no parts if they are listed, or a random direction."""
        return () if isinstance(self.weights, tuple | None) else tuple(laws.parts_of(self.weights))

    def _identity(self) -> tuple[Any, ...]:
        formulas = (f if f is None else spelling.exact(f) for f in (self.probability, self.output))
        noise, weights = laws.in_order(self._noise_parts), laws.in_order(self._weight_parts)
        return (
            self.flip,
            noise,
            *formulas,
            self.labels,
            self.spectrum,
            weights or self.weights,
            self.outside,
        )

    def __repr__(self) -> str:
        labels = {"probability": self.probability, "output": self.output, "labels": self.labels}
        shown = {name: value for name, value in labels.items() if value is not None}
        usual = {"flip": self.flip, "noise": self.noise}
        shown |= {name: value for name, value in usual.items() if value != 0 or not shown}
        inputs = {
            "spectrum": self.spectrum,
            "weights": self.weights,
            "outside": self.outside or None,
        }
        return self._describe(
            shown | {name: value for name, value in inputs.items() if value is not None}
        )


@lru_cache(maxsize=256)
def _build(
    teacher: Teacher, noise: tuple[laws.Part, ...], weights: tuple[laws.Part, ...]
) -> tuple[Modes, Channel]:
    """Equal teachers share their tables, which a pickle does not hold.

    The laws are part of the key because the order of their parts decides what a seed draws.
    """
    if isinstance(teacher.weights, tuple):
        modes = Modes(
            *per_entry("weights", teacher.spectrum, teacher.weights), outside=teacher.outside
        )
    else:
        law = list(weights) or None
        modes = Modes(np.array(teacher.spectrum or [1.0]), law=law, outside=teacher.outside)
    return modes, _channel(teacher, list(noise), math.sqrt(modes.variance))


def _channel(teacher: Teacher, parts: list[laws.Part], deviation: float) -> Channel:
    if teacher.labels:
        kind = Counts if hasattr(teacher.labels.family, "pmf") else Measurements
        return kind(teacher.labels, deviation)
    if teacher.probability is not None:
        return ProbableLabels(teacher.probability, teacher.flip, deviation)
    output = teacher.output
    if output is not None:
        if output.is_polynomial(y) and not sp.expand(output).diff(y, 2):
            return LinearOutputs(sp.expand(output), parts, deviation)
        return NonlinearOutputs(output, parts, deviation)
    first = parts[0].law
    if len(parts) == 1 and isinstance(first, laws.Normal) and not first.mean:
        return SignLabels(teacher.flip, first.deviation, deviation)
    return NoisySignLabels(parts, teacher.flip, deviation)


NOISELESS = Teacher()


def as_teacher(teacher: AnyTeacher | None) -> AnyTeacher:
    """Return `teacher`, or the noiseless one for None."""
    if teacher is None:
        return NOISELESS
    if not isinstance(teacher, AnyTeacher):
        raise InputError(f"teacher must be a Teacher, such as Teacher(flip=0.1), not {teacher!r}.")
    if not isinstance(teacher, Teacher):
        return teacher
    for _, law in (*teacher._noise_parts, *teacher._weight_parts):
        if isinstance(law, laws.Continuous) and law.has_changed():
            raise InputError(
                f"The density of {law} has changed since this teacher was made, so its predictions "
                "and its samples would differ. Make a new Teacher."
            )
    for name in ("label", "sample", "draw_weights", "present"):
        if getattr(type(teacher), name) is not getattr(Teacher, name):
            raise UnsupportedError(
                f"{type(teacher).__name__} has its own {name}, which no prediction can follow. "
                "State the rule as Teacher(probability=...), (output=...) or (labels=...)."
            )
    return teacher
