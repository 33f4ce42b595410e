"""The first and second moments of the linear unit step by step, for any optimiser and schedule.

The means, each mode's own covariance and the energy move at every step, in O(N). The noise is the
energy times a matrix, its shape, that costs O(pN²). So the shape is computed only at some steps,
the nodes, and is linear in between. With a node at every step the result is exact.
The modes are the last axis of every array.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import null_space

from numerics.core import checks
from numerics.core.caching import cached_jit
from numerics.core.checks import Floats
from numerics.core.runs import progress_bar
from numerics.core.vectors import REORDER
from numerics.finite.linear.noise import StepFormulas, StepNoise, rounded
from numerics.finite.linear.spectrum import Spectrum
from numerics.finite.optimiser import Optimiser
from numerics.finite.selections import Selection, Shuffled, step_times
from numerics.model.training_set import TrainingSet
from theory.finite_set import optimisers

BLOCK = 2**21  # responses that are held at once, which also lets Ctrl-C through
NODE_OVERHEAD = 3e6  # multiplications that take as long as the Python code of a node
FORGOTTEN = 1e-100  # a smaller response is zero, since subnormal numbers are slow to compute with


class Recursion(NamedTuple):
    """Step k maps a mode's state x to free[k]·x + drive[k]·(b − λx₀) + kick[k]·innovation.

    The state has only the parts that the optimiser needs. The weight is the first, and results are
    those of part `reported`. The innovation's covariance is `strength[k]` times
    `StepFormulas.noise_shape`, and `rates[k]` is the learning rate.
    """

    free: Floats
    drive: Floats
    kick: Floats
    strength: Floats
    reported: int
    rates: Floats


def _recursion(
    step: StepFormulas, selection: Selection, optimiser: Optimiser, count: int
) -> Recursion:
    """The first `count` steps of a run."""
    is_shuffled, is_averaged = isinstance(selection, Shuffled), optimiser.average_from is not None
    parts = np.flatnonzero(optimisers.Mode(True, optimiser.momentum, is_shuffled, is_averaged))
    checks.memory("The curve", 16.0 * count * (len(parts) + 2) ** 2, "Ask for earlier times.")
    index, size = np.arange(count), selection.batch_size(step.examples)
    remaining = step.examples - index % round(1 / step.gamma) * size if is_shuffled else np.inf
    values: dict[str, Any] = {"b": np.minimum(size, remaining), "R": remaining}
    values |= {
        "eta": optimiser.rates(step_times(0, count, step.gamma)),
        "mu": optimiser.momentum,
        "ridge": optimiser.ridge,
        "share": step(step.picks.mean, **values),
        "repaid": values["b"] / remaining,
        "rho": 1 / np.maximum(index + 1 - optimiser.unaveraged_steps(step.gamma), 1),
    }

    def by_step(formulas: Any) -> Floats:
        table = np.empty((count, *np.shape(formulas)))
        for place, formula in np.ndenumerate(formulas):
            table[:, *place] = step(formula, **values)
        return table

    free, drive, kick = map(np.array, optimisers.mode_recursion(optimiser.nesterov))
    return Recursion(
        free=by_step(free[np.ix_(parts, parts)]),
        drive=by_step(drive[parts, 0]),
        kick=by_step(kick[parts, 0]),
        strength=by_step(step.pick_variance),
        reported=len(parts) - 1 if is_averaged else 0,
        rates=values["eta"],
    )


@cached_jit(inline="always")
def _transition(steps: Recursion, k: int, roots: Floats, out: Floats) -> None:
    """Each mode's matrix T = F − λ·d·(1, 0, ...) at step k."""
    for a in range(len(out)):
        for b in range(len(out)):
            free, drive = steps.free[k, a, b], 0.0 if b else steps.drive[k, a]
            for i in range(len(roots)):
                out[a, b, i] = free - drive * roots[i] ** 2


