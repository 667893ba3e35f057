"""`bugbook list --markdown`: the table of cases, in teaching order."""

import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from bugbook.cases import course
from bugbook.cases.catalog import Case
from bugbook.publish.markdown import heading, prose
from bugbook.system.text import code_span, escaped

COLUMNS = ("Case", "Symptom", "What you see", "Method", "Releases")


def markdown(cases: Sequence[Case]) -> str:
    """A whole page. Its links lead from the current folder to the notebooks."""
    sections = ["# The cases", "This page is written by `bugbook list --markdown`. Do not edit it."]
    for part in course.parts(cases, course.locate(cases)):
        rows = [COLUMNS, ["---"] * len(COLUMNS), *map(_row, part.lessons)]
        table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        sections += [f"## {prose(part.name)}", prose(part.about), table]
    return "\n\n".join(filter(None, sections))


def _row(lesson: course.Lesson) -> list[str]:
    case = lesson.case
    link = quote(Path(os.path.relpath(case.path)).as_posix())
    texts = [
        f"[{prose(lesson.title)}]({link}) ({code_span(case.id)})",
        escaped(case.kind),
        heading(case),
        prose(case.facts.get("Teaches", "")),
        prose(case.facts.get("Releases", "")),
    ]
    # A bar ends a table's cell even inside code, where nothing has escaped it yet.
    return [text.replace("\\|", "|").replace("|", "\\|") for text in texts]
