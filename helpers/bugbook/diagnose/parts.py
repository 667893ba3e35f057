"""The cells of a notebook or the tests of a suite, which `blame` judges one by one.

A script has one part, WHOLE. A command has one for each test if it runs pytest.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

from bugbook.kernel.failures import Failure
from bugbook.kernel.sameness import is_fatal, same_words
from bugbook.system.text import listed
from bugbook.trials.drift import Drift
from bugbook.trials.engine import Engine
from bugbook.trials.evidence import Evidence
from bugbook.trials.judge import Judge
from bugbook.trials.outcomes import WHOLE, Outcome, enclosing
from bugbook.trials.recipes import Recipe, Scope


class Parts:
    """With `outputs`, a run of a whole notebook keeps what its cells show."""

    def __init__(self, engine: Engine, outputs: bool) -> None:
        self._engine, self._kind = engine, engine.test.kind
        self._outputs = outputs and self._kind == "notebook"
        has_parts = self._kind in ("notebook", "pytest", "command") and not engine.options.match
        self.whole = Scope(outputs=self._outputs) if has_parts else None
        self.noun = "cell" if self._kind == "notebook" else "test"
        self.passed_before: list[str] = []  # Only these are judged.
        self.failed_before: dict[str, Failure] = {}
        self.unjudged: list[str] = []  # These fail on NEW, and did not run on OLD.
        self.notes: list[str] = []

    async def run(self, recipe: Recipe) -> Outcome:
        return await self._engine.run(recipe.scoped(self.whole))

    async def rich_run(self, recipe: Recipe) -> Outcome:
        """The whole test, with the outputs of its cells if those are wanted."""
        return await self._engine.run(
            recipe.scoped(self.whole or (Scope(outputs=True) if self._outputs else None))
        )

    async def learn(self, old: Recipe, new: Recipe) -> None:
        """Find what passes on OLD. A part that ends the process there is not run again."""
        self._old = old
        while True:
            outcome = await self.run(old)
            parts = outcome.parts or {WHOLE: outcome}
            self.failed_before |= {name: p.failure for name, p in parts.items() if p.failure}
            fatal = [
                n for n, part in parts.items() if n and part.failure and is_fatal(part.failure)
            ]
            if not self.whole or not set(fatal) - set(self.whole.skip):
                break
            self.whole = replace(self.whole, skip=(*self.whole.skip, *fatal))
        self.passed_before = [name for name, part in parts.items() if part.passed]
        after = await self.run(new)
        if after.obstacle:
            Judge(self._engine.test).learn(after, self._engine.inputs.sides[1].name)
        # A test that passed on OLD also stands for its file and its folders.
        known = {*self.failed_before, *self.passed_before, WHOLE}
        known |= {around for name in self.passed_before for around in enclosing(name)}
        self.unjudged = [n for n, part in after.parts.items() if part.failure and n not in known]
        if self.unjudged:
            self.notes.append(f"These fail, but did not run on OLD: {listed(self.unjudged)}.")

    async def failing(self, recipe: Recipe) -> list[str]:
        """Those that passed on OLD and fail here, in their order."""
        outcome = await self.run(recipe)
        if self._engine.options.match:
            return []
        return [name for name in self.passed_before if outcome.of(name).failure]

    def not_run(self, outcome: Outcome, how: str) -> list[str]:
        """A note on the parts that passed on OLD, and were skipped or not found in this run."""
        names = [name for name in self.passed_before if name and outcome.of(name).obstacle]
        return [f"These passed on OLD, but did not run {how}: {listed(names)}."] if names else []

    async def changed(self, proof: Outcome) -> list[str]:
        """A note on the cells that still print something else than on OLD."""
        old = (await self.run(self._old)).parts
        names = [
            name
            for name in self.passed_before
            if name in proof.parts and Drift([old[name].out], [proof.parts[name].out]).places
        ]
        said = (
            f"With the constraints, these still print something else than on OLD: {listed(names)}. "
            "If that is not chance, search again with the proven requirements as NEW."
        )
        return [said] if names else []

    def scope(self, parts: Sequence[str]) -> Scope | None:
        """The least that must run for these parts."""
        if not self.whole or self._kind == "command" or WHOLE in parts:
            return self.whole
        is_all = (
            parts[-1] == self.passed_before[-1]
            if self._kind == "notebook"
            else {*parts, WHOLE} >= {*self.passed_before}
        )
        only = parts[-1:] if self._kind == "notebook" else parts
        return self.whole if is_all else Scope(tuple(only), self.whole.skip)

    def scope_for_repeats(self, scopes: Sequence[Scope | None]) -> Scope | None:
        """One that covers all these. A notebook has already been run whole."""
        if self._kind == "notebook" or not all(scope and scope.only for scope in scopes):
            return self.whole
        return self.scope(list(dict.fromkeys(n for scope in scopes if scope for n in scope.only)))

    def evidence(
        self, part: str | None, scope: Scope | None = None, failed: Sequence[str] = ()
    ) -> Evidence:
        """About one part or, with None, about all that passed on OLD."""
        judge = Judge(self._engine.test, self._engine.options.match, has_passed=True)
        view = self._any if part is None else partial(self._one, part, failed)
        return Evidence(self._engine, judge, scope or self.whole, view)

    async def reproduced(self, part: str, bad: Recipe) -> Evidence | None:
        """Evidence of the part's failure, from the least that must run. None if it is unsteady."""
        engine, failed = self._engine, await self.failing(bad)
        seen = (await self.run(bad)).of(part)
        scope = self.scope([part])
        evidence: Evidence | None = self.evidence(part, scope, failed)
        if self._kind == "notebook":  # A run of all cells is also a run of the first ones.
            for side in (self._old, bad):
                engine.runs[side.scoped(scope)][:1] = engine.runs[side.scoped(self.whole)][:1]
        elif evidence and scope != self.whole:
            evidence.start(bad)
            passes_alone = (await evidence.outcome(self._old)).passed
            alone = (await evidence.outcome(bad)).failure
            assert seen.failure
            if not passes_alone or not alone or not same_words(seen.failure, alone):
                # It may depend on the tests before it.
                again = [
                    (await engine.run(r.scoped(self.whole), 1)).of(part) for r in (self._old, bad)
                ]
                if again[0].passed and again[1].failure:
                    evidence = self.evidence(part, self.whole, failed)
                elif not passes_alone:
                    evidence = None
        if evidence and await evidence.learn(bad, part or "The test"):
            return evidence
        self.passed_before.remove(part)
        self.notes.append(f"{part} fails only in some runs, and is left out.")
        return None

    def may_depend_on(self, outcome: Outcome, part: str) -> set[str]:
        """The cells above it that fail here, except those in spite of which it has passed."""
        found = set(self._failed_earlier(outcome, part))
        for runs in self._engine.runs.values() if found else ():
            for run in (run.result() for run in runs if run.done()):
                if part in run.parts and run.of(part).passed:
                    found -= set(self._failed_earlier(run, part))
        return found

    def follows(self, outcome: Outcome, first: str, other: str) -> bool:
        """Whether the other's failure is likely to be of the same origin as the first's."""
        one, two = outcome.of(first).failure, outcome.of(other).failure
        return self._kind == "notebook" or bool(one and two and same_words(one, two))

    def _failed_earlier(self, outcome: Outcome, part: str) -> list[str]:
        """Tests are taken to be independent, so this finds only cells."""
        above = takewhile(lambda name: name != part, self.passed_before)
        return [n for n in above if outcome.of(n).failure] if self._kind == "notebook" else []

    def _one(self, part: str, failed: Sequence[str], outcome: Outcome) -> Outcome:
        """A cell that passes after an earlier one has newly failed may have used stale values."""
        own = outcome.of(part)
        new = [name for name in self._failed_earlier(outcome, part) if name not in failed]
        if own.passed and new:
            return replace(outcome.of(new[0]), obstacle=f"{new[0]} fails first")
        return own

    def _any(self, outcome: Outcome) -> Outcome:
        if not outcome.parts:
            return outcome
        each = map(outcome.of, self.passed_before)
        return next((part for part in each if part.failure), replace(outcome, failure=None))