@cached_jit(inline="always")
def _multiply(left: Floats, right: Floats, transposed: bool, out: Floats) -> None:
    """Each mode's product of `left` and `right`, or of `left` and the transpose of `right`."""
    for a in range(out.shape[0]):
        for b in range(out.shape[1]):
            for i in range(out.shape[2]):
                out[a, b, i] = 0.0
            for c in range(left.shape[1]):
                row, column = (b, c) if transposed else (c, b)
                for i in range(out.shape[2]):
                    out[a, b, i] += left[a, c, i] * right[row, column, i]


@cached_jit(fastmath=REORDER)
def _excess(roots: Floats, target: Floats, mean: Floats, blocks: Floats, part: int) -> float:
    """E − E₀ for the weights in this part of the state."""
    total = 0.0
    for i in range(len(roots)):
        total += (roots[i] * mean[part, i] - target[i]) ** 2 + roots[i] ** 2 * blocks[part, part, i]
    return total


@cached_jit()
def _advance(
    steps: Recursion,
    first: int,
    roots: Floats,
    target: Floats,
    minimum: float,
    mean: Floats,
    blocks: Floats,
    shapes: Floats,
    shares: Floats,
) -> Floats:
    """Move each mode's `mean` and own covariance `blocks`, by one step per column of `shares`.

    The noise of a step is the energy times the mixture of the two `shapes` that its shares give.
    Return, for each step, the energy before it and the reported energy after it.
    """
    parts, modes = mean.shape
    matrix, product, moved = np.empty_like(blocks), np.empty_like(blocks), np.empty_like(mean)
    energies = np.empty((2, shares.shape[1]))
    energy = minimum + _excess(roots, target, mean, blocks, 0)
    for n in range(shares.shape[1]):
        k, energies[0, n] = first + n, energy
        _transition(steps, k, roots, matrix)
        _multiply(matrix, blocks, False, product)
        _multiply(product, matrix, True, blocks)
        for a in range(parts):
            drive = steps.drive[k, a]
            for i in range(modes):
                moved[a, i] = drive * roots[i] * target[i]
            for b in range(parts):
                noise = steps.kick[k, a] * steps.kick[k, b] * steps.strength[k] * energy
                old, new = noise * shares[0, n], noise * shares[1, n]
                for i in range(modes):
                    moved[a, i] += matrix[a, b, i] * mean[b, i]
                for i in range(modes):
                    blocks[a, b, i] += old * shapes[0, i] + new * shapes[1, i]
        for a in range(parts):
            for i in range(modes):
                mean[a, i] = moved[a, i]
        energies[1, n] = energy = minimum + _excess(roots, target, mean, blocks, 0)
        if steps.reported:
            energies[1, n] = minimum + _excess(roots, target, mean, blocks, steps.reported)
    return energies


@cached_jit()
def _respond(steps: Recursion, first: int, roots: Floats, responses: Floats) -> Floats:
    """Fill in what a unit of noise at each step from `first` on leaves after the last of them.

    Return each mode's product of the matrices T of these steps.
    """
    count, parts, modes = responses.shape
    later = np.zeros((parts, parts, modes))
    matrix, product = np.empty_like(later), np.empty_like(later)
    for a in range(parts):
        for i in range(modes):
            later[a, a, i] = 1.0
    for n in range(count - 1, -1, -1):
        _transition(steps, first + n, roots, matrix)
        _multiply(later, matrix, False, product)
        for a in range(parts):
            for i in range(modes):
                responses[n, a, i] = 0.0
            for b in range(parts):
                kick = steps.kick[first + n, b]
                for i in range(modes):
                    responses[n, a, i] += later[a, b, i] * kick
                for i in range(modes):
                    later[a, b, i] = 0.0 if abs(product[a, b, i]) < FORGOTTEN else product[a, b, i]
    return later


