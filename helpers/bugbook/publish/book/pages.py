"""Turn a case into the Markdown page that Sphinx builds from."""

import html
import re
from pathlib import Path
from urllib.parse import quote

from bugbook.cases import exercises
from bugbook.cases.catalog import Case
from bugbook.cases.ipynb import Json
from bugbook.notebook import cells
from bugbook.notebook.cells import Cell
from bugbook.publish.book import outputs
from bugbook.publish.markdown import prose, raw
from bugbook.system.text import fenced

ALT = re.compile(r""" --alt[ =](".*?"|'.*?'|\S+)|\n#\| ?alt:.*(\n#\|  .*)*""")
CASE_LINK = re.compile(r"\]\(([\w-]+)\.ipynb\)")  # To a neighbour, which is a page here.
SECTION_LINK = re.compile(r"\]\(#[\w-]+\)")  # Sphinx writes a heading's id in lower case.
DIRECTIVE = re.compile(r"(```|~~~)[ \t]*(?=\{)")


def case_page(case: Case, notebook: Json, figures: Path, notice: str) -> str:
    """The page's text, with `notice` under its opening. Pictures are written into `figures`."""
    notice += "\n\n" + raw(
        f'<p class="download">{_download(case, "Download this notebook")} '
        "for Jupyter, Colab or Kaggle.</p>"
    )
    parts = []
    for number, cell in enumerate(notebook["cells"]):
        source = cell["source"]
        if inside := exercises.solution(cell):
            parts.append(_folded("Solution", inert(inside)))
        elif cell["cell_type"] == "code":
            parts += _code_cell(case, cell, figures / f"{case.id}-{number}")
        elif cell["cell_type"] == "markdown" and source.startswith("# ") and notice:
            facts = map(inert, source.split("\n\n", 2)[2:])
            if case.has_message:
                title = f"# {prose(case.title.rstrip('.'))}"
                parts += [title, raw(outputs.box("error-text", case.error)), *facts, notice]
            else:
                parts += [f"# {prose(case.heading)}", f"**{prose(case.title)}**", *facts, notice]
            notice = ""
        elif cell["cell_type"] == "markdown":
            parts.append(inert(source))
    opening = [f"# {prose(case.id)}", notice] if notice else []
    return "\n\n".join([*opening, *parts]) + "\n"


def _code_cell(case: Case, cell: Json, stem: Path) -> list[str]:
    source = cell["source"]
    pinned = cells.read(source)
    code = fenced(pinned.body if pinned else source, "python")
    if pinned:
        code = f"{_heading(case, pinned, source)}\n\n{code}"
    if cell["metadata"].get("jupyter", {}).get("source_hidden"):
        code = _folded("Show the code", code)
    if pinned and pinned.exercise and "NotImplementedError" in pinned.body:
        # Its stored output tells the reader to run the cell, which a page cannot do.
        link = _download(case, "download the notebook")
        return [code, raw(f'<p class="exercise">To have your answer checked, {link}.</p>')]
    role = ""
    if pinned and pinned.fails:
        role = "failure"
    elif not pinned and re.search(r"bugbook\.(timeline|bisect)\(", source):
        role = "legend"
    shown = [
        outputs.render(output, stem.with_name(f"{stem.name}-{n}"), role)
        for n, output in enumerate(cell["outputs"])
    ]
    return [code, *map(raw, filter(None, shown))]


def _heading(case: Case, cell: Cell, source: str) -> str:
    """The releases that a pinned cell runs on, and its options, which are not Python."""
    options = ALT.sub("", source.removesuffix(cell.body).strip())
    options = re.sub(r"\n#\|  +", " ", options)  # The page wraps a long option by itself.
    releases = ", ".join(_release(case, name) for name in cell.names)
    return raw(
        f'<div class="magic"><b>{html.escape(releases)}</b> '
        f"<code>{html.escape(options)}</code></div>"
    )


def _release(case: Case, name: str) -> str:
    """The library's release and, if other environments have it too, what sets this one apart."""
    if not (pins := case.environments.get(name)):
        return name
    twins = [other for other in case.environments.values() if other.expanded[0] == pins.expanded[0]]
    label = f"{pins.library} {pins.version}"
    if own := [pin for pin in pins.expanded if any(pin not in twin.expanded for twin in twins)]:
        return f"{label} with {' and '.join(own).replace('==', ' ')}"
    if any(twin.as_of != pins.as_of for twin in twins):
        return f"{label} as of {pins.as_of}"
    return label


def _download(case: Case, text: str) -> str:
    return f'<a href="downloads/{quote(case.id)}.ipynb" download>{text}</a>'


def inert(source: str) -> str:
    """A notebook's prose. What Sphinx would obey as a directive stays a block of text."""
    source = SECTION_LINK.sub(lambda link: link[0].lower(), source)
    return DIRECTIVE.sub(r"\1text ", CASE_LINK.sub(r"](\1.html)", source))


def _folded(summary: str, body: str) -> str:
    return "\n\n".join([raw(f"<details><summary>{summary}</summary>"), body, raw("</details>")])
