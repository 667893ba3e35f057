"""Conduct a search: see the failure, walk both ways at once, and confirm what was found."""

from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress

from bugbook.diagnose import causes, halving
from bugbook.diagnose.releases import Releases, Span
from bugbook.diagnose.reports.timeline import Report
from bugbook.kernel.sameness import Likeness
from bugbook.system.errors import BugbookError, Uninstallable
from bugbook.system.text import counted, one_line
from bugbook.trials.engine import Engine
from bugbook.trials.evidence import Evidence
from bugbook.trials.judge import Verdict
from bugbook.trials.recipes import Recipe
from bugbook.trials.verdicts import BAD, GOOD, SKIP


class Bisector:
    def __init__(self, engine: Engine, releases: Releases, span: Span) -> None:
        self._engine, self._releases, self._span = engine, releases, span
        self.evidence = Evidence(engine)
        self._named, self._versions = releases.named, releases.within(span)
        self._good = releases.spelled(span.good) if span.good else None
        self.recipes: dict[str, Recipe] = {}
        self._verdicts: dict[str, Verdict] = {}
        self._causes: dict[int, causes.Cause] = {}  # Going back (-1) and forward (1).
        self._other_branches: list[str] = []
        self._notes: list[str] = []

    def run(self) -> Report:
        at = self._versions.index(self._named)
        sides = {-1: self._versions[at::-1], 1: self._versions[at:]}
        # What is certain to be needed starts now, though none of it can be judged yet.
        for version in filter(None, (self._named, self._good, *sides[1][1:2], *sides[-1][1:2])):
            self._releases.start(version)
        if not self._see_the_bug():
            return self._report("passes")
        if self._good and (verdict := self._probe(self._good, confirm=True)) != GOOD:
            detail = self._verdicts[self._good].detail
            raise BugbookError(f"--good {self._good} is {verdict}, not good: {detail}")
        for version in self._versions if self._span.every else ():
            self._releases.start(version)
        threads = ThreadPoolExecutor(2)
        try:
            tasks = [threads.submit(self._search, step, side) for step, side in sides.items()]
            for task in wait(tasks, return_when=FIRST_EXCEPTION).done:
                task.result()
        finally:
            threads.shutdown(wait=False)  # They end when the engine does.
        # What one side learned of how often the bug shows bears on the other's boundary.
        for step, side in sides.items() if self.evidence.counts[1] else ():
            self._search(step, side)
        return self._report(self._status())

    def _see_the_bug(self) -> bool:
        """On the named release: as it was in its day, again and again, or as it is today."""
        releases, test = self._releases, self._engine.test
        label = f"{releases.package} {self._named}"
        try:
            then = releases.recipe(self._named)
            good = releases.recipe(self._good) if self._good else None
        except Uninstallable as error:
            raise BugbookError(f"{label} cannot be tested: {error}") from None
        if shadow := self._engine.run(then).shadowed.get(releases.package):
            self._engine.forget()
            raise BugbookError(f"{shadow} would be imported in place of every release; move it")
        self.recipes[self._named] = then
        if self.evidence.learn(then, label, good, patient=not test.case):
            return True
        runs = self.evidence.runs(then)
        tried = [f"in {counted(runs, 'run')} with the dependencies of its day"]
        releases.dated = False
        newest = self._engine.resolver.newest_python(releases.in_step(self._named))
        for releases.python in (
            dict.fromkeys([then.minor, newest or then.minor]) if not test.case else ()
        ):
            with suppress(BugbookError):  # Such as a release that cannot be installed so.
                today = releases.recipe(self._named)
                if today != then and self.evidence.learn(today, label, patient=False):
                    self.recipes[self._named] = today
                    self._notes.append(causes.of_today(self.evidence, label, then, today))
                    return True
                tried.append(f"with today's on Python {releases.python}")
        self._notes.append(f"The test passes on {label}, {', and '.join(tried)}.")
        self._verdicts[self._named] = Verdict(GOOD, "passes")
        return False

    def _search(self, step: int, side: Sequence[str]) -> None:
        bad, good = self._walk(side)
        if good and not self.evidence.doubts:
            pair = self.recipes[good], self.recipes[bad]
            self._causes[step] = causes.between(self.evidence, self._releases.package, *pair)
            if step == 1:
                self._later_branches(good)

    def _walk(self, side: Sequence[str]) -> tuple[str, str | None]:
        """From a bad release to the last that is, and the good one after that, if any."""
        known = [v for v in side if self._span.every or v in (side[0], self._good)]
        seen = {side.index(version): self._probe(version) for version in known}
        stops = [side.index(tip) for tip in self._releases.tips(self._versions) if tip in side]
        while True:
            while (distance := halving.next_probe(seen, len(side) - 1, stops)) is not None:
                self._releases.start(side[distance])
                guesses = (seen | {distance: outcome} for outcome in (BAD, GOOD))
                ahead = (halving.next_probe(guess, len(side) - 1, stops) for guess in guesses)
                if len(seen) > 1 or not self.evidence.is_quick:
                    self._get_ready([side[at] for at in ahead if at])
                seen[distance] = self._probe(side[distance])
            bad, good = halving.boundary(seen)
            if good is None:
                return side[bad], None
            seen[good] = self._probe(side[good], confirm=True)
            if seen[good] == GOOD:
                return side[bad], side[good]

    def _get_ready(self, versions: Sequence[str]) -> None:
        """One of these is needed next. A worker with nothing to do may as well try the first."""
        for version in versions:
            self._releases.prepare(version)
        if versions and self._engine.has_idle_worker and self._releases.is_small(versions[0]):
            self._releases.start(versions[0])

    def _later_branches(self, fixed: str) -> None:
        """A fix may be a backport. Higher versions that came out before it can still be bad."""
        later = self._versions[self._versions.index(fixed) + 1 :]
        while suspect := next((v for v in later if self._releases.came_before(v, fixed)), None):
            later = later[later.index(suspect) :]
            if self._probe(suspect) == BAD:
                self._other_branches.append(suspect)
                good = self._walk(later)[1]
                later = later[later.index(good) :] if good else []
            # The rest of a branch that begins well, or has had its fix, is taken to be well.
            branch = later[0].split(".")[:2] if later else []
            later = [version for version in later if version.split(".")[:2] != branch]

    def _probe(self, version: str, confirm: bool = False) -> str:
        before = self._verdicts.get(version)
        try:
            if version not in self.recipes:
                self.recipes[version] = self._decisive(version)
            judge = self.evidence.confirm if confirm else self.evidence.verdict
            verdict = judge(self.recipes[version])
        except Uninstallable as error:
            verdict = Verdict(SKIP, one_line(f"will not install: {error}"))
        if not before or before.outcome != verdict.outcome:
            said = one_line(verdict.detail, 110)
            self._engine.say(f"{self._releases.package} {version}: {verdict.outcome}  {said}")
        self._verdicts[version] = verdict
        return verdict.outcome

    def _decisive(self, version: str) -> Recipe:
        """A pass on another Python than the named release's may be that Python's doing."""
        recipe, usual = self._releases.recipe(version), self.recipes[self._named].minor
        if recipe.minor != usual and self.evidence.verdict(recipe).outcome == GOOD:
            with suppress(Uninstallable):
                alike = self._releases.recipe(version, usual)
                if self.evidence.verdict(alike).outcome != SKIP:
                    return alike
        return recipe

    def _status(self) -> str:
        if self.evidence.doubts:
            return "flaky"
        passed = any(verdict.outcome == GOOD for verdict in self._verdicts.values())
        suspect = self.evidence.judge.may_be_the_set_up or self._engine.inventory.too_large
        return "unsure" if suspect and not passed and self._releases.dated else "found"

    def _report(self, status: str) -> Report:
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
        began, ended = (self._causes.get(step, causes.Cause(None, "")) for step in (-1, 1))
        notes = [
            *self.evidence.doubts[:1],
            began.note,
            ended.note,
            *self._notes,
            *self._caveats(status),
        ]
        return Report(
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
        if status == "passes":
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
        for likeness, advice in [
            (
                Likeness.REWORDED,
                "counts as the same failure, as it is raised at the same place. If it is not",
            ),
            (Likeness.DOUBTFUL, "may be the same failure in other words. If it is"),
        ]:
            if version := next(
                (
                    v
                    for v in self._versions
                    if v in self._verdicts and self._verdicts[v].likeness == likeness
                ),
                None,
            ):
                other = self._verdicts[version].detail.removeprefix("other failure: ")
                notes.append(
                    f'{self._named} gives "{known}". {version} gives "{other}", which {advice}, '
                    "say which words make the bug with --match."
                )
        if self._releases.dated and not self.recipes[self._named].as_of:
            notes.append("The index gives no upload dates, so dependencies are today's.")
        if self._engine.seeking_a_hang and status == "unsure":
            notes.append("No release finished. If the test is only slow, raise --timeout.")
        if left_out := self._engine.inventory.too_large:
            more = f" and {len(left_out) - 3} more" * (len(left_out) > 3)
            notes.append(
                f"Too large for the test's private copy: {', '.join(left_out[:3])}{more}. "
                "If it needs them, use --share."
            )
        return notes
