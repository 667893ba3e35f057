"""Explain the difference between two releases, from a notebook or the command line."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bugbook.cases.catalog import Case
from bugbook.diagnose import causes, timelines, undeclared
from bugbook.diagnose.grafts import contents
from bugbook.diagnose.grafts.controls import Controls, Role
from bugbook.diagnose.grafts.grafting import Grafting
from bugbook.diagnose.grafts.suspects import Suspects
from bugbook.diagnose.presenting import presented
from bugbook.diagnose.releases import Releases
from bugbook.diagnose.reports import explanation as report
from bugbook.diagnose.reports.explanation import Explanation
from bugbook.envs.pins import name_of, version_of
from bugbook.system.errors import BugbookError
from bugbook.system.text import listed, one_line
from bugbook.trials import reproducers
from bugbook.trials.engine import Engine
from bugbook.trials.evidence import Evidence
from bugbook.trials.options import Options
from bugbook.trials.recipes import Recipe
from bugbook.trials.reproducers import Reproducer
from bugbook.trials.verdicts import BAD, GOOD, SKIP


def explain(
    target: str | Path,
    *pins: str,
    run: str | None = None,
    arguments: Sequence[str] = (),
    patch: str | Path | None = None,
    say: Callable[[str], object] = print,
    **options: Any,
) -> Explanation:
    """Find the functions whose change, between two releases, fixed or broke a test.

        bugbook.explain("repro.py", "scikit-learn==1.3.2", "scikit-learn==1.4.0")
        bugbook.explain("sklearn_f1")

    The `options` are those of `bugbook.bisect`.
    """
    test = reproducers.read(None if run else str(target), run, arguments)
    how = (Options(**options), say, Path(patch) if patch else None)
    report: Explanation = presented(
        lambda: search(test, (str(target), *pins) if run else pins, *how), say
    )
    return report


def search(
    test: Reproducer,
    pins: Sequence[str],
    options: Options,
    say: Callable[[str], object],
    patch: Path | None = None,
) -> Explanation:
    if patch:
        report.check_patch(patch)
    if test.case and not pins:
        test, pins, options = _from_a_sweep(test.case, options)
    if len(pins) != 2 or name_of(pins[0]) != name_of(pins[1]) or not all(map(version_of, pins)):
        raise BugbookError("give two releases of one package, such as numpy==2.2.2 numpy==2.2.3")
    with Engine(test, options, say) as engine:
        releases, evidence = Releases(engine, pins[0]), Evidence(engine)
        found = engine.conduct(
            _explained(evidence, releases, releases.spelled(version_of(pins[1])))
        )
    found.notes += [*undeclared.note(releases.supplied), *engine.notes]
    if not evidence.judge.failure and not options.match:
        found.notes.append(
            f"Both pass but print otherwise. {found.bad}, given first, counts as bad."
        )
    if patch and found.status == "proven":
        found.write_patch(patch)
        say(f"Wrote {patch}, which applies to {found.package} {found.applies_to}")
    elif patch:
        say(f"Nothing is proven, so {patch} was not written")
    return found


def symptom_of(case: Case, symptom: str) -> Reproducer:
    """The case's probe, ending in the cell that has this symptom, or else in its trigger."""
    last = next((cell for cell in case.cells if symptom and cell.symptom == symptom), None)
    if symptom and not last:
        raise BugbookError(f"{case.id} has no cell with the symptom {symptom!r}")
    return reproducers.of_case(case, last)


def _from_a_sweep(case: Case, options: Options) -> tuple[Reproducer, list[str], Options]:
    """What to explain for a case: the boundary of its first timeline that has one."""
    for name, given in case.sweeps.items():
        if (recorded := timelines.recorded(name, case.path.parent)) and (
            pins := recorded.boundary()
        ):
            companions = [*given.get("companions", ()), *options.companions]
            test = symptom_of(case, given.get("symptom", ""))
            return test, pins, replace(options, companions=companions)
    library, version = case.broken.library, case.broken.version
    raise BugbookError(
        f"{case.id} has no recorded sweep in which a release passes. Run `bugbook sweep`, or give "
        f"two releases, as in {library}=={version} {library}==OTHER"
    )


