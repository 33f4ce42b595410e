"""The map of the papers is complete, and leads to code and notebooks that exist."""

import pkgutil
import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"
PAGE = (DOCS / "papers.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", sorted(set(re.findall(r"`([^`]+)`", PAGE))))
def test_each_name_exists(name):
    owner, _, member = name.rpartition(".")
    found = pkgutil.resolve_name(owner)
    assert hasattr(found, member) or member in getattr(found, "__dataclass_fields__", ())


def test_each_number_links_to_its_notebook():
    links = dict(re.findall(r"^\[(\d\d)\]: (\S+)$", PAGE, re.MULTILINE))
    assert set(re.findall(r"\[(\d\d)\](?!:)", PAGE)) == set(links)
    for number, link in links.items():
        assert (DOCS / link).exists() and Path(link).name.startswith(number)


def test_every_equation_has_a_row_with_a_notebook():
    rows = re.findall(r"^\| (\d+)-?(\d*) \|.*\| \[\d\d\]", PAGE, re.MULTILINE)
    numbers = [n for first, last in rows for n in range(int(first), int(last or first) + 1)]
    assert numbers == [*range(1, 22), *range(1, 14)]
