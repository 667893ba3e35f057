"""Hold the culprits back, and leave everything else as new as it can be."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from bugbook.diagnose.boundaries import PYTHON, Boundary
from bugbook.diagnose.needs import between, needs_of
from bugbook.envs.pins import version_of
from bugbook.system.errors import Uninstallable
from bugbook.trials.engine import Engine
from bugbook.trials.recipes import Recipe


class Holding(NamedTuple):
    engine: Engine
    old: Recipe
    new: Recipe

    async def recipe(self, boundaries: Sequence[Boundary]) -> Recipe:
        """NEW with the least change. If nothing else installs, the last recipe that passed."""
        limits = self._tightest(boundaries)
        python = limits.pop(PYTHON, None)
        start = (
            replace(self.new, interpreter=python.good.interpreter, source=False)
            if python
            else self.new
        )
        if held := await self._changed(start, limits.values()):
            return held
        ranges = (await needs_of(self.engine, self.old, self.new)).ranges()
        for name, limit in limits.items():
            ends = [str(side.versions.get(name)) for side in (limit.good, self.old)]
            is_range = limit.is_between_releases and version_of(self.old.lines.get(name, ""))
            ranges[name] = between(name, *ends) if is_range else limit.good.lines.get(name, "")
        wanted = list(filter(None, ranges.values()))
        kept = {name: limit.good.lines.get(name, "") for name, limit in limits.items()}
        prefer = list(filter(version_of, (self.new.lines | kept).values()))
        engine, resolver, day = self.engine, self.engine.resolver, self.engine.inputs.sides[1].day
        minors = sorted(resolver.pythons(None), key=Version, reverse=True)
        older = [m for m in minors if Version(self.old.minor) <= Version(m) < Version(start.minor)]
        for minor in ["", *older]:  # Old releases may have no wheels for NEW's Python.
            with suppress(Uninstallable):
                found = (
                    await engine.call(resolver.interpreter, minor) if minor else start.interpreter
                )
                return await engine.call(resolver.resolve, wanted, found, day, prefer)
        return boundaries[-1].good

    def constraints(
        self, boundaries: Sequence[Boundary], held: Recipe, supplied: Collection[str]
    ) -> list[str]:
        """What turns NEW into `held`. It names the `supplied` packages, which none declares."""
        found = {}
        for name, limit in self._tightest(boundaries).items():
            if name != PYTHON and limit.is_between_releases:
                good, bad = limit.good.versions[name], limit.first_bad
                sign = "<" if Version(good) < Version(str(bad)) else ">"
                found[name] = f"{name}{sign}={good}" if limit.undecided else f"{name}{sign}{bad}"
            elif name != PYTHON:  # No release is below 0, so that keeps a package out.
                found[name] = held.lines.get(name, f"{name}<0")
        is_pinned = not self.engine.inputs.sides[1].day  # Otherwise a resolver moves the others.
        for name in held.differences(self.new):
            if name in supplied or (is_pinned and name in held.lines and name in self.new.lines):
                found.setdefault(name, held.lines[name])
        if held.interpreter != self.new.interpreter:
            found[PYTHON] = (
                f"python=={held.python if held.minor == self.new.minor else held.minor + '.*'}"
            )
        return list(found.values())

    def _tightest(self, boundaries: Sequence[Boundary]) -> dict[str, Boundary]:
        """For each package, the boundary that is nearest to OLD."""
        found: dict[str, Boundary] = {}
        for boundary in boundaries:
            known = found.setdefault(boundary.package, boundary)
            if not boundary.allows(known.good):
                found[boundary.package] = boundary
        return found

    async def _changed(self, recipe: Recipe, limits: Collection[Boundary]) -> Recipe | None:
        """With only the culprits and what they require changed, if the other packages allow it."""
        with suppress(Uninstallable):
            for limit in limits:
                name, needs = limit.package, await needs_of(self.engine, self.old, recipe)
                if not limit.is_between_releases:
                    recipe = recipe.taking([name], limit.good)
                elif not (
                    changed := await needs.with_release(recipe, name, limit.good.versions[name])
                ):
                    return None
                else:
                    recipe = changed
            await self.engine.packages(recipe)
            return recipe if all(limit.allows(recipe) for limit in limits) else None
        return None
