"""A recipe is a Python and pinned packages: all that a trial installs."""

import functools
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from bugbook.envs import settings
from bugbook.envs.pins import name_of, version_of


@dataclass(frozen=True)
class Recipe:
    interpreter: Path
    pins: tuple[str, ...]  # Every package, as `name==version` or `name @ URL`.
    edits: tuple[tuple[str, str], ...] = ()  # Files to write in site-packages, as path and text.
    source: bool = field(default=False, compare=False)  # Whether a pin with no wheel is built.
    as_of: str = field(default="", compare=False)  # The moment that it was resolved as of.

    @property
    def python(self) -> str:
        """In full, such as 3.11.7."""
        return full_version(self.interpreter)

    @property
    def minor(self) -> str:
        return self.python.rpartition(".")[0]

    @functools.cached_property
    def lines(self) -> dict[str, str]:
        return {name_of(pin): pin for pin in self.pins}

    @functools.cached_property
    def versions(self) -> dict[str, str]:
        return {
            name: version_of(pin) or pin.partition("@")[2].strip()
            for name, pin in self.lines.items()
        }

    @property
    def options(self) -> list[str]:
        """What `uv pip sync` needs beside the pins."""
        return [] if self.source else ["--only-binary=:all:"]

    def taking(self, names: Iterable[str], other: "Recipe") -> "Recipe":
        """With these packages as `other` has them. Those that it lacks are left out."""
        lines = self.lines | {name: other.lines.get(name, "") for name in names}
        pins = tuple(sorted(filter(None, lines.values())))
        return replace(self, pins=pins, as_of="", source=self.source or other.source)


@functools.cache
def full_version(interpreter: Path) -> str:
    said = subprocess.check_output([interpreter, "--version"], env=settings.for_pip(), text=True)
    return said.split()[1]
