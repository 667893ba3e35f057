"""The files and the summary that report a run."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from xml.etree import ElementTree

from bugbook.cases.ipynb import Json
from bugbook.system import cache
from bugbook.system.errors import BugbookError
from bugbook.system.text import one_line, printable, table

FORMAT = 1
REPRODUCED = "reproduced"
JUNIT_TAGS = {"not-reproduced": "failure", "error": "error", "skipped": "skipped"}


@dataclass(frozen=True)
class Result:
    id: str
    status: str
    notebook: str | None
    seconds: float
    reason: str = ""
    version: str | None = None  # Of the library under study, where the failure was looked for.
    versions: dict[str, str] = field(default_factory=dict)  # Also of what `--with` changed.
    remarks: list[str] = field(default_factory=list)
    turns: int = 0  # How often the device passed from one environment to another.


def as_json(results: Sequence[Result]) -> Json:
    return {"format": FORMAT, "cases": [asdict(result) for result in results]}


def reports(results: Sequence[Result]) -> dict[str, str]:
    """The text of each file that reports on a run, by name."""
    return {
        "results.json": json.dumps(as_json(results), indent=1) + "\n",
        "junit.xml": junit(results),
    }


def write(results: Sequence[Result], out: Path) -> None:
    for name, text in reports(results).items():
        cache.write(out / name, text)


def read(out: Path) -> list[Result]:
    path = out / "results.json"
    try:
        report = json.loads(path.read_bytes())
        names = [known.name for known in fields(Result)]  # 0.1.0 wrote only the first five.
        return [Result(**{n: case[n] for n in names if n in case}) for case in report["cases"]]
    except (ValueError, KeyError, TypeError) as error:
        raise BugbookError(f"{path} is damaged: {error!r}") from None


def junit(results: Sequence[Result]) -> str:
    statuses = [result.status for result in results]
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        suites,
        "testsuite",
        name="bugbook",
        tests=str(len(results)),
        failures=str(statuses.count("not-reproduced")),
        errors=str(statuses.count("error")),
        skipped=str(statuses.count("skipped")),
    )
    for result in results:
        name, time = printable(result.id), str(result.seconds)
        test = ElementTree.SubElement(suite, "testcase", classname="bugbook", name=name, time=time)
        if tag := JUNIT_TAGS.get(result.status):
            detail = ElementTree.SubElement(test, tag, message=one_line(result.reason))
            detail.text = printable(result.reason)
        if notes := _notes(result):
            ElementTree.SubElement(test, "system-out").text = printable("\n".join(notes))
    return ElementTree.tostring(suites, encoding="unicode") + "\n"


def summary(results: Sequence[Result]) -> str:
    rows = [("case", "status", "ran", "time", "")]
    for result in results:
        ran = one_line(", ".join(map(" ".join, result.versions.items())), 60)
        reason = one_line(result.reason.partition("\n")[0], 700)
        rows.append((one_line(result.id), result.status, ran, f"{result.seconds:.1f} s", reason))
    notes = [one_line(f"{r.id}: {note}", 700) for r in results for note in _notes(r)]
    good = sum(result.status == REPRODUCED for result in results)
    parts = [table(rows), "\n".join(notes), f"{good} of {len(results)} reproduced"]
    return "\n\n".join(filter(None, parts))


def _notes(result: Result) -> list[str]:
    turns = f"{result.turns} {'change' if result.turns == 1 else 'changes'} of turn"
    return [*result.remarks, turns] if result.turns else result.remarks
