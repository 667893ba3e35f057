"""A recipe is a Python and pinned packages: all that a trial installs."""

import functools
import json
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from bugbook.envs import settings
from bugbook.envs.installer import ORIGINS, Origin
from bugbook.envs.pins import name_of, version_of
from bugbook.envs.settings import Indexes


@dataclass(frozen=True)
class Scope:
    """With this, a trial goes on after a cell or a test has failed, and notes how each one ends."""

    only: tuple[str, ...] = ()  # Just these tests, or the cells up to the last of these.
    skip: tuple[str, ...] = ()
    warnings: bool = False  # Note every warning, whatever the filters. That can change the outcome.
    outputs: bool = False  # Keep what each cell shows.


@dataclass(frozen=True)
class Recipe:
    interpreter: Path
    pins: tuple[str, ...]  # Every package, as `name==version` or `name @ URL`.
    edits: tuple[tuple[str, str], ...] = ()  # Files to write in site-packages, as path and text.
    source: bool = field(default=False, compare=False)  # Whether a pin with no wheel is built.
    as_of: str = field(default="", compare=False)  # The moment that it was resolved as of.
    origins: tuple[Origin, ...] = ()  # For the packages whose pin does not decide their files.
    # Those that the inputs name. They supply the tools that a build needs.
    indexes: Indexes = field(default=Indexes(), compare=False)
    builds: tuple[str, ...] = ()  # The --no-binary and --only-binary options of the inputs.
    scope: Scope | None = None  # How the test is run. It has no bearing on what is installed.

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
        """What `installer.install` needs beside the pins."""
        # By name, because :all: would also forbid building the user's own project.
        wheels = [] if self.source else [name for name, x in self.lines.items() if version_of(x)]
        options = [*self.builds, *(f"--only-binary={name}" for name in wheels)]
        if self.indexes != Indexes():
            options.append(f"--config-file={settings.Settings(self.indexes).file()}")
        return [*options, ORIGINS + json.dumps(self.origins)]

    @property
    def index_options(self) -> list[str]:
        """For a uv command that a person runs."""
        tied = [f"--index={origin.url}" for origin in self.origins if origin.url]
        return list(dict.fromkeys(self.indexes.options or tied))

    def scoped(self, scope: Scope | None) -> "Recipe":
        return self if scope == self.scope else replace(self, scope=scope)

    def differences(self, other: "Recipe") -> list[str]:
        return sorted({name for name, _ in self.versions.items() ^ other.versions.items()})

    def taking(self, names: Iterable[str], other: "Recipe") -> "Recipe":
        """With these packages as `other` has them. Those that it lacks are left out."""
        taken = {name: other.lines.get(name, "") for name in names}
        origins = [origin for origin in self.origins if origin.name not in taken]
        origins += [origin for origin in other.origins if origin.name in taken]
        return replace(
            self,
            pins=tuple(sorted(filter(None, (self.lines | taken).values()))),
            source=self.source or other.source,
            as_of="",
            origins=tuple(sorted(origins)),
            indexes=other.indexes.as_extras().before(self.indexes),
        )


@functools.cache
def full_version(interpreter: Path) -> str:
    said = subprocess.check_output([interpreter, "--version"], env=settings.for_pip(), text=True)
    return said.split()[1]
