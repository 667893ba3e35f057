"""`bugbook sweep`: run every release that a case's timelines ask for, and record the outcomes."""

from collections.abc import Callable, Iterator
from typing import Any

from bugbook.cases.catalog import Case
from bugbook.diagnose import bisect, explain, timelines
from bugbook.diagnose.releases import Span
from bugbook.diagnose.reports.timeline import Timeline
from bugbook.system.errors import BugbookError
from bugbook.trials.options import Options
from bugbook.trials.reproducers import Reproducer


def sweep(case: Case, say: Callable[[str], object], jobs: int | None = None) -> Iterator[Timeline]:
    if not case.sweeps:
        raise BugbookError(f"{case.id} has no `bugbook.timeline(...)` cell to record a sweep for")
    for name, given in case.sweeps.items():
        test = explain.symptom_of(case, given.pop("symptom", ""))
        options = Options(given.pop("companions", ()), device="cpu", jobs=jobs)
        report = bisect.search(test, None, Span(every=True, **given), options, say)
        if report.status != "found":
            raise BugbookError(f"{case.id}: nothing was recorded. {' '.join(report.conclusion())}")
        timelines.save(case.path, name, report, explained(test, report, options, say))
        yield timelines.recorded(name, case.path.parent) or report


def explained(
    test: Reproducer, report: Timeline, options: Options, say: Callable[[str], object]
) -> dict[str, Any]:
    """What `explain` finds at the report's boundary: names, and none of the library's code."""
    if not (pins := report.boundary()):
        return {}
    try:
        found = explain.search(test, pins, options, say)
    except BugbookError as error:  # The timeline is worth keeping all the same.
        say(f"The change could not be explained: {error}")
        return {}
    changes = found.changes if found.status == "proven" else []
    return {"status": found.status, "changes": changes, "summary": found.summary()}
