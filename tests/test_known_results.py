"""Each row of the table of known results gives the value that it shows."""

import re

import mpmath
import numpy as np
import pytest

from tests.test_docs import ROOT, examples

PAGE = ROOT / "docs" / "known-results.md"
ROWS = re.findall(r"^\| (?!Result \|)(.+) \| (.+) \| (.+) \|$", PAGE.read_text("utf-8"), re.M)


def code_in(cell):
    return re.findall(r"`([^`]+)`", cell)


def test_every_row_is_read():
    assert len(ROWS) == PAGE.read_text("utf-8").count("` |\n") >= 20


@pytest.mark.parametrize(("result", "value", "code"), ROWS, ids=[row[0][:50] for row in ROWS])
def test_the_code_and_the_closed_form_round_to_the_value(result, value, code):
    names = {}
    *statements, expression = code_in(code)
    ((preamble, _),) = examples(PAGE)
    exec("\n".join([preamble, *statements]), names)
    computed = np.asarray(eval(expression, names)).item()
    closed_forms = [float(eval(form, dict(vars(mpmath)))) for form in code_in(value)]

    shown = value.split()[0]
    decimals = len(shown.partition(".")[2])
    assert {f"{number:.{decimals}f}" for number in [computed, *closed_forms]} == {shown}
