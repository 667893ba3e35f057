"""A case's timelines: searches over a whole range, recorded so that a notebook can draw them."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bugbook.diagnose.reports.timeline import Report
from bugbook.envs import lockfile
from bugbook.system import cache
from bugbook.system.errors import BugbookError

if TYPE_CHECKING:
    from bugbook.cases.catalog import Case
    from bugbook.trials.engine import Settings
    from bugbook.trials.reproducers import Reproducer

# What only a maintainer's report needs. The notebook has shown the failure already.
UNRECORDED = ("traceback", "python", "resolved", "reproduce")


def timeline(
    name: str,
    *,
    since: str | None = None,
    until: str | None = None,
    only: Sequence[str] = (),
    companions: Sequence[str] = (),
    symptom: str = "",
) -> Report | None:
    """The recorded sweep of this name, as a figure. It runs nothing.

    The other arguments tell `bugbook sweep` what to run when it refreshes the record. With
    `symptom`, the cell that has those words takes the place of the probe's last.
    """
    if not (report := recorded(name)):
        print(f"No sweep is recorded yet. `bugbook sweep {name}` records one.")
    return report


def recorded(name: str, *folders: Path) -> Report | None:
    if not (path := lockfile.locate(f"sweeps/{Path(name).name}.json", *folders)):
        return None
    record = json.loads(path.read_bytes())
    report = Report(**{f.name: record[f.name] for f in fields(Report) if f.name in record})
    if record.get("explained", {}).get("status") == "proven":
        report.notes.append(record["explained"]["summary"])
    return report


def sweep(case: "Case", say: Callable[[str], object], jobs: int | None = None) -> Iterator[Report]:
    """Run every release that the case's timelines ask for, and record the outcomes."""
    from bugbook.diagnose.bisect import search  # Drawing a timeline needs none of this.
    from bugbook.diagnose.releases import Span
    from bugbook.trials.engine import Settings

    if not case.sweeps:
        raise BugbookError(f"{case.id} has no `bugbook.timeline(...)` cell to record a sweep for")
    for name, options in case.sweeps.items():
        test = _test(case, options.pop("symptom", ""))
        settings = Settings(options.pop("companions", ()), jobs=jobs)
        report = search(test, None, Span(every=True, **options), settings, say)
        if report.status != "found":
            raise BugbookError(f"{case.id}: nothing was recorded. {' '.join(report.conclusion())}")
        save(case, name, report, explained(test, report, settings, say))
        yield recorded(name, case.path.parent) or report


def save(case: "Case", name: str, report: Report, explanation: dict[str, Any]) -> None:
    report.command = f"bugbook sweep {case.id}"
    record = {key: value for key, value in report.as_json().items() if key not in UNRECORDED}
    text = json.dumps(record | {"explained": explanation}, indent=1, ensure_ascii=False)
    cache.write(case.path.parent / "sweeps" / f"{Path(name).name}.json", text + "\n")


def explained(
    test: "Reproducer", report: Report, settings: "Settings", say: Callable[[str], object]
) -> dict[str, Any]:
    """What `explain` finds at the report's boundary: names, and none of the library's code."""
    from bugbook.diagnose.explain import search

    try:
        found = search(test, pins, settings, say) if (pins := _boundary(report)) else None
    except BugbookError as error:  # The timeline is worth keeping all the same.
        say(f"The change could not be explained: {error}")
        return {}
    if not found:
        return {}
    changes = found.changes if found.status == "proven" else []
    return {"status": found.status, "changes": changes, "summary": found.summary()}


def boundary_of(case: "Case", settings: "Settings") -> tuple["Reproducer", list[str], "Settings"]:
    """What to give `explain` for a case: that of its first timeline with a boundary."""
    for name, options in case.sweeps.items():
        if (report := recorded(name, case.path.parent)) and (pins := _boundary(report)):
            companions = [*options.get("companions", ()), *settings.companions]
            test = _test(case, options.get("symptom", ""))
            return test, pins, replace(settings, companions=companions)
    library, version = case.broken.library, case.broken.version
    raise BugbookError(
        f"{case.id} has no recorded sweep in which a release passes. Run `bugbook sweep`, or give "
        f"two releases, as in {library}=={version} {library}==OTHER"
    )


def _boundary(report: Report) -> list[str]:
    """The releases on each side of the fix or, if there is none yet, of the break."""
    pairs = [report.edge(step)[:2] for step in (1, -1)]
    return [f"{report.package}=={version}" for version in next(filter(all, pairs), ())]


def _test(case: "Case", symptom: str) -> "Reproducer":
    from bugbook.trials import reproducers

    last = next((cell for cell in case.cells if symptom and cell.symptom == symptom), None)
    if symptom and not last:
        raise BugbookError(f"{case.id} has no cell with the symptom {symptom!r}")
    return reproducers.of_case(case, last)
