"""Turn the error for an unknown keyword into a suggestion of the right option."""

import difflib
import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar, cast

from theory import Potential
from theory.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])

LIKENESS = 0.7  # A misspelling shares this much of its letters with the word that was meant.

# The names of one idea, here and in other libraries.
SYNONYMS = [
    names.split()
    for names in (
        "seed seeds random_state random_seed rng key",
        "runs seeds chains n_runs num_runs n_repeats repeats trials n_trials samples",
        "eta rate learning_rate lr eta0 step_size stepsize",
        "intercept fit_intercept bias",
        "dim N n d n_features dimension",
        "epochs times n_epochs num_epochs max_iter n_iter steps passes",
        "alphas alpha",
        "ridge weight_decay alpha l2 lam lambda_ C reg regularization regularisation",
        "penalty l1 l1_ratio regularizer regulariser",
        "threads workers n_jobs jobs num_workers max_workers processes",
        "progress verbose",
        "tolerance tol rtol atol",
        "selection size batch_size batch shuffle",
        "start initial_norm init w0 x0 coef_init warm_start initial_weights",
        "rule E V loss potential",
        "y labels targets",
        "draws n_samples num_samples samples",
        "covariance cov",
        "noise sigma noise_std",
        "flip flip_y label_noise",
        "units K hidden_units n_hidden hidden_layer_sizes",
        "test validation_data eval_set X_test",
        "margin kappa",
    )
]
# What belongs to an argument, and not to the function. It also holds for the synonyms.
ADVICE = {
    "beta": "β belongs to the smoothed loss, as in V.effective(beta=2).",
    "temperature": "It is 1/β, and β belongs to the smoothed loss: V.effective(beta=2).",
    "kappa": "The margin κ belongs to the loss, as in catalog.rosenblatt(kappa=1).",
    "task": "The teacher's labels decide it. For regression, use Teacher(output=y, noise=...).",
    "flip": "It belongs to the teacher, as in teacher=Teacher(flip=0.1).",
    "noise": "It belongs to the teacher, as in teacher=Teacher(noise=0.5).",
    "rate": "It belongs to the rule, as in GradientDescent(V, rate=0.5).",
    "dim": "A prediction holds as N → ∞. Its simulator takes dim=.",
    "runs": "Only a simulator takes runs=.",
}


def explains_keywords(function: Function) -> Function:
    """Make the error that `function` raises for an unknown keyword say what to use in its place.

    The error keeps its type. Nothing is inspected unless a call fails.
    """

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        try:
            return function(*args, **keywords)
        except (TypeError, InputError) as error:
            # A subclass of InputError has a reason of its own.
            if type(error) in (TypeError, InputError) and (text := _fault(call, args, keywords)):
                error.args = (text,)
            raise

    return cast(Function, call)


def _fault(function: Callable[..., Any], args: tuple[Any, ...], keywords: Mapping[str, Any]) -> str:
    """What to say about the unknown keywords of a call. It is empty if there are none."""
    options, name = _options(function), function.__qualname__
    if function.__name__ == "__init__":
        name = type(args[0]).__name__
    rest = inspect.getfullargspec(inspect.unwrap(function)).varkw
    takes_symbols = rest == "parameters"
    if rest and not takes_symbols:  # It hands other keywords on, to a function that explains them.
        return ""
    symbols = _free_symbols([*args, *keywords.values()]) if takes_symbols else []
    has_plain_loss = takes_symbols and any(isinstance(each, Potential) for each in args)
    known = *options, *symbols, *["beta"] * has_plain_loss
    unknown = [key for key in keywords if key not in known]
    if not unknown:
        return ""
    given = {*list(inspect.signature(function).parameters)[: len(args)], *keywords}
    unused = [option for option in (*options, *symbols) if option not in given]
    kind = "option or free parameter" if takes_symbols else "option"
    lines = [f"{name} has no {kind} {key!r}. {_advice(key, unused)}".strip() for key in unknown]
    lines.append(f"Its arguments are: {', '.join(options) or 'none'}.")
    if takes_symbols:
        lines.append(f"The free parameters are: {', '.join(symbols) or 'none'}.")
    return "\n".join(lines)


def exported(member: Any, package: str) -> Any:
    """A name as `package` exports it. A function explains its keywords, and pickles from there."""
    if not inspect.isfunction(member):
        return member
    function = explains_keywords(member)
    function.__module__ = package
    return function


def _options(function: Callable[..., Any]) -> list[str]:
    return [
        name
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and name not in ("self", "cls")
    ]


def _free_symbols(arguments: list[Any]) -> list[str]:
    """The names of the parameters of each potential, loss, rule or expression among these."""
    found = {
        str(symbol)
        for argument in arguments
        for holder in (argument, getattr(argument, "potential", None))
        for attribute in ("parameters", "free_symbols")
        if isinstance(symbols := getattr(holder, attribute, None), tuple | set)
        for symbol in symbols
    }
    return sorted(found)


def _advice(key: str, unused: Collection[str]) -> str:
    synonyms = [name for names in SYNONYMS if key in names for name in names if name != key]
    if meant := [name for name in dict.fromkeys(synonyms) if name in unused]:
        return f"Did you mean {' or '.join(f'{name}=' for name in meant)}?"
    if advice := [ADVICE[name] for name in (key, *synonyms) if name in ADVICE]:
        return advice[0]
    lowered = {name.lower(): name for name in unused}
    close = difflib.get_close_matches(key.lower(), lowered, 1, LIKENESS)
    return f"Did you mean {lowered[close[0]]}=?" if close else ""
