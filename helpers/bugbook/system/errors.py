"""The errors that users see: a message that names the cause, and no traceback of ours."""

from typing import Any


class BugbookError(Exception):
    status = "error"  # What `bugbook run` reports for a notebook that this error stops.

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of the frames, which would hold the machine's paths."""
        return [f"{type(self).__name__}: {self}"]


class NotReproduced(BugbookError):
    """A cell that was expected to fail succeeded."""

    status = "not-reproduced"


class CellFailed(BugbookError):
    """A cell failed in a way that nobody expected."""


class Unsupported(BugbookError):
    """The case cannot run on this system."""

    status = "skipped"


class Uninstallable(BugbookError):
    """No set of wheels meets the requirements. The network and the disk are not to blame."""


class NotTheBug(BugbookError):
    """A test failed, but in a way that shows a fault of its set-up."""


class SearchInterrupted(KeyboardInterrupt):
    """`report` has what the search had found by then, if it can say."""

    def __init__(self, report: Any) -> None:
        self.report = report
