"""The pages that lead to the cases: the front page, the guide by symptom and the index."""

from collections.abc import Sequence
from urllib.parse import quote

from bugbook.cases.catalog import KINDS
from bugbook.cases.course import Lesson, Unit
from bugbook.publish.markdown import heading, prose, raw
from bugbook.system.text import escaped, fenced

# In a folder, so that no case's name can collide with them.
OPENING, SYMPTOMS, INDEX = "guide/reading", "guide/symptoms", "guide/errors"
FIRST_STEPS = {
    "exception": "Read the traceback from the bottom, and ask where each value in it came from.",
    "wrong value": "Compute the right answer in an independent way. Then shrink the input until "
    "you can compare the two answers by eye.",
    "NaN": "Almost any calculation with a NaN gives another NaN, so look for the first one.",
    "hang": "Set a timeout, then find out whether the process is computing or waiting.",
    "crash": "The process dies without a Python exception, often long after its memory was "
    "corrupted. Run the code in a separate process, with `python -X faulthandler`.",
    "leak": "Repeat one step many times, and measure memory after each. Look at how fast the "
    "memory grows, not at how much is in use.",
    "slowdown": "Double the input and compare the run times, before you guess at a cause.",
    "race": "First make the code fail in nearly every run. Until then, a run that passes does not "
    "show that the bug is fixed.",
    "broken upgrade": "Build the last environment that worked, and change one package at a time.",
}
BOX = (
    '<label for="pasted">Paste a whole traceback, or describe the fault in a few words</label>'
    '<textarea id="pasted" rows="3" spellcheck="false"></textarea>'
    '<div id="matches" aria-live="polite"></div>'
)


def front_page(parts: Sequence[Unit], has_opening: bool) -> str:
    start = f"New here? Begin with [how to read a case]({OPENING}.html). " if has_opening else ""
    sections = [
        "# Bugbook",
        "Each case makes a real library fail, finds the cause and proves a fix.",
        f"{start}If you have a bug now, go [from its symptom to a method]({SYMPTOMS}.html), "
        f"look it up [by error or library]({INDEX}.html), or try the box.",
        raw(BOX),
        _contents("", [*([OPENING] if has_opening else []), SYMPTOMS, INDEX]),
    ]
    number = 1
    for part in parts:
        items = [
            f"{n}. {_link(lesson, '')}{_summary(lesson)}"
            for n, lesson in enumerate(part.lessons, number)
        ]
        entries = [
            f"{n}. {_label(lesson.title)} <{lesson.case.id}>"
            for n, lesson in enumerate(part.lessons, number)
        ]
        sections += [f"## {prose(part.name)}", prose(part.about), "\n".join(items)]
        sections.append(_contents(part.name, entries))
        number += len(part.lessons)
    return "\n\n".join(sections) + "\n"


def symptoms_page(lessons: Sequence[Lesson]) -> str:
    sections = [
        "# From symptom to method",
        "Your bug is probably not in this book, but a method that finds it may be. "
        "Choose what you see, and try the methods that worked on others of its kind.",
    ]
    for kind in KINDS:
        rows = [
            f"- {prose(lesson.case.facts.get('Teaches', lesson.case.title))}\\\n"
            f"  {_link(lesson)}, in {escaped(lesson.case.broken.library)}"
            for lesson in lessons
            if lesson.case.kind == kind
        ]
        if rows:
            sections += [f"## {kind[0].upper()}{kind[1:]}", FIRST_STEPS[kind], "\n".join(rows)]
    return "\n\n".join(sections) + "\n"


def index_page(lessons: Sequence[Lesson]) -> str:
    by_error = [
        f"- {heading(lesson.case)}\\\n  {_link(lesson)}"
        for lesson in sorted(lessons, key=lambda lesson: lesson.case.error.lower())
    ]
    by_library = []
    for library in sorted({lesson.case.broken.library for lesson in lessons}):
        by_library.append(f"- **{escaped(library)}**")
        by_library += [f"  - {_link(one)}" for one in lessons if one.case.broken.library == library]
    lines = ["# By error or library", "## By error", *by_error, "## By library", *by_library]
    return "\n".join(lines) + "\n"


def _link(lesson: Lesson, folder: str = "../") -> str:
    return f"[{prose(lesson.title)}](<{folder}{quote(lesson.case.id)}.html>)"


def _summary(lesson: Lesson) -> str:
    """The case's own sentence, unless that already serves as its title."""
    same = lesson.title == lesson.case.title.rstrip(".")
    return "" if same else f"\\\n    {prose(lesson.case.title)}"


def _label(title: str) -> str:
    """Sphinx reads a sidebar's entry as plain text, in which < would open the target."""
    return title.replace("`", "").replace("<", "‹").replace(">", "›")


def _contents(caption: str, entries: Sequence[str]) -> str:
    options = [":hidden:", *([f":caption: {_label(caption)}"] if caption else [])]
    return fenced("\n".join([*options, "", *entries]), "{toctree}")
