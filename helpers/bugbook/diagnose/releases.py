"""The releases of the package under search, and the recipe for each."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from bugbook.diagnose import undeclared
from bugbook.envs.pins import in_step, name_of, version_of
from bugbook.system.errors import BugbookError, Uninstallable
from bugbook.system.wording import option
from bugbook.trials.engine import Engine
from bugbook.trials.judge import Judge
from bugbook.trials.recipes import Recipe
from bugbook.trials.verdicts import BAD, GOOD
from bugbook.trials.workers import python_path

LARGE = 200_000_000  # Bytes.


@dataclass(frozen=True)
class Span:
    """Which releases to consider."""

    since: str | None = None
    until: str | None = None
    only: Sequence[str] = ()
    every: bool = False  # Run them all.
    good: str | None = None


class Releases:
    """`requirements` lead with the package as `name=={v}`; `named` is the release in `pin`.

    A case brings its own pins, and the release on which it fails.
    """

    def __init__(self, engine: Engine, pin: str | None) -> None:
        test, inputs = engine.test, engine.inputs
        others: Sequence[str] = ()
        if pins := test.pins:
            pin = pin or pins.requirements[0]
            others = pins.requirements if name_of(pin) == pins.library else pins.expanded
        if not pin:
            raise BugbookError(f"name a release on which {test.name} fails, such as numpy==2.2.2")
        if not name_of(pin) or not version_of(pin):
            raise BugbookError(f"{pin!r} does not name a release; write it like numpy==2.2.2")
        self._engine, self.package = engine, name_of(pin)
        if self.package in inputs.local_names:
            raise BugbookError(
                f"{self.package} is a local project, which would replace every release"
            )
        given = set(map(name_of, inputs.requirements))
        others = [*(item for item in others if name_of(item) not in given), *inputs.requirements]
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
        self.supplied: set[str] = set()  # What some release imports without declaring it.
        self._supplies_all = not test.case  # Otherwise only setuptools.
        self._resolved: dict[tuple[str, str, bool], asyncio.Future[Recipe]] = {}
        self._recipes: dict[tuple[str, str, bool], asyncio.Task[Recipe]] = {}

    def spelled(self, wanted: str) -> str:
        """The release as the index spells it, so that 2.1 finds 2.1.0."""
        pin = f"{self.package}=={wanted}"
        with suppress(InvalidVersion):
            if release := self._engine.resolver.release(self._engine.resolver.available([pin])[0]):
                return str(release.version)
        newest = ", ".join([text for text, r in self._known.items() if r.regular][-5:])
        raise BugbookError(f"unknown release {wanted!r} of {self.package}; the newest are {newest}")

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
                raise BugbookError(
                    f"{version} is not between {option('--from')} and {option('--to')}"
                )
        return versions

    def in_step(self, version: str) -> list[str]:
        return in_step(self.requirements, version)

    def came_before(self, one: str, other: str) -> bool:
        first, second = self._known[one].uploaded, self._known[other].uploaded
        return bool(first and second and first < second)

    @property
    def are_large(self) -> bool:
        """Whether one that is tried in vain costs a long download."""
        return any((file.get("size") or 0) > LARGE for file in self._known[self.named].files)

    def tips(self, versions: Sequence[str]) -> list[str]:
        """Last releases of branches that lived on beside the next, and so may have a backport."""
        major = Version(self.named).major
        return [
            version
            for version, following in pairwise(versions)
            if Version(version).major == major and self.came_before(following, version)
        ]

    def resolve(self, version: str, python: str = "") -> "asyncio.Future[Recipe]":
        """This mostly waits for the index, so it can be begun before it is needed."""
        how = (python or self.python, self.dated)
        if (key := (version, *how)) not in self._resolved:
            of_its_day = self._engine.resolver.of_its_day
            self._resolved[key] = self._engine.call(of_its_day, self.in_step(version), *how)
        return self._resolved[key]

    def recipe(self, version: str, python: str = "") -> "asyncio.Task[Recipe]":
        """This begins its first trial. The result raises Uninstallable if there is no recipe."""

        async def tried(resolved: "asyncio.Future[Recipe]") -> Recipe:
            declared = await resolved
            found = await undeclared.supplied(self._engine, declared, allowed)
            self.supplied |= found.lines.keys() - declared.lines.keys()
            return found

        def allowed(name: str) -> bool:
            return self._supplies_all or name == undeclared.SETUPTOOLS

        if (key := (version, python or self.python, self.dated)) not in self._recipes:
            self._recipes[key] = asyncio.create_task(tried(self.resolve(version, python)))
        return self._recipes[key]

    async def find_what_to_supply(self, versions: Sequence[str]) -> None:
        """A missing import is supplied, unless it is the only failure of these, and so the bug."""
        engine = self._engine
        recipes = await asyncio.gather(*map(self.required, versions))
        declared = await asyncio.gather(*map(self.resolve, versions))
        if self.supplied <= {undeclared.SETUPTOOLS} or recipes == declared:
            return
        judge = Judge(engine.test, engine.options.match)
        outcomes = [await engine.run(recipe) for recipe in (*recipes, *declared)]
        is_named = any(judge(outcome).outcome == BAD for outcome in outcomes[len(recipes) :])
        if is_named or all(judge(each).outcome == GOOD for each in outcomes[: len(recipes)]):
            self._supplies_all = False
            self._recipes.clear()
            self.supplied &= {undeclared.SETUPTOOLS}

    async def required(self, version: str) -> Recipe:
        """The recipe of a release that the user named, which must be one that can be tested."""
        try:
            recipe = await self.recipe(version)
        except Uninstallable as error:
            raise BugbookError(f"{self.package} {version} cannot be tested: {error}") from None
        test, package = (
            self._engine.test,
            (await self._engine.run(recipe)).packages.get(self.package),
        )
        modules = package.modules - {"test", "tests"} if package and not test.case else ()
        for folder in (test.imports_from, *map(Path, python_path())):
            for path in (Path(folder, name) for name in sorted(modules) if name.isidentifier()):
                if path.with_suffix(".py").is_file() or (path / "__init__.py").is_file():
                    self._engine.forget()
                    shadow = os.path.relpath(path)
                    raise BugbookError(
                        f"{shadow} would be imported in place of every release; move it"
                    )
        return recipe
