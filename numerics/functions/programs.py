"""Compile expressions and effective potentials once for all values of their parameters.

A kernel is such code with its parameters set, for use in compiled loops.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import sympy as sp

from numerics.backends import arrays, cancellation
from numerics.backends.c_backend import compile_c
from numerics.backends.jit import Functions, compile_python
from numerics.backends.kernel import Kernel, evaluate_many
from numerics.backends.lowering import Lowering
from numerics.backends.scalar import Routine, compile_scalar
from numerics.core import checks
from numerics.core.checks import Floats
from numerics.envelope import labelled
from numerics.envelope.minima import minimise
from numerics.envelope.parent import parent_functions
from numerics.envelope.quadrature import integrate
from numerics.envelope.table import Tables
from theory import spelling
from theory.derivations import derive
from theory.derivations.base import Formula
from theory.derivations.implicit import Implicit
from theory.effective import EffectivePotential, Potential
from theory.errors import InputError, UnsupportedError
from theory.inverse import Online, Parent
from theory.potential.function import PiecewiseSmooth
from theory.potential.labelled import regions
from theory.spelling import assignments, require_set
from theory.symbols import beta, label, lam, t, x

Table = Callable[[tuple[float, ...]], Floats]
ZERO_MODULATION = 1e-11
"""An F below this, in its natural unit 1/√(βx), is zero within the accuracy of a kernel."""
ANY_STIFFNESS = np.logspace(-8, 8, 17)


def compile_formula(
    formula: Formula,
    pair: Sequence[sp.Symbol],
    stored: Sequence[sp.Symbol],
    backend: str,
    functions: Functions,
) -> Routine:
    """Compile a function of up to two direct arguments, of `stored` ones, and of the label."""
    names = {symbol: f"p{index}" for index, symbol in enumerate(stored)}
    direct = dict(zip(pair, ("t", "x"), strict=False))
    used = sp.Tuple(*formula.outputs, formula.exists, *(value for _, value in formula.steps))
    if label not in direct | names and used.has(label):
        direct[label] = "label"
    assignments = Lowering(direct | names).formula(formula)
    if backend != "c":
        return compile_python(assignments, list(names.values()), functions)
    if functions:
        raise UnsupportedError("An implicit parent has no C form. Use the default back end.")
    return compile_c(assignments, direct, names)


@cache
def _parent_functions(online: Online) -> Functions:
    if isinstance(online.subject, EffectivePotential):
        return parent_functions(online, bind(online.subject))
    value, slope = online.subject.value, online.subject.slope
    outputs = [value, slope, slope.diff(lam), 1 - x * slope.diff(lam)]
    return parent_functions(online, kernel_of(*outputs))


def _parents_in(expr: sp.Basic) -> Functions:
    """The compiled form of each implicit parent that stands in `expr`."""
    found = (_parent_functions(node.online) for node in expr.atoms(Parent))
    return {name: function for functions in found for name, function in functions.items()}


@cache
def compile_expressions(
    outputs: tuple[sp.Expr, ...],
    pair: tuple[sp.Symbol, ...],
    stored: tuple[sp.Symbol, ...],
    backend: str,
) -> Routine:
    """`compile_formula` for plain expressions."""
    parents = _parents_in(sp.Tuple(*outputs))
    return compile_formula(Formula(outputs=outputs), pair, stored, backend, parents)


@dataclass(frozen=True)
class Program:
    """The code of an effective potential. Its data are β, then what `table` makes."""

    routine: Routine
    table: Table | None = None
    """From the parameters' values to the rest of the data; None if that is just those values."""

    def data(self, beta: float, values: tuple[float, ...]) -> Floats:
        """The data for one value of β and of each parameter."""
        return np.array([beta, *(self.table(values) if self.table else values)])


@cache
def _tables(potential: PiecewiseSmooth) -> Tables:
    return Tables(potential, _parents_in(potential.expr))


def _numeric_program(potential: PiecewiseSmooth, is_minimum: bool) -> Program:
    """The minimiser or the quadrature. Either is compiled when it is first needed."""
    method = compile_scalar(minimise if is_minimum else integrate)
    outer = compile_scalar(labelled.at_label) if potential.has_label else method
    tables = _tables(potential)
    return Program(Routine(outer.address, tables.code.source), partial(tables, method))


_programs: dict[tuple[object, ...], Program] = {}


def program(potential: PiecewiseSmooth, derived_at: sp.Expr, backend: str = "numba") -> Program:
    """The program for `potential` at the β `derived_at`. All β that derive alike share one."""
    derivation = derive(potential, derived_at)
    key = (potential, type(derivation), derived_at is sp.oo, backend)
    if key in _programs:
        return _programs[key]
    if not isinstance(derivation, Implicit):
        stored = (beta, *potential.real_inputs[: len(potential.parameters)])
        made = Program(compile_formula(derivation.formula, (t, x), stored, backend, {}))
    elif backend == "c":
        raise UnsupportedError(
            f"The C back end needs a closed form, and {potential} is evaluated by "
            f"{derivation.method}. Use the default back end."
        )
    else:
        made = _numeric_program(potential, is_minimum=derived_at is sp.oo)
    return _programs.setdefault(key, made)


def settle(effective: Any, parameters: Mapping[str, Any]) -> EffectivePotential:
    """The effective potential with every parameter set, or an error that names what is missing.

    A plain potential V serves too, if ``beta`` is among the parameters.
    """
    if isinstance(effective, Potential) and "beta" in parameters:
        parameters = dict(parameters)
        effective = effective.effective(beta=parameters.pop("beta"))
    if not isinstance(effective, EffectivePotential):
        remedy = "V.effective(beta=1), or V with beta=1"
        if not isinstance(effective, Potential):
            remedy = "Potential(expr).effective(beta=1)"
        raise InputError(f"An effective potential is needed, such as {remedy}, not {effective!r}.")
    effective = effective.subs(parameters)
    require_set(effective.parameters)
    return effective


