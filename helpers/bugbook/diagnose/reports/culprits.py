"""What `blame` found, as data and as text."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from bugbook.diagnose.reports.render import INTERRUPTED, Block, Code, Report, Table
from bugbook.system.secrets import redact
from bugbook.system.text import counted, listed

HEADINGS = ("package", "old", "new", "last good", "first bad")
MOST_SHOWN = 10


@dataclass
class Culprit:
    package: str
    old: str | None  # None where it is not installed on that side.
    new: str | None
    last_good: str | None
    first_bad: str | None
    undecided: Sequence[str] = ()
    forces: Sequence[str] = ()  # The packages that had to change with it.
    error: str = ""
    where: str | None = None  # The innermost line of the user's own code, and then its text.
    code: str | None = None
    tests: Sequence[str] = ()
    warning: str | None = None
    other_errors: Sequence[str] = ()  # Of its other tests.

    def row(self) -> list[str]:
        versions = (self.old, self.new, self.last_good, self.first_bad)
        return [self.package, *(version or "absent" for version in versions)]

    def heading(self) -> str:
        return (
            f"{self.package} {self.first_bad}" if self.first_bad else f"the loss of {self.package}"
        )

    def details(self) -> Code:
        noun = "cell" if self.tests and self.tests[0].startswith("cell ") else "test"
        lines: list[str | None] = [f"{self.where}: {self.code}" if self.code else "", self.error]
        lines += [self.warning and f"{self.last_good} warns: {self.warning}"]
        lines += [f"Also {error}" for error in self.other_errors[:MOST_SHOWN]]
        if len(self.other_errors) > MOST_SHOWN:
            lines.append(f"and {counted(len(self.other_errors) - MOST_SHOWN, 'other error')}")
        broken = f"{counted(len(self.tests), noun)}: {listed(self.tests)}"
        return Code(f"{self.heading()} breaks {broken}", "\n".join(f"  {x}" for x in lines if x))


@dataclass(repr=False)
class Blame(Report):
    status: str  # "found", "passes" (on NEW), "fails" (on OLD too), "unsure" or "interrupted".
    changed: int = 0  # How many packages differ.
    pythons: list[str] = field(default_factory=list)
    culprits: list[Culprit] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    traceback: str = ""
    pins: list[str] = field(default_factory=list)  # Of the run that proves the constraints.
    python: str | None = None  # Of that run.
    failed_before: list[str] = field(default_factory=list)
    errors_before: dict[str, str] = field(default_factory=dict)
    command: str | None = None  # Runs the test as it was proven, with uv alone.

    def end(self, status: str, *notes: str) -> None:
        """Without an answer that a run has proven."""
        self.status = status
        self.notes[:0] = notes

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def parts(self) -> list[Block]:
        lines = list(self.notes)
        if self.status == "interrupted":
            lines.insert(0, INTERRUPTED)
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
        if self.pythons:
            lines.append("OLD ran on Python {}, and NEW on Python {}.".format(*self.pythons))
        left_out = [f"  {name}: {error}" for name, error in self.errors_before.items()]
        left_out[MOST_SHOWN:] = [f"  and {len(left_out) - MOST_SHOWN} more"] * (
            len(left_out) > MOST_SHOWN
        )
        among = f", of {self.changed} packages that differ" if self.changed > 1 else ""
        what = "The rest of the test" if self.failed_before else "The test"
        how = "To run it so:"
        if self.python and self.python != self.pythons[1]:
            how = f"These cannot be used on Python {self.pythons[1]}. To run it on {self.python}:"
        constraints = "\n".join(f"  {redact(line)}" for line in self.constraints)
        return [
            Code("The failure:", "" if self.culprits else self.traceback),
            Table(f"To blame{among}:", [culprit.row() for culprit in self.culprits], HEADINGS),
            *(culprit.details() for culprit in self.culprits),
            Code("Left out, because these fail on OLD too:", "\n".join(left_out)),
            lines,
            Code(f"{what} passes with everything else new, and:", constraints),
            Code(how, f"  {self.command}" if self.command else "", "sh"),
        ]
