"""The site: `sphinx-build -W -c docs . build/site`, from the repository's root.

The navigation is added here, so that the pages stay plain Markdown.
"""

import inspect
import re
import shutil
import sys
from importlib import metadata
from pathlib import Path

from sphinx.ext import autosummary

DOCS = Path(__file__).parent
sys.path.insert(0, str(DOCS.parent))

from docs.exports import members, public  # noqa: E402


def pages(names):
    return [f"docs/{name}" for name in names.split()]


def notebooks():
    """The groups and the titles of docs/notebooks.md."""
    groups = {}
    for section in (DOCS / "notebooks.md").read_text("utf-8").split("\n## ")[1:]:
        heading = section.partition("\n")[0]
        if links := re.findall(r"^- \[(.+?)\]\(\.\./(.+?)\.ipynb\)", section, re.MULTILINE):
            groups[f"Notebooks: {heading}"] = [f"{title} <{path}>" for title, path in links]
    return groups


NAVIGATION = {
    "Start": pages("tutorial potentials teachers"),
    "Predict a fit": pages("equilibrium fit tuning compare"),
    "One pass": pages("curves learn"),
    "The best possible": pages("bayes"),
    "Your own data": pages("real-data sklearn"),
    "Many epochs": pages("train linear-theory training-curve"),
    "Two layers": pages("committee"),
    "Reference": [
        *pages("support symbols results sweep generate cli known-results papers notebooks"),
        "docs/reference/*",
    ],
    **notebooks(),
    "Development": [*pages("development benchmarks"), "CHANGELOG"],
}

project = "equilearn"
html_title = f"equilearn {metadata.version(project)}"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "notebooks/*.ipynb"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]

nb_execution_mode = "off"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

default_role = "code"
autodoc_typehints = "none"
autosummary_generate = False
autosummary.WELL_KNOWN_ABBREVIATIONS += ("eq.", "eqs.")  # A summary does not end at these.
napoleon_custom_sections = [("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_show_copyright = html_copy_source = False
smartquotes_action = "D"  # Dashes only: quoted text is often a Python string.


def reference(module, values):
    """A module's page: a table of its names, and then their docstrings."""
    names = sorted(values, key=lambda name: (inspect.isclass(values[name]), name))
    lines = [module, "=" * len(module), "", f".. automodule:: {module}", ""]
    lines += [".. autosummary::", "   :nosignatures:", "", *(f"   {name}" for name in names)]
    for name in names:
        kind = "class" if inspect.isclass(values[name]) else "function"
        lines += ["", f".. auto{kind}:: {name}"]
        if listed := members(values[name]):
            lines += [f"   :members: {', '.join(listed)}"]
    return "\n".join([*lines, ""])


def write_reference(app):
    folder = DOCS / "reference"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    listed = []  # What two packages export has one entry.
    for module, values in public().items():
        if new := {name: value for name, value in values.items() if value not in listed}:
            (folder / f"{module}.rst").write_text(reference(module, new), "utf-8")
        listed += new.values()


def add_navigation(app, name, source):
    if name == root_doc:
        for caption, entries in NAVIGATION.items():
            options = [":hidden:", ":glob:", f':caption: "{caption}"']
            source[0] += "\n".join(["", "```{toctree}", *options, *entries, "```", ""])


def add_index(app, error):
    if error is None and app.builder.name == "html":
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    app.connect("builder-inited", write_reference)
    app.connect("source-read", add_navigation)
    app.connect("build-finished", add_index)
