"""Describe a boundary to the user: what fails there and where, and what the library had said."""

from collections.abc import Sequence
from dataclasses import replace

from bugbook.diagnose import clues
from bugbook.diagnose.boundaries import Boundary
from bugbook.diagnose.reports.culprits import Culprit
from bugbook.kernel.failures import Failure
from bugbook.kernel.sameness import normalised
from bugbook.system.text import one_line
from bugbook.trials import places
from bugbook.trials.evidence import Evidence
from bugbook.trials.judge import shown, shown_paths, shown_text
from bugbook.trials.recipes import Recipe
from bugbook.trials.verdicts import BAD


def culprit(
    evidence: Evidence, boundary: Boundary, old: Recipe, new: Recipe, detail: str
) -> Culprit:
    """`detail` says what is wrong if the test raises nothing."""
    failure = evidence.judge.failure
    frame = places.own_frame(failure)
    return Culprit(
        boundary.package,
        boundary.version(old),
        boundary.version(new),
        boundary.version(boundary.good),
        boundary.first_bad,
        boundary.undecided,
        boundary.forces,
        error=shown(failure).summary() if failure else detail,
        where=where(failure),
        code=shown_text(frame.line) if frame else None,
    )


def where(failure: Failure | None) -> str | None:
    if not (frame := places.own_frame(failure)):
        return None
    if frame.file:
        return f"{shown_paths(frame.file)}:{frame.number}"
    return f"{frame.path.strip('<>')}, line {frame.number}"


def other_errors(known: Culprit, failures: Sequence[Failure | None]) -> list[str]:
    """One for each kind. A NameError only follows from an earlier failure."""
    found = {normalised(known.error): ""}
    for failure in failures:
        if failure and failure.name != "NameError":
            summary = shown(failure).summary()
            found.setdefault(
                normalised(summary), f"{where(failure)}: {summary}" if where(failure) else summary
            )
    return list(filter(None, found.values()))


async def warning(evidence: Evidence, boundary: Boundary) -> str | None:
    """What the last good release says at the line that fails in the next."""
    failure = (await evidence.outcome(boundary.bad)).failure
    if not failure:
        return None
    outcome = await evidence.engine.run(evidence.listening(boundary.good))
    package = outcome.packages.get(boundary.package)
    said = clues.warning_for(failure, outcome.warnings, package.modules if package else ())
    return said and one_line(shown_text(said), 600)


async def first_changed_cell(evidence: Evidence, boundary: Boundary) -> str | None:
    """Where a notebook that raises nothing first prints something else."""
    runs = [
        await evidence.engine.run(side.scoped(evidence.scope))
        for side in (boundary.good, boundary.bad)
    ]
    good, bad = ({name: cell.out for name, cell in run.parts.items()} for run in runs)
    for name in good if evidence.engine.test.kind == "notebook" else ():
        good[name] = bad.get(name, "")
        if (
            evidence.judge(replace(evidence.view(runs[0]), out="".join(good.values()))).outcome
            == BAD
        ):
            return name
    return None
