"""What is learnt: a loss, a prior on the weights, a teacher and an intercept.

A public function turns its arguments into a `Model`, and hands that to its solver.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy as sp

from numerics.core import checks
from numerics.functions.programs import settle
from numerics.model import laws
from numerics.model.any_teacher import AnyTeacher
from numerics.model.clusters import Clusters
from numerics.model.random_features import RandomFeatures
from numerics.model.support import Feature, require
from numerics.model.task import REGRESSION, require_least_at_zero
from numerics.model.teacher import NOISELESS, as_teacher
from theory import EffectivePotential, Potential
from theory.errors import InputError, UnsupportedError
from theory.spelling import require_set

VANISHING = "0+"
"""As a ridge, the limit of the minimum as the ridge falls to zero."""


@dataclass(frozen=True)
class Prior:
    """Each weight w costs penalty(w) + ridge·w²/2, so its prior is exp(−β times that).

    A `law` replaces both. It is the prior itself, at any finite β, and the ridge is then 0.
    """

    ridge: float | str = 1.0
    penalty: Potential | None = None
    law: laws.Mixture | None = None

    @property
    def parts(self) -> list[laws.Part]:
        """The parts of the law, if there is one."""
        return laws.parts_of(self.law) if self.law else []

    @property
    def is_log_concave(self) -> bool:
        """Whether the prior's logarithm is known to be concave."""
        if self.law:
            return len(self.parts) == 1 and isinstance(self.parts[0].law, laws.Normal)
        return not self.penalty or self.penalty.is_convex

    @classmethod
    def checked(cls, ridge: float | str, penalty: Potential | None, law: Any = None) -> "Prior":
        """The prior of a user's arguments. Beside a law, a ridge of 0 or 1 is a default."""
        if law is not None:
            if penalty is not None or ridge not in (None, 0, 1):
                raise InputError("prior= replaces ridge and penalty. Give it without them.")
            prior = cls(0.0, None, law if isinstance(law, laws.Mixture) else laws.Mixture((1, law)))
            if not np.ptp(laws.support(prior.parts)):
                raise InputError(
                    f"prior={law!r} allows a single value, which leaves nothing to learn. Give a "
                    "distribution, such as stats.laplace() or Mixture((0.5, -1), (0.5, 1))."
                )
            return prior
        if isinstance(ridge, str):
            checks.choice("ridge, unless it is a number,", ridge, [VANISHING])
        else:
            ridge = checks.number("ridge", ridge, 0)
        if penalty is not None and (not isinstance(penalty, Potential) or penalty.parameters):
            raise InputError(
                "penalty must be a Potential of one weight, with its parameters set by subs, such "
                f"as Potential(abs(lam) / 10), not {penalty!r}."
            )
        return cls(ridge, penalty)


