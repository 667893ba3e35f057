"""The search of `bisect`: see the failure, walk both ways at once, and confirm what was found."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress

from bugbook.diagnose import causes, undeclared, walk
from bugbook.diagnose.releases import Releases, Span
from bugbook.diagnose.reports.timeline import Timeline
from bugbook.kernel.sameness import Likeness
from bugbook.system.errors import BugbookError, NotTheBug, Uninstallable
from bugbook.system.text import counted, one_line
from bugbook.system.wording import option
from bugbook.trials.engine import Engine
from bugbook.trials.evidence import FAILURES, PASSES, Evidence
from bugbook.trials.recipes import Recipe
from bugbook.trials.verdicts import BAD, GOOD, SKIP, Verdict

BACK, FORWARD = -1, 1


class Bisector:
    def __init__(self, engine: Engine, releases: Releases, span: Span) -> None:
        self._engine, self._releases, self._span = engine, releases, span
        self.evidence = Evidence(engine)
        self._named, self._versions = releases.named, releases.within(span)
        self._good = releases.spelled(span.good) if span.good else None
        self.recipes: dict[str, Recipe] = {}
        self._verdicts: dict[str, Verdict] = {}
        self._causes: dict[int, causes.Cause] = {}  # Going BACK and FORWARD.
        self._other_branches: list[str] = []
        self._notes: list[str] = []
        self._ahead: list[str] = []  # What the latest round is likely to be followed by.
        at = self._versions.index(self._named)
        self._sides = {FORWARD: self._versions[at:], BACK: self._versions[at::-1]}
        self._active = {step for step, side in self._sides.items() if len(side) > 1}
        self._seeking = set(self._active)  # The sides that may yet bring failures of their own.

    async def run(self) -> Timeline:
        # The first round begins now, though none of it can be judged until the bug is seen.
        self._releases.recipe(self._named)
        places, first = self._engine.jobs - 1, {}
        for step, side in self._sides.items():
            share = -(-places // len(self._active)) if step == FORWARD and self._active else places
            first[step] = self._first_round(side, share)
            places -= len(first[step]) - 1
        if not await self._see_the_bug():
            return self.report("passes")
        if self._good and (verdict := await self._probe(self._good)) != GOOD:
            detail = self._verdicts[self._good].detail
            raise BugbookError(f"{option('--good')} {self._good} is {verdict}, not good: {detail}")
        # What one side learns of how often the bug shows bears on the other's boundary.
        misses = -1
        while misses != (misses := self.evidence.counts[1]):
            await asyncio.gather(*(self._search(step, first[step]) for step in self._sides))
            if self._causes:
                await self.evidence.repeat_failures()
        return self.report(self._status())

    def _first_round(self, side: Sequence[str], places: int) -> list[int]:
        points = [
            at for at, version in enumerate(side) if self._span.every or version == self._good
        ]
        points = points or self._next_probes(side, {0: BAD}, max(places, 0))
        for at in points[: max(places, 0)]:
            self._releases.recipe(side[at])
        for version in side[1:2]:
            self._releases.resolve(version)
        return sorted({0, *points})

    async def _see_the_bug(self) -> bool:
        """On the named release: as it was in its day, again and again, or as it is today."""
        releases, engine = self._releases, self._engine
        label = f"{releases.package} {self._named}"
        await releases.find_what_to_supply([self._named])
        then = self.recipes[self._named] = await releases.required(self._named)
        good = await releases.required(self._good) if self._good else None
        if await self.evidence.learn(then, label, good, patient=not engine.test.case):
            return True
        tried = [f"in {counted(self.evidence.runs(then), 'run')} with the dependencies of its day"]
        newest = await engine.call(engine.resolver.newest_python, releases.in_step(self._named))
        for python in () if engine.test.case else dict.fromkeys([then.minor, newest or then.minor]):
            releases.dated, releases.python = False, python
            with suppress(Uninstallable, NotTheBug):
                today = await releases.recipe(self._named)
                if today != then and await self.evidence.learn(today, label, patient=False):
                    self.recipes[self._named] = today
                    self._notes.append(await causes.of_today(self.evidence, label, then, today))
                    return True
                tried.append(f"with today's on Python {python}")
        self._notes.append(f"The test passes on {label}, {', and '.join(tried)}.")
        self._verdicts[self._named] = Verdict(GOOD, "passes")
        return False

    async def _search(self, step: int, first: Sequence[int]) -> None:
        good = await self._boundary(self._sides[step], first, step)
        if good and step == FORWARD and not self.evidence.doubts:
            await self._later_branches(good)
        self._active.discard(step)
        for version in self._ahead if self._seeking and self._engine.jobs > 1 else ():
            self._releases.recipe(version)  # Our places are free until the other's round ends.

    async def _boundary(
        self, side: Sequence[str], first: Sequence[int], step: int = 0
    ) -> str | None:
        """From a bad release to the first good one, if any. With `step`, also find its cause."""

        async def probe(points: Sequence[int]) -> list[str]:
            return await asyncio.gather(*(self._probe(side[at]) for at in points))

        while True:
            at, beyond = await walk.walk(first, probe, lambda seen: self._propose(side, seen))
            if beyond is None:
                self._causes.pop(step, None)
                self._stop_seeking(step)
                return None
            bad, good = side[at], side[beyond]
            self._engine.start(self.recipes[good], min(self._places(), 1 + PASSES))
            if step:
                await self._find_cause(step, bad, good)
            await self.evidence.repeat_passes(self.recipes[good], self._places)
            if await self._probe(good) == GOOD:
                return good
            first = [at for at, version in enumerate(side) if version in self._verdicts]

    async def _find_cause(self, step: int, bad: str, good: str) -> None:
        if step in self._seeking:
            answer = (
                f"began in {bad}, and {good} is good" if step == BACK else f"is fixed in {good}"
            )
            self._engine.say(f"Likely, but unconfirmed: the bug {answer}")
        pair = self.recipes[good], self.recipes[bad]
        self._causes[step] = await causes.between(self.evidence, self._releases, *pair)
        self._stop_seeking(step)

    def _stop_seeking(self, step: int) -> None:
        self._seeking.discard(step)
        if self._causes and not self._seeking:
            self.evidence.fill(FAILURES)

    def _places(self) -> int:
        """How many trials a side may run at once."""
        return max(1, self._engine.jobs // max(1, len(self._active)))

    def _propose(self, side: Sequence[str], seen: Mapping[int, str]) -> list[int]:
        """A side's next round, with repeats in its spare places."""
        places = self._places()
        points, good = self._next_probes(side, seen, places), walk.boundary(seen)[1]
        if points:
            self.evidence.fill(places - len(points), *([self.recipes[side[good]]] if good else []))
            # The next round can begin at once if these are bad, as they most often are.
            ahead = self._next_probes(side, {**seen, **dict.fromkeys(points, BAD)}, places)
            self._ahead = [side[at] for at in ahead]
            for version in self._ahead:
                self._releases.resolve(version)
        return points

    def _next_probes(self, side: Sequence[str], seen: Mapping[int, str], count: int) -> list[int]:
        stops = [side.index(tip) for tip in self._releases.tips(self._versions) if tip in side]
        if self._releases.are_large and GOOD not in seen.values():
            count = min(count, 1)
        return walk.next_probes(seen, len(side) - 1, count, stops)

    async def _later_branches(self, fixed: str) -> None:
        """A fix may be a backport. Higher versions that came out before it can still be bad."""
        later, self._other_branches = self._versions[self._versions.index(fixed) + 1 :], []
        while suspect := next((v for v in later if self._releases.came_before(v, fixed)), None):
            later = later[later.index(suspect) :]
            if await self._probe(suspect) == BAD:
                self._other_branches.append(suspect)
                good = await self._boundary(later, range(len(later) if self._span.every else 1))
                later = later[later.index(good) :] if good else []
            # The rest of a branch that begins well, or has had its fix, is taken to be well.
            branch = later[0].split(".")[:2] if later else []
            later = [version for version in later if version.split(".")[:2] != branch]

    async def _probe(self, version: str) -> str:
        try:
            if version not in self.recipes:
                self.recipes[version] = await self._decisive(version)
            verdict = await self.evidence.verdict(self.recipes[version])
        except Uninstallable as error:
            verdict = Verdict(SKIP, one_line(f"will not install: {error}"))
        before, self._verdicts[version] = self._verdicts.get(version), verdict
        if not before or before.outcome != verdict.outcome:
            said = one_line(verdict.detail, 110)
            self._engine.say(f"{self._releases.package} {version}: {verdict.outcome}  {said}")
        return verdict.outcome

    async def _decisive(self, version: str) -> Recipe:
        """A pass on another Python than the named release's may be that Python's doing."""
        recipe, usual = await self._releases.recipe(version), self.recipes[self._named].minor
        if recipe.minor != usual and (await self.evidence.verdict(recipe)).outcome == GOOD:
            with suppress(Uninstallable):
                alike = await self._releases.recipe(version, usual)
                if (await self.evidence.verdict(alike)).outcome != SKIP:
                    return alike
        return recipe

    def _status(self) -> str:
        if self.evidence.doubts:
            return "flaky"
        passed = any(verdict.outcome == GOOD for verdict in self._verdicts.values())
        files, first = self._engine.inventory, self._engine.runs[self.recipes[self._named]][0]
        suspect = self.evidence.judge.may_be_the_set_up or any(map(files.holds, files.left_out))
        # A command that imported nothing of ours may have run another Python.
        suspect |= (
            self._engine.test.kind == "command"
            and not first.result().imported
            and not self._engine.options.match
        )
        return "unsure" if suspect and not passed and self._releases.dated else "found"

    def report(self, status: str) -> Timeline:
        probes = []
        for version in filter(self._verdicts.__contains__, self._versions):
            recipe, (outcome, detail, _) = self.recipes.get(version), self._verdicts[version]
            python, day = (recipe.python, recipe.as_of[:10] or None) if recipe else (None, None)
            probes.append(
                {
                    "version": version,
                    "outcome": outcome,
                    "detail": detail,
                    "python": python,
                    "as_of": day,
                }
            )
        began, ended = (self._causes.get(step, causes.Cause(None, "")) for step in (BACK, FORWARD))
        notes = [
            *self.evidence.doubts[:1],
            began.note,
            ended.note,
            *self._notes,
            *self._caveats(status),
            *undeclared.note(self._releases.supplied),
            *self._engine.notes,
        ]
        return Timeline(
            self._releases.package,
            self._named,
            status,
            self._versions,
            probes,
            list(filter(None, notes)),
            broken_by=began.package,
            fixed_by=ended.package,
            sampled=bool(self._span.only),
            other_branches=self._other_branches,
            traceback=self.evidence.judge.traceback,
        )

    def _caveats(self, status: str) -> list[str]:
        if status in ("passes", "interrupted"):
            return []
        notes = []
        failures, misses = self.evidence.counts
        if misses and status != "flaky":
            notes.append(
                f"The bug showed in {failures} of {failures + misses} runs of the bad releases. "
                "The good release at each boundary was repeated until its passes had under a 1% "
                "chance of being luck."
            )
        known = self._verdicts[self._named].detail
        advice = {
            Likeness.REWORDED: (
                "counts as the same failure, as it is raised at the same place. If it is not"
            ),
            Likeness.DOUBTFUL: "may be the same failure in other words. If it is",
        }
        judged = [(v, self._verdicts[v]) for v in self._versions if v in self._verdicts]
        for likeness, words in advice.items():
            for version, verdict in [pair for pair in judged if pair[1].likeness == likeness][:1]:
                other = verdict.detail.removeprefix("other failure: ")
                notes.append(
                    f'{self._named} gives "{known}". {version} gives "{other}", which {words}, '
                    f"say which words make the bug with {option('--match')}."
                )
        if self._releases.dated and not self.recipes[self._named].as_of:
            notes.append("The index gives no upload dates, so dependencies are today's.")
        if self._engine.seeking_a_hang and status == "unsure":
            notes.append(
                f"No release finished. If the test is only slow, raise {option('--timeout')}."
            )
        return notes
