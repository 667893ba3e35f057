"""What the book's box knows of each case, all read from its notebook. `match.js` weighs it."""

import re
from collections.abc import Iterator
from urllib.parse import quote

from bugbook.cases import catalog, exercises, ipynb
from bugbook.cases.course import Lesson
from bugbook.cases.ipynb import Json
from bugbook.notebook import cells
from bugbook.publish.book import outputs
from bugbook.system.secrets import redact

LIBRARY_FRAME = re.compile(r"(?m)^ +(\S+/\S+\.pyx?), line \d+")
NAMED = re.compile(r"(?s)([A-Z]\w*|error): (.+)")
PRINTED = re.compile(r"(?m)^(?:\S+: )?(\w*(?:Error|Exception|Warning): .+)")


def entry(lesson: Lesson, notebook: Json) -> Json:
    """`notebook` is the case as it is published, with its secrets masked."""
    case = lesson.case
    expected = [redact(text) for cell in case.cells for text in (*cell.fails, *cell.fails_on_cuda)]
    name = case.trigger.fails[0].partition(":")[0]
    printed, frames = [], []
    for cell, text in _pinned_cells(notebook):
        # A line such as "Error invoking the compiler" stands above every failure of its library.
        parts = [fails.partition(":")[2].strip() for fails in cell.fails]
        printed += [
            line
            for line in PRINTED.findall(text)
            if "Warning: " in line or any(part in line for part in parts)
        ]
        if _names(cell) & _names(case.trigger):  # Not a failure that was met on the way.
            frames += LIBRARY_FRAME.findall(text)[-1:]
    message, symptom = (case.error, "") if case.has_message else ("", case.error)
    errors = [_error(text, name) for text in dict.fromkeys([message, *expected, *printed])]
    prose = ipynb.sources(exercises.without_solutions(notebook), "markdown")
    return {
        "page": f"{quote(case.id)}.html",
        "title": case.title.replace("`", ""),
        "id": case.id,
        "library": case.broken.library,
        "kind": case.kind,
        "otherKinds": sorted(set(map(catalog.kind_of, expected)) - {"wrong value"}),
        "errors": [error for error in errors if error["message"]],
        # Where each failure was raised. The frames above that are shared by unrelated bugs.
        "files": sorted(set(frames)),
        "names": f"{case.id} {case.broken.library} {lesson.title} {case.title} {symptom}",
        "facts": " ".join(
            [case.facts.get("Cause", ""), case.advice, case.facts.get("Teaches", "")]
        ),
        "prose": " ".join([*prose, *(redact(cell.body) for cell in case.cells if cell.probe)]),
    }


def _pinned_cells(notebook: Json) -> Iterator[tuple[cells.Cell, str]]:
    """Each with the text of its outputs."""
    for cell in exercises.without_solutions(notebook)["cells"]:
        if cell["cell_type"] == "code" and (pinned := cells.read(cell["source"])):
            yield pinned, "\n".join(map(outputs.plain, cell["outputs"]))


def _names(cell: cells.Cell) -> set[str]:
    return {fails.partition(":")[0] for fails in cell.fails}


def _error(text: str, usual_name: str) -> dict[str, str]:
    """The exception's name and its message, either of which `text` may lack."""
    if named := NAMED.fullmatch(text):
        return {"name": usual_name if named[1] == "error" else named[1], "message": named[2][:300]}
    return {"name": usual_name, "message": text if " " in text else ""}
