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


@pytest.mark.parametrize(
    ("membership", "folder", "file", "usage"),
    [
        ("0::/job/step", "job", "memory.max", "anon"),
        ("0::/hidden", ".", "memory.max", "anon"),
        ("1:cpu:/\n4:memory:/job", "memory/job", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_the_limit_of_a_container_counts(membership, folder, file, usage, tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "CGROUPS", tmp_path)
    monkeypatch.setattr(checks, "MEMBERSHIPS", tmp_path / "memberships")
    checks.MEMBERSHIPS.write_text(membership)
    (tmp_path / folder / "step").mkdir(parents=True)
    for place, limit in ((tmp_path / folder, 100 * MIB), (tmp_path / folder / "step", "max")):
        (place / file).write_text(f"{limit}\n")
        (place / "memory.stat").write_text(f"{usage} {30 * MIB}\nfile {60 * MIB}\n")
    checks.memory("The work", 70 * MIB, "Do less.")
    with pytest.raises(TooLargeError, match=r"0\.07 GiB is free"):
        checks.memory("The work", 70 * MIB + 1, "Do less.")


def test_a_simulation_is_refused_before_it_starts(little_memory):
    with pytest.raises(TooLargeError, match="GiB"):
        simulate(catalog.hebb().effective(beta=1), [1], dim=10_000, runs=1)


def test_small_work_does_not_ask_the_system(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: pytest.fail("The system was asked."))
    checks.memory("One row", 8 * 1000**2, "Do less.")
