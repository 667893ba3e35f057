"""The course's order, the table of cases and the teacher's guide."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from support import NOTEBOOKS, PROBE, ROOT, bugbook, write_case

from bugbook.cases import catalog, course
from bugbook.envs import lockfile


def test_a_course_orders_the_cases_that_are_there_and_loses_none():
    for name in ("a", "b", "c d"):
        write_case(f"mine/{name}.ipynb")
    Path("mine/course.md").write_bytes(
        "\ufeff## Début\r\n\r\nStart\r\nhere.\r\n\r\n"
        "1. [Third](c%20d.ipynb)\r\n2. [First](a.ipynb)\r\n"
        "## Empty\r\n- [Gone](gone.ipynb)\r\n- [Again](a.ipynb)\r\n".encode()
    )
    cases = catalog.select(["mine"])
    found = [
        (part.name, part.about, [(title, case.id) for title, case in part.lessons])
        for part in course.parts(cases, course.locate(cases))
    ]
    assert found == [
        ("Début", "Start here.", [("Third", "c d"), ("First", "a")]),
        ("More cases", "", [("A toy", "b")]),
    ]


@pytest.mark.parametrize(
    ("fact", "fails", "kind"),
    [
        ("NaN", "AssertionError", "NaN"),
        ("Broken upgrade, then a crash.", "ValueError", "broken upgrade"),
        ("a trace of change", "SIGSEGV", "crash"),
        ("", "Hang", "hang"),
        ("", "AssertionError: no", "wrong value"),
        ("", "KeyError", "exception"),
    ],
)
def test_a_cases_kind_is_its_symptom_or_else_its_failure(fact, fails, kind):
    path = write_case("a.ipynb", probe=PROBE.replace("ValueError: cannot halve", fails))
    if fact:
        path.write_text(path.read_text().replace("Workaround:** Divide", f"Symptom:** {fact}"))
    assert catalog.Case(path).kind == kind


def test_the_table_keeps_a_cases_text_in_its_own_column():
    write_case("a.ipynb", error="ValueError: <|image|> and <b>")
    page = MarkdownIt().enable("table").render(bugbook("list", "--markdown", "a.ipynb").stdout)
    row = re.findall("<td>(.*)</td>", page)
    assert row[0].startswith('<a href="a.ipynb">A toy</a>')
    assert row[1:3] == ["exception", "<code>ValueError: &lt;|image|&gt; and &lt;b&gt;</code>"]


def test_the_table_of_cases_is_up_to_date():
    table = bugbook("list", "--markdown", cwd=ROOT / "docs").stdout
    stored = (ROOT / "docs/cases.md").read_text(encoding="utf-8")
    assert stored == table, "run `bugbook list --markdown > cases.md` in docs/"


def test_the_workshop_downloads_what_the_guide_says():
    guide = (ROOT / "docs/teaching.md").read_text(encoding="utf-8")
    workshop = guide.split("## A 90-minute workshop")[1].split("\n## ")[0]
    names = re.search(r'cases="(.+)"', workshop)[1].split()
    assert set(re.findall(r"(\w+)\.ipynb", workshop)) == set(names)
    sizes = {
        wheel.pin: wheel.size
        for case in catalog.select(names)
        for pins in case.environments.values()
        for wheel in lockfile.wheels(lockfile.find(pins, NOTEBOOKS))
    }
    stated = float(re.search(r"under ([\d.]+) GB", workshop)[1])
    assert 0 < sum(sizes.values()) < stated * 1e9 <= 1e9


@pytest.mark.parametrize(
    ("heading", "error", "has_message"),
    [
        ("`KeyError: 'a'`", "KeyError: 'a'", True),
        ("`` no `b` here ``", "no `b` here", True),
        ("`f` is slower than `g`", "f is slower than g", False),
        ("A hang", "A hang", False),
    ],
)
def test_a_title_is_a_message_only_if_it_is_wholly_code(heading, error, has_message):
    path = write_case("a.ipynb", error="TITLE")
    text = path.read_text().replace("`TITLE`", heading)
    path.write_text(text.replace("Divide it", "Use [the function `f`](#Work-around-it)"))
    case = catalog.Case(path)
    assert (case.error, case.has_message) == (error, has_message)
    assert case.advice == "Use the function `f` yourself."
    page = MarkdownIt().enable("table").render(bugbook("list", "--markdown", path).stdout)
    assert re.findall("<td>(.*)</td>", page)[2] == MarkdownIt().renderInline(heading)
