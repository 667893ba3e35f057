"""What came of one run of a test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from bugbook.kernel.failures import Failure
from bugbook.trials.reuse import Package

WHOLE = ""  # Names the part that is a whole script, or else all that is not in any test.


class Warned(NamedTuple):
    category: str
    message: str
    source: str  # The file that Python names in the warning.
    file: str  # With `number`, the innermost line of the user's own code that was running.
    number: int


@dataclass(frozen=True)
class Outcome:
    """Raw text, with paths as the user knows them. Mask it before it is shown."""

    failure: Failure | None = None  # The first.
    obstacle: str = ""  # Why the test was never reached.
    out: str = ""
    err: str = ""
    seconds: float = 0.0
    device: str = "cpu"
    lacks: str = ""  # A file that the failure names, and that was left out of the copy.
    denied: Sequence[str] = ()  # The paths that it was not allowed to write to, as it knew them.
    read: Sequence[str] = ()  # The user's files that its Python code opened.
    imported: Sequence[str] = ()  # Top-level modules.
    not_found: Sequence[str] = ()  # Those that it tried to import in vain.
    traced: str = ""  # What `inside/tracer.py` noted.
    packages: Mapping[str, Package] = field(default_factory=dict)
    # The rest comes only with a `Scope`.
    parts: Mapping[str, "Outcome"] = field(default_factory=dict)  # Cells or tests, as they ran.
    warnings: Sequence[Warned] = ()
    shown: Sequence[dict[str, Any]] = ()  # A cell's outputs, as a notebook stores them.

    @property
    def failures(self) -> list[Failure]:
        return list(filter(None, (each.failure for each in (self, *self.parts.values()))))

    @property
    def passed(self) -> bool:
        return not self.failure and not self.obstacle

    def of(self, part: str) -> "Outcome":
        """As if that part were the whole test. A test fails with a file that cannot be imported."""
        if not self.parts or (self.obstacle and part not in self.parts):
            return self
        found = self.parts.get(part)
        if not found:
            others = filter(None, map(self.parts.get, [*enclosing(part), WHOLE]))
            failed = (other for other in others if other.failure)
            found = next(failed, Outcome(obstacle="it did not run"))
        return replace(
            self, failure=found.failure, obstacle=found.obstacle, lacks=found.lacks, parts={}
        )


def enclosing(test: str) -> list[str]:
    """Names that its class, its file and its folders could have, the nearest first."""
    return [test[:n] for n, letter in enumerate(test) if letter in ":/"][::-1]
