"""The order in which cases are taught, read from a `course.md` beside their notebooks.

## The name of a part

What the part is about.

1. [A short title](some_case.ipynb)
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from bugbook.cases.catalog import Case

FILE = "course.md"
ENTRY = re.compile(r"(?m)^ *(?:\d+\.|[-*]) +\[(.+)\]\((?:\./)?(.+)\.ipynb\).*")


class Lesson(NamedTuple):
    title: str
    case: Case


class Unit(NamedTuple):
    """One part of the course."""

    name: str
    about: str
    lessons: list[Lesson]


def locate(cases: Iterable[Case]) -> Path | None:
    """The first course that lies beside one of the cases."""
    return next(filter(Path.is_file, (case.path.with_name(FILE) for case in cases)), None)


def parts(cases: Sequence[Case], course: Path | None) -> list[Unit]:
    """Every case once, in teaching order. Those that the course does not list come last."""
    text = course.read_text(encoding="utf-8-sig", errors="replace") if course else ""
    waiting = {case.id: case for case in cases}
    found = []
    for section in re.split(r"(?m)^## ", text)[1:]:
        name, _, body = section.partition("\n")
        lessons = []
        for title, link in ENTRY.findall(body):
            if case := waiting.pop(unquote(link), None):
                lessons.append(Lesson(title, case))
        if lessons:
            found.append(Unit(name.strip(), " ".join(ENTRY.sub("", body).split()), lessons))
    if waiting:
        rest = [Lesson(case.title.rstrip("."), case) for case in waiting.values()]
        found.append(Unit("More cases" if found else "Cases", "", rest))
    return found
