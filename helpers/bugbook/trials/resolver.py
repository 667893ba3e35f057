"""Turn requirements into recipes: choose a Python and a date, and pin every package."""

import copy
import functools
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import chain, filterfalse, islice
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from bugbook.envs import installer, pythons
from bugbook.envs.index import Release, allows, uploaded
from bugbook.envs.pins import name_of, version_of
from bugbook.envs.pythons import MINORS
from bugbook.envs.requirements import Wanted
from bugbook.system.errors import BugbookError, Uninstallable
from bugbook.system.wording import option
from bugbook.trials.origins import Origins
from bugbook.trials.recipes import Recipe, full_version

PYTHONS_TRIED = 3
USUAL_PYTHON = "3.11"
OWN_PYTHON = "{}.{}".format(*sys.version_info)
# A +local version that only says which hardware the public release was built for.
HARDWARE_BUILD = re.compile(r"\+(pt\d+)?(cpu|cu\d|cuda|rocm|xpu)[\w.]*")

_parsed = functools.cache(Requirement)


class Resolver:
    """`wanted` has the indexes, constraints and options that apply to every recipe."""

    def __init__(
        self,
        preferred: str = USUAL_PYTHON,
        requires_python: str = "",
        source: bool = False,
        wanted: Wanted | None = None,
    ) -> None:
        self._preferred, self._requires_python, self.source = preferred, requires_python, source
        self._wanted = wanted or Wanted()
        self._origins = Origins(self._wanted)
        self._side: Wanted | None = None
        self._cache_was_enough = True
        self._undated: set[str] = set()
        self._is_installed = functools.cache(pythons.installed)
        self._interpreters: dict[str, Path | Uninstallable] = {}
        self._lock = threading.Lock()

    def for_side(self, side: Wanted) -> "Resolver":
        """One that also follows OLD or NEW, and knows nothing of the other."""
        other = copy.copy(self)
        other._wanted = copy.deepcopy(self._wanted)
        other._wanted.update(replace(side, constraints=[]))
        other._wanted.notes, other._side = self._wanted.notes, side
        other._origins = Origins(other._wanted, self._origins)
        return other

    def remember(self, recipe: Recipe, side: Wanted) -> Recipe:
        """From now on, take each package of OLD or NEW from where that side has it."""
        self._origins.remember(recipe, side)
        self._wanted.absent += [name for name in side.absent if name not in recipe.lines]
        return recipe

    def note(self, text: str) -> None:
        if text not in self._wanted.notes:
            self._wanted.notes.append(text)

    def releases(self, name: str) -> list[Release]:
        """Oldest version first. A +local version is a release of its own."""
        if not (found := self._origins.releases(name)):
            raise BugbookError(f"unknown package {name!r}: the package index has no release of it")
        return found

    def release(self, pin: str) -> Release | None:
        """The one that `name==version` names, or else the last +local build of that version."""
        version, releases = Version(version_of(pin)), self._origins.releases(name_of(pin))
        builds = (
            r for r in releases[::-1] if r.version.local and Version(r.version.public) == version
        )
        return next((r for r in releases if r.version == version), None) or next(builds, None)

    def available(self, requirements: Sequence[str]) -> list[str]:
        """With the public release in place of a build for some hardware that no index has."""
        found = []
        for item in requirements:
            if HARDWARE_BUILD.search(version_of(item)) and not self.release(item):
                public = HARDWARE_BUILD.sub("", item, count=1).replace("===", "==")
                self.note(
                    f"No index has {name_of(item)} {version_of(item)}, so {version_of(public)} is "
                    "used. To test that build, name its index with --extra-index-url."
                )
                item = public
            found.append(item)
        return found

    def pythons(self, day: datetime | None, requires: str = "", preferred: str = "") -> list[str]:
        """The minor versions that are allowed, with the likeliest to suit that day first."""
        ranked = self._by_age(day, requires, preferred)
        return sorted(ranked, key=lambda m: (_is_too_new(m, day), not self._is_installed(m)))

    def of_its_day(
        self, requirements: Sequence[str], python: str = "", dated: bool = True
    ) -> Recipe:
        """As someone would have got them the day after the newest of the pins came out."""
        errors = []
        for minor, day in self._candidates(requirements, python):
            try:
                return self.resolve(requirements, self.interpreter(minor), day if dated else None)
            except Uninstallable as error:
                errors.append(error)
        if errors and (bare := re.search(r"(\S+) ha(?:s|ve) no usable wheels", str(errors[0]))):
            raise Uninstallable(
                f"no wheel of {bare[1]} for this system; {option('--allow-source')} builds it"
            )
        raise errors[0] if errors else Uninstallable(self._no_wheel(requirements, python))

    def resolve(
        self,
        requirements: Sequence[str],
        interpreter: Path,
        day: datetime | None = None,
        prefer: Sequence[str] = (),
        options: Sequence[str] = (),
        overrides: Sequence[str] = (),
        source: bool = False,
    ) -> Recipe:
        as_of = f"{day:%Y-%m-%dT%H:%M:%SZ}" if day else ""
        builds = tuple(option for option in self._wanted.options if "-binary=" in option)
        source = source or self.source or any(o.startswith("--no-binary") for o in builds)
        source = source or any(" @ " in x and ".whl" not in x for x in requirements)
        constraints = [
            *self._constraints(requirements),
            *(self._side.constraints if self._side else ()),
        ]
        flags = ["--python", str(interpreter), *dict.fromkeys(self._wanted.options), *options]
        flags += [] if source else ["--only-binary=:all:"]
        if day:  # A version that a constraint asks for may be younger than the day.
            young = {name_of(item) for item in constraints if re.match(r"[^;]*(==|~=|>)", item)}
            flags += [f"--exclude-newer={as_of}"]
            flags += [f"--exclude-newer-package={name}=false" for name in young]
        resolve = functools.partial(
            self._origins.resolve,
            requirements,
            prefer=prefer,
            overrides=overrides,
            constraints=constraints,
            excludes=sorted({*self._wanted.absent} - {*map(name_of, requirements)}),
            undated=self._undated,
        )
        # If every package is pinned, an index has nothing to decide, and uv's cache is faster.
        pinned, found = set(map(name_of, filter(version_of, requirements))), None
        could_be_whole = self._cache_was_enough and all(map(version_of, requirements))
        if could_be_whole and not source and not self._origins.tracked:
            with suppress(BugbookError):
                found = resolve([*flags, "--offline"])
        is_cached = bool(found) or not could_be_whole
        if not found or not pinned.issuperset(map(name_of, found[0])):
            found = resolve(flags)
        pins, origins = found
        self._cache_was_enough &= is_cached and pinned.issuperset(map(name_of, pins))
        recipe = Recipe(
            interpreter, pins, (), source, as_of, origins, self._origins.indexes, builds
        )
        for name in self._undated.intersection(recipe.lines) if day else ():
            self.note(f"The index of {name} gives no upload dates, so no date limits its version.")
        first = requirements[0] if requirements and not self._side else ""
        # ==2.0 selects 2.0+build, but the package under search is wanted release by release.
        is_build = "+" in recipe.versions.get(name_of(first), "")
        plain = is_build and re.fullmatch(r"[^=+]+==[^=+*,]+", first) and self.release(first)
        if plain and not plain.version.local:
            exact = [f"{first.partition('==')[0]}==={plain.version}", *requirements[1:]]
            return self.resolve(exact, interpreter, day, prefer, options, overrides, source)
        return recipe

    def interpreter(self, minor: str) -> Path:
        """One of this minor version that the test's `requires-python` allows."""
        with self._lock:
            if minor not in self._interpreters:
                try:
                    self._interpreters[minor] = self._find(minor)
                except BugbookError as error:
                    self._interpreters[minor] = Uninstallable(str(error).partition(" (")[0])
        if isinstance(found := self._interpreters[minor], Uninstallable):
            raise found
        return found

    def newest_python(self, requirements: Sequence[str]) -> str:
        """The newest installed one that has the wheels, if any."""
        suited = [minor for minor, _ in self._suited(requirements, MINORS)]
        return next(filter(self._is_installed, reversed(suited)), "")

    def _constraints(self, requirements: Sequence[str]) -> Iterator[str]:
        """The shared ones, except any that would hide a release which is asked for exactly."""
        pinned = {name_of(item): version_of(item) for item in requirements}
        for item in self._wanted.constraints:
            version = pinned.get(name_of(item))
            if not version or Requirement(item).specifier.contains(version, prereleases=True):
                yield item
            else:
                self.note(f"The constraint {item} is not applied where another release is tested.")

    def _by_age(self, day: datetime | None, requires: str = "", preferred: str = "") -> list[str]:
        def rank(minor: str) -> tuple[bool, int]:
            return _is_too_new(minor, day), abs(
                int(minor[2:]) - int((preferred or self._preferred)[2:])
            )

        allowed = [m for m in MINORS if allows(self._requires_python, m) and allows(requires, m)]
        return sorted(allowed, key=rank)

    def _find(self, minor: str) -> Path:
        usual = self._wanted.interpreter or self._is_installed(minor) or pythons.find(minor)
        if allows(self._requires_python, full_version(usual)):
            return usual
        request = f"=={minor}.*,{self._requires_python}"
        find = ("python", "find", "--no-project", "--system", request)
        with suppress(BugbookError):
            return Path(installer.uv(*find).strip())
        with suppress(BugbookError):
            installer.uv("python", "install", "--no-bin", request)
            return Path(installer.uv(*find).strip())
        raise Uninstallable(
            f"the test needs Python {self._requires_python}, and the {minor} here is "
            f"{full_version(usual)}. uv could not fetch another, so install one"
        )

    def _suited(
        self, requirements: Sequence[str], minors: Iterable[str]
    ) -> Iterator[tuple[str, datetime | None]]:
        """Pythons that have the wheels, each with the day to resolve as of."""
        for minor in minors:
            firsts = [self._first(item, minor) for item in _constraining(requirements)]
            if all(firsts) and allows(self._requires_python, minor):
                days = [uploaded(r.usable(minor, self.source)) for r in firsts if r]
                # The latest of all the pins, and a day more: companions come out a little apart.
                known = [day for day in days if day]
                yield minor, max(known) + timedelta(1) if known and all(days) else None

    def _candidates(
        self, requirements: Sequence[str], only: str
    ) -> Iterator[tuple[str, datetime | None]]:
        """One at a time, because the first nearly always works."""
        firsts = [self._meeting(requirement)[:1] for requirement in _constraining(requirements)]
        days = [release.uploaded for first in firsts for release in first if release.uploaded]
        day = max(days) + timedelta(1) if days and len(days) == len(firsts) else None
        ranked = [minor for minor in self._by_age(day) if only in ("", minor)]
        minors = chain(filter(self._is_installed, ranked), filterfalse(self._is_installed, ranked))
        return islice(self._suited(requirements, minors), PYTHONS_TRIED)

    def _first(self, requirement: Requirement, minor: str) -> Release | None:
        """The oldest release that meets the requirement on this Python."""
        return next((r for r in self._meeting(requirement) if r.usable(minor, self.source)), None)

    @functools.cache  # noqa: B019 - A resolver lasts for one search.
    def _meeting(self, requirement: Requirement) -> list[Release]:
        releases = self.releases(name_of(requirement.name))
        if version_of(pin := str(requirement)):
            return list(filter(None, [self.release(pin)]))
        return [r for r in releases if requirement.specifier.contains(r.version, prereleases=True)]

    def _no_wheel(self, requirements: Sequence[str], python: str) -> str:
        hint = "" if self.source else f"; {option('--allow-source')} builds it"
        minors = [m for m in ([python] if python else MINORS) if allows(self._requires_python, m)]
        python = python or self._requires_python
        where = f"Python {python} on this system" if python else "this system"
        for requirement in _constraining(requirements):
            if not self._meeting(requirement):
                return f"no release meets {requirement}"
            if not any(self._first(requirement, minor) for minor in minors):
                return f"no wheel of {requirement} for {where}{hint}"
        return "no version of Python suits all the requirements"


def _is_too_new(minor: str, day: datetime | None) -> bool:
    """Python 3.N comes out in October of 2011 + N, and most wheels follow by the spring."""
    return datetime(2012 + int(minor[2:]), 4, 1) > (day or datetime.now())


def _constraining(requirements: Sequence[str]) -> Iterator[Requirement]:
    """Those that ask for particular versions, and so bear on the Python and the date."""
    for requirement in map(_parsed, requirements):
        if requirement.specifier and not requirement.marker:
            yield requirement
