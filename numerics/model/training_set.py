"""A fixed set of examples."""

from collections.abc import Callable, Hashable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.declaration import Declaration, Quantity
from numerics.core.results import Result, public
from numerics.model.any_teacher import AnyTeacher
from numerics.model.teacher import as_teacher
from theory.errors import InputError

T = TypeVar("T")


def _frozen(array: Floats) -> Floats:
    array = array.copy()
    array.flags.writeable = False
    return array


@public
@dataclass(frozen=True, eq=False, repr=False)
class TrainingSet(Result):
    """A fixed set of examples, whose fields are h = X·w/√N. It keeps a read-only copy of them.

    Its table shows the targets and the first few inputs. `plot()` draws the targets, against the
    teacher's field if that is known.

    Args:
        X: The inputs, one row per example.
        y: The targets, or None if there are none. They then read 0, and `has_labels` is False.
        teacher, teacher_weights, seed: How a random set was drawn. `random` fills these in.

    Example:
        >>> from numerics import TrainingSet
        >>> data = TrainingSet.random(dim=10, alpha=3, seed=1)
        >>> data.X.shape, data.is_binary
        ((30, 10), True)
    """

    X: Floats
    y: Floats
    has_labels: bool = field(default=True, init=False)
    _: KW_ONLY
    teacher: AnyTeacher | None = field(default=None, compare=False)
    teacher_weights: Floats | None = field(default=None, compare=False)
    seed: int | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        has_labels = self.y is not None and getattr(self.teacher, "has_labels", True)
        object.__setattr__(self, "has_labels", has_labels)
        X, y = checks.examples(self.X, self.y if has_labels else np.zeros(np.shape(self.X)[:1]))
        if not len(y):
            raise InputError("X has no rows. Give at least one example.")
        object.__setattr__(self, "X", _frozen(X))
        object.__setattr__(self, "y", _frozen(y))

    @classmethod
    def random(
        cls,
        dim: int,
        alpha: float,
        *,
        seed: int = 0,
        teacher: AnyTeacher | None = None,
        inputs: str = "binary",
    ) -> "TrainingSet":
        """Draw round(α·dim) examples.

        Args:
            dim: The number of inputs N.
            alpha: The number of examples per input.
            seed: It decides the teacher's weights, the inputs and the labels.
            teacher: Who labels them. The default gives the sign of its field.
            inputs: "binary" for ±1, or "gaussian".
        """
        dim, seed = checks.integer("dim", dim), checks.integer("seed", seed, 0)
        shape = round(checks.positive("alpha", alpha) * dim), dim
        teacher = as_teacher(teacher)
        checks.memory("The training set", 17.0 * shape[0] * dim, "Lower dim or alpha.")
        rng = np.random.default_rng(seed)
        weights = teacher.draw_weights(dim, rng)
        if checks.choice("inputs", inputs, ("binary", "gaussian")) == "binary":
            X = np.where(rng.integers(2, size=shape, dtype=bool), 1.0, -1.0)
        else:
            X = rng.standard_normal(shape)
        y = teacher.present(weights, X, rng)
        return cls(X, y, teacher=teacher, teacher_weights=weights, seed=seed)

    @property
    def dim(self) -> int:
        """N, the number of weights."""
        return self.X.shape[1]

    @property
    def size(self) -> int:
        """p, the number of examples."""
        return len(self.y)

    @property
    def alpha(self) -> float:
        """The load p/N."""
        return self.size / self.dim

    @cached_property
    def is_binary(self) -> bool:
        """Whether every input is +1 or −1."""
        return all(np.all((rows == 1) | (rows == -1)) for rows in (self.X[0], self.X))

    @cached_property
    def _derived(self) -> dict[Hashable, Any]:
        return {}

    def derived(self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """``compute(self, *arguments)``, computed once and kept for as long as this set lives.

        Args:
            compute: A function of the set.
            *arguments: Its other arguments.
        """
        key = compute, *arguments
        if key not in self._derived:
            self._derived[key] = compute(self, *arguments)
        return self._derived[key]

    def declaration(self) -> Declaration:
        settings = {
            "dim": self.dim,
            "size": self.size,
            "inputs": "±1" if self.is_binary else "real",
        }
        settings |= self._named("teacher", "seed") if self.teacher else {}
        truth = self.teacher_weights
        quantities = [
            Quantity("y", self.y, label="target", against="" if truth is None else "field"),
            Quantity("X", self.X, ("example", "index"), table=True, plot=False),
        ]
        if truth is not None:
            fields = self.X @ truth / np.sqrt(self.dim)
            quantities += [
                Quantity("teacher_weights", truth, ("index",), plot=False),
                Quantity("field", fields, label="the teacher's field", table=False, plot=False),
            ]
        return Declaration("example", quantities, settings=settings, title="training set")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TrainingSet) and (
            self is other or (np.array_equal(self.X, other.X) and np.array_equal(self.y, other.y))
        )

    def __hash__(self) -> int:
        return hash(self.X.shape)

    def __getstate__(self) -> dict[str, Any]:
        names = ("X", "y", "has_labels", "teacher", "teacher_weights", "seed")
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, X=_frozen(state["X"]), y=_frozen(state["y"]))


def training_set(name: str, data: object) -> TrainingSet:
    """Return `data` if it is a `TrainingSet`."""
    if not isinstance(data, TrainingSet):
        raise InputError(f"{name} must be a TrainingSet(X, y), not {type(data).__name__}.")
    return data


def initial_weights(start: ArrayLike | None, dim: int) -> Floats:
    """Check a user's initial weights, which default to zero, and copy them."""
    weights = np.zeros(dim) if start is None else checks.finite_array("start", start, 1)
    if len(weights) != dim:
        raise InputError(f"start has {len(weights)} weights, but X has {dim} columns.")
    return weights.copy()
