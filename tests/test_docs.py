"""Run the examples of the README and of each docs page, as a reader would."""

import re
import sys
from decimal import Decimal
from pathlib import Path
from types import ModuleType

import pytest

from numerics.model import support

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


NUMBER = re.compile(r"(-?\d+\.\d+(?:e[-+]?\d+)?)")


def examples(page):
    """Each Python block, and the text block that follows it at once, if any."""
    pattern = r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    return re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def assert_shows(printed, shown):
    """The same words, and numbers that differ by no more than one in the last digit shown."""
    ours, theirs = (NUMBER.split(" ".join(text.split())) for text in (printed, shown))
    assert ours[::2] == theirs[::2], printed
    for found, stated in zip(map(Decimal, ours[1::2]), map(Decimal, theirs[1::2]), strict=True):
        assert abs(found - stated) <= Decimal(10) ** stated.as_tuple().exponent, printed


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
@pytest.mark.usefixtures("as_a_reader")
def test_the_examples_print_what_the_page_shows(page, capsys, monkeypatch):
    script = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)
    for index, (code, shown) in enumerate(examples(page)):
        (path := Path(f"example_{index}.py").resolve()).write_text(code, "utf-8")
        exec(compile(code, path, "exec"), vars(script))
        printed = capsys.readouterr().out
        if shown:
            assert_shows(printed, shown)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_table_of_what_works_where_is_the_one_that_refusals_use():
    assert support.table() in (ROOT / "docs" / "support.md").read_text("utf-8")
