"""What a notebook declares about an environment."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from bugbook.system import cache
from bugbook.system.errors import BugbookError

NAMED = re.compile(r"([A-Za-z0-9][\w.-]*)\s*(\[[^\]]*\])?\s*($|[<>=!~;@(])")
# An optional `name @`, a path or URL, and optional extras.
LOCATED = re.compile(r"(?:([\w.-]+ *(?:\[[\w, -]*\])?) *@ *)?(.+?)(\[[\w, -]*\])?")
ARCHIVE = re.compile(r"\.(whl|zip|tgz|tar(\.\w+)?)$")


def name_of(requirement: str) -> str:
    """The normalised project name; empty for a bare path or URL."""
    found = NAMED.match(requirement)
    return re.sub(r"[-_.]+", "-", found[1]).lower() if found else ""


def version_of(requirement: str) -> str:
    """The version after ==; empty if the requirement allows more than one."""
    found = re.fullmatch(r"[^=<>!~;@]+===?\s*(\d[\w.+!-]*)\s*(;.*)?", requirement)
    return found[1] if found else ""


def split_marker(requirement: str) -> tuple[str, str]:
    """The requirement without its marker, and the marker. A URL may hold a semicolon itself."""
    bare, *marker = re.split(r"\s;|;\s" if "://" in requirement else ";", requirement, maxsplit=1)
    return bare.strip(), "".join(marker).strip()


def located(requirement: str) -> tuple[str, str, str]:
    """Its name, its path or URL, and the extras after that. All empty if it is for an index."""
    parts = LOCATED.fullmatch(requirement)
    if not parts or (name_of(requirement) and not parts[1] and not ARCHIVE.search(parts[2])):
        return "", "", ""
    return parts[1] or "", parts[2], parts[3] or ""


def local_path(place: str) -> Path | None:
    """The path that a path or a `file:` URL stands for. None for any other URL."""
    if place.startswith("file:"):
        return Path(unquote(urlsplit(place).path))
    return Path(place) if place and "://" not in place else None


def applies(marker: str, python: str = "") -> bool:
    """Whether a marker is true on this system, with this full version of Python if one is given."""
    if not marker:
        return True
    from packaging.markers import Marker

    versions = {"python_version": python.rpartition(".")[0], "python_full_version": python}
    try:
        return Marker(marker).evaluate(versions if python else None)
    except (ValueError, KeyError) as error:
        raise BugbookError(f"the marker {marker!r} cannot be evaluated: {error!r}") from None


def checked(requirement: str) -> str:
    """`requirement`, which uv will now read as one requirement and never as an option."""
    requirement = requirement.strip()
    if not requirement or re.search(r"^[-#]|\s-|[\r\n]|\\$", requirement):
        raise BugbookError(f"{requirement!r} is not a requirement; write one like numpy==2.2.2")
    return requirement


def merged(base: Sequence[str], changes: Sequence[str]) -> tuple[str, ...]:
    """`base` with each change in the place of its namesake, or else at the end."""
    return tuple({name_of(item) or item: checked(item) for item in (*base, *changes)}.values())


def in_step(requirements: Sequence[str], version: str) -> list[str]:
    return [requirement.replace("{v}", version) for requirement in requirements]


@dataclass(frozen=True)
class Pins:
    """The first requirement is the library under study; {v} in the others is its version."""

    requirements: tuple[str, ...] = ()
    python: str = "3.11"
    as_of: str = ""
    accelerators: Sequence[str] = ()
    cuda_only: Sequence[str] = ()
    cores: int = 1

    @property
    def library(self) -> str:
        return name_of(self.requirements[0])

    @property
    def version(self) -> str:
        return version_of(self.requirements[0])

    @property
    def expanded(self) -> list[str]:
        return in_step(self.requirements, self.version)

    @property
    def key(self) -> str:
        """Names the lock, and changes when anything that went into the lock does."""
        state = cache.digest(self.expanded, self.python, self.as_of)
        return f"{self.library}-{self.version}-{state}"


OPTIONS = [option.name for option in fields(Pins) if option.name != "requirements"]


def declare(*requirements: str, like: Pins | None = None, **options: Any) -> Pins:
    """`like` supplies each of the OPTIONS that is not given, or is None or ""."""
    if unknown := options.keys() - OPTIONS:
        choices = ", ".join(["like", "device", *OPTIONS])
        raise BugbookError(f"an environment has no option {min(unknown)}; choose from {choices}")
    base = like or Pins()
    given: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list | set) else value
        for name, value in options.items()
        if value not in (None, "")
    }
    pins = replace(base, requirements=merged(base.requirements, requirements), **given)
    if not pins.requirements or not pins.version:
        raise BugbookError("an environment's first requirement must be pinned, as in numpy==2.2.2")
    if not re.fullmatch(r"\d{4}-\d\d-\d\d", str(pins.as_of)):
        raise BugbookError('an environment needs the date of its packages: as_of="2025-01-31"')
    if not isinstance(pins.python, str) or not re.fullmatch(r"3\.\d+", pins.python):
        raise BugbookError(f'python must be a minor version such as "3.11", not {pins.python!r}')
    if not set(pins.accelerators) <= {"cuda", "tpu"}:
        raise BugbookError('accelerators must be a list of "cuda" and "tpu"')
    if isinstance(pins.cuda_only, str):
        raise BugbookError('cuda_only must be a list of packages, such as ["triton"]')
    if not isinstance(pins.cores, int) or pins.cores < 1:
        raise BugbookError(f"cores must be a whole number from 1 up, not {pins.cores!r}")
    return pins
