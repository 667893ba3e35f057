"""The search of `blame`: find the upgrades that broke a test, and hold them back."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import dropwhile
from pathlib import Path

from packaging.version import Version

from bugbook.diagnose import undeclared, walk
from bugbook.diagnose.mixtures import Mixtures, mixtures_of, on_one_python
from bugbook.diagnose.reports.culprits import Blame, Culprit
from bugbook.envs.pins import name_of, version_of
from bugbook.system.errors import NotTheBug, Uninstallable
from bugbook.trials import ends
from bugbook.trials.attempts import Outcome
from bugbook.trials.engine import Engine
from bugbook.trials.evidence import PASSES, Evidence
from bugbook.trials.recipes import Recipe
from bugbook.trials.verdicts import BAD, GOOD, SKIP

MOST_CAUSES = 10
EDITABLE = (
    "Your project was installed in editable mode. If its tests need an ordinary install, build "
    "its wheel and give that to --with."
)
# How much likelier a package is to be the culprit than one that the test never imported.
IN_THE_TRACEBACK, IMPORTED_THERE, IMPORTED = 2000, 1000, 100
IMPORT = re.compile(rb"(?m)^\s*(?:from|import) (\w+)")


class Blamer:
    def __init__(self, engine: Engine, old_label: str, new_label: str) -> None:
        self._engine, self._old_label, self._new_label = engine, old_label, new_label
        self._evidence = Evidence(engine)  # Of the cause that is being looked for.
        self._early: Mixtures | None = None

    async def run(self) -> Blame:
        engine, (old, new) = self._engine, await self._ends()
        changed = {name for name, _ in old.versions.items() ^ new.versions.items()}
        report = Blame("found", len(changed), [old.python, new.python])
        engine.say(f"Packages that differ: {report.changed}")
        if not await self._evidence.learn(new, self._new_label, old):
            runs = self._evidence.runs(new)
            return report.ending("passes", f"The test passes on {self._new_label}, in {runs} runs.")
        report.traceback = self._evidence.judge.traceback
        if not report.traceback:
            detail = (await self._evidence.verdict(new)).detail
            report.notes.append(f"The test raises no error on {self._new_label}, but it {detail}.")
        if (verdict := await self._evidence.steady_verdict(old)).outcome != GOOD:
            how = "in the same way" if verdict.outcome == BAD else f"too ({verdict.detail})"
            said = f"The test fails on {self._old_label} {how}, so no upgrade can be blamed."
            return report.ending("fails", said, *([EDITABLE] if engine.inputs.projects else []))
        for _ in range(MOST_CAUSES):
            held = await self._hold_back_one_cause(old, new, report)
            if not held or self._evidence.doubts:
                break
            constraints = " ".join(report.constraints)
            engine.say(f"Likely, but unconfirmed: {constraints}")
            engine.start(held, min(engine.jobs, 1 + PASSES))
            verdict = await self._evidence.confirm(held)
            engine.say(f"With {constraints} and all else new: {verdict.outcome}")
            if verdict.outcome == GOOD and not self._evidence.doubts:
                report.pins = list(held.pins)
                return report
            new, self._evidence = held, Evidence(engine)
            try:
                if not await self._evidence.learn(new, "the rest of the upgrade", old):
                    break
            except NotTheBug as error:
                report.notes.append(f"{error}.")
                break
        said = "No set of constraints was seen to make the test pass."
        return report.ending("unsure", *self._evidence.doubts[:1], said)

    async def _ends(self) -> tuple[Recipe, Recipe]:
        engine = self._engine
        before, after = engine.inputs.sides
        engine.start(listed := await engine.call(ends.recipe, engine.inputs, before))
        new = await engine.call(ends.recipe, engine.inputs, after, listed)
        engine.start(new)
        if engine.jobs > 2 and listed.interpreter == new.interpreter:
            with suppress(Uninstallable):  # Its trial says so.
                self._early = await mixtures_of(self._evidence, listed, new, engine.jobs)
                self._early.start_early(engine.jobs - 2)
        old = await undeclared.supplied(engine, listed)
        # If OLD has such a package and NEW has lost it, that may be the cause.
        return old, await undeclared.supplied(engine, new) if old != listed else new

    async def _hold_back_one_cause(self, old: Recipe, new: Recipe, report: Blame) -> Recipe | None:
        """Adds its culprits and constraints to the report, and returns `new` under those."""
        good, bad, python_matters = await on_one_python(self._evidence, old, new)
        if python_matters:
            report.culprits.append(Culprit("python", *[old.python, new.python] * 2))
        if not good or not bad:
            if not python_matters:
                report.notes.append("No mixture of the two runs on one Python.")
                return None
            version = f"{old.minor}.*" if old.minor != new.minor else old.python
            report.constraints.append(f"python=={version}")
            return replace(new, interpreter=old.interpreter)
        mixtures = self._early
        if not mixtures or (mixtures.good, mixtures.bad) != (good, bad):
            mixtures = await mixtures_of(self._evidence, good, bad, self._engine.jobs)
        odds = await self._engine.read_installed(bad, partial(_odds, await self._engine.run(bad)))
        names = sorted(await mixtures.culprits(odds))
        if not names:
            return None
        found = [await self._culprit(mixtures, name, names) for name in names]
        report.culprits += found
        if len(names) + python_matters > 1:
            together = " and ".join(["python"] * python_matters + names)
            report.notes.append(f"It takes {together} together, so holding back one is enough.")
        constraints, held = await self._held_back(mixtures, found[0])
        kept = [c for c in report.constraints if name_of(c) not in map(name_of, constraints)]
        report.constraints = kept + constraints
        return replace(held, interpreter=new.interpreter)

    async def _culprit(self, mixtures: Mixtures, name: str, names: Sequence[str]) -> Culprit:
        """With the release in which the failure began. `names` are the fewest changes that fail."""
        engine, subsets = self._engine, mixtures.subsets
        old, new = (side.versions.get(name) for side in (mixtures.good, mixtures.bad))
        culprit = Culprit(name, old, new, old, new, (), sorted(subsets.closed([name]) - {*names}))
        if not all(version_of(side.lines.get(name, "")) for side in (mixtures.good, mixtures.bad)):
            return culprit
        assert old and new
        low, high = sorted(map(Version, (old, new)))
        releases = await engine.call(engine.resolver.releases, name)
        inner = [str(r.version) for r in releases if r.regular and low < r.version < high]
        side = [new, *(inner[::-1] if Version(new) == high else inner), old]
        failing = mixtures.failing
        around = [mixtures.recipe(changes) for changes in (failing, subsets.without(name, failing))]
        outcomes = {0: BAD, len(side) - 1: GOOD}

        async def judge(at: int) -> None:
            recipe = await self._with_release(mixtures, around, name, side[at])
            outcomes[at] = (await self._evidence.steady_verdict(recipe)).outcome if recipe else SKIP
            engine.say(f"{name} {side[at]}: {outcomes[at]}")

        async def probe(points: Sequence[int]) -> list[str]:
            await asyncio.gather(*(judge(at) for at in points if at not in outcomes))
            return [outcomes[at] for at in points]

        last = len(side) - 1
        bad, good = await walk.walk(
            [0, last], probe, lambda seen: walk.next_probes(seen, last, engine.jobs)
        )
        assert good
        return replace(
            culprit, last_good=side[good], first_bad=side[bad], undecided=side[bad + 1 : good][::-1]
        )

    async def _with_release(
        self, mixtures: Mixtures, recipes: Sequence[Recipe], name: str, version: str
    ) -> Recipe | None:
        """The first of `recipes` whose other packages allow that release, with what it requires."""
        engine = self._engine
        wheels = [] if engine.options.source else [f"--only-binary={name}"]
        for recipe in recipes:
            with suppress(Uninstallable):
                how = {"prefer": recipe.pins, "options": wheels, "source": True}
                pins = [f"{name}=={version}"]
                own = await engine.call(engine.resolver.resolve, pins, recipe.interpreter, **how)
                if mixtures.respects(changed := recipe.taking(own.lines, own)):
                    return changed
        return None

    async def _held_back(self, mixtures: Mixtures, culprit: Culprit) -> tuple[list[str], Recipe]:
        """All as new as can be: at best, only the culprit stays at its last good release."""
        name, good, bad = culprit.package, culprit.last_good, culprit.first_bad
        new = mixtures.recipe(mixtures.changed)
        held = without = mixtures.recipe(mixtures.subsets.without(name, mixtures.changed))
        bound = []
        if good and bad and all(version_of(side.lines[name]) for side in (new, without)):
            held = await self._with_release(mixtures, [new, without], name, good) or without
            if held.versions[name] == good:
                sign = "<" if Version(good) < Version(bad) else ">"
                bound = [f"{name}{sign}={good}" if culprit.undecided else f"{name}{sign}{bad}"]
        others = sorted({other for other, _ in held.versions.items() ^ new.versions.items()})
        # No release is below 0, so that keeps a package out.
        return bound + [
            held.lines.get(other, f"{other}<0")
            for other in others
            if (other != name or not bound) and (other in held.lines or other == name)
        ], held


def _odds(outcome: Outcome, site_packages: Path) -> Mapping[str, float]:
    # What comes before the test's own first frame is a runner, such as pytest.
    frames = dropwhile(lambda f: not f.own, outcome.failure.frames if outcome.failure else ())
    files = [frame.path for frame in frames if (site_packages / frame.path).is_file()]
    last = (site_packages / files[-1]).read_bytes() if files else b""
    odds = dict.fromkeys(outcome.imported, IMPORTED)
    odds |= dict.fromkeys(map(bytes.decode, IMPORT.findall(last)), IMPORTED_THERE)
    odds |= {file.partition("/")[0].removesuffix(".py"): IN_THE_TRACEBACK for file in files}
    return {
        name: max((odds.get(module, 1) for module in package.modules), default=1)
        for name, package in outcome.packages.items()
    }
