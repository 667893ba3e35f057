"""What a trial can say of a bug."""

from typing import NamedTuple

from bugbook.kernel.sameness import Likeness

GOOD, BAD, SKIP = "good", "bad", "skip"


class Verdict(NamedTuple):
    outcome: str  # GOOD, BAD or SKIP.
    detail: str  # One line, with secrets masked.
    likeness: Likeness | None = None