class InEigenbasis:
    """A problem in the eigenbasis of B, with any further directions that a test set can see.

    Attributes:
        roots: √λ for each mode. The energy is `minimum` + |roots·w − target|².
        noise_work: About how many multiplications the noise of a full covariance takes.
    """

    def __init__(
        self, data: TrainingSet, selection: Selection, start: Floats, test: TrainingSet | None
    ) -> None:
        self.data, self.selection, self.test = data, selection, test
        self.spectrum = spectrum = data.derived(Spectrum.of)
        basis = spectrum.right
        if test is not None:
            basis = np.hstack([basis, self._free_directions(start)])
        self.noise = StepNoise(data, selection, basis)
        free = 0, basis.shape[1] - len(spectrum.values)
        self.roots = np.pad(np.sqrt(spectrum.values), free)
        self.target = np.pad(spectrum.target, free)
        self.minimum, self.start = spectrum.minimum, start @ basis
        self.noise_work = data.size * len(self.roots) ** 2
        if test is not None:
            self._test_inputs, self._test_targets = test.X @ basis / np.sqrt(data.dim), test.y
            self._test_correlation = self._test_inputs.T @ self._test_inputs / test.size

    def _free_directions(self, start: Floats) -> Floats:
        """The directions that the weights can have, and that only the test set can see."""
        right, dim = self.spectrum.right, self.data.dim
        if self.selection.per_weight:
            checks.memory("The test error", 24.0 * dim**2, "Use fewer features.")
            return null_space(right.T)
        if right.shape[1] == dim or not start.any():
            return np.empty((dim, 0))
        return np.linalg.qr(np.column_stack([right, start]))[0][:, -1:]

    def noise_shape(self, mean: Floats, covariance: Floats) -> Floats:
        """The noise per unit of energy, for weights with this mean and covariance."""
        offset = (self.roots * mean - self.target)[: len(self.spectrum.values)]
        return self.noise.per_energy(offset, covariance)

    def test_error(self, mean: Floats, covariance: Floats) -> float:
        """The mean squared error per test example."""
        correlation = self._test_correlation
        variance = np.vdot(
            correlation.diagonal() if covariance.ndim == 1 else correlation, covariance
        )
        return float(np.mean((self._test_targets - self._test_inputs @ mean) ** 2) + variance)


class _State(NamedTuple):
    """The mean, each mode's own covariance, and the whole covariance if the modes are coupled.

    Their shapes are (parts, modes), (parts, parts, modes) and (parts, modes, parts, modes).
    """

    mean: Floats
    blocks: Floats
    covariance: Floats | None

    def moments(self, part: int) -> tuple[Floats, Floats]:
        if self.covariance is None:
            return self.mean[part], self.blocks[part, part]
        return self.mean[part], self.covariance[part, :, part]


