"""Run the examples of the README and of each docs page, as a reader would."""

import re
import runpy
from pathlib import Path

import pytest

from numerics.model import support

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
@pytest.mark.usefixtures("as_a_reader")
def test_the_examples_run(page):
    Path("example.py").write_text("\n".join(examples(page)), "utf-8")
    runpy.run_path("example.py", run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_table_of_what_works_where_is_the_one_that_refusals_use():
    assert support.table() in (ROOT / "docs" / "support.md").read_text("utf-8")
