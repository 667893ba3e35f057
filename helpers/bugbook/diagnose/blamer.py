"""The search of `blame`: find the upgrade behind each failure, and hold them all back.

The whole test runs on OLD and on NEW. One failure is then traced to a release, and every other that
begins in the same release is put with it, until none is left. With the culprits held back the whole
test runs again, which shows the failures that the first ones had hidden.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from bugbook.diagnose import clues, findings, undeclared
from bugbook.diagnose.boundaries import Boundary, Locator
from bugbook.diagnose.holding import Holding
from bugbook.diagnose.mixtures import Mixtures, mixtures_of
from bugbook.diagnose.parts import Parts
from bugbook.diagnose.reports.culprits import Blame, Culprit
from bugbook.envs.pins import version_of
from bugbook.kernel.sameness import Likeness, likeness
from bugbook.system.errors import Uninstallable
from bugbook.system.text import counted, one_line
from bugbook.system.wording import option
from bugbook.trials import ends, places
from bugbook.trials.engine import Engine
from bugbook.trials.evidence import PASSES, Evidence
from bugbook.trials.judge import Judge, shown
from bugbook.trials.outcomes import WHOLE, Outcome
from bugbook.trials.recipes import Recipe
from bugbook.trials.verdicts import BAD, GOOD

MOST_SEARCHES = 30
EDITABLE = (
    "Your project was installed in editable mode. If its tests need an ordinary install, build "
    f"its wheel and give that to {option('--with')}."
)


@dataclass
class Cause:
    """One failure, traced."""

    part: str
    evidence: Evidence
    bad: Recipe  # NEW, or NEW with the causes that were known by then held back.
    boundaries: Sequence[Boundary] = ()  # Holding back the first is enough.
    culprits: list[Culprit] = field(default_factory=list)  # None if holding back brought it about.
    was_steady: bool = True  # Whether every run had shown it, so that single passes were believed.


class Blamer:
    def __init__(self, engine: Engine, old_label: str, new_label: str, outputs: bool) -> None:
        self._engine, self._old_label, self._new_label = engine, old_label, new_label
        self.parts = Parts(engine, outputs)
        self.held: Recipe | None = None  # The recipe that has been proven.
        self._report = Blame("interrupted")
        self._causes: list[Cause] = []
        self._unexplained: set[str] = set()
        self._warnings: list[asyncio.Task[None]] = []
        self._early: Mixtures | None = None
        self._searches = 0
        self._lost: set[str] = set()  # What OLD declares and NEW lacks. That may be the cause.
        self._undeclared: set[str] = set()  # What the held recipe had to be supplied with.

    def report(self) -> Blame:
        """What is known so far."""
        found: dict[tuple[str, str | None], Culprit] = {}
        for culprit in (culprit for cause in self._causes for culprit in cause.culprits):
            known = found.setdefault((culprit.package, culprit.first_bad), replace(culprit))
            known.tests = list(dict.fromkeys([*known.tests, *culprit.tests]))
            if known.error != culprit.error:
                known.other_errors = [*known.other_errors, f"{culprit.where}: {culprit.error}"]
        notes = [*self._report.notes, *(note for c in self._causes for note in _notes(c))]
        before = self.parts.failed_before
        return replace(
            self._report,
            culprits=list(found.values()),
            notes=list(dict.fromkeys([*notes, *self.parts.notes])),
            failed_before=[name for name in before if name != WHOLE],
            errors_before={n: shown(f).summary() for n, f in before.items() if n != WHOLE},
        )

    async def run(self) -> Outcome | None:
        """Returns the run of the whole test that proves the constraints, if there is one."""
        report, (self._old, self._new) = self._report, await self._ends()
        report.changed = len(self._old.differences(self._new))
        self._holding = Holding(self._engine, self._old, self._new)
        self._engine.say(f"Packages that differ: {report.changed}")
        held, failing = self._new, await self.parts.failing(self._new)
        if not await (self._trace_all(held, failing) if failing else self._trace_quiet_failure()):
            return None
        while self._causes and self._searches < MOST_SEARCHES:
            before, held = held, await self._hold_back()
            if await self._traced_again(held):
                continue
            if failing := [p for p in await self.parts.failing(held) if p not in self._unexplained]:
                if held == before or not await self._trace_all(held, failing):
                    break
            elif await self._is_confirmed(held):
                await asyncio.gather(*self._warnings)
                self.held, report.pins, report.python = held, list(held.pins), held.python
                report.status, report.constraints = "found", self._constraints(held)
                return await self.parts.rich_run(held)
            elif not await self._traced_again(held):
                break
        await asyncio.gather(*self._warnings)
        doubts = [doubt for cause in self._causes for doubt in cause.evidence.doubts]
        report.end("unsure", *doubts[:1], "No set of constraints was seen to make the test pass.")
        return None

    async def _ends(self) -> tuple[Recipe, Recipe]:
        engine, parts = self._engine, self.parts
        before, after = engine.inputs.sides
        listed = await engine.call(ends.recipe, engine.inputs, before)
        engine.start(listed.scoped(parts.whole))
        new = await engine.call(ends.recipe, engine.inputs, after, listed)
        engine.start(new.scoped(parts.whole))
        self._report.pythons = [listed.python, new.python]
        engine.say(
            f"Running the test as of {self._old_label} on Python {listed.minor}, "
            f"and as of {self._new_label} on Python {new.minor}"
        )
        if engine.jobs > 2 and listed.interpreter == new.interpreter and not parts.whole:
            with suppress(Uninstallable):  # Its trial says so.
                self._early = await mixtures_of(parts.evidence(WHOLE), listed, new, engine.jobs)
                self._early.start_early(engine.jobs - 2)
        old = await self._supplied(listed, lambda name: True)
        self._lost = listed.lines.keys() - new.lines.keys()
        added = old.lines.keys() - listed.lines.keys()
        self._report.notes += undeclared.note(added)
        if added:
            is_open = bool(added - {undeclared.SETUPTOOLS})
            new = await self._supplied(
                new, lambda n: n in added or (is_open and n not in self._lost)
            )
        await parts.learn(old, new)
        return old, new

    async def _supplied(self, recipe: Recipe, allowed: Callable[[str], bool]) -> Recipe:
        whole = recipe.scoped(self.parts.whole)
        return (await undeclared.supplied(self._engine, whole, allowed)).scoped(None)

    async def _trace_quiet_failure(self) -> bool:
        """NEW raises no error of its own. It may print something else, or fail only rarely."""
        report, before = self._report, self.parts.failed_before
        evidence = self.parts.evidence(None)
        if not (await self.parts.run(self._old)).of(WHOLE).passed and not self.parts.passed_before:
            await self._fails_on_old()
        elif await evidence.learn(self._new, self._new_label, self._old, patient=not before):
            if (await evidence.steady_verdict(self._old)).outcome == GOOD:
                if await self._trace(Cause(WHOLE, evidence, self._new)):
                    return True
                detail = (await evidence.verdict(self._new)).detail
                report.end("unsure", f"No upgrade could be shown to cause this: {detail}")
            else:
                await self._fails_on_old(evidence)
        elif before:
            report.end(
                "fails", f"All that fails on {self._new_label} fails on {self._old_label} too."
            )
        else:
            runs = evidence.runs(self._new)
            report.end("passes", f"The test passes on {self._new_label}, in {runs} runs.")
        return False

    async def _fails_on_old(self, evidence: Evidence | None = None) -> None:
        engine, report = self._engine, self._report
        if not evidence:  # This one refuses a test that is at fault itself.
            evidence = Evidence(engine, scope=self.parts.whole)
            if not await evidence.learn(self._new, self._new_label, patient=False):
                return report.end("passes", f"The test passes on {self._new_label}.")
        report.traceback, verdict = evidence.judge.traceback, await evidence.verdict(self._old)
        how = "in the same way" if verdict.outcome == BAD else f"too ({verdict.detail})"
        said = f"The test fails on {self._old_label} {how}, so no upgrade can be blamed."
        report.end("fails", said, *([EDITABLE] if engine.inputs.projects else []))

    async def _trace_all(self, bad: Recipe, failing: Sequence[str]) -> bool:
        """Whether any of these failures was traced."""
        outcome, known = await self.parts.run(bad), len(self._causes)
        pending = list(failing)
        while pending and self._searches < MOST_SEARCHES:
            part = pending.pop(0)
            failure = outcome.of(part).failure
            assert failure
            self._engine.say(
                f"{part or 'The test'} fails: {one_line(shown(failure).summary(), 110)}"
            )
            evidence = await self.parts.reproduced(part, bad)
            if evidence and await self._trace(cause := Cause(part, evidence, bad)):
                pending = await self._others(cause, failing, pending)
            elif evidence:
                alike = [p for p in pending if self.parts.follows(outcome, part, p)]
                pending = [other for other in pending if other not in alike]
                self._unexplained |= {part, *alike}
                self._report.notes.append(
                    f"No upgrade could be shown to cause this failure of {part or 'the test'}: "
                    f"{shown(failure).summary()}"
                )
        if not self._causes:
            self._report.end("unsure")
        return len(self._causes) > known

    async def _trace(self, cause: Cause) -> bool:
        evidence, self._searches = cause.evidence, self._searches + 1
        self._report.traceback = self._report.traceback or evidence.judge.traceback
        cause.was_steady = not evidence.counts[1]
        lacked = await undeclared.lacking(self._engine, cause.bad.scoped(evidence.scope))
        early = self._early.judged_by(evidence) if self._early else None
        locator = Locator(evidence, {*self._lost, *lacked}, early)
        good = await self._nearest_good(cause)
        cause.boundaries = await locator.boundaries(good, cause.bad) if good else []
        if not cause.boundaries:
            return False
        if not await self._comes_of_holding_back(cause):
            detail = (await evidence.verdict(cause.bad)).detail
            for boundary in cause.boundaries:
                culprit = findings.culprit(evidence, boundary, self._old, self._new, detail)
                if not evidence.judge.failure:
                    culprit.where = await findings.first_changed_cell(evidence, boundary)
                    culprit.tests = [culprit.where] if culprit.where else []
                culprit.tests = culprit.tests or [cause.part or self._engine.test.name]
                cause.culprits.append(culprit)
                self._warnings.append(
                    asyncio.create_task(_add_warning(culprit, evidence, boundary))
                )
                self._engine.say(f"Likely, but unconfirmed: {culprit.heading()}")
        self._causes.append(cause)
        return True

    async def _nearest_good(self, cause: Cause) -> Recipe | None:
        """Of the recipes that have passed before, and that hold back what `cause.bad` does."""
        limits = [c.boundaries[0] for c in self._causes if c.boundaries[0].allows(cause.bad)]
        known = [c.boundaries[0].good for c in self._causes] if limits else []
        known = [recipe for recipe in known if all(limit.allows(recipe) for limit in limits)]
        known.sort(key=lambda recipe: len(recipe.differences(cause.bad)))
        for recipe in [*known[:1], self._old]:
            if (await cause.evidence.steady_verdict(recipe)).outcome == GOOD:
                return recipe
        return None

    async def _comes_of_holding_back(self, cause: Cause) -> bool:
        """Whether the failure is only that of an old release beside a new dependency."""
        failure = cause.evidence.judge.failure
        if cause.bad == self._new or not failure:
            return False
        on_new = (await self.parts.run(self._new)).of(cause.part)
        if on_new.passed or (
            on_new.failure and places.is_past(self._engine.test, failure, on_new.failure)
        ):
            return True
        if on_new.failure and likeness(on_new.failure, failure) == Likeness.SAME:
            return False
        packages, modules = await self._engine.packages(cause.bad), set(clues.libraries_in(failure))
        release, blamed = self._engine.resolver.release, cause.boundaries[0]
        held = [
            cause.bad.lines[name]
            for name in cause.bad.differences(self._new)
            if name != blamed.package and name in packages and modules & packages[name].modules
        ]
        if not held or not blamed.is_between_releases:
            return False
        found = [
            await self._engine.call(release, pin)
            for pin in (blamed.bad.lines[blamed.package], *held)
            if version_of(pin)
        ]
        broke, *days = (r.uploaded if r else None for r in found)
        return any(broke and day and day < broke for day in days)

    async def _others(self, cause: Cause, failing: Sequence[str], pending: list[str]) -> list[str]:
        """Add to the cause the other parts that its release breaks. Returns the rest."""
        if len(failing) == 1 or not cause.culprits:
            return []
        boundary, scope = cause.boundaries[0], self.parts.scope(failing)
        sides = (boundary.good, boundary.bad)
        good, bad = await asyncio.gather(*(self._engine.run(side.scoped(scope)) for side in sides))
        whole, broken = await self.parts.run(cause.bad), []
        left: list[str] = []
        for part in failing:
            judge = Judge(self._engine.test, has_passed=True)
            judge.learn(whole.of(part), part)
            before, after = (judge(outcome.of(part)).outcome for outcome in (good, bad))
            if (before, after) == (GOOD, BAD) or (good.of(part).passed and bad.of(part).failure):
                broken.append(part)
            # A cell that fails after another may only lack that one's results. If it has a cause of
            # its own, it fails again when this one is held back.
            is_first = self.parts.may_depend_on(good, part) <= set(left)
            if part in pending and (after == GOOD or (before == BAD and is_first)):
                left.append(part)
        for culprit in cause.culprits:
            culprit.tests = list(
                dict.fromkeys([cause.part or self._engine.test.name, *filter(None, broken)])
            )
            others = [bad.of(part).failure for part in broken if part != cause.part]
            culprit.other_errors = findings.other_errors(culprit, others)
        self._engine.say(
            f"That release breaks {counted(len({cause.part, *broken}), self.parts.noun)}"
        )
        return left

    async def _hold_back(self) -> Recipe:
        held = await self._holding.recipe([cause.boundaries[0] for cause in self._causes])
        self._engine.say(f"Running the whole test with {' '.join(self._constraints(held))}")
        if not self.parts.whole:  # Its repeats cost no more than the run itself.
            self._engine.start(held, min(self._engine.jobs, 1 + PASSES))
        supplied = await self._supplied(held, lambda name: name not in self._lost)
        self._undeclared = supplied.lines.keys() - held.lines.keys()
        return supplied

    def _constraints(self, held: Recipe) -> list[str]:
        return self._holding.constraints(
            [cause.boundaries[0] for cause in self._causes], held, self._undeclared
        )

    async def _is_confirmed(self, held: Recipe) -> bool:
        """Repeat the parts that had failed, until their passes are too many to be luck."""
        if self._unexplained & set(await self.parts.failing(held)):
            return False
        scope = self.parts.scope_for_repeats([cause.evidence.scope for cause in self._causes])
        trial = held.scoped(scope)
        verdicts = await asyncio.gather(*(cause.evidence.confirm(trial) for cause in self._causes))
        return all(v.outcome == GOOD for v in verdicts) and not any(
            cause.evidence.doubts or (cause.was_steady and cause.evidence.counts[1])
            for cause in self._causes
        )

    async def _traced_again(self, held: Recipe) -> bool:
        """A failure that is back shows that a pass was luck, or else that it has another cause."""
        outcome = await self.parts.run(held)
        for cause in self._causes:
            evidence = cause.evidence
            if evidence.judge(evidence.view(outcome)).outcome == BAD:
                await evidence.confirm(cause.boundaries[0].good)
                if not evidence.counts[1] and not evidence.judge.failure and held != cause.bad:
                    return await self._trace(Cause(cause.part, evidence, held))
            if cause.was_steady and evidence.counts[1] and not evidence.doubts:
                self._engine.say("The failure does not show in every run, so each pass is repeated")
                self._causes.remove(cause)
                return await self._trace(Cause(cause.part, evidence, cause.bad))
        return False


async def _add_warning(culprit: Culprit, evidence: Evidence, boundary: Boundary) -> None:
    culprit.warning = await findings.warning(evidence, boundary)


def _notes(cause: Cause) -> list[str]:
    first, notes = cause.boundaries[0], []
    if not cause.culprits:
        notes.append(
            f"The old releases do not work with {first.package} {first.first_bad or 'absent'}. "
            "That is not a cause, but it is held back too."
        )
    elif len(cause.boundaries) > 1:
        together = " and ".join(boundary.package for boundary in cause.boundaries)
        notes.append(f"It takes {together} together, so holding back one is enough.")
    for form in cause.evidence.judge.earlier_forms[-1:] if cause.culprits else ():
        notes.append(
            f"{first.package} {first.first_bad} gave another error there: {shown(form).summary()}"
        )
    return notes
