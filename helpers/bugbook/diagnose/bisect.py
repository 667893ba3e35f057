"""Start a search, from a notebook or the command line, and say how to repeat what it found."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bugbook.diagnose import wording
from bugbook.diagnose.bisector import Bisector
from bugbook.diagnose.releases import Releases, Span
from bugbook.diagnose.reports.timeline import Report
from bugbook.envs.pins import in_step, name_of
from bugbook.system.errors import BugbookError
from bugbook.trials import reproducers
from bugbook.trials.engine import Engine, Settings
from bugbook.trials.judge import shown_text
from bugbook.trials.recipes import Recipe
from bugbook.trials.reproducers import Reproducer


def bisect(
    target: str | Path,
    pin: str | None = None,
    *,
    run: str | None = None,
    arguments: Sequence[str] = (),
    good: str | None = None,
    since: str | None = None,
    until: str | None = None,
    only: Sequence[str] = (),
    every: bool = False,
    say: Callable[[str], object] = print,
    **options: Any,
) -> Report:
    """Find where a failure began and ended. In a notebook the result is a figure.

        bugbook.bisect("repro.py", "numpy==2.2.2")
        bugbook.bisect("numpy==2.2.2", run="make test")

    `since` is --from, `until` --to and `every` --all. The `options` that all searches share are
    `companions` (--with), `python`, `match`, `timeout`, `source` (--allow-source), `share`
    and `jobs`.
    """
    with wording.errors_for_python():
        test = reproducers.read(None if run else str(target), run, arguments)
        settings = Settings(**options)
        span = Span(since, until, only, every, good)
        return search(test, str(target) if run else pin, span, settings, say)


def search(
    test: Reproducer, pin: str | None, span: Span, settings: Settings, say: Callable[[str], object]
) -> Report:
    with Engine(test, settings, say) as engine:
        releases = releases_for(engine, pin)
        bisector = Bisector(engine, releases, span)
        report = bisector.run()
    recipe = bisector.recipes[releases.named]
    report.python, report.resolved = recipe.python, list(map(shown_text, recipe.pins))
    report.reproduce = shown_text(_with_uv(engine, releases, recipe))
    report.command = shown_text(_command(test, pin, span, settings))
    report.script = shown_text(test.source)
    return report


def releases_for(engine: Engine, pin: str | None) -> Releases:
    """A case brings its own pins, and the release on which it fails."""
    test = engine.test
    if not (pins := test.pins):
        if not pin:
            raise BugbookError(f"name a release on which {test.name} fails, such as numpy==2.2.2")
        return Releases(engine, pin)
    pin = pin or pins.requirements[0]
    moves = name_of(pin) == pins.library
    return Releases(
        engine, pin, pins.requirements if moves else in_step(pins.requirements, pins.version)
    )


def _with_uv(engine: Engine, releases: Releases, recipe: Recipe) -> str:
    test, wanted = engine.test, releases.in_step(releases.named)
    if test.case:
        return shlex.join(["bugbook", "check", test.case.id, "--with", wanted[0]])
    wanted += ["setuptools"] * ("setuptools" in recipe.lines)
    wanted = [
        *(wanted if recipe.as_of else recipe.pins),
        *["papermill", "ipykernel"] * (test.kind == "notebook"),
    ]
    words = ["uv", "run", "--isolated", "--no-project", "--python", recipe.minor]
    words += ["--exclude-newer", recipe.as_of] if recipe.as_of else []
    words += [word for item in wanted for word in ("--with", item)]
    words += [word for p in engine.projects for word in ("--with-editable", f"{p.folder}/.")]
    return shlex.join([*words, *test.command])


def _command(test: Reproducer, pin: str | None, span: Span, settings: Settings) -> str:
    valued = {
        "--run": test.name if not test.file and not test.case else None,
        "--good": span.good,
        "--from": span.since,
        "--to": span.until,
        "--python": settings.python,
        "--match": settings.match,
        "--timeout": settings.timeout,
    }
    words = ["bugbook", "bisect", None if valued["--run"] else test.name, pin]
    words += [f"{flag}={value}" for flag, value in valued.items() if value]
    words += [f"--with={companion}" for companion in settings.companions]
    words += [f"--share={path}" for path in settings.share]
    words += ["--all" if span.every else None, "--allow-source" if settings.source else None]
    words += ["--", *test.arguments] if test.arguments else []
    return shlex.join(filter(None, words))
