"""`bugbook new`: start a case from a failure of your own, or from a small, complete example."""

import re
import tempfile
from collections.abc import Callable, Sequence
from datetime import date
from importlib.util import find_spec
from pathlib import Path

from bugbook.cases import ipynb
from bugbook.cases.catalog import Case
from bugbook.diagnose import sweep, timelines
from bugbook.diagnose.bisector import Bisector
from bugbook.diagnose.releases import Releases, Span
from bugbook.diagnose.reports.timeline import Timeline
from bugbook.envs import lockwriter
from bugbook.envs.pins import Pins, declare, name_of
from bugbook.publish import attachments, drafts
from bugbook.publish.drafts import TEMPLATE
from bugbook.system import cache
from bugbook.system.errors import BugbookError
from bugbook.trials import reproducers
from bugbook.trials.engine import DEFAULT_TIMEOUT, Engine
from bugbook.trials.judge import shown
from bugbook.trials.options import Options
from bugbook.trials.recipes import Recipe
from bugbook.trials.reproducers import Reproducer
from bugbook.trials.verdicts import BAD


def new(
    name: str,
    target: str | Path | None = None,
    pin: str | None = None,
    *,
    out: str | Path = ".",
    arguments: Sequence[str] = (),
    good: str | None = None,
    since: str | None = None,
    until: str | None = None,
    companions: Sequence[str] = (),
    python: str | None = None,
    match: str | None = None,
    timeout: float | None = None,
    device: str = "auto",
    jobs: int | None = None,
    say: Callable[[str], object] = print,
) -> Path:
    """Write a case of a failure, with its lesson left to write. Returns the notebook's path.

        bugbook.new("my_bug", "repro.py", "scikit-learn==1.3.2")

    The options are those of `bugbook.bisect`. With a name alone, it writes an example to edit.
    """
    test = reproducers.read(str(target), None, arguments) if target else None
    options = Options(companions, python, match, timeout, device=device, jobs=jobs)
    return write(name, Path(out), test, pin, Span(since, until, good=good), options, say)


def write(
    name: str,
    folder: Path,
    test: Reproducer | None,
    pin: str | None,
    span: Span,
    options: Options,
    say: Callable[[str], object],
) -> Path:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise BugbookError(f"{name!r} is not an id; use lower-case letters, digits and _")
    path = folder / f"{name}.ipynb"
    for taken in filter(Path.exists, [path, *[folder / f"sweeps/{name}.json"] * bool(test)]):
        raise BugbookError(f"{taken} already exists")
    if (cache.COLLECTION / path.name).exists():
        raise BugbookError(f"the collection already has a case {name}; choose another id")
    if not test and not pin:
        cache.write(path, TEMPLATE.read_text(encoding="utf-8").replace("CASE_ID", name))
        return path
    if not test or not pin:
        raise BugbookError("give both a test and a release on which it fails, such as numpy==2.2.2")
    code = drafts.probe(test)
    ipynb.publishable(
        {"cells": [ipynb.new_cell("code", "".join(code), "")], "metadata": {}}, test.name
    )
    files = _files_of(test, code)
    _check_room(folder, files)
    # Nothing reaches the user's folder until the case has run.
    with tempfile.TemporaryDirectory(prefix="bugbook-") as scratch:
        stage = Path(scratch, "case")
        _put(stage, files)
        case = _drafted(stage / path.name, test, pin, span, options, say)
        _run(case, Path(scratch, "results"), say)
        made = [*stage.glob("locks/*"), *stage.glob("sweeps/*"), case.path]
        files |= {str(file.relative_to(stage)): file.read_bytes() for file in made}
    _put(folder, files)
    return path


