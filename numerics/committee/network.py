"""A two-layer network, and the overlaps of a student's units with each other and a teacher's."""

from dataclasses import KW_ONLY, dataclass
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.errors import StuckError
from numerics.core.results import public
from theory import Potential, SquaredError, losses
from theory.errors import InputError, UnsupportedError
from theory.spelling import require_set
from theory.symbols import y

ERF = sp.erf(y / sp.sqrt(2))

ROUNDING = 1e-12
"""A covariance may miss symmetry or positivity by this share, and equal units may differ by it."""


@cache
def shape_of(activation: sp.Expr) -> Potential:
    """An activation as a function of λ that knows its pieces and its slope."""
    return Potential(activation, y)


def _is_covariance(matrix: Floats) -> bool:
    slack = ROUNDING * np.abs(matrix).max()
    symmetric = np.abs(matrix - matrix.T).max() <= slack
    return symmetric and matrix.diagonal().min() > 0 and np.linalg.eigvalsh(matrix)[0] >= -slack


def _covariance(name: str, values: ArrayLike, size: int) -> Floats:
    matrix = checks.finite_array(name, values, 2)
    if not size or matrix.shape != (size, size) or not _is_covariance(matrix):
        raise InputError(
            f"{name} must be a symmetric {size}×{size} matrix with a positive diagonal and no "
            f"negative eigenvalue, not {matrix.tolist()}."
        )
    return (matrix + matrix.T) / 2


@public
@dataclass(frozen=True, repr=False)
class Network:
    """A network with one hidden layer, as a student or as a teacher.

    For an input S, it computes Σ_k output_k·g(w_k·S/√N).

    Args:
        units: The number of hidden units.
        activation: g, as a continuous SymPy expression in one symbol, or a function such as
            ``sp.tanh``. The default is erf(y/√2).
        output: The second layer's weights, or one value for all.
        noise: For a teacher, the deviation of the normal noise on its labels.
        overlaps: For a teacher, the matrix ``T = w*·w*/N`` of its units, by default the identity.

    Example:
        >>> import sympy as sp
        >>> from numerics import committee
        >>> committee.Network(units=2, activation=sp.tanh, output=[1, 2], noise=0.1)
        Network(2, tanh(y), output=(1.0, 2.0), noise=0.1)
    """

    units: int
    activation: Any = ERF
    _: KW_ONLY
    output: Any = 1.0
    noise: float = 0.0
    overlaps: Any = None

    def __post_init__(self) -> None:
        units = checks.integer("units", self.units)
        transfer = SquaredError(self.activation)
        require_set(transfer.parameters)
        activation = transfer.g.xreplace({losses.h: y})
        if shape_of(activation).has_wall or shape_of(activation).has_jump:
            raise UnsupportedError(
                f"The activation {activation} has a jump or is not finite everywhere, so a "
                "gradient cannot follow it. Use a continuous one, such as a steep erf."
            )
        output = checks.finite_array("output", np.atleast_1d(self.output), 1)
        if output.size not in (1, units):
            raise InputError(f"output must hold one weight or {units}, not {output.size}.")
        given = np.eye(units) if self.overlaps is None else self.overlaps
        vars(self).update(
            units=units,
            activation=activation,
            output=tuple(np.broadcast_to(output, units).tolist()),
            noise=checks.number("noise", self.noise, 0),
            overlaps=tuple(map(tuple, _covariance("overlaps", given, units).tolist())),
        )

    @property
    def shape(self) -> Potential:
        """The activation as `theory.committee` takes it."""
        return shape_of(self.activation)

    def __repr__(self) -> str:
        usual = Network(self.units)
        given = {name: getattr(self, name) for name in ("output", "noise", "overlaps")}
        rest = "".join(f", {n}={value}" for n, value in given.items() if value != getattr(usual, n))
        return f"Network({self.units}, {self.activation}{rest})"


@public
@dataclass(frozen=True, eq=False)
class Overlaps:
    """The order parameters of a student, with a row for each of its units.

    Args:
        Q: The overlaps among the student's units, ``Q_ik = w_i·w_k/N``.
        R: Their overlaps with the teacher's units, ``R_in = w_i·w*_n/N``.

    Example:
        >>> from numerics import committee
        >>> start = committee.Overlaps(Q=[[0.5, 0], [0, 0.25]], R=[[0.2, 0.05], [0, 0.1]])
        >>> start.R.shape
        (2, 2)
    """

    Q: Any
    R: Any

    def __post_init__(self) -> None:
        R = checks.finite_array("R", self.R, 2).copy()
        vars(self).update(Q=_covariance("Q", self.Q, len(R)), R=R)

    def __repr__(self) -> str:
        return f"Overlaps(Q={self.Q.tolist()}, R={self.R.tolist()})"


def require_possible(start: Overlaps, student: Network, teacher: Network) -> None:
    """Refuse overlaps that no weights of these two networks can have."""
    if not isinstance(start, Overlaps):
        raise InputError(f"start must be a committee.Overlaps, not {start!r}.")
    if start.R.shape != (student.units, teacher.units):
        raise InputError(
            f"R must have a row for each of the student's {student.units} units and a column "
            f"for each of the teacher's {teacher.units}, but its shape is {start.R.shape}."
        )
    if not _is_covariance(joint(start.Q, start.R, teacher)):
        raise InputError(
            "No weights have these overlaps: [[Q, R], [Rᵀ, T]] has a negative eigenvalue. "
            "Lower R or raise the diagonal of Q."
        )
    require_distinct(start.Q, student)


def require_distinct(Q: Floats, student: Network) -> None:
    """Refuse two equal units, since every example changes them alike."""
    for i, k in combinations(range(student.units), 2):
        apart = Q[i, i] + Q[k, k] - 2 * Q[i, k] > ROUNDING * Q[i, i]
        if not apart and student.output[i] == student.output[k]:
            raise StuckError(
                f"Units {i} and {k} start with the same weights, so they stay equal and can never "
                "specialise. Start them apart, as small random weights do."
            )


def joint(Q: Floats, R: Floats, teacher: Network) -> Floats:
    """The covariance [[Q, R], [Rᵀ, T]] of all fields. Leading axes of Q and R are kept."""
    units, size = Q.shape[-1], Q.shape[-1] + teacher.units
    Sigma = np.empty((*Q.shape[:-2], size, size))
    Sigma[..., :units, :units], Sigma[..., units:, units:] = Q, teacher.overlaps
    Sigma[..., :units, units:], Sigma[..., units:, :units] = R, R.swapaxes(-1, -2)
    return Sigma
