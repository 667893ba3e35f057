"""The search of `blame`: find the upgrade behind each failure, and hold them all back.

The whole test runs on OLD and on NEW. One failure is then traced to a release, and every other that
begins in the same release is put with it, until none is left. With the culprits held back the whole
test runs again, which shows the failures that the first ones had hidden.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from bugbook.diagnose import undeclared
from bugbook.diagnose.holding import Holding
from bugbook.diagnose.inquiry import Cause, Inquiry
from bugbook.diagnose.mixtures import mixtures_of
from bugbook.diagnose.parts import Parts
from bugbook.diagnose.reports.culprits import Blame
from bugbook.system.errors import Uninstallable
from bugbook.system.secrets import redact
from bugbook.system.wording import option
from bugbook.trials import ends
from bugbook.trials.engine import Engine
from bugbook.trials.evidence import PASSES, Evidence
from bugbook.trials.judge import shown
from bugbook.trials.outcomes import WHOLE, Outcome
from bugbook.trials.recipes import Recipe
from bugbook.trials.verdicts import BAD, GOOD, SKIP

EDITABLE = (
    "Your project was installed in editable mode. If its tests need an ordinary install, build "
    f"its wheel and give that to {option('--with')}."
)


class Blamer:
    def __init__(self, engine: Engine, old_label: str, new_label: str, outputs: bool) -> None:
        self._engine, self._old_label, self._new_label = engine, old_label, new_label
        self.parts = Parts(engine, outputs)
        self.held: Recipe | None = None  # The recipe that has been proven.
        self._report = Blame("interrupted")
        self._inquiry: Inquiry | None = None
        self._lost: set[str] = set()  # What OLD declares and NEW lacks.
        self._undeclared: set[str] = set()  # What the held recipe had to be supplied with.

    def report(self) -> Blame:
        """What is known so far."""
        report, inquiry = self._report, self._inquiry
        before = {redact(n): shown(f).summary() for n, f in self.parts.failed_before.items() if n}
        notes = [*report.notes, *(inquiry.notes if inquiry else ()), *self.parts.notes]
        return replace(
            report,
            culprits=inquiry.culprits() if inquiry else [],
            traceback=report.traceback or (inquiry.traceback if inquiry else ""),
            notes=list(dict.fromkeys(map(redact, notes))),
            failed_before=list(before),
            errors_before=before,
        )

    async def run(self) -> Outcome | None:
        """Returns the run of the whole test that proves the constraints, if there is one."""
        report, parts = self._report, self.parts
        self._inquiry = inquiry = await self._begin()
        held, first = self._new, await parts.failing(self._new)
        if first:
            await inquiry.trace_all(held, first)
        elif not await self._trace_quiet_failure(inquiry):
            return None
        while inquiry.causes and inquiry.may_go_on:
            before, held = held, await self._hold_back(inquiry)
            if await inquiry.traced_again(held):
                continue
            if failing := [p for p in await parts.failing(held) if p not in inquiry.unexplained]:
                if held == before or not await inquiry.trace_all(held, failing):
                    break
            elif await self._is_confirmed(inquiry, held):
                await inquiry.wait_for_warnings()
                proof = await parts.rich_run(held)
                report.notes += [
                    *parts.not_run(proof, "with the constraints"),
                    *await parts.changed(proof),
                ]
                self.held, report.pins, report.python = held, list(held.pins), held.python
                report.status, report.constraints = "found", self._constraints(inquiry, held)
                return proof
            elif not await inquiry.traced_again(held):
                break
        await inquiry.wait_for_warnings()
        doubts = [doubt for cause in inquiry.causes for doubt in cause.evidence.doubts]
        report.end("unsure", *doubts[:1], "No set of constraints was seen to make the test pass.")
        return None

    async def _begin(self) -> Inquiry:
        """Run the whole test on OLD and on NEW."""
        engine, parts, early = self._engine, self.parts, None
        before, after = engine.inputs.sides
        declared = await engine.call(ends.recipe, engine.inputs, before)
        engine.start(declared.scoped(parts.whole))
        new = await engine.call(ends.recipe, engine.inputs, after, declared)
        engine.start(new.scoped(parts.whole))
        self._report.pythons = [declared.python, new.python]
        engine.say(
            f"Running the test as of {self._old_label} on Python {declared.minor}, "
            f"and as of {self._new_label} on Python {new.minor}"
        )
        if engine.jobs > 2 and declared.interpreter == new.interpreter and not parts.whole:
            with suppress(Uninstallable):  # Its trial says so.
                early = await mixtures_of(parts.evidence(WHOLE), declared, new, engine.jobs)
                early.start_early(engine.jobs - 2)
        old = await self._supplied(declared, lambda name: True)
        self._lost = lost = declared.lines.keys() - new.lines.keys()
        added = old.lines.keys() - declared.lines.keys()
        self._report.notes += undeclared.note(await undeclared.direct(engine, old, added))
        # If OLD needed nothing of the kind, an import that fails on NEW is what broke the test.
        if added - {undeclared.SETUPTOOLS}:
            new = await self._supplied(new, lambda name: name not in lost)
        elif added:
            new = await self._supplied(new, lambda name: name in added)
        await parts.learn(old, new)
        self._old, self._new, self._holding = old, new, Holding(engine, old, new)
        self._report.changed = len(old.differences(new))
        engine.say(f"Packages that differ: {self._report.changed}")
        inquiry = Inquiry(engine, parts, old, new, lost)
        inquiry.early = early
        return inquiry

    async def _supplied(self, recipe: Recipe, allowed: Callable[[str], bool]) -> Recipe:
        whole = recipe.scoped(self.parts.whole)
        return (await undeclared.supplied(self._engine, whole, allowed)).scoped(None)

    async def _trace_quiet_failure(self, inquiry: Inquiry) -> bool:
        """NEW raises no error of its own. It may print something else, or fail only rarely."""
        report, before = self._report, self.parts.failed_before
        evidence, is_clean = self.parts.evidence(None), not before and not self.parts.unjudged
        if not (await self.parts.run(self._old)).of(WHOLE).passed and not self.parts.passed_before:
            await self._fails_on_old()
        elif await evidence.learn(self._new, self._new_label, self._old, patient=is_clean):
            if (await evidence.steady_verdict(self._old)).outcome == GOOD:
                if await inquiry.trace(Cause(WHOLE, evidence, self._new)):
                    return True
                detail = (await evidence.verdict(self._new)).detail
                report.end("unsure", f"No upgrade could be shown to cause this: {detail}")
            else:
                await self._fails_on_old(evidence)
        elif self.parts.unjudged:
            report.end(
                "unsure", f"Nothing that passes on {self._old_label} fails on {self._new_label}."
            )
        elif before:
            report.end(
                "fails", f"All that fails on {self._new_label} fails on {self._old_label} too."
            )
        else:
            runs = evidence.runs(self._new)
            report.notes += self.parts.not_run(await self.parts.run(self._new), "on NEW")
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

    async def _hold_back(self, inquiry: Inquiry) -> Recipe:
        held = await self._holding.recipe(inquiry.limits)
        self._engine.say(
            f"Running the whole test with {' '.join(self._constraints(inquiry, held))}"
        )
        if not self.parts.whole:  # For a script, the same run serves as a repeat.
            self._engine.start(held, min(self._engine.jobs, 1 + PASSES))
        supplied = await self._supplied(held, lambda name: name not in self._lost)
        self._undeclared = supplied.lines.keys() - held.lines.keys()
        return supplied

    def _constraints(self, inquiry: Inquiry, held: Recipe) -> list[str]:
        return self._holding.constraints(inquiry.limits, held, self._undeclared)

    async def _is_confirmed(self, inquiry: Inquiry, held: Recipe) -> bool:
        """Repeat the parts that had failed, until their passes are too many to be luck."""
        if inquiry.unexplained & set(await self.parts.failing(held)):
            return False
        scope = self.parts.scope_for_repeats([cause.evidence.scope for cause in inquiry.causes])
        trial = held.scoped(scope)
        verdicts = await asyncio.gather(
            *(cause.evidence.confirm(trial) for cause in inquiry.causes)
        )
        constraints = " ".join(self._constraints(inquiry, held))
        skips = (verdict.detail for verdict in verdicts if verdict.outcome == SKIP)
        self._report.notes += [f"With {constraints}, the test gives {detail}" for detail in skips]
        return all(v.outcome == GOOD for v in verdicts) and not any(
            cause.evidence.doubts or (cause.was_steady and cause.evidence.counts[1])
            for cause in inquiry.causes
        )
