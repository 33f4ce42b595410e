"""The ``equilearn`` command: its options, what it prints and draws, and its errors.

`numerics` and matplotlib load on first use, so that a bad option fails at once.
"""

import argparse
import inspect
import io
import itertools
import math
import os
import re
import sys
import textwrap
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import sympy as sp

import numerics
from theory import EffectivePotential, catalog
from theory.errors import EquilearnError, InputError

FORMATS = (".png", ".pdf", ".svg")
STATUS, NO_VERDICT = {"agree": 0, "disagree": 3}, 4  # 1 and 2 are errors
SHAPES = {"kappa": "margin", "width": "width", "delta": "half-width of the quadratic part"}
LEARNER = ("covariance", "ridge", "initial_norm")
WIDTH = 100
SIGMAS = 4
QUESTION = """How well does a linear classifier learn, if it sees each example only once?

It has N weights, and gets alpha*N examples with random inputs. Their labels come from another
linear classifier, the teacher. An example's margin lam is positive if it is classified right."""
NOTATION = """\
Before an example is learnt, its margin has the mean t and the variance x/beta. E is the loss
smoothed by that uncertainty. F = -dE/dt sets the size of the weights' step, and K = d2E/dt2 lowers
the learning rate. Phi and phi are the normal distribution function and density."""


def _bounded(kind: Callable[[str], Any], wanted: str, accept: Callable[[Any], bool]) -> Any:
    """An argparse type that reads a number and checks it."""

    def read(text: str) -> Any:
        try:
            if accept(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"must be {wanted}, not {text!r}")

    return read


def _whole(low: int) -> Any:
    return _bounded(int, f"a whole number of at least {low}", lambda value: value >= low)


def _real(text: str) -> float:
    """A whole number stays one, which keeps the derived formulas exact."""
    value = math.inf if text == "oo" else float(text)
    return int(value) if value.is_integer() and abs(value) < 1e15 else value


def _takers(parameter: str) -> list[str]:
    """The catalogue's potentials that have this parameter."""
    potentials = catalog.POTENTIALS.items()
    return [name for name, make in potentials if parameter in inspect.signature(make).parameters]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="equilearn",
        description="Derive the one-pass learning rule of a loss, predict its learning curve, "
        "check that against simulation, and save the figure.",
    )
    finite = _bounded(_real, "a finite number", math.isfinite)
    positive = _bounded(_real, "a finite positive number", lambda value: 0 < value < math.inf)
    parser.add_argument(
        "potential",
        nargs="?",
        default="hard_wall",
        choices=catalog.POTENTIALS,
        metavar="POTENTIAL",
        help="one of %(choices)s (default: hard_wall, which allows no mistake)",
    )
    for name, meaning in SHAPES.items():
        parser.add_argument(
            f"--{name}", type=finite, help=f"{meaning}, for {', '.join(_takers(name))}"
        )

    def option(name: str, default: Any, meaning: str, **details: Any) -> None:
        parser.add_argument(
            name, default=default, help=f"{meaning} (default: {default})", **details
        )

    beta = _bounded(_real, "a positive number or inf", lambda value: value > 0)
    option("--beta", 1, "inverse temperature, or inf", type=beta)
    option("--covariance", "full", "learning rate", choices=("full", "diagonal", "scalar"))
    option("--ridge", 1, "precision of the prior", type=positive)
    option("--initial-norm", 0, "size of random initial weights", type=finite, metavar="NORM")
    option("--flip", 0, "share of labels that the teacher flips", type=finite)
    option("--noise", 0, "standard deviation of the noise on the teacher's score", type=finite)
    option(
        "--alphas", [1, 2, 5, 10, 20], "examples per weight", type=positive, nargs="+", metavar="A"
    )
    option("--dim", 200, "number of weights; half as many are simulated too", type=_whole(4))
    option("--runs", 64, "runs at each size", type=_whole(2))
    option("--seed", 0, "seed of the simulations", type=_whole(0))
    option("--output", "equilearn.png", f"figure: {', '.join(FORMATS)}", type=Path, metavar="FILE")
    parser.add_argument("--version", action="version", version=metadata.version("equilearn"))
    return parser


def _rule(options: argparse.Namespace) -> EffectivePotential:
    shape = {name: value for name in SHAPES if (value := getattr(options, name)) is not None}
    for name in shape:
        if options.potential not in _takers(name):
            raise InputError(
                f"{options.potential} has no --{name}. It applies to {', '.join(_takers(name))}."
            )
    potential = catalog.POTENTIALS[options.potential](**shape)
    return potential.effective(beta=sp.oo if options.beta == math.inf else options.beta)


