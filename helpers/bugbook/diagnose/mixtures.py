"""Between a recipe that passes and one that fails, find the packages whose change did it."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from bugbook.diagnose.needs import Needs, needs_of
from bugbook.diagnose.subsets import Changes, Subsets
from bugbook.envs.pins import version_of
from bugbook.system.errors import Uninstallable
from bugbook.system.text import listed, one_line
from bugbook.trials.evidence import Evidence
from bugbook.trials.recipes import Recipe
from bugbook.trials.verdicts import BAD, GOOD, SKIP


class DoNotMix(Exception):
    """A mixture failed in another way, most often because the two sides are too far apart."""


class Mixtures:
    """Recipes that take some packages from `bad` and the rest from `good`, on one Python.

    A change forces another where the packages' own requirements would be broken without it.
    Packages that are `in_step` only change together.
    """

    def __init__(
        self, evidence: Evidence, needs: Needs, width: int, in_step: Collection[str] = ()
    ) -> None:
        self.good, self.bad, self.needs, self._evidence = needs.good, needs.bad, needs, evidence
        self.failing = Changes()  # The fewest changes that were seen to fail.
        self.is_strict = False  # Whether to raise DoNotMix.
        self._first_round: list[list[str]] = []
        self._told: set[Changes] = set()
        self.changed = [n for n in self.good.differences(self.bad) if n not in needs.followers]
        self._order = self.changed
        forces = defaultdict(set, {name: {*in_step} & {*self.changed} for name in in_step})
        for name, forced in needs.forced():
            forces[name].add(forced)
        self.subsets = Subsets(forces, self._fail, width)

    def recipe(self, changes: Iterable[str]) -> Recipe:
        return self.needs.pruned(self.good.taking(changes, self.bad))

    def judged_by(self, evidence: Evidence) -> "Mixtures":
        self._evidence = evidence
        return self

    def start_early(self, places: int) -> None:
        """Begin a first round while the bug is still unknown, and nothing points to a package."""
        count = len(self.changed)
        for cut in sorted({count * n // (places + 1) for n in range(places + 1)} - {0}):
            self._first_round.append(self.changed[:cut])
            self._evidence.start(self.recipe(self.subsets.closed(self.changed[:cut])))

    async def culprits(self, odds: Mapping[str, float]) -> list[str]:
        """The changes without which the test was seen to pass. Sets `failing`.

        A change that only keeps the test from failing in another way is no culprit.
        """
        if not self.changed:
            return []
        self._order = sorted(self.changed, key=lambda name: -odds.get(name, 1))
        results = await self._fail(list(map(self.subsets.closed, self._first_round)))
        at = [*results, True].index(True)
        passing, failing = [[], *self._first_round, self.changed][at : at + 2]
        names = await self.subsets.smallest({name: odds.get(name, 1) for name in failing}, passing)
        self.failing = self.subsets.closed(names)
        verdicts = await asyncio.gather(
            *(self._evidence.steady_verdict(self.without(name)) for name in names)
        )
        return [name for name, v in zip(names, verdicts, strict=True) if v.outcome == GOOD]

    def without(self, name: str) -> Recipe:
        """The failing mixture, without that change."""
        return self.recipe(self.subsets.without(name, self.failing))

    async def _fail(self, sets: Sequence[Changes]) -> list[bool]:
        evidence, engine = self._evidence, self._evidence.engine
        recipes = list(map(self.recipe, sets))
        verdicts = await asyncio.gather(*map(evidence.steady_verdict, recipes))
        for changes, verdict in zip(sets, verdicts, strict=True):
            names = [name for name in self._order if name in changes]
            if not names or frozenset(names) in self._told:
                continue
            self._told.add(frozenset(names))
            moves = listed(f"{n} to {self.bad.versions.get(n, 'absent')}" for n in names)
            engine.say(f"Changing only {moves}: {verdict.outcome}  {one_line(verdict.detail, 80)}")
        outcomes = [verdict.outcome for verdict in verdicts]
        if self.is_strict and SKIP in outcomes and BAD not in outcomes:
            raise DoNotMix
        return [outcome == BAD for outcome in outcomes]


async def mixtures_of(
    evidence: Evidence, good: Recipe, bad: Recipe, width: int, in_step: Collection[str] = ()
) -> Mixtures:
    return Mixtures(evidence, await needs_of(evidence.engine, good, bad), width, in_step)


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
    return Pair(None, None)


async def raised(evidence: Evidence, good: Recipe, bad: Recipe) -> Pair:
    """Where neither installs on the other's Python, raise the good one as little as will do."""
    floors = [
        f"{name}>={version}" for name, line in good.lines.items() if (version := version_of(line))
    ]
    with suppress(Uninstallable):
        engine, lowest = evidence.engine, ["--resolution=lowest-direct"]
        moved = await engine.call(engine.resolver.resolve, floors, bad.interpreter, options=lowest)
        if (await evidence.steady_verdict(moved)).outcome == GOOD:
            return Pair(moved, bad)
    return Pair(None, None)
