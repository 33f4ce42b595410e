"""Run a function over a grid of parameters and seeds, here or on a cluster."""

from numerics.sweeps.driver import list_sweeps, load_sweep, sweep
from numerics.sweeps.failures import SweepError, SweepWarning

__all__ = ["SweepError", "SweepWarning", "list_sweeps", "load_sweep", "sweep"]
