"""Trace failures to releases, and keep the causes that have been found."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from bugbook.diagnose import clues, findings, undeclared
from bugbook.diagnose.boundaries import Boundary, Locator
from bugbook.diagnose.mixtures import Mixtures
from bugbook.diagnose.parts import Parts
from bugbook.diagnose.reports.culprits import Culprit
from bugbook.envs.pins import version_of
from bugbook.kernel.sameness import Likeness, likeness
from bugbook.system.secrets import redact
from bugbook.system.text import counted, one_line
from bugbook.trials import places
from bugbook.trials.engine import Engine
from bugbook.trials.evidence import Evidence
from bugbook.trials.judge import Judge, shown
from bugbook.trials.recipes import Recipe
from bugbook.trials.verdicts import BAD, GOOD

MOST_SEARCHES = 30


@dataclass
class Cause:
    """One failure, traced."""

    part: str
    evidence: Evidence
    bad: Recipe  # NEW, or NEW with the causes that were known by then held back.
    boundaries: Sequence[Boundary] = ()  # Holding back the first is enough.
    culprits: list[Culprit] = field(default_factory=list)  # None if holding back brought it about.
    was_steady: bool = True  # Whether every run had shown it, so that single passes were believed.


class Inquiry:
    """`lost` are the packages that OLD declares and NEW lacks. Their loss may be a cause."""

    def __init__(
        self, engine: Engine, parts: Parts, old: Recipe, new: Recipe, lost: set[str]
    ) -> None:
        self._engine, self._parts, self._old, self._new, self._lost = engine, parts, old, new, lost
        self.causes: list[Cause] = []
        self.unexplained: set[str] = set()
        self.early: Mixtures | None = None  # Those that were begun before any failure was seen.
        self.traceback = ""  # Of the first failure.
        self._notes: list[str] = []
        self._warnings: list[asyncio.Task[None]] = []
        self._searches = 0

    @property
    def may_go_on(self) -> bool:
        return self._searches < MOST_SEARCHES

    @property
    def limits(self) -> list[Boundary]:
        """What to hold back."""
        return [cause.boundaries[0] for cause in self.causes]

    @property
    def notes(self) -> list[str]:
        return [*self._notes, *(note for cause in self.causes for note in _notes(cause))]

    def culprits(self) -> list[Culprit]:
        """One for each boundary."""
        found: dict[tuple[str, str | None], Culprit] = {}
        for culprit in (culprit for cause in self.causes for culprit in cause.culprits):
            known = found.setdefault((culprit.package, culprit.first_bad), replace(culprit))
            known.tests = list(dict.fromkeys(map(redact, [*known.tests, *culprit.tests])))
            if known.error != culprit.error:
                known.other_errors = [*known.other_errors, f"{culprit.where}: {culprit.error}"]
        return list(found.values())

    async def wait_for_warnings(self) -> None:
        await asyncio.gather(*self._warnings)

    async def trace_all(self, bad: Recipe, failing: Sequence[str]) -> bool:
        """Whether any of these failures was traced."""
        outcome, known = await self._parts.run(bad), len(self.causes)
        pending = list(failing)
        while pending and self.may_go_on:
            part = pending.pop(0)
            failure = outcome.of(part).failure
            assert failure
            self._engine.say(
                f"{redact(part) or 'The test'} fails: {one_line(shown(failure).summary(), 110)}"
            )
            evidence = await self._parts.reproduced(part, bad)
            if evidence and await self.trace(cause := Cause(part, evidence, bad)):
                pending = await self._others(cause, failing, pending)
            elif evidence:
                alike = {p for p in pending if self._parts.follows(outcome, part, p)}
                pending = [other for other in pending if other not in alike]
                self.unexplained |= {part, *alike}
                self._notes.append(
                    f"No upgrade could be shown to cause this failure of {part or 'the test'}: "
                    f"{shown(failure).summary()}"
                )
        return len(self.causes) > known

    async def trace(self, cause: Cause) -> bool:
        evidence, self._searches = cause.evidence, self._searches + 1
        self.traceback = self.traceback or evidence.judge.traceback
        cause.was_steady = not evidence.counts[1]
        lacked = await undeclared.lacking(self._engine, cause.bad.scoped(evidence.scope))
        early = self.early.judged_by(evidence) if self.early else None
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
        self.causes.append(cause)
        return True

    async def _nearest_good(self, cause: Cause) -> Recipe | None:
        """Of the recipes that have passed before, and that hold back what `cause.bad` does."""
        limits = [limit for limit in self.limits if limit.allows(cause.bad)]
        known = [limit.good for limit in self.limits] if limits else []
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
        on_new = (await self._parts.run(self._new)).of(cause.part)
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
        boundary, scope = cause.boundaries[0], self._parts.scope(failing)
        sides = (boundary.good, boundary.bad)
        good, bad = await asyncio.gather(*(self._engine.run(side.scoped(scope)) for side in sides))
        whole, broken = await self._parts.run(cause.bad), []
        waiting, left = set(pending), set[str]()
        for part in failing:
            judge = Judge(self._engine.test, has_passed=True)
            judge.learn(whole.of(part), part)
            before, after = (judge(outcome.of(part)).outcome for outcome in (good, bad))
            if (before, after) == (GOOD, BAD) or (good.of(part).passed and bad.of(part).failure):
                broken.append(part)
            # A cell that fails after another may only lack that one's results. If it has a cause of
            # its own, it fails again when this one is held back.
            is_first = self._parts.may_depend_on(good, part) <= left
            if part in waiting and (after == GOOD or (before == BAD and is_first)):
                left.add(part)
        for culprit in cause.culprits:
            culprit.tests = list(
                dict.fromkeys([cause.part or self._engine.test.name, *filter(None, broken)])
            )
            others = [bad.of(part).failure for part in broken if part != cause.part]
            culprit.other_errors = findings.other_errors(culprit, others)
        self._engine.say(
            f"That release breaks {counted(len({cause.part, *broken}), self._parts.noun)}"
        )
        return [part for part in pending if part in left]

    async def traced_again(self, held: Recipe) -> bool:
        """A failure that is back shows that a pass was luck, or else that it has another cause."""
        outcome = await self._parts.run(held)
        for cause in self.causes:
            evidence = cause.evidence
            if evidence.judge(evidence.view(outcome)).outcome == BAD:
                await evidence.confirm(cause.boundaries[0].good)
                is_unseen = not evidence.judge.failure or self._engine.options.match  # By `Parts`.
                if is_unseen and not evidence.counts[1] and held != cause.bad:
                    return await self.trace(Cause(cause.part, evidence, held))
            if cause.was_steady and evidence.counts[1] and not evidence.doubts:
                self._engine.say("The failure does not show in every run, so each pass is repeated")
                self.causes.remove(cause)
                return await self.trace(Cause(cause.part, evidence, cause.bad))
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