def _drafted(
    path: Path,
    test: Reproducer,
    pin: str,
    span: Span,
    options: Options,
    say: Callable[[str], object],
) -> Case:
    """Search the releases, and write the notebook with its locks and its sweep."""
    with Engine(test, options, say) as engine:
        if engine.inputs.projects or any("@" in item for item in engine.inputs.requirements):
            raise BugbookError("a case can pin only released wheels, not a local project or a URL")
        releases = Releases(engine, pin)
        bisector = Bisector(engine, releases, span)
        report = engine.conduct(bisector.run())
        if report.status != "found":
            raise BugbookError(" ".join(report.conclusion()))
        evidence, named = bisector.evidence, bisector.recipes[releases.named]
        if any(origin.url for origin in named.origins) or named.indexes.options:
            raise BugbookError(
                "a case's packages must come from the default index, so name no other"
            )
        if not evidence.judge.failure or evidence.counts[1]:
            raise BugbookError(
                "a case must fail every time, with an error. Have the test assert the right "
                "answer, turn the warning into an error, or repeat the failing call in a loop"
            )
        recipes = [named, *bisector.recipes.values()]
        runs = [run.result() for r in recipes for run in engine.runs[r] if not run.cancelled()]
    failures = [shown(r.failure) for r in runs if r.failure and evidence.judge(r).outcome == BAD]
    environments = {"broken": _pins(releases, named)}
    if fixed := report.edge(1)[1]:
        environments["fixed"] = _pins(releases, bisector.recipes[fixed])
    _trim(report)
    explained = sweep.explained(test, report, options, say)
    notebook = drafts.notebook(
        path.stem,
        test,
        drafts.expectation(failures),
        environments,
        report,
        explained["changes"][0]["name"] if explained.get("changes") else "",
        options.timeout or DEFAULT_TIMEOUT,
    )
    ipynb.save(notebook, path)
    timelines.save(path, path.stem, report, explained)
    case = Case(path)
    say("Locking the environments")
    for pins in case.environments.values():
        lockwriter.write(pins, path.parent)
    return case


def _pins(releases: Releases, recipe: Recipe) -> Pins:
    first, *others = releases.requirements
    if "setuptools" in recipe.lines and "setuptools" not in map(name_of, others):
        others.append("setuptools")  # The search adds it for releases that use it unannounced.
    first = first.replace("{v}", recipe.versions[releases.package].partition("+")[0])
    return declare(
        first, *others, python=recipe.minor, as_of=recipe.as_of[:10] or f"{date.today()}"
    )


def _trim(report: Timeline) -> None:
    """Keep the releases that the search spanned, which are those that a sweep will run again."""
    tried = [report.releases.index(version) for version in report.outcomes]
    report.releases = report.releases[min(tried) : max(tried) + 1]


def _run(case: Case, results: Path, say: Callable[[str], object]) -> None:
    """Store the outputs of a run, which also shows that the test fails as a cell too."""
    if not find_spec("papermill"):  # A notebook's `source` brings the helpers alone.
        say("The case has not been run, since papermill is not installed. Open it and run it")
        return
    from bugbook.run.batch import Batch
    from bugbook.run.results import REPRODUCED

    (result,) = Batch([case], results, store=True).run()
    if result.status != REPRODUCED:
        raise BugbookError(f"the test does not behave the same in a case's cell: {result.reason}")


def _files_of(test: Reproducer, code: Sequence[str]) -> dict[str, bytes]:
    """The modules and data that the test names, which the case needs beside it."""
    assert test.file
    files: dict[str, bytes] = {}
    for folder in dict.fromkeys([test.start, test.file.parent]):
        files |= attachments.find(folder / "the test.ipynb", code)
    return files


def _check_room(folder: Path, files: dict[str, bytes]) -> None:
    for name, data in files.items():
        if (path := folder / name).exists() and path.read_bytes() != data:
            raise BugbookError(f"the case needs the test's {name}, and {path} is another file")


def _put(folder: Path, files: dict[str, bytes]) -> None:
    """A file that is there already is the same file, or a lock of the same pins."""
    for name, data in files.items():
        if not (path := folder / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