class Stepwise:
    """The steps of a run up to the last of `marks`, which are ascending numbers of steps.

    A path has a column for the start and for each step. Its first row is the energy of the iterate
    that the step starts from, which shows errors that averaging would hide. The second is the
    reported energy. With a test set, a third holds the test error at the marks, and zeros between.
    """

    def __init__(self, modes: InEigenbasis, optimiser: Optimiser, marks: Any) -> None:
        self.modes, self.marks = modes, marks
        self.steps = _recursion(modes.noise.step, modes.selection, optimiser, int(marks[-1]))
        self.shape = self.steps.kick.shape[1], len(modes.roots)
        self.size = self.shape[0] * self.shape[1]
        self._tested = set() if modes.test is None else set(marks.tolist())
        blocks = range(0, marks[-1], 1 + BLOCK // self.size)
        self._stops = np.array(sorted({*blocks, *self._tested}))

    def work(self, nodes: int) -> float:
        """About how many multiplications a path of correlated modes with that many nodes takes."""
        node = NODE_OVERHEAD + 2 * self.modes.noise_work + 20 * self.shape[0] * self.size**2
        return float(nodes) * node + 2.0 * self.marks[-1] * self.size**2

    def noiseless(self) -> Floats:
        """The path of the mean weights."""
        state, path = self._start(coupled=False)
        none = np.zeros(self.shape[1])
        self._segment(state, path, (0, self.marks[-1]), none, none)
        return path

    @np.errstate(all="ignore")  # The caller deals with a run that overflows.
    def through(self, nodes: Any, *, coupled: bool) -> Floats:
        """The path with these nodes. Modes that are not `coupled` are taken as uncorrelated."""
        state, path = self._start(coupled)
        shape = None
        with progress_bar(len(nodes) - 1, "curve") as bar:
            for first, last in pairwise(nodes.tolist()):
                old = self.modes.noise_shape(*state.moments(0)) if shape is None else shape
                after, shape = self._segment(state, path, (first, last), old, old), None
                if last > first + 1 and not self.modes.noise.is_white:
                    # That was a prediction, which gives the shape at the end of the segment.
                    shape = self.modes.noise_shape(*after.moments(0))
                    after = self._segment(state, path, (first, last), old, shape)
                state = after
                bar.update()
        return path

    def _start(self, coupled: bool) -> tuple[_State, Floats]:
        """The state before the first step, and a path that holds only its values."""
        modes, (parts, count) = self.modes, self.shape
        mean, blocks = np.zeros(self.shape), np.zeros((parts, parts, count))
        mean[[0, self.steps.reported]] = modes.start
        if coupled:
            checks.memory("The curve", 64.0 * self.size**2, "Use fewer features.")
        state = _State(mean, blocks, np.zeros(self.shape * 2) if coupled else None)
        path = np.zeros((2 + bool(self._tested), self.marks[-1] + 1))
        path[:2, 0] = modes.minimum + _excess(modes.roots, modes.target, mean, blocks, 0)
        if self._tested:
            path[2, 0] = modes.test_error(*state.moments(0))
        return state, path

    def _segment(
        self, state: _State, path: Floats, ends: tuple[int, int], old: Floats, new: Floats
    ) -> _State:
        """Record the steps between two nodes, at which the noise has the shapes `old` and `new`."""
        modes, steps, (first, last) = self.modes, self.steps, ends
        state = state._replace(mean=state.mean.copy(), blocks=state.blocks.copy())
        diagonals = np.array([each if each.ndim == 1 else each.diagonal() for each in (old, new)])
        inner = self._stops[slice(*self._stops.searchsorted([first + 1, last]))]
        for begin, end in pairwise([first, *inner, last]):
            later = np.arange(begin - first, end - first) / (last - first) * (new is not old)
            shares = np.array([1 - later, later])
            problem = modes.roots, modes.target, modes.minimum
            path[:2, begin + 1 : end + 1] = before, _ = _advance(
                steps, begin, *problem, state.mean, state.blocks, diagonals, shares
            )
            if state.covariance is not None:
                amounts = shares * np.maximum(before, 0) * steps.strength[begin:end]
                covariance = self._propagated(state.covariance, begin, amounts, (old, new))
                state = state._replace(covariance=covariance)
            if end in self._tested:
                path[2, end] = modes.test_error(*state.moments(steps.reported))
        return state

    def _propagated(
        self, covariance: Floats, begin: int, amounts: Floats, shapes: tuple[Floats, Floats]
    ) -> Floats:
        """The covariance after steps that add these `amounts` of each shape of noise."""
        responses = np.empty((amounts.shape[1], *self.shape))
        carried = _respond(self.steps, begin, self.modes.roots, responses)
        covariance = np.einsum("abi,bicj->aicj", carried, covariance)
        covariance = np.einsum("dcj,aicj->aidj", carried, covariance)
        for amount, shape in zip(amounts, shapes, strict=True):
            if amount.any():
                scaled = responses.reshape(len(amount), -1) * np.sqrt(amount)[:, None]
                scaled, unit = rounded(scaled, self.modes.noise.left.dtype)
                covariance += (scaled.T @ scaled).reshape(covariance.shape) * (
                    unit**2 * shape[:, None]
                )
        return covariance
