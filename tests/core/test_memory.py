"""Work is refused if it needs more memory than is free."""

from types import SimpleNamespace

import psutil
import pytest

from numerics import TooLargeError, simulate
from numerics.core import checks
from theory import catalog

MIB = 2**20


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * MIB))


def test_the_limit_is_what_is_free(little_memory):
    checks.memory("The work", 100 * MIB, "Do less.")
    with pytest.raises(TooLargeError, match=r"0\.10 GiB is free\. Do less"):
        checks.memory("The work", 100 * MIB + 1, "Do less.")


def test_a_simulation_is_refused_before_it_starts(little_memory):
    with pytest.raises(TooLargeError, match="GiB"):
        simulate(catalog.hebb().effective(beta=1), [1], dim=10_000, runs=1)


def test_small_work_does_not_ask_the_system(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: pytest.fail("The system was asked."))
    checks.memory("One row", 8 * 1000**2, "Do less.")