def _check_alphas(alphas: Sequence[float], dim: int) -> None:
    """Refuse an α at which a simulation cannot stop: rounding it would look like disagreement."""
    for alpha, size in itertools.product(alphas, (dim, dim // 2)):
        if abs(math.remainder(alpha, 1 / size)) > 1e-9 * alpha:
            raise InputError(
                f"α = {alpha:g} is {alpha * size:g} examples at N = {size}. "
                "Choose --alphas and --dim that give whole numbers at N and N/2."
            )


def _check_output(path: Path) -> None:
    """Refuse a path that cannot take the figure, and leave no trace of the attempt."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"--output must name a file ending in {', '.join(FORMATS)}, not {path}.")
    existed = os.path.lexists(path)
    try:
        path.open("ab").close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Give another --output.") from None
    if not existed:
        path.unlink()


def _in_options(error: Exception) -> str:
    """An error's message, with the library's keywords spelt as this command's options."""
    message = " ".join([str(error), *getattr(error, "__notes__", ())])
    message = re.sub(r' [^.]*on_failure="continue"[^.]*\.', "", message)
    return re.sub(
        r'\b(covariance|initial_norm|ridge)="?(\w+)"?',
        lambda match: f"--{match[1].replace('_', '-')} {match[2]}",
        message,
    )


def _report(rule: EffectivePotential, options: argparse.Namespace) -> str:
    """Print the derived functions and the comparison, save the figure, and give the verdict."""
    shared = {name: getattr(options, name) for name in LEARNER}
    shared["teacher"] = numerics.Teacher(flip=options.flip, noise=options.noise)
    meaning = str(catalog.POTENTIALS[options.potential].__doc__).partition(":")[0]
    print(
        f"{QUESTION}\n\n1. The loss V is {meaning[0].lower()}{meaning[1:]} ({options.potential})."
    )
    print(f"\n{textwrap.indent(str(rule.potential.formula()), '  ')}\n")
    print(f"2. SymPy derives the learning rule, for beta = {rule.beta} ({rule.method}).")
    print(f"\n{_formulas(rule)}\n", flush=True)

    points = np.unique(np.array(options.alphas, dtype=float))
    dense = np.union1d(points, np.geomspace(points[0] / 2, points[-1], 40)[:-1])
    curve = numerics.learning_curve(rule, dense, **shared)
    larger, smaller = (
        numerics.simulate(rule, points, dim=size, runs=options.runs, seed=options.seed, **shared)
        for size in (options.dim, options.dim // 2)
    )
    comparison = numerics.compare(curve, [smaller, larger])
    names = (*LEARNER, "flip", "noise", "runs", "seed")
    print("3. The predicted share of errors on new examples, against runs of the compiled rule")
    print(f"   ({', '.join(f'{name} {getattr(options, name)}' for name in names)}).")
    print(f"\n{_table(comparison, smaller, larger)}\n\n{_verdict(comparison)}", flush=True)

    title = f"One pass with the loss {options.potential}, β = {rule.beta}".replace("= oo", "= ∞")
    _draw(options.output, title, rule, comparison)
    print(f"\nSaved {options.output}")
    return comparison.verdict(sigmas=SIGMAS)


def _formulas(rule: EffectivePotential) -> str:
    quantities = [None, "modulation", "curvature", *["saddle_point"] * (rule.beta == sp.oo)]
    formulas = textwrap.indent("\n".join(str(rule.formula(each)) for each in quantities), "  ")
    return f"{formulas}\n\n{NOTATION}"


def _table(comparison: "numerics.Comparison", *simulations: "numerics.Simulation") -> str:
    columns = {
        "alpha": (comparison.grid, "g"),
        "theory": (comparison.predicted, "#.4g"),
        **{f"N={run.dim}": (run.error, "#.4g") for run in simulations},
        "N->inf": (comparison.measured, "#.4g"),
        "stderr": (comparison.stderr, "#.2g"),
        "z": (comparison.z, "z.1f"),
    }
    cells = [[head, *(format(v, spec) for v in values)] for head, (values, spec) in columns.items()]
    return "\n".join("".join(f" {cell:>10}" for cell in row) for row in zip(*cells, strict=True))


def _verdict(comparison: "numerics.Comparison") -> str:
    text = (
        "The theory holds for N -> inf, and a simulation differs from it by O(1/N). So the two "
        "sizes are extrapolated in 1/N, and z = (extrapolated - theory)/stderr. "
    )
    reason = comparison.reason(sigmas=SIGMAS)
    conclusions = {
        "agree": f"They agree: every |z| is at most {SIGMAS}.",
        "disagree": f"They DISAGREE. {reason} Terms in 1/N^2 cause that if --dim is too small.",
    }
    conclusion = conclusions.get(comparison.verdict(sigmas=SIGMAS), f"NO VERDICT. {reason}")
    return textwrap.fill(text + conclusion, WIDTH)


def _draw(path: Path, title: str, rule: EffectivePotential, result: "numerics.Comparison") -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.8), dpi=150, layout="constrained")
    figure.suptitle(title)
    energy, modulation, errors = figure.subplots(1, 3, width_ratios=[1, 1, 1.3])
    function, t = numerics.generate(rule), np.linspace(-3, 3, 241)
    for x in (1.0, 0.3):
        value, slope, _ = function(t, x)
        energy.plot(t, value, label=f"x = {x:g}")
        modulation.plot(t, -slope, label=f"x = {x:g}")
    for ax, label in ((energy, "smoothed loss E"), (modulation, "update F = −∂E/∂t")):
        ax.set(xlabel="margin t before learning", ylabel=label)
        ax.legend()
    result.plot(ax=errors)
    figure.savefig(path)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every terminal has Greek letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _check_alphas(options.alphas, options.dim)
        _check_output(options.output)
        verdict = _report(_rule(options), options)
    except (EquilearnError, OSError) as error:
        print(f"equilearn: error: {_in_options(error)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("equilearn: interrupted", file=sys.stderr)
        return 130
    return STATUS.get(verdict, NO_VERDICT)
