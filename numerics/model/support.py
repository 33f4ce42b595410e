"""Which solver supports which part of a model. Refusals and the manual's table come from here."""

from enum import StrEnum
from typing import NamedTuple

from theory.errors import UnsupportedError


class Feature(StrEnum):
    """A part of a model that not every solver supports, in the words of a refusal."""

    LOSS_IN_H = "a loss written in h"
    REAL_LABELS = "a teacher with real labels"
    SPECTRUM = "a teacher with a spectrum, weights or outside"
    CLUSTERS = "Clusters"
    UNLABELLED = "inputs without labels"
    REAL_DATA = "a teacher of real data"
    RANDOM_FEATURES = "RandomFeatures"
    VANISHING_RIDGE = 'ridge="0+"'
    PENALTY = "a penalty"
    PRIOR = "a prior"
    INTERCEPT = "an intercept"
    NORM = "a fixed norm"


OF_TEACHER = {Feature.REAL_LABELS, Feature.SPECTRUM, Feature.CLUSTERS, Feature.REAL_DATA}
DRAWN = OF_TEACHER - {Feature.REAL_DATA}
OF_WEIGHT = {Feature.PENALTY, Feature.PRIOR}
OF_FIT = {Feature.VANISHING_RIDGE, Feature.PENALTY, Feature.INTERCEPT}
ONE_PASS = DRAWN | {Feature.LOSS_IN_H, Feature.UNLABELLED, Feature.NORM}
PASSING = OF_WEIGHT | {Feature.LOSS_IN_H, Feature.REAL_LABELS, Feature.SPECTRUM}
LEARNER = {Feature.LOSS_IN_H, Feature.INTERCEPT}


class Support(NamedTuple):
    """What a solver supports. One that `takes_data` is given its examples, and has no teacher."""

    features: set[Feature]
    takes_data: bool = False


SOLVERS = {
    "equilibrium": Support(set(Feature)),
    "simulate_equilibrium": Support(set(Feature)),
    "learning_curve": Support(ONE_PASS),
    'learning_curve(covariance="diagonal")': Support(ONE_PASS | OF_WEIGHT),
    "simulate": Support(ONE_PASS),
    'simulate(covariance="diagonal")': Support(ONE_PASS | OF_WEIGHT),
    "training_curve": Support({Feature.REAL_LABELS}),
    "effective_temperature": Support(set()),
    "batch_minimum": Support(OF_FIT | {Feature.LOSS_IN_H, Feature.NORM}, takes_data=True),
    "gibbs_sample": Support(
        {Feature.LOSS_IN_H, Feature.PENALTY, Feature.PRIOR, Feature.INTERCEPT, Feature.NORM},
        takes_data=True,
    ),
    "learn": Support(LEARNER, takes_data=True),
    'learn(covariance="diagonal")': Support(LEARNER | OF_WEIGHT, takes_data=True),
    "learn(epochs=...)": Support(LEARNER | {Feature.PRIOR}, takes_data=True),
    "train": Support(
        {Feature.LOSS_IN_H, Feature.PENALTY, Feature.INTERCEPT, Feature.NORM}, takes_data=True
    ),
    "message_passing": Support(OF_WEIGHT | {Feature.LOSS_IN_H}, takes_data=True),
    "state_evolution": Support(PASSING),
    "simulate_message_passing": Support(PASSING),
    "bayes": Support({Feature.REAL_LABELS, Feature.SPECTRUM}),
    "committee.learning_curve": Support({Feature.REAL_LABELS}),
    "committee.simulate": Support({Feature.REAL_LABELS}),
    "committee.learn": Support(set(), takes_data=True),
}


def require(solver: str, features: set[Feature]) -> None:
    """Refuse the first of `features` that `solver` lacks, and name the solvers that have it."""
    for feature in sorted(features - SOLVERS[solver].features):
        others = [name for name, other in SOLVERS.items() if feature in other.features]
        raise UnsupportedError(
            f"{solver} does not support {feature}. These do: {'; '.join(others)}."
        )


def table() -> str:
    """What works where, as the manual shows it in Markdown."""

    def cell(solver: Support, feature: Feature) -> str:
        if solver.takes_data and feature in OF_TEACHER | {
            Feature.UNLABELLED,
            Feature.RANDOM_FEATURES,
        }:
            return "data"
        return "yes" if feature in solver.features else "no"

    names = [feature.name.replace("_", " ").capitalize() for feature in Feature]
    rows = [["Function", *names], ["---"] * (1 + len(names))]
    for name, solver in SOLVERS.items():
        rows.append([f"`{name}`", *(cell(solver, feature) for feature in Feature)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
