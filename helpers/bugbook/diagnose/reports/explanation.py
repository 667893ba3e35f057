"""What `explain` found, as data, as text and as a patch."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from packaging.version import Version

from bugbook.diagnose.grafts.changes import lines_of, with_docstrings_of
from bugbook.diagnose.reports.render import Block, Code, Report, Table, as_html
from bugbook.system import cache
from bugbook.system.errors import BugbookError
from bugbook.system.text import counted

MOST_SHOWN = 10


@dataclass(repr=False)
class Explanation(Report):
    package: str
    bad: str
    good: str
    status: str = "narrowed"  # Or "proven", or "native".
    changes: list[dict[str, str]] = field(default_factory=list)  # The likeliest first.
    supporting: list[dict[str, str]] = field(default_factory=list)  # What must come with them.
    applies_to: str | None = None  # The release that the proof, and so the diff, was grafted into.
    dependency: str | None = None  # What makes the difference, if the package does not.
    notes: list[str] = field(default_factory=list)
    link: str | None = None
    diff: str = ""  # The whole patch, if it is proven.

    def __post_init__(self) -> None:
        self._code: list[Code] = []  # The diff as it is shown.

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def set_code(
        self, before: Mapping[str, str], changed: Mapping[str, str], whole: Mapping[str, str]
    ) -> None:
        """The files as they were, with `changes` alone, and with `supporting` too."""
        self.diff = unified(before, whole)
        main, code = (
            {file: with_docstrings_of(before.get(file, ""), text) for file, text in files.items()}
            for files in (changed, whole)
        )
        self._code = [Code("", unified(before, main), "diff")]
        folds = {
            "supporting code": unified({**before, **main}, code),
            "docstrings": unified(code, whole),
        }
        for what, diff in folds.items():
            if count := len(re.findall(r"(?m)^(?!\+\+\+ b/|--- (?:a/|/dev/null))[+-]", diff)):
                said = f"The patch also changes {counted(count, 'line')} of {what}."
                self._code.append(Code("", said, folded=diff))

    def summary(self) -> str:
        """The finding in a sentence or two, with no code."""
        fixed = Version(self.good) > Version(self.bad)
        what = f"The fix in {self.good}" if fixed else f"The break in {self.bad}"
        if self.dependency:
            return f"{what} is not in {self.package}'s own code."
        if self.status == "native":
            return f"{what} appears to be in compiled code: the Python changes have no effect."
        if self.status == "narrowed":
            return f"{what} is not proven: no small change to the Python code changed the result."
        first, others = self.changes[0], len(self.changes) - 1
        where = f"{first['name']} ({first['file']})"
        if others:
            names = [change["name"] for change in self.changes[1:]]
            where += f", together with {', '.join(names) if others < 4 else f'{others} more'}"
        if self.applies_to == self.bad:
            proof = f"{self.bad} passes when this code is copied into it from {self.good}"
        else:
            proof = f"{self.good} has the bug when this code is copied into it from {self.bad}"
        return f"{what} is in {where}. {proof}."

    def parts(self) -> list[Block]:
        title = "Changes:" if self.status == "proven" else "Candidates, the likeliest first:"
        return [
            [self.summary()],
            *self._code,
            self.notes,
            Table(title, _rows(self.changes)),
            Table("Grafted with them:", _rows(self.supporting)),
            [f"The project's own account: {self.link}"] if self.link else [],
        ]

    def _repr_html_(self) -> str:
        return as_html(self.parts())

    def write_patch(self, path: Path) -> None:
        check_patch(path)
        effect = "cures the failure" if self.applies_to == self.bad else "brings the failure back"
        where = f"With `patch -p1` in the site-packages of {self.package} {self.applies_to}"
        body = cache.as_bytes(f"{where}, it {effect}.\n\n{self.diff}")
        cache.write(path, _first_line(body) + b"\n" + body)


def check_patch(path: Path) -> None:
    """Refuse to replace any file but a patch of ours that nobody has edited."""
    first, _, body = (path.read_bytes() if path.is_file() else b"").partition(b"\n")
    if path.exists() and first != _first_line(body):
        raise BugbookError(
            f"{path} exists and is not a patch that bugbook wrote, or was edited; choose another"
        )


def _first_line(body: bytes) -> bytes:
    return f"Written by `bugbook explain`. Checksum: {cache.digest(body)}".encode()


def _rows(changes: list[dict[str, str]]) -> list[tuple[str, ...]]:
    more = [("", f"and {len(changes) - MOST_SHOWN} more", "")] if changes[MOST_SHOWN:] else []
    return [*(("", c["name"], c["file"]) for c in changes[:MOST_SHOWN]), *more]


def unified(before: Mapping[str, str], after: Mapping[str, str]) -> str:
    lines: list[str] = []
    for file, text in after.items():
        end = "\t" * (" " in file)  # Or `patch` would take the name to stop at the space.
        names = f"a/{file}{end}" if file in before else "/dev/null", f"b/{file}{end}"
        lines += difflib.unified_diff(lines_of(before.get(file, "")), lines_of(text), *names)
    unended = "\n\\ No newline at end of file\n"
    return "".join(line if line.endswith("\n") else line + unended for line in lines)
