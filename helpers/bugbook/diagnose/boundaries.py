"""For one failure, close in from a recipe that passes and one that fails to a single release.

Near recipes are mixed. Those that are years apart do not mix, because old wheels need an old Python
and an old NumPy. So they are first brought near: the likeliest package's releases are tried, each
with everything else as it was on its day.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from packaging.version import Version

from bugbook.diagnose import clues, undeclared, walk
from bugbook.diagnose.mixtures import DoNotMix, Mixtures, mixtures_of, on_one_python
from bugbook.diagnose.needs import Needs, needs_of
from bugbook.envs import pythons
from bugbook.envs.pins import version_of
from bugbook.system.errors import Uninstallable
from bugbook.system.secrets import redact
from bugbook.system.text import one_line
from bugbook.trials.evidence import Evidence
from bugbook.trials.recipes import Recipe
from bugbook.trials.verdicts import BAD, GOOD, SKIP, Verdict

PYTHON = "python"
MOST_WALKS = 5  # Through time, for one failure.
MOST_STEPS = 4  # Of searching again between the two recipes that a search has ended with.


class Boundary(NamedTuple):
    """The test passes on `good` and fails on `bad`, because of `package`."""

    package: str
    good: Recipe
    bad: Recipe
    undecided: Sequence[str] = ()  # The releases between them.
    forces: Sequence[str] = ()

    @property
    def first_bad(self) -> str | None:
        return self.version(self.bad)

    def version(self, recipe: Recipe) -> str | None:
        return recipe.python if self.package == PYTHON else recipe.versions.get(self.package)

    @property
    def is_between_releases(self) -> bool:
        return all(version_of(side.lines.get(self.package, "")) for side in (self.good, self.bad))

    def allows(self, recipe: Recipe) -> bool:
        """Whether the recipe has the package on the good side."""
        good, bad, its = map(self.version, (self.good, self.bad, recipe))
        is_release = self.is_between_releases and version_of(recipe.lines.get(self.package, ""))
        if not good or not bad or not its or not (is_release or self.package == PYTHON):
            return its == good
        return its == good or (Version(its) < Version(good)) == (Version(good) < Version(bad))


class Locator:
    """`withheld` are the packages whose absence may be the cause, so that none is supplied."""

    def __init__(
        self, evidence: Evidence, withheld: Collection[str], early: Mixtures | None
    ) -> None:
        self._evidence, self._engine = evidence, evidence.engine
        self._withheld, self._early = withheld, early
        self._walked: list[str] = []

    async def boundaries(
        self, good: Recipe, bad: Recipe, steps: int = MOST_STEPS
    ) -> list[Boundary]:
        """Several if it takes them together to fail. None if nothing could be proven."""
        odds = await clues.odds(self._evidence, good, bad)
        while True:
            changed = [
                n for n in good.differences(bad) if Boundary(n, good, bad).is_between_releases
            ]
            suspects = sorted(
                (n for n in changed if self._walked.count(n) < 2), key=lambda n: -odds.get(n, 1)
            )
            may_walk = bool(suspects) and len(self._walked) < MOST_WALKS
            pair = await on_one_python(self._evidence, good, bad)
            python = [await self._python(good, bad)] if pair.python_matters else []
            if pair.good and pair.bad:
                mixtures = await self._mixtures(pair.good, pair.bad)
                mixtures.is_strict = may_walk and len(self._walked) < 2
                with suppress(DoNotMix):
                    names = sorted(await mixtures.culprits(odds))
                    found = [await self._release(mixtures, name, steps) for name in names]
                    if any(found):
                        return [*python, *chain(*found)]
            if python or not may_walk:
                return python
            exact = (name := suspects[0]) in self._walked
            self._walked.append(name)
            if not exact:
                self._engine.say(f"Trying releases of {name}, each with the packages of its day")
            needs = await needs_of(self._engine, good, bad)
            nearer = await self._walk(Boundary(name, good, bad), needs, (), exact=exact)
            good, bad = nearer.good, nearer.bad

    async def _mixtures(self, good: Recipe, bad: Recipe) -> Mixtures:
        if self._early and (self._early.good, self._early.bad) == (good, bad):
            return self._early
        return await mixtures_of(self._evidence, good, bad, self._engine.jobs)

    async def _release(self, mixtures: Mixtures, name: str, steps: int) -> list[Boundary]:
        """`name` is a change without which the failing mixture passes."""
        around = [mixtures.recipe(mixtures.failing), mixtures.without(name)]
        whole = Boundary(name, around[1], around[0])
        if not whole.is_between_releases:
            return [whole]
        found = await self._walk(whole, mixtures.needs, around)
        same_python = found.good.interpreter == found.bad.interpreter
        if same_python and found.good.differences(found.bad) == [name]:
            return [found]
        inner = await mixtures_of(self._evidence, found.good, found.bad, 1)
        others = sorted({*inner.changed} - {name})
        is_one_change = same_python and inner.subsets.closed([name]).issuperset(others)
        if not is_one_change and steps and found != whole:
            return await self.boundaries(found.good, found.bad, steps - 1)
        # It may be one of the packages that this release brings along.
        for other in others if same_python else ():
            if (its := Boundary(other, found.good, found.bad)).is_between_releases:
                its = await self._walk(its, inner.needs, [found.bad, found.good], dated=False)
                if name not in its.good.differences(its.bad):
                    return [its]
        return [found._replace(forces=[n for n in others if n in inner.subsets.closed([name])])]

    async def _walk(
        self,
        ends: Boundary,
        needs: Needs,
        around: Sequence[Recipe],
        dated: bool = True,
        exact: bool = True,
    ) -> Boundary:
        """Try the package's releases between the ends, in the first recipe that can judge each.

        Unless it is to be `exact`, the walk ends when the series is known.
        """
        name, engine = ends.package, self._engine
        old, new = (str(ends.version(side)) for side in (ends.good, ends.bad))
        low, high = sorted(map(Version, (old, new)))
        releases = await engine.call(engine.resolver.releases, name)
        # A series is often withdrawn and released again at once, but the change came with it.
        tried = (
            r for r in releases if r.regular or not (r.version.is_prerelease or r.version.micro)
        )
        inner = [str(r.version) for r in tried if low < r.version < high]
        side = [new, *(inner[::-1] if Version(new) == high else inner), old]
        recipes, seen = {0: ends.bad, len(side) - 1: ends.good}, {0: BAD, len(side) - 1: GOOD}

        async def judge(at: int, may_be_last_good: bool) -> None:
            verdict = Verdict(SKIP, "the other packages do not allow it")
            try:
                async for recipe in self._with_release(name, side[at], needs, around, dated):
                    self._evidence.start(recipe)
                    if may_be_last_good:  # Its warnings will be wanted, and a worker is free.
                        engine.start(self._evidence.listening(recipe))
                    recipes[at], verdict = recipe, await self._evidence.steady_verdict(recipe)
                    if verdict.outcome != SKIP:
                        break
            except Uninstallable as error:
                verdict = (
                    verdict
                    if at in recipes
                    else Verdict(SKIP, f"will not install: {redact(str(error))}")
                )
            seen[at] = verdict.outcome
            if at in recipes or dated:
                engine.say(f"{name} {side[at]}: {verdict.outcome}  {one_line(verdict.detail, 80)}")

        while True:
            points = series = walk.next_series(seen, side, engine.jobs)
            if not series:
                # A library may have changed its error since. Then the release that fails right
                # after the good one, at the same line, is the one that broke the test.
                at = max(at for at in seen if at < (walk.boundary(seen)[1] or 0))
                if seen[at] == SKIP and at in recipes and await self._evidence.accept(recipes[at]):
                    seen[at] = BAD
                points = walk.next_in_series(seen, side, engine.jobs) if exact else []
            if not points:
                break
            has_room = bool(around) and len(points) < engine.jobs
            if has_room and not series:
                engine.start(self._evidence.listening(recipes[walk.boundary(seen)[1] or 0]))
            await asyncio.gather(*(judge(at, has_room and len(series) == 1) for at in points))
        bad, good = walk.boundary(seen)
        assert good
        return Boundary(name, recipes[good], recipes[bad], side[bad + 1 : good][::-1])

    async def _with_release(
        self, name: str, version: str, needs: Needs, around: Sequence[Recipe], dated: bool
    ) -> AsyncIterator[Recipe]:
        """Recipes that have this release, the least changed first."""
        for recipe in around:
            if changed := await needs.with_release(recipe, name, version):
                yield changed
        if dated:
            wanted = [f"{name}=={version}", *(v for k, v in needs.ranges().items() if k != name)]
            recipe = await self._engine.call(self._engine.resolver.of_its_day, wanted)
            trial, withheld = recipe.scoped(self._evidence.scope), self._withheld
            trial = await undeclared.supplied(self._engine, trial, lambda n: n not in withheld)
            yield trial.scoped(None)

    async def _python(self, good: Recipe, bad: Recipe) -> Boundary:
        """Tries the installed Pythons between the two."""
        low, high = sorted(int(side.minor[2:]) for side in (good, bad))
        minors = [f"3.{minor}" for minor in range(low + 1, high)]
        found = Boundary(PYTHON, good, bad)
        for minor in minors if int(good.minor[2:]) == low else minors[::-1]:
            interpreter, outcome = pythons.installed(minor), SKIP
            for side in (bad, good):
                if interpreter and outcome == SKIP:
                    moved = replace(side, interpreter=interpreter, source=False)
                    outcome = (await self._evidence.steady_verdict(moved)).outcome
            if outcome == BAD:
                return found._replace(bad=moved)
            if outcome == GOOD:
                found = Boundary(PYTHON, moved, bad)
            else:
                found = found._replace(undecided=[*found.undecided, minor])
        return found
