"""What the packages of two recipes require of each other, and so which mixtures are allowed."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from bugbook.envs.pins import name_of, version_of
from bugbook.system.errors import Uninstallable
from bugbook.trials.engine import Engine
from bugbook.trials.recipes import Recipe
from bugbook.trials.reuse import Package


class Needs:
    """`followers` are the packages that one side has only because another package requires them.

    They are no changes of their own. A mixture has each for as long as something in it requires it,
    so a dependency that comes or goes is part of the upgrade that brought or dropped it.
    """

    def __init__(
        self, engine: Engine, good: Recipe, bad: Recipe, packages: Sequence[Mapping[str, Package]]
    ) -> None:
        self._engine, self.good, self.bad = engine, good, bad
        self._needs = {
            side: list(_requirements(side, its))
            for side, its in zip((good, bad), packages, strict=True)
        }
        required = {name_of(need.name) for needs in self._needs.values() for _, need in needs}
        self._dependencies = required - set(map(name_of, engine.inputs.requirements))
        self.followers = (good.lines.keys() ^ bad.lines.keys()) & self._dependencies

    def forced(self) -> Iterator[tuple[str, str]]:
        """Pairs of changes in which the first cannot be made without the second."""
        changed = set(self.good.differences(self.bad))
        for name, need in self._needs[self.bad]:
            if name in changed and not _meets(self.good, need):
                yield name, name_of(need.name)
        for name, need in self._needs[self.good]:
            if name in changed and not _meets(self.bad, need):
                yield name_of(need.name), name

    def pruned(self, recipe: Recipe, kept: Iterable[str] = ()) -> Recipe:
        """Without the followers that nothing in it requires, except those `kept`."""
        needs = list(self._of(recipe))
        present = recipe.lines.keys() - self.followers | set(kept)
        while more := {name_of(need.name) for name, need in needs if name in present} - present:
            present |= more
        return recipe.taking(recipe.lines.keys() - present, Recipe(recipe.interpreter, ()))

    async def with_release(self, recipe: Recipe, name: str, version: str) -> Recipe | None:
        """With that release and what it requires, if the recipe's other packages allow it."""
        engine = self._engine
        wheels = [] if engine.options.source else [f"--only-binary={name}"]
        how = {"prefer": recipe.pins, "options": wheels, "source": True}
        pins = [f"{name}=={version}"]
        others = (need for owner, need in self._of(recipe) if name_of(need.name) == name != owner)
        if all(need.specifier.contains(version, prereleases=True) for need in others):
            with suppress(Uninstallable):
                own = await engine.call(engine.resolver.resolve, pins, recipe.interpreter, **how)
                changed = self.pruned(recipe.taking(own.lines, own), own.lines)
                if all(_meets(changed, need) for _, need in self._of(changed)):
                    return changed
        return None

    def ranges(self) -> dict[str, str]:
        """Requirements that allow the two sides and what lies between, without dependencies."""
        found = {}
        for name, line in self.bad.lines.items():
            other = self.good.lines.get(name, "")
            if not version_of(line):
                found[name] = line
            elif other and name not in self._dependencies:
                found[name] = between(name, version_of(line), version_of(other) or version_of(line))
        return found

    def _of(self, recipe: Recipe) -> Iterator[tuple[str, Requirement]]:
        """The requirements of those of its packages that come from either side."""
        for side, needs in self._needs.items():
            for name, need in needs:
                if recipe.versions.get(name) == side.versions.get(name):
                    yield name, need


async def needs_of(engine: Engine, good: Recipe, bad: Recipe) -> Needs:
    return Needs(engine, good, bad, await asyncio.gather(*map(engine.packages, (good, bad))))


def between(name: str, one: str, other: str) -> str:
    low, high = sorted(map(Version, (one, other)))
    return f"{name}=={one}" if low == high else f"{name}>={low.public},<={high.public}"


def _requirements(
    side: Recipe, packages: Mapping[str, Package]
) -> Iterator[tuple[str, Requirement]]:
    """Those that hold on that side. One that a user has lived without binds no mixture."""
    python = {"python_version": side.minor, "python_full_version": side.python}
    for name, package in packages.items():
        for line in package.needs if name in side.lines else ():
            with suppress(InvalidRequirement):
                need = Requirement(line)
                if (not need.marker or need.marker.evaluate(python)) and _meets(side, need):
                    yield name, need


def _meets(recipe: Recipe, need: Requirement) -> bool:
    line = recipe.lines.get(name_of(need.name))
    if not line or not version_of(line):  # One from a URL is taken on trust.
        return bool(line)
    try:
        return need.specifier.contains(version_of(line), prereleases=True)
    except InvalidVersion:
        return True