async def _sides(evidence: Evidence, releases: Releases, other: str) -> tuple[Recipe, Recipe]:
    """The recipe that passes and the one that fails, whichever way round they were given."""
    engine, package = evidence.engine, releases.package
    if other == releases.named:
        raise BugbookError(f"both releases are {package} {other}; give two that differ")
    engine.say(f"Running the test on {package} {releases.named} and {other}")
    versions = (releases.named, other)
    await releases.find_what_to_supply(versions)
    recipes = dict(
        zip(versions, await asyncio.gather(*map(releases.required, versions)), strict=True)
    )
    outcomes = {version: await engine.run(recipe) for version, recipe in recipes.items()}

    def promise(version: str) -> tuple[bool, bool]:
        outcome = outcomes[version]
        return evidence.judge(outcome).outcome != BAD, not (outcome.failure or outcome.obstacle)

    order = sorted(recipes, key=promise)
    for bad, good in (order, order[::-1]):
        if await evidence.learn(recipes[bad], f"{package} {bad}", recipes[good]):
            verdict = await evidence.steady_verdict(recipes[good])
            for version in recipes:
                outcome, detail, _ = await evidence.verdict(recipes[version])
                engine.say(f"{package} {version}: {outcome}  {one_line(detail, 110)}")
            if verdict.outcome == GOOD:
                return recipes[good], recipes[bad]
            engine.forget()
            how = "cannot be judged" if verdict.outcome == SKIP else "fails too"
            raise BugbookError(
                f"the test fails on {bad}, and {good} {how}: {verdict.detail}. "
                "`bugbook bisect` finds a release on which it passes"
            )
    engine.forget()
    said = f"the test passes on both releases of {package}, so nothing is to explain."
    raise BugbookError(" ".join([said, *engine.notes]))


async def _explained(evidence: Evidence, releases: Releases, other: str) -> Explanation:
    engine, package = evidence.engine, releases.package
    passing, failing = await _sides(evidence, releases, other)
    engine.say("Tracing the test on both")
    bad, good = await asyncio.gather(
        *(contents.traced(engine, r, package) for r in (failing, passing))
    )
    found = Explanation(package, bad.version, good.version, link=good.link or bad.link)
    if (await evidence.verdict(bad.traced)).outcome != BAD:
        found.notes.append("The failure did not show while it was traced, so the ranking is weak.")
    controls = Controls(evidence, package, bad, good)
    controls.start()
    ranking = engine.call(Suspects, bad, good, bad, evidence.judge.failure, engine.test.text)
    role, suspects = await asyncio.gather(controls.role(), ranking)
    engine.say(f"Changes in the code that it ran: {len(suspects.likely)}")
    grafting = Grafting(evidence, suspects, bad.recipe)
    if role in (Role.CAUSE, Role.UNKNOWN):
        await _prove(found, evidence, grafting, controls, role)
    if found.status == "proven":
        return found
    if role is Role.UNKNOWN and await grafting.has_cleared_the_code():
        role = Role.NONE
    found.notes += evidence.doubts[:1]
    cause = await causes.between(evidence, releases, passing, failing)
    is_sure = cause.package == package and not found.notes
    found.notes += [cause.note] if cause.note else []
    if cause.package not in (package, None):
        found.dependency = cause.package
        return found
    if controls.data:
        found.notes.append(f"The test reads data files that differ: {listed(controls.data)}.")
    if role is not Role.NONE:
        found.changes = _named(suspects, suspects.likely)
        if role is not Role.CAUSE and good.compiled != bad.compiled:
            found.notes.append("The compiled files differ too, and may be the cause.")
    elif good.compiled != bad.compiled and is_sure and not controls.data:
        found.status = "native"
    else:
        found.notes.append("The changes to the Python code do not make the difference.")
    return found


async def _prove(
    found: Explanation, evidence: Evidence, grafting: Grafting, controls: Controls, role: Role
) -> None:
    """Look for a graft that cures the bad code, and note it in `found`."""
    suspects = grafting.suspects
    bad, good, engine = suspects.host, suspects.donor, evidence.engine
    if keys := await grafting.proof():
        if role is Role.UNKNOWN:
            if await grafting.is_undone(keys):  # It is half of a refactoring.
                return
            found.notes.append(
                "Neither release runs with all of the other's Python code, so a second cause "
                "outside that code is not ruled out."
            )
        _note_proof(found, grafting, keys)
    elif await controls.needs_the_good_release():
        engine.say(f"From here on, the code of {bad.version} runs in {good.version}")
        keys = await Grafting(evidence, suspects, controls.bad_code).proof()
        # A patch must apply to a real release, so this one takes the cure out of the good one.
        back = await engine.call(Suspects, good, bad, bad, evidence.judge.failure, engine.test.text)
        reverting = Grafting(evidence, back, good.recipe)
        keys = [key for key in keys if key in back.changes]
        if keys and await reverting.outcome(keys) == BAD:
            _note_proof(found, reverting, keys)


def _note_proof(found: Explanation, grafting: Grafting, keys: list[str]) -> None:
    suspects, whole = grafting.suspects, grafting.subsets.closed(keys)
    found.status, found.applies_to = "proven", suspects.host.version
    found.changes = _named(suspects, keys)
    found.supporting = _named(suspects, sorted(whole - set(keys)))
    found.set_code(suspects.host.sources, suspects.files(keys), suspects.files(whole))


def _named(suspects: Suspects, keys: Iterable[str]) -> list[dict[str, str]]:
    return [{"file": c.file, "name": c.name} for c in map(suspects.changes.__getitem__, keys)]
