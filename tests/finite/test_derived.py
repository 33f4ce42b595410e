"""The predictions follow the step that `theory` states, and no copy of it."""

import json
import subprocess
import sys

import numpy as np

from numerics import LinearTheory, Minibatch, Shuffled, Sitewise, training_curve
from tests.finite.literal import awkward_set
from theory import catalog, finite_set
from theory.finite_set import optimisers


def predictions(unit):
    """Results of every solver, with rates that are measured in this unit."""
    found = []
    for kind, selection in ("real", Minibatch(2)), ("binary", Sitewise()):
        linear, eta = LinearTheory(awkward_set(kind), selection), 0.2 * unit
        rates = linear.max_rate, linear.max_rate(momentum=0.5, ridge=1), linear.fastest_rate
        found += [rate / unit for rate in (*rates, linear.critical_rate)]
        found += [linear.stationary_energy(eta), linear.relaxation_time(eta)]
        found += [*linear.curve(eta, [1, 40]).energy, *linear.curve(eta, 1, ridge=1).energy]
    for selection in Sitewise(0.5), Shuffled():
        options = {"selection": selection, "ridge": 1, "step": 1 / 8, "paths": 256, "runs": 2}
        found += [*training_curve(catalog.logistic(), 2, 1, eta=unit, **options).Q]
    return found


def test_half_the_step_in_the_theory_needs_twice_the_rate():
    """The change is made in a new process, since derivations and their code are cached."""
    command = [sys.executable, "-m", __name__]
    changed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    np.testing.assert_allclose(changed, predictions(1), rtol=1e-5)


if __name__ == "__main__":
    update, half = optimisers.update, {finite_set.eta: finite_set.eta / 2}
    optimisers.update = lambda nesterov: optimisers.Mode(*(e.subs(half) for e in update(nesterov)))
    print(json.dumps(predictions(2)))