@dataclass(frozen=True)
class Model:
    """The energy ΣV(λ) + Σ(U(wᵢ) + ridge·wᵢ²/2), on the examples of a teacher.

    Attributes:
        loss: V as an effective potential, which brings β. Gradient steps follow a plain V. None
            stands for the teacher's own likelihood.
        prior: The ridge and the penalty U.
        teacher: How examples arise. A function that is given its examples ignores it.
        intercept: Whether the field has a constant part, on which the prior does not act.
        norm: The value at which |w|/√N is held, or None if it is free.
    """

    loss: Any
    prior: Prior = Prior()
    teacher: AnyTeacher = NOISELESS
    intercept: bool = False
    norm: float | None = None

    @property
    def potential(self) -> Potential:
        """V itself."""
        return self.loss.potential if isinstance(self.loss, EffectivePotential) else self.loss

    @property
    def beta(self) -> sp.Expr:
        """The inverse temperature, which is 1 for the teacher's own likelihood."""
        return sp.S.One if self.loss is None else self.loss.beta

    @property
    def is_convex(self) -> bool:
        """Whether V and U are both known to be convex. A sphere is not."""
        return self.potential.is_convex and self.prior.is_log_concave and not self.norm

    def with_prior(self, ridge: float | str, penalty: Potential | None) -> "Model":
        """The same model under another prior."""
        return replace(self, prior=Prior(ridge, penalty))

    def settings(self) -> dict[str, Any]:
        """The parts under the names that results give them."""
        named = {"rule": self.loss, "teacher": self.teacher}
        ridge, penalty, law = self.prior.ridge, self.prior.penalty, self.prior.law
        named |= {"prior": law} if law else {"ridge": ridge, "penalty": penalty}
        return named | {"intercept": self.intercept, "norm": self.norm}

    def features(self) -> set[Feature]:
        """The parts that this model uses, and that not every solver supports."""
        V = self.potential
        used = {
            Feature.LOSS_IN_H: isinstance(V, Potential) and V.is_of_field,
            Feature.VANISHING_RIDGE: self.prior.ridge == VANISHING,
            Feature.PENALTY: self.prior.penalty is not None,
            Feature.PRIOR: self.prior.law is not None,
            Feature.INTERCEPT: self.intercept,
            Feature.NORM: self.norm is not None,
        }
        if (teacher := self.teacher) is not NOISELESS:
            is_drawn = teacher.is_synthetic and not isinstance(teacher, Clusters | RandomFeatures)
            used |= {
                Feature.REAL_LABELS: teacher.task == REGRESSION,
                Feature.SPECTRUM: is_drawn and not teacher.is_plain,
                Feature.CLUSTERS: isinstance(teacher, Clusters),
                Feature.UNLABELLED: not teacher.has_labels,
                Feature.RANDOM_FEATURES: isinstance(teacher, RandomFeatures),
                Feature.REAL_DATA: not teacher.is_synthetic,
            }
        return {feature for feature, is_used in used.items() if is_used}


def build_model(
    solver: str,
    loss: Any,
    parameters: Mapping[str, Any],
    *,
    teacher: AnyTeacher | None = None,
    ridge: float | str = 0.0,
    penalty: Potential | None = None,
    prior: Any = None,
    intercept: bool = False,
    norm: float | None = None,
    task: str | None = None,
    effective: bool = True,
) -> Model:
    """Check a public function's arguments, and refuse what its solver does not support.

    Args:
        solver: Its name in `support.SOLVERS`.
        loss: An effective potential, or a `Potential` with ``beta`` among the parameters.
        parameters: Its other keywords. They set the loss's free parameters. A function with no
            `penalty`, `prior`, `intercept` or `norm` of its own finds them here, and refuses them.
        teacher, ridge, penalty, prior, intercept, norm: The other parts of the model.
        task: For a function that is given its examples, what kind of labels they have.
        effective: False for gradient steps, which take the plain V.
    """
    own = {symbol.name for symbol in getattr(loss, "parameters", ())}
    parameters = dict(parameters)
    if "penalty" not in own:
        penalty = parameters.pop("penalty", penalty)
    if "prior" not in own:
        prior = parameters.pop("prior", prior)
    if "intercept" not in own:
        intercept = parameters.pop("intercept", intercept)
    if "norm" not in own:
        norm = parameters.pop("norm", norm)
    norm = None if norm is None else checks.positive("norm", norm)
    if not (isinstance(intercept, int | np.bool_ | np.integer) and intercept in (True, False)):
        raise InputError(f"intercept must be True or False, not {intercept!r}.")
    if effective:
        loss = settle(loss, parameters)
    else:
        loss = loss.subs(parameters)
        require_set(loss.parameters)
    prior = Prior.checked(ridge, penalty, prior)
    model = Model(loss, prior, as_teacher(teacher), bool(intercept), norm)
    require(solver, model.features())
    if (task or model.teacher.task) == REGRESSION and Feature.LOSS_IN_H not in model.features():
        require_least_at_zero(model.potential)
    if prior.law and getattr(loss, "beta", sp.oo) is sp.oo:
        raise UnsupportedError(
            "prior= needs a finite β, such as beta=1, since a prior has no effect on the minimum. "
            "For the minimum of a penalised loss, use penalty=."
        )
    if model.prior.ridge == VANISHING and loss.beta is not sp.oo:
        raise UnsupportedError(
            'ridge="0+" is a limit of the minimum, and needs beta=oo. At a finite β, use ridge=0 '
            "or a ridge above zero."
        )
    return model
