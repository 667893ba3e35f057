"""Start a search, from a notebook or the command line, and say how to repeat what it found."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bugbook.diagnose.bisector import Bisector
from bugbook.diagnose.presenting import presented
from bugbook.diagnose.releases import Releases, Span
from bugbook.diagnose.reports.timeline import Timeline
from bugbook.envs.pins import name_of
from bugbook.trials import by_hand, reproducers
from bugbook.trials.engine import Engine
from bugbook.trials.judge import shown_text
from bugbook.trials.options import Options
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
) -> Timeline:
    """Find where a failure began and ended. In a notebook the result is a figure.

        bugbook.bisect("repro.py", "numpy==2.2.2")
        bugbook.bisect("numpy==2.2.2", run="make test")

    `since` is --from, `until` --to and `every` --all. The `options` that all searches share are
    `companions` (--with), `python`, `match`, `timeout`, `source` (--allow-source), `share`,
    `device` and `jobs`.
    """
    test = reproducers.read(None if run else str(target), run, arguments)
    how = (Span(since, until, only, every, good), Options(**options), say)
    report: Timeline = presented(lambda: search(test, str(target) if run else pin, *how), say)
    return report


def search(
    test: Reproducer, pin: str | None, span: Span, options: Options, say: Callable[[str], object]
) -> Timeline:
    with Engine(test, options, say) as engine:
        releases = Releases(engine, pin)
        bisector = Bisector(engine, releases, span)
        report = engine.conduct(bisector.run(), lambda: bisector.report("interrupted"))
    recipe = bisector.recipes[releases.named]
    report.python, report.resolved = recipe.python, list(map(shown_text, recipe.pins))
    report.reproduce = shown_text(_with_uv(engine, releases, recipe))
    report.command = shown_text(_command(test, pin, span, options))
    report.script = shown_text(test.source)
    return report


def _with_uv(engine: Engine, releases: Releases, recipe: Recipe) -> str:
    test, wanted = engine.test, releases.in_step(releases.named)
    if test.case:
        return shlex.join(["bugbook", "check", test.case.id, "--with", wanted[0]])
    declared = set(map(name_of, wanted))
    wanted += sorted(releases.supplied & recipe.lines.keys() - declared)
    packages = [
        word for item in (wanted if recipe.as_of else recipe.pins) for word in ("--with", item)
    ]
    return by_hand.with_uv(
        engine, recipe, ["--exclude-newer", recipe.as_of] * bool(recipe.as_of) + packages
    )


def _command(test: Reproducer, pin: str | None, span: Span, options: Options) -> str:
    words = [
        "bugbook",
        "bisect",
        test.name if test.file or test.case else f"--run={test.name}",
        pin,
    ]
    valued = {"--good": span.good, "--from": span.since, "--to": span.until}
    words += [f"{flag}={value}" for flag, value in valued.items() if value]
    words += [*options.flags(), "--all" if span.every else None]
    words += ["--", *test.arguments] if test.arguments else []
    return shlex.join(filter(None, words))
