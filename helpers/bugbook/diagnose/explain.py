"""Explain the difference between two releases, from a notebook or the command line."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from bugbook.diagnose import causes, wording
from bugbook.diagnose import sweep as sweeps
from bugbook.diagnose.bisect import releases_for
from bugbook.diagnose.grafts.contents import Contents
from bugbook.diagnose.grafts.grafting import Grafting
from bugbook.diagnose.grafts.suspects import Suspects
from bugbook.diagnose.releases import Releases
from bugbook.diagnose.reports import explanation as report
from bugbook.diagnose.reports.explanation import Explanation
from bugbook.envs.pins import name_of, version_of
from bugbook.system.errors import BugbookError, Uninstallable
from bugbook.system.text import one_line
from bugbook.trials import reproducers
from bugbook.trials.engine import Engine, Settings
from bugbook.trials.evidence import Evidence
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
    with wording.errors_for_python():
        test = reproducers.read(None if run else str(target), run, arguments)
        settings = Settings(**options)
        pins = (str(target), *pins) if run else pins
        return search(test, pins, settings, say, Path(patch) if patch else None)


def search(
    test: Reproducer,
    pins: Sequence[str],
    settings: Settings,
    say: Callable[[str], object],
    patch: Path | None = None,
) -> Explanation:
    if patch:
        report.check_patch(patch)
    if test.case and not pins:
        test, pins, settings = sweeps.boundary_of(test.case, settings)
    if len(pins) != 2 or name_of(pins[0]) != name_of(pins[1]) or not all(map(version_of, pins)):
        raise BugbookError("give two releases of one package, such as numpy==2.2.2 numpy==2.2.3")
    with Engine(test, settings, say) as engine:
        releases, evidence = releases_for(engine, pins[0]), Evidence(engine)
        good, bad = _sides(evidence, releases, releases.spelled(version_of(pins[1])))
        found = _explained(evidence, releases.package, good, bad)
    if not evidence.judge.failure and not settings.match:
        found.notes.append(
            f"Both pass but print otherwise. {found.bad}, given first, counts as bad."
        )
    if patch and found.status == "proven":
        found.write_patch(patch)
        say(f"Wrote {patch}, which applies to {found.package} {found.applies_to}")
    elif patch:
        say(f"Nothing is proven, so {patch} was not written")
    return found


def _sides(evidence: Evidence, releases: Releases, other: str) -> tuple[Recipe, Recipe]:
    """The recipe that passes and the one that fails, whichever way round they were given."""
    engine, package = evidence.engine, releases.package
    if other == releases.named:
        raise BugbookError(f"both releases are {package} {other}; give two that differ")
    engine.say(f"Running the test on {package} {releases.named} and {other}")
    recipes = {}
    for version in (releases.named, other):
        releases.start(version)
    for version in (releases.named, other):
        try:
            recipes[version] = releases.recipe(version)
        except Uninstallable as error:
            raise BugbookError(f"{package} {version} cannot be tested: {error}") from None
        if shadow := engine.run(recipes[version]).shadowed.get(package):
            engine.forget()
            raise BugbookError(f"{shadow} would be imported in place of both releases; move it")

    def promise(version: str) -> tuple[bool, bool]:
        outcome = engine.run(recipes[version])
        return evidence.judge(outcome).outcome != BAD, not (outcome.failure or outcome.obstacle)

    order = sorted(recipes, key=promise)
    for bad, good in (order, order[::-1]):
        if evidence.learn(recipes[bad], f"{package} {bad}", recipes[good]):
            verdict = evidence.steady_verdict(recipes[good])
            for version in recipes:
                outcome, detail, _ = evidence.verdict(recipes[version])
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
    raise BugbookError(f"the test passes on both releases of {package}, so nothing is to explain")


def _explained(evidence: Evidence, package: str, passing: Recipe, failing: Recipe) -> Explanation:
    engine = evidence.engine
    engine.say("Tracing the test on both")
    beside = engine.meanwhile(Contents, engine, passing, package)
    if engine.jobs == 1:
        beside.result()
    bad, good = Contents(engine, failing, package), beside.result()
    for repeat in (1, 2) if engine.jobs > 1 else ():
        engine.start(failing, repeat)  # A proof needs these, and they can run while we rank.
    found = Explanation(package, bad.version, good.version, link=good.link or bad.link)
    if evidence.verdict(bad.traced).outcome != BAD:
        found.notes.append("The failure did not show while it was traced, so the ranking is weak.")
    test = "\n".join([engine.test.source, *(step.request.code for step in engine.test.steps)])
    tried: list[Grafting] = []
    for host, donor, wanted in ((bad, good, GOOD), (good, bad, BAD)):
        suspects = Suspects(host, donor, bad, evidence.judge.failure, test)
        if not tried:
            engine.say(f"Changes in the code that it ran: {len(suspects.ran | suspects.used)}")
        tried.append(grafting := Grafting(evidence, suspects, wanted))
        if keys := grafting.proof():
            whole = grafting.subsets.closed(keys)
            found.status, found.applies_to = "proven", host.version
            found.changes = _named(suspects, keys)
            found.supporting = _named(suspects, sorted(whole - set(keys)))
            found.diff = report.unified(host.sources, suspects.files(whole))
            return found
    found.notes += evidence.doubts[:1]
    cause = causes.between(evidence, package, passing, failing)
    is_sure = cause.package == package and not found.notes
    found.notes += [cause.note] if cause.note else []
    suspects = tried[0].suspects
    if cause.package not in (package, None):
        found.dependency = cause.package
    elif good.compiled != bad.compiled and is_sure and _python_is_cleared(tried):
        found.status = "native"
    else:
        likely = [key for key in suspects.odds if key in suspects.ran | suspects.used]
        found.changes = _named(suspects, likely)
        found.diff = report.unified(bad.sources, suspects.files(likely[:1]))
    return found


def _python_is_cleared(tried: Sequence[Grafting]) -> bool:
    """Whether all the changed functions that ran were grafted at once, to no effect."""
    return any(grafting.suspects.ran <= grafting.cleared for grafting in tried)


def _named(suspects: Suspects, keys: Iterable[str]) -> list[dict[str, str]]:
    return [{"file": c.file, "name": c.name} for c in map(suspects.changes.__getitem__, keys)]
