"""Run a search for a caller in Python, who is most often in a notebook."""

from collections.abc import Callable
from typing import Any

from bugbook.diagnose.reports.render import Report
from bugbook.notebook import records


def presented(search: Callable[[], Report], say: Callable[[str], object]) -> Any:
    """The report. A notebook shows it at once, and an interrupt there gives what was found."""
    if not records.shell():
        return search()
    say("The search has begun. Interrupt the cell to stop it")
    try:
        report: Report | None = search()
    except KeyboardInterrupt as stop:
        report = getattr(stop, "report", None)
    if report:
        report.show_once()
    else:
        say("The search was interrupted")
    return report
