"""What `blame` found, as data and as text."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from bugbook.diagnose.reports.render import Block, Code, Report, Table
from bugbook.system.secrets import redact

HEADINGS = ("package", "old", "new", "last good", "first bad")


@dataclass
class Culprit:
    package: str
    old: str | None  # None where it is not installed on that side.
    new: str | None
    last_good: str | None
    first_bad: str | None
    undecided: Sequence[str] = ()
    forces: Sequence[str] = ()  # The packages that had to change with it.

    def row(self) -> list[str]:
        versions = (self.old, self.new, self.last_good, self.first_bad)
        return [self.package, *(version or "absent" for version in versions)]


@dataclass(repr=False)
class Blame(Report):
    status: str  # "found", "passes" (on NEW), "fails" (on OLD too) or "unsure".
    changed: int  # How many packages differ.
    pythons: list[str]
    culprits: list[Culprit] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    traceback: str = ""
    pins: list[str] = field(default_factory=list)  # Of the run that proves the constraints.

    def ending(self, status: str, *notes: str) -> "Blame":
        """Without an answer that a run has proven."""
        self.status, self.constraints = status, []
        self.notes[:0] = notes
        return self

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def parts(self) -> list[Block]:
        lines = list(self.notes)
        for culprit in self.culprits:
            if culprit.forces:
                lines.append(
                    f"{culprit.package} cannot change without {', '.join(culprit.forces)}."
                )
            if culprit.undecided:
                hidden = ", ".join(culprit.undecided)
                lines.append(
                    f"{culprit.package} {hidden} could not be judged, and may be the first bad."
                )
        among = f", of {self.changed} packages that differ" if self.changed > 1 else ""
        constraints = "\n".join(f"  {redact(line)}" for line in self.constraints)
        return [
            Code("The failure:", self.traceback),
            Table(f"To blame{among}:", [culprit.row() for culprit in self.culprits], HEADINGS),
            lines,
            Code("The test passes with everything else new, and:", constraints),
        ]
