"""Passes over a fixed set of examples."""

import math
from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np
from scipy.linalg.blas import dnrm2

from numerics.core import checks
from numerics.core.checks import Floats
from numerics.core.runs import Advance
from numerics.model.task import RowMap
from numerics.online.learner.covariances import FullCovariance
from numerics.online.learner.engine import Engine
from numerics.online.learner.prior_sites import PriorSites
from numerics.online.learner.step import FREEZE, REPLACE, UNDAMPED, UPDATE, Damping, Trace

REUSES = ("propagation", "naive", "frozen")

SETTLED = 1e-10
"""Propagation stops early after a change this small."""

KINK_PRECISION = 1e3
"""A kink's Λ in units of a typical force over a typical field. Softer kinks converge slowly."""

STALLED = 0.95
"""Progress has stalled when an epoch's change is above this share of the one before."""

MOST_EPOCHS_AHEAD = 100
"""The distance to the fixed point is put at no more than this many of the latest change."""


@dataclass
class Epochs:
    """Presents the same examples to an engine again and again, in the same order."""

    engine: Engine
    inputs: Floats
    rows: RowMap
    reuse: str | None
    keep_trace: bool
    changes: list[float] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)
    skipped: int = 0
    """How many sites the last epoch could not take out."""

    def run(self, presentations: int, advance: Advance) -> None:
        """Present that many examples, or fewer if propagation settles first."""
        is_one_pass = presentations == len(self.inputs)
        first_site = self.engine.start_intercept(self.inputs, self.rows.labels, is_one_pass)
        if self.reuse == "propagation":
            return self._propagate(presentations, advance, self._sites(first_site))
        mode = UPDATE
        while presentations > 0:
            before = self._means()
            self._epoch(presentations, advance, mode)
            self.changes.append(change(before, self._means()))
            mode = FREEZE if self.reuse == "frozen" else UPDATE
            presentations -= len(self.inputs)

    @cached_property
    def _origin(self) -> float:
        """The labels' offset, which an intercept takes up, and which says nothing of scales."""
        has_offset = self.engine.memory.intercept.centre.size
        return float(-np.median(self.rows.offsets)) if has_offset else 0.0

    def _means(self) -> Floats:
        """The weights, and the intercept in their units."""
        weights, intercept = self.engine.weights, self.engine.memory.intercept
        if not intercept.centre.size:
            return weights.copy()
        return np.concatenate([weights, math.sqrt(weights.size) * (intercept.mean - self._origin)])

    def _sites(self, first_site: Floats | None) -> Floats:
        """A row for each example's contribution: zero, unless it has started an intercept."""
        engine, size = self.engine, len(self.inputs)
        covariance, intercept = engine.memory.covariance, engine.memory.intercept
        is_full = isinstance(covariance, FullCovariance)
        width = 2 if is_full else engine.weights.size + np.size(covariance.values()) + 2
        checks.memory("Propagation", 8.0 * size * width, 'Use reuse="frozen" or one epoch.')
        sites = np.zeros((size, width))
        if first_site is None:
            return sites
        if not is_full:  # Such sites are tied to a fixed centre, so it is the best one at once.
            intercept.centre[:] = self.inputs.mean(axis=0)
            first_site = np.append(intercept.mean, 1.0) / intercept.variance
        sites[engine.known - engine.count, -2:] = first_site
        return sites

    def _propagate(self, presentations: int, advance: Advance, sites: Floats) -> None:
        engine, size = self.engine, len(self.inputs)
        covariance, forces, damping = engine.memory.covariance, np.zeros(size), UNDAMPED
        prior = engine.denoiser and PriorSites(engine, engine.denoiser, size)
        minimises = not engine.rule.beta.is_finite
        while presentations > 0:
            means, variance, earlier = self._means(), covariance.mean_variance(), forces
            last = joined(self._epoch(presentations, advance, REPLACE, sites, damping))
            if presentations < size:
                break
            presentations -= size
            # A short step must not pass for convergence, so a prior's whole correction counts.
            corrections = prior.replace() if prior else 0.0
            of_prior = change(engine.weights, engine.weights + corrections)
            forces, self.skipped = last.modulation, int(np.count_nonzero(last.skipped))
            if minimises:  # Weights that are pinned by kinks can rest while the forces there drift.
                other = change(np.where(last.ratio == 0, earlier, forces), forces)
            else:
                other = change(variance, covariance.mean_variance())
            self.changes.append(max(change(means, self._means()), other, of_prior))
            if self.changes[-1] < SETTLED:
                break
            damping = self._next_damping(damping.step, forces, minimises)

    def _next_damping(self, step: float, forces: Floats, minimises: bool) -> Damping:
        """Damp at β = ∞, where sites switch on and off, and more whenever progress stalls."""
        if len(self.changes) > 1 and self.changes[-1] > STALLED * self.changes[-2]:
            step = max(0.5, 0.7 * step)
        h = self.engine.memory.intercept.fields(self.inputs, self.engine.weights) - self._origin
        ceiling = 0.0
        if forces.any() and h.any():
            ceiling = KINK_PRECISION * np.abs(forces[forces != 0]).mean() / np.abs(h).mean()
        return Damping(step, 2.0 if minimises or step < 1 else math.inf, float(ceiling))

    def _epoch(
        self,
        presentations: int,
        advance: Advance,
        mode: int,
        sites: Floats | None = None,
        damping: Damping = UNDAMPED,
    ) -> list[Trace]:
        """Make one pass. Its traces are kept only for the user or for propagation."""
        size, traces = min(presentations, len(self.inputs)), []
        for first in range(0, size, self.engine.chunk):
            chunk = slice(first, min(size, first + self.engine.chunk))
            own = None if sites is None else sites[chunk]
            trace = self.engine.feed(
                self.inputs[chunk], self.rows.select(chunk), mode, own, damping
            )
            if self.keep_trace or mode == REPLACE:
                traces.append(trace)
            advance(trace.t.size)
        self.traces += traces if self.keep_trace else []
        return traces

    def trace(self) -> Trace | None:
        """The traces of all presentations, joined."""
        return joined(self.traces) if self.keep_trace else None

    def distance(self) -> float:
        """How far propagation is from its fixed point, if the changes go on shrinking as now."""
        if not self.changes or self.changes[-1] < SETTLED:
            return 0.0
        recent = self.changes[-max(2, len(self.changes) // 4 + 1) :]
        rate = (recent[-1] / recent[0]) ** (1 / (len(recent) - 1))
        if len(self.changes) == 2:  # The first epoch says little about the rate.
            rate = max(rate, 0.5)
        return recent[-1] * min(rate / (1 - rate) if rate < 1 else math.inf, MOST_EPOCHS_AHEAD)


def joined(traces: list[Trace]) -> Trace:
    """The traces, end to end."""
    if len(traces) == 1:  # Joining would cost a stream a sixth of its time.
        return traces[0]
    names = [entry.name for entry in fields(Trace)]
    return Trace(**{name: np.hstack([[], *(getattr(t, name) for t in traces)]) for name in names})


def change(old: Floats | float, new: Floats | float) -> float:
    """|new − old| as a share of the longer of the two."""
    size = max(dnrm2(old), dnrm2(new))
    return dnrm2(new - old) / size if size else 0.0
