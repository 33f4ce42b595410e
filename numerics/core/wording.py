"""The words for quantities and settings, on axes and in legends."""

import re
import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
import sympy as sp

from theory import Potential, catalog, figures

NAMES = {
    "alpha": "examples per weight, α",
    "time": "time in epochs, t",
    "times": "time in epochs, t",
    "eta": "learning rate, η",
    "beta": "inverse temperature, β",
    "error": "generalisation error",
    "test_error": "test error",
    "gibbs_error": "generalisation error of a Gibbs sample",
    "R": "overlap with the teacher, R",
    "q": "squared norm of the mean weights, q",
    "Q": "squared norm of the weights, Q",
    "x": "variance of a score, x",
    "mse": "mean squared error of the weights",
    "energy": "summed loss, E",
    "training_energy": "training loss per example",
    "free_energy": "free energy per weight",
    "stability": "margin of a training example, λ",
    "support": "share of free weights",
    "z": "(measured − predicted)/standard error, z",
    "v": "weight of the second layer, v",
    "covariance": "scaled variance of the weight, C̃ᵢᵢ",
    "example": "number of the example",
    "index": "index of the weight, i",
    "weight": "weight, w",
}
SYMBOLS = {"alpha": "α", "beta": "β", "eta": "η", "kappa": "κ", "dim": "N"}
PHRASES = {name: f"{{}} {name}" for name in ("covariance", "inputs", "runs", "paths", "examples")}
PHRASES |= dict.fromkeys(("learning", "task", "loss"), "{}")
LEARNING = {"on-line": "one pass", "off-line": "full fit"}
LEARNING |= {name: name for name in ("message passing", "Bayes optimum")}
COMPOSITE = ("rule", "teacher", "student")  # A legend names only the parts of these that differ.
UNUSED = {"penalty": "no penalty", "intercept": "no intercept"}
LONGEST_PHRASE = 60
PHRASE_END = re.compile(r", (?!\d)")  # A list of numbers is one phrase.


@dataclass(frozen=True)
class Legend:
    """What a legend can say about a result. `legend` makes one.

    Attributes:
        words: What it always says, such as "one pass, theory".
        model: A phrase for each setting that decides the expected values. It is shown when
            another result on the axes has another value.
        details: A phrase for each other setting, such as the seed. It is shown only when nothing
            else tells two results apart.
    """

    words: str
    model: Mapping[str, str] = field(default_factory=dict)
    details: Mapping[str, str] = field(default_factory=dict)


def in_words(name: str) -> str:
    """The label of an axis."""
    stem, bracket, entry = name.partition("[")
    return NAMES.get(stem, stem.replace("_", " ")) + bracket + entry


def legend(
    title: str,
    model: Mapping[str, Any],
    details: Mapping[str, Any] = {},
    dims: Sequence[int] = (),
    varied: Collection[str] = (),
) -> Legend:
    """The legend of a result with these settings. Only a simulation has `dims`, its sizes."""
    phrases = _phrases(model) | dict.fromkeys(varied, "")
    words = [*_kind(phrases, dims), title] if "learning" in model else [title]
    others = {name: value for name, value in details.items() if name not in model}
    return Legend(", ".join(filter(None, words)), phrases, _phrases(others))


def _kind(phrases: Mapping[str, str], dims: Sequence[int]) -> list[str]:
    """What a legend always says about a prediction or a simulation."""
    learning = LEARNING.get(phrases["learning"], "")
    if dims:
        return [learning, "simulation", f"N = {sizes(dims)}"]
    if learning:
        return [learning, phrases.get("covariance", ""), "theory"]
    return ["theory for this set"] if "data" in phrases else ["theory", "N = ∞"]


def sizes(dims: Sequence[int]) -> str:
    """One simulated N, or the limit that was taken from several."""
    listed = ", ".join(map(str, dims))
    return f"∞ from {listed}" if len(dims) > 1 else listed


def labels(legends: Sequence[Legend]) -> list[list[str]]:
    """The phrases of a label for each legend on one axes, with the settings that differ."""
    differing = _differing([entry.model for entry in legends])
    short = [_label(PHRASE_END.split(entry.words), entry.model, differing) for entry in legends]
    settings = [{**entry.model, **entry.details} for entry in legends]
    longer = []
    for label, own in zip(short, settings, strict=True):
        alike = [other for phrases, other in zip(short, settings, strict=True) if phrases == label]
        filled = [dict.fromkeys(own, "") | other for other in alike]
        longer.append(_label(label, own, _differing(filled)))
    return [
        [*label, f"no. {longer[: index + 1].count(label)}"] if longer.count(label) > 1 else label
        for index, label in enumerate(longer)
    ]


