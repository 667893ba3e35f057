"""What `blame` found, as data and as text."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from bugbook.diagnose import wording
from bugbook.system.secrets import redact
from bugbook.system.text import code_span, escaped, fenced, one_line, printable, table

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
        return [self.package, *(redact(version or "absent") for version in versions)]


@dataclass(repr=False)
class Blame:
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

    def conclusion(self) -> list[str]:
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
        return [one_line(redact(line), 2000) for line in lines]

    def text(self) -> str:
        return self._text(self.conclusion())

    def __repr__(self) -> str:
        return self._text(list(map(wording.for_python, self.conclusion())))

    def _repr_markdown_(self) -> str:
        rows = [HEADINGS, ["---"] * 5, *([*map(code_span, c.row())] for c in self.culprits)]
        parts = [
            self.traceback and f"The failure:\n\n{fenced(self.traceback)}",
            self.culprits
            and f"{self._heading()}\n\n" + "\n".join(f"|{'|'.join(row)}|" for row in rows),
            *(escaped(wording.for_python(line)) for line in self.conclusion()),
            self.constraints
            and f"{self._advice()}\n\n{fenced(redact(chr(10).join(self.constraints)))}",
        ]
        return "\n\n".join(str(part) for part in parts if part)

    def _text(self, conclusion: list[str]) -> str:
        rows = [HEADINGS, *(culprit.row() for culprit in self.culprits)]
        parts = [
            self.traceback and f"The failure:\n{printable(self.traceback)}",
            self.culprits and f"{self._heading()}\n{table(rows)}",
            "\n".join(conclusion),
            self.constraints and "\n  ".join([self._advice(), *map(redact, self.constraints)]),
        ]
        return "\n\n".join(str(part) for part in parts if part)

    def _heading(self) -> str:
        among = f", of {self.changed} packages that differ" if self.changed > 1 else ""
        return f"To blame{among}:"

    def _advice(self) -> str:
        return "The test passes with everything else new, and:"
