"""Between a recipe that passes and one that fails, find the packages whose change did it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion

from bugbook.diagnose.subsets import Changes, Subsets
from bugbook.envs.pins import name_of, version_of
from bugbook.system.errors import Uninstallable
from bugbook.trials.evidence import Evidence
from bugbook.trials.recipes import Recipe
from bugbook.trials.verdicts import BAD, GOOD


class Mixtures:
    """Recipes that take some packages from `bad` and the rest from `good`, on one Python.

    A change forces another where the packages' own requirements would be broken without it.
    """

    def __init__(self, evidence: Evidence, good: Recipe, bad: Recipe, width: int = 1) -> None:
        self.good, self.bad, self._evidence = good, bad, evidence
        names = sorted({*good.lines, *bad.lines})
        self.changed = [name for name in names if good.versions.get(name) != bad.versions.get(name)]
        self._needs = {side: list(self._requirements(side)) for side in (good, bad)}
        forces = defaultdict(set)
        for name, need in self._needs[bad]:
            if name in self.changed and not _meets(good, need):
                forces[name].add(name_of(need.name))
        for name, need in self._needs[good]:
            if name in self.changed and not _meets(bad, need):
                forces[name_of(need.name)].add(name)
        self.subsets = Subsets(forces, self._fail, width)

    def recipe(self, changes: Iterable[str]) -> Recipe:
        return self.good.taking(changes, self.bad)

    def culprits(self, odds: Mapping[str, float]) -> list[str]:
        if not self.changed:
            return []
        return self.subsets.smallest({name: odds.get(name, 1) for name in self.changed})

    def respects(self, recipe: Recipe) -> bool:
        """Whether it meets the requirements of those of its packages that come from either side."""
        return all(
            _meets(recipe, need)
            for side, needs in self._needs.items()
            for name, need in needs
            if recipe.versions.get(name) == side.versions.get(name)
        )

    def _requirements(self, side: Recipe) -> Iterator[tuple[str, Requirement]]:
        """Those that hold on that side. One that a user has lived without binds no mixture."""
        python = {"python_version": side.minor, "python_full_version": side.python}
        for name, lines in self._evidence.engine.run(side).needs.items():
            for line in lines if name in side.lines else ():
                with suppress(InvalidRequirement):
                    need = Requirement(line)
                    if (not need.marker or need.marker.evaluate(python)) and _meets(side, need):
                        yield name, need

    def _fail(self, sets: Sequence[Changes]) -> list[bool]:
        engine = self._evidence.engine
        recipes = list(map(self.recipe, sets))
        for recipe in recipes:
            engine.start(recipe)
        verdicts = list(map(self._evidence.steady_verdict, recipes))
        for changes, verdict in zip(sets, verdicts, strict=True):
            moves = [
                f"{name} to {self.bad.versions.get(name, 'absent')}" for name in sorted(changes)
            ]
            names = ", ".join(moves) if len(moves) < 4 else f"{len(moves)} packages"
            engine.say(f"Changing only {names}: {verdict.outcome}")
        return [verdict.outcome == BAD for verdict in verdicts]


class Pair(NamedTuple):
    """Recipes on one Python that pass and fail, if such were found."""

    good: Recipe | None
    bad: Recipe | None
    python_matters: bool = False


def on_one_python(evidence: Evidence, good: Recipe, bad: Recipe) -> Pair:
    if good.interpreter == bad.interpreter:
        return Pair(good, bad)
    # Without a wheel for the other Python, a build would take long and seldom work.
    bad_moved = replace(bad, interpreter=good.interpreter, source=False)
    good_moved = replace(good, interpreter=bad.interpreter, source=False)
    evidence.engine.start(good_moved)
    on_old, on_new = (evidence.steady_verdict(r).outcome for r in (bad_moved, good_moved))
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
        lowest = ["--resolution=lowest-direct"]
        raised = evidence.engine.resolver.resolve(floors, bad.interpreter, options=lowest)
        if evidence.steady_verdict(raised).outcome == GOOD:
            return Pair(raised, bad)
    return Pair(None, None)


def _meets(recipe: Recipe, need: Requirement) -> bool:
    line = recipe.lines.get(name_of(need.name))
    if not line or not version_of(line):  # One from a URL is taken on trust.
        return bool(line)
    try:
        return need.specifier.contains(version_of(line), prereleases=True)
    except InvalidVersion:
        return True