def without_repeats(labels: Sequence[list[str]]) -> tuple[list[str], list[list[str]]]:
    """A title of the phrases that all labels share, and what is left of each label."""
    if len(labels) < 2:
        return [], list(labels)
    shared = [phrase for phrase in labels[0] if all(phrase in label for label in labels)]
    # Among several lines, it goes without saying that each is a theory.
    known = [*shared, "theory"] if sum("theory" in label for label in labels) > 1 else shared
    rest = [[phrase for phrase in label if phrase not in known] or label for label in labels]
    return [phrase for phrase in shared if phrase != "theory"], rest


def _differing(settings: Sequence[Mapping[str, str]]) -> set[str]:
    first: dict[str, str] = {}
    return {n for own in settings for n, text in own.items() if first.setdefault(n, text) != text}


def _label(words: list[str], phrases: Mapping[str, str], shown: set[str]) -> list[str]:
    added = (LEARNING.get(text, text) for name, text in phrases.items() if name in shown)
    short = (textwrap.shorten(text, LONGEST_PHRASE, placeholder=" …") for text in added)
    return list(dict.fromkeys(filter(None, [*words, *short])))


def _phrases(settings: Mapping[str, Any]) -> dict[str, str]:
    phrases: dict[str, str] = {}
    for name, value in settings.items():
        if name in COMPOSITE and is_dataclass(value):
            phrases |= _parts(name, value, "student" in settings)
        elif name == "selection":
            phrases[name] = value.in_words(settings["data"].size if "data" in settings else None)
        elif name == "covariance" and value is None:
            phrases[name] = "gradient descent"
        elif name != "ridge" or value is not None:
            phrases[name] = _phrase(name, value)
    return phrases


def _parts(name: str, value: Any, has_networks: bool) -> dict[str, str]:
    """A phrase for each field of a rule, a network or a simple teacher, or else its repr."""
    parts = {one.name: getattr(value, one.name) for one in fields(value) if one.compare}
    if not parts or not (name == "rule" or has_networks or all(map(_is_simple, parts.values()))):
        return {name: _text(value)}
    owner = f"{name}'s " if has_networks and name != "rule" else ""
    return {name: ""} | {owner + key: _phrase(owner + key, part) for key, part in parts.items()}


def _is_simple(value: Any) -> bool:
    return value is None or isinstance(value, Real | sp.Expr | str)


def _phrase(name: str, value: Any) -> str:
    """A setting in words. Most have none when they are not in use."""
    if value is None or value is False or (isinstance(value, np.ndarray) and not value.any()):
        return UNUSED.get(name, "")
    if value is True:
        return f"with {name.replace('_', ' ')}"
    if name in ("data", "test"):
        drawn = "" if value.seed is None else f" of seed {value.seed}"
        return f"{value.size} {name.replace('data', 'training')} examples{drawn}"
    if name == "penalty":
        return f"penalty {_text(value.expr).replace('λ', 'w')}"
    if isinstance(value, Potential):
        # A pickle drops the name, and a stored result must still match a new one.
        return _catalog().get(value.name, value.name)
    if name in PHRASES:
        return PHRASES[name].format(_text(value))
    return f"{SYMBOLS.get(name, name.replace('_', ' '))} = {_text(value)}"


def _text(value: Any) -> str:
    if isinstance(value, float | sp.Float | sp.Rational):
        return f"{float(value):.6g}"
    if isinstance(value, np.ndarray):
        return np.array2string(value, threshold=4, edgeitems=2, precision=3)
    if isinstance(value, sp.Expr):
        return figures.short(value)
    text = str(getattr(value, "__name__", value))
    for formula in _formulas(value):
        text = text.replace(str(formula), figures.short(formula))
    return text


def _formulas(value: Any) -> list[sp.Expr]:
    """The expressions within a setting, such as the output of a teacher."""
    if is_dataclass(value):
        value = [getattr(value, one.name, None) for one in fields(value)]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [formula for part in value for formula in _formulas(part)]
    return [value] if isinstance(value, sp.Expr) else []


@cache
def _catalog() -> dict[str, str]:
    """The name of each potential that the catalogue gives by default, by that of its formula."""
    usual = [make() for make in catalog.POTENTIALS.values()]
    return {Potential(V.expr).name: V.name for V in usual}
