"""Repeat trials until a verdict is not luck. A failure seen is a fact, but a pass may be chance."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from bugbook.kernel.failures import HANG
from bugbook.system.errors import NotTheBug
from bugbook.trials import places
from bugbook.trials.engine import Engine
from bugbook.trials.judge import Judge
from bugbook.trials.outcomes import Outcome
from bugbook.trials.recipes import Recipe, Scope
from bugbook.trials.verdicts import BAD, GOOD, SKIP, Verdict

LUCK = 0.01
FAILURES = 4  # To be seen before passes are counted. With fewer, far more passes are needed.
PASSES = 3  # At the least, after the first. With two, luck comes close to the limit.
MOST_RUNS = 300  # Of one recipe.
# A test that passes where it should fail is run again this often, or for this long.
RACE_RUNS, RACE_SECONDS = 60, 45


def luck(failures: int, misses: int, passes: int) -> float:
    """How likely `passes` more passes are from a recipe that has the bug.

    Recipes known to have it failed `failures` times and passed `misses` times. This is the
    likelihood of all that at the best-fitting rate, against that of those runs alone. With no
    misses, it is the chance of such a record at the rate that makes it likeliest.
    """

    def best_fit(bad: int, good: int) -> float:
        return sum(count * math.log(count / (bad + good)) for count in (bad, good) if count)

    return math.exp(best_fit(failures, misses + passes) - best_fit(failures, misses))


def passes_needed(failures: int, misses: int) -> int:
    """Or one more than we are willing to run."""
    enough = (n for n in range(PASSES, MOST_RUNS) if luck(failures, misses, n) < LUCK)
    return next(enough, MOST_RUNS + 1)


class Evidence:
    """The verdicts on each recipe's runs so far.

    Its trials have `scope`, and `view` takes from each outcome the part that is to be judged.
    """

    def __init__(
        self,
        engine: Engine,
        judge: Judge | None = None,
        scope: Scope | None = None,
        view: Callable[[Outcome], Outcome] = lambda outcome: outcome,
    ) -> None:
        self.engine, self.scope, self.view = engine, scope, view
        self.judge = judge or Judge(engine.test, engine.options.match)
        self.doubts: list[str] = []  # Why no answer can be given, if so.
        self._known: Recipe | None = None  # One that has the bug.
        self._judged: dict[Recipe, dict[int, Verdict]] = defaultdict(dict)

    async def learn(
        self, bad: Recipe, label: str, good: Recipe | None = None, patient: bool = True
    ) -> bool:
        """Find out what the bug looks like, from a recipe said to have it. False if it is not seen.

        If `bad` passes, it is compared with what `good` prints, and then run again and again.
        """
        engine = self.engine
        seen = await self._learn_from(bad, label, range(1))
        if not seen and good and not engine.options.match and engine.test.prints_its_own:
            seen = await self._learn_drift(good, bad)
        if not seen and not engine.options.match:
            seen = self.judge.learn_uncaught(await self.outcome(bad))
        if not seen and patient:
            engine.say(f"{label} passes. It is run again, in case the failure is rare")
        started, done = time.monotonic(), 1
        while not seen and patient and done < RACE_RUNS:
            if done > 2 and time.monotonic() - started > RACE_SECONDS:
                break
            seen = await self._learn_from(bad, label, range(done, done + 2 * engine.jobs))
            done += 2 * engine.jobs
        if seen:
            self._known, failure = self._trial(bad), self.judge.failure
            engine.seeking_a_hang = bool(failure and failure.name == HANG)
            self._judged = defaultdict(dict, {self._known: {}})
        return seen

    async def accept(self, recipe: Recipe) -> bool:
        """From now on count the recipe's failure as the bug too, if it comes from the same line."""
        outcome = await self.outcome(recipe)
        failure = None if outcome.obstacle else outcome.failure
        if not failure or not places.is_same_line(self.judge.failure, failure):
            return False
        self.judge.earlier_forms.append(failure)
        self._judged = defaultdict(dict, {recipe: {} for recipe in self._judged})
        return True

    async def outcome(self, recipe: Recipe, repeat: int = 0) -> Outcome:
        return self.view(await self.engine.run(self._trial(recipe), repeat))

    def start(self, recipe: Recipe, count: int = 1) -> None:
        self.engine.start(self._trial(recipe), count)

    def listening(self, recipe: Recipe) -> Recipe:
        """For a run that notes every warning. It is no evidence, since filters can matter."""
        return recipe.scoped(replace(self.scope or Scope(), warnings=True))

    def runs(self, recipe: Recipe) -> int:
        return sum(run.done() for run in self.engine.runs[self._trial(recipe)])

    async def verdict(self, recipe: Recipe) -> Verdict:
        """Bad if any of its runs was. It is run once if it has not been."""
        await self.outcome(recipe)
        verdicts = self._verdicts(recipe)
        return next((verdict for verdict in verdicts if verdict.outcome == BAD), verdicts[0])

    async def steady_verdict(self, recipe: Recipe) -> Verdict:
        """A single run's where the bug has always shown, and else a confirmed one."""
        return await (self.confirm(recipe) if self.counts[1] else self.verdict(recipe))

    async def confirm(self, recipe: Recipe) -> Verdict:
        """Repeat a good recipe until it fails, or its passes are too many to be luck."""
        if (await self.verdict(recipe)).outcome == GOOD:
            await asyncio.gather(self.repeat_passes(recipe), self.repeat_failures())
        return await self.repeat_passes(recipe)

    async def repeat_passes(
        self, recipe: Recipe, places: Callable[[], int] | None = None
    ) -> Verdict:
        """One half of `confirm`, for a search that may yet see the failures by itself."""
        while (verdict := await self.verdict(recipe)).outcome == GOOD and not self.doubts:
            verdicts, (failures, misses) = self._verdicts(recipe), self.counts
            # The search went looking for the first pass, so only the later ones count.
            more = passes_needed(max(failures, FAILURES), misses) - (len(verdicts) - 1)
            if other := next((v for v in verdicts if v.outcome == SKIP), None):
                self.doubts.append(f"A run passed, and its repeat gave {other.detail}.")
            elif more > 0:
                await self._repeat(recipe, min(more, places() if places else 2 * self.engine.jobs))
            else:
                break
        return verdict

    async def repeat_failures(self) -> None:
        """The other half. A pass means little until the bug has shown several times."""
        while self._known and not self.doubts and (failures := self.counts[0]) < FAILURES:
            await self._repeat(self._known, FAILURES - failures)

    def fill(self, places: int, *passing: Recipe) -> None:
        """Use the spare places of a round for repeats that a proof is likely to need."""
        wanted = [(self._trial(recipe), 1 + PASSES) for recipe in passing]
        if self._known:
            wanted.insert(0, (self._known, self.runs(self._known) + FAILURES - self.counts[0]))
        for recipe, count in wanted:
            begun = len(self.engine.runs[recipe])
            self.engine.start(recipe, min(count, begun + places))
            places -= len(self.engine.runs[recipe]) - begun

    @property
    def counts(self) -> tuple[int, int]:
        """How often the recipes that have the bug showed it, and how often they passed."""
        records = [[v.outcome for v in self._verdicts(recipe)] for recipe in self._judged]
        bad = [record for record in records if BAD in record]
        return sum(r.count(BAD) for r in bad), sum(r.count(GOOD) for r in bad)

    def _trial(self, recipe: Recipe) -> Recipe:
        return recipe.scoped(recipe.scope or self.scope)

    def _verdicts(self, recipe: Recipe) -> list[Verdict]:
        judged = self._judged[trial := self._trial(recipe)]
        for n, run in enumerate(self.engine.runs[trial]):
            if run.done() and n not in judged:
                judged[n] = self.judge(self.view(run.result()))
        return [judged[n] for n in sorted(judged)]

    async def _learn_from(self, recipe: Recipe, label: str, repeats: range) -> bool:
        runs = await asyncio.gather(*(self.outcome(recipe, n) for n in repeats))
        try:
            return any(self.judge.learn(run, label) for run in runs)
        except NotTheBug:  # The user must change something first.
            self.engine.forget()
            raise

    async def _learn_drift(self, good: Recipe, bad: Recipe) -> bool:
        twice = (self.outcome(recipe, n) for recipe in (good, bad) for n in range(2))
        runs = await asyncio.gather(*twice)
        if any(run.failure or run.obstacle for run in runs):
            return False
        versions = {
            (version, bad.versions.get(name, "")) for name, version in good.versions.items()
        }
        return self.judge.learn_drift(runs[:2], runs[2:], versions)

    async def _repeat(self, recipe: Recipe, count: int) -> None:
        if (done := self.runs(recipe)) < MOST_RUNS:
            await asyncio.gather(*(self.outcome(recipe, n) for n in range(done + count)))
            return
        failures, misses = self.counts
        self.doubts.append(
            f"The bug showed in only {failures} of {failures + misses} runs, too few to tell a "
            "pass from luck. Have the test repeat the failing call in a loop."
        )
