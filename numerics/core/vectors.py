"""Sums over vectors, for compiled loops."""

from typing import Any

from numerics.core.caching import cached_jit

REORDER = {"reassoc", "contract"}
"""The fast-math flags that let a sum vectorise, and still pass NaN on."""


@cached_jit(fastmath=REORDER)
def dot(left: Any, right: Any) -> float:
    """Σ leftᵢ rightᵢ over the length of `left`, in double precision."""
    total = 0.0
    for i in range(left.size):
        total += left[i] * right[i]
    return total


@cached_jit(fastmath={"contract"})
def add_multiple(target: Any, factor: float, source: Any) -> None:
    """Add factor·source to `target`."""
    for i in range(target.size):
        target[i] += factor * source[i]
