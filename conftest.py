"""Settings that tests and notebook kernels inherit, and the fixture for examples."""

import os
import signal

import pytest

os.environ["TQDM_DISABLE"] = "1"  # a progress bar would change a notebook's output
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the test workers already fill the cores
# A shell starts a background job with Ctrl-C ignored, and the tests of Ctrl-C would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """Run the notebooks and the manual first. A long file at the end would leave a worker idle."""
    items.sort(key=lambda item: not item.nodeid.startswith(("notebooks/", "tests/test_")))


@pytest.fixture
def as_a_reader(tmp_path, monkeypatch):
    """An empty folder, and figures that open no window and do not outlast the test."""
    import matplotlib.pyplot as plt  # NumPy must load after the settings above.

    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    plt.close("all")
    with plt.rc_context():
        yield
    plt.close("all")
