"""Between a recipe that passes and one that fails, find the packages whose change did it."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion

from bugbook.diagnose.subsets import Changes, Subsets
from bugbook.envs.pins import name_of, version_of
from bugbook.system.errors import Uninstallable
from bugbook.trials.evidence import Evidence
from bugbook.trials.recipes import Recipe
from bugbook.trials.reuse import Package
from bugbook.trials.verdicts import BAD, GOOD

Packages = Mapping[str, Package]


class Mixtures:
    """Recipes that take some packages from `bad` and the rest from `good`, on one Python.

    A change forces another where the packages' own requirements would be broken without it.
    """

    def __init__(
        self,
        evidence: Evidence,
        good: Recipe,
        bad: Recipe,
        packages: Sequence[Packages],
        width: int,
        in_step: Collection[str] = (),
    ) -> None:
        """`packages` are those of the two recipes. Those `in_step` only change together."""
        self.good, self.bad, self._evidence = good, bad, evidence
        self.failing = Changes()  # The fewest changes that were seen to fail.
        self._first_round: list[list[str]] = []
        self._told: set[Changes] = set()
        names = sorted({*good.lines, *bad.lines})
        self.changed = [name for name in names if good.versions.get(name) != bad.versions.get(name)]
        self._needs = {
            side: list(_requirements(side, its))
            for side, its in zip((good, bad), packages, strict=True)
        }
        forces = defaultdict(set, {name: {*in_step} & {*self.changed} for name in in_step})
        for name, need in self._needs[bad]:
            if name in self.changed and not _meets(good, need):
                forces[name].add(name_of(need.name))
        for name, need in self._needs[good]:
            if name in self.changed and not _meets(bad, need):
                forces[name_of(need.name)].add(name)
        self.subsets = Subsets(forces, self._fail, width)

    def recipe(self, changes: Iterable[str]) -> Recipe:
        return self.good.taking(changes, self.bad)

    def start_early(self, places: int) -> None:
        """Begin a first round while the bug is still unknown, and nothing points to a package."""
        count = len(self.changed)
        for cut in sorted({count * n // (places + 1) for n in range(places + 1)} - {0}):
            self._first_round.append(self.changed[:cut])
            self._evidence.engine.start(self.recipe(self.subsets.closed(self.changed[:cut])))

    async def culprits(self, odds: Mapping[str, float]) -> list[str]:
        """The changes without which the test was seen to pass. Sets `failing`.

        A change that only keeps the test from failing in another way is no culprit.
        """
        if not self.changed:
            return []
        results = await self._fail(list(map(self.subsets.closed, self._first_round)))
        at = [*results, True].index(True)
        passing, failing = [[], *self._first_round, self.changed][at : at + 2]
        names = await self.subsets.smallest({name: odds.get(name, 1) for name in failing}, passing)
        self.failing = self.subsets.closed(names)
        others = [self.recipe(self.subsets.without(name, self.failing)) for name in names]
        verdicts = await asyncio.gather(*map(self._evidence.steady_verdict, others))
        return [name for name, v in zip(names, verdicts, strict=True) if v.outcome == GOOD]

    def respects(self, recipe: Recipe) -> bool:
        """Whether it meets the requirements of those of its packages that come from either side."""
        return all(
            _meets(recipe, need)
            for side, needs in self._needs.items()
            for name, need in needs
            if recipe.versions.get(name) == side.versions.get(name)
        )

    async def _fail(self, sets: Sequence[Changes]) -> list[bool]:
        evidence, engine = self._evidence, self._evidence.engine
        recipes = list(map(self.recipe, sets))
        is_new = [changes not in self._told for changes in sets]
        self._told.update(sets)
        verdicts = await asyncio.gather(*map(evidence.steady_verdict, recipes))
        for changes, verdict in compress(zip(sets, verdicts, strict=True), is_new):
            moves = [
                f"{name} to {self.bad.versions.get(name, 'absent')}" for name in sorted(changes)
            ]
            names = ", ".join(moves) if len(moves) < 4 else f"{len(moves)} packages"
            engine.say(f"Changing only {names}: {verdict.outcome}")
        return [verdict.outcome == BAD for verdict in verdicts]


async def mixtures_of(
    evidence: Evidence, good: Recipe, bad: Recipe, width: int, in_step: Collection[str] = ()
) -> Mixtures:
    packages = await asyncio.gather(*map(evidence.engine.packages, (good, bad)))
    return Mixtures(evidence, good, bad, packages, width, in_step)


class Pair(NamedTuple):
    """Recipes on one Python that pass and fail, if such were found."""

    good: Recipe | None
    bad: Recipe | None
    python_matters: bool = False


async def on_one_python(evidence: Evidence, good: Recipe, bad: Recipe) -> Pair:
    if good.interpreter == bad.interpreter:
        return Pair(good, bad)
    # Without a wheel for the other Python, a build would take long and seldom work.
    bad_moved = replace(bad, interpreter=good.interpreter, source=False)
    good_moved = replace(good, interpreter=bad.interpreter, source=False)
    verdicts = await asyncio.gather(*map(evidence.steady_verdict, (bad_moved, good_moved)))
    on_old, on_new = (verdict.outcome for verdict in verdicts)
    if on_old == BAD:
        return Pair(good, bad_moved)
    if on_new == GOOD:
        return Pair(good_moved, bad, on_old == GOOD)
    if on_new == BAD or on_old == GOOD:
        return Pair(None, None, True)
    # Neither set installs on the other's Python, so raise the good one as little as will do.
    floors = [
        f"{name}>={version}" for name, line in good.lines.items() if (version := version_of(line))
    ]
    with suppress(Uninstallable):
        engine, lowest = evidence.engine, ["--resolution=lowest-direct"]
        raised = await engine.call(engine.resolver.resolve, floors, bad.interpreter, options=lowest)
        if (await evidence.steady_verdict(raised)).outcome == GOOD:
            return Pair(raised, bad)
    return Pair(None, None)


def _requirements(side: Recipe, packages: Packages) -> Iterator[tuple[str, Requirement]]:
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
