"""The words for quantities and settings, on axes and in legends."""

import re
import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from itertools import takewhile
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
    "x": "scaled variance of a field, x",
    "energy": "summed loss, E",
    "training_energy": "training loss per example",
    "free_energy": "free energy per weight",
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
COMPOSITE = ("rule", "teacher", "student")  # A legend names only the parts of these that differ.
UNUSED = {"penalty": "no penalty", "intercept": "no intercept"}
LONGEST_PHRASE = 60
PHRASE_END = re.compile(r"(?<=, )(?![^(\[]*[)\]])|(?<=-line )")  # but not inside brackets


@dataclass(frozen=True)
class Legend:
    """What a legend can say about a result. `legend` makes one.

    Attributes:
        words: What it always says, such as "on-line theory".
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
    prefix = f"{phrases['learning']} " if phrases["learning"].endswith("-line") else ""
    if dims:
        return [f"{prefix}simulation", f"N = {sizes(dims)}"]
    if prefix:
        return [f"{prefix}theory", phrases.get("covariance", "")]
    return ["theory for this set" if "data" in phrases else "theory, N = ∞"]


def sizes(dims: Sequence[int]) -> str:
    """One simulated N, or the limit that was taken from several."""
    listed = ", ".join(map(str, dims))
    return f"∞ from {listed}" if len(dims) > 1 else listed


def labels(legends: Sequence[Legend]) -> list[str]:
    """A different label for each legend on one axes, with no more settings than that takes."""
    differing = _differing([entry.model for entry in legends])
    short = [_label(entry.words, entry.model, differing) for entry in legends]
    settings = [{**entry.model, **entry.details} for entry in legends]
    longer = []
    for label, own in zip(short, settings, strict=True):
        alike = [other for text, other in zip(short, settings, strict=True) if text == label]
        filled = [dict.fromkeys(own, "") | other for other in alike]
        longer.append(_label(label, own, _differing(filled) - differing))
    return [
        f"{label} ({longer[: index + 1].count(label)})" if longer.count(label) > 1 else label
        for index, label in enumerate(longer)
    ]


def shared_start(texts: Sequence[str]) -> tuple[str, list[str]]:
    """The phrases with which all these labels begin, and what is left of each."""
    phrases = [PHRASE_END.split(text) for text in texts]
    shared = takewhile(lambda column: len(set(column)) == 1, zip(*phrases, strict=False))
    count = min(len(list(shared)), min(map(len, phrases)) - 1)  # Each label keeps a phrase.
    return "".join(phrases[0][:count]).rstrip(", "), ["".join(own[count:]) for own in phrases]


def _differing(settings: Sequence[Mapping[str, str]]) -> set[str]:
    first: dict[str, str] = {}
    return {n for own in settings for n, text in own.items() if first.setdefault(n, text) != text}


def _label(words: str, phrases: Mapping[str, str], shown: set[str]) -> str:
    added = [text for name, text in phrases.items() if name in shown and text not in words]
    parts = [words, *(textwrap.shorten(text, LONGEST_PHRASE, placeholder=" …") for text in added)]
    return ", ".join(filter(None, parts))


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
    for part in getattr(value, "__dict__", {}).values():  # such as the output of a teacher
        if isinstance(part, sp.Expr):
            text = text.replace(str(part), figures.short(part))
    return text


@cache
def _catalog() -> dict[str, str]:
    """The name of each potential that the catalogue gives by default, by that of its formula."""
    usual = [make() for make in catalog.POTENTIALS.values()]
    return {Potential(V.expr).name: V.name for V in usual}
