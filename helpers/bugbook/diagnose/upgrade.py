"""Find the upgrades that broke a test, hold them back, and go on until the test passes."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import dropwhile

from packaging.version import Version

from bugbook.diagnose import boundaries as releases
from bugbook.diagnose.mixtures import Mixtures, on_one_python
from bugbook.diagnose.reports.culprits import Blame, Culprit
from bugbook.envs import sharing
from bugbook.envs.pins import name_of, version_of
from bugbook.system import cache
from bugbook.system.errors import BugbookError
from bugbook.trials.attempts import Outcome
from bugbook.trials.engine import Engine
from bugbook.trials.evidence import Evidence
from bugbook.trials.recipes import Recipe
from bugbook.trials.verdicts import BAD, GOOD

MOST_ROUNDS = 10  # Each finds one cause. An upgrade can bring several.
WITNESS = (
    ("_bugbook_witness.py", (cache.PACKAGE / "inside/witness.py").read_text("utf-8")),
    ("_bugbook_witness.pth", "import _bugbook_witness\n"),
)
# How much likelier a package is to be the culprit than one that the test never imported.
IMPORTED, NAMED_BY_THE_FAILURE = 100, 1000


def search(engine: Engine, old: Recipe, new: Recipe, labels: tuple[str, str]) -> Blame:
    changed = {*old.versions.items()} ^ {*new.versions.items()}
    report = Blame("found", len({name for name, _ in changed}), [old.python, new.python])
    engine.say(f"Packages that differ: {report.changed}")
    watched = replace(new, edits=WITNESS)
    engine.start(watched)
    engine.start(old)
    evidence = Evidence(engine)
    if not evidence.learn(watched, labels[1], old):
        return report.ending(
            "passes", f"The test passes on {labels[1]}, in {evidence.runs(watched)} runs."
        )
    report.traceback = evidence.judge.traceback
    if (verdict := evidence.steady_verdict(old)).outcome != GOOD:
        how = "in the same way" if verdict.outcome == BAD else f"too ({verdict.detail})"
        return report.ending(
            "fails", f"The test fails on {labels[0]} {how}, so no upgrade can be blamed."
        )
    for _ in range(MOST_ROUNDS):
        held = _hold_back_one_cause(evidence, old, watched, report)
        if not held or evidence.doubts:
            break
        verdict = evidence.confirm(held)
        engine.say(f"With {' '.join(report.constraints)} and all else new: {verdict.outcome}")
        if verdict.outcome == GOOD and not evidence.doubts:
            report.pins = list(held.pins)
            return report
        watched, evidence = replace(held, edits=WITNESS), Evidence(engine)
        try:
            if not evidence.learn(watched, "the rest of the upgrade", old):
                break
        except BugbookError as error:
            report.notes.append(f"{error}.")
            break
    return report.ending(
        "unsure", *evidence.doubts[:1], "No set of constraints was seen to make the test pass."
    )


def _hold_back_one_cause(
    evidence: Evidence, old: Recipe, new: Recipe, report: Blame
) -> Recipe | None:
    """Adds its culprits and constraints to the report, and returns `new` under those."""
    good, bad, python_matters = on_one_python(evidence, old, new)
    if python_matters:
        report.culprits.append(Culprit("python", old.python, new.python, old.python, new.python))
    if not good or not bad:
        if not python_matters:
            report.notes.append("No mixture of the two runs on one Python.")
            return None
        report.constraints.append(
            f"python=={old.minor}.*" if old.minor != new.minor else f"python=={old.python}"
        )
        return replace(new, interpreter=old.interpreter, edits=())
    mixtures = Mixtures(evidence, good, bad, evidence.engine.jobs)
    names = mixtures.culprits(_odds(evidence.engine, bad))
    if not names:
        return None
    failing = mixtures.subsets.closed(names)
    found = []
    for name in sorted(names):
        edge = releases.boundary(evidence, mixtures, name, failing)
        forced = sorted(mixtures.subsets.closed([name]) - {*names})
        found.append(Culprit(name, good.versions.get(name), bad.versions.get(name), *edge, forced))
    report.culprits += found
    if len(names) + python_matters > 1:
        together = " and ".join(["python"] * python_matters + sorted(names))
        report.notes.append(f"It takes {together} together, so holding back one is enough.")
    constraints, held = _held_back(evidence, mixtures, found[0])
    report.constraints = [
        c for c in report.constraints if name_of(c) not in map(name_of, constraints)
    ] + constraints
    return replace(held, interpreter=new.interpreter)


def _held_back(
    evidence: Evidence, mixtures: Mixtures, culprit: Culprit
) -> tuple[list[str], Recipe]:
    """All as new as can be: at best, only the culprit stays at its last good release."""
    name, good, bad = culprit.package, culprit.last_good, culprit.first_bad
    new = mixtures.recipe(mixtures.changed)
    without = mixtures.recipe(mixtures.subsets.without(name, mixtures.changed))
    held, bound = without, []
    if good and bad and all(version_of(side.lines[name]) for side in (new, without)):
        tries = (releases.with_release(evidence, mixtures, r, name, good) for r in (new, without))
        held = next(filter(None, tries), without)
        if held.versions[name] == good:
            sign = "<" if Version(good) < Version(bad) else ">"
            bound = [f"{name}{sign}={good}" if culprit.undecided else f"{name}{sign}{bad}"]
    others = sorted(
        n for n in {*new.lines, *held.lines} if held.versions.get(n) != new.versions.get(n)
    )
    # No release is below 0, so that keeps a package out.
    return bound + [
        held.lines.get(n, f"{n}<0")
        for n in others
        if (n != name or not bound) and (n in held.lines or n == name)
    ], held


def _odds(engine: Engine, recipe: Recipe) -> Mapping[str, float]:
    outcome: Outcome = engine.run(recipe)
    imported = set("\n".join(outcome.notes).split())
    # What comes before the test's own first frame is a runner, such as pytest.
    frames = dropwhile(
        lambda frame: not frame.own, outcome.failure.frames if outcome.failure else ()
    )
    named = {frame.path.partition("/")[0] for frame in frames}
    odds = {}
    with engine.installed(recipe) as packages:
        for info in packages.glob("*.dist-info"):
            tops = {
                file.partition("/")[0].partition(".")[0]
                for file, *_ in sharing.recorded_files(info)
            }
            if tops & named:
                odds[name_of(info.stem.partition("-")[0])] = NAMED_BY_THE_FAILURE
            elif tops & imported:
                odds[name_of(info.stem.partition("-")[0])] = IMPORTED
    return odds
