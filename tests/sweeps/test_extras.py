"""Without the extras the package loads whole, and what needs one names it."""

import subprocess
import sys

SCRIPT = """
import inspect, pydoc, sys
import pytest

sys.modules |= dict.fromkeys("xarray pandas netCDF4 cloudpickle joblib distributed sklearn".split())
import numerics
from numerics import *
from numerics.sweeps import SweepWarning

assert "for every combination" in pydoc.render_doc(numerics)
assert "sweep" in dir(numerics) and dict(inspect.getmembers(numerics))["sweep"] is sweep
for use in (lambda: sweep(abs, {"x": [1]}), lambda: load_sweep("a"), lambda: list_sweeps("a")):
    with pytest.raises(ImportError, match=r"equilearn.sweep"):
        use()
"""


def test_without_extras():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