@lru_cache(maxsize=256)
def _bind(effective: EffectivePotential) -> Kernel:
    potential, values = effective.origin or (effective.potential, ())
    beta = spelling.exact(effective.beta)
    # A value that is an expression changes the formula, and a number may allow a closed form.
    if sp.Tuple(*values).free_symbols or derive(potential, beta).method != effective.method:
        potential, values = effective.potential, ()
    code = program(potential, beta)
    return Kernel(code.routine.address, code.data(float(beta), tuple(map(float, values))))


def bind(effective: EffectivePotential) -> Kernel:
    """The kernel that gives E, ∂E/∂t, ∂²E/∂t² and the variance ratio through `evaluate`."""
    return _bind(settle(effective, {}))


def kinks(V: Potential, labels: Floats) -> Floats:
    """V's breakpoints from left to right, in a row for each label. Short rows end with ∞."""
    if not V.has_label:
        return np.broadcast_to(np.array(V.breakpoints, float), (len(labels), len(V.breakpoints)))
    require_set(V.parameters)
    layout, most = labelled.layout(regions(V, ()))
    out, unused = np.empty((1 + most, len(labels))), np.ones(1)
    arrays.apply(layout.address, unused, unused, unused[None], out, labels)
    return out[1:].T


def rests_at_zero(kernel: Kernel, beta: float, stiffnesses: Floats = ANY_STIFFNESS) -> bool:
    """Whether F(0, x) vanishes at each of these x at which E exists. Pass β = 1 for β = ∞."""
    middle = stiffnesses[len(stiffnesses) // 2 :][:1]
    for tried in (middle, stiffnesses):  # One x mostly settles it.
        slopes = evaluate_many(kernel, np.zeros_like(tried), tried)[1]
        sizes = np.abs(slopes) * np.sqrt(beta * tried)
        if (sizes >= ZERO_MODULATION).any():
            return False
    return bool((sizes < ZERO_MODULATION).any())


@lru_cache(maxsize=256)
def _checked_kernel(
    outputs: tuple[sp.Expr, ...],
    pair: tuple[sp.Symbol, ...],
    stored: tuple[sp.Symbol, ...],
    values: tuple[float, ...],
) -> Kernel:
    """The kernel of `compile_kernel`, once the values of the `stored` symbols are known."""

    def compiled(exprs: tuple[sp.Expr, ...]) -> Kernel:
        return Kernel(compile_expressions(exprs, pair, stored, "numba").address, np.array(values))

    kernel, (first, second) = compiled(outputs), pair

    def trusted(sign: float) -> tuple[float, float]:
        def found(points: Floats) -> Floats:
            return evaluate_many(kernel, points, np.array([sign]), np.ones(1))[: len(outputs)]

        others = {label: 1.0, second: sign} | dict(zip(stored, values, strict=True))
        inputs, least = (first, *others), 0.0 if first.is_nonnegative else -math.inf
        return cancellation.trusted_range(outputs, inputs, (*others.values(),), found, low=least)

    signed = sp.Tuple(*outputs).has(second) and not second.is_nonnegative
    lows, highs = zip(*map(trusted, (1.0, -1.0) if signed else (1.0,)), strict=True)
    low, high = max(lows), min(highs)
    if max(low, -high) == -math.inf:
        return kernel
    if max(low, -high) > -cancellation.ORDINARY:
        raise cancellation.cancels(outputs[0], first, low, high)
    inside = (first >= low) & (first <= high)
    return compiled(tuple(sp.Piecewise((each, inside), (sp.nan, True)) for each in outputs))


def compile_kernel(
    outputs: Sequence[Any], pair: Sequence[sp.Symbol], values: Mapping[str, Any] = {}
) -> Kernel:
    """The kernel for up to four expressions in the two symbols of `pair`, and in `label`.

    `values` sets their other symbols. The code is checked against mpmath along the first symbol,
    with the second at ±1. If it loses its digits within ±100, this raises `ConvergenceError`. If
    that happens only farther out, the kernel gives NaN there.
    """
    exprs = tuple(spelling.formula("A formula", output) for output in outputs)
    if len(exprs) > 4:
        raise InputError(f"A kernel has at most four outputs, not {len(exprs)}.")
    stored = spelling.by_name(sp.Tuple(*exprs).free_symbols - {*pair, label})
    chosen = assignments(stored, values, {})
    require_set(tuple(symbol for symbol in stored if symbol not in chosen))
    numbers = tuple(checks.number(symbol.name, chosen[symbol]) for symbol in stored)
    return _checked_kernel(exprs, tuple(pair), stored, numbers)


@lru_cache(maxsize=256)
def kernel_of(*outputs: sp.Expr) -> Kernel:
    """The kernel of some expressions in λ and the label, such as a loss and its slope."""
    return compile_kernel(outputs, (lam, x))


def values_of(expr: sp.Expr, points: Floats) -> Floats:
    """An expression in λ at each entry of an array."""
    return evaluate_many(kernel_of(expr), points.ravel(), np.ones(1))[0].reshape(points.shape)


def losses_at(V: Potential, points: Floats) -> Floats:
    """V at each entry of an array. It is infinite inside a wall, and wherever it has no value."""
    values = values_of(V.value, points)
    return np.where(np.isnan(values), np.inf, values)
