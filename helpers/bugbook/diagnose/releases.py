"""The releases of the package under search, and the recipe for each."""

import re
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from bugbook.envs.pins import in_step, name_of, version_of
from bugbook.system.errors import BugbookError, Uninstallable
from bugbook.trials.engine import Engine
from bugbook.trials.recipes import Recipe

NEEDS_SETUPTOOLS = re.compile(r"\b(pkg_resources|setuptools|distutils)\b")
SMALL = 50_000_000  # Bytes.


@dataclass(frozen=True)
class Span:
    """Which releases to consider."""

    since: str | None = None
    until: str | None = None
    only: Sequence[str] = ()
    every: bool = False  # Run them all.
    good: str | None = None


class Releases:
    """`requirements` lead with the package as `name=={v}`; `named` is the release in `pin`."""

    def __init__(self, engine: Engine, pin: str, others: Sequence[str] = ()) -> None:
        if not name_of(pin) or not version_of(pin):
            raise BugbookError(f"{pin!r} does not name a release; write it like numpy==2.2.2")
        self._engine, self.package = engine, name_of(pin)
        if self.package in engine.local_names:
            raise BugbookError(
                f"{self.package} is a local project, which would replace every release"
            )
        given = set(map(name_of, engine.requirements))
        others = [*(item for item in others if name_of(item) not in given), *engine.requirements]
        try:
            own = [
                Requirement(item)
                for item in in_step([pin, *others], "1")
                if name_of(item) == self.package
            ]
        except InvalidRequirement as error:
            raise BugbookError(f"not a requirement: {' '.join(str(error).split())}") from None
        extras = ",".join(sorted({extra for item in own for extra in item.extras}))
        rest = [item for item in others if name_of(item) != self.package]
        self.requirements = [f"{self.package}{extras and f'[{extras}]'}=={{v}}", *rest]
        self._known = {str(r.version): r for r in engine.resolver.releases(self.package)}
        self.named = self.spelled(version_of(pin))
        self.dated, self.python = True, ""  # How recipes are resolved from now on.
        self._recipes: dict[tuple[object, ...], Future[Recipe]] = {}
        self._lock = threading.Lock()

    def spelled(self, wanted: str) -> str:
        """The release as the index spells it, so that 2.1 finds 2.1.0."""
        try:
            public = Version(Version(wanted).public)
            return next(text for text, r in self._known.items() if r.version == public)
        except (InvalidVersion, StopIteration):
            newest = ", ".join([text for text, r in self._known.items() if r.regular][-5:])
            raise BugbookError(
                f"unknown release {wanted!r} of {self.package}; the newest are {newest}"
            ) from None

    def within(self, span: Span) -> list[str]:
        low, high, good = (
            self.spelled(v) if v else None for v in (span.since, span.until, span.good)
        )
        named = {self.named, low, high, good, *map(self.spelled, span.only)}
        versions = [
            text
            for text, release in self._known.items()
            if (text in named or (release.regular and not span.only))
            and Version(low or "0.dev0") <= release.version
            and (not high or release.version <= Version(high))
        ]
        for version in filter(None, (self.named, good)):
            if version not in versions:
                raise BugbookError(f"{version} is not between --from and --to")
        return versions

    def in_step(self, version: str) -> list[str]:
        return in_step(self.requirements, version)

    def came_before(self, one: str, other: str) -> bool:
        first, second = self._known[one].uploaded, self._known[other].uploaded
        return bool(first and second and first < second)

    def is_small(self, version: str) -> bool:
        """Whether it costs little to download in vain. Not all indexes give sizes."""
        return all(0 < (file.get("size") or 0) < SMALL for file in self._known[version].files)

    def tips(self, versions: Sequence[str]) -> list[str]:
        """Last releases of branches that lived on beside the next, and so may have a backport."""
        major = Version(self.named).major
        return [
            version
            for version, following in pairwise(versions)
            if Version(version).major == major and self.came_before(following, version)
        ]

    def prepare(self, version: str, python: str = "", more: tuple[str, ...] = ()) -> Future[Recipe]:
        """Resolving mostly waits for the index, so it goes on beside the trials."""
        how = (python or self.python, self.dated)
        with self._lock:
            if (key := (version, more, *how)) not in self._recipes:
                wanted = [*self.in_step(version), *more]
                self._recipes[key] = self._engine.meanwhile(
                    self._engine.resolver.of_its_day, wanted, *how
                )
            return self._recipes[key]

    def start(self, version: str) -> None:
        """Have its trial begin as soon as it is resolved."""

        def begin(resolved: Future[Recipe]) -> None:
            if not resolved.cancelled() and not resolved.exception():
                with suppress(RuntimeError):  # The search has ended meanwhile.
                    self._engine.start(resolved.result())

        self.prepare(version).add_done_callback(begin)

    def recipe(self, version: str, python: str = "") -> Recipe:
        """Raises Uninstallable if there is none. This runs its first trial."""
        recipe = self.prepare(version, python).result()
        failure = self._engine.run(recipe).failure
        # Until Python 3.12 every virtualenv had it, so packages used it without saying.
        had_it = Version(recipe.minor) < Version("3.12") and "setuptools" not in recipe.lines
        if had_it and failure and NEEDS_SETUPTOOLS.search(failure.message):
            with suppress(Uninstallable):
                return self.prepare(version, recipe.minor, ("setuptools",)).result()
        return recipe
